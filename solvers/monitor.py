"""Limits, counts and reports, kept apart from the algorithms.

``Monitor.work`` counts operations at the prices in ``qpsvr._numerics.costs``, and repeats exactly. Judge a
change to a solver by it first, on problems of several kinds, and then by the clock.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from qpsvr.core.outcome import Progress, Status


class Halt(Exception):
    """Ends a solve early. Whatever holds the variables keeps them feasible as it passes."""

    def __init__(self, status: Status) -> None:
        self.status = status


class Monitor:
    """The steps, work and time of one solve. Raises ``Halt`` at a limit, or when a listener asks."""

    def __init__(self, max_iter: int | None, max_time: float | None) -> None:
        self.started = time.perf_counter()
        self.max_iter = math.inf if max_iter is None else max_iter
        self.max_time = math.inf if max_time is None else max_time
        self.listeners: list[Callable[[Progress], object]] = []
        #: SMO steps, extrapolations, interior-point iterations, and Newton or coordinate descent rounds.
        self.steps = 0
        #: Plans are made from this count and never from the clock, so that every run takes the same path.
        self.work = 0.0
        #: The part of it that more rounds would repeat.
        self.work_of_rounds = 0.0

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    @contextmanager
    def listening(self, listener: Callable[[Progress], object]) -> Iterator[None]:
        self.listeners.append(listener)
        try:
            yield
        finally:
            self.listeners.remove(listener)

    def spend(self, operations: float, *, once: bool = False) -> None:
        self.work += operations
        self.work_of_rounds += 0.0 if once else operations

    def report(self, gap: float, violation: float, free: int, active: int, phase: str) -> None:
        progress = Progress(self.seconds, self.steps, gap, violation, free, active, phase)
        answers = [listener(progress) for listener in self.listeners]
        if any(answers):
            raise Halt(Status.STOPPED)

    def check_limits(self) -> None:
        if self.steps >= self.max_iter:
            raise Halt(Status.MAX_ITER)
        self.check_time()

    def check_time(self) -> None:
        if self.seconds >= self.max_time:
            raise Halt(Status.MAX_TIME)


@contextmanager
def progress_display(solver: str) -> Iterator[Callable[[Progress], None]]:
    """A listener that shows the current gap on standard error."""
    from rich import progress as bars
    from rich.console import Console

    columns = bars.SpinnerColumn(), bars.TextColumn("{task.description}"), bars.TimeElapsedColumn()
    console = Console(stderr=True)
    with bars.Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False) as display:
        task = display.add_task(solver, total=None)
        yield lambda now: display.update(
            task,
            description=f"{solver}: gap {now.gap:.1e}, {now.steps:,} steps, {now.free:,} free ({now.phase})",
        )
