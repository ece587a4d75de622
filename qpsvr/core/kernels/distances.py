"""Tiles of exp(−γ·distance) on dense points, accurate wherever the data sits.

Differences x − z lose nothing. Expanding ‖x − z‖² into ‖x‖² + ‖z‖² − 2x·z takes half the operations, but
cancels for close points that lie far from the centre. With s = γ(‖x‖² + ‖z‖²) it errs by about s·K
roundings. So it is used if s is small, or if γ‖x − z‖² is at least s/4, which makes s·K less than 1.5.
Any other pair is computed again from its differences.

``stretch`` multiplies each feature's differences. Stretching the points instead would lose digits.
"""

from __future__ import annotations

import math

import numpy as np

from qpsvr._numerics.arrays import Matrix, Vector
from qpsvr._numerics.costs import FEATURES_TO_EXPAND
from qpsvr._numerics.jit import compiled, inlined
from qpsvr._numerics.simd import (
    WIDTH,
    Lanes,
    absolute,
    every,
    exp2,
    load,
    padded,
    padded_columns,
    spread,
    store,
    where,
)

#: Up to this s, the expansion will do for any pair.
HARMLESS_SIZE = 4.0
LOG2_E = math.log2(math.e)
#: The coordinates of B that are worked on at once, which stay in the first-level cache.
_PANEL_ENTRIES = 2560


def decay_tile(A: Matrix, B: Matrix, gamma: float, stretch: Vector, squared: bool) -> Matrix:
    """exp(−γ‖a − b‖²), or exp(−γ‖a − b‖₁), for every row a of A and b of B."""
    tile = np.empty((len(A), padded(len(B))))
    _run(A, B, gamma, stretch, squared, np.empty(0), tile)
    return tile[:, : len(B)]


def decay_sums(A: Matrix, B: Matrix, coef: Vector, gamma: float, stretch: Vector, squared: bool) -> Vector:
    """``decay_tile(A, B) @ coef``, with no tile stored."""
    lane_sums = np.zeros((len(A), WIDTH))
    _run(A, B, gamma, stretch, squared, padded_columns(coef), lane_sums)
    return np.asarray(lane_sums.sum(axis=1))


def _run(
    A: Matrix, B: Matrix, gamma: float, stretch: Vector, squared: bool, coef: Vector, out: Matrix
) -> None:
    features = A.shape[1]
    groups = min(max(1, _PANEL_ENTRIES // (WIDTH * features)), padded(len(B)) // WIDTH)
    # Numba would compile once more for read-only arrays, and once more for strided ones.
    A, B = (X if X.flags.carray else X.copy() for X in (A, B))
    panels = np.empty((groups, features, WIDTH)), np.empty((groups, features + 2, WIDTH))
    centred = np.empty((len(A), features + 1))
    _decay(
        A,
        B,
        -gamma * LOG2_E,
        stretch,
        squared,
        coef,
        out,
        centred,
        np.zeros(features),
        *panels,
        np.empty((2, groups * WIDTH)),
    )


@compiled
def _decay(
    A: Matrix, B: Matrix, rate: float, stretch: Vector, squared: bool, coef: Vector, out: Matrix,
    centred: Matrix, centre: Vector, plain: Matrix, scaled: Matrix, exponents: Matrix,
) -> None:  # fmt: skip
    """Store 2^(rate·distance) in ``out`` or, given ``coef``, add the weighted values to its lanes.

    The last five arguments are scratch space. Taking two rows of A at a time halves the loads.
    """
    expand = squared and A.shape[1] >= FEATURES_TO_EXPAND
    _centre(A, B, rate, stretch, centre, centred)
    for start in range(0, len(B), len(plain) * WIDTH):
        groups = _pack(B, start, centre, rate, stretch, plain, scaled)
        for i in range(0, len(A), 2):
            j = min(i + 1, len(A) - 1)
            for group in range(groups):
                at_i, at_j, safe = spread(0.0), spread(0.0), False
                if expand:
                    at_i, at_j, safe = _by_expansion(centred, i, j, scaled, group)
                if not safe:
                    at_i, at_j = _by_differences(A, i, j, plain, group, rate, stretch, squared)
                store(exponents, (0, group * WIDTH), at_i)
                store(exponents, (1, group * WIDTH), at_j)
            # A loop of its own has the registers to itself.
            for row in range(i, j + 1):
                if len(coef):
                    sums = load(out, (row, 0))
                    for k in range(0, groups * WIDTH, WIDTH):
                        sums += load(coef, start + k) * exp2(load(exponents, (row - i, k)))
                    store(out, (row, 0), sums)
                else:
                    for k in range(0, groups * WIDTH, WIDTH):
                        store(out, (row, start + k), exp2(load(exponents, (row - i, k))))


@inlined
def _by_differences(
    A: Matrix, i: int, j: int, plain: Matrix, group: int, rate: float, stretch: Vector, squared: bool
) -> tuple[Lanes, Lanes]:
    """The exponents from rows i and j to one group of points."""
    from_i, from_j = spread(0.0), spread(0.0)
    for feature in range(A.shape[1]):
        coordinates = load(plain, (group, feature, 0))
        step_i, step_j = coordinates - A[i, feature], coordinates - A[j, feature]
        step_i, step_j = stretch[feature] * step_i, stretch[feature] * step_j
        if squared:
            from_i, from_j = from_i + step_i * step_i, from_j + step_j * step_j
        else:
            from_i, from_j = from_i + absolute(step_i), from_j + absolute(step_j)
    return rate * from_i, rate * from_j


@inlined
def _by_expansion(centred: Matrix, i: int, j: int, scaled: Matrix, group: int) -> tuple[Lanes, Lanes, bool]:
    """The same exponents, and whether all of them can be trusted."""
    last = centred.shape[1] - 1
    dot_i, dot_j = spread(0.0), spread(0.0)
    for feature in range(last):
        coordinates = load(scaled, (group, feature, 0))
        dot_i, dot_j = dot_i + centred[i, feature] * coordinates, dot_j + centred[j, feature] * coordinates
    sizes = load(scaled, (group, last, 0))
    sizes_i, sizes_j = sizes + centred[i, last], sizes + centred[j, last]
    at_i, at_j = dot_i + sizes_i, dot_j + sizes_j
    harmless = -HARMLESS_SIZE * LOG2_E
    safe = scaled[group, last + 1, 0] + min(centred[i, last], centred[j, last]) > harmless or (
        every(where(sizes_i > harmless, np.inf, 0.25 * sizes_i) > at_i)
        and every(where(sizes_j > harmless, np.inf, 0.25 * sizes_j) > at_j)
    )
    return at_i, at_j, safe


@inlined
def _centre(A: Matrix, B: Matrix, rate: float, stretch: Vector, centre: Vector, centred: Matrix) -> None:
    """Find a centre among the rows of B. Each row of ``centred`` is a − centre, then rate·‖a − centre‖²."""
    sample = range(0, len(B), 1 + len(B) // 128)
    for row in sample:
        for feature in range(len(centre)):
            centre[feature] += B[row, feature] * (1 / len(sample))
    for row in range(len(A)):
        size = 0.0
        for feature in range(len(centre)):
            centred[row, feature] = stretch[feature] * (A[row, feature] - centre[feature])
            size += centred[row, feature] * centred[row, feature]
        centred[row, len(centre)] = rate * size


@inlined
def _pack(
    B: Matrix, start: int, centre: Vector, rate: float, stretch: Vector, plain: Matrix, scaled: Matrix
) -> int:
    """Lay out rows of B as (group, feature, lane), repeating the last to fill a group. Returns the groups.

    ``scaled`` gets −2·rate·(b − centre), then rate·‖b − centre‖², then the group's least such value.
    """
    groups, last = min(len(plain), (len(B) - start + WIDTH - 1) // WIDTH), len(centre)
    for group in range(groups):
        for position in range(WIDTH):
            row = min(start + group * WIDTH + position, len(B) - 1)
            for feature in range(last):
                plain[group, feature, position] = B[row, feature]
        sizes = spread(0.0)
        for feature in range(last):
            offsets = stretch[feature] * (load(plain, (group, feature, 0)) - centre[feature])
            store(scaled, (group, feature, 0), -2 * rate * offsets)
            sizes += offsets * offsets
        store(scaled, (group, last, 0), rate * sizes)
        least = 0.0
        for position in range(WIDTH):
            least = min(least, scaled[group, last, position])
        scaled[group, last + 1, 0] = least
    return groups
