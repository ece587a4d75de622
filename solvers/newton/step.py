"""One damped Newton step on the free set, kept within the bounds.

Once it is known which variables are free, and on which side of 0, the dual is a plain quadratic and one
linear system solves it. Variables that the solution would carry past a kink or a bound are pinned there, and
it is solved again. Only those that would get there first are pinned at once, since that turns many of the
others back. Pinning them all diverges on a nearly singular block.
"""

from __future__ import annotations

import math

import numpy as np

from qpsvr._numerics.arrays import Index, Mask, Vector
from qpsvr._numerics.costs import SOLVE_OVERHEAD
from qpsvr._numerics.jit import compiled

from ..smo.face import Face
from ..smo.kkt import KKTState
from ..smo.subproblem import Subproblem
from .factor import Breakdown, ConstrainedStep, FreeFactor

#: The share of the overshooting variables that are pinned at once, unless they are very few.
_PINNED_AT_ONCE, _FEW_PINS = 0.6, 4


class NewtonStep:
    """The step of the factor's ``members``, of which the ``resting`` ones stay where they are.

    Raises ``Breakdown`` if it cannot be computed, or would not lower the objective.
    """

    def __init__(self, factor: FreeFactor, sub: Subproblem, kkt: KKTState, members: Index, resting: Mask):
        self._factor, self._sub, self._face = factor, sub, Face.of(sub, kkt, members)
        slope = np.where(resting, 0.0, self._face.slope)
        self._members, self._squared_slope = members, float(slope @ slope)
        self._system = ConstrainedStep(factor, slope)
        self._beta, self.pinned = self._face.beta.copy(), resting.copy()
        self._budget_binds = kkt.tube > 0
        self._pin_until_feasible()

        change = self._beta - self._face.beta
        left = factor.ridge * change  # Minus the slope that the ridge leaves.
        if not slope @ change + (self._system.curvature - change @ left) / 2 < 0:
            raise Breakdown
        left[self.pinned] = 0.0
        #: The share of the slope that the ridge leaves unsolved.
        self.unsolved = math.sqrt((left @ left) / self._squared_slope)

    def _pin_until_feasible(self) -> None:
        face, system, monitor = self._face, self._system, self._factor.monitor
        if self.pinned.any():
            system.pin(np.flatnonzero(self.pinned), np.zeros(np.count_nonzero(self.pinned)))
        if self._sub.balanced:
            system.require(np.ones(len(face.beta)), 0.0)
        if self._budget_binds:
            system.require(face.sign, 0.0)
        arrivals = np.empty(len(face.beta))
        while True:
            monitor.check_limits()
            monitor.spend(SOLVE_OVERHEAD)
            change = system.solve()
            if overshooting := _advance(
                face.beta, face.low, face.high, change, self.pinned, self._beta, arrivals
            ):
                count = max(math.ceil(overshooting * _PINNED_AT_ONCE), min(overshooting, _FEW_PINS))
                first = np.sort(arrivals.argpartition(count - 1)[:count])
                self.pinned[first] = True
                system.pin(first, self._beta[first] - face.beta[first])
            elif not self._budget_binds and face.sign @ change > self._sub.slack:
                self._budget_binds = True
                system.require(face.sign, self._sub.slack)
            else:
                return

    def remove_ridge(self, unsolved: float, most_steps: int) -> None:
        """Go on towards the undamped step until this share is unsolved, or a variable meets its end."""
        if unsolved >= self.unsolved:
            return
        reduction, face = unsolved / self.unsolved, self._face._replace(beta=self._beta)
        change = self._beta - self._face.beta
        correction, reached = self._system.remove_ridge(change, self._factor.ridge, reduction, most_steps)
        correction[self.pinned] = 0.0
        share = face.feasible_share(correction)
        if not self._budget_binds and face.sign @ (change + share * correction) > self._sub.slack:
            return
        self._beta = np.clip(self._beta + share * correction, face.low, face.high)
        self.unsolved *= max(1 - share, reached)

    def left_unsolved(self) -> float:
        """``unsolved`` as the gradient shows it, once the step has been taken."""
        moving = ~self.pinned
        slope = Face.of(self._sub, self._sub.kkt_state(), self._members[moving]).slope
        return math.sqrt(slope @ slope / self._squared_slope)

    def beta(self) -> Vector:
        """Where the step ends, without what rounding added to Σβ and ‖β‖₁."""
        if not self._face.restore_sums(self._beta, self._sub, self._budget_binds, self.pinned):
            raise Breakdown
        return self._beta


@compiled
def _advance(
    start: Vector, low: Vector, high: Vector, change: Vector, pinned: Mask, beta: Vector, arrivals: Vector
) -> int:
    """Set each unpinned β to where the step takes it, or to the end that it would pass. Counts the latter.

    Their arrival is the share of the step at which they get there. Those there already go by their speed.
    """
    count = 0
    for k in range(len(beta)):
        arrivals[k] = np.inf
        if not pinned[k]:
            beta[k] = start[k] + change[k]
            if beta[k] < low[k] or beta[k] > high[k]:
                beta[k] = low[k] if change[k] < 0 else high[k]
                arrivals[k] = (beta[k] - start[k]) / change[k] or -abs(change[k])
                count += 1
    return count
