"""What it costs, in the proof and in the model, that rounding has left K slightly indefinite.

The dual is then not convex, and a β that meets the KKT conditions may be a local optimum only. Suppose that
K + diag μ is semidefinite, and f = Σcᵢk(xᵢ, ·) + b. Then the objective at any other such β′, and the dual at
any feasible β′, differ from what the gap allows by at most

    Σᵢ  max over βᵢ′ of  μᵢ(βᵢ′ − cᵢ)² − ½ termᵢ(βᵢ′)

where termᵢ is the row's term of the gap. A row that is clear of the tube's edge has a steep term, and so
can carry some μᵢ for nothing.
"""

from __future__ import annotations

import math

import numpy as np

from .arrays import Vector
from .definiteness import TestedKernel
from .dual import Dual
from .problem import Problem
from .scales import median

#: K's rounding may leave this error in f, as a share of y's mean deviation.
_HARMLESS = 0.12
#: A sample of the rows can show this many times less negative curvature than the whole matrix has.
_UNSEEN = 8


def curvature_charge(tested: TestedKernel, dual: Dual, coef: Vector | None, r: Vector, spare: float) -> float:
    """The sum above. ``spare`` is how much the verdict can afford, and ``coef`` is c, if f has that form."""
    if coef is None:
        return math.inf
    charge = _charge(dual, coef, r, np.full(len(r), tested.curvature * (_UNSEEN if tested.is_sampled else 1)))
    if 0 < spare < charge:
        # The rows on the edge pay for μ = λ. But if the others' free μ make up for theirs, none need pay.
        free = _affordable(dual, coef, r, spare / (10 * len(r)))
        if (less := _charge(dual, coef, r, free)) < spare and tested.is_definite_with(free):
            return less
    return charge


def refuse_if_spoilt(problem: Problem, beta: Vector, length: float) -> None:
    """Raise ``ValueError`` if f, with these coefficients, is noticeably made of the rounding in K.

    ``length`` is the range of f, which is that of the ordinary targets unless f follows far-out ones.
    """
    tested, ordinary = problem.tested_kernel(), problem.scales.length
    with np.errstate(over="ignore"):
        size = float(np.linalg.norm(np.nan_to_num(beta, nan=np.inf)))
    # Entries that each err by δ make λ about 2δ√n, and move f by δ‖β‖.
    noise = tested.curvature * size / (2 * math.sqrt(len(tested.rows)))
    y = problem.y[tested.rows]
    deviation = (float(np.minimum(np.abs(y - median(y)), ordinary).mean()) or ordinary) * (length / ordinary)
    if noise > _HARMLESS * deviation:
        raise ValueError(
            f"The kernel is indefinite, with eigenvalues down to about −{tested.curvature:.1g}. Rounding can "
            f"do that, and here it spoils the model: f would err by {noise:.1g} or more, where y varies by "
            f"{deviation:.1g}. Compute K in float64 and do not round it, or standardise X, or lower C."
        )


def _charge(dual: Dual, coef: Vector, r: Vector, mu: Vector) -> float:
    bend = 2 * mu - dual.diagonal / 2
    if (np.isinf(dual.upper - dual.lower) & (mu > 0) & (bend >= 0)).any():
        return math.inf
    # On each side of 0 the expression is a quadratic, which is largest at an end or where it is level.
    candidates = _ends(dual)
    for sign, low, high in (-1, dual.lower, 0), (1, 0, dual.upper):
        level = (2 * mu * coef + (sign * dual.epsilon - r) / 2) / np.where(bend < 0, bend, np.inf)
        candidates.append(np.clip(level, low, high))
    gains = [mu * (other - coef) ** 2 - dual.row_gaps(other, r) / 2 for other in candidates]
    return float(np.maximum(np.max(gains, axis=0), 0).sum())


def _affordable(dual: Dual, coef: Vector, r: Vector, allowance: float) -> Vector:
    """The largest μ for which each row's charge is about the allowance at most."""
    with np.errstate(divide="ignore"):
        limits = [(dual.row_gaps(end, r) / 2 + allowance) / (end - coef) ** 2 for end in _ends(dual)]
    linear = np.where(
        np.isinf(dual.upper - dual.lower) | (dual.upper == dual.lower), 0, np.min(limits, axis=0)
    )
    return np.where(dual.diagonal > 0, dual.diagonal / 8, np.maximum(linear, 0))


def _ends(dual: Dual) -> list[Vector]:
    return [np.zeros_like(dual.lower), *(np.where(np.isinf(end), 0, end) for end in (dual.lower, dual.upper))]
