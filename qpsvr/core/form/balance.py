"""Move β as little as possible to meet Bᵀβ = c, which is (10). Only such a β bounds the optimum."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve
from scipy.sparse.linalg import splu

from qpsvr._numerics.arrays import EPS, Vector

from ..dual import Dual
from .standard import Sparse

#: What is left of an equation, as a share of its terms, that counts as their rounding.
_ROUNDING = 1e-13
_MOST_ROUNDS = 12
#: Added to the unit diagonal, so that dependent equations can be factored.
_RIDGE = 1e-13


def balanced(B: Sparse, c: Vector, dual: Dual, beta: Vector, lengths: Vector) -> Vector | None:
    """A β in the box that meets the equations, or ``None`` if there is none near the given one.

    ``lengths`` are the rows' sizes. Each β moves in proportion to its room, so zeros and bounds stay exact.
    """
    beta, sizes = np.clip(beta, dual.lower, dual.upper), abs(B)
    if not (B.shape[0] and B.shape[1]):
        return None if c.any() else beta
    # Where all the terms of an equation should be 0, they are judged by the largest β elsewhere.
    largest = np.abs(beta * lengths).max() / lengths
    floor = 1e-3 * (sparse.diags_array(largest) @ sizes).max(axis=0).toarray().ravel()
    best, least = beta, np.inf
    for _ in range(_MOST_ROUNDS):
        excess, terms = B.T @ beta - c, sizes.T @ np.abs(beta) + np.abs(c) + floor
        error = float((np.abs(excess) / np.where(terms > 0, terms, 1)).max())
        has_stalled = error > least / 2 and least <= _ROUNDING
        best, least = (beta, error) if error < least else (best, least)
        if error <= 4 * EPS or has_stalled:
            break
        room = np.minimum(np.minimum(dual.upper - beta, beta - dual.lower), largest)
        weights = np.where(dual.epsilon > 0, np.minimum(room, np.abs(beta)), room) / lengths
        beta = np.clip(beta - weights * (B @ normal_equations(B, weights)(excess)), dual.lower, dual.upper)
    return best if least <= _ROUNDING else None


def normal_equations(B: Sparse, weights: Vector) -> Callable[[Vector], Vector]:
    """Solves (Bᵀ diag(weights) B)z = e."""
    rows = np.flatnonzero(weights)
    root = sparse.diags_array(np.sqrt(weights[rows])) @ B[rows]
    norms = np.sqrt(root.power(2).sum(axis=0))
    inverse = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    root = root @ sparse.diags_array(inverse)
    if 20 * root.nnz > root.shape[0] * root.shape[1]:
        root = root.toarray()
        solve = partial(lu_solve, lu_factor(root.T @ root + _RIDGE * np.eye(len(norms))))
    else:
        solve = splu(sparse.csc_array(root.T @ root + _RIDGE * sparse.eye_array(len(norms)))).solve
    return lambda excess: inverse * solve(inverse * excess)
