"""The equalities Bᵀβ = c in a basis that suits the fast methods."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import qr, solve_triangular

from qpsvr._numerics.arrays import Mask, Matrix
from qpsvr.core.form.standard import Sparse
from qpsvr.core.reductions.features import LOCAL_ROWS, MOST_VARIABLES

#: A column of B that is this near to a mix of the others, relative to its length, is taken to be one.
_DEPENDENT = 1e-12


def orthonormal(B: Sparse) -> tuple[Matrix, Matrix]:
    """Q = BT with orthonormal columns that span those of B, and T."""
    if not (B.shape[0] and B.shape[1]):
        return np.zeros((B.shape[0], 0)), np.zeros((B.shape[1], 0))
    columns = B.toarray(order="F")
    norms = np.linalg.norm(columns, axis=0)
    if len(norms) == 1 and norms[0]:
        return columns / norms, 1 / norms[:, None]
    columns /= (norms := np.where(norms > 0, norms, 1))
    Q, R, order = qr(columns, mode="economic", pivoting=True, overwrite_a=True)
    rank = int((np.abs(R.diagonal()) > _DEPENDENT).sum())
    T = np.zeros((len(norms), rank))
    T[order[:rank]] = solve_triangular(R[:rank, :rank], np.eye(rank)) if rank else 0
    return np.ascontiguousarray(Q[:, :rank]), T / norms[:, None]


def local_variables(B: Sparse) -> Mask:
    """If the variables are too many: those that occur in a few rows, which they have to themselves.

    Such are the slacks that presolve had to leave. Their columns are orthogonal already, and stay sparse.
    """
    entries = B.tocoo()
    is_local = (np.bincount(entries.col, minlength=B.shape[1]) <= LOCAL_ROWS) & (B.shape[1] > MOST_VARIABLES)
    is_crowded = np.bincount(entries.row, is_local[entries.col], B.shape[0]) > 1
    is_local[entries.col[is_crowded[entries.row]]] = False
    return np.asarray(is_local)


def equalities(B: Sparse) -> tuple[Any, Any, int]:
    """``orthonormal`` with the local variables' columns appended, and the number of the others.

    Those are scaled to add about as much to each diagonal entry of QQᵀ as the others do.
    """
    is_local = local_variables(B)
    Q, T = orthonormal(B[:, ~is_local])
    rank = max(Q.shape[1], 1)
    if not is_local.any():
        return Q, T, rank
    local = B[:, is_local]
    mean_squares = local.power(2).sum(axis=0) / np.maximum((local != 0).sum(axis=0), 1)
    factors = sparse.diags_array(np.sqrt(rank / B.shape[0] / np.where(mean_squares > 0, mean_squares, 1)))
    places = np.argsort(np.argsort(is_local, kind="stable"))
    return (
        sparse.hstack([Q, local @ factors], format="csr"),
        sparse.block_diag([T, factors], format="csr")[places],
        rank,
    )
