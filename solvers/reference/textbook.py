"""SMO as the papers state it, in plain NumPy on the whole matrix. It solves (14), written in β (17):

    min ½βᵀHβ − yᵀβ + Σεᵢ|βᵢ|   with   Σβ = 0,   lower ≤ β ≤ upper

For the ε-insensitive loss H is K, and the bounds are ±C. A quadratic loss adds to the diagonal of H.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from qpsvr._numerics.arrays import Mask, Matrix, Vector, frozen
from qpsvr.core.row_losses import middle

#: Equal rows have no curvature between them. This share of the diagonal stands in, to keep a step finite.
LEAST_CURVATURE = 1e-14
TINY = 1e-300


@dataclass(frozen=True, eq=False)
class SMOState:
    """What a rule sees when it selects a pair. The arrays are read-only."""

    H: Matrix
    beta: Vector
    #: Hβ, which the steps keep up to date.
    H_beta: Vector
    #: The slope of (14) along each βᵢ, for a move in that direction: +∞ and −∞ where a bound forbids it.
    slope_up: Vector
    slope_down: Vector
    #: The pair of the last step, or ``None`` at the start.
    pair: tuple[int, int] | None
    #: For the rule's own use. It starts empty in each solve.
    memory: dict[Any, Any]

    def __post_init__(self) -> None:
        for array in self.H, self.beta, self.H_beta, self.slope_up, self.slope_down:
            frozen(array)

    @property
    def free(self) -> Mask:
        """The variables that are neither 0 nor at a bound."""
        return np.asarray((self.beta != 0) & np.isfinite(self.slope_up) & np.isfinite(self.slope_down))

    @property
    def violation(self) -> float:
        """The fastest descent along any pair. β is optimal when this is 0."""
        return max(float(self.slope_down.max() - self.slope_up.min()), 0.0)

    @property
    def intercept(self) -> float:
        """b. A free support vector lies on the tube, which fixes b. Without one, b has an interval."""
        if self.free.any():
            return -float(self.slope_up[self.free].mean())
        return -middle((float(self.slope_down.max()), float(self.slope_up.min())))

    def curvature(self, i: Any, j: Any = slice(None)) -> Any:
        """Hᵢᵢ + Hⱼⱼ − 2Hᵢⱼ, which is never quite 0. Without j, there is one value for each j."""
        H = self.H
        return np.maximum(H[i, i] + H.diagonal()[j] - 2 * H[i, j], LEAST_CURVATURE * abs(H[i, i]) + TINY)


#: Selects the pair (i, j) of the next step. βᵢ rises and βⱼ falls.
Rule: TypeAlias = Callable[[SMOState], tuple[int, int]]


def smo(
    H: Matrix, y: Vector, lower: Vector, upper: Vector, epsilon: Vector, select: Rule
) -> Iterator[SMOState]:
    """The state at β = 0, and after each step. The caller decides when to stop."""
    beta, H_beta, pair = np.zeros(len(y)), np.zeros(len(y)), None
    memory: dict[Any, Any] = {}
    while True:
        # ε|β| has a kink at 0, so the slope depends on the direction.
        gradient = H_beta - y
        slope_up = np.where(beta < upper, gradient + np.where(beta >= 0, epsilon, -epsilon), np.inf)
        slope_down = np.where(beta > lower, gradient + np.where(beta > 0, epsilon, -epsilon), -np.inf)
        state = SMOState(H, beta, H_beta, slope_up, slope_down, pair, memory)
        yield state

        # 1. Select a pair. βᵢ rises and βⱼ falls by the same length, which keeps (10).
        i, j = pair = select(state)

        # 2. Solve for it. Along the pair, (14) is a parabola.
        length = max(slope_down[j] - slope_up[i], 0) / state.curvature(i, j)

        # 3. Clip at the next kink or bound.
        stop_i = 0.0 if beta[i] < 0 else upper[i]
        stop_j = 0.0 if beta[j] > 0 else lower[j]
        length = min(length, stop_i - beta[i], beta[j] - stop_j)

        # 4. Update. A variable that reaches its stop lands on it exactly.
        new_i = stop_i if length == stop_i - beta[i] else beta[i] + length
        new_j = stop_j if length == beta[j] - stop_j else beta[j] - length
        H_beta = H_beta + (new_i - beta[i]) * H[i] + (new_j - beta[j]) * H[j]
        beta = beta.copy()
        beta[i], beta[j] = new_i, new_j
