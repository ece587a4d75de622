"""Get a certified answer from a solver, or say on which equation it fails."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from qpsvr.comparison.attempts import ERROR, REFUSED, Attempt, attempt, certify_afresh
from qpsvr.core.certificate.compute import DEFAULT_TOL, certify
from qpsvr.core.certificate.report import CONDITIONS
from qpsvr.core.outcome import Status
from qpsvr.core.problem import Problem
from qpsvr.core.solution import Solution, Solver


class CheckFailed(AssertionError):
    def __init__(self, message: str, equation: str = "") -> None:
        super().__init__(message)
        self.equation = equation


class Refused(CheckFailed):
    """The solver declined the problem, which fails a check unless the feature is optional."""


@dataclass(frozen=True)
class SolverUnderTest:
    """A solver under test, and the relative gap that it is held to."""

    solver: Solver
    tol: float = DEFAULT_TOL

    def attempt(self, problem: Problem) -> Attempt:
        """The solver's answer, however inaccurate. Raises ``CheckFailed`` if it has none or misstates it."""
        run = attempt(problem, self.solver, self.tol)
        if run.status in (REFUSED, ERROR):
            raise (Refused if run.status == REFUSED else CheckFailed)(run.message)
        if run.solution is not None and getattr(run.answer, "status", None) == Status.OPTIMAL:
            claimed_tol = run.answer.certificate.tol if isinstance(run.answer, Solution) else self.tol
            truth = certify_afresh(problem, run.answer, run.solver, claimed_tol)
            if truth.status is not Status.OPTIMAL:
                raise _diagnosis(problem, truth, "Its status is optimal, but the answer is not. ")
        return run

    def certified(self, problem: Problem) -> Attempt:
        """The solver's answer. Raises ``CheckFailed`` unless it is optimal, as far as that can be known."""
        run = self.attempt(problem)
        if run.solution is None:
            raise CheckFailed(run.message, "(4)")
        has_bound = problem.dual is not None and (not problem.constraints or run.solution.multipliers.any())
        if run.status not in (Status.OPTIMAL, Status.OPTIMAL if has_bound else Status.FEASIBLE):
            raise _diagnosis(problem, run.solution, f"The answer's status is {run.status}. ")
        return run

    def solve(self, problem: Problem) -> Solution:
        """The solution of ``certified``."""
        solution: Solution = self.certified(problem).solution
        return solution


def _diagnosis(problem: Problem, solution: Solution, preface: str = "") -> CheckFailed:
    """Name the worst condition, and a usual mistake if undoing it makes the answer optimal."""
    problem, proof = problem.on_plain_kernel(), solution.certificate
    shares = {name: residual.relative for name, residual in proof.residuals.items()}
    shares["stationarity"] **= 2  # It enters the gap as ½‖w − v‖².
    worst = max(shares, key=lambda name: np.nan_to_num(shares[name]))
    residual, (equation, condition) = proof.residuals[worst], CONDITIONS[worst]
    row = "" if residual.row is None else f" in row {residual.row}"
    finding = (
        f"{preface}The gap is {proof.relative_gap:.2g}, and {condition} is off by {residual.value:.2g}{row}."
    )
    if math.isnan(proof.dual_objective):
        return CheckFailed(
            preface + (solution.message or proof.verdict), "(5)" if proof.valid_dual else "(14)"
        )
    if (mended := certify(problem, solution.beta, tol=proof.tol)).certified and problem.fit_intercept:
        first, last = mended.intercept_interval
        hint = f"β is right, but the intercept is {solution.intercept:.8g}, not in [{first:.8g}, {last:.8g}]."
        return CheckFailed(f"{finding} {hint}", equation)
    if certify(problem, -solution.beta, tol=proof.tol).certified:
        return CheckFailed(f"{finding} −β is optimal, so a sign is flipped: β = α∧ − α∨.", "(17)")
    return CheckFailed(finding, equation)
