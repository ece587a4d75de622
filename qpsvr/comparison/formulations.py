"""What ``compare`` does differently for a ``Formulation``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr.core.kernels import RBF
from qpsvr.core.modelling.answer import Answer
from qpsvr.core.modelling.expressions import key
from qpsvr.core.modelling.formulation import Formulation
from qpsvr.core.modelling.function import Function
from qpsvr.core.outcome import SETTLED, Status
from qpsvr.core.problem import PLAIN_ROWS


def small_formulation() -> Formulation:
    """One that takes a solver through its imports and its compiled code."""
    X, f, b = np.linspace(-2, 2, 24)[:, None], Function(RBF()), cp.Variable()
    return Formulation(f.squared_norm + cp.norm1(np.sin(2 * X[:, 0]) - f(X) - b), [f.derivative(X[::4]) >= 0])


def certify_answer_afresh(model: Formulation, answer: Any, name: str, tol: float) -> Answer:
    """Take from an answer only its point, and score that by the kernels' plain formulas."""
    if not isinstance(answer, Answer) or answer.point is None:
        raise ValueError(f"solve must return an Answer to a Formulation, not {type(answer).__name__}.")
    lowered = model.lowered()
    if all(len(part.c) <= PLAIN_ROWS for part in lowered.form.parts):
        lowered = lowered.with_kernels(lambda tested: tested.plain)
    otherwise = Status.INACCURATE if answer.status is Status.OPTIMAL else answer.status
    return lowered.answer(answer.point, tol, name, otherwise)


def function_values(model: Formulation, answer: Answer) -> Any:
    """Of every call in the formulation. Without any, the variables stand in."""
    unknowns = model.lowered().lowering.unknowns
    leaves = [call for uses in unknowns.uses for call in uses.calls] or answer.variables
    return np.concatenate([[0.0], *(np.ravel(answer.numbers[key(leaf)]) for leaf in leaves)])


def formulation_conflicts(attempts: Sequence[Any]) -> list[str]:
    """For each attempt, a sentence on what contradicts it, or an empty string."""
    return [next(filter(None, (_conflict(one, other) for other in attempts)), "") for one in attempts]


def _conflict(one: Any, other: Any) -> str:
    if other.status not in SETTLED:
        return ""
    if one.status == Status.INFEASIBLE or (one.status == Status.UNBOUNDED and other.status == Status.OPTIMAL):
        return f"{one.solver} finds the formulation {one.status}, but {other.solver} solved it."
    if one.status != Status.OPTIMAL:
        return ""
    ours = one.solution.certificate
    rounding = 4 * np.spacing(abs(ours.dual_objective))
    if other.solution.objective < ours.dual_objective - 4 * ours.tol * ours.scale - rounding:
        return (
            f"{other.solver} reached {other.solution.objective:.10g}, below the lower bound "
            f"{ours.dual_objective:.10g} of {one.solver}."
        )
    return ""
