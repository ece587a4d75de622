"""Join two edges that mirror each other into one row with a tube, so that β = α∧ − α∨ as in (17)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Index, Mask, Vector
from qpsvr._numerics.quantiles import median

from ..form.standard import Sparse
from ..row_losses import RowLosses
from .rows import Rows

#: A tube wider than this many typical targets is left as two rows, since its middle would lose their digits.
_WIDEST = 1e3


@dataclass(frozen=True, eq=False)
class Tubes:
    """Each row's first coefficient is positive. If it is that of a function's value, it is 1."""

    M: Sparse
    y: Vector
    dual: RowLosses
    #: For each tube, the edge that it was made from. ``lowers`` are the second edges of the tubes ``paired``.
    edges: Index
    paired: Index
    lowers: Index
    #: What each edge was divided by.
    divisors: Vector

    @classmethod
    def of(cls, rows: Rows, first_variable: int) -> Tubes:
        M, counts = rows.M.copy(), np.diff(rows.M.indptr)
        firsts = np.where(counts, np.append(M.data, 1.0)[M.indptr[:-1]], 1.0)
        M.data /= np.repeat(firsts, counts)
        is_upper = firsts > 0
        uppers, lowers = _mirror_pairs(
            M,
            rows.y / firsts,
            np.where(rows.is_hard, -1, rows.diagonal / firsts**2),
            is_upper,
            np.flatnonzero(~rows.is_equality & (counts > 0)),
        )
        # Dividing would round the other rows' data, and hide which of their columns is a constant.
        has_function = np.append(M.indices, 0)[M.indptr[:-1]] < first_variable
        divisors = np.where(has_function, firsts, np.sign(firsts))
        divisors[lowers] = firsts[lowers] / firsts[uppers] * divisors[uppers]
        M.data = rows.M.data / np.repeat(divisors, counts)
        y, cap, diagonal = rows.y / divisors, rows.cap * np.abs(divisors), rows.diagonal / divisors**2
        widths, targets = y[lowers] - y[uppers], np.abs(y[rows.y > 0])
        # A limit that 0 meets may be any distance away, so only the other rows show what is typical.
        widest = np.full(len(widths), _WIDEST * median(targets) if len(targets) else 0.0)
        # A constraint on variables alone must hold to the last digits of its own limit.
        is_exact = (rows.is_hard & ~has_function)[uppers]
        widest[is_exact] = np.minimum(widest, 2 * np.minimum(np.abs(y[lowers]), np.abs(y[uppers])))[is_exact]
        fits = (widths >= -4 * EPS * np.abs(y[uppers])) & (widths <= widest)
        uppers, lowers, widths = uppers[fits], lowers[fits], np.maximum(widths[fits], 0)

        lower, upper = np.where(is_upper, 0.0, -cap), np.where(is_upper, cap, 0.0)
        lower[rows.is_equality], upper[rows.is_equality] = -np.inf, np.inf
        epsilon = np.zeros(len(y))
        lower[uppers], epsilon[uppers] = lower[lowers], widths / 2
        edges = np.delete(np.arange(len(y)), lowers)
        dual = RowLosses(lower, upper, epsilon, diagonal, np.inf).take(edges)
        return cls(
            M[edges], (y + epsilon)[edges], dual, edges, np.searchsorted(edges, uppers), lowers, divisors
        )

    def multipliers(self, beta: Vector) -> Vector:
        """The multipliers of the edges."""
        alpha = np.empty(len(self.divisors))
        alpha[self.edges] = beta
        alpha[self.edges[self.paired]] = np.maximum(beta[self.paired], 0)
        alpha[self.lowers] = np.minimum(beta[self.paired], 0)
        return alpha / self.divisors + 0.0


def _mirror_pairs(M: Sparse, y: Vector, kind: Vector, is_upper: Mask, among: Index) -> tuple[Index, Index]:
    """Upper and lower edges with equal rows of M and the same kind. Equal ones pair in the order of y."""
    sides = is_upper[among]
    marks = (M @ np.random.default_rng(0).uniform(1, 2, M.shape[1]))[among]
    order = np.lexsort((y[among], ~sides, kind[among], marks))
    rows, marks, sides = among[order], marks[order], sides[order]
    is_first = np.ones(len(rows), dtype=bool)
    is_first[1:] = (np.diff(marks) != 0) | (np.diff(kind[rows]) != 0)
    groups = np.cumsum(is_first) - 1
    upper_counts, sizes = np.bincount(groups, sides).astype(np.intp)[groups], np.bincount(groups)[groups]
    ranks = np.arange(len(rows)) - np.flatnonzero(is_first)[groups]
    at = np.flatnonzero(sides & (ranks + upper_counts < sizes))
    uppers, lowers = rows[at], rows[at + upper_counts[at]]
    are_equal = np.diff(sparse.csr_array(M[uppers] != M[lowers]).indptr) == 0
    return uppers[are_equal], lowers[are_equal]
