"""SVR for targets that are only known to lie between two ends, of which one may be infinite.

    min ½‖f‖² + C Σ [(lowerᵢ − ε − f(xᵢ) − b)₊ + (f(xᵢ) + b − upperᵢ − ε)₊]

After Shivaswamy, Chu and Jansche (2007), "A support vector approach to censored targets". Here ε also widens
every interval. R's survivalsvm has no ε in its version of this model, so set ``epsilon=0`` to compare.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.optimize import brentq
from sklearn.utils.validation import check_array

from qpsvr import Formulation, Function
from qpsvr._numerics.arrays import Matrix, Points, Vector
from qpsvr.core.program import Expression
from qpsvr.core.validation import as_vector, as_weights
from qpsvr.declarations import R2, Score

from .base import Formulated, TubeVariant


@dataclass(eq=False, repr=False, kw_only=True)
class IntervalSVR(TubeVariant):
    """SVR for interval targets: y has the columns lower and upper, or one column of exact values.

    A time that is censored at t is (t, inf). y may also be scikit-survival's structured array of an event
    indicator and a time.
    """

    target_kind = "ends"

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

    def describe_score(self, y: Any) -> Score:
        return R2 if np.asarray(y).ndim == 1 and not _is_structured(y) else Score("r2_outside_intervals")

    def read_y(self, y: Any, rows: int) -> Matrix:
        if _is_structured(y):
            return _censored(y, rows)
        if not self.has_two_columns(y, rows, "lower and upper"):
            return super().read_y(y, rows)
        ends: Matrix = check_array(y, dtype=np.float64, ensure_all_finite=False, input_name="y")
        if list(getattr(y, "columns", ())) != ["lower", "upper"] and _could_be_events(ends):
            raise ValueError(
                "y could be events and times, or lower and upper ends. Give events and times as "
                "np.rec.fromarrays([event.astype(bool), time]), and ends as a DataFrame with the columns "
                '"lower" and "upper".'
            )
        if (is_bad := ~(ends[:, 0] <= ends[:, 1]) | (ends[:, 0] == np.inf) | (ends[:, 1] == -np.inf)).any():
            row = is_bad.argmax()
            raise ValueError(f"Row {row} of y is not an interval: {ends[row]}. An open end is -inf or inf.")
        return ends


def _ends(y: Matrix) -> tuple[Vector, Vector]:
    return (y, y) if y.ndim == 1 else (y[:, 0], y[:, 1])


def _is_structured(y: Any) -> bool:
    return bool(getattr(getattr(y, "dtype", None), "names", None))


def _censored(y: Any, rows: int) -> Matrix:
    """A time without its event is a lower end."""
    fields = sorted((y[name] for name in y.dtype.names), key=lambda field: field.dtype != bool)
    if [field.dtype == bool for field in fields] != [True, False]:
        raise ValueError(f"A structured y needs a boolean event and a time, but has the fields {y.dtype}.")
    times = as_vector(fields[1], "The time in y", rows)
    return np.column_stack([times, np.where(fields[0], times, np.inf)])


def _could_be_events(pair: Matrix) -> bool:
    """Whether one column looks like the codes of events, and the other varies on its own.

    Codes are 0, 1 and 2. So are single digits, if the other column has far more values, or far larger ones.
    """
    if not (np.isfinite(pair).all() and np.ptp(pair[:, 1] - pair[:, 0])):
        return False
    counts = np.array([len(np.unique(column)) for column in pair.T])
    is_dwarfed = (2 * counts < counts[::-1]) | (2 * pair.max(axis=0) < np.median(pair, axis=0)[::-1])
    are_few = np.isin(pair, range(-9, 10)).all(axis=0) & is_dwarfed
    return bool(np.isin(pair, (0, 1, 2)).all(axis=0).sum() == 1 or are_few.any())
