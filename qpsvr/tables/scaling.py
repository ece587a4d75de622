"""Standardising, as a value that can be stored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from qpsvr.core.arrays import Points, Vector, as_points, dense, is_sparse


@dataclass(frozen=True, eq=False)
class Scaling:
    """x becomes (x − x_centre) / x_scale, and y becomes (y − y_centre) / y_scale."""

    x_centre: Vector
    x_scale: Vector
    y_centre: float = 0.0
    y_scale: float = 1.0

    @classmethod
    def of(cls, X: Points, y: Vector | None, weights: Vector, *, centre: bool, exempt: Any) -> Scaling:
        """To mean 0 and variance 1, with each row counted by its weight.

        ``exempt`` columns stay as they are, and so does a target of ``None``. A sparse X is only divided by
        each column's largest size: centring would fill it, and a rare feature has a tiny deviation.
        """
        X, shares = X[weights > 0], weights[weights > 0] / weights.sum()
        mean, deviation = (np.zeros(X.shape[1]), _largest_sizes(X)) if is_sparse(X) else _moments(X, shares)
        x_centre = np.where(exempt | (not centre), 0.0, mean)
        x_scale = np.where(exempt, 1.0, deviation)
        if y is None:
            return cls(x_centre, x_scale)
        mean, deviation = _moments(y[weights > 0, np.newaxis], shares)
        return cls(x_centre, x_scale, float(mean[0]) if centre else 0.0, float(deviation[0]))

    def features(self, X: Any) -> Points:
        X = as_points(X)
        if X.shape[1] != len(self.x_scale):
            raise ValueError(f"X has {X.shape[1]} columns, but the model was fitted on {len(self.x_scale)}.")
        with np.errstate(over="ignore"):  # The estimator refuses what is not finite.
            if is_sparse(X) and not self.x_centre.any():
                X.data /= self.x_scale[X.indices]
                return X
            return (dense(X) - self.x_centre) / self.x_scale

    def target(self, y: Vector) -> Vector:
        return (y - self.y_centre) / self.y_scale

    def original_units(self, f: Vector) -> Vector:
        return f * self.y_scale + self.y_centre


def _moments(X: Points, shares: Vector) -> tuple[Vector, Vector]:
    """Each column's mean and standard deviation, which is taken as 1 where the column is constant."""
    # A power of two keeps the squares in range, and rounds nothing.
    unit = np.ldexp(0.5, np.frexp(np.abs(X).max(axis=0))[1])
    # Measured from one of them, equal values have a variance of exactly 0.
    shifted = X / unit - X[0] / unit
    mean = shares @ shifted
    deviation = unit * np.sqrt(shares @ (shifted - mean) ** 2)
    return X[0] + unit * mean, np.where(deviation > 0, deviation, 1.0)


def _largest_sizes(X: Points) -> Vector:
    largest = np.zeros(X.shape[1])
    np.maximum.at(largest, X.indices, np.abs(X.data))
    return np.where(largest > 0, largest, 1.0)
