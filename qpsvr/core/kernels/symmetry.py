"""Remove the asymmetry that rounding leaves in a kernel matrix, judging each entry by its own rows' size."""

from __future__ import annotations

import math

import numpy as np

from qpsvr._numerics.arrays import Index, Matrix, Points, Vector, is_sparse
from qpsvr._numerics.threads import for_each, pieces

#: What computing Kᵢⱼ and Kⱼᵢ in float32 can leave between them.
ASYMMETRY = 1e-5
_TILE = 256


def symmetrise(K: Points) -> None:
    """Replace Kᵢⱼ and Kⱼᵢ by their mean, in place, wherever rounding explains their difference."""
    if is_sparse(K) or K.shape[0] != K.shape[1]:
        return
    rows = np.arange(len(K))
    sizes = row_sizes(K.diagonal(), K[:, spread_over(rows)], rows)

    def average(tile: tuple[slice, slice]) -> None:
        below, above = K[tile], K.T[tile]
        if not np.array_equal(below, above):
            with np.errstate(over="ignore", invalid="ignore"):
                near = np.abs(below - above) <= ASYMMETRY * np.outer(sizes[tile[0]], sizes[tile[1]])
                mean = below / 2 + above / 2
            for side in below, above:
                np.copyto(side, mean, where=near)

    for_each(average, lower_tiles(len(K)))


def row_sizes(diagonal: Vector, columns: Matrix, rows: Index) -> Vector:
    """sᵢ, given a few columns of K. It is ‖φᵢ‖, unless that is less than usual or fails to bound the row."""
    with np.errstate(over="ignore", invalid="ignore"):
        diagonal, usual_entry = (
            np.nan_to_num(np.abs(each, dtype=np.float64), posinf=0)
            for each in (diagonal, np.median(np.abs(columns), axis=1))
        )
        usual = max(np.median(diagonal[rows]), np.median(usual_entry[rows])) or diagonal[rows].max() or 1.0
        return np.asarray(np.maximum(np.sqrt(np.maximum(diagonal, usual)), usual_entry / math.sqrt(usual)))


def spread_over(rows: Index) -> Index:
    return rows[:: -(-len(rows) // 15)]


def lower_tiles(size: int) -> list[tuple[slice, slice]]:
    edges = pieces(size, _TILE)
    return [(down, across) for place, down in enumerate(edges) for across in edges[: place + 1]]
