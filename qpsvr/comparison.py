"""Solve one problem in several ways, and see whether the answers agree."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numba.core.event import install_recorder

from .attempts import REFUSED, Attempt, attempt, distinct_names, solver_name
from .conflicts import conflicts
from .core.arrays import as_number
from .core.certificate import CONDITIONS
from .core.kernels import Linear, Precomputed
from .core.losses import EpsilonInsensitive
from .core.problem import Problem, check_problem
from .core.scoring import DEFAULT_TOL
from .core.solution import Solution, Solver, Status

_CERTIFICATE_COLUMNS = ["primal_objective", "dual_objective", "relative_gap", *CONDITIONS]
_COLUMNS = [
    *["solver", "status", *_CERTIFICATE_COLUMNS, "support_vectors", "prediction_difference"],
    *["iterations", "build_seconds", "solve_seconds", "total_seconds", "tol", "message", "conflict"],
]


def default_solvers(tol: float = DEFAULT_TOL) -> list[Solver]:
    """The primal (5) and the dual (14) on both back ends, ``SMO``, ``Hybrid`` and LIBSVM."""
    from .libsvm_solver import LibSVM
    from .solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid

    return [
        CvxpyPrimal(backend="clarabel", tol=tol),
        CvxpyPrimal(backend="osqp", tol=tol),
        CvxpyDual(backend="clarabel", tol=tol),
        CvxpyDual(backend="osqp", tol=tol),
        SMO(tol=tol),
        Hybrid(tol=tol),
        LibSVM(tol=tol),
    ]


def compare(
    problem: Problem,
    solvers: Iterable[Solver] | None = None,
    *,
    tol: float = DEFAULT_TOL,
    callback: Callable[[Attempt], object] | None = None,
    warm_up: bool = True,
) -> pd.DataFrame:
    """Solve the problem with each solver, and certify every answer afresh to ``tol``.

    Returns a row a solver, for ``verdict`` to sum up. A solver that fails gets a row with its message.
    The KKT residuals are the relative ones, and ``prediction_difference`` is the largest difference on
    the training rows from the best-certified row, in the units of y.

    ``callback`` gets each ``Attempt``, which holds the ``Solution``, as soon as it ends. ``warm_up`` keeps
    imports and compilation out of the times, by calling each solver on a small problem first.
    Raises ``ValueError`` if an argument is wrong or the kernel is indefinite.
    """
    check_problem(problem)
    tol = as_number(tol, "tol", above=0)
    if solvers is not None and not isinstance(solvers, Iterable):
        raise ValueError(f"solvers must be a list, such as [{solvers!r}].")
    solvers = default_solvers(tol) if solvers is None else list(solvers)
    if not solvers:
        raise ValueError("solvers is empty, so there is nothing to compare.")
    names = distinct_names([solver_name(solver) for solver in solvers])
    _ = problem.kernel_assumptions  # An indefinite kernel is the problem's fault, and no solver's.

    attempts = []
    for name, solver in zip(names, solvers, strict=True):
        attempts.append(replace((_warm_attempt if warm_up else attempt)(problem, solver, tol), solver=name))
        if callback is not None:
            callback(attempts[-1])
    best = min((each.solution for each in attempts if each.solution), key=_rank, default=None)
    rows = [
        _row(problem, each, best) | {"tol": tol, "conflict": conflict}
        for each, conflict in zip(attempts, conflicts(problem, attempts), strict=True)
    ]
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"support_vectors": "Int64", "iterations": "Int64"})


def _warm_attempt(problem: Problem, solver: Solver, tol: float) -> Attempt:
    attempt(_small_likeness(problem), solver, tol)
    with install_recorder("numba:compiler_lock") as compilations:
        first = attempt(problem, solver, tol)
    # A large problem can reach compiled code that the small one did not.
    return attempt(problem, solver, tol) if compilations.buffer and first.solution else first


def _small_likeness(problem: Problem, rows: int = 24) -> Problem:
    """The first rows, with whatever is tied to the number of rows replaced."""
    kernel = Linear() if isinstance(problem.kernel, Precomputed) else problem.kernel
    X, y = problem.X[:rows], problem.y[:rows]
    try:
        return Problem(X, y, kernel, problem.loss, problem.C, fit_intercept=problem.fit_intercept)
    except (ValueError, IndexError):  # The loss holds a value for each row.
        return Problem(X, y, kernel, EpsilonInsensitive(problem.y_scale / 10), problem.C)


def _rank(solution: Solution) -> tuple[bool, bool, float]:
    """Certified answers by their gap, then feasible ones by their objective, then the rest."""
    proof = solution.certificate
    merit = abs(proof.relative_gap) + proof.rounding if proof.certified else proof.primal_objective
    return solution.status is not Status.OPTIMAL, proof.feasibility.relative > proof.tol, merit


def _row(problem: Problem, run: Attempt, best: Solution | None) -> dict[str, Any]:
    row = {"solver": run.solver, "status": str(run.status), "message": run.message}
    solution = run.solution
    if solution is None or best is None:
        return row | {"total_seconds": run.seconds}
    proof = solution.certificate.to_dict()
    timed_itself = math.isfinite(solution.solve_seconds)
    return {
        **row,
        **{column: proof[column] for column in _CERTIFICATE_COLUMNS},
        "support_vectors": np.count_nonzero(solution.is_support_vector),
        "prediction_difference": np.abs(solution.residuals - best.residuals).max(),
        "iterations": solution.iterations,
        "build_seconds": solution.build_seconds,
        "solve_seconds": solution.solve_seconds if timed_itself else run.seconds - solution.build_seconds,
        "total_seconds": run.seconds,
    }


@dataclass(frozen=True, repr=False)
class Verdict:
    """What a table from ``compare`` shows. It prints as ``text``."""

    text: str
    #: Whether certified answers contradict each other, or the loss contradicts its own dual box.
    disagree: bool
    #: Whether ``Hybrid`` took part and did not settle a problem of a kind that it solves.
    hybrid_failed: bool

    @property
    def ok(self) -> bool:
        """A miss by another solver, such as OSQP or LIBSVM, is its row's to report and is still ok."""
        return not (self.disagree or self.hybrid_failed)

    def __repr__(self) -> str:
        return self.text


def verdict(table: pd.DataFrame) -> Verdict:
    """Sum up a table from ``compare``, which may have been saved and read back."""
    clashes = [conflict for conflict in table["conflict"].dropna() if conflict]
    finding, settled = _finding(table)
    others = table[~settled]
    hybrid = others[others["solver"].str.startswith("Hybrid")]
    if settled.any() and table["dual_objective"].isna().all():
        hybrid = hybrid[hybrid["status"] != REFUSED]  # It works on a dual, and this problem has none.

    sentences = [f"Disagreement: {clashes[0]}" if clashes else finding]
    if len(hybrid):
        sentences.append(f"Hybrid failed ({hybrid['status'].iloc[0]}).")
    if len(others := others.drop(hybrid.index)) and not clashes:
        misses = ", ".join(f"{row.solver}: {row.status}" for row in others.itertuples())
        sentences.append(f"{'Others' if settled.any() else 'Statuses'}: {misses}.")
    return Verdict(" ".join(sentences), disagree=bool(clashes), hybrid_failed=len(hybrid) > 0)


def _finding(table: pd.DataFrame) -> tuple[str, pd.Series]:
    """The most that any row establishes, and the rows that do."""
    status, total = table["status"], len(table)
    if (rows := status == Status.OPTIMAL).any():
        certified = table[rows]
        best = certified.iloc[certified["relative_gap"].abs().argmin()]
        optimum = f"{best['primal_objective']:.10g}"
        if len(certified) == 1:
            return f"{best['solver']} certifies the optimum {optimum} to {best['tol']:g}.", rows
        return (
            f"{len(certified)} of {total} solvers agree on the optimum {optimum}, certified to "
            f"{best['tol']:g}, and predict within {certified['prediction_difference'].max():.1e}."
        ), rows
    if (rows := status == Status.INFEASIBLE).any():
        return f"Infeasible, by {rows.sum()} of {total} solvers. {table['message'][rows].iloc[0]}", rows
    if (rows := status == Status.FEASIBLE).any():
        return (
            f"{rows.sum()} of {total} solvers found a feasible answer, the best with objective "
            f"{table['primal_objective'][rows].min():.10g}. No dual bound is known, so none is certified."
        ), rows
    return f"No answer is certified to {table['tol'].iloc[0]:g}.", rows
