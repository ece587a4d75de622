"""Φ, the centred features of the training rows, a piece at a time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from qpsvr.core.arrays import Index, Matrix, Points, Vector, is_sparse
from qpsvr.core.cholesky import cholesky_in_place
from qpsvr.core.features import Monomials
from qpsvr.core.threads import for_each, pieces

#: Entries in a piece, and pieces whose results are held at once.
_PIECE, _BATCH = 2**18, 8


class FeatureMatrix:
    """Where it fits in ``memory`` it is kept and, if need be, turned so that its columns are orthogonal.

    Turning w leaves ‖w‖ as it is. It makes nearly parallel columns, such as a year and its square, merely
    unequal in size, which a Cholesky factorisation does not mind. Sparse input is never kept dense.
    """

    def __init__(self, features: Monomials, X: Points, centred: bool, memory: float) -> None:
        self._features, self._X, rows = features, X, X.shape[0]
        self.centre = features.mean(X) if centred else np.zeros(features.size)
        self._pieces = pieces(rows, max(_PIECE // features.size, min(features.size, 1024)))
        self._kept: list[Matrix] = []
        self._turn: Matrix | None = None
        if not is_sparse(X) and 16 * rows * features.size <= memory:
            self._kept = [self._piece(number) for number in range(len(self._pieces))]
            if rows <= features.size or self._nearly_dependent():
                self._orthogonalise()
        self.size = features.size if self._turn is None else self._turn.shape[1]
        #: The mean of ‖φ‖² over the rows.
        self.mean_square = float(self._sum(lambda piece, _: np.vdot(piece, piece))) / rows

    def _nearly_dependent(self) -> bool:
        """Whether some column is within a thousandth of its length of being a mix of the others."""
        square = self._sum(lambda piece, _: piece.T @ piece)
        square[np.diag_indices_from(square)] *= 1 - 1e-6
        return not cholesky_in_place(square)

    def _orthogonalise(self) -> None:
        triangle = np.empty((0, self._features.size))
        for piece in self._kept:
            triangle = np.linalg.qr(np.vstack([triangle, piece]), mode="r")
        self._turn = np.linalg.svd(triangle, full_matrices=False)[2].T
        for number, piece in enumerate(self._kept):
            self._kept[number] = piece @ self._turn

    def original(self, w: Vector) -> Vector:
        """w for the features as they were before turning."""
        return w if self._turn is None else self._turn @ w

    def times(self, w: Vector) -> Vector:
        return np.concatenate([self._piece(number) @ w for number in range(len(self._pieces))])

    def transposed_times(self, beta: Vector) -> Vector:
        return self._sum(lambda piece, rows: beta[rows] @ piece)

    def weighted_square(self, weights: Vector) -> Matrix:
        """Φᵀ diag(weights) Φ."""

        def square(piece: Matrix, rows: slice) -> Matrix:
            scaled = piece * np.sqrt(weights[rows, None])
            return scaled.T @ scaled

        return self._sum(square)

    def rows(self, positions: Index) -> Matrix:
        chosen = self._features(self._X[positions]) - self.centre
        return chosen if self._turn is None else chosen @ self._turn

    def _piece(self, number: int) -> Matrix:
        return (
            self._kept[number] if self._kept else self._features(self._X[self._pieces[number]]) - self.centre
        )

    def _sum(self, term: Callable[[Matrix, slice], Matrix]) -> Matrix:
        """The terms are added in order, so that threads do not change the rounding."""
        total, terms = np.zeros(()), {}

        def compute(number: int) -> None:
            terms[number] = term(self._piece(number), self._pieces[number])

        for batch in pieces(len(self._pieces), _BATCH):
            numbers = range(batch.start, batch.stop)
            for_each(compute, numbers)
            for number in numbers:
                total = total + terms.pop(number)
        return total
