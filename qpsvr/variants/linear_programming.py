"""LP-SVR: the sum of the coefficients' sizes takes the place of ½‖w‖², which leaves few of them.

    min Σ|aⱼ| + C Σ|yᵢ − Σⱼ aⱼk(xᵢ, xⱼ) − b|_ε

After Smola, Schölkopf and Rätsch (1999), "Linear programs for automatic accuracy control in regression". The
automatic control of that title is left out: ε is fixed here, and there is no ν that finds it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cvxpy as cp

from qpsvr import Formulation
from qpsvr._numerics.arrays import Points, Vector
from qpsvr.core.problem import PLAIN_ROWS
from qpsvr.core.program import Expression

from .base import Formulated, TubeVariant


@dataclass(eq=False, repr=False, kw_only=True)
class LPSVR(TubeVariant):
    """SVR with an L1 penalty on the coefficients in the place of ½‖w‖².

    It holds the whole kernel matrix, and so takes at most 4,000 rows.
    """

    def formulate(self, X: Points, y: Vector, sample_weight: Any = None, epsilon: Any = None) -> Formulated:
        if len(y) > PLAIN_ROWS:
            raise ValueError(
                f"LPSVR holds the whole kernel matrix, so it takes at most {PLAIN_ROWS:,} rows, not "
                f"{len(y):,}."
            )
        kernel = self.kernel_for(X, sample_weight)
        costs = self.costs(X, sample_weight)
        anchors = X[costs > 0]
        a, b = cp.Variable(anchors.shape[0], name="a"), cp.Variable(name="b")
        r = cp.Variable(len(y), name="r")  # As a variable it keeps the dense K out of both edges.
        objective = cp.norm1(a) + costs @ self.outside_tube(r, epsilon)
        definition = r == y - self.prediction(X, kernel, anchors, a, b)
        return Formulation(objective, [definition]), {"kernel": kernel, "anchors": anchors, "a": a, "b": b}

    def prediction(self, X: Points, kernel: Any, anchors: Points, a: Any, b: Any) -> Expression:
        return kernel(X, anchors) @ a + b
