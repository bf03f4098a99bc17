"""The HTML report of `sbou fit`."""

from collections.abc import Iterator

import pandas as pd
from markupsafe import Markup

from sbou_dist.messages import format_name_list
from sbou_dist.panel.clustering.innovations import InnovationFit
from sbou_dist.panel.clustering.pipeline import GroupFit
from sbou_dist.panel.clustering.result import ClusteringResult
from sbou_dist.panel.clustering.summary import Section, build_sections, describe_innovation_evidence
from sbou_dist.report.html import page
lazy from sbou_dist.report.html import clustering_charts, drift_sections, innovation_charts
lazy from sbou_dist.report.html.charts import escape_markup

_MAX_NAMES = 30
# The heading and the definition of each column of series.csv.
_GROUP_COLUMNS = {
    "group": ("group", "The estimator's group, as in labels.csv; −1 for a series left out."),
    "probability": (
        "probability",
        "The posterior probability that the series is in this group, if the model holds and there "
        "are k groups.",
    ),
    "stability": (
        "stability",
        "The proportion of the fits to random halves of the time span that put the series in this "
        "group. It does not rely on the model.",
    ),
    "drift_group": ("drift group", "The group in the drift's network."),
    "innovation_group": ("innovation group", "The group in the correlation of the innovations."),
    "innovation_stability": ("innovation stability", "The stability of the innovation group."),
    "baseline_group": (
        "baseline group",
        "The group by k-means on the absolute correlations, which numbers its groups on its own.",
    ),
    "own_label": ("your label", "The label that you supplied."),
    "left_out": ("left out", "Why the series was not fitted."),
}
_CHECK_COLUMNS = {
    "missing_share": ("missing", "The proportion of the times without a value, after cleaning."),
    "dickey_fuller": (
        "Dickey-Fuller",
        "The augmented Dickey-Fuller statistic with 4 lags. Below about −2.86, the series reverts "
        "to a mean, as the model assumes.",
    ),
    "may_have_unit_root": (
        "unit root possible",
        "Whether that test fails to reject a unit root at 5%. If so, the drift is unreliable.",
    ),
}
_AGREEMENT_DEFINITIONS = {
    "estimator, k": "The method and the number of groups with which it was fitted.",
    "adjusted Rand index": "1 if its groups equal your labels, and 0 for chance agreement.",
    "proportion matched": "The labelled series that agree, under the best pairing of the groups.",
}


def render_report(result: ClusteringResult) -> str:
    fit, table = result.fit, result.build_series_table().sort_values(["group", "innovation_group"])
    descriptions = _describe_series(table)
    blocks = [*_render_summary(result), *_render_groups(result, table, descriptions)]
    blocks += [*_render_agreement(result), *_render_innovations(fit.innovation_fit)]
    title, drift_fit = f"Groups in {result.source}", fit.drift_fit
    if drift_fit is None:
        return page.render_page(title, [*blocks, *_render_diagnostics(fit, table)])
    blocks += [*drift_sections.render_evidence(drift_fit), *drift_sections.render_edges(drift_fit)]
    blocks += _render_diagnostics(fit, table)
    if drift_fit is not fit.selected_fit:
        descriptions = _describe_series(drift_fit.labels.to_frame())
    network = drift_sections.serialize_network(drift_fit, descriptions)
    return page.render_page(title, blocks, "clustering.html", network=network)


def _describe_series(table: pd.DataFrame) -> pd.Series:
    """Return the hover text of each series: its name, its group and the group's certainty."""
    texts = table.index.to_series().map(escape_markup) + table["group"].map("<br>group {}".format)
    for column in table.columns.intersection(["probability", "stability"]):
        texts += ["" if pd.isna(x) else f"<br>{column} {x:.2f}" for x in table[column]]
    if "innovation_group" in table:
        texts += table["innovation_group"].map("<br>innovation group {}".format)
    return texts


def _render_summary(result: ClusteringResult) -> Iterator[Markup]:
    estimator = result.fit.selected_fit.estimator
    yield page.render_paragraph(f"{result.describe_panel()}. Estimator: {estimator}.")
    yield from map(page.render_warning, result.fit.warnings)
    for section in build_sections(result.fit):
        yield from _render_section(section)
    if comparisons := result.describe_comparisons():
        yield page.render_heading("Comparisons")
        yield page.render_list(comparisons)


def _render_section(section: Section) -> Iterator[Markup]:
    yield page.render_heading(section.title)
    yield page.render_paragraph(f"The series of such a group {section.meaning}.")
    yield page.render_list(section.sentences)
    if section.grouping.k > 1:
        yield page.render_definitions(
            {
                f"Group {i} ({len(names)} series)": format_name_list(names, _MAX_NAMES, quote=False)
                for i, names in section.grouping.list_groups().items()
            }
        )


def _render_columns(
    table: pd.DataFrame, columns: dict[str, tuple[str, str]], caption: str
) -> Iterator[Markup]:
    """Render those of `columns` that `table` has, and their definitions."""
    names = [name for name in columns if name in table]
    formatted = table[names].copy()
    for name in formatted.select_dtypes("boolean"):
        formatted[name] = formatted[name].astype(object).where(formatted[name].notna(), None)
    for name in formatted.select_dtypes(float).columns.difference(["own_label"]):
        formatted[name] = formatted[name].map("{:z.2f}".format, na_action="ignore")
    yield page.render_frame(formatted.rename(columns=lambda n: columns[n][0]), caption, index=True)
    yield page.render_definitions(dict(columns[name] for name in names))


def _render_groups(
    result: ClusteringResult, table: pd.DataFrame, descriptions: pd.Series
) -> Iterator[Markup]:
    fit, user_labels = result.fit, result.user_labels
    yield page.render_heading("Series")
    yield from _render_columns(table, _GROUP_COLUMNS, "Each series' group and its certainty")
    if result.coordinates is not None:
        groupings = {section.title: section.grouping for section in build_sections(fit)}
        groupings |= {"Groups of the baseline": fit.baseline_fit} if fit.baseline_fit else {}
        partitions = {title: g.labels for title, g in groupings.items() if g.k > 1}
        partitions = partitions or {"One group": fit.labels}
        partitions |= {} if user_labels is None else {"Your labels": user_labels}
        maps = {
            title: clustering_charts.build_map(labels, result.coordinates, descriptions)
            for title, labels in partitions.items()
        }
        caption = (
            "Each panel numbers and colours its groups on its own. Names are printed where they "
            "fit; point at or tap any series for its name, its fitted group and its certainty."
        )
        yield page.render_charts(maps, caption)


def _render_innovations(fit: InnovationFit) -> Iterator[Markup]:
    yield page.render_heading("Number of groups in the innovations")
    yield page.render_paragraph(" ".join(describe_innovation_evidence(fit)))
    panels = {"Spectrum beyond one factor": innovation_charts.build_spectrum(fit)}
    caption = (
        "Eigenvalues of the correlations that one common factor leaves. The dotted line is the "
        "largest that noise gives on average."
    )
    if fit.modularities:
        panels["Modularity of the splits"] = innovation_charts.build_modularities(fit)
        caption += " The split with the highest modularity gives k."
    yield page.render_charts(panels, caption)
    caption = "Sorted by group. Of a wide panel, evenly spaced series are shown."
    heat_map = innovation_charts.build_correlation_map(fit)
    yield page.render_charts({"Correlation of the innovations": heat_map}, caption)


def _render_agreement(result: ClusteringResult) -> Iterator[Markup]:
    if result.user_labels is None or result.agreement is None:
        return
    yield page.render_heading("Agreement with your labels")
    columns = {"ari": "adjusted Rand index", "accuracy": "proportion matched"}
    yield page.render_frame(result.agreement.rename(columns=columns).round(2))
    yield page.render_definitions(_AGREEMENT_DEFINITIONS)
    for section in build_sections(result.fit):
        if section.grouping.k > 1:
            labels = section.grouping.labels
            counts = pd.crosstab(result.user_labels.rename("your label"), labels[labels >= 0])
            counts = counts.rename(columns=lambda group: f"group {group}")
            yield page.render_frame(counts, f"{section.title}: series by label", index=True)


def _render_diagnostics(fit: GroupFit, table: pd.DataFrame) -> Iterator[Markup]:
    yield page.render_heading("Cleaning and checks")
    yield page.render_list(fit.notes or ["The series were only centred and scaled."])
    caption = "The series with the median rate of decay. The model expects a smooth, steady fall."
    yield page.render_charts(clustering_charts.build_median_series(fit), caption)
    columns = _CHECK_COLUMNS | drift_sections.CHECK_COLUMNS
    yield from _render_columns(table, columns, "Checks of each series")
