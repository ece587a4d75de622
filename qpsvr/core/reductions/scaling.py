"""Take the offsets out of the targets, and give every row the same size."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Self

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Vector
from qpsvr._numerics.quantiles import median

from ..form.scale import HEAVY
from ..form.sizes import Sizes
from ..form.standard import Part, Point, Sparse, StandardForm, Weights
from ..row_losses import RowLosses
from .base import Reduction, Task

#: The size of a row for a back end. Below 1 its tolerances are absolute.
BACK_END_SIZE = 10.0


class Centring(Reduction):
    """u is measured from the sizes' origin, so that an offset of y costs no digits."""

    def __init__(self, form: StandardForm, sizes: Sizes) -> None:
        self._origin = origin = sizes.origin
        self.form = form.centred(origin)
        self.sizes = replace(sizes, origin=0 * origin)

    @classmethod
    def of(cls, task: Task) -> Self | None:
        return cls(task.form, task.sizes) if task.sizes.origin.any() else None

    def apply(self, point: Point) -> Point:
        return point._replace(u=point.u - self._origin)

    def invert(self, point: Point) -> Point:
        return point._replace(u=point.u + self._origin)


class Scaling(Reduction):
    """Every row gets the size ``length``, and the objective is divided by ``objective``.

    The functions and variables are multiplied by one factor, which gives the first function that size too.
    So where all the rows had its size, A and B stay as they are.
    """

    def __init__(self, form: StandardForm, sizes: Sizes, length: float, objective: float) -> None:
        dual, first, rows = form.dual, _first_size(sizes), length / sizes.rows
        factor, unit = length / first, objective * rows
        #: The original u is the new one over ``factor``, and the original β is the new one times ``unit``.
        self._stated, self._factor, self._unit = dual, factor, unit
        price = factor * objective

        def even(M: Sparse) -> Sparse:
            return M if (sizes.rows == first).all() else (sparse.diags_array(first / sizes.rows) @ M).tocsr()

        def function(f: Part | Weights) -> Part | Weights:
            f = replace(f, weight=f.weight / factor / price)
            return replace(f, A=even(f.A), c=f.c / price) if isinstance(f, Part) else f

        # The rows are alike wherever there is a budget.
        budget = dual.budget / float(unit[0]) if math.isfinite(dual.budget) else math.inf
        box = dual.lower / unit, dual.upper / unit, dual.epsilon * rows, dual.diagonal * unit * rows
        functions, losses = tuple(map(function, form.functions)), RowLosses(*box, budget)
        self.form = StandardForm(
            functions, rows * form.y, losses, even(form.B), form.c / price, form.constant / objective
        )
        of_unknowns = factor * sizes.origin, factor * sizes.functions, factor * sizes.variables
        self.sizes = Sizes(*of_unknowns, np.full(len(rows), length))

    @classmethod
    def of(cls, task: Task) -> Self | None:
        """The first function keeps its size and gets λ = 1, so that G is often just its K."""
        form, sizes = task.form, task.sizes
        length, objective = _first_size(sizes), form.parts[0].weight if form.parts else 1.0
        if objective == 1 and (sizes.rows == length).all():
            return None
        return cls(form, sizes, length, objective)

    def apply(self, point: Point) -> Point:
        return point.times(self._factor)._replace(beta=point.beta / self._unit)

    def invert(self, point: Point) -> Point:
        beta, new, old = self._unit * point.beta, self.form.dual, self._stated
        for new_bound, old_bound in (new.upper, old.upper), (new.lower, old.lower):  # These stay exact.
            beta = np.where(point.beta == new_bound, old_bound, beta)
        return point.times(1 / self._factor)._replace(beta=beta)


class BackEndScaling(Scaling):
    """For a back end: the residuals and the multipliers are each made about 1."""

    @classmethod
    def of(cls, task: Task) -> Self:
        start, scale = task.start, task.earlier.scale if task.earlier else 0.0
        if start is not None and start.beta.any() and 0 < scale < math.inf:
            # The largest β becomes 1. Where the β cancel, the rows grow until the objective is 1 too.
            largest = task.reach * float(np.abs(start.beta * task.sizes.rows).max())
            return cls(task.form, task.sizes, max(largest / scale, 1) / task.reach, min(largest, scale))
        return cls(task.form, task.sizes, BACK_END_SIZE / task.reach, typical_cost(task) / BACK_END_SIZE)


def typical_cost(task: Task) -> float:
    """Of moving one row as far as f reaches. An earlier answer shows it best."""
    form, sizes = task.form, task.sizes
    if task.earlier is not None and 0 < task.earlier.scale < math.inf:
        return BACK_END_SIZE * task.earlier.scale / max(form.n_rows, 1)
    costs: Vector = form.dual.costs(task.reach * sizes.rows)
    if costs.any():
        return float(np.minimum(costs, HEAVY * median(costs[costs > 0])).sum() / np.count_nonzero(costs))
    return cost if (cost := sizes.cheapest_move(form)) < math.inf else 1.0


def _first_size(sizes: Sizes) -> float:
    return float(sizes.functions[0]) if len(sizes.functions) else 1.0
