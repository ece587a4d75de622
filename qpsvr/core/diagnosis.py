"""Where float64 itself keeps an answer from being certified, say how. No solver option cures these."""

from __future__ import annotations

import numpy as np

from .arrays import EPS
from .certificate import Certificate
from .problem import Problem
from .scoring import Variables

#: A ratio past which a problem's sizes are out of proportion.
_LOPSIDED = 1e4
#: An error is blamed only if this many times its likely effect would account for the whole gap.
_LEEWAY = 100


def obstacle(problem: Problem, answer: Variables, certificate: Certificate) -> str:
    """The cause of a miss and its remedy, or an empty string if rounding does not explain it."""
    if problem.dual is None:
        return ""
    scale, tol, beta = problem.y_scale, certificate.tol, np.abs(answer.beta)
    missed = abs(certificate.relative_gap) + certificate.rounding
    if missed < _LEEWAY * EPS and tol < _LEEWAY * EPS:
        return f"tol={tol:g} is finer than float64 resolves. Raise tol."

    def explained_by(error_in_f: float) -> bool:
        effect = error_in_f * float(np.maximum(problem.cost, beta).sum())
        return missed * certificate.primal_objective <= _LEEWAY * effect

    distance = float(np.abs(problem.y[problem.cost > 0]).min())
    if distance > _LOPSIDED * scale and explained_by(step := float(np.spacing(distance))):
        return (
            f"y lies {distance:.2g} from 0 but spans only {scale:.2g}, and float64 stores b there in steps "
            f"of {step:.2g}. Subtract a constant from y."
        )
    largest_entry = float(problem.kernel_diagonal[problem.cost > 0].max())
    terms = largest_entry * float(beta.sum())
    if problem.dual.is_hard:
        if _LEEWAY * EPS * terms <= tol * scale:
            return ""
        return (
            f"The hard tube is infeasible or nearly so: the terms of f have grown to {terms / scale:.1g} "
            "times the range of y. Widen the tube, or use EpsilonInsensitive."
        )
    stiffness = float(problem.cost.max()) * largest_entry / scale
    if stiffness > _LOPSIDED and explained_by(EPS * (terms + scale)):
        return (
            f"C·k(x, x) is {stiffness:.1g} times the range of y, which magnifies the rounding in f past tol. "
            f"Lower C{', standardise X' * (largest_entry > _LOPSIDED)} or raise tol."
        )
    return ""
