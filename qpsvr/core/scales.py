"""The sizes against which a problem's errors are judged. A few extreme rows must not set them.

A target of 1e12 adds 1e12·C to the objective, and no model can remove that. A gap of 1e-8 of such an
objective would say nothing about the other rows. The same holds for a few weights of 1e12.

A target is far out beyond ``FAR`` median deviations from the centre of y, and a row is heavy beyond
``HEAVY`` times the median weight. So that a majority of extreme rows cannot set the scale either, a median
counts only up to ``FAR`` times the lowest decile. More than nine rows in ten do set it.

Under a loss that grows linearly, how far out a target lies then changes neither the answer nor the verdict.
A squared loss follows the target, as its definition demands. ``certificate.measures`` applies these sizes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qpsvr._numerics.arrays import EPS, Vector

from .dual import Dual

#: A value is far out beyond this many median deviations, which is 20σ of normal data.
FAR = 30
#: A far-out row's β is taken to be at its bound within this relative distance.
AT_BOUND = 1e-5
#: A row is heavy beyond this many times the median weight.
HEAVY = 100


class Units(NamedTuple):
    """An origin and a unit for y and f. The intercept absorbs the origin, so that it costs no digits."""

    origin: float
    unit: float = 1.0

    def scaled(self, y: Any) -> Any:
        return (y - self.origin) / self.unit

    def unscaled(self, f: Any) -> Any:
        """For numbers and for CVXPY expressions."""
        return self.origin + self.unit * f


@dataclass(frozen=True, eq=False)
class Scales:
    #: The median of y, or the quantile that an asymmetric loss aims at. It is 0 without an intercept.
    centre: float
    #: The range of all of y, or its largest size without an intercept.
    span: float
    #: The same without the far-out targets. Errors are judged by this, the manual's "range of y".
    #: Unless ``span`` is smaller, it is at least ε, and at least 100ε in a hard tube.
    length: float
    #: The range that solvers should expect of f: ``length``, or as far towards the far-out targets as one β
    #: can move f. This is ``Problem.y_scale``.
    reach: float
    #: What brings each heavy row's weight down to an ordinary one, or ``None`` if no row is heavy.
    shares: Vector | None

    @classmethod
    def of(cls, y: Vector, cost: Vector, dual: Dual | None, diagonal: Vector, fit_intercept: bool) -> Scales:
        """Given each training row's y, Cᵢ and Kᵢᵢ."""
        every_cost, rows = cost, np.flatnonzero(cost)
        y, cost, dual = y[rows], cost[rows], dual and dual.take(rows)
        is_hard = dual is not None and dual.is_hard
        centre, span = _centre(y, dual) if fit_intercept else 0.0, _span(y, dual, fit_intercept)
        deviations = np.abs(y - centre)
        length = reach = min(extent(y, deviations, fit_intercept), span)
        if length < span:
            epsilon = 0.0 if dual is None else median(dual.epsilon)
            bound = median(cost if dual is None else np.maximum(dual.upper, -dual.lower))
            one_beta = bound * float(np.abs(diagonal[rows]).max() or 1.0)
            if is_hard:
                # f must follow every target. If no tube shows what is small, all but a few set the scale.
                length = max(length, 100 * epsilon or upper_decile(deviations)) or span
            elif length == 0:
                length = _length_among_ties(deviations, centre, len(y) * one_beta) or span
            length = min(max(length, epsilon), span)
            reach = min(max(one_beta, length), span)
        ordinary = HEAVY * _typical(cost)
        has_heavy_rows = cost.max() > ordinary and not is_hard
        shares = ordinary / np.maximum(every_cost, ordinary) if has_heavy_rows else None
        return cls(centre, span, length, reach, shares)

    def centred(self, unit: float = 1.0) -> Units:
        """The units in which solvers work."""
        return Units(self.centre, unit)

    @property
    def has_far_targets(self) -> bool:
        return self.length < self.span

    @property
    def is_lopsided(self) -> bool:
        """Whether a few rows may dominate the objective."""
        return self.has_far_targets or self.shares is not None


def median(values: Vector) -> float:
    """The lower of the middle two, so that it is never halfway to a far-out value."""
    return _ranked(values, (len(values) - 1) // 2)


def upper_decile(values: Vector) -> float:
    return _ranked(values, 9 * (len(values) - 1) // 10)


def _ranked(values: Vector, rank: int) -> float:
    return float(np.partition(values, rank)[rank])


def _typical(sizes: Vector, negligible: float = 0.0) -> float:
    """The median, unless a tenth of the sizes are far smaller: then most of them are the extreme ones."""
    counted = sizes[sizes > negligible]
    return min(median(sizes), FAR * _ranked(counted, len(counted) // 10)) if len(counted) else median(sizes)


def extent(values: Vector, deviations: Vector, centred: bool) -> float:
    """The range of the values that are not far out, or their largest size."""
    rounding = 1e3 * EPS * abs(float(values[deviations.argmin()]))
    near = values[deviations <= FAR * _typical(deviations, rounding)]
    return float(np.ptp(near) if centred else np.abs(near).max())


def _length_among_ties(deviations: Vector, centre: float, all_beta: float) -> float:
    """Where most targets are equal, the others count as far as all the β together could move f.

    They always count up to twice the size of that common value, which takes in labels of ±1.
    """
    untied = deviations[deviations > 0]
    return (
        min(2 * extent(untied, untied, centred=False), max(all_beta, 2 * abs(centre))) if len(untied) else 0.0
    )


def _centre(y: Vector, dual: Dual | None) -> float:
    level = 0.5
    if dual is not None and 0 < (width := float(np.sum(dual.upper - dual.lower))) < math.inf:
        level = float(dual.upper.sum()) / width
    return _ranked(y, int(round(level, 9) * (len(y) - 1)))


def _span(y: Vector, dual: Dual | None, fit_intercept: bool) -> float:
    """In a hard tube, a row whose ε is wider than the others' counts only for where that leaves f."""
    if dual is not None and dual.is_hard:
        epsilon = dual.epsilon
        spare = epsilon - epsilon.min()
        ends = (y - spare).max(), (y + spare).min()
        size = ends[0] - ends[1] if fit_intercept else max(ends[0], -ends[1])
        if size := size or epsilon.min():
            return float(size)
    return float((np.ptp(y) if fit_intercept else 0.0) or np.abs(y).max() or 1.0)
