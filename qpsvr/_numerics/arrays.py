"""Array types, and what works alike on dense and sparse arrays."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Vector: TypeAlias = NDArray[np.float64]
Matrix: TypeAlias = NDArray[np.float64]
#: float64, or float32 where a search needs no more.
Floats: TypeAlias = NDArray[np.floating[Any]]
Index: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
#: One point per row: a C-ordered float64 array or a CSR array, or whatever else ``Kernel.read`` returns.
Points: TypeAlias = Any

EPS, EPS32 = float(np.finfo(np.float64).eps), float(np.finfo(np.float32).eps)


def is_sparse(X: object) -> bool:
    return not isinstance(X, np.ndarray) and bool(sparse.issparse(X))


def dense(X: Points) -> Matrix:
    return np.asarray(X.toarray() if is_sparse(X) else X)


def rows_of(X: Points, rows: Index) -> Points:
    """X[rows], which NumPy's ``take`` finds several times as fast."""
    return X.take(rows, axis=0) if isinstance(X, np.ndarray) else X[rows]


def squared_norms(X: Points) -> Vector:
    return sparse_row_sums(X, X.data * X.data) if is_sparse(X) else np.einsum("ij,ij->i", X, X)


def sparse_row_sums(X: Points, values: Vector) -> Vector:
    """Given one value for each stored entry of X."""
    return np.where(np.diff(X.indptr), np.add.reduceat(np.append(values, 0.0), X.indptr[:-1]), 0.0)


def column_sizes(M: Any, factors: Vector) -> Vector:
    """|M|ᵀ|factors| for a CSR array. On a small one this is far quicker than making its transpose."""
    terms = np.abs(M.data * np.repeat(factors, M.indptr[1:] - M.indptr[:-1]))
    return np.bincount(M.indices, terms, M.shape[1]).astype(np.float64, copy=False)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    array.flags.writeable = False
    return array


def without_empty_columns(*matrices: Points) -> tuple[Points, ...]:
    """Sparse matrices less the columns that none of them uses, where those far outnumber the entries.

    Hashed features have millions of columns, and one number for each would dwarf the data.
    """
    if not all(map(is_sparse, matrices)) or matrices[0].shape[1] <= 8 * sum(X.nnz for X in matrices) + 1024:
        return matrices
    used, columns = np.unique(np.concatenate([[0], *(X.indices for X in matrices)]), return_inverse=True)
    parts = np.split(columns[1:], np.cumsum([len(X.indices) for X in matrices[:-1]], dtype=np.intp))
    return tuple(
        sparse.csr_array((X.data, part, X.indptr), shape=(X.shape[0], len(used)))
        for X, part in zip(matrices, parts, strict=True)
    )


def as_run(positions: Index) -> Index | slice:
    """Sorted positions as a slice if they have no gaps, which avoids a copy."""
    return (
        slice(positions[0], positions[-1] + 1) if positions[-1] - positions[0] < len(positions) else positions
    )


def block_index(rows: Index | slice, columns: Index | slice) -> Any:
    return (
        np.ix_(rows, columns)
        if isinstance(rows, np.ndarray) and isinstance(columns, np.ndarray)
        else (rows, columns)
    )


def take(data: Any, positions: Any, axis: int = 0) -> Any:
    """These rows or columns of an array, a table or a list, in the same kind of container."""
    if hasattr(data, "iloc"):
        return data.take(positions, axis=axis)
    if hasattr(data, "nbytes") and not hasattr(data, "ndim"):  # Arrow.
        return data.select(list(positions)) if axis else data.take(positions)
    if hasattr(data, "shape"):
        return data[:, positions] if axis else data[positions]
    return None if data is None else [data[position] for position in positions]
