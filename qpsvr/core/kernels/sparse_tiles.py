"""Tiles of dot products and of exp(−γ·distance) on sparse points, by the rule of ``distances``."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import (
    Index,
    Mask,
    Matrix,
    Points,
    Vector,
    dense,
    is_sparse,
    sparse_row_sums,
    squared_norms,
    without_empty_columns,
)
from qpsvr._numerics.jit import compiled
from qpsvr._numerics.simd import WIDTH, absolute, aligned, exp2, load, padded, padded_columns, store
from qpsvr._numerics.threads import pieces

from .distances import HARMLESS_SIZE, LOG2_E

#: Tiles, and features within a tile, that are at least this full are multiplied faster as dense ones.
_DENSE_ENOUGH = 0.05


def same_kind(A: Points, B: Points) -> tuple[Points, Points]:
    """The two sides of a tile, both dense or both sparse."""
    if isinstance(A, np.ndarray) and isinstance(B, np.ndarray):
        return A, B
    if all(not is_sparse(X) or X.nnz >= _DENSE_ENOUGH * X.shape[0] * X.shape[1] for X in (A, B)):
        return dense(A), dense(B)
    return (A if is_sparse(A) else sparse.csr_array(A)), (B if is_sparse(B) else sparse.csr_array(B))


def sparse_dot_tile(A: Points, B: Points) -> Matrix:
    return _overlaps(A, B, squared=True)[:, : B.shape[0]]


def sparse_decay_tile(A: Points, B: Points, gamma: float, stretch: Vector | None, squared: bool) -> Matrix:
    """Each distance as size(a) + size(b) − 2·overlap(a, b), with the doubtful pairs done again."""

    def stretched(X: Points) -> Points:
        return X if stretch is None else sparse.csr_array(X * stretch)

    left, right = stretched(A), stretched(B)
    tile, doubtful = _overlaps(left, right, squared), np.zeros((A.shape[0], B.shape[0]), dtype=bool)
    if _overlaps_to_decay(
        tile, _sizes(left, squared), padded_columns(_sizes(right, squared)), gamma, doubtful
    ):
        rows, columns = np.nonzero(doubtful)
        for piece in pieces(len(rows), 4096):
            distances = _sizes(stretched(A[rows[piece]] - B[columns[piece]]), squared)
            tile[rows[piece], columns[piece]] = np.exp(-gamma * distances)
    return tile[:, : B.shape[0]]


def _sizes(X: Points, squared: bool) -> Vector:
    with np.errstate(over="ignore"):
        return squared_norms(X) if squared else sparse_row_sums(X, np.abs(X.data))


@compiled
def _overlaps_to_decay(tile: Matrix, size_a: Vector, size_b: Vector, gamma: float, doubtful: Mask) -> int:
    """Turn overlaps into kernel values in place. Marks and counts those that cancellation may spoil."""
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
            store(tile, (i, j), exp2(-gamma * LOG2_E * distances))
    return count


def _overlaps(A: Points, B: Points, squared: bool) -> Matrix:
    A, B = without_empty_columns(A, B)
    by_feature, tile = B.tocsc(), np.empty((A.shape[0], padded(B.shape[0])))
    _write_overlaps(
        A.indptr.astype(np.intp), A.indices.astype(np.intp), A.data,
        by_feature.indptr.astype(np.intp), by_feature.indices.astype(np.intp), by_feature.data,
        squared, tile,
    )  # fmt: skip
    return tile


@compiled
def _write_overlaps(
    row_starts: Index, features: Index, a: Vector,
    feature_starts: Index, points: Index, b: Vector,
    squared: bool, tile: Matrix,
) -> None:  # fmt: skip
    """The overlap is Σab for squared distances, and ½Σ(|a| + |b| − |a − b|) for absolute ones.

    In text, a few common words make most of the products. Those features are multiplied as dense rows.
    """
    width = tile.shape[1]
    least = int(_DENSE_ENOUGH * width) + 2 if squared else width + 1
    lines, count = np.empty(len(feature_starts) - 1, np.intp), 0
    for feature in range(len(lines)):
        lines[feature], count = (
            count,
            count + (feature_starts[feature + 1] - feature_starts[feature] >= least),
        )
    common, overlaps = aligned(count, width, np.float64), aligned(1, width, np.float64)[0]
    common.fill(0)
    for feature in range(len(lines)):
        if feature_starts[feature + 1] - feature_starts[feature] >= least:
            for q in range(feature_starts[feature], feature_starts[feature + 1]):
                common[lines[feature], points[q]] = b[q]
    for i in range(len(tile)):
        overlaps.fill(0)
        for p in range(row_starts[i], row_starts[i + 1]):
            first, stop, value = feature_starts[features[p]], feature_starts[features[p] + 1], a[p]
            if stop - first >= least:
                line = lines[features[p]]
                for j in range(0, width, WIDTH):
                    store(overlaps, j, load(overlaps, j) + value * load(common, (line, j)))
                continue
            for q in range(np.uintp(first), np.uintp(stop)):
                if squared:
                    overlaps[np.uintp(points[q])] += value * b[q]
                elif value * b[q] > 0:
                    overlaps[np.uintp(points[q])] += min(abs(value), abs(b[q]))
        for j in range(0, width, WIDTH):
            store(tile, (i, j), load(overlaps, j))
