"""A kernel that is semidefinite in every direction, for one that is so only beside a trend.

−‖x − z‖ is semidefinite only where Σa = 0, and a thin-plate spline only where Σa = 0 and Σax = 0. In general
that is Pᵀa = 0, where the columns of P are the trend's functions at the points.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr

from qpsvr._numerics.arrays import Index, Matrix, Points, Vector
from qpsvr._numerics.costs import RECENTRING_COST

from .base import Kernel
from .matrix import KernelMatrix


@dataclass(frozen=True, eq=False)
class Recentred(Kernel):
    """K − LK₀ᵀ − K₀Lᵀ + LMLᵀ, whose points are row numbers. It has the same aᵀKa wherever Pᵀa = 0.

    For a constant trend it is k(x, z) − k(x, x₀) − k(x₀, z) plus a constant.
    """

    original: KernelMatrix
    #: One row x₀ for each function of the trend, and K₀, which is their columns of K.
    origins: Index
    to_origins: Matrix
    #: The same trend, in functions that are each 1 at one origin and 0 at the others.
    L: Matrix
    M: Matrix

    @classmethod
    def operator(cls, original: KernelMatrix, rows: Index, trend: Matrix) -> KernelMatrix:
        """The origins are among these rows. One that lies near the others keeps the entries small."""
        sample = rows[:: -(-len(rows) // 64)]
        central = sample[
            np.argmin(original.diagonal[sample] - 2 * original.block(sample, sample).mean(axis=1))
        ]
        order = qr(trend[rows].T * (1 + (rows == central)), mode="r", pivoting=True)[1]
        origins, everything = rows[order[: trend.shape[1]]], np.arange(len(original.diagonal))
        to_origins, L = original.block(everything, origins), np.linalg.solve(trend[origins].T, trend.T).T
        distances = original.diagonal + ((L @ to_origins[origins] - 2 * to_origins) * L).sum(axis=1)
        # Without this, the origins' own rows would be 0, and so would their pivots.
        spare = max(float(distances[rows].mean()), 0.0)
        kernel = cls(original, origins, to_origins, L, to_origins[origins] + spare * np.eye(len(origins)))
        return KernelMatrix(
            kernel, everything[:, None], np.maximum(distances, 0) + spare * (L * L).sum(axis=1)
        )

    @property
    def thread_safe(self) -> bool:  # type: ignore[override]
        return self.original.thread_safe

    def tile(self, A: Points, B: Points) -> Matrix:
        rows, columns = A[:, 0], B[:, 0]
        entries = self.original.tile(rows, columns) - self.to_origins[rows] @ self.L[columns].T
        return np.asarray(entries - self.L[rows] @ self.trends(columns).T)

    def trends(self, rows: Index | slice) -> Matrix:
        """How much of each column of L is taken off the function of each of these rows."""
        return np.asarray(self.to_origins[rows] - self.L[rows] @ self.M)

    def as_stated(self, coef: Vector) -> tuple[Vector, Vector]:
        """The coefficients of the original kernel, and the values of a trend, that give the same function."""
        stated = coef.copy()
        stated[self.origins] -= coef @ self.L
        return stated, -self.L @ (coef @ self.trends(slice(None)))

    def entry_cost(self, X: Points) -> float:
        return self.original.entry_cost + RECENTRING_COST
