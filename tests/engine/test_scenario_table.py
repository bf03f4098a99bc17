import numpy as np
import pandas as pd
import pytest

from sbou_dist import Experiment, InputError
from sbou_dist.engine.scenario_table import read_scenarios

EXPECTED = [
    {"n": 100_000, "rho": 0.25, "law": "none", "robust": True},
    {"n": 20, "law": "café", "robust": False},
]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("n,rho,law,robust\n100000,0.25,none,true\n20,,café,false\n\n", "utf-8"),
        (
            '"","n","rho","law","robust"\n"1",1e+05,0.25,"none",TRUE\n"2",20,NA,"café",FALSE',
            "utf-8",
        ),
        ('"n" "rho" "law" "robust"\n"1" 1e+05 0.25 "none" TRUE\n"2" 20 NA "café" FALSE\n', "utf-8"),
        (
            "Design;;;\r\nn;rho;law;robust\r\n100.000;0,25;none;TRUE\r\n20;;café;FALSE\r\n;;;",
            "utf-8-sig",
        ),
        ('# v2\nn, rho, law, robust\n"100,000", 25%, none, True\n20, , café, False\n', "utf-8-sig"),
        ("n\trho\tlaw\trobust\n100000\t.25\tnone\tTRUE\n20\t\tcafé\tFALSE\n", "utf-8"),
    ],
)
def test_dialects_give_the_same_rows(tmp_path, text, encoding):
    (tmp_path / "design.csv").write_bytes(text.encode(encoding))
    assert repr(read_scenarios(tmp_path / "design.csv")) == repr(EXPECTED)


def test_saved_frame_keeps_every_digit(tmp_path):
    values = np.random.default_rng(1).normal(size=(200, 3)) * [1, 1e-7, 1e7]
    frame = pd.DataFrame(values, columns=list("abc"))
    frame.to_csv(tmp_path / "points.csv")
    frame.to_csv(tmp_path / "commas.csv", sep=";", decimal=",", index=False)
    frame.to_parquet(tmp_path / "design.parquet")
    for path in tmp_path.iterdir():
        assert read_scenarios(path) == frame.to_dict("records")


def test_frame_omits_missing_values_and_keeps_a_named_index():
    frame = pd.DataFrame(
        {"n": [5, None], "w": [[1, 2], [3]]}, pd.Index(["a", "b"], name="scenario")
    )
    expected = [{"scenario": "a", "n": 5, "w": [1, 2]}, {"scenario": "b", "w": [3]}]
    assert repr(Experiment("sbou", scenarios=frame).scenarios) == repr(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,4\n", "no row names the parameters"),
        ("n,n\n1,2\n", "two columns named n"),
        ("n,m\n1,2\n1,#DIV/0!\n2,3\n", "row 3 has '#DIV/0!' in the column m"),
        ("n,m\n1,café\n", "not UTF-8 text"),
        ("n,m\n", "no row below its header"),
        ("n,m\n1,2\n1,2,3\n", "in row 3, a value is in a column without a name"),
        ("n;m\n1.250;2\n", "may have a decimal mark or a thousands separator"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, text, message):
    (tmp_path / "design.csv").write_text(text, "cp1252")
    with pytest.raises(InputError, match=message):
        read_scenarios(tmp_path / "design.csv")
