import numpy as np
import pytest

from sbou_dist import InputError, fit_panel
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.studies.sbou.estimator import Estimate, Estimator, EstimatorOptions
from sbou_dist.studies.sbou.registry import ESTIMATORS
from sbou_dist.studies.sbou.study import SbouStudy
from tests.panel.panels import make_hourly_panel
from tests.studies.sbou.replications import Streams, make_cell


def test_registered_estimator_runs_in_study_and_on_panel(monkeypatch):
    received_options = []

    def cluster_by_index(moments, options, rng):
        received_options.append(options)
        return np.arange(moments.dimension) * options.k // moments.dimension

    def fit_by_index(moments, options, rng):
        return Estimate(cluster_by_index(moments, options, rng))

    estimator = Estimator(fit_by_index, cluster_panel=cluster_by_index)
    monkeypatch.setitem(ESTIMATORS, "index", estimator)

    cell = make_cell("index", d=10, T=50, penalty="bic", max_groups=4)
    assert SbouStudy().replicate([cell], Streams(0)) == [{"accuracy": 1, "ari": 1}]
    result = fit_panel(make_hourly_panel(500), estimator="index", k=3, resamples=0)
    assert list(result.labels.value_counts()) == [6, 6, 6]
    study_options = EstimatorOptions(k=2, penalty="bic", max_groups=4, euler_step=1 / 24)
    assert received_options == [study_options, EstimatorOptions(k=3)]


def test_fit_options_reject_estimator_without_panel_method():
    with pytest.raises(
        InputError, match="one of bayes, spectral, correlation, innovations; got 'mle'"
    ):
        FitOptions(estimator="mle")
