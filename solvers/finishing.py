"""Tidy a method's last point into one that can be certified.

A method only approaches the rows that hold with equality, and the β that are 0 or at a bound. The verdict
allows a row without a function no more than its rounding, so these are made exact here.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qpsvr._numerics.arrays import Mask, Vector
from qpsvr._numerics.compensated import exact_excess
from qpsvr._numerics.threads import check
from qpsvr.core.certificate.bounds import ERROR_MARGIN, UpperBound
from qpsvr.core.certificate.report import Bound
from qpsvr.core.certificate.verdict import Verdict
from qpsvr.core.form.balance import balanced
from qpsvr.core.form.sizes import Sizes
from qpsvr.core.form.standard import Point, StandardForm, identity, stack
from qpsvr.core.row_losses import RowLosses

from .simplex import FEW_ENTRIES, RESOLUTION, least_move

#: Moving onto some edges may cross others, which then join them.
_MOST_ROUNDS = 6
#: The share of its size by which a variable moves as readily as one that is far smaller moves all the way.
_SMALL_MOVE = 1e-4


def exact_points(verdict: Verdict, sizes: Sizes, proof: Bound) -> Iterator[Point]:
    """Points near the verdict's own, each worth a certificate."""
    form, point = verdict.form, verdict.point
    beta, is_on_edge = _decided(verdict.upper, point.beta, sizes.rows)
    # Those decisions may be wrong, so the second try only mends the violations.
    for edges, multipliers in (is_on_edge, beta), (None, point.beta):
        u = on_edges(form, point, edges, sizes.variables)
        if not (np.array_equal(u, point.u) and np.array_equal(multipliers, point.beta)):
            yield Point(multipliers, u, form.fits(point))
    # Where more edges meet than there are variables, a simplex method has to choose among them.
    mended = _within_limits(form, point._replace(u=u), sizes.variables)
    if mended is not u:
        yield Point(beta, mended, form.fits(point))
    if (beta_mended := _rebalanced(verdict.upper, point.beta, sizes.rows)) is not None:
        yield Point(beta_mended, mended, form.fits(point))
    # No gap is small beside an optimum of 0, so such an answer must be exact: with f = 0, and no loss at all.
    if proof.scale < proof.tol * sizes.cheapest_move(form):
        flat = form.flattened(point)
        if form.has_linear_terms:
            for u in on_edges(form, flat, is_on_edge, sizes.variables), sizes.origin, 0 * point.u:
                yield flat._replace(u=u, beta=np.where(form.dual.diagonal > 0, 0.0, beta))
        else:
            hard = replace(form, dual=form.dual.hardened())
            for start in flat, flat._replace(u=sizes.origin):
                yield flat._replace(u=on_edges(hard, start, None, sizes.variables))


def _decided(upper: UpperBound, beta: Vector, lengths: Vector) -> tuple[Vector, Mask]:
    """β at 0 or its bound where the residual asks for that, and the rows that lie on an edge instead.

    At an optimum a row's distance from its edge is 0, or else that of its β from where it should be. The
    smaller of the two, each beside its natural size, is taken for the one that is.
    """
    dual, r = upper.form.dual, upper.r
    beta, beyond = np.clip(beta, dual.lower, dual.upper), np.abs(r) - dual.epsilon
    bound = np.where(beyond > 0, np.where(r > 0, dual.upper, dual.lower), 0.0)
    largest = np.abs(beta * lengths).max(initial=0) / lengths
    is_linear = (dual.diagonal == 0) | (bound == 0) | (beyond > dual.linear_from(r))
    is_decided = is_linear & (np.abs(beta - bound) * lengths < np.abs(beyond) * largest)
    return np.where(is_decided, bound, beta), ~is_decided & (dual.diagonal == 0) & (beta != 0)


def on_edges(
    form: StandardForm, point: Point, chosen: Mask | None = None, units: Vector | float = np.inf
) -> Vector:
    """u, moved as little as possible so that these rows lie on their edges, and no hard row is violated.

    Only rows without a function count. A soft one goes just inside, where its rounding costs nothing.
    """
    dual, u = form.dual, point.u
    has_only_u = _has_only_u(form, point)
    flat, anywhere = replace(form, functions=()), RowLosses.filled(len(u), -np.inf, np.inf)
    chosen, one_edge = has_only_u & (False if chosen is None else chosen), dual.one_edge
    is_equality = has_only_u & dual.is_equality
    for round_number in range(_MOST_ROUNDS):
        upper = UpperBound(flat, u, [])
        crossed = has_only_u & ~chosen & (upper.violations() > 0)
        if not (crossed.any() or (chosen.any() and not round_number)):
            break
        rows = np.flatnonzero(chosen := chosen | crossed | is_equality)
        inside = ~dual.hard_rows * 2 * ERROR_MARGIN * upper.r_error
        edges = np.where(
            one_edge,
            one_edge * (dual.epsilon - inside),
            np.sign(upper.r) * np.maximum(dual.epsilon - inside, 0),
        )
        # Bu = y − edges are equations like Bᵀβ = c, with u in the place of β.
        u = balanced(form.B[rows].T.tocsr(), (form.y - edges)[rows], anywhere, u, _SMALL_MOVE * units).beta
    return u


def _has_only_u(form: StandardForm, point: Point) -> Mask:
    has_only_u = np.diff(form.B.indptr) > 0
    for part, f in zip(form.parts, form.fits(point), strict=True):
        has_only_u &= (part.row_norms == 0) | (isinstance(f, np.ndarray) and not f.any())
    return np.asarray(has_only_u)


def _within_limits(form: StandardForm, point: Point, units: Vector) -> Vector:
    """u, moved until each hard row without a function holds to its rounding."""
    hard = replace(form, functions=()).take(_has_only_u(form, point) & form.dual.hard_rows)
    dual, u = hard.dual, point.u
    for _ in range(_MOST_ROUNDS if hard.B.nnz <= FEW_ENTRIES else 0):
        upper = UpperBound(hard, u, [])
        if (upper.violations(1) <= ERROR_MARGIN * upper.u_error).all():
            break
        # Half of what a row is allowed is left for the rounding of the new u.
        width = dual.epsilon + ERROR_MARGIN / 2 * upper.u_error
        limits = (
            np.where(dual.upper > 0, upper.r - width, -np.inf),
            np.where(dual.lower < 0, upper.r + width, np.inf),
        )
        if (change := least_move(hard.B, *limits, units, check)) is None:
            break
        # Only an exact 0 may satisfy all the rows, and a variable that has to be 0 would never get there.
        u = np.where(np.abs(u + change) <= RESOLUTION * np.abs(u), 0.0, u + change)
    return u


def _rebalanced(upper: UpperBound, beta: Vector, lengths: Vector) -> Vector | None:
    """β, moved to meet Bᵀβ = c where that widens the gap least. Unlike in ``balanced``, a 0 may move too."""
    form, dual = upper.form, upper.form.dual
    beta = np.clip(beta, dual.lower, dual.upper)
    excess = exact_excess(form.B, beta, 0 * beta, form.c)
    if not (excess.any() and form.B.nnz <= FEW_ENTRIES):
        return None
    costs = np.abs(dual.slopes(beta, upper.r)) + _SMALL_MOVE * lengths
    limits = np.append(-excess, dual.lower - beta), np.append(-excess, dual.upper - beta)
    change = least_move(stack([form.B.T, identity(len(beta))]), *limits, 1 / costs, check)
    return None if change is None else beta + change
