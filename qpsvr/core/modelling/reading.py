"""Read a point of the standard form, and its multipliers, back into what the user wrote."""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Vector

from ..certificate.bounds import ERROR_MARGIN, UpperBound, data_sizes
from ..certificate.report import Residual
from ..certificate.verdict import Feasibility, allowed_rounding
from ..form.standard import StandardForm, Weights
from ..program import Expression
from .evaluator import Evaluator, Sized
from .expressions import LINEAR_CONSTRAINTS, is_linear, key
from .lowering import Lowering

#: What a constraint may be violated by, as a share of the size of its terms. It is twice what a row of the
#: form is allowed, since the translation rounds too.
_ALLOWED = 2 * ERROR_MARGIN * EPS


class Reading:
    """The value of every unknown at a point, which ``feasibility`` has evaluated."""

    def __init__(self, lowering: Lowering, feasibility: Feasibility) -> None:
        self.lowering, self.feasibility, upper = lowering, feasibility, feasibility.upper
        self.x = lowering.x_of(upper.u, [f.variation for f in upper.functions])
        #: ‖f‖ of each function that is called, and the likely error of its square.
        self._norms, evaluations = {}, iter(upper.functions)
        for uses, function in zip(lowering.unknowns.uses, upper.form.functions, strict=True):
            if isinstance(function, Weights):
                self._norms[uses.function] = float(np.linalg.norm(upper.u[function.columns])), 0.0
            else:
                f = next(evaluations)
                self._norms[uses.function] = math.sqrt(f.norm), f.norm_error
        #: Each value by its unknown's ``key``.
        self.numbers: dict[Hashable, Any] = lowering.unknowns.numbers(self.x)
        self.numbers |= {key(each): self.norm(each.function) for each in lowering.unknowns.norms}

    def norm(self, function: Any) -> float:
        return self._norms.get(function, (0.0, 0.0))[0]

    def own_sizes(self, tol: float) -> Vector:
        """Of each entry of x, or of a value's terms. What ``tol`` allows a function counts as rounding."""
        lowering, upper = self.lowering, self.feasibility.upper
        allowed = self.feasibility.value_sizes if tol else [np.zeros(1)] * len(upper.functions)
        sizes, pairs = np.abs(self.x), zip(upper.functions, allowed, strict=True)
        for uses, function in zip(lowering.unknowns.uses, upper.form.functions, strict=True):
            if isinstance(function, Weights):
                sizes[uses.columns] = np.abs(function.Phi) @ np.abs(upper.u[function.columns])
            else:
                f, size = next(pairs)
                sizes[uses.columns] = (f.error + tol * size / ERROR_MARGIN) / EPS
        return sizes

    def evaluator(self, x_sizes: Vector) -> Evaluator:
        sizes = self.lowering.unknowns.numbers(x_sizes)
        for each in self.lowering.unknowns.norms:
            norm, error = self._norms.get(each.function, (0.0, 0.0))
            sizes[key(each)] = np.array(norm + (norm and error / norm / EPS))
        return Evaluator(self.numbers, sizes)

    @cached_property
    def sizes(self) -> Vector:
        """With the terms that give the variables that presolve removed."""
        return self.lowering.presolved.term_sizes(self.own_sizes(0.0))

    @cached_property
    def objective(self) -> Sized:
        value, size = self.evaluator(self.sizes)(self.lowering.objective)
        return Sized(value.item(), size.item())

    @cached_property
    def tolerant(self) -> Evaluator:
        return self.evaluator(self.lowering.presolved.term_sizes(self.own_sizes(self.feasibility.tol)))

    @cached_property
    def has_run_away(self) -> bool:
        """Whether the rounding of the substitutions may violate a row by over ``tol`` times its data.

        Rounding that the verdict would allow the row anyway does not count.
        """
        presolved, first = self.lowering.presolved, self.lowering.unknowns.first_variable
        if not len(presolved.definitions):
            return False
        rows, M = presolved.rows, abs(presolved.rows.M)
        upper = UpperBound(rows.as_form(), self.x, [])
        upper.r_error += EPS * (rows.M_terms @ np.abs(self.x))
        # A function's values are not free of each other, so they count as one unknown.
        unknowns = sparse.hstack([M[:, first:], M[:, :first].sum(axis=1)[:, None]])
        tol = self.feasibility.tol
        data = data_sizes(unknowns, Feasibility(upper, tol).targets)
        limits = np.maximum(tol * data, allowed_rounding(upper, data))
        return not (upper.violations(1) <= upper.violations() + limits).all()

    def violation(self, constraint: Expression) -> Residual:
        """The constraint holds if the relative violation is at most ``tol``."""
        violation, size = self.tolerant.violation(constraint)
        scale = _ALLOWED * size / self.feasibility.tol
        if self.lowering.terms.beyond_qp:  # No exact step can be taken onto a curved side.
            is_cone = not isinstance(constraint, LINEAR_CONSTRAINTS)
            curved = [self.tolerant(side).value for side in constraint.args if is_cone or not is_linear(side)]
            scale = scale + max((np.nan_to_num(abs(v), posinf=0).max(initial=0) for v in curved), default=0)
        # Where every term is 0, any violation is too much.
        return Residual.worst(np.nan_to_num(violation, nan=np.inf), np.maximum(scale, np.finfo(float).tiny))


class Multipliers:
    """Those of the rows before presolve, and of the constraints, given the form's."""

    def __init__(self, lowering: Lowering, form: StandardForm, beta: Vector, *, with_costs: bool) -> None:
        self.lowering, rows = lowering, lowering.rows
        self.costs = with_costs * rows.c
        of_edges = lowering.tubes.multipliers(own := beta[: len(lowering.tubes.y)])
        #: The rows', and the sizes of the terms of which they are sums.
        self.beta, self.sizes = lowering.presolved.multipliers(of_edges, with_costs=with_costs)
        #: Minus the Lagrangian's gradient by each entry of x, without the norms, and the size of its terms.
        self.pull = rows.M.T @ self.beta - self.costs
        self.terms = abs(rows.M).T @ self.sizes + np.abs(self.costs)
        #: What the form takes that pull to be. It is 0 on a variable (10), and λa on a function's values (9).
        self.expected = np.zeros(len(self.pull))
        for uses, function, part in zip(lowering.unknowns.uses, form.functions, lowering.parts, strict=True):
            part, used = (part, own) if isinstance(function, Weights) else (function, beta)
            self.expected[uses.columns] = part.A.T @ used - with_costs * part.c
        self.of_constraints = [self._joined(number) for number in range(len(lowering.constraints))]

    def _joined(self, number: int) -> Any:
        """For each entry of a constraint, the sum over its rows."""
        shape, rows = self.lowering.constraints[number].shape, self.lowering.own_rows[number]
        joined = np.bincount(self.lowering.entries[rows], self.beta[rows], math.prod(shape))
        return joined.astype(np.float64).reshape(shape, order="F")[()]
