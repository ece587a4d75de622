"""The trend beside a function: the values that it can gain for free, since the variables u take them up.

These are the p with Ap = Bz and the same linear cost, for some z. Wherever Bᵀβ = c, the function's
coefficients then have pᵀa = 0, so its kernel need only be semidefinite in such directions.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.linalg import orth, svd

from qpsvr._numerics.arrays import Matrix
from qpsvr._numerics.rank import DEPENDENT, can_be_factored

from .balance import least_squares
from .standard import Part, StandardForm, stack

#: What may be left of Ap − Bz, as a share of Ap. It allows for the rounding of two least-squares fits.
_LEFT = 1e-11


def free_trend(form: StandardForm, part: Part) -> Matrix | None:
    """A basis of those p, or ``None`` if there are none."""
    columns = np.delete(np.arange(len(form.c)), form.penalties[1])
    if not can_be_factored(form.n_rows, len(columns)):
        return None
    # The objective is one more row.
    A, B = stack([part.A, part.c[None]]), stack([form.B[:, columns], form.c[None, columns]])
    largest = abs(sparse.hstack([A, B])).max(axis=1).toarray().ravel()
    even = sparse.diags_array(1 / np.where(largest > 0, largest, 1))
    A, span = (even @ A).tocsr(), _basis((even @ B).toarray())
    # Where f occurs only in differences, no z shows that a constant is free.
    constant, weights = np.ones((A.shape[1], 1)), np.ones(A.shape[0])
    P = _basis(np.column_stack([constant, *(least_squares(A, each, weights) for each in span.T)]))
    left = A @ P - span @ (span.T @ (A @ P))
    _, sizes, directions = svd(np.vstack([left, 0 * P[: P.shape[1]]]), full_matrices=False)
    P = P @ directions[sizes <= _LEFT].T
    if P.shape[1] == 1 and np.ptp(P) <= _LEFT * np.abs(P).max():
        return constant
    return P if P.size else None


def _basis(columns: Matrix) -> Matrix:
    lengths = np.linalg.norm(columns, axis=0)
    columns = columns[:, lengths > 0] / lengths[lengths > 0]
    return np.asarray(orth(columns, rcond=DEPENDENT)) if columns.size else columns
