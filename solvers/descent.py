"""SMO on a problem of any size: working sets, shrinking, and noticing a stall."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from qpsvr.core.arrays import Index, Matrix, Vector
from qpsvr.core.simd import padded, padded_columns
from qpsvr.core.solution import Status

from .monitor import Halt, Monitor
from .steps import Block, pair_steps, single_steps
from .subproblem import Subproblem
from .survey import Survey

#: Variables in a working set.
BLOCK = 512
#: A working set, or a shrunk problem, is left once its violation has fallen by this factor.
_REDUCTION = 0.1
_SHRUNK_REDUCTION = 0.1
#: The last digits come almost free by Newton rounds, and make β exact and not merely good.
_OVERSHOOT = 1e-3
_MARGIN = 2.0
_STAY = 1.0
_FEW = 0.6
DEBUG = False
#: A solve has stalled when this many operations, and passes over K, have not halved its gap.
_PATIENCE, _PATIENT_PASSES = 5e10, 200
_STEPS = 4
#: Operations that one SMO step spends on each variable of its block, and on itself.
_STEP_COST, _STEP_OVERHEAD = 50.0, 3000.0
#: The equal in operations of the Python around one round.
ROUND_OVERHEAD = 4e6


class Finish(Protocol):
    def __call__(self, sub: Subproblem, survey: Survey) -> bool:
        """Improve the subproblem in a way other than SMO if that is now worthwhile, and say whether it was."""


@dataclass
class Descent:
    monitor: Monitor
    #: The running gap at which to stop.
    target: float
    second_order: bool
    shrinking: bool
    finish: Finish | None = None
    #: The operations after which to give up, because another method is then cheaper.
    work_limit: float = math.inf
    _phase: str = "smo"
    _best_gap: float = math.inf
    _work_at_best: float = 0.0
    _patience: float = 0.0
    _last_block: Index = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    _H: Matrix = field(default_factory=lambda: np.empty((0, 0)))

    def run(self, whole: Subproblem) -> None:
        """Improve β until the running gap meets the target, or only rounding is left. Raises ``Halt``."""
        self._patience = _PATIENCE + _PATIENT_PASSES * len(whole) ** 2 * whole.gram.entry_cost
        self._work_at_best = self.monitor.work
        self._descend(whole, self.target, goal=0.0, outside=0)

    def _descend(self, sub: Subproblem, target: float, goal: float, outside: int) -> None:
        """``outside`` variables wait for their gradient. Their turn comes once the violation is down to
        ``goal`` and as much work has been done here as it will take to bring them up to date."""
        start, work_before = sub.beta.copy(), self.monitor.work
        while True:
            survey = sub.survey()
            gap, steps = sub.gap(survey), self.monitor.steps
            self.monitor.report(gap, survey.violation, int(survey.free.sum()), len(sub), self._phase)
            if DEBUG:
                print(
                    f"n={len(sub)} gap {gap:.1e} viol {survey.violation:.1e} free {survey.free.sum()} violators {((survey.urge > 0) & ~survey.free).sum()} steps {steps} work {self.monitor.work:.2e} t {self.monitor.seconds:.3f}"
                )
            if gap <= target * (
                _OVERSHOOT if self._phase == "newton" else 1
            ) or survey.violation <= sub.noise(survey):
                return
            catching_up = outside * np.count_nonzero(sub.beta != start) * sub.gram.entry_cost
            if survey.violation <= goal and self.monitor.work - work_before >= catching_up * _STAY:
                return
            self.monitor.check_limits()
            self._check_progress(gap)
            if (undecided := self._undecided(sub, survey)) is not None:
                self._descend_on(sub, undecided, target / 2, _SHRUNK_REDUCTION * survey.violation)
            if self.monitor.steps == steps:
                self._phase = "newton" if self.finish is not None and self.finish(sub, survey) else "smo"
                if self._phase == "smo":
                    self._round(sub, survey)
            if self.monitor.steps == steps:
                return

    def _check_progress(self, gap: float) -> None:
        work = self.monitor.work
        if gap < self._best_gap / 2:
            self._best_gap, self._work_at_best = gap, work
        if work > min(self._work_at_best + self._patience, self.work_limit):
            raise Halt(Status.STALLED)

    def _undecided(self, sub: Subproblem, survey: Survey) -> Index | None:
        """Shrinking: the variables that may still move, if they are few enough to treat apart."""
        if not self.shrinking or len(sub) <= 1.5 * BLOCK:
            return None
        urges = survey.urge[survey.urge > 0]
        undecided = np.flatnonzero(
            survey.free | (survey.urge > -_MARGIN * math.sqrt(urges @ urges / len(urges)))
        )
        return undecided if len(undecided) <= _FEW * len(sub) else None

    def _descend_on(self, sub: Subproblem, positions: Index, target: float, goal: float) -> None:
        part = sub.restrict(positions)
        progress = self._best_gap, self._work_at_best
        self._best_gap, halt = math.inf, None
        try:
            self._descend(part, target, goal, outside=len(sub) - len(part))
        except Halt as raised:
            halt = raised
        beta, g = part.beta, part.g
        del part  # Its memory is free again before the larger matrix stores more.
        sub.move(positions, beta, g)
        self._best_gap, self._work_at_best = progress
        if halt is not None:
            raise halt

    def _round(self, sub: Subproblem, survey: Survey) -> None:
        """SMO steps on the dense block of one working set, then one update of the whole gradient."""
        chosen = self._working_set(sub, survey)
        rows, size = sub.gram.rows[chosen], len(chosen)
        if not np.array_equal(rows, self._last_block):
            self._last_block, self._H = rows, np.empty((padded(size), padded(size)))
            self._H[size:], self._H[:, size:] = 0.0, 0.0
            sub.gram.fill(self._H[:size, :size], chosen, chosen)
            self._H[range(size), range(size)] = sub.curvature[chosen]
        dual = sub.dual
        columns = (sub.curvature, sub.beta, sub.g, dual.lower, dual.upper, dual.epsilon)
        vectors = padded_columns(np.stack([column[chosen] for column in columns]))
        block = Block(self._H, *vectors, *np.empty((2, 2, padded(size))))  # type: ignore[call-arg]

        steps_left = self.monitor.max_iter - self.monitor.steps
        take_steps = pair_steps if sub.balanced else single_steps
        goal = max(_REDUCTION * survey.violation, sub.noise(survey) / 2)
        max_steps = int(min(max(_STEPS * size, 1000), steps_left))
        steps, _ = take_steps(block, sub.slack, goal, max_steps, self.second_order)
        self.monitor.steps += steps
        self.monitor.work += ROUND_OVERHEAD + steps * (_STEP_OVERHEAD + _STEP_COST * size)
        sub.move(chosen, block.beta[:size], block.g[:size])

    def _working_set(self, sub: Subproblem, survey: Survey) -> Index:
        """The variables most eager to rise and to fall, and the last round's free ones against zigzagging."""
        if len(sub) <= BLOCK * 1.5:
            return np.arange(len(sub))
        last = np.minimum(np.searchsorted(sub.gram.rows, self._last_block), len(sub) - 1)
        last = last[(sub.gram.rows[last] == self._last_block) & survey.free[last]]
        chosen = np.zeros(len(sub), dtype=bool)
        chosen[last[_top(survey.urge[last], BLOCK // 2)]] = True
        moves = [survey.rising, survey.falling]
        if not sub.slack > 0:  # Steps then keep to one side of 0, so each side needs both kinds.
            above = sub.beta > 0, sub.beta >= 0
            moves = [
                np.where(is_above == side, rate, -np.inf)
                for rate, is_above in zip(moves, above[::-1], strict=True)
                for side in (True, False)
            ]
        for number, rate in enumerate(moves):
            share = (BLOCK - int(np.count_nonzero(chosen))) // (len(moves) - number)
            chosen[_top(np.where(chosen, -np.inf, rate), share)] = True
        return np.flatnonzero(chosen)


def _top(scores: Vector, count: int) -> Index:
    return np.arange(len(scores)) if len(scores) <= count else np.argpartition(-scores, count)[:count]
