"""The cross-validated loss as a piecewise smooth function of the parameters, for any optimiser."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Index, Vector
from qpsvr.core.kernels import DISTANCE_POWER
from qpsvr.core.losses import Hinge, Loss, SquaredEpsilonInsensitive
from qpsvr.core.losses.base import parameters_of, with_parameters
from qpsvr.core.problem import Problem, check_problem
from qpsvr.core.row_losses import RowLosses
from qpsvr.core.solution import Solver
from qpsvr.core.validation import as_vector, as_weights
from qpsvr.estimators.solving import is_uncertified, solve, takes_start, threads_of, warn_of_uncertified
from qpsvr.sensitivity.by_gamma import by_log_gamma
from qpsvr.sensitivity.gradient import Derivatives
from qpsvr.solvers import build_solver

from .scoring import own_measure
from .splits import Splits, points_of, refuse_epsilon_per_row


class CrossValidatedLoss:
    """Called with the logarithms of the parameters, it gives the mean test loss and its exact gradient.

    So ``scipy.optimize.minimize(loss, loss.start, jac=True)`` tunes them. The gradient costs one more linear
    solve per fold, however many parameters there are.

    Where a row enters or leaves the free set the loss has a kink, and the gradient is one of its slopes. In ν
    and τ it can also jump: at a small C, where the quantile falls exactly between two rows, b is an interval.
    Round values such as 0.5 are often such points.

    Parameters
    ----------
    problem : its parameters are the ``start``. Give its kernel one γ per feature to tune each. It needs a
        dual box, and no shape constraints.
    cv, groups : as in ``SVRCV``. The default is five folds of consecutive rows.
    parameters : which to vary, among "C", "gamma" and the fields of the loss, such as "epsilon" or "nu". The
        default is those of C, ε and γ that the problem has, and that are above 0. γ is that of ``RBF`` or
        ``Laplacian``.
    measure : the ``Loss`` on the test rows. The default is half the squared error, or the problem's own loss
        if that is ``Pinball``, ``Hinge`` or a loss of your own.
    test_weight : each row's weight in that loss. The default is the problem's ``sample_weight``.
    solver, n_jobs : as in ``SVR``. Each fold starts from its answer in the last call, and may keep it if the
        parameters hardly moved. So for finite differences make a new object per point, with a small ``tol``.

    Attributes
    ----------
    names, start : the name and the logarithm of each parameter.
    """

    def __init__(
        self,
        problem: Problem,
        cv: Any = None,
        groups: Any = None,
        *,
        parameters: Iterable[str] | None = None,
        measure: Loss | None = None,
        test_weight: Any = None,
        solver: Solver | str = "hybrid",
        n_jobs: int | None = None,
    ) -> None:
        check_problem(problem)
        problem.require_dual("CrossValidatedLoss")
        refuse_epsilon_per_row(problem.loss)
        self.problem, self.solver, self.n_jobs = problem, build_solver(solver), n_jobs
        self.splits = Splits.of(cv, problem.X, problem.y, groups, problem.sample_weight)
        self.test_weight = (
            problem.sample_weight if test_weight is None else as_weights(test_weight, problem.n_rows)
        )
        own = problem.loss if isinstance(problem.loss, Hinge) else own_measure(problem.loss)
        self.measure = measure or own or SquaredEpsilonInsensitive(0.0)
        if not isinstance(self.measure, Loss) or math.isfinite(self.measure.price_of_epsilon(problem.cost)):
            raise ValueError(f"measure must be a loss of one residual, such as Huber(), not {measure!r}.")
        self._values = _chosen_values(problem, parameters)
        self.start: Vector = np.log(np.hstack(list(self._values.values())))
        self.names = tuple(
            f"{name}[{j}]" if np.ndim(value) else name
            for name, value in self._values.items()
            for j in range(np.size(value))
        )
        self._last_beta: dict[int, Vector] = {}

    def parameters(self, logs: Any) -> dict[str, Any]:
        """The value of each parameter. One γ per feature is an array."""
        rest, found = np.exp(as_vector(logs, "The logarithms", len(self.start))), {}
        for name, value in self._values.items():
            own, rest = np.split(rest, [np.size(value)])
            found[name] = own if np.ndim(value) else float(own[0])
        return found

    def problem_at(self, logs: Any, rows: Index | None = None) -> Problem:
        """The problem with these parameters, on these rows or on all."""
        whole, values = self.problem, self.parameters(logs)
        kernel: Any = whole.kernel
        C = values.pop("C", whole.C)
        kernel = dataclasses.replace(kernel, gamma=values.pop("gamma")) if "gamma" in values else kernel
        loss = with_parameters(whole.loss, values)
        rows = np.arange(whole.n_rows) if rows is None else rows
        more: dict[str, Any] = {
            "sample_weight": whole.sample_weight[rows],
            "fit_intercept": whole.fit_intercept,
        }
        return Problem(points_of(whole.X, kernel, rows, rows), whole.y[rows], kernel, loss, C, **more)

    def __call__(self, logs: Any) -> tuple[float, Vector]:
        """The loss is the weighted mean over all the test rows. It is ∞ if a hard tube is infeasible.

        A ``ConvergenceWarning`` says if a fit is not certified, since the gradient may then be wrong.
        """
        value, gradient, messages = self.evaluate(logs)
        warn_of_uncertified(messages, len(self.splits.folds))
        return value, gradient

    def evaluate(self, logs: Any) -> tuple[float, Vector, list[str]]:
        """As a call, with the message of each uncertified fit in place of the warning."""
        y, weights, folds = self.problem.y, self.test_weight, self.splits.folds
        total = sum(weights[test].sum() for _, test in folds)
        value, messages = 0.0, []
        gradient: dict[str, Any] = dict.fromkeys(self._values, 0.0)
        # A change δK moves the loss by Σ leftᵢδKᵢⱼrightⱼ in each fold, so one pass over K serves all of them.
        left, right = np.zeros((2, len(folds), len(y)))
        with threads_of(self.solver, self.n_jobs):
            for fold, (train, test) in enumerate(folds):
                problem = self.problem_at(logs, train)
                start = self._last_beta.get(fold) if takes_start(self.solver) else None
                solution = solve(self.solver, problem, start, None)
                messages += [solution.message] if is_uncertified(solution) else []
                if not solution.has_model:
                    return math.inf, np.zeros(len(self.start)), messages
                self._last_beta[fold] = solution.beta
                X = points_of(self.problem.X, problem.kernel, test, train)
                losses, slopes = _measured(self.measure, y[test], solution.predict(X), weights[test] / total)
                value, derivatives = value + losses, Derivatives.of(problem, solution, X, slopes)
                for name in gradient.keys() - {"gamma"}:
                    gradient[name] += derivatives.by_log(name)
                left[fold] = np.bincount(
                    np.append(test, train), np.append(slopes, derivatives.by_row), len(y)
                )
                right[fold] = np.bincount(train, derivatives.beta, len(y))
            if "gamma" in gradient:
                gradient["gamma"] = by_log_gamma(problem.kernel, self.problem.X, left, right)
        return value, np.hstack(list(gradient.values())), messages

    def __repr__(self) -> str:
        return (
            f"CrossValidatedLoss({self.measure} on {self.splits.description}, by {', '.join(self._values)})"
        )


def _chosen_values(problem: Problem, names: Iterable[str] | None) -> dict[str, Any]:
    values = {"C": problem.C} | parameters_of(problem.loss)
    if type(problem.kernel) in DISTANCE_POWER:
        values["gamma"] = vars(problem.kernel)["gamma"]
    positive = {name: value for name, value in values.items() if _is_positive(value)}
    if names is None:
        return {name: value for name, value in positive.items() if name in ("C", "epsilon", "gamma")}
    names = [names] if isinstance(names, str) else list(names)
    for name in names or [""]:
        if name not in values:
            raise ValueError(f"parameters must be some of {', '.join(map(repr, values))}, not {name!r}.")
        if name not in positive:
            raise ValueError(f"{name} must start above 0, since its logarithm is varied.")
    return {name: values[name] for name in names}


def _is_positive(value: Any) -> bool:
    array = np.asarray(value)
    return array.dtype.kind in "fi" and bool((array > 0).all())


def _measured(measure: Loss, y: Vector, f: Vector, shares: Vector) -> tuple[float, Vector]:
    """The sum of the losses, and its derivative by each f: minus the β that the KKT conditions would give."""
    r, ones = y - f, np.ones(len(y))
    box = measure.dual_box(ones, y)
    dual = None if box is None else RowLosses.of(box, ones)
    if dual is None or dual.is_hard:
        raise ValueError(f"measure must have a dual_box and a finite value, and {measure} does not.")
    beyond, bound = np.maximum(np.abs(r) - dual.epsilon, 0), np.where(r > 0, dual.upper, -dual.lower)
    unbounded = np.divide(
        beyond, dual.diagonal, out=np.where(beyond > 0, np.inf, 0.0), where=dual.diagonal > 0
    )
    return float(shares @ dual.losses(r)), -shares * np.sign(r) * np.minimum(unbounded, bound)
