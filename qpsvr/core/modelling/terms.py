"""Take the atoms out of a formulation, so that only affine expressions are left.

Each atom of the objective is replaced by a new variable, whose coefficient is then the atom's weight. A
piecewise-linear atom is the largest of some affine pieces, so its variable is a slack above each of them.
A square or a Huber loss becomes rows that are charged for being above 0.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine import (
    add_expr,
    affine_atom,
    binary_operators,
    index,
    promote,
    transpose,
    unary_operators,
)
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero
from cvxpy.reductions import Dcp2Cone

from ..program import Expression
from .expressions import HUBER, LINEAR_CONSTRAINTS, PNORM, POWER, Call, distinct, is_linear, key, substituted
from .function import Norm
from .quadratic import Squares
from .sums import Sums

#: Affine atoms in which each entry of the result has one entry of each argument.
_ENTRYWISE = (
    *(add_expr.AddExpression, unary_operators.NegExpression, binary_operators.multiply),
    *(binary_operators.DivExpression, promote.Promote, broadcast_to, cp.reshape, transpose.transpose),
    *(index.index, index.special_index),
)
#: Those in which it has one entry of one argument.
_STACKING = Hstack, Vstack, Concatenate
_MOST_PIECES = 16


class Block(NamedTuple):
    """Rows that hold ``residual`` at or below 0, or at 0, or that charge for its excess."""

    residual: Expression
    #: The number of the constraint or the term that the rows come from.
    source: int
    #: Whether the rows are the entries of that constraint, so that their multipliers are its own.
    is_own: bool = False
    is_equality: bool = False
    #: A charge is weight·huber(r₊, knee), and the weight is the coefficient of this variable.
    weight: Expression | None = None
    knee: float = math.inf
    #: The constraint whose entries the rows are, if CVXPY's translation of an atom gave it.
    constraint: Expression | None = None


class Terms:
    def __init__(
        self, objective: Expression, constraints: Sequence[Expression], names: Sequence[str]
    ) -> None:
        self.blocks: list[Block] = []
        #: The names of the constraints, and then of the objective's terms.
        self.sources = list(names)
        #: The variables that were added for atoms, each with the expression that it stands for.
        self.meanings: list[tuple[Expression, Expression]] = []
        #: The variable that stands for each ‖f‖².
        self.norms: list[tuple[Expression, Norm]] = []
        #: What is linear only by CVXPY's own translation: by its ``id()`` each atom's variable, and the atom.
        self.translated: dict[int, tuple[Expression, Expression]] = {}
        #: The constraints on those variables.
        self.translation: list[Expression] = []
        #: The names of whatever keeps the formulation from being a QP.
        self.beyond_qp: list[str] = []
        #: Each ``quad_form``, as squares.
        self.quadratics: list[Squares] = []
        for source, constraint in enumerate(constraints):
            self._constrain(constraint, source, is_own=True)
        self.objective = self._linear(objective)
        #: Some long sums are variables too. The last blocks define them, in this order.
        self.sums = Sums(leaf for each in (objective, *constraints) for leaf in each.variables())
        self.objective = self.sums.replaced_in(self.objective)
        self.blocks = [each._replace(residual=self.sums.replaced_in(each.residual)) for each in self.blocks]
        for each in self.sums:
            self.blocks.append(Block(each.definition, len(self.sources), is_equality=True))
            self.sources.append(each.variable.name())

    def _constrain(self, constraint: Expression, source: int, is_own: bool) -> None:
        if 0 in constraint.shape:
            return
        added = None if is_own else constraint
        if isinstance(constraint, Equality | Zero):
            self.blocks.append(Block(constraint.expr, source, is_own, is_equality=True, constraint=added))
        elif isinstance(constraint, Inequality | NonPos | NonNeg):
            excess = -constraint.expr if isinstance(constraint, NonNeg) else constraint.expr
            pieces = self._pieces(excess, source)
            self.blocks += [Block(piece, source, is_own, constraint=added) for piece in pieces]
        else:
            self._give_up(f"the constraint {type(constraint).__name__}", constraint, source)

    def _linear(self, node: Expression) -> Expression:
        """The objective, with a variable in the place of each atom."""
        if is_linear(node):
            return node
        if isinstance(node, affine_atom.AffAtom):
            return node.copy([self._linear(argument) for argument in node.args])
        if 0 in node.args[0].shape:
            return cp.Constant(np.zeros(node.shape))
        if isinstance(node, cp.quad_over_lin) and isinstance(node.args[0], Norm):
            self.norms.append((weight := cp.Variable(), node.args[0]))
            return weight
        if isinstance(node, QuadForm) and is_linear(node.args[0]):
            self.quadratics.append(Squares.of(node))
            return self._linear(self.quadratics[-1].expression)
        if (rewritten := _as_sum(node)) is not None:
            return self._linear(rewritten)
        source = len(self.sources)
        self.sources.append(describe(node))
        if not _is_square(node) and not isinstance(node, HUBER):
            return self._slack(node, source)
        [argument], weight = node.args, cp.Variable(node.shape)
        if is_linear(argument):
            excesses = [argument, -argument]
        else:
            excesses = [self._slack(argument if argument.is_convex() else -argument, source)]
        knee = float(node.M.value) if isinstance(node, HUBER) else math.inf
        self.blocks += [Block(excess, source, weight=weight, knee=knee) for excess in excesses]
        return weight

    def _slack(self, node: Expression, source: int) -> Expression:
        """A variable above a convex expression, or below a concave one."""
        slack, sign = cp.Variable(node.shape, name=describe(node)), 1 if node.is_convex() else -1
        self.meanings.append((slack, node))
        self.blocks += [Block(sign * (piece - slack), source) for piece in self._pieces(node, source)]
        return slack

    def _pieces(self, node: Expression, source: int) -> list[Expression]:
        """Affine expressions, of which a convex one is the maximum and a concave one the minimum."""
        if is_linear(node):
            return [node]
        if isinstance(node, cp.abs):
            [inner] = node.args
            signs = (1, -1) if is_linear(inner) else (1,) if inner.is_convex() else (-1,)
            return [sign * piece for sign in signs for piece in self._pieces(inner, source)]
        if isinstance(node, cp.maximum | cp.minimum):
            pieces = [piece for argument in node.args for piece in self._pieces(argument, source)]
            return [piece if piece.shape == node.shape else piece + np.zeros(node.shape) for piece in pieces]
        if isinstance(node, _STACKING):  # An argument with fewer pieces repeats its last.
            own = [self._pieces(argument, source) for argument in node.args]
            return [
                node.copy([each[min(k, len(each) - 1)] for each in own]) for k in range(max(map(len, own)))
            ]
        if isinstance(node, _ENTRYWISE) and _count_pieces(node) <= _MOST_PIECES:
            choices = product(*(self._pieces(argument, source) for argument in node.args))
            return [node.copy(list(arguments)) for arguments in choices]
        return [self._translate(node, source)]

    def _translate(self, node: Expression, source: int) -> Expression:
        if id(node) in self.translated:
            return self.translated[id(node)][0]
        bound = cp.Variable(node.shape, name=describe(node))
        constraints = _by_cvxpy(node, bound)
        if all(isinstance(each, LINEAR_CONSTRAINTS) and is_linear(each.expr) for each in constraints):
            self.translated[id(node)] = bound, node
            self.translation += constraints
            for constraint in constraints:
                self._constrain(constraint, source, is_own=False)
        else:
            self._give_up(describe(node), node, source)
            self.meanings.append((bound, node))
        return bound

    def _give_up(self, name: str, node: Expression, source: int) -> None:
        """The affine parts still get rows, which show the sizes of the variables."""
        self.beyond_qp.append(name)
        self.blocks += [Block(part, source, is_equality=True) for part in _affine_parts(node)]


def _by_cvxpy(node: Expression, bound: Expression) -> list[Expression]:
    """The conic constraints that put a variable above a convex expression, or below a concave one.

    CVXPY tells variables apart by their ``id``, which an unpickled one may share with another. So it is given
    new ones.
    """
    own = distinct(node.variables())
    new = [cp.Variable(leaf.shape, nonneg=leaf.is_nonneg(), nonpos=leaf.is_nonpos()) for leaf in own]
    plain = substituted(node, dict(zip(map(key, own), new, strict=True)))
    holds = plain <= bound if node.is_convex() else plain >= bound
    constraints = Dcp2Cone().apply(cp.Problem(cp.Minimize(0), [holds]))[0].constraints
    return [substituted(each, dict(zip(map(key, new), own, strict=True))) for each in constraints]


def _is_square(node: Expression) -> bool:
    return isinstance(node, POWER) and _exponent(node) == 2


def _exponent(node: Expression) -> float:
    return float(getattr(node.p, "value", node.p))


def _as_sum(node: Expression) -> Expression | None:
    """The atom as a sum of squares or of absolute values, if it is one."""
    first = node.args[0]
    if isinstance(node, cp.norm1):
        return cp.sum(cp.abs(first), node.axis, node.keepdims)
    if isinstance(node, cp.quad_over_lin) and node.args[1].is_constant():
        return (
            cp.sum(cp.square(first), getattr(node, "axis", None), getattr(node, "keepdims", False))
            / node.args[1]
        )
    if _is_square(node) and isinstance(first, PNORM) and _exponent(first) == 2:
        return cp.sum(cp.square(first.args[0]), first.axis, first.keepdims)
    if isinstance(node, POWER) and _exponent(node) == 1:
        return first
    return None


def _count_pieces(node: Expression) -> int:
    if is_linear(node) or not isinstance(node, (*_ENTRYWISE, *_STACKING, cp.abs, cp.maximum, cp.minimum)):
        return 1
    counts = list(map(_count_pieces, node.args))
    if isinstance(node, _STACKING):
        return max(counts)
    return math.prod(counts) if isinstance(node, _ENTRYWISE) else max(sum(counts), 2)


def _affine_parts(node: Expression) -> Iterator[Expression]:
    for argument in node.args:
        if not is_linear(argument):
            yield from _affine_parts(argument)
        elif argument.variables() and not isinstance(argument, Norm):
            yield argument


def degree(node: Expression) -> int | None:
    """k with atom(s·x) = sᵏ·atom(x) for s > 0, if it is known. For the Huber loss the knee is scaled too."""
    if isinstance(node, (cp.abs, cp.maximum, cp.minimum, cp.max, cp.min, cp.norm1, cp.norm_inf, PNORM)):
        return 1
    return 2 if _is_square(node) or isinstance(node, HUBER | cp.quad_over_lin) else None


def with_scaled_arguments(node: Expression, arguments: list[Expression], size: float) -> Expression:
    """An atom of known ``degree``, whose own arguments are of size 1."""
    if isinstance(node, HUBER):
        return size**2 * cp.huber(arguments[0] / size, node.M.value / size)
    if isinstance(node, cp.quad_over_lin) and node.args[1].is_constant():
        return size**2 * node.copy([arguments[0] / size, arguments[1]])
    power = 2 if _is_square(node) else 1
    return size**power * node.copy([argument / size for argument in arguments])


def describe(node: Expression) -> str:
    """The atoms of an expression, without its numbers."""
    if is_linear(node):
        return node.name() if isinstance(node, cp.Variable | Call) else "…"
    inner = [describe(argument) for argument in node.args if argument.variables()]
    if isinstance(node, _ENTRYWISE) and (curved := [each for each in node.args if not is_linear(each)]):
        return describe(curved[0])
    if isinstance(node, cp.quad_over_lin) and node.args[1].is_constant():
        return f"{inner[0]}.squared_norm" if isinstance(node.args[0], Norm) else f"sum_squares({inner[0]})"
    name = type(node).__name__.removesuffix("Approx").removesuffix("Atom").removesuffix("Expression").lower()
    if isinstance(node, POWER | PNORM):
        name = "square" if _is_square(node) else name
        inner += [f"{_exponent(node):g}"] * (not _is_square(node))
    if isinstance(node, cp.maximum | cp.minimum) and len(inner) == 1:
        name = "pos" if name == "maximum" else "neg"
    return f"{name}({', '.join(inner)})"
