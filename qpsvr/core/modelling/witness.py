"""Why a formulation has no optimum, in the user's own terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..program import Expression
from .assignment import Assignment, position
from .function import Norm, Values


@dataclass(frozen=True, eq=False, repr=False)
class InfeasibilityWitness:
    """Multipliers under which the constraints add up to a contradiction.

    Write each constraint as g ≤ 0 or g = 0. For ``a <= b`` and ``a == b`` that is g = a − b, which is the
    constraint's ``expr``. The multipliers of an inequality are not negative, so any answer that met the
    constraints would have Σ multiplier·g ≤ 0. But that sum is at least ``margin``, whatever the unknowns are.

    ``multipliers`` has the stated constraints by their names, and then the signs and bounds of the variables.
    """

    multipliers: Mapping[str, Any]
    margin: float
    #: The constraints that the multipliers belong to, in the same order.
    constraints: tuple[Expression, ...]

    def multiplier(self, constraint: Expression) -> Any:
        """Those of one of the stated constraints."""
        return list(self.multipliers.values())[position(constraint, self.constraints)]

    def __repr__(self) -> str:
        lines = [f"With these multipliers, the constraints add up to {self.margin:.6g} ≤ 0:"]
        return "\n".join(
            lines + [_line(name, each) for name, each in self.multipliers.items() if np.any(each)]
        )


@dataclass(frozen=True, eq=False, repr=False)
class UnboundednessWitness:
    """A feasible point, and a direction along which it stays feasible while the objective falls for ever.

    ``point.value(x) + t * direction.value(x)`` meets the constraints for every t ≥ 0. The objective there is
    at most its value at the point plus t times ``slope``, which is below 0. Both take any variable or f(X).
    """

    point: Assignment
    direction: Assignment
    slope: float

    def __repr__(self) -> str:
        lines = [
            f"From a feasible point, the objective falls by {-self.slope:.6g} per unit of this direction:"
        ]
        for leaf in self.direction.variables:
            if not isinstance(leaf, Norm) and np.any(change := self.direction.value(leaf)):
                lines.append(_line(leaf.function.name if isinstance(leaf, Values) else leaf.name(), change))
        return "\n".join(lines)


def _line(name: str, values: Any) -> str:
    """The largest entries, with their places."""
    if not np.ndim(values):
        return f"  {name}: {values:.6g}"
    places = np.argwhere(values)
    shown = sorted(places.tolist(), key=lambda place: -abs(values[tuple(place)]))[:5]
    entries = [f"{values[tuple(place)]:.6g} at {place}" for place in sorted(shown)]
    return f"  {name}: {', '.join(entries)}" + f", and {len(places) - 5:,} more" * (len(places) > 5)
