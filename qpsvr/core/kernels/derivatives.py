"""Values and derivatives of f as the points of one kernel, so that everything else treats them alike.

∂f(x)/∂xⱼ = w·∂φ(x)/∂xⱼ is linear in w, as f(x) is. So the Gram matrix of such functionals holds derivatives
of k(x, z), and the optimal f is a sum of them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Floats, Index, Mask, Matrix, Points, Vector, as_run, block_index, dense
from qpsvr._numerics.costs import COMBINING_COST
from qpsvr._numerics.threads import pieces

from .base import Derivative, Kernel
from .features import Monomials

#: The highest derivative.
MOST_ORDER = 2


@dataclass(frozen=True, eq=False)
class Functionals:
    """For each point, the value of f there or one of its derivatives. It is indexed by row, as X is."""

    points: Points
    #: For each point, the place of its derivative among ``derivatives``.
    codes: Index
    derivatives: tuple[Derivative, ...]
    ndim = 2

    @classmethod
    def of(cls, points: Points, derivative: Derivative = ()) -> Functionals:
        if isinstance(points, Functionals):
            return points
        return cls(points, np.zeros(points.shape[0], dtype=np.intp), (derivative,))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.points.shape[1]

    def __getitem__(self, rows: Index | slice) -> Functionals:
        return Functionals(self.points[rows], self.codes[rows], self.derivatives)

    @property
    def is_value(self) -> Mask:
        return np.array([not derivative for derivative in self.derivatives])[self.codes]

    @cached_property
    def kinds(self) -> list[tuple[Derivative, Index | slice, Points]]:
        """Each derivative that occurs, its rows, and their points."""
        present = np.flatnonzero(np.bincount(self.codes))
        if len(present) == 1:
            return [(self.derivatives[present[0]], slice(None), self.points)]
        groups = (as_run(np.flatnonzero(self.codes == code)) for code in present)
        return [
            (self.derivatives[code], rows, self.points[rows])
            for code, rows in zip(present, groups, strict=True)
        ]

    def features(self, features: Monomials) -> Matrix:
        """A row for each functional, whose product with w is its value."""
        Phi = np.empty((self.shape[0], features.size))
        for derivative, rows, points in self.kinds:
            Phi[rows] = features.derivative(dense(points), derivative)
        return Phi


@dataclass(frozen=True)
class Differentiated(Kernel):
    """``kernel`` between ``Functionals``. Plain points stand for the values there."""

    kernel: Kernel

    def _blocks(
        self, A: Points, B: Points
    ) -> Iterator[tuple[Any, Any, Points, Points, Derivative, Derivative]]:
        for by_a, rows, a in Functionals.of(A).kinds:
            for by_b, columns, b in Functionals.of(B).kinds:
                yield rows, columns, a, b, by_a, by_b

    def _assembled(self, A: Points, B: Points, of_values: Any) -> Matrix:
        tile = np.empty((A.shape[0], B.shape[0]))
        for rows, columns, a, b, by_a, by_b in self._blocks(A, B):
            block = (
                self.kernel.derivative_tile(dense(a), dense(b), by_a, by_b)
                if by_a or by_b
                else of_values(a, b)
            )
            if block.shape == tile.shape:
                return np.asarray(block)
            tile[block_index(rows, columns)] = block
        return tile

    def tile(self, A: Points, B: Points) -> Matrix:
        return self._assembled(A, B, self.kernel.tile)

    def plain_tile(self, A: Points, B: Points) -> Matrix:
        return self._assembled(A, B, self.kernel.plain_tile)

    def tile_sums(self, A: Points, B: Points, coef: Floats) -> Vector:
        sums = np.zeros(A.shape[0])
        for rows, columns, a, b, by_a, by_b in self._blocks(A, B):
            if by_a or by_b:
                sums[rows] += self.kernel.derivative_tile(dense(a), dense(b), by_a, by_b) @ coef[columns]
            else:
                sums[rows] += self.kernel.tile_sums(a, b, coef[columns])
        return sums

    def diagonal(self, X: Points) -> Vector:
        diagonal = np.empty(X.shape[0])
        for by, rows, points in Functionals.of(X).kinds:
            bands = (dense(points[band]) for band in pieces(points.shape[0], 64))
            tiles = (self.kernel.derivative_tile(band, band, by, by).diagonal() for band in bands)
            diagonal[rows] = np.concatenate(list(tiles)) if by else self.kernel.diagonal(points)
        return diagonal

    def read(self, X: Any, name: str = "X") -> Points:
        return self.kernel.read(X, name)

    @property
    def thread_safe(self) -> bool:  # type: ignore[override]
        return self.kernel.thread_safe

    @property
    def coarsest_rounding(self) -> float:  # type: ignore[override]
        return self.kernel.coarsest_rounding

    @property
    def known_semidefinite(self) -> bool:
        return self.kernel.known_semidefinite

    def entry_cost(self, X: Points) -> float:
        X = Functionals.of(X)
        return self.kernel.entry_cost(X.points) + 8 * COMBINING_COST * float(1 - X.is_value.mean())

    def roundings(self, X: Points) -> float:
        return 2 * self.kernel.roundings(Functionals.of(X).points)

    def error_scale(self, tile: Matrix, size_a: Vector, size_b: Vector) -> Matrix:
        return np.outer(size_a, size_b)
