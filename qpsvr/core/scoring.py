"""Compute a certificate from a problem and an answer, trusting nothing else that a solver says.

With v = Σβφ(x) and a feasible β, the gap between (5) and (13) is a sum of terms that are each ≥ 0:

    primal − dual = ½‖w − v‖² + Σᵢ [Cᵢℓ(rᵢ) + εᵢ|βᵢ| + ½dᵢβᵢ² − βᵢrᵢ]

Row i's term is the sum of its (15), (16) and (C − α)ξ. Adding these up avoids subtracting two nearly
equal objectives, and shows how far an error in rᵢ can move the gap.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .arrays import EPS, Vector, as_number, as_vector, frozen
from .certificate import Certificate, Region, Residual
from .dual import Dual, middle, quantile_interval
from .evaluation import Evaluation, evaluate, evaluate_expansion, evaluate_pair
from .models import FeatureModel, KernelModel, Model
from .problem import Problem, check_problem
from .threads import using_threads

DEFAULT_TOL = 1e-8
#: A point is on the tube when it is this near the edge, relative to the range of y.
_EDGE = 1e-7
#: How many times its likely size a rounding error is allowed to be.
UNLUCKY = 8
_TINY = float(np.finfo(np.float64).tiny)


@dataclass(frozen=True, eq=False)
class Variables:
    """An answer in the symbols of the derivation, one value a training row, with its function f."""

    model: Model
    beta: Vector
    alpha_upper: Vector
    alpha_lower: Vector
    xi_upper: Vector
    xi_lower: Vector
    #: r = y − f(x).
    residuals: Vector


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
) -> Certificate:
    """How near optimal f(x) = Σβᵢk(xᵢ, x) + intercept is. Without an intercept, the best one is taken.

    Pass a solver's own ``w``, ξ and α to have (9), the constraints of (5) and (15–16) checked on them.
    ``w`` is a vector for a linear or polynomial kernel, or a whole model, which has its own intercept.
    Raises ``ValueError`` on bad input or an indefinite kernel.
    """
    own = {"xi_upper": xi_upper, "xi_lower": xi_lower, "alpha_upper": alpha_upper, "alpha_lower": alpha_lower}
    return score(problem, beta, intercept, tol=tol, w=w, **own)[1]


def score(
    problem: Problem,
    beta: Any,
    intercept: float | None = None,
    *,
    tol: float = DEFAULT_TOL,
    w: Any = None,
    K_beta: Vector | None = None,
    **own: Any,
) -> tuple[Variables, Certificate]:
    """``certify``, which also returns the variables. ``K_beta`` is as in ``evaluate_expansion``."""
    check_problem(problem)
    beta, tol = as_vector(beta, "beta", problem.n_rows), as_number(tol, "tol", above=0)
    own = {
        name: as_vector(values, name, problem.n_rows) for name, values in own.items() if values is not None
    }
    if intercept is not None:
        intercept = as_number(intercept, "intercept")
    notes = problem.kernel_assumptions
    feasible = beta if problem.dual is None else problem.dual.project(beta, problem.fit_intercept)
    with using_threads(), np.errstate(over="ignore", invalid="ignore"):
        if w is None:
            model: Model = KernelModel.of(problem, beta, 0.0)
            if np.array_equal(feasible, beta):
                evaluation = evaluate_expansion(problem, beta, K_beta)
            else:
                evaluation = evaluate_pair(problem, beta, feasible)
        else:
            model = w if isinstance(w, Model) else _feature_model(problem, w)
            intercept = model.offset if isinstance(w, Model) else intercept
            evaluation = evaluate(problem, model, feasible)
        if intercept is None:
            intercept = best_intercept(problem, problem.y - evaluation.variation)
        model = replace(model, offset=intercept)  # type: ignore[type-var]
        if not problem.fit_intercept and model.intercept != 0:
            raise ValueError(f"The problem has no intercept, but the answer has b = {model.intercept:g}.")
        gap = _Gap(problem, feasible, intercept, evaluation)
        if evaluation.refine is not None and gap.hinges_on_rounding(tol):
            gap = _Gap(problem, feasible, intercept, evaluation.refine(np.flatnonzero(gap.sensitive)))
        if not math.isfinite(gap.primal):
            raise ValueError("The objective overflows float64. Rescale X, y or C to moderate sizes.")
        if abs(gap.primal) < _TINY and _natural_objective(problem) < _TINY / EPS:
            raise ValueError("The objective underflows float64. Rescale X, y or C to moderate sizes.")
        variables = gap.variables(model, beta, own)
        certificate = _certificate(gap, variables, tol, notes, own_w=w is not None)
        return variables, _within_its_cover(problem, model, certificate)


def _natural_objective(problem: Problem) -> float:
    """The least of ‖w‖², a linear loss and a squared one at the scale of y."""
    scale, cost = problem.y_scale, float(problem.cost.max())
    return scale * min(scale / (float(problem.kernel_diagonal.max()) or 1.0), cost, cost * scale)


def _within_its_cover(problem: Problem, model: Model, certificate: Certificate) -> Certificate:
    """The certificate, less whatever it would claim about a problem that (14) does not state."""
    if problem.dual is None:
        certificate = certificate.without_bound(f"{problem.loss} has no dual box")
    elif not certificate.valid_dual:
        certificate = certificate.without_bound(f"the dual box of {problem.loss} is wrong")
    elif problem.constraints:
        certificate = certificate.without_bound("the dual (14) leaves out the shape constraints")
    if not problem.constraints:
        return certificate
    shapes = tuple(constraint.report(model) for constraint in problem.constraints)
    worst = max(shape.at_points for shape in shapes)
    return replace(certificate, shapes=shapes).violated_by(worst, problem.y_scale)


def best_intercept(problem: Problem, errors: Vector) -> float:
    """The middle of the optimal b for a fixed w, given the errors y − w·φ(x)."""
    if not problem.fit_intercept:
        return 0.0
    if problem.dual is None:
        raise ValueError(f"{problem.loss} has no dual box, so the intercept must be given.")
    return middle(_intercept_interval(problem.dual, errors))


def _intercept_interval(dual: Dual, errors: Vector) -> tuple[float, float]:
    if math.isinf(dual.budget):
        return dual.intercept_interval(errors)
    # ε is free too, so each edge of the tube settles where half the budget lies beyond it.
    levels = dual.budget / 2, float(dual.upper.sum()) - dual.budget / 2
    edges = [quantile_interval(errors, dual.upper, level) for level in levels]
    return (edges[0][0] + edges[1][0]) / 2, (edges[0][1] + edges[1][1]) / 2


def _feature_model(problem: Problem, w: Any) -> FeatureModel:
    features = problem.kernel.features(problem.X.shape[1])
    if features is None:
        raise ValueError(f"w was given, but {problem.kernel} has no explicit features. Leave w out.")
    return FeatureModel(features, np.zeros(features.size), as_vector(w, "w", features.size), 0.0)


class _Gap:
    """The sum in this module's docstring, and how far rounding could move it."""

    def __init__(self, problem: Problem, beta: Vector, offset: float, evaluation: Evaluation) -> None:
        self.problem, self.beta, self.offset, self.evaluation = problem, beta, offset, evaluation
        centred = problem.y - offset
        self.r = centred - evaluation.variation
        self.r_error = evaluation.error + EPS / 2 * np.abs(centred)
        self.found_epsilon = problem.loss.chosen_epsilon(self.r, problem.cost)
        dual = problem.dual
        self.epsilon = np.zeros(problem.n_rows) if dual is None else dual.epsilon + (self.found_epsilon or 0)
        rent = dual.budget * self.found_epsilon if dual and self.found_epsilon else 0.0
        self.charges = self.charge(self.r)
        self.primal = evaluation.norm / 2 + float(self.charges.sum()) + rent
        if dual is None:
            self.terms = np.full(problem.n_rows, np.nan)
            self.total = self.bound = math.nan
            return
        self.terms = self.charges + replace(dual, epsilon=self.epsilon).conjugate(beta) - beta * self.r
        unspent = rent - (self.found_epsilon or 0) * float(np.abs(beta).sum())
        self.total = evaluation.mismatch / 2 + float(self.terms.sum()) + unspent
        # A term below 0 betrays a violated hard tube or a wrong dual box, and must not cancel another.
        self.bound = evaluation.mismatch / 2 + float(np.abs(self.terms).sum()) + abs(unspent)

    def charge(self, r: Vector) -> Vector:
        """Cᵢℓ(rᵢ)."""
        if self.found_epsilon:
            r = r - np.clip(r, -self.found_epsilon, self.found_epsilon)
        return np.where(
            self.problem.cost > 0, self.problem.cost * self.problem.loss.value(r, self.problem.y), 0
        )

    @cached_property
    def hidden(self) -> Vector:
        """How much each row's term could grow, at its steepest slope within ``UNLUCKY`` errors of r.

        The error is a likely one and no bound. Without that reach, a point just clear of the edge would seem
        safe, though under a huge C a little bad luck would cost more than the whole objective.
        """
        shifts = UNLUCKY * self.r_error, -UNLUCKY * self.r_error
        growth = [self.charge(self.r + shift) - self.charges - self.beta * shift for shift in shifts]
        return np.asarray(np.maximum(np.maximum(*growth), 0) / UNLUCKY)

    @property
    def rounding(self) -> float:
        return float(self.hidden.sum()) + self.evaluation.mismatch_error / 2

    @property
    def sensitive(self) -> Any:
        """The rows whose rounding matters, which are mostly those on the tube."""
        return self.hidden > 1e-3 * self.hidden.mean()

    @cached_property
    def overstated(self) -> float:
        """By how much a user's dual box overstates the bound on the optimum.

        Weak duality needs each row's term to be ≥ 0 at every residual, not only at this one. The term
        is convex, so steps that grow fourfold see at least a quarter of its deepest dip.
        """
        if self.problem.dual is None or self.problem.loss.is_built_in:
            return 0.0
        dips = np.zeros(self.problem.n_rows)
        reach = max(self.problem.y_scale, float(np.abs(self.r[self.problem.cost > 0]).max()))
        for step in np.outer(reach * 4.0 ** np.arange(1, -22, -1), [1, -1]).ravel():
            charges, pull = self.charge(self.r + step), self.beta * step
            noise = 16 * EPS * (np.abs(charges) + np.abs(pull) + np.abs(self.beta * self.r))
            dips = np.fmax(dips, self.charges - charges + pull - self.terms - noise)
        return 4 * float(dips.sum())

    def hinges_on_rounding(self, tol: float) -> bool:
        return self.bound - self.rounding <= tol * self.primal < self.bound + self.rounding

    def relative(self, amount: float) -> float:
        # Losses are not negative, so an objective of 0 is optimal whatever β says.
        return amount / abs(self.primal) if self.primal else 0.0 * amount

    def variables(self, model: Model, beta: Vector, own: dict[str, Vector]) -> Variables:
        soft = self.problem.dual is None or not self.problem.dual.is_hard
        derived = {
            "alpha_upper": np.maximum(beta, 0),
            "alpha_lower": np.maximum(-beta, 0),
            "xi_upper": np.maximum(self.r - self.epsilon, 0) * (soft & self.charged_sides[0]),
            "xi_lower": np.maximum(-self.r - self.epsilon, 0) * (soft & self.charged_sides[1]),
        }
        columns = {name: frozen(values) for name, values in (derived | own).items()}
        return Variables(model, frozen(beta), residuals=frozen(self.r), **columns)

    @cached_property
    def charged_sides(self) -> tuple[Any, Any]:
        """Which rows have an upper edge, and which a lower. The hinge has one, and a weightless row none."""
        dual = self.problem.dual
        return (self.problem.cost > 0,) * 2 if dual is None else (dual.upper > 0, dual.lower < 0)


def _worst(amounts: Vector, scale: float) -> Residual:
    row = int(np.argmax(np.abs(amounts)))
    value = abs(float(amounts[row]))
    return Residual(value, value / scale if scale > 0 else value * 0.0, row if value > 0 else None)


def _certificate(
    gap: _Gap, answer: Variables, tol: float, notes: tuple[str, ...], own_w: bool
) -> Certificate:
    problem, dual, r, epsilon = gap.problem, gap.problem.dual, gap.r, gap.epsilon
    beta, xi_upper, xi_lower = answer.beta, answer.xi_upper, answer.xi_lower
    alpha_upper, alpha_lower = answer.alpha_upper, answer.alpha_lower
    has_upper, has_lower = gap.charged_sides
    above, below = np.where(has_upper, r - epsilon, -np.inf), np.where(has_lower, -r - epsilon, -np.inf)

    violation = np.maximum.reduce([above - xi_upper, below - xi_lower, -xi_upper, -xi_lower])
    feasibility = _worst(np.maximum(violation, 0), problem.y_scale)
    beyond, edge = np.maximum(above, below), _EDGE * problem.y_scale + 4 * gap.r_error
    regions = np.where(beyond > edge, Region.OUTSIDE, np.where(beyond < -edge, Region.INSIDE, Region.ON))

    size = float(np.abs(beta).sum())
    imbalance = abs(float(beta.sum())) if problem.fit_intercept else 0.0
    distance = math.sqrt(gap.evaluation.mismatch) if own_w else 0.0
    w_size = max(math.sqrt(gap.evaluation.norm), distance)
    stationarity = Residual(distance, distance / w_size if w_size else 0.0)
    interval, in_tube = (0.0, 0.0), True
    if dual is None:
        stationarity = bounds = slack = lower = upper = Residual(math.nan, math.nan)
        interval = (math.nan, math.nan)
    else:
        excesses = [alpha_upper - dual.upper, alpha_lower + dual.lower, -alpha_upper, -alpha_lower]
        excesses += [np.abs(alpha_upper - alpha_lower - beta), beta - dual.upper, dual.lower - beta]
        bounds = _worst(np.maximum.reduce(excesses), float(np.abs(beta).max()) or problem.C)
        if size - dual.budget > max(bounds.value, 8 * EPS * size):
            bounds = Residual(size - dual.budget, 1 - dual.budget / size)
        lower = _worst(alpha_lower * (epsilon + xi_lower + r), gap.primal)
        upper = _worst(alpha_upper * (epsilon + xi_upper - r), gap.primal)
        charged = gap.charge(epsilon + xi_upper) + gap.charge(-epsilon - xi_lower)
        paid = alpha_upper * xi_upper + alpha_lower * xi_lower - dual.diagonal * beta * beta / 2
        slack = _worst(charged - paid, gap.primal)
        if problem.fit_intercept:
            first, last = _intercept_interval(dual, r)
            interval = first + answer.model.intercept, last + answer.model.intercept
        if dual.is_hard:
            in_tube = bool(np.max(beyond + gap.r_error) <= tol * problem.y_scale)

    return Certificate(
        primal_objective=gap.primal,
        dual_objective=gap.primal - gap.total,
        relative_gap=gap.relative(gap.total),
        rounding=gap.relative(gap.rounding) if dual else math.nan,
        tol=tol,
        certified=in_tube and gap.relative(gap.bound + gap.rounding + gap.overstated) <= tol,
        stationarity=stationarity,
        balance=Residual(imbalance, imbalance / size if size else 0.0),
        bounds=bounds,
        feasibility=feasibility,
        lower_complementarity=lower,
        upper_complementarity=upper,
        slack_complementarity=slack,
        projection=float(np.abs(gap.beta - beta).max()),
        regions=frozen(regions.astype(np.int8)),
        intercept_interval=interval,
        epsilon=gap.found_epsilon,
        notes=notes,
        valid_dual=gap.overstated <= tol * abs(gap.primal),
    )
