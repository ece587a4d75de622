"""Tiles of exp(−γ·distance) on dense points, accurate wherever the data sits.

Differences x − z lose nothing. Expanding ‖x − z‖² into ‖x‖² + ‖z‖² − 2x·z takes half the operations, but
cancels for close points that lie far from the centre. With s = γ(‖x‖² + ‖z‖²) it errs by about s·K
roundings. So it is used if s is small, or if γ‖x − z‖² is at least s/4, which makes s·K less than 1.5.
Any other pair is computed again from its differences.

``stretch`` multiplies each feature's differences. Stretching the points instead would lose digits. Centring
and differences are in float64 even for a float32 tile, which therefore errs by a few roundings of its own.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from qpsvr._numerics.arrays import Floats, Matrix, Vector
from qpsvr._numerics.costs import FEATURES_TO_EXPAND
from qpsvr._numerics.jit import compiled, inlined
from qpsvr._numerics.simd import (
    HEIGHT,
    WIDTH,
    Lanes,
    absolute,
    aligned,
    every,
    exp2,
    greatest,
    is_float32,
    load,
    multiply,
    padded,
    padded_columns,
    spread,
    store,
    total,
    where,
)

#: Up to this s, the expansion will do for any pair. A float32 tile only guides a search, and may err more.
HARMLESS_SIZE, _HARMLESS_IN_FLOAT32 = 4.0, 12.0
LOG2_E = math.log2(math.e)
#: The rows of B that are worked on at once, and the most coordinates among them. They stay in the cache.
_PANEL_ROWS, _PANEL_ENTRIES = 512, 2**15


class Decay(NamedTuple):
    """exp(−γ‖a − b‖²) if ``squared``, and otherwise exp(−γ‖a − b‖₁), for every row a of A and b of B."""

    gamma: float
    stretch: Vector
    squared: bool

    def fill(self, A: Matrix, B: Matrix, out: Floats, row: int, column: int) -> None:
        """Write the tile into ``out``, from this row and column on."""
        no_coef, no_sums = np.empty(0, out.dtype), np.empty(0)
        self._run(A, B, out, row, column, no_coef, no_sums, no_coef, no_sums)

    def sums(self, A: Matrix, B: Matrix, coef: Floats, mirror_coef: Floats) -> tuple[Vector, Vector]:
        """tile @ coef and, unless that is empty, mirror_coef @ tile. No tile is stored."""
        no_tile, sums, mirrored = np.empty((0, 0), coef.dtype), np.zeros(len(A)), np.zeros(padded(len(B)))
        self._run(A, B, no_tile, 0, 0, padded_columns(coef), sums, mirror_coef.copy(), mirrored)
        return sums, mirrored[: len(B)]

    def _run(self, A: Matrix, B: Matrix, *outputs: Any) -> None:
        # Numba would compile once more for read-only arrays, and once more for strided ones.
        A, B = (X if X.flags.carray else X.copy() for X in (A, B))
        groups = min(_PANEL_ROWS, padded(_PANEL_ENTRIES // A.shape[1] + 1), padded(len(B))) // WIDTH
        _decay(A, B, -self.gamma * LOG2_E, self.stretch, self.squared, max(groups, 1), *outputs)


@compiled
def _decay(
    A: Matrix, B: Matrix, rate: float, stretch: Vector, squared: bool, groups: int,
    out: Floats, top: int, column: int, coef: Floats, sums: Vector, mirror_coef: Floats, mirrored: Vector,
) -> None:  # fmt: skip
    """2^(rate·distance), stored in ``out`` or else summed. B is taken so many groups of lanes at a time."""
    features, depth = A.shape[1], A.shape[1] + 2
    expand = squared and (is_float32(out) or features >= FEATURES_TO_EXPAND)
    harmless = -LOG2_E * (_HARMLESS_IN_FLOAT32 if is_float32(out) else HARMLESS_SIZE)
    plain, right = aligned(groups * features, WIDTH, np.float64), aligned(groups * depth, WIDTH, out.dtype)
    left, exponents = aligned(len(A) + HEIGHT, depth, out.dtype), aligned(HEIGHT, groups * WIDTH, out.dtype)
    centre, root = _centre(B), math.sqrt(-2 * rate)
    if expand and len(A):
        _expand_rows(A, centre, root, stretch, left)
    for start in range(0, len(B), groups * WIDTH):
        width = min(groups * WIDTH, len(B) - start)
        used = (width + WIDTH - 1) // WIDTH
        least = _pack(B, start, used, centre, root, stretch, plain, right)
        for first in range(0, len(A), HEIGHT):
            for group in range(used if expand else 0):
                multiply(exponents, group * WIDTH, left, first, 0, right, group * depth, depth)
            for i in range(first, min(first + HEIGHT, len(A))):
                row = i - first
                if not (expand and left[i, features] + least > harmless):
                    for group in range(used):
                        sizes = load(right, (group * depth + features + 1, 0)) + left[i, features]
                        limits = where(sizes > harmless, np.inf, 0.25 * sizes)
                        if not (expand and every(limits > load(exponents, (row, group * WIDTH)))):
                            distances = _by_differences(A, i, plain, group, stretch, squared)
                            store(exponents, (row, group * WIDTH), rate * distances)
                if len(mirror_coef):
                    lanes, weight = spread(0.0, out), mirror_coef[i]
                    for k in range(0, width, WIDTH):
                        values = exp2(load(exponents, (row, k)))
                        lanes += load(coef, start + k) * values
                        store(mirrored, start + k, load(mirrored, start + k) + weight * values)
                    sums[i] += total(lanes)
                elif len(coef):
                    lanes = spread(0.0, out)
                    for k in range(0, width, WIDTH):
                        lanes += load(coef, start + k) * exp2(load(exponents, (row, k)))
                    sums[i] += total(lanes)
                else:
                    whole, target = width - width % WIDTH, top + i
                    for k in range(0, whole, WIDTH):
                        store(out, (target, column + start + k), exp2(load(exponents, (row, k))))
                    if whole < width:
                        store(exponents, (row, 0), exp2(load(exponents, (row, whole))))
                        for k in range(width - whole):
                            out[target, column + start + whole + k] = exponents[row, k]


@inlined
def _by_differences(A: Matrix, i: int, plain: Matrix, group: int, stretch: Vector, squared: bool) -> Lanes:
    """The distances from row i to one group of points."""
    distances = spread(0.0, plain)
    for feature in range(A.shape[1]):
        steps = stretch[feature] * (load(plain, (group * A.shape[1] + feature, 0)) - A[i, feature])
        distances = distances + steps * steps if squared else distances + absolute(steps)
    return distances


@inlined
def _centre(B: Matrix) -> Vector:
    centre, sample = np.zeros(B.shape[1]), range(0, len(B), 1 + len(B) // 64)
    for row in sample:
        for feature in range(len(centre)):
            centre[feature] += B[row, feature] * (1 / len(sample))
    return centre


@inlined
def _expand_rows(A: Matrix, centre: Vector, root: float, stretch: Vector, left: Floats) -> None:
    """Each row becomes (u, −½‖u‖², 1), where u = root·(a − centre). ``_pack`` gives (v, 1, −½‖v‖²).

    The dot product of the two is the exponent, −½‖u − v‖².
    """
    features, whole = len(centre), len(centre) - len(centre) % WIDTH
    for i in range(len(left)):
        row, lanes = min(i, len(A) - 1), spread(0.0, centre)
        for feature in range(0, whole, WIDTH):
            offsets = root * load(stretch, feature) * (load(A, (row, feature)) - load(centre, feature))
            store(left, (i, feature), offsets)
            lanes += offsets * offsets
        size = total(lanes) if whole else 0.0
        for feature in range(whole, features):
            offset = root * stretch[feature] * (A[row, feature] - centre[feature])
            left[i, feature], size = offset, size + offset * offset
        left[i, features], left[i, features + 1] = -size / 2, 1.0


@inlined
def _pack(
    B: Matrix,
    start: int,
    groups: int,
    centre: Vector,
    root: float,
    stretch: Vector,
    plain: Matrix,
    right: Floats,
) -> float:
    """Lay out rows of B with one in each lane, and the last repeated. Returns the least −½‖v‖²."""
    features, largest = len(centre), spread(0.0, plain)
    for group in range(groups):
        for feature in range(features):
            for position in range(WIDTH):
                row = np.uintp(min(start + group * WIDTH + position, len(B) - 1))
                plain[np.uintp(group * features + feature), position] = B[row, feature]
        sizes, line = spread(0.0, plain), group * (features + 2)
        for feature in range(features):
            offsets = (
                root * stretch[feature] * (load(plain, (group * features + feature, 0)) - centre[feature])
            )
            store(right, (line + feature, 0), offsets)
            sizes += offsets * offsets
        store(right, (line + features, 0), 1.0)
        store(right, (line + features + 1, 0), -0.5 * sizes)
        sizes = where(np.inf > sizes, sizes, np.inf)  # NaN counts as ∞.
        largest = where(sizes > largest, sizes, largest)
    return -0.5 * greatest(largest)  # type: ignore[no-any-return]
