"""Tell the user's own code from installed code, and keep a worker's copy of it up to date."""

from __future__ import annotations

import dis
import importlib
import importlib.util
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

#: The runs that this process has started, or has worked for.
_runs: set[str] = set()


def is_installed(module: str) -> bool:
    """A checkpoint has qpsvr's fingerprint, so qpsvr counts as installed even in a checkout."""
    package = module.partition(".")[0]
    if package == "qpsvr" or package in sys.stdlib_module_names:
        return package != "__main__"
    file = getattr(sys.modules.get(module) or sys.modules.get(package), "__file__", None)
    return module != "__main__" and file is not None and _is_in_a_library(file)


@cache
def _is_in_a_library(file: str) -> bool:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return any(map(Path(file).is_relative_to, folders))


def source_of(module: str) -> Path | None:
    """The file from which a worker would import the user's module. A script is sent to it by value."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return Path(file) if module != "__main__" and file.endswith(".py") and Path(file).is_file() else None


def used_by(function: FunctionType) -> dict[str, Any]:
    """The global values that a function names, and the modules that it imports."""
    codes = list(_codes(function.__code__))
    used = {
        name: function.__globals__[name]
        for code in codes
        for name in code.co_names
        if name in function.__globals__
    }
    for code in codes:
        for name in _imports(code, function.__globals__.get("__package__")):
            with suppress(Exception):  # If the fit needs it, the fit fails with the same error.
                used[f"import {name}"] = importlib.import_module(name)
    return used


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _codes(inner)


def _imports(code: CodeType, package: str | None) -> Iterator[str]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                yield (module := importlib.util.resolve_name("." * level.argval + step.argval, package))
                yield from (f"{module}.{name}" for name in names.argval or ())  # Each may be a module too.


def new_run() -> str:
    _runs.add(run := uuid.uuid4().hex)
    return run


@dataclass(frozen=True)
class Reload:
    """When a worker first unpickles this in a run, it forgets the user's modules in these folders.

    Workers outlive a run. After an edit and a reload in a notebook, they would still have the old code.
    """

    run: str
    folders: frozenset[Path]

    def __reduce__(self) -> tuple[Any, ...]:
        return _forget, (self.run, self.folders)


def _forget(run: str, folders: frozenset[Path]) -> None:
    for folder in folders:
        if run not in _runs and (done := f"{run} {folder}") not in _runs:
            _runs.add(done)
            for name, module in list(sys.modules.items()):
                if _is_from(module, folder) and not is_installed(name) and source_of(name):
                    sys.modules.pop(name, None)
            importlib.invalidate_caches()


def _is_from(module: ModuleType, folder: Path) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and Path(file).is_relative_to(folder)
