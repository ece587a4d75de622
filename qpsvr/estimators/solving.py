"""From an estimator's arguments to a solver, and solves whose warnings are left to the caller."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from qpsvr._numerics.arrays import Vector
from qpsvr._numerics.threads import using_threads
from qpsvr.core.certificate.compute import DEFAULT_TOL
from qpsvr.core.convergence_warning import ConvergenceWarning
from qpsvr.core.outcome import SETTLED, warnings_silenced
from qpsvr.core.problem import Problem
from qpsvr.core.solution import Solution, Solver
from qpsvr.solvers import build_solver

_DEFAULTS = {
    "tol": DEFAULT_TOL,
    "max_iter": None,
    "max_time": None,
    "cache_size": 2000,
    "shrinking": True,
    "verbose": False,
}


def solver_with(solver: Any, **settings: Any) -> Solver:
    """``build_solver``, given an estimator's settings. One at its default leaves the solver's own alone."""
    changed = {name: value for name, value in settings.items() if value != _DEFAULTS[name]}
    built: Solver = build_solver(solver, **changed)
    return built


def solve(solver: Any, problem: Problem, start: Vector | None, n_jobs: int | None) -> Solution:
    """One solution, with no warning if it is not certified."""
    with threads_of(solver, n_jobs), warnings_silenced():
        solution: Solution = solver.solve(problem) if start is None else solver.solve(problem, start=start)
    return solution


def solve_each(solver: Any, problems: Iterable[Problem]) -> Iterator[Solution]:
    """Solutions of problems on the same points, which share work if the solver knows how.

    Consume it inside ``warnings_silenced``.
    """
    yield from solver.solve_path(problems) if hasattr(solver, "solve_path") else map(solver.solve, problems)


def takes_start(solver: Solver) -> bool:
    return "start" in inspect.signature(solver.solve).parameters


def require_warm_start(solver: Solver) -> None:
    if not takes_start(solver):
        raise ValueError(f"{type(solver).__name__} cannot honour warm_start=True. Use solver='hybrid'.")


def threads_of(solver: Solver, n_jobs: int | None) -> Any:
    """A context that bounds the threads by ``n_jobs``, or else by the solver's own."""
    return using_threads(getattr(solver, "n_jobs", None) if n_jobs is None else n_jobs)


def is_uncertified(solution: Solution) -> bool:
    return solution.status not in SETTLED


def warn_of_uncertified(messages: Sequence[str], fits: int) -> None:
    if messages:
        summary = f"{len(messages)} of {fits} fits are not certified. The first: {messages[0]}"
        warnings.warn(summary, ConvergenceWarning, stacklevel=3)
