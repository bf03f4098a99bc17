"""The results and log records that workers return to the writer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from sbou_dist.cube.array_outputs import get_kind, is_placeholder, pad_values
from sbou_dist.cube.redaction import redact_message
from sbou_dist.cube.schema import Status

RecordKind = Literal["failure", "warning"]

_MAX_MESSAGE_LENGTH = 8000


@dataclass(frozen=True)
class LogRecord:
    """A message that applies to each of `replications` in each of `cells`.

    `text` is redacted on construction, so neither a store nor a report on an older store holds a
    source line or an absolute path. `full_text` keeps the original, for the terminal.
    """

    kind: RecordKind
    text: str
    cells: Sequence[int]
    replications: Sequence[int]
    full_text: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        # A traceback ends with its cause, and a warning starts with it.
        limit = _MAX_MESSAGE_LENGTH
        span = slice(-limit, None) if self.kind == "failure" else slice(limit)
        object.__setattr__(self, "full_text", (self.full_text or self.text)[span])
        object.__setattr__(self, "text", redact_message(self.text)[span])

    @property
    def summary_line(self) -> str:
        """The line that names the exception: the first unindented line after the last frame."""
        lines = self.text.splitlines() or [""]
        frame_indices = [i for i, line in enumerate(lines) if line.startswith("  File ")]
        tail = lines[max(frame_indices, default=0) :]
        return next((line for line in tail if line[:1].strip()), lines[-1])


@dataclass(frozen=True)
class ResultBlock:
    """Results of `cells` (rows) × `replications` (columns). PENDING marks an absent result.

    The `values` of an array output have its dimensions after these two.
    """

    cells: np.ndarray
    replications: np.ndarray
    status: np.ndarray
    values: Mapping[str, np.ndarray]
    records: Sequence[LogRecord] = ()


def merge_values(blocks: Sequence[ResultBlock]) -> dict[str, np.ndarray]:
    """Combine the values of blocks of equal shape, each of which has other results done."""
    merged: dict[str, np.ndarray] = {}
    for block in blocks:
        for name, values in block.values.items():
            if name not in merged or is_placeholder(merged[name]):
                merged[name] = values
            elif get_kind(values) == get_kind(merged[name]):
                shape = np.maximum(values.shape, merged[name].shape)[2:].tolist()
                merged[name], is_done = (
                    pad_values(merged[name], shape).copy(),
                    block.status == Status.DONE,
                )
                merged[name][is_done] = pad_values(values, shape)[is_done]
    return merged
