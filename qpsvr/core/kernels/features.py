"""Explicit feature maps φ, with k(x, z) = φ(x)·φ(z), for the kernels that have a finite one."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from qpsvr._numerics.arrays import Index, Matrix, Points, Vector, dense
from qpsvr._numerics.threads import pieces

#: Explicit features are used while a dense array of them has at most this many entries.
MOST_FEATURE_ENTRIES = 20_000_000


@dataclass(frozen=True)
class Monomials:
    """The features of (γ x·z + coef0)^degree: each monomial times the root of its coefficient there.

    At the defaults φ(x) = x, which is the linear kernel.
    """

    inputs: int
    degree: int = 1
    gamma: float = 1.0
    coef0: float = 0.0

    @property
    def size(self) -> int:
        """The number of features."""
        return math.comb(self.inputs + (self.coef0 > 0) + self.degree - 1, self.degree)

    @property
    def is_identity(self) -> bool:
        return (self.degree, self.gamma, self.coef0) == (1, 1.0, 0.0)

    def __call__(self, X: Points) -> Matrix:
        """φ of each row, as a dense array."""
        points = dense(X)
        if self.is_identity:
            return points
        return self.derivative(points, ())

    def derivative(self, points: Matrix, columns: tuple[int, ...]) -> Matrix:
        """φ of each row, differentiated by these columns."""
        root, (choices, weights) = math.sqrt(self.gamma), self._terms
        factors = np.column_stack([root * points, np.tile([math.sqrt(self.coef0), 1.0], (len(points), 1))])
        for column in columns:  # xᵏ becomes k·xᵏ⁻¹: one of its factors is replaced by the last, which is 1.
            has_column = choices == column
            weights = weights * root * has_column.sum(axis=1)
            choices = np.where(has_column & (has_column.cumsum(axis=1) == 1), -1, choices)
        features, factors = np.tile(weights[:, None], len(points)), factors.T.copy()
        for choice in choices.T:  # Whole rows are far quicker to take than columns.
            features *= factors.take(choice, axis=0)
        return features.T

    def row_pieces(self, rows: int) -> list[slice]:
        """Slices whose features fit in a processor's cache, so that no caller needs all of φ(X) at once."""
        return pieces(rows, max(64, 2**16 // self.size))

    def mean(self, X: Points) -> Vector:
        total = np.zeros(self.size)
        for piece in self.row_pieces(X.shape[0]):
            total += self(X[piece]).sum(axis=0)
        return total / int(X.shape[0])

    @cached_property
    def _terms(self) -> tuple[Index, Vector]:
        """For each monomial, the columns that it multiplies and the root of its multinomial coefficient."""
        choices = list(combinations_with_replacement(range(self.inputs + (self.coef0 > 0)), self.degree))
        orderings = [
            math.factorial(self.degree) / math.prod(map(math.factorial, Counter(choice).values()))
            for choice in choices
        ]
        return np.array(choices, dtype=np.intp), np.sqrt(orderings)
