"""The one loop of every solver: reduce, run a method, map back, certify, and retry.

The methods that take the reduced form are tried in the order of their cost. Each may spend what a method
of fixed cost would, which then takes over. If that fails too, the first goes on from its answer.
After an answer that is not certified, the same method runs again:

1. if a reduction has to be corrected (if it has to be given up, the methods are chosen anew);
2. if the method says that this is worthwhile;
3. once those have stopped helping, if a reduction has a remedy.

Before a last resort, the methods run again if there is another guess at the sizes of the variables.
No costly method is begun once the gap is near its own rounding.
If all fail, or a limit is reached, the best answer is returned, or a simple one that is better.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any, Generic, NamedTuple

import numpy as np

from qpsvr._numerics.threads import checking
from qpsvr.core.certificate.bounds import NEGLIGIBLE
from qpsvr.core.certificate.verdict import Verdict
from qpsvr.core.form.standard import Point
from qpsvr.core.outcome import CAUSES, SETTLED, Outcome, Result, Status, merit, rank
from qpsvr.core.reductions.base import Reduced, Reduction, Task
from qpsvr.core.statement import Statement, UnsupportedError

from .degenerate import rebalanced
from .finishing import exact_points
from .method import BRIEF_TRY, Job, Method, Run
from .monitor import Halt, Monitor
from .no_optimum.search import Search
from .salvage import flat_if_better, shrunk_if_better

#: A reduction may correct its guess this many times. A solve that needs more is reported as inaccurate.
_MOST_CORRECTIONS = 12
#: A gap within this many times its own rounding is as small as a method can expect.
_NEAR_ROUNDING = 100
#: After these there is no time for another pass over K.
_NO_TIME = Status.MAX_TIME, Status.STOPPED
_LIMITS = (*_NO_TIME, Status.MAX_ITER)


class _Found(NamedTuple):
    """An answer, and what it came from."""

    answer: Outcome
    verdict: Verdict
    run: Run
    reduced: Reduced
    #: The method's point, in the reduced form.
    point: Point | None


class Driver(Generic[Result]):
    """One solve. Raises ``UnsupportedError`` if no method takes the form."""

    def __init__(
        self,
        statement: Statement[Result],
        reductions: Sequence[type[Reduction]],
        methods: Sequence[Method],
        monitor: Monitor,
        tol: float,
        solver: str,
        start: Point | None = None,
    ) -> None:
        self._statement, self._reductions, self._monitor = statement, reductions, monitor
        self._tol, self._solver, self._corrections = tol, solver, 0
        self._first = Task(statement.form, start, known_sizes=statement.sizes())
        self._methods = methods
        self._plan()
        if not self._costs:
            raise UnsupportedError(f"{solver} {methods[-1].refusal(self._reduced.task.form, statement)}")
        self._best: _Found | None = None
        self._search = Search(statement, monitor, tol, solver)

    def _plan(self) -> None:
        self._reduced = self._planned = Reduced.of(self._first, self._reductions)
        form = self._planned.task.form
        #: The cost of each method that has not run yet, and the effort with which it was found.
        self._costs = {method: method.cost(form) for method in self._methods if method.takes(form)}
        self._effort = BRIEF_TRY
        #: Those that a budget has stopped. They go on from the answer of the method that took over.
        self._cut_short: dict[Method, float] = {}

    def _plan_with_other_sizes(self) -> None:
        other = None if self._first.is_literal else self._statement.sizes(is_literal=True)
        if other is not None and not np.array_equal(other.variables, self._first.sizes.variables):
            self._first = replace(self._first, known_sizes=other, is_literal=True)
            self._plan()

    def solve(self) -> Result:
        run = Run(())
        # Without an optimum the steps run away, which the certificate will show.
        with self.watching(), np.errstate(over="ignore", invalid="ignore"):
            self._search.test_if_rounded()
            while self._costs and not self._is_over(run):
                method, cost = self._cheapest()
                if self._is_near_rounding() and cost > self._monitor.work + BRIEF_TRY:
                    break
                # A method that was only slow has made progress. One that failed may have ended anywhere.
                if self._best and (run.status is Status.STALLED or method in self._cut_short):
                    self._reduce_again(self._best.verdict.point)
                else:
                    self._reduced = self._planned
                run = self._attempts(method, budget := self._budget())
                if run.status is Status.STALLED and self._monitor.work > budget():
                    self._cut_short[method] = cost
                elif method.has_fixed_cost:
                    self._costs |= self._cut_short
                else:
                    self._cut_short.pop(method, None)
                if not self._is_over(run) and min(self._costs.values(), default=math.inf) == math.inf:
                    self._plan_with_other_sizes()
            if run.status is Status.MAX_ITER:
                self._test_for_an_optimum(thorough=False)
            return self._search.report or self._search.explained(self._final(run))

    def watching(self) -> AbstractContextManager[None]:
        """While it lasts, steps that have gone on for long are interrupted by a test for an optimum."""
        is_hard = self._reduced.task.form.dual.is_hard
        return self._monitor.listening(self._search.test_if_due) if is_hard else nullcontext()

    def _attempts(self, method: Method, budget: Callable[[], float]) -> Run:
        """Run one method until it has nothing more to offer. Returns its last run."""
        failures, least, is_stuck = 0, math.inf, False
        while True:
            job = Job(self._reduced.task, self._monitor, self._tol, failures, budget, self._search.suspect)
            try:
                run = method.run(job)
            except Halt as halt:
                run = Run((), halt.status)
            if run.status not in CAUSES:
                raise ValueError(f"Only the certificate can find an answer {run.status}, and not a method.")
            found = self._certified(run)
            if found is not None:
                self._best = _better(found, self._best)
            if self._is_over(run):
                return run

            point = found and found.point
            fault = self._reduced.at_fault(point)
            if fault and fault.is_guess:
                self._reductions = [each for each in self._reductions if each is not type(fault)]
                self._plan()
                return Run(())
            if fault and self._corrections < _MOST_CORRECTIONS:
                self._corrections += 1
            else:
                self._test_for_an_optimum(thorough=True)
                if self._search.is_hopeless or run.status is Status.STALLED:
                    return run
                shortfall = found.answer.certificate.shortfall if found else math.inf
                has_gained = not failures or shortfall < least / 2
                failures, least = failures + 1, min(least, shortfall)
                if not method.is_worth_repeating(failures, has_gained):
                    if is_stuck:
                        return run
                    is_stuck = True
            self._reduce_again(point and self._reduced.invert(point), is_stuck)
            if is_stuck and not self._reduced.has_remedy:
                return run

    def _certified(self, run: Run) -> _Found | None:
        """The best of a run's points. One that is not certified is also tried with exact zeros and edges."""
        best, reduced, sizes = None, self._reduced, self._first.sizes
        finished = run._replace(amend=lambda answer: run.if_finished(run.amend(answer)))

        def with_others(found: _Found, others: Iterable[Point]) -> _Found:
            if not (found.answer.status in SETTLED or run.status in _NO_TIME or reduced.task.form.is_plain):
                with suppress(Halt), checking(self._monitor.check_time):
                    for other in others:
                        found = _better(found, self._found(other, finished, found.point))
                        if found.answer.status in SETTLED:
                            break
            return found

        for point in filter(_is_finite, run.points):
            found = self._found(reduced.invert(point), run, point)
            found = with_others(found, exact_points(found.verdict, sizes, found.answer.certificate))
            best = found if best is None else _better(best, found)
            if best.answer.status in SETTLED or run.status in _NO_TIME:
                break
        return best and with_others(best, rebalanced(best.verdict, sizes.rows))

    def _found(self, stated: Point, run: Run, point: Point | None) -> _Found:
        verdict = self._statement.verdict(stated, self._tol)
        if point is None or verdict.point is not stated:  # The method's evidence is not about this point.
            run = run._replace(has_converged=False)
        return _Found(self._view(verdict, run), verdict, run, self._reduced, point)

    def _view(self, verdict: Verdict, run: Run) -> Any:
        otherwise = Status.FEASIBLE if run.has_converged else run.status
        return run.amend(self._statement.view(verdict, self._solver, otherwise))

    def _final(self, last: Run) -> Any:
        """The best answer, with the reason why the solve ended."""
        form = self._statement.form
        best = self._best or self._found(Point(np.zeros(form.n_rows), np.zeros(len(form.c))), last, None)
        if _is_final(best.answer):
            return best.answer
        run = best.run
        if self._search.is_hopeless:
            run = run._replace(status=Status.INACCURATE)
        elif last.status in _LIMITS:
            run = run._replace(status=last.status)
        if (simpler := self._simpler(best)) is not None:
            simple = self._found(simpler, run, None).answer
            if merit(simple) <= merit(best.answer):  # The form lacks any terms that no QP has.
                return simple
        return best.answer if run.status is best.run.status else self._view(best.verdict, run)

    def _simpler(self, best: _Found) -> Point | None:
        """A method that was cut short, or has diverged, can do worse than doing nothing."""
        form = best.reduced.task.form
        if form.is_plain:
            shrunk = shrunk_if_better(form, best.point)
            return shrunk and best.reduced.invert(shrunk)
        return flat_if_better(best.verdict, self._first.sizes, best.answer.certificate)

    def _is_over(self, run: Run) -> bool:
        is_final = self._best is not None and _is_final(self._best.answer)
        return is_final or run.status in _LIMITS or self._search.is_hopeless

    def _is_near_rounding(self) -> bool:
        """Then only luck can help another method, unless there are explicit features for it to use."""
        if self._best is None or any(part.features for part in self._statement.form.parts):
            return False
        proof = self._best.answer.certificate
        shortfall = max(proof.shortfall, self._best.verdict.relative_gap)
        return bool(shortfall < min(_NEAR_ROUNDING * proof.rounding, NEGLIGIBLE))

    def _test_for_an_optimum(self, *, thorough: bool) -> None:
        if self._best is None or not self._best.answer.certificate.is_feasible_and_bounded:
            self._search.test(thorough=thorough)

    def _reduce_again(self, start: Point | None, is_stuck: bool = False) -> None:
        earlier = self._best and self._best.verdict
        task = replace(
            self._first,
            start=start,
            is_retry=True,
            earlier=earlier,
            is_stuck=is_stuck,
            known_sizes=self._first.sizes,
        )
        self._reduced = Reduced.of(task, self._reductions)

    def _cheapest(self) -> tuple[Method, float]:
        """One that cannot be cut short by a budget first has its cost found more exactly."""
        method = min(self._costs, key=self._costs.__getitem__)
        if method.has_fixed_cost and self._effort < self._costs[method] < math.inf:
            self._find_costs(self._costs[method])
            method = min(self._costs, key=self._costs.__getitem__)
        return method, self._costs.pop(method)

    def _find_costs(self, effort: float) -> None:
        self._effort = effort
        self._costs = {method: method.cost(self._planned.task.form, effort) for method in self._costs}

    def _budget(self) -> Callable[[], float]:
        """A method may cost as much as one of fixed cost would, which loses at most a factor of two."""
        monitor, start = self._monitor, self._monitor.work

        def budget() -> float:
            if monitor.work > 2 * self._effort:
                self._find_costs(monitor.work)
            return start + min(
                (c for each, c in self._costs.items() if each.has_fixed_cost), default=math.inf
            )

        return budget


def _better(first: _Found, second: _Found | None) -> _Found:
    return first if second is None or not rank(second.answer) < rank(first.answer) else second


def _is_final(answer: Outcome) -> bool:
    """No more work can help an answer whose loss has the wrong dual box."""
    return answer.status in SETTLED or not answer.certificate.valid_dual


def _is_finite(point: Point) -> bool:
    return bool(np.isfinite(point.beta).all() and np.isfinite(point.u).all())
