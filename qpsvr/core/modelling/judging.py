"""Take an answer from the standard form back to what the user wrote, and certify it there.

The bound comes from the standard form. The objective and the constraints are the user's own expressions, so a
fault in the translation shows as a gap or a violation.
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Vector

from ..certificate.form_gap import FormGap
from ..certificate.gap import ERROR_MARGIN
from ..certificate.report import (
    FORMULATION_CONDITIONS,
    NO_BOUND,
    UNKNOWN,
    ConstraintReport,
    FormulationCertificate,
    Residual,
)
from ..form.standard import Point, StandardForm, Weights
from .expressions import with_numbers
from .lowering import Lowering


def without_optimum(objective: float, tol: float) -> FormulationCertificate:
    unknown: dict[str, Any] = NO_BOUND | dict.fromkeys(FORMULATION_CONDITIONS, UNKNOWN)
    return FormulationCertificate(
        primal_objective=objective, scale=math.nan, tol=tol, certified=False, constraints=(), **unknown
    )


class Judged:
    """A point of ``form``, which differs from the lowering's own only in how K is computed."""

    def __init__(self, lowering: Lowering, form: StandardForm, point: Point, tol: float) -> None:
        self.lowering, self.tol, self.is_qp = lowering, tol, not lowering.terms.beyond_qp
        self.gap, self.has_bound = FormGap.of(form, lowering.sizes, point, tol)
        rows, unknowns, blocks = lowering.rows, lowering.unknowns, lowering.terms.blocks
        self.x = lowering.x_of(point.u, [f.variation for f in self.gap.functions])
        #: The value of each unknown, by its ``id``.
        self.numbers = unknowns.numbers(self.x) | {norm.id: 0.0 for norm in unknowns.norms}

        # The rest is about the rows before presolve.
        beta = self.gap.beta if self.has_bound and self.gap.beta.any() else point.beta
        self.beta = lowering.presolved.multipliers(lowering.tubes.multipliers(beta[: len(lowering.tubes.y)]))
        #: The likely rounding of each residual, and what a violation is judged against.
        self.errors = EPS * (np.abs(rows.y) + abs(rows.M) @ np.abs(self.x))
        self.lengths = lowering.units[1] * self.gap.growth
        self.is_own = np.array([block.is_own for block in blocks], dtype=bool)[rows.block]
        sources = np.array([block.source for block in blocks], dtype=np.intp)[rows.block]
        # The constraints' blocks come first, and in their order.
        ends = np.searchsorted(sources, np.arange(len(lowering.constraints) + 1))
        self.rows_of = [np.arange(start, stop) for start, stop in pairwise(ends)]
        self.multipliers = [self._by_entry(number, np.add, self.beta) for number in range(len(self.rows_of))]
        #: How far each entry of x is from being stationary, and that relative to its terms.
        self.slopes = np.zeros((2, len(self.x)))
        self._find_slopes(point)

    def _find_slopes(self, point: Point) -> None:
        """The Lagrangian's gradient: (10) for each variable, and (9) for each function."""
        lowering, gap, rows = self.lowering, self.gap, self.lowering.rows
        pull, terms = rows.M.T @ self.beta - rows.c, abs(rows.M).T @ np.abs(self.beta) + np.abs(rows.c)
        floor = np.abs(self.beta * lowering.units[1]).max(initial=0) / lowering.units[0]
        self.slopes[:] = np.abs(pull), np.abs(pull) / np.where(floor > 0, np.maximum(terms, floor), 1)
        evaluations = iter(gap.functions)
        for uses, part, function in zip(
            lowering.unknowns.uses, lowering.parts, gap.form.functions, strict=True
        ):
            if isinstance(function, Weights):
                w, v = point.u[function.columns], pull[uses.columns] @ function.Phi
                norm, distance = float(np.linalg.norm(w)), float(np.linalg.norm(part.weight * w - v))
                size = float(np.linalg.norm(terms[uses.columns] @ np.abs(function.Phi)))
            else:
                f = next(evaluations)
                norm, distance = math.sqrt(f.norm), part.weight * math.sqrt(f.mismatch)
                size = part.weight * norm
            self.slopes[:, uses.columns] = [[distance], [distance and distance / max(size, distance)]]
            self.numbers |= {
                each.id: norm for each in lowering.unknowns.norms if each.function is uses.function
            }

    def _by_entry(self, number: int, join: Any, of_rows: Vector) -> Any:
        """For each entry of a constraint, what its rows have together."""
        shape, rows = self.lowering.constraints[number].shape, self.rows_of[number]
        own, joined = rows[self.is_own[rows]], np.zeros(math.prod(shape))
        join.at(joined, self.lowering.entries[own], of_rows[own])
        return joined.reshape(shape, order="F")[()]

    def _report(self, number: int, scale: float) -> ConstraintReport:
        name, constraint, rows = (
            self.lowering.terms.sources[number],
            self.lowering.constraints[number],
            self.rows_of[number],
        )
        fixed = with_numbers(constraint, self.numbers)
        lengths: Any
        errors: Any
        if self.is_qp:
            lengths, errors = (
                self._by_entry(number, np.maximum, each) for each in (self.lengths, self.errors)
            )
            # It may be about far smaller numbers than the targets are, as when some weights add up to 1.
            if self.lowering.rows.y[rows].any():
                lengths = np.minimum(lengths, self.errors[rows].max() / EPS)
        else:  # A curved side has no rows to show its size, so its own value stands in.
            sides = zip(fixed.args, constraint.args, strict=True)
            curved = [
                float(np.nan_to_num(np.abs(side.value), posinf=0).max())
                for side, stated in sides
                if not stated.is_affine()
            ]
            lengths = max(curved, default=0) or self.lengths[rows].max(initial=0) or 1.0
            errors = float(self.errors[rows].max(initial=0))
        feasibility = Residual.worst(np.maximum(np.abs(fixed.residual) - 4 * errors, 0), lengths)
        if not self.is_qp:
            return ConstraintReport(name, UNKNOWN, feasibility, UNKNOWN)
        room = np.maximum(np.nan_to_num(np.abs(fixed.expr.value), posinf=0) - 4 * errors, 0)
        stationarity = self._stationarity(self.lowering.rows.M[rows].indices)
        return ConstraintReport(
            name, stationarity, feasibility, Residual.worst(room * self.multipliers[number], scale)
        )

    def _stationarity(self, columns: Index) -> Residual:
        if not len(columns):
            return Residual(0.0, 0.0)
        value, relative = self.slopes[:, columns[self.slopes[1, columns].argmax()]]
        return Residual(float(value), float(relative))

    def certificate(self) -> FormulationCertificate:
        lowering, gap = self.lowering, self.gap
        objective, scale = (
            float(np.sum(with_numbers(lowering.objective, self.numbers).value)),
            gap.measures[0].size,
        )
        reports = tuple(self._report(number, scale) for number in range(len(lowering.constraints)))
        worst = {
            name: max(
                (getattr(each, name) for each in reports),
                key=lambda each: each.relative,
                default=Residual(0.0, 0.0),
            )
            for name in FORMULATION_CONDITIONS
        }
        notes = tuple(note for part in lowering.parts for note in part.tested.notes)
        certificate = FormulationCertificate(
            primal_objective=objective,
            scale=abs(objective),
            tol=self.tol,
            certified=False,
            constraints=reports,
            notes=notes,
            **NO_BOUND,
            **worst,  # type: ignore[arg-type]
        )
        if not self.is_qp:
            cause = lowering.terms.beyond_qp[0]
            reason = f"there is no bound on the optimum, since this is not a QP: it has {cause}"
            return replace(certificate, stationarity=UNKNOWN, complementarity=UNKNOWN, notes=(*notes, reason))
        difference = self._beyond_the_form(objective, scale)
        total = gap.total + difference if self.has_bound else math.inf
        leak = Residual.worst(gap.dual.violations(gap.r), gap.lengths)
        feasibility = max(worst["feasibility"], replace(leak, row=None), key=lambda each: each.relative)
        is_feasible = max(feasibility.relative, gap.leak_at_worst) <= self.tol
        return replace(
            certificate,
            dual_objective=objective - total,
            feasibility=feasibility,
            gap=total,
            scale=scale,
            relative_gap=total / scale if self.has_bound else math.inf,
            rounding=gap.rounding,
            certified=bool(
                self.has_bound and is_feasible and gap.worst_case + abs(difference) / scale <= self.tol
            ),
            stationarity=self._stationarity(np.arange(len(self.x))),
        )

    def _beyond_the_form(self, objective: float, scale: float) -> float:
        """The stated objective less that of the standard form. It is 0 if rounding explains it."""
        rows, difference = self.lowering.rows, objective - self.gap.primal
        sizes = np.abs(self.x) + self.lowering.units[0]
        terms = abs(objective) + float(np.abs(rows.c) @ sizes) + abs(rows.constant)
        rounding = EPS * terms + np.abs(self.beta) @ self.errors + self.gap.rounding * min(scale, terms)
        return difference if abs(difference) > 2 * ERROR_MARGIN * rounding else 0.0
