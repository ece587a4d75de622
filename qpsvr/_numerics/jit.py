"""The one way in which this package compiles a function."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

# No fast-math: reordering would undo the compensated sums, and the solvers rely on infinities.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def compiled(function: Function) -> Function:
    """Compile on first call, release the GIL, and keep the machine code for later processes.

    The function must return numbers, never arrays. Numba runs Python to hand an array back, and a Ctrl-C that
    arrives there becomes a ``SystemError``.
    """
    if numba.config.DISABLE_JIT:
        return _as_plain_python(function)
    # Numba renews its cache when the function's own file changes, but not when a function that it calls
    # changes in another file. It names the cache after the function, so the name carries all the sources.
    folders = _top_package(Path(__file__)), _top_package(Path(function.__code__.co_filename))
    key = hashlib.sha256(b"".join(map(_digest, folders))).hexdigest()[:12]
    function.__qualname__ += f"_{key}"
    try:
        dispatcher = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the installation nor the user's cache folder is writable.
        dispatcher = numba.njit(**_OPTIONS)(function)
    _notice.dispatchers.add(dispatcher)
    return cast(Function, dispatcher)


def _top_package(file: Path) -> Path:
    folder = file.parent
    while (folder.parent / "__init__.py").exists():
        folder = folder.parent
    return folder


@cache
def _digest(folder: Path) -> bytes:
    """Of the files in a folder that use this module, which includes this file."""
    sources = (path.read_bytes() for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join(source for source in sources if b"jit import " in source)).digest()


def _as_plain_python(function: Function) -> Function:
    """For debugging with ``NUMBA_DISABLE_JIT=1``. Like compiled code, it is silent about infinities."""
    return np.errstate(all="ignore")(function)


def inlined(function: Function) -> Function:
    """For a helper that only compiled code calls."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def summing(function: Function) -> Function:
    """``inlined``, for a loop whose sums may be added in any order, and so several terms at once."""
    options: dict[str, Any] = {"fastmath": {"reassoc", "nsz"}, "no_cpython_wrapper": True, **_OPTIONS}
    return cast(Function, numba.njit(**options)(function))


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
