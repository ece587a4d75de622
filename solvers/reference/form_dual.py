"""The dual of the standard form in CVXPY. It is (14) with G for K, and Bᵀβ = c for (10)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import cvxpy as cp
import numpy as np

from qpsvr.core.form.sizes import Sizes
from qpsvr.core.form.standard import Part, Point, StandardForm
from qpsvr.core.program import Expression, Program
from qpsvr.core.reductions.scaling import BACK_END_SIZE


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


class FormDual:
    """``form_dual`` with each variable near 1. ``squared_norm`` is also given a function's place and part."""

    def __init__(
        self, form: StandardForm, sizes: Sizes, squared_norm: Callable[[int, Part, Expression], Expression]
    ) -> None:
        self._units = units = sizes.variables / BACK_END_SIZE
        self.program = form_dual(
            replace(form, B=form.B * units, c=form.c * units),
            lambda coefs: [squared_norm(place, form.parts[place], v) for place, v in enumerate(coefs)],
        )

    def point(self) -> Point:
        units, stated = self._units, self.program
        return Point(
            stated.symbols["beta"].value,
            stated.constraints["balance"].dual_value * units if len(units) else units,
        )
