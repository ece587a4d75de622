"""Which variables to work on: the working set of a round, and those that shrinking keeps."""

from __future__ import annotations

import math

import numpy as np

from qpsvr.core.arrays import Index, Vector

from .subproblem import Subproblem
from .survey import Survey

#: A problem this small is one block.
ONE_BLOCK = 1280
#: Operations that a round spends on each entry of its block: to compute it, and in the steps.
_BLOCK_ENTRY_COST = 400.0
#: The limits on a working set's size.
_SMALLEST, _LARGEST = 512, 2048
#: Shrinking pays when it leaves at most this share of the variables.
_WORTH_SHRINKING = 0.6


def working_set(
    sub: Subproblem, survey: Survey, last_rows: Index, most: int, random: np.random.Generator
) -> Index:
    """Sorted positions: eager variables of each kind, and some of the last round's against zigzagging."""
    if len(sub) <= min(ONE_BLOCK, most):
        return np.arange(len(sub))
    # A larger block gains more from each update of the gradient, so it may cost about as much as one.
    update_cost = len(sub) * sub.gram.cost_of(np.flatnonzero(survey.urge > 0))
    size = min(int(np.clip(update_cost / _BLOCK_ENTRY_COST, _SMALLEST, _LARGEST)), most)
    last = sub.gram.positions_of(last_rows)
    last = last[survey.free[last]]
    chosen = np.zeros(len(sub), dtype=bool)
    chosen[last[_top(survey.urge[last], size // 5)]] = True

    moves = [survey.rising, survey.falling]
    if not sub.slack > 0:  # Steps then keep to one side of 0, so each side needs both kinds.
        ends_above = sub.beta >= 0, sub.beta > 0
        moves = [
            np.where(above == side, rate, -np.inf)
            for rate, above in zip(moves, ends_above, strict=True)
            for side in (True, False)
        ]
    # The very worst violators crowd into one corner of the data and undo each other's work, so all but the
    # first of each kind draw lots, with only a slight favour for the more eager.
    luck = np.square(np.square(np.square(1 - random.random(len(sub)))))
    for number, rate in enumerate(moves):
        chosen[rate.argmax()] = True
        share = (size - int(np.count_nonzero(chosen))) // (len(moves) - number)
        chosen[_top(np.where(chosen, -np.inf, np.minimum(rate * luck, rate)), share)] = True
    return np.flatnonzero(chosen)


def undecided(sub: Subproblem, survey: Survey, needed_rows: Index) -> Index | None:
    """Sorted positions of the variables that may still move, if they are few enough to treat apart."""
    if len(sub) <= ONE_BLOCK:
        return None
    urges = survey.urge[survey.urge > 0]
    # How far f may yet move. A Newton round leaves few violators, and then only the worst of them tells.
    reach = max(3 * math.sqrt(urges @ urges / len(urges)), 0.3 * survey.violation)
    kept = survey.urge > -reach
    if np.count_nonzero(kept) > _WORTH_SHRINKING * len(sub):
        return None
    at_least = int(1.6 * np.count_nonzero(survey.free)) + _SMALLEST // 2
    kept[_top(np.where(survey.free, np.inf, survey.urge), at_least)] = True
    kept[sub.gram.positions_of(needed_rows)] = True
    return np.flatnonzero(kept) if np.count_nonzero(kept) <= _WORTH_SHRINKING * len(sub) else None


def _top(scores: Vector, count: int) -> Index:
    return np.arange(len(scores)) if len(scores) <= count else np.argpartition(-scores, count)[:count]
