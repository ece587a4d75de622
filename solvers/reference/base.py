"""What the two CVXPY references share: their options, and a back end as a ``Method``."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, overload

import cvxpy as cp

from qpsvr._numerics.threads import using_threads
from qpsvr.core.certificate.compute import DEFAULT_TOL
from qpsvr.core.form.standard import Point, StandardForm
from qpsvr.core.modelling.answer import Answer
from qpsvr.core.modelling.formulation import Formulation
from qpsvr.core.outcome import SETTLED, Status
from qpsvr.core.problem import PLAIN_ROWS, Problem, needs_translation
from qpsvr.core.reductions.base import Reduction, Task
from qpsvr.core.solution import Solution
from qpsvr.core.stated_problem import StatedProblem
from qpsvr.core.statement import Statement
from qpsvr.core.validation import as_count, as_number

from ..driver import Driver
from ..method import Job, Method, Run
from ..monitor import Monitor
from .backends import BackendRun, backend_named, run
from .open_primal import OpenPrimal


@dataclass(frozen=True)
class Reference(ABC):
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

    @overload
    def solve(self, problem: Problem) -> Solution: ...
    @overload
    def solve(self, problem: Formulation) -> Answer: ...

    def solve(self, problem: Any) -> Any:
        """Raises ``ValueError`` for too many rows, an indefinite kernel, or a term that it cannot take."""
        started, monitor = time.perf_counter(), Monitor(self.max_iter, None)
        if needs_translation(problem):
            return OpenPrimal(problem, self).solution().warn_if_uncertified()
        with using_threads():
            statement = self._on_plain_kernels(problem)
            method = self._method(statement)
            answer = Driver(statement, method.reductions, [method], monitor, self.tol, self.name).solve()
        building = max(time.perf_counter() - started - method.seconds, 0.0)
        answer = replace(
            answer, iterations=monitor.steps, build_seconds=building, solve_seconds=method.seconds
        )
        return answer.published().warn_if_uncertified()

    @abstractmethod
    def _method(self, statement: Statement[Any]) -> BackEndMethod: ...

    def _on_plain_kernels(self, problem: Problem | Formulation) -> Statement[Any]:
        """As a reference states and certifies it. Explicit features are plain NumPy already."""
        if isinstance(problem, Problem):
            problem.check_plain_size(self.name, len(problem.shapes.points) if problem.constraints else 0)
            return StatedProblem(problem if problem.explicit_features else problem.on_plain_kernel())
        lowered = problem.lowered()
        if excess := too_large(lowered.form):
            raise ValueError(f"{self.name} {excess}")
        return lowered.with_kernels(lambda tested: tested.plain)


def too_large(form: StandardForm) -> str:
    """What a reference cannot hold in memory, or an empty string."""
    if (entries := sum(len(part.c) ** 2 for part in form.parts)) > PLAIN_ROWS**2:
        return (
            f"holds the kernel matrices in memory, and with {entries:,} entries they are too large "
            f"(at most {PLAIN_ROWS:,} points for one function). Use Hybrid."
        )
    if form.B.nnz > PLAIN_ROWS**2 * 1.01:
        return f"takes {PLAIN_ROWS**2:,} coefficients, and {form.B.nnz:,} are too many."
    return ""


class BackEndMethod(Method):
    """Each attempt states a program in CVXPY, and tries the back end's next tolerance on it."""

    #: Those that the program can be stated after.
    reductions: ClassVar[Sequence[type[Reduction]]]

    def __init__(self, solver: Reference) -> None:
        self._solver, self.backend = solver, backend_named(solver.backend)
        #: The time spent in the back end, and its last tolerance as a multiple of ``tol``.
        self.seconds, self.accuracy = 0.0, 1.0

    @abstractmethod
    def program(self, task: Task) -> cp.Problem:
        """Scaled so that its numbers are near 1."""

    @abstractmethod
    def points(self, task: Task) -> Iterable[Point]:
        """From the values that the back end left in the last program."""

    def is_worth_repeating(self, failures: int, has_gained: bool) -> bool:
        return failures < len(self.backend.accuracies)

    def run(self, job: Job) -> Run:
        monitor, self.accuracy = job.monitor, self.backend.accuracies[job.failures]
        limit = self._solver.max_iter
        allowed = self.backend.default_max_iter if limit is None else limit - monitor.steps
        self.outcome = outcome = self.call(self.program(job.task), allowed)
        monitor.steps, self.seconds = monitor.steps + outcome.iterations, self.seconds + outcome.seconds
        is_at_limit = outcome.claim is Status.MAX_ITER or monitor.steps >= monitor.max_iter
        points = self.points(job.task) if outcome.has_values else ()
        status = Status.MAX_ITER if is_at_limit else Status.INACCURATE
        return Run(points, status, self._with_remedy, if_finished=self._with_note)

    def call(self, program: cp.Problem, max_iter: int) -> BackendRun:
        solver = self._solver
        return run(self.backend, program, self.accuracy * solver.tol, max_iter, solver.options or {})

    def _with_remedy(self, answer: Any) -> Any:
        if answer.status in SETTLED or not self.backend.remedy:
            return answer
        return replace(answer, message=f"{answer.message} {self.backend.remedy}")

    def _with_note(self, answer: Any) -> Any:
        """A reference exists to be independent, so it says where it was not."""
        note = (
            f"{self.backend.name}'s own answer was not certified, so qpsvr made its active constraints exact"
        )
        return replace(
            answer, certificate=replace(answer.certificate, notes=(*answer.certificate.notes, note))
        )
