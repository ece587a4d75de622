"""Look for a witness that a statement has no optimum.

The test is made once a solve has failed, has had several slow rounds, or has cost as much as the test will.
A thorough test takes larger samples of the rows, and follows the quick one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Generic

import numpy as np

from qpsvr._numerics.arrays import Vector
from qpsvr._numerics.threads import using_threads
from qpsvr.core.certificate.witnesses import Contradiction, Ray
from qpsvr.core.form.standard import Point, StandardForm
from qpsvr.core.outcome import Progress, Result, Status
from qpsvr.core.problem import Problem, check_problem
from qpsvr.core.reductions.base import Reduced, Task
from qpsvr.core.reductions.repair import Repair
from qpsvr.core.reductions.scaling import Centring, Scaling
from qpsvr.core.solution import Solution
from qpsvr.core.stated_problem import StatedProblem
from qpsvr.core.statement import Statement

from ..finishing import on_edges
from ..method import BRIEF_TRY, Job
from ..monitor import Halt, Monitor
from ..newton.finish import NewtonFinish
from ..simplex import FEW_ENTRIES
from ..smo.descent import Descent
from ..smo.method import Steps
from .impossible import LARGE_SAMPLE, MEMORY, SAMPLE, Infeasibility, infeasibility
from .linear_programs import falling_directions, least_violations

#: A test costs about this many operations times the cube of its rows.
_TEST_CUBES = 10


class Search(Generic[Result]):
    """The tests of one solve, and what they have shown."""

    def __init__(self, statement: Statement[Result], monitor: Monitor, tol: float, solver: str) -> None:
        self._statement, self._monitor, self._tol, self._solver = statement, monitor, tol, solver
        self.checkpoint: Callable[[], object] = monitor.check_time
        #: The report that there is no optimum.
        self.report: Result | None = None
        #: Without a witness: the rows that only a huge function could meet.
        self._out_of_reach: Infeasibility | None = None
        #: The sample of rows in each test that is still to be made.
        self._samples = [SAMPLE, LARGE_SAMPLE]

    @property
    def is_hopeless(self) -> bool:
        return bool(self.report or self._out_of_reach)

    def test(self, *, thorough: bool) -> None:
        """Make the tests up to this one, unless they have been made."""
        while self._samples and (thorough or self._samples[0] == SAMPLE) and not self.is_hopeless:
            # Out of time, the method will notice it too.
            with suppress(Halt), np.errstate(all="ignore"):
                self._test(thorough=self._samples.pop(0) == LARGE_SAMPLE)

    def test_if_rounded(self) -> None:
        """On a rounded K, multipliers that run away get the kernel refused before any test would be due."""
        form = self._statement.form
        if any(part.tested.typical_shift for part in form.parts) and len(form.binding_rows):
            self.test(thorough=False)

    def suspect(self, thorough: bool = False) -> None:
        self.test(thorough=thorough)
        if self.is_hopeless:
            raise Halt(Status.INACCURATE)

    def test_if_due(self, progress: Progress) -> None:
        if self._samples and (work := self._monitor.work - BRIEF_TRY) > 0:
            rows = min(len(self._statement.form.binding_rows), self._samples[0])
            if rows and work > _TEST_CUBES * rows**3:
                self.suspect(thorough=self._samples[0] == LARGE_SAMPLE)

    def explained(self, answer: Result) -> Result:
        """With the reason why it is not certified, if that was found."""
        if (proof := self._out_of_reach) and answer.status is Status.INACCURATE:
            with suppress(Halt):
                return self._statement.out_of_reach(answer, proof.rows, proof.widening, self.checkpoint)
        return answer

    def _test(self, thorough: bool) -> None:
        form, checkpoint = self._statement.form, self.checkpoint
        rows = np.flatnonzero(form.dual.hard_rows)
        hard, delta = form.take(rows).with_weights(), np.zeros(form.n_rows)
        is_small = hard.B.nnz + sum(part.A.nnz for part in hard.parts) <= FEW_ENTRIES
        for found, _ in least_violations(hard, checkpoint) if is_small and not thorough else []:
            delta[rows] = found[: len(rows)]
            if self._is_infeasible_by(delta):
                return
        # The steps take samples of a large form, and can also tell what a kernel makes nearly impossible.
        if hard.parts or not is_small:
            repaired = Reduced.of(Task(form), [Repair]).task.form
            if (proof := infeasibility(repaired, checkpoint, thorough=thorough)) is not None:
                self._out_of_reach = proof if proof.is_numerical else None
                self._is_infeasible_by(proof.delta)
                return
        for direction in [] if thorough else falling_directions(form, checkpoint):
            for point in _feasible_points(form, self._tol, checkpoint):
                ray = Ray.checked(form, point, direction, self._tol)
                if ray and (report := self._statement.unbounded(ray, self._solver)):
                    self.report = report
                    return

    def _is_infeasible_by(self, delta: Vector) -> bool:
        if witness := Contradiction.near(self._statement.form, delta):
            self.report = self._statement.infeasible(witness, self._tol, self._solver, self.checkpoint)
        return self.report is not None


def infeasible_solution(
    problem: Problem,
    tol: float,
    solver_name: str,
    checkpoint: Callable[[], object] = lambda: None,
    *,
    thorough: bool = False,
) -> Solution | None:
    """A solution without a model if no f can meet the hard tube or the constraints, and otherwise ``None``.

    Its status is ``infeasible`` if there is a witness, and ``inaccurate`` if only float64 is in the way.
    ``checkpoint`` is called while the test runs, and may raise. A large problem is tested on a sample of its
    rows, and a ``thorough`` test takes a larger one.
    """
    check_problem(problem)
    with using_threads():
        search = Search(statement := StatedProblem(problem), Monitor(None, None), tol, solver_name)
        search.checkpoint = checkpoint
        search.test(thorough=thorough)
        if search.report or not search.is_hopeless:
            return search.report
        return search.explained(statement.answer(problem.form.origin(), tol, solver_name, Status.INACCURATE))


def _feasible_points(form: StandardForm, tol: float, checkpoint: Callable[[], object]) -> Iterator[Point]:
    """Points that may meet the hard rows: first with every kernel function 0, and then of least norm."""
    for _, u in least_violations(replace(form, functions=()), checkpoint):
        point = form.origin()._replace(u=u)
        for units in np.abs(u), np.inf:  # The first keeps a vertex's zeros, which allow no rounding.
            yield point._replace(u=on_edges(form, point, None, units))
    hard, monitor = form.take(form.dual.hard_rows).without_linear_terms(), Monitor(None, None)
    monitor.listeners.append(lambda _: checkpoint())
    finish = NewtonFinish(monitor, 2 * MEMORY, tol)
    descent = Descent(monitor, second_order=True, shrinking=True, block_memory=MEMORY / 16, finish=finish)
    steps = Steps(lambda _: descent, MEMORY)
    if any(part.A.nnz for part in hard.parts) and steps.takes(hard):
        reduced = Reduced.of(Task(hard), [Repair, Centring, Scaling])
        for found in map(reduced.invert, steps.run(Job(reduced.task, monitor, tol / 50)).points):
            point = Point(np.zeros(form.n_rows), found.u, hard.fits(found))
            yield point._replace(u=on_edges(form, point))
