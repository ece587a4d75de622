"""The dual over some of its variables, with the others held still. The whole problem is one too."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Mask, Matrix, Vector, dense, squared_norms
from qpsvr._numerics.costs import READ_COST
from qpsvr._numerics.jit import compiled
from qpsvr._numerics.threads import for_each, pieces
from qpsvr.core.certificate.measures import Measure
from qpsvr.core.dual import Dual
from qpsvr.core.form.standard import StandardForm

from .cache import KernelCache
from .kkt import KKTState, multipliers


class Gauge(Protocol):
    """What the steps are told of the problem behind a standard form, to judge their progress by."""

    @property
    def length(self) -> float:
        """The size of the ordinary targets."""

    @property
    def span(self) -> float:
        """The size of all the targets."""

    @property
    def entry_sizes(self) -> Vector:
        """For every row, what the rounding of its entries of H is in proportion to."""

    @property
    def shift(self) -> float:
        """About the size of the negative eigenvalues that rounding has left in H."""

    def measures(self, whole: Subproblem, b: float, tube: float) -> list[Measure] | None:
        """What the gap is relative to, unless that is the running objective."""

    def after_round(self, sub: Subproblem, phase: str) -> None:
        """It may call ``shift_targets``."""

    def check(self, beta: Vector, rows: Index) -> None:
        """Raise ``ValueError`` if an answer with this β on these rows would be refused."""


@dataclass
class Subproblem:
    """Its matrix is H = K + QQᵀ + diag d. Q has no columns, except in the method of multipliers."""

    gauge: Gauge
    cache: KernelCache
    dual: Dual
    #: Whether Σβ = 0 is required.
    balanced: bool
    Q: Matrix
    #: Hᵢᵢ.
    curvature: Vector
    beta: Vector
    #: g = Hβ − y.
    g: Vector
    #: The whole problem's dual objective (13).
    objective: float
    #: What is left of the ν budget.
    slack: float
    #: What the gap is relative to, where a few rows may dominate the objective. Only the whole problem can
    #: tell, so a part keeps what it was given.
    measures: list[Measure] | None = None
    #: Qᵀβ over the whole problem, and the z by which y has become y − Qz since it was made.
    Q_beta: Vector = field(default_factory=lambda: np.zeros(0))
    z: Vector = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def whole(
        cls, form: StandardForm, gauge: Gauge, cache: KernelCache, beta: Vector, Q: Matrix | None = None
    ) -> Subproblem:
        """The form may have no equality but Σβ = 0."""
        dual, y, Q = form.dual, form.y, np.empty((len(beta), 0)) if Q is None else Q
        K_beta, curvature = cache.product(beta), cache.diagonal + dual.diagonal
        if Q.size:
            K_beta, curvature = K_beta + Q @ (beta @ Q), curvature + squared_norms(Q)
        objective = float(beta @ (y - K_beta / 2) - dual.conjugate(beta).sum())
        g = K_beta + dual.diagonal * beta - y
        whole = cls(gauge, cache, dual, form.is_balanced, Q, curvature, beta.copy(), g, objective, 0.0)
        whole.Q_beta, whole.z = beta @ Q, np.zeros(Q.shape[1])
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
            Q=self.Q[positions],
            curvature=self.curvature[positions],
            beta=self.beta[positions],
            g=self.g[positions],
            measures=self.measures and [measure.take(positions) for measure in self.measures],
        )

    def move(self, positions: Index, beta: Vector, g: Vector | None = None) -> None:
        """Set these variables, and bring the gradient up to date. Pass their own new ``g`` if it is known."""
        self.gauge.check(beta, self.cache.rows[positions])
        change = beta - self.beta[positions]
        moved = np.flatnonzero(change)
        columns, before = positions[moved], self.g[positions]
        growth = np.abs(beta) - np.abs(self.beta[positions])
        self.beta[positions] = beta
        if self.Q.size:
            along = change @ self.Q[positions]
            self.Q_beta = self.Q_beta + along
        if g is None or len(positions) < len(self):
            free = (self.beta != 0) & (self.dual.lower < self.beta) & (self.beta < self.dual.upper)
            self.g += self.cache.times(
                columns, change[moved], free=free, skip=None if g is None else positions
            )
            if self.Q.size:
                self.g += self.Q @ along
        self.g[positions] = self.g[positions] + self.dual.diagonal[positions] * change if g is None else g
        self.objective -= float(
            change @ (before + self.g[positions]) / 2 + growth @ self.dual.epsilon[positions]
        )
        self.set_slack(self.slack - float(growth.sum()))

    def shift_targets(self, z: Vector) -> None:
        """Make ``z`` this. The running ``objective`` then means nothing."""
        if len(z):
            self.g, self.z = self.g + self.Q @ (z - self.z), z

    def fill(self, out: Matrix, rows: Index, columns: Index) -> None:
        """Write H[rows, columns] into ``out``, for rows that are not among the columns."""
        self.cache.fill(out, rows, columns)
        self._add_low_rank(out, rows, columns, lower=False)

    def fill_square(self, out: Matrix, rows: Index, *, lower: bool = False) -> None:
        """Write H[rows, rows] into ``out``. With ``lower``, only the lower triangle is promised."""
        self.cache.fill_square(out, rows, lower=lower)
        self._add_low_rank(out, rows, rows, lower)
        np.einsum("ii->i", out)[:] = self.curvature[rows]

    def _add_low_rank(self, out: Matrix, rows: Index, columns: Index, lower: bool) -> None:
        if self.Q.size:
            left, right = self.Q[rows], self.Q[columns]

            def add(band: slice) -> None:
                stop = band.stop if lower else len(columns)
                with np.errstate(all="ignore"):  # What lies above the diagonal may be anything.
                    out[band, :stop] += dense(left[band] @ right[:stop].T)

            for_each(add, pieces(len(rows), max(2**16 // len(columns), 16)))
            self.cache.spend(out.size * (READ_COST + 2 * self.Q.size / len(self)) / (1 + lower))

    def kkt_state(self) -> KKTState:
        dual = self.dual
        b, tube = multipliers(
            self.beta, self.g, dual.lower, dual.upper, dual.epsilon, self.balanced, self.slack
        )
        if len(self) == len(self.cache.diagonal):
            self.measures = self.gauge.measures(self, b, tube)
        return KKTState.of(self.beta, self.g, dual, self.balanced, b, tube)

    def gap(self, kkt: KKTState) -> float:
        """The relative duality gap, as far as these variables and the running gradient show it."""
        gap = kkt.relative_gap(self.measures or [Measure(1.0, self.objective)])
        return max(gap, kkt.leak / self.gauge.length)

    def noise(self, kkt: KKTState) -> float:
        """The violation that rounding the free variables could leave."""
        size, rows = max(self.gauge.length, abs(kkt.b), kkt.tube), self.cache.rows
        return EPS * (
            size + _free_size(self.beta, rows, self.gauge.entry_sizes, self.dual.diagonal, kkt.free)
        )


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
