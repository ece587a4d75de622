"""The one dual that serves every loss:

    min ½ βᵀ(K + diag d)β − yᵀβ + Σ εᵢ|βᵢ|   with   Σβ = 0,  lower ≤ β ≤ upper,  ‖β‖₁ ≤ budget

For the ε-insensitive loss this is (14), written in β = α∧ − α∨ (17).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .arrays import EPS, Index, Vector, frozen
from .jit import compiled


@dataclass(frozen=True, eq=False)
class DualBox:
    """All that the dual needs to know of a loss. Each of the first four is a number, or one a row.

    ``lower ≤ 0 ≤ upper`` may be infinite, and ``diagonal`` is d. ``budget`` serves ν-SVR.
    """

    lower: Vector | float
    upper: Vector | float
    epsilon: Vector | float = 0.0
    diagonal: Vector | float = 0.0
    budget: float = math.inf


@dataclass(frozen=True, eq=False)
class Dual:
    """A ``DualBox`` with one value a row, and what follows from it."""

    lower: Vector
    upper: Vector
    epsilon: Vector
    diagonal: Vector
    budget: float

    @classmethod
    def of(cls, box: DualBox, cost: Vector) -> Dual:
        """Spread the box over the rows. Rows that cost nothing are held at β = 0."""
        columns = {}
        for name, sign in ("lower", -1), ("upper", 1), ("epsilon", 1), ("diagonal", 1):
            values = np.asarray(getattr(box, name), dtype=np.float64)
            if values.shape not in ((), cost.shape):
                raise ValueError(
                    f"{name} must be one number, or one for each of the {len(cost)} rows, "
                    f"but has shape {values.shape}."
                )
            columns[name] = frozen(np.where((cost > 0) | (name == "epsilon"), values, 0.0))
            if not (sign * columns[name] >= 0).all():
                row = np.argmin(sign * columns[name] >= 0)
                wanted = "≥ 0" if sign > 0 else "≤ 0"
                raise ValueError(
                    f"The dual box needs {name} {wanted}, but row {row} has {columns[name][row]}."
                )
        if not box.budget > 0:
            raise ValueError(f"The dual box needs budget > 0, not {box.budget}.")
        return cls(budget=float(box.budget), **columns)

    def take(self, rows: Index) -> Dual:
        return Dual(self.lower[rows], self.upper[rows], self.epsilon[rows], self.diagonal[rows], self.budget)

    @property
    def is_hard(self) -> bool:
        """Whether some residuals are constrained, as in (4), and not merely penalised."""
        return bool((np.isinf(self.upper - self.lower) & (self.diagonal == 0)).any())

    def conjugate(self, beta: Vector) -> Vector:
        """Each row's term of the dual, εᵢ|βᵢ| + ½dᵢβᵢ²."""
        return self.epsilon * np.abs(beta) + 0.5 * self.diagonal * beta * beta

    def project(self, beta: Vector, balanced: bool) -> Vector:
        """A feasible β near the given one. Shrinking towards 0 stays in the box, and keeps zeros exact."""
        beta = np.clip(beta, self.lower, self.upper)
        above, below = beta[beta > 0].sum(), -beta[beta < 0].sum()
        rounding = 8 * EPS * (above + below)
        if balanced and abs(above - below) > rounding:
            heavier = beta > 0 if above > below else beta < 0
            beta[heavier] *= min(above, below) / max(above, below)
        if (size := np.abs(beta).sum()) > self.budget + rounding:
            beta *= self.budget / size
        return beta

    def intercept_interval(self, errors: Vector) -> tuple[float, float]:
        """Every b that minimises the primal for a fixed w, given the errors y − w·φ(x).

        At residual r a row pulls on b with the β that the KKT conditions would give it. The total pull
        falls as b grows, and b is optimal where it crosses 0.
        """
        counted = self.upper > self.lower
        if not counted.any():
            return -math.inf, math.inf
        leaves_above, leaves_below = (errors - self.epsilon)[counted], (errors + self.epsilon)[counted]
        if self.is_hard:
            first, last = float(leaves_above.max()), float(leaves_below.min())
            return (first, last) if first <= last else ((first + last) / 2,) * 2
        upper, lower, diagonal = self.upper[counted], self.lower[counted], self.diagonal[counted]
        if diagonal.any():
            first = _first_balance(leaves_above, leaves_below, lower, upper, diagonal)
            last = -_first_balance(-leaves_below, -leaves_above, -upper, -lower, diagonal)
            return min(first, last), max(first, last)
        kinks = np.concatenate([leaves_above, leaves_below])
        return quantile_interval(kinks, np.concatenate([upper, -lower]), float(upper.sum()))


def quantile_interval(values: Vector, weights: Vector, level: float) -> tuple[float, float]:
    """The points at which the weight of the values below them passes ``level``."""
    order = np.argsort(values)
    passed = np.cumsum(weights[order])
    rounding = EPS * len(passed) * passed[-1]
    ends = np.searchsorted(passed, [level - rounding, level + rounding], side="right")
    first = values[order[min(ends[0], len(order) - 1)]] if level > rounding else -math.inf
    last = values[order[ends[1]]] if ends[1] < len(order) else math.inf
    return float(first), float(last)


def middle(interval: tuple[float, float]) -> float:
    """The midpoint, or the finite end."""
    ends = [end for end in interval if math.isfinite(end)] or [0.0]
    return ends[0] + (ends[-1] - ends[0]) / 2


@compiled
def _first_balance(above: Vector, below: Vector, lower: Vector, upper: Vector, diagonal: Vector) -> float:
    """The least b at which the total pull is at most 0, by bisection."""
    left, right = np.inf, -np.inf
    for i in range(len(above)):
        left, right = min(left, above[i]), max(right, below[i])
    for _ in range(64):
        b, pull = left + (right - left) / 2, 0.0
        for i in range(len(above)):
            if b < above[i]:
                pull += min(upper[i], (above[i] - b) / diagonal[i]) if diagonal[i] else upper[i]
            elif b > below[i]:
                pull += max(lower[i], (below[i] - b) / diagonal[i]) if diagonal[i] else lower[i]
        left, right = (b, right) if pull > 0 else (left, b)
    return right
