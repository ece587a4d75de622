"""A primal-dual interior-point method. Unlike SMO, it is not slowed by a large C or by bad scaling.

It solves the dual in α∧ and α∨, stacked as the two rows of ``alpha``, by Mehrotra's predictor and corrector.
With s = +1 for ∧ and −1 for ∨, the conditions are

    w = Φᵀβ (9),    Bᵀβ = c (10),    s·(f + dβ − y) + ε + ξ − room = 0,    α·room = (C − α)·ξ = μ → 0

where ``room`` is the bracket of (15–16), ξ the slack of (5), and f = Gβ + Φw + Bu. Explicit features keep w
as a variable of its own, which is far more accurate than Σβφ(x). The β of a square or an equality has no
bound and no kink, and so is not split.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qpsvr._numerics.arrays import Mask, Matrix, Vector
from qpsvr._numerics.jit import compiled
from qpsvr._numerics.simd import greatest_of

from ..objective import Objective
from .equations import Equations

#: How much of the way to the boundary a step may go.
_STEP_SHARE = 0.995
_MOST_STEPS = 400
#: A start with too small an α allows only short steps, and one with too large an α costs one more.
_AMPLE = 10


@dataclass(frozen=True)
class Iterate:
    """An iterate, or a direction. The ν budget has a multiplier ``tube`` and a slack ``unspent``."""

    #: w and u.
    x: Vector
    #: The β that are not split, and 0 in the other rows.
    whole: Vector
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
        return np.asarray(self.alpha[0] - self.alpha[1] + self.whole)

    def moved(self, by: Iterate, length: float) -> Iterate:
        sides = length * by.sides
        sides += self.sides
        budget = self.tube + length * by.tube, self.unspent + length * by.unspent
        return Iterate(self.x + length * by.x, self.whole + length * by.whole, sides, *budget)


class InteriorPoint:
    """Rows must have room to move: ``lower < upper``. A side without a bound has no ξ, and one whose bound
    is 0 has no α. Those entries hold harmless constants, and the masks keep them fixed."""

    def __init__(self, equations: Equations, length: float) -> None:
        form, rows = equations.form, equations.rows
        self.equations, self.objective = equations, Objective(form)
        self.y = y = self.objective.y if rows is None else self.objective.y[rows]
        self.dual = dual = form.dual.take(np.arange(form.n_rows) if rows is None else rows)
        #: The size of the targets that are not far out.
        self.length = min(length, float(np.abs(y).max()) or length)
        self.budgeted = math.isfinite(dual.budget)
        self.is_split: Mask = ~dual.is_smooth | self.budgeted
        self.bound = np.where(self.is_split, [dual.upper, -dual.lower], 0.0)
        self.live: Mask = self.bound > 0
        self.capped: Mask = self.live & np.isfinite(self.bound)
        # At ε = 0 nothing keeps α∧ and α∨ from both staying positive, and β is lost in their rounding. Under
        # a quadratic loss a tiny tube prevents that, and costs only its square.
        self._epsilon = np.maximum(dual.epsilon, 1e-12 * self.length * (dual.diagonal > 0))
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
            if not math.isfinite(self.complementarity(point) + point.x @ point.x):
                return

    def complementarity(self, point: Iterate) -> float:
        """The duality gap, once the linear conditions hold."""
        products = np.vdot(point.alpha, point.room) + np.vdot(point.spare, point.xi)
        return float(products) + point.tube * point.unspent

    def _start(self) -> Iterate:
        """For losses alone, x = 0 and the middle of the box are feasible."""
        if (
            self.equations.c.any()
            or self.dual.is_hard
            or not (self.is_split.all() or self.equations.form.is_plain)
        ):
            return self._start_by_least_squares()
        size = float(np.abs(self.y).max()) or 1.0
        # Where no bound gives α a size, take the one that would move f, or the loss's slope, by that of y.
        natural = size / np.where(
            self.dual.diagonal > 0, self.dual.diagonal, self.equations.mean_square or 1.0
        )
        share = min(1.0, self.dual.budget / float(self.bound.sum())) / 2 if self.budgeted else 0.5
        alpha = np.where(self.capped, share * self.bound, natural) * self.live
        spare = np.where(self.capped, self.bound - alpha, 1.0)
        tube, unspent = (size, self.dual.budget - float(alpha.sum())) if self.budgeted else (0.0, 1.0)
        room, xi = np.full_like(alpha, size), np.where(self.capped, size, 0.0)
        sides = np.array([alpha, room, spare, xi])
        return Iterate(np.zeros(len(self.equations.c)), np.zeros(len(self.y)), sides, tube, unspent)

    def _start_by_least_squares(self) -> Iterate:
        """Newton's equations with squares for losses show how large the residuals and the α will be."""
        equations, d, signs = self.equations, self.dual.diagonal, np.array([[1], [-1]])
        asked = float(np.max(np.abs(equations.c) / np.sqrt(equations.squares), initial=0))
        natural = self.length / asked if asked else equations.mean_square or 1.0
        # A distant limit must not draw the answer to itself.
        D = d + self.is_split * natural * np.maximum(np.abs(self.y) / self.length, 1) ** 2
        found = equations.factor(D, natural)(self.y, -equations.c)
        beyond = signs * (self.y - found.fitted - d * found.beta) - self._epsilon
        size = max(float((beyond * self.live).max()), self.length)
        force = _AMPLE * max(float((signs * found.beta * self.live).max()), self.length / natural)
        room = np.maximum(-beyond, 0) + size
        alpha = np.minimum(force * size / room, self.bound / 2) * self.live
        spare = np.where(self.capped, self.bound - alpha, 1.0)
        sides = np.array([alpha, room, spare, np.where(self.capped, alpha * room / spare, 0.0)])
        return Iterate(found.x, found.beta * ~self.is_split, sides, 0.0, 1.0)

    def _step(self, point: Iterate) -> Iterate:
        direction, now = self._linearise(point), self.complementarity(point)
        predictor = direction(0.0, point, 0.0)
        if not self.pairs:
            return point.moved(predictor, 1.0)
        reached = self.complementarity(point.moved(predictor, _longest(point, predictor)))
        corrector = direction((max(reached, 0.0) / now) ** 3 * now / self.pairs, predictor, 1.0)
        return point.moved(corrector, _STEP_SHARE * _longest(point, corrector))

    def _linearise(self, point: Iterate) -> Callable[[float, Iterate, float], Iterate]:
        """Factor Newton's equations. The result gives the direction to a μ, less a share of the second-order
        terms of an earlier direction.

        Eliminating all else leaves Δα = push − give·(s·(Δf + dΔβ) + Δtube) in each row, and so the
        ``Equations`` with D = d + 1/(give∧ + give∨).
        """
        equations, d, beta = self.equations, self.dual.diagonal, point.beta
        # ``give`` is how far an α yields to a unit of force. It is huge if α is free, and tiny if not.
        give, push = np.empty((2, *self.live.shape))
        inverses, wanted = np.empty((2, 2, *self.live.shape))
        _set_give(give, inverses, point.sides, self.live)
        firmness = np.divide(1, give[0] + give[1], out=np.zeros(len(d)), where=self.is_split)
        force = float(np.abs(beta).max() or point.alpha.max() or 1.0)
        solve = equations.factor(d + firmness, self.length / force)
        error = equations.fitted(beta, point.x) + d * beta - self.y
        excess = equations.excess(beta, point.x, equations.c)
        edges = self._epsilon + point.tube
        if self.budgeted:
            # A wider tube moves each row's target by its ``sign``, which is ±1 where only one α is free.
            sign = (give[0] - give[1]) * firmness
            widening = solve(-sign, 0 * excess)
            saving = 4 * (give[0] * firmness) @ give[1] + point.unspent / point.tube - sign @ widening.beta

        def direction(mu: float, earlier: Iterate, share: float) -> Iterate:
            _set_wanted(wanted, point.sides, self.live, self.capped, mu, earlier.sides, share)
            _set_push(push, point.sides, give, inverses, wanted, error, edges)
            change = solve(np.where(self.is_split, (push[0] - push[1]) * firmness, -error), excess)
            tube = unspent = 0.0
            if self.budgeted:
                for_budget = mu - point.tube * point.unspent - share * earlier.tube * earlier.unspent
                spent = (
                    point.alpha.sum() + 2 * (push * give[::-1]).sum(axis=0) @ firmness + sign @ change.beta
                )
                tube = float(spent + point.unspent - self.dual.budget + for_budget / point.tube) / saving
                unspent = (for_budget - point.unspent * tube) / point.tube
                change = change.plus(widening, tube)
            forces, sides = change.fitted + d * change.beta, np.empty(point.sides.shape)
            _set_changes(
                sides, point.sides, self.capped, give, inverses, wanted, push, forces, tube, change.beta
            )
            return Iterate(change.x, change.beta * ~self.is_split, sides, tube, unspent)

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
