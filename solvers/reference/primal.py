"""The primal (5), in the symbols of ``docs/theory.md``.

Every other loss changes a part of it, in its method ``primal``. ``cvxpy_primal`` rescales and solves it.
"""

from __future__ import annotations

import cvxpy as cp

from qpsvr._numerics.arrays import Matrix, Vector
from qpsvr.core.program import Expression, Program


def primal(Phi: Matrix, y: Vector, C: Vector, epsilon: Expression, fit_intercept: bool = True) -> Program:
    """(5). Row i of Phi is φ(xᵢ), and C has one value per row."""
    n, m = Phi.shape
    w = cp.Variable(m, name="w")
    b = cp.Variable(name="b") if fit_intercept else cp.Constant(0.0)
    r = cp.Variable(n, name="r")  # As a variable it keeps the dense Phi out of both edges.
    xi_lower, xi_upper = cp.Variable(n, name="xi_lower"), cp.Variable(n, name="xi_upper")

    objective = {
        "flatness": cp.sum_squares(w) / 2,
        "loss": C @ (xi_lower + xi_upper),
    }
    constraints = {  # Beside each is its multiplier in (6) or (17).
        "residuals": y - (Phi @ w + b) == r,  # β
        "lower edge": -epsilon - xi_lower <= r,  # α∨
        "upper edge": r <= epsilon + xi_upper,  # α∧
        "lower slack": xi_lower >= 0,  # μ∨
        "upper slack": xi_upper >= 0,  # μ∧
    }
    symbols = {"w": w, "b": b, "r": r, "xi_lower": xi_lower, "xi_upper": xi_upper, "epsilon": epsilon}
    return Program(symbols, objective, constraints)
