"""The rows that shape constraints Mf ≤ limits add to the gap, given their multipliers μ ≥ 0.

(9) gains the term −Σ(Mᵀμ)φ over the constraints' points, (10) becomes Σβ = ΣMᵀμ, and the gap gains
μᵀ(limits − Mf).
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Vector

from ..form.balance import balanced
from ..problem import Problem
from .bounds import excess_if_feasible
from .evaluation import Evaluation


def coefficients(problem: Problem, beta: Vector, mu: Vector) -> Vector:
    """The coefficients of (9), for the rows of ``Problem.with_shape_points``."""
    return np.append(beta, -(problem.shapes.matrix.T @ mu)) if problem.constraints else beta


def balanced_with(problem: Problem, beta: Vector, mu: Vector) -> tuple[Vector, Vector] | None:
    """A feasible β and μ near these, if there are any."""
    form = problem.form
    found = balanced(form.B, form.c, form.dual, np.append(beta, -mu))
    if excess_if_feasible(form.B, form.c, form.dual, found, ~form.dual.hard_rows) is None:
        return None
    return found.beta[: len(beta)], -found.beta[len(beta) :]


def on_training_rows(problem: Problem, evaluation: Evaluation, mu: Vector, offset: float) -> Evaluation:
    """The evaluation on the training rows, given one that includes the constraints' points."""
    if not problem.constraints:
        return evaluation
    n, shapes, refine = problem.n_rows, problem.shapes, evaluation.refine
    limits = shapes.limits - offset * shapes.sums
    room = limits - shapes.matrix @ evaluation.variation[n:]
    errors = abs(shapes.matrix) @ evaluation.error[n:] + EPS / 2 * np.abs(limits)

    def refined(rows: Index) -> Evaluation:
        assert refine is not None
        active = n + np.flatnonzero(abs(shapes.matrix).T @ mu)
        return on_training_rows(problem, refine(np.append(rows, active)), mu, offset)

    return replace(
        evaluation,
        variation=evaluation.variation[:n],
        error=evaluation.error[:n],
        other_terms=float(mu @ np.abs(room)),
        other_error=float(mu @ errors),
        refine=refine and refined,
    )
