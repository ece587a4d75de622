"""Rows of any kind, for a kernel that is a function: strings, sets, graphs, a DataFrame, a sparse matrix."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from copy import copy
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Index, Points, is_sparse

from ..validation import as_points

_LONG_ROW = 256


class Items:
    """A private copy of a user's X, indexed by row as an array is. ``shape[1]`` is 0 if it has no columns."""

    ndim = 2

    def __init__(self, rows: Any, sparse_format: str | None = None) -> None:
        self._rows, self._sparse_format = rows, sparse_format
        shape: Any = getattr(rows, "shape", None) or (len(rows),)
        self.shape: tuple[int, int] = shape[0], shape[1] if len(shape) > 1 else 0
        self.size: int = rows.nnz if is_sparse(rows) else shape[0] * max(self.shape[1], 1)

    def __getitem__(self, rows: Index | slice) -> Items:
        if isinstance(self._rows, list | tuple) and not isinstance(rows, slice):
            return Items([self._rows[row] for row in rows])
        return Items(getattr(self._rows, "iloc", self._rows)[rows], self._sparse_format)

    def __len__(self) -> int:
        return self.shape[0]

    def given(self) -> Any:
        """A new copy, of the kind that the user gave."""
        return (
            self._rows.asformat(self._sparse_format, copy=True) if self._sparse_format else _copy(self._rows)
        )


def as_items(X: Any, name: str = "X") -> Points:
    """A private copy of X, with its type. Raises ``ValueError`` unless it is a sequence of rows."""
    if isinstance(X, Items):
        return X
    if is_sparse(X):
        points = Items(X.tocsr(copy=True), X.format)
    elif (
        isinstance(X, str | bytes | Mapping | Set) or not hasattr(X, "__len__") or getattr(X, "ndim", 1) == 0
    ):
        raise ValueError(f"{name} must be a list, an array or a table of rows, not {type(X).__name__}.")
    else:
        if not hasattr(X, "shape"):
            X = _as_table_of_numbers(list(X))
        is_plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiub"
        points = X.copy() if is_plain else Items(_copy(X))
    if points.shape[0] == 0:
        raise ValueError(f"{name} has no rows.")
    return points


def given(X: Points) -> Any:
    """What a user's function is called with. It is a copy, so the function may write to it."""
    return X.given() if isinstance(X, Items) else X.copy()


def numbers_in(X: Points) -> Points | None:
    """The points as finite float64 numbers, or ``None`` if they are not such."""
    if not isinstance(X, Items) and X.dtype == np.float64:
        return X
    with suppress(ValueError):
        return as_points(given(X))
    return None


def distinct_rows(X: Points, rows: Index) -> tuple[Index, Index]:
    """Among these rows, the first of each set of equal ones, and the set that each is in.

    Items that are not numbers cannot be compared, and all count as different.
    """
    points: Points = X if isinstance(X, np.ndarray) else numbers_in(X)
    if points is None:
        keys: Any = rows
    elif is_sparse(points):
        points = points[rows].sorted_indices()
        points.eliminate_zeros()
        spans = map(slice, points.indptr[:-1], points.indptr[1:])
        keys = np.array(
            [points.indices[at].tobytes() + points.data[at].tobytes() for at in spans], dtype=object
        )
    elif points.shape[1] > _LONG_ROW:  # Such as a kernel matrix, which must not be copied. −0 + 0 is 0.
        keys = np.array([hashlib.sha256(points[row] + 0.0).digest() for row in rows], dtype=object)
    else:
        keys = (
            np.ascontiguousarray(points[rows] + 0.0, dtype=np.float64).view(f"V{8 * points.shape[1]}").ravel()
        )
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    return first, group


def joined(blocks: Sequence[Points]) -> Points:
    """The rows of all these blocks, which must be of one kind or all numbers."""
    if len(blocks) == 1:
        return blocks[0]
    kinds = {type(block._rows if isinstance(block, Items) else block) for block in blocks}
    if len(kinds) == 1 and isinstance(blocks[0], Items):
        parts = [block.given() for block in blocks]
        if is_sparse(parts[0]):
            return as_items(sparse.vstack(parts, format=parts[0].format))
        if hasattr(parts[0], "iloc"):
            import pandas as pd

            return as_items(pd.concat(parts))
        return Items(np.concatenate(parts) if hasattr(parts[0], "shape") else [*chain(*parts)])
    numbers = [block if isinstance(block, np.ndarray) else numbers_in(block) for block in blocks]
    if any(block is None for block in numbers):
        raise ValueError(
            "The points of one function must all be of one kind, such as all lists or all tables."
        )
    if any(map(is_sparse, numbers)):
        return sparse.csr_array(sparse.vstack([sparse.csr_array(block) for block in numbers]))
    return np.vstack(numbers)  # type: ignore[arg-type]


def _as_table_of_numbers(rows: list[Any]) -> Any:
    """Equally long lists of numbers are an array, as they are everywhere else. Other lists stay lists."""
    if all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        with suppress(ValueError):
            if (table := np.array(rows)).ndim == 2 and table.dtype.kind in "fiub":
                return table
    return rows


def _copy(rows: Any) -> Any:
    return rows.copy() if hasattr(rows, "copy") else copy(rows)
