"""Tell wrong data from a bad fit.

A model does not store y. But each solver keeps some promises however badly it does, up to the noise of its
arithmetic, and a broken promise shows that the data are not the ones that it saw.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import EPS, Mask, Vector, squared_norms
from qpsvr.core.certificate.conditions import Variables
from qpsvr.core.certificate.report import Certificate
from qpsvr.core.kernels import RBF
from qpsvr.core.kernels.items import given
from qpsvr.core.models import KernelModel
from qpsvr.core.problem import Problem

_FLOAT32 = float(np.finfo(np.float32).eps)
#: How far off its bound, relatively, a β may be that was stored in float32 or printed with six digits.
_BOUND = 1e-5
#: A promise counts as broken only by this many times the estimated noise.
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


def check_objective(problem: Problem, answer: Variables, found: Certificate, stored: Certificate) -> None:
    """The same function on the same data has the same objective."""
    # Each residual is rounded at the size of y or of the terms of f, which counts when the optimum is near 0.
    rounding = problem.cost @ (EPS * np.abs(problem.y) + _noise(problem, answer.beta, EPS))
    now, then = found.primal_objective, stored.primal_objective
    if abs(now - then) > 1e-6 * stored.scale + _MARGIN * (rounding + 8 * EPS * then):
        reason = f"the objective was {then:.9g} when the model was fitted, and is {now:.9g} on these data"
        raise not_training_data("X, y or sample_weight", reason, _ADVICE)


def check_stopping_rule(problem: Problem, answer: Variables, certificate: Certificate, tol: float) -> None:
    """LIBSVM stops only when no row violates the KKT conditions by ``tol``, in the units of y."""
    r, epsilon, sizes = answer.residuals, _epsilon(problem, certificate), np.abs(answer.beta)
    beta = np.where(sizes > _BOUND * sizes.max(), answer.beta, 0.0)  # The rest may be left by rounding.
    can_rise, can_fall = _room(problem, beta, _BOUND)
    wants_to_rise = np.where(can_rise, r - np.where(beta >= 0, epsilon, -epsilon), 0)
    wants_to_fall = np.where(can_fall, -r - np.where(beta <= 0, epsilon, -epsilon), 0)
    violation = np.maximum(wants_to_rise, wants_to_fall)
    if violation.max() > _MARGIN * (tol + _foreign_noise(problem, beta, EPS)):
        reason = (
            f"row {np.argmax(violation)} violates the KKT conditions by {violation.max():.2g}, "
            f"but the solver stopped with every row within {tol:g}"
        )
        raise not_training_data("X, y or sample_weight", reason, _ADVICE)


def check_ascent(
    problem: Problem, answer: Variables, certificate: Certificate, precision: float = EPS
) -> None:
    """A dual solver starts from β = 0, where (13) is 0, and only ever raises it."""
    noise = float(np.abs(answer.beta).sum()) * _foreign_noise(problem, answer.beta, precision)
    if certificate.dual_objective < -_MARGIN * noise - _BOUND * certificate.primal_objective:
        reason = f"the dual objective is {certificate.dual_objective:.3g}, and no solver ends below 0"
        raise not_training_data("y", reason, _ADVICE)


def check_intercept(
    problem: Problem, answer: Variables, certificate: Certificate, tol: float, precision: float
) -> None:
    """Wherever the solver stops, it takes the b that puts the free vectors on the tube on average."""
    beta = answer.beta
    if _may_overlap(problem, beta):
        return
    free = np.logical_and(*_room(problem, beta, 8 * precision)) & (beta != 0)
    misses = (answer.residuals - np.sign(beta) * _epsilon(problem, certificate))[free]
    # ν-SVR has a mean for each edge of the tube, and they are opposite.
    sides = [misses] if certificate.epsilon is None else [misses[beta[free] > 0], misses[beta[free] < 0]]
    if all(len(side) for side in sides):
        shift = abs(np.mean([side.mean() for side in sides]))
        if shift > _MARGIN * (tol + _foreign_noise(problem, beta, precision)):
            reason = f"the free support vectors lie {shift:.2g} off the tube on average"
            raise not_training_data("y or sample_weight", reason, _ADVICE)


def check_predictions(f: Callable[[Any], Vector], problem: Problem, function: KernelModel) -> None:
    """The model's own f is the one that its coefficients give on these points."""
    points = problem.X[:100]
    theirs = f(given(points))
    largest_entry = problem.tested_kernel().operator.sizes.max() ** 2
    size = np.abs(function.coef).sum() * largest_entry + abs(function.offset)
    if np.abs(theirs - function.predict(points)).max() > _MARGIN * _FLOAT32 * size:
        raise not_training_data("X", "its rows do not give the model's own predictions")


def _epsilon(problem: Problem, certificate: Certificate) -> Vector:
    return problem.require_dual("audit").epsilon + (certificate.epsilon or 0.0)


def _may_overlap(problem: Problem, beta: Vector) -> bool:
    """Whether α∧ and α∨ may both be above 0 in a row, so that β does not show which of them are free."""
    dual = problem.require_dual("audit")
    if np.isfinite(dual.budget):  # These solvers keep Σα at the budget.
        return bool(np.abs(beta).sum() < (1 - _BOUND) * dual.budget)
    return bool(((dual.epsilon == 0) & (dual.lower < 0) & (dual.upper > 0)).any())


def _room(problem: Problem, beta: Vector, slack: float) -> tuple[Mask, Mask]:
    """Where β can rise, and where it can fall."""
    dual = problem.require_dual("audit")
    return beta < (1 - slack) * dual.upper, beta > (1 - slack) * dual.lower


def _noise(problem: Problem, beta: Vector, precision: float) -> Vector:
    """The error in each row's f if every kernel entry is off by this share of ‖φᵢ‖‖φⱼ‖."""
    sizes = problem.tested_kernel().operator.sizes
    return np.asarray(precision * sizes * (sizes @ np.abs(beta)))


def _foreign_noise(problem: Problem, beta: Vector, precision: float) -> float:
    """The largest error in a residual for a solver that computes at this precision and caches float32."""
    if _may_overlap(problem, beta):  # What cancels in β is still rounded in their sums.
        beta = problem.cost
    noise = _noise(problem, beta, _FLOAT32 + cancellation(problem, precision))
    return float((noise + 100 * precision * np.abs(problem.y))[problem.cost > 0].max())


def cancellation(problem: Problem, precision: float) -> float:
    """The relative error of a kernel entry for a solver that expands ‖x − z‖² into dot products."""
    if not isinstance(problem.kernel, RBF):
        return 0.0
    exponent = 4 * precision * problem.kernel.gamma * squared_norms(problem.X)[problem.cost > 0].max()
    return float(np.expm1(min(exponent, 50.0)))
