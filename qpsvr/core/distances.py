"""Tiles of exp(−γ·distance), accurate wherever the data sits.

Differences x − z lose nothing, and are used on dense points with few features. Otherwise it is faster
to expand ‖x − z‖² into ‖x‖² + ‖z‖² − 2x·z, which cancels for close points far from the origin. Those
pairs are found and computed again from their differences.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse

from .arrays import Index, Mask, Matrix, Points, Vector, dense, is_sparse, squared_norms
from .jit import compiled, inlined
from .simd import WIDTH, Lanes, absolute, exp2, load, padded, padded_columns, spread, store, total
from .threads import pieces

#: From this many features on, a matrix product beats differences, which take twice the operations.
_MANY_FEATURES = 64
#: The expansion errs by about γ(‖x‖² + ‖z‖²)·K roundings. Up to this γ(‖x‖² + ‖z‖²), any K will do.
HARMLESS_SIZE = 4.0
#: Sparse tiles at least this full are multiplied faster as dense ones.
_DENSE_ENOUGH = 0.05
_LOG2_E = math.log2(math.e)


def uses_differences(A: Points, B: Points, squared: bool) -> bool:
    return not (is_sparse(A) or is_sparse(B) or (squared and A.shape[1] >= _MANY_FEATURES))


def decay_tile(A: Points, B: Points, gamma: float, squared: bool) -> Matrix:
    """exp(−γ‖a − b‖²), or exp(−γ‖a − b‖₁), for every row a of A and b of B."""
    A, B = _same_kind(A, B)
    if not uses_differences(A, B, squared):
        return _expanded_tile(A, B, gamma, squared)
    return _direct_tile(A, B, gamma, squared)


def decay_sums(A: Matrix, B: Matrix, coef: Vector, gamma: float, squared: bool) -> Vector:
    """``decay_tile(A, B) @ coef`` from differences, with no tile stored."""
    sums = np.empty(len(A))
    _sum_decay(_own(A), _panels(B), padded_columns(coef), -gamma * _LOG2_E, squared, sums)
    return sums


def dot_tile(A: Points, B: Points) -> Matrix:
    """a·b for every row a of A and b of B."""
    A, B = _same_kind(A, B)
    return _sparse_overlaps(A, B, squared=True) if is_sparse(A) else np.asarray(A @ B.T)


def _own(A: Matrix) -> Matrix:
    # Numba would compile once more for read-only arrays, and once more for strided ones.
    return np.require(A, requirements=["C", "W"])


def _same_kind(A: Points, B: Points) -> tuple[Points, Points]:
    if all(not is_sparse(X) or X.nnz >= _DENSE_ENOUGH * X.shape[0] * X.shape[1] for X in (A, B)):
        return dense(A), dense(B)
    return sparse.csr_array(A), sparse.csr_array(B)


def _panels(B: Matrix) -> Matrix:
    """B as (group, feature, lane), in which each group of ``WIDTH`` points is one run of memory."""
    rows = np.zeros((padded(len(B)), B.shape[1]))
    rows[: len(B)] = B
    return rows.reshape(-1, WIDTH, B.shape[1]).transpose(0, 2, 1).copy()


def _direct_tile(A: Matrix, B: Matrix, gamma: float, squared: bool) -> Matrix:
    tile = np.empty((len(A), padded(len(B))))
    _fill_decay(_own(A), _panels(B), -gamma * _LOG2_E, squared, tile)
    return tile[:, : len(B)]


@inlined
def _distances(A: Matrix, i: int, j: int, panels: Matrix, group: int, squared: bool) -> tuple[Lanes, Lanes]:
    """From rows i and j to one group of points. Taking two rows halves the loads."""
    from_i, from_j = spread(0.0), spread(0.0)
    for feature in range(A.shape[1]):
        coordinates = load(panels, (group, feature, 0))
        step_i, step_j = coordinates - A[i, feature], coordinates - A[j, feature]
        if squared:
            from_i, from_j = from_i + step_i * step_i, from_j + step_j * step_j
        else:
            from_i, from_j = from_i + absolute(step_i), from_j + absolute(step_j)
    return from_i, from_j


@compiled
def _fill_decay(A: Matrix, panels: Matrix, rate: float, squared: bool, tile: Matrix) -> None:
    for i in range(0, len(A), 2):
        j = min(i + 1, len(A) - 1)
        for group in range(len(panels)):
            from_i, from_j = _distances(A, i, j, panels, group, squared)
            store(tile, (i, group * WIDTH), exp2(rate * from_i))
            store(tile, (j, group * WIDTH), exp2(rate * from_j))


@compiled
def _sum_decay(A: Matrix, panels: Matrix, coef: Vector, rate: float, squared: bool, sums: Vector) -> None:
    for i in range(0, len(A), 2):
        j = min(i + 1, len(A) - 1)
        sum_i, sum_j = spread(0.0), spread(0.0)
        for group in range(len(panels)):
            from_i, from_j = _distances(A, i, j, panels, group, squared)
            weights = load(coef, group * WIDTH)
            sum_i += weights * exp2(rate * from_i)
            sum_j += weights * exp2(rate * from_j)
        sums[i], sums[j] = total(sum_i), total(sum_j)


def _expanded_tile(A: Points, B: Points, gamma: float, squared: bool) -> Matrix:
    """Each distance as size(a) + size(b) − 2·overlap(a, b), with the doubtful pairs done again."""
    if is_sparse(A):
        size_a, size_b = _sizes(A, squared), _sizes(B, squared)
        tile = padded_columns(_sparse_overlaps(A, B, squared))
    else:
        centre = B.mean(axis=0)
        near_a, near_b = A - centre, B - centre
        size_a, size_b = squared_norms(near_a), squared_norms(near_b)
        tile = np.zeros((len(A), padded(len(B))))
        np.matmul(near_a, near_b.T, out=tile[:, : len(B)])
    doubtful = np.zeros((A.shape[0], B.shape[0]), dtype=bool)
    count = _overlaps_to_decay(tile, size_a, padded_columns(size_b), gamma, doubtful)
    if count > doubtful.size // 32 and not is_sparse(A):
        return _direct_tile(A, B, gamma, squared)
    if count:
        rows, columns = np.nonzero(doubtful)
        for piece in pieces(count, 4096):
            distances = _sizes(A[rows[piece]] - B[columns[piece]], squared)
            tile[rows[piece], columns[piece]] = np.exp(-gamma * distances)
    return tile[:, : B.shape[0]]


def _sizes(X: Points, squared: bool) -> Vector:
    return squared_norms(X) if squared else np.asarray(abs(X).sum(axis=1))


@compiled
def _overlaps_to_decay(tile: Matrix, size_a: Vector, size_b: Vector, gamma: float, doubtful: Mask) -> int:
    """Turn overlaps into kernel values in place. Marks and counts those that cancellation may spoil.

    With s = γ(size a + size b), a pair is safe if s is small, or if its distance is at least a
    quarter of the sizes: then it errs by s·exp(−s/4) < 1.5 roundings.
    """
    count, largest_b = 0, 0.0
    for size in size_b:
        largest_b = max(largest_b, size)
    for i in range(len(tile)):
        if gamma * (size_a[i] + largest_b) > HARMLESS_SIZE:
            for j in range(doubtful.shape[1]):
                sizes = size_a[i] + size_b[j]
                distant = sizes < np.inf and 2 * tile[i, j] <= 0.75 * sizes
                doubtful[i, j] = gamma * sizes > HARMLESS_SIZE and not distant
                count += doubtful[i, j]
        for j in range(0, tile.shape[1], WIDTH):
            distances = absolute(load(size_b, j) + size_a[i] - 2.0 * load(tile, (i, j)))
            store(tile, (i, j), exp2(-gamma * _LOG2_E * distances))
    return count


def _sparse_overlaps(A: Points, B: Points, squared: bool) -> Matrix:
    by_feature = B.tocsc()
    tile = np.zeros((A.shape[0], B.shape[0]))
    _add_overlaps(
        A.indptr.astype(np.intp), A.indices.astype(np.intp), A.data,
        by_feature.indptr.astype(np.intp), by_feature.indices.astype(np.intp), by_feature.data,
        squared, tile,
    )  # fmt: skip
    return tile


@compiled
def _add_overlaps(
    row_starts: Index, features: Index, a: Vector,
    feature_starts: Index, points: Index, b: Vector,
    squared: bool, tile: Matrix,
) -> None:  # fmt: skip
    """The overlap is Σab for squared distances, and ½Σ(|a| + |b| − |a − b|) for absolute ones."""
    for i in range(len(tile)):
        for p in range(row_starts[i], row_starts[i + 1]):
            for q in range(feature_starts[features[p]], feature_starts[features[p] + 1]):
                if squared:
                    tile[i, points[q]] += a[p] * b[q]
                elif a[p] * b[q] > 0:
                    tile[i, points[q]] += min(abs(a[p]), abs(b[q]))
