"""The rule that turns the bounds of an answer into a verdict. ``docs/theory.md`` has it in words."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Index, Mask, Vector

from ..form.balance import Balanced, balanced, summing_to_zero
from ..form.measuring import length_at, measures
from ..form.scale import Measure
from ..form.standard import Part, Point, StandardForm
from .bounds import ERROR_MARGIN, NEGLIGIBLE, LowerBound, UpperBound, data_sizes, largest_asked
from .evaluation import Evaluation, evaluate, term_sizes
from .indefinite import KernelRounding, curvature_charge

#: The β of a far-out target is taken to be at its bound within this relative distance.
_AT_BOUND = 1e-5


@dataclass(frozen=True, eq=False)
class Feasibility:
    """A row holds if it is violated by at most its own rounding, plus ``tol`` times its functions' size.

    Both grow with the answer, which may have run away. So they count only while they are negligible beside
    the data.
    """

    upper: UpperBound
    tol: float

    @classmethod
    def of(cls, form: StandardForm, point: Point, tol: float) -> Feasibility:
        functions = [evaluate(part, f) for part, f in zip(form.parts, form.fits(point), strict=True)]
        return cls(UpperBound(form, point.u, functions), tol)

    @cached_property
    def targets(self) -> Vector:
        """The size of each row's constants. A limit that the answer is clear of says nothing, and gives 0."""
        upper, dual, shift = self.upper, self.upper.form.dual, ERROR_MARGIN**2 * self.upper.r_error
        is_active = (dual.upper > 0) & (upper.r + shift >= dual.epsilon)
        is_active |= (dual.lower < 0) & (upper.r - shift <= -dual.epsilon)
        return np.asarray(is_active * (np.abs(upper.form.y) + dual.epsilon))

    @cached_property
    def _data(self) -> Vector:
        """How large the data make each row's terms."""
        form = self.upper.form
        unknowns = sparse.hstack([form.B, *(part.row_norms[:, None] for part in form.parts)], format="coo")
        return data_sizes(unknowns, self.targets)

    @cached_property
    def rounding(self) -> Vector:
        """The distance that counts as rounding in each residual, as far as it comes from y and u."""
        return allowed_rounding(self.upper, self._data)

    @cached_property
    def value_sizes(self) -> list[Vector]:
        """For each function, what an error in its value at each point is relative to.

        That is the sum of the value's own terms. Where those cancel it is the function's largest value, in
        proportion to ‖φ‖, and their rounding.
        """
        functions = zip(self.upper.form.parts, self.upper.functions, strict=True)
        return [self._value_sizes(*each) for each in functions]

    def _value_sizes(self, part: Part, f: Evaluation) -> Vector:
        K, upper, coef = part.tested.operator, self.upper, f.coef
        used = np.flatnonzero(K.sizes if coef is None else coef * K.sizes)
        largest = K.sizes * np.abs(f.variation[used] / K.sizes[used]).max(initial=0)

        def sizes(terms: Vector) -> Vector:
            return np.asarray(np.minimum(terms, largest) + ERROR_MARGIN * EPS / self.tol * terms)

        if coef is None:  # Its weights may have cancelled. But one huge feature must not loosen its rows.
            return sizes(np.maximum(f.error / EPS, np.minimum(largest, np.abs(f.variation).max())))
        # Summing the terms takes a pass over K. In most rows, the least or the most that they can be decides.
        least, most = (
            np.maximum(np.abs(coef * K.diagonal), np.abs(f.variation)),
            K.sizes * (np.abs(coef) @ K.sizes),
        )
        excess = (upper.violations(1) - ERROR_MARGIN * upper.u_error) / self.tol
        in_doubt = (excess > part.sizes_in_rows(sizes(least))) & (
            excess <= len(upper.functions) * (part.sizes_in_rows(sizes(most)))
        )
        points = np.unique(part.A[np.flatnonzero(in_doubt)].indices).astype(np.intp)
        least[points] = term_sizes(part.tested, coef, points)
        return sizes(least)

    @cached_property
    def row_sizes(self) -> Vector:
        """What each row's violation is relative to."""
        form = self.upper.form
        pairs = zip(form.parts, self.value_sizes, strict=True)
        of_functions = sum((part.sizes_in_rows(sizes) for part, sizes in pairs), np.zeros(form.n_rows))
        if form.is_plain:  # A hard tube makes f follow far-out targets, which must not loosen the other rows.
            of_functions = np.minimum(of_functions, form.scale.length)
        return np.minimum(of_functions + self.rounding / self.tol, max(NEGLIGIBLE / self.tol, 1) * self._data)

    def relative(self, errors: float) -> Vector:
        """Each row's relative violation, if its residual is worse by so many roundings."""
        violations = self.upper.violations(errors)
        if not violations.any():
            return violations
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(violations == 0, 0.0, violations / self.row_sizes)

    @cached_property
    def holds(self) -> bool:
        return bool(np.isfinite(self.upper.r).all() and (self.relative(1) <= self.tol).all())


@dataclass(frozen=True, eq=False)
class Verdict:
    """The one result of which ``Solution``, ``Answer`` and their certificates are views."""

    point: Point
    feasibility: Feasibility
    lower: LowerBound

    @classmethod
    def of(cls, form: StandardForm, point: Point, tol: float) -> Verdict:
        """The answer's β is first moved to meet Bᵀβ = c.

        If that fails, the form's resting β gives the bound.
        """
        feasibility = Feasibility.of(form, point, tol)
        upper, lower = feasibility.upper, None
        if not _has_nothing_to_gain(feasibility):
            lower = LowerBound.of(upper, _feasible_multipliers(upper, point.beta))
        if lower is None or lower.excess is None:
            resting = form.resting_beta if form.c.any() else np.zeros(form.n_rows)
            if resting is not None:
                lower = LowerBound.of(upper, balanced(form.B, form.c, form.dual, resting))
        assert lower is not None
        verdict = cls(point, feasibility, lower)
        return verdict._refined() if verdict._hinges_on_rounding else verdict

    @property
    def upper(self) -> UpperBound:
        return self.feasibility.upper

    @property
    def form(self) -> StandardForm:
        return self.upper.form

    @property
    def tol(self) -> float:
        return self.feasibility.tol

    @cached_property
    def length(self) -> float:
        """The range of y, with the far-out targets only as far as this answer follows them."""
        return length_at(self.form, self.upper.r, self.upper.fitted, self.upper.u)

    @cached_property
    def measures(self) -> list[Measure]:
        """The first has the objective's own weights. Usually it is the only one."""
        upper, form, norms = self.upper, self.form, self.upper.norms
        if not form.scale.has_outliers:
            return measures(form, upper.r, upper.u, self.length, norms, upper.linear)
        norms -= sum(
            part.weight * f.norm_error / 2 for part, f in zip(form.parts, upper.functions, strict=True)
        )
        # What the gap allows to be gained is part of what a model can change, however far out it lies.
        return [
            Measure(shares, min(size + float(np.sum(shares * np.abs(self.lower.terms))), abs(upper.value)))
            for shares, size in measures(form, upper.r, upper.u, self.length, max(norms, 0.0), upper.linear)
        ]

    @property
    def scale(self) -> float:
        return self.measures[0].size

    def relative(self, common: float, by_row: Vector | float = 0.0) -> float:
        """A sum of the rows' amounts and a common one, by the measure that makes it largest."""
        worst = 0.0
        for measure in self.measures:
            amount, size = measure.total(by_row) + common, measure.size
            ratio = amount / size if size else math.copysign(math.inf, amount) if amount else 0.0
            worst = worst if abs(ratio) <= abs(worst) or math.isnan(worst) else ratio
        return worst

    @cached_property
    def relative_gap(self) -> float:
        """The relative gap, with no violation allowed to cancel another term."""
        return self.relative(self.lower.common, np.abs(self.lower.terms))

    @cached_property
    def rounding(self) -> float:
        """How much more relative gap rounding could hide."""
        return self.relative(self.lower.common_hidden, self.lower.hidden) + self._objective_error

    @cached_property
    def _objective_error(self) -> float:
        """The relative error of the objective itself, if that is large. It moves both bounds alike."""
        error, size = self.upper.rounding, abs(self.upper.value)
        return 0.0 if error <= max(self.tol, NEGLIGIBLE) * size else error / size if size else math.inf

    @cached_property
    def _curvature_charge(self) -> float:
        """What the bound must give up for the negative curvature that rounding has left in a K."""
        spare = (self.tol - self.relative_gap - self.rounding) * min(size for _, size in self.measures)
        return curvature_charge(self.upper, self.point.beta, spare)

    @property
    def common_gap(self) -> float:
        """The part of the gap that belongs to no row."""
        return self.lower.common + self._curvature_charge

    @property
    def gap(self) -> float:
        return float(self.lower.terms.sum()) + self.common_gap

    @property
    def worst_gap(self) -> float:
        """With its rounding, and with no violation allowed to cancel another term."""
        return float(np.abs(self.lower.terms).sum()) + self.common_gap + self.lower.rounding

    @cached_property
    def certified(self) -> bool:
        return self.feasibility.holds and math.isfinite(self.upper.value) and (self.is_near() or self.is_zero)

    def is_near(self, more: float = 0.0, by_row: Vector | float = 0.0) -> bool:
        """Whether the gap meets ``tol``, with its rounding and this much more."""
        added = self.relative(more + self._curvature_charge, by_row)
        return self.relative_gap + self.rounding + added <= self.tol

    @cached_property
    def is_zero(self) -> bool:
        """Whether the scale and the gap are both 0 within the rounding of the data.

        No gap is small beside an objective of 0, so this takes the place of the relative test.
        """
        upper, form = self.upper, self.form
        if _has_nothing_to_gain(self.feasibility):
            return True
        if not (form.has_linear_terms or form.constant):  # Nothing can cancel.
            return False
        # The terms that cancel are sized by the data on both sides, since either u or β may have run away.
        # A far-out target is not among them: what it adds is not in the scale, and cancels nothing.
        is_near = np.abs(upper.r) <= form.dual.epsilon + form.scale.length
        targets = ((self.lower.beta != 0) & is_near) * self.feasibility.targets
        linear = min(np.abs(form.c) @ largest_asked(form.B, targets), np.abs(self.lower.beta) @ targets)
        counted = form.scale.changeable(upper.r, self.length, upper.norms)[0].size
        terms = float(linear) + 2 * counted + self.cancelled
        return max(self.scale, self.worst_gap) <= ERROR_MARGIN * EPS * terms

    @property
    def cancelled(self) -> float:
        """EPS times this is the cost of rounding (9), where β cancels a function's linear terms."""
        return ERROR_MARGIN * EPS * self.form.linear_pull

    def check_kernel_rounding(self) -> None:
        """Raise ``ValueError`` if the rounding in a K has noticeably changed this answer."""
        if rounding := KernelRounding.of(self.form):
            rounding.check(self.point.beta, self.length)

    @property
    def _hinges_on_rounding(self) -> bool:
        if not any(f.refine for f in self.upper.functions) or not math.isfinite(self.upper.value):
            return False
        if self.feasibility.holds and self.relative_gap + self.rounding <= self.tol:
            return False
        is_near = self.relative_gap - self.rounding <= self.tol
        return is_near and bool((self.feasibility.relative(0) <= self.tol).all())

    def _refined(self) -> Verdict:
        """With the values whose rounding matters summed again, with compensation."""
        upper, form = self.upper, self.form
        matters = upper.violations(1) > 0
        for shares, _ in self.measures:
            hidden = shares * self.lower.hidden
            matters |= hidden * len(hidden) > 1e-3 * hidden.sum()
        functions = []
        for part, f in zip(form.parts, upper.functions, strict=True):
            in_norm: Index = np.flatnonzero(
                f.coef * bool(self._objective_error) if f.coef is not None else []
            )
            points = np.union1d(part.A[np.flatnonzero(matters)].indices, in_norm).astype(np.intp)
            functions.append(f.refine(points) if f.refine else f)
        upper = UpperBound(form, upper.u, functions)
        return Verdict(self.point, Feasibility(upper, self.tol), replace(self.lower, upper=upper))


def allowed_rounding(upper: UpperBound, data: Vector) -> Vector:
    """That of y and u in each residual, as far as it is negligible beside the ``data_sizes``."""
    return np.asarray(np.minimum(ERROR_MARGIN * upper.u_error, NEGLIGIBLE * data))


def _has_nothing_to_gain(feasibility: Feasibility) -> bool:
    """Whether no term of the objective can be below 0, and each is 0 within its own rounding."""
    upper = feasibility.upper

    def has_losses(distances: Vector) -> bool:
        return bool(upper.form.dual.losses(upper.r - np.clip(upper.r, -distances, distances)).any())

    if (
        not all(f.is_zero for f in upper.functions)
        or upper.form.resting_beta is None
        or (upper.form.c * upper.u).any()
    ):
        return False
    # The second test is the stricter, but takes far longer.
    return not (has_losses(ERROR_MARGIN * upper.u_error) or has_losses(feasibility.rounding))


def _feasible_multipliers(upper: UpperBound, beta: Vector) -> Balanced:
    """Any feasible β gives a bound, but one near the optimum gives a tighter one."""
    form, dual, r = upper.form, upper.form.dual, upper.r
    at_bound: Mask | bool = False
    if form.scale.has_far_targets:
        # An interior-point method leaves β just short of its bound, which a far-out target would magnify.
        bound = np.where(r > 0, dual.upper, dual.lower)
        is_near = np.abs(beta - bound) <= _AT_BOUND * np.minimum(dual.bounds, np.abs(beta).max())
        at_bound = is_near & ~dual.hard_rows & (np.abs(r) > dual.epsilon + form.scale.length)
        beta = np.where(at_bound, bound, beta)
    if form.is_plain and form.is_balanced:
        return summing_to_zero(dual, beta, at_bound, dual.slopes(beta, r))
    # No β moves so far that the dual's curvature alone would cost the whole objective.
    curvature, size = form.curvatures + dual.diagonal, upper.norms + abs(upper.linear) + upper.losses.sum()
    squares = np.divide(size, curvature, out=np.full(form.n_rows, np.inf), where=curvature > 0)
    return balanced(form.B, form.c, dual, beta, np.sqrt(squares))
