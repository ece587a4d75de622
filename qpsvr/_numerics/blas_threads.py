"""Hold BLAS to one thread while a fit runs, because two pools that both spin slow each other tenfold.

MKL and OpenMP builds take a limit for the calling thread. The others, such as the OpenBLAS in NumPy's
wheels, have one count for the whole process, which other threads may be changing too.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

#: The first and the longest pause, in seconds, while waiting for another thread's limit to end.
_SHORTEST_WAIT, _LONGEST_WAIT = 2e-4, 0.5


class SharedHold:
    """One hold on the process-wide counts, for all the fits that run at once.

    While another thread is inside a ``threadpool_limits`` block, threadpoolctl ignores this one. If that
    block began during a fit, it has noted the count of 1, and will put that back when it ends. So a count
    stays owed until it can be set, and a watcher thread tries again until then.
    """

    def __init__(self) -> None:
        self.users = 0
        #: The threads that this process may use. joblib, Dask and OMP_NUM_THREADS all tell BLAS.
        self.allowed: list[int] = []
        self._owed: dict[Any, int] = {}
        self._lock = threading.Lock()
        self._is_watched = False

    def enter(self) -> None:
        with self._lock:
            if self.users == 0:
                self._give_back()
                self.allowed = [library.num_threads for library in _controller().lib_controllers]
                with _changing():
                    for library in _libraries(per_thread=False):
                        if (count := library.num_threads) > 1 and _set(library, 1):
                            self._owed[library] = count
            self.users += 1

    def leave(self) -> None:
        with self._lock:
            self.users -= 1
            if self.users == 0 and not self._give_back() and not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._watch, name="qpsvr-blas", daemon=True).start()

    def restart_after_fork(self, inside_a_fit: bool) -> None:
        """A child has none of its parent's threads, and so none of their fits."""
        self._lock, self._is_watched, self.users = threading.Lock(), False, int(inside_a_fit)
        if not inside_a_fit:
            self._give_back()

    def _give_back(self) -> bool:
        """Whether nothing is owed any more."""
        with _changing() if self._owed else nullcontext():
            for library, count in list(self._owed.items()):
                now = library.num_threads
                # Only a change shows if this thread can set the count. One that is not 1 is someone's choice.
                if _set(library, count if now == 1 else 1):
                    if now != 1:
                        _set(library, now)
                    del self._owed[library]
        return not self._owed

    def _watch(self) -> None:
        started = time.monotonic()
        while True:
            time.sleep(min(max((time.monotonic() - started) / 1000, _SHORTEST_WAIT), _LONGEST_WAIT))
            with self._lock:
                if self.users or self._give_back():  # A fit that has begun meanwhile will try when it ends.
                    self._is_watched = False
                    return


@contextmanager
def own_blas_on_one_thread() -> Iterator[None]:
    """The libraries that take a limit for the calling thread."""
    counts = [(library, library.num_threads) for library in _libraries(per_thread=True)]
    for library, _ in counts:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, count in counts:
            library.set_num_threads(count)


def _changing() -> Any:
    """After a change threadpoolctl ignores every other thread, until this one leaves a limit's block. The fit
    that ends last, and so restores the count, may well be on another."""
    return _no_libraries().limit()


def _set(library: Any, count: int) -> bool:
    """Whether the library took the count."""
    library.set_num_threads(count)
    return bool(library.num_threads == count)


@cache
def _controller() -> Any:
    return ThreadpoolController().select(user_api="blas")


@cache
def _no_libraries() -> Any:
    return _controller().select(user_api="none")


@cache
def _libraries(per_thread: bool) -> list[Any]:
    return [
        library
        for library in _controller().lib_controllers
        if per_thread
        == (library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp")
    ]
