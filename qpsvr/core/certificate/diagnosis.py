"""Explain why float64 itself keeps an answer from being certified. No solver option helps in these cases."""

from __future__ import annotations

import numpy as np

from qpsvr._numerics.arrays import EPS
from qpsvr._numerics.quantiles import median

from ..problem import Problem
from .conditions import Variables
from .indefinite import INDEFINITE_ADVICE
from .report import Certificate

#: A ratio beyond which a problem's sizes are out of proportion.
_EXTREME = 1e4
#: An error is blamed only if this many times its likely effect would account for the whole gap.
_LEEWAY = 100


def obstacle(problem: Problem, answer: Variables, certificate: Certificate) -> str:
    """Why the answer is not certified and what to do, or an empty string if rounding is not the cause."""
    if problem.dual is None:
        return ""
    scale, tol, beta = problem.scale.length, certificate.tol, np.abs(answer.beta)
    worst_gap = abs(certificate.relative_gap) + certificate.rounding
    if worst_gap < _LEEWAY * EPS and tol < _LEEWAY * EPS:
        return f"tol={tol:g} is finer than float64 resolves. Raise tol."

    def explained_by(error_in_f: float) -> bool:
        effect = error_in_f * float(np.maximum(problem.cost, beta).sum())
        return worst_gap * certificate.scale <= _LEEWAY * effect

    tested = problem.tested_kernel()
    is_hard = problem.dual.is_hard or bool(problem.constraints)
    widths = (
        np.full(1, np.inf) if is_hard else np.minimum(problem.dual.upper - problem.dual.lower, 2 * beta.max())
    )
    shift = tested.typical_shift
    if shift and worst_gap * certificate.scale <= _LEEWAY * shift * float(widths @ widths):
        return INDEFINITE_ADVICE
    distance = abs(median(problem.y[problem.cost > 0]))
    if distance > _EXTREME * scale and explained_by(step := float(np.spacing(distance))):
        return (
            f"y lies {distance:.2g} from 0 but spans only {scale:.2g}, and float64 stores b there in steps "
            f"of {step:.2g}. Subtract a constant from y."
        )
    largest_entry = float(tested.operator.sizes[tested.rows].max()) ** 2
    terms = largest_entry * float(beta.sum())
    if problem.scale.has_far_targets and float(np.ptp(answer.fitted[tested.rows])) > _EXTREME * scale:
        return (
            f"f follows targets that lie up to {problem.scale.span:.1g} from the rest, which span only "
            f"{scale:.2g}. Remove those rows, transform y, or raise tol."
        )
    if problem.dual.is_hard:
        if _LEEWAY * EPS * terms <= tol * scale:
            return ""
        return (
            f"The hard tube is infeasible or nearly so: the terms of f have grown to {terms / scale:.1g} "
            "times the range of y. Widen the tube, or use EpsilonInsensitive."
        )
    stiffness = float(problem.cost.max()) * largest_entry / scale
    if stiffness > _EXTREME and explained_by(EPS * (terms + scale)):
        if (ratio := float(problem.cost.max()) / median(problem.cost[tested.rows])) > _EXTREME:
            return (
                f"The largest weight is {ratio:.1g} times the median, which magnifies the rounding in f past "
                "tol. Lower it, or raise tol."
            )
        return (
            f"C·k(x, x) is {stiffness:.1g} times the range of y, which magnifies the rounding in f past tol. "
            f"Lower C{', standardise X' * (largest_entry > _EXTREME)} or raise tol."
        )
    return ""
