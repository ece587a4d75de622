"""Improve an answer that a limit cut short.

A dual method raises the lower bound at every step, but on the way its f can be far worse than a constant.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from qpsvr._numerics.arrays import Vector
from qpsvr.core.certificate.compute import best_intercept
from qpsvr.core.models import FeatureModel, KernelModel, Model
from qpsvr.core.outcome import Status
from qpsvr.core.problem import Problem
from qpsvr.core.solution import Solution

from .targets import Targets

_CUT_SHORT = Status.MAX_ITER, Status.MAX_TIME, Status.STOPPED, Status.STALLED


def no_worse_than_a_constant(problem: Problem, solution: Solution) -> Solution:
    """The solution itself, or else the best multiple of its w and β, which may be 0, with the best b."""
    dual, model = problem.dual, solution.model
    if solution.status not in _CUT_SHORT:
        return solution
    if dual is None or problem.constraints or not isinstance(model, FeatureModel | KernelModel):
        return solution
    y, variation = Targets.of(problem, 4, solution).y, solution.fitted - model.offset

    def losses(r: Vector) -> float:
        if dual.is_hard:  # No constant need be feasible, so the nearer to that the better.
            return max(float((np.abs(r) - dual.epsilon)[problem.cost > 0].max()), 0.0)
        width = problem.loss.chosen_epsilon(r, problem.cost) or 0.0
        return float(dual.losses(r - np.clip(r, -width, width)).sum()) + (width and width * dual.budget)

    norm = 0.0 if dual.is_hard else solution.squared_norm

    def objective(share: float) -> float:
        errors = y - share * variation
        return share**2 * norm / 2 + losses(errors - best_intercept(problem, errors))

    if norm / 2 + losses(y - solution.fitted) <= objective(0.0):
        return solution
    share = min([0.0, *2.0 ** -np.arange(0.0, 40.0)], key=objective)
    offset = best_intercept(problem, problem.y - share * variation)
    w: Model | None = None
    if isinstance(model, FeatureModel):
        w = replace(model, w=share * model.w, offset=offset)
    elif not np.array_equal(model.coef, solution.beta[solution.support]):
        w = replace(model, coef=share * model.coef, offset=offset)
    tol, name = solution.certificate.tol, solution.solver
    return Solution.from_dual(
        problem, share * solution.beta, offset, tol=tol, solver=name, otherwise=solution.status, w=w
    )
