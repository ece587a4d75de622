"""Run anybody's solver on a problem, and certify its answer afresh. ``compare`` and ``verify`` share this."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qpsvr.core.certificate.compute import OWN_VARIABLES
from qpsvr.core.kernels.items import numbers_in
from qpsvr.core.models import FeatureModel, KernelModel, Model
from qpsvr.core.outcome import SETTLED, Status, warnings_silenced
from qpsvr.core.problem import Problem, is_formulation
from qpsvr.core.solution import Solution, Solver
from qpsvr.core.statement import UnsupportedError
from qpsvr.solvers import build_solver, infeasible_solution

#: The statuses of an attempt that left no answer, beside those of ``Status``.
REFUSED, ERROR = "refused", "error"
_OWN_RECORDS = "iterations", "build_seconds", "solve_seconds", "trace"


@dataclass(frozen=True, eq=False)
class Attempt:
    """What came of giving one problem to one solver."""

    solver: str
    #: A ``Status``, "refused" (the solver raised ``ValueError`` or ``NotImplementedError``) or "error".
    status: str
    message: str = ""
    #: The ``Solution`` or ``Answer`` with its new certificate, or ``None`` if there is none.
    solution: Any = None
    #: What ``solve`` returned, untouched.
    answer: Any = None
    #: The whole call of ``solve``.
    seconds: float = math.nan

    def __repr__(self) -> str:
        return f"{self.solver}: {self.status}. {self.message}".rstrip()


def as_solver(solver: Solver | str, tol: float) -> Solver:
    """A name stands for the built-in solver, aiming at ``tol``."""
    built: Solver = build_solver(solver, tol=tol) if isinstance(solver, str) else solver
    return built


def solver_name(solver: object) -> str:
    """Its ``name``, or else its class's. Raises ``ValueError`` if it is not a solver."""
    if isinstance(solver, type):
        raise ValueError(f"Pass a solver and not its class: {solver.__name__}(), with the brackets.")
    if not callable(getattr(solver, "solve", None)):
        raise ValueError(f"A solver needs a method solve(problem), and {solver!r} has none.")
    return str(getattr(solver, "name", type(solver).__name__))


def distinct_names(names: list[str]) -> list[str]:
    """The names, with each repeat numbered."""
    repeats = [names[: place + 1].count(name) for place, name in enumerate(names)]
    return [name if count == 1 else f"{name} #{count}" for name, count in zip(names, repeats, strict=True)]


def attempt(problem: Any, solver: Solver, tol: float) -> Attempt:
    """Solve and certify to ``tol``. Whatever goes wrong is in the result, and is not raised."""
    name, started = solver_name(solver), time.perf_counter()
    try:
        with warnings_silenced():  # The status says it.
            answer = solver.solve(problem)
    except Exception as error:
        # NumPy's LinAlgError is a ValueError too, but it is a failure and not a refusal.
        if type(error) in (ValueError, UnsupportedError, NotImplementedError):
            return Attempt(name, REFUSED, str(error) or type(error).__name__)
        return Attempt(name, ERROR, f"{type(error).__name__}: {error}")
    seconds = time.perf_counter() - started
    try:
        if is_formulation(problem):
            from .formulations import certify_answer_afresh  # It imports CVXPY.

            if getattr(answer, "status", None) in (Status.INFEASIBLE, Status.UNBOUNDED):
                return Attempt(name, answer.status, answer.message, None, answer, seconds)
            certified = replace(certify_answer_afresh(problem, answer, name, tol), **_own_records(answer))
            return Attempt(name, certified.status, certified.message, certified, answer, seconds)
        if getattr(answer, "status", None) == Status.INFEASIBLE:
            return Attempt(
                name, Status.INFEASIBLE, _confirm_infeasible(problem, answer, tol), None, answer, seconds
            )
        solution = certify_afresh(problem, answer, name, tol)
    except Exception as error:
        return Attempt(name, ERROR, f"Its answer is invalid: {error}", None, answer, seconds)
    return Attempt(name, solution.status, solution.message, solution, answer, seconds)


def _confirm_infeasible(problem: Problem, answer: Any, tol: float) -> str:
    """Why the problem has no answer. Raises ``ValueError`` if it has one."""
    if (check := infeasible_solution(problem, tol, "The check", thorough=True)) is not None:
        return check.message
    if problem.constraints:  # Only another solver's feasible answer could refute this.
        return str(getattr(answer, "message", "")) or "The solver finds the constraints infeasible."
    raise ValueError(
        "it says that the problem is infeasible, but it seems that some f meets all the constraints."
    )


def certify_afresh(problem: Problem, answer: Any, name: str, tol: float) -> Solution:
    """Take from an answer only its variables. It is a ``Solution``, or has ``beta`` and ``intercept``.

    They are scored by the kernel's plain formula, so that a fault in the compiled kernel shows.
    """
    if not hasattr(answer, "beta"):
        raise ValueError(
            f"solve must return a Solution, not {type(answer).__name__}. "
            "Build one with Solution.from_dual(problem, beta, intercept)."
        )
    problem = problem.on_plain_kernel()
    if not isinstance(answer, Solution):
        mu = getattr(answer, "multipliers", None)
        return Solution.from_dual(
            problem, answer.beta, answer.intercept, multipliers=mu, tol=tol, solver=name
        )
    stopped_early = answer.status not in SETTLED
    # Without a w of its own, the slacks may belong to another kernel's residuals, and are derived again.
    own: dict[str, Any] = {}
    if _has_own_w(problem, answer.model, answer):
        own = {"w": answer.model} | {variable: getattr(answer, variable) for variable in OWN_VARIABLES}
    solution = Solution.from_dual(
        problem,
        answer.beta,
        answer.intercept,
        multipliers=answer.multipliers if problem.constraints and answer.multipliers.any() else None,
        tol=tol,
        solver=name,
        otherwise=Status(answer.status) if stopped_early else Status.INACCURATE,
        **own,
    )
    solution = replace(solution, **_own_records(answer))
    if stopped_early and solution.status is not Status.OPTIMAL and answer.certificate.tol == tol:
        # A solver that says it stopped early keeps its status, and its message, which has the remedy.
        return replace(solution, status=Status(answer.status), message=answer.message or solution.message)
    return solution


def _own_records(answer: Any) -> dict[str, Any]:
    """The steps, times and trace, which only the solver can know."""
    return {record: getattr(answer, record) for record in _OWN_RECORDS}


def _has_own_w(problem: Problem, model: Model, answer: Solution) -> bool:
    """Whether the model lives in this problem's feature space, and is more than Σβφ(x)."""
    if isinstance(model, FeatureModel):
        return model.features == problem.kernel.features(problem.X.shape[1])
    if not isinstance(model, KernelModel) or model.kernel != problem.kernel:
        return False
    if np.shape(answer.beta) != (problem.n_rows,):
        return False
    count = problem.n_inequalities
    mu = answer.multipliers if len(answer.multipliers) == count else np.zeros(count)
    [part] = problem.form.parts
    plain = part.model(part.coefficients(problem.multipliers_of_form(answer.beta, mu)))
    assert isinstance(plain, KernelModel)
    if not np.array_equal(model.coef, plain.coef):
        return True
    theirs, ours = (
        numbers_in(each.anchors) if each.anchors.ndim > 1 else each.anchors for each in (model, plain)
    )
    if theirs is None or ours is None:  # Items cannot be compared, so the model is scored as it stands.
        return not problem.tested_kernel().typical_shift
    return bool(theirs.shape != ours.shape or (theirs != ours).sum())
