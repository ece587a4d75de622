"""Carry SMO's last rounds on in their own direction, once the free set has settled.

The dual is then a plain quadratic, and each round partly undoes the one before. The last moves Δβⱼ and their
products KΔβⱼ give the minimum β + Σ wⱼΔβⱼ over their span. This is akin to Anderson's acceleration (1965).

A few variables cannot go there, and differ from it by r. The step's product with K is Σ wⱼKΔβⱼ + Kr, so only
those few need entries of K.

That saves many rounds where too many variables are free for the Newton finish, and millions of steps under
dependent constraints. While many variables still reach or leave a bound, it does harm, and so it waits.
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

#: The points to remember. Many help under dependent constraints, so there are as many as hold this many β.
_FEWEST_POINTS, _MOST_POINTS, _MOST_VALUES = 4, 24, 2**15
#: The steps between two points, for each free variable.
_SPACING = 1 / 3
#: A larger weight wⱼ would magnify the rounding in KΔβⱼ, so the step's product is then computed in full.
_LARGEST_WEIGHT = 4
#: A little past a bound, so that clipping lands on it exactly.
_JUST_PAST = 1 + 1e-12


class _Point(NamedTuple):
    beta: Vector
    K_beta: Vector


class _Moves(NamedTuple):
    """One row per move."""

    beta: Matrix
    K_beta: Matrix


class Extrapolation:
    """For one descent of ``sub``, during which Kβ changes only with β."""

    def __init__(self, sub: Subproblem, monitor: Monitor) -> None:
        self._sub, self._monitor, self._steps_then = sub, monitor, monitor.steps
        count = min(max(_MOST_VALUES // len(sub), _FEWEST_POINTS), _MOST_POINTS)
        self._points: deque[_Point] = deque(maxlen=count)

    def try_step(self, kkt: KKTState) -> None:
        """Take a step if one is due, and if it lowers the objective."""
        sub, points, n_free = self._sub, self._points, len(kkt.free)
        if n_free == 0 or self._monitor.steps - self._steps_then < _SPACING * n_free:
            return
        # A variable that is no longer free cannot repeat its move. Only the last two moves may have some.
        while len(points) >= 2:
            no_longer_free = np.count_nonzero((sub.beta != points[0].beta) & ~kkt.is_free)
            if no_longer_free <= (SETTLED * n_free if len(points) == 2 else 0):
                betas, K_betas = zip(*points, _Point(sub.beta, sub.K_beta), strict=True)
                self._step(kkt, _Moves(np.diff(betas, axis=0), np.diff(K_betas, axis=0)))
                break
            points.popleft()
        points.append(_Point(sub.beta.copy(), sub.K_beta.copy()))
        self._steps_then = self._monitor.steps

    def _step(self, kkt: KKTState, moves: _Moves) -> None:
        sub = self._sub
        self._monitor.spend(SOLVE_OVERHEAD + len(sub) * VARIABLE_COST)
        face, slope = Face.of(sub, kkt, kkt.free), np.zeros(len(sub))
        slope[kkt.free] = face.slope
        weights = self._best_weights(moves, slope)
        if weights is None or self._try_move(kkt, face, moves, weights):
            return
        # In a flat valley the minimum is far outside the box. Then go only as far as the first bound.
        share = face.feasible_share((weights @ moves.beta)[kkt.free])
        if share < 1:
            self._try_move(kkt, face, moves, weights * share * _JUST_PAST)

    def _best_weights(self, moves: _Moves, slope: Vector) -> Vector | None:
        """The wⱼ of the minimum. ``None`` if the objective is too flat to show them."""
        with np.errstate(all="ignore"):
            sizes = np.linalg.norm(moves.beta, axis=1)
            curvatures = self._sub.curvature_along(*moves) / sizes / sizes[:, None]
            if not np.isfinite(curvatures).all():
                return None
            values, axes = np.linalg.eigh((curvatures + curvatures.T) / 2)
            # Below this the curvature is lost in the rounding of the products.
            least = max(1e-10 * values[-1], -2 * values[0])
            weights: Vector = -axes @ (moves.beta @ slope / sizes @ axes / np.maximum(values, least)) / sizes
            return weights if np.isfinite(weights @ sizes) else None

    def _try_move(self, kkt: KKTState, face: Face, moves: _Moves, weights: Vector) -> bool:
        """Go as near to β + Σ wⱼΔβⱼ as is feasible, unless that would not lower the objective."""
        sub, free, budget_binds = self._sub, kkt.free, kkt.tube > 0
        aim = sub.beta + weights @ moves.beta
        values = np.clip(aim[free], face.low, face.high)
        if not face.restore_sums(values, sub, budget_binds):
            return False
        if not budget_binds and face.sign @ (values - face.beta) > sub.slack:
            return False
        beta = sub.beta.copy()
        beta[free] = values
        change = beta - sub.beta
        if np.abs(weights).max() <= _LARGEST_WEIGHT:
            product = weights @ moves.K_beta + sub.cache.times_vector(beta - aim)
        else:
            product = sub.cache.times_vector(change)
        if not face.slope @ change[free] + sub.curvature_along(change, product) / 2 < 0:
            return False
        sub.move(free, values, product=product)
        self._monitor.steps += 1
        return True
