"""The sizes against which a problem's errors are judged. A few extreme rows must not set them.

A target of 1e12 adds 1e12·C to the objective, and no model can remove that. A gap of 1e-8 of such an
objective would say nothing about the other rows. Nor would it beside a few weights of 1e12.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .arrays import EPS, Index, Vector

if TYPE_CHECKING:
    from .problem import Problem

#: A value is far out beyond this many median deviations, which is 20σ of normal data.
FAR = 30
#: A row is heavy beyond this many times the median weight.
_HEAVY = 100
#: ½‖w‖² counts up to this many times what it would cost to move f in all the ordinary rows.
_LARGEST_NORM = 1e4


class Measure(NamedTuple):
    """The gap is judged by Σ shareᵢ·termᵢ / size."""

    shares: Vector | float
    size: float

    def take(self, rows: Index) -> Measure:
        return Measure(self.shares[rows], self.size) if isinstance(self.shares, np.ndarray) else self


@dataclass(frozen=True, eq=False)
class Scales:
    #: The median of y, or the quantile that a lopsided loss aims at. It is 0 without an intercept.
    centre: float
    #: The range of all of y, or its largest size without an intercept.
    span: float
    #: The same without the far-out targets. Errors are judged by this, the manual's "range of y".
    length: float
    #: The range that solvers should expect of f: ``length``, or as far towards the far-out targets as one β
    #: can move f. This is ``Problem.y_scale``.
    reach: float
    #: What brings each heavy row's weight down to an ordinary one, or ``None`` if no row is heavy.
    shares: Vector | None

    @classmethod
    def of(cls, problem: Problem) -> Scales:
        counted, dual = problem.cost > 0, problem.dual
        y, cost, is_hard = problem.y[counted], problem.cost[counted], dual is not None and dual.is_hard
        centre, span = _centre(problem), _span(problem)
        deviations = np.abs(y - centre)
        length = reach = min(_extent(y, deviations, problem.fit_intercept), span)
        if length < span:
            epsilon = 0.0 if dual is None else median(dual.epsilon[counted])
            bound = median(cost if dual is None else np.maximum(dual.upper, -dual.lower)[counted])
            one_beta = bound * float(np.abs(problem.kernel_diagonal[counted]).max() or 1.0)
            if is_hard:
                # f must follow every target. If no tube shows what is small, all but a few set the scale.
                length = max(length, 100 * epsilon or upper_decile(deviations)) or span
            elif length == 0:
                length = _length_among_ties(deviations, centre, len(y) * one_beta) or span
            length = min(max(length, epsilon), span)
            reach = min(max(one_beta, length), span)
        ordinary = _HEAVY * _typical(cost)
        has_heavy_rows = cost.max() > ordinary and not is_hard
        shares = ordinary / np.maximum(problem.cost, ordinary) if has_heavy_rows else None
        return cls(centre, span, length, reach, shares)

    @property
    def has_far_targets(self) -> bool:
        return self.length < self.span

    @property
    def is_lopsided(self) -> bool:
        """Whether a few rows may dominate the objective."""
        return self.has_far_targets or self.shares is not None


def answer_length(problem: Problem, fitted: Vector) -> float:
    """``Scales.length``, or more if f follows the far-out targets in more than a few rows."""
    scales = problem.scales
    if not scales.has_far_targets:
        return scales.length
    counted = problem.cost > 0
    f, misses = fitted[counted], np.abs(problem.y - fitted)[counted]
    return max(scales.length, _extent(misses, misses, centred=False), upper_decile(np.abs(f - median(f))))


def measures(problem: Problem, fitted: Vector, norm: float, found_epsilon: float) -> list[Measure]:
    """The objective as far as a model can change it: as it is weighted, and with no row heavy.

    A residual counts up to ``answer_length`` beyond the tube. ``norm`` is ‖w‖².
    """
    scales, cost, length = problem.scales, problem.cost, answer_length(problem, fitted)
    dual, r = problem.dual, problem.y - fitted
    epsilon = np.zeros_like(cost) if dual is None else dual.epsilon
    r = r - np.clip(r, -found_epsilon, found_epsilon)

    def charges(residuals: Vector) -> Vector:
        if dual is not None:
            return dual.losses(residuals)
        return np.where(cost > 0, cost * problem.loss.value(residuals, problem.y), 0)

    limit = epsilon + length
    counted = charges(np.clip(r, -limit, limit) if scales.has_far_targets else r)
    if found_epsilon and dual is not None:
        counted = counted + cost * (dual.budget / cost.sum() * found_epsilon)
    # Where f follows a few rows at a huge cost in ‖w‖², that would hide the rest too. The rest matter if
    # they are nine rows in ten, or if a tube says what is small. Otherwise they may be the tails of a peak.
    has_ceiling = scales.has_far_targets and dual is not None and not dual.is_hard
    if has_ceiling and not epsilon.any():
        has_ceiling = upper_decile(np.abs(problem.y - scales.centre)[cost > 0]) <= scales.length
    found = []
    weightings: list[Vector | float] = [1.0] if scales.shares is None else [1.0, scales.shares]
    for shares in weightings:
        ceiling = math.inf
        if has_ceiling:
            moving_f = problem.n_rows * length * length / (median(np.abs(problem.kernel_diagonal)) or 1.0)
            ceiling = _LARGEST_NORM * (float(np.sum(shares * (charges(limit) + charges(-limit)))) + moving_f)
        found.append(Measure(shares, min(norm / 2, ceiling) + float(np.sum(shares * counted))))
    return found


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


def _extent(values: Vector, deviations: Vector, centred: bool) -> float:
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
        min(2 * _extent(untied, untied, centred=False), max(all_beta, 2 * abs(centre)))
        if len(untied)
        else 0.0
    )


def _centre(problem: Problem) -> float:
    if not problem.fit_intercept:
        return 0.0
    y, dual, level = problem.y[problem.cost > 0], problem.dual, 0.5
    if dual is not None and 0 < (width := float(np.sum(dual.upper - dual.lower))) < math.inf:
        level = float(dual.upper.sum()) / width
    return _ranked(y, int(round(level, 9) * (len(y) - 1)))


def _span(problem: Problem) -> float:
    """In a hard tube, a row whose ε is wider than the others' counts only for where that leaves f."""
    y, dual = problem.y[problem.cost > 0], problem.dual
    if dual is not None and dual.is_hard:
        epsilon = dual.epsilon[problem.cost > 0]
        spare = epsilon - epsilon.min()
        ends = (y - spare).max(), (y + spare).min()
        size = ends[0] - ends[1] if problem.fit_intercept else max(ends[0], -ends[1])
        if size := size or epsilon.min():
            return float(size)
    return float((np.ptp(y) if problem.fit_intercept else 0.0) or np.abs(y).max() or 1.0)
