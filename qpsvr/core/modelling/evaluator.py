"""The values of the user's own expressions, by CVXPY's formulas, each with the size of its terms.

An entry's rounding is about EPS times that size. Nothing here depends on the translation.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.constraints import Equality, NonNeg, Zero

from qpsvr._numerics.arrays import EPS, dense, is_sparse

from ..certificate.bounds import ERROR_MARGIN
from ..program import Expression
from .expressions import LINEAR_CONSTRAINTS, key


class Sized(NamedTuple):
    value: Any
    #: ``None`` for a constant.
    size: Any = None


class Evaluator:
    """Given the value of each unknown by its ``key``, and its size if rounding is of interest."""

    def __init__(self, values: Mapping[Hashable, Any], sizes: Mapping[Hashable, Any] | None = None) -> None:
        self._values, self._sizes = values, sizes or {}
        self._known: dict[int, tuple[Expression, Sized]] = {}

    def __call__(self, node: Expression) -> Sized:
        """As two dense arrays with the expression's shape."""
        with np.errstate(all="ignore"):
            found = self._of(node)
        value, size = (dense(each).astype(np.float64) for each in (found.value, _size(found)))
        return Sized(value.reshape(node.shape), size.reshape(node.shape))

    def excess(self, constraint: Expression) -> Sized:
        """What a linear kind of constraint holds at or below 0, or at 0."""
        value, size = self(constraint.expr)
        return Sized(-value if isinstance(constraint, NonNeg) else value, size)

    def violation(self, constraint: Expression) -> Sized:
        if isinstance(constraint, LINEAR_CONSTRAINTS):
            value, size = self.excess(constraint)
            return Sized(np.abs(value) if is_equality(constraint) else np.maximum(value, 0), size)
        sides = [self(side) for side in constraint.args]
        fixed = constraint.copy([cp.Constant(side.value) for side in sides])
        return Sized(np.abs(fixed.residual), max(side.size.max(initial=0) for side in sides))

    def _of(self, node: Expression) -> Sized:
        if id(node) not in self._known:
            self._known[id(node)] = node, self._computed(node)  # Holding the node keeps its id in use.
        return self._known[id(node)][1]

    def _computed(self, node: Expression) -> Sized:
        if 0 in node.shape:
            return Sized(np.zeros(node.shape))
        if isinstance(node, cp.Variable):
            return Sized(self._values[key(node)], self._sizes.get(key(node)))
        if not node.args:
            return Sized(node.value)
        arguments = [self._of(argument) for argument in node.args]
        value = _applied(node, [each.value for each in arguments])
        if all(each.size is None for each in arguments):
            return Sized(value)
        if isinstance(node, AffAtom | QuadForm):  # Sums of products, whose terms may cancel.
            return Sized(value, abs(_applied(node, [_size(each) for each in arguments])))
        # Any other atom is tried with its arguments moved by their rounding: up, down, and away from 0.
        step, change = ERROR_MARGIN * EPS, np.zeros(np.shape(value))
        for way in np.ones_like, lambda v: -np.ones_like(v), np.sign:
            moved = [v if size is None else v + step * size * way(v) for v, size in map(_dense, arguments)]
            change = np.fmax(change, np.abs(_applied(node, moved) - value))
        return Sized(value, _size(Sized(value)) + np.nan_to_num(change, posinf=0) / step)


def is_equality(constraint: Expression) -> bool:
    return isinstance(constraint, Equality | Zero)


def _applied(atom: Expression, arguments: list[Any]) -> Any:
    """With the atom's own shape, which CVXPY does not always give."""
    value = atom.numeric(arguments)
    return value if is_sparse(value) else np.reshape(value, atom.shape)


def _size(found: Sized) -> Any:
    """An infinite limit has no rounding."""
    if found.size is not None:
        return found.size
    size = abs(found.value)
    return np.where(size < np.inf, size, 0.0) if isinstance(size, np.ndarray | float) else size


def _dense(found: Sized) -> Sized:
    return found if found.size is None else Sized(dense(found.value), dense(found.size))
