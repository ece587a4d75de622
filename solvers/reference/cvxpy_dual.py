"""The dual (14), stated in CVXPY as it is written. For the other losses, see ``qpsvr.core.dual``."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr._numerics.arrays import Vector
from qpsvr.core.basis import basis_for
from qpsvr.core.dual import Dual
from qpsvr.core.problem import Problem, check_problem
from qpsvr.core.solution import Solution

from ..feasibility import infeasible_solution
from ..targets import Targets
from .retries import Reference, ScaledProgram


@dataclass(frozen=True)
class CvxpyDual(Reference):
    """Solves (14) for α∧ and α∨, with ``backend`` "clarabel" or "osqp", to a relative gap of ``tol``."""

    _side = "dual"

    def solve(self, problem: Problem) -> Solution:
        """Raises ``ValueError`` for too many rows, an indefinite kernel, constraints or no dual box."""
        check_problem(problem)
        started, dual = time.perf_counter(), problem.require_dual(self.name)
        self.check(problem)
        solution = infeasible_solution(problem, self.tol, self.name)
        return (solution or self.attempt(_Dual(problem, dual), started)).warn_if_uncertified()


class _Dual(ScaledProgram):
    def __init__(self, problem: Problem, dual: Dual) -> None:
        self.problem, self.basis = problem, basis_for(problem)
        self.tried = False
        self.rows = np.flatnonzero(problem.cost)
        self.dual, self.F = dual.take(self.rows), self.basis.coordinates[self.rows]
        # With Σβ = 0 a constant drops out of yᵀβ.
        self.shift = problem.scales.centre

    def program(self, targets: Targets, earlier: Solution | None) -> cp.Problem:
        # α is measured in ``unit`` and y in ``scale``, and the objective is divided by both.
        self.unit, self.scale = unit, scale = self._units(targets.unit, earlier)
        dual, rows = self.dual, len(self.rows)
        y, epsilon = (targets.y[self.rows] - self.shift) / scale, dual.epsilon / scale
        F, d = self.F * np.sqrt(unit / scale), dual.diagonal * unit / scale

        self.alpha_upper = alpha_upper = cp.Variable(rows, name="alpha_upper")
        self.alpha_lower = alpha_lower = cp.Variable(rows, name="alpha_lower")
        beta = alpha_upper - alpha_lower  # (17)
        constraints = [*_between(alpha_upper, dual.upper / unit), *_between(alpha_lower, -dual.lower / unit)]
        self.balance = cp.sum(beta) == 0  # (10)
        if self.problem.fit_intercept:
            constraints.append(self.balance)
        if np.isfinite(dual.budget):
            constraints.append(cp.sum(alpha_upper + alpha_lower) <= dual.budget / unit)

        self.stationarity = None
        retrying, self.tried = self.tried, True
        if 4 * F.shape[1] < rows or (retrying and (F.shape[1] < rows or self.basis.is_explicit)):
            # βᵀKβ = ‖Fᵀβ‖² is cheaper at low rank, and keeps the digits that forming K would lose.
            self.sizes = np.maximum(np.abs(F).max(axis=0), 1)
            v = cp.Variable(F.shape[1], name="v")
            self.stationarity = (F / self.sizes).T @ beta == v / self.sizes  # (9)
            constraints.append(self.stationarity)
            curvature = cp.sum_squares(v)
        else:
            curvature = cp.quad_form(beta, cp.psd_wrap(F @ F.T))
        if d.any():  # α∧ + α∨ is |β| at the optimum. Charging for it keeps the two apart even at ε = 0.
            curvature += d @ cp.square(alpha_upper + alpha_lower)
        linear = (epsilon - y) @ alpha_upper + (epsilon + y) @ alpha_lower
        return cp.Problem(cp.Minimize(curvature / 2 + linear), constraints)  # (14)

    def _units(self, scale: float, earlier: Solution | None) -> tuple[float, float]:
        if earlier is not None and earlier.beta.any() and earlier.certificate.scale > 0:
            unit = float(np.abs(earlier.beta).max())
            return unit, min(scale, earlier.certificate.scale / unit)
        bounds = np.maximum(self.dual.upper, -self.dual.lower)
        if np.isfinite(bounds).all() and bounds.any():
            shares = self.problem.scales.shares
            return float(np.mean(bounds if shares is None else bounds * shares[self.rows])), scale / 10
        return scale / float(
            self.dual.diagonal.mean() or np.square(self.F).sum(axis=1).mean() or 1
        ), scale / 10

    def read(self, tol: float, solver: str) -> Solution:
        problem = self.problem
        upper, lower = np.zeros((2, problem.n_rows))
        upper[self.rows], lower[self.rows] = (
            self.unit * self.alpha_upper.value,
            self.unit * self.alpha_lower.value,
        )
        b = self.shift + self.scale * float(self.balance.dual_value) if problem.fit_intercept else 0.0
        own: dict[str, Any] = {"alpha_upper": upper, "alpha_lower": lower}
        if self.basis.is_explicit:  # The features are centred, so b belongs with a w for them.
            if self.stationarity is None:
                w = (upper - lower) @ self.basis.coordinates
            else:  # The multiplier of (9) is w, without the cancellation in Σβφ(x).
                w = self.stationarity.dual_value / self.sizes * np.sqrt(self.unit * self.scale)
            own["w"] = self.basis.model(w, b)
        else:
            b += problem.tested_kernel().semidefinite.as_stated(self.rows, (upper - lower)[self.rows])[2]
        return Solution.from_dual(problem, upper - lower, b, tol=tol, solver=solver, **own)


def _between(alpha: cp.Variable, bound: Vector) -> list[cp.Constraint]:
    """0 ≤ α ≤ bound. A bound of 0 is an equality, since an interior-point method needs room in the rest."""
    fixed, free = np.flatnonzero(bound == 0), np.flatnonzero(bound)
    capped = free[np.isfinite(bound[free])]
    constraints = [alpha[fixed] == 0] if len(fixed) else []
    constraints += [alpha[free] >= 0] if len(free) else []
    return constraints + ([alpha[capped] <= bound[capped]] if len(capped) else [])
