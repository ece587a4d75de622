"""SMO as a ``Method``, with a Newton finish if it is given the memory for one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from qpsvr._numerics.arrays import EPS
from qpsvr.core.form.gram import gram
from qpsvr.core.form.standard import Point, StandardForm
from qpsvr.core.outcome import Progress, Status
from qpsvr.core.reductions.features import MOST_VARIABLES
from qpsvr.core.statement import Statement

from ..equalities import local_variables
from ..method import Job, Method, Run
from ..monitor import Halt
from .cache import KernelCache
from .descent import Descent
from .multipliers import Multipliers

#: Passes over K that an easy problem takes, if it has the shape of (14) and if it has not.
_FEW_PASSES, _GENERAL_PASSES = 3, 30
#: After this many slow rounds of the method of multipliers, there may be no optimum.
_SLOW_ROUNDS = 4


class Steps(Method):
    """``descent`` makes the ``Descent`` of a solve. ``memory`` is the bytes for kernel entries.

    Those entries serve later solves on the same K too, which are expected to take ``passes`` over it.
    """

    def __init__(self, descent: Callable[[Job], Descent], memory: float, passes: float = 0) -> None:
        self._new_descent, self._memory, self._passes = descent, memory, passes
        self._form: StandardForm | None = None
        self._cache: KernelCache | None = None
        self._descent: Descent | None = None
        self._growth = 1.0

    def takes(self, form: StandardForm) -> bool:
        return len(form.c) <= MOST_VARIABLES or _variables(form) <= MOST_VARIABLES

    def refusal(self, form: StandardForm, statement: Statement[Any]) -> str:
        return (
            f"takes at most {MOST_VARIABLES} variables, not counting simple slacks and those with a squared "
            f"cost. This formulation has {_variables(form):,}, among {statement.name_variables()}. "
            "Use Hybrid."
        )

    def cost(self, form: StandardForm, effort: float = 0) -> float:
        """It is slow if the method of multipliers has to supply all curvature, or to keep many equalities."""
        if not (form.parts and form.n_rows) or len(form.c) > MOST_VARIABLES:
            return math.inf
        passes = _FEW_PASSES if form.is_plain else _GENERAL_PASSES
        return passes * form.n_rows**2 * self._cache_of(form).entry_cost

    def is_worth_repeating(self, failures: int, has_gained: bool) -> bool:
        """Rounding drifts the running gradient, and a retry starts from a fresh one."""
        return has_gained

    def run(self, job: Job) -> Run:
        form, monitor = job.task.form, job.monitor
        if not form.n_rows:
            return Run(())
        cache = self._cache_of(form)
        cache.spend = monitor.spend
        if self._passes:
            cache.expect_passes(self._passes)
        if self._descent is None or self._descent.monitor is not monitor:
            self._descent, self._growth = self._new_descent(job), 1.0
        self._descent.work_limit = job.budget
        # A large σ magnifies rounding, and in a retry u has little left to move.
        state, status = Multipliers(job.task, cache, math.sqrt(self._growth)), Status.INACCURATE
        nearest, slow_rounds = _Nearest(state), 0
        try:
            with monitor.listening(nearest.note):
                for is_slow in state.rounds(self._descent, job.tol / 2 / 8**job.failures):
                    slow_rounds += is_slow
                    if is_slow and slow_rounds == _SLOW_ROUNDS:
                        job.suspect()
        except Halt as halt:
            status = halt.status
        self._growth = state.growth
        return Run(nearest.points(), status)

    def _cache_of(self, form: StandardForm) -> KernelCache:
        if form is not self._form:
            self._form, G = form, gram(form)
            if self._cache is None or self._cache.K is not G:
                earlier, self._cache = self._cache, KernelCache.of(G, self._memory)
                if earlier is not None and not earlier.is_float32:  # It may have had to give float32 up.
                    self._cache.use_float64()
        assert self._cache is not None
        return self._cache


class _Nearest:
    """Remembers where the KKT conditions held best, since rounding can make the later steps diverge.

    On a plain form it also ends steps that have diverged. On others the method of multipliers has a limit.
    """

    def __init__(self, state: Multipliers) -> None:
        self._state, self._least, self._last = state, math.inf, math.inf
        self._point: Point | None = None
        #: The size of y, or the first violation if a start makes that larger.
        self._size = 0.0

    def note(self, progress: Progress) -> None:
        form = self._state.form
        # Only a β without a bound can diverge. With rows set aside, the violation is that of the others.
        if progress.active == form.n_rows and (form.dual.is_hard or not form.is_plain):
            self._last = progress.violation
            if self._last < self._least / 2:
                self._least, self._point = self._last, self._state.point()
            self._size = self._size or max(float(abs(form.y).max()), self._last)
            # Once that is lost in the rounding of f, the steps would only go on until they overflow.
            if form.is_plain and self._size < EPS * self._last:
                raise Halt(Status.INACCURATE)

    def points(self) -> Iterator[Point]:
        """The last point, and then that one if it was better."""
        form = self._state.form
        for point in self._state.point(), self._point if self._least < self._last else None:
            if point is not None:
                yield form.with_best_intercept(point) if form.is_plain else point


def _variables(form: StandardForm) -> int:
    return int((~local_variables(form.B)).sum())
