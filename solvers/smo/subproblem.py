"""The dual over some of its variables, with the others held still. The whole problem is one too."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Mask, Vector
from qpsvr._numerics.jit import compiled
from qpsvr.core.certificate.indefinite import refuse_if_spoilt
from qpsvr.core.certificate.measures import Measure, measures
from qpsvr.core.dual import Dual

from ..centred import CentredProblem
from .cache import KernelCache
from .kkt import KKTState, multipliers

#: β may be this many times as large on the way as at the end.
_EARLY_LEEWAY = 3


@dataclass
class Subproblem:
    centred: CentredProblem
    cache: KernelCache
    dual: Dual
    #: Whether Σβ = 0 is required.
    balanced: bool
    #: Kᵢᵢ + dᵢ.
    curvature: Vector
    beta: Vector
    #: g = (K + diag d)β − y.
    g: Vector
    #: The whole problem's dual objective (13).
    objective: float
    #: What is left of the ν budget.
    slack: float
    #: What the gap is relative to, where a few rows may dominate the objective. Only the whole problem can
    #: tell, so a part keeps what it was given.
    measures: list[Measure] | None = None

    @classmethod
    def whole(cls, centred: CentredProblem, cache: KernelCache, beta: Vector, K_beta: Vector) -> Subproblem:
        problem, dual, y = centred.problem, centred.dual, centred.y
        objective = float(beta @ (y - K_beta / 2) - dual.conjugate(beta).sum())
        curvature = cache.diagonal + dual.diagonal
        g = K_beta + dual.diagonal * beta - y
        whole = cls(centred, cache, dual, problem.fit_intercept, curvature, beta.copy(), g, objective, 0.0)
        whole.set_slack(dual.budget - float(np.abs(beta).sum()))
        return whole

    def __len__(self) -> int:
        return len(self.beta)

    def set_slack(self, slack: float) -> None:
        """A sliver of budget left by rounding counts as none, or it would be spent for ever."""
        self.slack = slack if math.isinf(slack) or slack > 1e-13 * self.dual.budget else 0.0

    def restrict(self, positions: Index) -> Subproblem:
        return replace(
            self,
            cache=self.cache.subset(positions),
            dual=self.dual.take(positions),
            curvature=self.curvature[positions],
            beta=self.beta[positions],
            g=self.g[positions],
            measures=self.measures and [measure.take(positions) for measure in self.measures],
        )

    def move(self, positions: Index, beta: Vector, g: Vector | None = None) -> None:
        """Set these variables, and bring the gradient up to date. Pass their own new ``g`` if it is known."""
        if (problem := self.centred.problem).tested_kernel().typical_shift:
            # The answer would be refused, and on such a matrix SMO may crawl or diverge.
            refuse_if_spoilt(problem, beta / _EARLY_LEEWAY, problem.scales.reach, self.cache.rows[positions])
        change = beta - self.beta[positions]
        moved = np.flatnonzero(change)
        columns, before = positions[moved], self.g[positions]
        growth = np.abs(beta) - np.abs(self.beta[positions])
        self.beta[positions] = beta
        if g is None or len(positions) < len(self):
            free = (self.beta != 0) & (self.dual.lower < self.beta) & (self.beta < self.dual.upper)
            self.g += self.cache.times(
                columns, change[moved], free=free, skip=None if g is None else positions
            )
        self.g[positions] = self.g[positions] + self.dual.diagonal[positions] * change if g is None else g
        self.objective -= float(
            change @ (before + self.g[positions]) / 2 + growth @ self.dual.epsilon[positions]
        )
        self.set_slack(self.slack - float(growth.sum()))

    def kkt_state(self) -> KKTState:
        dual = self.dual
        b, tube = multipliers(
            self.beta, self.g, dual.lower, dual.upper, dual.epsilon, self.balanced, self.slack
        )
        problem = self.centred.problem
        if problem.scales.is_lopsided and len(self) == problem.n_rows:
            K_beta = self.g + self.centred.y - dual.diagonal * self.beta
            terms = np.abs(self.beta) * self.cache.K.sizes
            norm = max(float(self.beta @ K_beta - EPS * terms.sum() * np.linalg.norm(terms)), 0.0)
            self.measures = measures(problem, K_beta + b + problem.scales.centre, norm, tube)
        return KKTState.of(self.beta, self.g, dual, self.balanced, b, tube)

    def gap(self, kkt: KKTState) -> float:
        """The relative duality gap, as far as these variables and the running gradient show it."""
        gap = kkt.relative_gap(self.measures or [Measure(1.0, self.objective)])
        return max(gap, kkt.leak / self.centred.problem.scales.length)

    def noise(self, kkt: KKTState) -> float:
        """The violation that rounding the free variables could leave."""
        size = max(self.centred.problem.scales.length, abs(kkt.b), kkt.tube)
        cache = self.cache
        return EPS * (size + _free_size(self.beta, cache.rows, cache.diagonal, self.dual.diagonal, kkt.free))


@compiled
def _free_size(beta: Vector, rows: Index, K_diagonal: Vector, d: Vector, free: Mask) -> float:
    """A bound on the root of Σⱼ(Hᵢⱼβⱼ)² over the free variables, for any free i."""
    largest, total, own = 0.0, 0.0, 0.0
    for j in range(len(beta)):
        if free[j]:
            entry = abs(K_diagonal[rows[j]])
            largest, total, own = (
                max(largest, entry),
                total + entry * beta[j] ** 2,
                max(own, d[j] * abs(beta[j])),
            )
    return math.sqrt(largest * total) + own
