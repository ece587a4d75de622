"""Solve the dual (14): rescale it, factor K where that is needed, and read the answer back."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any, overload

import cvxpy as cp
import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Matrix
from qpsvr.core.dual import Dual
from qpsvr.core.modelling.answer import Answer
from qpsvr.core.modelling.formulation import Formulation
from qpsvr.core.problem import Problem, check_problem
from qpsvr.core.program import Program
from qpsvr.core.shaped import ShapedProblem
from qpsvr.core.solution import Solution

from ..feasibility import infeasible_solution
from ..targets import Targets
from .dual import dual, with_box
from .form_dual import FormDual
from .form_retries import attempt_form, on_plain_kernels
from .retries import Reference, ScaledProgram, with_plain_matrix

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

    @overload
    def solve(self, problem: Problem) -> Solution: ...
    @overload
    def solve(self, problem: Formulation) -> Answer: ...

    def solve(self, problem: Any) -> Any:
        """Raises ``ValueError`` for too many rows, an indefinite kernel, or a problem that has no dual."""
        started = time.perf_counter()
        if isinstance(problem, Formulation):
            lowered = on_plain_kernels(problem.lowered().with_dual(self.name), self.name)
            return attempt_form(self, FormDual(lowered), started).published().warn_if_uncertified()
        check_problem(problem)
        box = problem.require_box(self.name)
        self.check(problem)
        problem = with_plain_matrix(problem)
        solution = infeasible_solution(problem, self.tol, self.name)
        if solution is None and problem.constraints:
            shaped = on_plain_kernels(ShapedProblem(problem, self.name), self.name)
            solution = attempt_form(self, FormDual(shaped), started)
        return (solution or self.attempt(_ScaledDual(problem, box), started)).warn_if_uncertified()


class _ScaledDual(ScaledProgram):
    def __init__(self, problem: Problem, box: Dual) -> None:
        self.problem, self.basis, self.rows = problem, problem.basis(), np.flatnonzero(problem.cost)
        #: K = FFᵀ on these rows.
        self.box, self.F = box.take(self.rows), self.basis.coordinates[self.rows]
        self.is_retry = False

    def program(self, targets: Targets, earlier: Solution | None) -> cp.Problem:
        # α is measured in ``unit`` and y in ``scale``, and the objective is divided by both.
        unit, scale = self._sizes(targets.unit, earlier)
        self.unit, self.y_units, old = unit, self.problem.scales.centred(scale), self.box
        box = Dual(
            old.lower / unit,
            old.upper / unit,
            old.epsilon / scale,
            old.diagonal * unit / scale,
            old.budget / unit,
        )
        y, is_factored = self.y_units.scaled(targets.y[self.rows]), self._factor_is_better()
        K = sparse.csc_array((len(y), len(y))) if is_factored else self._matrix() * (unit / scale)

        stated = with_box(dual(K, y, box.upper, box.epsilon, self.problem.fit_intercept), box)
        self.stated = self._through_factor(stated, self.F * np.sqrt(unit / scale)) if is_factored else stated
        self.is_retry = True
        return cp.Problem(cp.Minimize(self.stated.total), list(self.stated.constraints.values()))

    def _factor_is_better(self) -> bool:
        """βᵀKβ = ‖Fᵀβ‖² is cheaper at low rank, and keeps the digits that forming K would lose."""
        rows, rank = self.F.shape
        if self.is_retry:
            return rank < rows or self.basis.is_explicit
        return 4 * rank < rows and (rows > _QUICK_ROWS or self.basis.is_explicit)

    def _matrix(self) -> Matrix:
        """K itself, unless the features define it better, or rounding has left it indefinite."""
        tested = self.problem.tested_kernel()
        if self.basis.is_explicit or tested.typical_shift:
            return self.F @ self.F.T
        return tested.semidefinite.block(self.rows, self.rows)

    def _through_factor(self, stated: Program, F: Matrix) -> Program:
        """With ‖v‖² in the place of βᵀKβ, where v is the right side of (9)."""
        self.column_sizes = sizes = np.maximum(np.abs(F).max(axis=0), 1)
        v = cp.Variable(len(sizes), name="v")
        return stated.changed(
            objective={"quadratic": cp.sum_squares(v) / 2},
            constraints={"stationarity": (F / sizes).T @ stated.symbols["beta"] == v / sizes},
        )

    def _sizes(self, scale: float, earlier: Solution | None) -> tuple[float, float]:
        if earlier is not None and earlier.beta.any() and earlier.certificate.scale > 0:
            unit = float(np.abs(earlier.beta).max())
            return unit, min(scale, earlier.certificate.scale / unit)
        bounds = np.maximum(self.box.upper, -self.box.lower)
        if np.isfinite(bounds).all() and bounds.any():
            shares = self.problem.scales.shares
            return float(np.mean(bounds if shares is None else bounds * shares[self.rows])), scale / 10
        curvature = float(self.box.diagonal.mean() or np.square(self.F).sum(axis=1).mean() or 1)
        return scale / curvature, scale / 10

    def read(self, tol: float, solver: str) -> Solution:
        problem, symbols, constraints = self.problem, self.stated.symbols, self.stated.constraints
        own: dict[str, Any] = {name: np.zeros(problem.n_rows) for name in ("alpha_upper", "alpha_lower")}
        for name, alpha in own.items():
            alpha[self.rows] = self.unit * symbols[name].value
        beta = own["alpha_upper"] - own["alpha_lower"]
        b = self.y_units.unscaled(float(constraints["balance"].dual_value)) if problem.fit_intercept else 0.0
        if self.basis.is_explicit:  # The features are centred, so b belongs with a w for them.
            w = beta @ self.basis.coordinates
            if "stationarity" in constraints:  # Its multiplier is w, without the cancellation in Σβφ(x).
                w = (
                    constraints["stationarity"].dual_value
                    / self.column_sizes
                    * np.sqrt(self.unit * self.y_units.unit)
                )
            own["w"] = self.basis.model(w, b)
        else:
            b += problem.tested_kernel().semidefinite.as_stated(self.rows, beta[self.rows])[2]
        return Solution.from_dual(problem, beta, b, tol=tol, solver=solver, **own)
