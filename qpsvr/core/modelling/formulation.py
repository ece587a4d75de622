"""A kernel problem as a paper states it."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr._numerics.arrays import dense

from ..program import Expression
from .contents import check_contents
from .derived_dual import DerivedDual
from .expressions import distinct, key
from .function import Norm, Values
from .lowered import Lowered
from .terms import describe


class Formulation:
    """Minimise ``objective`` subject to ``constraints``, both written in CVXPY with any ``Function``.

    Raises ``ValueError`` unless it is convex by CVXPY's rules. A ``cp.Parameter`` is read at each solve. An
    infinite limit in an inequality constrains nothing.

    It also refuses complex numbers, and the atoms that hold a problem of their own, such as ``perspective``.
    Nor may data and unknowns of the shapes (n, 1) and (n,) be broadcast to a square, as a column y would be
    against ``f(X)``. To combine every pair, write the vector as ``v[None, :]``.

    ``CvxpyPrimal`` takes any formulation, but gives a gap only for a QP or LP. ``CvxpyDual`` and ``Hybrid``
    take any QP or LP that fits in their memory. ``SMO`` takes at most 500 variables, not counting these:

    - Simple slacks, with linear or squared costs. One must lie above a single expression or the two edges of
      a tube, or else occur in at most 32 rows and share none of them with another such variable.
    - Variables that have a squared cost of their own, or that an equality defines. With over 500 equalities
      and no ``Function``, such a variable must occur in only one of them, or only in those of two terms.
    """

    def __init__(self, objective: Any, constraints: Iterable[Expression] = ()) -> None:
        if isinstance(objective, cp.Maximize):
            raise ValueError(
                "A Formulation minimises. Give it minus the expression that you want to maximise."
            )
        objective = objective.expr if isinstance(objective, cp.Minimize) else objective
        objective = cp.Constant(objective) if isinstance(objective, Real) else objective
        if not isinstance(objective, cp.Expression) or not objective.is_scalar():
            found = f"has shape {objective.shape}" if hasattr(objective, "shape") else f"is {objective!r}"
            raise ValueError(
                f"The objective must be one number as a CVXPY expression, but {found}. Use cp.sum."
            )
        if not objective.is_convex():
            raise ValueError(f"The objective is not convex by CVXPY's rules, because of {_fault(objective)}.")
        constraints = tuple(constraints) if isinstance(constraints, Iterable) else (constraints,)
        for number, constraint in enumerate(constraints):
            if not isinstance(constraint, cp.Constraint):
                raise ValueError(
                    f"Constraint {number} must be a CVXPY constraint such as f(X) >= 0, not {constraint!r}."
                )
            if not constraint.is_dcp():
                faults = [describe(side) for side in constraint.args if not side.is_affine()]
                raise ValueError(
                    f"Constraint {number} is not convex by CVXPY's rules, because of {' and '.join(faults)}."
                )
        self._objective, self._constraints = objective, constraints
        check_contents(objective, constraints)
        stated = objective, *constraints
        self._variables = distinct(leaf for each in stated for leaf in each.variables())
        self._parameters = distinct(leaf for each in stated for leaf in each.parameters())
        for constraint in constraints:  # Every pickled copy must have the same.
            key(constraint)
        self._last: tuple[list[Any], Lowered] | None = None

    @property
    def objective(self) -> Expression:
        return self._objective

    @property
    def constraints(self) -> tuple[Expression, ...]:
        return self._constraints

    def dual(self) -> DerivedDual:
        """The dual, as a paper would print it. Raises ``ValueError`` unless the formulation is a QP."""
        return DerivedDual(self.lowered().with_dual("dual()").lowering)

    def lowered(self) -> Lowered:
        """The standard form, which is derived again only if a parameter has changed."""
        parameters = self._parameters
        if unset := [parameter.name() for parameter in parameters if parameter.value is None]:
            raise ValueError(f"The parameter {unset[0]} has no value.")
        values = [np.array(dense(parameter.value)) for parameter in parameters]
        if self._last is None or not all(map(np.array_equal, values, self._last[0])):
            self._last = (
                values,
                Lowered(self._objective, self._constraints, dict(zip(parameters, values, strict=True))),
            )
        return self._last[1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}

    def __repr__(self) -> str:
        leaves = self._variables
        functions = {leaf.function for leaf in leaves if isinstance(leaf, Values | Norm)}
        variables = sum(leaf.size for leaf in leaves if not isinstance(leaf, Values | Norm))
        counts = {
            "function": len(functions),
            "other variable": variables,
            "constraint": len(self._constraints),
        }
        listed = (f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
        return f"Formulation({', '.join(listed)})"


def _fault(node: Expression) -> str:
    """The innermost part that has no curvature, or else the first concave term."""
    for argument in node.args:
        if not argument.is_dcp():
            return _fault(argument)
    concave = [argument for argument in node.args if not argument.is_convex()]
    return describe(
        concave[0] if isinstance(node, cp.atoms.affine.add_expr.AddExpression) and concave else node
    )
