"""Send work to another process together with the user's code, as this process has it in memory.

A plain pickle would only name that code. A worker would then run the file on its disk, or the module that it
imported before an edit, and would miss any value that the program has set since.
"""

from __future__ import annotations

import pickle
import sys
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle

from .identity import Identity

#: cloudpickle has one list of the modules to send by value, for all threads.
_lock = threading.Lock()
_sent: WeakValueDictionary[str, Parcel] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class Parcel:
    """It is called as the work is. Only if it is pickled is anything packed."""

    work: Callable[[], Any]

    def __call__(self) -> Any:
        return self.work()

    def __reduce__(self) -> tuple[Any, ...]:
        _sent[label := uuid.uuid4().hex] = self
        return _Packed, (label, _by_value(self.work))


@dataclass(frozen=True)
class _Packed:
    """It stays closed until it is called, since Dask's scheduler unpickles a task and pickles it again."""

    label: str
    content: bytes

    def __call__(self) -> Any:
        # In the sender's own process, unpacking would replace the methods of the user's classes.
        if (parcel := _sent.get(self.label)) is not None:
            return parcel()
        work, imported_late = pickle.loads(self.content)
        sys.modules.update(imported_late)
        return work()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, thing: Any) -> Any:
        is_cached = isinstance(thing, type(lru_cache(len)))  # Such a function would go by its name.
        if is_cached and thing.__module__ in cloudpickle.list_registry_pickle_by_value():
            return _cached, (thing.__wrapped__, thing.cache_parameters())
        return super().reducer_override(thing)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _by_value(work: object) -> bytes:
    identity = Identity(work)
    with _lock:
        names = (identity.modules & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value()
        modules = {sys.modules[name] for name in names}
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            _Pickler(content := BytesIO()).dump((work, identity.imported_late))
        except TypeError as error:
            raise ValueError(
                f"A model's code cannot be sent to the workers: {error}. Create that object inside fit, or "
                "run with n_jobs=1."
            ) from None
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
    return content.getvalue()
