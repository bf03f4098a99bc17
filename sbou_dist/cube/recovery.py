"""What a writer does before it adds results: migration, repair, and removal of discarded results.

Each step can be killed at any write. The next writer then repeats or completes it.
"""

import logging
from collections.abc import Iterable

import numpy as np

from sbou_dist.cube import schema
from sbou_dist.cube.array_writer import clear_outputs
from sbou_dist.cube.format_1 import FORMAT_1_INVENTORY, FORMAT_1_STALE
from sbou_dist.cube.log import remove_pending_records
from sbou_dist.cube.manifest import LOST, compute_digest, get_chunk_id
from sbou_dist.cube.metadata import stage_metadata
from sbou_dist.cube.schema import STALE, STATUS, Status
from sbou_dist.cube.store import CorruptChunk, StoredCube
from sbou_dist.cube.verified_store import VerifiedStore
from sbou_dist.storage.objects import list_keys, read_bytes, write_keys

logger = logging.getLogger(__name__)


def _find_results_without_values(cube: StoredCube, region: tuple[slice, ...]) -> np.ndarray:
    mask: np.ndarray = cube.read(STATUS, region) == Status.DONE
    for name in cube.definition.metrics:
        if mask.any():
            mask &= np.isnan(cube.read(name, region))
    return mask


def _migrate_format_1(cube: StoredCube) -> StoredCube:
    """Record the chunks in a manifest, unchanged. The store has format 1 until its root changes.

    Format 1 cannot tell lost values from NaN, so a result that is NaN in every metric becomes
    stale, and the next run computes it once more.
    """
    corrupt_chunks = cube.find_all_corrupt_chunks()
    digests = {
        key: compute_digest(key, read_bytes(cube.store, key))
        for name in (STATUS, *cube.definition.metrics)
        for key in (schema.get_chunk_key(name, index) for index in cube.list_chunks(name))
    }
    files = VerifiedStore(cube.store)
    leftover_keys = list_keys(cube.store, STALE)  # of an interrupted migration
    write_keys(cube.store, dict.fromkeys(leftover_keys))
    files.reset_manifest(digests | {chunk.key: LOST for chunk in corrupt_chunks})
    with files.open_transaction():
        stale = cube.open_array(STALE, files)
        for index in set(cube.list_chunks(STATUS)) - {chunk.index for chunk in corrupt_chunks}:
            region = schema.get_chunk_region(index, cube.chunks)
            stale[region] = cube.read(STALE, region) | _find_results_without_values(cube, region)
        stage_metadata(files, cube.definition, cube.attributes, cube.chunks)
    obsolete_keys = [FORMAT_1_INVENTORY, *list_keys(cube.store, FORMAT_1_STALE)]
    write_keys(cube.store, dict.fromkeys(obsolete_keys))
    return cube.reopen()


def _get_chunk_ids(indices: Iterable[tuple[int, ...]]) -> list[str]:
    return sorted({get_chunk_id(schema.get_chunk_key(STATUS, index)) for index in indices})


def _discard_chunks(cube: StoredCube, corrupt_chunks: list[CorruptChunk]) -> None:
    """Delete the status of the affected results, so that none is done without its values."""
    chunk_ids = _get_chunk_ids(chunk.index for chunk in corrupt_chunks)
    cube.files.mark_lost(chunk.key for chunk in corrupt_chunks)
    with cube.files.open_transaction(discarding=[*cube.files.manifest.discarding, *chunk_ids]):
        for chunk_id in chunk_ids:
            cube.files.stage_file(f"{STATUS}/{chunk_id}", None)


def _clear_chunk(cube: StoredCube, index: tuple[int, ...]) -> None:
    """Stage the removal of the values and stale flags of the results that are not done."""
    region = schema.get_chunk_region(index, cube.chunks)
    is_done = cube.read(STATUS, region) == Status.DONE
    for name in (*cube.definition.metrics, STALE):
        if is_done.any():
            array = cube.open_array(name)
            array[region] = np.where(is_done, cube.read(name, region), array.fill_value)
        else:  # The file may be corrupt, so it is not read.
            cube.files.stage_file(schema.get_chunk_key(name, index), None)
    for name in cube.definition.arrays:
        clear_outputs(cube, name, index, is_done)


def _complete_discard(cube: StoredCube) -> StoredCube:
    """Remove the values and log records of the results that were made pending."""
    chunk_ids = sorted(set(cube.files.manifest.discarding))
    if not chunk_ids:
        return cube
    cube = cube.reopen()
    for start in range(0, len(chunk_ids), cube.max_transaction_chunks):
        batch = chunk_ids[start : start + cube.max_transaction_chunks]
        counts = cube.files.manifest.discard_counts
        counts = counts | {chunk_id: counts.get(chunk_id, 0) + 1 for chunk_id in batch}
        with cube.files.open_transaction(discard_counts=counts):
            for chunk_id in batch:
                _clear_chunk(cube, tuple(map(int, chunk_id.split(".")[1:])))
    remove_pending_records(cube)
    with cube.files.open_transaction(discarding=[]):
        pass
    return cube.reopen()


def recover_store(cube: StoredCube) -> tuple[StoredCube, list[CorruptChunk]]:
    """Return the locked `cube` undamaged and in the current format, and the discarded chunks."""
    cube = cube.reopen()
    if cube.attributes["format_version"] == 1:
        cube = _migrate_format_1(cube)
    damaged_keys = cube.find_damaged_metadata()
    if corrupt_chunks := cube.find_all_corrupt_chunks():
        _discard_chunks(cube, corrupt_chunks)
        for chunk in corrupt_chunks:
            logger.warning("Damaged in %s, and pending again: %s", cube.location.name, chunk)
    if damaged_keys:
        cube.files.mark_lost(set(damaged_keys) - set(cube.files.find_damaged_manifests()))
        # The explicit change makes the transaction rewrite the manifests if nothing else differs.
        with cube.files.open_transaction(discarding=cube.files.manifest.discarding):
            stage_metadata(cube.files, cube.definition, cube.attributes, cube.chunks)
        logger.warning(
            "Damaged in %s, and rebuilt: %s", cube.location.name, ", ".join(damaged_keys)
        )
    return _complete_discard(cube), corrupt_chunks


def discard_results(cube: StoredCube, mask: np.ndarray) -> StoredCube:
    """Make the results that `mask` (cells × replications) selects pending in the locked `cube`.

    Their values, stale flags and log records are removed, and excluded results stay excluded.
    After a kill, each result is either intact or pending. Return the cube reopened.
    """
    mask = mask.reshape(cube.definition.shape)
    cube, _ = recover_store(cube)
    regions = {i: schema.get_chunk_region(i, cube.chunks) for i in cube.list_chunks(STATUS)}
    regions = {index: region for index, region in regions.items() if mask[region].any()}
    if not regions:
        return cube
    with cube.files.open_transaction(discarding=_get_chunk_ids(regions)):
        array = cube.open_array(STATUS)
        for region in regions.values():
            status = cube.read(STATUS, region)
            is_discarded = mask[region] & (status != Status.EXCLUDED)
            array[region] = np.where(is_discarded, Status.PENDING.value, status)
    return _complete_discard(cube)
