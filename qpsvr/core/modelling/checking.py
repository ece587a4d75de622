"""Certify an answer to what the user wrote.

The form's ``Verdict`` must hold. Then the objective and the constraints are evaluated as they were written,
and the translation is checked, since the lower bound comes from it.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Matrix

from ..certificate.bounds import ERROR_MARGIN, NEGLIGIBLE, UpperBound
from ..certificate.indefinite import INDEFINITE_ADVICE
from ..certificate.report import (
    FORMULATION_CONDITIONS,
    NO_BOUND,
    UNKNOWN,
    ZERO_NOTE,
    ConstraintReport,
    FormulationCertificate,
    Residual,
)
from ..certificate.verdict import Feasibility, Verdict
from ..form.standard import Weights
from .lowering import Lowering
from .reading import Multipliers, Reading
from .translation_check import DEPENDENT_ROWS, Fault, TranslationCheck


def without_optimum(objective: float, tol: float) -> FormulationCertificate:
    unknown: dict[str, Any] = NO_BOUND | dict.fromkeys(FORMULATION_CONDITIONS, UNKNOWN)
    return FormulationCertificate(
        primal_objective=objective, scale=math.nan, tol=tol, certified=False, constraints=(), **unknown
    )


class CheckedAnswer:
    """A verdict on a form that differs from the lowering's own only in how K is computed.

    This is all that can be said if the formulation is not a QP: its objective, and whether it is feasible.
    """

    def __init__(self, lowering: Lowering, feasibility: Feasibility) -> None:
        self.lowering, self.feasibility, self.tol = lowering, feasibility, feasibility.tol
        self.reading = Reading(lowering, feasibility)
        self.violations = [self.reading.violation(each) for each in lowering.constraints]
        #: Those of each constraint, which only a back end can supply here.
        self.multipliers: list[Any] = [np.zeros(each.shape)[()] for each in lowering.constraints]

    @classmethod
    def of(cls, lowering: Lowering, verdict: Verdict) -> CheckedAnswer:
        return (
            cls(lowering, verdict.feasibility) if lowering.terms.beyond_qp else CheckedQP(lowering, verdict)
        )

    @cached_property
    def worst_violation(self) -> Residual:
        """Among the stated constraints, and the rows of the form, whose rounding counts too."""
        relative, violations = self.feasibility.relative(1), self.feasibility.upper.violations()
        rows = [Residual(float(violations[row]), float(relative[row])) for row in _largest(relative)]
        return _worst([*self.violations, *rows])

    def certificate(self) -> FormulationCertificate:
        lowering, objective = self.lowering, self.reading.objective.value
        reports = (
            ConstraintReport(name, UNKNOWN, violation, UNKNOWN)
            for name, violation in zip(lowering.terms.sources, self.violations, strict=False)
        )
        notes = [note for part in self.feasibility.upper.form.parts for note in part.tested.notes]
        for cause in lowering.terms.beyond_qp[:1]:
            notes.append(f"there is no bound on the optimum, since this is not a QP: it has {cause}")
        return replace(
            without_optimum(objective, self.tol),
            scale=abs(objective),
            feasibility=self.worst_violation,
            constraints=tuple(reports),
            notes=tuple(notes),
        )

    def advice(self) -> str:
        """What to do about an answer that a solver could not improve."""
        if self.worst_violation.relative <= self.tol:
            return "Scale the data and the weights to sizes near 1, try another solver, or raise tol."
        relative = [each.relative for each in self.violations]
        is_named = max(relative, default=0) > self.tol
        name = self.lowering.terms.sources[int(np.argmax(relative))] if is_named else "the constraints"
        return f"It may be hard or impossible to meet {name}. Relax the constraints, or give them slacks."


class CheckedQP(CheckedAnswer):
    def __init__(self, lowering: Lowering, verdict: Verdict) -> None:
        super().__init__(lowering, verdict.feasibility)
        self.verdict, form, lower = verdict, verdict.upper.form, verdict.lower
        #: Those that give the lower bound. Where they are 0 for want of better, the solver's are reported.
        self._bounding = Multipliers(lowering, form, lower.beta, with_costs=True)
        is_own = verdict.certified or (lower.excess is not None and lower.beta.any())
        self._found = (
            self._bounding if is_own else Multipliers(lowering, form, verdict.point.beta, with_costs=True)
        )
        self.multipliers = self._found.of_constraints

    @cached_property
    def _is_zero(self) -> bool:
        """``Verdict.is_zero``, if the stated terms are large enough to explain the gap too.

        Presolve can turn an idle limit into huge terms that cancel, of which the user's objective has none.
        """
        verdict, reading = self.verdict, self.reading
        if not verdict.is_zero:
            return False
        sizes = reading.own_sizes(0.0) if verdict.upper.form.has_linear_terms else reading.sizes
        objective, size = (each.item() for each in reading.evaluator(sizes)(self.lowering.objective))
        terms = size + np.abs(self._bounding.beta) @ (abs(self.lowering.rows.M) @ sizes)
        rounding = 2 * ERROR_MARGIN * EPS * (terms + verdict.cancelled)
        error = max(verdict.worst_gap, abs(objective - verdict.upper.value))
        return bool(error <= rounding or self._left_without_residues() <= rounding)

    def _left_without_residues(self) -> float:
        """The stated terms and their gap, if each removed variable that is only rounding counts as 0.

        Such are the errors of an exact fit. The stated rows hold no norms, so it is ∞ with functions.
        """
        reading, verdict, found = self.reading, self.verdict, self._bounding
        if verdict.lower.excess is None or self.lowering.unknowns.uses:
            return math.inf
        x = np.where(np.abs(reading.x) <= ERROR_MARGIN * EPS * reading.sizes, 0.0, reading.x)
        stated = UpperBound(self.lowering.rows.as_form(), x, [])
        gap = np.abs(stated.form.dual.row_gaps(found.beta, stated.r)).sum() + np.abs(found.pull) @ np.abs(x)
        return max(float(gap), abs(stated.linear) + float(stated.losses.sum()))

    @cached_property
    def _difference(self) -> float:
        """The stated objective less that of the form. It is 0 if rounding explains it, and that is small."""
        upper, (objective, size) = self.verdict.upper, self.reading.objective
        rounding = min(2 * ERROR_MARGIN * (EPS * size + upper.rounding), NEGLIGIBLE * abs(objective))
        return 0.0 if abs(objective - upper.value) <= rounding else objective - upper.value

    @cached_property
    def _in_definitions(self) -> float:
        """What the equalities that presolve removed add to the gap, by their violation and their rounding."""
        rows, at, x = self.lowering.rows, self.lowering.presolved.definitions, self.reading.x
        M, y = rows.M[at], rows.y[at]
        errors = np.abs(y - M @ x) + EPS / 2 * (abs(M) @ np.abs(x))
        return float(np.abs(self._bounding.beta[at]) @ errors)

    @cached_property
    def fault(self) -> Fault | None:
        """Why the form's lower bound may not be the formulation's."""
        if not all(each.is_convex for each in self.lowering.terms.quadratics):
            return Fault("the matrix of a quad_form is not semidefinite", "Clip its negative eigenvalues.")
        verdict, reading, check = self.verdict, self.reading, TranslationCheck(self.lowering)
        if reading.has_run_away:
            return DEPENDENT_ROWS
        if verdict.lower.excess is None:
            return None
        allowed = 2 * verdict.worst_gap + self.tol * verdict.scale
        faults = chain(
            check.of_multipliers(self._bounding, ~self.lowering.rows.is_hard),
            check.of_gap(self._bounding, reading.x, reading.sizes, allowed),
            check.of_rows(reading.x, verdict.upper.form),
        )
        return next(faults, None)

    def certificate(self) -> FormulationCertificate:
        verdict, plain, difference = self.verdict, super().certificate(), self._difference
        gap, notes = math.inf if self.fault else verdict.gap + difference, plain.notes
        common = math.inf if self.fault else verdict.common_gap + difference
        relative = verdict.relative(common, verdict.lower.terms)
        rounding = verdict.rounding + verdict.relative(self._in_definitions)
        is_near = verdict.is_near(abs(difference) + self._in_definitions)
        if self.fault:
            notes += (f"there is no bound on the optimum, since {self.fault.cause}",)
        elif self._is_zero and not is_near:
            gap = verdict.worst_gap
            is_near, relative, rounding = True, 0.0, 0.0
            notes += (ZERO_NOTE,)
        reports = tuple(self._completed(number, each) for number, each in enumerate(plain.constraints))
        is_feasible = self.worst_violation.relative <= self.tol
        return replace(
            plain,
            dual_objective=plain.primal_objective - gap - verdict.lower.rounding - verdict.upper.rounding,
            gap=gap,
            scale=verdict.scale,
            relative_gap=relative,
            rounding=rounding,
            certified=verdict.certified and is_near and is_feasible and not self.fault,
            constraints=reports,
            stationarity=self._stationarity(np.arange(len(self.reading.x))),
            complementarity=_worst([each.complementarity for each in reports]),
            notes=notes,
        )

    def advice(self) -> str:
        verdict = self.verdict
        if self.fault:
            return f"{self.fault.cause[0].upper()}{self.fault.cause[1:]}. {self.fault.remedy}"
        if not self.worst_violation.relative <= self.tol:
            return super().advice()
        is_unbalanced = verdict.lower.excess is None or (
            self._found.beta.any() and not verdict.lower.beta.any()
        )
        if is_unbalanced and any(each.is_singular for each in self.lowering.terms.quadratics):
            return (
                "The matrix of a quad_form is singular in float64, so its rounding may decide the optimum. "
                "State a Gram matrix as a Function, or add a penalty."
            )
        if verdict.lower.excess is None:
            return (
                "The formulation may be unbounded, or some variables' columns nearly dependent. Add a bound "
                "or a penalty, or centre and scale those columns."
            )
        if is_unbalanced:
            return "Some variables' columns may be nearly dependent. Centre and scale them, or add a penalty."
        if verdict.common_gap > verdict.lower.common + self.tol * verdict.scale:
            return INDEFINITE_ADVICE
        if self.tol < ERROR_MARGIN**2 * EPS:
            return f"tol={self.tol:g} is finer than float64 resolves. Raise tol."
        if abs(verdict.upper.value) < NEGLIGIBLE * abs(self.lowering.rows.constant):
            return "The objective's constant cancels its other terms. Leave the constant out."
        if verdict.is_near() or 10 * verdict.rounding >= abs(verdict.relative(verdict.gap)):
            return (
                "The terms are so much larger than the objective that their rounding matters. Centre and "
                "scale the data, lower the largest weights, or raise tol."
            )
        return super().advice()

    def _completed(self, number: int, report: ConstraintReport) -> ConstraintReport:
        lowering, scale = self.lowering, self.verdict.scale
        value, size = self.reading.tolerant.excess(lowering.constraints[number])
        room = np.maximum(np.nan_to_num(np.abs(value), posinf=0) - EPS * size, 0)
        return replace(
            report,
            stationarity=self._stationarity(lowering.rows.M[lowering.rows_of[number]].indices),
            complementarity=Residual.worst(room * self.multipliers[number], scale),
        )

    @cached_property
    def _slopes(self) -> Matrix:
        """The Lagrangian's gradient, as it is and over its terms: (10) for a variable, (9) for a function."""
        lowering, upper, pull, terms = self.lowering, self.verdict.upper, self._found.pull, self._found.terms
        slopes, distances = (
            np.abs([pull, pull / np.where(terms > 0, terms, 1)]),
            iter(self.verdict.lower.apart),
        )
        for uses, part, function in zip(
            lowering.unknowns.uses, lowering.parts, upper.form.functions, strict=True
        ):
            if isinstance(function, Weights):
                v = pull[uses.columns] @ function.Phi
                distance = float(np.linalg.norm(part.weight * upper.u[function.columns] - v))
                size = float(np.linalg.norm(terms[uses.columns] @ np.abs(function.Phi)))
            else:
                distance = part.weight * math.sqrt(next(distances))
                size = part.weight * self.reading.norm(uses.function)
            slopes[:, uses.columns] = [[distance], [distance and distance / max(size, distance)]]
        return np.asarray(slopes)

    def _stationarity(self, columns: Index) -> Residual:
        worst = columns[_largest(self._slopes[1, columns])]
        return _worst([Residual(*self._slopes[:, column].tolist()) for column in worst])


def _largest(values: Any) -> list[int]:
    """Its position, unless there are none."""
    return [int(np.argmax(values))] if len(values) else []


def _worst(residuals: list[Residual]) -> Residual:
    return max(
        residuals, key=lambda each: np.nan_to_num(each.relative, nan=np.inf), default=Residual(0.0, 0.0)
    )
