"""Try a back end's tolerances on a standard form or a formulation, until an answer is certified."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from qpsvr.core.form.standard import Point
from qpsvr.core.outcome import SETTLED, Outcome, Status
from qpsvr.core.problem import PLAIN_ROWS
from qpsvr.core.statement import Statement

from ..forms.finishing import best_seen, finished
from ..forms.verdicts import no_optimum
from .backends import backend_named, is_at_limit, run
from .retries import Reference


class Run:
    """Solves CVXPY programs for one reference solver, and keeps count. A call says whether it left values."""

    def __init__(self, solver: Reference) -> None:
        self._solver, self.backend = solver, backend_named(solver.backend)
        self.backend = replace(self.backend, options={**self.backend.options, **self.backend.patience})
        self.accuracy, self.iterations, self.seconds = 1.0, 0, 0.0
        #: What the back end said of the last program.
        self.claim = Status.INACCURATE

    def __call__(self, program: Any) -> bool:
        solver, backend = self._solver, self.backend
        allowed = backend.iterations_left(self.iterations, solver.max_iter)
        outcome = run(backend, program, self.accuracy * solver.tol, allowed, solver.options or {})
        self.iterations, self.seconds = self.iterations + outcome.iterations, self.seconds + outcome.seconds
        self.claim = outcome.claim
        return outcome.has_values

    @property
    def quietly(self) -> Run:
        """For a program that only serves the certificate, and so does not count."""
        other = Run(replace(self._solver, max_iter=None))
        other.accuracy = self.accuracy
        return other

    @property
    def is_at_limit(self) -> bool:
        return is_at_limit(self.claim, self.iterations, self._solver.max_iter)


class FormProgram(ABC):
    statement: Statement[Any]
    #: The size of the objective as the back end last saw it. Below 1 its tolerances are absolute.
    objective_size = 1.0

    @abstractmethod
    def solve(self, run: Run, earlier: Outcome | None) -> Point | None:
        """The back end's answer, if it gives one. An earlier answer shows the sizes of the numbers."""

    def amended(self, answer: Any) -> Any:
        """With whatever only the back end knows."""
        return answer


def on_plain_kernels(statement: Statement[Any], solver: str) -> Any:
    """Raises ``ValueError`` if the kernel matrices would be too large."""
    if (points := sum(len(part.c) ** 2 for part in statement.form.parts)) > PLAIN_ROWS**2:
        raise ValueError(
            f"Kernel matrices with {points:,} entries are too large for {solver}, which holds them in memory "
            f"(at most {PLAIN_ROWS:,} points for one function). Use Hybrid."
        )
    if statement.form.B.nnz > PLAIN_ROWS**2 * 1.01:
        raise ValueError(
            f"{statement.form.B.nnz:,} coefficients are too many for {solver}, which takes {PLAIN_ROWS**2:,}."
        )
    return statement.on_plain_kernels()


def attempt_form(solver: Reference, program: FormProgram, started: float, *, is_qp: bool = True) -> Any:
    """The best answer. ``started`` is a ``time.perf_counter()``."""
    statement, runs, tol, name = program.statement, Run(solver), solver.tol, solver.name
    best, finding = None, None
    for accuracy in runs.backend.accuracies:
        runs.accuracy = accuracy
        if (point := program.solve(runs, best)) is not None:
            otherwise = Status.MAX_ITER if runs.is_at_limit else Status.INACCURATE
            answer = finished(statement, point, tol, name, otherwise)
            if not is_qp and _has_converged(answer, best, runs, program):
                answer = finished(statement, point, tol, name, Status.FEASIBLE)
            answer = program.amended(answer)
            best = answer if best is None else best_seen(answer, best)
            if best.status in SETTLED:
                break
        if finding is None and (best is None or not best.certificate.is_feasible_and_bounded):
            finding = no_optimum(statement, tol, name) or no_optimum(statement, tol, name, thorough=True)
        if runs.is_at_limit or (finding and finding.report):
            break
    if best is None:
        otherwise = Status.MAX_ITER if runs.claim is Status.MAX_ITER else Status.INACCURATE
        best = finished(statement, statement.form.origin(), tol, name, otherwise)
        if not is_qp and runs.claim.has_no_optimum:  # Large numbers make a back end claim either.
            claim = f"{runs.backend.name} calls the formulation {runs.claim}, but gives no witness to check."
            best = replace(best, message=f"{name} found no answer. {claim} Check the limits and the signs.")
    best = finding.applied_to(best) if finding else best
    building = max(time.perf_counter() - started - runs.seconds, 0.0)
    return replace(best, iterations=runs.iterations, build_seconds=building, solve_seconds=runs.seconds)


def _has_converged(answer: Outcome, earlier: Outcome | None, runs: Run, program: FormProgram) -> bool:
    """Without a dual bound, the evidence is the back end's claim, or two runs that agree."""
    if runs.claim is Status.OPTIMAL and (runs.accuracy <= program.objective_size or earlier is not None):
        return True
    if earlier is None or runs.is_at_limit:
        return False
    return math.isclose(answer.objective, earlier.objective, rel_tol=answer.certificate.tol)
