"""``TextbookSMO``: when the steps of ``textbook`` stop, and what is reported of each."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

import numpy as np

from qpsvr._numerics.arrays import EPS, Vector
from qpsvr._numerics.costs import ROUND_OVERHEAD
from qpsvr.core.certificate.compute import DEFAULT_TOL
from qpsvr.core.form.standard import Point
from qpsvr.core.outcome import Progress, Status
from qpsvr.core.problem import Problem, check_problem
from qpsvr.core.row_losses import RowLosses
from qpsvr.core.solution import Solution
from qpsvr.core.stated_problem import StatedProblem
from qpsvr.core.validation import as_count, as_flag, as_number

from ..driver import Driver
from ..method import Job, Method, Run
from ..monitor import Halt, Monitor
from .selection import RULES
from .textbook import Rule, SMOState, smo

#: A rule has stalled when nothing has moved for this many steps, and this many per pair that it has tried.
_IDLE_STEPS, _IDLE_STEPS_PER_PAIR = 100, 20
_MOST_STEPS = 1_000_000


class SMOStep(NamedTuple):
    """β after one step, in which βᵢ rose and βⱼ fell. The figures come from the running gradient."""

    #: From 1.
    number: int
    i: int
    j: int
    beta: Vector
    intercept: float
    #: (5) and (13), and their difference relative to (5).
    primal_objective: float
    dual_objective: float
    gap: float
    #: The fastest descent along any pair, in the units of y.
    violation: float
    #: The largest residual of (15), of (16), and of (C − α)ξ = 0, in the units of the objective.
    lower_complementarity: float
    upper_complementarity: float
    slack_complementarity: float


@dataclass(frozen=True)
class TextbookSMO:
    """SMO in plain NumPy on the whole kernel matrix, with no blocks, shrinking or compiled code.

    ``select`` is "second-order" (the default, and LIBSVM's rule), "first-order", "platt", or a function that
    is given an ``SMOState`` and returns a pair (i, j), of which βᵢ rises and βⱼ falls. It is called only
    while the violation is above 0. A pair that cannot gain counts as a step and moves nothing, and a rule
    that keeps returning such pairs ends as ``stalled``.

    ``tol`` is the gap to certify, which is tested each time the violation halves. ``max_iter`` limits the
    steps, by default to a million. ``trace`` records a ``Progress`` for each step.

    It takes at most 4,000 rows, and refuses ``NuTube``, ``fit_intercept=False`` and shape constraints. It is
    slow on a kernel of low rank at a large C.
    """

    select: Rule | str | None = None
    _: KW_ONLY
    tol: float = DEFAULT_TOL
    max_iter: int | None = None
    trace: bool = False

    def __post_init__(self) -> None:
        if not callable(self.select) and self.select not in (None, *RULES):
            names = ", ".join(map(repr, RULES))
            raise ValueError(f"select must be one of {names} or a function rule(state), not {self.select!r}.")
        as_number(self.tol, "tol", above=0)
        as_flag(self.trace, "trace")
        if self.max_iter is not None:
            as_count(self.max_iter, "max_iter", at_least=0)

    @property
    def name(self) -> str:
        rule = self.select
        label = rule if isinstance(rule, str) else getattr(rule, "__name__", type(rule).__name__)
        return "Textbook SMO" + ("" if rule is None else f" ({label})")

    def solve(self, problem: Problem) -> Solution:
        """Raises ``ValueError`` for a problem that needs more than steps on pairs, or has too many rows."""
        return _Textbook(self, problem).solution().warn_if_uncertified()

    def steps(self, problem: Problem) -> Iterator[SMOStep]:
        """Each step that ``solve`` takes. It raises and warns as ``solve`` does."""
        return _Textbook(self, problem).each_step()


class _Textbook(Method):
    """One solve. Each run goes on from the last, until the running gap meets ``tol``."""

    def __init__(self, solver: TextbookSMO, problem: Problem) -> None:
        check_problem(problem)
        self.box = box = problem.require_dual(solver.name)
        _refuse_what_needs_more(problem, box, solver.name)
        self.monitor = Monitor(_MOST_STEPS if solver.max_iter is None else solver.max_iter, None)
        self.solver, self.problem = solver, problem.on_plain_kernel()
        self.rule = solver.select if callable(solver.select) else RULES[solver.select or "second-order"]
        rows = np.arange(problem.n_rows)
        self.H = self.problem.tested_kernel().operator.block(rows, rows)
        self.H[rows, rows] += box.diagonal
        self._states = smo(self.H, problem.y, box.lower, box.upper, box.epsilon, self._select)
        self._state, self._next_test, self._built = next(self._states), math.inf, self.monitor.seconds
        #: The steps since β last moved, and their pairs.
        self._idle, self._idle_pairs = 0, set[object]()
        #: Why the steps have paused, and whether they can go on.
        self._pause: Run | None = None
        self._can_go_on = True
        self._trace: list[Progress] = []
        self._later_steps: list[SMOStep] | None = None
        self._driver = Driver(StatedProblem(self.problem), [], [self], self.monitor, solver.tol, solver.name)
        self._record()

    def solution(self) -> Solution:
        answer, seconds = self._driver.solve(), self.monitor.seconds - self._built
        trace, steps = tuple(self._trace), self.monitor.steps
        return replace(
            answer, iterations=steps, trace=trace, build_seconds=self._built, solve_seconds=seconds
        )

    def each_step(self) -> Iterator[SMOStep]:
        """The first run is taken a step at a time. Any later one is short, and its steps are collected."""
        with self._driver.watching():
            yield from map(self.step, self._until_pause())
        self._later_steps = []
        solution = self.solution()
        yield from self._later_steps
        solution.warn_if_uncertified()

    def is_worth_repeating(self, failures: int, has_gained: bool) -> bool:
        return self._can_go_on

    def run(self, job: Job) -> Run:
        for state in self._until_pause():
            if self._later_steps is not None:
                self._later_steps.append(self.step(state))
        run, self._pause = self._pause, None
        assert run is not None
        return run

    def _until_pause(self) -> Iterator[SMOState]:
        monitor = self.monitor
        try:
            while self._pause is None and (pause := self._reason_to_pause()) is None:
                monitor.check_limits()
                with np.errstate(over="ignore"):  # A step with no curvature is infinite until it is clipped.
                    last, self._state = self._state, next(self._states)
                monitor.steps += 1
                monitor.spend(ROUND_OVERHEAD)
                self._idle = self._idle + 1 if np.array_equal(self._state.beta, last.beta) else 0
                self._idle_pairs = self._idle_pairs if self._idle else set()
                self._idle_pairs.add(self._state.pair)
                yield self._state
                self._record()
        except Halt as halt:
            pause = self._paused(halt.status)
        self._pause = self._pause or pause

    def _record(self) -> None:
        state, seconds = self._state, self.monitor.seconds - self._built
        if self.solver.trace:
            gap, free = self.step(state).gap, int(state.free.sum())
            self._trace.append(
                Progress(seconds, self.monitor.steps, gap, state.violation, free, len(state.beta), "smo")
            )
        self.monitor.report(math.nan, math.nan, 0, len(state.beta), "smo")

    def _select(self, state: SMOState) -> tuple[int, int]:
        try:
            pair, rows = self.rule(state), range(len(state.beta))
        except ValueError as error:  # From a solver, that would mean that it refuses the problem.
            raise RuntimeError(f"The rule failed in step {self.monitor.steps + 1}: {error}") from error
        with suppress(TypeError, ValueError):
            i, j = map(operator.index, pair)
            if i in rows and j in rows:
                return i, j
        raise ValueError(f"select must return two row numbers from 0 to {rows[-1]}, but returned {pair!r}.")

    def _reason_to_pause(self) -> Run | None:
        state = self._state
        if (violation := state.violation) <= self._next_test:  # A test costs as much as many steps.
            self._next_test, terms = violation / 2, float(np.linalg.norm(state.beta * self.H.diagonal()))
            self._can_go_on = violation > EPS * (self.problem.scale.length + abs(state.intercept) + terms)
            if not self._can_go_on or self.step(state).gap <= self.solver.tol:
                return self._paused(Status.INACCURATE)
        if state.pair is None or self._idle < max(_IDLE_STEPS, _IDLE_STEPS_PER_PAIR * len(self._idle_pairs)):
            return None
        (i, j), self._can_go_on = state.pair, False
        if state.slope_up[i] < state.slope_down[j]:  # The step is too short for float64.
            return self._paused(Status.INACCURATE)

        def explained(solution: Solution) -> Solution:
            message = (
                f"{self.solver.name} stalled: its rule keeps selecting pairs such as ({i}, {j}), "
                "which cannot gain. βᵢ rises and βⱼ falls, so a pair needs slope_up[i] < slope_down[j]. "
                f"{solution.certificate.verdict}"
            )
            return replace(solution, message=message) if solution.status is Status.STALLED else solution

        return self._paused(Status.STALLED)._replace(amend=explained)

    def _paused(self, status: Status) -> Run:
        return Run([Point(self._state.beta, np.array([self._state.intercept]))], status)

    def step(self, state: SMOState) -> SMOStep:
        box, beta, b = self.box, state.beta, state.intercept
        y, K_beta = self.problem.y - b, state.H_beta - box.diagonal * beta
        r, alpha_upper, alpha_lower = y - K_beta, np.maximum(beta, 0), np.maximum(-beta, 0)
        # Under a hard tube there are no slacks, and a row outside it makes f infeasible.
        outside, beyond = box.is_infeasible_at(r), np.maximum(np.abs(r) - box.epsilon, 0)
        xi_upper, xi_lower = (np.where((side * r > 0) & ~outside, beyond, 0) for side in (1, -1))
        losses, norm = box.losses(r), float(beta @ K_beta)
        primal = norm / 2 + float(losses.sum())
        gap = float(np.abs(box.row_gaps(beta, r)).sum()) / primal if primal > 0 else 0.0
        paid = alpha_upper * xi_upper + alpha_lower * xi_lower - box.diagonal * beta**2 / 2
        i, j = state.pair or (-1, -1)
        return SMOStep(
            number=self.monitor.steps,
            i=i,
            j=j,
            beta=beta.copy(),
            intercept=b,
            primal_objective=primal,
            dual_objective=float(beta @ y - norm / 2 - box.conjugate(beta).sum()),
            gap=max(gap, float(beyond[outside].max(initial=0)) / self.problem.scale.length),
            violation=state.violation,
            lower_complementarity=float(np.abs(alpha_lower * (box.epsilon + xi_lower + r)).max()),  # (15)
            upper_complementarity=float(np.abs(alpha_upper * (box.epsilon + xi_upper - r)).max()),  # (16)
            slack_complementarity=float(np.abs(losses - paid).max()),
        )


def _refuse_what_needs_more(problem: Problem, box: RowLosses, name: str) -> None:
    if math.isfinite(box.budget):
        raise ValueError(f"{name} cannot keep the budget on ‖β‖₁ that {problem.loss} needs. Use SMO.")
    if not problem.fit_intercept:
        raise ValueError(f"{name} steps on pairs, which keeps Σβ = 0. Use SMO for fit_intercept=False.")
    problem.check_plain_size(name, needs_matrix=True)
