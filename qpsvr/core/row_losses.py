"""The one dual that serves every loss:

    min ½ βᵀ(K + diag d)β − yᵀβ + Σ εᵢ|βᵢ|   with   Σβ = 0,  lower ≤ β ≤ upper,  ‖β‖₁ ≤ budget

For the ε-insensitive loss this is (14), written in β = α∧ − α∨ (17).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Mask, Matrix, Vector, frozen
from qpsvr._numerics.jit import compiled, inlined


@dataclass(frozen=True, eq=False)
class DualBox:
    """All that the dual needs to know of a loss. Each of the first four is a number, or one per row.

    The box belongs to the loss if Cᵢℓ(r) is the maximum of βr − ε|β| − ½dβ² over lower ≤ β ≤ upper.
    ``lower ≤ 0 ≤ upper`` may be infinite, and ``diagonal`` is d. ``budget`` is ν-SVR's limit on ‖β‖₁.
    """

    lower: Vector | float
    upper: Vector | float
    epsilon: Vector | float = 0.0
    diagonal: Vector | float = 0.0
    budget: float = math.inf


@dataclass(frozen=True, eq=False)
class RowLosses:
    """Each row's loss, in the terms of the dual: a ``DualBox`` with one value per row."""

    lower: Vector
    upper: Vector
    epsilon: Vector
    diagonal: Vector
    budget: float

    @classmethod
    def of(cls, box: DualBox, cost: Vector) -> RowLosses:
        """Spread the box over the rows. Rows that cost nothing are held at β = 0."""
        names, table = ("lower", "upper", "epsilon", "diagonal"), np.empty((4, len(cost)))
        for name, column in zip(names, table, strict=True):
            if (shape := np.shape(values := getattr(box, name))) not in ((), cost.shape):
                raise ValueError(
                    f"{name} must be one number, or one for each of the {len(cost)} rows, but has "
                    f"shape {shape}."
                )
            column[:] = values
        if not cost.all():
            table[np.ix_([0, 1, 3], cost == 0)] = 0.0
        if not (table[0].max() <= 0 <= table[1:].min()):
            place, row = np.argwhere(~(table * [[-1], [1], [1], [1]] >= 0))[0]
            raise ValueError(
                f"The dual box needs {names[place]} {'≥' if place else '≤'} 0, but row {row} has "
                f"{table[place, row]}."
            )
        if not box.budget > 0:
            raise ValueError(f"The dual box needs budget > 0, not {box.budget}.")
        lower, upper, epsilon, diagonal = frozen(table)
        return cls(lower, upper, epsilon, diagonal, float(box.budget))

    @classmethod
    def filled(cls, rows: int, lower: float, upper: float, diagonal: float = 0.0) -> RowLosses:
        """This number of equal rows, with no tube."""
        return cls(
            np.full(rows, lower), np.full(rows, upper), np.zeros(rows), np.full(rows, diagonal), math.inf
        )

    @classmethod
    def joined(cls, *duals: RowLosses) -> RowLosses:
        """The rows of each in turn, with no budget."""
        lower, upper, epsilon, diagonal = np.hstack(
            [[d.lower, d.upper, d.epsilon, d.diagonal] for d in duals]
        )
        return cls(lower, upper, epsilon, diagonal, math.inf)

    def take(self, rows: Index | Mask) -> RowLosses:
        return RowLosses(
            self.lower[rows], self.upper[rows], self.epsilon[rows], self.diagonal[rows], self.budget
        )

    def hardened(self) -> RowLosses:
        """With a constraint wherever there is a loss."""
        lower, upper = np.where(self.lower < 0, -np.inf, 0.0), np.where(self.upper > 0, np.inf, 0.0)
        return RowLosses(lower, upper, self.epsilon, 0 * self.diagonal, self.budget)

    @cached_property
    def is_hard(self) -> bool:
        """Whether some residuals are constrained, as in (4), and not merely penalised."""
        return bool(self.hard_rows.any())

    @cached_property
    def hard_rows(self) -> Mask:
        return frozen(np.isinf(self.upper - self.lower) & (self.diagonal == 0))

    @property
    def is_smooth(self) -> Mask:
        """The rows whose β has no bound and no kink: squares and equalities."""
        return np.asarray((self.lower == -np.inf) & (self.upper == np.inf) & (self.epsilon == 0))

    @property
    def is_equality(self) -> Mask:
        return np.asarray(self.is_smooth & (self.diagonal == 0))

    @cached_property
    def counted(self) -> Mask:
        """The rows that have a loss or a constraint. A row of weight 0 has neither."""
        return frozen(self.upper > self.lower)

    @property
    def bounds(self) -> Vector:
        """The largest |β| of each row."""
        return np.asarray(np.maximum(self.upper, -self.lower))

    @property
    def one_edge(self) -> Vector:
        """1 or −1 where only a residual of that sign is charged, and otherwise 0."""
        return np.asarray(np.sign(self.upper) + np.sign(self.lower))

    def violations(self, r: Vector) -> Vector:
        """How far each r lies outside a hard tube."""
        if not self.is_hard:
            return np.zeros(len(r))
        return np.where(self.is_infeasible_at(r), np.abs(r) - self.epsilon, 0.0)

    def conjugate(self, beta: Vector) -> Vector:
        """Each row's term of the dual, εᵢ|βᵢ| + ½dᵢβᵢ²."""
        return self.epsilon * np.abs(beta) + 0.5 * self.diagonal * beta * beta

    def losses(self, r: Vector) -> Vector:
        """The Cᵢℓ(rᵢ) that the box implies: the most that any β in it gains, βr − ε|β| − ½dβ²."""
        return self.row_gaps(np.zeros(len(r)), r)

    def costs(self, distances: Vector | float) -> Vector:
        """Each row's loss that far outside its tube, on the worse side."""
        r = self.epsilon + distances
        return np.maximum(self.losses(r), self.losses(-r))

    def slopes(self, beta: Vector, r: Vector) -> Vector:
        """How fast (13) rises with each β that is not 0."""
        return np.asarray(r - self.epsilon * np.sign(beta) - self.diagonal * beta)

    def row_gaps(self, beta: Vector, *residuals: Vector) -> Vector:
        """``losses`` less what this β gains. For several r, the results follow each other."""
        # One new array, since Numba would compile again for each read-only one.
        _set_row_gaps(gaps := np.empty(len(beta) * len(residuals)), np.array([beta, *residuals]), self.table)
        return gaps

    @cached_property
    def table(self) -> Matrix:
        """The four vectors as the rows of one array."""
        return np.array([self.lower, self.upper, self.epsilon, self.diagonal], dtype=np.float64)

    def is_infeasible_at(self, r: Vector) -> Mask:
        """Where r lies outside a hard tube."""
        is_unbounded = np.isinf(np.where(r > 0, self.upper, self.lower)) & (self.diagonal == 0)
        return np.asarray(is_unbounded & (np.abs(r) > self.epsilon))

    def linear_from(self, r: Vector) -> Vector:
        """How far beyond the tube's edge, on the side of r, β reaches its bound. It may be infinite."""
        bound = np.where(r > 0, self.upper, -self.lower)
        return np.where(bound < np.inf, np.where(bound < np.inf, bound, 0) * self.diagonal, np.inf)

    def project(self, beta: Vector, balanced: bool, kept: Mask | bool = False) -> Vector:
        """A feasible β near the given one. Zeros stay exact, and so do bounds if the free rows have room.

        The ``kept`` rows move last of all.
        """
        beta = np.minimum(np.maximum(beta, self.lower), self.upper)
        above, below = np.maximum(beta, 0).sum(), -np.minimum(beta, 0).sum()
        rounding = 8 * EPS * (above + below)
        if balanced and abs(above - below) > rounding and not self._share_out(beta, below - above):
            heavier = beta > 0 if above > below else beta < 0
            held = np.abs(beta[heavier & kept]).sum()
            if held <= min(above, below):
                heavier = heavier & ~np.asarray(kept)
            else:
                held = 0.0
            beta[heavier] *= (min(above, below) - held) / (max(above, below) - held)
        if self.budget < math.inf and (size := np.abs(beta).sum()) > self.budget + rounding:
            sides = [beta > 0, beta < 0] if balanced else [beta != 0]
            excess, rooms = (size - self.budget) / len(sides), [self._room(beta) * side for side in sides]
            if all(room.sum() > 2 * excess for room in rooms):
                beta -= np.sign(beta) * excess * sum(room / room.sum() for room in rooms)
            else:
                beta *= self.budget / size
        return beta

    def _share_out(self, beta: Vector, change: float) -> bool:
        """Add this much to Σβ in the free rows, if they have ample room."""
        room = self._room(beta)
        if enough := bool(room.sum() > 2 * abs(change)):
            beta += change * (room / room.sum())
        return enough

    def _room(self, beta: Vector) -> Vector:
        """How far each β is from 0 and from its bounds."""
        return np.minimum(np.abs(beta), np.minimum(self.upper - beta, beta - self.lower))

    def intercept_interval(self, errors: Vector) -> tuple[float, float]:
        """Every b that minimises the primal for a fixed w, given the errors y − w·φ(x).

        At residual r a row pulls on b with the β that the KKT conditions would give it. The total pull
        falls as b grows, and b is optimal where it crosses 0.
        """
        if math.isfinite(self.budget):
            # ε is free too, so each edge of the tube settles where half the budget lies beyond it.
            levels = self.budget / 2, float(self.upper.sum()) - self.budget / 2
            edges = [quantile_interval(errors, self.upper, level) for level in levels]
            return (edges[0][0] + edges[1][0]) / 2, (edges[0][1] + edges[1][1]) / 2
        if not (counted := self.counted).any():
            return -math.inf, math.inf
        if not counted.all():
            return self.take(counted).intercept_interval(errors[counted])
        leaves_above, leaves_below = errors - self.epsilon, errors + self.epsilon
        upper, lower, diagonal = self.upper, self.lower, self.diagonal
        if self.is_hard:
            first = float(leaves_above[upper > 0].max(initial=-np.inf))
            last = float(leaves_below[lower < 0].min(initial=np.inf))
            return (first, last) if first <= last else ((first + last) / 2,) * 2
        if diagonal.any():
            first = _first_balance(leaves_above, leaves_below, lower, upper, diagonal)
            last = -_first_balance(-leaves_below, -leaves_above, -upper, -lower, diagonal)
            return min(first, last), max(first, last)
        kinks = np.concatenate([leaves_above, leaves_below])
        return quantile_interval(kinks, np.concatenate([upper, -lower]), float(upper.sum()))

    def best_width(self, r: Vector) -> float:
        """The half-width that ν-SVR would add to the tube for these residuals, or 0 if there is no budget."""
        if math.isinf(self.budget):
            return 0.0
        weights = np.where(r > 0, self.upper, -self.lower)
        first, last = quantile_interval(np.abs(r) - self.epsilon, weights, float(weights.sum()) - self.budget)
        return middle((max(first, 0.0), max(last, 0.0)))


def quantile_interval(values: Vector, weights: Vector, level: float) -> tuple[float, float]:
    """The points at which the weight of the values below them passes ``level``."""
    order = values.argsort()
    passed = weights[order].cumsum()
    rounding = EPS * len(passed) * passed[-1]
    ends = passed.searchsorted([level - rounding, level + rounding], side="right")
    first = values[order[min(ends[0], len(order) - 1)]] if level > rounding else -math.inf
    last = values[order[ends[1]]] if ends[1] < len(order) else math.inf
    return float(first), float(last)


def beyond(r: Vector, width: float) -> Vector:
    """What is left of each residual once a tube of this half-width is taken off it."""
    return r - np.clip(r, -width, width) if width else r


def middle(interval: tuple[float, float]) -> float:
    """The midpoint, or the finite end."""
    ends = [end for end in interval if math.isfinite(end)] or [0.0]
    return ends[0] + (ends[-1] - ends[0]) / 2


@inlined
def row_gap(
    beta: float, r: float, lower: float, upper: float, epsilon: float, d: float
) -> tuple[float, float]:
    """One row's term of the duality gap, and how far r leaves a hard tube, which is not charged.

    It is written as products, so that a huge r cancels nothing.
    """
    beyond, bound, along = abs(r) - epsilon, upper if r > 0 else -lower, beta if r > 0 else -beta
    # The |β| that the KKT conditions give at r.
    alpha = min(bound, beyond / d) if beyond > 0 else 0.0
    infeasibility, alpha = beyond if alpha == np.inf else 0.0, 0.0 if alpha == np.inf else alpha
    shared, against = max(along, 0.0), max(-along, 0.0)
    gap = (alpha - shared) * (beyond - d * (alpha + shared) / 2)
    return gap + against * (abs(r) + epsilon + d * against / 2), infeasibility


@compiled
def _set_row_gaps(gaps: Vector, answer: Matrix, box: Matrix) -> None:
    beta = answer[0]
    for k in range(len(answer) - 1):
        r, out = answer[k + 1], gaps[k * len(beta) :]
        for i in range(len(beta)):
            out[i] = row_gap(beta[i], r[i], box[0, i], box[1, i], box[2, i], box[3, i])[0]


@compiled
def _first_balance(above: Vector, below: Vector, lower: Vector, upper: Vector, diagonal: Vector) -> float:
    """The least b at which the total pull is at most 0, by bisection."""
    left, right = np.inf, -np.inf
    for i in range(len(above)):
        left, right = min(left, above[i]), max(right, below[i])
    # A far-out target can make the first interval any number of times too wide, so the steps are not counted.
    while True:
        b, pull, size = left + (right - left) / 2, 0.0, 0.0
        if not (left < b and b < right):
            return right
        for i in range(len(above)):
            beta = 0.0
            if b < above[i]:
                beta = min(upper[i], (above[i] - b) / diagonal[i]) if diagonal[i] else upper[i]
            elif b > below[i]:
                beta = max(lower[i], (below[i] - b) / diagonal[i]) if diagonal[i] else lower[i]
            pull, size = pull + beta, size + abs(beta)
        # Where every β is at a bound the pull is level, and its rounding must not choose an end.
        left, right = (b, right) if pull > EPS * math.sqrt(len(above)) * size else (left, b)
