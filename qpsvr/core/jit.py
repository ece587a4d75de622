"""The one way in which this package compiles a function."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# No fast-math: reordering would undo the compensated sums, and the solvers rely on infinities.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: Function) -> Function:
    """Compile on first call, release the GIL, and keep the machine code for later processes.

    Numba renews its cache when the function's own file changes, but not when a function that it
    calls changes in another file. After editing ``simd.py``, delete the ``__pycache__`` folders.
    """
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the installation nor the user's cache folder is writable.
        dispatcher = numba.njit(**_OPTIONS)(function)
    _notice.dispatchers.add(dispatcher)
    return cast(Function, dispatcher)


def compiled_for(signature: str) -> Callable[[Function], Function]:
    """``compiled``, at once and for one signature, so that arrays of any layout share the machine code."""

    def decorate(function: Function) -> Function:
        dispatcher: Any = compiled(function)
        dispatcher.compile(signature)
        dispatcher.disable_compile()
        return cast(Function, dispatcher)

    return decorate


def inlined(function: Function) -> Function:
    """For a helper that only compiled code calls."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    """Says once why the first fit is slow. Loading from the cache raises no such event."""

    def __init__(self) -> None:
        self.dispatchers: set[object] = set()
        self.given = False

    def on_start(self, compilation: Any) -> None:
        if not self.given and compilation.data["dispatcher"] in self.dispatchers:
            self.given = True
            print("qpsvr: compiling for this machine, which takes a few seconds once.", file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        pass


_notice = _CompilationNotice()
event.register("numba:compile", _notice)
