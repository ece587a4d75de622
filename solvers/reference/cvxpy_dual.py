"""Solve the dual (14): rescale it, factor K where that is needed, and read the answer back."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Matrix
from qpsvr.core.basis import Basis
from qpsvr.core.form.standard import Part, Point, StandardForm
from qpsvr.core.modelling.lowered import Lowered
from qpsvr.core.program import Expression, Program
from qpsvr.core.reductions.base import Task
from qpsvr.core.reductions.far_bounds import FarBounds
from qpsvr.core.reductions.far_targets import BackEndFarTargets
from qpsvr.core.reductions.features import ExplicitFeatures
from qpsvr.core.reductions.repair import Repair
from qpsvr.core.reductions.scaling import BackEndScaling, Centring
from qpsvr.core.reductions.width import Width
from qpsvr.core.statement import Statement

from ..method import Job, Run
from .base import BackEndMethod, Reference, too_large
from .dual import dual, with_box
from .form_dual import FormDual

#: Up to this many rows the back end gets K itself even if its rank is low. Above, a factor is far quicker.
_QUICK_ROWS = 500


@dataclass(frozen=True)
class CvxpyDual(Reference):
    """Solves (14) for α∧ and α∨, or the derived dual of a ``Formulation``, to a relative gap of ``tol``.

    It rescales the problem, and tries other tolerances of the back end until the answer is certified. It
    takes K itself, or a factor of K if the rank is low or the first attempt fails. The limit is 4,000 rows,
    or with explicit features 200,000 rows and 16 million entries.

    - ``backend`` is any QP solver that CVXPY has installed. "osqp" is exact when its polish succeeds, and may
      not be certified at a large C or a low rank. The β of "clarabel" has no exact zeros, so count support
      vectors by ``Solution.is_support_vector``.
    - ``max_iter`` limits the iterations over all attempts. By default each attempt has 200 on Clarabel and
      20,000 on OSQP.
    - ``options`` are the back end's own, and replace those that qpsvr sets. qpsvr sets the tolerances and the
      iteration limit of Clarabel, OSQP, SCS, HiGHS, PIQP, ProxQP, ECOS, CVXOPT, QOCO and DAQP. Any other back
      end keeps its own.
    """

    _side = "dual"

    def _method(self, statement: Statement[Any]) -> BackEndMethod:
        if isinstance(statement, Lowered):
            statement.with_dual(self.name)
        return _Dual(self)


class _Dual(BackEndMethod):
    """States a plain form as (14), and any other as its ``FormDual``."""

    reductions = Repair, Width, BackEndFarTargets, FarBounds, ExplicitFeatures, Centring, BackEndScaling

    def __init__(self, solver: Reference) -> None:
        super().__init__(solver)
        #: Coordinates for each function. No retry changes them.
        self._bases: list[Any] = []

    def takes(self, form: StandardForm) -> bool:
        return form.is_plain or not too_large(form)

    def refusal(self, form: StandardForm, statement: Statement[Any]) -> str:
        return too_large(form)

    def run(self, job: Job) -> Run:
        return super().run(job) if job.task.form.n_rows else Run(())

    def program(self, task: Task) -> cp.Problem:
        form, self._is_retry = task.form, task.is_retry
        self._stated: _PlainDual | FormDual
        if form.is_plain:
            self._stated = _PlainDual(form, self._basis_of(form.parts[0]), task.is_retry)
        else:
            self._bases = self._bases or [part.factor()[0] for part in form.parts]
            self._stated = FormDual(form, task.sizes, self._squared_norm)
        stated = self._stated.program
        return cp.Problem(cp.Minimize(stated.total), list(stated.constraints.values()))

    def points(self, task: Task) -> Iterator[Point]:
        yield self._stated.point()

    def _basis_of(self, part: Part) -> Any:
        self._bases = self._bases or [part.basis()]
        return self._bases[0]

    def _squared_norm(self, place: int, part: Part, v: Expression) -> Expression:
        """Through a factor of K if its rank is low, if it is rounded, or if the first attempt failed."""
        F, points = self._bases[place], np.arange(len(part.c))
        if self._is_retry or 4 * F.shape[1] < len(F) or part.tested.typical_shift:
            return cp.sum_squares(F.T @ v) if F.shape[1] else 0.0
        return cp.quad_form(v, cp.psd_wrap(part.tested.operator.block(points, points)))


class _PlainDual:
    """(14) on the rows that count, with K / λ for K."""

    def __init__(self, form: StandardForm, basis: Basis, is_retry: bool) -> None:
        self._form, self._basis, self._rows = form, basis, np.flatnonzero(form.dual.counted)
        box, y = form.dual.take(self._rows), form.y[self._rows]
        #: K / λ = FFᵀ.
        self._F = basis.coordinates[self._rows] / math.sqrt(form.parts[0].weight)
        is_factored = self._factor_is_better(is_retry)
        K = sparse.csc_array((len(y), len(y))) if is_factored else self._matrix()
        stated = with_box(dual(K, y, box.upper, box.epsilon, len(form.c) > 0), box)
        self.program = self._through_factor(stated) if is_factored else stated

    def _factor_is_better(self, is_retry: bool) -> bool:
        """βᵀKβ = ‖Fᵀβ‖² is cheaper at low rank, and keeps the digits that forming K would lose."""
        rows, rank = self._F.shape
        if is_retry:
            return rank < rows or self._basis.is_explicit
        return 4 * rank < rows and (rows > _QUICK_ROWS or self._basis.is_explicit)

    def _matrix(self) -> Matrix:
        """K itself, unless the features define it better, or rounding has left it indefinite."""
        [part] = self._form.parts
        if self._basis.is_explicit or part.tested.typical_shift:
            return self._F @ self._F.T
        return part.tested.operator.block(self._rows, self._rows) / part.weight

    def _through_factor(self, stated: Program) -> Program:
        """With ‖v‖² in the place of βᵀKβ, where v is the right side of (9)."""
        self._column_sizes = sizes = np.maximum(np.abs(self._F).max(axis=0), 1)
        v = cp.Variable(len(sizes), name="v")
        return stated.changed(
            objective={"quadratic": cp.sum_squares(v) / 2},
            constraints={"stationarity": (self._F / sizes).T @ stated.symbols["beta"] == v / sizes},
        )

    def point(self) -> Point:
        form, constraints, beta = self._form, self.program.constraints, np.zeros(self._form.n_rows)
        beta[self._rows] = self.program.symbols["beta"].value
        u = np.array([float(constraints["balance"].dual_value)] if len(form.c) else [])
        if not self._basis.is_explicit:
            return Point(beta, u)
        # The features may be centred, so b belongs with a w for them.
        v = beta[self._rows] @ self._F
        if "stationarity" in constraints:  # Its multiplier is v, without the cancellation in Σβφ(x).
            v = constraints["stationarity"].dual_value / self._column_sizes
        return Point(beta, u, [self._basis.model(v / math.sqrt(form.parts[0].weight), 0.0)])
