"""Pickle work together with the user's code, as this process has it in memory.

A plain pickle would only name that code. A worker would then run the file on its disk, or the module that it
imported before an edit, and a checkpoint would give the old scores after an edit.
"""

from __future__ import annotations

import hashlib
import pickle
import sys
import threading
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle
from numba.core.dispatcher import Dispatcher
from scipy.stats import rv_continuous, rv_discrete

from .user_code import imports_of, is_installed, versions_of

#: cloudpickle has one list of the modules to send by value, for all threads.
_lock = threading.Lock()
_LOCKS = type(_lock), type(threading.RLock())
#: Python adds these to a class. They say where it was written, or are filled as the program runs.
_INCIDENTAL = {
    "_abc_impl", "__annotate_func__", "__annotations_cache__", "__dataclass_fields__", "__dict__", "__doc__",
    "__firstlineno__", "__orig_bases__", "__parameters__", "__slotnames__", "__weakref__",
}  # fmt: skip
_DYNAMIC = {"__import__", "eval", "exec", "globals", "import_module"}
_sent: WeakValueDictionary[str, PortableTask] = WeakValueDictionary()


@dataclass(frozen=True, eq=False)
class PortableTask:
    """It is called as the work is. Only if it is pickled is anything packed."""

    work: Callable[[], Any]

    def __call__(self) -> Any:
        return self.work()

    def __reduce__(self) -> tuple[Any, ...]:
        _sent[label := uuid.uuid4().hex] = self
        try:
            return _Packed, (label, _Pickler().packed(self.work))
        except TypeError as error:
            raise ValueError(
                f"A model's code cannot be sent to the workers: {error}. Create that object inside fit, or "
                "run with n_jobs=1."
            ) from None


@dataclass(frozen=True)
class _Packed:
    """It stays closed until it is called, since Dask's scheduler unpickles a task and pickles it again."""

    label: str
    content: bytes

    def __call__(self) -> Any:
        # In the sender's own process, unpacking would replace the methods of the user's classes.
        if (original := _sent.get(self.label)) is not None:
            return original()
        work = (stream := pickle.Unpickler(BytesIO(self.content))).load()
        while imported_late := stream.load():
            sys.modules.update(imported_late)
        return work()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Installed code goes by its name, and other code by value."""

    def __init__(self) -> None:
        self.content, self.registrations = BytesIO(), ExitStack()
        super().__init__(self.content)
        #: The versions of the installed packages that the work refers to.
        self.packages: dict[str, str] = {}
        self.imported_late: dict[str, ModuleType] = {}

    def packed(self, work: object) -> bytes:
        """The work, then the user's modules that its functions import when they run, then an empty dict."""
        with _lock, self.registrations:
            self.dump(work)
            while imported := self.imported_late:
                self.imported_late = {}
                self.dump(imported)
            self.dump({})
        return self.content.getvalue()

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, type(lru_cache(len))) and not is_installed(thing.__module__):
            return _cached, (thing.__wrapped__, thing.cache_parameters())  # It would go by its name.
        if isinstance(thing, type | FunctionType | ModuleType):
            self._meet(thing.__name__ if isinstance(thing, ModuleType) else thing.__module__ or "")
        if isinstance(thing, FunctionType) and not is_installed(thing.__globals__.get("__name__", "")):
            self.imported_late |= {
                name: each for name, each in imports_of(thing).items() if not self._meet(name)
            }
        return super().reducer_override(thing)

    def _meet(self, name: str) -> bool:
        """Whether the module is installed."""
        if installed := is_installed(name):
            self.packages |= versions_of(name.partition(".")[0])
        elif name in sys.modules and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            self.registrations.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return installed


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


class _SteadyPickler(_Pickler):
    """It leaves out what changes from run to run. Its pickles are only compared, and never loaded."""

    def persistent_id(self, thing: Any) -> Any:
        if type(thing) in (set, frozenset):
            return sorted(thing, key=repr)
        if isinstance(thing, _LOCKS):
            return 0
        # Otherwise the pickle would record which equal strings are one object.
        return sys.intern(thing) if type(thing) is str else None

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Dispatcher):  # Numba gives it a random number.
            given = [] if getattr(thing, "_can_compile", False) else thing.nopython_signatures
            return list, (), (thing.py_func, thing.targetoptions, repr(thing.locals), repr(given))
        if isinstance(thing, CodeType):
            if _DYNAMIC.intersection(thing.co_names):
                raise TypeError("what it uses is known only when it runs")
            # A notebook's file names are those of one process.
            return self.dispatch_table[CodeType](
                thing.replace(co_filename="", co_firstlineno=1, co_linetable=b"")
            )
        if isinstance(thing, rv_continuous | rv_discrete):  # A search gives it a random state of its own.
            return type(thing), (), thing.__getstate__() | {"_random_state": None}
        reduced = super().reducer_override(thing)
        if isinstance(thing, FunctionType) and reduced is not NotImplemented:  # Without its module's path.
            return list, (), (thing.__code__, reduced[2])
        if isinstance(thing, type) and reduced is not NotImplemented:  # cloudpickle gives it a random number.
            members = {name: member for name, member in vars(thing).items() if name not in _INCIDENTAL}
            return list, (), (thing.__qualname__, thing.__bases__, members)
        return reduced


def digest_of(work: object) -> str | None:
    """It changes with the data, the arguments, the user's code and the libraries' versions.

    It is ``None`` if some part cannot be pickled, or finds its code only when it runs.
    """
    with suppress(Exception):
        content = (pickler := _SteadyPickler()).packed(work)
        return hashlib.sha256(content + repr(sorted(pickler.packages.items())).encode()).hexdigest()[:32]
    return None


def packages_of(work: object) -> list[str]:
    """The installed packages that it refers to, as far as it can be pickled."""
    pickler = _SteadyPickler()
    with suppress(Exception):
        pickler.packed(work)
    return list(pickler.packages)
