"""Read the KKT conditions off a running gradient: which variables violate them, and how large the gap is."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from qpsvr._numerics.arrays import Index, Mask, Matrix, Vector
from qpsvr._numerics.jit import compiled, inlined, summing
from qpsvr._numerics.simd import greatest_of, sum_of
from qpsvr.core.form.scale import Measure
from qpsvr.core.row_losses import RowLosses, row_gap


class KKTState(NamedTuple):
    """The state of some variables, at a guess of the multipliers b and (for ν-SVR) ε."""

    b: float
    #: The half-width that a spent ν budget adds to the tube.
    tube: float
    #: The objective's rate of descent as each variable rises, and as it falls: −∞ where it cannot.
    rising: Vector
    falling: Vector
    #: The greater of the two. Below 0, it says how firmly the variable rests at its kink or bound.
    row_violations: Vector
    #: The variables that are neither 0 nor at a bound, and their positions.
    is_free: Mask
    free: Index
    #: The fastest descent along a feasible direction, in the units of y. It is 0 at the optimum.
    violation: float
    #: The rows' terms of the duality gap, as in ``qpsvr.core.certificate.bounds``, and their sum.
    row_gaps: Vector
    total_gap: float
    #: The most by which a residual leaves a hard tube.
    infeasibility: float

    @classmethod
    def of(cls, beta: Vector, g: Vector, dual: RowLosses, balanced: bool, b: float, tube: float) -> KKTState:
        """g is the gradient (K + diag d)β − y."""
        rising, falling, violations, row_gaps = rates = np.empty((4, len(beta)))
        is_free, box = np.empty(len(beta), dtype=bool), (dual.lower, dual.upper, dual.epsilon, dual.diagonal)
        up, down, gap, infeasibility = _set_rates(rates, is_free, beta, g, *box, b, tube)
        violation, free = max(up + down if balanced else max(up, down), 0.0), is_free.nonzero()[0]
        return cls(
            b, tube, rising, falling, violations, is_free, free, violation, row_gaps, gap, infeasibility
        )

    def relative_gap(self, measures: Iterable[Measure]) -> float:
        """The sum of the rows' terms, over the size of the objective with them."""
        relative = 0.0
        for shares, size in measures:
            gap = float(shares @ self.row_gaps) if isinstance(shares, np.ndarray) else shares * self.total_gap
            relative = max(relative, gap / (max(size, 0.0) + gap) if gap > 0 else 0.0)
        return relative


@compiled
def multipliers(
    beta: Vector, g: Vector, lower: Vector, upper: Vector, epsilon: Vector, balanced: bool, slack: float
) -> tuple[float, float]:
    """b, and the half-width that a spent ν budget adds to the tube.

    A free variable sits on its edge, so that −(gᵢ ± εᵢ) is b ± that half-width. Each edge is put at the
    mean of its free variables or, without any, midway between the limits that the others set.
    """
    above, below = _free_levels(beta, g, upper, epsilon, 1.0), _free_levels(beta, g, lower, epsilon, -1.0)
    if balanced and not slack > 0:  # Each edge is on its own.
        top = _edge(above[0], above[1], _limits(beta, g, upper, epsilon, 1.0, above[1]))
        bottom = _edge(below[0], below[1], _limits(beta, g, lower, epsilon, -1.0, below[1]))
        return (top + bottom) / 2, max((top - bottom) / 2, 0.0)
    count = above[1] + below[1]
    least, most = _limits(beta, g, upper, epsilon, 1.0, count)
    floor, ceiling = _limits(beta, g, lower, epsilon, -1.0, count)
    if balanced:  # Both edges give b.
        return _edge(above[0] + below[0], count, (max(least, floor), min(most, ceiling))), 0.0
    # With b = 0 they mirror each other.
    tube = _edge(above[0] - below[0], count, (max(least, -ceiling), min(most, -floor)))
    return 0.0, 0.0 if slack > 0 else max(tube, 0.0)


@summing
def _free_levels(beta: Vector, g: Vector, bound: Vector, epsilon: Vector, sign: float) -> tuple[float, int]:
    """The sum of −(gᵢ ± εᵢ) over the free variables on one side of 0, and their number."""
    total, count = 0.0, 0
    for i in range(len(beta)):
        level, is_free = (
            -(g[i] + sign * epsilon[i]),
            (sign * beta[i] > 0) & (sign * beta[i] < sign * bound[i]),
        )
        total, count = total + (level if is_free else 0.0), count + is_free
    return total, count


@inlined
def _limits(
    beta: Vector, g: Vector, bound: Vector, epsilon: Vector, sign: float, free: int
) -> tuple[float, float]:
    """The least and the most that one edge may be, which is needed only if no variable is free."""
    least, most = -np.inf, np.inf
    for i in range(0 if free else len(beta)):
        if bound[i] != 0 and (sign * beta[i] <= 0) == (sign > 0):
            least = max(least, -(g[i] + sign * epsilon[i]))
        elif bound[i] != 0:
            most = min(most, -(g[i] + sign * epsilon[i]))
    return least, most


@inlined
def _edge(total: float, count: int, limits: tuple[float, float]) -> float:
    least, most = limits
    if count or (least == -np.inf and most == np.inf):
        return total / max(count, 1)
    return least if most == np.inf else most if least == -np.inf else (least + most) / 2


@compiled
def _set_rates(
    rates: Matrix, is_free: Mask, beta: Vector, g: Vector,
    lower: Vector, upper: Vector, epsilon: Vector, diagonal: Vector, b: float, tube: float,
) -> tuple[float, float, float, float]:  # fmt: skip
    """Fill in the arrays of a ``KKTState``.

    Returns the fastest rise and fall, the gap, and the infeasibility.

    The loops have no branches, so that the compiler can use vectors.
    """
    n, infeasibility = len(beta), np.empty(len(beta))
    rising, falling, violations, row_gaps = rates[0], rates[1], rates[2], rates[3]
    for i in range(n):
        width, pull, value, low, high = epsilon[i] + tube, -(g[i] + b), beta[i], lower[i], upper[i]
        up = -np.inf if value >= high else pull - (width if value >= 0 else -width)
        down = -np.inf if value <= low else (width if value > 0 else -width) - pull
        rising[i], falling[i], violations[i] = up, down, max(up, down)
        is_free[i] = (value != 0) & (low < value) & (value < high)
    for i in range(n):
        r = diagonal[i] * beta[i] - (g[i] + b)
        gap, infeasibility[i] = row_gap(beta[i], r, lower[i], upper[i], epsilon[i] + tube, diagonal[i])
        row_gaps[i] = abs(gap)
    return greatest_of(rising), greatest_of(falling), sum_of(row_gaps), greatest_of(infeasibility)
