"""Solve the primal (5): rescale it, add its shape constraints, and read the answer back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr.core.certificate.compute import point_of
from qpsvr.core.form.standard import Point
from qpsvr.core.modelling.lowered import Lowered
from qpsvr.core.problem import Problem, check_problem
from qpsvr.core.reductions.base import Task
from qpsvr.core.reductions.far_targets import BackEndFarTargets
from qpsvr.core.reductions.scaling import BACK_END_SIZE, typical_cost
from qpsvr.core.reductions.width import Width
from qpsvr.core.stated_problem import StatedProblem
from qpsvr.core.statement import Statement

from .base import BackEndMethod, Reference
from .form_primal import FormPrimal
from .open_primal import OpenPrimal
from .primal import primal


@dataclass(frozen=True)
class CvxpyPrimal(Reference):
    """Solves (5) for w, b, ξ∧ and ξ∨, or a ``Formulation`` as it is written, to a relative gap of ``tol``.

    φ is the kernel's explicit features if they are few, and otherwise a pivoted Cholesky factor of K. The
    options and the size limits are those of ``CvxpyDual``.

    Only this solver takes a loss or a formulation that is convex but not a QP. It gives no gap for those.
    """

    _side = "primal"

    def formulate(self, problem: Problem) -> OpenPrimal:
        """The primal with its named variables, to add to and then solve."""
        check_problem(problem)
        return OpenPrimal(problem, self)

    def _method(self, statement: Statement[Any]) -> BackEndMethod:
        if isinstance(statement, Lowered):
            return FormPrimal(self, statement)
        assert isinstance(statement, StatedProblem)
        return _Primal(self, statement.problem)


class _Primal(BackEndMethod):
    """The loss states its own primal, so the units are put into the loss and not into the form."""

    reductions = Width, BackEndFarTargets

    def __init__(self, solver: Reference, problem: Problem) -> None:
        super().__init__(solver)
        self._problem = problem
        self._basis = problem.basis([problem.shapes.points] if problem.constraints else [])

    def program(self, task: Task) -> cp.Problem:
        problem, coordinates, n = self._problem, self._basis.coordinates, self._problem.n_rows
        unit = task.reach * float(task.sizes.functions[0]) / BACK_END_SIZE
        rescaled = problem.loss.in_units_of(unit)
        self._unit = unit = 1.0 if rescaled is None else unit
        loss, factor = rescaled or (problem.loss, 1.0)
        movable = problem.fit_intercept and problem.loss.shift_invariant
        self._origin = origin = float(task.sizes.origin[0]) if movable else 0.0
        # A row whose hard tube is so wide that it was narrowed can as well be left out.
        cost = np.where(task.form.dual.epsilon[:n] < problem.form.dual.epsilon[:n], 0, factor * problem.cost)
        # The y of a row of weight 0 may be anything, so it must not set the size of the numbers.
        y = np.where((cost > 0) | (not movable), (task.form.y[:n] - origin) / unit, 0)

        Phi, elsewhere = np.split(coordinates, [n])
        stated = primal(Phi, y, cost, loss.epsilon_in_primal(), problem.fit_intercept)
        stated = loss.primal(stated, cost, y if movable else problem.y / unit)
        if problem.constraints:
            # Multiplying the matrices first keeps the digits of differences between near points.
            shapes, w, b = problem.shapes, stated.symbols["w"], stated.symbols["b"]
            limits = (task.form.y[n : n + problem.n_inequalities] - origin * shapes.sums) / unit
            stated = stated.changed(
                constraints={"shapes": shapes.matrix @ elsewhere @ w + shapes.sums * b <= limits}
            )
        # Scaled so that no column is large, whatever the units of X.
        sizes = np.maximum(np.abs(coordinates).max(axis=0), 1)
        self._primal = stated = stated.substituted("w", cp.Variable(len(sizes), name="w") / sizes)
        self._size = typical_cost(task) / BACK_END_SIZE / unit**2
        return cp.Problem(cp.Minimize(stated.total / self._size), list(stated.constraints.values()))

    def points(self, task: Task) -> Iterator[Point]:
        """With the back end's own w, and then with the w of (9), which alone has a bound on a rounded K."""
        problem, unit, symbols = self._problem, self._unit, self._primal.symbols
        found = {name: unit * self._size * each.dual_value for name, each in self._primal.constraints.items()}
        beta, mu = (problem.cost > 0) * found["residuals"], found.get("shapes")
        w = self._basis.model(unit * symbols["w"].value, self._origin + unit * float(symbols["b"].value))
        if task.form.is_plain:
            yield (point := Point(beta, np.full(len(task.form.c), w.offset), [replace(w, offset=0.0)]))  # type: ignore[type-var]
            yield task.form.with_best_intercept(point._replace(own=None))
        else:
            yield point_of(problem, task.form, beta, mu, w=w)
            yield point_of(problem, task.form, beta, mu, w.intercept)
