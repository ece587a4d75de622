"""Questions about CVXPY expressions, and changes to them, that the other steps share."""

from __future__ import annotations

import uuid
from collections.abc import Hashable, Iterable, Iterator, Mapping

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.wraps import Wrap
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero

from ..program import Expression

#: ``cp.power`` and ``cp.pnorm`` are functions, which give a subclass unless they are told ``approx=False``.
POWER, PNORM = type(cp.power(1, 2, approx=False)), type(cp.pnorm([1, 1], 3, approx=False))
HUBER = type(cp.huber(1))
LINEAR_CONSTRAINTS = Equality, Zero, Inequality, NonPos, NonNeg


def is_linear(node: Expression) -> bool:
    """Whether it has only affine atoms. CVXPY's ``is_affine`` also holds for 0 times anything."""
    if 0 in node.shape:
        return True
    if not node.args or (isinstance(node, AffAtom) and all(map(is_linear, node.args))):
        return bool(node.is_affine())
    return not node.variables()


def key(leaf: Expression) -> Hashable:
    """Names a variable, parameter or constraint in every process.

    CVXPY's ``id`` counts within one process, so an unpickled leaf can share it with a new one. The mark that
    is added here travels with each pickled copy. A deep copy keeps it too, but gets a new ``id``.
    """
    if "qpsvr_mark" not in vars(leaf):
        leaf.qpsvr_mark = uuid.uuid4().int
    return leaf.qpsvr_mark, leaf.id


def distinct(leaves: Iterable[Expression]) -> list[Expression]:
    return list({key(leaf): leaf for leaf in leaves}.values())


def nodes(node: Expression) -> Iterator[Expression]:
    """It, and everything within it."""
    yield node
    for argument in node.args:
        yield from nodes(argument)


def substituted(node: Expression, meanings: Mapping[Hashable, Expression]) -> Expression:
    """An expression or a constraint with each leaf replaced that has a meaning under its ``key``."""
    if isinstance(node, cp.Expression) and 0 in node.shape:  # CVXPY's reductions stumble on empty atoms.
        return cp.Constant(np.zeros(node.shape))
    if not node.args:
        return node if isinstance(node, cp.Constant) else meanings.get(key(node), node)
    arguments = [substituted(argument, meanings) for argument in node.args]
    if isinstance(node, HUBER):  # Its knee is not among its args.
        return cp.huber(arguments[0], substituted(node.M, meanings))
    return arguments[0] if isinstance(node, Call) else node.copy(arguments)


class Call(Wrap):  # type: ignore[misc]
    """Stands for its argument, which is a kind of ``cp.Variable``.

    Python asks a subclass first, and so would turn ``t == f(X)`` around, and with it the multiplier's sign.
    """

    def name(self) -> str:
        return str(self.args[0].name())
