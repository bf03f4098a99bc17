"""The status transitions that a run or a merge applies to a store before it adds results."""

from collections.abc import Iterable

import numpy as np

from sbou_dist.cube.definition import Definition
from sbou_dist.cube.schema import Status


def reconcile_status(
    status: np.ndarray,
    definition: Definition,
    requested: Definition | None = None,
    changed_code: Iterable[str] = (),
) -> np.ndarray:
    """Return a copy of `status` (cells × replications of `definition`) with these transitions.

    1. FAILED to PENDING in cells that run a key of `changed_code`, which may now succeed.
    2. PENDING to EXCLUDED in cells that `definition` excludes.
    3. EXCLUDED to PENDING in cells that the experiment `requested` includes.
    4. NOT_NEEDED to PENDING in those cells, up to `requested.replications`. Early stopping is then
       applied again, because the target or the cells of a simulation may have changed.
    """
    result, count = status.copy(), definition.replications

    def apply_transition(mask: np.ndarray, old: Status, new: Status, stop: int = count) -> None:
        if mask.any():
            view = result[:, :stop]
            view[(view == old.value) & mask[:, None]] = new

    for key in changed_code:
        apply_transition(definition.get_cells_using_code(key), Status.FAILED, Status.PENDING)
    apply_transition(definition.compute_excluded_mask(), Status.PENDING, Status.EXCLUDED)
    if requested is not None:
        included = np.isin(np.arange(len(status)), requested.map_included_cells(definition))
        apply_transition(included, Status.EXCLUDED, Status.PENDING)
        apply_transition(included, Status.NOT_NEEDED, Status.PENDING, requested.replications)
    return result
