"""Solve with a symmetric matrix that is sparse, but for one dense block at its end.

It must be quasidefinite: positive definite on some unknowns, among them those of the block, and negative
definite on the others. Any order of pivots then works in exact arithmetic.

Unknowns with few neighbours are eliminated first, in rounds of those that are not neighbours of each other.
What is left goes to a dense factorisation or, if that costs less, to QDLDL.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import qdldl
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from .arrays import EPS, Mask, Matrix, Vector, dense
from .cholesky import Cholesky
from .costs import LAPACK_COST, READ_COST, SPARSE_FACTOR_COST
from .interruptible import interruptibly
from .threads import check

Solve: TypeAlias = Callable[[Vector], Vector]
#: A round must take this share of the unknowns outside the block. A chain, which is for QDLDL, gives a third.
_WORTH_A_ROUND, _WORTH_A_ROUND_BEFORE_A_BLOCK = 0.4, 0.1
#: An unknown with this many times the median number of neighbours would fill the matrix, and so goes last.
_CROWDED = 10
#: The factor in QDLDL's minimum-degree order fills about this share of an envelope.
_FILL_SHARE = 1 / 3
#: The share of a square that crowded unknowns must fill to be eliminated with the others.
_DENSE_SHARE = 1 / 4
_MARGIN = 16 * EPS


class Quasidefinite:
    """A plan for the matrices whose sparse part is ``links`` off the diagonal, and whose block has this size.

    ``is_pivot`` says which diagonal entries will be more than a regularisation.
    """

    def __init__(self, links: Any, is_pivot: Mask, block: int) -> None:
        #: The operations of one factorisation.
        self.cost, self._block, rounds = 0.0, block, []
        pattern, left = abs(links).sign(), np.arange(len(is_pivot))
        least = _WORTH_A_ROUND_BEFORE_A_BLOCK if block else _WORTH_A_ROUND
        while (count := len(left) - block) and sparse.issparse(pattern):
            chosen = _independent(pattern, is_pivot & (np.arange(len(left)) < count))
            if chosen.sum() < least * count:
                break
            coupling = pattern[chosen][:, ~chosen]
            self.cost += float(np.minimum(*_costs_of_rows(coupling)).sum())
            rounds.append(left[chosen])
            left, is_pivot = left[~chosen], is_pivot[~chosen] | (coupling.sum(axis=0) > 0)
            pattern = pattern[~chosen][:, ~chosen] + _Square(coupling).pattern()
        self._order, self._rounds = np.concatenate([*rounds, left]), list(map(len, rounds))
        self._links = links[self._order][:, self._order]
        #: The first round meets only the links, which never change.
        self._first = _Round(self._links, len(rounds[0])) if rounds else None
        self._sparse_factor = _SparseFactor()

        count = len(left) - block
        rest = (
            block**3 / 3 + READ_COST * count * block**2 / 2 + LAPACK_COST * count**2 * (block + count * 2 / 3)
        )
        #: The bytes of the block and of the factors.
        self.memory, self._is_sparse = 12.0 * block**2 + 16.0 * count * len(left), False
        if count and not block and sparse.issparse(pattern):
            widths = _FILL_SHARE * _envelope(pattern)
            if (by_qdldl := SPARSE_FACTOR_COST * float(widths @ widths)) < rest:
                rest, self.memory, self._is_sparse = by_qdldl, 16.0 * widths.sum(), True
        self.cost += rest

    def factor(self, diagonal: Vector, block: Matrix) -> Solve | None:
        """``None`` if rounding makes the matrix singular. A 0 in ``diagonal`` has its unknown's sign."""
        P, diagonal, steps = self._links, diagonal[self._order], list[tuple[Vector, Any, Any]]()
        for count in self._rounds:
            check()
            this = self._first if self._first and not steps else _Round(P, count)
            pivots, diagonal = diagonal[:count] + this.diagonal, diagonal[count:]
            steps.append((pivots, this.coupling, this.transposed))
            update = this.square(1 / pivots)
            # A later round may cancel this update, and what is left must still have the right sign.
            P, diagonal = this.rest - update, diagonal + np.copysign(_MARGIN * update.diagonal(), diagonal)
        if self._is_sparse:
            rest = self._sparse_factor.of(P + sparse.diags_array(diagonal))
        else:
            rest = _around_block(P, diagonal, block)
        if rest is None:
            return None

        def solve(b: Vector) -> Vector:
            z, start = b[self._order], 0
            for pivots, _, transposed in steps:
                own, start = slice(start, start + len(pivots)), start + len(pivots)
                z[start:] -= transposed @ (z[own] / pivots)
            z[start:] = rest(z[start:])
            for pivots, coupling, _ in reversed(steps):
                own = slice(start - len(pivots), start)
                z[own], start = (z[own] - coupling @ z[start:]) / pivots, own.start
            solution = np.empty(len(z))
            solution[self._order] = z
            return solution

        return solve


def _is_crowded(degrees: Any, among: Mask | slice) -> Mask:
    return np.asarray(degrees > _CROWDED * max(np.median(degrees[among]), 1))


def _independent(pattern: Any, is_allowed: Mask) -> Mask:
    """Allowed unknowns that have fewer neighbours than any allowed neighbour. Chance decides the ties."""
    degrees, edges = np.diff(pattern.indptr), pattern.tocoo()
    if not is_allowed.any():
        return is_allowed
    is_crowded = is_allowed & _is_crowded(degrees, is_allowed)
    # With so many entries, what is left will be dense in any order.
    is_dense = degrees[is_crowded].sum() > _DENSE_SHARE * np.count_nonzero(~is_allowed) ** 2
    chosen: Mask = is_allowed & (is_dense | ~is_crowded)
    ranks = np.where(chosen, degrees + np.random.default_rng(0).random(len(degrees)), np.inf)
    chosen[edges.row[ranks[edges.col] < ranks[edges.row]]] = False
    return chosen


def _envelope(pattern: Any) -> Vector:
    """The length of each row of the factor, in an order that keeps it near the diagonal."""
    is_crowded = _is_crowded(np.diff(pattern.indptr), slice(None))
    rest = pattern[~is_crowded][:, ~is_crowded]
    places, edges = np.argsort(reverse_cuthill_mckee(rest, symmetric_mode=True)), rest.tocoo()
    widths = np.zeros(len(is_crowded))
    np.maximum.at(widths, edges.row, 1.0 * (places[edges.row] - places[edges.col]))
    return np.asarray(widths + is_crowded.sum() + 1)


def _costs_of_rows(C: Any) -> tuple[Vector, float]:
    """What each row adds to the cost of CᵀC, in sparse and in dense arithmetic."""
    return SPARSE_FACTOR_COST * np.diff(C.indptr).astype(np.float64) ** 2, LAPACK_COST * 2.0 * C.shape[1] ** 2


class _Round:
    """The parts of P for eliminating its first unknowns."""

    def __init__(self, P: Any, count: int) -> None:
        self.diagonal, self.coupling, self.rest = P.diagonal()[:count], P[:count, count:], P[count:, count:]
        self.transposed, self.square = self.coupling.T, _Square(self.coupling)


class _Square:
    """Cᵀ diag(weights) C. It is a dense array if some rows of C are so long that this is quicker."""

    def __init__(self, C: Any) -> None:
        self._is_long = is_long = np.greater(*_costs_of_rows(C))
        self._short = C[~is_long] if is_long.any() else C
        self._long: Matrix | None = C[is_long].toarray() if is_long.any() else None
        self._transposed = self._short.T.tocsr()
        #: The long rows' last weights, which of them had not changed, and the square of those.
        self._last, self._is_steady, self._steady = np.full(is_long.sum(), np.nan), is_long[:0], 0.0

    def pattern(self) -> Any:
        if self._long is None:
            return self._transposed @ self._short
        return np.ones((self._long.shape[1],) * 2)

    def __call__(self, weights: Vector) -> Any:
        weighted = self._short.copy()
        weighted.data *= np.repeat(weights[~self._is_long], np.diff(weighted.indptr))
        if (C := self._long) is None:
            return self._transposed @ weighted
        # The rows of a quadratic term keep their weights from step to step.
        weights = weights[self._is_long]
        is_steady, self._last = weights == self._last, weights
        if not np.array_equal(is_steady, self._is_steady):
            self._is_steady, self._steady = (
                is_steady,
                C[is_steady].T @ (weights[is_steady, None] * C[is_steady]),
            )
        square = C[~is_steady].T @ (weights[~is_steady, None] * C[~is_steady])
        square += self._steady
        return self._transposed @ weighted + square


def _around_block(P: Any, diagonal: Vector, block: Matrix) -> Solve | None:
    """A Cholesky factor of the block, and an LU factorisation of its Schur complement."""
    split = len(diagonal) - len(block)
    first = dense(P[:split, :split]) + np.diag(diagonal[:split])
    if not len(block):
        # Where the rounds have left only unknowns of the negative kind, Cholesky takes half the work.
        if len(first) and (diagonal < 0).all() and (negated := Cholesky.of(-first)):
            return lambda b: -negated.solve_transposed(negated.solve(b))
        return _by_lu(first)
    L, corner = Cholesky(len(block)), P[split:, split:]
    for rows in L.bands(len(block)):
        band = block[: rows.stop, rows] + corner[: rows.stop, rows]
        L.write(rows, np.ascontiguousarray(band), diagonal[split:][rows])
    if not L.grow(len(block)):
        return None
    V = np.array(dense(P[:split, split:]))
    for row in V:
        check()
        row[:] = L.solve(row)
    if (complement := _by_lu(first - V @ V.T)) is None:
        return None

    def solve(b: Vector) -> Vector:
        halfway = L.solve(b[split:])
        z = complement(b[:split] - V @ halfway)
        return np.append(z, L.solve_transposed(halfway - z @ V))

    return solve


def _by_lu(A: Matrix) -> Solve | None:
    if not len(A):
        return np.copy
    factor, swaps, singular = interruptibly(lambda: lapack.dgetrf(A.T, overwrite_a=True), check)
    return None if singular else lambda b: np.asarray(lapack.dgetrs(factor, swaps, b)[0])


class _SparseFactor:
    """QDLDL, which keeps its order of pivots for as long as the entries keep their places."""

    def __init__(self) -> None:
        self._solver: Any = None
        self._places: Any = None

    def of(self, A: Any) -> Solve | None:
        upper = sparse.triu(A, format="csc")
        places, earlier = np.append(upper.indptr, upper.indices), self._places
        try:
            if np.array_equal(places, earlier):
                interruptibly(lambda: self._solver.update(upper, upper=True), check)
            else:
                self._solver, self._places = (
                    interruptibly(lambda: qdldl.Solver(upper, upper=True), check),
                    places,
                )
        except RuntimeError:  # A pivot is 0.
            return None
        solve: Solve = self._solver.solve
        return solve
