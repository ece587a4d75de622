"""Which variables to work on: the working set of a round, and those that shrinking keeps."""

from __future__ import annotations

import math

import numpy as np

from qpsvr._numerics.arrays import Index, Vector
from qpsvr._numerics.costs import BLOCK_ENTRY_COST

from .kkt import KKTState
from .subproblem import Subproblem

#: A problem this small is one block.
ONE_BLOCK = 1280
#: The limits on a working set's size.
_SMALLEST, _LARGEST = 512, 2048
#: Shrinking pays when it leaves at most this share of the variables.
_WORTH_SHRINKING = 0.6


def working_set(
    sub: Subproblem, kkt: KKTState, last_rows: Index, most: int, random: np.random.Generator
) -> Index:
    """Sorted positions: violators of each kind, and some of the last round's against zigzagging."""
    if len(sub) <= min(ONE_BLOCK, most):
        return np.arange(len(sub))
    # A larger block gains more from each update of the gradient, so it may cost about as much as one.
    update_cost = len(sub) * sub.cache.cost_of(np.flatnonzero(kkt.row_violations > 0))
    size = min(int(np.clip(update_cost / BLOCK_ENTRY_COST, _SMALLEST, _LARGEST)), most)
    last = sub.cache.positions_of(last_rows)
    last = last[kkt.free[last]]
    chosen = np.zeros(len(sub), dtype=bool)
    chosen[last[_top(kkt.row_violations[last], size // 5)]] = True

    moves = [kkt.rising, kkt.falling]
    if not sub.slack > 0:  # Steps then keep to one side of 0, so each side needs both kinds.
        ends_above = sub.beta >= 0, sub.beta > 0
        moves = [
            np.where(above == side, rate, -np.inf)
            for rate, above in zip(moves, ends_above, strict=True)
            for side in (True, False)
        ]
    # The very worst violators crowd into one corner of the data and undo each other's work, so all but the
    # first of each kind are sampled at random, with only a slight favour for the larger violations.
    luck = np.square(np.square(np.square(1 - random.random(len(sub)))))
    for number, rate in enumerate(moves):
        chosen[rate.argmax()] = True
        share = (size - int(np.count_nonzero(chosen))) // (len(moves) - number)
        chosen[_top(np.where(chosen, -np.inf, np.minimum(rate * luck, rate)), share)] = True
    return np.flatnonzero(chosen)


def undecided(sub: Subproblem, kkt: KKTState, needed_rows: Index) -> Index | None:
    """Sorted positions of the variables that may still move, if they are few enough to treat apart."""
    if len(sub) <= ONE_BLOCK:
        return None
    violations = kkt.row_violations[kkt.row_violations > 0]
    # How far f may yet move. A Newton round leaves few violators, and then only the worst of them tells.
    reach = max(3 * math.sqrt(violations @ violations / len(violations)), 0.3 * kkt.violation)
    kept = kkt.row_violations > -reach
    if np.count_nonzero(kept) > _WORTH_SHRINKING * len(sub):
        return None
    at_least = int(1.6 * np.count_nonzero(kkt.free)) + _SMALLEST // 2
    kept[_top(np.where(kkt.free, np.inf, kkt.row_violations), at_least)] = True
    kept[sub.cache.positions_of(needed_rows)] = True
    return np.flatnonzero(kept) if np.count_nonzero(kept) <= _WORTH_SHRINKING * len(sub) else None


def _top(scores: Vector, count: int) -> Index:
    return np.arange(len(scores)) if len(scores) <= count else np.argpartition(-scores, count)[:count]
