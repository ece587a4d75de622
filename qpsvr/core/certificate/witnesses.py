"""Check the witnesses that a standard form has no optimum. How they were found plays no part."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Mask, Vector
from qpsvr._numerics.compensated import exact_excess
from qpsvr._numerics.rank import has_clear_rank

from ..form.balance import balanced
from ..form.standard import Point, Sparse, StandardForm
from ..row_losses import RowLosses
from .bounds import ERROR_MARGIN, excess_if_feasible
from .verdict import Feasibility

#: Limits, or slopes, must disagree by this share of their size. Less may be how they were rounded.
DISAGREEMENT = 1e4 * EPS


@dataclass(frozen=True, eq=False)
class Contradiction:
    """Multipliers δ of the hard rows, in whose sum every unknown cancels (Farkas's lemma).

    An answer that met those rows would have yᵀδ − Σεⱼ|δⱼ| ≤ 0, but that is the ``margin``, which is above 0.
    """

    delta: Vector
    margin: float

    @classmethod
    def near(cls, form: StandardForm, delta: Vector) -> Contradiction | None:
        """The one that these multipliers are close to, if there is one.

        A function cancels if each of its values does, or each of its explicit features.
        """
        cone = _hard_sides(form.dual)
        if not (rows := np.flatnonzero(delta := np.clip(delta, cone.lower, cone.upper))).size:
            return None
        used, cone = form.take(rows), cone.take(rows)
        choices = [used, used.with_weights(np.inf)] if any(p.features for p in used.parts) else [used]
        for each in choices:
            unknowns = free_columns(each)[: len(rows)]
            if (found := cancelling(unknowns, cone, delta[rows], used.y != 0)) is None:
                continue
            terms = np.append(used.y * found, -cone.epsilon * np.abs(found))
            is_rounded = each.with_rounded_features and not has_clear_rank(unknowns, found)
            if terms.sum() > DISAGREEMENT * np.abs(terms).sum() and not is_rounded:
                delta[rows] = found
                return cls(delta, float(terms.sum()))
        return None


def cancelling(M: Sparse, cone: RowLosses, delta: Vector, counted: Mask) -> Vector | None:
    """Multipliers near these with Mᵀδ = 0, as ``excess_if_feasible`` means it, or ``None``."""
    zeros = np.zeros(M.shape[1])
    found = balanced(M, zeros, cone, delta)
    return None if excess_if_feasible(M, zeros, cone, found, counted) is None else found.beta


@dataclass(frozen=True, eq=False)
class Ray:
    """A feasible point, and a direction of u along which it stays so while the objective falls for ever."""

    point: Point
    start: Feasibility
    direction: Vector
    #: The objective changes by at most this per unit of the direction.
    slope: float

    @classmethod
    def checked(cls, form: StandardForm, point: Point, direction: Vector, tol: float) -> Ray | None:
        start, slope = Feasibility.of(form, point, tol), falling_slope(form, direction)
        return cls(point, start, direction, slope) if slope is not None and start.holds else None


def falling_slope(form: StandardForm, direction: Vector, sizes: Vector | None = None) -> float | None:
    """The objective's final slope along a direction of u, if it is below 0 and no row stops it.

    Rows whose terms cancel but for rounding, given the ``sizes`` of the direction's entries, must cancel
    exactly along a direction nearby. That gives the slope, since nearly parallel rows magnify any error.
    """
    B, zeros = form.B, np.zeros(len(direction))
    terms = abs(B) @ (np.abs(direction) if sizes is None else sizes)
    is_level = np.abs(B @ direction) <= ERROR_MARGIN * EPS * terms
    free = RowLosses.filled(len(direction), -np.inf, np.inf)
    if (exact := cancelling(B[is_level].T.tocsr(), free, direction, direction != 0)) is None:
        return None
    change, terms = -exact_excess(B.T.tocsr(), exact, zeros, 0 * form.y), abs(B) @ np.abs(exact)
    # Where the sign of a change is in doubt, the row must allow both.
    sides = [np.where(change + way * EPS * terms > 0, form.dual.upper, form.dual.lower) for way in (1, -1)]
    bounds = np.where(is_level | (terms == 0), 0.0, np.where(abs(sides[0]) > abs(sides[1]), *sides))
    slope = float(form.c @ exact + bounds @ change)
    if not slope < -DISAGREEMENT * (np.abs(form.c) @ np.abs(exact) + np.abs(bounds) @ terms):
        return None
    weights = np.divide(is_level, terms, out=np.zeros(len(terms)), where=terms > 0)
    is_rounded = form.with_rounded_features and not has_clear_rank(B[:, np.flatnonzero(exact)], weights)
    return None if is_rounded else slope


def free_columns(form: StandardForm) -> Sparse:
    """The rows' coefficients, if each function could take any values at its distinct points."""
    return sparse.hstack([form.B, *(part.on_distinct_points() for part in form.parts)], format="csr")


def _hard_sides(dual: RowLosses) -> RowLosses:
    """The box with only those sides that are constraints."""
    lower, upper = (np.where(np.isinf(side) & dual.hard_rows, side, 0.0) for side in (dual.lower, dual.upper))
    return replace(dual, lower=lower, upper=upper)
