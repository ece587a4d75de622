"""``TextbookSMO``: when the steps of ``textbook`` stop, and what is reported of each."""

from __future__ import annotations

import math
import operator
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

import numpy as np

from qpsvr._numerics.arrays import EPS, Vector
from qpsvr.core.certificate.compute import DEFAULT_TOL
from qpsvr.core.dual import Dual
from qpsvr.core.outcome import Progress, Status
from qpsvr.core.problem import Problem, check_problem
from qpsvr.core.solution import Solution
from qpsvr.core.validation import as_count, as_flag, as_number

from ..feasibility import infeasible_solution
from ..salvage import no_worse_than_a_constant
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
        started = time.perf_counter()
        run, built, trace = _Run(self, problem), time.perf_counter(), []
        for state in run.states():
            if self.trace:
                seconds, gap, free = time.perf_counter() - built, run.step(state).gap, int(state.free.sum())
                trace.append(Progress(seconds, run.steps, gap, state.violation, free, problem.n_rows, "smo"))
        assert run.solution is not None
        return replace(
            run.solution,
            iterations=run.steps,
            trace=tuple(trace),
            build_seconds=built - started,
            solve_seconds=time.perf_counter() - built,
        ).warn_if_uncertified()

    def steps(self, problem: Problem) -> Iterator[SMOStep]:
        """Each step that ``solve`` takes. It raises and warns as ``solve`` does."""
        return _Run(self, problem).each_step()


class _Run:
    """One solve. ``solution`` is set when it has ended."""

    def __init__(self, solver: TextbookSMO, problem: Problem) -> None:
        check_problem(problem)
        self.box = problem.require_dual(solver.name)
        _refuse_what_needs_more(problem, self.box, solver.name)
        self.solver, self.problem, self.steps = solver, problem.on_plain_kernel(), 0
        self.rule = solver.select if callable(solver.select) else RULES[solver.select or "second-order"]
        rows = np.arange(problem.n_rows)
        self.H = self.problem.tested_kernel().operator.block(rows, rows)
        self.H[rows, rows] += self.box.diagonal
        self.solution = infeasible_solution(self.problem, solver.tol, solver.name)

    def each_step(self) -> Iterator[SMOStep]:
        yield from (self.step(state) for state in self.states() if state.pair)
        assert self.solution is not None
        self.solution.warn_if_uncertified()

    def states(self) -> Iterator[SMOState]:
        box, limit = self.box, _MOST_STEPS if self.solver.max_iter is None else self.solver.max_iter
        states = smo(self.H, self.problem.y, box.lower, box.upper, box.epsilon, self._select)
        next_test, idle, last = math.inf, 0, None
        idle_pairs: set[object] = set()
        while self.solution is None:
            with np.errstate(over="ignore"):  # A step with no curvature is infinite until it is clipped.
                state = next(states)
            if last is not None:
                self.steps += 1
                idle = idle + 1 if np.array_equal(state.beta, last.beta) else 0
                idle_pairs = idle_pairs if idle else set()
                idle_pairs.add(state.pair)
            yield (last := state)
            if (violation := state.violation) <= next_test:  # A test costs as much as many steps.
                next_test, self.solution = violation / 2, self._if_finished(state)
            if self.solution is None and self.steps >= limit:
                self.solution = no_worse_than_a_constant(
                    self.problem, self._certified(state, Status.MAX_ITER)
                )
            if self.solution is None and idle >= max(_IDLE_STEPS, _IDLE_STEPS_PER_PAIR * len(idle_pairs)):
                self.solution = self._stalled(state)

    def _select(self, state: SMOState) -> tuple[int, int]:
        try:
            pair, rows = self.rule(state), range(len(state.beta))
        except ValueError as error:  # From a solver, that would mean that it refuses the problem.
            raise RuntimeError(f"The rule failed in step {self.steps + 1}: {error}") from error
        with suppress(TypeError, ValueError):
            i, j = map(operator.index, pair)
            if i in rows and j in rows:
                return i, j
        raise ValueError(f"select must return two row numbers from 0 to {rows[-1]}, but returned {pair!r}.")

    def _if_finished(self, state: SMOState) -> Solution | None:
        """The answer, if it is certified or only rounding is left to remove."""
        terms = float(np.linalg.norm(state.beta * self.H.diagonal()))
        if state.violation <= EPS * (self.problem.scales.length + abs(state.intercept) + terms):
            return self._certified(state, Status.INACCURATE)
        if self.step(state).gap > self.solver.tol:
            return None
        solution = self._certified(state, Status.INACCURATE)
        return solution if solution.status is Status.OPTIMAL else None

    def _stalled(self, state: SMOState) -> Solution:
        assert state.pair is not None
        i, j = state.pair
        if state.slope_up[i] < state.slope_down[j]:  # The step is too short for float64.
            return self._certified(state, Status.INACCURATE)
        solution = no_worse_than_a_constant(self.problem, self._certified(state, Status.STALLED))
        message = (
            f"{self.solver.name} stalled: its rule keeps selecting pairs such as ({i}, {j}), which cannot "
            "gain. βᵢ rises and βⱼ falls, so a pair needs slope_up[i] < slope_down[j]. "
            f"{solution.certificate.verdict}"
        )
        return replace(solution, message=message) if solution.status is Status.STALLED else solution

    def _certified(self, state: SMOState, otherwise: Status) -> Solution:
        b, tol, name = state.intercept, self.solver.tol, self.solver.name
        return Solution.from_dual(self.problem, state.beta, b, tol=tol, solver=name, otherwise=otherwise)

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
            number=self.steps,
            i=i,
            j=j,
            beta=beta.copy(),
            intercept=b,
            primal_objective=primal,
            dual_objective=float(beta @ y - norm / 2 - box.conjugate(beta).sum()),
            gap=max(gap, float(beyond[outside].max(initial=0)) / self.problem.scales.length),
            violation=state.violation,
            lower_complementarity=float(np.abs(alpha_lower * (box.epsilon + xi_lower + r)).max()),  # (15)
            upper_complementarity=float(np.abs(alpha_upper * (box.epsilon + xi_upper - r)).max()),  # (16)
            slack_complementarity=float(np.abs(losses - paid).max()),
        )


def _refuse_what_needs_more(problem: Problem, box: Dual, name: str) -> None:
    if math.isfinite(box.budget):
        raise ValueError(f"{name} cannot keep the budget on ‖β‖₁ that {problem.loss} needs. Use SMO.")
    if not problem.fit_intercept:
        raise ValueError(f"{name} steps on pairs, which keeps Σβ = 0. Use SMO for fit_intercept=False.")
    problem.check_plain_size(name, needs_matrix=True)
