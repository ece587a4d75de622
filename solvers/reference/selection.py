"""Rules by which ``TextbookSMO`` selects a pair (i, j). A pair gains if slope_up[i] < slope_down[j]."""

from __future__ import annotations

import numpy as np

from .textbook import Rule, SMOState

#: Platt's rule skips a variable whose violation is below this share of the largest.
_PLATT_TOLERANCE = 0.05


def first_order(state: SMOState) -> tuple[int, int]:
    """The most violating pair."""
    return int(state.slope_up.argmin()), int(state.slope_down.argmax())


def second_order(state: SMOState) -> tuple[int, int]:
    """The steepest i, and the j that gains most with it before clipping (Fan, Chen and Lin, 2005)."""
    i = int(state.slope_up.argmin())
    descent = np.maximum(state.slope_down - state.slope_up[i], 0)
    return i, int(np.argmax(descent**2 / state.curvature(i)))


def platt(state: SMOState) -> tuple[int, int]:
    """The next violator in row order, and the free variable whose error differs most from its (Platt, 1998).

    After each sweep over all the rows, it sweeps the free ones until none of those is a violator. Platt's
    tolerance is fixed, which would fix the accuracy too. Here it is 5% of the largest violation.
    """
    free, b = state.free, state.intercept
    rising, falling = -(state.slope_up + b), state.slope_down + b
    violates = np.maximum(rising, falling) >= _PLATT_TOLERANCE * state.violation

    start, free_only = state.memory.get("sweep", (0, False))
    ahead = start + np.flatnonzero((violates & free if free_only else violates)[start:])
    if not len(ahead):  # A new sweep begins.
        free_only = (violates & free).any()
        ahead = np.flatnonzero(violates & free if free_only else violates)
    k = int(ahead[0])
    state.memory["sweep"] = k + 1, free_only

    partners = np.flatnonzero(free) if free.any() else np.arange(len(free))
    if rising[k] > falling[k]:
        return k, int(partners[falling[partners].argmax()])
    return int(partners[rising[partners].argmax()]), k


RULES: dict[str, Rule] = {"first-order": first_order, "second-order": second_order, "platt": platt}
