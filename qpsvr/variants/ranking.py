"""Ranking by pairs: wherever yᵢ > yⱼ, row i should score higher than row j by a margin of 1.

    min ½‖f‖² + C Σ (1 − f(xᵢ) + f(xⱼ))₊   over such pairs (i, j)

Herbrich, Graepel and Obermayer (2000), "Large margin rank boundaries for ordinal regression".
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr import Formulation, Function
from qpsvr._numerics.arrays import Index, Points, Vector
from qpsvr.core.program import Expression
from qpsvr.core.validation import as_count, as_number

from .base import Formulated, Variant


@dataclass(eq=False, repr=False, kw_only=True)
class RankSVM(Variant):
    """Only the order of y counts, and ``predict`` gives scores that mean nothing but their order.

    Rows are compared only within their ``query``, if ``fit`` is given one per row. A row is compared with all
    the lower ones, or with ``pairs_per_row`` of them, which are sampled at random with a fixed seed.
    """

    pairs_per_row: int = 5

    def formulate(self, X: Points, y: Vector, query: Any = None) -> Formulated:
        f, (higher, lower) = Function(self.kernel_for(X)), self.pairs(y, query)
        scores, C = self.prediction(X, f), as_number(self.C, "C", above=0)
        losses = cp.sum(cp.pos(1 - scores[higher] + scores[lower])) if len(higher) else 0
        return Formulation(f.squared_norm / 2 + C * losses), {"f": f}

    def prediction(self, X: Points, f: Any) -> Expression:
        return f(X)

    def pairs(self, y: Vector, query: Any = None) -> tuple[Index, Index]:
        """The rows i and j of each pair that ``fit`` uses."""
        most, random, pairs = (
            as_count(self.pairs_per_row, "pairs_per_row", at_least=1),
            np.random.default_rng(0),
            [],
        )
        for rows in _groups(query, len(y)):
            rows = rows[np.argsort(y[rows], kind="stable")]
            for row, below in zip(rows, np.searchsorted(y[rows], y[rows]), strict=True):
                pairs += [
                    (row, other) for other in rows[random.choice(below, min(most, below), replace=False)]
                ]
        higher, lower = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
        return higher, lower

    def score(self, X: Any, y: Any, query: Any = None) -> float:
        """The share of all pairs within a query that are put in the right order. A tie counts half."""
        scores = self.predict(X)
        y, right, count = self._read_y(y, len(scores)), 0.0, 0
        for rows in _groups(query, len(y)):
            for row in rows:
                lower = scores[rows[y[rows] < y[row]]]
                right, count = (
                    right + (np.sign(scores[row] - lower).sum() + len(lower)) / 2,
                    count + len(lower),
                )
        return right / count if count else np.nan


def _groups(query: Any, rows: int) -> list[Index]:
    if query is None:
        return [np.arange(rows)]
    if np.shape(query) != (rows,):
        raise ValueError(
            f"query must have one label for each of the {rows} rows, but has shape {np.shape(query)}."
        )
    _, labels, counts = np.unique(query, return_inverse=True, return_counts=True)
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(counts)[:-1])
