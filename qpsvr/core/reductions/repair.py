"""Make a kernel that is semidefinite only beside a trend semidefinite in every direction.

``Recentred`` gives the same norm wherever Bᵀβ = c. Its functions differ from the stated kernel's by a trend,
which the variables u take up.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np

from qpsvr._numerics.arrays import Vector

from ..form.balance import balanced, least_squares
from ..form.standard import Fit, Point, StandardForm
from .base import Reduction, Task


class Repair(Reduction):
    def __init__(self, form: StandardForm) -> None:
        self._stated = form
        self.form = form.with_kernels(
            lambda tested: replace(tested, operator=tested.semidefinite, trend=None)
        )

    @classmethod
    def of(cls, task: Task) -> Self | None:
        return cls(task.form) if any(part.tested.trend is not None for part in task.form.parts) else None

    def apply(self, point: Point) -> Point:
        return Point(point.beta, point.u - self._as_stated(Point(point.beta, point.u))[1])

    def invert(self, point: Point) -> Point:
        form = self._stated
        if point.own is None:  # Only such a β gives both kernels the same coefficients.
            point = point._replace(beta=balanced(form.B, form.c, form.dual, point.beta).beta)
        own, change = self._as_stated(point)
        return Point(point.beta, point.u + change, point.own and own)

    def _as_stated(self, point: Point) -> tuple[list[Fit], Vector]:
        """The functions in the stated kernels, and what u must gain for the residuals to stay the same."""
        form, own, trend = self._stated, [], np.zeros(self.form.n_rows)
        for part, f in zip(form.parts, form.fits(point), strict=True):
            if isinstance(f, np.ndarray):
                f, values = part.tested.as_stated(f)
                trend += part.A @ values
            own.append(f)
        largest = form.abs_B.max(axis=1).toarray().ravel() if form.B.nnz else np.zeros(form.n_rows)
        weights = np.divide(1, largest**2, out=np.zeros(form.n_rows), where=largest > 0)
        change = least_squares(form.B, trend, weights) if weights.any() else 0 * point.u
        # A variable with a row of its own takes no trend, and rounding would push it past its bound.
        change[form.B[form.single_rows].indices] = 0
        return own, change
