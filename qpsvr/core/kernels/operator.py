"""The kernel matrix of a set of points, addressed by row number.

Solvers and certificates meet K only through this interface. Nothing can change an operator's matrix. It
works in the precision of the array that it fills or multiplies, which for a certificate is always float64.
``KernelOperator`` computes each entry when it is asked for, and ``stored`` has two that hold all of K.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from qpsvr._numerics.arrays import Floats, Index, Matrix, Points, Vector, rows_of
from qpsvr._numerics.costs import RECENTRING_COST, ROWS_FOR_FLOAT32, ROWS_FOR_SYMMETRY

from .base import Kernel
from .tiles import (
    careful_sums,
    fill_kernel_rows,
    fill_kernel_square,
    kernel_matrix,
    kernel_sums,
    symmetric_sums,
)


@dataclass
class _LastProduct:
    beta: Floats
    product: Vector
    #: Σ|Δβᵢ|‖φᵢ‖ over the changes since the last whole product.
    travelled: float = 0.0


@dataclass(frozen=True, eq=False)
class KernelOperator:
    kernel: Kernel
    #: As ``Kernel.indexed`` gives them.
    points: Points
    #: Kᵢᵢ.
    diagonal: Vector
    #: ``sizes``, where the diagonal does not bound the other entries.
    entry_bounds: Vector | None = None
    #: See ``remembering``.
    last_product: _LastProduct | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, kernel: Kernel, X: Points, diagonal: Vector) -> KernelOperator:
        return cls(kernel, kernel.indexed(X), diagonal)

    @cached_property
    def sizes(self) -> Vector:
        """‖φᵢ‖, or what stands for it in |Kᵢⱼ| ≤ ‖φᵢ‖‖φⱼ‖."""
        return np.sqrt(np.abs(self.diagonal)) if self.entry_bounds is None else self.entry_bounds

    @cached_property
    def largest_size(self) -> float:
        return float(self.sizes.max())

    @cached_property
    def entry_cost(self) -> float:
        return self.kernel.entry_cost(self.points)

    @property
    def is_fused(self) -> bool:
        return self.kernel.is_fused(self.points)

    @property
    def thread_safe(self) -> bool:
        return self.kernel.thread_safe

    @cached_property
    def is_linear(self) -> bool:
        return self.kernel.is_linear(self.points.shape[1])

    @property
    def computes_from_points(self) -> bool:
        """Whether a product computes its entries, and needs only the points of its rows and columns."""
        return not self.is_linear and type(self.kernel).anchors is Kernel.anchors

    def tile(self, rows: Index, columns: Index) -> Matrix:
        """``block`` of a modest size, on the calling thread."""
        return self.kernel.tile(rows_of(self.points, rows), self._anchors(columns))

    def block(self, rows: Index, columns: Index) -> Matrix:
        """K[rows, columns]."""
        return kernel_matrix(self.kernel, rows_of(self.points, rows), self._anchors(columns))

    def fill_rows(self, out: Floats, rows: Index, columns: Index) -> None:
        """Write K[rows, columns] into the corner of a C-ordered array."""
        fill_kernel_rows(self.kernel, rows_of(self.points, rows), self._anchors(columns), out)

    def fill_square(self, out: Floats, rows: Index) -> None:
        """Write K[rows, rows] into the corner of a C-ordered array."""
        fill_kernel_square(self.kernel, rows_of(self.points, rows), self._anchors(rows), out)

    def times(self, columns: Index, coef: Floats, rows: Index | None = None) -> Vector:
        """K[rows, columns] @ coef. The default is all the rows."""
        points = self.points if rows is None else rows_of(self.points, rows)
        return kernel_sums(self.kernel, points, self._anchors(columns), coef)

    def __matmul__(self, beta: Floats) -> Vector:
        """Kβ."""
        last = self.last_product
        if last is None or beta.dtype != np.float64:
            return self._product(beta)
        change = beta - last.beta
        moved, support = np.flatnonzero(change), np.count_nonzero(beta)
        size = float(np.abs(beta) @ self.sizes)
        # Each addition rounds too, so there may be at most eight.
        travelled = last.travelled + float(np.abs(change) @ self.sizes) + bool(len(moved)) * size / 32
        if not (travelled <= size / 4 and len(moved) < support * (1 - support / len(beta) / 2)):
            last.beta, last.product, last.travelled = beta.copy(), self._product(beta), 0.0
        elif len(moved):
            product = last.product + self.times(moved, change[moved])
            last.beta, last.product, last.travelled = beta.copy(), product, travelled
        return last.product.copy()

    def remembering(self) -> Self:
        """A copy for one solve. After a small change to β it adds K·Δβ to its own last product.

        Small means a quarter of β in all, so that the error stays within what a fresh product is allowed.
        """
        if len(self.diagonal) <= ROWS_FOR_FLOAT32 or self.is_linear:
            return self
        return replace(self, last_product=_LastProduct(*np.zeros((2, len(self.diagonal)))))

    def _product(self, beta: Floats) -> Vector:
        """Among the rows where β is not 0, symmetry saves half the entries."""
        support, others = np.flatnonzero(beta), np.flatnonzero(beta == 0)
        coef, product = beta[support], np.empty(len(beta))
        # A kernel that had to be tested may be symmetric only up to its rounding.
        if len(support) < ROWS_FOR_SYMMETRY or self.is_linear or not self.kernel.known_semidefinite:
            return self.times(support, coef)
        product[support] = symmetric_sums(
            self.kernel, rows_of(self.points, support), self._anchors(support), coef
        )
        if len(others):
            product[others] = self.times(support, coef, others)
        return product

    def careful_times(self, columns: Index, coef: Vector, rows: Index) -> tuple[Vector, Vector]:
        """``times`` by compensated summation, and the error that is left in each row."""
        sizes = self.sizes[rows], self.sizes[columns]
        return self.careful_sums(rows_of(self.points, rows), self._anchors(columns), coef, *sizes)

    def careful_sums(
        self, A: Points, B: Points, coef: Vector, size_a: Vector, size_b: Vector
    ) -> tuple[Vector, Vector]:
        """``careful_times`` between any points A and anchors B, whose ‖φ‖ are given."""
        return careful_sums(self.kernel, A, B, coef, size_a, size_b)

    def as_stated(self, rows: Index, coef: Vector) -> tuple[Index, Vector, float]:
        """The rows, coefficients and constant that give Σ coefⱼK[·, rowsⱼ] in the kernel that was stated."""
        if not isinstance(kernel := self.kernel, Recentred):
            return rows, coef, 0.0
        constant = float((kernel.constant - kernel.to_origin[rows]) @ coef)
        return np.append(rows, kernel.origin), np.append(coef, -coef.sum()), constant

    def _anchors(self, rows: Index) -> Points:
        return self.kernel.anchors(self.points, rows)


@dataclass(frozen=True, eq=False)
class Recentred(Kernel):
    """k(x, z) − k(x, x₀) − k(x₀, z) + ``constant``, whose points are row numbers of ``original``.

    It has the same βᵀKβ as k wherever Σβ = 0. If k is semidefinite only there, this one is so everywhere,
    as the factorisations in the solvers need.
    """

    original: KernelOperator
    #: The row of x₀, and k(x, x₀) for every row.
    origin: int
    to_origin: Vector
    constant: float

    @classmethod
    def operator(cls, original: KernelOperator, rows: Index) -> KernelOperator:
        """Centred on one of these rows that lies near the others, which keeps the entries small."""
        sample = rows[:: -(-len(rows) // 64)]
        origin = sample[
            np.argmin(original.diagonal[sample] - 2 * original.block(sample, sample).mean(axis=1))
        ]
        everything = np.arange(len(original.diagonal))
        to_origin = original.block(everything, np.array([origin]))[:, 0]
        distances = original.diagonal - 2 * to_origin + to_origin[origin]
        # With k(x₀, x₀) alone as the constant, the row of x₀ would be 0, and so would its pivot.
        spare = max(float(distances[rows].mean()), 0.0)
        kernel = cls(original, int(origin), to_origin, to_origin[origin] + spare)
        return KernelOperator(kernel, everything[:, None], np.maximum(distances, 0) + spare)

    @property
    def thread_safe(self) -> bool:  # type: ignore[override]
        return self.original.thread_safe

    def tile(self, A: Points, B: Points) -> Matrix:
        rows, columns = A[:, 0], B[:, 0]
        entries = self.original.tile(rows, columns)
        return np.asarray(entries - self.to_origin[rows, None] - (self.to_origin[columns] - self.constant))

    def entry_cost(self, X: Points) -> float:
        return self.original.entry_cost + RECENTRING_COST
