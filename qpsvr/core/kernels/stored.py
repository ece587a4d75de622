"""Operators that hold all of K: to avoid computing it again, or to check the compiled code."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from qpsvr._numerics.arrays import EPS, Floats, Index, Matrix, Points, Vector, frozen
from qpsvr._numerics.costs import LOOKUP_COST
from qpsvr._numerics.threads import for_each, map_in_order, pieces

from .base import Kernel
from .matrix import KernelMatrix
from .symmetry import symmetrise


@dataclass(frozen=True, eq=False)
class StoredMatrix(KernelMatrix):
    #: Read-only.
    matrix: Matrix = field(kw_only=True)

    @classmethod
    def of_all(cls, K: KernelMatrix) -> Self:
        """Compute every entry of K, and keep them."""
        matrix = frozen(cls._compute(K, np.arange(len(K.diagonal))))
        return cls(K.kernel, K.points, matrix.diagonal(), K.entry_bounds, matrix=matrix)

    @staticmethod
    def _compute(K: KernelMatrix, rows: Index) -> Matrix:
        if K.kernel.known_semidefinite:
            K.fill(matrix := np.empty((len(rows), len(rows))), rows, rows)
        else:
            symmetrise(matrix := K.block(rows, rows))
        return matrix

    @property
    def entry_cost(self) -> float:
        return LOOKUP_COST

    def cost(self, dtype: Any) -> float:
        return LOOKUP_COST

    @property
    def computes_from_points(self) -> bool:
        return False

    @property
    def thread_safe(self) -> bool:
        return True

    def tile(self, rows: Index, columns: Index) -> Matrix:
        return self.matrix[np.ix_(rows, columns)]

    def block(self, rows: Index, columns: Index) -> Matrix:
        self.fill(out := np.empty((len(rows), len(columns))), rows, columns)
        return out

    def fill(self, out: Floats, rows: Index, columns: Index) -> None:
        def fill(band: slice) -> None:
            out[band, : len(columns)] = self.tile(rows[band], columns)

        for_each(fill, self._bands(len(rows)))

    def times(self, columns: Index, coef: Floats, rows: Index | None = None) -> Vector:
        if self.is_linear:  # Going through w = Σβx keeps digits that the entries of K have lost.
            return super().times(columns, coef, rows)
        # K is symmetric, and its rows are quicker to read than its columns.
        parts = map_in_order(
            lambda band: coef[band] @ self.matrix[columns[band]], self._bands(len(coef)), batch=64
        )
        product = sum(parts, np.zeros(len(self.diagonal)))
        return product if rows is None else product[rows]

    def _product(self, beta: Floats) -> Vector:
        return self.times(support := np.flatnonzero(beta), beta[support])

    def careful_times(self, columns: Index, coef: Vector, rows: Index) -> tuple[Vector, Vector]:
        tiles = ((band, self.tile(rows[band], columns)) for band in self._bands(len(rows)))
        return self._exact_sums(tiles, coef, self.sizes[rows], self.sizes[columns])

    def _exact_sums(
        self, tiles: Iterable[tuple[slice, Matrix]], coef: Vector, size_a: Vector, size_b: Vector
    ) -> tuple[Vector, Vector]:
        """The sums, and the error that the entries' own rounding leaves in them."""
        sums, errors = np.empty((2, len(size_a)))
        for band, tile in tiles:
            sums[band] = [math.fsum(terms) for terms in (tile * coef).tolist()]
            errors[band] = np.linalg.norm(self.kernel.error_scale(tile, size_a[band], size_b) * coef, axis=1)
        return sums, EPS * self.kernel.roundings(self.points) * errors

    def _bands(self, rows: int) -> list[slice]:
        return pieces(rows, 2**17 // len(self.matrix))


@dataclass(frozen=True, eq=False)
class PlainMatrix(StoredMatrix):
    """K by the kernel's plain formula. It shares no compiled code with the fast solvers."""

    @staticmethod
    def _compute(K: KernelMatrix, rows: Index) -> Matrix:
        matrix = np.empty((len(rows), len(rows)))
        for band, tile in _plain_tiles(K.kernel, K.points, K.kernel.anchors(K.points, rows)):
            matrix[band] = tile
        return matrix

    def careful_sums(
        self, A: Points, B: Points, coef: Vector, size_a: Vector, size_b: Vector
    ) -> tuple[Vector, Vector]:
        return self._exact_sums(_plain_tiles(self.kernel, A, B), coef, size_a, size_b)


def _plain_tiles(kernel: Kernel, A: Points, B: Points) -> Iterator[tuple[slice, Matrix]]:
    for band in pieces(A.shape[0], 256):
        with np.errstate(over="ignore"):  # A distance may be infinite, and its entry is then 0.
            tile = kernel.plain_tile(A[band], B)
        yield band, tile
