"""The primal (5), stated in CVXPY and left open for your own constraints and penalties."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr.core.arrays import Matrix
from qpsvr.core.certificate import Certificate
from qpsvr.core.losses import Expression
from qpsvr.core.problem import Problem, check_problem
from qpsvr.core.scoring import score
from qpsvr.core.solution import Solution, Status

from .basis import Basis, basis_for
from .feasibility import infeasible_solution
from .reference import Formulation, Reference


@dataclass(frozen=True)
class CvxpyPrimal(Reference):
    """Solves (5) for w, b, ξ∧ and ξ∨, with ``backend`` "clarabel" or "osqp", to a relative gap of ``tol``.

    It alone takes shape constraints, and a loss without a dual box.
    """

    _side = "primal"

    def solve(self, problem: Problem) -> Solution:
        """Raises ``ValueError`` for too many rows or an indefinite kernel."""
        return self.formulate(problem).result().warn_if_missed()

    def formulate(self, problem: Problem) -> OpenPrimal:
        """The primal with its named variables, to add to and then solve."""
        check_problem(problem)
        return OpenPrimal(problem, self)


class OpenPrimal(Formulation):
    """Its attributes are CVXPY expressions in the problem's own units, with a ``value`` once solved.

    They are ``w``, ``b``, ``residuals`` and ``fitted`` (f on the training rows), and, where the loss has
    them, ``xi_upper``, ``xi_lower`` and ν-SVR's ``epsilon``. ``f(points)`` is f anywhere else.
    """

    def __init__(self, problem: Problem, solver: CvxpyPrimal) -> None:
        solver.check(problem)
        self.problem, self._solver = problem, solver
        # The variables state the problem for (y − shift) / scale, and the attributes convert them back.
        rescaled = problem.loss.in_units_of(problem.y_scale / 10)
        self._scale = scale = 1.0 if rescaled is None else problem.y_scale / 10
        loss, factor = rescaled or (problem.loss, 1.0)
        movable = problem.fit_intercept and problem.loss.shift_invariant
        self._shift = float(np.median(problem.y[problem.cost > 0])) if movable else 0.0
        self._cost, self.y_range = factor * problem.cost, problem.y_scale / scale
        # A weightless row's y may be anything, so it is kept from setting the size of the numbers.
        self._y = np.where((problem.cost > 0) | (not movable), (problem.y - self._shift) / scale, 0)

        self._r, self._offset = cp.Variable(problem.n_rows, name="r"), cp.Variable(name="offset")
        self._terms = terms = loss.primal(self._r, self._cost, self._y)
        self.fitted = self._shift + scale * (self._y - self._r)
        self.residuals = problem.y - self.fitted
        self.xi_upper, self.xi_lower, self.epsilon = (
            None if variable is None else scale * variable
            for variable in (terms.xi_upper, terms.xi_lower, terms.epsilon)
        )
        self._points: list[Matrix] = []
        self._values: list[cp.Variable] = []
        self._added: list[Expression] = []
        self._penalties: list[Expression] = []
        self._shapes = [
            rule.matrix @ self.f(rule.points) / scale <= rule.limits / scale
            for rule in (constraint.inequalities for constraint in problem.constraints)
        ]
        self._coordinates: tuple[Basis, cp.Variable, Expression] | None = None
        self._outdated: set[int] = set()

    def f(self, points: Any) -> Expression:
        """f at each row of ``points``."""
        points = self.problem.as_new_points(points)
        self._solver.check(self.problem, sum(map(len, self._points)) + len(points))
        self._points.append(points)
        self._values.append(cp.Variable(len(points), name="f"))
        return self._shift + self._scale * self._values[-1]

    @property
    def w(self) -> Expression:
        """The weights of the explicit features, or else coordinates in which ‖w‖ is right.

        Those coordinates depend on the points, so take them after the last call of ``f``.
        """
        return self._scale * self._in_basis()[1]

    @property
    def b(self) -> Expression:
        if not self.problem.fit_intercept:
            return cp.Constant(0.0)
        basis, w = self._in_basis()
        offset = self._shift + self._scale * self._offset
        return offset - self._scale * basis.centre @ w if basis.centre.any() else offset

    def subject_to(self, *constraints: Expression) -> OpenPrimal:
        """Add CVXPY constraints, which get their ``dual_value`` once solved. Returns self."""
        for constraint in constraints:
            if not isinstance(constraint, cp.Constraint) or not constraint.is_dcp():
                raise ValueError(f"subject_to takes convex CVXPY constraints, not {constraint}.")
        self._added += constraints
        return self

    def penalise(self, penalty: Expression) -> OpenPrimal:
        """Add a convex scalar expression to the objective. Returns self."""
        if not isinstance(penalty, cp.Expression) or not (penalty.is_scalar() and penalty.is_convex()):
            raise ValueError(f"penalise takes a convex scalar CVXPY expression, not {penalty}.")
        self._penalties.append(penalty)
        return self

    def solve(self) -> Solution:
        """Solve the model as it stands. It can be added to and solved again."""
        return self.result().warn_if_missed()

    def result(self) -> Solution:
        """``solve``, without the warning on a miss."""
        started, solver = time.perf_counter(), self._solver
        return infeasible_solution(self.problem, solver.tol, solver.name) or solver.attempt(self, started)

    @property
    def is_constrained(self) -> bool:
        return bool(self._shapes or self._added)

    @property
    def has_dual(self) -> bool:
        return self.problem.dual is not None and not (self.is_constrained or self._penalties)

    def program(self, earlier: Solution | None) -> cp.Problem:
        basis, w = self._in_basis()
        b = self._offset if self.problem.fit_intercept else 0
        ends = np.cumsum([self.problem.n_rows, *map(len, self._points)])
        f, *elsewhere = (phi @ w + b for phi in np.split(basis.coordinates, ends[:-1]))

        objective = cp.sum_squares(w) / 2 + self._terms.objective  # The loss brings ξ and the edges of (5).
        self._definition = self._y - f == self._r  # Its multiplier is β.
        constraints = [self._definition, *self._terms.constraints]

        # ``f`` handed out stand-ins, since w was not known then. Putting w·φ + b in their place, instead of
        # equating the two, keeps the digits of differences between near points.
        actual = dict(zip(map(id, self._values), elsewhere, strict=True))
        objective += sum(penalty.tree_copy(actual) for penalty in self._penalties) / self._scale**2
        self._stated = [constraint.tree_copy(actual) for constraint in self._added + self._shapes]

        self._size = self._expected_size(earlier)
        program = cp.Problem(cp.Minimize(objective / self._size), constraints + self._stated)
        if self._outdated & {variable.id for variable in program.variables()}:
            raise ValueError("w was used before a call of f(points) changed its coordinates. Call f first.")
        return program

    def _expected_size(self, earlier: Solution | None) -> float:
        """What to divide the objective by. Below 1 the back ends' tolerances are absolute."""
        if earlier is not None and earlier.objective > 0:
            return earlier.objective / self._scale**2 / self.problem.n_rows
        dual = self.problem.dual
        return 1.0 if dual is not None and dual.is_hard else float(self._cost.mean())

    def _in_basis(self) -> tuple[Basis, Expression]:
        """Coordinates that span the training rows and all the points so far, and w in them."""
        known = self._coordinates
        if known is None or len(known[0].coordinates) != self.problem.n_rows + sum(map(len, self._points)):
            basis = basis_for(self.problem, self._points)
            if known is not None and basis.is_explicit:
                known = basis, known[1], known[2]
            else:
                self._outdated |= set() if known is None else {known[1].id}
                # Scaled so that no column is large, whatever the units of X.
                sizes = np.maximum(np.abs(basis.coordinates).max(axis=0), 1)
                variable = cp.Variable(len(sizes), name="w")
                known = basis, variable, variable / sizes
            self._coordinates = known
        return known[0], known[2]

    def read(self, tol: float, solver: str) -> Solution:
        problem, terms, scale = self.problem, self._terms, self._scale
        basis, w = self._in_basis()
        offset = self._shift + scale * float(self._offset.value) if problem.fit_intercept else 0.0
        model = basis.model(scale * w.value, offset)
        unit = scale * self._size * (problem.cost > 0)
        own = {}
        if terms.upper_edge is not None and terms.lower_edge is not None and self.has_dual:
            own["alpha_upper"] = unit * terms.upper_edge.dual_value
            own["alpha_lower"] = unit * terms.lower_edge.dual_value
        # Where a range of ε is optimal, ν-SVR's own ξ belong to another ε than the certificate's.
        if self.xi_upper is not None and self.xi_lower is not None and self.epsilon is None:
            own["xi_upper"] = self.xi_upper.value * (problem.cost > 0)
            own["xi_lower"] = self.xi_lower.value * (problem.cost > 0)
        variables, certificate = score(problem, unit * self._definition.dual_value, tol=tol, w=model, **own)
        # What was added is judged on the model that is returned, not on the back end's variables.
        self._r.value = self._y - (problem.y - variables.residuals - self._shift) / scale
        for points, values in zip(self._points, self._values, strict=True):
            values.value = (model.predict(points) - self._shift) / scale
        if self._added or self._penalties:
            certificate = self._with_additions(certificate)
        return Solution.from_score(problem, variables, certificate, solver, Status.INACCURATE)

    def _with_additions(self, certificate: Certificate) -> Certificate:
        total = certificate.primal_objective + sum(np.sum(penalty.value) for penalty in self._penalties)
        certificate = certificate.without_bound("the dual (14) leaves out what was added to the model")
        for constraint, stated in zip(self._added, self._stated, strict=False):
            size = max(self.problem.y_scale, *(float(np.max(np.abs(side.value))) for side in constraint.args))
            certificate = certificate.violated_by(float(np.max(constraint.violation())), size)
            for multiplier, found in zip(constraint.dual_variables, stated.dual_variables, strict=True):
                multiplier.save_value(found.value * self._size * self._scale**2)
        return replace(certificate, primal_objective=float(total))
