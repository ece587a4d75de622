"""The proof that comes with every answer, and how it prints. Both kinds are views of a ``Verdict``."""

from __future__ import annotations

import html
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..constraints import ShapeReport


class Region(IntEnum):
    """Where a point lies relative to the tube (17). Inside, β = 0. Outside, β is at its bound."""

    INSIDE = 0
    ON = 1
    OUTSIDE = 2


@dataclass(frozen=True)
class Residual:
    """How far one optimality condition is from holding, in its worst row.

    ``value`` is in the problem's units. ``relative`` is divided by the natural size of its terms, and so
    is unchanged when the problem is rescaled. ``row`` is ``None`` where the condition is not one per row.
    """

    value: float
    relative: float
    row: int | None = None

    @classmethod
    def worst(cls, amounts: Any, scale: Any) -> Residual:
        """``scale`` is one number, or one per amount. A matrix is counted column by column."""
        values = np.abs(amounts, dtype=np.float64)
        if not (values.size and values.any()):
            return cls(0.0, 0.0)
        sizes = np.where(scale > 0, scale, np.inf) if np.ndim(scale) else scale if scale > 0 else np.inf
        values, relative = values.ravel("F"), (values / sizes).ravel("F")
        row = int(relative.argmax())
        row = row if relative[row] else int(values.argmax())
        return cls(float(values[row]), float(relative[row]), row if values[row] > 0 else None)

    def or_worse(self, other: Residual) -> Residual:
        return self if other.relative <= self.relative else other

    def __float__(self) -> float:
        return self.value


UNKNOWN = Residual(math.nan, math.nan)
#: The figures of a certificate that has no dual bound.
NO_BOUND: dict[str, Any] = dict.fromkeys(("dual_objective", "gap", "relative_gap", "rounding"), math.nan)
ZERO_NOTE = "what a model can change, and the gap, are both 0 within the rounding of the data"

#: Each residual's attribute, its equation, and the condition that it measures.
CONDITIONS = {
    "stationarity": ("(9)", "w = Σβφ(x)"),
    "balance": ("(10)", "Σβ = 0"),
    "bounds": ("(14)", "0 ≤ α ≤ C"),
    "feasibility": ("(5)", "−ε − ξ∨ ≤ r ≤ ε + ξ∧, ξ ≥ 0"),
    "lower_complementarity": ("(15)", "α∨(ε + ξ∨ + r) = 0"),
    "upper_complementarity": ("(16)", "α∧(ε + ξ∧ − r) = 0"),
    "slack_complementarity": ("(11–12)", "(C − α)ξ = 0"),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bound(ABC):
    """How near optimal an answer is. It is the part that every certificate has."""

    primal_objective: float
    dual_objective: float
    #: primal − dual, summed row by row so that the two objectives need not cancel.
    gap: float
    #: The part of the primal that a model can change. It is all of it, unless some targets are far out.
    scale: float
    #: gap / scale, or the same ratio with the heavy rows' weights reduced, if that is worse.
    relative_gap: float
    #: How much more relative gap rounding could hide.
    rounding: float
    tol: float
    #: Whether the answer is feasible, and within ``tol`` of optimal even after allowing for rounding.
    certified: bool
    stationarity: Residual
    feasibility: Residual
    #: What the proof assumes or leaves out.
    notes: tuple[str, ...] = ()
    #: False where the loss's dual box was found not to belong to it.
    valid_dual: bool = True

    @property
    def shortfall(self) -> float:
        """About the least ``tol`` that the answer meets. Without a dual bound only feasibility counts."""
        return float(np.fmax(abs(self.relative_gap) + self.rounding, self.feasibility.relative))

    @property
    def is_feasible_and_bounded(self) -> bool:
        """Whether the answer shows that the problem has an optimum."""
        return self.feasibility.relative <= self.tol and math.isfinite(self.gap)

    @property
    def _is_of_a_part(self) -> bool:
        """Whether ``relative_gap`` is relative to much less than the objective."""
        size = abs(self.primal_objective) / 2
        return not size <= self.scale <= 4 * size or abs(self.gap) < abs(self.relative_gap) * size

    @property
    def verdict(self) -> str:
        """One sentence in plain words."""
        if self.certified and self.gap > self.tol * self.scale and not self.relative_gap:
            return f"Certified: the objective is optimal to within the rounding of the data, {self.gap:.2g}."
        if self.certified:
            size = "what a model can change" if self._is_of_a_part else "its size"
            return f"Certified: the objective is within {self.tol:g} of optimal, relative to {size}."
        if math.isinf(self.primal_objective):
            reason = "no answer meets the constraints" if self.primal_objective > 0 else "there is no minimum"
            return f"Not certified: {reason}."
        if not self.valid_dual:
            return "Not certified: the loss's dual_box is not the dual of its expression."
        if not self.feasibility.relative <= self.tol:
            return f"Not certified: a constraint is violated by {self.feasibility.value:.2g}."
        if math.isnan(self.dual_objective):
            return "Not certified: the answer is feasible, but no dual bound is known for this problem."
        if math.isinf(self.gap):
            return "Not certified: the answer is feasible, but no lower bound on the optimum was found."
        if self.scale == 0:
            return f"Not certified: no gap is small beside an objective of 0, and it may be {self.gap:.2g}."
        if self.relative_gap < -self.tol - self.rounding:
            return "Not certified: the dual objective exceeds the primal, so f breaks a constraint."
        if self.relative_gap > max(self.tol, 10 * self.rounding):
            if self._is_of_a_part:
                distance = f"above the optimum by {self.relative_gap:.2g} of what a model can change"
            elif self.relative_gap < 0.5:
                distance = f"{self.relative_gap:.2g} of itself above the optimum"
            elif self.dual_objective > 0:
                distance = f"{self.primal_objective / self.dual_objective:,.3g} times the optimum"
            else:
                distance = "any number of times the optimum"
            return f"Not certified to {self.tol:g}: the objective may be {distance}."
        if self.rounding < self.tol / 10:
            return f"Not certified to {self.tol:g}: the KKT conditions are not met that closely."
        return (
            f"Not certified to {self.tol:g}: the gap is {self.relative_gap:.2g}, and float64 rounding "
            f"could hide {self.rounding:.2g} more."
        )

    @property
    @abstractmethod
    def residuals(self) -> dict[str, Residual]: ...

    def to_dict(self) -> dict[str, Any]:
        """Plain values, for a row of a table or for JSON. Residuals are the relative ones."""
        names = "certified", "primal_objective", "dual_objective", "relative_gap", "rounding", "tol"
        figures = {name: getattr(self, name) for name in names}
        return figures | {name: residual.relative for name, residual in self.residuals.items()}

    @abstractmethod
    def _summary(self) -> list[tuple[str, str]]: ...

    @abstractmethod
    def _conditions(self) -> list[tuple[str, ...]]: ...

    def _repr_html_(self) -> str:
        def table(lines: list[Any]) -> str:
            rows = ("".join(f"<td>{html.escape(cell)}</td>" for cell in line) for line in lines)
            return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"

        return f"<p><b>{html.escape(self.verdict)}</b></p>{table(self._summary())}{table(self._conditions())}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Certificate(Bound):
    """The optimum lies between ``dual_objective`` (13) and ``primal_objective`` (5).

    ``certified`` requires that the answer is feasible, and that ``relative_gap`` plus ``rounding`` is at most
    ``tol``. The gap is relative to ``scale``: the primal objective, less what far-out targets add to it. If
    some rows have very large weights, the ratio is taken again with those reduced, and the worse one counts.
    ``residuals`` has the KKT conditions, and ``notes`` says what the proof assumes or leaves out.

    Where no dual bound is known, it and all that depends on it are NaN, and ``certified`` is false.
    """

    balance: Residual
    bounds: Residual
    lower_complementarity: Residual
    upper_complementarity: Residual
    slack_complementarity: Residual
    #: The largest change to an entry of β that made it feasible, for the dual bound.
    projection: float
    #: One ``Region`` per training row.
    regions: NDArray[np.int8]
    #: Every b that is optimal for this w.
    intercept_interval: tuple[float, float]
    #: The tube's half-width, where the problem leaves it to the solver.
    epsilon: float | None
    #: One report for each of the problem's shape constraints.
    shapes: tuple[ShapeReport, ...] = ()

    def without_bound(self, reason: str) -> Certificate:
        """What is left for a problem that the dual (14) does not state: the objective and feasibility."""
        blanks: dict[str, Any] = NO_BOUND | {name: UNKNOWN for name in CONDITIONS if name != "feasibility"}
        return replace(
            self,
            **blanks,
            certified=False,
            projection=0.0,
            intercept_interval=(math.nan, math.nan),
            notes=(*self.notes, f"there is no bound on the optimum, since {reason}"),
        )

    def with_bound_of(self, other: Bound, constant: float) -> Certificate:
        """For a problem that adds to (5): the other's verdict, whose objective lacks this constant."""
        bound = {field.name: getattr(other, field.name) for field in fields(Bound)}
        bound["primal_objective"] += constant
        bound["dual_objective"] += constant
        return replace(self.without_bound(""), **bound)

    def violated_by(self, value: float, scale: float) -> Certificate:
        """With one more constraint's violation counted under ``feasibility``."""
        residual = Residual(value, value / scale)
        worst = self.feasibility.or_worse(residual)
        return replace(self, feasibility=worst, certified=self.certified and residual.relative <= self.tol)

    @property
    def residuals(self) -> dict[str, Residual]:
        return {name: getattr(self, name) for name in CONDITIONS}

    @property
    def region_counts(self) -> dict[Region, int]:
        return {region: int(np.count_nonzero(self.regions == region)) for region in Region}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {
            region.name.lower(): count for region, count in self.region_counts.items()
        }

    def _summary(self) -> list[tuple[str, str]]:
        inside, on, outside = self.region_counts.values()
        lines = [("primal objective (5)", f"{self.primal_objective:.12g}")]
        if not math.isnan(self.dual_objective):
            lines += [
                ("dual objective (13)", f"{self.dual_objective:.12g}"),
                ("relative gap", f"{self.relative_gap:.1e} (rounding: {self.rounding:.1e})"),
                ("optimal b", "[{:.10g}, {:.10g}]".format(*self.intercept_interval)),
            ]
            if self.scale < abs(self.primal_objective) / 2:
                lines.append(("gap relative to", f"{self.scale:.6g}, which leaves out far-out targets"))
        lines.append(("points (17)", f"{inside} inside the tube, {on} on it, {outside} outside"))
        for shape in self.shapes:
            amounts = f"{shape.at_points:.1e} at its points, {shape.between_points:.1e} between them"
            lines.append(("shape violation", f"{shape.constraint}: {amounts}"))
        if self.epsilon is not None:
            lines.append(("ε found", f"{self.epsilon:.10g}"))
        if self.projection > 0:
            lines.append(("β moved by", f"{self.projection:.1e}, to be feasible"))
        return lines + [("note", note) for note in self.notes]

    def _conditions(self) -> list[tuple[str, ...]]:
        lines: list[tuple[str, ...]] = [("", "condition", "residual", "relative", "worst row")]
        for name, residual in self.residuals.items():
            if math.isnan(residual.value):
                continue
            row = "" if residual.row is None else str(residual.row)
            lines.append((*CONDITIONS[name], f"{residual.value:.1e}", f"{residual.relative:.1e}", row))
        return lines

    def __repr__(self) -> str:
        summary = [f"  {label:22}{text}" for label, text in self._summary()]
        conditions = ["  {:9}{:30}{:>9}{:>10}{:>11}".format(*line).rstrip() for line in self._conditions()]
        return "\n".join([self.verdict, *summary, "", *conditions])


@dataclass(frozen=True)
class ConstraintReport:
    """The KKT conditions of one constraint of a formulation, each in its worst entry."""

    name: str
    #: How far the Lagrangian's gradient is from 0, along the unknowns that occur in the constraint.
    stationarity: Residual
    #: How far the constraint is from holding.
    feasibility: Residual
    #: The multiplier times the room that the constraint has left.
    complementarity: Residual


#: The conditions that a formulation's certificate reports.
FORMULATION_CONDITIONS = "stationarity", "feasibility", "complementarity"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FormulationCertificate(Bound):
    """The optimum lies between ``dual_objective`` and ``primal_objective``, which is the stated objective.

    ``dual_objective`` is lowered by the rounding, which ``gap`` leaves out. Where constraints are violated as
    far as is allowed, the optimum is that of constraints which are loosened by so much.

    Each constraint is evaluated as it was written. It may be violated by the rounding of its own terms, and
    by ``tol`` times the size of its functions' values. Its relative ``feasibility`` is ``tol`` at that limit.

    The gap is relative to ``scale``, which is at most the size of the objective. It leaves out a constant,
    and what far-out targets add, as in a ``Certificate``. If ``scale`` and the gap are both 0 within the
    rounding of the data, ``relative_gap`` is 0, and ``notes`` says so.

    If the answer's multipliers give no lower bound, or the translation fails its check, the gap is infinite.
    Where no dual bound is known, it and all that depends on it are NaN, and ``certified`` is false.
    """

    complementarity: Residual
    #: The stated constraints in their order, and then the signs and bounds of the variables.
    constraints: tuple[ConstraintReport, ...]

    @property
    def residuals(self) -> dict[str, Residual]:
        return {name: getattr(self, name) for name in FORMULATION_CONDITIONS}

    def _summary(self) -> list[tuple[str, str]]:
        lines = [("objective", f"{self.primal_objective:.12g}")]
        if not math.isnan(self.dual_objective):
            lines += [
                ("dual objective", f"{self.dual_objective:.12g}"),
                ("relative gap", f"{self.relative_gap:.1e} (rounding: {self.rounding:.1e})"),
            ]
            if self._is_of_a_part:
                lines.append(("gap relative to", f"{self.scale:.6g}"))
        return lines + [("note", note) for note in self.notes]

    def _conditions(self) -> list[tuple[str, ...]]:
        whole = ConstraintReport("the whole formulation", **self.residuals)
        return [("relative residuals", *FORMULATION_CONDITIONS)] + [
            (each.name, *(f"{getattr(each, name).relative:.1e}" for name in FORMULATION_CONDITIONS))
            for each in (*self.constraints, whole)
        ]

    def __repr__(self) -> str:
        summary = [f"  {label:22}{text}" for label, text in self._summary()]
        conditions = ["  {:30}{:>13}{:>13}{:>17}".format(*line) for line in self._conditions()]
        return "\n".join([self.verdict, *summary, "", *conditions])
