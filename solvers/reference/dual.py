"""The dual (14), in the symbols of ``docs/theory.md``, and how the other losses change it.

``cvxpy_dual`` rescales and solves it.
"""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from qpsvr._numerics.arrays import Matrix, Vector
from qpsvr.core.program import Expression, Program
from qpsvr.core.row_losses import RowLosses


def dual(K: Matrix, y: Vector, C: Vector, epsilon: Vector, fit_intercept: bool = True) -> Program:
    """(14). K is the kernel matrix, and C and epsilon have one value per row."""
    n = len(y)
    alpha_lower, alpha_upper = cp.Variable(n, name="alpha_lower"), cp.Variable(n, name="alpha_upper")
    beta = alpha_upper - alpha_lower  # (17)

    objective = {
        "quadratic": cp.quad_form(beta, cp.psd_wrap(K)) / 2,
        "linear": (epsilon - y) @ alpha_upper + (epsilon + y) @ alpha_lower,
    }
    constraints = {
        "lower ≥ 0": alpha_lower >= 0,
        "upper ≥ 0": alpha_upper >= 0,
        "lower ≤ C": alpha_lower <= C,  # (11)
        "upper ≤ C": alpha_upper <= C,  # (12)
    }
    if fit_intercept:
        constraints["balance"] = cp.sum(beta) == 0  # (10), whose multiplier is b
    symbols = {"alpha_lower": alpha_lower, "alpha_upper": alpha_upper, "beta": beta}
    return Program(symbols, objective, constraints)


def with_box(program: Program, box: RowLosses) -> Program:
    """(14) for another loss, which may have other bounds, a diagonal d or a budget."""
    alpha_lower, alpha_upper = program.symbols["alpha_lower"], program.symbols["alpha_upper"]
    if not (np.array_equal(box.upper, -box.lower) and np.isfinite(box.upper).all() and box.upper.all()):
        bounds = _between("lower", alpha_lower, -box.lower) | _between("upper", alpha_upper, box.upper)
        program = program.changed(constraints=bounds)
    if box.diagonal.any():
        # α∧ + α∨ is |β| at the optimum. Charging for it keeps the two apart even at ε = 0.
        program = program.changed(
            objective={"diagonal": box.diagonal @ cp.square(alpha_upper + alpha_lower) / 2}
        )
    if np.isfinite(box.budget):
        program = program.changed(constraints={"budget": cp.sum(alpha_upper + alpha_lower) <= box.budget})
    return program


def _between(side: str, alpha: Expression, bound: Vector) -> dict[str, Expression]:
    """0 ≤ α ≤ bound. A bound of 0 is an equality, since an interior-point method needs room in the rest."""
    fixed, free = np.flatnonzero(bound == 0), np.flatnonzero(bound)
    capped = free[np.isfinite(bound[free])]
    return {
        f"{side} = 0": alpha[fixed] == 0 if len(fixed) else None,
        f"{side} ≥ 0": alpha[free] >= 0 if len(free) else None,
        f"{side} ≤ C": alpha[capped] <= bound[capped] if len(capped) else None,
    }
