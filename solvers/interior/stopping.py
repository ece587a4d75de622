"""When interior-point steps stop, and which β they show to be at 0 or at a bound."""

from __future__ import annotations

import math

import numpy as np

from qpsvr._numerics.arrays import EPS, Mask, Vector
from qpsvr.core.certificate.bounds import ERROR_MARGIN, growth
from qpsvr.core.outcome import Status

from ..monitor import Halt, Monitor
from ..smo.kkt import KKTState
from .steps import InteriorPoint, Iterate

#: Steps without a better gap after which to stop.
_PATIENCE = 40
#: A relative gap above this shows no progress.
_ROUGH = 0.1


def iterate(
    method: InteriorPoint, monitor: Monitor, tol: float, goal: float
) -> tuple[Iterate, float, Status]:
    """The iterate with the least gap, that gap, and the status to give if it cannot be certified.

    The steps end at the relative gap ``goal``, or once they gain nothing.
    """
    points = method.iterates()
    best = point = next(points)
    best_gap, idle, earlier = math.inf, 0, math.inf
    try:
        while True:
            gap, violation, of_products = _distance(method, point)
            best, best_gap, idle = (point, gap, 0) if gap <= best_gap else (best, best_gap, idle + 1)
            # Once the products meet the goal, the rest of the gap is rounding, which no step removes.
            is_ending = best_gap < tol or of_products <= max(goal, EPS)
            # On the way to a tiny optimum, the objective falls as fast as the gap does.
            products = method.complementarity(point)
            if not is_ending and best_gap >= _ROUGH and products <= earlier / 2:
                idle = 0
            earlier = min(earlier, products)
            if monitor.listeners:
                free = int(_snapped(method, point)[1].sum())
                monitor.report(gap, violation, free, len(method.y), "interior")
            if gap <= goal or idle > (2 if is_ending else _PATIENCE):
                break
            monitor.check_limits()
            point = next(points)
            monitor.steps += 1
    except StopIteration:
        pass
    except Halt as halt:
        return best, best_gap, halt.status
    return best, best_gap, Status.INACCURATE


def _distance(method: InteriorPoint, point: Iterate) -> tuple[float, float, float]:
    """The relative gap of an iterate, its largest violation, and the part of that gap that is due to μ."""
    equations, dual, beta, length = method.equations, method.dual, point.beta, method.length
    G_beta, of_all_rows = equations.functions(beta, point.x), equations.of_all_rows
    r = method.y - G_beta - equations.variables(point.x)
    kkt = KKTState.of(beta, dual.diagonal * beta - r, dual, False, 0.0, point.tube)
    excess, count = equations.excess(beta, point.x, equations.c), equations.n_weights
    mismatch, unbalanced = excess[:count], excess[count:] / np.sqrt(equations.squares[count:])
    common = float(mismatch @ mismatch) / 2 + math.sqrt(unbalanced @ unbalanced * len(r)) * length
    square = float(beta @ G_beta - mismatch @ point.x[:count])
    measures = method.objective.measures(
        of_all_rows(beta), of_all_rows(G_beta), square, equations.u(point.x), point.tube
    )
    worst, row_gaps = kkt.infeasibility / length, of_all_rows(kkt.row_gaps)
    # No gap is small beside an objective that is 0 but for rounding.
    may_be_zero = worst <= ERROR_MARGIN * EPS and not (equations.form.is_plain or equations.c.any())
    if may_be_zero and measures[0].size <= growth(dual, 0 * beta, r, np.full(len(r), EPS * length)).sum():
        return worst, kkt.violation, math.inf
    products, of_products = method.complementarity(point), 0.0
    for measure in measures:
        gap = max(measure.total(row_gaps) + common, products)
        size = measure.size or EPS * gap or 1.0
        worst, of_products = max(worst, gap / size), max(of_products, products / size)
    return worst, kkt.violation, of_products if method.pairs else math.inf


def exact_beta(method: InteriorPoint, point: Iterate) -> Vector:
    """With exact zeros and bounds. The rows with the most room are the first to make up for that."""
    dual, (beta, is_free) = method.dual, _snapped(method, point)
    room, free = (
        np.minimum.reduce([np.abs(beta), dual.upper - beta, beta - dual.lower]),
        np.flatnonzero(is_free),
    )
    is_spent = method.budgeted and point.unspent * method.length < point.tube * dual.budget
    return method.equations.restored(beta, point.x, free[np.argsort(-room[free], kind="stable")], is_spent)


def _snapped(method: InteriorPoint, point: Iterate) -> tuple[Vector, Mask]:
    """β with each α put at 0 or its bound where that is the smaller of its pair, and the free rows."""
    alpha_size = np.minimum(method.bound, point.alpha.max())
    at_zero = ~method.live | (point.alpha * method.length < point.room * alpha_size)
    at_bound = method.capped & (point.spare * method.length < point.xi * alpha_size)
    alpha = np.where(at_zero, 0.0, np.where(at_bound, method.bound, point.alpha))
    return alpha[0] - alpha[1] + point.whole, ~((at_zero | at_bound).all(axis=0) & method.is_split)
