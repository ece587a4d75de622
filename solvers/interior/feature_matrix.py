"""Φ, the centred features of the training rows, a piece at a time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Index, Matrix, Points, Vector, is_sparse
from qpsvr._numerics.cholesky import Cholesky, weighted_square
from qpsvr._numerics.orthogonal import principal_axes, triangle
from qpsvr._numerics.threads import check, for_each, map_in_order, pieces
from qpsvr.core.kernels.features import Monomials

#: Entries in a piece, and pieces whose results are held at once.
_PIECE, _BATCH = 2**19, 8
#: A pivot this small against its column keeps only four digits.
_LEAST_PIVOT = 1e-6


class FeatureMatrix:
    """The pieces are kept where they fit in ``memory``, unless the input is sparse.

    If some columns are nearly dependent, such as a year and its square, the axes are rotated to make them
    orthogonal. That leaves ‖w‖ as it is, and makes the columns merely unequal in size, which does not harm a
    Cholesky factorisation. It also leaves no more columns than there are rows.
    """

    def __init__(self, features: Monomials, X: Points, centred: bool, memory: float) -> None:
        self._features, self._X, rows = features, X, X.shape[0]
        self.centre = features.mean(X) if centred else np.zeros(features.size)
        self._rows = pieces(
            rows, max(_PIECE // features.size, min(features.size, 1024)), even=rows * features.size > _PIECE
        )
        self._kept: list[Matrix] = []
        if not is_sparse(X) and 16 * rows * features.size <= memory:
            self._kept = list(map_in_order(self._piece, range(len(self._rows)), batch=_BATCH))
        self._turn = self._orthogonal_axes() if rows <= features.size or self._nearly_dependent() else None
        self.size = features.size if self._turn is None else self._turn.shape[1]
        #: What is still to be applied to each piece.
        self._pending_turn = None if self._kept else self._turn
        for number, piece in enumerate(self._kept):
            check()
            self._kept[number] = _times(piece, self._turn)
        #: The mean of ‖φ‖² over the rows.
        self.mean_square = float(self._sum(lambda piece, _: np.vdot(piece, piece))) / rows

    def original(self, w: Vector) -> Vector:
        """w on the features' own axes."""
        return w if self._turn is None else self._turn @ w

    def times(self, w: Vector) -> Vector:
        w = w if self._pending_turn is None else self._pending_turn @ w
        product = np.empty(self._rows[-1].stop)
        for_each(lambda k: np.matmul(self._piece(k), w, out=product[self._rows[k]]), range(len(self._rows)))
        return product

    def transposed_times(self, beta: Vector) -> Vector:
        return _times(self._sum(lambda piece, rows: beta[rows] @ piece), self._pending_turn)

    def weighted_factor(
        self, weights: Vector, more_columns: Matrix, diagonal: Vector, is_refined: bool
    ) -> Cholesky:
        """A Cholesky factor of Aᵀ diag(weights) A + diag(diagonal), where A = [Φ, more_columns].

        If its solves will be refined, any factor will do.
        """

        def scaled(piece: Matrix, rows: slice) -> Matrix:
            block = np.empty((len(piece), len(diagonal)))
            roots = np.sqrt(weights[rows, None])
            np.multiply(_times(piece, self._pending_turn), roots, out=block[:, : self.size])
            np.multiply(more_columns[rows], roots, out=block[:, self.size :])
            return block

        def square(piece: Matrix, rows: slice) -> Matrix:
            return weighted_square(_times(piece, self._pending_turn), more_columns[rows], weights[rows])

        if L := Cholesky.of_square(self._sum(square), diagonal, 0 if is_refined else _LEAST_PIVOT, check):
            return L
        # A few rows outweigh the rest so far that the square has lost the others. A QR never forms it.
        blocks = (scaled(self._piece(number), rows) for number, rows in enumerate(self._rows))
        return Cholesky.from_triangle(self._triangle(np.diag(np.sqrt(diagonal)), blocks))

    def rows(self, positions: Index) -> Matrix:
        return _times(self._features(self._X[positions]) - self.centre, self._turn)

    def _piece(self, number: int) -> Matrix:
        check()
        if self._kept:
            return self._kept[number]
        return np.subtract(self._features(self._X[self._rows[number]]), self.centre, order="C")

    def _sum(self, term: Callable[[Matrix, slice], Any]) -> Matrix:
        if len(self._rows) == 1:
            return np.asarray(term(self._piece(0), self._rows[0]))
        terms = map_in_order(
            lambda k: term(self._piece(k), self._rows[k]), range(len(self._rows)), batch=_BATCH
        )
        return np.asarray(reduce(operator.iadd, terms))

    def _nearly_dependent(self) -> bool:
        """Whether some column is within a thousandth of its length of being a mix of the others."""
        square = self._sum(lambda piece, _: _square(piece))
        lengths = square.diagonal()
        square[np.diag_indices_from(square)] = np.where(lengths > 0, lengths * (1 - 1e-6), 1.0)
        return Cholesky.of(square) is None

    def _orthogonal_axes(self) -> Matrix:
        """Forming ΦᵀΦ would lose the small ones, so they come from Φ itself or from its QR."""
        size, blocks = self._features.size, map(self._piece, range(len(self._rows)))
        is_wide = self._X.shape[0] <= size
        reduced = np.vstack(list(blocks)) if is_wide else self._triangle(np.empty((0, size)), blocks)
        return principal_axes(reduced, check)

    def _triangle(self, first: Matrix, blocks: Iterable[Matrix]) -> Matrix:
        """The R of a QR factorisation of all these rows."""
        for block in blocks:
            first = triangle(np.vstack([block, first]), check)
        return first


def _square(matrix: Matrix) -> Matrix:
    return matrix.T @ matrix


def _times(matrix: Matrix, turn: Matrix | None) -> Matrix:
    return matrix if turn is None else matrix @ turn
