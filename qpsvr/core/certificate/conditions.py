"""The KKT conditions of an answer, row by row, and the certificate that gathers them with its gap."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from qpsvr._numerics.arrays import EPS, Vector, frozen

from ..models import Model
from .loss_gap import LossGap
from .report import UNKNOWN, Certificate, Region, Residual

#: A point is on the tube when it is this near the edge, relative to the range of y.
_EDGE = 1e-7


@dataclass(frozen=True, eq=False, repr=False)
class Variables:
    """An answer in the symbols of the derivation, one value per training row, with its function f."""

    model: Model
    beta: Vector
    alpha_upper: Vector
    alpha_lower: Vector
    xi_upper: Vector
    xi_lower: Vector
    #: f(x), r = y − f(x), and the likely rounding error of r.
    fitted: Vector
    residuals: Vector
    residual_errors: Vector
    #: ‖w‖².
    squared_norm: float
    #: One multiplier ≥ 0 for each inequality of the shape constraints, in their order.
    multipliers: Vector


def variables_of(gap: LossGap, model: Model, beta: Vector, own: dict[str, Vector]) -> Variables:
    """Whatever the solver did not give as its ``own`` follows from β and f."""
    xi_upper, xi_lower = _least_slacks(gap, gap.r)
    derived = {
        "alpha_upper": np.maximum(beta, 0),
        "alpha_lower": np.maximum(-beta, 0),
        "xi_upper": xi_upper,
        "xi_lower": xi_lower,
        "fitted": gap.fitted,
        "residuals": gap.r,
        "residual_errors": gap.r_error,
    }
    columns = {name: frozen(values) for name, values in (derived | own).items()}
    return Variables(model, frozen(beta), squared_norm=gap.evaluation.norm, **columns)


def certificate_of(gap: LossGap, answer: Variables, own_w: bool) -> Certificate:
    problem, dual, epsilon, beta = gap.problem, gap.problem.dual, gap.epsilon, answer.beta
    r, xi_upper, xi_lower = _within_reach(gap, answer)
    above, below = _beyond_edges(gap, r)
    violation = reduce(np.maximum, [above - xi_upper, below - xi_lower, -xi_upper, -xi_lower])
    # A hard tube makes f follow every target, so what f does cannot show which of them are far out.
    length = problem.scales.length if dual and dual.is_hard else gap.length
    beyond, edge = np.maximum(*_beyond_edges(gap, gap.r)), _EDGE * length + 4 * gap.r_error
    regions = np.full(len(r), Region.ON.value, np.int8) + (beyond > edge) - (beyond < -edge)

    size = float(np.abs(beta).sum())
    shift = problem.shapes.sums if problem.constraints else np.zeros(0)
    imbalance = abs(float(beta.sum() - shift @ answer.multipliers)) if problem.fit_intercept else 0.0
    stationarity = bounds = slack = lower = upper = UNKNOWN
    interval, in_tube = (math.nan, math.nan), True
    if dual is not None:
        alpha_upper, alpha_lower = answer.alpha_upper, answer.alpha_lower
        distance = math.sqrt(gap.evaluation.mismatch) if own_w else 0.0
        stationarity = Residual(
            distance, distance and distance / max(math.sqrt(gap.evaluation.norm), distance)
        )
        excesses = [alpha_upper - dual.upper, alpha_lower + dual.lower, -alpha_upper, -alpha_lower]
        excesses += [np.abs(alpha_upper - alpha_lower - beta), beta - dual.upper, dual.lower - beta]
        bounds = Residual.worst(reduce(np.maximum, excesses), float(np.abs(beta).max()) or problem.C)
        if size - dual.budget > max(bounds.value, 8 * EPS * size):
            bounds = Residual(size - dual.budget, 1 - dual.budget / size)
        objective = reduce(np.minimum, [size / shares for shares, size in gap.measures])
        lower = Residual.worst(alpha_lower * (epsilon + xi_lower + r), objective)  # (15)
        upper = Residual.worst(alpha_upper * (epsilon + xi_upper - r), objective)  # (16)
        charged = gap.charge(epsilon + xi_upper) + gap.charge(-epsilon - xi_lower)
        paid = alpha_upper * xi_upper + alpha_lower * xi_lower - dual.diagonal * beta * beta / 2
        slack = Residual.worst(charged - paid, objective)
        interval = 0.0, 0.0
        if problem.fit_intercept and shift.any():  # The constraints limit b too.
            interval = answer.model.intercept, answer.model.intercept
        elif problem.fit_intercept:
            first, last = dual.intercept_interval(gap.r)
            interval = first + answer.model.intercept, last + answer.model.intercept
        if dual.is_hard:
            in_tube = bool(np.max(beyond + gap.r_error) <= gap.tol * length)

    valid_dual = not any((shares * gap.overstated).sum() > gap.tol * size for shares, size in gap.measures)
    return Certificate(
        primal_objective=gap.primal,
        dual_objective=gap.primal - gap.total,
        gap=gap.total,
        scale=gap.measures[0].size,
        relative_gap=gap.relative_total,
        rounding=gap.rounding,
        tol=gap.tol,
        certified=in_tube and valid_dual and gap.worst_case <= gap.tol,
        stationarity=stationarity,
        balance=Residual(imbalance, imbalance / size if size else 0.0),
        bounds=bounds,
        feasibility=Residual.worst(np.maximum(violation, 0), length),
        lower_complementarity=lower,
        upper_complementarity=upper,
        slack_complementarity=slack,
        projection=float(np.abs(gap.beta - beta).max()),
        regions=frozen(regions),
        intercept_interval=interval,
        epsilon=gap.found_epsilon,
        notes=problem.tested_kernel().notes,
        valid_dual=valid_dual,
    )


def _beyond_edges(gap: LossGap, r: Vector) -> tuple[Vector, Vector]:
    """How far r lies above the tube, and below it. The hinge has one edge, and a row of weight 0 none."""
    dual, counted = gap.problem.dual, gap.problem.cost > 0
    has_upper, has_lower = (counted, counted) if dual is None else (dual.upper > 0, dual.lower < 0)
    return np.where(has_upper, r - gap.epsilon, -np.inf), np.where(has_lower, -r - gap.epsilon, -np.inf)


def _least_slacks(gap: LossGap, r: Vector) -> tuple[Vector, Vector]:
    is_soft = gap.problem.dual is None or not gap.problem.dual.is_hard
    above, below = _beyond_edges(gap, r)
    return np.maximum(above, 0) * is_soft, np.maximum(below, 0) * is_soft


def _within_reach(gap: LossGap, answer: Variables) -> tuple[Vector, Vector, Vector]:
    """r, ξ∧ and ξ∨, with each far-out target brought nearer as long as its loss is linear.

    That changes no condition at the optimum, and keeps the rounding of a huge r out of them.
    """
    dual, r = gap.problem.dual, gap.r
    if not gap.problem.scales.has_far_targets:
        return r, answer.xi_upper, answer.xi_lower
    limit = gap.epsilon + gap.length + (0.0 if dual is None else dual.linear_from(r))
    near = np.clip(r, -limit, limit)
    slacks = []
    for own, least, nearer in zip(
        (answer.xi_upper, answer.xi_lower), _least_slacks(gap, r), _least_slacks(gap, near), strict=True
    ):
        excess = np.where(np.abs(own - least) <= 4 * EPS * least, 0, own - least)
        slacks.append(np.where(near == r, own, nearer + excess))
    return near, slacks[0], slacks[1]
