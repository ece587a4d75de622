"""The dual over some of its variables, with the others held fixed. The whole problem is one too."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from qpsvr._numerics.arrays import EPS, EPS32, Floats, Index, Matrix, Vector, dense, squared_norms
from qpsvr._numerics.jit import compiled
from qpsvr._numerics.threads import for_each, pieces
from qpsvr.core.form.scale import Measure
from qpsvr.core.row_losses import RowLosses

from ..monitor import Halt
from .cache import FLOAT32_RANGE, KernelCache
from .kkt import KKTState, multipliers

#: The error of a float32 product is up to one rounding of the 2-norm of its terms, and a violation has two
#: ends. The other factor of 3 is because the steps gain little once they come near that error.
_DRIFT = 6 * EPS32
#: Where QQᵀ makes the entries of H this many times those of K, float32 would lose K.
_STIFFEST = 1e3


class Context:
    """What the steps are told of the whole problem, to judge their progress by. Here every row has size 1."""

    #: The size of the ordinary targets, and of all of them.
    length = span = 1.0
    #: About the size of the negative eigenvalues that rounding has left in H.
    shift = 0.0

    def __init__(self, entry_sizes: Vector) -> None:
        #: For every row, what the rounding of its entries of H is in proportion to.
        self.entry_sizes = entry_sizes

    def measures(self, whole: Subproblem, b: float, tube: float) -> list[Measure] | None:
        """What the gap is relative to, unless that is the running objective."""
        return None

    def after_round(self, sub: Subproblem, phase: str) -> None:
        """It may call ``shift_targets``."""

    def check(self, beta: Vector, rows: Index) -> None:
        """Raise ``ValueError`` if an answer with this β on these rows would be refused.

        It is asked only where there is a ``shift``, since on such a matrix SMO may stall or diverge.
        """


@dataclass
class Subproblem:
    """Its matrix is H = K + QQᵀ + diag d. Q has no columns, except in the method of multipliers."""

    context: Context
    cache: KernelCache
    dual: RowLosses
    #: Whether Σβ = 0 is required.
    balanced: bool
    Q: Matrix
    #: Hᵢᵢ.
    curvature: Vector
    beta: Vector
    #: g = Hβ − y.
    g: Vector
    #: The part of g that comes from K.
    K_beta: Vector
    #: The whole problem's dual objective (13).
    objective: float
    #: What is left of the ν budget.
    slack: float
    #: What the gap is relative to, where a few rows may dominate the objective. Only the whole problem can
    #: tell, so a part keeps what it was given.
    measures: list[Measure] | None = None
    #: The root of Σ(‖φⱼ‖Δβⱼ)² over the float32 products since the gradient was last exact.
    float32_terms: float = 0.0
    #: Qᵀβ over the whole problem, and the z by which y has become y − Qz since it was made.
    Q_beta: Vector = field(default_factory=lambda: np.zeros(0))
    z: Vector = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def whole(
        cls,
        y: Vector,
        dual: RowLosses,
        balanced: bool,
        context: Context,
        cache: KernelCache,
        beta: Vector,
        Q: Matrix | None = None,
    ) -> Subproblem:
        Q = np.empty((len(beta), 0)) if Q is None else Q
        f = K_beta = cache.product(beta)
        curvature = cache.diagonal + dual.diagonal
        if Q.size:
            f, curvature = K_beta + Q @ (beta @ Q), curvature + squared_norms(Q)
        objective = float(beta @ (y - f / 2) - dual.conjugate(beta).sum())
        g = f + dual.diagonal * beta - y
        whole = cls(context, cache, dual, balanced, Q, curvature, beta.copy(), g, K_beta, objective, 0.0)
        whole.Q_beta, whole.z = beta @ Q, np.zeros(Q.shape[1])
        whole.set_slack(dual.budget - float(np.abs(beta).sum()))
        return whole

    def __len__(self) -> int:
        return len(self.beta)

    def set_slack(self, slack: float) -> None:
        """A tiny budget left by rounding counts as none, or the steps would never stop spending it."""
        self.slack = slack if math.isinf(slack) or slack > 1e-13 * self.dual.budget else 0.0

    @contextmanager
    def part(self, positions: Index) -> Iterator[Subproblem]:
        """The problem in these variables alone. The others' gradient is brought up to date afterwards."""
        part = replace(
            self,
            cache=self.cache.subset(positions),
            dual=self.dual.take(positions),
            Q=self.Q[positions],
            curvature=self.curvature[positions],
            beta=self.beta[positions],
            g=self.g[positions],
            K_beta=self.K_beta[positions],
            measures=self.measures and [measure.take(positions) for measure in self.measures],
        )
        try:
            yield part
        except Halt:
            self.beta[positions], self.z = part.beta, part.z  # No gradient is needed any more.
            raise
        self.shift_targets(part.z)
        self.move(positions, part.beta, part)

    def move(
        self, positions: Index, beta: Vector, part: Subproblem | None = None, product: Vector | None = None
    ) -> None:
        """Set these variables, and bring the gradient up to date.

        A ``part`` has theirs already. ``product`` is K·Δβ, where that is known.
        """
        cache, dual = self.cache, self.dual
        if self.context.shift:
            self.context.check(beta, cache.rows[positions])
        change = np.empty(len(beta))
        growth, rise, terms = _set_variables(
            self.beta, self.g, change, positions, beta, dual.epsilon, dual.diagonal, cache.rows, cache.sizes
        )
        moved, change = positions[change != 0], change[change != 0]
        if product is None:
            product = cache.times(moved, change, skip=None if part is None else positions)
        self.g += product
        self.K_beta += product
        if cache.is_float32:
            self.float32_terms = math.hypot(self.float32_terms, terms)
        if self.Q.size:
            along = change @ self.Q[moved]
            self.Q_beta = self.Q_beta + along
            self.g += self.Q @ along
        if part is not None:
            self.g[positions], self.K_beta[positions] = part.g, part.K_beta
            self.float32_terms = max(self.float32_terms, part.float32_terms)
        self.objective -= rise + float(change @ self.g[moved]) / 2
        self.set_slack(self.slack - growth)

    def curvature_along(self, changes: Floats, products: Floats) -> Floats:
        """ΔβᵀHΔβ, given K·Δβ. With one Δβ per row, it is the matrix of all their pairs."""
        along = changes @ self.Q
        return changes @ (products + self.dual.diagonal * changes).T + along @ along.T

    @property
    def suits_float32(self) -> bool:
        """Whether H is within its range, and QQᵀ is not so large that K would be lost in its rounding."""
        is_stiff = self.context.entry_sizes.max() > _STIFFEST * self.cache.largest_size**2
        return bool(self.curvature.max() < FLOAT32_RANGE and not is_stiff)

    @property
    def drift(self) -> float:
        """The violation that the float32 products may have put into the gradient."""
        return self.float32_terms and _DRIFT * self.float32_terms * self.cache.largest_size

    def distrust_gradient(self) -> None:
        """Count all of it as drift, which ends the search in float32."""
        self.float32_terms = math.inf

    def remove_drift(self) -> None:
        """Correct the gradient of the whole problem by a float64 product."""
        exact = self.cache.product(self.beta)
        self.g += exact - self.K_beta
        self.objective -= float(self.beta @ (exact - self.K_beta)) / 2
        self.K_beta, self.float32_terms = exact, 0.0

    def shift_targets(self, z: Vector) -> None:
        """Set ``z``. The running ``objective`` then means nothing."""
        if len(z):
            self.g, self.z = self.g + self.Q @ (z - self.z), z

    def fill(self, out: Floats, rows: Index, columns: Index) -> None:
        """Write H[rows, columns] into the corner of a C-ordered array. The columns must be the last rows."""
        self.cache.fill(out, rows, rows if len(rows) == len(columns) else columns)
        corner = out[: len(rows), : len(columns)]
        if self.Q.size:
            left, right = self.Q[rows].astype(out.dtype), self.Q[columns].T.astype(out.dtype)

            def add(band: slice) -> None:
                corner[band] += dense(left[band] @ right)

            for_each(add, pieces(len(rows), max(2**17 // len(columns), 16)))
            self.cache.spend(corner.size * (self.cache.read_cost + 2 * self.Q.size / len(self)))
        np.einsum("ii->i", corner[len(rows) - len(columns) :])[:] = self.curvature[columns]

    def kkt_state(self) -> KKTState:
        dual = self.dual
        b, tube = multipliers(
            self.beta, self.g, dual.lower, dual.upper, dual.epsilon, self.balanced, self.slack
        )
        if len(self) == len(self.cache.diagonal):
            self.measures = self.context.measures(self, b, tube)
        return KKTState.of(self.beta, self.g, dual, self.balanced, b, tube)

    def gap(self, kkt: KKTState) -> float:
        """The relative duality gap, as far as these variables and the running gradient show it."""
        gap = kkt.relative_gap(self.measures or [Measure(1.0, self.objective)])
        return max(gap, kkt.infeasibility / self.context.length)

    def noise(self, kkt: KKTState) -> float:
        """The violation that rounding the free variables could leave."""
        size, rows = max(self.context.length, abs(kkt.b), kkt.tube), self.cache.rows
        return EPS * (
            size + _free_size(self.beta, rows, self.context.entry_sizes, self.dual.diagonal, kkt.free)
        )


@compiled
def _free_size(beta: Vector, rows: Index, K_diagonal: Vector, d: Vector, free: Index) -> float:
    """A bound on the root of Σⱼ(Hᵢⱼβⱼ)² over the free variables, for any free i."""
    largest, total, own = 0.0, 0.0, 0.0
    for j in free:
        entry = abs(K_diagonal[rows[j]])
        largest, total, own = max(largest, entry), total + entry * beta[j] ** 2, max(own, d[j] * abs(beta[j]))
    return math.sqrt(largest * total) + own


@compiled
def _set_variables(
    beta: Vector, g: Vector, changes: Vector, positions: Index, new: Vector,
    epsilon: Vector, d: Vector, rows: Index, sizes: Vector,
) -> tuple[float, float, float]:  # fmt: skip
    """Set them, note their ``changes``, and add dΔβ to g.

    Returns Δ‖β‖₁, the first half of the change of the objective, and the root of Σ(‖φⱼ‖Δβⱼ)².
    """
    growth, rise, squares = 0.0, 0.0, 0.0
    for k, i in enumerate(positions):
        changes[k], grown = new[k] - beta[i], abs(new[k]) - abs(beta[i])
        growth += grown
        rise += changes[k] * g[i] / 2 + grown * epsilon[i]
        squares += (changes[k] * sizes[rows[i]]) ** 2
        beta[i], g[i] = new[k], g[i] + d[i] * changes[k]
    return growth, rise, math.sqrt(squares)
