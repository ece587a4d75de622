"""Take an answer from the standard form back to what the user wrote, and certify it there.

The bound comes from the standard form. The objective and the constraints are the user's own expressions, so a
fault in the translation shows as a gap or a violation.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Vector
from qpsvr._numerics.threads import using_threads

from ..certificate.form_gap import FormGap
from ..certificate.gap import ERROR_MARGIN
from ..certificate.report import FORMULATION_CONDITIONS, ConstraintReport, FormulationCertificate, Residual
from ..form.sizes import Sizes
from ..form.standard import Point, Weights
from ..outcome import CAUSES, Status
from ..program import Expression
from ..statement import Statement, UnsupportedError
from .answer import Answer
from .function import evaluated
from .lowering import Lowering

_UNKNOWN = Residual(math.nan, math.nan)
_NO_BOUND: dict[str, Any] = dict.fromkeys(("dual_objective", "gap", "relative_gap", "rounding"), math.nan)


class Lowered(Statement[Answer]):
    """A formulation with the present values of its parameters."""

    def __init__(
        self, objective: Expression, constraints: Sequence[Expression], parameters: Mapping[Any, Any]
    ) -> None:
        constants = {id(parameter): cp.Constant(value) for parameter, value in parameters.items()}
        self._stated, self._parameters = tuple(constraints), {p.id: value for p, value in parameters.items()}
        fixed = [each.tree_copy(constants) if constants else each for each in (objective, *constraints)]
        self.lowering = Lowering(fixed[0], fixed[1:])
        self.form = self.lowering.form
        self._variables = tuple(cp.Problem(cp.Minimize(objective), list(constraints)).variables())

    @cached_property
    def sizes(self) -> Sizes:
        return self.lowering.sizes

    @property
    def is_qp(self) -> bool:
        return not self.lowering.terms.beyond_qp

    def with_dual(self, solver: str) -> Lowered:
        """Raises ``ValueError`` unless the formulation is a QP."""
        if not self.is_qp:
            name = self.lowering.terms.beyond_qp[0]
            raise UnsupportedError(
                f"{solver} needs a quadratic program, and cannot take {name}. Use CvxpyPrimal."
            )
        return self

    def within_fast_class(self, solver: str) -> Lowered:
        """Raises ``ValueError`` at a term outside it."""
        if names := self.with_dual(solver).lowering.terms.beyond_fast_class:
            raise UnsupportedError(
                f"{solver} cannot take {names[0]}, which is outside the fast class. Use CvxpyPrimal."
            )
        return self

    def name_rows(self, rows: Index) -> str:
        lowering = self.lowering
        edges = lowering.tubes.edges[rows[rows < len(lowering.tubes.y)]]
        used = np.zeros(len(lowering.presolved.rows.y))
        used[edges] = used[lowering.tubes.lowers[np.isin(lowering.tubes.paired, rows)]] = 1
        blocks = np.append(
            lowering.presolved.rows.block[used > 0], lowering.presolved.rows.cost_block[used > 0]
        )
        sources = sorted({lowering.terms.blocks[block].source for block in np.unique(blocks[blocks >= 0])})
        return _listed([lowering.terms.sources[source] for source in sources])

    def name_variables(self, columns: Index) -> str:
        unknowns, left = self.lowering.unknowns, self.lowering.presolved.columns
        places = left[columns[columns < len(left)]]
        counts = {v.name(): int(np.isin(unknowns.places[v.id], places).sum()) for v in unknowns.variables}
        for uses, function in zip(unknowns.uses, self.form.functions, strict=True):
            if isinstance(function, Weights):
                counts[uses.function.name] = int(
                    ((columns >= function.columns.start) & (columns < function.columns.stop)).sum()
                )
        return _listed(
            [name for name in sorted(counts, key=counts.__getitem__, reverse=True) if counts[name]]
        )

    def without_optimum(self, status: Status, message: str, tol: float, solver: str) -> Answer:
        certificate = FormulationCertificate(
            primal_objective=math.inf if status is Status.INFEASIBLE else -math.inf,
            scale=math.nan,
            tol=tol,
            certified=False,
            constraints=(),
            **_NO_BOUND,
            **dict.fromkeys(FORMULATION_CONDITIONS, _UNKNOWN),  # type: ignore[arg-type]
        )
        return Answer(
            status=status,
            certificate=certificate,
            solver=solver,
            message=message,
            models={},
            numbers={},
            variables=self._variables,
            constraints=self._stated,
        )

    def answer(self, point: Point, tol: float, solver: str, otherwise: Status) -> Answer:
        with using_threads(), np.errstate(over="ignore", invalid="ignore"):
            judged = _Judged(self, point, tol)
            certificate = judged.certificate()
        if not math.isfinite(certificate.primal_objective) and self.is_qp:
            raise ValueError(
                "The objective overflows float64. Rescale the data and the weights to moderate sizes."
            )
        status, message = Status.OPTIMAL if certificate.certified else otherwise, ""
        if status is Status.FEASIBLE and not certificate.feasibility.relative <= tol:
            status = Status.INACCURATE
        if status is Status.FEASIBLE:
            message = certificate.verdict
        elif status is not Status.OPTIMAL:
            cause, remedy = CAUSES[status]
            message = f"{solver} {cause}. {certificate.verdict} {remedy}"
        unknowns = self.lowering.unknowns
        models = dict(zip((uses.function for uses in unknowns.uses), self.form.models(point), strict=True))
        return Answer(
            status=status,
            certificate=certificate,
            solver=solver,
            message=message,
            multipliers=tuple(judged.multipliers[: len(self._stated)]),
            models={norm.function: None for norm in unknowns.norms} | models,
            numbers=judged.numbers | self._parameters,
            variables=self._variables,
            constraints=self._stated,
            point=point,
        )


class _Judged:
    def __init__(self, lowered: Lowered, point: Point, tol: float) -> None:
        self.lowering = lowering = lowered.lowering
        self.is_qp, self.tol, form, rows = lowered.is_qp, tol, lowered.form, lowering.rows
        self.gap, self.has_bound = gap, _ = FormGap.of(form, lowered.sizes, point, tol)
        self.x = lowering.x_of(point.u, [f.variation for f in gap.functions])
        self.numbers = lowering.unknowns.numbers(self.x) | {norm.id: 0.0 for norm in lowering.unknowns.norms}
        #: How far each entry of x is from being stationary, and that relative to its terms.
        self.slopes = np.zeros((2, len(self.x)))
        beta = gap.beta if self.has_bound and gap.beta.any() else point.beta
        self.beta = lowering.presolved.multipliers(lowering.tubes.multipliers(beta[: len(lowering.tubes.y)]))
        self._find_slopes(point)
        #: The likely rounding of each row's residual.
        self.errors = EPS * (np.abs(rows.y) + abs(rows.M) @ np.abs(self.x))
        self.sources = np.array([block.source for block in lowering.terms.blocks], dtype=np.intp)[rows.block]
        self.is_own = np.array([block.is_own for block in lowering.terms.blocks], dtype=bool)[rows.block]
        self.multipliers = [
            self._by_entry(number, np.add, self.beta) for number in range(len(lowering.constraints))
        ]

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
        constraint, own = self.lowering.constraints[number], self.is_own & (self.sources == number)
        joined = np.zeros(math.prod(constraint.shape))
        join.at(joined, self.lowering.entries[own], of_rows[own])
        return joined.reshape(constraint.shape, order="F")[()]

    def _report(self, number: int, scale: float) -> ConstraintReport:
        lowering, name = self.lowering, self.lowering.terms.sources[number]
        constraint, lengths = lowering.constraints[number], lowering.units[1] * self.gap.growth
        fixed = constraint.tree_copy({id(v): cp.Constant(self.numbers[v.id]) for v in constraint.variables()})
        violations, of_source = np.abs(fixed.residual), self.sources == number
        if not (self.is_own & of_source).any() or not self.is_qp:
            sides = (
                np.abs(side.value)
                for side, stated in zip(fixed.args, constraint.args, strict=True)
                if not stated.is_affine() or not of_source.any()
            )
            size = max((float(side[np.isfinite(side)].max(initial=0)) for side in sides), default=0.0)
            length, errors = (
                size or float(lengths[of_source].max(initial=0)) or 1.0,
                self.errors[of_source].max(initial=0),
            )
        else:
            length, errors = (self._by_entry(number, np.maximum, each) for each in (lengths, self.errors))
        feasibility = _worst(np.maximum(violations - 4 * errors, 0), length)
        if not self.is_qp:
            return ConstraintReport(name, _UNKNOWN, feasibility, _UNKNOWN)
        room = np.maximum(np.abs(np.nan_to_num(fixed.expr.value, posinf=0, neginf=0)) - 4 * errors, 0)
        columns = np.unique(lowering.rows.M[of_source].indices)
        return ConstraintReport(
            name, self._stationarity(columns), feasibility, _worst(room * self.multipliers[number], scale)
        )

    def _stationarity(self, columns: Index) -> Residual:
        if not len(columns):
            return Residual(0.0, 0.0)
        value, relative = self.slopes[:, columns[self.slopes[1, columns].argmax()]]
        return Residual(float(value), float(relative))

    def certificate(self) -> FormulationCertificate:
        lowering, gap, rows = self.lowering, self.gap, self.lowering.rows
        objective, scale = float(np.sum(evaluated(lowering.objective, self.numbers))), gap.measures[0].size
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
            **_NO_BOUND,
            **worst,  # type: ignore[arg-type]
        )
        if not self.is_qp:
            cause = lowering.terms.beyond_qp[0]
            reason = f"there is no bound on the optimum, since this is not a QP: it has {cause}"
            return replace(
                certificate, stationarity=_UNKNOWN, complementarity=_UNKNOWN, notes=(*notes, reason)
            )
        # The stated objective is that of the standard form, but for rounding.
        terms = abs(objective) + np.abs(rows.c) @ np.abs(self.x) + abs(rows.constant)
        rounding = (
            2
            * ERROR_MARGIN
            * (EPS * terms + np.abs(self.beta) @ self.errors + gap.rounding * min(scale, terms))
        )
        difference = (objective - gap.primal) * (abs(objective - gap.primal) > rounding)
        total = gap.total + difference if self.has_bound else math.inf
        is_feasible = max(worst["feasibility"].relative, gap.leak_at_worst) <= self.tol
        return replace(
            certificate,
            dual_objective=objective - total,
            gap=total,
            scale=scale,
            relative_gap=total / scale if self.has_bound else math.inf,
            rounding=gap.rounding,
            certified=bool(
                self.has_bound and is_feasible and gap.worst_case + abs(difference) / scale <= self.tol
            ),
            stationarity=self._stationarity(np.arange(len(self.x))),
        )


def _worst(amounts: Any, scale: Any) -> Residual:
    values = np.abs(np.ravel(amounts, "F"))
    sizes = np.ravel(np.broadcast_to(scale, np.shape(amounts)), "F")
    relative = np.divide(values, sizes, out=0.0 * values, where=sizes > 0)
    entry = int(np.argmax(relative))
    return Residual(float(values[entry]), float(relative[entry]), entry if values[entry] > 0 else None)


def _listed(names: list[str]) -> str:
    names = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
