"""SMO on a problem of any size: rounds on working sets, shrinking, and noticing a stall."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np

from qpsvr._numerics.arrays import Index, Matrix
from qpsvr._numerics.costs import ROUND_OVERHEAD, STEP_COST, STEP_OVERHEAD
from qpsvr._numerics.simd import padded, padded_columns
from qpsvr.core.outcome import Status

from ..monitor import Halt, Monitor
from .kkt import KKTState
from .steps import Block, pair_steps, single_steps
from .subproblem import Subproblem
from .working_set import ONE_BLOCK, undecided, working_set

#: A working set, or a shrunk problem, is left once its violation has fallen by this factor.
_REDUCTION = 0.2
#: The last digits come almost free by Newton rounds, and make β exact and not merely good.
_OVERSHOOT = 1e-3
#: A solve has stalled when this many operations, and passes over K, have not halved its gap.
_PATIENCE, _PATIENT_PASSES = 1e11, 200
#: By this round f has its rough shape, which shows whether most rows will be support vectors.
_TELLING_ROUND = 3
#: Where β has no bound, rounding in K can drive it up for ever. Terms this many times y leave f no digit.
_DIVERGED = 1e30


class Finish(Protocol):
    """A method that may take a round in SMO's place, as ``NewtonFinish`` does."""

    #: What a ``Progress`` calls its rounds.
    phase: str

    @property
    def rows(self) -> Index:
        """The training rows that shrinking must keep for it."""

    def try_round(self, sub: Subproblem, kkt: KKTState) -> bool: ...
    def begin_if_cheap(self, kkt: KKTState) -> bool: ...
    def forget(self) -> None: ...


class Descent:
    """``block_memory`` is in bytes. ``work_limit`` is where another method becomes the cheaper one."""

    def __init__(
        self,
        monitor: Monitor,
        *,
        second_order: bool,
        shrinking: bool,
        block_memory: float,
        finish: Finish | None = None,
        work_limit: float = math.inf,
    ) -> None:
        self.monitor, self.finish, self.work_limit = monitor, finish, work_limit
        self.second_order, self.shrinking = second_order, shrinking
        self._largest_block = max(512, math.isqrt(int(block_memory / 8)))
        self._random = np.random.default_rng(0)
        self._phase = "smo"
        self._patience, self._rounds = 0.0, 0
        #: The training rows of the last working set, and its block of H.
        self._block_rows: Index = np.empty(0, dtype=np.intp)
        self._H: Matrix = np.empty((0, 0))

    def run(self, whole: Subproblem, target: float, goal: float = 0.0) -> None:
        """Improve β until the gap meets the target, the violation the goal, or only rounding is left.

        Raises ``Halt``.
        """
        self._patience = _PATIENCE + _PATIENT_PASSES * len(whole) ** 2 * whole.cache.entry_cost
        self._descend(whole, target, goal, outside=0)

    def forget(self) -> None:
        """H has changed."""
        self._block_rows = self._block_rows[:0]
        if self.finish is not None:
            self.finish.forget()

    def _descend(self, sub: Subproblem, target: float, goal: float, outside: int) -> None:
        """``outside`` variables wait for their gradient. Their turn comes once the violation is down to
        ``goal``, and twice as much work has been done here as it will take to bring them up to date."""
        monitor, start = self.monitor, sub.beta.copy()
        work_at_start = work_at_best = monitor.work
        best_gap = math.inf
        while True:
            kkt = sub.kkt_state()
            gap, steps = sub.gap(kkt), monitor.steps
            monitor.report(gap, kkt.violation, int(np.count_nonzero(kkt.free)), len(sub), self._phase)
            if gap <= target * _OVERSHOOT or (gap <= target and not self._polishes(sub, kkt, outside)):
                return
            if kkt.violation <= sub.noise(kkt):
                return
            catching_up = outside * np.count_nonzero(sub.beta != start) * sub.cache.entry_cost
            if kkt.violation <= goal and monitor.work - work_at_start >= 2 * catching_up:
                return
            if gap < best_gap / 2:
                best_gap, work_at_best = gap, monitor.work
            if monitor.work > min(work_at_best + self._patience, self.work_limit):
                raise Halt(Status.STALLED)
            monitor.check_limits()

            needed_rows = self._block_rows[:0] if self.finish is None else self.finish.rows
            if self.shrinking and (kept := undecided(sub, kkt, needed_rows)) is not None:
                self._descend_on(sub, kept, target / 2, _REDUCTION * kkt.violation)
            # Each way is tried only if the one before took no step.
            if monitor.steps == steps:
                self._phase = self.finish.phase if self.finish and self.finish.try_round(sub, kkt) else "smo"
                if monitor.steps == steps:
                    self._round(sub, kkt)
                sub.gauge.after_round(sub, self._phase)
            if monitor.steps == steps:
                return

    def _polishes(self, sub: Subproblem, kkt: KKTState, outside: int) -> bool:
        """Whether to go on past the target, by Newton rounds that need no pass over a large problem."""
        if self.finish is None or not (outside or len(sub) <= ONE_BLOCK):
            return False
        return self._phase == "newton" or self.finish.begin_if_cheap(kkt)

    def _descend_on(self, sub: Subproblem, positions: Index, target: float, goal: float) -> None:
        part = sub.restrict(positions)
        try:
            self._descend(part, target, goal, outside=len(sub) - len(part))
        except Halt:
            sub.beta[positions], sub.z = part.beta, part.z  # No gradient is needed any more.
            raise
        sub.shift_targets(part.z)
        sub.move(positions, part.beta, part.g)

    def _round(self, sub: Subproblem, kkt: KKTState) -> None:
        """SMO steps on the dense block of one working set, then one update of the whole gradient."""
        self._rounds += 1
        if self._rounds == _TELLING_ROUND:
            # Each variable that is not at rest at 0 will have its row of K used a few times.
            sub.cache.expect_passes(3 * float(np.mean((sub.beta != 0) | (kkt.row_violations > 0))))
        chosen = working_set(sub, kkt, self._block_rows, self._largest_block, self._random)
        size, dual = len(chosen), sub.dual
        columns = sub.curvature, sub.beta, sub.g, dual.lower, dual.upper, dual.epsilon
        vectors = padded_columns(np.stack([column[chosen] for column in columns]))
        block = Block(self._block_of(sub, chosen), *vectors, *np.empty((2, 2, padded(size))))

        take_steps = pair_steps if sub.balanced else single_steps
        goal = max(_REDUCTION * kkt.violation, sub.noise(kkt) / 2)
        most_steps = int(min(max(4 * size, 1000), self.monitor.max_iter - self.monitor.steps))
        steps = take_steps(block, sub.slack, goal, most_steps, self.second_order)
        self.monitor.steps += steps
        self.monitor.spend(ROUND_OVERHEAD + steps * (STEP_OVERHEAD + STEP_COST * size))
        limit = _DIVERGED * sub.gauge.span / (float(sub.gauge.entry_sizes.max()) or 1e-300)
        if not (np.abs(block.beta) < limit).all():
            raise Halt(Status.INACCURATE)
        sub.move(chosen, block.beta[:size], block.g[:size])

    def _block_of(self, sub: Subproblem, chosen: Index) -> Matrix:
        rows, size = sub.cache.rows[chosen], len(chosen)
        if not np.array_equal(rows, self._block_rows):
            if len(self._H) != padded(size):
                self._H = np.empty((padded(size), padded(size)))
            self._H[size:], self._H[:, size:] = 0.0, 0.0
            sub.fill_square(self._H[:size, :size], chosen)
            self._block_rows = rows
        return self._H
