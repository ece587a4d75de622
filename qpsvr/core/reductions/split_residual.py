"""Take out a variable that has a loss of its own, and otherwise only takes a part of one row's residual.

½(r − g)² + δ|g| is Huber's loss of r once g is at its best. The two rows share one β, so their terms of the
dual add up: ε and d are sums, and the bounds are the tighter ones. Presolve does this for one-sided losses.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np

from qpsvr._numerics.arrays import Index

from ..form.standard import Point, StandardForm
from ..row_losses import RowLosses
from .base import Reduction, Task


class SplitResidual(Reduction):
    """Each of the ``columns`` occurs in one of the rows ``shared``, and alone in one of the rows ``own``."""

    def __init__(self, form: StandardForm, columns: Index, shared: Index, own: Index) -> None:
        self._stated, self._columns, self._shared, self._own = form, columns, shared, own
        self._slopes = form.B[own, columns]
        #: The own row's β is the shared one's times this.
        self._ratios = k = -form.B[shared, columns] / self._slopes
        dual, y, table = form.dual.take(own), form.y.copy(), form.dual.table.copy()
        #: The own rows' losses, of their residuals times that ratio.
        lower, upper = np.sort([dual.lower / k, dual.upper / k], axis=0)
        self._losses = mine = RowLosses(lower, upper, dual.epsilon * np.abs(k), dual.diagonal * k**2, np.inf)
        y[shared] += k * y[own]
        table[0, shared], table[1, shared] = (
            np.maximum(table[0, shared], lower),
            np.minimum(table[1, shared], upper),
        )
        table[2:, shared] += mine.table[2:]
        self._rows, self._others = (
            np.delete(np.arange(len(y)), own),
            np.delete(np.arange(len(form.c)), columns),
        )
        merged = RowLosses(table[0], table[1], table[2], table[3], np.inf)
        self.form = replace(form, y=y, dual=merged, B=form.B[:, self._others], c=form.c[self._others]).take(
            self._rows
        )

    @classmethod
    def of(cls, task: Task) -> Self | None:
        form = task.form
        # The remedy for a task that is stuck reads the earlier verdict, and so needs the rows as stated.
        if task.is_stuck or form.is_plain or np.isfinite(form.dual.budget):
            return None
        columns = np.flatnonzero((np.bincount(form.B.indices, minlength=len(form.c)) == 2) & (form.c == 0))
        if not len(columns):
            return None
        rows = form.B[:, columns].tocsc().indices.reshape(-1, 2).astype(np.intp)
        is_single = np.isin(rows, form.single_rows)
        shared, own = np.take_along_axis(rows, np.argsort(is_single, axis=1), axis=1).T
        is_chosen = (is_single.sum(axis=1) == 1) & form.dual.counted[rows].all(axis=1)
        is_chosen &= np.bincount(shared[is_chosen], minlength=form.n_rows)[shared] == 1
        return cls(form, columns[is_chosen], shared[is_chosen], own[is_chosen]) if is_chosen.any() else None

    def apply(self, point: Point) -> Point:
        return Point(point.beta[self._rows], point.u[self._others])

    def invert(self, point: Point) -> Point:
        stated, mine, theirs = self._stated, self._losses, self._stated.dual.take(self._shared)
        (beta, r), u = np.zeros((2, stated.n_rows)), np.empty(len(stated.c))
        beta[self._rows], r[self._rows] = point.beta, self.form.y - self.form.fitted(point)
        beta[self._own], r = self._ratios * beta[self._shared], r[self._shared]
        # The best split of r: both tubes, then both squares up to the first bound, and the rest to that loss.
        width, curvature = mine.epsilon + theirs.epsilon, mine.diagonal + theirs.diagonal
        bounds = [np.where(r > 0, each.upper, -each.lower) for each in (mine, theirs)]
        beyond = np.maximum(np.abs(r) - width, 0)
        alpha = np.minimum(np.minimum(*bounds), beyond / np.where(curvature > 0, curvature, np.inf))
        taken = np.minimum(np.abs(r), mine.epsilon) + mine.diagonal * alpha
        taken += np.where(bounds[0] < bounds[1], beyond - curvature * alpha, 0.0)
        u[self._others] = point.u
        u[self._columns] = (stated.y[self._own] - np.sign(r) * taken / self._ratios) / self._slopes
        return Point(beta, u, point.own)
