"""Progress display on standard error: a bar on a terminal, and plain lines otherwise."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

lazy from rich.console import Console
lazy from rich.progress import BarColumn, TaskProgressColumn, TextColumn
lazy from rich.progress import Progress as ProgressBar
lazy from rich.table import Column

from sbou_dist.messages import format_count, format_name_list, format_option


@dataclass(frozen=True)
class Progress:
    """The progress of the current run, in results (cells × replications).

    Attributes
    ----------
    finished : int
        Number of results computed so far, failed ones included.
    total : int
        Number of results scheduled so far.
    failed : int
        Number of failed results.
    slots : int
        Number of batches that the workers can run at once.
    seconds : float
        Elapsed time.
    seconds_left : float or None
        Estimated remaining time, or None if there is no measurement yet.
    stragglers : tuple of str
        Descriptions of the unfinished replications that take far longer than the others.
    """

    finished: int
    total: int
    failed: int
    slots: int
    seconds: float
    seconds_left: float | None
    stragglers: tuple[str, ...] = ()

    def __str__(self) -> str:
        parts = [f"{self.finished:,} of {self.total:,} results"]
        parts += [f"{self.failed:,} failed"] if self.failed else []
        parts += [format_count(self.slots, "worker") if self.slots else "no workers yet"]
        parts += [f"{format_duration(self.seconds)} so far"]
        if self.stragglers:  # their remaining time is unknown
            names = format_name_list(self.stragglers, 3, quote=False)
            remedy = f"{format_option('replication_timeout')} sets a limit"
            return f"{', '.join(parts)}; still waiting for {names} ({remedy})"
        if self.seconds_left is not None and self.finished < self.total:
            parts += [f"about {format_duration(self.seconds_left)} left"]
        return ", ".join(parts)

    @property
    def completed_fraction(self) -> float:
        """By time if it is estimated, because the slowest cells run first; else by count."""
        if self.seconds_left is None or self.finished == self.total:
            return self.finished / max(1, self.total)
        return self.seconds / (self.seconds + self.seconds_left)


ProgressCallback = Callable[[Progress], None]


def format_duration(seconds: float) -> str:
    minutes, remainder = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours:,} h {minutes:02} min"
    return f"{minutes} min {remainder:02} s" if minutes else f"{remainder} s"


@contextmanager
def _open_bar() -> Iterator[ProgressCallback]:
    text = TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold"))
    columns = (BarColumn(20), TaskProgressColumn(), text)
    console = Console(stderr=True)
    with ProgressBar(*columns, console=console, auto_refresh=False, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=1.0)
        yield lambda p: bar.update(
            task, completed=p.completed_fraction, description=str(p), refresh=True
        )


def _create_line_printer() -> ProgressCallback:
    next_time, had_stragglers = time.monotonic() + 5, False

    def print_line(progress: Progress) -> None:
        nonlocal next_time, had_stragglers
        if time.monotonic() >= next_time or (progress.stragglers and not had_stragglers):
            had_stragglers |= bool(progress.stragglers)
            print(progress, file=sys.stderr, flush=True)
            next_time = time.monotonic() + min(60.0, max(10.0, progress.seconds / 5))

    return print_line


def open_progress_display(
    progress: bool | ProgressCallback,
) -> AbstractContextManager[ProgressCallback]:
    """Provide the callback for the `progress` option of `run`."""
    if callable(progress):
        return nullcontext(progress)
    if not progress:
        return nullcontext(lambda _: None)
    return _open_bar() if sys.stderr.isatty() else nullcontext(_create_line_printer())
