"""The public functions that inspect and merge stores."""

import os
from collections.abc import Iterable, Sequence

from sbou_dist.cube.status_report import StoreStatus, compute_store_status
from sbou_dist.cube.store import StoredCube
from sbou_dist.errors import InputError
from sbou_dist.storage.factory import resolve_location
lazy from sbou_dist.cube.merge import merge_stores

StorePath = str | os.PathLike[str]


def status(store: StorePath) -> StoreStatus:
    """Summarize a store and verify its checksums. This is safe while a run writes to it.

    Parameters
    ----------
    store : str or path-like
        Directory or ``s3://`` URL.

    Returns
    -------
    StoreStatus
        Result counts by status, failures and warnings by message, and corrupt chunks.

    Raises
    ------
    InputError
        If `store` is not a store.
    """
    return compute_store_status(StoredCube(store))


def merge(
    out: StorePath,
    stores: StorePath | Iterable[StorePath],
    *,
    axes: str | Sequence[str] = (),
    accept_code_change: bool = False,
) -> StoreStatus:
    """Copy every result of `stores` into `out`.

    Results that several stores have are compared. A done result replaces a failed one, and
    otherwise the first is retained.

    Parameters
    ----------
    out : str or path-like
        The store to create or extend.
    stores : str, path-like or iterable of those
        The source stores, which are only read.
    axes : str or sequence of str
        Fixed parameters of the stores that become dimensions of `out`.
    accept_code_change : bool
        Merge results of different user code if the stores share a result in each of its cells,
        and all shared results are equal.

    Returns
    -------
    StoreStatus
        The status of `out`.

    Raises
    ------
    InputError
        If the stores differ in seed, numerics version, user code, a shared result or a fixed value
        that is not in `axes`, if a source has a corrupt chunk, or if `out` cannot be written.
    """
    names = [stores] if isinstance(stores, str | os.PathLike) else list(stores)
    if not names:
        raise InputError("stores is empty: name at least one store to merge")
    sources = [StoredCube(name) for name in names]
    axis_names = [axes] if isinstance(axes, str) else axes
    try:
        merge_stores(resolve_location(out), sources, axis_names, accept_code_change)
    except OSError as error:
        raise InputError(f"cannot merge into {out}: {error}. Merging again resumes") from error
    return status(out)
