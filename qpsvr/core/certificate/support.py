"""Which rows are support vectors (17), in an answer that may have no exact zeros."""

from __future__ import annotations

import numpy as np

from qpsvr._numerics.arrays import Mask

from ..problem import Problem
from .conditions import Variables
from .measures import answer_length

#: Relative to the size of β: below the first it is always noise, and above the second it never is.
_NOISE, _SIGNAL = 1e-7, 1e-4


def support_vectors(problem: Problem, answer: Variables, found_epsilon: float | None) -> Mask:
    """Where β differs from 0 by more than a solver's noise.

    An interior-point method ends with β times the row's depth inside the tube small but not 0. Of those
    two factors, each relative to its natural size, the smaller is the one that tends to 0.
    """
    beta, dual = answer.beta, problem.dual
    epsilon = 0.0 if dual is None else dual.epsilon + (found_epsilon or 0.0)
    length, diagonal = answer_length(problem, answer.fitted), problem.tested_kernel().semidefinite.diagonal
    with np.errstate(over="ignore"):
        depth = (epsilon - np.sign(beta) * answer.residuals) / length
    # Where every β is noise, its size comes from the problem: the β that moves f by the range of y.
    moves_f = length / (float(diagonal.max()) or 1.0)
    shares = 1.0 if problem.scales.shares is None else problem.scales.shares
    size = max(float(np.abs(shares * beta).max()), min(moves_f, float(problem.cost.max())))
    # A row of very small weight can be at its bound with a β far below the others'.
    sizes = size if dual is None else np.minimum(size, dual.upper - dual.lower)
    return np.asarray((np.abs(beta) > sizes * np.clip(depth, _NOISE, _SIGNAL)) & (problem.cost > 0))
