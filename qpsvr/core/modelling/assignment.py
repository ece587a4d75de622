"""Values for all the unknowns of a formulation, from which any expression in them can be computed."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import cvxpy as cp

from ..models import Model
from ..program import Expression
from .evaluator import Evaluator
from .expressions import key, substituted
from .function import Function, Norm, Values, check_columns


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Assignment:
    #: Each function. It is ``None`` if only its norm occurs, which makes it 0.
    models: Mapping[Function, Model | None]
    #: The value of each variable, norm, call and parameter of the formulation, by its ``key``.
    numbers: Mapping[Hashable, Any]
    #: The variables, calls and norms as they were stated.
    variables: tuple[Expression, ...]

    def __deepcopy__(self, memo: object) -> Self:
        """It cannot change, and copies of its variables would be other variables."""
        return self

    def value(self, expression: Expression) -> Any:
        """The value of any expression in the formulation's unknowns. Its functions may be at new points.

        Raises ``ValueError`` if it has other unknowns.
        """
        if not isinstance(expression, cp.Expression):
            raise ValueError(f"value takes an expression such as f(X) + b, not {expression!r}.")
        numbers = dict(self.numbers)
        for leaf in expression.variables():
            if key(leaf) in numbers:
                continue
            if not (isinstance(leaf, Values) and leaf.function in self.models):
                name = leaf.function.name if isinstance(leaf, Values | Norm) else leaf.name()
                raise ValueError(f"{name} does not occur in the formulation, so it has no value.")
            calls = [each for each in self.variables if isinstance(each, Values)]
            check_columns(each for each in (*calls, leaf) if each.function == leaf.function)
            numbers[key(leaf)] = leaf.of(self.models[leaf.function])
        fixed = {}
        for parameter in expression.parameters():
            if (value := numbers.get(key(parameter), parameter.value)) is None:
                raise ValueError(f"The parameter {parameter.name()} has no value.")
            fixed[key(parameter)] = cp.Constant(value)
        value = Evaluator(numbers)(substituted(expression, fixed) if fixed else expression).value
        return value if value.ndim else float(value)


def position(constraint: Expression, stated: tuple[Expression, ...]) -> int:
    """Raises ``ValueError`` unless it is among these constraints."""
    if isinstance(constraint, cp.Constraint) and key(constraint) in (keys := [*map(key, stated)]):
        return keys.index(key(constraint))
    raise ValueError(
        "That constraint is not one of the formulation's. Pass the same object that it was given."
    )
