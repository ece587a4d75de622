"""A verdict in the symbols of (5) and (14): the variables of each training row, and its KKT conditions."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import EPS, Mask, Vector, frozen

from ..models import Model
from ..problem import Problem
from ..row_losses import RowLosses, beyond
from .dual_box import box_error, overstated
from .report import CONDITIONS, NO_BOUND, UNKNOWN, ZERO_NOTE, Certificate, Region, Residual
from .verdict import Verdict

#: A point is on the tube when it is this near the edge, relative to the range of y.
_EDGE = 1e-7
#: Relative to the size of β: below the first it is always noise, and above the second it never is.
_NOISE, _SIGNAL = 1e-7, 1e-4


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
    #: Where β is not 0, leaving out the near-zeros of an interior-point answer.
    is_support_vector: Mask


class Conditions:
    """For a verdict on the problem's form.

    Raises ``ValueError`` if the objective leaves the range of float64.
    """

    def __init__(self, problem: Problem, verdict: Verdict) -> None:
        self.problem, self.verdict, n, upper = problem, verdict, problem.n_rows, verdict.upper
        [self.f], dual, scale = upper.functions, problem.dual, verdict.form.scale
        self.b = float(upper.u[0]) if problem.fit_intercept else 0.0
        self.fitted, self.r = self.f.variation[:n] + self.b, (problem.y - self.b) - self.f.variation[:n]
        #: ν-SVR's half-width, and each row's ε with it.
        self.width = float(upper.u[-1]) if len(upper.u) > problem.fit_intercept else None
        self.epsilon = np.zeros(n) if dual is None else dual.epsilon + (self.width or 0)
        counted = problem.cost > 0
        sides = (counted, counted) if dual is None else (dual.upper > 0, dual.lower < 0)
        self._edges = np.where(sides, self.epsilon, np.inf)
        # A hard tube makes f follow every target, so what f does cannot show which of them are far out.
        self.length = scale.length if dual and dual.is_hard else verdict.length
        #: What the loss itself states, less what its dual box implies. The loss is what counts.
        self.box_error = np.zeros(n)
        if dual is None:
            self.primal = upper.norms + float(problem.losses(self.r).sum())
        else:
            if not problem.loss.is_built_in:
                self.box_error = box_error(problem, dual, beyond(self.r, self.width or 0))
            self.primal = upper.value + float(self.box_error.sum())
        if not math.isfinite(self.primal):
            raise ValueError("The objective overflows float64. Rescale X, y or C to moderate sizes.")
        if (
            abs(self.primal) < (tiny := np.finfo(np.float64).tiny)
            and _natural_objective(problem) < tiny / EPS
        ):
            raise ValueError("The objective underflows float64. Rescale X, y or C to moderate sizes.")

    def report(self, own: dict[str, Vector]) -> tuple[Variables, Certificate]:
        """Whatever the solver did not give as its ``own`` follows from β and f."""
        problem, verdict, n = self.problem, self.verdict, self.problem.n_rows
        beta, mu = problem.beta_and_mu(verdict.point.beta)
        beta, (xi_upper, xi_lower) = own.get("beta", beta), self._least_slacks(self.r)
        columns = {
            "beta": beta,
            "alpha_upper": np.maximum(beta, 0),
            "alpha_lower": np.maximum(-beta, 0),
            "xi_upper": xi_upper,
            "xi_lower": xi_lower,
            "fitted": self.fitted,
            "residuals": self.r,
            "residual_errors": verdict.upper.r_error[:n],
            "multipliers": mu + 0.0,
            "is_support_vector": self._support_vectors(beta),
        }
        model = replace(verdict.form.models(verdict.point)[0], offset=self.b)  # type: ignore[type-var]
        frozen_columns: dict[str, Any] = {name: frozen(each) for name, each in (columns | own).items()}
        answer = Variables(model, squared_norm=self.f.norm, **frozen_columns)
        return answer, self._certificate(answer)

    def _certificate(self, answer: Variables) -> Certificate:
        problem, verdict, dual = self.problem, self.verdict, self.problem.dual
        r, xi_upper, xi_lower = self._within_reach(answer)
        above, below = self._beyond_edges(r)
        violation = np.maximum(np.maximum(above, 0) - xi_upper, np.maximum(below, 0) - xi_lower).clip(0)
        outside = np.maximum(*self._beyond_edges(self.r))
        edge = _EDGE * self.length + 4 * answer.residual_errors
        figures: dict[str, Any] = NO_BOUND | dict.fromkeys(CONDITIONS, UNKNOWN)
        figures |= {"certified": False, "projection": 0.0, "intercept_interval": (math.nan, math.nan)}
        figures |= {"scale": abs(self.primal), "notes": verdict.form.parts[0].tested.notes}
        if dual is not None:
            figures |= self._bound(dual) | self._of_the_dual(dual, answer)
            figures |= self._complementarity(dual, answer, r, xi_upper, xi_lower)
        figures["feasibility"] = Residual.worst(violation, self.length)
        certificate = Certificate(
            primal_objective=self.primal,
            tol=verdict.tol,
            regions=frozen(np.full(len(r), Region.ON.value, np.int8) + (outside > edge) - (outside < -edge)),
            epsilon=self.width,
            shapes=tuple(constraint.report(answer.model) for constraint in problem.constraints),
            **figures,
        )
        if verdict.form.dual.is_hard:  # The verdict has its own measure of a violation.
            relative = verdict.feasibility.relative(1)
            row = int(relative.argmax())
            worst = Residual(float(verdict.upper.violations()[row]), float(relative[row]))
            is_training_row = row < problem.n_rows and worst.value
            certificate = replace(
                certificate,
                feasibility=certificate.feasibility.or_worse(
                    replace(worst, row=row) if is_training_row else worst
                ),
            )
        if problem.constraints:
            certificate = certificate.violated_by(
                max(each.at_points for each in certificate.shapes), self.length
            )
        if dual is None:
            return certificate.without_bound(f"{problem.loss} has no dual box")
        if not certificate.valid_dual:
            return certificate.without_bound(f"the dual box of {problem.loss} is wrong")
        return certificate

    def _bound(self, dual: RowLosses) -> dict[str, Any]:
        """The verdict's figures, with what a user's dual box is wrong by."""
        problem, verdict = self.problem, self.verdict
        errors, doubts, valid_dual = np.zeros(verdict.form.n_rows), np.zeros(verdict.form.n_rows), True
        if not problem.loss.is_built_in:
            beta = problem.beta_and_mu(verdict.lower.beta)[0]
            too_high = overstated(problem, dual, beta, self.r, self.width or 0.0, self.length)
            doubts[: len(beta)], errors[: len(beta)] = too_high, self.box_error
            valid_dual = not verdict.relative(0.0, doubts) > verdict.tol
            doubts += np.abs(errors)
        notes, scale = verdict.form.parts[0].tested.notes, verdict.scale
        # No loss is negative, so 0 is a bound if no other is known.
        common = verdict.common_gap if math.isfinite(verdict.common_gap) else self.primal
        gap = float((verdict.lower.terms + errors).sum()) + common
        relative, rounding = verdict.relative(common, verdict.lower.terms + errors), verdict.rounding
        is_near = verdict.is_near(0.0, doubts)
        if not (is_near or doubts.any()) and verdict.is_zero:
            is_near, relative, rounding, notes = True, 0.0, 0.0, (*notes, ZERO_NOTE) if gap else notes
        return {
            "dual_objective": self.primal - gap,
            "gap": gap,
            "scale": scale,
            "relative_gap": relative,
            "rounding": rounding,
            "certified": verdict.certified and is_near and valid_dual,
            "valid_dual": valid_dual,
            "notes": notes,
        }

    def _of_the_dual(self, dual: RowLosses, answer: Variables) -> dict[str, Any]:
        """(9), (10) and the bounds of (14)."""
        problem, verdict, beta = self.problem, self.verdict, answer.beta
        size, alpha_upper, alpha_lower = float(np.abs(beta).sum()), answer.alpha_upper, answer.alpha_lower
        distance = 0.0 if verdict.point.own is None else math.sqrt(verdict.lower.apart[0])
        sums = problem.shapes.sums if problem.constraints else np.zeros(0)
        imbalance = abs(float(beta.sum() - sums @ answer.multipliers)) if problem.fit_intercept else 0.0
        excesses = [alpha_upper - dual.upper, alpha_lower + dual.lower, -alpha_upper, -alpha_lower]
        excesses += [np.abs(alpha_upper - alpha_lower - beta), beta - dual.upper, dual.lower - beta]
        bounds = Residual.worst(reduce(np.maximum, excesses), float(np.abs(beta).max()) or problem.C)
        if size - dual.budget > max(bounds.value, 8 * EPS * size):
            bounds = Residual(size - dual.budget, 1 - dual.budget / size)
        # The shape constraints may limit b too.
        first, last = dual.intercept_interval(self.r) if problem.fit_intercept and not sums.any() else (0, 0)
        moved = float(np.abs(problem.beta_and_mu(verdict.lower.beta)[0] - beta).max())
        return {
            "stationarity": Residual(distance, distance and distance / max(math.sqrt(self.f.norm), distance)),
            "balance": Residual(imbalance, imbalance / size if size else 0.0),
            "bounds": bounds,
            "intercept_interval": (first + answer.model.intercept, last + answer.model.intercept),
            "projection": moved if moved > 8 * EPS * size else 0.0,
        }

    def _complementarity(
        self, dual: RowLosses, answer: Variables, r: Vector, xi_upper: Vector, xi_lower: Vector
    ) -> dict[str, Residual]:
        alpha_upper, alpha_lower, epsilon = answer.alpha_upper, answer.alpha_lower, self.epsilon
        measures = (each.take(np.arange(len(r))) for each in self.verdict.measures)
        objective = reduce(np.minimum, [size / shares for shares, size in measures])
        losses = dual.losses if self.problem.loss.is_built_in else self.problem.losses
        charged = losses(dual.epsilon + xi_upper) + losses(-dual.epsilon - xi_lower)
        paid = alpha_upper * xi_upper + alpha_lower * xi_lower - dual.diagonal * answer.beta**2 / 2
        return {
            "lower_complementarity": Residual.worst(
                alpha_lower * (epsilon + xi_lower + r), objective
            ),  # (15)
            "upper_complementarity": Residual.worst(
                alpha_upper * (epsilon + xi_upper - r), objective
            ),  # (16)
            "slack_complementarity": Residual.worst(charged - paid, objective),
        }

    def _beyond_edges(self, r: Vector) -> tuple[Vector, Vector]:
        """How far r lies above the tube, and below it. The hinge has one edge, and a row of weight 0 none."""
        return r - self._edges[0], -r - self._edges[1]

    def _least_slacks(self, r: Vector) -> tuple[Vector, Vector]:
        is_soft = self.problem.dual is None or not self.problem.dual.is_hard
        above, below = self._beyond_edges(r)
        return np.maximum(above, 0) * is_soft, np.maximum(below, 0) * is_soft

    def _within_reach(self, answer: Variables) -> tuple[Vector, Vector, Vector]:
        """r, ξ∧ and ξ∨, with each far-out target brought nearer as long as its loss is linear.

        That changes no condition at the optimum, and keeps the rounding of a huge r out of them.
        """
        dual, r = self.problem.dual, self.r
        if not self.verdict.form.scale.has_far_targets:
            return r, answer.xi_upper, answer.xi_lower
        limit = self.epsilon + self.length + (0.0 if dual is None else dual.linear_from(r))
        near, slacks = np.clip(r, -limit, limit), []
        for own, least, nearer in zip(
            (answer.xi_upper, answer.xi_lower), self._least_slacks(r), self._least_slacks(near), strict=True
        ):
            excess = np.where(np.abs(own - least) <= 4 * EPS * least, 0, own - least)
            slacks.append(np.where(near == r, own, nearer + excess))
        return near, slacks[0], slacks[1]

    def _support_vectors(self, beta: Vector) -> Mask:
        """Where β differs from 0 by more than a solver's noise (17).

        An interior-point method ends with β times the row's depth inside the tube small but not 0. Of those
        two factors, each relative to its natural size, the smaller is the one that tends to 0.
        """
        problem, form, dual = self.problem, self.verdict.form, self.problem.dual
        depth = (self.epsilon - np.sign(beta) * self.r) / self.length
        # Where every β is noise, its size comes from the problem: the β that moves f by the range of y.
        moves_f = self.length / (float(form.curvatures.max()) or 1.0)
        shares = 1.0 if form.scale.shares is None else form.scale.shares[: len(beta)]
        size = max(float(np.abs(shares * beta).max()), min(moves_f, float(problem.cost.max())))
        # A row of very small weight can be at its bound with a β far below the others'.
        sizes = size if dual is None else np.minimum(size, dual.upper - dual.lower)
        return np.asarray((np.abs(beta) > sizes * np.clip(depth, _NOISE, _SIGNAL)) & (problem.cost > 0))


def _natural_objective(problem: Problem) -> float:
    """The least of ‖w‖², a linear loss and a squared one at the scale of y."""
    scale, cost = problem.y_scale, float(problem.cost.max())
    return scale * min(scale / (float(problem.kernel_diagonal.max()) or 1.0), cost, cost * scale)
