"""Solve the primal (5): rescale it, add the user's constraints and penalties, and read the answer back."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr._numerics.arrays import Matrix, Vector
from qpsvr.core.basis import Basis
from qpsvr.core.certificate.compute import certify_answer
from qpsvr.core.certificate.measures import answer_length
from qpsvr.core.certificate.report import Certificate
from qpsvr.core.losses import Loss
from qpsvr.core.problem import Problem, check_problem
from qpsvr.core.program import Expression, Program
from qpsvr.core.scales import Units
from qpsvr.core.solution import Solution, Status

from ..feasibility import infeasible_solution
from ..targets import Targets
from .primal import primal
from .retries import Reference, ScaledProgram, with_plain_matrix

#: The variables that a loss may have, by their names in the primal's symbols.
_OF_THE_LOSS = "xi_upper", "xi_lower", "epsilon"


@dataclass(frozen=True)
class CvxpyPrimal(Reference):
    """Solves (5) for w, b, ξ∧ and ξ∨, to a relative gap of ``tol``. ``backend`` is any QP solver of CVXPY.

    It alone takes shape constraints, and a loss without a dual box.
    """

    _side = "primal"

    def solve(self, problem: Problem) -> Solution:
        """Raises ``ValueError`` for too many rows or an indefinite kernel."""
        return self.formulate(problem).result().warn_if_uncertified()

    def formulate(self, problem: Problem) -> OpenPrimal:
        """The primal with its named variables, to add to and then solve."""
        check_problem(problem)
        return OpenPrimal(problem, self)


class _StandIn(cp.Variable):  # type: ignore[misc]
    """What a user writes with, in the problem's own units. Each program puts its scaled version there."""

    def __init__(self, owner: object, shape: int | tuple[()], name: str) -> None:
        super().__init__(shape, name=name)
        self.owner = owner


class OpenPrimal(ScaledProgram):
    """Its attributes are CVXPY expressions in the problem's own units, with a ``value`` once solved.

    They are ``w``, ``b``, ``residuals`` and ``fitted`` (f on the training rows), and, where the loss has
    them, ``xi_upper``, ``xi_lower`` and ν-SVR's ``epsilon``. ``f(points)`` is f anywhere else.
    """

    def __init__(self, problem: Problem, solver: CvxpyPrimal) -> None:
        solver.check(problem)
        self.problem, self._solver, self._identity = with_plain_matrix(problem), solver, object()
        symbols = self._stated(np.zeros((problem.n_rows, 1)), problem.y, problem.cost, problem.loss).symbols
        self.xi_upper, self.xi_lower, self.epsilon = self._of_the_loss = [
            self._stand_in(own.shape, name) if isinstance(own := symbols.get(name), cp.Expression) else None
            for name in _OF_THE_LOSS
        ]
        self.fitted = self._stand_in(problem.n_rows, "fitted")
        self.residuals = problem.y - self.fitted
        self.b = self._stand_in((), "b") if problem.fit_intercept else cp.Constant(0.0)
        self._points: list[Matrix] = []
        self._values: list[Expression] = []
        self._added: list[Expression] = []
        self._penalties: list[Expression] = []
        self._shapes = [
            (rule.matrix @ self.f(rule.points), rule.limits)
            for rule in (constraint.inequalities for constraint in problem.constraints)
        ]
        self._coordinates: tuple[Basis, Expression] | None = None

    def f(self, points: Any) -> Expression:
        """f at each row of ``points``."""
        points = self.problem.as_new_points(points)
        self._solver.check(self.problem, sum(map(len, self._points)) + len(points))
        self._points.append(points)
        self._values.append(self._stand_in(len(points), "f"))
        return self._values[-1]

    @property
    def w(self) -> Expression:
        """The weights of the explicit features, or else coordinates in which ‖w‖ is right.

        Those coordinates depend on the points, so take them after the last call of ``f``.
        """
        return self._in_basis()[1]

    def subject_to(self, *constraints: Expression) -> OpenPrimal:
        """Add CVXPY constraints, which get their ``dual_value`` once solved. Returns self."""
        for constraint in constraints:
            if not isinstance(constraint, cp.Constraint) or not constraint.is_dcp():
                raise ValueError(f"subject_to takes convex CVXPY constraints, not {constraint}.")
            self._check_variables(constraint)
        self._added += constraints
        return self

    def penalise(self, penalty: Expression) -> OpenPrimal:
        """Add a convex scalar expression to the objective. Returns self."""
        if not isinstance(penalty, cp.Expression) or not (penalty.is_scalar() and penalty.is_convex()):
            raise ValueError(f"penalise takes a convex scalar CVXPY expression, not {penalty}.")
        self._check_variables(penalty)
        self._penalties.append(penalty)
        return self

    def solve(self) -> Solution:
        """Solve the model as it stands. It can be added to and solved again."""
        return self.result().warn_if_uncertified()

    def result(self) -> Solution:
        """``solve``, without the warning that an answer is not certified."""
        started, solver = time.perf_counter(), self._solver
        return infeasible_solution(self.problem, solver.tol, solver.name) or solver.attempt(self, started)

    @property
    def is_constrained(self) -> bool:
        return bool(self._shapes or self._added)

    @property
    def has_dual(self) -> bool:
        return self.problem.dual is not None and not (self.is_constrained or self._penalties)

    def _stated(
        self, Phi: Matrix, y: Vector, cost: Vector, loss: Loss, y_of_loss: Vector | None = None
    ) -> Program:
        """(5), as this loss changes it."""
        program = primal(Phi, y, cost, loss.epsilon_in_primal(), self.problem.fit_intercept)
        return loss.primal(program, cost, y if y_of_loss is None else y_of_loss)

    def program(self, targets: Targets, earlier: Solution | None) -> cp.Problem:
        problem, (basis, _) = self.problem, self._in_basis()
        rescaled = problem.loss.in_units_of(targets.unit / 10)
        scale = 1.0 if rescaled is None else targets.unit / 10
        loss, factor = rescaled or (problem.loss, 1.0)
        movable = problem.fit_intercept and problem.loss.shift_invariant
        self._units = units = problem.scales.centred(scale) if movable else Units(0.0, scale)
        self._targets, self.y_range = targets, targets.unit / scale
        self._cost = np.where(targets.idle, 0, factor * problem.cost)
        # A weightless row's y may be anything, so it is kept from setting the size of the numbers.
        y = np.where((self._cost > 0) | (not movable), units.scaled(targets.y), 0)

        Phi, *elsewhere = np.split(
            basis.coordinates, np.cumsum([problem.n_rows, *map(len, self._points)])[:-1]
        )
        stated = self._stated(Phi, y, self._cost, loss, None if movable else problem.y / scale)
        # Scaled so that no column is large, whatever the units of X.
        sizes = np.maximum(np.abs(basis.coordinates).max(axis=0), 1)
        self._primal = stated = stated.substituted("w", cp.Variable(len(sizes), name="w") / sizes)
        w, b, r = (stated.symbols[name] for name in "wbr")

        # Putting w·φ + b in the place of f(points), instead of equating the two, keeps the digits of
        # differences between near points.
        self._meanings = [
            (self.w, scale * w),
            (self.b, units.unscaled(b - basis.centre @ w if basis.centre.any() else b)),
            (self.fitted, units.unscaled(y - r)),
            *((f, units.unscaled(phi @ w + b)) for f, phi in zip(self._values, elsewhere, strict=True)),
        ]
        # A slack also has to span the distance by which its target was pulled nearer.
        pulled = np.maximum(problem.y - targets.y, 0), np.maximum(targets.y - problem.y, 0), 0.0
        for stand_in, name, more in zip(self._of_the_loss, _OF_THE_LOSS, pulled, strict=True):
            if stand_in is not None:
                self._meanings.append((stand_in, scale * stated.symbols[name] + more))
        actual = {id(stand_in): meaning for stand_in, meaning in self._meanings}
        penalties = sum(penalty.tree_copy(actual) for penalty in self._penalties) / scale**2
        shapes = [values / scale <= limits / scale for values, limits in self._shapes]
        self._additions = [constraint.tree_copy(actual) for constraint in self._added + shapes]

        self._size = self._expected_size(earlier)
        self._objective = stated.total + penalties
        objective = cp.Minimize(self._objective / self._size)
        program = cp.Problem(objective, [*stated.constraints.values(), *self._additions])
        if any(isinstance(variable, _StandIn) for variable in program.variables()):
            raise ValueError("w was used before a call of f(points) changed its coordinates. Call f first.")
        return program

    def _stand_in(self, shape: Any, name: str) -> Expression:
        return _StandIn(self._identity, shape, name)

    def _check_variables(self, addition: Expression) -> None:
        for variable in addition.variables():
            if isinstance(variable, _StandIn) and variable.owner is not self._identity:
                raise ValueError(
                    f"{variable.name()} belongs to another open model, and would be a free variable here. "
                    "Solve that model first and use its .value."
                )

    @property
    def _restricts_the_loss(self) -> bool:
        """Whether the additions may hold a slack, or ε, away from its best value for f."""
        used = {
            id(variable) for addition in self._added + self._penalties for variable in addition.variables()
        }
        return not used.isdisjoint(map(id, self._of_the_loss))

    def _expected_size(self, earlier: Solution | None) -> float:
        """What to divide the objective by. Below 1 the back ends' tolerances are absolute."""
        if earlier is not None and earlier.certificate.scale > 0:
            return earlier.certificate.scale / self._units.unit**2 / self.problem.n_rows
        dual, shares = self.problem.dual, self.problem.scales.shares
        return (
            1.0 if dual and dual.is_hard else float(np.mean(self._cost * (1 if shares is None else shares)))
        )

    def _in_basis(self) -> tuple[Basis, Expression]:
        """Coordinates that span the training rows and all the points so far, and w in them."""
        known = self._coordinates
        if known is None or len(known[0].coordinates) != self.problem.n_rows + sum(map(len, self._points)):
            basis = self.problem.basis(self._points)
            is_same_w = known is not None and basis.is_explicit
            w = known[1] if known and is_same_w else self._stand_in(basis.coordinates.shape[1], "w")
            known = self._coordinates = basis, w
        return known

    def read(self, tol: float, solver: str) -> Solution:
        problem, scale, counted = self.problem, self._units.unit, self.problem.cost > 0
        multipliers = {name: each.dual_value for name, each in self._primal.constraints.items()}
        for stand_in, meaning in self._meanings:
            if isinstance(stand_in, _StandIn):
                stand_in.save_value(meaning.value)
        offset = self._units.unscaled(float(self._primal.symbols["b"].value))
        model = self._in_basis()[0].model(self.w.value, offset)
        unit = scale * self._size * counted
        own: dict[str, Any] = {"w": model}
        if "upper edge" in multipliers and self.has_dual:
            own["alpha_upper"] = unit * multipliers["upper edge"]
            own["alpha_lower"] = unit * multipliers["lower edge"]
        # Where a range of ε is optimal, ν-SVR's own ξ belong to another ε than the certificate's.
        has_same_epsilon = self.epsilon is None or self._restricts_the_loss
        if self.xi_upper is not None and self.xi_lower is not None and has_same_epsilon:
            own |= {"xi_upper": self.xi_upper.value * counted, "xi_lower": self.xi_lower.value * counted}
        if self.epsilon is not None and self._restricts_the_loss:
            own["epsilon"] = max(float(self.epsilon.value), 0.0)
        if self.has_dual and problem.tested_kernel().typical_shift:
            # The factor leaves out what rounding made indefinite, and only Σβφ(x) can be charged for that.
            own = {name: own[name] for name in own if name.startswith("alpha")}
        variables, certificate = certify_answer(problem, unit * multipliers["residuals"], tol=tol, **own)
        if problem.scales.is_lopsided:
            whole = abs(float(self._objective.value)) * scale**2
            self.changeable = min(1.0, certificate.scale / whole) if certificate.scale and whole else 1.0
        # What was added is judged on the model that is returned, not on the back end's variables.
        self.fitted.save_value(variables.fitted)
        for points, values in zip(self._points, self._values, strict=True):
            values.save_value(model.predict(points))
        if self._added or self._penalties:
            certificate = self._with_additions(certificate, answer_length(problem, variables.fitted))
        return Solution.from_certificate(problem, variables, certificate, solver, Status.INACCURATE)

    def _with_additions(self, certificate: Certificate, length: float) -> Certificate:
        problem, total = self.problem, certificate.primal_objective
        if self._restricts_the_loss:
            # The certificate charges the least slacks for f, which may not be allowed.
            true, pulled = (
                problem.loss.value(y - self.fitted.value, problem.y) for y in (problem.y, self._targets.y)
            )
            total = self._primal.total.value * self._units.unit**2 + problem.cost @ (true - pulled)
        total = float(total + sum(np.sum(penalty.value) for penalty in self._penalties))
        certificate = certificate.without_bound("the dual (14) leaves out what was added to the model")
        for constraint, stated in zip(self._added, self._additions, strict=False):
            violations = np.asarray(constraint.violation())
            sides = [np.abs(side.value) for side in constraint.args]
            # Each entry is judged by its own size where it has one, so that a huge entry hides no other.
            sides = [side if side.shape == violations.shape else side.max() for side in sides]
            sizes = reduce(np.maximum, sides, np.full(violations.shape, length))
            worst = np.argmax(violations / sizes)
            certificate = certificate.violated_by(
                float(violations.flat[worst]), float(np.ravel(sizes)[worst])
            )
            for multiplier, found in zip(constraint.dual_variables, stated.dual_variables, strict=True):
                multiplier.save_value(found.value * self._size * self._units.unit**2)
        return replace(certificate, primal_objective=total)
