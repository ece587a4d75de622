"""Ordinary threads for compiled code and BLAS calls that release the GIL.

Work is cut into tasks by its size alone, so that the number of threads never changes a result.
"""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from numbers import Integral
from typing import TypeVar

from .blas_threads import SharedHold, own_blas_on_one_thread

Task = TypeVar("Task")
Result = TypeVar("Result")

_allowed: ContextVar[int | None] = ContextVar("threads", default=None)
if sys.platform == "linux":
    _current_core = ctypes.PyDLL(None).sched_getcpu


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Helpers:
    """A pool of threads that is kept off the caller's core.

    On a virtual machine, Linux tends to wake a thread on the core of the one that woke it, and takes
    milliseconds to move it. Most tasks are over by then.
    """

    def __init__(self) -> None:
        self._threads: list[int] = []
        self._avoided: tuple[int, int] | None = None
        self._pool = ThreadPoolExecutor(
            os.cpu_count(), "qpsvr", initializer=lambda: self._threads.append(threading.get_native_id())
        )

    def start(self, work: Callable[[], None], count: int) -> list[Future[None]]:
        if (
            sys.platform == "linux"
            and count
            and self._avoided != (now := (_current_core(), len(self._threads)))
        ):
            self._avoided = now
            with suppress(OSError):  # A sandbox may forbid it, which costs only speed.
                for thread in self._threads:
                    os.sched_setaffinity(thread, os.sched_getaffinity(0) - {now[0]})
        return [self._pool.submit(work) for _ in range(count)]


_helpers, _blas = _Helpers(), SharedHold()


def _restart_after_fork() -> None:
    global _helpers
    _helpers = _Helpers()
    _blas.restart_after_fork(inside_a_fit=_allowed.get() is not None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_after_fork)


def check_n_jobs(n_jobs: object) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")


@contextmanager
def using_threads(n_jobs: int | None = None) -> Iterator[None]:
    """Bound the threads of the work inside. The outermost call decides.

    ``None`` takes as many as this process may use, and −1, −2, … all, all but one, and so on.
    """
    if _allowed.get() is not None:
        yield
        return
    check_n_jobs(n_jobs)
    _blas.enter()
    if n_jobs is None or n_jobs < 0:
        n_jobs = min([_cores(), *_blas.allowed]) + 1 + (n_jobs or -1)
    token = _allowed.set(max(1, min(n_jobs, _cores())))
    try:
        with own_blas_on_one_thread():
            yield
    finally:
        _allowed.reset(token)
        _blas.leave()


def for_each(function: Callable[[Task], object], tasks: Sequence[Task], *, parallel: bool = True) -> None:
    """Run every task. The caller takes its share, so Ctrl-C is noticed as soon as a task ends."""
    if len(tasks) == 1:
        function(tasks[0])
        return
    pending = deque(tasks)

    def work() -> None:
        try:
            while pending:
                taken = []
                with suppress(IndexError):  # Another thread took the last task.
                    taken.append(pending.popleft())
                for task in taken:
                    function(task)
        finally:
            pending.clear()

    fair_share = max(1, _cores() // max(1, _blas.users))
    threads = min(_allowed.get() or 1, fair_share, len(tasks)) if parallel else 1
    helpers = _helpers.start(own_blas_on_one_thread()(work), threads - 1)
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def map_in_order(
    function: Callable[[Task], Result], tasks: Sequence[Task], *, batch: int, parallel: bool = True
) -> Iterator[Result]:
    """The results in the tasks' order, so that threads cannot change a sum. ``batch`` are held at once."""
    results: dict[int, Result] = {}
    for piece in pieces(len(tasks), batch):
        numbers = range(piece.start, piece.stop)
        for_each(lambda number: results.update({number: function(tasks[number])}), numbers, parallel=parallel)
        yield from map(results.pop, numbers)


def pieces(count: int, size: int, *, even: bool = False) -> list[slice]:
    """``range(count)`` cut into equal slices of at most ``size``. An ``even`` number of them shares well."""
    number = -(-count // max(1, size))
    number = min(count, number + number % 2) if even else number
    return [slice(count * k // number, count * (k + 1) // number) for k in range(number)]
