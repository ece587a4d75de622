"""Whether float64 can tell which columns of a matrix depend on the others."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import svdvals

from .arrays import EPS, Matrix, Vector

#: As shares of the largest singular value: up to the first one is rounding, and from the second it is safe.
DEPENDENT, INDEPENDENT = 64 * EPS, 1e-6
#: The operations that a dense factorisation may take, as rows times columns times the fewer of the two.
_MOST_WORK = 1e10


def can_be_factored(rows: int, columns: int) -> bool:
    return rows * columns * min(rows, columns) <= _MOST_WORK


def has_clear_rank(B: Any, weights: Vector) -> bool:
    """Whether each direction of diag(weights)·B is either lost in rounding, or safely not so.

    In between lie such columns as 1, t and t² of a timestamp. The last seems to depend on the others, and yet
    it can change a fit. B is sparse, and one that is too large to factor has no clear rank.
    """
    B, weights = B[np.flatnonzero(weights)], np.abs(weights[weights != 0, None])
    B = B[:, np.unique(B.indices)]
    if not B.nnz or not can_be_factored(*B.shape):
        return not B.nnz
    columns = B.toarray()
    is_constant = np.ptp(columns, axis=0) == 0
    # Beside a constant column, only the differences within each other column count.
    centred = columns - columns[0] * ~is_constant if is_constant.any() else columns
    return _rank(weights * centred, DEPENDENT) <= _rank(weights * columns, INDEPENDENT)


def _rank(A: Matrix, share: float) -> int:
    sizes = np.abs(A).max(axis=0)
    values = svdvals(A / np.where(sizes > 0, sizes, 1.0), check_finite=False)
    return int((values > share * values[0]).sum())
