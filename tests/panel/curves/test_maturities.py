import random
import re

import numpy as np
import pandas as pd
import pytest

from sbou_dist import QVPCA, InputError, fit_curves
from sbou_dist.panel.curves.maturities import resolve_maturities
from sbou_dist.panel.curves.options import CurveOptions


def resolve_headers(headers, index_name="date", **options):
    return resolve_maturities(headers, index_name, CurveOptions(**options))


def fill_template(template, values):
    return [template.replace("*", value) for value in values.split("|")]


def make_curves(headers):
    values = np.random.default_rng(0).standard_normal((80, len(headers))).cumsum(axis=0)
    return pd.DataFrame(values, pd.date_range("2020", periods=80), headers)


HEADERS = [
    (["0.5", "1.0", "25"], [0.5, 1, 25]),
    ([0.25, 2, 1e-5], [0.25, 2, 1e-5]),
    (["-0.1", "0", "0,5", ".75"], [-0.1, 0, 0.5, 0.75]),
    (["1", "3", "12", "60", "120"], [1 / 12, 0.25, 1, 5, 10]),
    (["1", "12", "30", "50"], [1, 12, 30, 50]),
    (["1_MO", "6 Mo", "1.5 Month", "30_YR"], [1 / 12, 0.5, 0.125, 30]),
    (["O/N", "2W", "1Y6M", "10-year"], [1 / 365, 14 / 365, 1.5, 10]),
    (["M3", "M6", "Y1", "Y10"], [0.25, 0.5, 1, 10]),
    (["1J", "2J", "10 Jahre"], [1, 2, 10]),
    (["1年", "40年"], [1, 40]),
    (fill_template("DGS*", "3MO|1|10"), [0.25, 1, 10]),
    (fill_template("DGS*", "2|10"), [2, 10]),
    (fill_template("rate*", "3m|1|10"), [0.25, 1, 10]),
    (fill_template("R_*", "3M|10Y"), [0.25, 10]),
    (fill_template("EUR*", "003M|012M"), [0.25, 1]),
    (fill_template("BC_*", "1MONTH|30YEAR"), [1 / 12, 30]),
    (fill_template("ZC*YR", "025|050|100|3000"), [0.25, 0.5, 1, 30]),
    (fill_template("ZC*YR", "025|050|100"), [0.25, 0.5, 1]),
    (fill_template("BD.CDN.*YR.DQ.YLD", "2|10"), [2, 10]),
    (fill_template("FZCY*D", "0|25|1000"), [0, 0.25, 10]),
    (fill_template("FCMYGBAG*D", "2|10"), [2, 10]),
    (fill_template("Zero-coupon yield – * yrs", "0.25|10"), [0.25, 10]),
    (fill_template("SVENY*", "01|02|30"), [1, 2, 30]),
    (fill_template("H15/H15/RIFLGFC*_N.B", "M01|M06|Y01|Y30"), [1 / 12, 0.5, 1, 30]),
    (fill_template("Yield at *   constant maturity", "3-month|10-year"), [0.25, 10]),
    (fill_template("YC.B.U2.EUR.4F.G_N_A.SV_C_YM.SR_*", "3M|1Y6M|30Y"), [0.25, 1.5, 30]),
    (["Spot, 3-month (YC.U2.SR_3M)", "Spot, 1-year 6-month (YC.U2.SR_1Y6M)"], [0.25, 1.5]),
    (fill_template("BBSIS.D.I.ZST.ZI.EUR.S1311.B.A604.R*X.R.A", "005|01X|30X"), [0.5, 1, 30]),
    (fill_template("swap * against 6M", "6M|2Y|10Y"), [0.5, 2, 10]),
]


@pytest.mark.parametrize(("headers", "years"), HEADERS)
def test_headers_are_converted_to_years(headers, years):
    maturities, note = resolve_headers(headers)
    np.testing.assert_allclose(maturities, years)
    assert f"{min(years):g} to {max(years):g} years" in note


@pytest.mark.parametrize(
    "headers",
    [
        ["x1", "x2"],
        ["M1", "M2", "M3"],
        ["y1", "y2"],
        ["3M", "IBM", "ON", "GE"],
        ["nan", "inf"],
        ["bid 1Y", "ask 2Y", "mid 5Y"],
    ],
)
def test_names_are_a_path(headers):
    assert resolve_headers(headers)[0] is None


def test_label_of_the_header_row_gives_the_unit():
    np.testing.assert_allclose(resolve_headers(["1", "6"], "months:")[0], [1 / 12, 0.5])


def test_implausible_maturities_require_a_unit():
    curves = make_curves(fill_template("Z*Y", "25|50|100|3000"))
    with pytest.raises(InputError, match="'Z3000Y' reads as 3000 years: set `maturity_unit`"):
        fit_curves(curves)
    expected = [0.25, 0.5, 1, 30]
    np.testing.assert_allclose(fit_curves(curves, maturity_unit="hundredths").maturities, expected)
    np.testing.assert_allclose(QVPCA(maturity_unit="hundredths").fit(curves).maturities_, expected)


@pytest.mark.parametrize("template", ["SVEN{}{:02}", "Curve {}, {}-year, AAA"])
def test_advised_pattern_selects_one_of_several_curves(template):
    headers = [template.format(kind, year) for kind in "YF" for year in (1, 5, 10)]
    curves = make_curves([*headers, "BETA0", "TAU1"])
    pattern = re.search("columns='(.*)'", " ".join(fit_curves(curves).notes))[1]
    assert list(fit_curves(curves, columns=pattern).maturities) == [1, 5, 10]


def test_invalid_keywords_are_named():
    curves = make_curves(["1", "2", "3"])
    with pytest.raises(TypeError, match=r"fit_curves\(\).*'n_factors'; did you mean factors"):
        fit_curves(curves, n_factors=2)
    with pytest.raises(InputError, match="`clock` must be one of"):
        QVPCA(clock="days").fit(curves, times=np.arange(80))
    with pytest.raises(InputError, match="`maturity_unit` applies to the headers"):
        fit_curves(curves, maturities=[1, 2, 3], maturity_unit="months")


def test_mutated_headers_give_distinct_finite_maturities_or_an_input_error():
    rng = random.Random(0)
    fragments = [*"0123456789.,-_ *eEyYmMdDK\n١²İ", "", "1e999", "9" * 400, "yr", "ſ", "AÑOS"]
    for _ in range(1000):
        headers = list(map(str, rng.choice(HEADERS)[0]))
        for index in rng.choices(range(len(headers)), k=2):
            start = rng.randrange(len(headers[index]) + 1)
            stop = start + rng.randrange(3)
            headers[index] = headers[index][:start] + rng.choice(fragments) + headers[index][stop:]
        try:
            years, _ = resolve_headers(headers, maturity_unit=rng.choice([None, None, "months"]))
        except InputError:
            continue
        assert years is None or (np.isfinite(years).all() and len(set(years)) == len(headers))
