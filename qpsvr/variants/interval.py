"""SVR for targets that are only known to lie between two ends, of which one may be infinite.

    min ½‖f‖² + C Σ [(lowerᵢ − ε − f(xᵢ) − b)₊ + (f(xᵢ) + b − upperᵢ − ε)₊]

Shivaswamy, Chu and Jansche (2007), "A support vector approach to censored targets".
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.optimize import brentq

from qpsvr import Formulation, Function
from qpsvr._numerics.arrays import Matrix, Points, Vector
from qpsvr.core.program import Expression
from qpsvr.core.validation import as_weights

from .base import Formulated, TubeVariant


@dataclass(eq=False, repr=False, kw_only=True)
class IntervalSVR(TubeVariant):
    """SVR for interval targets: y has the columns lower and upper, or one column of exact values.

    A time that is censored at t is (t, inf).
    """

    def formulate(self, X: Points, y: Matrix, sample_weight: Any = None) -> Formulated:
        f, b = Function(self.kernel_for(X, sample_weight)), cp.Variable(name="b")
        lower, upper = _ends(y)
        fit, epsilon = self.prediction(X, f, b), self.half_width(len(y))
        outside = cp.pos(lower - epsilon - fit) + cp.pos(fit - upper - epsilon)
        return Formulation(f.squared_norm / 2 + self.costs(X, sample_weight) @ outside), {"f": f, "b": b}

    def prediction(self, X: Points, f: Any, b: Any) -> Expression:
        return f(X) + b

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the distances to the intervals, against the best constant. For exact targets it is R²."""
        fit = self.predict(X)
        (lower, upper), weights = _ends(self.read_y(y, len(fit))), as_weights(sample_weight, len(fit))

        def error(fit: Any) -> float:
            return float(weights @ np.square(fit - np.clip(fit, lower, upper)))

        if (first := upper.min()) >= (last := lower.max()):  # A constant lies in every interval.
            return float(error(fit) == 0)
        best = brentq(
            lambda c: weights @ (c - np.clip(c, lower, upper)), first, last, xtol=1e-12 * (last - first)
        )
        return 1 - error(fit) / error(best) if error(best) else float(error(fit) == 0)

    def read_y(self, y: Any, rows: int) -> Matrix:
        ends = self.two_columns(y, rows, "lower and upper")
        if ends is None:
            return super().read_y(y, rows)
        if (is_bad := ~(ends[:, 0] <= ends[:, 1]) | (ends[:, 0] == np.inf) | (ends[:, 1] == -np.inf)).any():
            row = is_bad.argmax()
            raise ValueError(f"Row {row} of y is not an interval: {ends[row]}. An open end is -inf or inf.")
        return ends


def _ends(y: Matrix) -> tuple[Vector, Vector]:
    return (y, y) if y.ndim == 1 else (y[:, 0], y[:, 1])
