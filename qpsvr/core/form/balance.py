"""Move β as little as possible to meet Bᵀβ = c, which is (10). Only such a β bounds the optimum.

Nothing here has to be trusted: ``certificate.bounds`` checks the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lu_factor, lu_solve, pinv
from scipy.sparse.linalg import splu

from qpsvr._numerics.arrays import EPS, Mask, Vector
from qpsvr._numerics.compensated import exact_excess, two_sum
from qpsvr._numerics.quasidefinite import Quasidefinite
from qpsvr._numerics.rank import DEPENDENT, INDEPENDENT, can_be_factored

from ..row_losses import RowLosses
from .standard import Sparse

#: What is left of an equation, as a share of its terms, that counts as exactly 0. No float64 β can get so
#: near, and so this takes a ``low`` part.
EXACT = EPS**1.5
_MOST_ROUNDS = 12
#: A square of this many entries may be full.
_SMALL_SQUARE = 250_000
#: The most entries in a row that adds little to it.
_SHORT_ROW = 32
#: Added to the unit diagonal, so that dependent equations can be factored.
_RIDGE = 1e-13
#: Given the equations' excess, the change of β that removes it.
_Correction = Callable[[Vector], Vector]
#: Gives one, from B, the rows' weights and the equations' terms.
_Method = Callable[[Sparse, Vector, Vector], _Correction]


class Balanced(NamedTuple):
    """The multipliers are the exact sums of the two. ``low`` lies below the last digit of ``beta``."""

    beta: Vector
    low: Vector


def balanced(B: Sparse, c: Vector, dual: RowLosses, beta: Vector, reach: Vector | float = np.inf) -> Balanced:
    """The β in the box, near the given one, that comes nearest to meeting the equations.

    Each β moves in proportion to its room, so zeros and bounds stay exact. No room counts beyond ``reach``.
    """
    found = Balanced(np.clip(beta, dual.lower, dual.upper), np.zeros(len(beta)))
    # The normal equations are quick, but their rounding hides the columns that are nearly dependent.
    found, error = _refined(B, c, dual, found, reach, _by_normal_equations)
    return (
        _refined(B, c, dual, found, reach, _by_singular_values)[0] if EXACT < error <= INDEPENDENT else found
    )


def summing_to_zero(dual: RowLosses, beta: Vector, kept: Mask | bool, slopes: Vector) -> Balanced:
    """``balanced`` for Σβ = 0 alone, which any β can be brought to. The ``kept`` rows move last.

    ``slopes`` are those of the dual along each β. The last digits go where they cost least.
    """
    beta, low = dual.project(beta, True, kept), np.zeros(len(beta))
    if excess := math.fsum(beta.tolist()):
        room = beta - dual.lower if excess > 0 else dual.upper - beta
        low[np.argmin(np.where(room > 2 * abs(excess), np.abs(slopes), np.inf))] = -excess
    return Balanced(beta, low)


def _refined(
    B: Sparse, c: Vector, dual: RowLosses, found: Balanced, reach: Vector | float, method: _Method
) -> tuple[Balanced, float]:
    """The best of some rounds of iterative refinement, and its largest excess as a share of the terms."""
    best, least, earlier, correction, sizes = found, np.inf, np.inf, None, abs(B)
    for _ in range(_MOST_ROUNDS):
        excess, terms = exact_excess(B, *found, c), np.abs(found.beta) @ sizes + np.abs(c)
        error = float((np.abs(excess) / np.where(terms > 0, terms, 1)).max(initial=0))
        best, least = (found, error) if error < least else (best, least)
        if not EXACT < error < (np.inf if correction is None else earlier / 2):
            break
        correction = correction or method(B, _weights(sizes, terms, dual, found.beta, reach), terms)
        (found, has_stopped), earlier = _moved(found, -correction(excess), dual), error
        correction = None if has_stopped else correction
    return best, least


def _weights(sizes: Sparse, terms: Vector, dual: RowLosses, beta: Vector, reach: Vector | float) -> Vector:
    """Each β's room, up to where it would be as large as all the terms of one of its equations."""
    shares = sizes @ np.divide(1, terms, out=np.full(len(terms), np.inf), where=terms > 0)
    room = np.minimum(dual.upper - beta, beta - dual.lower)
    room = np.minimum(np.where(dual.epsilon > 0, np.minimum(room, np.abs(beta)), room), reach)
    return np.asarray(np.minimum(room, np.divide(1, shares, out=np.zeros(len(shares)), where=shares > 0)))


def _moved(old: Balanced, change: Vector, dual: RowLosses) -> tuple[Balanced, bool]:
    """The new multipliers, and whether one has stopped at 0 or at a bound."""
    beta, lost = two_sum(old.beta, change)
    beta, low = two_sum(beta, lost + old.low)
    # A β that has to be 0 would lose some digits in each round, and never get there.
    stops = np.clip(np.where(np.abs(beta) < EPS**0.5 * np.abs(old.beta), 0.0, beta), dual.lower, dual.upper)
    has_stopped = (stops != beta) | (beta == np.where(low > 0, dual.upper, dual.lower)) & (low != 0)
    return Balanced(stops, np.where(has_stopped, 0.0, low)), bool(has_stopped.any())


def _by_normal_equations(B: Sparse, weights: Vector, terms: Vector) -> _Correction:
    unit = weights / (weights.max(initial=0) or 1.0)
    solve = _normal_equations(B, unit**2)
    return lambda excess: unit**2 * (B @ solve(excess))


def _by_singular_values(B: Sparse, weights: Vector, terms: Vector) -> _Correction:
    """What cannot be removed is shared among the equations, in proportion to their terms."""
    rows = np.flatnonzero(weights)
    columns = np.intersect1d(B[rows].indices, np.flatnonzero(terms))
    if not (len(columns) and can_be_factored(len(rows), len(columns))):
        return lambda excess: np.zeros(len(weights))
    scaled = weights[rows, None] * B[rows][:, columns].toarray() / terms[columns]
    inverse = pinv(scaled, rtol=DEPENDENT, check_finite=False)

    def correction(excess: Vector) -> Vector:
        change = np.zeros(len(weights))
        change[rows] = weights[rows] * ((excess[columns] / terms[columns]) @ inverse)
        return change

    return correction


def least_squares(B: Sparse, y: Vector, weights: Vector) -> Vector:
    """The z that minimises Σ weights·(y − Bz)²."""
    solve, z = _normal_equations(B, weights), np.zeros(B.shape[1])
    for _ in range(3):  # The later steps correct the rounding of the first.
        z += solve(B.T @ (weights * (y - B @ z)))
    return z


def _normal_equations(B: Sparse, weights: Vector) -> Callable[[Vector], Vector]:
    """Solves (Bᵀ diag(weights) B)z = e."""
    rows = np.flatnonzero(weights)
    root = B[rows].astype(np.float64)
    root.data *= np.repeat(np.sqrt(weights[rows]), np.diff(root.indptr))
    norms = np.sqrt(np.bincount(root.indices, root.data**2, B.shape[1]))
    inverse = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    root.data *= inverse[root.indices]
    # Long rows, such as a mean, would fill the square. While they are few, they stay unknowns of their own.
    lengths = np.diff(root.indptr)
    long = lengths[lengths > _SHORT_ROW].astype(np.float64)
    is_filled = long @ long > _SMALL_SQUARE and 2 * len(long) < root.shape[1]
    solve = (is_filled and _augmented_solver(root)) or _square_solver(root)
    return lambda excess: inverse * solve(inverse * excess)


def _augmented_solver(root: Sparse) -> Callable[[Vector], Vector] | None:
    """As ``_square_solver``, from v + root·z = 0 and rootᵀv − ridge·z = −e."""
    rows, count = root.shape
    is_row = np.arange(rows + count) < rows
    plan = Quasidefinite(sparse.block_array([[None, root], [root.T, None]], format="csr"), is_row, 0)
    solve = plan.factor(np.where(is_row, 1.0, -_RIDGE), np.zeros((0, 0)))
    return solve and (lambda excess: solve(np.append(np.zeros(rows), -excess))[rows:])


def _square_solver(root: Sparse) -> Callable[[Any], Any]:
    """Solves (rootᵀroot + ridge)z = e."""
    count = root.shape[1]
    if 20 * root.nnz > root.shape[0] * count:
        root = root.toarray()
        factors = lu_factor(root.T @ root + _RIDGE * np.eye(count), check_finite=False)
        return partial(lu_solve, factors, check_finite=False)
    square = sparse.csc_array(root.T @ root + _RIDGE * sparse.eye_array(count))
    # An order for a symmetric matrix fills far less, and a definite one needs no pivoting.
    solve: Callable[[Any], Any] = splu(square, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve
    return solve
