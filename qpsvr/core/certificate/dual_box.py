"""Test a loss's dual box against the loss itself. Every certificate needs the two to match.

They match when Cᵢℓ(r) = max over the box of βr − ε|β| − ½dβ², at every residual r.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qpsvr._numerics.arrays import EPS, Vector

from ..problem import Problem
from ..row_losses import RowLosses, beyond

#: A difference counts as a fault beyond this share of the cost, and beyond its rounding.
_FAULT = 1e-9


def box_error(problem: Problem, dual: RowLosses, r: Vector) -> Vector:
    """What the loss states less what the box implies. It is exactly 0 where they agree up to rounding."""
    implied = dual.losses(r)
    error = problem.losses(r) - implied
    return np.where(np.abs(error) <= 16 * EPS * implied, 0, error)


def _probes(problem: Problem, r: Vector, length: float) -> Iterator[Vector]:
    """Residuals on both sides of r. None lies beyond the reach of the model or of its own row's r.

    Both sides of the test are convex, so steps that grow fourfold see at least a quarter of any dip.
    """
    reach = np.maximum(length, np.abs(r))
    largest = float(reach[problem.cost > 0].max())
    depth = 22 + math.ceil(math.log(largest / length, 4))
    for step in np.outer(largest * 4.0 ** np.arange(1, -depth, -1), [1, -1]).ravel():
        yield r + np.clip(step, -4 * reach, 4 * reach)


def overstated(
    problem: Problem, dual: RowLosses, beta: Vector, r: Vector, width: float, length: float
) -> Vector:
    """By how much the box overstates the bound that this β gives, in each row. ``width`` is ν-SVR's.

    Weak duality needs each row's term of the gap to be ≥ 0 at every residual, not only at this one.
    """
    dips, widened = np.zeros(len(r)), replace(dual, epsilon=dual.epsilon + width)
    for each in _probes(problem, r, length):
        terms = widened.row_gaps(beta, each) + box_error(problem, dual, beyond(each, width))
        dips = np.fmax(dips, -terms - 16 * EPS * np.abs(beta * each))
    return 4 * dips


def dual_box_fault(problem: Problem) -> str:
    """A sentence on where the loss and its dual box differ, or an empty string if they match.

    A certificate probes only around its answer, and only for a bound that is too high. This probes around
    both edges of the tube, for any difference.
    """
    dual, loss, cost = problem.dual, problem.loss, problem.cost
    if dual is None:
        return ""
    fault = f"The dual_box of {type(loss).__name__} is not the dual of its loss:"
    if not math.isclose(dual.budget, price := loss.price_of_epsilon(cost), rel_tol=_FAULT):
        return f"{fault} its budget is {dual.budget:.6g}, not {price:.6g}."
    for edge in dual.epsilon, -dual.epsilon:
        for r in _probes(problem, edge, problem.scale.length):
            charged, error = dual.losses(r), box_error(problem, dual, r)
            implied = np.where(dual.is_infeasible_at(r), np.inf, charged)
            stated = np.where(loss.is_infeasible_at(r) & (cost > 0), np.inf, charged + error)
            # A user's expression may compute r again from y and f, and so round at the size of those.
            terms = np.abs(r) + 2 * dual.epsilon + np.abs(problem.y) * (not loss.is_built_in)
            rounding = 16 * EPS * (dual.losses(terms) + dual.losses(-terms))
            differs = np.abs(error) > _FAULT * np.minimum(stated, implied) + rounding
            differs |= np.isinf(stated) != np.isinf(implied)
            if differs[row := np.argmax(differs)]:
                return (
                    f"{fault} at r = {r[row]:.3g} in row {row} it implies a cost of {implied[row]:.10g}, "
                    f"not {stated[row]:.10g}."
                )
    return ""
