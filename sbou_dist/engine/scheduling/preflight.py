"""Checks of a design before any work is scheduled."""

import math

import numpy as np

from sbou_dist.cube.definition import Definition
from sbou_dist.engine.execution.batch import Batch, run_slices
from sbou_dist.engine.execution.global_generators import preserve_global_generators
from sbou_dist.engine.scheduling.design import Design
from sbou_dist.errors import InputError
from sbou_dist.messages import format_option

_METRIC_SAMPLE_SIZE, _ARRAY_SAMPLE_SIZE = 5, 50
_CHECKED_DRAWS = 3
_MAX_CHECKED_SIMULATIONS = 1000
_MAX_RESULTS_WITH_TARGET = 25_000_000  # Early stopping holds the target metric in memory.


def _sample_simulations(design: Design, max_count: int) -> list[np.ndarray]:
    count = len(design.simulations)
    indices = np.linspace(0, count - 1, min(count, max_count), dtype=int)
    return [design.simulations[i] for i in indices]


def _add_cell_context(design: Design, cell_index: int, error: InputError) -> InputError:
    if sum(map(len, design.simulations)) == 1:
        return error
    cell = design.definition.describe_cell(cell_index)
    return InputError(f"{error}\nThis is in the cell {cell}; `exclude` can leave cells out.")


def check_cells(design: Design) -> None:
    """Call `Study.check_cell` on every included cell."""
    for index in np.concatenate(design.simulations).tolist():
        try:
            design.study.check_cell(design.get_cell(index))
        except InputError as error:
            raise _add_cell_context(design, index, error) from None


@preserve_global_generators()  # A check may call the user's functions.
def check_draws(design: Design) -> None:
    """Call `Study.check_draw` on the first replications of evenly spaced simulations."""
    for index, *_ in _sample_simulations(design, _MAX_CHECKED_SIMULATIONS):
        cell = design.get_cell(index)
        for replication in range(min(_CHECKED_DRAWS, design.definition.replications)):
            try:
                design.study.check_draw(cell, design.create_streams(index, replication))
            except InputError as error:
                raise _add_cell_context(design, index, error) from None


def check_imports(design: Design) -> None:
    """Refuse to store the results of loaded code under the hash of its edited file."""
    for component in design.definition.code.values():
        for file in component.outdated_files:
            raise InputError(
                f"{file} was edited after it was imported, so its old code would run: reload it "
                "with importlib.reload, or restart Python"
            )


def check_target(definition: Definition, shard: tuple[int, int]) -> None:
    """Check that `target_mcse`, if set, is usable on a store with this `definition`."""
    if definition.target_mcse is not None and shard != (1, 1):
        raise InputError(
            f"target_mcse cannot be used with {format_option('shard')}, because a shard has only "
            "some replications of each cell: remove one of them"
        )
    if definition.target_mcse and math.prod(definition.shape) > _MAX_RESULTS_WITH_TARGET:
        raise InputError(
            f"with target_mcse a store holds at most {_MAX_RESULTS_WITH_TARGET:,} results "
            "(cells × replications): lower replications"
        )


def sample_outputs(design: Design) -> Definition:
    """Run the first replications in this process, and return the definition with their outputs."""
    definition, texts = design.definition, []
    replications = np.arange(min(_METRIC_SAMPLE_SIZE, definition.replications))
    # The shape of an array may depend on any parameter.
    has_arrays = bool(set(definition.array_names) - definition.arrays.keys())
    count = _ARRAY_SAMPLE_SIZE if has_arrays else _METRIC_SAMPLE_SIZE
    for cell_indices in _sample_simulations(design, count):
        batch = Batch([design.create_slice(cell_indices, replications)], seconds=0.1)
        block = run_slices(design.study, batch).results[0].block
        definition = definition.add_outputs(block.values)
        texts += [record.full_text for record in block.records]
    if not definition.outputs and texts:
        raise InputError(f"{design.study.name} fails in its first replications:\n{texts[0]}")
    return definition
