"""What an answer's gap is relative to, where a few rows may dominate the objective. See ``scales``.

It is the primal, with each residual cut off at the range of y beyond the tube. The cut-off grows if f follows
the far-out targets in more than a tenth of the rows. With heavy rows there is a second measure, in which
their weights are reduced to the limit for an ordinary row.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from qpsvr._numerics.arrays import Index, Vector

from ..problem import Problem
from ..scales import extent, median, upper_decile

#: ½‖w‖² counts up to this many times what it would cost to move f in all the ordinary rows.
_LARGEST_NORM = 1e4


class Measure(NamedTuple):
    """The gap is judged by Σ shareᵢ·termᵢ / size."""

    shares: Vector | float
    size: float

    def take(self, rows: Index) -> Measure:
        return Measure(self.shares[rows], self.size) if isinstance(self.shares, np.ndarray) else self


def answer_length(problem: Problem, fitted: Vector) -> float:
    """``Scales.length``, or more if f follows the far-out targets in more than a few rows."""
    scales = problem.scales
    if not scales.has_far_targets:
        return scales.length
    counted = problem.cost > 0
    f, errors = fitted[counted], np.abs(problem.y - fitted)[counted]
    return max(scales.length, extent(errors, errors, centred=False), upper_decile(np.abs(f - median(f))))


def measures(problem: Problem, fitted: Vector, norm: float, found_epsilon: float) -> list[Measure]:
    """The objective as far as a model can change it: as it is weighted, and with no row heavy.

    A residual counts up to ``answer_length`` beyond the tube. ``norm`` is ‖w‖².
    """
    scales, cost, length = problem.scales, problem.cost, answer_length(problem, fitted)
    dual, r = problem.dual, problem.y - fitted
    epsilon = np.zeros_like(cost) if dual is None else dual.epsilon
    r = r - np.clip(r, -found_epsilon, found_epsilon)

    charges = problem.losses if dual is None else dual.losses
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
