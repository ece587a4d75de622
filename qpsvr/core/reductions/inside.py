"""Move every edge slightly inwards, once rounding is all that keeps an answer from being certified.

A row that rounding puts outside its edge costs C for each unit of distance. Just inside, it costs only |β|,
which under a huge C is far less.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Self

import numpy as np

from qpsvr._numerics.arrays import EPS, Vector

from ..certificate.bounds import ERROR_MARGIN, NEGLIGIBLE
from ..certificate.verdict import Verdict
from .base import Reduction, Task


class Inside(Reduction):
    is_remedy = True

    def __init__(self, task: Task, margins: Vector) -> None:
        form, dual, self.sizes = task.form, task.form.dual, task.sizes
        epsilon = np.where(dual.one_edge, dual.epsilon, np.maximum(dual.epsilon - margins, 0))
        self.form = replace(form, y=form.y + margins * dual.one_edge, dual=replace(dual, epsilon=epsilon))

    @classmethod
    def of(cls, task: Task) -> Self | None:
        # With a budget, the tube would widen again by as much.
        if not task.is_stuck or task.earlier is None or math.isfinite(task.form.dual.budget):
            return None
        upper, sizes = task.earlier.upper, task.sizes.rows
        if (share := _share_outside(task.earlier, sizes)) ** 2 > NEGLIGIBLE:  # Rounding is not the cause.
            return None
        # A far-out target's residual has a large error but is near no edge. A hard row may be violated by its
        # error.
        errors = (upper.r_error - EPS / 2 * np.abs(upper.r)) * ~task.form.dual.hard_rows
        return cls(task, 2 * np.maximum(ERROR_MARGIN * errors + EPS * np.abs(upper.fitted), share * sizes))


def _share_outside(verdict: Verdict, sizes: Vector) -> float:
    """How far the worst row lies outside an edge that it should be on, as a share of its size."""
    upper, dual, gaps = verdict.upper, verdict.form.dual, verdict.lower.terms
    shares = np.append(upper.violations() / sizes, 4 * ERROR_MARGIN * EPS)
    is_outside = (np.abs(upper.r) > dual.epsilon) & (np.where(upper.r > 0, dual.upper, dual.lower) != 0)
    if len(rows := np.flatnonzero(is_outside)):
        row = rows[gaps[rows].argmax()]
        shares = np.append(shares, gaps[row] / dual.bounds[row] / sizes[row])
    return float(shares.max())
