"""What a solver returns for a ``Formulation``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..certificate.report import FormulationCertificate
from ..form.standard import Point
from ..outcome import Outcome
from ..program import Expression
from .assignment import Assignment, position
from .expressions import key
from .witness import InfeasibilityWitness, UnboundednessWitness


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Answer(Outcome, Assignment):
    """The functions and variables that a solver found, and their certificate.

    ``status``, ``message`` and ``objective`` are as in a ``Solution``. ``multipliers`` has those of each
    constraint in order, with CVXPY's signs. A solve also sets each variable's ``value`` and each constraint's
    ``dual_value``, as CVXPY does. If the status is infeasible or unbounded, ``witness`` shows why.
    """

    certificate: FormulationCertificate
    #: One array per stated constraint, with its shape.
    multipliers: tuple[Any, ...] = ()
    #: The constraints as they were stated.
    constraints: tuple[Expression, ...] = ()
    #: The answer in the standard form, from which ``compare`` certifies it again.
    point: Point | None = None
    witness: InfeasibilityWitness | UnboundednessWitness | None = None

    def value(self, expression: Expression) -> Any:
        """The value of any expression in the formulation's unknowns. Its functions may be at new points.

        Raises ``ValueError`` if it has other unknowns, or if the formulation is infeasible or unbounded.
        """
        self._require_optimum()
        return super().value(expression)

    def multiplier(self, constraint: Expression) -> Any:
        """The multipliers of one of the stated constraints."""
        self._require_optimum()
        return self.multipliers[position(constraint, self.constraints)]

    def published(self) -> Self:
        """Give each variable its ``value`` and each constraint its ``dual_value``, as CVXPY does."""
        for variable in self.variables:
            variable.save_value(None if self.status.has_no_optimum else np.array(self.numbers[key(variable)]))
        for number, constraint in enumerate(self.constraints):
            found = self.multipliers[number] if self.multipliers else None
            for variable, value in zip(
                constraint.dual_variables, found if isinstance(found, list) else [found], strict=False
            ):
                variable.save_value(None if value is None else np.array(value))
        return self

    def _require_optimum(self) -> None:
        if self.status.has_no_optimum:
            raise ValueError(f"There is no answer to take values from. {self.message}")

    def _heading(self) -> str:
        return f"Answer({self.status})"

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *([] if self.witness is None else [repr(self.witness)])])
