"""Kernel matrices and kernel sums of any size, a cache-sized tile at a time and on several threads."""

from __future__ import annotations

import math
from typing import Protocol, TypeAlias

import numpy as np

from qpsvr._numerics.arrays import (
    EPS,
    Floats,
    Matrix,
    Points,
    Vector,
    is_sparse,
    without_empty_columns,
)
from qpsvr._numerics.compensated import compiled_two_sum
from qpsvr._numerics.costs import LARGEST_TILE_TASK, MIRROR_COST, SMALLEST_TILE_TASK
from qpsvr._numerics.jit import compiled
from qpsvr._numerics.threads import for_each, map_in_order, pieces, shares

#: A tile that is held stays in the cache. One that is not may be far larger, which spares setting it up.
_TILE_ROWS, _TILE_COLUMNS, _FUSED_EDGE = 384, 1024, 4096
#: A tile's rows and their points, and its columns and their anchors.
_Tile: TypeAlias = tuple[slice, Points, slice, Points]


class Tiled(Protocol):
    """What this module needs of a ``Kernel``, which explains each member."""

    @property
    def thread_safe(self) -> bool: ...
    def tile(self, A: Points, B: Points) -> Matrix: ...
    def fill_tile(self, A: Points, B: Points, out: Floats, row: int, column: int) -> None: ...
    def tile_sums(self, A: Points, B: Points, coef: Floats) -> Vector: ...
    def mirrored_sums(
        self, A: Points, B: Points, coef: Floats, mirror_coef: Floats
    ) -> tuple[Vector, Vector]: ...
    def is_fused(self, X: Points) -> bool: ...
    def is_linear(self, inputs: int) -> bool: ...
    def entry_cost(self, X: Points) -> float: ...
    def roundings(self, X: Points) -> float: ...
    def error_scale(self, tile: Matrix, size_a: Vector, size_b: Vector) -> Matrix: ...


def kernel_matrix(kernel: Tiled, A: Points, B: Points) -> Matrix:
    """K(A, B), where B holds anchors."""
    matrix = np.empty((A.shape[0], B.shape[0]))
    fill_kernel_rows(kernel, A, B, matrix)
    return matrix


def fill_kernel_rows(kernel: Tiled, A: Points, B: Points, out: Floats) -> None:
    """Write K(A, B) into the corner of a C-ordered array."""
    down, across = _edges(kernel, A, B)
    for_each(
        lambda task: kernel.fill_tile(A[task[0]], B[task[1]], out, task[0].start, task[1].start),
        [(rows, columns) for rows in down for columns in across],
        parallel=kernel.thread_safe,
    )


def fill_kernel_square(kernel: Tiled, A: Points, B: Points, out: Floats) -> None:
    """For a B that stands for the points of A: write K into the corner of ``out``."""
    if kernel.entry_cost(A) * out.itemsize / 8 < MIRROR_COST or A.shape[0] <= _TILE_ROWS:
        fill_kernel_rows(kernel, A, B, out)
        return

    def fill(task: _Tile) -> None:
        rows, points, columns, anchors = task
        kernel.fill_tile(points, anchors, out, rows.start, columns.start)
        if rows != columns:
            _mirror(out, rows.start, rows.stop, columns.start, columns.stop)

    for_each(fill, _lower_tiles(kernel, A, B), parallel=kernel.thread_safe)


def kernel_sums(kernel: Tiled, A: Points, B: Points, coef: Floats) -> Vector:
    """K(A, B) @ coef, without ever holding K."""
    if kernel.is_linear(A.shape[1]):
        A, B = without_empty_columns(A, B)
        return np.asarray(A @ (B.T @ coef), dtype=np.float64)
    sums, (down, across) = np.zeros(A.shape[0]), _edges(kernel, A, B)
    row_pieces = [(rows, A[rows]) for rows in down]
    tiles = [(B[columns], coef[columns]) for columns in across]
    tallest = max((rows.stop - rows.start for rows in down), default=0)
    tile_cost = kernel.entry_cost(A) * tallest * len(coef) / max(len(across), 1)
    for band in pieces(len(tiles), int(LARGEST_TILE_TASK / (tile_cost + 1))):

        def add(task: tuple[slice, Points], tiles: list[tuple[Points, Floats]] = tiles[band]) -> None:
            rows, points = task
            for tile in tiles:
                sums[rows] += kernel.tile_sums(points, *tile)

        for_each(add, row_pieces, parallel=kernel.thread_safe)
    return sums


def symmetric_sums(kernel: Tiled, A: Points, B: Points, coef: Floats) -> Vector:
    """``kernel_sums`` for a B that stands for the points of A. Each tile serves for its mirror image too."""
    sums = np.zeros(len(coef))

    def both_ways(task: _Tile) -> list[tuple[slice, Vector]]:
        rows, points, columns, anchors = task
        if rows == columns:
            return [(rows, kernel.tile_sums(points, anchors, coef[columns]))]
        parts = kernel.mirrored_sums(points, anchors, coef[columns], coef[rows])
        return list(zip((rows, columns), parts, strict=True))

    for parts in map_in_order(both_ways, _lower_tiles(kernel, A, B), batch=256, parallel=kernel.thread_safe):
        for rows, part in parts:
            sums[rows] += part
    return sums


def careful_sums(
    kernel: Tiled, A: Points, B: Points, coef: Vector, size_a: Vector, size_b: Vector
) -> tuple[Vector, Vector]:
    """``kernel_sums`` by compensated summation, and the error that the entries' own rounding leaves.

    The entries err independently, so their errors add in quadrature.
    """
    sums, carries, variances = np.zeros((3, A.shape[0]))
    if not len(sums):
        return sums, variances

    def add(rows: slice) -> None:
        for columns in pieces(len(coef), _TILE_COLUMNS):
            tile = kernel.tile(A[rows], B[columns])
            _add_compensated(np.multiply(tile, coef[columns], order="C"), sums[rows], carries[rows])
            errors = kernel.error_scale(tile, size_a[rows], size_b[columns]) * coef[columns]
            variances[rows] += np.einsum("ij,ij->i", errors, errors)

    for_each(add, pieces(A.shape[0], 64), parallel=kernel.thread_safe)
    return sums + carries, EPS * kernel.roundings(A) * np.sqrt(variances)


def _lower_tiles(kernel: Tiled, A: Points, B: Points) -> list[_Tile]:
    size = A.shape[0]
    # The smaller the tiles, the less of the upper triangle they cover. Sparse ones are slow to set up.
    most = _fused_edge(kernel, A) if kernel.is_fused(A) else 320
    edges = pieces(size, 768 if is_sparse(A) else min(max(256, size // 7), most))
    down, across = ([(edge, X[edge]) for edge in edges] for X in (A, B))
    return [(*rows, *columns) for place, rows in enumerate(down) for columns in across[: place + 1]]


def _fused_edge(kernel: Tiled, A: Points) -> int:
    return min(_FUSED_EDGE, max(_TILE_ROWS, math.isqrt(int(LARGEST_TILE_TASK / 4 / kernel.entry_cost(A)))))


def _edges(kernel: Tiled, A: Points, B: Points) -> tuple[list[slice], list[slice]]:
    """How to cut the rows and the columns."""
    rows, columns = A.shape[0], B.shape[0]
    if kernel.is_fused(A):
        across = pieces(columns, _fused_edge(kernel, A))
        return shares(rows, rows * columns * kernel.entry_cost(A) / max(len(across), 1)), across
    height = _TILE_ROWS * max(1, _TILE_COLUMNS // max(1, columns))  # Narrow tiles can afford more rows.
    worth_sharing = rows * columns * kernel.entry_cost(A) > 2 * SMALLEST_TILE_TASK
    return pieces(rows, height, even=worth_sharing), pieces(columns, _TILE_COLUMNS)


@compiled
def _mirror(K: Floats, top: int, bottom: int, left: int, right: int) -> None:
    """Copy a block to its place across the diagonal, in strips that are one cache line wide."""
    for strip in range(top, bottom, 16):
        for j in range(left, right):
            for i in range(strip, min(strip + 16, bottom)):
                K[np.uintp(j), np.uintp(i)] = K[np.uintp(i), np.uintp(j)]


@compiled
def _add_compensated(terms: Matrix, sums: Vector, carries: Vector) -> None:
    """Add up each row, and collect what each addition rounds away."""
    for i in range(len(terms)):
        total, carry = sums[i], carries[i]
        for j in range(terms.shape[1]):
            total, lost = compiled_two_sum(total, terms[i, j])
            carry += lost
        sums[i], carries[i] = total, carry
