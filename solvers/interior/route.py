"""Solve a problem through its explicit features: interior-point steps, then exact zeros and bounds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.linalg

from qpsvr._numerics.arrays import Index, Vector
from qpsvr.core.certificate.measures import Measure, measures
from qpsvr.core.kernels.features import Monomials
from qpsvr.core.models import FeatureModel
from qpsvr.core.outcome import Status, best_of
from qpsvr.core.problem import Problem
from qpsvr.core.solution import Solution

from ..centred import CentredProblem
from ..monitor import Halt, Monitor
from ..smo.kkt import KKTState
from .feature_matrix import FeatureMatrix
from .method import InteriorPoint, Iterate
from .stopping import iterate, snapped

#: The steps that a typical problem takes, for pricing the route.
_TYPICAL_STEPS = 20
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
        B = np.ones((len(rows), int(problem.fit_intercept)))
        method = InteriorPoint(
            Phi, centred.y[rows], centred.dual.take(rows), B, np.zeros(B.shape[1]), centred.length
        )
        point, status = iterate(method, monitor, tol, partial(_distance, problem, rows, method))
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


def _distance(problem: Problem, rows: Index, method: InteriorPoint, point: Iterate) -> tuple[float, float]:
    """The relative gap of an iterate on these training rows, and its largest violation."""
    dual, beta, norm = method.dual, point.beta, float(point.w @ point.w)
    variation, b = method.features.times(point.w), float(point.u.sum())
    errors = method.y - variation
    kkt = KKTState.of(beta, dual.diagonal * beta - errors, dual, bool(len(method.c)), b, point.tube)
    mismatch = point.w - method.features.transposed_times(beta)
    if problem.scales.is_lopsided:
        fitted = np.full(problem.n_rows, problem.scales.centre + b)
        fitted[rows] += variation
        sizes = [measure.take(rows) for measure in measures(problem, fitted, norm, point.tube)]
    else:
        losses = kkt.total_gap + beta @ (errors - b) - dual.conjugate(beta).sum()
        sizes = [Measure(1.0, norm / 2 + float(losses))]
    gaps = (
        max(float((shares * kkt.row_gaps).sum() + mismatch @ mismatch / 2), method.complementarity(point))
        / max(size, 1e-300)
        for shares, size in sizes
    )
    return max(*gaps, kkt.leak / problem.scales.length), kkt.violation


def _tidied(method: InteriorPoint, point: Iterate) -> Vector:
    """The snapped β, with the least change to some free rows that restores (9), (10) and the ν budget."""
    dual, Phi = method.dual, method.features
    beta, free = snapped(method, point)
    room = np.minimum.reduce([np.abs(beta), dual.upper - beta, beta - dual.lower])
    rows = np.flatnonzero(free)
    rows = np.sort(rows[np.argsort(-room[rows], kind="stable")[: 4 * Phi.size + 16]])
    if len(rows) == 0:
        return beta
    balanced = bool(len(method.c))
    sums, shortfalls = [np.ones(len(rows)) * balanced], [-beta.sum() * balanced]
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
