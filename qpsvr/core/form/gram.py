"""G = Σ A_k K_k A_kᵀ / λ_k as a ``KernelMatrix``, so that the methods treat it as they do K."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Floats, Index, Matrix, Points, Vector, as_run, block_index
from qpsvr._numerics.costs import COMBINING_COST
from qpsvr._numerics.threads import pieces

from ..kernels import Kernel, KernelMatrix
from .standard import Sparse, StandardForm

#: A row that combines more values than this, such as a mean, has its column of G computed only once.
_LONG_ROW = 32
#: The most entries in those columns, and in a tile of K.
_MOST_KEPT, _TILE = 20_000_000, 2**20


def gram(form: StandardForm) -> KernelMatrix:
    if len(form.parts) == 1 and form.parts[0].is_identity and form.parts[0].weight == 1:
        return form.parts[0].tested.operator
    terms = [_Term(part.tested.operator, part.A / math.sqrt(part.weight)) for part in form.parts]
    if len(terms) == 1 and terms[0].is_identity:
        return terms[0].K
    rows = np.arange(form.n_rows)
    lengths = sum((np.diff(term.A.indptr) for term in terms), np.zeros_like(rows))
    long = np.argsort(-lengths, kind="stable")[
        : min(int((lengths > _LONG_ROW).sum()), _MOST_KEPT // len(rows))
    ]
    kept, places = np.zeros((len(long), len(rows))), np.full(len(rows), -1)
    places[long] = np.arange(len(long))
    for term in terms if len(long) else []:
        kept += term.long_rows(long)
    without_long = sparse.diags_array(1.0 * (places < 0))
    short = [replace(term, A=(without_long @ term.A).tocsr()) for term in terms]
    diagonal = sum((term.diagonal() for term in short), np.zeros(len(rows)))
    diagonal[long] = kept[places[long], long]
    sizes = np.sqrt(sum(((abs(term.A) @ term.K.sizes) ** 2 for term in terms), np.zeros(len(rows))))
    return _Gram(_Rows(short, kept, places), rows[:, None], np.maximum(diagonal, 0), sizes)


@dataclass(frozen=True, eq=False)
class _Term:
    """AKAᵀ."""

    K: KernelMatrix
    A: Sparse

    @cached_property
    def _first_entries(self) -> tuple[Index, Index, Vector]:
        """How many entries each row of A has, and the column and the value of its first."""
        A, starts = self.A, self.A.indptr[:-1]
        values = np.append(A.data, 0.0)[starts]
        # Scaling a row and scaling it back must not lose the fast path.
        values[np.abs(values - 1) <= 4 * EPS] = 1.0
        return np.diff(A.indptr), np.append(A.indices, 0)[starts].astype(np.intp), values

    @property
    def is_identity(self) -> bool:
        counts, points, values = self._first_entries
        return np.array_equal(points, np.arange(self.A.shape[1])) and bool(
            ((counts == 1) & (values == 1)).all()
        )

    def used(self, rows: Index) -> Index:
        """The positions among these rows at which the function occurs."""
        return np.flatnonzero(self._first_entries[0][rows])

    def tile(self, rows: Index, columns: Index) -> Matrix:
        """For rows in which the function occurs."""
        counts, points, values = self._first_entries
        if max(counts[rows].max(), counts[columns].max()) == 1:
            tile = self.K.tile(points[rows], points[columns])
            for side, factors in (tile, values[rows]), (tile.T, values[columns]):
                if len(scaled := np.flatnonzero(factors != 1)):
                    run = slice(scaled[0], scaled[-1] + 1)
                    side[run] *= factors[run, None]
            return tile
        (left, down), (right, across) = _narrowed(self.A[rows]), _narrowed(self.A[columns])
        bands = pieces(len(across), max(1, _TILE // len(down)))
        return np.asarray(
            sum(right[:, band] @ (left @ self.K.tile(down, across[band])).T for band in bands)
        ).T

    def long_rows(self, rows: Index) -> Matrix:
        """These rows of AKAᵀ, by one pass over K."""
        left, down = _narrowed(self.A[rows])
        across, product = np.arange(self.A.shape[1]), np.zeros((len(rows), self.A.shape[1]))
        for band in pieces(len(across), max(1, _TILE // len(down))) if len(down) else []:
            product[:, band] = left @ self.K.block(down, across[band])
        return np.asarray(self.A @ product.T).T

    def diagonal(self) -> Vector:
        counts, points, values = self._first_entries
        diagonal, several = (counts == 1) * values**2 * self.K.diagonal[points], np.flatnonzero(counts > 1)
        for band in pieces(len(several), 128) if len(several) else []:
            diagonal[several[band]] = self.tile(several[band], several[band]).diagonal()
        return np.asarray(diagonal)

    def times(self, beta: Floats, rows: Index | None) -> Vector:
        coef = self.A.T @ beta
        if beta.dtype != np.float64 and np.abs(coef).max() < 1e30:
            coef = coef.astype(beta.dtype)
        if rows is None:
            return np.asarray(self.A @ (self.K @ coef))
        (left, down), used = _narrowed(self.A[rows]), np.flatnonzero(coef)
        return np.asarray(left @ self.K.times(used, coef[used], down)) if len(down) else np.zeros(len(rows))


def _narrowed(A: Sparse) -> tuple[Sparse, Index]:
    """Without its empty columns, and the numbers of the others."""
    used, columns = np.unique(A.indices, return_inverse=True)
    return sparse.csr_array((A.data, columns, A.indptr), shape=(A.shape[0], len(used))), used.astype(np.intp)


@dataclass(frozen=True, eq=False)
class _Rows(Kernel):
    """Its points are row numbers."""

    #: The terms without the long rows, whose rows of G are ``kept`` at their ``places``. Other rows have −1.
    short: Sequence[_Term]
    kept: Matrix
    places: Index

    def tile(self, A: Points, B: Points) -> Matrix:
        rows, columns = A[:, 0], B[:, 0]
        tile = None
        for term in self.short:
            down, across = term.used(rows), term.used(columns)
            if len(down) and len(across):
                entries = term.tile(rows[down], columns[across])
                if tile is None and entries.shape == (len(rows), len(columns)):
                    tile = entries
                else:
                    tile = np.zeros((len(rows), len(columns))) if tile is None else tile
                    tile[block_index(as_run(down), as_run(across))] += entries
        tile = np.zeros((len(rows), len(columns))) if tile is None else tile
        for side, own, other in ((tile, rows, columns), (tile.T, columns, rows))[: 2 * bool(len(self.kept))]:
            long = np.flatnonzero(self.places[own] >= 0)
            side[long] = self.kept[np.ix_(self.places[own[long]], other)]
        return tile

    @property
    def thread_safe(self) -> bool:  # type: ignore[override]
        return all(term.K.thread_safe for term in self.short)

    def entry_cost(self, X: Points) -> float:
        costs = (term.K.entry_cost * min(term.A.nnz, term.A.shape[1]) / X.shape[0] for term in self.short)
        return max(sum(costs), COMBINING_COST)


@dataclass(frozen=True, eq=False)
class _Gram(KernelMatrix):
    kernel: _Rows

    def times(self, columns: Index, coef: Floats, rows: Index | None = None) -> Vector:
        """As A(K(Aᵀβ)), so that rows which share a point share its entries of K."""
        beta, places = np.zeros(len(self.diagonal), coef.dtype), self.kernel.places
        beta[columns] = coef
        wanted, long = np.arange(len(beta)) if rows is None else rows, np.flatnonzero(places >= 0)
        product = sum((term.times(beta, rows) for term in self.kernel.short), np.zeros(len(wanted)))
        if len(long):
            kept = self.kernel.kept[places[long]]
            whole = beta[long] @ kept
            whole[long] = kept @ beta
            product += whole[wanted]
        return product

    def _product(self, beta: Floats) -> Vector:
        return self.times(np.arange(len(beta)), beta)
