"""A ``Problem`` as a ``Formulation`` with named variables, to add constraints and penalties to."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr._numerics.arrays import Mask, Matrix, Vector
from qpsvr.core.basis import Basis
from qpsvr.core.certificate.compute import certify_answer, point_of
from qpsvr.core.modelling.answer import Answer
from qpsvr.core.modelling.formulation import Formulation
from qpsvr.core.modelling.function import Function
from qpsvr.core.models import Model
from qpsvr.core.outcome import SETTLED, Status, warnings_silenced
from qpsvr.core.problem import Problem
from qpsvr.core.program import Expression, Program
from qpsvr.core.reductions.base import Task
from qpsvr.core.reductions.far_targets import BackEndFarTargets
from qpsvr.core.solution import Solution

from ..no_optimum.search import infeasible_solution
from .primal import primal

#: The variables that a loss may have, by their names in the primal's symbols.
_OF_THE_LOSS = "xi_upper", "xi_lower", "epsilon"


class _StandIn(cp.Variable):  # type: ignore[misc]
    """A placeholder in the user's expressions. Each solve replaces it with the expression that it means."""

    def __init__(self, owner: object, shape: int | tuple[()], name: str) -> None:
        super().__init__(shape, name=name)
        self.owner = owner


class OpenPrimal:
    """Its attributes are CVXPY expressions in the problem's own units, with a ``value`` once solved.

    They are ``w``, ``b``, ``residuals`` and ``fitted`` (f on the training rows), and, where the loss has
    them, ``xi_upper``, ``xi_lower`` and ν-SVR's ``epsilon``. ``f(points)`` is f anywhere else.

    An addition may use CVXPY variables of your own, but not those of another open model. The model is solved
    as a ``Formulation``, so it has a gap if it is still a QP. After an addition, the certificate leaves out
    the conditions of (14), and the solution's ``objective`` includes the penalties, and the slacks as your
    constraints leave them.
    """

    def __init__(self, problem: Problem, solver: Any, *, is_reference: bool = True) -> None:
        self._is_reference = is_reference
        if self._is_reference:
            problem.check_plain_size(solver.name)
        problem.tested_kernel()  # Refuses an indefinite kernel.
        self.problem, self._solver, self._identity = problem, solver, object()
        symbols = self._stated(problem.y).symbols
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
        self._shapes = (
            [problem.shapes.matrix @ self.f(problem.shapes.points) <= problem.shapes.limits]
            if problem.constraints
            else []
        )
        self._coordinates: tuple[Basis, Expression] | None = None

    def f(self, points: Any) -> Expression:
        """f at each row of ``points``."""
        points = self.problem.as_new_points(points)
        if self._is_reference:
            self.problem.check_plain_size(self._solver.name, sum(map(len, self._points)) + len(points))
        self._points.append(points)
        self._values.append(self._stand_in(len(points), "f"))
        return self._values[-1]

    @property
    def w(self) -> Expression:
        """The weights of the explicit features, or else coordinates in which ‖w‖ is right.

        Those coordinates depend on the points, so take them after the last call of ``f``.
        """
        basis, w = self._in_basis()
        values = [each.value for each in (self.fitted, *self._values)]
        if w.value is None and all(each is not None for each in values):
            w.save_value(
                np.linalg.lstsq(basis.coordinates + basis.centre, np.concatenate(values) - self.b.value)[0]
            )
        return w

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
        """Solve the model, which can then be added to again. Raises ``ValueError`` if it is unbounded."""
        problem, solution = self.problem, self.solution()
        if solution.status not in SETTLED and problem.form.dual.is_hard:
            # The problem alone may be the cause, and its report is in its own terms.
            own = infeasible_solution(problem, self._solver.tol, self._solver.name)
            if own and (own.status is Status.INFEASIBLE or solution.status is not Status.INFEASIBLE):
                solution = own
        return solution.warn_if_uncertified()

    def solution(self) -> Solution:
        """``solve``, without its warning."""
        problem = self.problem
        # A reference solves the user's expressions as they are, so the targets must be near already.
        is_needed = self._is_reference and problem.scale.has_far_targets
        near = BackEndFarTargets.of(Task(problem.form)) if is_needed else None
        if near is None:
            return self._solved(problem.y)
        y = near.form.y[: problem.n_rows]
        solution = self._solved(np.where(_is_linear_beyond(problem, y), y, problem.y))
        point = point_of(problem, near.form, solution.beta, w=solution.model) if solution.has_model else None
        # An addition may hold the far-out targets too, or make f follow them.
        return self._solved(problem.y) if near.is_at_fault(point) else solution

    def _stated(self, y: Vector) -> Program:
        """(5) as the loss changes it. Only its residuals r stand for f."""
        problem = self.problem
        program = primal(np.zeros((len(y), 1)), y, problem.cost, problem.loss.epsilon_in_primal())
        return problem.loss.primal(program, problem.cost, problem.y).changed(
            objective={"flatness": None}, constraints={"residuals": None}
        )

    def _solved(self, y: Vector) -> Solution:
        problem = self.problem
        b = cp.Variable(name="b") if problem.fit_intercept else cp.Constant(0.0)
        # A Function has no w, its features are not centred, and an addition may take away its free trend.
        if self._coordinates or (
            self._is_reference and (problem.explicit_features or problem.tested_kernel().trend is not None)
        ):
            basis, stand_in = self._in_basis()
            w = cp.Variable(stand_in.size, name="w")
            ends = np.cumsum([problem.n_rows, *map(len, self._points)])[:-1]
            values, norm = [Phi @ w + b for Phi in np.split(basis.coordinates, ends)], cp.sum_squares(w)
            meanings = [(stand_in, w), (self.b, b - basis.centre @ w)]

            def model_of(answer: Answer) -> Model:
                return basis.model(answer.value(w), answer.value(b))
        else:
            f = Function(problem.kernel)
            values, norm = [f(points) + b for points in (problem.X, *self._points)], f.squared_norm
            meanings = [(self.b, b)]

            def model_of(answer: Answer) -> Model:
                return replace(answer.models[f], offset=answer.value(b))  # type: ignore[type-var, return-value]

        stated = self._stated(y)
        residuals = y - values[0] == stated.symbols["r"]  # Its multiplier is β.
        meanings += zip((self.fitted, *self._values), values, strict=True)
        # A slack also has to span the distance by which its target was pulled nearer.
        pulled = np.maximum(problem.y - y, 0), np.maximum(y - problem.y, 0), 0.0
        for stand_in, name, more in zip(self._of_the_loss, _OF_THE_LOSS, pulled, strict=True):
            meanings += [] if stand_in is None else [(stand_in, stated.symbols[name] + more)]
        actual = {id(stand_in): meaning for stand_in, meaning in meanings}
        penalties, added = (
            [each.tree_copy(actual) for each in own] for own in (self._penalties, self._shapes + self._added)
        )
        if any(isinstance(v, _StandIn) for each in penalties + added for v in each.variables()):
            raise ValueError("w was used before a call of f(points) changed its coordinates. Call f first.")
        formulation = Formulation(
            norm / 2 + stated.total + sum(penalties), [*added, residuals, *stated.constraints.values()]
        )
        with warnings_silenced():
            answer = self._solver.solve(formulation)
        if answer.status is Status.UNBOUNDED:
            raise ValueError(answer.message)
        is_infeasible = answer.status is Status.INFEASIBLE
        for stand_in, meaning in meanings:
            if isinstance(stand_in, _StandIn):
                stand_in.save_value(None if is_infeasible else np.asarray(answer.value(meaning)))
        for own, solved in zip(self._shapes + self._added, added, strict=True):
            for multiplier, found in zip(own.dual_variables, solved.dual_variables, strict=True):
                multiplier.save_value(None if is_infeasible else found.value)
        if is_infeasible:
            return Solution.infeasible(problem, answer.message, self._solver.tol, answer.solver)
        return self._as_solution(answer, model_of(answer), answer.multiplier(residuals), y)

    def _as_solution(self, answer: Answer, model: Model, beta: Vector, y: Vector) -> Solution:
        """The variables of (5), with the formulation's certificate."""
        problem, proof, counted = self.problem, answer.certificate, self.problem.cost > 0
        own = {
            name: counted * each.value
            for name, each in zip(_OF_THE_LOSS[:2], self._of_the_loss, strict=False)
            if each is not None
        }
        mu = self._shapes[0].dual_value if self._shapes else None
        epsilon = None if self.epsilon is None else max(float(self.epsilon.value), 0.0)
        verdict, variables, certificate = certify_answer(
            problem, counted * beta, multipliers=mu, tol=proof.tol, w=model, epsilon=epsilon, **own
        )
        true, pulled = (problem.loss.value(each - variables.fitted, problem.y) for each in (problem.y, y))
        added = float(problem.cost @ (true - pulled))
        if self._added or self._penalties or not certificate.certified:
            certificate = certificate.with_bound_of(proof, added)
            if self._coordinates and problem.tested_kernel().typical_shift:
                certificate = certificate.without_bound("rounding has left K indefinite")
        # What was added must hold for the model that is returned, and not only for its coordinates.
        found = np.concatenate([variables.fitted, *map(model.predict, self._points)])
        error = np.abs(found - np.concatenate([each.value for each in (self.fitted, *self._values)])).max()
        if not problem.tested_kernel().typical_shift:
            certificate = certificate.violated_by(float(error), verdict.length)
        has_converged = answer.status in SETTLED
        solution = Solution.from_certificate(
            problem, variables, certificate, answer.solver, Status.INACCURATE
        )
        if not has_converged:
            solution = replace(solution, status=answer.status, message=answer.message)
        return replace(
            solution,
            iterations=answer.iterations,
            build_seconds=answer.build_seconds,
            solve_seconds=answer.solve_seconds,
        )

    def _stand_in(self, shape: Any, name: str) -> Expression:
        return _StandIn(self._identity, shape, name)

    def _check_variables(self, addition: Expression) -> None:
        for variable in addition.variables():
            if isinstance(variable, _StandIn) and variable.owner is not self._identity:
                raise ValueError(
                    f"{variable.name()} belongs to another open model, and would be a free variable here. "
                    "Solve that model first and use its .value."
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


def _is_linear_beyond(problem: Problem, y: Vector) -> Mask:
    """Where the loss has one slope, from an eighth of the way to these targets out to the true ones."""
    if problem.dual is not None:
        return np.ones(len(y), dtype=bool)
    near, far = (y - problem.scale.centre) / 8, problem.y - problem.scale.centre
    with np.errstate(all="ignore"):
        first, second, last = (problem.loss.value(r, problem.y) for r in (near, 2 * near, far))
        slopes = (second - first) / near, (last - second) / (far - 2 * near)
        return np.asarray(np.isfinite(last) & np.isclose(*slopes, rtol=1e-9, atol=0))
