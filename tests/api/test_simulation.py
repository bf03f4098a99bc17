import numpy as np
import pandas as pd
import pytest

import sbou_dist
from sbou_dist.api.replay import replay
from sbou_dist.errors import InputError


def test_command_output_matches_function_result(sbou, tmp_path):
    settings = ["d=6", "T=10", "dt=1/8", "B=[[0.9, 0.1], [0.3, 0.8]]", "jumps=nig"]
    process = sbou(
        "simulate", *(f"--set={setting}" for setting in settings), "--seed=4", "--out=a.csv"
    )
    assert process.returncode == 0, process.stderr
    expected = sbou_dist.simulate(
        seed=4, d=6, T=10, dt=0.125, B=[[0.9, 0.1], [0.3, 0.8]], jumps="nig"
    )
    actual = pd.read_csv(tmp_path / "a.csv", index_col="time")
    assert np.array_equal(actual.index, np.arange(81) / 8)
    assert np.allclose(actual, expected["path"], rtol=1e-12, atol=0)
    labels = pd.read_csv(tmp_path / "a.labels.csv")
    assert labels.to_dict("list") == {"series": list(actual), "group": [0, 0, 0, 1, 1, 1]}


@pytest.mark.parametrize("suffix", ["csv", "parquet", "nc"])
def test_each_output_format_round_trips_through_read_panel(tmp_path, suffix):
    file = tmp_path / f"path.{suffix}"
    expected = sbou_dist.simulate(d=4, T=5, substeps=3, sampling="irregular", out=file)
    panel = sbou_dist.read_panel(file, **({"variable": "path"} if suffix == "nc" else {}))
    assert np.allclose(panel, expected["path"], rtol=1e-14)
    assert np.allclose(panel.index, expected["time"], rtol=1e-14)


def test_path_extends_with_horizon_and_matches_experiment(tmp_path):
    parameters = {"d": 8, "k": 3, "levy_drift": 2.0}
    short_run, long_run = (
        sbou_dist.simulate(seed=9, replication=1, T=T, **parameters) for T in (20, 500)
    )
    assert short_run["path"].equals(long_run["path"][:481])
    assert np.allclose(
        long_run["path"].mean("time"), np.linalg.solve(long_run["drift"], [2] * 8), atol=0.2
    )
    experiment = sbou_dist.Experiment("sbou", seed=9, replications=2, fixed={"T": 20, **parameters})
    sbou_dist.run(experiment, tmp_path / "cube.zarr", serial=True)
    assert np.array_equal(replay(tmp_path / "cube.zarr", replication=1)["path"], short_run["path"])


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"thetta": 1}, "^thetta is not a parameter of sbou: did you mean theta"),
        ({"threshold": "none"}, "^threshold is not a parameter"),
        ({"theta": 1.5}, "^theta = 1.5 must be"),
        ({"d": 3, "k": 4}, "k = 4"),
        ({"psi1": 0.1, "psi2": -4}, "unstable"),
        ({"T": 1e7}, "held in memory"),
        ({"out": "path.xlsx"}, "must end in"),
    ],
)
def test_error_names_invalid_input(parameters, message):
    with pytest.raises(InputError, match=message):
        sbou_dist.simulate(**parameters)
