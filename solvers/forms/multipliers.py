"""The method of multipliers, by which SMO and Newton steps keep any number of equalities Bᵀβ = c.

Let Q be an orthonormal basis of B's columns, so that the equalities are Qᵀβ = e. The primal is given the
extra term ‖u − u₀‖² / 2σ. Its dual then has no equalities, the matrix G + σQQᵀ, and the answer

    u = u₀ + σ(Qᵀβ − e)

That u becomes the next u₀, until it moves no more. This is Rockafellar's proximal point method (1976).

σ grows when u keeps moving in one direction. If the only equality is Σβ = 0, steps on pairs keep it, and Q
has no columns.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Vector, squared_norms
from qpsvr.core.certificate.bounds import ERROR_MARGIN
from qpsvr.core.certificate.measures import Measure
from qpsvr.core.certificate.scale import Scale
from qpsvr.core.form.gram import gram
from qpsvr.core.form.sizes import Sizes
from qpsvr.core.form.standard import Point, StandardForm
from qpsvr.core.scales import median

from ..smo.cache import KernelCache
from ..smo.descent import Descent
from ..smo.subproblem import Subproblem
from ..smo.working_set import ONE_BLOCK
from .conditioning import equalities

#: The mean diagonal of σQQᵀ at first, as a multiple of G's. More means fewer rounds, but shorter SMO steps.
_STIFFNESS = 0.7
#: σ grows by the first factor after a round that leaves more than the second share of Qᵀβ − e.
_GROWTH, _SLOW = 8.0, 0.3
_MOST_GROWTH = 1e8
#: A round ends when the violation is this share of what the last change of u₀ did to the residuals.
_ROUGHLY = 1e-3
_MOST_ROUNDS = 60
#: A working set sees only some of the rows, so u₀ goes only this share of the way to the u that it gives.
_DAMPING = 0.3


class LinearTerms:
    """The c_k give each function a fixed part, which acts on the dual as a change of its targets."""

    def __init__(self, form: StandardForm) -> None:
        self._form, self._scale = form, Scale(form)
        fixed = [(p, p.tested.semidefinite @ (p.c / p.weight)) for p in form.parts if p.c.any()]
        self._shift = sum((part.A @ values for part, values in fixed), np.zeros(form.n_rows))
        self._norm = float(sum(part.c @ values for part, values in fixed))
        self.y: Vector = form.y + self._shift

    def objective_size(self, beta: Vector, G_beta: Vector, u: Vector, r: Vector) -> float:
        along = float(beta @ self._shift)
        norm, linear = max(float(beta @ G_beta) - 2 * along + self._norm, 0.0), along - self._norm
        return self._scale.of(r, norm / 2, linear + float(self._form.c @ u))


class Multipliers:
    """For a form whose rows all have one size. It is the steps' ``Gauge``. ``memory`` is in bytes."""

    shift = 0.0

    def __init__(self, form: StandardForm, sizes: Sizes, memory: float) -> None:
        self.form, self._linear = form, LinearTerms(form)
        self.cache = KernelCache.of(gram(form), memory)
        self.length = float(sizes.rows[0])
        self.span = max(self.length, float(np.abs(self._linear.y).max()))
        # Steps on pairs keep Σβ = 0 by themselves.
        self._Q, self._T, rank = equalities(form.B[:, :0] if form.is_balanced else form.B)
        self._e = form.c[: self._T.shape[0]] @ self._T
        self._centre, self._b = np.zeros(len(self._e)), 0.0
        self.beta = np.zeros(form.n_rows)
        self._first_sigma = _STIFFNESS * self._typical_curvature(rank) * form.n_rows / rank
        self._set_sigma(self._first_sigma)
        #: Moves each edge inwards, so that rounding leaves no row outside it.
        self.margin = 0.0
        self._patience = 20 + form.n_rows // 200
        self._eager_rounds = self._patience if form.n_rows > ONE_BLOCK and len(self._e) else 0
        self._least_excess = math.inf
        self._size, self._calls, self._is_settled = 0.0, 0, False

    def _typical_curvature(self, rank: int) -> float:
        """G's, or more if the β are so small that moving u as far as y would take many rounds."""
        dual = self.form.dual
        with np.errstate(divide="ignore"):
            sizes = np.minimum(np.maximum(dual.upper, -dual.lower), self.length / dual.diagonal)
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        total = len(sizes) * median(sizes) if len(sizes) else math.inf
        return max(float(self.cache.diagonal.mean()), rank * self.length / total) or 1.0

    def _set_sigma(self, sigma: float) -> None:
        self._sigma = sigma
        sizes = self.cache.K.sizes**2 + sigma * squared_norms(self._Q)
        self.entry_sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)

    @property
    def _excess(self) -> Vector:
        return np.asarray(self.beta @ self._Q - self._e)

    @property
    def _u(self) -> Vector:
        if self.form.is_balanced:
            return np.array([self._b / self.form.B.data[0]])
        return np.asarray(self._T @ (self._centre + self._sigma * self._excess))

    def point(self) -> Point:
        return self.form.point(self.beta.copy(), self._u)

    def rounds(self, descent: Descent, target: float) -> Iterator[bool]:
        """Until the running gap meets the target. Each round says whether it was slow. Raises ``Halt``."""
        whole, last = self._whole(), np.zeros(len(self._e))
        descent.forget()
        allowed = _ROUGHLY * self.length
        goal = allowed * (len(self._e) > 0 and not (self.beta.any() or self._eager_rounds))
        for _ in range(_MOST_ROUNDS):
            self.beta, self._calls = whole.beta, 0
            try:
                descent.run(whole, target, goal)
            finally:
                self._centre = self._centre + math.sqrt(self._sigma) * whole.z
                whole.z, self._calls, self._eager_rounds = 0 * whole.z, 0, 0
                kkt = whole.kkt_state()
            excess, gap = self._excess, whole.gap(kkt)
            size, noise = float(np.linalg.norm(excess)), whole.noise(kkt)
            drift = self._sigma * float(np.abs(self._Q @ excess).max())
            is_balanced = size * self.length * math.sqrt(len(whole)) <= target * self._size / 10
            is_balanced |= drift <= max(noise, kkt.violation * (gap <= target))
            if is_balanced and (gap <= target or (not goal and self._is_settled)):
                return
            # An unfinished round leaves some excess too, but in no steady direction.
            is_slow = (
                not is_balanced
                and kkt.violation < drift
                and excess @ last > _SLOW * max(last @ last, excess @ excess)
            )
            yield bool(is_slow)
            self._centre = self._centre + self._sigma * excess
            if is_slow and self._sigma < _MOST_GROWTH * self._first_sigma:
                self._set_sigma(_GROWTH * self._sigma)
                whole.Q = math.sqrt(self._sigma) * self._Q
                whole.curvature = self.cache.diagonal + squared_norms(whole.Q) + whole.dual.diagonal
                whole.Q_beta = whole.beta @ whole.Q
                descent.forget()
            whole = replace(whole, g=whole.g + self._Q @ (self._sigma * excess))
            # The rounds' errors must add up to little, or u may go round in circles.
            allowed, last = min(allowed / 2, _ROUGHLY * drift), excess
            goal = 0.0 if is_balanced else allowed

    def aim_inside(self) -> None:
        """A row that rounding puts outside its edge costs C for each unit, and just inside only |β|."""
        terms = np.abs(self.beta) * np.sqrt(self.entry_sizes)
        size = float(np.linalg.norm(terms)) * math.sqrt(self.entry_sizes.max()) + self.length
        self.margin = 2 * ERROR_MARGIN * EPS * size

    def _whole(self) -> Subproblem:
        """With a fresh gradient."""
        form, u = self.form, self._centre + self._sigma * self._excess
        if self._sigma > self._first_sigma:  # A large σ magnifies rounding, and u has little left to move.
            self._set_sigma(math.sqrt(self._sigma * self._first_sigma))
            self._centre = u - self._sigma * self._excess
        dual, shift = form.dual.narrowed(self.margin)
        self._y = self._linear.y + shift
        y, Q = self._y - self._Q @ (self._centre - self._sigma * self._e), math.sqrt(self._sigma) * self._Q
        return Subproblem.whole(y, dual, form.is_balanced, self, self.cache, self.beta, Q)

    def measures(self, whole: Subproblem, b: float, tube: float) -> list[Measure]:
        self._b, self._calls, earlier = b, self._calls + 1, self._size
        if self._calls.bit_count() == 1:  # It changes ever more slowly, and takes many passes over the rows.
            r = whole.dual.diagonal * whole.beta - whole.g - b
            u = self._u if self.form.is_balanced else self._u + self._T @ (math.sqrt(self._sigma) * whole.z)
            G_beta = self._y - r - self.form.B @ u
            G_beta[EPS * np.abs(self._y) > 1e-3 * self.length] = 0.0  # A far-out target leaves it no digits.
            self._size = self._linear.objective_size(whole.beta, G_beta, u, r)
            self._is_settled = self._size > earlier / 2
        return [Measure(1.0, self._size)]

    def after_round(self, sub: Subproblem, phase: str) -> None:
        """On a large problem u₀ follows u after every round, for as long as that makes progress.

        Otherwise the first u₀ would be far off, and the work on it would have to be done again.
        """
        if self._eager_rounds > 0:
            excess = sub.Q_beta - math.sqrt(self._sigma) * self._e
            sub.shift_targets(sub.z + excess * (_DAMPING if phase == "smo" else 1))
            self._eager_rounds -= 1
            if (size := float(np.linalg.norm(excess))) < self._least_excess / 2:
                self._least_excess, self._eager_rounds = size, self._patience

    def check(self, beta: Vector, rows: Index) -> None:
        """No answer is refused."""
