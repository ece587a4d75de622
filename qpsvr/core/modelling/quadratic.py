"""``quad_form(x, P)`` as a weighted sum of squares: by the edges of a graph, or by a factor of P."""

from __future__ import annotations

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Matrix, Vector, dense
from qpsvr._numerics.compensated import exact_excess
from qpsvr._numerics.rank import DEPENDENT

from ..certificate.bounds import NEGLIGIBLE
from ..form.balance import EXACT, balanced
from ..form.standard import stack
from ..program import Expression
from ..row_losses import RowLosses
from .sums import FEW


class Squares(NamedTuple):
    stated: Expression
    #: It is never more than a convex ``quad_form``, so that a lower bound on it is one on that too.
    expression: Expression
    #: False if P has an eigenvalue of the wrong sign beyond rounding, as ``psd_wrap`` allows.
    is_convex: bool
    #: Whether a computed eigenvalue was taken for 0.
    is_singular: bool = False

    @classmethod
    def of(cls, node: Expression) -> Squares:
        sign, x, P = 1 if node.is_convex() else -1, cp.vec(node.args[0], order="F"), _convex_matrix(node)
        diagonal = P.diagonal()
        if (P != 0).sum() == np.count_nonzero(diagonal):
            return cls(node, sign * np.maximum(diagonal, 0) @ cp.square(x), bool((diagonal >= 0).all()))
        if (by_edges := _by_edges(P, x)) is not None:
            return cls(node, sign * by_edges[0], True, by_edges[1])
        P = dense(P)
        used = np.flatnonzero(P.any(axis=0))
        # Without this, a column in small units would be lost in the rounding of the others.
        units = np.sqrt(np.where(diagonal[used] > 0, diagonal[used], np.abs(P).max()))
        scaled = P[np.ix_(used, used)] / units / units[:, None]
        if (R := _triangle(scaled)) is not None:
            axes = np.zeros((len(used), len(P)))
            axes[:, used] = R * units
            return cls(node, sign * cp.sum(cp.square(sparse.csr_array(axes) @ x)), True)
        values, vectors = np.linalg.eigh(scaled)
        largest = np.abs(values).max()
        kept = values > DEPENDENT * largest
        axes = np.zeros((int(kept.sum()), len(P)))
        # Rounding must not tie together variables that P keeps apart.
        axes[:, used] = np.where(np.abs(vectors) > DEPENDENT, vectors, 0.0)[:, kept].T * units
        # Each eigenvalue gives up its own rounding, which shows in the gap if the answer depends on it.
        weights = values[kept] - 4 * EPS * largest
        squares = sign * weights @ cp.square(axes @ x) if kept.any() else cp.Constant(0.0)
        return cls(node, squares, bool(values[0] >= -DEPENDENT * largest), not kept.all())

    def is_level_along(self, change: Vector, sizes: Vector) -> bool:
        """Whether Pd = 0 exactly, for a d near this change of x, whose terms have these sizes.

        An eigenvalue that was taken for 0 may be the square of a real difference between two columns.
        """
        P, zeros = sparse.csr_array(_convex_matrix(self.stated)), np.zeros(len(change))
        found = balanced(P, zeros, RowLosses.filled(len(change), -np.inf, np.inf), change)
        is_exact = np.abs(exact_excess(P, *found, zeros)) <= EXACT * (abs(P) @ np.abs(found.beta))
        return bool(
            is_exact.all() and (abs(P) @ (np.abs(found.beta - change) - NEGLIGIBLE * sizes) <= 0).all()
        )


def _triangle(P: Matrix) -> Matrix | None:
    """A Cholesky factor R, with RᵀR just below P, if P is definite far beyond its rounding.

    It has half the entries of the eigenvectors, and takes a small part of their time.
    """
    rounding = EPS * np.abs(P).sum(axis=0).max() * np.eye(len(P))
    try:
        np.linalg.cholesky(P - DEPENDENT / EPS * rounding)
        return np.linalg.cholesky(P - 4 * rounding, upper=True)
    except np.linalg.LinAlgError:
        return None


def _by_edges(P: Any, x: Expression) -> tuple[Expression, bool] | None:
    """If P is sparse and its diagonal dominates, as a graph Laplacian's does: one square for each entry.

    xᵀPx = Σ |Pᵢⱼ|(xᵢ ± xⱼ)² + Σ excessᵢ·xᵢ². It also returns whether some excess was taken for 0.
    """
    diagonal, count = P.diagonal(), (P != 0).sum()
    if count > FEW * len(diagonal):
        return None
    edges, identity = sparse.triu(sparse.csr_array(P), 1), sparse.eye_array(len(diagonal), format="csr")
    weights = np.abs(edges.data)
    excess = diagonal - np.bincount(np.append(edges.row, edges.col), np.tile(weights, 2), len(diagonal))
    if (excess < -DEPENDENT * diagonal).any():
        return None
    own = np.flatnonzero(excess > DEPENDENT * diagonal)
    pairs = identity[edges.row] + sparse.diags_array(np.sign(edges.data)) @ identity[edges.col]
    # Each excess gives up its own rounding, as an eigenvalue does.
    weights = np.append(weights, (excess - 4 * EPS * diagonal)[own])
    return weights @ cp.square(stack([pairs, identity[own]]) @ x), len(own) < len(diagonal)


def _convex_matrix(node: Expression) -> Any:
    P = node.args[1].value
    return (P + P.T) / (2 if node.is_convex() else -2)
