"""Long sums that many rows share become variables, since each row would otherwise hold all their terms.

s = cumsum(x) is the variable that meets sᵢ − sᵢ₋₁ = xᵢ. The mean in v − mean(v) is one that equals it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.promote import Promote
from scipy import sparse

from ..form.standard import Sparse
from ..program import Expression
from .expressions import is_linear, key

#: A sum is long if it has more terms than this, and is shared if more rows than this have it.
FEW = 32


class Sum(NamedTuple):
    variable: Expression
    #: What it stands for, and the expression that is 0 if it does.
    stated: Expression
    definition: Expression
    #: For a ``cumsum``, the matrix that takes each sᵢ to sᵢ₋₁, column by column.
    shift: Sparse | None = None

    def written_out(self, coefficients: Sparse, most: float) -> Sparse | None:
        """The coefficients of x, given some rows' coefficients of s. ``None`` if there are over ``most``."""
        if (shift := self.shift) is None:
            return None
        while shift.nnz and coefficients.nnz <= most:  # Each round doubles the number of terms in a sum.
            coefficients, shift = coefficients + coefficients @ shift, shift @ shift
        return coefficients if coefficients.nnz <= most else None


class Sums:
    """Those that have been found, each after the ones within it. ``own`` are the user's unknowns."""

    def __init__(self, own: Iterable[Expression]) -> None:
        self._own, self._found = set(map(key, own)), dict[int, Sum]()

    def __iter__(self) -> Iterator[Sum]:
        return iter(self._found.values())

    def replaced_in(self, node: Expression, copies: int = 1) -> Expression:
        """``copies`` is how many times the node is broadcast."""
        if id(node) in self._found:
            return self._found[id(node)].variable
        is_spread = isinstance(node, Promote | broadcast_to)
        inner = node.size // max(node.args[0].size, 1) if is_spread else 1
        arguments = [self.replaced_in(argument, inner) for argument in node.args]
        is_same = all(new is old for new, old in zip(arguments, node.args, strict=True))
        replaced = node if is_same else node.copy(arguments)
        if isinstance(node, cp.cumsum) and node.variables():
            self._found[id(node)] = _running(node, arguments[0])
        elif copies > FEW and self._is_long(node):
            variable = cp.Variable(node.shape, name="a sum")
            self._found[id(node)] = Sum(variable, node, variable - replaced)
        return self._found[id(node)].variable if id(node) in self._found else replaced

    def _is_long(self, node: Expression) -> bool:
        leaves = node.variables()
        is_own = self._own.issuperset(map(key, leaves)) and is_linear(node)
        return bool(is_own and sum(leaf.size for leaf in leaves) > FEW * node.size)


def _running(atom: Expression, summed: Expression) -> Sum:
    s, size = cp.Variable(atom.shape, name="cumsum(…)"), atom.size
    places = np.moveaxis(np.arange(size).reshape(atom.shape or 1, order="F"), atom.axis or 0, 0)
    later, earlier = places[1:].ravel(), places[:-1].ravel()
    shift = sparse.csr_array((np.ones(len(later)), (later, earlier)), shape=(size, size))
    # Without an axis, the sum runs along the rows, as in NumPy.
    x = cp.vec(summed, order="C" if atom.axis is None else "F")
    return Sum(s, atom, (sparse.eye_array(size) - shift) @ cp.vec(s, order="F") - x, shift)
