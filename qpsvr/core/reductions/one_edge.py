"""Guess that no point lies beyond both edges of its tube, and so take out the slack that the two share.

A slack above p, q and 0 costs max(p, q, 0). That is p₊ + q₊ unless both are positive, which takes a tube of
negative width. Presolve uses this where it can prove it. A free width, or one that is a function, is nearly
always positive too, and the answer shows whether it was.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np

from qpsvr._numerics.arrays import Index, Vector

from ..certificate.bounds import NEGLIGIBLE
from ..form.standard import Point, StandardForm
from .base import Reduction, Task


class OneEdge(Reduction):
    """Each of the ``slacks`` has a line of ``rows``: its floor, and then its two edges."""

    is_guess = True

    def __init__(self, form: StandardForm, slacks: Index, rows: Index) -> None:
        self._stated, self._slacks, self._floors, self._edges = form, slacks, rows[:, 0], rows[:, 1:]
        slopes = form.B[rows.ravel(), slacks.repeat(3)].reshape(-1, 3)
        #: The β at which each row would pay for its slack alone.
        self._caps, self._slopes = form.c[slacks, None] / slopes, slopes[:, 1:]
        self._rest = form.y[self._floors] / slopes[:, 0]
        y, lower, upper = form.y.copy(), form.dual.lower.copy(), form.dual.upper.copy()
        y[self._edges] -= self._slopes * self._rest[:, None]
        lower[rows], upper[rows] = np.minimum(self._caps, 0), np.maximum(self._caps, 0)
        self._rows = np.delete(np.arange(form.n_rows), self._floors)
        self._columns = np.delete(np.arange(len(form.c)), slacks)
        self.form = replace(
            form,
            y=y,
            dual=replace(form.dual, lower=lower, upper=upper),
            B=form.B[:, self._columns],
            c=form.c[self._columns],
            constant=form.constant + float(form.c[slacks] @ self._rest),
        ).take(self._rows)

    @classmethod
    def of(cls, task: Task) -> Self | None:
        form, dual = task.form, task.form.dual
        # The remedy for a task that is stuck reads the earlier verdict, and so needs the rows as stated.
        if task.is_stuck or form.is_plain or not (form.c.any() and dual.is_hard):
            return None
        B = form.B.tocsc()
        slacks = np.flatnonzero((np.diff(B.indptr) == 3) & (form.c != 0))
        places = B.indptr[slacks, None] + np.arange(3)
        rows, is_floor = B.indices[places].astype(np.intp), np.isin(B.indices[places], form.single_rows)
        sides = (dual.one_edge * dual.hard_rows * (dual.epsilon == 0))[rows]
        is_slack = (sides * B.data[places] * form.c[slacks, None] > 0).all(axis=1) & (
            is_floor.sum(axis=1) == 1
        )
        is_slack &= (np.bincount(rows[is_slack].ravel(), minlength=form.n_rows)[rows] == 1).all(axis=1)
        if not is_slack.any():
            return None
        rows = np.take_along_axis(rows, np.argsort(~is_floor, axis=1, kind="stable"), axis=1)
        return cls(form, slacks[is_slack], rows[is_slack])

    def apply(self, point: Point) -> Point:
        return Point(point.beta[self._rows], point.u[self._columns])

    def invert(self, point: Point) -> Point:
        (beta, r), u = np.zeros((2, self._stated.n_rows)), np.empty(len(self._stated.c))
        beta[self._rows], r[self._rows] = point.beta, self.form.y - self.form.fitted(point)
        beta[self._floors] = self._caps[:, 0] * np.maximum(1 - self._paid(point), 0)
        signs = np.sign(self._stated.c[self._slacks])
        u[self._columns] = point.u
        u[self._slacks] = self._rest + signs * (signs[:, None] * r[self._edges] / self._slopes).max(
            1, initial=0
        )
        return Point(beta, u, point.own)

    def is_at_fault(self, point: Point | None) -> bool:
        return point is None or bool((self._paid(point) > 1 + NEGLIGIBLE).any())

    def _paid(self, point: Point) -> Vector:
        """The share of each slack's cost that its two edges pay."""
        return np.asarray(
            (point.beta[np.searchsorted(self._rows, self._edges)] / self._caps[:, 1:]).sum(axis=1)
        )
