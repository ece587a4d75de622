"""What a solver returns for a ``Formulation``."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import cvxpy as cp
import numpy as np

from ..certificate.report import FormulationCertificate
from ..form.standard import Point
from ..models import Model
from ..outcome import Outcome
from ..program import Expression
from .expressions import with_numbers
from .function import Function, Norm, Values


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Answer(Outcome):
    """The functions and variables that a solver found, and their certificate.

    ``status``, ``message`` and ``objective`` are as in a ``Solution``. ``multipliers`` has those of each
    constraint in order, with CVXPY's signs. A solve also sets each variable's ``value`` and each constraint's
    ``dual_value``, as CVXPY does.
    """

    certificate: FormulationCertificate
    #: One array per stated constraint, with its shape.
    multipliers: tuple[Any, ...] = ()
    #: Each function. It is ``None`` if only its norm occurs, which makes it 0.
    models: Mapping[Function, Model | None]
    #: The value of each variable, norm, call and parameter of the formulation, by its ``id``.
    numbers: Mapping[int, Any]
    #: The variables and the constraints as they were stated.
    variables: tuple[Expression, ...] = ()
    constraints: tuple[Expression, ...] = ()
    #: The answer in the standard form, from which ``compare`` certifies it again.
    point: Point | None = None

    def value(self, expression: Expression) -> Any:
        """The value of any expression in the formulation's unknowns. Its functions may be at new points.

        Raises ``ValueError`` if it has other unknowns, or if the formulation is infeasible or unbounded.
        """
        self._require_optimum()
        if not isinstance(expression, cp.Expression):
            raise ValueError(f"value takes an expression such as f(X) + b, not {expression!r}.")
        numbers = {}
        for leaf in expression.variables():
            if leaf.id in self.numbers:
                continue
            if isinstance(leaf, Values) and leaf.function in self.models:
                numbers[leaf.id] = leaf.of(self.models[leaf.function])
            else:
                name = leaf.function.name if isinstance(leaf, Values | Norm) else leaf.name()
                raise ValueError(f"{name} does not occur in the formulation, so it has no value.")
        value = np.array(with_numbers(expression, {**self.numbers, **numbers}).value, dtype=np.float64)
        return value if value.ndim else float(value)

    def multiplier(self, constraint: Expression) -> Any:
        """The multipliers of one of the stated constraints."""
        self._require_optimum()
        for stated, multipliers in zip(self.constraints, self.multipliers, strict=True):
            if stated is constraint:
                return multipliers
        raise ValueError(
            "That constraint is not one of the formulation's. Pass the same object that it was given."
        )

    def published(self) -> Self:
        """Give each variable its ``value`` and each constraint its ``dual_value``, as CVXPY does."""
        for variable in self.variables:
            variable.save_value(None if self.status.has_no_optimum else np.array(self.numbers[variable.id]))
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
