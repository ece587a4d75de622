"""The primal and the dual as plain matrices, for solvers that know nothing of kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Matrix, Vector, dense, is_sparse

from .constraints import Inequalities
from .row_losses import RowLosses


class QPMatrices(NamedTuple):
    """min ½xᵀPx + qᵀx with Gx ≤ h, Ax = b and lb ≤ x ≤ ub, in the order that qpsolvers takes.

    The matrices are ``csc_matrix``. A kind of constraint that the problem lacks is ``None``. P is singular,
    which rules out solvers such as quadprog. Nothing is rescaled, so keep y and C near 1.
    """

    P: Any
    q: Vector
    G: Any
    h: Vector | None
    A: Any
    b: Vector | None
    lb: Vector
    ub: Vector

    def dense(self) -> QPMatrices:
        """With NumPy arrays, for solvers such as DAQP."""
        return self._replace(
            **{name: dense(part) for name, part in self._asdict().items() if is_sparse(part)}
        )


def dual_matrices(K: Matrix, y: Vector, box: RowLosses, fit_intercept: bool) -> QPMatrices:
    """(14) in x = (α∧, α∨)."""
    n = len(y)
    # d charges (α∧ + α∨)², which is β² at the optimum and keeps the two apart even at ε = 0.
    P = np.block([[K, -K], [-K, K]])
    for rows, columns in product((np.arange(n), n + np.arange(n)), repeat=2):
        P[rows, columns] += box.diagonal
    q = np.concatenate([box.epsilon - y, box.epsilon + y])
    G = h = A = b = None
    if math.isfinite(box.budget):
        G, h = sparse.csc_matrix(np.ones(2 * n)), np.array([box.budget])
    if fit_intercept:
        A, b = sparse.csc_matrix(np.repeat([1.0, -1.0], n)), np.zeros(1)  # (10)
    return QPMatrices(
        sparse.csc_matrix(P), q, G, h, A, b, np.zeros(2 * n), np.concatenate([box.upper, np.abs(box.lower)])
    )


class _Block(NamedTuple):
    """Some variables of the primal: their columns of G, and their entries of diag P, q, lb and ub."""

    G: Any
    P: Vector | float = 0.0
    q: Vector | float = 0.0
    lb: Vector | float = -math.inf
    ub: Vector | float = math.inf


def primal_matrices(
    Phi: Matrix, y: Vector, box: RowLosses, fit_intercept: bool, shapes: Sequence[Inequalities]
) -> QPMatrices:
    """``Problem.primal_qp``. Phi has the training rows, and then the points of each shape constraint."""
    n, bounds = len(y), np.concatenate([box.upper, np.abs(box.lower)])
    # An edge that does not count, as in a row of weight 0, becomes 0 ≤ 1.
    counts, d = bounds > 0, np.tile(box.diagonal, 2)
    edges = sparse.diags_array(counts * 1.0) @ sparse.vstack([-sparse.eye_array(n), sparse.eye_array(n)])
    on_f = sparse.block_diag([edges, *(shape.matrix for shape in shapes)], format="csr")
    limits = np.where(counts, np.concatenate([box.epsilon - y, box.epsilon + y]), 1.0)
    slacks = -sparse.eye_array(on_f.shape[0], 2 * n)

    is_linear = counts & np.isfinite(bounds)
    blocks = [_Block(on_f @ Phi, P=1.0)]
    if fit_intercept:
        blocks.append(_Block(on_f @ np.ones((len(Phi), 1))))
    blocks.append(_Block(slacks, q=np.where(is_linear, bounds, 0), lb=0.0, ub=np.where(is_linear, np.inf, 0)))
    if d.any():
        blocks.append(_Block(slacks, P=1 / np.where(d > 0, d, 1), lb=0.0, ub=np.where(d > 0, np.inf, 0)))
    if math.isfinite(box.budget):
        blocks.append(_Block(slacks @ np.ones((2 * n, 1)), q=box.budget, lb=0.0))

    P, q, lb, ub = (
        np.concatenate([np.broadcast_to(getattr(block, name), block.G.shape[1]) for block in blocks])
        for name in ("P", "q", "lb", "ub")
    )
    G = sparse.hstack([sparse.csc_matrix(block.G) for block in blocks], format="csc")
    h = np.concatenate([limits, *(shape.limits for shape in shapes)])
    return QPMatrices(sparse.csc_matrix(sparse.diags_array(P)), q, G, h, None, None, lb, ub)
