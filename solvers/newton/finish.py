"""The finish: when Newton rounds are cheaper than SMO, on which variables, and how damped.

A round takes the free variables and the strongest violators. A ridge of (typical slope) / (room to move)
keeps its step about as long as the box is wide, however singular K is. The ridge vanishes with the slopes, or
in float32 falls to √n roundings. If hardly any variable changed sides, conjugate gradients remove it, so the
last rounds are exact Newton steps. A round that would not lower the objective is dropped, SMO takes over for
a while, and the ridge grows. A factor serves later rounds for as long as that is cheaper than a new one.

The finish starts when SMO spends more on halving the gap than Newton rounds would. Once there are few
violators, it also starts when the remaining halvings would cost more than the factor.

A factor is float64 if few variables are free or the ridge is beyond the range of float32. It becomes float64
if it fails at the least ridge that float32 allows, or if float32 leaves more than half of the slope unsolved.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import EPS, EPS32, Index, Mask, Vector
from qpsvr._numerics.costs import READ_COST, ROUND_OVERHEAD, ROWS_FOR_FLOAT32, SOLVE_OVERHEAD
from qpsvr._numerics.jit import compiled

from ..monitor import Monitor
from ..smo.cache import FLOAT32_RANGE
from ..smo.face import SETTLED, Face
from ..smo.kkt import KKTState
from ..smo.subproblem import Subproblem
from .factor import Breakdown, FreeFactor, Singular
from .step import NewtonStep

#: The least ridge, as a share of the diagonal, at which a singular K still factors.
_LEAST_RIDGE = 1e3 * EPS
#: Far from the optimum, the Newton rounds that it takes to halve the gap.
_ROUNDS_PER_HALVING = 0.6
#: When the entering variables are this share of the free ones, the rounds cost as much as a second factor.
_ONE_MORE_FACTOR = 0.015
#: Rounds that may fail to halve the violation before SMO gets one.
_IDLE_ROUNDS = 6


class NewtonFinish:
    """``memory`` is in bytes, and ``tol`` is the gap that the solve aims at."""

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
        #: Whether a float32 factor has more ridge than the step wants, and whether such a factor has failed.
        self._is_at_float32_limit = self._needs_float64 = False
        #: SMO's gap when it last halved, the work by then, and the work that this halving took.
        self._halved_at, self._work_then, self._halving_work = math.nan, 0.0, 0.0

    @property
    def rows(self) -> Index:
        return self.factor.rows

    def forget(self) -> None:
        self.factor.clear()

    def try_round(self, sub: Subproblem, kkt: KKTState) -> bool:
        """Take a round if that is now worthwhile, and say whether one was taken."""
        free = kkt.free
        entering = (~kkt.is_free & (kkt.row_violations > sub.noise(kkt))).nonzero()[0]
        room = self.factor.capacity(self._dtype(sub, len(free))) - len(free)
        possible = room >= min(len(entering), 1) and len(free) + len(entering) > 0
        self._under_way = possible and (self._under_way or self._smo_costs_more(sub, kkt, len(entering)))
        if not self._under_way or self._smo_is_due(kkt):
            return False
        # Many entering variables are pinned again at once, and they all make the factor larger.
        most = min(max(len(free) // 3, len(entering) // 2, 128), room)
        if len(entering) > most:
            entering = entering[np.argsort(-kkt.row_violations[entering], kind="stable")[:most]]
        try:
            self._round(sub, kkt, np.concatenate([free, entering]))
        except Breakdown as breakdown:
            self.factor.clear()
            if self._is_at_float32_limit and isinstance(breakdown, Singular):
                self._needs_float64, self._is_at_float32_limit = True, False
                return self.try_round(sub, kkt)
            self._under_way, self._caution = False, min(4 * self._caution, 1 / _LEAST_RIDGE)
            self._work_then, self._halving_work = self.monitor.work_of_rounds, 0.0
        else:
            self._caution = max(1.0, self._caution / 2)
            self.monitor.steps += 1
        return self._under_way

    def _dtype(self, sub: Subproblem, size: int) -> Any:
        """The precision of a new factor."""
        return np.float64 if self._needs_float64 or size < ROWS_FOR_FLOAT32 else sub.cache.dtype

    def begin_if_cheap(self, kkt: KKTState) -> bool:
        """SMO has met ``tol`` alone. Make the next round Newton's, once, if that adds little to the work."""
        free = len(kkt.free)
        if self._has_begun or free**3 / 3 > self.monitor.work / 4:
            return False
        self._has_begun = self._under_way = True
        return True

    def _smo_is_due(self, kkt: KKTState) -> bool:
        """Pinning can undo what a round set out to do. An SMO round now and then guarantees progress."""
        self._idle_rounds += 1
        if kkt.violation < self._least_violation / 2 or self._idle_rounds > _IDLE_ROUNDS:
            self._least_violation, idle, self._idle_rounds = kkt.violation, self._idle_rounds, 0
            return idle > _IDLE_ROUNDS
        return False

    def _smo_costs_more(self, sub: Subproblem, kkt: KKTState, entering: int) -> bool:
        """Weigh the work in which SMO halves the gap against the price of a round."""
        gap, work, free = sub.gap(kkt), self.monitor.work_of_rounds, len(kkt.free)
        if self.monitor.steps == 0:  # SMO's first round pays for kernel entries that Newton needs too.
            return False
        if math.isnan(self._halved_at):
            self._halved_at, self._work_then = gap, work
        elif gap <= self._halved_at / 2:
            self._halving_work = (work - self._work_then) / math.log2(self._halved_at / gap)
            self._halved_at, self._work_then = gap, work
        halving, size = max(self._halving_work, work - self._work_then), free + entering
        share: float = np.dtype(self._dtype(sub, size)).itemsize / 8
        price: float = _price(size, size**3 / 2, share) + size * len(sub) * sub.cache.read_cost
        if entering > 0.7 * free + 32:
            # Most will go straight to a bound, which SMO does well unless it is very slow.
            return halving > 2 * (price + size * len(sub) * sub.cache.entry_cost)
        # Once the free set has nearly settled, a factor or two replace all the halvings that are left.
        factors = 1 + (entering / max(free, 1) / _ONE_MORE_FACTOR) ** 2
        return halving * math.log2(gap / self.tol) > factors * price or halving > _ROUNDS_PER_HALVING * price

    def _round(self, sub: Subproblem, kkt: KKTState, wanted: Index) -> None:
        self.monitor.spend(ROUND_OVERHEAD)
        members = self._prepare_factor(sub, kkt, wanted)
        size = len(members)
        step = NewtonStep(self.factor, sub, kkt, members, resting=_absent(members, wanted, len(sub)))
        turnover = np.count_nonzero(step.pinned == kkt.is_free[members])
        if turnover <= SETTLED * size:
            # The ridge has done its job. What a round can gain is limited by each variable that still
            # changes sides, and by float32 in the gradient or in the factor.
            attainable = max(
                1e-4 * self.tol / sub.gap(kkt), 1e-3 * turnover, 0.02 * sub.drift / kkt.violation
            )
            attainable = max(attainable, 1e-4 * (self.factor.dtype == np.float32))
            step.remove_ridge(
                attainable, int(_price(size, size**3 / 3) / (READ_COST * size**2 + SOLVE_OVERHEAD))
            )
        self._unsolved = step.unsolved
        sub.move(members, step.beta())
        if self.factor.dtype == np.float32 and (left := step.left_unsolved()) > 0.5:
            # Either rounding has made the step inaccurate, or the ridge that keeps it from doing so has.
            is_held_back = self._is_at_float32_limit and turnover <= SETTLED * size
            self._needs_float64 = bool(is_held_back or left > 2 * step.unsolved)

    def _prepare_factor(self, sub: Subproblem, kkt: KKTState, wanted: Index) -> Index:
        """Make the factor cover the wanted variables. Returns the positions of all its members."""
        factor, face = self.factor, Face.of(sub, kkt, wanted)
        sizes = np.maximum(sub.curvature[wanted], sub.context.entry_sizes[sub.cache.rows[wanted]])
        ridge, room = np.empty((2, len(wanted)))
        _set_ridge_and_room(
            ridge, room, *face, sub.dual.diagonal[wanted], sizes, self._caution, sub.context.shift
        )
        dtype = self._dtype(sub, len(kkt.free))
        if dtype == np.float32 and not ridge.max() < FLOAT32_RANGE:
            dtype = np.float64
        if len(wanted) > factor.capacity(dtype):
            raise Breakdown
        is_at_limit = False
        if dtype == np.float32:
            # Independent roundings of the entries move an eigenvalue by √n times as much.
            least = EPS32 * math.sqrt(len(wanted)) * sizes
            is_at_limit, ridge = bool(ridge.sum() < 2 * least.sum()), np.maximum(ridge, least)
        mean = float(ridge.sum()) / len(ridge)

        old = sub.cache.positions_of(factor.rows)
        new = _absent(wanted, old, len(sub))
        if len(old) < len(factor.rows) or dtype != factor.dtype or not self._reuse_pays(new, mean):
            factor.clear(len(wanted), dtype)
            old, new, self._factored_at = old[:0], np.ones(len(wanted), dtype=bool), mean
            self._is_at_float32_limit = is_at_limit
        # Variables near an end go last, where pinning them is cheap.
        order = new.nonzero()[0][(-room[new]).argsort(kind="stable")]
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
        resting, share = size - wanted, self.factor.L.relative_cost
        again = _price(size, (size**3 - old**3) / 3 + resting * size * (size / 3 + resting), share)
        # With a fresh ridge, what is left unsolved would shrink in proportion to it.
        stale, fresh = self._unsolved, self._unsolved * min(1.0, ridge / self._factored_at)
        afresh = _price(wanted, wanted**3 / 3, share) + _price(wanted, 0.0, share) * (
            _rounds_for_two_digits(fresh) - 1
        )
        return again * _rounds_for_two_digits(stale) < afresh


@compiled
def _set_ridge_and_room(
    ridge: Vector, room: Vector, beta: Vector, sign: Vector, low: Vector, high: Vector, slope: Vector,
    d: Vector, sizes: Vector, caution: float, shift: float,
) -> None:  # fmt: skip
    """For the variables of a ``Face``: the ridge, and the distance to the nearer end."""
    squares, largest = 0.0, 0.0
    for k in range(len(beta)):
        squares, largest = squares + slope[k] ** 2, max(largest, abs(beta[k]))
    typical = caution * math.sqrt(squares / len(beta))
    for k in range(len(beta)):
        # Where the box is far wider than β has yet grown, let β grow tenfold per round.
        reach = min(high[k] - low[k], 10 * largest if largest else np.inf)
        ridge[k] = max(typical / reach - d[k], 0) + _LEAST_RIDGE * caution * sizes[k] + shift
        room[k] = min(beta[k] - low[k], high[k] - beta[k])


def _price(size: int, factorisation: float, share: float = 1.0) -> float:
    """The operations of a round: its factorisation, then a few solves and one update of the gradient."""
    return share * (factorisation + 4 * READ_COST * size**2) + ROUND_OVERHEAD


def _rounds_for_two_digits(unsolved: float) -> float:
    return -2 / math.log10(min(max(unsolved, 0.01), 0.9))


def _absent(positions: Index, among: Index, size: int) -> Mask:
    absent = np.ones(size, dtype=bool)
    absent[among] = False
    return absent[positions]
