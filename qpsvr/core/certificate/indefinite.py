"""What it costs, in the proof and in the model, that rounding has left K slightly indefinite.

The dual D is then not concave, and a β that meets the KKT conditions may be a local optimum only. Take the
answer f = Σcᵢk(xᵢ, ·) + b, with objective P. For any feasible β′, let δ = β′ − c, and let T be the sum of the
rows' terms of the gap at β′ and f. The gap's formula says D(β′) = P − ½δᵀKδ − T, and so:

    D(β′) − P ≤ −½δᵀKδ − T          for any β′,
    P − D(β′) ≤ −δᵀKδ − ½T          for another local optimum β′, since there T ≤ −δᵀKδ.

If K + diag μ is semidefinite, −δᵀKδ ≤ Σμᵢδᵢ². Both differences are then at most the charge

    Σᵢ  max over βᵢ′ of  (μᵢδᵢ² − ½ termᵢ)₊

A row that is clear of the tube's edge has a steep term, and so can carry some μᵢ at no cost.

With eigenvalues down to −λ, the charge is about λC² for each row on the tube. If it would decide the verdict,
one more factorisation of all of K tries to show that no other local optimum exists, and then it is nearly 0.
If K does not fit in memory, or if there are other optima, the fit ends inaccurate with the larger gap. That
happens at a large C, and always for a hard tube, whose dual then has no bound.
"""

from __future__ import annotations

import math

import numpy as np

from qpsvr._numerics.arrays import Index, Vector

from ..dual import Dual
from ..kernels.definiteness import TestedKernel
from ..problem import Problem
from ..scales import median

#: K's rounding may leave this error in f, as a share of y's mean deviation.
_HARMLESS = 0.12
#: An estimate of how many times more negative curvature a matrix may have than its samples show.
_UNSEEN = 8


def curvature_charge(tested: TestedKernel, dual: Dual, coef: Vector | None, r: Vector, spare: float) -> float:
    """The sum above. ``spare`` is how much the verdict can afford, and ``coef`` is c, if f has that form."""
    if tested.shift is None:
        return 0.0
    if coef is None:
        return math.inf
    charge = _charge(dual, coef, r, tested.shift * (_UNSEEN if tested.is_sampled else 1), 1 / 2)
    if 0 < spare < charge:
        # The rows on the edge pay for μ = λ. But if the others' free μ make up for theirs, none need pay.
        free = _affordable(dual, coef, r, spare / (10 * len(r)))
        # Along sign(r), any δ leaves some of a ν budget unspent or on the wrong side of the tube. That adds
        # at least ε·|sign(r)·δ| / 2 to T, and the other quarter of T pays for this much curvature with it.
        along_budget = np.sign(r) * math.sqrt(float(dual.epsilon.min()) / (16 * dual.budget))
        if (less := _charge(dual, coef, r, free, 1 / 4)) < spare and tested.is_definite_with(
            free, along_budget
        ):
            return less
    return charge


def refuse_if_spoilt(
    problem: Problem, beta: Vector, length: float, rows: Index | slice = slice(None)
) -> None:
    """Raise ``ValueError`` if f, with this β on these rows, is noticeably changed by the rounding in K.

    ``length`` is the range of f, which is that of the ordinary targets unless f follows far-out ones.
    """
    tested, ordinary = problem.tested_kernel(), problem.scales.length
    if tested.shift is None:
        return
    # Entries that each err by δ make λ about 2δ√n, and move f by δ‖β‖.
    with np.errstate(over="ignore"):
        terms = np.sqrt(tested.shift[rows] * tested.typical_shift) * np.nan_to_num(beta, nan=np.inf)
        noise = float(np.linalg.norm(terms)) / (2 * math.sqrt(len(tested.rows)))
    y = problem.y[tested.rows]
    deviation = (float(np.minimum(np.abs(y - median(y)), ordinary).mean()) or ordinary) * (length / ordinary)
    if noise > _HARMLESS * deviation:
        raise ValueError(
            f"The kernel is indefinite, with eigenvalues of about −{tested.typical_shift:.1g}, which spoils "
            f"the model: f would err by {noise:.1g} or more, where y varies by {deviation:.1g}. If rounding "
            "is the cause, compute K in float64 and do not round it, or standardise X, or lower C."
        )


def _charge(dual: Dual, coef: Vector, r: Vector, mu: Vector, share: float) -> float:
    """With this share of the terms."""
    bend = 2 * mu - share * dual.diagonal
    if (np.isinf(dual.upper - dual.lower) & (mu > 0) & (bend >= 0)).any():
        return math.inf
    # On each side of 0 the expression is a quadratic, which is largest at an end or where it is level.
    candidates = _ends(dual)
    for sign, low, high in (-1, dual.lower, 0), (1, 0, dual.upper):
        level = (2 * mu * coef + share * (sign * dual.epsilon - r)) / np.where(bend < 0, bend, np.inf)
        candidates.append(np.clip(level, low, high))
    gains = [mu * (other - coef) ** 2 - share * dual.row_gaps(other, r) for other in candidates]
    return float(np.maximum(np.max(gains, axis=0), 0).sum())


def _affordable(dual: Dual, coef: Vector, r: Vector, allowance: float) -> Vector:
    """The largest μ for which each row's charge is about the allowance at most."""
    with np.errstate(divide="ignore"):
        limits = [(dual.row_gaps(end, r) / 4 + allowance) / (end - coef) ** 2 for end in _ends(dual)]
    linear = np.where(
        np.isinf(dual.upper - dual.lower) | (dual.upper == dual.lower), 0, np.min(limits, axis=0)
    )
    return np.where(dual.diagonal > 0, dual.diagonal / 16, np.maximum(linear, 0))


def _ends(dual: Dual) -> list[Vector]:
    return [np.zeros_like(dual.lower), *(np.where(np.isinf(end), 0, end) for end in (dual.lower, dual.upper))]
