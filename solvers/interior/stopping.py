"""When interior-point steps stop, and which β they show to be at 0 or at a bound."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from qpsvr._numerics.arrays import Mask, Vector
from qpsvr.core.outcome import Status

from ..monitor import Halt, Monitor
from .steps import InteriorPoint, Iterate

#: Steps without a better gap after which to stop.
_PATIENCE = 40
#: A relative gap above this shows no progress.
_ROUGH = 0.1
#: Near the end a step gains two digits. Going on this far below ``tol`` shows clearly which β are 0.
_OVERSHOOT = 1e-4


def iterate(
    method: InteriorPoint, monitor: Monitor, tol: float, distance: Callable[[Iterate], tuple[float, float]]
) -> tuple[Iterate, Status]:
    """The iterate with the least gap, and the status to give if it cannot be certified."""
    points = method.iterates()
    best = point = next(points)
    best_gap, idle, earlier = math.inf, 0, math.inf
    try:
        while True:
            gap, violation = distance(point)
            best, best_gap, idle = (point, gap, 0) if gap <= best_gap else (best, best_gap, idle + 1)
            # On the way to a tiny optimum, the objective falls as fast as the gap does.
            products = method.complementarity(point)
            idle, earlier = idle * (best_gap < _ROUGH or products > earlier / 2), min(earlier, products)
            if monitor.listeners:
                free = int(snapped(method, point)[1].sum())
                monitor.report(gap, violation, free, len(method.y), "interior")
            if gap <= _OVERSHOOT * tol or idle > (2 if best_gap < tol else _PATIENCE):
                break
            monitor.check_limits()
            point = next(points)
            monitor.steps += 1
    except StopIteration:
        pass
    except Halt as halt:
        return best, halt.status
    return best, Status.INACCURATE


def snapped(method: InteriorPoint, point: Iterate) -> tuple[Vector, Mask]:
    """β with each α put at 0 or its bound where that is the smaller of its pair, and the free rows."""
    alpha_size = np.minimum(method.bound, point.alpha.max())
    at_zero = ~method.live | (point.alpha * method.length < point.room * alpha_size)
    at_bound = method.capped & (point.spare * method.length < point.xi * alpha_size)
    alpha = np.where(at_zero, 0.0, np.where(at_bound, method.bound, point.alpha))
    return alpha[0] - alpha[1], ~(at_zero | at_bound).all(axis=0)
