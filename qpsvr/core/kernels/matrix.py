"""The kernel matrix of a set of points, addressed by row number.

It is a ``KernelOperator`` that also has what a certificate needs, which always works in float64.
``KernelMatrix`` computes each entry when it is asked for, and ``stored`` has two that hold all of K.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from qpsvr._numerics.arrays import Floats, Index, Matrix, Points, Vector, frozen, rows_of
from qpsvr._numerics.costs import FLOAT32_SHARE, ROWS_FOR_FLOAT32, ROWS_FOR_SYMMETRY

from .base import Kernel
from .tiles import (
    careful_sums,
    fill_kernel_rows,
    fill_kernel_square,
    kernel_matrix,
    kernel_sums,
    symmetric_sums,
)


@dataclass(frozen=True, eq=False)
class KernelMatrix:
    kernel: Kernel
    #: As ``Kernel.indexed`` gives them.
    points: Points
    #: Kᵢᵢ.
    diagonal: Vector
    #: ``sizes``, where the diagonal does not bound the other entries.
    entry_bounds: Vector | None = None
    #: See ``remembering``.
    remembered: Callable[[Floats], Vector] | None = field(default=None, kw_only=True)

    @classmethod
    def of(cls, kernel: Kernel, X: Points, diagonal: Vector) -> KernelMatrix:
        return cls(kernel, kernel.indexed(X), diagonal)

    @cached_property
    def sizes(self) -> Vector:
        return frozen(np.sqrt(np.abs(self.diagonal)) if self.entry_bounds is None else self.entry_bounds)

    @cached_property
    def entry_cost(self) -> float:
        return self.kernel.entry_cost(self.points)

    def cost(self, dtype: Any) -> float:
        return self.entry_cost * (
            FLOAT32_SHARE if dtype == np.float32 and self.kernel.is_fused(self.points) else 1
        )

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

    def fill(self, out: Floats, rows: Index, columns: Index) -> None:
        fill = fill_kernel_square if rows is columns else fill_kernel_rows
        fill(self.kernel, rows_of(self.points, rows), self._anchors(columns), out)

    def times(self, columns: Index, coef: Floats, rows: Index | None = None) -> Vector:
        points = self.points if rows is None else rows_of(self.points, rows)
        return kernel_sums(self.kernel, points, self._anchors(columns), coef)

    def __matmul__(self, beta: Floats) -> Vector:
        return self.remembered(beta) if self.remembered and beta.dtype == np.float64 else self._product(beta)

    def remembering(self) -> Self:
        """A copy for one solve. After a small change to β it adds K·Δβ to its own last product.

        Small means a quarter of β in all, so that the error stays within what a fresh product is allowed.
        The certificate uses that product, so it is kept where a solver can ask for it but cannot change it.
        """
        last_beta, product = np.zeros((2, len(self.diagonal)))
        travelled = 0.0  # Σ|Δβᵢ|‖φᵢ‖ over the changes since the last whole product.
        is_cheap = len(product) <= ROWS_FOR_FLOAT32 or self.is_linear

        def remembered(beta: Floats) -> Vector:
            nonlocal last_beta, product, travelled
            change = beta - last_beta
            if len(moved := change.nonzero()[0]):
                support, size = np.count_nonzero(beta), float(np.abs(beta) @ self.sizes)
                # Each addition rounds too, so there may be at most eight.
                further = travelled + float(np.abs(change) @ self.sizes) + size / 32
                is_small = further <= size / 4 and len(moved) < support * (1 - support / len(beta) / 2)
                if is_small and not is_cheap:
                    product, travelled = product + self.times(moved, change[moved]), further
                else:
                    product, travelled = self._product(beta), 0.0
                last_beta = beta.astype(np.float64)
            return np.array(product)

        return replace(self, remembered=remembered)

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

    def _anchors(self, rows: Index) -> Points:
        return self.kernel.anchors(self.points, rows)
