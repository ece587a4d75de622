"""A primal-dual interior-point method for kernels with explicit features, at O(n·features²) a step.

It does not care how badly the columns are scaled, where SMO crawls, and it keeps w as a variable of its
own, which is far more accurate than Σβφ(x). It solves (14) in α∧ and α∨, stacked as the two rows of
``alpha``, by Mehrotra's predictor and corrector. With s = +1 for ∧ and −1 for ∨, the conditions are

    w = Φᵀβ (9),    Bᵀβ = c (10),    s·(f + dβ − y) + ε + ξ − room = 0,    α·room = (C − α)·ξ = μ → 0

where ``room`` is the bracket of (15–16), ξ the slack of (5), and f = Φw + Bu. With an intercept, B is a
column of ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Mask, Matrix, Vector
from qpsvr._numerics.blas import solve_triangle
from qpsvr.core.dual import Dual

from .feature_matrix import FeatureMatrix

_SIDES = np.array([[1.0], [-1.0]])
#: How much of the way to the boundary a step may go.
_STEP_SHARE = 0.995
_MOST_STEPS = 400


@dataclass(frozen=True)
class Iterate:
    """An iterate, or a direction. The ν budget has a multiplier ``tube`` and a slack ``unspent``."""

    w: Vector
    u: Vector
    alpha: Matrix
    room: Matrix
    #: C − α, kept apart so that it stays accurate near the bound.
    spare: Matrix
    xi: Matrix
    tube: float
    unspent: float

    @property
    def beta(self) -> Vector:
        return np.asarray(self.alpha[0] - self.alpha[1])

    def moved(self, direction: Iterate, length: float) -> Iterate:
        pairs = zip(vars(self).values(), vars(direction).values(), strict=True)
        return Iterate(*(value + length * change for value, change in pairs))


class InteriorPoint:
    """Rows must have room to move: ``lower < upper``. A side without a bound has no ξ, and one whose bound
    is 0 has no α. Those entries hold harmless constants, and the masks keep them still."""

    def __init__(
        self, features: FeatureMatrix, y: Vector, dual: Dual, B: Matrix, c: Vector, length: float
    ) -> None:
        self.features, self.y, self.dual, self.B, self.c = features, y, dual, B, c
        #: The size of the targets that are not far out.
        self.length = min(length, float(np.abs(y).max()) or length)
        self.bound = np.stack([dual.upper, -dual.lower])
        self.live: Mask = self.bound > 0
        self.capped: Mask = self.live & np.isfinite(self.bound)
        # At ε = 0 nothing keeps α∧ and α∨ from both staying positive, and their sum drowns in rounding. Under
        # a quadratic loss a sliver of a tube cures that, and costs only its square.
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
            except FloatingPointError:
                return
            if not np.isfinite(point.w).all():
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
        return Iterate(
            np.zeros(self.features.size), np.zeros(len(self.c)), alpha, room, spare, xi, tube, unspent
        )

    def _step(self, point: Iterate) -> Iterate:
        direction = self._linearise(point)
        products = point.alpha * point.room, point.spare * point.xi, point.tube * point.unspent
        predictor = direction(-products[0], -products[1], -products[2])
        now = self.complementarity(point)
        reached = self.complementarity(point.moved(predictor, self._longest(point, predictor)))
        mu = (max(reached, 0.0) / now) ** 3 * now / self.pairs
        corrector = direction(
            (mu - products[0] - predictor.alpha * predictor.room) * self.live,
            (mu - products[1] - predictor.spare * predictor.xi) * self.capped,
            mu - products[2] - predictor.tube * predictor.unspent,
        )
        return point.moved(corrector, _STEP_SHARE * self._longest(point, corrector))

    def _longest(self, point: Iterate, direction: Iterate) -> float:
        """The longest step, up to 1, that keeps every positive variable positive."""
        fastest = 1.0
        for name in "alpha", "room", "spare", "xi", "tube", "unspent":
            value, change = getattr(point, name), getattr(direction, name)
            fastest = max(fastest, -float(np.min(change / (value + 1e-300))))
        return 1 / fastest

    def _linearise(self, point: Iterate) -> Callable[[Matrix, Matrix, float], Iterate]:
        """Factor Newton's equations. The result gives the direction for wanted changes of the products.

        Eliminating all else leaves Δα = give·(push − s·(Δf + dΔβ) − Δtube) in each row, and then a small
        system in Δw, Δu and Δtube.
        """
        d, beta, size = self.dual.diagonal, point.beta, self.features.size
        alpha = point.alpha + ~self.live
        give = self.live / (point.room / alpha + point.xi / point.spare)
        # ``give`` is how far an α yields to a unit of force. It is huge if α is free, and tiny if not.
        both, net = give[0] + give[1], give[0] - give[1]
        looser = _SIDES * net > 0
        softening = 1 / (1 + d * both)
        columns = np.column_stack([self.B, net / both]) if self.budgeted else self.B
        diagonal = np.concatenate([np.ones(size), np.zeros(columns.shape[1])])
        if self.budgeted:
            diagonal[-1] = 4 * (give[0] / both) @ give[1] + point.unspent / point.tube
        L = self.features.weighted_factor(both * softening, columns, diagonal)
        error = self.features.times(point.w) + self.B @ point.u + d * beta - self.y
        imbalance = _SIDES * error + self._epsilon + point.tube + point.xi - point.room

        def direction(for_room: Matrix, for_xi: Matrix, for_budget: float) -> Iterate:
            push = give * (for_room / alpha - for_xi / point.spare - imbalance)
            target = beta + softening * (push[0] - push[1])
            right: list[Any] = [
                self.features.transposed_times(target) - point.w,
                target @ self.B - self.c,
            ]
            if self.budgeted:
                overspent = point.alpha.sum() + point.unspent - self.dual.budget
                right.append([push.sum() + overspent + for_budget / point.tube])
            solved = np.concatenate(right)
            for transposed in False, True:
                solve_triangle(L, solved, transposed)
            w, u = solved[:size], solved[size : size + len(self.c)]
            tube = solved[-1] if self.budgeted else 0.0
            f = self.features.times(w) + self.B @ u
            beta_change = target - beta - softening * (both * f + net * tube)
            change = push - give * (_SIDES * (f + d * beta_change) + tube)
            # On the side with more give that is a small difference of huge terms, so it follows from Δβ.
            change = np.where(looser, change[::-1] + _SIDES * beta_change, change)
            room = (for_room - point.room * change) / alpha
            xi = (for_xi + point.xi * change) / point.spare
            unspent = (for_budget - point.unspent * tube) / point.tube if self.budgeted else 0.0
            return Iterate(w, u, change, room, -change * self.capped, xi, tube, unspent)

        return direction
