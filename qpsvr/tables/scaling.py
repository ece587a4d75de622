"""Standardising, as a value that can be stored. A few wild values, such as 9999, do not set the scale."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from qpsvr._numerics.arrays import Matrix, Points, Vector, dense, is_sparse
from qpsvr.core.validation import as_points

from .wild import clipped, feature_limits, is_outside, target_limits

#: A small table of counts keeps weights of up to the root of this times their median.
_FEWEST_ROWS = 400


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
        limits = feature_limits(X, y, weights)
        if is_sparse(X):
            mean = np.zeros(X.shape[1])
            deviation = MaxAbsScaler().fit(clipped(X, limits)[weights > 0]).max_abs_
        else:
            mean, deviation = ordinary_moments(X, weights, limits)
        x_centre = np.where(exempt | (not centre), 0.0, mean)
        x_scale = np.where(exempt | (deviation == 0), 1.0, deviation)
        x_limits = limits if np.isfinite(limits).any() else None
        if y is None:
            return cls(x_centre, x_scale, x_limits=x_limits)
        [mean], [deviation] = ordinary_moments(y[:, None], weights, target_limits(X, y, weights))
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


def capped(weights: Vector) -> Vector:
    """At max(√n, 20) times their median, so that one heavy row cannot decide a scale or a score alone."""
    counted = weights[weights > 0]
    return np.minimum(weights, math.sqrt(max(len(counted), _FEWEST_ROWS)) * float(np.median(counted)))


def ordinary_moments(X: Matrix, weights: Vector, limits: Matrix) -> tuple[Vector, Vector]:
    """The mean and the standard deviation of each column, over its values within the limits."""
    X = np.where(is_outside(X, limits), np.nan, X)[weights > 0]
    # A power of two keeps the squares in range. Measured from one of them, equal values vary by exactly 0.
    unit, origin = np.ldexp(0.5, np.frexp(np.nanmax(np.abs(X), axis=0))[1]), np.nanmin(X, axis=0)
    scaler = StandardScaler().fit(X / unit - origin / unit, sample_weight=capped(weights)[weights > 0])
    return origin + unit * scaler.mean_, unit * np.sqrt(np.maximum(scaler.var_, 0))
