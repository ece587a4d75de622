"""``compare``: one problem, several solvers, and one row for each."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from numba.core.event import install_recorder

from qpsvr.core.certificate.compute import DEFAULT_TOL
from qpsvr.core.certificate.report import CONDITIONS, FORMULATION_CONDITIONS
from qpsvr.core.kernels import Precomputed
from qpsvr.core.losses import EpsilonInsensitive
from qpsvr.core.outcome import rank
from qpsvr.core.problem import Problem, check_problem, is_formulation
from qpsvr.core.solution import Solver
from qpsvr.core.validation import as_number
from qpsvr.solvers import SMO, Hybrid

from .attempts import REFUSED, Attempt, as_solver, attempt, distinct_names, solver_name
from .conflicts import conflicts

#: ``TextbookSMO`` joins by default up to so many rows, and for so many steps, which take a few seconds.
_TEXTBOOK_ROWS, _TEXTBOOK_STEPS = 1000, 200_000
_BOUNDS = "primal_objective", "dual_objective", "relative_gap"
_LAST_COLUMNS = (
    "iterations",
    "build_seconds",
    "solve_seconds",
    "total_seconds",
    "tol",
    "kind",
    "message",
    "conflict",
)


class Comparison(pd.DataFrame):  # type: ignore[misc]
    """A DataFrame that prints all its numbers, where pandas would leave out the middle columns."""

    def __repr__(self) -> str:
        if not {"solver", "message", "conflict"} <= set(self.columns):
            return str(super().__repr__())
        table, width = self.set_index("solver").rename_axis(None), shutil.get_terminal_size((120, 24)).columns
        formats = dict.fromkeys(table.select_dtypes(float), "{:.2g}".format)
        formats |= dict.fromkeys(("primal_objective", "dual_objective"), "{:.10g}".format)
        figures = table.drop(columns=["message", "conflict"]).to_string(formatters=formats, line_width=width)
        said = [
            f"{name}: {text}"
            for column in ("message", "conflict")
            for name, text in table[column].items()
            if text
        ]
        return "\n".join([figures, *[""] * bool(said), *said])


def default_solvers(problem: Any, tol: float = DEFAULT_TOL) -> list[Solver]:
    """(5) and (14) on Clarabel and OSQP, ``TextbookSMO`` on a small problem, ``SMO``, ``Hybrid``, LIBSVM.

    ``TextbookSMO`` and LIBSVM take no ``Formulation``.
    """
    from qpsvr.solvers import CvxpyDual, CvxpyPrimal, LibSVM, TextbookSMO

    is_problem = isinstance(problem, Problem)
    return [
        CvxpyPrimal(backend="clarabel", tol=tol),
        CvxpyPrimal(backend="osqp", tol=tol),
        CvxpyDual(backend="clarabel", tol=tol),
        CvxpyDual(backend="osqp", tol=tol),
        *[TextbookSMO(tol=tol, max_iter=_TEXTBOOK_STEPS)] * (is_problem and problem.n_rows <= _TEXTBOOK_ROWS),
        SMO(tol=tol),
        Hybrid(tol=tol),
        *[LibSVM(tol=tol)] * is_problem,
    ]


def compare(
    problem: Any,
    solvers: Iterable[Solver | str] | None = None,
    *,
    tol: float = DEFAULT_TOL,
    callback: Callable[[Attempt], object] | None = None,
    warm_up: bool = True,
) -> pd.DataFrame:
    """Solve a ``Problem`` or a ``Formulation`` with each solver, and certify every answer afresh to ``tol``.

    Up to 4,000 rows, answers are scored by the kernel's plain formula. At any size, the compiled kernel of a
    ``Problem`` is tested against that formula on up to 500 rows. Raises ``ValueError`` if an argument is
    wrong or the kernel is indefinite.

    Parameters
    ----------
    solvers : names, or objects with ``solve(problem)``. A ``name`` attribute labels the row. The default is
        the primal and the dual on Clarabel and on OSQP, ``SMO``, ``Hybrid`` and ``LibSVM``, and up to 1,000
        rows ``TextbookSMO`` with at most 200,000 steps.
    tol : the relative gap that "optimal" stands for. The default and the named solvers aim at it too.
    callback : gets each ``Attempt`` as it ends, with ``solver``, ``status``, ``message`` and ``solution``.
    warm_up : whether to keep imports and compilation out of the times. Each solver is first called on 24
        rows, and a solve during which Numba compiled is repeated.

    Returns
    -------
    One row per solver, for ``verdict`` to sum up. A solver that fails gets a row with its message. The KKT
    residuals are the relative ones. Some other columns:

    support_vectors : the rows with β ≠ 0, without the near-zeros of an interior-point answer.
    prediction_difference : the largest difference on the training rows from the best-certified answer, in the
        units of y. For a ``Formulation`` it is over all the values of its functions.
    iterations, build_seconds, solve_seconds : as the solver reports them. If it reports no time, the whole
        call counts as solving. ``total_seconds`` is the whole call, as measured here.
    kind : "smo" or "hybrid" for those classes and their subclasses, "own" for a solver from outside
        qpsvr, and otherwise "other". It is also "other" for refusing a ``Formulation``, which is no failure.
    conflict : what contradicts this row's certificate, if anything does.
    """
    if not is_formulation(problem):
        check_problem(problem)
    tol = as_number(tol, "tol", above=0)
    if solvers is not None and (isinstance(solvers, str) or not isinstance(solvers, Iterable)):
        raise ValueError(f"solvers must be a list, such as [{solvers!r}].")
    chosen = default_solvers(problem, tol) if solvers is None else [as_solver(each, tol) for each in solvers]
    if not chosen:
        raise ValueError("solvers is empty, so there is nothing to compare.")
    names = distinct_names([solver_name(solver) for solver in chosen])
    small: Callable[[], Any]
    find_conflicts: Callable[[list[Attempt]], list[str]]
    fitted: Callable[[Any], Any]
    # An indefinite kernel is the fault of the problem, and not of a solver.
    if isinstance(problem, Problem):
        problem.tested_kernel()
        small, find_conflicts = partial(_small_copy, problem), partial(conflicts, problem)
        conditions, fitted = [*CONDITIONS, "support_vectors"], attrgetter("fitted")
    else:
        from .formulations import formulation_conflicts, function_values, small_formulation

        problem.lowered()
        small, find_conflicts = small_formulation, formulation_conflicts
        conditions, fitted = list(FORMULATION_CONDITIONS), partial(function_values, problem)

    attempts = []
    for name, solver in zip(names, chosen, strict=True):
        run = _warm_attempt(problem, small(), solver, tol) if warm_up else attempt(problem, solver, tol)
        attempts.append(replace(run, solver=name))
        if callback is not None:
            callback(attempts[-1])
    solutions = [each.solution for each in attempts if each.solution]
    best = min(solutions, key=rank, default=None)
    rows = [
        _row(each, best, fitted) | {"tol": tol, "kind": _kind(problem, solver, each), "conflict": conflict}
        for solver, each, conflict in zip(chosen, attempts, find_conflicts(attempts), strict=True)
    ]
    table = pd.DataFrame(
        rows, columns=["solver", "status", *_BOUNDS, *conditions, "prediction_difference", *_LAST_COLUMNS]
    )
    return Comparison(table.astype(dict.fromkeys({"support_vectors", "iterations"} & set(table), "Int64")))


def _kind(problem: Any, solver: Solver, run: Attempt) -> str:
    """By class and not by name, which anybody may choose."""
    # To refuse a formulation, such as one that is not a QP, is not a failure.
    if run.status == REFUSED and is_formulation(problem):
        return "other"
    if isinstance(solver, Hybrid | SMO):
        return "hybrid" if isinstance(solver, Hybrid) else "smo"
    return "other" if type(solver).__module__.startswith("qpsvr.") else "own"


def _warm_attempt(problem: Any, small: Any, solver: Solver, tol: float) -> Attempt:
    attempt(small, solver, tol)
    with install_recorder("numba:compiler_lock") as compilations:
        first = attempt(problem, solver, tol)
    # A large problem can reach compiled code that the small one did not.
    return attempt(problem, solver, tol) if compilations.buffer and first.solution else first


def _small_copy(problem: Problem, rows: int = 24) -> Problem:
    """The first rows, with whatever is tied to the number of rows replaced."""
    kernel, y = problem.kernel, problem.y[:rows]
    X = problem.X[:rows, :rows] if isinstance(kernel, Precomputed) else problem.X[:rows]
    try:
        return Problem(X, y, kernel, problem.loss, problem.C, fit_intercept=problem.fit_intercept)
    except (ValueError, IndexError):  # The loss holds a value for each row.
        return Problem(X, y, kernel, EpsilonInsensitive(problem.y_scale / 10), problem.C)


def _row(run: Attempt, best: Any, fitted: Callable[[Any], Any]) -> dict[str, Any]:
    row = {"solver": run.solver, "status": str(run.status), "message": run.message}
    solution = run.solution
    if solution is None or best is None:
        return row | {"total_seconds": run.seconds}
    timed_itself = math.isfinite(solution.solve_seconds)
    return {
        **row,
        **solution.certificate.to_dict(),
        "support_vectors": np.count_nonzero(getattr(solution, "is_support_vector", 0)),
        "prediction_difference": np.abs(fitted(solution) - fitted(best)).max(),
        "iterations": solution.iterations,
        "build_seconds": solution.build_seconds,
        "solve_seconds": solution.solve_seconds if timed_itself else run.seconds - solution.build_seconds,
        "total_seconds": run.seconds,
    }
