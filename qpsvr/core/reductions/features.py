"""Move between two ways to state a linear model: as weights among the variables, or as a kernel function."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Vector

from ..form.standard import FEW_FEATURES, Fit, Part, Point, StandardForm
from ..kernels import Linear
from ..kernels.definiteness import examine
from .base import Reduction, Task

#: The most variables u that the fast methods take, beside local ones. They hold a dense array with a column
#: for each.
MOST_VARIABLES = 500
#: The most rows of a local variable.
LOCAL_ROWS = 32


class ExplicitFeatures(Reduction):
    """A function with few explicit features becomes its weights. A plain form's methods need no such help."""

    def __init__(self, form: StandardForm) -> None:
        self._stated, self.form = form, form.with_weights()

    @classmethod
    def of(cls, task: Task) -> Self | None:
        form = task.form
        if form.is_plain or not any(part.has_features(FEW_FEATURES) for part in form.parts):
            return None
        return cls(form)

    def apply(self, point: Point) -> Point:
        stated, added = self._stated, slice(len(self._stated.c), None)
        pulls = point.beta @ self.form.B[: stated.n_rows, added] - self.form.c[added]
        return Point(
            np.append(point.beta, -pulls),
            np.append(point.u, pulls * self.form.dual.diagonal[stated.n_rows :]),
        )

    def invert(self, point: Point) -> Point:
        stated, fits = self._stated, iter(self.form.fits(point))
        own: list[Fit] = [
            next(fits) if isinstance(new, Part) else new.model(point.u)
            for old, new in zip(stated.functions, self.form.functions, strict=True)
            if isinstance(old, Part)
        ]
        return Point(point.beta[: stated.n_rows], point.u[: len(stated.c)], own)


class FewerVariables(Reduction):
    """If the variables are too many, those with a squared cost become the weights of a linear kernel."""

    def __init__(self, squared: Squared) -> None:
        self._squared, rest, features = squared, squared.rest, squared.features
        used = np.union1d(np.flatnonzero(np.diff(features.indptr)), [0])
        points, A = features[used], sparse.eye_array(rest.n_rows, format="csr")[:, used]
        tested = examine(Linear(), points, Linear().diagonal(points), np.arange(len(used)), None)
        self.form = replace(
            rest, functions=(*rest.parts, Part(Linear(), points, tested, 1.0, A, np.zeros(len(used))))
        )

    @classmethod
    def of(cls, task: Task) -> Self | None:
        form = task.form
        if len(form.c) <= MOST_VARIABLES:
            return None
        is_shared = np.bincount(form.B.indices, minlength=len(form.c)) > LOCAL_ROWS
        if np.delete(is_shared, form.penalties[1]).sum() > MOST_VARIABLES:  # Too many would be left.
            return None
        return cls(squared) if len((squared := Squared(form)).columns) else None

    def apply(self, point: Point) -> Point:
        return self._squared.without(point)

    def invert(self, point: Point) -> Point:
        *own, last = self.form.fits(point)
        part = self.form.parts[-1]
        w = last @ part.points if isinstance(last, np.ndarray) else last.w  # type: ignore[attr-defined]
        return self._squared.original(point._replace(own=point.own and own), w)


class Squared:
    """The variables that have a square of their own, as w: moved and scaled so that they cost ½‖w‖².

    ``rest`` is the form without them and those rows, to whose rows they add ``features @ w``.
    """

    def __init__(self, form: StandardForm) -> None:
        dual, (rows, columns) = form.dual, form.penalties
        is_square = dual.is_smooth[rows]
        columns, first = np.unique(columns[is_square], return_index=True)
        # A method needs at least one row.
        count = len(columns) if len(columns) < form.n_rows else 0
        self._form, self._rows, self.columns = form, rows[is_square][first[:count]], columns[:count]
        self._slopes, cost = form.B[self._rows].sum(axis=1), form.c[self.columns]
        self._roots = np.abs(self._slopes) / np.sqrt(dual.diagonal[self._rows])
        self._centres = form.y[self._rows] / self._slopes - cost / self._roots**2
        self._other_rows = np.delete(np.arange(form.n_rows), self._rows)
        self._others = np.delete(np.arange(len(form.c)), self.columns)
        rest = form.take(self._other_rows)
        own = rest.B[:, self.columns]
        self.features = sparse.csr_array(own @ sparse.diags_array(1 / self._roots))
        self.rest = replace(
            rest,
            y=rest.y - own @ self._centres,
            B=rest.B[:, self._others],
            c=form.c[self._others],
            constant=form.constant + float(cost @ (self._centres + cost / self._roots**2 / 2)),
        )

    def original(self, point: Point, w: Vector) -> Point:
        """Given a point of ``rest``."""
        u, beta, c = np.empty(len(self._form.c)), np.empty(self._form.n_rows), self._form.c[self.columns]
        u[self._others], u[self.columns] = point.u, self._centres + w / self._roots
        beta[self._other_rows], beta[self._rows] = point.beta, (c - w * self._roots) / self._slopes
        return Point(beta, u, point.own)

    def without(self, point: Point) -> Point:
        """The β and u that ``rest`` has too."""
        return Point(point.beta[self._other_rows], point.u[self._others])
