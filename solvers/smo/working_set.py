"""Which variables to work on: the working set of a round, and those that shrinking keeps.

A working set has 1,024 to 2,048 variables. It is larger when the update of the gradient is more expensive, so
that neither the steps nor the update dominate. Above 25,000 variables it is a quarter of them, and is itself
solved in rounds. The other rows are then updated once for many blocks.

Shrinking keeps the variables near an edge of the tube, with a wide margin. Keeping fewer is much slower,
because those kept then fit the errors of the frozen ones.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from qpsvr._numerics.arrays import Index, Mask, Vector
from qpsvr._numerics.costs import BLOCK_ENTRY_COST
from qpsvr._numerics.jit import compiled
from qpsvr._numerics.simd import greatest_of, sum_of

from .kkt import KKTState
from .subproblem import Subproblem

#: A problem this small is one block.
ONE_BLOCK = 1280
#: The limits on a working set's size.
_SMALLEST, _LARGEST = 1024, 2048
#: Above this many rows, a working set is this share of them, and is itself solved by working sets.
MANY_ROWS, _SHARE_OF_MANY = 25_000, 0.25
#: Shrinking pays when it leaves at most this share of the variables.
_WORTH_SHRINKING = 0.7


class WorkingSets:
    """Chooses each round's variables, at most ``most`` of them.

    They are violators of each kind, and some of the last round's free variables, which prevents zigzagging.
    The worst violators lie close together and undo each other's work, which costs up to five times as many
    operations. So all but the first of each kind are sampled at random, with a fixed seed and a slight
    preference for the larger violations. That preference is stronger while the rows are too dissimilar to
    undo much, as with a narrow kernel or many features.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._weights: Vector = np.empty(0)
        self._rows_are_dissimilar = False

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def choose(self, sub: Subproblem, kkt: KKTState, last_rows: Index) -> Index:
        """Sorted positions."""
        if len(sub) <= min(ONE_BLOCK, self._most):
            return np.arange(len(sub))
        # A larger block gains more from each update of the gradient, so it may cost about as much as one.
        # The first is small, since it only has to show what f is like.
        update_cost = len(sub) * sub.cache.product_cost * (len(last_rows) > 0)
        size = min(int(max(update_cost / BLOCK_ENTRY_COST, _SMALLEST)), _LARGEST, self._most)
        if len(sub) > MANY_ROWS:
            size = int(_SHARE_OF_MANY * len(sub))
        last = sub.cache.positions_of(last_rows)
        last = last[kkt.is_free[last]]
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
        weights, scores = self._random_weights(len(sub)), np.empty(len(sub))
        for number, rate in enumerate(moves):
            share = (size - int(np.count_nonzero(chosen))) // (len(moves) - number)
            _set_scores(scores, rate, weights, chosen)
            _take_best(chosen, scores, np.partition(scores, -share)[-share], share)
        return np.flatnonzero(chosen)

    def note_round(self, sub: Subproblem, chosen: Index, beta: Vector, steps: int) -> None:
        """These steps took the chosen to ``beta``.

        The rows are dissimilar if a variable that moved and ended free had under two moves, on average.
        """
        is_free = (beta != 0) & (sub.dual.lower[chosen] < beta) & (beta < sub.dual.upper[chosen])
        moves = steps * (2 if sub.balanced else 1)
        self._rows_are_dissimilar = moves < 2 * int(np.count_nonzero(is_free & (beta != sub.beta[chosen])))

    def _random_weights(self, count: int) -> Vector:
        """Numbers in (0, 1], from a random slice of one long list. A higher power leaves more to chance."""
        if len(self._weights) < 2 * count:
            self._weights = np.square(1 - self._random.random(2 * count))
        weights = self._weights[int(self._random.random() * (len(self._weights) - count)) :][:count]
        return weights if self._rows_are_dissimilar else np.square(np.square(weights))


@compiled
def _set_scores(scores: Vector, rate: Vector, weights: Vector, chosen: Mask) -> None:
    worst = greatest_of(rate)
    for i in range(len(rate)):
        score = rate[i] if rate[i] == worst else min(rate[i] * weights[i], rate[i])
        scores[i] = -np.inf if chosen[i] else score


@compiled
def _take_best(chosen: Mask, scores: Vector, least: float, count: int) -> None:
    """Choose the ``count`` highest scores, given the least of them."""
    for i in range(len(scores)):
        chosen[i], count = chosen[i] | (scores[i] > least), count - (scores[i] > least)
    for i in range(len(scores)):
        if scores[i] == least and count > 0:
            chosen[i], count = True, count - 1


def undecided(sub: Subproblem, kkt: KKTState, needed_rows: Index) -> Index | None:
    """Sorted positions of the variables that may still move, if they are few enough to treat apart."""
    at_least = int(1.6 * len(kkt.free)) + _SMALLEST // 4
    if len(sub) <= ONE_BLOCK or at_least > _WORTH_SHRINKING * len(sub):
        return None
    # How far f may still move. A Newton round leaves few violators, and then only the worst shows that.
    reach = max(3 * _typical_violation(kkt.row_violations), 0.3 * kkt.violation)
    kept = kkt.row_violations > -reach
    if np.count_nonzero(kept) > _WORTH_SHRINKING * len(sub):
        return None
    kept[_top(np.where(kkt.is_free, np.inf, kkt.row_violations), at_least)] = True
    kept[sub.cache.positions_of(needed_rows)] = True
    return np.flatnonzero(kept) if np.count_nonzero(kept) <= _WORTH_SHRINKING * len(sub) else None


@compiled
def _typical_violation(violations: Vector) -> float:
    """The root mean square of those above 0."""
    squares, count = np.empty(len(violations)), 0
    for i in range(len(violations)):
        squares[i], count = max(violations[i], 0.0) ** 2, count + (violations[i] > 0)
    return math.sqrt(sum_of(squares) / max(count, 1))


def _top(scores: Vector, count: int) -> Index:
    return np.arange(len(scores)) if len(scores) <= count else np.argpartition(-scores, count)[:count]
