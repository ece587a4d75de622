"""Carry SMO's last rounds on in their own direction, once the free set has settled.

The dual is then a plain quadratic, and the rounds zigzag down its valleys. Their changes of β and of Kβ give
its minimum over their span, and Kβ at that minimum. Only the few variables that cannot go there need entries
of K. This is akin to Anderson's acceleration (1965).

It saves up to half of the rounds where thousands of variables are free. Without it, dependent constraints can
cost millions of steps. While many variables still change sides it does harm, so it waits.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from qpsvr._numerics.arrays import Matrix, Vector
from qpsvr._numerics.costs import SOLVE_OVERHEAD, VARIABLE_COST

from ..monitor import Monitor
from .face import SETTLED, Face
from .kkt import KKTState
from .subproblem import Subproblem

#: The most points that are remembered, and the steps between two of them for each free variable.
_MEMORY, _SPACING = 12, 1 / 3
#: A larger weight on a move would magnify the rounding in its product with K, so that is computed again.
_LARGEST_WEIGHT = 4


class _Point(NamedTuple):
    beta: Vector
    K_beta: Vector


class Extrapolation:
    """For one descent of ``sub``, during which Kβ changes only with β."""

    def __init__(self, sub: Subproblem, monitor: Monitor) -> None:
        self._sub, self._monitor, self._steps_then = sub, monitor, monitor.steps
        self._points: deque[_Point] = deque(maxlen=_MEMORY)

    def try_step(self, kkt: KKTState) -> None:
        """Take a step if one is due, and if it lowers the objective."""
        sub, points, free = self._sub, self._points, len(kkt.free)
        if not 0 < _SPACING * free <= self._monitor.steps - self._steps_then:
            return
        # A variable that has come to rest cannot follow. A few may have done so in the last two moves.
        while len(points) >= 2:
            come_to_rest = np.count_nonzero((sub.beta != points[0].beta) & ~kkt.is_free)
            if come_to_rest <= (SETTLED * free if len(points) == 2 else 0):
                betas, K_betas = zip(*points, _Point(sub.beta, sub.K_beta), strict=True)
                self._step(kkt, np.diff(betas, axis=0), np.diff(K_betas, axis=0))
                break
            points.popleft()
        points.append(_Point(sub.beta.copy(), sub.K_beta.copy()))
        self._steps_then = self._monitor.steps

    def _step(self, kkt: KKTState, moves: Matrix, products: Matrix) -> None:
        """Each row of ``products`` is K times that row of ``moves``."""
        sub, free, budget_binds = self._sub, kkt.free, kkt.tube > 0
        self._monitor.spend(SOLVE_OVERHEAD + len(sub) * VARIABLE_COST)
        face, slope, beta = Face.of(sub, kkt, free), np.zeros(len(sub)), sub.beta.copy()
        slope[free] = face.slope

        def goes(weights: Vector) -> bool:
            """Go there as nearly as the constraints allow, unless that would not lower the objective."""
            aim = sub.beta + weights @ moves
            ends = np.clip(aim[free], face.low, face.high)
            if not face.mend_sums(ends, sub, budget_binds):
                return False
            if not budget_binds and face.sign @ (ends - face.beta) > sub.slack:
                return False
            beta[free] = ends
            change, is_short = beta - sub.beta, np.abs(weights).max() <= _LARGEST_WEIGHT
            known, rest = (weights @ products, beta - aim) if is_short else (0.0, change)
            product = known + sub.cache.times(columns := np.flatnonzero(rest), rest[columns])
            if not slope @ change + sub.bends(change, product) / 2 < 0:
                return False
            sub.move(free, ends, product=product)
            self._monitor.steps += 1
            return True

        weights = _best_weights(moves, products, slope, sub)
        if weights is not None and not goes(weights):
            # Where a valley is flat, its minimum is far outside the box. Stop on the first end, exactly.
            share = face.share_before_an_end((weights @ moves)[free])
            if share < 1:
                goes(weights * share * (1 + 1e-12))


def _best_weights(moves: Matrix, products: Matrix, slope: Vector, sub: Subproblem) -> Vector | None:
    """Those of the moves at the minimum. ``None`` if the objective is too flat to tell."""
    with np.errstate(all="ignore"):
        sizes = np.linalg.norm(moves, axis=1)
        bends = sub.bends(moves, products) / sizes / sizes[:, None]
        if not np.isfinite(bends).all():
            return None
        values, axes = np.linalg.eigh((bends + bends.T) / 2)
        # Below this the curvature is lost in the rounding of the products.
        least = max(1e-10 * values[-1], -2 * values[0])
        weights: Vector = -axes @ (moves @ slope / sizes @ axes / np.maximum(values, least)) / sizes
        return weights if np.isfinite(weights @ sizes) else None
