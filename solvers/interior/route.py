"""Solve a problem through its explicit features: interior-point steps, then exact zeros and bounds."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.linalg

from qpsvr._numerics.arrays import Index, Mask, Vector
from qpsvr.core.certificate.measures import Measure, measures
from qpsvr.core.kernels.features import Monomials
from qpsvr.core.models import FeatureModel
from qpsvr.core.problem import Problem
from qpsvr.core.solution import Solution, Status, best_of

from ..centred import CentredProblem
from ..monitor import Halt, Monitor
from ..smo.kkt import KKTState
from .feature_matrix import FeatureMatrix
from .method import InteriorPoint, Iterate

#: Steps without a better gap after which to stop.
_PATIENCE = 40
#: The steps that a typical problem takes, for pricing the route.
_TYPICAL_STEPS = 20
#: Near the end a step gains two digits. Going on this far below ``tol`` shows clearly which β are 0.
_OVERSHOOT = 1e-4
#: Bytes that are allowed under any budget, since SMO is no substitute on a few badly scaled features.
_LEAST_MEMORY = 2**25


@dataclass(frozen=True)
class FeatureRoute:
    problem: Problem
    features: Monomials
    memory: float

    @classmethod
    def of(cls, problem: Problem, memory: float) -> FeatureRoute | None:
        """``None`` unless the kernel has explicit features, and few enough for ``memory`` bytes."""
        features = problem.kernel.features(problem.X.shape[1])
        if features is None:
            return None
        route = cls(problem, features, max(memory, _LEAST_MEMORY))
        # A dozen squares are held at once.
        return route if 8 * 12 * route._rank * features.size <= route.memory else None

    @property
    def _rank(self) -> int:
        return min(self.features.size, self.problem.n_rows)

    @property
    def price(self) -> float:
        """The operations that it should take."""
        rows, rank = self.problem.n_rows, self._rank
        return _TYPICAL_STEPS * (rows * rank**2 + rank**3 / 3) + 6 * rows * rank * self.features.size

    def solve(self, centred: CentredProblem, monitor: Monitor, tol: float, solver: str) -> Solution:
        problem = self.problem
        rows = np.flatnonzero(centred.dual.upper > centred.dual.lower)
        X = problem.X if len(rows) == problem.n_rows else problem.X[rows]
        try:
            Phi = FeatureMatrix(self.features, X, problem.fit_intercept, self.memory, monitor.check_time)
        except Halt as halt:
            flat = np.zeros(problem.n_rows)
            return Solution.from_dual(problem, flat, tol=tol, solver=solver, otherwise=halt.status)
        method = InteriorPoint(
            Phi, centred.y[rows], centred.dual.take(rows), problem.fit_intercept, problem.scales.length
        )
        point, status = _iterate(method, monitor, tol, partial(_distance, problem, rows, method))
        Phi.checkpoint = lambda: None  # What is left has to be done whatever the time.

        model = FeatureModel(self.features, Phi.centre, Phi.original(point.w), 0.0)
        model = replace(model, offset=centred.intercept(model.variation(problem.X)))

        def certified(beta_of_rows: Vector) -> Solution:
            beta = np.zeros(problem.n_rows)
            beta[rows] = beta_of_rows
            return Solution.from_dual(
                problem, centred.feasible(beta), w=model, tol=tol, solver=solver, otherwise=status
            )

        if status is not Status.INACCURATE:  # Far from the optimum, nothing shows which β are 0.
            return certified(point.beta)
        tidy = certified(_tidied(method, point))
        return tidy if tidy.status is Status.OPTIMAL else best_of(certified(point.beta), tidy)


def _iterate(
    method: InteriorPoint, monitor: Monitor, tol: float, distance: Callable[[Iterate], tuple[float, float]]
) -> tuple[Iterate, Status]:
    """The iterate with the least gap, and the status to give if it cannot be certified."""
    points = method.iterates()
    best = point = next(points)
    best_gap, idle = math.inf, 0
    try:
        while True:
            gap, violation = distance(point)
            best, best_gap, idle = (point, gap, 0) if gap <= best_gap else (best, best_gap, idle + 1)
            if monitor.listeners:
                free = int(_snapped(method, point)[1].sum())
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


def _distance(problem: Problem, rows: Index, method: InteriorPoint, point: Iterate) -> tuple[float, float]:
    """The relative gap of an iterate on these training rows, and its largest violation."""
    dual, beta, norm = method.dual, point.beta, float(point.w @ point.w)
    variation = method.features.times(point.w)
    errors = method.y - variation
    kkt = KKTState.of(beta, dual.diagonal * beta - errors, dual, method.balanced, point.b, point.tube)
    mismatch = point.w - method.features.transposed_times(beta)
    if problem.scales.is_lopsided:
        fitted = np.full(problem.n_rows, problem.scales.centre + point.b)
        fitted[rows] += variation
        sizes = [measure.take(rows) for measure in measures(problem, fitted, norm, point.tube)]
    else:
        losses = kkt.row_gaps.sum() + beta @ (errors - point.b) - dual.conjugate(beta).sum()
        sizes = [Measure(1.0, norm / 2 + float(losses))]
    gaps = (
        max(float((shares * kkt.row_gaps).sum() + mismatch @ mismatch / 2), method.complementarity(point))
        / max(size, 1e-300)
        for shares, size in sizes
    )
    return max(*gaps, kkt.leak / problem.scales.length), kkt.violation


def _snapped(method: InteriorPoint, point: Iterate) -> tuple[Vector, Mask]:
    """β with each α put at 0 or its bound where that is the smaller of its pair, and the free rows."""
    alpha_size = np.minimum(method.bound, point.alpha.max())
    at_zero = ~method.live | (point.alpha * method.length < point.room * alpha_size)
    at_bound = method.capped & (point.spare * method.length < point.xi * alpha_size)
    alpha = np.where(at_zero, 0.0, np.where(at_bound, method.bound, point.alpha))
    return alpha[0] - alpha[1], ~(at_zero | at_bound).all(axis=0)


def _tidied(method: InteriorPoint, point: Iterate) -> Vector:
    """The snapped β, with the least change to some free rows that restores (9), (10) and the ν budget."""
    dual, Phi = method.dual, method.features
    beta, free = _snapped(method, point)
    room = np.minimum.reduce([np.abs(beta), dual.upper - beta, beta - dual.lower])
    rows = np.flatnonzero(free)
    rows = np.sort(rows[np.argsort(-room[rows], kind="stable")[: 4 * Phi.size + 16]])
    if len(rows) == 0:
        return beta
    sums, shortfalls = [np.ones(len(rows)) * method.balanced], [-beta.sum() * method.balanced]
    if method.budgeted and point.unspent * method.length < point.tube * dual.budget:
        sums.append(np.sign(beta[rows]))
        shortfalls.append(dual.budget - np.abs(beta).sum())
    A = np.array(sums)
    inverse = np.linalg.pinv(A)
    beta[rows] += inverse @ shortfalls
    moves = Phi.rows(rows).T
    moves = moves - moves @ inverse @ A
    change = scipy.linalg.lstsq(
        moves, point.w - Phi.transposed_times(beta), cond=1e-13, lapack_driver="gelsy"
    )[0]
    beta[rows] += change - inverse @ (A @ change)
    return beta
