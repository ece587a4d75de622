"""SMO on a problem of any size: rounds on working sets, shrinking, and detecting a stall.

A round steps on the dense block of a working set until the violation has fallen about sevenfold. It then
updates the whole gradient g in one pass. Shrinking makes a ``Subproblem`` of the undecided variables, which
the same loop solves. A Newton round or an ``Extrapolation`` may take a round's place.

The search is in float32 where the cache is. β, g and the certificate are always float64. Each float32 product
adds an error to g in proportion to the change of β, and ``Subproblem.drift`` sums these. When the violation
has fallen to the drift, one float64 product makes g exact again. The remaining steps are far shorter, and so
are their errors. Two such stages usually reach a gap of 1e-8.

Everything becomes float64 if H does not suit float32, a stage gains less than a factor of 10, the drift
is as large as y, or the steps stall. One block does if ν-SVR's violation is below about 1e-5 of its tube.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from qpsvr._numerics.arrays import EPS32, Floats, Index
from qpsvr._numerics.costs import ROUND_OVERHEAD, STEP_COST, STEP_OVERHEAD, VARIABLE_COST
from qpsvr._numerics.simd import aligned, padded
from qpsvr._numerics.threads import checking
from qpsvr.core.outcome import Status

from ..monitor import Halt, Monitor
from .extrapolation import Extrapolation
from .kkt import KKTState
from .steps import block_of, pair_steps, single_steps
from .subproblem import Subproblem
from .working_set import MANY_ROWS, ONE_BLOCK, WorkingSets, undecided

#: A working set, or a shrunk problem, is left once its violation has fallen by this factor.
_REDUCTION = 0.15
#: Newton rounds may go on to this share of the target, since their last digits are cheap and make β exact.
_OVERSHOOT = 1e-3
#: This many of those rounds may fail to halve the gap.
_IDLE_POLISHING = 3
#: A solve has stalled when this many operations, and passes over K, have not halved its gap.
_PATIENCE, _PATIENT_PASSES = 5e11, 200
#: Each stage in float32 must gain this factor, or float64 takes over.
_LEAST_REFINEMENT = 10
#: The share of the patience after which float32 is suspected of causing a stall.
_FLOAT32_PATIENCE = 0.25
#: The most steps on a working set that is too large for one block.
_STEPS_PER_VARIABLE = 1.5
#: By this round f has its rough shape, which shows whether most rows will be support vectors.
_FORECAST_ROUND = 2
#: Each variable that is then nonzero or a violator will have its row of K used about this many times.
_USES = 6
#: Where β has no bound, rounding in K can make it diverge. With terms this many times y, f is noise.
_DIVERGED = 1e30


class Finish(Protocol):
    """Newton's method, which may take a round in SMO's place."""

    @property
    def rows(self) -> Index:
        """The training rows that shrinking must keep for it."""

    def try_round(self, sub: Subproblem, kkt: KKTState) -> bool: ...
    def begin_if_cheap(self, kkt: KKTState) -> bool: ...
    def forget(self) -> None: ...


class Descent:
    """``block_memory`` is in bytes.

    A ``plain`` descent never extrapolates, and ends each round as soon as it has met its goal.
    """

    def __init__(
        self,
        monitor: Monitor,
        *,
        second_order: bool,
        shrinking: bool,
        block_memory: float,
        plain: bool = False,
        finish: Finish | None = None,
    ) -> None:
        self.monitor, self.finish = monitor, finish
        #: The work at which another method becomes the cheaper one.
        self.work_limit: Callable[[], float] = lambda: math.inf
        self.second_order, self.shrinking, self.plain = second_order, shrinking, plain
        self._working_sets = WorkingSets(max(512, math.isqrt(int(block_memory / 8))))
        self._phase = "smo"
        #: The last gap, violation, and free and active counts. Those of a working set would mislead.
        self._standing = math.nan, math.nan, 0, 0
        self._patience, self._rounds = 0.0, 0
        #: The training rows of the last working set, and its block of H.
        self._block_rows: Index = np.empty(0, dtype=np.intp)
        self._H: Floats = np.empty((0, 0))

    def run(self, whole: Subproblem, target: float, goal: float = 0.0) -> None:
        """Improve β until the gap meets the target, the violation the goal, or only rounding is left.

        Raises ``Halt``.
        """
        self._patience = _PATIENCE + _PATIENT_PASSES * len(whole) ** 2 * whole.cache.entry_cost
        with checking(self.monitor.check_time):  # One product of a large problem can take many seconds.
            if whole.cache.is_float32 and not whole.suits_float32:
                self._use_float64(whole)
            last_drift = whole.context.length
            while True:
                violation = self._descend(whole, target, goal, outside=0)
                drift = whole.drift
                if not (drift and violation <= drift):
                    return
                # The violation is down to the error of float32, so the gradient must be made exact.
                if drift > last_drift / _LEAST_REFINEMENT:
                    self._use_float64(whole)
                else:
                    whole.remove_drift()
                last_drift = drift

    def _use_float64(self, whole: Subproblem) -> None:
        whole.remove_drift()
        whole.cache.use_float64()

    def forget(self) -> None:
        """H has changed."""
        self._block_rows = self._block_rows[:0]
        if self.finish is not None:
            self.finish.forget()

    def _descend(self, sub: Subproblem, target: float, goal: float, outside: int) -> float:
        """Returns the violation that is left.

        ``outside`` variables wait for their gradient. Their turn comes once the violation is down to
        ``goal``, and twice as much work has been done here as it will take to bring them up to date.
        """
        monitor, start = self.monitor, sub.beta.copy()
        work_at_start = work_at_best = monitor.work
        best_gap, idle, extrapolation = math.inf, 0, Extrapolation(sub, monitor)
        while True:
            kkt = sub.kkt_state()
            gap, steps = sub.gap(kkt), monitor.steps
            self._standing = gap, kkt.violation, len(kkt.free), len(sub)
            monitor.report(*self._standing, self._phase)
            if gap <= target * _OVERSHOOT or (gap <= target and not self._polishes(sub, kkt, outside)):
                return kkt.violation
            idle += best_gap / 2 <= gap <= target
            if idle > _IDLE_POLISHING or kkt.violation <= max(sub.noise(kkt), sub.drift):
                return kkt.violation
            if kkt.violation <= goal:
                catching_up = outside * np.count_nonzero(sub.beta != start) * sub.cache.entry_cost
                if monitor.work - work_at_start >= 2 * catching_up:
                    return kkt.violation
            if gap < best_gap / 2:
                best_gap, work_at_best = gap, monitor.work
            is_slow = monitor.work > work_at_best + self._patience * _FLOAT32_PATIENCE
            # Rounding can give H a negative eigenvalue, along which β and the drift grow without end.
            if sub.cache.is_float32 and (is_slow or sub.drift > sub.context.length):
                sub.distrust_gradient()
                return kkt.violation
            if monitor.work > min(work_at_best + self._patience, self.work_limit()):
                raise Halt(Status.STALLED)
            monitor.check_limits()

            needed_rows = self._block_rows[:0] if self.finish is None else self.finish.rows
            if self.shrinking and (kept := undecided(sub, kkt, needed_rows)) is not None:
                with sub.part(kept) as part:
                    self._descend(part, target / 2, _REDUCTION * kkt.violation, len(sub) - len(part))
            # Each method is tried only if the one before took no step.
            if monitor.steps == steps:
                self._phase = "newton" if self.finish and self.finish.try_round(sub, kkt) else "smo"
                if monitor.steps == steps and not self.plain:
                    extrapolation.try_step(kkt)
                if monitor.steps == steps:
                    self._round(sub, kkt)
                sub.context.after_round(sub, self._phase)
            if monitor.steps == steps:
                return 0.0  # Only rounding can have stopped it.

    def _polishes(self, sub: Subproblem, kkt: KKTState, outside: int) -> bool:
        """Whether to go on past the target, by Newton rounds that need no pass over a large problem."""
        if self.finish is None or not (outside or len(sub) <= ONE_BLOCK):
            return False
        return self._phase == "newton" or self.finish.begin_if_cheap(kkt)

    def _round(self, sub: Subproblem, kkt: KKTState) -> None:
        """SMO steps on one working set, then one update of the whole gradient."""
        self._rounds += 1
        if self._rounds == _FORECAST_ROUND:
            sub.cache.expect_passes(
                _USES * np.count_nonzero((sub.beta != 0) | (kkt.row_violations > 0)) / len(sub)
            )
        chosen = self._working_sets.choose(sub, kkt, self._block_rows)
        goal = max(_REDUCTION * kkt.violation, sub.noise(kkt) / 2)
        if len(sub) <= MANY_ROWS:
            self._steps_on_block(sub, kkt, chosen, goal)
            return
        monitor, first, before = self.monitor, self.monitor.steps, -1
        with sub.part(chosen) as part:
            while before < monitor.steps < first + _STEPS_PER_VARIABLE * len(part):
                inner, before = part.kkt_state(), monitor.steps
                if before > first and inner.violation <= max(goal, part.drift):
                    break
                monitor.report(*self._standing, "smo")
                monitor.check_limits()
                self._round(part, inner)

    def _steps_on_block(self, sub: Subproblem, kkt: KKTState, chosen: Index, goal: float) -> None:
        # The slopes of the steps include ν-SVR's tube, and must not be lost beside it.
        dtype = sub.cache.dtype if kkt.violation > 100 * EPS32 * kkt.tube else np.float64
        # A power of two keeps the bounds exact, and the slopes within the range of float32.
        size, unit = len(chosen), 1.0 if dtype == np.float64 else 2.0 ** math.frexp(kkt.violation)[1]
        columns = sub.curvature, sub.beta, sub.g, sub.dual.lower, sub.dual.upper, sub.dual.epsilon
        block = block_of(self._H_of(sub, chosen, dtype), chosen, *columns, b=kkt.b, unit=unit)

        take_steps = pair_steps if sub.balanced else single_steps
        step_cost = STEP_OVERHEAD + STEP_COST * size * block.H.itemsize / 8
        most_steps = int(min(max(4 * size, 1000), self.monitor.max_iter - self.monitor.steps))
        # Steps that cost less than the Python around a round are worth taking, and may be all that is needed.
        least_steps = int(ROUND_OVERHEAD / step_cost) if size == len(sub) and not self.plain else 0
        goals = min(max(sub.noise(kkt), sub.drift) / 2, goal) / unit, goal / unit
        steps = take_steps(block, sub.slack / unit, goals, (least_steps, most_steps), self.second_order)
        self.monitor.steps += steps
        self.monitor.spend(ROUND_OVERHEAD + steps * step_cost + len(sub) * VARIABLE_COST)
        beta = unit * block.beta[:size]
        limit = _DIVERGED * sub.context.span / (float(sub.context.entry_sizes.max()) or 1e-300)
        if not np.abs(beta).max() < limit:
            raise Halt(Status.INACCURATE)
        if size < len(sub):
            self._working_sets.note_round(sub, chosen, beta, steps)
        sub.move(chosen, beta)

    def _H_of(self, sub: Subproblem, chosen: Index, dtype: Any) -> Floats:
        rows, size = sub.cache.rows[chosen], len(chosen)
        if self._H.dtype != dtype or not np.array_equal(rows, self._block_rows):
            if self._H.dtype != dtype or len(self._H) != padded(size):
                self._H = aligned(padded(size), padded(size), dtype)
            self._H[size:], self._H[:, size:] = 0.0, 0.0
            sub.cache.expect_passes(0)
            sub.fill(self._H, chosen, chosen)
            self._block_rows = rows
        return self._H
