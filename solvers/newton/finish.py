"""The finish: when Newton rounds are cheaper than SMO, on which variables, and how damped.

A round takes the free variables and those that want to be. A ridge of (typical slope) / (room to move) keeps
its step about as long as the box is wide, however singular K is. The ridge vanishes with the slopes, so the
last rounds are exact Newton steps. A round that would not lower the objective is dropped, SMO takes over for
a while, and the ridge grows.
"""

from __future__ import annotations

import math

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Mask
from qpsvr._numerics.costs import READ_COST, ROUND_OVERHEAD

from ..monitor import Monitor
from ..smo.kkt import KKTState
from ..smo.subproblem import Subproblem
from .factor import Breakdown, FreeFactor
from .step import Face, NewtonStep

#: The least ridge, as a share of the diagonal, at which a singular K still factors.
_LEAST_RIDGE = 1e3 * EPS
#: Far from the optimum, the Newton rounds that it takes to halve the gap.
_ROUNDS_PER_HALVING = 0.6
#: The free set has settled when a round changes no more than this share of it.
_SETTLED = 0.03
#: Rounds that may fail to halve the violation before SMO gets one.
_IDLE_ROUNDS = 6


class NewtonFinish:
    """``memory`` is in bytes, and ``tol`` is the gap that the solve aims at."""

    phase = "newton"

    def __init__(self, monitor: Monitor, memory: float, tol: float) -> None:
        self.monitor, self.tol = monitor, tol
        self.factor = FreeFactor(monitor, memory)
        #: Whether the last round succeeded, so that the next is Newton's too.
        self._under_way = False
        #: Whether ``begin_if_cheap`` has had its one turn.
        self._has_begun = False
        #: The violation when it last halved, and the rounds since.
        self._least_violation, self._idle_rounds = math.inf, 0
        #: A factor on the ridge, which grows with each failure.
        self._caution = 1.0
        #: The mean ridge when the factor was made, and the share of the slope that was last left unsolved.
        self._factored_at = self._unsolved = 1.0
        #: SMO's gap when it last halved, the work by then, and the work that this halving took.
        self._halved_at, self._work_then, self._halving_work = math.nan, 0.0, 0.0

    @property
    def rows(self) -> Index:
        return self.factor.rows

    def forget(self) -> None:
        self.factor.clear()

    def try_round(self, sub: Subproblem, kkt: KKTState) -> bool:
        """Take a round if that is now worthwhile, and say whether one was taken."""
        free = np.flatnonzero(kkt.free)
        entering = np.flatnonzero(~kkt.free & (kkt.row_violations > sub.noise(kkt)))
        room = self.factor.capacity - len(free)
        possible = room >= min(len(entering), 1) and len(free) + len(entering) > 0
        self._under_way = possible and (self._under_way or self._smo_costs_more(sub, kkt, len(entering)))
        if not self._under_way or self._is_smos_turn(kkt):
            return False
        # Many who ask are pinned again at once, and they all make the factor larger.
        most = min(max(len(free) // 3, len(entering) // 2, 128), room)
        entering = entering[np.argsort(-kkt.row_violations[entering], kind="stable")[:most]]
        try:
            self._round(sub, kkt, np.concatenate([free, entering]))
        except Breakdown:
            self.factor.clear()
            self._under_way, self._caution = False, min(4 * self._caution, 1 / _LEAST_RIDGE)
            self._work_then, self._halving_work = self.monitor.work, 0.0
        else:
            self._caution = max(1.0, self._caution / 2)
            self.monitor.steps += 1
        return self._under_way

    def begin_if_cheap(self, kkt: KKTState) -> bool:
        """SMO has met ``tol`` alone. Make the next round Newton's, once, if that adds little to the work."""
        free = int(np.count_nonzero(kkt.free))
        if self._has_begun or free**3 / 3 > self.monitor.work / 4:
            return False
        self._has_begun = self._under_way = True
        return True

    def _is_smos_turn(self, kkt: KKTState) -> bool:
        """Pinning can undo what a round set out to do. An SMO round now and then guarantees progress."""
        self._idle_rounds += 1
        if kkt.violation < self._least_violation / 2 or self._idle_rounds > _IDLE_ROUNDS:
            self._least_violation, idle, self._idle_rounds = kkt.violation, self._idle_rounds, 0
            return idle > _IDLE_ROUNDS
        return False

    def _smo_costs_more(self, sub: Subproblem, kkt: KKTState, entering: int) -> bool:
        """Weigh the work in which SMO halves the gap against the price of a round."""
        gap, work, free = sub.gap(kkt), self.monitor.work, int(np.count_nonzero(kkt.free))
        if self.monitor.steps == 0:  # SMO's first round pays for kernel entries that Newton needs too.
            return False
        if math.isnan(self._halved_at):
            self._halved_at, self._work_then = gap, work
        elif gap <= self._halved_at / 2:
            self._halving_work = (work - self._work_then) / math.log2(self._halved_at / gap)
            self._halved_at, self._work_then = gap, work
        halving, size = max(self._halving_work, work - self._work_then), free + entering
        price = _price(size, size**3 / 2) + size * len(sub) * READ_COST
        if entering > 0.7 * free + 32:
            # Most will go straight to a bound, which SMO does well unless it crawls.
            return halving > 2 * (price + size * len(sub) * sub.cache.entry_cost)
        # Near the end, one factor replaces all the halvings that are left.
        near_end = gap < 1e-2 and halving * math.log2(gap / self.tol) > price
        return near_end or halving > _ROUNDS_PER_HALVING * price

    def _round(self, sub: Subproblem, kkt: KKTState, wanted: Index) -> None:
        self.monitor.spend(2 * ROUND_OVERHEAD)
        members = self._prepare_factor(sub, kkt, wanted)
        size = len(members)
        step = NewtonStep(self.factor, sub, kkt, members, resting=_absent(members, wanted, len(sub)))
        turnover = np.count_nonzero(step.pinned == kkt.free[members])
        if turnover <= _SETTLED * size:
            # The ridge has done its job. Each variable that still changes sides limits what a round can gain.
            attainable = max(1e-4 * self.tol / sub.gap(kkt), 1e-3 * turnover)
            step.remove_ridge(
                attainable, int(_price(size, size**3 / 3) / (READ_COST * size**2 + ROUND_OVERHEAD))
            )
        self._unsolved = step.unsolved
        sub.move(members, step.beta())

    def _prepare_factor(self, sub: Subproblem, kkt: KKTState, wanted: Index) -> Index:
        """Make the factor cover the wanted variables. Returns the positions of all its members."""
        factor, face = self.factor, Face.of(sub, kkt, wanted)
        typical = self._caution * math.sqrt(face.slope @ face.slope / len(wanted))
        # Where the box is far wider than β has yet grown, let β grow tenfold a round.
        reach = np.minimum(face.high - face.low, 10 * np.abs(face.beta).max() or np.inf)
        ridge = np.maximum(typical / reach - sub.dual.diagonal[wanted], 0)
        sizes = np.maximum(sub.curvature[wanted], sub.gauge.entry_sizes[sub.cache.rows[wanted]])
        ridge += _LEAST_RIDGE * self._caution * sizes + sub.gauge.shift

        old = sub.cache.positions_of(factor.rows)
        new = _absent(wanted, old, len(sub))
        if len(old) < len(factor.rows) or not self._reuse_pays(new, ridge.mean()):
            factor.clear(len(wanted))
            old, new, self._factored_at = old[:0], np.ones(len(wanted), dtype=bool), ridge.mean()
        # Variables near an end go last, where pinning them is cheap.
        room = np.minimum(face.beta - face.low, face.high - face.beta)
        order = np.flatnonzero(new)[np.argsort(-room[new], kind="stable")]
        members = np.concatenate([old, wanted[order]])
        factor.extend(sub, members, ridge[order])
        return members

    def _reuse_pays(self, new: Mask, ridge: float) -> bool:
        """An old factor saves most of a factorisation, but its stale ridge makes for more rounds."""
        wanted, old, added = len(new), len(self.factor.rows), int(np.count_nonzero(new))
        if old == 0 or added > self.factor.room or ridge >= 4 * self._factored_at:
            return False
        if self._unsolved > 0.5 and ridge < self._factored_at / 2:
            return False
        size = old + added
        resting = size - wanted
        again = _price(size, (size**3 - old**3) / 3 + resting * size * (size / 3 + resting))
        # With a fresh ridge, what is left unsolved would shrink in proportion to it.
        stale, fresh = self._unsolved, self._unsolved * min(1.0, ridge / self._factored_at)
        afresh = _price(wanted, wanted**3 / 3) + _price(wanted, 0.0) * (_rounds_for_two_digits(fresh) - 1)
        return again * _rounds_for_two_digits(stale) < afresh


def _price(size: int, factorisation: float) -> float:
    """The operations of a round: its factorisation, then a few solves and one update of the gradient."""
    return factorisation + 4 * READ_COST * size**2 + 5 * ROUND_OVERHEAD


def _rounds_for_two_digits(unsolved: float) -> float:
    return -2 / math.log10(min(max(unsolved, 0.01), 0.9))


def _absent(positions: Index, among: Index, size: int) -> Mask:
    absent = np.ones(size, dtype=bool)
    absent[among] = False
    return absent[positions]
