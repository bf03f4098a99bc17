"""Explanations of, and warnings about, the estimated dimensions of a decomposition."""

from collections.abc import Iterator

from sbou_dist.messages import format_option
from sbou_dist.qvpca.decomposition import Decomposition, EigenvalueEvidence
from sbou_dist.qvpca.reduction import VARIANCE_PROPORTION, Reduction


def describe_factor_choice(reduction: Reduction, criterion: str) -> str:
    """Return a sentence on how the number of factors of curves was chosen."""
    if reduction.criterion is None:
        return "The number of factors was given."
    name, limit = criterion.replace("auto", "ic2").upper(), len(reduction.criterion) - 1
    if reduction.is_chosen_by_variance:
        return (
            f"The factors are those that explain at least {VARIANCE_PROPORTION:.1%} of the "
            f"variance, apart from white noise. Bai and Ng's criterion {name} has no minimum below "
            f"{limit}, as is usual for smooth curves and for few maturities."
        )
    return f"The number of factors minimises Bai and Ng's criterion {name}, up to {limit}."


def generate_warnings(result: Decomposition) -> Iterator[str]:
    """Yield each reason why the estimated dimensions may be unreliable."""
    evidence, k = result.evidence, result.dimension
    if result.reduction.is_at_limit:
        yield (
            f"The criterion chose {k}, the most factors that it was allowed, so this is a "
            "limit and not an estimate. Set the number of factors, or use "
            f"{format_option('kind', 'path')} to keep every column."
        )
    if result.reduction.criterion is not None and result.reduction.criterion.argmin() == 0:
        yield "The criterion found no common factor. The strongest direction is shown."
    if isinstance(evidence, EigenvalueEvidence):
        if evidence.volatile_count > k:
            yield (
                f"{evidence.volatile_count} eigenvalues reach the paper's threshold, more than the "
                f"{k} factors. That threshold depends on the data's units, and counts noise too."
            )
    elif evidence.cut == 0:
        yield f"There are too few times to tell drift from volatility among {k} factors."
    elif evidence.constant_count:
        yield (
            f"Of the drift factors, {evidence.constant_count} never moved: some combination of "
            "the columns is constant."
        )
