"""Standardising, as a value that can be stored. A few wild values, such as 9999, do not set the scale."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from qpsvr.core.arrays import Mask, Matrix, Points, Vector, as_points, dense, is_sparse

#: Wild values are at most this share of a column's weight, not counting the rows at its median.
_FEW = 1 / 8
#: They lie this many of the others' deviations from the median, and so multiply the variance by this much.
_APART, _INFLATION = 10, 4


@dataclass(frozen=True, eq=False)
class Scaling:
    """x is clipped to ``x_limits``, and becomes (x − x_centre) / x_scale. y is scaled, and not clipped."""

    x_centre: Vector
    x_scale: Vector
    y_centre: float = 0.0
    y_scale: float = 1.0
    #: The least and the largest value of each feature, or ``None`` if none has wild values.
    x_limits: Matrix | None = None

    @classmethod
    def of(cls, X: Points, y: Vector | None, weights: Vector, *, centre: bool, exempt: Any) -> Scaling:
        """To mean 0 and variance 1 over the values that are not wild, with each row counted by its weight.

        ``exempt`` columns stay as they are, and so does a target of ``None``. A sparse X is only divided by
        each column's largest size: centring would fill it, and a rare feature has a tiny deviation.
        """
        limits = ordinary_limits(X, weights)
        if is_sparse(X):
            mean, deviation = (
                np.zeros(X.shape[1]),
                MaxAbsScaler().fit(clipped(X, limits)[weights > 0]).max_abs_,
            )
        else:
            mean, deviation = ordinary_moments(X, weights, limits)
        x_centre, x_scale = (
            np.where(exempt | (not centre), 0.0, mean),
            np.where(exempt | (deviation == 0), 1.0, deviation),
        )
        x_limits = limits if np.isfinite(limits).any() else None
        if y is None:
            return cls(x_centre, x_scale, x_limits=x_limits)
        [mean], [deviation] = ordinary_moments(y[:, None], weights)
        return cls(x_centre, x_scale, float(mean) * centre, float(deviation) or 1.0, x_limits)

    def features(self, X: Any) -> Points:
        X = as_points(X)
        if X.shape[1] != len(self.x_scale):
            raise ValueError(f"X has {X.shape[1]} columns, but the model was fitted on {len(self.x_scale)}.")
        X = X if self.x_limits is None else clipped(X, self.x_limits)
        with np.errstate(over="ignore"):  # The estimator refuses what is not finite.
            if is_sparse(X) and not self.x_centre.any():
                X.data /= self.x_scale[X.indices]
                return X
            return (dense(X) - self.x_centre) / self.x_scale

    def target(self, y: Vector) -> Vector:
        return (y - self.y_centre) / self.y_scale

    def original_units(self, f: Vector) -> Vector:
        return f * self.y_scale + self.y_centre


def ordinary_moments(X: Matrix, weights: Vector, limits: Matrix | None = None) -> tuple[Vector, Vector]:
    """The mean and the standard deviation of each column, without its wild values."""
    low, high = ordinary_limits(X, weights) if limits is None else limits
    X = np.where((low <= X) & (high >= X), X, np.nan)[weights > 0]
    # A power of two keeps the squares in range. Measured from one of them, equal values vary by exactly 0.
    unit, origin = np.ldexp(0.5, np.frexp(np.nanmax(np.abs(X), axis=0))[1]), np.nanmin(X, axis=0)
    scaler = StandardScaler().fit(X / unit - origin / unit, sample_weight=weights[weights > 0])
    return origin + unit * scaler.mean_, unit * np.sqrt(np.maximum(scaler.var_, 0))


def ordinary_limits(X: Points, weights: Vector) -> Matrix:
    """For each column, a limit between the ordinary values and the wild ones, or ∓∞ where there are none."""
    limits, X, weights = np.tile([[-np.inf], [np.inf]], X.shape[1]), X[weights > 0], weights[weights > 0]
    if not is_sparse(X):
        for j, column in enumerate(X.T):
            limits[:, j] = _limits(column, weights)
        return limits
    X = sparse.csc_array(X)
    for j in np.flatnonzero(np.diff(X.indptr) >= 1 / _FEW).tolist():
        stored = slice(X.indptr[j], X.indptr[j + 1])
        limits[:, j] = _limits(X.data[stored], weights[X.indices[stored]], centre=0.0)
    return np.array([np.minimum(limits[0], 0), np.maximum(limits[1], 0)])


def is_wild(values: Vector, weights: Vector) -> Mask:
    [low], [high] = ordinary_limits(values[:, None], weights)
    return np.asarray((values < low) | (values > high))


def clipped(X: Points, limits: Matrix) -> Points:
    if is_sparse(X):
        return sparse.csr_array((np.clip(X.data, *limits[:, X.indices]), X.indices, X.indptr), shape=X.shape)
    return np.clip(X, *limits)


def _limits(values: Vector, weights: Vector, centre: float | None = None) -> tuple[float, float]:
    """A long tail is not wild: its values have no gap between them, and follow the usual scaling."""
    if centre is None:
        centre = float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
    with np.errstate(over="ignore", invalid="ignore"):
        order = np.argsort(distances := np.abs(values - centre))[np.count_nonzero(distances == 0) :]
        if len(order) < 2:
            return -np.inf, np.inf
        sizes, weight = distances[order] / distances[order[len(order) // 2]], np.cumsum(weights[order])
        squares = np.cumsum(weights[order] * sizes**2)
        variances = squares / weight
        # Entry k says whether the values after the k-th nearest are wild.
        is_few, is_apart = weight[:-1] >= (1 - _FEW) * weight[-1], sizes[1:] ** 2 > _APART**2 * variances[:-1]
        cuts = np.flatnonzero(
            is_few & is_apart & (sizes[1:] > 2 * sizes[:-1]) & (variances[-1] > _INFLATION * variances[:-1])
        )
    if not len(cuts):
        return -np.inf, np.inf
    # The limits lie clear of the ordinary values, so that a kernel can still tell the clipped rows from them.
    farthest = distances[order[cuts[0]]]
    ordinary = values[distances <= farthest]
    low, high = ordinary.min() - farthest / 2, ordinary.max() + farthest / 2
    return (low if low > values.min() else -np.inf), (high if high < values.max() else np.inf)
