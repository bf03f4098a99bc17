import numpy as np
import pandas as pd
import pytest

from sbou_dist import InputError, fit_panel
from sbou_dist.io.series_metadata import extract_coordinates
from tests.io.panels import make_panel

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # about the fit

CITIES = ["Zürich", "Genève", "Bern", "Basel"]
PANEL = make_panel(pd.date_range("2020", periods=80), CITIES)
LABELS = pd.DataFrame({"series": CITIES, "group": ["east", "west", "west", "east"]})
FAST_OPTIONS = {"estimator": "correlation", "k": 2, "resamples": 0}


def test_panel_and_labels_have_separate_encodings(tmp_path):
    panel_file, labels_file = tmp_path / "panel.csv", tmp_path / "labels.csv"
    PANEL.to_csv(panel_file, encoding="cp1252")
    options = {"labels": labels_file, "reading": {"encoding": "cp1252"}, **FAST_OPTIONS}
    LABELS.to_csv(labels_file, index=False)
    assert fit_panel(panel_file, **options).user_labels.count() == 4
    LABELS.to_csv(labels_file, index=False, encoding="cp1252")
    with pytest.raises(InputError, match="`label_encoding`"):
        fit_panel(panel_file, **options)
    assert fit_panel(panel_file, label_encoding="cp1252", **options).user_labels.count() == 4


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("47d22'N", 47 + 22 / 60),
        ("8°32′24″W", -8.54),
        ("8° 32' 24\" E", 8.54),
        ("33.5 S", -33.5),
        ("S33,5", -33.5),
        ("-0°30'", -0.5),
        ("12.25°", 12.25),
        ("-7.5", -7.5),
        ("", np.nan),
    ],
)
def test_angles_are_converted_to_degrees(text, expected):
    coordinates = extract_coordinates(pd.DataFrame({"Latitude": [text], "Longitude": ["1"]}))
    np.testing.assert_allclose(coordinates["latitude"], [expected])


def test_invalid_coordinate_drops_the_map_unless_the_map_was_requested():
    table = LABELS.assign(lat=["47", "46", "unknown", "47"], lon="7")
    result = fit_panel(PANEL, labels=table, **FAST_OPTIONS)
    assert result.user_labels.count() == 4
    assert "Left out the map" in str(result)
    with pytest.raises(InputError, match="holds 'unknown'") as error_info:
        fit_panel(PANEL, coordinates=table, **FAST_OPTIONS)
    assert "missing" not in str(error_info.value)
