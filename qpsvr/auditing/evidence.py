"""Signs that the data are not those of a model's fit. Only certain ones count: the rest show in the gap."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import EPS, Vector
from qpsvr.core.certificate.report import Certificate
from qpsvr.core.kernels.items import given
from qpsvr.core.models import KernelModel
from qpsvr.core.problem import Problem

_FLOAT32 = float(np.finfo(np.float32).eps)
#: How far off its bound, relatively, a β may be that was stored in float32 or printed with six digits.
_BOUND = 1e-5
#: A difference counts only beyond this many times its likely rounding.
_MARGIN = 4
_ADVICE = "Give the y and sample_weight of the fit, and leave the model's parameters as they were then."


def not_training_data(name: str, reason: str, advice: str = "") -> ValueError:
    return ValueError(f"{name} is not the training data: {reason}. {advice}".rstrip())


def check_bounds(problem: Problem, beta: Vector) -> None:
    """A solver keeps β in its box."""
    if (dual := problem.dual) is None:
        return
    slack = _BOUND * problem.cost.max()
    if (outside := (beta > dual.upper + slack) | (beta < dual.lower - slack)).any():
        row = np.argmax(outside)
        box = f"[{dual.lower[row]:g}, {dual.upper[row]:g}]"
        reason = f"row {row} has β = {beta[row]:g}, but with C = {problem.C:g} it must lie in {box}"
        raise not_training_data("y or sample_weight", reason, _ADVICE)


def check_objective(problem: Problem, beta: Vector, found: Certificate, stored: Certificate) -> None:
    """The same function on the same data has the same objective."""
    # Each residual is rounded at the size of y or of the terms of f, which counts when the optimum is near 0.
    sizes = problem.tested_kernel().operator.sizes
    rounding = EPS * problem.cost @ (np.abs(problem.y) + sizes * (sizes @ np.abs(beta)))
    now, then = found.primal_objective, stored.primal_objective
    if abs(now - then) > 1e-6 * stored.scale + _MARGIN * (rounding + 8 * EPS * then):
        reason = f"the objective was {then:.9g} when the model was fitted, and is {now:.9g} on these data"
        raise not_training_data("X, y or sample_weight", reason, _ADVICE)


def check_predictions(f: Callable[[Any], Vector], problem: Problem, function: KernelModel) -> None:
    """The model's own f is the one that its coefficients give on these points."""
    points = problem.X[:100]
    theirs = f(given(points))
    largest_entry = problem.tested_kernel().operator.sizes.max() ** 2
    size = np.abs(function.coef).sum() * largest_entry + abs(function.offset)
    if np.abs(theirs - function.predict(points)).max() > _MARGIN * _FLOAT32 * size:
        raise not_training_data("X", "its rows do not give the model's own predictions")
