import numpy as np
import pandas as pd


def make_panel(index=None, columns="abc", seed=0):
    index = pd.date_range("2020", periods=40, name="date", unit="us") if index is None else index
    values = np.random.default_rng(seed).standard_normal((len(index), len(columns)))
    return pd.DataFrame(values.round(3), index, list(columns))


def assert_panel_equal(panel, expected):
    pd.testing.assert_frame_equal(panel, expected, check_freq=False, check_names=False, rtol=1e-12)
