"""The exact derivative of a model's predictions by C, by the loss's parameters and by γ.

While the active set stays the same, the free β and b solve the ``KKTSystem``. One more solve with it, the
adjoint, gives the derivative of Σ slopeᵢ·f(xᵢ) by every entry of K and of the dual box at once.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from qpsvr._numerics.arrays import Floats, Index, Matrix, Points, Vector, dense
from qpsvr._numerics.jit import compiled, summing
from qpsvr._numerics.threads import map_in_order, pieces
from qpsvr.core.dual import Dual
from qpsvr.core.kernels import DISTANCE_POWER
from qpsvr.core.losses.base import with_parameters
from qpsvr.core.models import KernelModel
from qpsvr.core.problem import Problem
from qpsvr.core.solution import Solution

from .active_set import allowed_range, is_free, rounded_beta
from .system import KKTSystem

#: The dual box is a formula, so second-order differences over this step give its slope to ten digits.
_STEP = 1e-5
#: A budget is spent if less than this share of it is left.
_SPENT = 1e-6
_TILE_ENTRIES = 2**17


class _Adjoint(NamedTuple):
    """One multiplier for the equation of each of these rows, one for Σβ = 0, and one for ‖β‖₁ = budget."""

    rows: Index
    by_row: Floats
    #: The edge of the tube, ±1, on which each row lies.
    side: Vector
    by_sum: float = 0.0
    by_budget: float = 0.0


def log_gradient(
    problem: Problem, solution: Solution, X: Points, slopes: Vector, names: Collection[str]
) -> dict[str, Any]:
    """∂ Σ slopesᵢf(Xᵢ) / ∂ log θ, for each name θ among "C", "gamma" and the loss's fields.

    X is checked input. Where the active set changes f has a kink, and this is one of its slopes.
    """
    dual = problem.require_dual("A gradient")
    beta = rounded_beta(problem, solution)
    support, f = np.flatnonzero(beta), problem.expansion(beta, 0.0)
    # The derivatives by each β with b held, by log γ, and by each entry of the box.
    pull, by_gamma = _sums_over(f, X, slopes, "gamma" in names)
    by_box, by_budget, total = np.zeros((4, problem.n_rows)), 0.0, float(slopes.sum())

    def account_for(adjoint: _Adjoint) -> None:
        nonlocal pull, by_gamma, by_budget, total
        held, held_by_gamma = _sums_over(f, problem.X[adjoint.rows], adjoint.by_row, "gamma" in names)
        held += (np.bincount(adjoint.rows, adjoint.by_row, len(beta)) * dual.diagonal)[support]
        pull = pull - held - adjoint.by_sum - adjoint.by_budget * np.sign(f.coef)
        by_gamma, by_budget = by_gamma - held_by_gamma, by_budget + adjoint.by_budget
        total -= float(adjoint.by_row.sum())
        np.subtract.at(by_box[2], adjoint.rows, adjoint.by_row * adjoint.side)
        np.subtract.at(by_box[3], adjoint.rows, adjoint.by_row * beta[adjoint.rows])

    spends_budget = bool(np.abs(beta).sum() > (1 - _SPENT) * dual.budget)
    if problem.fit_intercept:
        account_for(_limits_of_b(dual, solution, beta, total, spends_budget))
    if is_free(dual, beta).any():
        account_for(_free_rows(problem, dual, beta, pull, total, spends_budget))
    # A β at its bound moves with the bound.
    by_box[:2, support] = pull * (f.coef == dual.table[:2, support])
    by_entry = np.append(by_box, by_budget)
    return {
        name: by_gamma if name == "gamma" else float(by_entry @ _box_slope(problem, name)) for name in names
    }


def _free_rows(
    problem: Problem, dual: Dual, beta: Vector, pull: Vector, total: float, spends_budget: bool
) -> _Adjoint:
    """Given the derivative by each support vector's β, and that by b."""
    free = np.flatnonzero(is_free(dual, beta))
    problem.tested_kernel().operator.fill_square(H := np.empty((len(free), len(free))), free)
    H[np.diag_indices(len(free))] += dual.diagonal[free]
    # ν-SVR's half-width is one more unknown, and ‖β‖₁ = budget one more equation. Adding that equation's
    # square to H changes no multiplier, and keeps the one further row that the new unknown makes independent.
    signs = np.sign(beta[free])
    has_width = spends_budget and len(set(signs.tolist())) > problem.fit_intercept
    if has_width:
        H += np.outer(signs, signs * (H.diagonal().mean() or 1.0))
    system = KKTSystem.of(H, free, problem.fit_intercept)
    side = np.sign(beta[system.rows])
    by_row, by_sum = system.solve(pull[np.searchsorted(np.flatnonzero(beta), system.rows)], total)
    by_budget = 0.0
    if has_width:
        wider, shift = system.solve(side)
        by_budget = float(side @ by_row / (side @ wider))
        by_row, by_sum = by_row - by_budget * wider, by_sum - by_budget * shift
    return _Adjoint(system.rows, by_row, side, float(by_sum), by_budget)


def _limits_of_b(dual: Dual, solution: Solution, beta: Vector, total: float, spends_budget: bool) -> _Adjoint:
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
            found += [(row, total / len(groups) / len(ends), side) for row, side in ends]
    rows, shares, sides = np.reshape(found, (-1, 3)).T
    return _Adjoint(rows.astype(np.intp), shares, sides)


def _sums_over(f: KernelModel, X: Points, weights: Floats, by_gamma: bool) -> tuple[Vector, Any]:
    """The derivatives of Σ weightsᵢf(Xᵢ) by f's coefficients and, if asked for, by log γ."""
    gamma: Any = getattr(f.kernel, "gamma", 0.0)
    per_feature = by_gamma and isinstance(gamma, tuple)
    columns = np.ascontiguousarray(dense(f.anchors).T) if per_feature else None

    def of_band(band: slice) -> tuple[Vector, Any]:
        K = f.terms(X[band])
        if columns is None:  # K is exp(−γ·distance), so γ·∂K/∂γ is K log K.
            return weights[band] @ K, weights[band] @ xlogy(K, K) @ f.coef if by_gamma else 0.0
        distances, squared = np.zeros(len(columns)), DISTANCE_POWER[type(f.kernel)] == 2
        _add_distances(
            distances, np.array(dense(X[band])), columns, weights[band, None] * K * f.coef, squared
        )
        return weights[band] @ K, -distances * gamma

    by_coef, by_log_gamma = np.zeros(len(f.coef)), np.zeros(np.shape(gamma))
    bands = pieces(len(weights), _TILE_ENTRIES // len(f.coef)) if len(f.coef) else []
    for first, second in map_in_order(of_band, bands, batch=16, parallel=f.kernel.thread_safe):
        by_coef, by_log_gamma = by_coef + first, by_log_gamma + second
    return by_coef, by_log_gamma


@compiled
def _add_distances(totals: Vector, A: Matrix, columns: Matrix, weights: Matrix, squared: bool) -> None:
    """Add Σ weights[i, j]·|A[i, k] − columns[k, j]| to totals[k], or the same with squares."""
    for i in range(len(A)):
        for k in range(len(totals)):
            totals[k] += _weighted_distance(A[i, k], columns[k], weights[i], squared)


@summing
def _weighted_distance(x: float, column: Vector, weights: Vector, squared: bool) -> float:
    total = 0.0
    for j in range(len(column)):
        distance = abs(x - column[j])
        total += weights[j] * distance * (distance if squared else 1.0)
    return total


def _box_slope(problem: Problem, name: str) -> Vector:
    """Of the box's entries and its budget, by log θ. θ is only lowered, since ν may be at its limit."""

    def entries(factor: float) -> Vector:
        loss = problem.loss
        if name != "C":
            loss = with_parameters(loss, {name: getattr(loss, name) * factor})
        cost = problem.cost * (factor if name == "C" else 1.0)
        box = loss.dual_box(cost, problem.y)
        assert box is not None
        dual = Dual.of(box, cost)
        values = np.append(dual.table, dual.budget)
        return np.where(np.isfinite(values), values, 0.0)

    here, near, far = (entries(math.exp(-steps * _STEP)) for steps in range(3))
    return np.asarray((3 * (here - near) - (near - far)) / (2 * _STEP))
