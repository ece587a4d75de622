"""Coordinate descent on the dual, for a linear kernel on sparse data (Hsieh et al. 2008, Ho and Lin 2012).

With w = Σβx at hand, the slope along βᵢ is w·xᵢ + b + dᵢβᵢ − yᵢ ± εᵢ. So a step on one variable costs only
the stored values of its row, and no entry of K is ever computed.

One variable cannot keep Σβ = 0, so the method of multipliers does: b = b₀ + σΣβ, and after each pass b₀
becomes b. The ν budget is kept in the same way, with the tube's half-width as its multiplier. So the
intercept is not penalised, and every loss with a dual box is taken.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Matrix, Vector, is_sparse, without_empty_columns
from qpsvr._numerics.costs import LARGEST_TILE_TASK, ROUND_OVERHEAD, ROW_COST, VALUE_COST
from qpsvr._numerics.jit import compiled, inlined, summing
from qpsvr._numerics.quantiles import median
from qpsvr.core.form.standard import Point, StandardForm
from qpsvr.core.outcome import Status

from .method import BRIEF_TRY, Job, Method, Run
from .monitor import Halt
from .newton.factor import FreeFactor
from .smo.cache import KernelCache
from .smo.kkt import KKTState
from .smo.kkt import multipliers as estimated_multipliers
from .smo.multipliers import Multipliers

#: σ, as a share of the median ‖x‖². More keeps Σβ nearer to 0, but shortens the steps.
_STIFFNESS = 0.1
#: A round ends when the violation has fallen by this factor.
_REDUCTION = 0.15
#: This many rows that lie together in memory are visited together, since reading at random is far slower.
_RUN = 16
#: If this many passes do not halve the gap, the descent has stalled.
_PATIENT_PASSES = 2000
#: The most work in a round, during which Ctrl-C has to wait.
_LONGEST_ROUND = 4 * LARGEST_TILE_TASK
#: Two or three interior-point steps, as a share of that method's cost.
_FEW_STEPS = 1 / 8
#: It gives up after this many answers that are not certified.
_CERTIFICATES = 3


class Coordinates(Method):
    """It is slow when the columns differ much in size or C is large.

    So it stops once halving the gap has cost as much as a few steps of Newton's method, with a factor of up
    to ``factor_memory`` bytes, or of the interior-point method.
    """

    def __init__(self, factor_memory: float) -> None:
        self._factor_memory = factor_memory

    def takes(self, form: StandardForm) -> bool:
        return form.is_plain and is_sparse(form.parts[0].points) and form.parts[0].tested.operator.is_linear

    def cost(self, form: StandardForm, effort: float = 0) -> float:
        return float(form.parts[0].points.nnz)

    def is_worth_repeating(self, failures: int, has_gained: bool) -> bool:
        return failures < _CERTIFICATES

    def run(self, job: Job) -> Run:
        form, status = job.task.form, Status.INACCURATE
        descent, entry_cost = _Descent(job), form.parts[0].tested.operator.entry_cost
        largest_factor = FreeFactor(job.monitor, self._factor_memory).capacity(np.float64)

        start = job.monitor.work

        def patience(free: int) -> float:
            rows = free if free <= largest_factor else form.n_rows
            by_kernel = rows**3 + 3 * rows**2 * entry_cost + BRIEF_TRY / 10
            return min(by_kernel, descent.longest_wait, (job.budget() - start) * _FEW_STEPS)

        try:
            descent.run(job.tol / 2 / 16**job.failures, patience)
        except Halt as halt:
            status = halt.status
        beta = form.dual.project(descent.beta, form.is_balanced)
        return Run([form.with_best_intercept(Point(beta, np.zeros(len(form.c))))], status)


class _Descent:
    def __init__(self, job: Job) -> None:
        [part], self._monitor, self._random = job.task.form.parts, job.monitor, np.random.default_rng(0)
        self._y, (self._X,) = job.task.form.y, without_empty_columns(part.points)
        cache = KernelCache.of(part.tested.operator, 0)
        self._whole = whole = Multipliers(job.task, cache).whole()
        self.beta, dual = whole.beta, whole.dual
        # Where every β is tiny, b could not otherwise travel as far as y in a few passes.
        all_beta = len(whole) * median((dual.upper - dual.lower)[dual.upper > dual.lower])
        self._sigma = max(_STIFFNESS * median(cache.diagonal), whole.context.length / all_beta)
        self._sigma = self._sigma or _STIFFNESS * float(cache.diagonal.max()) or 1.0
        self._curvature = np.maximum(whole.curvature, EPS * self._sigma)  # A row may be empty.
        #: The most operations that halving the gap may take.
        self.longest_wait = _PATIENT_PASSES * (
            VALUE_COST * self._X.nnz + ROW_COST * len(whole) + ROUND_OVERHEAD
        )
        box = dual.lower, dual.upper, dual.epsilon
        #: b, and the half-width that a spent ν budget adds to the tube.
        self._multipliers = np.array(
            estimated_multipliers(whole.beta, whole.g, *box, whole.balanced, whole.slack)
        )

    def run(self, target: float, patience: Callable[[int], float]) -> None:
        """Improve β until the gap meets the target, or only rounding is left. Raises ``Halt``.

        ``patience`` gives the work in which the gap must halve, given the number of free variables.
        """
        monitor, X, dual = self._monitor, self._X, self._whole.dual
        best_gap, work_at_best, w = math.inf, monitor.work, X.T @ self.beta
        while True:
            objective = float(self.beta @ self._y - w @ w / 2 - dual.conjugate(self.beta).sum())
            g = (K_beta := X @ w) + dual.diagonal * self.beta - self._y
            whole = replace(self._whole, beta=self.beta, g=g, K_beta=K_beta, objective=objective)
            b, tube = self._multipliers
            whole.measures = whole.context.measures(whole, b, tube)
            # The multipliers are given, so each variable is judged alone.
            kkt = KKTState.of(self.beta, g, dual, False, b, tube)
            gap, violation = whole.gap(kkt), max(kkt.violation, self._sigma * self._excess(tube))
            monitor.report(gap, violation, len(kkt.free), len(g), "coordinate")
            if (gap <= target and violation <= 2 * kkt.violation) or violation <= whole.noise(kkt):
                return
            if gap < best_gap / 2:
                best_gap, work_at_best = gap, monitor.work
            if not (work_left := patience(len(kkt.free)) - (monitor.work - work_at_best)) > 0:
                raise Halt(Status.STALLED)
            monitor.check_limits()
            self._round(np.flatnonzero(kkt.row_violations > -violation), w, _REDUCTION * violation, work_left)

    def _excess(self, tube: float) -> float:
        """How far β is from meeting Σβ = 0 and the ν budget."""
        overspent = float(np.abs(self.beta).sum()) - self._whole.dual.budget
        return max(abs(float(self.beta.sum())) * self._whole.balanced, overspent, -overspent if tube else 0.0)

    def _round(self, active: Index, w: Vector, goal: float, most_work: float) -> None:
        """Passes over these variables, in a random order."""
        monitor, dual, rows = self._monitor, self._whole.dual, self._random.permutation(active)
        X, columns = self._X[rows], (self.beta, self._y, self._curvature, *dual.table)
        variables = np.stack([column[rows] for column in columns], axis=1)
        sigmas = self._sigma * np.array([self._whole.balanced, math.isfinite(dual.budget)])
        excesses = np.array([self.beta.sum(), np.abs(self.beta).sum() - min(dual.budget, 1e300)])
        cost = VALUE_COST * X.nnz + ROW_COST * len(rows) + 1
        most, seed = int(2 + min(_LONGEST_ROUND, most_work) / cost), int(self._random.integers(2**62))
        arrays = X.indptr, X.indices, X.data, variables, w, self._multipliers, excesses, sigmas
        passes = _passes(*arrays, goal, most, seed)
        self.beta[rows] = variables[:, 0]
        monitor.steps += 1
        monitor.spend(ROUND_OVERHEAD + VALUE_COST * self._X.nnz + cost * passes)


@compiled
def _passes(
    starts: Index, features: Index, values: Vector, variables: Matrix, w: Vector,
    multipliers: Vector, excesses: Vector, sigmas: Vector, goal: float, most: int, seed: int,
) -> int:  # fmt: skip
    """Until no variable of a pass violates the KKT conditions by more than ``goal``. Returns their number.

    Each row of ``variables`` is β, y, Hᵢᵢ and the dual box. ``excesses`` are Σβ, and ‖β‖₁ less the budget.
    """
    runs, passes, violation = np.arange(0, len(variables), _RUN), 0, np.inf
    while violation > goal and passes < most:
        violation, passes = 0.0, passes + 1
        b, tube = _shifted(multipliers, excesses, sigmas)
        for k in range(len(runs)):
            seed = (seed * 6364136223846793005 + 1442695040888963407) & (2**63 - 1)  # Knuth's generator.
            other = k + (seed >> 31) % (len(runs) - k)
            runs[k], runs[other] = runs[other], runs[k]
            for i in range(runs[k], min(runs[k] + _RUN, len(variables))):
                beta, y, curvature, lower, upper, epsilon, d = variables[i]
                slope = _dot(features, values, starts[i], starts[i + 1], w) + b + d * beta - y
                stiffness = curvature + sigmas[0] + sigmas[1]
                # The minimum of a parabola with a kink at 0, within the bounds.
                pull = stiffness * beta - slope
                size = max(abs(pull) - epsilon - tube, 0.0) / stiffness
                new = min(size, upper) if pull > 0 else max(-size, lower)
                change = new - beta
                if change != 0:
                    for p in range(np.uintp(starts[i]), np.uintp(starts[i + 1])):
                        w[np.uintp(features[p])] += change * values[p]
                    variables[i, 0], violation = new, max(violation, abs(change) * stiffness)
                    excesses[0], excesses[1] = excesses[0] + change, excesses[1] + (abs(new) - abs(beta))
                    b, tube = _shifted(multipliers, excesses, sigmas)
        violation = max(violation, abs(b - multipliers[0]), abs(tube - multipliers[1]))
        multipliers[0], multipliers[1] = b, tube
    return passes


@inlined
def _shifted(multipliers: Vector, excesses: Vector, sigmas: Vector) -> tuple[float, float]:
    return multipliers[0] + sigmas[0] * excesses[0], max(multipliers[1] + sigmas[1] * excesses[1], 0.0)


@summing
def _dot(features: Index, values: Vector, start: int, stop: int, w: Vector) -> float:
    total = 0.0
    for p in range(np.uintp(start), np.uintp(stop)):
        total += values[p] * w[np.uintp(features[p])]
    return total
