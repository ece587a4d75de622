"""The solutions of one problem over many values of C and ε."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import eigvalsh

from qpsvr._numerics.arrays import Index
from qpsvr._numerics.threads import using_threads
from qpsvr.core.kernels.definiteness import DEFAULT_MEMORY
from qpsvr.core.kernels.items import distinct_rows
from qpsvr.core.losses.base import with_parameters
from qpsvr.core.outcome import warnings_silenced
from qpsvr.core.problem import Problem, check_problem
from qpsvr.core.solution import Solution, Solver
from qpsvr.core.validation import as_number
from qpsvr.estimators.solving import is_uncertified, solve_each, warn_of_uncertified
from qpsvr.sensitivity.active_set import is_free, rounded_beta
from qpsvr.solvers import build_solver

#: The largest matrix whose eigenvalues are taken, for a quadratic loss's degrees of freedom.
MAX_SMOOTHER_SIZE = 4000


@dataclass(frozen=True, eq=False, repr=False)
class SolutionPath:
    """Row i of ``table`` describes ``solutions[i]``. Its columns are:

    C, epsilon : the point. For ν-SVR, ``epsilon`` is the half-width found.
    status, objective, relative_gap : from the certificate. The objective is the primal's.
    support_vectors, free_vectors : the number of rows with β ≠ 0, and of those whose β is not at a bound.
    degrees_of_freedom : Σ ∂f(xᵢ)/∂yᵢ. For a piecewise-linear loss it is the number of distinct free vectors,
        less one for ν-SVR with ε > 0. For a quadratic loss it is the trace of the ridge smoother on the free
        vectors, or NaN if both they and the kernel's explicit features number more than 4,000.
    iterations : the solver's steps from the previous point.
    """

    table: pd.DataFrame
    solutions: tuple[Solution, ...]

    def __repr__(self) -> str:
        return str(self.table)

    def _repr_html_(self) -> str:
        return str(self.table.to_html())


def solution_path(
    problem: Problem, *, C: Any = None, epsilon: Any = None, solver: Solver | str = "hybrid"
) -> SolutionPath:
    """Solve and certify ``problem`` at each C, each ε, or each pair of them. Rows are in the order given.

    Each point starts from its neighbour's answer, and all share their kernel entries. Points that are
    not certified have that in their status, and one ``ConvergenceWarning`` counts them.
    """
    check_problem(problem)
    if C is None and epsilon is None:
        raise ValueError("Give the values to solve at: C=[...], epsilon=[...] or both.")
    costs = [problem.C] if C is None else grid_values(C, "C", above=0)
    widths: Any = [None] if epsilon is None else grid_values(epsilon, "epsilon", at_least=0)
    found = {}
    with warnings_silenced():
        for place, point, solution in walk(
            problem, list(itertools.product(costs, widths)), build_solver(solver)
        ):
            found[place] = _describe(point, solution), solution
    rows, solutions = zip(*(found[place] for place in sorted(found)), strict=True)
    warn_of_uncertified(
        [solution.message for solution in solutions if is_uncertified(solution)], len(solutions)
    )
    return SolutionPath(pd.DataFrame(rows), solutions)


def grid_values(values: Any, name: str, **limits: float) -> list[float]:
    """One number or several, as a list. Raises ``ValueError`` unless each is within the limits."""
    return [as_number(value, name, **limits) for value in as_list(values, name)]


def as_list(values: Any, name: str) -> list[Any]:
    listed = np.atleast_1d(np.array(values, dtype=object))
    if listed.ndim != 1 or not len(listed):
        raise ValueError(f"{name} must be one value or a list of them, not {values!r}.")
    return list(listed)


def walk(
    problem: Problem, points: Sequence[tuple[float, float | None]], solver: Solver
) -> Iterator[tuple[int, Problem, Solution]]:
    """For each pair of C and ε: its place in the list, its problem and its solution.

    C rises, since a small C is cheap to solve. The tube narrows at one C and widens at the next, so that each
    point follows a neighbour. An ε of ``None`` is the loss's own. Use it in ``warnings_silenced``.
    """
    turn = {C: number for number, C in enumerate(sorted({C for C, _ in points}))}
    keys = [(C, (width or 0.0) * (1 if turn[C] % 2 else -1)) for C, width in points]
    places = sorted(range(len(points)), key=keys.__getitem__)
    losses = [
        with_parameters(problem.loss, {} if width is None else {"epsilon": width}) for _, width in points
    ]
    # Tested now, the kernel is not tested again at every point.
    problem.tested_kernel(getattr(solver, "test_memory", DEFAULT_MEMORY))
    problems, to_solve = itertools.tee(problem.replace(C=points[at][0], loss=losses[at]) for at in places)
    return zip(places, problems, solve_each(solver, to_solve), strict=True)


def _describe(problem: Problem, solution: Solution) -> dict[str, Any]:
    epsilon = getattr(problem.loss, "epsilon", solution.epsilon)
    row = {
        "C": problem.C,
        "epsilon": epsilon if isinstance(epsilon, float) else math.nan,
        "status": str(solution.status),
    }
    support = solution.is_support_vector
    free = support if problem.dual is None else is_free(problem.dual, rounded_beta(problem.dual, solution))
    measures = {
        "objective": solution.objective,
        "relative_gap": solution.certificate.relative_gap,
        "support_vectors": int(support.sum()),
        "free_vectors": int(free.sum()),
        "degrees_of_freedom": _degrees_of_freedom(problem, solution, np.flatnonzero(free)),
        "iterations": solution.iterations,
    }
    return row | (dict.fromkeys(measures, math.nan) if not solution.has_model else measures)


def _degrees_of_freedom(problem: Problem, solution: Solution, free: Index) -> float:
    """Σ ∂f(xᵢ)/∂yᵢ. Only free vectors count, since a small change to any other y changes nothing."""
    if problem.dual is None:
        return math.nan
    if not len(free):
        return 0.0
    if problem.dual.diagonal[free].all():
        return _smoother_trace(problem, free, 1 / problem.dual.diagonal[free])
    # f follows y one for one at each point on the tube, less the one degree that an ε of its own takes up.
    return float(len(distinct_rows(problem.X, free)[0]) - bool(solution.epsilon))


def _smoother_trace(problem: Problem, free: Index, cost: Any) -> float:
    """Of the ridge regression that the free vectors solve: 1 for b, and λ / (1 + λ) for each eigenvalue."""
    features, shares, root = problem.kernel.features(problem.X.shape[1]), cost / cost.sum(), np.sqrt(cost)
    with using_threads():
        if features is not None and features.size <= min(len(free), MAX_SMOOTHER_SIZE):
            pieces = features.row_pieces(len(free))
            mean = sum(shares[at] @ features(problem.X[free[at]]) for at in pieces) * problem.fit_intercept
            blocks = (root[at, None] * (features(problem.X[free[at]]) - mean) for at in pieces)
            matrix: Any = sum(block.T @ block for block in blocks)
        elif len(free) <= MAX_SMOOTHER_SIZE:
            matrix = problem.tested_kernel().operator.block(free, free)
            if problem.fit_intercept:
                matrix -= shares @ matrix
                matrix -= (matrix @ shares)[:, None]
            matrix *= np.outer(root, root)
        else:
            return math.nan
    eigenvalues = np.maximum(eigvalsh(matrix), 0)
    return float(problem.fit_intercept + (eigenvalues / (1 + eigenvalues)).sum())
