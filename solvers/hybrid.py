"""The default solver: SMO, and a second-order method wherever that is cheaper.

Explicit features go straight to ``interior`` if that costs less than three passes over K. Otherwise SMO is
tried first, for as much work as those steps would take.

Coordinate descent is slow when the columns differ much in size or C is large. So once halving the gap has
cost as much as a few Newton or interior-point steps, those take over.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from qpsvr._numerics.arrays import Vector, is_sparse
from qpsvr.core.outcome import Result, Status, best_of
from qpsvr.core.solution import Solution

from .centred import CentredProblem
from .coordinate import CoordinateDescent
from .forms.conditioning import MOST_VARIABLES
from .forms.finishing import best_seen
from .forms.interior import is_small
from .forms.search import Search
from .interior.route import FeatureRoute
from .monitor import Halt, Monitor
from .newton.finish import NewtonFinish
from .smo.cache import KernelCache
from .smo_solver import SMO

#: Passes over K that an easy problem takes by SMO.
_FEW_PASSES = 3
#: The operations of an attempt so short that it is always worth making.
_BRIEF_TRY = 5e9
#: Two or three interior-point steps, as a share of that method's price.
_FEW_STEPS = 1 / 8
#: Coordinate descent gives up after this many answers that are not certified.
_CERTIFICATES = 3
#: The share of ``cache_size`` for a factor, or for explicit features.
_FACTOR_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class Hybrid(SMO):
    """SMO with extrapolation and a Newton finish, and with the same options.

    A linear or polynomial kernel with few features goes to an interior-point method instead. With many,
    SMO is tried first, until it has cost as much as that method would. A linear kernel on sparse data is
    given to coordinate descent before either.

    Half of ``cache_size`` is for the Newton factor. By default that holds 16,100 free variables in float32
    and 11,400 in float64, and a larger free set is left to SMO. The same half, but at least 32 MB, is for
    explicit features: by default 3,300 of them, or more on few rows. Interior-point steps do not use
    ``start``.

    ``max_iter`` counts SMO steps, extrapolations, Newton rounds, interior-point steps, and rounds of
    coordinate descent, each of which is several passes over the rows.
    """

    #: What the factor and the block of a working set leave.
    _KERNEL_SHARE = 0.45

    def _finish(self, monitor: Monitor) -> NewtonFinish:
        return NewtonFinish(monitor, self._memory(_FACTOR_SHARE), self.tol)

    def _optimise_form(self, search: Search[Result]) -> Result:
        """Interior-point steps come first where only the variables u are left, and last on a small form."""
        memory = self._memory(_FACTOR_SHARE)
        by_steps = partial(self._by_multipliers, search, self._finish(search.monitor))
        by_interior = partial(search.by_interior_point, memory)
        if len(search.form.c) > MOST_VARIABLES:
            return by_steps()
        if not search.form.parts:
            first = by_interior()
            return best_seen(first, by_steps()) if first.status is Status.INACCURATE else first
        first = by_steps()
        if first.status in (Status.INACCURATE, Status.STALLED) and is_small(search.form):
            return best_seen(first, by_interior())
        return first

    def _optimise(
        self, centred: CentredProblem, cache: KernelCache, beta: Vector, monitor: Monitor
    ) -> Solution:
        problem, memory = centred.problem, self._memory(_FACTOR_SHARE)

        def by_kernel(work_limit: float = math.inf) -> Solution:
            return self._descend(
                centred, cache, beta, self._descent(monitor, self._finish(monitor), work_limit)
            )

        route = FeatureRoute.of(problem, memory)
        if cache.K.is_linear and is_sparse(problem.X):
            solution, beta = self._by_coordinates(centred, cache, beta, monitor, route)
            if solution is not None:
                return solution
        if route is None or _constant_fits(centred, cache):
            return by_kernel()
        if route.price < _FEW_PASSES * problem.n_rows**2 * cache.entry_cost:
            first = route.solve(centred, monitor, self.tol, self.name)
            if first.status is not Status.INACCURATE:
                return first
            # Weights of very different sizes can defeat interior-point steps, but not SMO.
            second = by_kernel(work_limit=monitor.work + max(route.price, _BRIEF_TRY))
            return second if second.status is Status.OPTIMAL else first
        first = by_kernel(work_limit=route.price)
        if first.status not in (Status.INACCURATE, Status.STALLED):
            return first
        second = route.solve(centred, monitor, self.tol, self.name)
        if second.status is Status.MAX_TIME:  # SMO's answer may still be the better one.
            first = Solution.from_certificate(problem, first, first.certificate, self.name, second.status)
            return min(second, first, key=lambda solution: solution.objective)
        return best_of(second, first) if second.status is Status.INACCURATE else second

    def _by_coordinates(
        self,
        centred: CentredProblem,
        cache: KernelCache,
        beta: Vector,
        monitor: Monitor,
        route: FeatureRoute | None,
    ) -> tuple[Solution | None, Vector]:
        """The answer, unless a second-order method should take over from the β that was reached."""
        descent, target = CoordinateDescent(centred, cache, beta, monitor), self.tol / 2
        largest_factor = self._finish(monitor).factor.capacity(np.float64)

        def patience(free: int) -> float:
            """What a few steps of the other method cost. If there is none, the solve has stalled."""
            rows = free if free <= largest_factor else len(beta)
            by_kernel = rows**3 + 3 * rows**2 * cache.entry_cost + _BRIEF_TRY / 10
            return min(
                by_kernel, descent.longest_wait, math.inf if route is None else route.price * _FEW_STEPS
            )

        for _ in range(_CERTIFICATES):
            status = Status.INACCURATE
            try:
                descent.run(target, patience)
            except Halt as halt:
                status = halt.status
            if status is Status.STALLED:
                break
            solution = self._certified(centred, cache, centred.feasible(descent.beta), status)
            if solution.status is not Status.INACCURATE or centred.targets.are_reached_by(solution):
                return solution, solution.beta
            target /= 16
        return None, descent.beta


def _constant_fits(centred: CentredProblem, cache: KernelCache) -> bool:
    """Whether β = 0 is optimal. An interior-point method would approach it only slowly."""
    return centred.whole(cache, np.zeros(len(centred.y))).kkt_state().violation == 0
