"""Ranking by pairs: wherever yᵢ > yⱼ, row i should score higher than row j by a margin of 1.

    min ½‖f‖² + C Σ (1 − f(xᵢ) + f(xⱼ))₊   over such pairs (i, j)

Herbrich, Graepel and Obermayer (2000), "Large margin rank boundaries for ordinal regression".
Here the pairs may be a sample, and no thresholds between the ranks are found.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from qpsvr import Formulation, Function
from qpsvr._numerics.arrays import Index, Matrix, Points, take
from qpsvr.core.program import Expression
from qpsvr.core.validation import as_count, as_number, as_vector
from qpsvr.declarations import Score

from .base import Formulated, Variant


@dataclass(eq=False, repr=False, kw_only=True)
class RankSVM(Variant):
    """Only the order of y counts, and ``predict`` gives scores that mean nothing but their order.

    A second column of y names the queries, and rows are then compared only within theirs. A row is compared
    with all the lower ones, or with ``pairs_per_row`` of them, which are sampled at random with a fixed seed.
    """

    pairs_per_row: int = 5
    target_kind = "order"

    def formulate(self, X: Points, y: Matrix) -> Formulated:
        f = Function(self.kernel_for(X))
        scores = self.prediction(X, f)
        higher, lower = self.pairs(y)
        losses = cp.sum(cp.pos(1 - scores[higher] + scores[lower])) if len(higher) else 0
        return Formulation(f.squared_norm / 2 + as_number(self.C, "C", above=0) * losses), {"f": f}

    def prediction(self, X: Points, f: Any) -> Expression:
        return f(X)

    def pairs(self, y: Matrix) -> tuple[Index, Index]:
        """The rows i and j of each pair that ``fit`` uses."""
        most = as_count(self.pairs_per_row, "pairs_per_row", at_least=1)
        random = np.random.default_rng(0)
        pairs = []
        for row, below in _lower_rows(y):
            pairs += [
                (row, other)
                for other in below[random.choice(len(below), min(most, len(below)), replace=False)]
            ]
        higher, lower = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
        return higher, lower

    def score(self, X: Any, y: Any) -> float:
        """The share of all pairs within a query that are put in the right order. A tie counts half."""
        scores = self.predict(X)
        # Rows that lie on the margin of the same other row tie exactly, and rounding must not order them.
        right, count, tie = 0.0, 0, 1e-6 * min(float(np.ptp(scores)), 1.0)
        for row, below in _lower_rows(self.read_y(y, len(scores))):
            leads = scores[row] - scores[below]
            right += (np.sign(leads[np.abs(leads) > tie]).sum() + len(below)) / 2
            count += len(below)
        return right / count if count else np.nan

    def describe_score(self, y: Any) -> Score:
        return Score("share_of_pairs_in_order")

    def read_y(self, y: Any, rows: int) -> Matrix:
        if not self.has_two_columns(y, rows, "relevance and query"):
            return super().read_y(y, rows)
        # Each column keeps its own type, since float64 would merge long query numbers.
        table = y if hasattr(y, "columns") or isinstance(y, np.ndarray) else np.array(y, dtype=object)
        relevance, query = (np.asarray(take(table, [column], axis=1)).ravel() for column in (0, 1))
        if query.dtype.kind == "f" and (np.spacing(np.abs(query)) > 1).any():
            raise ValueError(
                f"The query numbers in y are too long for {query.dtype}, so some may have merged. "
                "Pass a DataFrame that has them as integers or text."
            )
        if ((numbers := pd.factorize(query, sort=True)[0]) < 0).any():
            raise ValueError(f"The query in row {numbers.argmin()} of y is blank.")
        return np.column_stack([as_vector(relevance, "The relevance in y"), numbers])


def _lower_rows(y: Matrix) -> Iterator[tuple[int, Index]]:
    """Each row, and those of its query that are less relevant."""
    relevance, query = y.T if y.ndim == 2 else (y, np.zeros(len(y)))
    order = np.lexsort((relevance, query))
    for rows in np.split(order, np.flatnonzero(np.diff(query[order])) + 1):
        for row, count in zip(rows, np.searchsorted(relevance[rows], relevance[rows]), strict=True):
            yield row, rows[:count]
