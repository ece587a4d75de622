"""The sizes against which a problem's errors are judged. A few extreme rows must not set them.

A target of 1e12 adds 1e12·C to the objective, and no model can remove that. A gap of 1e-8 of such an
objective would say nothing about the other rows. Nor would it beside a few weights of 1e12.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .arrays import Index, Vector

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
    #: The median of y, or 0 without an intercept.
    centre: float
    #: The range of y, or its largest size without an intercept.
    span: float
    #: The same without the far-out targets. It is what a distance from f is judged against.
    length: float
    #: How far f is likely to range: ``length``, or further if one β can take f towards a far-out target.
    reach: float
    #: What brings each heavy row's weight down to an ordinary one, or ``None`` if no row is heavy.
    shares: Vector | None

    @classmethod
    def of(cls, problem: Problem) -> Scales:
        counted, dual, centred = problem.cost > 0, problem.dual, problem.fit_intercept
        y, cost = problem.y[counted], problem.cost[counted]
        centre, span = median(y) if centred else 0.0, _span(problem)
        deviations = np.abs(y - centre)
        length = _extent(y, deviations, centred)
        if length < span:
            epsilon = 0.0 if dual is None else median(dual.epsilon[counted])
            bounds = cost if dual is None else np.maximum(dual.upper, -dual.lower)[counted]
            reach = (
                median(bounds) * float(np.abs(problem.kernel_diagonal[counted]).max())
                if bounds.any()
                else 0.0
            )
            if dual is not None and dual.is_hard:
                # f must follow every target. If no tube shows what is small, all but a few set the scale.
                length = max(length, 100 * epsilon or upper_decile(deviations)) or span
            elif length == 0:
                # Most targets are equal. The others count as far as all the β together could move f.
                untied = deviations[deviations > 0]
                length = 2 * _extent(untied, untied, centred=False) if len(untied) else span
                length = min(length, max(len(y) * reach, 2 * abs(centre)) or span)
            length = min(max(length, epsilon), span)
            reach = min(max(reach, length), span)
        else:
            length = reach = span
        ordinary = _HEAVY * median(cost)
        heavy = cost.max() > ordinary and not (dual is not None and dual.is_hard)
        return cls(
            centre, span, length, reach, ordinary / np.maximum(problem.cost, ordinary) if heavy else None
        )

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
    # Where f follows a few rows at a huge cost in ‖w‖², that would hide the rest too. A tube shows that the
    # rest matter: without one they could be the flat tails of a peak.
    has_ceiling = scales.has_far_targets and epsilon.any() and dual is not None and not dual.is_hard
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


def _extent(values: Vector, deviations: Vector, centred: bool) -> float:
    """The range of the values that are not far out, or their largest size."""
    near = values[deviations <= FAR * median(deviations)]
    return float(np.ptp(near) if centred else np.abs(near).max())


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
