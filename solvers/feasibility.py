"""Whether the hard tube (4) can be met, decided by a linear program for the narrowest tube:

    min t   with   |yᵢ − f(xᵢ)| ≤ εᵢ + t

A QP solver misjudges this in both directions near the threshold, so qpsvr's solvers make this test first.

What "infeasible" means depends on K:

- With explicit features or a well-conditioned K, no f meets the tube.
- With a nearly singular K, such as RBF on close points, no f does with coefficients up to 1e7 times the range
  of y. The ε reported is the least with coefficients up to 10 times that range, so that it can be certified.
  A slightly narrower tube may still be solved, or end as ``inaccurate``.
- Above rank 500, repeated rows disagree by more than the tube, or ``forms.impossible`` has a proof. The ε
  reported is a lower bound.

The program resolves a fixed share of the range of the targets. So if some are far out, the other rows are
also tested alone, and the ε that they need is a lower bound.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Mask, Matrix, Vector, squared_norms
from qpsvr._numerics.interruptible import interruptibly
from qpsvr._numerics.threads import using_threads
from qpsvr.core.basis import pivoted_factor
from qpsvr.core.kernels.items import distinct_rows
from qpsvr.core.problem import Problem, check_problem
from qpsvr.core.solution import Solution

from .forms.impossible import Infeasibility, infeasibility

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


def infeasible_solution(
    problem: Problem,
    tol: float,
    solver_name: str,
    checkpoint: Callable[[], object] = lambda: None,
    *,
    thorough: bool = False,
) -> Solution | None:
    """An ``infeasible`` solution if the problem is a hard tube that cannot be met, and otherwise ``None``.

    ``checkpoint`` is called while the test runs, and may raise. Above ``MOST_RANK`` only a sample of the rows
    is tested. If a solve then fails, a ``thorough`` test takes a larger one.
    """
    dual = problem.dual
    if dual is None or not dual.is_hard:
        return None
    has_floor, has_ceiling = (np.isinf(side) & (dual.diagonal == 0) for side in (dual.upper, dual.lower))
    floor, ceiling = np.where(has_floor, problem.y, -np.inf), np.where(has_ceiling, problem.y, np.inf)
    with using_threads():
        tube = floor - dual.epsilon, ceiling + dual.epsilon
        tried = []
        for fits in _fits_to_try(problem, has_floor | has_ceiling, checkpoint):
            tried.append(fits)
            widening, limited = fits.least_widening(*tube)
            if widening > _RESOLUTION * fits.scale:
                break
        else:
            if tried[0].rank is not None or problem.tested_kernel().typical_shift:
                return None
            proof = infeasibility(problem.form.take(np.arange(problem.n_rows)), checkpoint, thorough=thorough)
            return None if proof is None else _at_high_rank(problem, dual.epsilon, proof, tol, solver_name)
        widening = fits.solvable_widening(*tube, found=_Widening(widening, limited))
        given = dual.epsilon[fits.rows]
        uniform = np.ptp(given) == 0
        narrowest = float(given[0]) + widening if uniform else fits.solvable_widening(floor, ceiling)
    if fits.rank is None:
        message = f"The hard tube is infeasible: repeated rows alone need epsilon={narrowest:.10g}."
    elif fits.scale < problem.scales.span:
        message = (
            f"The hard tube is infeasible{' in float64' * limited}, by a linear program: even without the "
            f"far-out targets it needs epsilon={narrowest:.10g}."
        )
    else:
        message = (
            f"The hard tube is infeasible{' in float64' * limited}, by a linear program at numerical rank "
            f"{fits.rank}: the narrowest that can be solved for has epsilon={narrowest:.10g}."
        )
    if not uniform:
        message += f" Your own ε, one per row, would each have to grow by {widening:.10g}."
    message += " Widen the tube, or use EpsilonInsensitive."
    return replace(Solution.infeasible(problem, message, tol, solver_name), narrowest_epsilon=narrowest)


def _at_high_rank(
    problem: Problem, epsilon: Vector, proof: Infeasibility, tol: float, solver: str
) -> Solution:
    least = float(epsilon[proof.rows].min()) + proof.widening
    message = (
        f"The hard tube is infeasible{' in float64' * proof.is_numerical}, by the multipliers of "
        f"{len(proof.rows)} rows: they alone need epsilon={least:.10g} or more. "
        "Widen the tube, or use EpsilonInsensitive."
    )
    return replace(Solution.infeasible(problem, message, tol, solver), narrowest_epsilon=least)


def _fits_to_try(
    problem: Problem, counted: Mask, checkpoint: Callable[[], object] = lambda: None
) -> Iterator[_Fits]:
    """All these rows, and then the ordinary ones alone, whose errors a far-out target could dwarf."""
    scales = problem.scales
    yield _Fits(problem, np.flatnonzero(counted), scales.span, checkpoint)
    if (
        scales.has_far_targets
        and (near := counted & (np.abs(problem.y - scales.centre) <= scales.length)).any()
    ):
        yield _Fits(problem, np.flatnonzero(near), scales.length, checkpoint)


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

    def solvable_widening(self, floors: Vector, ceilings: Vector, found: _Widening | None = None) -> float:
        """``least_widening``, which may have been ``found`` already, with room for a solver to work in."""
        widening, limited = found or self.least_widening(floors, ceilings)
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
        scale, units = self.scale, self.problem.scales.centred(self.scale)
        floor, ceiling = np.full(len(self.distinct), -np.inf), np.full(len(self.distinct), np.inf)
        np.maximum.at(floor, self.group, units.scaled(floors[self.rows]))
        np.minimum.at(ceiling, self.group, units.scaled(ceilings[self.rows]))
        # Repeats of a row share one f, whatever the kernel.
        least = max(float((floor - ceiling).max()) / 2, 0.0)
        flat = floor.max() <= ceiling.min() if self.problem.fit_intercept else False
        if flat or self.span is None:
            return _Widening(least * scale, limited=False)
        U, reach = self.span
        amount, limited = _minimax(
            U, largest * reach * (self.problem.scales.span / scale), floor, ceiling, least, self.checkpoint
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
        for method in "highs-ipm", "highs-ds":
            program = partial(
                linprog, np.eye(rank + 1)[-1], A, -edges[at], bounds=bounds, method=method, options=options
            )
            result = interruptibly(program, checkpoint)
            if result.success:
                break
        else:
            raise ValueError(f"The narrowest tube could not be found: {result.message} Standardise X and y.")
        beyond, t = excess(unit * result.x[:-1]), float(result.x[-1])
    gain = np.abs(result.lower.marginals + result.upper.marginals)[:-1] @ np.abs(result.x[:-1])
    return _Widening(t, limited=bool(gain > _RESOLUTION))
