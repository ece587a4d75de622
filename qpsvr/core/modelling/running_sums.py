"""``cumsum`` without a triangular matrix: s = cumsum(x) is the variable that meets sᵢ − sᵢ₋₁ = xᵢ."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..form.standard import Sparse
from ..program import Expression


class RunningSum(NamedTuple):
    variable: Expression
    atom: Expression
    #: sᵢ − sᵢ₋₁ − xᵢ, and the matrix that takes each sᵢ to sᵢ₋₁. Both count column by column.
    definition: Expression
    shift: Sparse

    def written_out(self, coefficients: Sparse, most: float) -> Sparse | None:
        """The coefficients of x, given some rows' coefficients of s. ``None`` if there are over ``most``."""
        shift = self.shift
        while shift.nnz and coefficients.nnz <= most:  # Each round doubles the number of terms in a sum.
            coefficients, shift = coefficients + coefficients @ shift, shift @ shift
        return coefficients if coefficients.nnz <= most else None


class RunningSums:
    """Those that have been found, each after the ones within it."""

    def __init__(self) -> None:
        self._found: dict[int, RunningSum] = {}

    def __iter__(self) -> Iterator[RunningSum]:
        return iter(self._found.values())

    def replaced_in(self, node: Expression) -> Expression:
        if id(node) in self._found:
            return self._found[id(node)].variable
        arguments = [self.replaced_in(argument) for argument in node.args]
        if isinstance(node, cp.cumsum) and node.variables():
            self._found[id(node)] = _defined(node, arguments[0])
            return self._found[id(node)].variable
        is_same = all(new is old for new, old in zip(arguments, node.args, strict=True))
        return node if is_same else node.copy(arguments)


def _defined(atom: Expression, summed: Expression) -> RunningSum:
    s, size = cp.Variable(atom.shape, name="cumsum(…)"), atom.size
    places = np.moveaxis(np.arange(size).reshape(atom.shape or 1, order="F"), atom.axis or 0, 0)
    later, earlier = places[1:].ravel(), places[:-1].ravel()
    shift = sparse.csr_array((np.ones(len(later)), (later, earlier)), shape=(size, size))
    # Without an axis, the sum runs along the rows, as in NumPy.
    x = cp.vec(summed, order="C" if atom.axis is None else "F")
    return RunningSum(s, atom, (sparse.eye_array(size) - shift) @ cp.vec(s, order="F") - x, shift)
