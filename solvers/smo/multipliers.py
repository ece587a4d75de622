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
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Index, Matrix, Vector, squared_norms
from qpsvr._numerics.quantiles import median
from qpsvr.core.certificate.indefinite import KernelRounding
from qpsvr.core.form.balance import least_squares
from qpsvr.core.form.scale import Measure
from qpsvr.core.form.standard import Point
from qpsvr.core.reductions.base import Task

from ..equalities import equalities
from ..objective import Objective
from .cache import KernelCache
from .descent import Descent
from .subproblem import Context, Subproblem
from .working_set import ONE_BLOCK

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
#: β may be this many times as large on the way as at the end.
_EARLY_LEEWAY = 3


class Multipliers(Context):
    """The state of the steps on a form whose rows all have one size. σ starts ``growth`` times as large."""

    def __init__(self, task: Task, cache: KernelCache, growth: float = 1.0) -> None:
        self.form, self.cache, self._objective = (form := task.form), cache, Objective(form)
        self.length = float(task.sizes.rows[0])
        self.span = max(self.length, float(np.abs(self._objective.y).max()))
        self._rounding = KernelRounding.of(form)
        self.shift = self._rounding.typical if self._rounding else 0.0
        self.beta = np.zeros(form.n_rows)
        if task.start is not None:
            self.beta = form.dual.project(task.start.beta, form.is_balanced)
        self._Q: Matrix = np.empty((form.n_rows, 0))
        self._T: Matrix = np.empty((0, 0))
        self._first_sigma = 1.0
        if len(form.c) and not form.is_balanced:
            self._Q, self._T, rank = equalities(form.B)
            self._first_sigma = _STIFFNESS * self._typical_curvature(rank) * form.n_rows / rank
        self._set_sigma(growth * self._first_sigma)
        self._e = form.c[: self._T.shape[0]] @ self._T
        self._centre, self._b = np.zeros(len(self._e)), 0.0
        if task.start is not None and len(self._e):
            self._centre = least_squares(
                sparse.csr_array(self._Q), form.B @ task.start.u, np.ones(form.n_rows)
            )
        self._patience = 20 + form.n_rows // 200
        self._eager_rounds = self._patience * bool(
            form.n_rows > ONE_BLOCK and len(self._e) and not task.is_retry
        )
        self._least_excess = math.inf
        self._measures, self._calls, self._is_settled = [Measure(1.0, 0.0)], 0, False

    def _typical_curvature(self, rank: int) -> float:
        """G's, or more if the β are so small that moving u as far as y would take many rounds."""
        dual = self.form.dual
        with np.errstate(divide="ignore"):
            sizes = np.minimum(dual.bounds, self.length / dual.diagonal)
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        total = len(sizes) * median(sizes) if len(sizes) else math.inf
        return max(float(self.cache.diagonal.mean()), rank * self.length / total) or 1.0

    def _set_sigma(self, sigma: float) -> None:
        self._sigma = sigma
        sizes = self.cache.sizes**2 + (sigma * squared_norms(self._Q) if self._Q.shape[1] else 0.0)
        self.entry_sizes = np.where(sizes > 0, sizes, sizes.max() or 1.0)

    @property
    def _excess(self) -> Vector:
        return np.asarray(self.beta @ self._Q - self._e)

    @property
    def _u(self) -> Vector:
        if self.form.is_balanced:
            return np.array([self._b / self.form.B.data[0]])
        return np.asarray(self._T @ (self._centre + self._sigma * self._excess))

    @property
    def growth(self) -> float:
        return self._sigma / self._first_sigma

    def point(self) -> Point:
        return Point(self.form.dual.project(self.beta, self.form.is_balanced), self._u)

    def rounds(self, descent: Descent, target: float) -> Iterator[bool]:
        """Until the running gap meets the target. Each round says whether it was slow. Raises ``Halt``."""
        whole, last = self.whole(), np.zeros(len(self._e))
        if self.form.is_plain:  # It has no equality to keep but Σβ = 0, and its H never changes.
            self.beta = whole.beta
            descent.run(whole, target)
            return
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
            has_converged = size * self.length * math.sqrt(len(whole)) <= target * self._measures[0].size / 10
            has_converged |= drift <= max(noise, kkt.violation * (gap <= target))
            if has_converged and (gap <= target or (not goal and self._is_settled)):
                return
            # An unfinished round leaves some excess too, but in no steady direction.
            is_slow = (
                not has_converged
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
            goal = 0.0 if has_converged else allowed

    def whole(self) -> Subproblem:
        """With a fresh gradient."""
        form, y, Q = self.form, self._objective.y, math.sqrt(self._sigma) * self._Q
        y = y - self._Q @ (self._centre - self._sigma * self._e) if len(self._e) else y
        # The copy is writable, for which Numba has compiled already.
        dual = form.dual.take(self.cache.rows)
        return Subproblem.whole(y, dual, form.is_balanced, self, self.cache, self.beta, Q)

    def measures(self, whole: Subproblem, b: float, tube: float) -> list[Measure] | None:
        form, self._b, self._calls = self.form, b, self._calls + 1
        if form.is_plain and not (form.scale.has_outliers or form.constant):
            return None
        # They change ever more slowly, and a general form's take many passes over the rows.
        if form.is_plain or self._calls.bit_count() == 1:
            u = self._u if form.is_balanced else self._u + self._T @ (math.sqrt(self._sigma) * whole.z)
            terms, earlier = np.abs(whole.beta) * whole.cache.sizes, self._measures[0].size
            square = float(whole.beta @ whole.K_beta - EPS * terms.sum() * np.linalg.norm(terms))
            self._measures = self._objective.measures(whole.beta, whole.K_beta, square, u, tube)
            self._is_settled = self._measures[0].size > earlier / 2
        return self._measures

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
        assert self._rounding is not None
        self._rounding.check(beta / _EARLY_LEEWAY, self.form.scale.reach, rows)
