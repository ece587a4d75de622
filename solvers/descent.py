"""SMO on a problem of any size: rounds on working sets, shrinking, and noticing a stall."""

from __future__ import annotations

import math

import numpy as np

from qpsvr.core.arrays import Index, Matrix
from qpsvr.core.simd import padded, padded_columns
from qpsvr.core.solution import Status

from .monitor import ROUND_OVERHEAD, Halt, Monitor
from .newton import NewtonFinish
from .steps import Block, pair_steps, single_steps
from .subproblem import Subproblem
from .survey import Survey
from .working_set import ONE_BLOCK, undecided, working_set

#: A working set, or a shrunk problem, is left once its violation has fallen by this factor.
_REDUCTION = 0.2
#: Operations that one SMO step spends on each variable of its block, and on itself.
_STEP_COST, _STEP_OVERHEAD = 70.0, 3000.0
#: The last digits come almost free by Newton rounds, and make β exact and not merely good.
_OVERSHOOT = 1e-3
#: A solve has stalled when this many operations, and passes over K, have not halved its gap.
_PATIENCE, _PATIENT_PASSES = 1e11, 200
#: By this round f has its rough shape, which shows whether most rows will be support vectors.
_TELLING_ROUND = 3
#: Where β has no bound, rounding in K can drive it up for ever. Terms this many times y leave f no digit.
_DIVERGED = 1e30


class Descent:
    """``block_memory`` is in bytes. ``work_limit`` is where another method becomes the cheaper one."""

    def __init__(
        self,
        monitor: Monitor,
        *,
        second_order: bool,
        shrinking: bool,
        block_memory: float,
        finish: NewtonFinish | None = None,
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

    def run(self, whole: Subproblem, target: float) -> None:
        """Improve β until the running gap meets the target, or only rounding is left. Raises ``Halt``."""
        self._patience = _PATIENCE + _PATIENT_PASSES * len(whole) ** 2 * whole.gram.entry_cost
        self._descend(whole, target, goal=0.0, outside=0)

    def _descend(self, sub: Subproblem, target: float, goal: float, outside: int) -> None:
        """``outside`` variables wait for their gradient. Their turn comes once the violation is down to
        ``goal``, and twice as much work has been done here as it will take to bring them up to date."""
        monitor, start = self.monitor, sub.beta.copy()
        work_at_start = work_at_best = monitor.work
        best_gap = math.inf
        while True:
            survey = sub.survey()
            gap, steps = sub.gap(survey), monitor.steps
            monitor.report(gap, survey.violation, int(np.count_nonzero(survey.free)), len(sub), self._phase)
            if gap <= target * _OVERSHOOT or (gap <= target and not self._polishes(sub, survey, outside)):
                return
            if survey.violation <= sub.noise(survey):
                return
            catching_up = outside * np.count_nonzero(sub.beta != start) * sub.gram.entry_cost
            if survey.violation <= goal and monitor.work - work_at_start >= 2 * catching_up:
                return
            if gap < best_gap / 2:
                best_gap, work_at_best = gap, monitor.work
            if monitor.work > min(work_at_best + self._patience, self.work_limit):
                raise Halt(Status.STALLED)
            monitor.check_limits()

            needed_rows = self._block_rows[:0] if self.finish is None else self.finish.factor.rows
            if self.shrinking and (kept := undecided(sub, survey, needed_rows)) is not None:
                self._descend_on(sub, kept, target / 2, _REDUCTION * survey.violation)
            # Each way is tried only if the one before took no step.
            if monitor.steps == steps:
                self._phase = "newton" if self.finish and self.finish.try_round(sub, survey) else "smo"
                if self._phase == "smo":
                    self._round(sub, survey)
            if monitor.steps == steps:
                return

    def _polishes(self, sub: Subproblem, survey: Survey, outside: int) -> bool:
        """Whether to go on past the target, by Newton rounds that need no pass over a large problem."""
        if self.finish is None or not (outside or len(sub) <= ONE_BLOCK):
            return False
        return self._phase == "newton" or self.finish.begin_if_cheap(survey)

    def _descend_on(self, sub: Subproblem, positions: Index, target: float, goal: float) -> None:
        part = sub.restrict(positions)
        try:
            self._descend(part, target, goal, outside=len(sub) - len(part))
        except Halt:
            sub.beta[positions] = part.beta  # No gradient is needed any more.
            raise
        sub.move(positions, part.beta, part.g)

    def _round(self, sub: Subproblem, survey: Survey) -> None:
        """SMO steps on the dense block of one working set, then one update of the whole gradient."""
        self._rounds += 1
        if self._rounds == _TELLING_ROUND:
            # Each variable that is not at rest at 0 will have its row of K used a few times.
            sub.gram.expect_passes(3 * float(np.mean((sub.beta != 0) | (survey.urge > 0))))
        chosen = working_set(sub, survey, self._block_rows, self._largest_block, self._random)
        size, dual = len(chosen), sub.dual
        columns = sub.curvature, sub.beta, sub.g, dual.lower, dual.upper, dual.epsilon
        vectors = padded_columns(np.stack([column[chosen] for column in columns]))
        block = Block(self._block_of(sub, chosen), *vectors, *np.empty((2, 2, padded(size))))

        take_steps = pair_steps if sub.balanced else single_steps
        goal = max(_REDUCTION * survey.violation, sub.noise(survey) / 2)
        most_steps = int(min(max(4 * size, 1000), self.monitor.max_iter - self.monitor.steps))
        steps = take_steps(block, sub.slack, goal, most_steps, self.second_order)
        self.monitor.steps += steps
        self.monitor.spend(ROUND_OVERHEAD + steps * (_STEP_OVERHEAD + _STEP_COST * size))
        limit = _DIVERGED * sub.aim.problem.scales.span / (float(sub.gram.K.diagonal.max()) or 1e-300)
        if not (np.abs(block.beta) < limit).all():
            raise Halt(Status.INACCURATE)
        sub.move(chosen, block.beta[:size], block.g[:size])

    def _block_of(self, sub: Subproblem, chosen: Index) -> Matrix:
        rows, size = sub.gram.rows[chosen], len(chosen)
        if not np.array_equal(rows, self._block_rows):
            if len(self._H) != padded(size):
                self._H = np.empty((padded(size), padded(size)))
            self._H[size:], self._H[:, size:] = 0.0, 0.0
            sub.gram.fill_square(self._H[:size, :size], chosen)
            np.fill_diagonal(self._H[:size, :size], sub.curvature[chosen])
            self._block_rows = rows
        return self._H
