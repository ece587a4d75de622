"""Collect the warnings of one thread, as on a Dask worker that runs several fits at once."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_lock, _filters = threading.Lock(), ExitStack()
_caught: dict[int, list[Warning]] = {}


@contextmanager
def warnings_caught() -> Iterator[list[Warning]]:
    """``catch_warnings`` changes the whole process. So the first thread enters it, and the last leaves it."""
    thread = threading.get_ident()
    with _lock:
        if not _caught:
            _filters.enter_context(warnings.catch_warnings())
            warnings.simplefilter("always", UserWarning)
            warnings.simplefilter("always", RuntimeWarning)
            show = warnings.showwarning

            def keep(*given: Any, **named: Any) -> None:
                if (kept := _caught.get(threading.get_ident())) is None:
                    show(*given, **named)
                else:
                    kept.append(given[0])

            warnings.showwarning = keep
        _caught[thread] = []
    try:
        yield _caught[thread]
    finally:
        with _lock:
            del _caught[thread]
            if not _caught:
                _filters.close()
