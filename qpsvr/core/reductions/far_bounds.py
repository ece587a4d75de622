"""Lower the bounds that no β comes near, since a back end's tolerances are relative to its largest numbers.

A row that stays in its tube needs only a weight above its β. Any higher C gives the same answer.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Self

import numpy as np

from qpsvr._numerics.arrays import Vector

from ..form.standard import Point
from .base import Reduction, Task

#: A bound is left this many times as far out as an earlier answer's β, which may be rough.
_MARGIN = 100


class FarBounds(Reduction):
    is_guess = True

    def __init__(self, task: Task, limits: Vector) -> None:
        dual, self.sizes, self._limits = task.form.dual, task.sizes, limits
        lower, upper = (
            np.where(np.isinf(side), side, side.clip(-limits, limits)) for side in (dual.lower, dual.upper)
        )
        self._is_lowered = (lower != dual.lower) | (upper != dual.upper)
        self.form = replace(task.form, dual=replace(dual, lower=lower, upper=upper))

    @classmethod
    def of(cls, task: Task) -> Self | None:
        if task.earlier is None or math.isfinite(task.form.dual.budget):
            return None
        lengths, earlier = task.sizes.rows, task.earlier
        largest = max(earlier.scale, float(np.abs(earlier.lower.beta * lengths).max(initial=0)))
        if not 0 < largest < math.inf:
            return None
        lowered = cls(task, _MARGIN * largest / lengths)
        return lowered if lowered._is_lowered.any() else None

    def is_at_fault(self, point: Point | None) -> bool:
        return point is not None and bool((self._is_lowered & (np.abs(point.beta) > self._limits / 2)).any())
