"""The linear equations that a solution satisfies for as long as its active set stays the same."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpstrf

from qpsvr._numerics.arrays import Floats, Index, Matrix, Vector
from qpsvr.core.problem import Problem
from qpsvr.core.row_losses import RowLosses

#: A row depends on the others when they leave it less than this share of its diagonal entry.
DEPENDENT = 1e-12


@dataclass(frozen=True, eq=False)
class KKTSystem:
    """Hx + c = p with Σx = q, where H is K + diag d on the free rows.

    x is a change in the free β, and c the change in b. Without an intercept, c is 0 and Σx is not prescribed.
    A free row that depends on the others, as a repeated one does, is left out: f is the same if its β stays.
    """

    #: The rows of the system. With an intercept the first is the reference, whose x follows from Σx = q.
    rows: Index
    #: The reference's row of H, or ``None`` without an intercept.
    reference: Vector | None
    #: The lower Cholesky factor of what is left of H, divided by ``sizes`` on both sides.
    factor: Matrix
    sizes: Vector

    @classmethod
    def of(cls, H: Matrix, free: Index, has_intercept: bool) -> KKTSystem:
        """Given H on the ``free`` rows. With an intercept there must be at least one."""
        sizes = np.sqrt(np.abs(H.diagonal()))
        if not has_intercept:
            factor, kept, sizes = _factor(H, sizes)
            return cls(free[kept], None, factor, sizes)
        # Differences from the reference eliminate c. They are semidefinite even if K is so only where Σx = 0.
        first = int(np.argmin(sizes))
        others = np.delete(np.arange(len(free)), first)
        differences = H[np.ix_(others, others)]
        differences -= H[first, others]
        differences -= (H[others, first] - H[first, first])[:, None]
        scales = np.maximum(np.hypot(sizes[others], sizes[first]), np.sqrt(np.abs(differences.diagonal())))
        factor, kept, sizes = _factor(differences, scales)
        order = np.append(first, others[kept])
        return cls(free[order], H[first, order], factor, sizes)

    def solve(self, p: Floats, q: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """x and c. ``p`` has one entry for each of ``rows``, or one row of those for each q."""
        if self.reference is None:
            return self._divided(p), np.zeros(p.shape[:-1])
        rest = p - np.multiply.outer(q, self.reference)
        others = self._divided(rest[..., 1:] - rest[..., :1])
        x = np.concatenate([(q - others.sum(axis=-1))[..., None], others], axis=-1)
        return x, p[..., 0] - x @ self.reference

    def _divided(self, p: Floats) -> Floats:
        if not len(self.sizes):
            return np.zeros(p.shape)
        return np.asarray(
            cho_solve((self.factor, True), (p / self.sizes).T, check_finite=False).T / self.sizes
        )


def hessian(problem: Problem, dual: RowLosses, rows: Index) -> Matrix:
    """H = K + diag d on these rows."""
    problem.tested_kernel().operator.fill(H := np.empty((len(rows), len(rows))), rows, rows)
    H[np.diag_indices(len(rows))] += dual.diagonal[rows]
    return H


def _factor(matrix: Matrix, sizes: Vector) -> tuple[Matrix, Index, Vector]:
    """A pivoted Cholesky factor, the independent rows that it covers, and their sizes."""
    sizes = np.where(sizes > 0, sizes, 1.0)
    scaled = matrix / sizes / sizes[:, None]
    if not scaled.diagonal().max(initial=0) > DEPENDENT:  # LAPACK takes its first pivot whatever the size.
        return np.empty((0, 0)), np.arange(0), sizes[:0]
    factor, pivots, rank, _ = dpstrf(scaled.T, tol=DEPENDENT, lower=True, overwrite_a=True)
    kept = pivots[:rank].astype(np.intp) - 1
    return np.asfortranarray(factor[:rank, :rank]), kept, sizes[kept]
