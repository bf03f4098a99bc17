import inspect
import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from typer.testing import CliRunner

from sbou_dist import QVPCA, InputError
from sbou_dist.api.curves import fit_curves
from sbou_dist.cli.curves import qvpca
from sbou_dist.cli.main import app
from sbou_dist.panel.curves.axes import resolve_times
from sbou_dist.panel.curves.options import CurveOptions
from sbou_dist.qvpca.examples import simulate_example
from sbou_dist.report.html.curves import OUTPUT_FILES

TABLE_4 = [0.5010, 0.7152, 0.8548, 0.9471, 0.9925, 0.9999, 1.0000]


def build_frame(values, example):
    dates = pd.bdate_range("2020-01-01", periods=len(values), name="date")
    return pd.DataFrame(values, dates, [f"{round(12 * x)}M" for x in example.maturities])


@pytest.fixture
def panel():
    example = simulate_example("curves", 1000, seed=0)
    return build_frame(example.values, example)


def test_errors_name_invalid_or_duplicate_header(panel):
    with pytest.raises(InputError, match="no maturity in 'spread'"):
        fit_curves(panel.assign(spread=panel["2M"]))
    with pytest.raises(InputError, match="'12M' and '1Y'"):
        fit_curves(panel.assign(**{"1Y": panel["2M"]}))


def test_resolve_times_follows_clock():
    days = pd.to_datetime(["2024-01-04", "2024-01-05", "2024-01-08"])
    hours = pd.to_datetime(["2024-01-04 06:00", "2024-01-04 12:00", "2024-01-05 06:00"])
    assert list(resolve_times(days, "auto")) == list(resolve_times(hours, "rows")) == [0, 1, 2]
    assert list(resolve_times(days, "times")) == [0, 1, 4]
    assert list(resolve_times(hours, "auto")) == [0, 0.25, 1]
    with pytest.raises(InputError, match="oldest first"):
        resolve_times(days[::-1], "auto")


def test_command_output_matches_estimator(sbou, tmp_path, panel):
    panel.iloc[::-1, ::-1].to_csv(tmp_path / "curves.csv")
    process = sbou("qvpca", "curves.csv", "--out", "out", "--lags", "10,50")
    assert process.returncode == 0, process.stderr
    assert "4 factors (3 volatile, 1 pure drift)" in process.stdout
    directory, fit = tmp_path / "out", QVPCA().fit(panel)
    assert {path.name for path in directory.iterdir()} == {
        "summary.json",
        "report.html",
        *OUTPUT_FILES.files,
    }
    summary = json.loads((directory / "summary.json").read_text(), parse_constant=pytest.fail)
    np.testing.assert_allclose(summary["cumulative_share"], fit.cumulative_share_)
    assert summary["dynamic_distance"]["lag"] == [10, 50]
    factors = pd.read_csv(directory / "factors.csv", index_col=0)
    loadings = pd.read_csv(directory / "loadings.csv", index_col=0)
    np.testing.assert_allclose(factors, fit.transform(panel), atol=1e-7)
    np.testing.assert_allclose(factors @ loadings.loc[panel.columns, "Z1":].T, panel, atol=1e-9)
    assert "<h2>Dynamic distance</h2>" in (directory / "report.html").read_text(encoding="utf-8")


def test_command_defaults_match_function():
    parameters = inspect.signature(qvpca).parameters
    command = {CurveOptions().get_keyword(name): value for name, value in parameters.items()}
    for name, parameter in inspect.signature(fit_curves).parameters.items():
        if name not in ("source", "reading"):
            assert command[name].default == parameter.default, name


@pytest.mark.parametrize(
    ("keyword", "value", "requirement"),
    [
        ("factors", 0, "must be an integer of at least 1"),
        ("factors", 5, "exceeds the curves' rank, 4"),
        ("volatile", -1, "must be an integer of at least 0"),
        ("volatile", 5, "exceeds the number of factors, 4"),
    ],
)
def test_errors_name_keyword_in_python_and_flag_in_command(
    tmp_path, panel, keyword, value, requirement
):
    with pytest.raises(InputError, match=rf"^(`{keyword}`|{keyword}={value}) {requirement}"):
        fit_curves(panel, **{keyword: value})
    panel.to_csv(tmp_path / "curves.csv")
    result = CliRunner().invoke(
        app, ["qvpca", str(tmp_path / "curves.csv"), f"--{keyword}={value}"]
    )
    assert re.match(rf"--{keyword}( {value})? {requirement}", str(result.exception))


def test_fit_curves_forwards_every_option(panel):
    keywords = {
        "factors": 3,
        "volatile": 2,
        "max_factors": 5,
        "criterion": "pc1",
        "rule": "paper",
        "variation": "fourier",
        "frequencies": 50,
        "center": True,
        "maturity_unit": None,  # excludes `maturities`
        "kind": "curves",
        "maturities": list(range(31)),
        "clock": "times",
        "max_missing": 0.5,
        "interpolate": True,
        "lags": [7],
    }
    analysis = fit_curves(panel, **keywords)
    options = analysis.options
    assert {options.get_keyword(name): value for name, value in vars(options).items()} == keywords
    assert list(analysis.summary["options"]) == ["n_factors", "n_volatile", *list(keywords)[2:8]]


def test_named_series_are_path_and_names_are_escaped(tmp_path):
    names = ["<script>", "=1+1", r"$\frac$", "_rate"]
    path = pd.DataFrame(simulate_example("diffusion", seed=1).values, columns=names)
    path.iloc[:200, 0] = np.nan
    (tmp_path / "summary.json").write_text('{"cumulative_share": [1]}')
    (tmp_path / "dynamic_distance.csv").write_text("of an earlier analysis")
    summary = fit_curves(path, tmp_path).summary
    assert (summary["kind"], summary["volatile"], summary["drift"]) == ("path", 2, 1)
    assert "&lt;script&gt;" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "'=1+1" in (tmp_path / "loadings.csv").read_text()
    assert not (tmp_path / "dynamic_distance.csv").exists()


def test_missing_values_are_dropped_and_reported(panel):
    incomplete = panel.copy()
    incomplete.iloc[:300, 4] = incomplete.iloc[[10, 500], 7] = np.nan
    analysis = fit_curves(incomplete)
    expected = QVPCA().fit(incomplete.drop(columns="8M").dropna())
    np.testing.assert_allclose(analysis.summary["cumulative_share"], expected.cumulative_share_)
    assert "'8M': missing at 30%" in analysis.notes[-2]
    assert "2 of 1,000 times" in analysis.notes[-1]
    assert fit_curves(incomplete, max_missing=0.5).panel.shape == (699, 31)
    with pytest.raises(InputError, match=r"Change `max_missing`, .* interpolate=True"):
        fit_curves(panel.mask(np.random.default_rng(2).random(panel.shape) < 0.2))


def test_interpolation_follows_maturities_and_never_extrapolates(panel):
    incomplete = panel[["60M", "2M", "4M", "12M"]].copy()
    incomplete.iloc[5, 2] = incomplete.iloc[6, 0] = np.nan
    actual = fit_curves(incomplete, factors=2, interpolate=True).panel
    assert actual.iloc[5, 2] == pytest.approx(
        0.8 * incomplete.iloc[5, 1] + 0.2 * incomplete.iloc[5, 3]
    )
    assert incomplete.index[6] not in actual.index


def test_phi_is_aligned_by_time_and_header():
    example = simulate_example("hjm", seed=3)
    curves, phi = build_frame(example.values, example), build_frame(example.phi, example)
    analysis = fit_curves(curves, phi=phi.iloc[::-1, ::-1])
    assert analysis.decomposition.roles == ["volatile"] * 3 + ["drift"]
    assert analysis.dynamic_distance.max() < 1e-6
    with pytest.raises(InputError, match="at 2020-01-01"):
        fit_curves(curves, phi=phi.iloc[1:])


def test_dimensions_are_robust_to_rounded_input(tmp_path, panel):
    for float_format in ("%.3f", "%.6f", "%.5g", "%.6g", "%.10g"):
        panel.to_csv(tmp_path / "curves.csv", float_format=float_format)
        result = fit_curves(tmp_path / "curves.csv").decomposition
        assert (result.dimension, result.volatile_count, result.drift_count) == (4, 3, 1), (
            float_format
        )


def test_output_does_not_overwrite_input(tmp_path, panel):
    panel.to_csv(tmp_path / "factors.csv")
    with pytest.raises(InputError, match="overwrite the input"):
        fit_curves(tmp_path / "factors.csv", tmp_path)


@pytest.mark.parametrize("name", ["summary.json", "report.html", "dynamic_distance.csv"])
def test_output_does_not_overwrite_unrelated_files(tmp_path, panel, name):
    (tmp_path / name).write_text('{"k": 3}')
    with pytest.raises(InputError, match="not from an earlier qvpca run"):
        fit_curves(panel, tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ['{"k": 3}']


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("panel_paper_window.csv", {}),
        ("panel_paper_window.csv", {"factors": 7}),
        ("uknom05_mdaily.csv", {"start": "2005-05-27", "end": "2007-10-09"}),
    ],
)
def test_cumulative_shares_match_table_4(real_data, name, options):
    summary = fit_curves(real_data / "boe_spot" / name, **options).summary
    np.testing.assert_allclose(summary["cumulative_share"], TABLE_4, atol=0.001)


def test_volatile_dimension_of_paper_data_depends_on_rule(real_data):
    analysis = fit_curves(real_data / "boe_spot/panel_paper_window.csv")
    result = analysis.decomposition
    assert fit_curves(100 * analysis.panel).decomposition.roles == result.roles == ["volatile"] * 7
    assert fit_curves(analysis.panel, rule="paper").decomposition.volatile_count == 2
    # The paper's 6 comes from its threshold on factors of unit norm on [0, 2π].
    assert np.sum(result.variation / (2 * np.pi) >= 600 ** (-1 / 3)) == 6


@pytest.mark.parametrize(
    ("name", "options", "maturity_range", "dropped_count"),
    [
        ("boe_spot/uknom16_mdaily.xlsx", {"sheet": "4. spot curve"}, (1, 40), 1),
        ("ecb_spot/panel.csv", {}, (0.25, 30), 0),
        ("us_treasury/yield-curve-rates-1990-2023.csv", {}, (0.25, 10), 5),
    ],
)
def test_published_files_need_no_preprocessing(
    real_data, name, options, maturity_range, dropped_count
):
    analysis = fit_curves(real_data / name, **options)
    assert (analysis.maturities[0], analysis.maturities[-1]) == maturity_range
    assert len(analysis.dropped_columns) == dropped_count
    assert 3 <= analysis.decomposition.dimension <= 5
    assert analysis.summary["factors_by_variance"] and not analysis.warnings


@pytest.mark.parametrize(
    ("shape", "kind"), [((200, 6), "curves"), ((30, 50), "curves"), ((99, 4), "path")]
)
def test_variance_explained_matches_scikit_learn(shape, kind):
    values = 5 + np.random.default_rng(0).normal(size=shape).cumsum(axis=0).cumsum(axis=1)
    analysis = fit_curves(pd.DataFrame(values), kind=kind, factors=4)
    expected = PCA(4, svd_solver="full").fit(values).explained_variance_ratio_.cumsum()
    np.testing.assert_allclose(analysis.summary["cumulative_variance_explained"], expected)
