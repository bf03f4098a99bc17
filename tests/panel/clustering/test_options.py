import inspect
from dataclasses import asdict

from sbou_dist import SBOUClustering, fit_panel
from sbou_dist.panel.fit_options import FitOptions
from tests.panel.panels import make_hourly_panel


def test_public_signatures_offer_every_fit_option():
    defaults = asdict(FitOptions())
    parameters = inspect.signature(fit_panel).parameters
    assert {name: parameters[name].default for name in defaults} == defaults
    defaults |= {"n_clusters": defaults.pop("k"), "random_state": defaults.pop("seed")}
    assert SBOUClustering().get_params() == defaults | {"resamples": 0}


def test_fit_panel_forwards_every_fit_option():
    keywords = {"k": 2, "estimator": "spectral", "max_k": 3, "periods": "none", "dt": 0.5}
    keywords |= {"seasonal": "harmonic", "threshold": "none", "scale": False, "keep_spikes": True}
    keywords |= {"resamples": 0, "seed": 1, "transform": "diff", "clock": "rows"}
    panel = make_hourly_panel(500).reset_index(drop=True)
    assert asdict(fit_panel(panel, reading={"time": "none"}, **keywords).fit.options) == keywords
