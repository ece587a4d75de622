"""What the two CVXPY references share: their options, and trying until an answer is certified."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from qpsvr.core.certificate.compute import DEFAULT_TOL
from qpsvr.core.certificate.diagnosis import obstacle
from qpsvr.core.losses import EpsilonInsensitive
from qpsvr.core.outcome import SETTLED, Status, best_of
from qpsvr.core.problem import Problem
from qpsvr.core.scales import median
from qpsvr.core.shaped import ShapedProblem
from qpsvr.core.solution import Solution
from qpsvr.core.validation import as_count, as_number

from ..feasibility import infeasible_solution
from ..forms.verdicts import no_optimum
from ..salvage import no_worse_than_a_constant
from ..targets import MOST_MOVES, Targets
from .backends import backend_named, is_at_limit, run

#: A back end's tolerances are relative to its largest numbers, so far-out targets are kept this near.
TARGET_MARGIN = 30


def with_plain_matrix(problem: Problem) -> Problem:
    """The problem as a reference states and certifies it. Explicit features are plain NumPy already."""
    return problem if problem.explicit_features else problem.on_plain_kernel()


class ScaledProgram(ABC):
    """One problem in CVXPY's terms."""

    problem: Problem
    #: The range of y as the back end saw it in the last program.
    y_range: float = 1.0
    #: The share of that program's objective that a model can change, by the answer that was last read.
    changeable: float = 1.0

    @abstractmethod
    def program(self, targets: Targets, earlier: Solution | None) -> Any:
        """The ``cp.Problem``, scaled so that its numbers are near 1. An earlier answer shows their sizes."""

    @abstractmethod
    def read(self, tol: float, solver: str) -> Solution:
        """Certify the values that the back end left in the last program."""


@dataclass(frozen=True)
class Reference:
    """``backend`` names a QP solver of CVXPY, and ``options`` are that solver's own.

    ``max_iter`` bounds its iterations over all attempts.
    """

    backend: str = "clarabel"
    tol: float = DEFAULT_TOL
    max_iter: int | None = None
    options: dict[str, Any] | None = field(default=None, hash=False)
    _side: ClassVar[str]

    def __post_init__(self) -> None:
        backend = backend_named(self.backend)
        as_number(self.tol, "tol", above=0)
        if self.max_iter is not None:
            as_count(self.max_iter, "max_iter", at_least=1)
            if backend.iteration_limit is None:
                raise ValueError(f"max_iter is not known for {backend.name}. Give its own limit in options.")
        if not isinstance(self.options, dict | None):
            raise ValueError(f"options must be a dict of {backend.name}'s own options, not {self.options!r}.")

    @property
    def name(self) -> str:
        return f"{backend_named(self.backend).name} {self._side}"

    def check(self, problem: Problem) -> None:
        """Raise ``ValueError`` if the problem is far too large, or its kernel is indefinite."""
        shape_points = len(problem.shapes.points) if problem.constraints else 0
        problem.check_plain_size(self.name, shape_points)
        problem.tested_kernel()

    def attempt(self, scaled: ScaledProgram, started: float) -> Solution:
        """The best answer over the back end's tolerances. ``started`` is a ``time.perf_counter()``."""
        backend, problem = backend_named(self.backend), scaled.problem
        best: Solution | None = None
        iterations, seconds, claims = 0, 0.0, []
        targets, accuracies, moves = Targets.of(problem, TARGET_MARGIN), list(backend.accuracies), 0
        while accuracies:
            accuracy = accuracies.pop(0)
            allowed = backend.iterations_left(iterations, self.max_iter)
            program = scaled.program(targets, best)
            outcome = run(backend, program, accuracy * self.tol, allowed, self.options or {})
            iterations, seconds = iterations + outcome.iterations, seconds + outcome.seconds
            claims.append(outcome.claim)
            if outcome.has_values:
                answer = scaled.read(self.tol, self.name)
                following = Targets.of(problem, TARGET_MARGIN, answer)
                misjudged = targets.are_reached_by(answer) or following.unit < targets.unit / TARGET_MARGIN
                # Without a dual bound, only the back end can say that it converged.
                converged = outcome.claim is Status.OPTIMAL and accuracy <= self._coarsest(
                    scaled, program, answer
                )
                if answer.status is Status.FEASIBLE and (misjudged or not converged):
                    answer = replace(answer, status=Status.INACCURATE)
                best = answer if best is None else best_of(answer, best)
                if misjudged and moves < MOST_MOVES:  # The scaling was at fault, so try this accuracy again.
                    accuracies, moves = [accuracy, *accuracies], moves + 1
                targets = following if moves < MOST_MOVES and (misjudged or best is answer) else targets
                if best.status in SETTLED or not best.certificate.valid_dual:
                    break
            elif problem.scales.has_far_targets and targets.unit < problem.scales.span:
                # A constraint may make f follow the far-out targets.
                targets = Targets(problem, problem.y, problem.scales.span)
                accuracies, moves = [accuracy, *accuracies], MOST_MOVES
            elif outcome.claim is Status.INFEASIBLE and problem.constraints:
                break
            if is_at_limit(outcome.claim, iterations, self.max_iter):
                break
        if problem.constraints and claims[-1] is Status.INFEASIBLE:
            best = self._contradiction(problem) or best
        if best is None or best.status is Status.INACCURATE:
            best = self._explained(scaled, best, is_at_limit(claims[-1], iterations, self.max_iter))
        if best.status is Status.INACCURATE:
            best = infeasible_solution(problem, self.tol, self.name, thorough=True) or best
        building = max(time.perf_counter() - started - seconds, 0.0)
        return replace(best, iterations=iterations, build_seconds=building, solve_seconds=seconds)

    def _contradiction(self, problem: Problem) -> Solution | None:
        """The report that the shape constraints are infeasible, if a witness bears the back end out."""
        if problem.with_shape_points.tested_kernel().typical_shift:
            return None
        shaped = ShapedProblem(
            problem if problem.dual else problem.replace(loss=EpsilonInsensitive()), self.name
        )
        report = no_optimum(shaped, self.tol, self.name).report
        return report and Solution.infeasible(problem, report.message, self.tol, self.name)

    def _coarsest(self, scaled: ScaledProgram, program: Any, answer: Solution) -> float:
        """The largest accuracy that amounts to ``tol``. Below 1 a back end's tolerances are absolute."""
        problem = scaled.problem
        typical = problem.scales.length * min(problem.scales.length, median(problem.cost[problem.cost > 0]))
        all_but_zero = abs(answer.objective) <= self.tol * typical
        size = 1.0 if all_but_zero else min(1.0, abs(float(program.value))) * scaled.changeable
        return min(size, scaled.y_range)

    def _explained(self, scaled: ScaledProgram, best: Solution | None, limited: bool) -> Solution:
        problem, remedy = scaled.problem, backend_named(self.backend).remedy
        has_dual = problem.dual is not None
        if has_dual:
            # No iterate is within a relative gap of an optimum of 0, but the flat f is.
            flat = Solution.from_dual(problem, np.zeros(problem.n_rows), tol=self.tol, solver=self.name)
            if flat.status is Status.OPTIMAL:
                return flat
            best = best or flat
        if best is None:
            raise ValueError(f"{self.name} returned no answer. The problem may be barely feasible. {remedy}.")
        if not best.certificate.valid_dual:
            return best
        if limited and has_dual:
            best = no_worse_than_a_constant(problem, replace(best, status=Status.MAX_ITER))
            if best.status is Status.OPTIMAL:
                return best
        if limited:
            status, cause, remedy = Status.MAX_ITER, "reached max_iter", f"{remedy}, or raise max_iter"
        else:
            status, cause = Status.INACCURATE, "could get no nearer"
        if has_dual and not problem.loss.is_built_in:
            remedy += ", and check the loss's dual_box"
        remedy = obstacle(problem, best, best.certificate) or f"{remedy}."
        message = f"{self.name} {cause}. {best.certificate.verdict} {remedy}"
        return replace(best, status=status, message=message)
