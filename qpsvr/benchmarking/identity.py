"""A hash of a piece of work, which changes with its data, its arguments and the user's own code.

A pickle holds only the name of a class or a function. A checkpoint that went by pickles would give a
researcher the old scores after an edit of their formulation.
"""

from __future__ import annotations

import inspect
import pickle
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

from joblib.hashing import NumpyHasher
from scipy.stats import rv_continuous, rv_discrete

from .user_code import globals_of, imports_of, is_installed, versions_of

#: Python adds these to a class. They say where it was written, or are filled as the program runs.
_INCIDENTAL = {
    "__annotate_func__", "__annotations_cache__", "__dict__", "__doc__", "__firstlineno__", "__module__",
    "__slotnames__", "__weakref__",
}  # fmt: skip


class Identity(NumpyHasher):  # type: ignore[misc]
    """Installed code counts by its name and version. Other code counts by what it does and what it uses."""

    def __init__(self, work: object) -> None:
        super().__init__()
        #: The installed packages that the work refers to.
        self.packages: set[str] = set()
        #: The user's modules that it refers to, and those of them that its functions import when they run.
        self.modules: set[str] = set()
        self.imported_late: dict[str, ModuleType] = {}
        self._places: dict[int, int] = {}
        self.digest: str = self.hash(work)

    def save(self, thing: Any, **_: Any) -> None:
        try:
            super().save(self._described(thing))
        except (TypeError, pickle.PicklingError):  # A lock or an open file holds no result.
            super().save(type(thing).__qualname__)

    def _described(self, thing: Any) -> Any:
        if isinstance(thing, frozenset):  # Its order changes from run to run.
            return set(thing)
        if isinstance(thing, CodeType):
            return thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames
        if isinstance(thing, property):
            return thing.fget, thing.fset
        if isinstance(thing, staticmethod | classmethod):
            return [thing.__func__]
        if isinstance(thing, MappingProxyType):
            return dict(thing)
        if isinstance(thing, rv_continuous | rv_discrete):  # A search gives it a random state of its own.
            return type(thing), thing.__getstate__() | {"_random_state": None}
        if isinstance(thing, type | FunctionType | ModuleType):
            return self._definition(thing)
        # A decorator's object, such as a cache or a compiled function, is pickled by name too.
        if callable(thing) and not inspect.ismethod(thing) and "__wrapped__" in dir(thing):
            return [thing.__wrapped__] if is_installed(type(thing).__module__) else [type(thing), vars(thing)]
        return thing

    def _definition(self, thing: Any) -> Any:
        if id(thing) in self._places:  # Code may refer to itself.
            return self._places[id(thing)]
        self._places[id(thing)] = len(self._places)
        module = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__ or ""
        name = getattr(thing, "__qualname__", "")
        if is_installed(module):
            packages = versions_of(module.partition(".")[0])
            self.packages.update(packages)
            return module, name, packages, _enclosed(thing) if "<locals>" in name else None
        self.modules.add(module)
        if isinstance(thing, FunctionType):
            imported = imports_of(thing)
            self.imported_late |= {name: each for name, each in imported.items() if not is_installed(name)}
            defaults = thing.__defaults__, thing.__kwdefaults__
            return thing.__code__, defaults, vars(thing), _enclosed(thing), globals_of(thing), imported
        is_class = isinstance(thing, type)
        members = {
            key: member
            for key, member in vars(thing).items()
            if key not in _INCIDENTAL and (is_class or not key.startswith("__"))
        }
        return name, thing.__bases__ if is_class else None, members


def _enclosed(function: Any) -> dict[str, Any]:
    return dict(inspect.getclosurevars(function).nonlocals) if isinstance(function, FunctionType) else {}
