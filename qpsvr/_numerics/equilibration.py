"""Row and column factors that take the units out of a sparse matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from .arrays import Index, Vector


def equilibrated(M: Any) -> tuple[Any, Vector, Vector]:
    """M with its rows and its columns multiplied by powers of two, and those factors.

    They bring the geometric mean of each row's entries near 1, and that of each column's.
    """
    entries = sparse.coo_array(M, copy=True)
    entries.eliminate_zeros()
    logs, by_column = np.log2(np.abs(entries.data)), np.zeros(M.shape[1])
    for _ in range(8):
        by_row = -_means(entries.row, logs + by_column[entries.col], M.shape[0])
        by_column = -_means(entries.col, logs + by_row[entries.row], M.shape[1])
    rows, columns = (np.exp2(np.round(each), dtype=np.float64) for each in (by_row, by_column))
    return sparse.diags_array(rows) @ M @ sparse.diags_array(columns), rows, columns


def _means(places: Index, values: Vector, count: int) -> Vector:
    return np.asarray(
        np.bincount(places, values, count) / np.maximum(np.bincount(places, minlength=count), 1)
    )
