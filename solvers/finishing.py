"""Tidy a method's last point into one that can be certified.

A method only approaches the rows that hold with equality, and the β that are 0 or at a bound. The verdict
allows a row without a function no more than its rounding, so these are made exact here.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qpsvr._numerics.arrays import Mask, Vector
from qpsvr.core.certificate.bounds import ERROR_MARGIN, UpperBound
from qpsvr.core.certificate.report import Bound
from qpsvr.core.certificate.verdict import Verdict
from qpsvr.core.form.balance import balanced
from qpsvr.core.form.sizes import Sizes
from qpsvr.core.form.standard import Point, StandardForm
from qpsvr.core.row_losses import RowLosses

from .degenerate import within_limits

#: Moving onto some edges may cross others, which then join them.
_MOST_ROUNDS = 4
#: The share of its size by which a variable moves as readily as one that is far smaller moves all the way.
_SMALL_MOVE = 1e-4


def exact_points(verdict: Verdict, sizes: Sizes, proof: Bound) -> Iterator[Point]:
    """Points near the verdict's own, each worth a certificate."""
    form, point = verdict.form, verdict.point
    has_function = ~_rows_without_functions(form, point)
    beta, is_on_edge = _decided(verdict.upper, point.beta, sizes.rows)
    # Those decisions may be wrong, so another try only mends the violations. Often that is all it takes.
    tries = (is_on_edge, beta), (None, point.beta)
    for edges, multipliers in tries[:: -1 if verdict.is_near() else 1]:
        u = on_edges(form, point, edges, sizes.variables)
        if not (np.array_equal(u, point.u) and np.array_equal(multipliers, point.beta)):
            yield Point(multipliers, u, form.fits(point))
        if (
            edges is None
            and (mended := within_limits(verdict.feasibility, u, has_function, sizes.variables)) is not u
        ):
            yield Point(multipliers, mended, form.fits(point))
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
    has_only_u = _rows_without_functions(form, point)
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


def _rows_without_functions(form: StandardForm, point: Point) -> Mask:
    has_only_u = np.diff(form.B.indptr) > 0
    for part, f in zip(form.parts, form.fits(point), strict=True):
        has_only_u &= (part.row_norms == 0) | (isinstance(f, np.ndarray) and not f.any())
    return np.asarray(has_only_u)
