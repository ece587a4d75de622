"""Kernel matrices and kernel sums of any size, a cache-sized tile at a time and on several threads."""

from __future__ import annotations

import math
from typing import Protocol, TypeAlias

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Matrix, Points, Vector, is_sparse, without_empty_columns
from qpsvr._numerics.costs import LARGEST_TILE_TASK, SMALLEST_TILE_TASK
from qpsvr._numerics.jit import compiled
from qpsvr._numerics.threads import for_each, map_in_order, pieces

_TILE_ROWS, _TILE_COLUMNS = 384, 1024
#: A tile's rows and their points, and its columns and their anchors.
_Tile: TypeAlias = tuple[slice, Points, slice, Points]


class Tiled(Protocol):
    """What this module needs of a ``Kernel``, which explains each member."""

    @property
    def thread_safe(self) -> bool: ...
    def tile(self, A: Points, B: Points) -> Matrix: ...
    def tile_sums(self, A: Points, B: Points, coef: Vector) -> Vector: ...
    def is_linear(self, inputs: int) -> bool: ...
    def entry_cost(self, X: Points) -> float: ...
    def roundings(self, X: Points) -> float: ...
    def error_scale(self, tile: Matrix, size_a: Vector, size_b: Vector) -> Matrix: ...


def kernel_matrix(kernel: Tiled, A: Points, B: Points) -> Matrix:
    """K(A, B), where B holds anchors."""
    matrix = np.empty((A.shape[0], B.shape[0]))
    fill_kernel_rows(kernel, A, B, matrix, np.arange(len(matrix)))
    return matrix


def fill_kernel_rows(kernel: Tiled, A: Points, B: Points, out: Matrix, targets: Index) -> None:
    """Write the rows of K(A, B) into the rows ``targets`` of ``out``."""

    def fill(task: tuple[slice, slice]) -> None:
        rows, columns = task
        out[targets[rows], columns] = kernel.tile(A[rows], B[columns])

    tasks = [(r, c) for r in _row_pieces(kernel, A, B) for c in pieces(B.shape[0], _TILE_COLUMNS)]
    for_each(fill, tasks, parallel=kernel.thread_safe)


def fill_kernel_square(kernel: Tiled, A: Points, B: Points, out: Matrix, *, mirror: bool) -> None:
    """For a B that stands for the points of A: the lower triangle of K and, with ``mirror``, all of it."""

    def fill(task: _Tile) -> None:
        rows, points, columns, anchors = task
        out[rows, columns] = tile = kernel.tile(points, anchors)
        if mirror and rows != columns:
            out[columns, rows] = tile.T

    worth_sharing = out.size * kernel.entry_cost(A) > 2 * SMALLEST_TILE_TASK
    for_each(fill, _lower_tiles(A, B), parallel=kernel.thread_safe and worth_sharing)


def kernel_sums(kernel: Tiled, A: Points, B: Points, coef: Vector) -> Vector:
    """K(A, B) @ coef, without ever holding K."""
    if kernel.is_linear(A.shape[1]):
        A, B = without_empty_columns(A, B)
        return np.asarray(A @ (B.T @ coef))
    sums = np.zeros(A.shape[0])
    row_pieces = [(rows, A[rows]) for rows in _row_pieces(kernel, A, B)]
    cost = kernel.entry_cost(A) * math.ceil(A.shape[0] / len(row_pieces))
    for band in pieces(len(coef), max(_TILE_COLUMNS, int(LARGEST_TILE_TASK / cost))):
        anchors, weights = B[band], coef[band]
        tiles = [(anchors[columns], weights[columns]) for columns in pieces(len(weights), _TILE_COLUMNS)]

        def add(task: tuple[slice, Points], tiles: list[tuple[Points, Vector]] = tiles) -> None:
            rows, points = task
            for tile in tiles:
                sums[rows] += kernel.tile_sums(points, *tile)

        for_each(add, row_pieces, parallel=kernel.thread_safe)
    return sums


def symmetric_sums(kernel: Tiled, A: Points, B: Points, coef: Vector) -> Vector:
    """``kernel_sums`` for a B that stands for the points of A. Each tile serves for its mirror image too."""
    sums = np.zeros(len(coef))

    def both_ways(task: _Tile) -> list[tuple[slice, Vector]]:
        rows, points, columns, anchors = task
        tile = kernel.tile(points, anchors)
        mirrored = [] if rows == columns else [(columns, coef[rows] @ tile)]
        return [(rows, tile @ coef[columns]), *mirrored]

    for parts in map_in_order(both_ways, _lower_tiles(A, B), batch=256, parallel=kernel.thread_safe):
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


def _lower_tiles(A: Points, B: Points) -> list[_Tile]:
    size = A.shape[0]
    # The smaller the tiles, the less of the upper triangle they cover. Sparse ones are slow to set up.
    edges = pieces(size, 768 if is_sparse(A) else min(max(176, size // 8), 320))
    down, across = ([(edge, X[edge]) for edge in edges] for X in (A, B))
    return [(*rows, *columns) for place, rows in enumerate(down) for columns in across[: place + 1]]


def _row_pieces(kernel: Tiled, A: Points, B: Points) -> list[slice]:
    # Narrow tiles can afford more rows.
    height = _TILE_ROWS * max(1, _TILE_COLUMNS // max(1, B.shape[0]))
    return pieces(
        A.shape[0], height, even=A.shape[0] * B.shape[0] * kernel.entry_cost(A) > 2 * SMALLEST_TILE_TASK
    )


@compiled
def _add_compensated(terms: Matrix, sums: Vector, carries: Vector) -> None:
    """Add up each row, and collect what each addition rounds away (Knuth's two-sum)."""
    for i in range(len(terms)):
        total, carry = sums[i], carries[i]
        for j in range(terms.shape[1]):
            rounded = total + terms[i, j]
            taken = rounded - total
            carry += (total - (rounded - taken)) + (terms[i, j] - taken)
            total = rounded
        sums[i], carries[i] = total, carry
