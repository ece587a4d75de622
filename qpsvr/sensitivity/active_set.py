"""Which rows of a solution are free, and what the KKT conditions ask of each row.

Throughout, g = y − (K + diag d)β − b. The KKT conditions (15–17) say that g is on the edge of the tube where
β is free, inside the tube where β = 0, and outside it where β is at a bound.
"""

from __future__ import annotations

import numpy as np

from qpsvr._numerics.arrays import Mask, Vector
from qpsvr.core.row_losses import RowLosses
from qpsvr.core.solution import Solution

#: A β this near its bound, relatively, is at it. Interior-point solvers never quite arrive.
_AT_BOUND = 1e-6


def rounded_beta(dual: RowLosses, solution: Solution) -> Vector:
    """β with exact zeros and exact bounds, which an interior-point answer lacks."""
    beta = np.where(solution.is_support_vector, solution.beta, 0.0)
    bound = np.where(beta > 0, dual.upper, dual.lower)
    return np.where((beta != 0) & (np.abs(beta) >= (1 - _AT_BOUND) * np.abs(bound)), bound, beta)


def is_free(dual: RowLosses, beta: Vector) -> Mask:
    """Where β is neither 0 nor at a bound."""
    return np.asarray((beta != 0) & (dual.lower < beta) & (beta < dual.upper))


def allowed_range(dual: RowLosses, beta: Vector, found_epsilon: float) -> tuple[Vector, Vector]:
    """The least and the largest g at which each β is optimal. They are equal in a free row.

    ``found_epsilon`` is the half-width of ν-SVR, and otherwise 0.
    """
    width = dual.epsilon + found_epsilon
    return (
        np.where(beta > dual.lower, np.where(beta > 0, width, -width), -np.inf),
        np.where(beta < dual.upper, np.where(beta < 0, -width, width), np.inf),
    )
