"""The finish: damped Newton rounds on the free set.

Once it is known which variables are free, and on which side of 0, the dual is a plain quadratic and one
linear system solves it. A round takes the free variables and those that want to be, solves that system,
and pins the variables that would pass a kink or a bound. Two things make it safe far from the optimum:

- A ridge of (typical slope) / (room to move) keeps the step about as long as the box is wide, however
  singular K is. It vanishes with the slopes, so the last rounds are exact Newton steps.
- Only the half of the overshooting variables that would get there first are pinned before solving again,
  since pinning those turns many of the others back.

A round that would not lower the objective is dropped, and the ridge grows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from qpsvr.core.arrays import EPS, Index, Mask, Vector

from .descent import ROUND_OVERHEAD
from .free_factor import READ_COST, Breakdown, ConstrainedStep, FreeFactor
from .monitor import Monitor
from .subproblem import Subproblem
from .survey import Survey

#: The least ridge, as a share of the diagonal, at which a singular K still factors.
_LEAST_RIDGE = 1e3 * EPS
_SWITCH = 0.3
_ENTER = 0.5
_THETA = 1.0
_PIN = 0.5
DEBUG = False


@dataclass(frozen=True)
class _Face:
    """Some variables, each on one side of its kink, where the objective is smooth."""

    beta: Vector
    sign: Vector
    #: The ends between which each may move.
    low: Vector
    high: Vector
    #: The objective's slope along each, less the multipliers' share.
    slope: Vector

    @classmethod
    def of(cls, sub: Subproblem, survey: Survey, positions: Index) -> _Face:
        beta, dual = sub.beta[positions], sub.dual.take(positions)
        wish = np.where(survey.rising[positions] > survey.falling[positions], 1.0, -1.0)
        sign = np.where(beta != 0, np.sign(beta), wish)
        kinked = (dual.epsilon > 0) | math.isfinite(dual.budget)
        low, high = np.where(kinked & (sign > 0), 0, dual.lower), np.where(kinked & (sign < 0), 0, dual.upper)
        return cls(beta, sign, low, high, sub.g[positions] + survey.b + sign * (dual.epsilon + survey.tube))


class NewtonFinish:
    """Decides, from counted work, when Newton rounds are a better buy than SMO, and takes them."""

    def __init__(self, monitor: Monitor, memory: float, target: float) -> None:
        self.monitor, self.target = monitor, target
        self.factor = FreeFactor(monitor, memory)
        #: Whether the last round succeeded, so that the next is Newton's too.
        self._under_way = False
        self._caution = 1.0
        self._least_ridge = _LEAST_RIDGE
        #: The typical slope when the factor was made, and the share of it that the last ridge left unsolved.
        self._factored_at = self._unsolved = 1.0
        #: SMO's gap when it last halved, the work by then, and the work that this halving took.
        self._halved_at, self._work_then, self._halving_work = math.inf, -1.0, 0.0

    def __call__(self, sub: Subproblem, survey: Survey) -> bool:
        urge = survey.urge
        entering = np.flatnonzero(~survey.free & (urge > sub.noise(survey)))
        free = np.flatnonzero(survey.free)
        if not (self._under_way or self._smo_is_dearer(sub, sub.gap(survey), len(free) + len(entering))):
            return False
        most = min(max(int(_ENTER * len(free)), 128), self.factor.capacity - len(free))
        if most < min(len(entering), 1):
            self._under_way = False
            return False
        entering = entering[np.argsort(-urge[entering], kind="stable")[:most]]
        try:
            self._round(sub, survey, np.concatenate([free, entering]))
        except Breakdown:
            if DEBUG:
                print("   breakdown")
            self.factor.clear()
            self._under_way, self._caution = False, 4 * self._caution
            self._work_then, self._halving_work = self.monitor.work, 0.0
        else:
            self._under_way, self._caution = True, max(1.0, self._caution / 2)
            self.monitor.steps += 1
        return self._under_way

    def _smo_is_dearer(self, sub: Subproblem, gap: float, size: int) -> bool:
        work = self.monitor.work
        if self._work_then < 0:
            self._halved_at, self._work_then = gap, work
        if gap <= self._halved_at / 2:
            self._halving_work = (work - self._work_then) / math.log2(self._halved_at / gap)
            self._halved_at, self._work_then = gap, work
        halving = max(self._halving_work, work - self._work_then)
        price = _price(size, size**3 / 2) + size * len(sub) * READ_COST
        # Far off, each tenfold fall of the gap by SMO saves about one round. Near the end, a round or two
        # replace all the halvings that are left.
        halvings_left = math.log2(gap / self.target)
        return halving > _SWITCH * price or (gap < 1e-3 and halving * halvings_left > 2 * price)

    def _round(self, sub: Subproblem, survey: Survey, wanted: Index) -> None:
        if len(wanted) == 0:
            raise Breakdown
        members = self._prepare_factor(sub, survey, wanted)
        face = _Face.of(sub, survey, members)
        resting = ~np.isin(members, wanted, kind="table")
        step = ConstrainedStep(self.factor, np.where(resting, 0.0, face.slope))
        beta, pinned = self._pin_until_feasible(step, face, resting, sub, survey)

        change, ridge = beta - face.beta, self.factor.ridge
        if not face.slope @ change + (step.curvature - change @ (ridge * change)) / 2 < 0:
            raise Breakdown
        self._unsolved = float(
            np.linalg.norm((ridge * change)[~pinned]) / np.linalg.norm(face.slope[~resting])
        )
        if DEBUG:
            print(
                f"   newton n={len(sub)} gap {sub.gap(survey):.1e} viol {survey.violation:.1e} free {survey.free.sum()} wanted {len(wanted)} members {len(members)} pinned {pinned.sum()} ridge {ridge.mean():.1e} unsolved {self._unsolved:.1e} work {self.monitor.work:.2e} t {self.monitor.seconds:.3f}"
            )
        sub.move(members, beta)

    def _prepare_factor(self, sub: Subproblem, survey: Survey, wanted: Index) -> Index:
        """Make the factor cover the wanted variables. Returns the positions of all its members."""
        factor, face = self.factor, _Face.of(sub, survey, wanted)
        typical = _THETA * self._caution * float(np.linalg.norm(face.slope)) / math.sqrt(len(wanted))
        # Where the box is far wider than β has yet grown, let β grow tenfold a round.
        reach = np.minimum(face.high - face.low, 10 * np.abs(face.beta).max() or np.inf)
        ridge = np.maximum(typical / reach - sub.dual.diagonal[wanted], 0)
        ridge += self._least_ridge * self._caution * sub.curvature[wanted]

        old = np.minimum(np.searchsorted(sub.gram.rows, factor.rows), len(sub) - 1)
        new = ~np.isin(wanted, old, kind="table")
        if not (
            np.array_equal(sub.gram.rows[old], factor.rows) and self._reuse_pays(len(wanted), new, typical)
        ):
            factor.clear(len(wanted))
            old, new, self._factored_at = old[:0], np.ones(len(wanted), dtype=bool), typical
        # Variables near an end go last, where pinning them is cheap.
        room = np.minimum(face.beta - face.low, face.high - face.beta) / reach
        order = np.flatnonzero(new)[np.argsort(-room[new], kind="stable")]
        members = np.concatenate([old, wanted[order]])
        factor.extend(sub, members, ridge[order])
        return members

    def _reuse_pays(self, wanted: int, new: Mask, typical: float) -> bool:
        """An old factor saves most of a factorisation, but its stale ridge makes for more rounds."""
        old, added = len(self.factor.rows), int(new.sum())
        if old == 0 or added > self.factor.room or typical > 4 * self._factored_at:
            return False
        size = old + added
        resting = size - wanted
        again = _price(size, (size**3 - old**3) / 3 + resting * size * (size / 3 + resting))
        # With a fresh ridge, what is left unsolved would shrink in proportion to it.
        fresh_unsolved = self._unsolved * min(1.0, typical / self._factored_at)
        digits = [-math.log10(min(max(share, 1e-4), 0.9)) for share in (self._unsolved, fresh_unsolved)]
        later = _price(wanted, 0.0)
        rounds = [max(1.0, 2 / gained) for gained in digits]
        return again * rounds[0] < _price(wanted, wanted**3 / 3) + later * (rounds[1] - 1)

    def _pin_until_feasible(
        self, step: ConstrainedStep, face: _Face, resting: Mask, sub: Subproblem, survey: Survey
    ) -> tuple[Vector, Mask]:
        pinned, pinned_at = resting.copy(), face.beta.copy()
        if resting.any():
            step.pin(np.flatnonzero(resting), np.zeros(np.count_nonzero(resting)))
        if sub.balanced:
            step.require(np.ones(len(resting)), 0.0)
        budget_binds = survey.tube > 0
        if budget_binds:
            step.require(face.sign, 0.0)
        while True:
            self.monitor.check_limits()
            self.monitor.work += ROUND_OVERHEAD / 2
            change = step.solve()
            beta = np.where(pinned, pinned_at, face.beta + change)
            if not np.isfinite(beta).all():
                raise Breakdown
            ends = np.clip(beta, face.low, face.high)
            over = np.flatnonzero(ends != beta)
            if len(over):
                arrival = (ends - face.beta)[over] / change[over]
                first = np.sort(
                    over[np.lexsort((-np.abs(change[over]), arrival))[: math.ceil(len(over) * _PIN)]]
                )
                pinned[first], pinned_at[first] = True, ends[first]
                step.pin(first, (ends - face.beta)[first])
            elif not budget_binds and face.sign @ change > sub.slack:
                budget_binds = True
                step.require(face.sign, sub.slack)
            else:
                break
        spent = sub.slack if budget_binds else None
        _restore_sums(beta, face, pinned, sub.balanced, spent)
        return beta, pinned


def _price(size: int, factorisation: float) -> float:
    """The operations of a round: its factorisation, then a few solves and one update of the gradient."""
    return factorisation + 4 * READ_COST * size**2 + 4 * ROUND_OVERHEAD


def _restore_sums(beta: Vector, face: _Face, pinned: Mask, balanced: bool, spent: float | None) -> None:
    """Give what rounding added to Σβ, and to ‖β‖₁ if that was to grow by ``spent``, to a roomy variable."""
    if spent is None:
        rules = [(np.ones(len(beta)), 0.0)] * balanced
    elif balanced:
        rules = [(np.maximum(face.sign, 0), spent / 2), (np.minimum(face.sign, 0), spent / 2)]
    else:
        rules = [(face.sign, spent)]
    for weights, wanted in rules:
        excess = float(weights @ (beta - face.beta)) - wanted
        room = np.where(pinned | (weights == 0), 0, np.minimum(beta - face.low, face.high - beta))
        roomiest = room.argmax()
        if room[roomiest] > abs(excess):
            beta[roomiest] -= excess * weights[roomiest]
        elif abs(excess) > 4 * EPS * np.abs(beta).sum():
            raise Breakdown
