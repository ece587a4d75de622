"""Kernels that the user supplies: as a matrix, or as a function k(A, B)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Index, Matrix, Points, dense, is_sparse
from qpsvr._numerics.costs import LOOKUP_COST

from ..validation import as_points
from .base import Kernel
from .items import as_items, given


@dataclass(frozen=True)
class Precomputed(Kernel):
    """X is the kernel matrix itself: a row for each point, and a column for each training row.

    Kᵢⱼ and Kⱼᵢ may differ by 1e-5 of their rows' size. A dense matrix is copied once, with the mean of the
    two, and float32 stays float32. An indefinite matrix is refused. Rounding leaves small negative
    eigenvalues: the gap allows for them, and the matrix is refused only if they would spoil the model.

    The test is a proof only if the matrix can be factored in three quarters of the solver's ``cache_size``,
    by default 11,400 rows. Raise that if you doubt a larger one.
    """

    thread_safe = True

    def read(self, X: Any, name: str = "X") -> Points:
        # A float32 matrix would take twice its own memory as float64.
        return as_points(X, name, np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64)

    def indexed(self, X: Points) -> Points:
        return X if is_sparse(X) else _RowsOf(X, np.arange(len(X)))

    def anchors(self, X: Points, rows: Index) -> Points:
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel needs a square X, but X has shape {X.shape}.")
        return rows

    def tile(self, A: Points, B: Points) -> Matrix:
        entries = A.matrix[A.rows[:, None], B] if isinstance(A, _RowsOf) else dense(A[:, B])
        return np.asarray(entries, dtype=np.float64)

    def entry_cost(self, X: Points) -> float:
        return LOOKUP_COST


@dataclass(frozen=True, eq=False)
class _RowsOf:
    """Some rows of a stored matrix. They are not copied, since a tile needs only a few of their columns."""

    matrix: Matrix
    rows: Index

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.matrix.shape[1]

    def __getitem__(self, rows: Index | slice) -> _RowsOf:
        return _RowsOf(self.matrix, self.rows[rows])


@dataclass(frozen=True)
class FromCallable(Kernel):
    """Wraps a function k(A, B). A and B are some rows of X, of the type that the user gave."""

    function: Callable[[Any, Any], Any]

    def read(self, X: Any, name: str = "X") -> Points:
        return as_items(X, name)

    def tile(self, A: Points, B: Points) -> Matrix:
        tile = np.asarray(dense(self.function(given(A), given(B))), dtype=np.float64)
        if tile.shape != (A.shape[0], B.shape[0]):
            raise ValueError(
                f"kernel(A, B) must return a row for each row of A and a column for each row of B, "
                f"here shape {(A.shape[0], B.shape[0])}, but returned shape {tile.shape}."
            )
        return tile


def is_function(kernel: object) -> bool:
    """Whether this is a plain k(A, B), which takes X as the user gave it."""
    return isinstance(kernel, FromCallable) or (callable(kernel) and not isinstance(kernel, Kernel | type))


def as_kernel(kernel: Any) -> Kernel:
    if isinstance(kernel, Kernel):
        return kernel
    if is_function(kernel):
        return FromCallable(kernel)
    raise ValueError(
        f"kernel must be a kernel such as RBF(gamma=0.1), or a function k(A, B), not {kernel!r}."
    )
