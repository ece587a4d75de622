"""Refuse by name what CVXPY calls convex, but a formulation cannot have or most likely does not mean."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations

import cvxpy as cp
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.elementwise.elementwise import Elementwise
from cvxpy.expressions.leaf import Leaf

from ..program import Expression
from .expressions import LINEAR_CONSTRAINTS, nodes


def check_contents(objective: Expression, constraints: Sequence[Expression]) -> None:
    """Raises ``ValueError``."""
    places = ["The objective", *(f"Constraint {number}" for number in range(len(constraints)))]
    for place, stated in zip(places, [objective, *constraints], strict=True):
        for node in nodes(stated.expr if isinstance(stated, LINEAR_CONSTRAINTS) else stated):
            if fault := _fault(node):
                raise ValueError(f"{place} {fault}")


def _fault(node: Expression) -> str:
    name = type(node).__module__.rpartition(".")[2]
    if isinstance(node, cp.Variable) and (node.attributes["boolean"] or node.attributes["integer"]):
        return f"is not convex, since {node.name()} is not a continuous real variable."
    if isinstance(node, cp.FiniteSet):
        return "is not convex, since it is a FiniteSet."
    if isinstance(node, Leaf) and node.is_complex():
        what = node.name() if isinstance(node, cp.Variable | cp.Parameter) else "a constant"
        return f"has {what}, which is complex. State the real and the imaginary parts separately."
    # These hold a problem of their own, whose variables are not among their arguments.
    if name in ("perspective", "suppfunc") or not isinstance(node, Atom | Leaf | cp.Constraint):
        return f"has {name}, which a Formulation cannot take. State it with variables and constraints."
    if rows := _squared_by_broadcasting(node):
        return (
            f"broadcasts the shapes ({rows}, 1) and ({rows},) to ({rows}, {rows}). If one of them is data "
            "such as y, give it the other's shape, as by y.ravel(). If every pair is meant, write v[None, :] "
            "for the vector."
        )
    return ""


def _squared_by_broadcasting(node: Expression) -> int:
    """n, if this combines a column and a vector of length n, of which one is data. Otherwise 0."""

    def is_vector(each: Expression) -> bool:
        return bool(each.ndim == 1 and each.size > 1 and each.variables())

    spread = [each.args[0] for each in node.args if isinstance(each, broadcast_to)]
    spread += node.args if isinstance(node, Elementwise) else []
    for column, vector in permutations(spread, 2):
        if (
            vector.ndim == 1
            and vector.size > 1
            and column.shape == (vector.size, 1)
            and (column.variables() or vector.variables())
        ):
            has_data = any(not each.variables() and each.shape == column.shape for each in nodes(column))
            # Whoever writes v[:, None] of an unknown vector means every pair.
            if (has_data or not vector.variables()) and not any(map(is_vector, nodes(column))):
                return int(column.size)
    return 0
