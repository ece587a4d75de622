"""Follow the optimal β while the problem changes along a straight line.

β is piecewise linear along the line. A piece ends when a free β reaches 0 or a bound, or when the g of
another row reaches the edge of the tube. That row then changes its role.

In the *tableau* T, each row has an input and an output, and outputs = inputs @ T:

    a row that was free at the start    input Δg    output Δβ
    any other row                       input Δβ    output −Δg

A row that has changed its role is *switched*: its output is prescribed, and its input is unknown. So each
piece needs one small system, T on the switched rows, and no new factor of the free rows.

Two kinds of switch would make that system singular: freeing a row that depends on the free ones, and fixing
the last free row, which keeps Σβ at 0. Such a row is *stuck*. It moves alone, which changes only β or only b,
until another row meets its limit. Then the two switch together, as in a step of the simplex method.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from qpsvr._numerics.arrays import Index, Mask, Matrix, Vector
from qpsvr._numerics.jit import compiled, inlined

#: If a refinement changes the small system's answer by more than this share, its inverse is computed again.
_DRIFTED = 1e-7


class Tableau(NamedTuple):
    T: Matrix
    #: The rows that were free at the start.
    was_free: Mask
    has_intercept: bool
    #: A row with less curvature than this, given the free rows, depends on them.
    least_curvature: Vector
    #: By how much a g, and each β, may pass its limit. Without that, rounding noise would end pieces.
    g_slack: float
    beta_slack: Vector


class State(NamedTuple):
    """An optimal answer. ``follow`` changes it in place."""

    beta: Vector
    g: Vector
    #: The sign of a free β, and 0 in the other rows.
    side: Vector
    lower: Vector
    upper: Vector
    width: Vector
    #: Where the small system takes β as free. It lags behind ``side`` while a switch would make it singular.
    solved: Mask
    #: The switched rows, how many there are, and the inverse of T on them.
    switched: Index
    n_switched: Index
    inverse: Matrix


class Line(NamedTuple):
    """The whole change in y, in β where that is not free, and in the tube's half-width."""

    y: Vector
    beta: Vector
    width: float
    #: The line ends early where ‖β‖₁ reaches this.
    budget: float


@compiled
def follow(tableau: Tableau, at: State, line: Line) -> float:
    """Move along the line. Returns the share of it that was taken, or NaN if the path fails."""
    n = len(at.beta)
    wanted, given, response = np.zeros(n), np.zeros(n), np.zeros(n)
    d_beta, d_g = np.zeros(n), np.zeros(n)
    taken, stuck, direction = 0.0, -1, 0.0
    for j in range(n):
        if at.side[j] and line.beta[j]:
            direction, at.side[j] = at.side[j], 0.0
            stuck = -1 if _switch(tableau, at, j) else j

    for _ in range(8 * len(at.switched)):
        if at.n_switched[0] + 2 > len(at.switched):
            break
        pace = 1.0 if stuck < 0 else 0.0  # The speed along the line.
        widening = pace * line.width
        for j in range(n):
            wanted[j] = pace * (at.side[j] * line.width - line.y[j] if at.solved[j] else line.beta[j])
        if stuck >= 0:
            wanted[stuck] = direction
        _rates(tableau, at, wanted, given, response, d_beta, d_g)
        size, growth = 0.0, 0.0
        for j in range(n):
            d_g[j] += pace * line.y[j]
            size, growth = size + abs(at.beta[j]), growth + at.side[j] * d_beta[j]
        longest = 1 - taken if stuck < 0 else np.inf
        # A wider tube makes ‖β‖₁ smaller. While the last free row is stuck, only b moves.
        if growth * line.width < 0 and not (stuck >= 0 and at.solved[stuck]):
            longest = min(longest, max((line.budget - size) / growth, 0.0))
        row, step, towards = _first_to_change(tableau, at, d_beta, d_g, widening, longest)
        if not np.isfinite(step + growth):
            break
        for j in range(n):
            at.beta[j] += step * d_beta[j]
            at.g[j] += step * d_g[j]
            at.width[j] += step * widening
        taken += pace * step
        if row < 0:
            if stuck >= 0:  # Its β stays between its limits, as that of any dependent row may.
                at.side[stuck] = 0.0
            return taken

        stuck, direction = _change_role(tableau, at, row, towards, stuck), towards
    return np.nan


@inlined
def _change_role(tableau: Tableau, at: State, row: int, towards: float, stuck: int) -> int:
    """Free this row, or fix it at the limit that it has met. Returns the row that is now stuck, or −1."""
    if at.side[row]:
        bound = at.upper[row] if towards > 0 else at.lower[row]
        at.beta[row], at.side[row] = bound if at.side[row] == towards else 0.0, 0.0
    else:
        at.side[row] = np.sign(at.beta[row]) if at.beta[row] else towards
    if stuck < 0:
        return -1 if _switch(tableau, at, row) else row
    if row != stuck:  # Otherwise it has gone back to its old role.
        _list_or_unlist(at, stuck)
        _list_or_unlist(at, row)
        _invert(tableau.T, at)
    return -1


@inlined
def _rates(
    tableau: Tableau, at: State, wanted: Vector, given: Vector, response: Vector, d_beta: Vector, d_g: Vector
) -> None:
    """The rates of β and g, given the ``wanted`` rate of g in the free rows and of β in the others.

    ``response`` is given @ T. It is kept between calls, since few inputs change.
    """
    T, n, k = tableau.T, len(wanted), at.n_switched[0]
    for j in range(n):
        if at.solved[j] == tableau.was_free[j] and wanted[j] != given[j]:
            _add(response, wanted[j] - given[j], T[j])
            given[j] = wanted[j]
    missing, inputs = np.zeros(k), np.zeros(k)
    for a in range(k):
        j = at.switched[a]
        missing[a] = (-wanted[j] if at.solved[j] else wanted[j]) - response[j]
    _refine(at, missing, inputs)
    for _ in range(3):
        left = missing.copy()
        for a in range(k):
            for b in range(k):
                left[b] -= inputs[a] * T[at.switched[a], at.switched[b]]
        if _refine(at, left, inputs):
            break
        _invert(T, at)

    outputs = response.copy()
    for a in range(k):
        _add(outputs, inputs[a], T[at.switched[a]])
    for j in range(n):
        d_beta[j], d_g[j] = (outputs[j], wanted[j]) if at.solved[j] else (wanted[j], -outputs[j])
    for a in range(k):
        j = at.switched[a]
        (d_beta if at.solved[j] else d_g)[j] = given[j] + inputs[a]


@inlined
def _refine(at: State, missing: Vector, inputs: Vector) -> bool:
    """Add the inputs that give the missing outputs. Returns whether they were small."""
    largest, change = 0.0, 0.0
    for a in range(len(inputs)):
        more = 0.0
        for b in range(len(inputs)):
            more += at.inverse[a, b] * missing[b]
        inputs[a] += more
        largest, change = max(largest, abs(inputs[a])), max(change, abs(more))
    return change <= _DRIFTED * largest


@inlined
def _first_to_change(
    tableau: Tableau, at: State, d_beta: Vector, d_g: Vector, widening: float, longest: float
) -> tuple[int, float, float]:
    """The ratio test: the row that ends this piece or −1, the step, and whether the row was rising (±1)."""
    beta, g, side, lower, upper, width = at.beta, at.g, at.side, at.lower, at.upper, at.width
    g_slack, beta_slack = tableau.g_slack, tableau.beta_slack
    row, step, towards, latest = -1, longest, 0.0, longest
    for sign in 1.0, -1.0:
        bound = upper if sign > 0 else lower
        for j in range(len(g)):
            # Both cases are computed and one is chosen, since a branch on the row's role is hard to predict.
            limit, edge = bound[j], -1.0 if sign * beta[j] < 0 else 1.0
            end = limit if side[j] == sign else 0.0
            g_rate, g_room = sign * d_g[j] - edge * widening, edge * width[j] - sign * g[j]
            beta_rate, beta_room = sign * d_beta[j], sign * (end - beta[j])
            is_free, can_move = side[j] != 0, (lower[j] < upper[j]) & (beta[j] != limit)
            rate, room = beta_rate if is_free else g_rate * can_move, beta_room if is_free else g_room
            reach = room + (beta_slack[j] if is_free else g_slack)
            if max(reach, 0.0) < rate * latest:
                row, step, towards, latest = j, max(room, 0.0) / rate, sign, max(reach, 0.0) / rate
    return row, step, towards


@inlined
def _switch(tableau: Tableau, at: State, j: int) -> bool:
    """Change this row's role in the small system, unless that makes it singular."""
    T, W, k = tableau.T, at.inverse, at.n_switched[0]
    if at.solved[j] and tableau.has_intercept and np.count_nonzero(at.solved) == 1:
        return False  # No row would be left to hold Σβ at 0.
    place, column = _place_of(at, j), np.zeros(k)
    if place < k:
        pivot = -W[place, place]
        _add(column, 1.0, W[place])
    else:
        entries = np.zeros(k)
        for a in range(k):
            entries[a] = T[j, at.switched[a]]
        _refine(at, entries, column)
        pivot = T[j, j]
        for a in range(k):
            pivot -= entries[a] * column[a]
    if not (at.solved[j] or pivot > tableau.least_curvature[j]):
        return False
    for a in range(k):
        _add(W[a, :k], column[a] / pivot, column)
    # The last row and column fill the place of a row that goes.
    for a in range(k):
        W[a, place] = W[a, k - 1] if place < k else -column[a] / pivot
    for a in range(k):
        W[place, a] = W[k - 1, a] if place < k else -column[a] / pivot
    W[k, k] = 1 / pivot
    _list_or_unlist(at, j)
    return True


@inlined
def _place_of(at: State, j: int) -> int:
    place = 0
    while place < at.n_switched[0] and at.switched[place] != j:
        place += 1
    return place


@inlined
def _list_or_unlist(at: State, j: int) -> None:
    place, k = _place_of(at, j), at.n_switched[0]
    at.switched[place], at.n_switched[0] = (at.switched[k - 1], k - 1) if place < k else (j, k + 1)
    at.solved[j] = not at.solved[j]


@inlined
def _invert(T: Matrix, at: State) -> None:
    """By Gauss–Jordan elimination, which gives NaN where LAPACK would raise."""
    k = at.n_switched[0]
    both = np.zeros((k, 2 * k))
    for a in range(k):
        both[a, k + a] = 1.0
        for b in range(k):
            both[a, b] = T[at.switched[b], at.switched[a]]
    for a in range(k):
        largest = a
        for b in range(a, k):
            largest = b if abs(both[b, a]) > abs(both[largest, a]) else largest
        pivot = both[largest, a]
        for b in range(2 * k):
            both[largest, b], both[a, b] = both[a, b], both[largest, b] / pivot
        for b in range(k):
            if b != a:
                _add(both[b], -both[b, a], both[a])
    for a in range(k):
        for b in range(k):
            at.inverse[a, b] = both[a, k + b]


@inlined
def _add(total: Vector, factor: float, values: Vector) -> None:
    for j in range(len(total)):
        total[j] += factor * values[j]
