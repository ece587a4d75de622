"""Solve the primal (5): rescale it, add its shape constraints, and read the answer back."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any, overload

import cvxpy as cp
import numpy as np

from qpsvr.core.modelling.answer import Answer
from qpsvr.core.modelling.formulation import Formulation
from qpsvr.core.problem import Problem, check_problem
from qpsvr.core.scales import Units
from qpsvr.core.solution import Solution

from ..feasibility import infeasible_solution
from ..targets import Targets
from .form_primal import FormPrimal
from .form_retries import attempt_form, on_plain_kernels
from .open_primal import OpenPrimal
from .primal import primal
from .retries import Reference, ScaledProgram, with_plain_matrix


@dataclass(frozen=True)
class CvxpyPrimal(Reference):
    """Solves (5) for w, b, ξ∧ and ξ∨, or a ``Formulation`` as it is written, to a relative gap of ``tol``.

    φ is the kernel's explicit features if they are few, and otherwise a pivoted Cholesky factor of K. The
    options and the size limits are those of ``CvxpyDual``.

    Only this solver takes a loss without a dual box, a convex formulation that is not a QP, or shape
    constraints on a kernel matrix that rounding has left indefinite. It gives no gap for those.
    """

    _side = "primal"

    @overload
    def solve(self, problem: Problem) -> Solution: ...
    @overload
    def solve(self, problem: Formulation) -> Answer: ...

    def solve(self, problem: Any) -> Any:
        """Raises ``ValueError`` for too many rows or an indefinite kernel."""
        started = time.perf_counter()
        if isinstance(problem, Formulation):
            lowered = on_plain_kernels(problem.lowered(), self.name)
            answer = attempt_form(self, FormPrimal(lowered), started, is_qp=lowered.is_qp)
            return answer.published().warn_if_uncertified()
        check_problem(problem)
        self.check(problem)
        problem = with_plain_matrix(problem)
        solution = infeasible_solution(problem, self.tol, self.name)
        return (solution or self.attempt(_ScaledPrimal(problem), started)).warn_if_uncertified()

    def formulate(self, problem: Problem) -> OpenPrimal:
        """The primal with its named variables, to add to and then solve."""
        check_problem(problem)
        return OpenPrimal(problem, self)


class _ScaledPrimal(ScaledProgram):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._basis = problem.basis([problem.shapes.points] if problem.constraints else [])

    def program(self, targets: Targets, earlier: Solution | None) -> cp.Problem:
        problem, coordinates = self.problem, self._basis.coordinates
        rescaled = problem.loss.in_units_of(targets.unit / 10)
        scale = 1.0 if rescaled is None else targets.unit / 10
        loss, factor = rescaled or (problem.loss, 1.0)
        movable = problem.fit_intercept and problem.loss.shift_invariant
        self._units = units = problem.scales.centred(scale) if movable else Units(0.0, scale)
        self.y_range, self._pulled = targets.unit / scale, problem.y - targets.y
        self._cost = cost = np.where(targets.idle, 0, factor * problem.cost)
        # The y of a row of weight 0 may be anything, so it must not set the size of the numbers.
        y = np.where((cost > 0) | (not movable), units.scaled(targets.y), 0)

        Phi, elsewhere = np.split(coordinates, [problem.n_rows])
        stated = primal(Phi, y, cost, loss.epsilon_in_primal(), problem.fit_intercept)
        stated = loss.primal(stated, cost, y if movable else problem.y / scale)
        if problem.constraints:
            # Multiplying the matrices first keeps the digits of differences between near points.
            shapes, w, b = problem.shapes, stated.symbols["w"], stated.symbols["b"]
            limits = (shapes.limits - units.origin * shapes.sums) / scale
            stated = stated.changed(
                constraints={"shapes": shapes.matrix @ elsewhere @ w + shapes.sums * b <= limits}
            )
        # Scaled so that no column is large, whatever the units of X.
        sizes = np.maximum(np.abs(coordinates).max(axis=0), 1)
        self._primal = stated = stated.substituted("w", cp.Variable(len(sizes), name="w") / sizes)
        self._size = self._expected_size(earlier)
        return cp.Problem(cp.Minimize(stated.total / self._size), list(stated.constraints.values()))

    def _expected_size(self, earlier: Solution | None) -> float:
        """What to divide the objective by. Below 1 the back ends' tolerances are absolute."""
        if earlier is not None and earlier.certificate.scale > 0:
            return earlier.certificate.scale / self._units.unit**2 / self.problem.n_rows
        dual, shares = self.problem.dual, self.problem.scales.shares
        return (
            1.0 if dual and dual.is_hard else float(np.mean(self._cost * (1 if shares is None else shares)))
        )

    def read(self, tol: float, solver: str) -> Solution:
        problem, scale, symbols = self.problem, self._units.unit, self._primal.symbols
        unit, counted = scale * self._size, problem.cost > 0
        multipliers = {name: unit * each.dual_value for name, each in self._primal.constraints.items()}
        own: dict[str, Any] = {}
        if "upper edge" in multipliers and problem.dual is not None:
            own |= {f"alpha_{side}": counted * multipliers[f"{side} edge"] for side in ("upper", "lower")}
        # The factor leaves out what rounding made indefinite, and only Σβφ(x) can be charged for that.
        if problem.dual is None or problem.constraints or not problem.tested_kernel().typical_shift:
            offset = self._units.unscaled(float(symbols["b"].value))
            own["w"] = self._basis.model(scale * symbols["w"].value, offset)
            # Where a range of ε is optimal, ν-SVR's own ξ belong to another ε than the certificate's.
            if "xi_upper" in symbols and not isinstance(symbols["epsilon"], cp.Expression):
                for name, sign in ("xi_upper", 1), ("xi_lower", -1):
                    # A slack also has to span the distance by which its target was pulled nearer.
                    own[name] = counted * (scale * symbols[name].value + np.maximum(sign * self._pulled, 0))
        beta = counted * multipliers["residuals"]
        solution = Solution.from_dual(
            problem, beta, multipliers=multipliers.get("shapes"), tol=tol, solver=solver, **own
        )
        if problem.scales.is_lopsided:
            whole, part = abs(float(self._primal.total.value)) * scale**2, solution.certificate.scale
            self.changeable = min(1.0, part / whole) if part and whole else 1.0
        return solution
