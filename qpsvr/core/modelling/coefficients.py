"""Number the unknowns of a formulation, and have CVXPY give the coefficients of its affine expressions."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.unary_operators import NegExpression
from scipy import sparse

from qpsvr._numerics.arrays import Index, Points, Vector

from ..form.standard import Sparse
from ..kernels import Kernel, Precomputed
from ..kernels.derivatives import Differentiated, Functionals
from ..kernels.items import distinct_rows, joined
from ..program import Expression
from .expressions import distinct, key, substituted
from .function import Function, Norm, Values, check_columns

#: A coefficient below this share of its row may be rounding. Multiplying by the second changes that.
_SUSPECT, _OTHER_UNIT = 1e-13, 0.7310585786300049


@dataclass(frozen=True, eq=False)
class Uses:
    """The distinct values and derivatives of one function that a formulation has."""

    function: Function
    kernel: Kernel
    points: Points
    #: Their place in x.
    columns: slice
    #: The calls of the function, and the call in which each point first occurs.
    calls: list[Values]
    first_call: Index


class Unknowns:
    """x: the values of each function in turn, and then the variables, each flattened column by column."""

    def __init__(self, stated: Sequence[Expression], expressions: Sequence[Expression]) -> None:
        """The user's own variables come before the others that the expressions have."""
        added = sorted((leaf for each in expressions for leaf in each.variables()), key=attrgetter("id"))
        leaves = distinct([*sorted(stated, key=attrgetter("id")), *added])
        calls: dict[Function, list[Values]] = {}
        for leaf in leaves:
            if isinstance(leaf, Values):
                calls.setdefault(leaf.function, []).append(leaf)
        #: For each variable and each call, by its ``key``, the places of its entries in x.
        self.places: dict[Hashable, Index] = {}
        self.uses: list[Uses] = []
        self.size = 0
        for function, own in calls.items():
            self._add_function(function, own)
        self.first_variable = self.size
        self.norms: list[Norm] = [leaf for leaf in leaves if isinstance(leaf, Norm)]
        self.variables = [leaf for leaf in leaves if not isinstance(leaf, Values | Norm)]
        for variable in self.variables:
            self.places[key(variable)] = self.size + np.arange(variable.size)
            self.size += variable.size
        self.leaves = [leaf for leaf in leaves if not isinstance(leaf, Norm)]

    def _add_function(self, function: Function, calls: list[Values]) -> None:
        check_columns(calls)
        kernel, points, first, places = _distinct(function, calls)
        ends = list(accumulate(call.size for call in calls))
        for call, own in zip(calls, np.split(places, ends[:-1]), strict=True):
            self.places[key(call)] = self.size + own
        columns = slice(self.size, self.size + len(first))
        self.uses.append(
            Uses(function, kernel, points, columns, calls, np.searchsorted(ends, first, "right"))
        )
        self.size = columns.stop

    def numbers(self, x: Vector) -> dict[Hashable, Any]:
        """The value of each variable and call, by its ``key``."""
        return {key(leaf): x[self.places[key(leaf)]].reshape(leaf.shape, order="F") for leaf in self.leaves}

    def coefficients(self, expressions: Sequence[Expression]) -> tuple[Sparse, Vector]:
        """M and y such that the entries of these affine expressions are y − Mx."""
        # A square has rows for an expression and for its negative, and one pass serves both.
        signs = [-1 if isinstance(each, NegExpression) else 1 for each in expressions]
        inner = [each.args[0] if sign < 0 else each for each, sign in zip(expressions, signs, strict=True)]
        once = {id(each): each for each in inner}
        M, y = self._of_distinct(list(once.values()))
        starts = dict(zip(once, accumulate((each.size for each in once.values()), initial=0), strict=False))
        rows = np.concatenate([starts[id(each)] + np.arange(each.size) for each in inner])
        factors = np.repeat(signs, [each.size for each in inner])
        M = M[rows]
        M.data *= np.repeat(factors, np.diff(M.indptr))
        return M, factors * y[rows]

    def _of_distinct(self, expressions: Sequence[Expression]) -> tuple[Sparse, Vector]:
        M, y = self._extracted(expressions, 1.0)
        # Terms that cancel, as an intercept does in a difference of means, leave their rounding. Unlike a
        # coefficient that is truly small, such a remainder changes greatly when it is rounded differently.
        row_sizes = np.repeat(abs(M).sum(axis=1), np.diff(M.indptr))
        if (np.abs(M.data) < _SUSPECT * row_sizes).any():
            change = abs(M - self._extracted(expressions, _OTHER_UNIT)[0] / _OTHER_UNIT)
            M = sparse.csr_array(M.multiply(abs(M) > 1e3 * change))
        return M, y

    def _extracted(self, expressions: Sequence[Expression], unit: float) -> tuple[Sparse, Vector]:
        ends = [0, *accumulate(leaf.size for leaf in self.leaves)]
        every = cp.Variable(ends[-1] + 1)  # One entry more, since CVXPY takes no problem without a variable.
        slices = {
            key(leaf): cp.reshape(unit * every[start:stop], leaf.shape, order="F")
            for leaf, (start, stop) in zip(self.leaves, pairwise(ends), strict=True)
        }
        # Adding that entry keeps CVXPY from dropping an expression that is constant.
        stacked = [cp.vec(substituted(each, slices), order="F") + every[-1] for each in expressions]
        data = cp.Problem(cp.Minimize(0), [cp.Zero(each) for each in stacked]).get_problem_data(cp.CLARABEL)[
            0
        ]
        places = np.concatenate([np.zeros(0, np.intp), *(self.places[key(leaf)] for leaf in self.leaves)])
        merge = sparse.csr_array(
            (np.ones(len(places)), (np.arange(len(places)), places)), (ends[-1] + 1, self.size)
        )
        # CVXPY states an equality as Ax = b.
        return -sparse.csr_array(data["A"]) @ merge, -data["b"]


def _distinct(function: Function, calls: list[Values]) -> tuple[Kernel, Points, Index, Index]:
    """The distinct points' kernel, the points, their rows among all the calls', and which each row is."""
    kernel, first = function.kernel, calls[0].points
    if isinstance(kernel, Precomputed):
        if any(call.points.shape != first.shape or (call.points != first).sum() for call in calls[1:]):
            raise ValueError(
                f"{function.name} has a precomputed kernel, so each call must have the same square matrix. "
                "Index the result to get some rows."
            )
        rows = kernel.anchors(first, np.arange(first.shape[0]))
        return kernel, first, rows, np.tile(rows, len(calls))
    if len(widths := {call.points.shape[1] for call in calls} - {0}) > 1:
        raise ValueError(
            f"{function.name} is called on points with {' and '.join(map(str, sorted(widths)))} columns."
        )
    points = joined([call.points for call in calls])
    derivatives = tuple(dict.fromkeys(call.derivative for call in calls))
    codes = np.repeat([derivatives.index(call.derivative) for call in calls], [call.size for call in calls])
    _, groups = distinct_rows(points, np.arange(len(codes)))
    _, rows, groups = np.unique(groups * len(derivatives) + codes, return_index=True, return_inverse=True)
    order = np.argsort(rows)
    rows, places = rows[order], np.argsort(order)[groups]
    if derivatives == ((),):
        return kernel, points[rows], rows, places
    return Differentiated(kernel), Functionals(points[rows], codes[rows], derivatives), rows, places
