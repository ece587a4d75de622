"""Pull far-out targets nearer, so that no solver has to compute with a missing-value code such as 1e20.

Once a row's loss is linear, its β is at a bound, and how much further its target lies changes only a
constant in the objective. So the nearer target gives the same answer, as long as f does not come to meet
it. If f does, the target is moved out again and the solve repeats. The certificate always uses the true
targets.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from qpsvr._numerics.arrays import Mask, Vector
from qpsvr.core.certificate.measures import answer_length
from qpsvr.core.certificate.report import Region
from qpsvr.core.problem import Problem
from qpsvr.core.solution import Solution

#: Each move gains a factor of ``margin``. A solve that needs more is reported as inaccurate.
MOST_MOVES = 12


@dataclass(frozen=True, eq=False)
class Targets:
    problem: Problem
    y: Vector
    #: The range that f is expected to have, as a unit for y.
    unit: float
    #: The residual beyond which each row's loss is known to be linear.
    linear_from: Vector | float = 0.0
    #: The rows of a hard tube that is so wide there that f will not meet it. A solver may leave them out.
    idle: Mask | bool = False

    @classmethod
    def of(cls, problem: Problem, margin: float, earlier: Solution | None = None) -> Targets:
        """No target lies more than ``margin`` times as far out as f is expected to, or did ``earlier``."""
        scales, dual = problem.scales, problem.dual
        idle: Mask | bool = False
        if dual is not None and dual.is_hard:
            f = scales.centre if earlier is None else earlier.fitted
            idle = dual.epsilon - np.abs(problem.y - f) > margin * scales.span
        if not scales.has_far_targets:
            return cls(problem, problem.y, scales.span, idle=idle)
        outwards, unit, reach = problem.y - scales.centre, scales.reach, np.full(problem.n_rows, scales.reach)
        if earlier is not None:
            unit = min(answer_length(problem, earlier.fitted), scales.span)
            reach = np.maximum(np.abs(earlier.fitted - scales.centre), max(unit, earlier.epsilon or 0.0))
        with np.errstate(over="ignore"):
            if dual is None:
                start = _linear_from(problem, outwards, margin * reach / 8)
            else:
                start = dual.epsilon + dual.linear_from(outwards)
            limit = 2 * start + margin * reach
        nearer = scales.centre + np.clip(outwards, -limit, limit)
        return cls(problem, np.where(np.abs(outwards) > limit, nearer, problem.y), unit, start, idle)

    def are_reached_by(self, answer: Solution) -> bool:
        """Whether f has gone much of the way to a target that was moved, or has left an idle row's tube."""
        if np.any(self.idle & (answer.certificate.regions == Region.OUTSIDE)):
            return True
        moved = (self.y != self.problem.y) & (self.problem.cost > 0)
        if not moved.any():
            return False
        outwards = self.y - self.problem.scales.centre
        left = np.sign(outwards) * (self.y - answer.fitted) - (answer.epsilon or 0.0) - self.linear_from
        return bool((left < np.abs(outwards) / 4)[moved].any())


def _linear_from(problem: Problem, outwards: Vector, start: Vector) -> Vector:
    """For a loss without a dual box: ``start`` if its slope there is still its slope at the target, or ∞."""
    distances = start, 2 * start, np.maximum(np.abs(outwards), 4 * start)
    first, second, last = (problem.loss.value(np.copysign(each, outwards), problem.y) for each in distances)
    with np.errstate(invalid="ignore"):
        slopes = (second - first) / start, (last - second) / (distances[2] - distances[1])
        return np.where(np.isfinite(last) & np.isclose(*slopes, rtol=1e-9, atol=0), start, np.inf)
