import pytest

from sbou_dist import Experiment
from sbou_dist.api.study_loading import build_design
from sbou_dist.cube.code_changes import format_recompute_option


@pytest.mark.parametrize(
    ("key", "mask", "label"),
    [
        ("threshold=adaptive", [False, True], "mle(threshold=adaptive)"),
        ("threshold=power", [True, False], "spectral"),
    ],
)
def test_option_selects_the_component_of_its_value(key, mask, label):
    experiment = Experiment(
        "sbou",
        estimators=["spectral", "mle"],
        fixed={"threshold": "power"},
        options={"mle": {"threshold": "adaptive"}},
    )
    definition = build_design(experiment).definition
    assert definition.get_cells_using_code(key).tolist() == mask
    assert format_recompute_option(definition, [key]) == f"recompute={ {'estimator': label} }"
