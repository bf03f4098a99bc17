"""Detection, during a run, of user code whose results do not follow from its `rng`."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sbou_dist.cube.code_changes import describe_component
from sbou_dist.cube.definition import Definition
from sbou_dist.cube.result_block import ResultBlock
from sbou_dist.cube.result_comparison import find_volatile_metrics
from sbou_dist.cube.schema import Status
from sbou_dist.engine.execution.batch import Batch, SliceResult
from sbou_dist.engine.execution.executors import CompletedBatch, Pool
from sbou_dist.engine.scheduling.design import Design
from sbou_dist.engine.scheduling.recomputation import (
    Recomputed,
    ResultIndex,
    StoredCells,
    iterate_results,
)
from sbou_dist.errors import InputError
from sbou_dist.messages import format_name_list

logger = logging.getLogger(__name__)

_MAX_REPEATS, _REPEAT_SECONDS = 30, 0.05
# Equal replications that prove a constant seed, during and after a run. Integers often repeat.
_EQUAL_COUNTS, _EQUAL_INTEGER_COUNTS = (4, 2), (100, 10)


class RandomnessError(InputError):
    """The component `key` does not draw from its `rng`, so its new results are invalid."""

    def __init__(self, definition: Definition, key: str, problem: str) -> None:
        super().__init__(f"{describe_component(definition, key)} {problem}")
        self.key = key


def _find_source_key(definition: Definition, key: str, attribute: str) -> str:
    """Return the key of the code with the call `attribute`, among that of the estimator `key`."""
    keys = (key, *definition.list_supporting_keys(key))
    return next((k for k in keys if getattr(definition.code.get(k), attribute, "")), key)


def _has_fraction(metrics: Mapping[str, float]) -> bool:
    return not all(value.is_integer() for value in metrics.values())


def check_repeatability(
    definition: Definition,
    key: str,
    cell: str,
    replication: int,
    first: Mapping[str, float],
    second: Mapping[str, float],
) -> None:
    """Raise RandomnessError if two fresh computations of a result show an unseeded generator."""
    component = definition.get_combined_component(key)
    volatile = find_volatile_metrics(replace(component, reads_clock=False), first, second)
    names = sorted(name for name in volatile if not component.is_timing_metric(name))
    is_unseeded = bool(component.unseeded_call) and not component.reads_clock
    if not names or not (is_unseeded or volatile >= first.keys()):
        return
    name, cause = names[0], "a generator without a seed, such as default_rng(), or a clock"
    if component.unseeded_call:
        cause = f"{component.unseeded_call}, a generator without a seed"
    raise RandomnessError(
        definition,
        _find_source_key(definition, key, "unseeded_call"),
        "is not reproducible: two computations of "
        f"replication {replication} of {cell} gave {name} = {first.get(name, np.nan):.10g} and "
        f"{second.get(name, np.nan):.10g}. It uses {cause}. Draw from the argument rng, and pass "
        "rng to libraries as their seed or random_state",
    )


class _ConstantSeedDetector:
    """Watches a component that seeds its own generator, until any replications differ."""

    def __init__(self, definition: Definition, key: str) -> None:
        self._definition, self._key = definition, key
        self._component = definition.get_combined_component(key)
        self._first_results: dict[int, dict[str, float]] = {}
        self._counts: Counter[int] = Counter()
        self.has_varied = False

    def add_result(self, cell: int, result: dict[str, float]) -> None:
        metrics = {n: v for n, v in result.items() if not self._component.is_timing_metric(n)}
        self.has_varied |= self._first_results.setdefault(cell, metrics) != metrics
        self._counts[cell] += 1

    def raise_if_constant(self, is_final: bool) -> None:
        for cell, count in () if self.has_varied else self._counts.most_common(1):
            metrics = self._first_results[cell]
            limits = _EQUAL_COUNTS if _has_fraction(metrics) else _EQUAL_INTEGER_COUNTS
            if metrics and count >= limits[is_final]:
                raise RandomnessError(
                    self._definition,
                    _find_source_key(self._definition, self._key, "seeded_call"),
                    "gave the same result in "
                    f"{count:,} replications of {self._definition.describe_cell(cell)}: it ignores "
                    f"its argument rng and uses {self._component.seeded_call}, whose seed is "
                    "constant. Draw from rng, which differs in each replication",
                )


class MonitoredPool:
    """A `Pool` that also repeats a first result of each user component, beside the run's batches.

    `verified_keys` have already been reproduced. `volatile_metrics` are those that differed.
    """

    def __init__(
        self, pool: Pool, design: Design, definition: Definition, verified_keys: Iterable[str]
    ) -> None:
        code = design.definition.code  # Unlike the stored one, it has the calls that messages name.
        definition = replace(definition, code={**definition.code, **code})
        self._pool, self._definition, self._cells = (
            pool,
            definition,
            StoredCells(design, definition),
        )
        self._components = {
            key: component
            for key in design.definition.list_estimator_keys()
            if (component := definition.get_combined_component(key)).is_user_code
        }
        # Equal integers prove little, so such a component gets a second round of repeats.
        self._rounds_left = dict.fromkeys(self._components.keys() - set(verified_keys), 2)
        self._detectors = {
            k: _ConstantSeedDetector(definition, k)
            for k, c in self._components.items()
            if c.seeded_call
        }
        self._repeats: list[tuple[Batch, dict[ResultIndex, Recomputed]]] = []
        self.volatile_metrics: dict[str, set[str]] = defaultdict(set)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name)

    @property
    def max_in_flight(self) -> int:
        return self._pool.max_in_flight - len(self._repeats)

    def collect(self, timeout: float) -> Iterator[CompletedBatch]:
        for completed in self._pool.collect(timeout):
            results = completed.result.results if completed.result else []
            matches = [
                i for i, (b, _) in enumerate(self._repeats) if b.slices is completed.batch.slices
            ]
            if matches:
                _, originals = self._repeats.pop(matches[0])
                for result in results:
                    self._compare_repeat(originals, result.block)
            else:
                for result in results if self._rounds_left or self._detectors else ():
                    self._observe_result(result)
                yield completed

    def finish_checks(self, deadline: float) -> None:
        """Wait for the outstanding repeats. Call it once the run's own batches are complete."""
        while self._repeats and time.monotonic() < deadline:
            list(self.collect(0.5))
        for detector in self._detectors.values():
            detector.raise_if_constant(is_final=True)
        for key, volatile in self.volatile_metrics.items():
            if names := sorted(
                n for n in volatile if not self._components[key].is_timing_metric(n)
            ):
                logger.warning(
                    "Not verified, because it varies between computations like a timing: %s of %s",
                    format_name_list(names),
                    describe_component(self._definition, key),
                )

    def _observe_result(self, result: SliceResult) -> None:
        block, limit = result.block, _EQUAL_INTEGER_COUNTS[0]
        keys = {cell: self._definition.get_estimator_key(cell) for cell in block.cells.tolist()}
        if self._detectors:
            for (cell, _), metrics in iterate_results(block, limit):
                if keys[cell] in self._detectors and not isinstance(metrics, str):
                    self._detectors[keys[cell]].add_result(cell, metrics)
            self._detectors = {k: d for k, d in self._detectors.items() if not d.has_varied}
            for detector in self._detectors.values():
                detector.raise_if_constant(is_final=False)
        if self._rounds_left.keys() & keys.values():
            self._submit_repeats(keys, result)

    def _submit_repeats(self, keys: Mapping[int, str], result: SliceResult) -> None:
        """Repeat one cell of each unchecked estimator, all on the same data where possible."""
        block, originals = result.block, dict(iterate_results(result.block, _MAX_REPEATS))
        is_slow = result.seconds > _REPEAT_SECONDS * len(block.replications)
        cells_by_replications: dict[tuple[int, ...], list[int]] = defaultdict(list)
        rounds = dict(self._rounds_left)
        for row, (cell, key) in enumerate(keys.items()):
            is_done = block.status[row, :_MAX_REPEATS] == Status.DONE
            replications = block.replications[:_MAX_REPEATS][is_done].tolist()
            if key not in rounds or not replications:
                continue
            first, rounds_left = originals[cell, replications[0]], rounds.pop(key)
            del self._rounds_left[key]
            if rounds_left == 2:
                cells_by_replications[(replications[0],)].append(cell)
                if not isinstance(first, str) and not _has_fraction(first):
                    self._rounds_left[key] = 1
            elif not is_slow:
                cells_by_replications[tuple(replications)].append(cell)
        for repeated, cells in cells_by_replications.items():
            batch = Batch([self._cells.create_slice(cells, repeated)], _REPEAT_SECONDS)
            self._repeats.append((batch, originals))
            self._pool.submit(batch)

    def _compare_repeat(
        self, originals: Mapping[ResultIndex, Recomputed], block: ResultBlock
    ) -> None:
        definition = self._definition
        for (cell, replication), second in iterate_results(block):
            first, key = originals[cell, replication], definition.get_estimator_key(cell)
            if not isinstance(first, str) and not isinstance(second, str):
                check_repeatability(
                    definition, key, definition.describe_cell(cell), replication, first, second
                )
                self.volatile_metrics[key] |= find_volatile_metrics(
                    self._components[key], first, second
                )
