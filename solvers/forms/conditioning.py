"""A standard form restated so that the steps do well on it, and the way back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import qr, solve_triangular

from qpsvr._numerics.arrays import Index, Mask, Matrix, Vector
from qpsvr.core.dual import Dual
from qpsvr.core.form.sizes import Sizes
from qpsvr.core.form.standard import Part, Point, Sparse, StandardForm
from qpsvr.core.kernels import Linear
from qpsvr.core.kernels.definiteness import examine

#: The most variables u that the fast solvers take, beside local ones. They hold a dense array with a column
#: for each.
MOST_VARIABLES = 500
#: The most rows of a local variable.
_FEW_ROWS = 32
#: A column of B that is this near to a mix of the others, relative to its length, is taken to be one.
_DEPENDENT = 1e-12


@dataclass(frozen=True, eq=False)
class Restated:
    form: StandardForm
    sizes: Sizes
    #: Takes a point of ``form`` to the form that was given.
    original: Callable[[Point], Point] = lambda point: point

    def with_even_rows(self, length: float | None = None, objective: float | None = None) -> Restated:
        """With no offsets in y, every row of the same ``length``, and the objective over ``objective``.

        By default the first function keeps its scale and gets λ = 1, so that G is often just its K.
        """
        form, sizes = self.form, self.sizes
        length = length or (float(sizes.functions[0]) if form.parts else 1.0)
        unit, rows = objective or (form.parts[0].weight if form.parts else 1.0), length / sizes.rows
        even = replace(
            sizes, origin=0 * sizes.origin, rows=np.full(len(rows), length), objective=sizes.objective / unit
        )

        def original(point: Point) -> Point:
            return self.original(Point(point.coefs, point.u + sizes.origin, unit * rows * point.beta))

        return Restated(form.rescaled(rows, sizes.origin, unit), even, original)

    def with_fewer_variables(self) -> Restated:
        """If the variables are too many, those with a squared cost become the weights of a linear kernel."""
        form, (rows, columns) = self.form, squared_variables(self.form)
        if len(form.c) <= MOST_VARIABLES or not len(rows) or len(rows) == form.n_rows:
            return self
        other_rows, others = (
            np.delete(np.arange(form.n_rows), rows),
            np.delete(np.arange(len(form.c)), columns),
        )
        slopes, rest = form.B[rows].sum(axis=1), form.take(other_rows)
        weights, B = slopes**2 / form.dual.diagonal[rows], rest.B[:, columns]
        centres = form.y[rows] / slopes - form.c[columns] / weights
        used = np.union1d(np.flatnonzero(np.diff(B.indptr)), [0])
        points = sparse.csr_array(B[used] @ sparse.diags_array(weights**-0.5))
        tested = examine(Linear(), points, Linear().diagonal(points), np.arange(len(used)), balanced=False)
        A = sparse.eye_array(len(other_rows), format="csr")[:, used]
        functions = *rest.parts, Part(Linear(), points, tested, 1.0, A, np.zeros(len(used)))
        fewer = StandardForm(
            functions, rest.y - B @ centres, rest.dual, rest.B[:, others], form.c[others], form.constant
        )

        def original(point: Point) -> Point:
            u, beta, pull = np.empty(len(form.c)), np.empty(form.n_rows), B.T @ point.beta
            u[others], u[columns] = point.u, centres + pull / weights
            beta[other_rows], beta[rows] = point.beta, (form.c[columns] - pull) / slopes
            return self.original(Point(point.coefs[:-1], u, beta))

        return Restated(fewer, Sizes.of(fewer), original)


def nearer_targets(dual: Dual, y: Vector, margin: float) -> Vector:
    """No further than ``margin`` beyond where a loss turns linear. Such a row's β is at its bound anyway."""
    limits = dual.epsilon + dual.linear_from(y) + margin
    return np.clip(y, -limits, limits)


def squared_variables(form: StandardForm) -> tuple[Index, Index]:
    """The rows that are just the square of one variable, and those variables, each of them once."""
    dual, (rows, columns) = form.dual, form.penalties
    is_square = (np.isinf(dual.lower) & np.isinf(dual.upper) & (dual.epsilon == 0))[rows]
    columns, first = np.unique(columns[is_square], return_index=True)
    return rows[is_square][first], columns


def orthonormal(B: Sparse) -> tuple[Matrix, Matrix]:
    """Q = BT with orthonormal columns that span those of B, and T."""
    if not (B.shape[0] and B.shape[1]):
        return np.zeros((B.shape[0], 0)), np.zeros((B.shape[1], 0))
    columns = B.toarray(order="F")
    norms = np.linalg.norm(columns, axis=0)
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
    is_local = (np.bincount(entries.col, minlength=B.shape[1]) <= _FEW_ROWS) & (B.shape[1] > MOST_VARIABLES)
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
