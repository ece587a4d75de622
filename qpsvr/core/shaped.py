"""A ``Problem`` with shape constraints, as the solvers of the standard form see it."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Index

from .certificate.witnesses import Contradiction
from .dual import Dual
from .form.balance import balanced
from .form.standard import Point, StandardForm
from .models import FeatureModel
from .outcome import Status
from .problem import Problem
from .solution import Solution
from .statement import Statement


class ShapedProblem(Statement[Solution]):
    """Raises ``ValueError`` if ``solver`` could get no dual bound."""

    def __init__(self, problem: Problem, solver: str) -> None:
        budget, form = problem.require_box(solver).budget, problem.form
        if form.parts[0].tested.typical_shift:
            raise ValueError(
                f"{solver} cannot honour shape constraints on a kernel that rounding has left indefinite. "
                "Compute K in float64, or use CvxpyPrimal."
            )
        self.problem, self._rows, self._has_width = problem, form.n_rows, math.isfinite(budget)
        self.form = (_with_width(form, problem.n_rows, budget) if self._has_width else form).with_weights()

    def answer(self, point: Point, tol: float, solver: str, otherwise: Status) -> Solution:
        problem, n, form = self.problem, self.problem.n_rows, self.form
        if any(part.tested.needs_balance for part in form.parts):  # f has a norm only if (10) holds exactly.
            point = form.point(balanced(form.B, form.c, form.dual, point.beta).beta, point.u)
        beta, mu = point.beta[:n], -point.beta[n : self._rows]
        if self._has_width:
            beta = beta + point.beta[self._rows :][:n]
        b, [model] = float(point.u[0]) if problem.fit_intercept else 0.0, self.form.models(point)
        w = replace(model, offset=b) if isinstance(model, FeatureModel) else None
        for part, coef in zip(self.form.parts, point.coefs, strict=True):
            b += part.tested.semidefinite.as_stated(np.arange(len(coef)), coef)[2]
        return Solution.from_dual(
            problem, beta, b, w=w, multipliers=mu, tol=tol, solver=solver, otherwise=otherwise
        )

    def name_rows(self, rows: Index) -> str:
        constraints, n = self.problem.constraints, self.problem.n_rows
        ends = n + np.cumsum([0, *(len(constraint.inequalities.limits) for constraint in constraints)])
        names = [
            "the hard tube",
            *(f"constraints[{place}] = {each}" for place, each in enumerate(constraints)),
        ]
        return ", ".join(
            names[place] for place in np.unique(np.searchsorted(ends, rows[rows < self._rows], "right"))
        )

    def name_variables(self, columns: Index) -> str:
        return "b"

    def infeasible(self, witness: Contradiction, tol: float, solver: str) -> Solution:
        return Solution.infeasible(self.problem, self.infeasibility_message(witness), tol, solver)


def _with_width(form: StandardForm, n: int, price: float) -> StandardForm:
    """ν-SVR's budget is on the n training rows alone. So ε becomes a variable, and each edge a row."""
    rows, others = np.append(np.arange(form.n_rows), np.arange(n)), np.zeros(form.n_rows - n)
    form, sides = form.take(rows), np.concatenate([np.ones(n), others, -np.ones(n)])
    edges = replace(
        form.dual,
        lower=np.where(sides > 0, 0, form.dual.lower),
        upper=np.where(sides < 0, 0, form.dual.upper),
    )
    form = replace(form, dual=edges).with_columns(sides[:, None], np.array([price]))
    return form.with_rows(
        np.zeros(1), Dual.filled(1, 0.0, np.inf), sparse.eye_array(1, len(form.c), k=len(form.c) - 1)
    )
