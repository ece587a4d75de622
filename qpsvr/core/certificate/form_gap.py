"""The gap of an answer in the standard form.

For a β in the box with Bᵀβ = c, it is Σ ½λ_k‖f_k − Σ a_k φ‖² and the rows' terms, just as for (5).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Vector

from ..dual import Dual
from ..form.balance import balanced
from ..form.sizes import Sizes
from ..form.standard import Part, Point, StandardForm
from ..scales import AT_BOUND, FAR
from .evaluation import Evaluation, evaluate_expansion
from .gap import Gap
from .measures import Measure

#: Terms may cancel in the objective down to this share of their size, and the gap is still relative to it.
_CANCELLATION = 1e-4
_TINY = 1e-300


class FormGap(Gap):
    """``functions`` evaluates each ``Part`` at its own points."""

    dual: Dual

    def __init__(
        self,
        form: StandardForm,
        sizes: Sizes,
        u: Vector,
        beta: Vector,
        functions: Sequence[Evaluation],
        tol: float,
    ) -> None:
        self.form, self.sizes, self.tol = form, sizes, tol
        self.u, self.beta, self.functions = u, beta, functions
        pairs, self.dual = list(zip(form.parts, functions, strict=True)), form.dual

        def total(name: str) -> float:
            return float(sum(part.weight * getattr(f, name) for part, f in pairs))

        self.evaluation = Evaluation(
            sum((part.A @ f.variation for part, f in pairs), np.zeros(form.n_rows)),
            sum((abs(part.A) @ f.error for part, f in pairs), np.zeros(form.n_rows)),
            total("norm"),
            total("norm_error"),
            total("mismatch"),
            total("mismatch_error"),
            # What rounding leaves of Bᵀβ − c counts as far as the optimal u may lie from this one.
            other_error=float(np.abs(form.B.T @ beta - form.c) @ sizes.variables),
        )
        centred = form.y - form.B @ u
        self.r = centred - self.evaluation.variation
        self.r_error = self.evaluation.error + EPS / 2 * (np.abs(centred) + abs(form.B) @ np.abs(u))
        self.linear = float(form.c @ u + sum(part.c @ f.variation for part, f in pairs))
        self.primal = (
            form.constant + self.linear + self.evaluation.norm / 2 + float(form.dual.losses(self.r).sum())
        )
        self.terms = form.dual.row_gaps(beta, self.r)

    @classmethod
    def of(cls, form: StandardForm, sizes: Sizes, point: Point, tol: float) -> tuple[FormGap, bool]:
        """The gap, and whether it gives a bound. If no feasible β is near the given one, 0 is tried."""
        found = balanced(form.B, form.c, form.dual, _at_far_bounds(form, sizes, point), sizes.rows)
        beta = np.zeros(form.n_rows) if found is None else found
        functions = [_evaluate(part, coef, beta) for part, coef in zip(form.parts, point.coefs, strict=True)]
        gap = cls(form, sizes, point.u, beta, functions, tol)
        if np.isfinite(gap.primal) and (gap.hinges_on_rounding or gap.leak <= tol < gap.leak_at_worst):
            near_edge = form.dual.hard_rows & (gap.r_error > tol / 2 * gap.lengths)
            rows = np.flatnonzero(gap.sensitive | near_edge)
            functions = [
                _refined(part, f, rows, bool(gap.objective_error))
                for part, f in zip(form.parts, functions, strict=True)
            ]
            gap = cls(form, sizes, point.u, beta, functions, tol)
        return gap, found is not None or not form.c.any()

    @cached_property
    def growth(self) -> float:
        return self.sizes.growth(self.form, self.u, self.r)

    @cached_property
    def lengths(self) -> Vector:
        return self.sizes.lengths(self.form, self.u, self.r, [f.norm for f in self.functions])

    @property
    def leak(self) -> float:
        """The worst relative violation of a constraint."""
        return float((self.dual.violations(self.r) / self.lengths).max(initial=0))

    @property
    def leak_at_worst(self) -> float:
        worst = np.maximum(*(self.dual.violations(self.r + side * self.r_error) for side in (1, -1)))
        return float((worst / self.lengths).max(initial=0))

    @cached_property
    def measures(self) -> list[Measure]:
        size = objective_size(
            self.form, self.sizes, self.u, self.r, self.evaluation.norm, self.linear, self.tol
        )
        return [Measure(1.0, size)]


def objective_size(
    form: StandardForm, sizes: Sizes, u: Vector, r: Vector, norm: float, linear: float, tol: float
) -> float:
    """What the gap is relative to: the objective, as far as a model can change it.

    ``norm`` is Σλ‖f‖², and ``linear`` the linear terms. They may be large only because u is measured from 0.
    """
    changing = norm / 2 + sizes.counted_losses(form, u, r) + min(abs(linear), abs(linear + form.constant))
    whole = abs(form.constant + linear + norm / 2 + float(form.dual.losses(r).sum()))
    # An objective that is 0 except for rounding has no size. The gap may then be as large as that rounding.
    if changing <= (negligible := sizes.negligible(form, u)):
        # Without linear terms nothing is below 0, so exactly 0 is optimal whatever β says.
        return negligible / tol or (_TINY if form.has_linear_terms else np.inf)
    return min(max(whole, _CANCELLATION * changing), changing)


def _at_far_bounds(form: StandardForm, sizes: Sizes, point: Point) -> Vector:
    """A β that is just short of its bound would be magnified by a far-out target or limit."""
    outwards, beta = form.y - form.B @ point.u, point.beta
    bound = np.where(outwards > 0, form.dual.upper, form.dual.lower)
    size = np.where(bound == 0, np.abs(beta * sizes.rows).max(initial=0) / sizes.rows, np.abs(beta))
    return np.where(
        (np.abs(beta - bound) <= AT_BOUND * size) & (np.abs(outwards) > FAR * sizes.rows), bound, beta
    )


def _evaluate(part: Part, coef: Vector, beta: Vector) -> Evaluation:
    """A function with these coefficients, and how far it is from the one that β gives."""
    f, apart = evaluate_expansion(part.tested, coef), coef - part.coefficients(beta)
    mismatch, error = float(np.square(np.abs(apart) @ part.tested.operator.sizes)), 0.0
    if mismatch > EPS * f.norm:  # Otherwise this bound is enough, and saves a pass over K.
        difference = evaluate_expansion(part.tested, apart)
        if difference.norm_error > 1e4 * EPS * f.norm and difference.refine:
            difference = difference.refine(np.flatnonzero(apart))
        mismatch, error = difference.norm, difference.norm_error
    return f.changed(lambda each: replace(each, mismatch=mismatch, mismatch_error=error))


def _refined(part: Part, f: Evaluation, rows: Index, whole: bool) -> Evaluation:
    """With these rows' values computed more carefully and, if ``whole``, all that make up ‖f‖."""
    assert f.refine is not None
    assert f.coef is not None
    return f.refine(np.union1d(part.A[rows].indices, np.flatnonzero(f.coef * whole)).astype(np.intp))
