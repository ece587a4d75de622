"""A primal-dual interior-point method for kernels with explicit features, at O(n·features²) per step.

Unlike SMO, it is not slowed by badly scaled columns. It keeps w as a variable of its own, which is far more
accurate than Σβφ(x). It solves (14) in α∧ and α∨, stacked as the two rows of ``alpha``, by Mehrotra's
predictor and corrector. With s = +1 for ∧ and −1 for ∨, the conditions are

    w = Φᵀβ (9),    Bᵀβ = c (10),    s·(f + dβ − y) + ε + ξ − room = 0,    α·room = (C − α)·ξ = μ → 0

where ``room`` is the bracket of (15–16), ξ the slack of (5), and f = Φw + Bu. With an intercept, B is a
column of ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Mask, Matrix, Vector
from qpsvr._numerics.jit import compiled
from qpsvr._numerics.simd import greatest_of
from qpsvr.core.row_losses import RowLosses

from .feature_matrix import FeatureMatrix

#: How much of the way to the boundary a step may go.
_STEP_SHARE = 0.995
_MOST_STEPS = 400


@dataclass(frozen=True)
class Iterate:
    """An iterate, or a direction. The ν budget has a multiplier ``tube`` and a slack ``unspent``."""

    w: Vector
    u: Vector
    #: α, room, spare and ξ, each with its two rows. The spare is C − α, which must stay accurate near 0.
    sides: Matrix
    tube: float
    unspent: float

    @property
    def alpha(self) -> Matrix:
        return np.asarray(self.sides[0])

    @property
    def room(self) -> Matrix:
        return np.asarray(self.sides[1])

    @property
    def spare(self) -> Matrix:
        return np.asarray(self.sides[2])

    @property
    def xi(self) -> Matrix:
        return np.asarray(self.sides[3])

    @cached_property
    def beta(self) -> Vector:
        return np.asarray(self.alpha[0] - self.alpha[1])

    def moved(self, by: Iterate, length: float) -> Iterate:
        sides = length * by.sides
        sides += self.sides
        budget = self.tube + length * by.tube, self.unspent + length * by.unspent
        return Iterate(self.w + length * by.w, self.u + length * by.u, sides, *budget)


class InteriorPoint:
    """Rows must have room to move: ``lower < upper``. A side without a bound has no ξ, and one whose bound
    is 0 has no α. Those entries hold harmless constants, and the masks keep them fixed."""

    def __init__(
        self, features: FeatureMatrix, y: Vector, dual: RowLosses, B: Matrix, c: Vector, length: float
    ) -> None:
        self.features, self.y, self.dual, self.B, self.c = features, y, dual, B, c
        #: The size of the targets that are not far out.
        self.length = min(length, float(np.abs(y).max()) or length)
        self.bound = np.stack([dual.upper, -dual.lower])
        self.live: Mask = self.bound > 0
        self.capped: Mask = self.live & np.isfinite(self.bound)
        # At ε = 0 nothing keeps α∧ and α∨ from both staying positive, and β is lost in their rounding. Under
        # a quadratic loss a tiny tube prevents that, and costs only its square.
        self._epsilon = np.maximum(dual.epsilon, 1e-12 * self.length * (dual.diagonal > 0))
        self.budgeted = math.isfinite(dual.budget)
        self.pairs = int(self.live.sum() + self.capped.sum()) + self.budgeted

    def iterates(self) -> Iterator[Iterate]:
        """Ever better points, until a step breaks down."""
        point = self._start()
        for _ in range(_MOST_STEPS):
            yield point
            try:
                with np.errstate(divide="raise", over="raise", invalid="raise"):
                    point = self._step(point)
            except (FloatingPointError, ZeroDivisionError):
                return
            if not math.isfinite(self.complementarity(point) + point.w @ point.w):
                return

    def complementarity(self, point: Iterate) -> float:
        """The duality gap, once the linear conditions hold."""
        products = np.vdot(point.alpha, point.room) + np.vdot(point.spare, point.xi)
        return float(products) + point.tube * point.unspent

    def _start(self) -> Iterate:
        size = float(np.abs(self.y).max()) or 1.0
        # Where no bound gives α a size, take the one that would move f, or the loss's slope, by that of y.
        natural = size / np.where(
            self.dual.diagonal > 0, self.dual.diagonal, self.features.mean_square or 1.0
        )
        share = min(1.0, self.dual.budget / float(self.bound.sum())) / 2 if self.budgeted else 0.5
        alpha = np.where(self.capped, share * self.bound, natural) * self.live
        spare = np.where(self.capped, self.bound - alpha, 1.0)
        tube, unspent = (size, self.dual.budget - float(alpha.sum())) if self.budgeted else (0.0, 1.0)
        room, xi = np.full_like(alpha, size), np.where(self.capped, size, 0.0)
        sides = np.array([alpha, room, spare, xi])
        return Iterate(np.zeros(self.features.size), np.zeros(len(self.c)), sides, tube, unspent)

    def _step(self, point: Iterate) -> Iterate:
        direction, now = self._linearise(point), self.complementarity(point)
        predictor = direction(0.0, point, 0.0)
        reached = self.complementarity(point.moved(predictor, _longest(point, predictor)))
        corrector = direction((max(reached, 0.0) / now) ** 3 * now / self.pairs, predictor, 1.0)
        return point.moved(corrector, _STEP_SHARE * _longest(point, corrector))

    def _linearise(self, point: Iterate) -> Callable[[float, Iterate, float], Iterate]:
        """Factor Newton's equations. The result gives the direction to a μ, less a share of the second-order
        terms of an earlier direction.

        Eliminating all else leaves Δα = push − give·(s·(Δf + dΔβ) + Δtube) in each row, and then a small
        system in Δw, Δu and Δtube.
        """
        d, beta, size = self.dual.diagonal, point.beta, self.features.size
        # ``give`` is how far an α yields to a unit of force. It is huge if α is free, and tiny if not.
        give, push = np.empty((2, *self.live.shape))
        inverses, wanted = np.empty((2, 2, *self.live.shape))
        _set_give(give, inverses, point.sides, self.live)
        both, net = give[0] + give[1], give[0] - give[1]
        softening = 1 / (1 + d * both)
        columns = np.column_stack([self.B, net / both]) if self.budgeted else self.B
        diagonal = np.concatenate([np.ones(size), np.zeros(columns.shape[1])])
        if self.budgeted:
            diagonal[-1] = 4 * (give[0] / both) @ give[1] + point.unspent / point.tube
        L = self.features.weighted_factor(both * softening, columns, diagonal)
        error = self.features.times(point.w) + self.B.dot(point.u) + d * beta - self.y
        edges = self._epsilon + point.tube

        def direction(mu: float, earlier: Iterate, share: float) -> Iterate:
            _set_wanted(wanted, point.sides, self.live, self.capped, mu, earlier.sides, share)
            for_budget = mu - point.tube * point.unspent - share * earlier.tube * earlier.unspent
            _set_push(push, point.sides, give, inverses, wanted, error, edges)
            target = beta + softening * (push[0] - push[1])
            right: list[Any] = [self.features.transposed_times(target) - point.w, target @ self.B - self.c]
            if self.budgeted:
                overspent = point.alpha.sum() + point.unspent - self.dual.budget
                right.append([push.sum() + overspent + for_budget / point.tube])
            solved = L.solve_transposed(L.solve(np.concatenate(right)))
            w, u = solved[:size], solved[size : size + len(self.c)]
            tube = float(solved[-1]) if self.budgeted else 0.0
            f = self.features.times(w) + self.B.dot(u)
            beta_change = target - beta - softening * (both * f + net * tube)
            forces, sides = f + d * beta_change, np.empty(point.sides.shape)
            _set_changes(
                sides, point.sides, self.capped, give, inverses, wanted, push, forces, tube, beta_change
            )
            unspent = (for_budget - point.unspent * tube) / point.tube if self.budgeted else 0.0
            return Iterate(w, u, sides, tube, unspent)

        return direction


def _longest(point: Iterate, direction: Iterate) -> float:
    """The longest step, up to 1, that keeps every positive variable positive."""
    budget = -direction.tube / (point.tube + 1e-300), -direction.unspent / (point.unspent + 1e-300)
    return 1 / max(1.0, _fastest_fall(point.sides.ravel(), direction.sides.ravel()), *budget)


@compiled
def _fastest_fall(values: Vector, changes: Vector) -> float:
    rates = np.empty(len(values))
    for i in range(len(values)):
        rates[i] = -changes[i] / (values[i] + 1e-300)
    return greatest_of(rates)


@compiled
def _set_give(give: Matrix, inverses: Matrix, sides: Matrix, live: Mask) -> None:
    """1 / (room/α + ξ/spare), and the inverses of α and of the spare."""
    for s in range(2):
        alpha, room, spare, xi = sides[0, s], sides[1, s], sides[2, s], sides[3, s]
        for i in range(len(alpha)):
            by_alpha, by_spare = 1 / (alpha[i] + (not live[s, i])), 1 / spare[i]
            inverses[0, s, i], inverses[1, s, i] = by_alpha, by_spare
            give[s, i] = live[s, i] / (room[i] * by_alpha + xi[i] * by_spare)


@compiled
def _set_wanted(
    wanted: Matrix, sides: Matrix, live: Mask, capped: Mask, mu: float, earlier: Matrix, share: float
) -> None:
    """The changes of α·room and of spare·ξ that would make each of them μ."""
    for pair in range(2):
        k, counts = 2 * pair, capped if pair else live
        for s in range(2):
            for i in range(live.shape[1]):
                second_order = share * earlier[k, s, i] * earlier[k + 1, s, i]
                wanted[pair, s, i] = counts[s, i] * (mu - sides[k, s, i] * sides[k + 1, s, i] - second_order)


@compiled
def _set_push(
    push: Matrix, sides: Matrix, give: Matrix, inverses: Matrix, wanted: Matrix, error: Vector, edges: Vector
) -> None:
    """Δα if f, β and the tube stayed as they are."""
    for s in range(2):
        for i in range(len(error)):
            imbalance = (1 - 2 * s) * error[i] + edges[i] + sides[3, s, i] - sides[1, s, i]
            pull = wanted[0, s, i] * inverses[0, s, i] - wanted[1, s, i] * inverses[1, s, i]
            push[s, i] = give[s, i] * (pull - imbalance)


@compiled
def _set_changes(
    changes: Matrix, sides: Matrix, capped: Mask, give: Matrix, inverses: Matrix, wanted: Matrix,
    push: Matrix, forces: Vector, tube: float, beta_change: Vector,
) -> None:  # fmt: skip
    """The direction of ``sides``, given Δf + dΔβ, Δtube and Δβ."""
    for s in range(2):
        sign, other = 1.0 - 2 * s, 1 - s
        for i in range(len(forces)):
            own = push[s, i] - give[s, i] * (sign * forces[i] + tube)
            # On the side with more give that is a small difference of huge terms, so it follows from Δβ.
            mirrored = push[other, i] - give[other, i] * (tube - sign * forces[i]) + sign * beta_change[i]
            changes[0, s, i] = mirrored if give[s, i] > give[other, i] else own
        for i in range(len(forces)):
            changes[1, s, i] = (wanted[0, s, i] - sides[1, s, i] * changes[0, s, i]) * inverses[0, s, i]
        for i in range(len(forces)):
            changes[2, s, i] = -changes[0, s, i] * capped[s, i]
            changes[3, s, i] = (wanted[1, s, i] + sides[3, s, i] * changes[0, s, i]) * inverses[1, s, i]
