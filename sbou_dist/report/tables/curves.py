"""The headline and the table of shares of a quadratic-variation PCA, for reports and terminals."""

from sbou_dist.messages import format_count
from sbou_dist.panel.curves.pipeline import CurveAnalysis

_MAX_TERMINAL_ROWS = 20
# The heading and the definition of each column of `CurveAnalysis.shares`.
_COLUMNS = {
    "role": ("role", "Volatile, pure drift or noise."),
    "quadratic_variation": ("QV", "The factor's quadratic variation."),
    "share": ("of {total}", "The factor's proportion of the sum of the QV column.{scaling}"),
    "cumulative_share": ("cumulative", "The running sum of the previous column."),
    "cumulative_share_by_variance": (
        "scaled QV in PCs",
        "The running proportion of the same scaled QV in the factors of ordinary PCA, before "
        "rotation. It is not variance explained.",
    ),
    "share_in_data": (
        "of data's QV",
        "The factor's QV times its squared loading, as a proportion of the sum over the factors: "
        "its part in the curves' own movement.",
    ),
    "cumulative_variance_explained": (
        "variance in PCs",
        "Variance explained: the proportion of the data's variance about its mean in the first "
        "1, 2, ... ordinary principal components, which are not the factors Z.",
    ),
}
_SCALING_NOTE = (
    " As in the paper, each factor is scaled to a mean square of 1, so a large proportion marks a "
    "factor that is rough for its size, not one that moves the curves much."
)


def format_headline(analysis: CurveAnalysis) -> str:
    result, (row_count, column_count) = analysis.decomposition, analysis.panel.shape
    counts = result.volatile_count, result.drift_count, result.noise_count
    role_counts = zip(counts, ("volatile", "pure drift", "noise"), strict=True)
    roles = ", ".join(f"{count} {role}" for count, role in role_counts if count)
    columns = f"{column_count} {'series' if analysis.maturities is None else 'maturities'}"
    return f"{format_count(sum(counts), 'factor')} ({roles}) in {row_count:,} times × {columns}"


def define_share_columns(analysis: CurveAnalysis) -> dict[str, str]:
    """Map the heading of each column of `analysis.shares` to its definition."""
    is_path = analysis.maturities is None
    total, scaling = ("data's QV", "") if is_path else ("scaled QV", _SCALING_NOTE)
    return {
        heading.format(total=total): definition.format(scaling=scaling)
        for heading, definition in map(_COLUMNS.__getitem__, analysis.shares.columns)
    }


def format_share_table(analysis: CurveAnalysis) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of `analysis.shares` as text."""
    rows = [
        [name, role, f"{variation:.4g}", *(f"{share:.2%}" for share in shares)]
        for name, role, variation, *shares in analysis.shares.itertuples()
    ]
    return ["factor", *define_share_columns(analysis)], rows


def render_share_text(analysis: CurveAnalysis) -> str:
    """Render the headline and the right-aligned table of shares for a terminal."""
    header, rows = format_share_table(analysis)
    table = [header, *rows[:_MAX_TERMINAL_ROWS]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths, strict=True)) for row in table]
    if len(rows) > _MAX_TERMINAL_ROWS:
        lines.append(f"and {len(rows) - _MAX_TERMINAL_ROWS} more")
    note = "QV: quadratic variation. PCs: the first ordinary principal components."
    return "\n".join([format_headline(analysis), "", *lines, note])
