"""Read the KKT conditions off a running gradient: which variables violate them, and how large the gap is."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from qpsvr._numerics.arrays import Mask, Vector
from qpsvr._numerics.jit import compiled
from qpsvr.core.certificate.measures import Measure
from qpsvr.core.dual import Dual


@dataclass(frozen=True)
class KKTState:
    """The state of some variables, at a guess of the multipliers b and (for ν-SVR) ε."""

    b: float
    #: The half-width that a spent ν budget adds to the tube.
    tube: float
    #: The objective's rate of descent as each variable rises, and as it falls: −∞ where it cannot.
    rising: Vector
    falling: Vector
    #: The greater of the two. Below 0, it says how firmly the variable rests at its kink or bound.
    row_violations: Vector
    #: The variables that are neither 0 nor at a bound.
    free: Mask
    #: The fastest descent along a feasible direction, in the units of y. It is 0 at the optimum.
    violation: float
    #: The rows' terms of the duality gap, as in ``qpsvr.core.certificate.gap``.
    row_gaps: Vector
    #: The most by which a residual leaves a hard tube.
    leak: float

    @classmethod
    def of(cls, beta: Vector, g: Vector, dual: Dual, balanced: bool, b: float, tube: float) -> KKTState:
        """g is the gradient (K + diag d)β − y."""
        (rising, falling, row_gaps), free = np.empty((3, len(beta))), np.empty(len(beta), dtype=bool)
        columns = dual.lower, dual.upper, dual.epsilon, dual.diagonal
        leak = _rates(beta, g, *columns, b, tube, rising, falling, free, row_gaps)
        fastest = float(rising.max()), float(falling.max())
        violation = max(sum(fastest) if balanced else max(fastest), 0.0)
        return cls(b, tube, rising, falling, np.maximum(rising, falling), free, violation, row_gaps, leak)

    def relative_gap(self, measures: Iterable[Measure]) -> float:
        """The sum of the rows' terms, over the size of the objective with them."""
        gaps = ((float((shares * self.row_gaps).sum()), size) for shares, size in measures)
        return max(gap / (max(size, 0.0) + gap) if gap > 0 else 0.0 for gap, size in gaps)


@compiled
def multipliers(
    beta: Vector, g: Vector, lower: Vector, upper: Vector, epsilon: Vector, balanced: bool, slack: float
) -> tuple[float, float]:
    """b, and the half-width that a spent ν budget adds to the tube.

    A free variable sits on its edge, so that −(gᵢ ± εᵢ) is b ± that half-width. Each edge is put at the
    mean of its free variables or, without any, midway between the limits that the others set.
    """
    edges = [0.0, 0.0]
    for side in range(2):
        sign = 1.0 - 2 * side
        total, count, least, most = 0.0, 0, -np.inf, np.inf
        for i in range(len(beta)):
            # Where the edges are tied to each other, the variables of both count for each.
            for other in (sign, -sign):
                if other != sign and balanced and not slack > 0:
                    continue
                mirror = other * sign if not balanced else 1.0
                level = -mirror * (g[i] + other * epsilon[i])
                size, bound = other * beta[i], upper[i] if other > 0 else -lower[i]
                if 0 < size < bound:
                    total, count = total + level, count + 1
                elif bound > 0 and (size <= 0) == (other * mirror > 0):
                    least = max(least, level)
                elif bound > 0:
                    most = min(most, level)
        if count:
            edges[side] = total / count
        elif least > -np.inf or most < np.inf:
            edges[side] = least if most == np.inf else most if least == -np.inf else (least + most) / 2
    tube = 0.0 if slack > 0 else max((edges[0] - edges[1]) / 2, 0.0)
    return ((edges[0] + edges[1]) / 2 if balanced else 0.0), tube


@compiled
def _rates(
    beta: Vector, g: Vector, lower: Vector, upper: Vector, epsilon: Vector, diagonal: Vector,
    b: float, tube: float, rising: Vector, falling: Vector, free: Mask, row_gaps: Vector,
) -> float:  # fmt: skip
    """Fill in the arrays of a ``KKTState``. Returns the most by which a residual leaves a hard tube."""
    leak = 0.0
    for i in range(len(beta)):
        width, pull = epsilon[i] + tube, -(g[i] + b)
        rising[i] = -np.inf if beta[i] >= upper[i] else pull - (width if beta[i] >= 0 else -width)
        falling[i] = -np.inf if beta[i] <= lower[i] else (width if beta[i] > 0 else -width) - pull
        free[i] = beta[i] != 0 and lower[i] < beta[i] < upper[i]

        r = pull + diagonal[i] * beta[i]
        beyond, bound = abs(r) - width, upper[i] if r > 0 else -lower[i]
        # The rest is ``Dual.row_gaps``.
        alpha = 0.0 if beyond <= 0 else min(bound, beyond / diagonal[i]) if diagonal[i] > 0 else bound
        if alpha == np.inf:
            alpha, leak = 0.0, max(leak, beyond)
        along = beta[i] if r > 0 else -beta[i]
        shared, against = max(along, 0.0), max(-along, 0.0)
        gap = (alpha - shared) * (beyond - diagonal[i] * (alpha + shared) / 2)
        row_gaps[i] = abs(gap + against * (abs(r) + width + diagonal[i] * against / 2))
    return leak
