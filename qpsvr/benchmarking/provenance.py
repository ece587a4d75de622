"""What computed a table: the code and the libraries, with nothing that names a host."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

import qpsvr
import qpsvr.solvers

LIBRARIES = (
    "clarabel", "cvxpy", "joblib", "llvmlite", "numba", "numpy", "osqp", "pandas", "scikit-learn", "scipy",
)  # fmt: skip


def versions(more: Iterable[str] = ()) -> dict[str, str]:
    """Of Python, qpsvr, the numerical libraries, and those of ``more`` that are installed."""
    names = sorted({*LIBRARIES, *more})
    installed = {name: each.version for name in names for each in metadata.distributions(name=name)}
    return {"python": platform.python_version(), **installed, "qpsvr": qpsvr.__version__}


@cache
def fingerprint(*folders: Path, libraries: tuple[str, ...] = ()) -> str:
    """A hash of the versions, and of the source of qpsvr and of these folders.

    It is taken once, so that a long-lived worker answers for the code that it loaded.
    """
    package, solvers = (Path(module.__file__ or "").parent for module in (qpsvr, qpsvr.solvers))
    digest = hashlib.sha256(repr(versions(libraries)).encode())
    for folder in package, solvers, *folders:
        for source in sorted(folder.rglob("*.py")):
            digest.update(source.relative_to(folder).as_posix().encode())
            digest.update(source.read_bytes())
    return digest.hexdigest()[:16]
