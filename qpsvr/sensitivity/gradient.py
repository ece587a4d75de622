"""The exact derivative of a model's predictions by C, by the loss's parameters and by the kernel.

While the active set stays the same, the free β and b solve the ``KKTSystem``. One more solve with it, the
adjoint, gives the derivative of Σ slopeᵢ·f(xᵢ) by every entry of K and of the dual box at once.

Write the system as Az = h with z = (free β, b), and let p be the gradient of that sum L by z. The adjoint λ
solves Aλ = p. The derivative by any parameter θ is then ∂L/∂θ + λᵀ(∂h/∂θ − (∂A/∂θ)z).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qpsvr._numerics.arrays import Floats, Index, Points, Vector
from qpsvr._numerics.threads import pieces
from qpsvr.core.losses.base import with_parameters
from qpsvr.core.problem import Problem
from qpsvr.core.row_losses import RowLosses
from qpsvr.core.solution import Solution

from .active_set import allowed_range, is_free, rounded_beta
from .system import KKTSystem, hessian

#: The dual box is a formula, so second-order differences over this step give its slope to ten digits.
_STEP = 1e-5
#: A budget is spent if less than this share of it is left.
_SPENT = 1e-6
_ENTRIES_AT_ONCE = 2**22


class _Adjoint(NamedTuple):
    """One multiplier for the equation of each of these rows, one for Σβ = 0, and one for ‖β‖₁ = budget."""

    rows: Index
    by_row: Floats
    #: The edge of the tube, ±1, on which each row lies.
    side: Vector
    by_sum: float = 0.0
    by_budget: float = 0.0


@dataclass(frozen=True, eq=False)
class Derivatives:
    """Those of Σ slopesᵢf(Xᵢ). Where the active set changes f has a kink, and these are one of its slopes.

    When the kernel changes, the sum changes by Σ slopesᵢδk(Xᵢ, xⱼ)βⱼ + Σ by_rowᵢδk(xᵢ, xⱼ)βⱼ.
    """

    problem: Problem
    beta: Vector
    by_row: Vector
    #: By each entry of ``RowLosses.table``, and last by the budget.
    by_box: Vector

    @classmethod
    def of(cls, problem: Problem, solution: Solution, X: Points, slopes: Vector) -> Derivatives:
        """X is checked input."""
        dual, K = problem.require_dual("A gradient"), problem.tested_kernel().operator
        beta = rounded_beta(dual, solution)
        support, f = np.flatnonzero(beta), problem.expansion(beta, 0.0)
        # At first these are the derivatives with all other β and b held. Each adjoint adds how those respond.
        by_beta, by_row, by_epsilon, by_diagonal = np.zeros((4, len(beta)))
        for band in pieces(len(slopes), _ENTRIES_AT_ONCE // len(support)) if len(support) else []:
            by_beta[support] += slopes[band] @ f.terms(X[band])

        def add(adjoint: _Adjoint, needed: Index) -> None:
            """Each row's equation is (Kβ)ᵢ + dᵢβᵢ + b + sideᵢεᵢ = yᵢ. Only the needed β are updated."""
            rows, multipliers = adjoint.rows, adjoint.by_row
            if len(rows) and len(needed):
                by_beta[needed] -= K.times(rows, multipliers, needed)
            by_beta[needed] -= adjoint.by_sum + adjoint.by_budget * np.sign(beta[needed])
            np.subtract.at(by_beta, rows, multipliers * dual.diagonal[rows])
            np.subtract.at(by_row, rows, multipliers)
            np.subtract.at(by_epsilon, rows, multipliers * adjoint.side)
            np.subtract.at(by_diagonal, rows, multipliers * beta[rows])

        spends_budget, by_budget = bool(np.abs(beta).sum() > (1 - _SPENT) * dual.budget), 0.0
        if problem.fit_intercept:
            add(_limits_of_b(dual, solution, beta, float(slopes.sum()), spends_budget), support)
        if (free := is_free(dual, beta)).any():
            by_b = float(slopes.sum() + by_row.sum())
            add(
                adjoint := _free_rows(problem, dual, beta, by_beta, by_b, spends_budget),
                support[~free[support]],
            )
            by_budget = adjoint.by_budget
        # A β at its bound moves with the bound.
        by_lower, by_upper = (by_beta * (beta != 0) * (beta == bound) for bound in (dual.lower, dual.upper))
        return cls(problem, beta, by_row, np.hstack([by_lower, by_upper, by_epsilon, by_diagonal, by_budget]))

    def by_log(self, name: str) -> float:
        """By the logarithm of "C", or of a parameter of the loss."""
        return float(self.by_box @ _box_slope(self.problem, name))


def _free_rows(
    problem: Problem, dual: RowLosses, beta: Vector, by_beta: Vector, by_b: float, spends_budget: bool
) -> _Adjoint:
    """Given the derivative by each β, and that by b."""
    free = np.flatnonzero(is_free(dual, beta))
    H = hessian(problem, dual, free)
    # ν-SVR's half-width is one more unknown, and ‖β‖₁ = budget one more equation. Adding that equation's
    # square to H changes no multiplier, and keeps the one further row that the new unknown makes independent.
    signs = np.sign(beta[free])
    # On one edge alone, the half-width does only what b does.
    has_width = spends_budget and (np.ptp(signs) > 0 or not problem.fit_intercept)
    if has_width:
        H += np.outer(signs, signs * (H.diagonal().mean() or 1.0))
    system = KKTSystem.of(H, free, problem.fit_intercept)
    side = np.sign(beta[system.rows])
    by_row, by_sum = system.solve(by_beta[system.rows], by_b)
    by_budget = 0.0
    if has_width:
        wider, shift = system.solve(side)
        by_budget = float(side @ by_row / (side @ wider))
        by_row, by_sum = by_row - by_budget * wider, by_sum - by_budget * shift
    return _Adjoint(system.rows, by_row, side, float(by_sum), by_budget)


def _limits_of_b(
    dual: RowLosses, solution: Solution, beta: Vector, by_b: float, spends_budget: bool
) -> _Adjoint:
    """With no free row, b lies halfway between the two rows that limit it.

    In ν-SVR the same holds for each edge of the tube on its own, and b lies halfway between the edges.
    """
    g, free = solution.residuals - dual.diagonal * beta, is_free(dual, beta)
    low, high = allowed_range(dual, beta, solution.epsilon or 0.0)
    # The edge that each row's g would meet on rising, and on falling. It is 0 where there is none.
    rising = np.isfinite(high) * np.where(beta < 0, -1.0, 1.0)
    falling = np.isfinite(low) * np.where(beta > 0, 1.0, -1.0)
    groups, found = [[1], [-1]] if spends_budget else [[1, -1]], []
    for edges in groups:
        if not (free & np.isin(rising, edges)).any():
            ends = [
                (row := int(np.argmin(np.where(meets, room, np.inf))), side[row])
                for side, room in ((rising, high - g), (falling, g - low))
                if (meets := np.isin(side, edges)).any()
            ]
            found += [(row, by_b / len(groups) / len(ends), side) for row, side in ends]
    rows, shares, sides = np.reshape(found, (-1, 3)).T
    return _Adjoint(rows.astype(np.intp), shares, sides)


def _box_slope(problem: Problem, name: str) -> Vector:
    """Of the box's entries and its budget, by log θ. θ is only lowered, since ν may be at its limit."""

    def entries(factor: float) -> Vector:
        loss = problem.loss
        if name != "C":
            loss = with_parameters(loss, {name: getattr(loss, name) * factor})
        cost = problem.cost * (factor if name == "C" else 1.0)
        box = loss.dual_box(cost, problem.y)
        assert box is not None
        dual = RowLosses.of(box, cost)
        values = np.append(dual.table, dual.budget)
        return np.where(np.isfinite(values), values, 0.0)

    here, near, far = (entries(math.exp(-steps * _STEP)) for steps in range(3))
    return np.asarray((3 * (here - near) - (near - far)) / (2 * _STEP))
