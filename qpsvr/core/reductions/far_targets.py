"""Pull far-out targets nearer, so that no method has to compute with a missing-value code such as 1e20.

Once a row's loss is linear, its β is at a bound, and how much further its target lies changes only a
constant in the objective. So the nearer target gives the same answer, as long as f does not come to meet
it. If f does, the target is moved out again and the solve repeats. The same goes for a distant limit, and
for the edges of a very wide hard tube.
"""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from qpsvr._numerics.arrays import Vector

from ..form.sizes import Sizes
from ..form.standard import Point, StandardForm
from .base import Reduction, Task


class FarTargets(Reduction):
    """Each row's fitted value is expected within its ``reach`` of where the sizes' origin puts it."""

    #: A target this many times as far out as f costs the fast methods little accuracy, and f seldom gets
    #: there.
    margin: ClassVar[float] = 1e4

    def __init__(self, form: StandardForm, sizes: Sizes, reach: Vector) -> None:
        dual, self._base, self.sizes = form.dual, form.in_rows(sizes.origin), sizes
        outwards = form.y - self._base
        with np.errstate(over="ignore"):
            #: The residual beyond which each row's loss is linear.
            self._linear_from, furthest = dual.epsilon + dual.linear_from(outwards), self.margin * reach
            limit = 2 * self._linear_from + furthest
        self._is_moved = np.abs(outwards) > limit
        self._is_narrowed = dual.hard_rows & (dual.epsilon - np.abs(outwards) > furthest)
        nearer = self._base + np.clip(outwards, -limit, limit) * ~self._is_narrowed
        y = np.where(self._is_moved | self._is_narrowed, nearer, form.y)
        self.form = replace(
            form, y=y, dual=replace(dual, epsilon=np.where(self._is_narrowed, furthest, dual.epsilon))
        )

    @classmethod
    def of(cls, task: Task) -> Self | None:
        form, sizes = task.form, task.sizes
        if form.is_plain and not (form.scale.has_far_targets or form.dual.is_hard):
            return None
        reach, base = task.reach * sizes.rows, form.in_rows(sizes.origin)
        if task.is_retry:
            if task.start is None:  # Nothing shows how far f goes.
                return None
            fitted = form.fitted(task.start)
            reach = np.maximum(reach, np.abs(fitted - base) + form.dual.best_width(form.y - fitted))
        if (np.maximum(np.abs(form.y - base), form.dual.epsilon) / cls.margin <= reach).all():
            return None
        nearer = cls(form, sizes, reach)
        return nearer if (nearer._is_moved | nearer._is_narrowed).any() else None

    def is_at_fault(self, point: Point | None) -> bool:
        """Whether f has gone three quarters of the way to an edge that was moved."""
        if point is None:
            return True
        form, outwards = self.form, self.form.y - self._base
        r = form.y - form.fitted(point)
        left = np.sign(outwards) * r - form.dual.best_width(r) - self._linear_from
        is_reached = self._is_moved & (left < np.abs(outwards) / 4)
        is_reached |= self._is_narrowed & (np.abs(r) > 3 / 4 * form.dual.epsilon)
        return bool((is_reached & form.dual.counted).any())


class BackEndFarTargets(FarTargets):
    """For a back end, whose tolerances are relative to its largest numbers."""

    margin = 30
