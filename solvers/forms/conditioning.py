"""A standard form restated so that the steps do well on it, and the way back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import qr, solve_triangular

from qpsvr._numerics.arrays import Mask, Matrix, Vector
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
        squared = Squared(self.form)
        if len(self.form.c) <= MOST_VARIABLES or not len(squared.columns):
            return self
        rest, features = squared.rest, squared.features
        used = np.union1d(np.flatnonzero(np.diff(features.indptr)), [0])
        points, A = features[used], sparse.eye_array(rest.n_rows, format="csr")[:, used]
        tested = examine(Linear(), points, Linear().diagonal(points), np.arange(len(used)), balanced=False)
        part = Part(Linear(), points, tested, 1.0, A, np.zeros(len(used)))
        fewer = replace(rest, functions=(*rest.parts, part))

        def original(point: Point) -> Point:
            return self.original(
                squared.original(point._replace(coefs=point.coefs[:-1]), point.beta @ features)
            )

        return Restated(fewer, Sizes.of(fewer), original)


class Squared:
    """The variables that have a square of their own, as w: moved and scaled so that they cost ½‖w‖².

    ``rest`` is the form without them and those rows, to whose rows they add ``features @ w``.
    """

    def __init__(self, form: StandardForm) -> None:
        dual, (rows, columns) = form.dual, form.penalties
        is_square = (np.isinf(dual.lower) & np.isinf(dual.upper) & (dual.epsilon == 0))[rows]
        columns, first = np.unique(columns[is_square], return_index=True)
        # A method needs at least one row.
        count = len(columns) if len(columns) < form.n_rows else 0
        self._form, self._rows, self.columns = form, rows[is_square][first[:count]], columns[:count]
        self._slopes, cost = form.B[self._rows].sum(axis=1), form.c[self.columns]
        self._roots = np.abs(self._slopes) / np.sqrt(dual.diagonal[self._rows])
        self._centres = form.y[self._rows] / self._slopes - cost / self._roots**2
        self._other_rows = np.delete(np.arange(form.n_rows), self._rows)
        self._others = np.delete(np.arange(len(form.c)), self.columns)
        rest = form.take(self._other_rows)
        own = rest.B[:, self.columns]
        self.features = sparse.csr_array(own @ sparse.diags_array(1 / self._roots))
        self.rest = replace(
            rest,
            y=rest.y - own @ self._centres,
            B=rest.B[:, self._others],
            c=form.c[self._others],
            constant=form.constant + float(cost @ (self._centres + cost / self._roots**2 / 2)),
        )

    def original(self, point: Point, w: Vector) -> Point:
        """Given a point of ``rest``."""
        u, beta, c = np.empty(len(self._form.c)), np.empty(self._form.n_rows), self._form.c[self.columns]
        u[self._others], u[self.columns] = point.u, self._centres + w / self._roots
        beta[self._other_rows], beta[self._rows] = point.beta, (c - w * self._roots) / self._slopes
        return Point(point.coefs, u, beta)


def nearer_targets(dual: Dual, y: Vector, margin: float) -> Vector:
    """No further than ``margin`` beyond where a loss turns linear. Such a row's β is at its bound anyway."""
    limits = dual.epsilon + dual.linear_from(y) + margin
    return np.clip(y, -limits, limits)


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
