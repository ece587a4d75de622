"""The dual of the standard form in CVXPY. It is (14) with G for K, and Bᵀβ = c for (10)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr._numerics.arrays import Vector
from qpsvr.core.form.standard import Part, Point, StandardForm
from qpsvr.core.outcome import Outcome
from qpsvr.core.program import Expression, Program
from qpsvr.core.scales import median
from qpsvr.core.statement import Statement

from ..forms.conditioning import Restated, nearer_targets
from .form_retries import FormProgram, Run

#: A back end's tolerances are relative to its largest numbers, so far-out targets are kept this near.
_TARGET_MARGIN = 300


def form_dual(
    form: StandardForm, squared_norms: Callable[[Sequence[Expression]], Sequence[Expression]]
) -> Program:
    """``squared_norms`` gives vᵀKv for each function, given v = √λ·a, where a are its coefficients."""
    box, beta = form.dual, cp.Variable(form.n_rows, name="beta")
    norms = squared_norms([(part.A.T @ beta - part.c) / math.sqrt(part.weight) for part in form.parts])
    tubes, squares = np.flatnonzero(box.epsilon), np.flatnonzero(box.diagonal)
    floors, ceilings = np.flatnonzero(np.isfinite(box.lower)), np.flatnonzero(np.isfinite(box.upper))

    objective = {
        "quadratic": sum(norms) / 2,
        "linear": -form.y @ beta,
        "tube": box.epsilon[tubes] @ cp.abs(beta[tubes]) if len(tubes) else None,
        "diagonal": box.diagonal[squares] @ cp.square(beta[squares]) / 2 if len(squares) else None,
    }
    constraints = {
        "lower": beta[floors] >= box.lower[floors] if len(floors) else None,
        "upper": beta[ceilings] <= box.upper[ceilings] if len(ceilings) else None,
        "balance": form.B.T @ beta == form.c if len(form.c) else None,  # Its multiplier is u.
    }
    return Program({"beta": beta}, {}, {}).changed(objective=objective, constraints=constraints)


class FormDual(FormProgram):
    def __init__(self, statement: Statement[Any]) -> None:
        self.statement, self._attempts = statement, 0
        self._factors = [part.factor()[0] for part in statement.form.parts]

    def solve(self, run: Run, earlier: Outcome | None) -> Point | None:
        self._attempts += 1
        return solve_dual(self.statement, run, earlier, self._squared_norm, nearer=self._attempts <= 2)

    def _squared_norm(self, place: int, part: Part, v: Expression) -> Expression:
        """Through a factor of K if its rank is low or the first attempt failed, as for (14)."""
        F, points = self._factors[place], np.arange(len(part.c))
        if self._attempts > 1 or 4 * F.shape[1] < len(F):
            return cp.sum_squares(F.T @ v) if F.shape[1] else 0.0
        return cp.quad_form(v, cp.psd_wrap(part.tested.semidefinite.block(points, points)))


def solve_dual(
    statement: Statement[Any],
    run: Run,
    earlier: Outcome | None,
    squared_norm: Callable[[int, Part, Expression], Expression],
    *,
    nearer: bool = True,
    residuals: Vector | None = None,
) -> Point | None:
    """Rescale, solve and read back. ``residuals`` take the place of the targets."""
    form, sizes = statement.form, statement.sizes
    if not form.n_rows:
        return form.point(np.zeros(0), np.zeros(len(form.c)))
    if residuals is not None:
        form, sizes = replace(form, y=residuals), replace(sizes, origin=0 * sizes.origin)
    # Residuals and multipliers are each made about 1.
    even = Restated(form, sizes).with_even_rows(10.0, _typical_cost(statement, earlier) / 10)
    form, units = even.form, sizes.variables / 10
    form = replace(
        form,
        y=nearer_targets(form.dual, form.y, 10 * _TARGET_MARGIN if nearer else np.inf),
        B=form.B * units,
        c=form.c * units,
    )
    stated = form_dual(form, lambda coefs: [squared_norm(k, form.parts[k], v) for k, v in enumerate(coefs)])
    if not run(cp.Problem(cp.Minimize(stated.total), list(stated.constraints.values()))):
        return None
    u = stated.constraints["balance"].dual_value * units if len(units) else units
    return even.original(form.point(stated.symbols["beta"].value, u))


def _typical_cost(statement: Statement[Any], earlier: Outcome | None) -> float:
    """Of moving one row by its size."""
    form, sizes = statement.form, statement.sizes
    if earlier is not None and 0 < earlier.certificate.scale < np.inf:
        return 10 * earlier.certificate.scale / form.n_rows
    costs = form.dual.costs(sizes.rows)
    return median(costs[costs > 0]) if costs.any() else sizes.objective if sizes.objective < np.inf else 1.0
