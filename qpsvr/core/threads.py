"""Ordinary threads for compiled code and BLAS calls that release the GIL.

BLAS is held to one thread meanwhile, because two pools that both spin slow each other tenfold. Work is
cut into tasks by its size alone, so that the number of threads never changes a result.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")

_allowed: ContextVar[int | None] = ContextVar("threads", default=None)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Process:
    """What concurrent fits share: the helper threads, and one hold on BLAS."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.helpers = ThreadPoolExecutor(_cores(), thread_name_prefix="qpsvr")
        self.users = 0
        self.default_threads = 1
        self.blas_limit: Any = None

    def enter(self) -> None:
        with self.lock:
            if self.users == 0:
                # joblib, Dask and OMP_NUM_THREADS tell BLAS how many threads this process may use.
                told = [library.num_threads for library in _blas().lib_controllers]
                self.default_threads = min([_cores(), *told])
                self.blas_limit = _blas().limit(limits=1)
            self.users += 1

    def leave(self) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                self.blas_limit.restore_original_limits()

    def restart_after_fork(self) -> None:
        """A child has none of its parent's threads, and so none of their fits."""
        held, inside = self.blas_limit if self.users else None, _allowed.get() is not None
        self.lock = threading.Lock()
        self.helpers = ThreadPoolExecutor(_cores(), thread_name_prefix="qpsvr")
        self.users = int(inside)
        if held and not inside:
            held.restore_original_limits()


_process = _Process()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_process.restart_after_fork)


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
    _process.enter()
    if n_jobs is None or n_jobs < 0:
        n_jobs = _process.default_threads + 1 + (n_jobs or -1)
    token = _allowed.set(max(1, min(n_jobs, _cores())))
    try:
        yield
    finally:
        _allowed.reset(token)
        _process.leave()


def for_each(function: Callable[[Task], object], tasks: Sequence[Task], *, parallel: bool = True) -> None:
    """Run every task. The caller takes its share, so Ctrl-C is noticed as soon as a task ends."""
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

    fair_share = max(1, _cores() // max(1, _process.users))
    threads = min(_allowed.get() or 1, fair_share, len(tasks)) if parallel else 1
    helpers = [_process.helpers.submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def pieces(count: int, size: int) -> list[slice]:
    """``range(count)`` cut into equal slices of at most ``size``."""
    number = -(-count // max(1, size))
    return [slice(count * k // number, count * (k + 1) // number) for k in range(number)]
