"""Contradictions between answers to one problem. An answer that is merely inaccurate causes none."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from qpsvr._numerics.arrays import EPS
from qpsvr.core.certificate.dual_box import dual_box_fault
from qpsvr.core.outcome import SETTLED, Status
from qpsvr.core.problem import Problem
from qpsvr.core.solution import Solution

from .attempts import Attempt
from .kernel_check import kernel_fault


def conflicts(problem: Problem, attempts: Sequence[Attempt]) -> list[str]:
    """For each attempt, a sentence on what contradicts its certificate, or an empty string."""
    fault = dual_box_fault(problem) or kernel_fault(problem)
    return [
        fault or next(filter(None, (_conflict(problem, one, other) for other in attempts)), "")
        for one in attempts
    ]


def prediction_error(problem: Problem, solution: Solution) -> float:
    """How far a certified answer can be from the optimal f on the training rows, up to a constant.

    ½‖w − w*‖² ≤ gap, so a gap of 1e-8 fixes f to about 1e-4. It fixes no constant: b can be an interval.
    """
    tol = solution.certificate.tol
    distance = math.sqrt(2 * tol * solution.certificate.scale)
    rounding = 4 * EPS * float(np.abs(solution.fitted).max())
    largest = float(problem.tested_kernel().semidefinite.sizes.max())
    return largest * distance + tol * problem.scale.length + rounding


def _conflict(problem: Problem, one: Attempt, other: Attempt) -> str:
    ours, theirs = one.solution, other.solution
    if theirs is None or one is other:
        return ""
    if one.status == Status.INFEASIBLE and other.status in SETTLED:
        return f"{one.solver} finds the problem infeasible, but {other.solver} solved it."
    if ours is None or one.status != Status.OPTIMAL:
        return ""
    tol = ours.certificate.tol
    # Violating a constraint lowers the objective by up to the violation times its multiplier.
    gain = theirs.certificate.feasibility.value * float(np.abs(ours.beta).sum())
    floor = ours.certificate.dual_objective - 2 * tol * ours.objective - gain
    if theirs.objective < floor and theirs.certificate.rounding <= tol:
        return (
            f"{other.solver} reached {theirs.objective:.10g}, below the lower bound "
            f"{ours.certificate.dual_objective:.10g} of {one.solver}."
        )
    if other.status == Status.OPTIMAL:
        spread = float(np.ptp(ours.fitted - theirs.fitted)) / 2
        allowed = prediction_error(problem, ours) + prediction_error(problem, theirs)
        if spread > allowed:
            return (
                f"{one.solver} and {other.solver} predict {spread:.2g} apart, "
                f"where their gaps allow {allowed:.2g}."
            )
    return ""
