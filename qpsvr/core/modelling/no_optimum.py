"""Take a witness of the standard form back to what the user wrote, and check it there."""

from __future__ import annotations

import numpy as np

from qpsvr._numerics.arrays import EPS, Vector
from qpsvr._numerics.equilibration import equilibrated
from qpsvr._numerics.rank import DEPENDENT

from ..certificate.bounds import ERROR_MARGIN, NEGLIGIBLE
from ..certificate.verdict import Feasibility
from ..certificate.witnesses import DISAGREEMENT, Contradiction, Ray
from ..form.standard import StandardForm
from .lowering import Lowering
from .reading import Multipliers, Reading
from .translation_check import TranslationCheck
from .witness import InfeasibilityWitness

#: So far along a direction, a formulation's constants are lost in the rounding.
_FAR_AWAY = 2.0**200


def stated_contradiction(
    lowering: Lowering, form: StandardForm, witness: Contradiction
) -> InfeasibilityWitness | None:
    """``None`` unless the user's own constraints contradict each other under these multipliers."""
    found, rows = Multipliers(lowering, form, witness.delta, with_costs=False), lowering.rows
    # Once all the unknowns have cancelled, the rows' constants are left.
    check, margin, is_used = TranslationCheck(lowering), float(rows.y @ found.beta), found.beta != 0
    faults = [*check.of_multipliers(found, rows.y != 0), *check.of_rows(np.zeros(len(rows.c)), None, is_used)]
    # A constant that should be 0 may hold the rounding of the others. A limit that 0 meets may be any size.
    by_row = equilibrated(rows.M)[1]
    largest = np.abs(by_row * rows.y)[rows.is_hard & (rows.is_equality | (rows.y > 0))].max(initial=0)
    rounding = np.maximum(DISAGREEMENT * np.abs(rows.y), (rows.y != 0) * DEPENDENT * largest / by_row)
    if faults or not (margin > rounding @ found.sizes and rows.is_hard[is_used].all()):
        return None
    unit = max(float(np.abs(each).max(initial=0)) for each in found.of_constraints)
    named = zip(lowering.terms.sources, found.of_constraints, strict=False)
    multipliers = {name: each / unit for name, each in named}
    return InfeasibilityWitness(multipliers, margin / unit, tuple(lowering.constraints))


def stated_direction(lowering: Lowering, start: Reading, ray: Ray) -> Vector | None:
    """The direction of x, or ``None`` unless the user's own expressions bear the witness out."""
    if not all(each.has_clear_rank for each in lowering.terms.quadratics):
        return None
    form, tol = ray.start.upper.form, ray.start.tol

    def reading_at(length: float) -> Reading:
        point = ray.point._replace(u=ray.point.u + length * ray.direction)
        return Reading(lowering, Feasibility.of(form, point, tol))

    # The fall must dwarf the objective's terms, or it may be no more than the rounding of a quad_form allows.
    fall = start.objective.size / NEGLIGIBLE or -ray.slope
    far, further = reading_at(fall / -ray.slope), reading_at(_FAR_AWAY)
    highest = far.objective.value + ERROR_MARGIN * EPS * far.objective.size
    is_feasible = all(
        reading.violation(each).relative <= tol
        for reading in (start, further)
        for each in lowering.constraints
    )
    if not (is_feasible and highest <= start.objective.value - fall / 2):
        return None
    return (reading_at(2 * _FAR_AWAY).x - further.x) / _FAR_AWAY
