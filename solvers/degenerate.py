"""Finish an answer where more edges meet than there are variables, or more β are 0 than Bᵀβ = c allows.

No projection then meets every limit, and a simplex method has to choose the active set. It solves for the
tiny change alone, which is iterative refinement for linear programs (Gleixner, Steffy and Wolter, 2016).
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Mask, Vector
from qpsvr._numerics.compensated import exact_excess
from qpsvr._numerics.threads import check
from qpsvr.core.certificate.bounds import ERROR_MARGIN, UpperBound
from qpsvr.core.certificate.verdict import Feasibility, Verdict
from qpsvr.core.form.standard import Point, Sparse, identity, stack

from .simplex import FEW_ENTRIES, RESOLUTION, solved

#: Each round resolves violations that are up to 1 / ``RESOLUTION`` times smaller.
_MOST_ROUNDS = 6
#: Moving the β of a row on its edge costs as if the row were this share of its size away.
_LEAST_COST = 1e-4


def within_limits(feasibility: Feasibility, u: Vector, has_function: Mask, units: Vector) -> Vector:
    """u, moved until each hard row in which it occurs holds. The functions stay, so this mends slacks too."""
    given, form = feasibility.upper, feasibility.upper.form
    values = has_function * (given.fitted - form.in_rows(given.u))
    allowed = given.violations() * (has_function & (feasibility.relative(1) <= feasibility.tol))
    dual = replace(form.dual, epsilon=form.dual.epsilon + allowed)
    hard = replace(form, functions=(), y=form.y - values, dual=dual)
    hard = hard.take(dual.hard_rows & (np.diff(form.B.indptr) > 0))
    for _ in range(_MOST_ROUNDS if hard.B.nnz <= FEW_ENTRIES else 0):
        upper, dual = UpperBound(hard, u, []), hard.dual
        if (holds := upper.violations(1) <= ERROR_MARGIN * upper.u_error).all():
            break
        # Half of what a row is allowed is left for the rounding of the new u. One that holds may stay.
        width = dual.epsilon + np.maximum(ERROR_MARGIN / 2 * upper.u_error, holds * upper.violations())
        least = np.where(dual.upper > 0, upper.r - width, -np.inf)
        most = np.where(dual.lower < 0, upper.r + width, np.inf)
        if (change := _least_move(hard.B, least, most, units)) is None:
            break
        # Only an exact 0 may satisfy all the rows, and a variable that has to be 0 would never get there.
        u = np.where(np.abs(u + change) <= RESOLUTION * np.abs(u), 0.0, u + change)
    return u


def rebalanced(verdict: Verdict, lengths: Vector) -> Iterator[Point]:
    """With β moved to meet Bᵀβ = c where that widens the gap least. Unlike in ``balanced``, a 0 may move."""
    form, dual, point = verdict.form, verdict.form.dual, verdict.point
    beta = np.clip(point.beta, dual.lower, dual.upper)
    excess = exact_excess(form.B, beta, 0 * beta, form.c)
    if not (verdict.feasibility.holds and excess.any() and 0 < form.B.nnz <= FEW_ENTRIES):
        return
    costs = np.abs(dual.slopes(beta, verdict.upper.r)) + _LEAST_COST * lengths
    limits = np.append(-excess, dual.lower - beta), np.append(-excess, dual.upper - beta)
    change = _least_move(stack([form.B.T, identity(len(beta))]), *limits, 1 / costs)
    if change is not None:
        yield Point(beta + change, point.u, form.fits(point))


def _least_move(M: Sparse, lower: Vector, upper: Vector, units: Vector) -> Vector | None:
    """The z of least Σ|z| / units with lower ≤ Mz ≤ upper, or ``None`` if none is found.

    It is scaled by the largest violation at z = 0, so that HiGHS resolves a tiny one too.
    """
    M = sparse.csr_array(M * units)
    sizes = abs(M).max(axis=1).toarray()
    sizes[sizes == 0] = 1.0
    M, lower, upper = (sparse.diags_array(1 / sizes) @ M).tocsr(), lower / sizes, upper / sizes
    scale = max(lower.max(), -upper.min())
    A, b = sparse.vstack([M, -M], format="csr"), np.append(upper, -lower) / scale
    near = np.flatnonzero(b < 1 / RESOLUTION)
    result = solved(check, np.ones(2 * len(units)), A_ub=sparse.hstack([A[near], -A[near]]), b_ub=b[near])
    return None if result is None else scale * units * np.subtract(*np.split(result.x, 2))
