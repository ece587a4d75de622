"""Interior-point steps as a ``Method``: for a form whose functions have few coordinates, or that has none.

The coordinates are a plain form's explicit features, the variables that have a square of their own, or as a
last resort the columns of a factor of each K. The steps do not use a start.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import scipy.linalg

from qpsvr._numerics.arrays import EPS, Vector
from qpsvr.core.certificate.bounds import ERROR_MARGIN, growth
from qpsvr.core.form.standard import Point, StandardForm
from qpsvr.core.kernels.features import Monomials
from qpsvr.core.models import FeatureModel
from qpsvr.core.outcome import Status
from qpsvr.core.reductions.features import MOST_VARIABLES, Squared

from ..equalities import orthonormal
from ..method import Job, Method, Run
from ..objective import Objective
from ..smo.kkt import KKTState
from .feature_matrix import FeatureMatrix
from .steps import InteriorPoint, Iterate
from .stopping import iterate, snapped

#: The steps that a typical problem takes.
_TYPICAL_STEPS = 20
#: Bytes that are allowed under any budget, since SMO is no substitute on a few badly scaled features.
_LEAST_MEMORY = 2**25
#: The most points whose kernel matrices are factored.
_FEW_POINTS = 1500


class Interior(Method):
    """``memory`` is in bytes."""

    has_fixed_cost = True

    def __init__(self, memory: float) -> None:
        self._memory = max(memory, _LEAST_MEMORY)

    def _features(self, form: StandardForm) -> Monomials | None:
        if not (form.is_plain and (features := form.parts[0].features)):
            return None
        square = 8 * min(features.size, form.n_rows) * features.size
        return features if 12 * square <= self._memory else None  # A dozen squares are held at once.

    def takes(self, form: StandardForm) -> bool:
        is_small = sum(len(part.c) for part in form.parts) <= _FEW_POINTS and form.n_rows <= 8 * _FEW_POINTS
        if not (is_small or self._features(form) or not form.parts) or len(form.c) > MOST_VARIABLES:
            return False
        return bool(form.dual.counted.any()) and not (self._features(form) and _constant_fits(form))

    def cost(self, form: StandardForm) -> float:
        features = self._features(form)
        if form.parts and not features:
            return math.inf
        rows, size = form.n_rows, features.size if features else len(form.c)
        rank = min(rows, size)
        return _TYPICAL_STEPS * (rows * rank**2 + rank**3 / 3) + 6 * rows * rank * size

    def run(self, job: Job) -> Run:
        solve = _Solve(job, self._features(job.task.form), self._memory)
        last, status = iterate(solve.steps, job.monitor, job.tol, solve.distance)
        solve.steps.features.checkpoint = lambda: None  # What is left has to be done whatever the time.
        return Run(solve.points(last, status), status)


class _Solve:
    """The steps on the rows that count, and the way from an iterate back to the form."""

    def __init__(self, job: Job, features: Monomials | None, memory: float) -> None:
        form, self._features, checkpoint = job.task.form, features, job.monitor.check_time
        # As rows, squares would each be two α, whose difference is lost when the optimum is tiny.
        self._squared = None if form.is_plain else Squared(form)
        self._form = form = self._squared.rest if self._squared else form
        self._rows = rows = slice(None) if form.dual.counted.all() else np.flatnonzero(form.dual.counted)
        if features:
            X = form.parts[0].points
            Phi = FeatureMatrix(
                features,
                X if isinstance(rows, slice) else X[rows],
                form.parts[0].has_intercept,
                memory,
                checkpoint,
            )
        else:
            columns = [self._squared.features.toarray()] if self._squared else []
            columns += [part.A @ part.factor()[0] / math.sqrt(part.weight) for part in form.parts]
            X = np.column_stack([*columns, np.zeros(form.n_rows)])[rows]
            Phi = FeatureMatrix(Monomials(X.shape[1]), X, False, memory, checkpoint)
        self._objective = Objective(form)
        Q, self._T = orthonormal(form.B if isinstance(rows, slice) else form.B[rows])
        dual, length = form.dual.take(np.arange(form.n_rows)[rows]), float(job.task.sizes.rows[0])
        self.steps = InteriorPoint(Phi, self._objective.y[rows], dual, Q, form.c @ self._T, length)

    def _of_all_rows(self, values: Vector) -> Vector:
        if isinstance(self._rows, slice):
            return values
        whole = np.zeros(self._form.n_rows)
        whole[self._rows] = values
        return whole

    def distance(self, point: Iterate) -> tuple[float, float]:
        """The relative gap of an iterate, and its largest violation."""
        steps, dual, beta = self.steps, self.steps.dual, point.beta
        G_beta = steps.features.times(point.w)
        r = steps.y - G_beta - steps.B.dot(point.u)
        kkt = KKTState.of(beta, dual.diagonal * beta - r, dual, False, 0.0, point.tube)
        mismatch, excess = point.w - steps.features.transposed_times(beta), beta @ steps.B - steps.c
        common = float(mismatch @ mismatch) / 2 + math.sqrt(excess @ excess * len(r)) * steps.length
        measures = self._objective.measures(
            self._of_all_rows(beta),
            self._of_all_rows(G_beta),
            float(point.w @ point.w),
            self._T @ point.u,
            point.tube,
        )
        worst, row_gaps = kkt.infeasibility / steps.length, self._of_all_rows(kkt.row_gaps)
        # No gap is small beside an objective that is 0 but for rounding.
        may_be_zero = worst <= ERROR_MARGIN * EPS and not (self._form.is_plain or steps.c.any())
        if (
            may_be_zero
            and measures[0].size <= growth(dual, 0 * beta, r, np.full(len(r), EPS * steps.length)).sum()
        ):
            return worst, kkt.violation
        for measure in measures:
            gap = max(measure.total(row_gaps) + common, steps.complementarity(point))
            worst = max(worst, gap / (measure.size or EPS * gap or 1.0))
        return worst, kkt.violation

    def points(self, last: Iterate, status: Status) -> Iterator[Point]:
        """With exact zeros and bounds, and then as it is."""
        if status is Status.INACCURATE:  # If it was cut short, nothing shows which β are 0.
            exact = _tidied(self.steps, last) if self._form.is_plain else snapped(self.steps, last)[0]
            yield self._point(last, exact)
        yield self._point(last, last.beta)

    def _point(self, last: Iterate, beta: Vector) -> Point:
        form, Phi, beta, u = self._form, self.steps.features, self._of_all_rows(beta), self._T @ last.u
        w = Phi.original(last.w)
        if self._squared:
            return self._squared.original(Point(beta, u), w[: len(self._squared.columns)])
        own = [FeatureModel(self._features, Phi.centre, w, 0.0)] if self._features else None
        return form.with_best_intercept(Point(form.dual.project(beta, form.is_balanced), u, own))


def _constant_fits(form: StandardForm) -> bool:
    """Whether β = 0 is optimal for a plain form. The steps would approach it only slowly."""
    dual = form.dual
    floor = (form.y - dual.epsilon).max(where=dual.upper > 0, initial=-np.inf)
    ceiling = (form.y + dual.epsilon).min(where=dual.lower < 0, initial=np.inf)
    return bool(floor <= ceiling if len(form.c) else floor <= 0 <= ceiling)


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
