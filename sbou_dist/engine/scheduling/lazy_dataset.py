"""Construction of a Dask-backed Dataset whose chunks are batches of replications."""

import hashlib
import json
import uuid
import warnings
from dataclasses import dataclass
from operator import gt

import dask.array as da
import numpy as np
import xarray as xr

from sbou_dist.cube import schema
from sbou_dist.cube.array_outputs import get_kind, is_placeholder, pad_values
from sbou_dist.cube.attributes import build_attributes
from sbou_dist.cube.definition import Definition
from sbou_dist.cube.result_block import ResultBlock
from sbou_dist.cube.schema import STATUS, Status
from sbou_dist.cube.xarray_backend import build_dataset, sort_axes
from sbou_dist.engine.execution.batch import Batch
from sbou_dist.engine.execution.task import get_supervisor
from sbou_dist.engine.scheduling.design import Design, SliceFactory
from sbou_dist.errors import InputError

_IDLE_SECONDS = 3.0  # A lazy cube has no end of run at which to stop its processes.


@dataclass(frozen=True)
class _ChunkTask:
    """Computes one chunk: an array of one object, the values of each variable by name."""

    run_id: str
    payload: bytes
    definition: Definition
    chunks: tuple[int, ...]

    def _compute_blocks(self, cells: np.ndarray, replications: np.ndarray) -> list[ResultBlock]:
        slice_ = SliceFactory(self.definition).create_slice(cells, replications)
        supervisor = get_supervisor(self.run_id, self.payload, _IDLE_SECONDS)
        blocks = [result.block for result in supervisor.run_batch(Batch([slice_])).results]
        for record in [record for block in blocks for record in block.records][:5]:
            cell = self.definition.describe_cell(record.cells[0])
            message = f"Replication {record.replications[0]} of {cell} had a {record.kind}: "
            warnings.warn(message + record.full_text, stacklevel=1)
        return blocks

    def _allocate_output(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if (spec := self.definition.arrays.get(name)) and spec.is_text:
            return np.full(shape, "", dtype=object)
        return np.full((*shape, *(spec.shape if spec else ())), np.nan)

    def _fit_values(self, name: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        kind = self.definition.get_kind(name)
        if get_kind(values) != kind or any(map(gt, values.shape[2:], shape, strict=True)):
            raise InputError(
                f"the output {name} is {get_kind(values)} of shape {values.shape[2:]}, but the "
                f"lazy cube expects {kind} of shape {shape}. Declare the largest `shape` of an "
                f"array under [metrics.{name}]"
            )
        return pad_values(values, shape)

    def __call__(self, block_id: tuple[int, ...]) -> np.ndarray:
        definition = self.definition
        *grid_region, replication_region = schema.get_chunk_region(block_id, self.chunks)
        grid = definition.build_index_grid()[tuple(grid_region)]
        replications = np.arange(*replication_region.indices(definition.replications))
        cells, shape = np.ravel(grid), (np.size(grid), len(replications))
        arrays = {name: self._allocate_output(name, shape) for name in definition.outputs}
        status = np.full(shape, Status.EXCLUDED, np.uint8)
        included = ~definition.compute_excluded_mask()[cells]
        for block in self._compute_blocks(cells[included], replications) if included.any() else ():
            selection = np.ix_(included, block.replications - replications[0])
            status[selection] = block.status
            for name in arrays.keys() & block.values.keys():
                if not is_placeholder(values := block.values[name]):
                    arrays[name][selection] = self._fit_values(name, values, arrays[name].shape[2:])
        arrays[STATUS] = status
        variables = {n: a.reshape(*np.shape(grid), *a.shape[1:]) for n, a in arrays.items()}
        return np.full((1,) * len(block_id), variables, dtype=object)


def _extract_variable(chunk: np.ndarray, variable: str) -> np.ndarray:
    return chunk.item()[variable]


def build_lazy_dataset(design: Design, definition: Definition, batch_size: int) -> xr.Dataset:
    """Return the outputs of `definition`, which is that of `design` with other outputs."""
    sizes = (len(axis) if n in definition.shared else 1 for n, axis in definition.axes.items())
    chunks = (*sizes, batch_size)
    attributes = json.loads(json.dumps(build_attributes(definition)))
    token = hashlib.sha256(design.payload + repr((attributes, chunks)).encode()).hexdigest()[:32]
    lengths = da.core.normalize_chunks(chunks, definition.shape)
    results = da.map_blocks(
        _ChunkTask(uuid.uuid4().hex, design.payload, definition, chunks),
        chunks=tuple((1,) * len(axis) for axis in lengths),
        meta=np.empty((0,) * len(chunks), dtype=object),
        dtype=object,
        name=f"replicate-{token}",
    )
    coordinates = schema.build_coordinates(definition)
    metadata, data = schema.build_array_metadata(definition, coordinates, chunks), {}
    for name in (*definition.outputs, STATUS):
        shape, data_type = metadata[name]["shape"], metadata[name]["data_type"]
        data[name] = results.map_blocks(
            _extract_variable,
            name,
            chunks=(*lengths, *((size,) for size in shape[len(chunks) :])),
            new_axis=list(range(len(chunks), len(shape))),
            meta=np.empty((0,) * len(shape), object if data_type == "string" else data_type),
        )
    return sort_axes(build_dataset(data, coordinates, metadata, attributes))
