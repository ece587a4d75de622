"""The solvers' names, which are the same in Python and on the command line."""

from __future__ import annotations

import dataclasses
import re
import sys
from typing import Any

#: Each name's class. It is looked up when it is asked for, so that CVXPY is imported only by its own users.
_CLASSES = {
    "hybrid": "Hybrid",
    "smo": "SMO",
    "textbook": "TextbookSMO",
    "primal": "CvxpyPrimal",
    "dual": "CvxpyDual",
    "libsvm": "LibSVM",
}
_REFERENCE = re.compile(r"(?:cvxpy-)?(primal|dual)(?:-(\w+))?")
SOLVER_NAMES = f"{', '.join(_CLASSES)}, or primal-BACKEND or dual-BACKEND such as primal-osqp"


def build_solver(solver: Any, **settings: Any) -> Any:
    """The solver of this name, or this solver, with these settings changed.

    Raises ``ValueError`` if there is no such solver, or if it has no such setting.
    """
    if isinstance(solver, str):
        solver = _named(solver)
    if isinstance(solver, type) or not callable(getattr(solver, "solve", None)):
        raise ValueError(
            f"solver must be a name such as 'hybrid' or an object such as SMO(), not {solver!r}."
        )
    known = [each.name for each in dataclasses.fields(solver)] if dataclasses.is_dataclass(solver) else []
    if name := next((name for name in settings if name not in known), None):
        raise ValueError(
            f"{type(solver).__name__} cannot honour {name}={settings[name]!r}. "
            f"Leave {name} at its default, or use solver='hybrid'."
        )
    return dataclasses.replace(solver, **settings) if settings else solver


def _named(name: str) -> Any:
    reference = _REFERENCE.fullmatch(name.lower())
    kind, backend = reference.groups() if reference else (name.lower(), None)
    if kind not in _CLASSES:
        raise ValueError(f"There is no solver {name!r}. Choose {SOLVER_NAMES}.")
    make = getattr(sys.modules[__name__.rpartition(".")[0]], _CLASSES[kind])
    return make(backend) if backend else make()
