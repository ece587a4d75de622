"""Compute a certificate from a problem and an answer, trusting nothing else that a solver says."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import EPS, Vector
from qpsvr._numerics.threads import using_threads

from ..dual import Dual, middle
from ..models import FeatureModel, Model
from ..problem import Problem, check_problem
from ..scales import AT_BOUND
from ..validation import as_number, as_vector
from .conditions import Variables, certificate_of, variables_of
from .evaluation import evaluate, evaluate_expansion, evaluate_pair
from .loss_gap import LossGap
from .report import Certificate
from .shapes import balanced_with, coefficients, on_training_rows

DEFAULT_TOL = 1e-8
#: The variables that a solver may give beside β, b and w.
OWN_VARIABLES = "xi_upper", "xi_lower", "alpha_upper", "alpha_lower"
_TINY = float(np.finfo(np.float64).tiny)


def certify(
    problem: Problem,
    beta: Any,
    intercept: float | None = None,
    *,
    tol: float = DEFAULT_TOL,
    w: Any = None,
    xi_upper: Any = None,
    xi_lower: Any = None,
    alpha_upper: Any = None,
    alpha_lower: Any = None,
    multipliers: Any = None,
) -> Certificate:
    """How near optimal f(x) = Σβᵢk(xᵢ, x) + intercept is. Without an intercept, the best one is taken.

    A β that is not feasible is clipped and moved until it is, for the lower bound only. The certificate's
    ``projection`` says how far. Shape constraints need their ``multipliers`` for a bound, and those add terms
    to f. A loss without a dual box gets no bound: only the objective and feasibility are reported.

    ``w`` is a vector for a linear or polynomial kernel, or a whole model, which has its own intercept. It
    then defines f, and (9) is checked. A solver's own ξ and α are checked against the constraints of (5) and
    against (15–16). They show in the residuals only, since the verdict is about f.

    Raises ``ValueError`` on bad input, an indefinite kernel, or an objective that overflows or underflows.
    """
    own = {"xi_upper": xi_upper, "xi_lower": xi_lower, "alpha_upper": alpha_upper, "alpha_lower": alpha_lower}
    return certify_answer(problem, beta, intercept, tol=tol, w=w, multipliers=multipliers, **own)[1]


def certify_answer(
    problem: Problem,
    beta: Any,
    intercept: float | None = None,
    *,
    tol: float = DEFAULT_TOL,
    w: Any = None,
    epsilon: float | None = None,
    multipliers: Any = None,
    **own: Any,
) -> tuple[Variables, Certificate]:
    """``certify``, which also returns the variables.

    ``epsilon`` is ν-SVR's half-width, by default the best.
    """
    check_problem(problem)
    if unknown := own.keys() - set(OWN_VARIABLES):
        raise TypeError(f"An answer has no {min(unknown)!r}. It may have w, {', '.join(OWN_VARIABLES)}.")
    beta, tol = as_vector(beta, "beta", problem.n_rows), as_number(tol, "tol", above=0)
    own = {
        name: as_vector(values, name, problem.n_rows) for name, values in own.items() if values is not None
    }
    if intercept is not None:
        intercept = as_number(intercept, "intercept")
    problem.tested_kernel()
    wide, count = problem.with_shape_points, len(problem.shapes.limits) if problem.constraints else 0
    mu = np.zeros(count) if multipliers is None else as_vector(multipliers, "multipliers", count)
    feasible, feasible_mu = _feasible_pair(problem, beta, mu)
    coef, feasible_coef = coefficients(problem, beta, mu), coefficients(problem, feasible, feasible_mu)
    with using_threads(), np.errstate(over="ignore", invalid="ignore"):
        if w is None:
            model: Model = wide.expansion(coef, 0.0)
            if np.array_equal(feasible_coef, coef):
                evaluation = evaluate_expansion(wide.tested_kernel(), coef)
            else:
                evaluation = evaluate_pair(wide, coef, feasible_coef)
        else:
            model = w if isinstance(w, Model) else _feature_model(problem, w)
            intercept = model.offset if isinstance(w, Model) else intercept
            evaluation = evaluate(wide, model, feasible_coef)
        if intercept is None:
            intercept = best_intercept(problem, problem.y - evaluation.variation[: problem.n_rows])
        model = replace(model, offset=intercept)  # type: ignore[type-var]
        if not problem.fit_intercept and model.intercept != 0:
            raise ValueError(f"The problem has no intercept, but the answer has b = {model.intercept:g}.")
        evaluation = on_training_rows(problem, evaluation, feasible_mu, intercept)
        gap = LossGap(problem, feasible, intercept, evaluation, tol, epsilon)
        if evaluation.refine is not None and math.isfinite(gap.primal) and gap.hinges_on_rounding:
            refined = evaluation.refine(np.flatnonzero(gap.sensitive))
            gap = LossGap(problem, feasible, intercept, refined, tol, epsilon)
        if not math.isfinite(gap.primal):
            raise ValueError("The objective overflows float64. Rescale X, y or C to moderate sizes.")
        if abs(gap.primal) < _TINY and _natural_objective(problem) < _TINY / EPS:
            raise ValueError("The objective underflows float64. Rescale X, y or C to moderate sizes.")
        variables = variables_of(gap, model, beta, own | {"multipliers": mu})
        certificate = certificate_of(gap, variables, own_w=w is not None)
        certificate = _limited_to_what_holds(problem, model, certificate, gap.length)
        if count and multipliers is None and not certificate.certified and not math.isnan(certificate.gap):
            certificate = certificate.without_bound("no multipliers of the shape constraints were given")
        return variables, certificate


def _feasible_pair(problem: Problem, beta: Vector, mu: Vector) -> tuple[Vector, Vector]:
    if problem.dual is None:
        return beta, mu
    if mu.any() and (pair := balanced_with(problem, feasible_beta(problem, problem.dual, beta, False), mu)):
        return pair
    return feasible_beta(problem, problem.dual, beta, problem.fit_intercept), np.zeros(len(mu))


def feasible_beta(problem: Problem, dual: Dual, beta: Vector, balanced: bool) -> Vector:
    """The feasible β that gives the lower bound. Any is valid, but one near the optimum is tighter."""
    if not problem.scales.has_far_targets:
        return dual.project(beta, balanced)
    # An interior-point method leaves β just short of its bound, which a far-out target would magnify.
    outwards = problem.y - problem.scales.centre
    bound = np.where(outwards > 0, dual.upper, dual.lower)
    at_bound = (np.abs(beta - bound) <= AT_BOUND * problem.cost) & (np.abs(outwards) > problem.scales.length)
    return dual.project(np.where(at_bound, bound, beta), balanced, kept=at_bound)


def _natural_objective(problem: Problem) -> float:
    """The least of ‖w‖², a linear loss and a squared one at the scale of y."""
    scale, cost = problem.y_scale, float(problem.cost.max())
    return scale * min(scale / (float(problem.kernel_diagonal.max()) or 1.0), cost, cost * scale)


def _limited_to_what_holds(
    problem: Problem, model: Model, certificate: Certificate, length: float
) -> Certificate:
    """The certificate, less whatever it would claim about a problem that (14) does not state."""
    if problem.dual is None:
        certificate = certificate.without_bound(f"{problem.loss} has no dual box")
    elif not certificate.valid_dual:
        certificate = certificate.without_bound(f"the dual box of {problem.loss} is wrong")
    elif problem.constraints and problem.with_shape_points.tested_kernel().typical_shift:
        certificate = certificate.without_bound("rounding has left K indefinite")
    if not problem.constraints:
        return certificate
    shapes = tuple(constraint.report(model) for constraint in problem.constraints)
    worst = max(shape.at_points for shape in shapes)
    return replace(certificate, shapes=shapes).violated_by(worst, length)


def best_intercept(problem: Problem, errors: Vector) -> float:
    """The middle of the optimal b for a fixed w, given the errors y − w·φ(x)."""
    if not problem.fit_intercept:
        return 0.0
    if problem.dual is None:
        raise ValueError(f"{problem.loss} has no dual box, so the intercept must be given.")
    return middle(problem.dual.intercept_interval(errors))


def _feature_model(problem: Problem, w: Any) -> FeatureModel:
    features = problem.kernel.features(problem.X.shape[1])
    if features is None:
        raise ValueError(f"w was given, but {problem.kernel} has no explicit features. Leave w out.")
    return FeatureModel(features, np.zeros(features.size), as_vector(w, "w", features.size), 0.0)
