"""The β that fits a back end's answer to the primal. It gives none for the rows of an atom."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import cvxpy as cp
import numpy as np

from qpsvr._numerics.arrays import Vector
from qpsvr.core.form.balance import least_squares
from qpsvr.core.form.sizes import Sizes
from qpsvr.core.form.standard import Part, Point, StandardForm
from qpsvr.core.program import Expression
from qpsvr.core.reductions.far_targets import BackEndFarTargets
from qpsvr.core.reductions.scaling import BACK_END_SIZE, Scaling

from .form_dual import FormDual

#: As shares of a row's size: it is taken to be on its edge within the first, and idle beyond the second.
_ON_EDGE, _IDLE = 1e-7, 0.1
_MOST_ROUNDS = 3


def by_conditions(form: StandardForm, sizes: Sizes, r: Vector) -> Vector | None:
    """For a form without a kernel. The KKT conditions fix β off the edges, and Bᵀβ = c gives the rest.

    A β that leaves the box is held at its bound. That is quick, but may give ``None`` where many edges meet.
    """
    dual, beyond = form.dual, np.abs(r) - form.dual.epsilon
    is_free = (
        dual.counted & (dual.diagonal == 0) & ((np.abs(beyond) < _ON_EDGE * sizes.rows) | dual.is_equality)
    )
    wanted = np.divide(beyond, dual.diagonal, out=np.full(len(r), np.inf), where=dual.diagonal > 0)
    beta = np.clip(np.copysign(np.where(beyond > 0, wanted, 0.0), r), dual.lower, dual.upper)
    beta[is_free := is_free | np.isinf(beta)] = 0.0
    for _ in range(_MOST_ROUNDS):
        if is_free.any() and len(form.c):
            left = form.c - (beta * ~is_free) @ form.B
            beta[is_free] = least_squares(form.B[is_free].T.tocsr(), left, sizes.variables**2)
        inside = np.clip(beta, dual.lower, dual.upper)
        if np.abs(beta - inside) @ sizes.rows <= _ON_EDGE * np.abs(beta) @ sizes.rows:
            terms = np.abs(beta) @ form.abs_B + np.abs(form.c)
            is_balanced = (
                np.abs(beta @ form.B - form.c) @ sizes.variables <= _ON_EDGE * terms @ sizes.variables
            )
            return beta if is_balanced else None
        beta, is_free = inside, is_free & (inside == beta)
    return None


def by_program(
    form: StandardForm,
    sizes: Sizes,
    r: Vector,
    coefficients: Sequence[Vector],
    cost: float,
    solve: Callable[[cp.Problem], bool],
) -> Vector | None:
    """The back end does give the ``coefficients`` of (9). So this is the dual with a diagonal for each K.

    ``cost`` is that of moving a typical row. ``solve`` says whether it has found values.
    """
    beta, dual = np.zeros(len(r)), form.dual
    outwards = np.maximum(np.where(dual.upper > 0, r, -np.inf), np.where(dual.lower < 0, -r, -np.inf))
    rows = np.flatnonzero(outwards >= dual.epsilon - _IDLE * sizes.rows)
    if not len(rows):
        return beta
    sizes = replace(sizes, origin=0 * sizes.origin, rows=sizes.rows[rows])
    form = replace(form, y=r - np.sign(r) * dual.violations(r)).take(rows)
    scaling = Scaling(
        BackEndFarTargets(form, sizes, sizes.rows).form, sizes, BACK_END_SIZE, cost / BACK_END_SIZE
    )
    scaled = scaling.apply(Point(beta[rows], sizes.origin, coefficients)).own or []

    def distance(place: int, part: Part, v: Expression) -> Expression:
        apart = v - math.sqrt(part.weight) * np.asarray(scaled[place])
        return len(part.c) * cp.sum_squares(cp.multiply(part.tested.operator.sizes, apart))

    assert scaling.sizes is not None
    stated = FormDual(scaling.form, scaling.sizes, distance)
    if not solve(cp.Problem(cp.Minimize(stated.program.total), list(stated.program.constraints.values()))):
        return None
    beta[rows] = scaling.invert(stated.point()).beta
    return beta
