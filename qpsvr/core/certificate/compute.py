"""The certificate of an answer to a ``Problem``. It trusts nothing else that a solver says."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Vector
from qpsvr._numerics.threads import using_threads

from ..form.standard import Fit, Point, StandardForm
from ..kernels.definiteness import TestedKernel
from ..models import FeatureModel, Model
from ..problem import Problem, check_problem
from ..row_losses import middle
from ..validation import as_number, as_vector
from .conditions import Conditions, Variables
from .evaluation import has_kernel
from .report import Certificate
from .verdict import Verdict

DEFAULT_TOL = 1e-8
#: The variables that a solver may give beside β, b and w.
OWN_VARIABLES = "xi_upper", "xi_lower", "alpha_upper", "alpha_lower"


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
    return certify_answer(problem, beta, intercept, tol=tol, w=w, multipliers=multipliers, **own)[2]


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
) -> tuple[Verdict, Variables, Certificate]:
    """``certify``, with the verdict and the variables.

    ``epsilon`` is ν-SVR's half-width, by default the best.
    """
    check_problem(problem)
    if unknown := own.keys() - set(OWN_VARIABLES):
        raise TypeError(f"An answer has no {min(unknown)!r}. It may have w, {', '.join(OWN_VARIABLES)}.")
    beta, tol = as_vector(beta, "beta", problem.n_rows), as_number(tol, "tol", above=0)
    own = {name: as_vector(each, name, problem.n_rows) for name, each in own.items() if each is not None}
    intercept = None if intercept is None else as_number(intercept, "intercept")
    mu = None if multipliers is None else as_vector(multipliers, "multipliers", problem.n_inequalities)
    # Finding the best b takes the same product as the verdict.
    form = problem.form.with_kernels(TestedKernel.remembering) if intercept is None else problem.form
    with using_threads(), np.errstate(over="ignore", invalid="ignore"):
        verdict = Verdict.of(form, point_of(problem, form, beta, mu, intercept, w, epsilon), tol)
        variables, certificate = Conditions(problem, verdict).report(own | {"beta": beta})
    if problem.constraints and mu is None and not (certificate.certified or math.isnan(certificate.gap)):
        certificate = certificate.without_bound("no multipliers of the shape constraints were given")
    return verdict, variables, certificate


def point_of(
    problem: Problem,
    form: StandardForm,
    beta: Vector,
    mu: Vector | None = None,
    intercept: float | None = None,
    w: Any = None,
    epsilon: float | None = None,
) -> Point:
    """An answer in the symbols of (5) as a point of the problem's form. What is not given is the best."""
    [part], dual, n = form.parts, problem.dual, problem.n_rows
    mu = np.zeros(problem.n_inequalities) if mu is None else mu
    multipliers = problem.multipliers_of_form(beta, mu)
    own: list[Fit] | None = None
    if w is not None:
        model = w if isinstance(w, Model) else _feature_model(problem, w)
        if not has_kernel(part, model):
            raise ValueError(f"The model does not use the problem's kernel, {problem.kernel}.")
        if isinstance(model, FeatureModel) and not problem.fit_intercept:  # Only b could absorb a centre.
            model = replace(model, centre=0 * model.centre, offset=model.intercept)
        intercept = model.offset if isinstance(w, Model) else intercept
        own = [replace(model, offset=0.0)]  # type: ignore[type-var]
    if intercept and not problem.fit_intercept:
        raise ValueError(f"The problem has no intercept, but the answer has b = {intercept:g}.")
    if dual is not None and not form.is_plain:
        # The verdict would move β too, but in a general form it can mend only small faults.
        feasible = dual.project(beta, problem.fit_intercept and not mu.any())
        if not np.array_equal(feasible, beta):
            own = own or [part.coefficients(multipliers)]
            multipliers = problem.multipliers_of_form(feasible, mu)

    point = Point(multipliers, np.zeros(len(form.c)), own)

    def errors() -> Vector:
        return problem.y - part.values(form.fits(point)[0])[:n]

    if problem.fit_intercept:
        if intercept is None and dual is None:
            raise ValueError(f"{problem.loss} has no dual box, so the intercept must be given.")
        point.u[0] = middle(dual.intercept_interval(errors())) if dual and intercept is None else intercept
    if dual is not None and math.isfinite(dual.budget):
        b = point.u[0] * problem.fit_intercept
        point.u[-1] = dual.best_width(errors() - b) if epsilon is None else epsilon
    return point


def _feature_model(problem: Problem, w: Any) -> FeatureModel:
    features = problem.kernel.features(problem.X.shape[1])
    if features is None:
        raise ValueError(f"w was given, but {problem.kernel} has no explicit features. Leave w out.")
    return FeatureModel(features, np.zeros(features.size), as_vector(w, "w", features.size), 0.0)
