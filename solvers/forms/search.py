"""One solve of a statement by the fast methods: step, certify, and ask whether there is an optimum at all."""

from __future__ import annotations

import math
from typing import Generic

import numpy as np

from qpsvr.core.form.standard import Point
from qpsvr.core.outcome import Result, Status, best_of
from qpsvr.core.statement import Statement, UnsupportedError

from ..monitor import Halt, Monitor
from ..smo.descent import Descent
from .conditioning import MOST_VARIABLES, Restated, local_variables
from .impossible import SAMPLE
from .interior import interior_points
from .multipliers import Multipliers
from .verdicts import no_optimum

#: After so many slow rounds, or so many passes over G, it is time to ask whether there is an optimum.
_SLOW_ROUNDS, _PASSES = 4, 100
#: About what asking costs: so many times the cube of the rows, and so much more in operations.
_ASKING_CUBES, _ASKING_OVERHEAD = 10, 1e9


class Search(Generic[Result]):
    """Raises ``ValueError`` if the statement has too many variables."""

    def __init__(self, statement: Statement[Result], monitor: Monitor, tol: float, solver: str) -> None:
        self.statement, self.monitor, self.tol, self.solver = statement, monitor, tol, solver
        restated = Restated(statement.form, statement.sizes, lambda point: point).with_fewer_variables()
        if (count := int((~local_variables(restated.form.B)).sum())) > MOST_VARIABLES:
            names = statement.name_variables(np.arange(len(statement.form.c)))
            raise UnsupportedError(
                f"{solver} takes at most {MOST_VARIABLES} variables that are neither slacks nor have a "
                f"squared "
                f"cost. This formulation has {count:,}, among {names}. Use CvxpyPrimal."
            )
        self._restated = restated.with_even_rows()
        self.form, self._has_asked = self._restated.form, False

    def answer(self, point: Point, otherwise: Status = Status.INACCURATE) -> Result:
        return self.statement.best_answer(self._restated.original(point), self.tol, self.solver, otherwise)

    def without_rows(self) -> Result:
        return self._settled(self.answer(self.form.point(np.zeros(0), np.zeros(len(self.form.c)))))

    def by_multipliers(self, descent: Descent, memory: float) -> Result:
        """Rounding drifts the running gradient, so each retry starts from a fresh one."""
        method = Multipliers(self.form, self._restated.sizes, memory, self.tol)
        method.cache.spend, rows = self.monitor.spend, self.form.n_rows
        if self.form.dual.is_hard and not self._has_asked:
            asking = _ASKING_CUBES * min(rows, SAMPLE) ** 3 + _ASKING_OVERHEAD
            descent.work_limit = self.monitor.work + asking + _PASSES * rows**2 * method.cache.entry_cost
        target, best = self.tol / 2, None
        while True:
            status, slow_rounds = Status.INACCURATE, 0
            try:
                for is_slow in method.rounds(descent, target):
                    slow_rounds += is_slow
                    if slow_rounds == _SLOW_ROUNDS and (report := self._ask()):
                        return report
            except Halt as halt:
                status = halt.status
            if status is Status.STALLED and self.monitor.work > descent.work_limit:
                descent.work_limit = math.inf
                if report := self._ask():
                    return report
                continue
            answer = self.answer(method.point(), status)
            if answer.status is not Status.INACCURATE:
                return self._settled(best_of(answer, best) if best and status is Status.STALLED else answer)
            if best is None and (report := self._ask(answer)):
                return report
            if best is not None and not answer.certificate.shortfall < best.certificate.shortfall / 2:
                if method.margin:
                    return self._settled(best_of(answer, best))
                method.aim_inside()
            target, best = target / 8, answer if best is None else best_of(answer, best)

    def by_interior_point(self, memory: float) -> Result:
        try:
            points, status = interior_points(self.form, self._restated.sizes, self.monitor, memory, self.tol)
        except Halt as halt:
            return self.answer(self.form.origin(), halt.status)
        tidy = self.answer(points[0], status)
        return self._settled(
            tidy if tidy.status is Status.OPTIMAL else best_of(self.answer(points[1], status), tidy)
        )

    def _settled(self, answer: Result) -> Result:
        return (answer.status in (Status.INACCURATE, Status.STALLED) and self._ask(answer)) or answer

    def _ask(self, answer: Result | None = None) -> Result | None:
        """Once, and not if this answer is feasible and has a bound."""
        if self._has_asked or (answer and answer.certificate.is_feasible_and_bounded):
            return None
        self._has_asked = True
        try:
            return no_optimum(self.statement, self.tol, self.solver, self.monitor.check_time)
        except Halt:  # The steps will notice the time too.
            return None
