"""Collection of the outcomes of one slice into a result block."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from sbou_dist.cube.array_outputs import NUMBER, TEXT, describe_rank, is_placeholder
from sbou_dist.cube.redaction import redact_message
from sbou_dist.cube.result_block import LogRecord, RecordKind, ResultBlock
from sbou_dist.cube.schema import Status
from sbou_dist.errors import InputError

_MAX_FULL_MESSAGES = 20


def _describe_value(value: str | np.ndarray) -> str:
    return TEXT if isinstance(value, str) else describe_rank(value.ndim)


class ResultAccumulator:
    """Holds numbers in `values`, of shape (cell, replication), and other outputs by result."""

    def __init__(
        self, cell_indices: np.ndarray, replications: np.ndarray, requested_mask: np.ndarray | None
    ) -> None:
        self.cell_indices, self.replications = cell_indices, replications
        shape = (len(cell_indices), len(replications))
        self.status = np.full(shape, Status.DONE, dtype=np.uint8)
        if requested_mask is not None:
            self.status[~requested_mask] = Status.PENDING
        self.values: dict[str, np.ndarray] = defaultdict(lambda: np.full(shape, np.nan))
        self.records: dict[tuple[RecordKind, str, tuple[int, ...]], list[int]] = defaultdict(list)
        self._outputs: dict[str, dict[tuple[int, int], str | np.ndarray]] = defaultdict(dict)

    def add_output(self, name: str, value: str | np.ndarray, row: int, column: int) -> None:
        self._outputs[name][row, column] = value

    def add_record(self, kind: RecordKind, text: str, rows: Sequence[int], column: int) -> None:
        # Messages that differ in each replication would otherwise be larger than the results.
        is_new = (kind, text, tuple(rows)) not in self.records
        if is_new and len(self.records) >= _MAX_FULL_MESSAGES:
            text = redact_message(text).rpartition("\n")[2][:300]
        self.records[kind, text, tuple(rows)].append(int(self.replications[column]))

    def add_failure(self, text: str, rows: Sequence[int], column: int) -> None:
        self.status[list(rows), column] = Status.FAILED
        for values in self.values.values():
            values[list(rows), column] = np.nan
        self.add_record("failure", text, rows, column)

    def _stack_outputs(self, name: str, column_count: int) -> np.ndarray | None:
        """Return the arrays or texts `name` of the done results, padded to one shape."""
        outputs = {
            index: value
            for index, value in self._outputs[name].items()
            if index[1] < column_count and self.status[index] == Status.DONE.value
        }
        kinds = set(map(_describe_value, outputs.values()))
        if not kinds:
            return None
        if name in self.values and not is_placeholder(self.values[name]):
            kinds.add(NUMBER)
        if len(kinds) > 1:
            raise InputError(
                f"the output {name} is {' in some results and '.join(sorted(kinds))} in others: "
                "return one type, or use another name"
            )
        shape = (len(self.cell_indices), column_count)
        if kinds == {TEXT}:
            stack = np.full(shape, "", dtype=object)
        else:
            sizes = np.max([np.shape(value) for value in outputs.values()], axis=0)
            stack = np.full((*shape, *sizes), np.nan)
        for index, value in outputs.items():
            region: Any = (*index, *map(slice, np.shape(value)))
            stack[region] = value
        return stack

    def build_block(self, column_count: int) -> ResultBlock:
        computed = set(self.replications[:column_count].tolist()) if self.records else set()
        records = [
            LogRecord(kind, text, self.cell_indices[list(rows)].tolist(), indices)
            for (kind, text, rows), replications in self.records.items()
            if (indices := [replication for replication in replications if replication in computed])
        ]
        values = {name: array[:, :column_count] for name, array in self.values.items()}
        for name in self._outputs:
            if (stack := self._stack_outputs(name, column_count)) is not None:
                values[name] = stack
        replications, status = self.replications[:column_count], self.status[:, :column_count]
        return ResultBlock(self.cell_indices, replications, status, values, records)
