"""Threads for a triangular system, in which each step needs the results of all the steps before it.

Every thread runs the same compiled loop: ``take`` the next step, ``wait_for`` each earlier one just before
using it, and finish it. So neighbouring steps overlap in all but their last terms, and each sum keeps its
order. A step takes microseconds, which is too short to wait for a lock, or for the GIL. Steps that need
no earlier one only ``take``.

On a busy machine, threads that seldom run at the same time would wait a whole time slice for each step. So
a long wait stops them all after their present steps, and half as many go on.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import llvmlite.binding
import numba
import numpy as np
from numba import types

from .arrays import Index
from .costs import SMALLEST_WAVE_TASK
from .jit import inlined
from .simd import intrinsic_or, pointer
from .threads import available_threads, for_each

Result = TypeVar("Result")

#: What ``progress`` holds: the first step, the next to take, the first unfinished one, and a flag to stop.
_FIRST, _NEXT, _UNFINISHED, _STOP = range(4)
#: If no step ends during this many reads, which is a millisecond or so, a thread has lost its core.
_PATIENCE = 4_000_000
#: A step beyond the end of any loop.
_NO_STEP = 2**30

if sys.platform == "win32":
    _system_yield = ctypes.windll.kernel32.SwitchToThread
else:
    _system_yield = ctypes.CDLL(None).sched_yield
# Numba can keep code that calls a name, but not code that calls an address.
llvmlite.binding.add_symbol("qpsvr_yield", ctypes.cast(_system_yield, ctypes.c_void_p).value)
_yield_the_core = types.ExternalFunction("qpsvr_yield", types.int32())


def wavefront(loop: Callable[[Index], Result], work: float, first: int = 0) -> list[Result]:
    """Call ``loop(progress)`` on as many threads as the work pays for. The steps begin at ``first``.

    The loop must finish every step that it takes, even after a failure, since other threads wait for it where
    Ctrl-C cannot reach them. It may be called again for the steps that are left.
    """
    progress = np.array((first, first, first, 0), np.intp)
    if work < 2 * SMALLEST_WAVE_TASK or numba.config.DISABLE_JIT:
        return [loop(progress)]
    results: list[Result] = []
    threads = min(available_threads(), int(work / SMALLEST_WAVE_TASK))
    while True:
        for_each(lambda _: results.append(loop(progress)), range(threads))
        if not progress[_STOP]:
            return results
        progress[_STOP], threads = 0, threads // 2


@inlined
def alone() -> Index:
    """The ``progress`` of a loop that compiled code runs by itself."""
    return np.zeros(4, np.intp)


@inlined
def first_step(progress: Index) -> int:
    return int(progress[_FIRST])


@inlined
def take(progress: Index) -> int:
    """The next step, or one beyond the end if the threads are to stop."""
    return _NO_STEP if _read(progress, _STOP) else _count(progress, _NEXT)


@inlined
def wait_for(progress: Index, step: int) -> None:
    seen, reads = -1, 0
    while True:
        unfinished = _read(progress, _UNFINISHED)
        if unfinished > step:
            return
        seen, reads = unfinished, reads + 1 if unfinished == seen else 0
        if reads > _PATIENCE:
            _count(progress, _STOP)
            _yield_the_core()


@inlined
def finish_and_take(progress: Index) -> int:
    """The thread must have waited for the step before its own."""
    _count(progress, _UNFINISHED)
    return take(progress)


def _plain_count(counters: Index, place: int) -> int:
    counters[place] += 1
    return int(counters[place]) - 1


@intrinsic_or(_plain_count)
def _count(_: Any, counters: Any, place: Any) -> Any:
    """Add 1 atomically, and return the old value. Whoever reads the new one sees all earlier writes too."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = pointer(context, builder, counters, values[0], values[1:])
        return builder.atomic_rmw("add", address, values[1].type(1), "acq_rel")

    return types.intp(counters, types.intp), generate


@intrinsic_or(lambda counters, place: counters[place])
def _read(_: Any, counters: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = pointer(context, builder, counters, values[0], values[1:])
        return builder.load_atomic(address, "acquire", np.intp().itemsize)

    return types.intp(counters, types.intp), generate
