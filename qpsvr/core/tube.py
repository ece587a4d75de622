"""How wide the hard tube (4) has to be, by a linear program. It gives advice, and decides no status.

    min t   with   |yᵢ − f(xᵢ)| ≤ εᵢ + t

With a nearly singular K, such as RBF on close points, a narrow tube needs huge coefficients. If they would
pass 1e7 times the range of y, the ε reported is the least with coefficients up to 10 times that range, so
that it can be certified. Above rank 500 only repeated rows count, and the ε reported is a lower bound.

The program resolves a fixed share of the range of the targets. So if some are far out, the other rows are
also measured alone, and the ε that they need is a lower bound.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Mask, Matrix, Vector, squared_norms
from qpsvr._numerics.interruptible import interruptibly
from qpsvr._numerics.threads import using_threads

from .basis import pivoted_factor
from .kernels.items import distinct_rows
from .problem import Problem, check_problem

#: Beyond this rank the linear program would take far longer than a fit.
MOST_RANK = 500
#: In exact arithmetic an RBF kernel fits any tube on distinct rows, by coefficients so large that f is
#: lost in their rounding. So the coefficients are limited to this multiple of the range of y.
_LARGEST_COEFFICIENT = 1e7
#: Where that limit is what decides the tube, β at the threshold is far too large to certify. The tube that
#: is reported then uses this smaller limit.
_MODEST_COEFFICIENT = 10.0
#: Fractions of the range of y: what the linear program resolves, and the room left in a reported tube.
_RESOLUTION, _ROOM = 1e-10, 2e-9
#: HiGHS's interior-point method takes tens of steps. If it stalls, it has no limit of its own.
_MOST_INTERIOR_STEPS = 300


@dataclass(frozen=True)
class NarrowestTube:
    """The least ε, the same in every row, for which (4) is feasible."""

    epsilon: float
    #: The numerical rank of K on the distinct rows, centred if there is an intercept. Above ``MOST_RANK``
    #: it is ``None``: K is then taken to have full rank, and ``epsilon`` is a lower bound.
    rank: int | None

    def __float__(self) -> float:
        return self.epsilon


def narrowest_tube(problem: Problem) -> NarrowestTube:
    """The narrowest tube that holds every row of weight above 0. The problem's loss and C play no part.

    ε is rounded up so that it can itself be solved for: by 2e-9 of the range of y, and by more where K is
    so near singular that a narrower tube needs coefficients too large to certify. Above rank 500 only
    repeated rows count, so ε is a lower bound. At a rank of a few hundred this takes seconds.
    """
    check_problem(problem)
    with using_threads():
        every = list(_fits_to_try(problem, problem.cost > 0))
        return NarrowestTube(
            max(fits.solvable_widening(problem.y, problem.y) for fits in every), every[0].rank
        )


def needed_tube(
    problem: Problem, rows: Index, widening: float, checkpoint: Callable[[], object]
) -> tuple[float, str]:
    """The ε for a hard tube whose ``rows`` are known to need this ``widening``, and advice in words."""
    dual = problem.form.dual.take(np.arange(problem.n_rows))
    has_floor, has_ceiling = (np.isinf(side) & dual.hard_rows for side in (dual.upper, dual.lower))
    floor, ceiling = np.where(has_floor, problem.y, -np.inf), np.where(has_ceiling, problem.y, np.inf)
    every = list(_fits_to_try(problem, dual.hard_rows, checkpoint))
    least = max(fits.solvable_widening(floor, ceiling) for fits in every)
    epsilon = max(least, float(dual.epsilon[rows].min()) + widening)
    if every[0].rank is None or len(every) > 1 or epsilon > least:
        advice = f"It needs epsilon={epsilon:.10g} or more."
    else:
        rank = every[0].rank
        advice = f"At numerical rank {rank}, the narrowest that can be solved for has epsilon={epsilon:.10g}."
    if np.ptp(dual.epsilon[dual.hard_rows]):
        growths = (fits.solvable_widening(floor - dual.epsilon, ceiling + dual.epsilon) for fits in every)
        advice += f" Your own ε, one per row, would each have to grow by {max(*growths, widening):.10g}."
    return epsilon, f"{advice} Widen the tube, or use EpsilonInsensitive."


def _fits_to_try(
    problem: Problem, counted: Mask, checkpoint: Callable[[], object] = lambda: None
) -> Iterator[_Fits]:
    """All these rows, and then the ordinary ones alone, whose errors a far-out target could dwarf."""
    scale = problem.scale
    yield _Fits(problem, np.flatnonzero(counted), scale.span, checkpoint)
    if scale.has_far_targets and (near := counted & (np.abs(problem.y - scale.centre) <= scale.length)).any():
        yield _Fits(problem, np.flatnonzero(near), scale.length, checkpoint)


class _Widening(NamedTuple):
    amount: float
    #: Whether larger coefficients would have made it smaller.
    limited: bool


class _Fits:
    """The values that f can take on some training rows, whose targets span ``scale``."""

    def __init__(self, problem: Problem, rows: Index, scale: float, checkpoint: Callable[[], object]) -> None:
        problem.tested_kernel()  # Refuses an indefinite kernel.
        self.problem, self.rows, self.scale, self.checkpoint = problem, rows, scale, checkpoint
        first, self.group = distinct_rows(problem.X, rows)
        self.distinct = rows[first]

    def solvable_widening(self, floors: Vector, ceilings: Vector) -> float:
        """``least_widening``, with room for a solver to work in."""
        widening, limited = self.least_widening(floors, ceilings)
        if limited:
            widening = self.least_widening(floors, ceilings, _MODEST_COEFFICIENT).amount
        return widening + _ROOM * self.scale if widening > _RESOLUTION * self.scale else 0.0

    @property
    def rank(self) -> int | None:
        return None if self.span is None else len(self.span[1]) - self.problem.fit_intercept

    def least_widening(
        self, floors: Vector, ceilings: Vector, largest: float = _LARGEST_COEFFICIENT
    ) -> _Widening:
        """The least t ≥ 0 with floor − t ≤ f ≤ ceiling + t, given both for every training row."""
        scale, centre = self.scale, self.problem.scale.centre
        floor, ceiling = np.full(len(self.distinct), -np.inf), np.full(len(self.distinct), np.inf)
        np.maximum.at(floor, self.group, (floors[self.rows] - centre) / scale)
        np.minimum.at(ceiling, self.group, (ceilings[self.rows] - centre) / scale)
        # Repeats of a row share one f, whatever the kernel.
        least = max(float((floor - ceiling).max()) / 2, 0.0)
        flat = floor.max() <= ceiling.min() if self.problem.fit_intercept else False
        if flat or self.span is None:
            return _Widening(least * scale, limited=False)
        U, reach = self.span
        amount, limited = _minimax(
            U, largest * reach * (self.problem.scale.span / scale), floor, ceiling, least, self.checkpoint
        )
        return _Widening(amount * scale, limited)

    @cached_property
    def span(self) -> tuple[Matrix, Vector] | None:
        """Orthonormal columns that span f, and how much of each a unit of coefficient gives."""
        problem, count = self.problem, len(self.distinct)
        features = problem.kernel.features(problem.X.shape[1])
        if features is not None and features.size > (MOST_RANK if count > MOST_RANK else 40 * MOST_RANK):
            features = None
        if features is not None:
            # Scaled before centring, so that what rounding leaves of a constant column stays negligible.
            F = features(problem.X[self.distinct])
            F = F / np.where(F.any(axis=0), np.abs(F).max(axis=0), 1) / np.sqrt(count)
        elif (factor := _low_rank_factor(problem, self.distinct)) is not None:
            F = factor
        else:
            return None
        U, sizes, _ = np.linalg.svd(F - F.mean(axis=0) * problem.fit_intercept, full_matrices=False)
        # Explicit features need no coefficients, so only their own rounding limits them.
        reach = sizes**2 if features is None else np.where(sizes > 1e-12, np.inf, 0)
        U, reach = U[:, reach > 4 * EPS], reach[reach > 4 * EPS]
        if problem.fit_intercept:
            return np.column_stack([U, np.full(count, count**-0.5)]), np.append(reach, np.inf)
        return U, reach


def _low_rank_factor(problem: Problem, rows: Index) -> Matrix | None:
    """F with FFᵀ = K / max Kᵢᵢ on these rows, or ``None`` past ``MOST_RANK``. K is never held whole."""
    from scipy.linalg import solve_triangular

    K, noise = problem.tested_kernel().semidefinite, problem.tested_kernel().typical_shift
    diagonal = K.diagonal[rows]
    if diagonal.max() <= 0:
        return np.zeros((len(rows), 1))
    sample = rows[:: -(-len(rows) // (4 * MOST_RANK))]
    sample = np.union1d(sample, rows[diagonal.argmax()])
    for _ in range(8):
        L, pivots = pivoted_factor(K.block(sample, sample), noise)
        if len(pivots) > MOST_RANK:
            return None
        columns = K.block(rows, sample[pivots])
        F: Matrix = solve_triangular(L[pivots], columns.T, lower=True, overwrite_b=True).T
        left_out = (diagonal - squared_norms(F)) / diagonal.max()
        if left_out.max() <= 1000 * EPS + 4 * noise / diagonal.max():
            return np.asarray(F / np.sqrt(diagonal.max()))
        sample = np.union1d(sample[pivots], rows[np.argsort(left_out)[-2 * MOST_RANK :]])
    return None


def _minimax(
    U: Matrix, reach: Vector, floor: Vector, ceiling: Vector, least: float, checkpoint: Callable[[], object]
) -> _Widening:
    """min t ≥ least with floor − t ≤ Ua ≤ ceiling + t and |a| ≤ reach.

    At most one more edge than there are columns decides t, so edges join only once they are violated.
    """
    count, rank = U.shape
    edges = np.concatenate([floor, -ceiling])

    def excess(a: Vector) -> Vector:
        f = U @ a
        return np.asarray(edges - np.concatenate([f, -f]))

    ends = np.where(np.isinf(floor), ceiling, floor), np.where(np.isinf(ceiling), floor, ceiling)
    # Least squares comes first. It is the answer if U has full rank, and often shows a tube to be feasible.
    beyond = excess(np.clip((ends[0] + ends[1]) / 2 @ U, -reach, reach))
    if beyond.max() <= least + _RESOLUTION / 10:
        return _Widening(least, limited=False)

    from scipy.optimize import linprog

    unit = np.sqrt(count)  # Makes the entries of U about 1, which HiGHS's tolerances expect.
    bounds = [*zip(-reach / unit, reach / unit, strict=True), (least, None)]
    options = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9, "presolve": False}
    chosen, t = np.zeros(2 * count, dtype=bool), -np.inf
    while (violated := np.flatnonzero(~chosen & (beyond > t + _RESOLUTION / 10))).size:
        joining, most = violated, 4 * rank + 200
        if t <= least + _RESOLUTION:
            # While t rests on its bound, any of a great many f is optimal, and each breaks a few other edges.
            joining, most = np.flatnonzero(~chosen & np.isfinite(edges)), max(most, int(chosen.sum()))
        chosen[joining[np.argsort(beyond[joining])[-most:]]] = True
        at = np.flatnonzero(chosen)
        A = np.column_stack([np.where(at < count, -unit, unit)[:, None] * U[at % count], -np.ones(len(at))])
        program = partial(linprog, np.eye(rank + 1)[-1], A, -edges[at], bounds=bounds)
        for method, steps in ("highs-ipm", _MOST_INTERIOR_STEPS), ("highs-ds", None):
            attempt = partial(program, method=method, options=options | {"maxiter": steps})
            result = interruptibly(attempt, checkpoint)
            if result.success:
                break
        else:
            raise ValueError(f"The narrowest tube could not be found: {result.message} Standardise X and y.")
        beyond, t = excess(unit * result.x[:-1]), float(result.x[-1])
    gain = np.abs(result.lower.marginals + result.upper.marginals)[:-1] @ np.abs(result.x[:-1])
    return _Widening(t, limited=bool(gain > _RESOLUTION))
