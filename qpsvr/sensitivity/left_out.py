"""``leave_one_out``: a path for each row, a check of where it ends, and a refit where that check fails.

1. The free β and b solve one linear system, which is factored once (``system``). A first fit that is only
   near optimal is made exact (``homotopy``).
2. βᵢ is driven to 0 while all other rows stay optimal (``pivots``). For ν-SVR, a second path then moves ε
   until ‖β‖₁ meets its new bound.
3. The end is checked against the KKT conditions with a fresh product Kβ. Where b is an interval its middle is
   taken, as in a fit.
4. A row that fails the check is refitted from the first β.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Index, Mask, Matrix, Vector, frozen
from qpsvr._numerics.threads import for_each, pieces
from qpsvr.core.models import KernelModel, Model
from qpsvr.core.problem import Problem, check_problem
from qpsvr.core.row_losses import RowLosses, middle
from qpsvr.core.solution import Solution, Solver
from qpsvr.core.validation import as_number
from qpsvr.estimators.solving import (
    is_uncertified,
    solve,
    takes_start,
    threads_of,
    warn_of_uncertified,
)
from qpsvr.solvers import SMO, build_solver

from .active_set import allowed_range
from .family import ModelFamily
from .homotopy import Homotopy, Reached
from .system import hessian

#: For each pair of rows: an entry of K and of the tableau, and at worst two of the free rows or the changes.
_BYTES_PER_PAIR = 32
#: Relative to the range of y: the KKT violation that is always accepted, and the most that rounding may add.
_VIOLATION, _ROUNDING = 1e-9, 1e-7
_EXACT_GAP = 1e-15
_BAND = 32


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOutResult:
    """Model i is the one fitted without row i. Each vector has one entry per training row.

    Attributes
    ----------
    solution : the fit to all the rows.
    predictions, residuals : what model i predicts for row i, and y minus that.
    rmse : the weighted root mean square of the residuals.
    influence : how far f moves when the row is left out, as a weighted root mean square over all the rows.
    refitted : where the model came from a refit, and not from a path.
    """

    solution: Solution
    predictions: Vector
    residuals: Vector
    rmse: float
    influence: Vector
    refitted: Mask
    models: ModelFamily

    def predict(self, X: Any) -> Matrix:
        """One row per point of X. Column i holds the predictions of model i."""
        return self.models.predict(X)

    def __repr__(self) -> str:
        return (
            f"LeaveOneOutResult({len(self.residuals)} rows, RMSE {self.rmse:.6g}, "
            f"most influential row {self.influence.argmax()}, {self.refitted.sum()} refitted)"
        )


def most_rows(cache_size: float) -> int:
    """The largest problem whose leave-one-out fits in so many MB."""
    return math.isqrt(int(as_number(cache_size, "cache_size", above=0) * 2**20 / _BYTES_PER_PAIR))


def leave_one_out(
    problem: Problem,
    *,
    solver: Solver | str | None = None,
    cache_size: float = 2000,
    n_jobs: int | None = None,
) -> LeaveOneOutResult:
    """For each row, the exact model of the problem without it. The kernel and each other row's Cᵢ stay.

    ``solver`` makes the first fit and any refits. The default is ``Hybrid``, or ``CvxpyPrimal`` for a loss
    with no dual box. ``n_jobs`` bounds the threads. One ``ConvergenceWarning`` counts the fits that are not
    certified.

    It needs up to 32 bytes per pair of rows. Raises ``ValueError`` if that is more than ``cache_size`` MB, or
    if the problem is infeasible.
    """
    check_problem(problem)
    n, limit = problem.n_rows, most_rows(cache_size)
    if n > limit:
        raise ValueError(
            f"Leave-one-out on {n:,} rows needs cache_size={math.ceil(_BYTES_PER_PAIR * n * n / 2**20)} MB, "
            f"and {cache_size:g} MB is enough for {limit:,} rows. Raise cache_size, or use folds."
        )
    if np.count_nonzero(problem.cost) < 2:
        raise ValueError("Leave-one-out needs at least two rows with a weight above 0, but n_samples=1.")
    chosen = build_solver(("primal" if problem.dual is None else "hybrid") if solver is None else solver)
    with threads_of(chosen, n_jobs):
        solution = solve(chosen, problem, None, None)
        if not solution.has_model:
            raise ValueError(solution.message)
        found = _Models(problem, solution)
        if problem.dual is not None and not problem.constraints:
            _follow_paths(found, problem.dual)
        refitted = np.isnan(found.predictions)
        messages = [_refit(found, row, chosen) for row in np.flatnonzero(refitted).tolist()]
    messages += [solution.message] if is_uncertified(solution) else []
    warn_of_uncertified([message for message in messages if message], n + 1)
    return LeaveOneOutResult(
        solution,
        predictions=frozen(found.predictions),
        residuals=frozen(problem.y - found.predictions),
        rmse=_root_mean_square(problem.y - found.predictions, problem.sample_weight),
        influence=frozen(found.influence),
        refitted=frozen(refitted),
        models=found.family(),
    )


class _Models:
    """The models as they are found. Threads may add different rows at once."""

    def __init__(self, problem: Problem, solution: Solution) -> None:
        self.problem, self.solution = problem, solution
        #: The fit to all the rows, from which the changes are measured.
        self.beta, self.fitted = solution.beta, solution.fitted
        self.predictions, self.influence = np.full((2, problem.n_rows), np.nan)
        self.offsets = np.zeros(problem.n_rows)
        self.changes: list[tuple[Index, Vector]] = [(np.arange(0), np.zeros(0))] * problem.n_rows
        self.others: dict[int, Model] = {}

    def add_sum(self, row: int, beta: Vector, offset: float) -> None:
        changed = np.flatnonzero(beta != self.beta)
        self.changes[row], self.offsets[row] = (changed, beta[changed] - self.beta[changed]), offset

    def add_values(self, row: int, fitted: Vector) -> None:
        self.influence[row] = _root_mean_square(fitted - self.fitted, self.problem.sample_weight)
        self.predictions[row] = fitted[row]

    def family(self) -> ModelFamily:
        problem, (columns, values) = self.problem, zip(*self.changes, strict=True)
        starts = np.append(0, np.cumsum([len(each) for each in columns]))
        changes = sparse.csr_array(
            (np.concatenate(values), np.concatenate(columns), starts), (len(columns),) * 2
        )
        used = np.union1d(np.flatnonzero(self.beta), changes.indices)
        anchors = problem.kernel.anchors(problem.X, used)
        shared = KernelModel(problem.kernel, anchors, self.beta[used], 0.0, problem.X.shape[1])
        return ModelFamily(shared, changes[:, used], self.offsets, self.others)


def _root_mean_square(values: Vector, weights: Vector) -> float:
    values, weights = values[weights > 0], weights[weights > 0]
    unit = float(np.abs(values).max()) or 1.0  # Keeps the squares in range.
    return unit * math.sqrt(weights @ (values / unit) ** 2 / weights.sum())


def _follow_paths(found: _Models, dual: RowLosses) -> None:
    problem, n = found.problem, found.problem.n_rows
    H = hessian(problem, dual, np.arange(n))
    homotopy = Homotopy.of(problem, found.solution, H)
    found.beta, product = homotopy.start.beta, H @ homotopy.start.beta
    if (b := _checked_intercept(problem, dual, np.ones(n, dtype=bool), homotopy.start, product)) is not None:
        found.fitted = product - dual.diagonal * found.beta + b

    def follow(band: slice) -> None:
        ends = {}
        for row in range(band.start, band.stop):
            budget = _budget_without(problem, dual, row)
            if budget is not None and (reached := homotopy.without(row, budget)) is not None:
                ends[row] = reached, budget
        # The check takes a fresh product, and nothing from the path but its β.
        products = np.reshape([reached.beta for reached, _ in ends.values()], (-1, n)) @ H
        for (row, (reached, budget)), product in zip(ends.items(), products, strict=True):
            b = _checked_intercept(
                problem, replace(dual, budget=budget), np.arange(n) != row, reached, product
            )
            if b is not None:
                found.add_sum(row, reached.beta, b)
                found.add_values(row, product - dual.diagonal * reached.beta + b)

    for_each(follow, pieces(n, _BAND), parallel=problem.loss.is_built_in)


def _budget_without(problem: Problem, dual: RowLosses, row: int) -> float | None:
    """The bound on ‖β‖₁ without this row, or ``None`` if the box of another row depends on this one."""
    if problem.loss.is_built_in and math.isinf(dual.budget):
        return math.inf
    others = np.arange(problem.n_rows) != row
    box = problem.loss.dual_box(cost := problem.cost * others, problem.y)
    assert box is not None
    if problem.loss.is_built_in or np.array_equal(
        RowLosses.of(box, cost).table[:, others], dual.table[:, others]
    ):
        return float(box.budget)
    return None


def _checked_intercept(
    problem: Problem, dual: RowLosses, rows: Mask, reached: Reached, product: Vector
) -> float | None:
    """The b that a refit would choose, or ``None`` unless this β meets the KKT conditions in these rows."""
    beta, K, scales = reached.beta, problem.tested_kernel().operator, problem.scale
    errors = problem.y - scales.centre - product
    low, high = allowed_range(dual, *reached)
    low[~rows], high[~rows] = -np.inf, np.inf
    first, last = float(np.max(errors - high)), float(np.min(errors - low))
    violation = (first - last) / 2 if problem.fit_intercept else max(first, -last)

    length, size = max(scales.length, float(np.std(product))), float(np.abs(beta).sum())
    rounding = EPS * float(K.sizes.max()) * float(np.abs(beta) @ K.sizes)
    excesses = [abs(beta.sum()) * problem.fit_intercept, size - dual.budget]
    excesses += [dual.budget - size] if reached.found_epsilon > _VIOLATION * length else []
    if not (
        violation <= _VIOLATION * length + rounding
        and rounding <= _ROUNDING * length
        and max(excesses) <= _VIOLATION * size / len(beta)
    ):
        return None
    if problem.fit_intercept and math.isfinite(dual.budget):  # b may trade against ν-SVR's half-width.
        first, last = dual.take(rows).intercept_interval(errors[rows])
    return scales.centre + middle((first, last)) if problem.fit_intercept else 0.0


def _refit(found: _Models, row: int, solver: Solver) -> str:
    """Returns the solver's message if the fit is not certified."""
    whole, others = found.problem, np.arange(found.problem.n_rows) != row
    problem = whole.reweighted(whole.sample_weight * others)
    solution = solve(solver, problem, found.beta * others if takes_start(solver) else None, None)
    message = solution.message if is_uncertified(solution) else ""
    # The error in f goes with the root of the gap, so a refit that is merely certified is not yet exact.
    if isinstance(solver, SMO) and not message and solution.certificate.relative_gap > _EXACT_GAP:
        closer = solve(replace(solver, tol=_EXACT_GAP), problem, solution.beta, None)
        solution = min(solution, closer, key=lambda each: each.certificate.shortfall)
    if solution.is_expansion:
        found.add_sum(row, solution.beta, solution.intercept)
    else:
        found.others[row] = solution.model
    found.add_values(row, solution.fitted)
    return message
