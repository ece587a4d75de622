"""The derivative of a sum over the entries of K by log γ, for the kernels exp(−γ·distance)."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import xlogy

from qpsvr._numerics.arrays import Matrix, Points, Vector, dense, rows_of
from qpsvr._numerics.jit import compiled, summing
from qpsvr._numerics.threads import map_in_order, pieces
from qpsvr.core.kernels import DISTANCE_POWER, Kernel

_TILE_ENTRIES = 2**17


def by_log_gamma(kernel: Kernel, X: Points, left: Matrix, right: Matrix) -> Vector:
    """Of Σ (leftᵀright)ᵢⱼ k(xᵢ, xⱼ). It has one value for each γ of the kernel."""
    gamma: Any = vars(kernel)["gamma"]
    rows, columns = np.flatnonzero(left.any(axis=0)), np.flatnonzero(right.any(axis=0))
    B, right = rows_of(X, columns), right[:, columns]
    by_feature = np.ascontiguousarray(dense(B).T) if np.ndim(gamma) else None

    def of_band(band: slice) -> Any:
        A, weights = rows_of(X, rows[band]), left[:, rows[band]].T @ right
        K = kernel.tile(A, B)
        if by_feature is None:  # γ·∂K/∂γ is K log K.
            return np.vdot(weights, xlogy(K, K))
        distances = np.zeros(len(by_feature))
        _add_distances(distances, dense(A), by_feature, weights * K, DISTANCE_POWER[type(kernel)] == 2)
        return -distances * gamma

    bands = pieces(len(rows), _TILE_ENTRIES // len(columns)) if len(columns) else []
    return sum(map_in_order(of_band, bands, batch=16), np.zeros(np.size(gamma)))


@compiled
def _add_distances(totals: Vector, A: Matrix, by_feature: Matrix, weights: Matrix, squared: bool) -> None:
    """Add Σ weights[i, j]·|A[i, k] − by_feature[k, j]| to totals[k], or the same with squares."""
    for k in range(len(totals)):
        for i in range(len(A)):
            totals[k] += _weighted_distance(A[i, k], by_feature[k], weights[i], squared)


@summing
def _weighted_distance(x: float, values: Vector, weights: Vector, squared: bool) -> float:
    total = 0.0
    for j in range(len(values)):
        distance = abs(x - values[j])
        total += weights[j] * distance * (distance if squared else 1.0)
    return total
