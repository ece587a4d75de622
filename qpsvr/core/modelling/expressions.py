"""Questions about CVXPY expressions, and changes to them, that the other steps share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from scipy import sparse

from ..program import Expression

#: These are functions in some versions of CVXPY and classes in others.
POWER, HUBER, PNORM = (type(atom) for atom in (cp.square(1), cp.huber(1), cp.pnorm([1, 1], 3)))


def is_linear(node: Expression) -> bool:
    """Whether it has only affine atoms. CVXPY's ``is_affine`` also holds for 0 times anything."""
    if not node.args or (isinstance(node, AffAtom) and all(map(is_linear, node.args))):
        return bool(node.is_affine())
    return not node.variables()


def substituted(node: Expression, meanings: Mapping[int, Expression]) -> Expression:
    """An expression or a constraint with each leaf replaced that has a meaning under its ``id()``."""
    if not node.args:
        return meanings.get(id(node), node)
    arguments = [substituted(argument, meanings) for argument in node.args]
    if isinstance(node, HUBER):  # Its knee is not among its args.
        return cp.huber(arguments[0], substituted(node.M, meanings))
    if isinstance(node, cp.cumsum) and 0 < node.ndim <= 2:  # CVXPY would give it variables of its own.
        is_across = node.ndim == 2 and node.axis in (1, -1)
        summed = cp.vec(arguments[0], order="C") if node.axis is None else arguments[0]
        summed = summed.T if is_across else summed
        sums = sparse.csr_array(np.tri(summed.shape[0], dtype=bool), dtype=float) @ summed
        return sums.T if is_across else sums
    return node.copy(arguments)


def with_numbers(node: Expression, numbers: Mapping[int, Any]) -> Expression:
    """With numbers for those variables and parameters that have some under their ``id``."""
    leaves = [*node.variables(), *node.parameters()]
    return substituted(
        node, {id(leaf): cp.Constant(numbers[leaf.id]) for leaf in leaves if leaf.id in numbers}
    )
