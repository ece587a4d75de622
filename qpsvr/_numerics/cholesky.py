"""A Cholesky factor in float32 or float64 that can grow, runs on several threads and can be interrupted.

It holds only its triangle, as ``panels``, and new rows simply follow the old ones.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import panels
from .arrays import Floats, Index, Matrix, Vector
from .costs import LARGEST_FACTOR_TASK, READ_COST
from .simd import WIDTH, aligned, padded, padded_columns
from .threads import check, pieces
from .wavefront import wavefront

#: The rows of the matrix that are asked for at once.
BAND = 512
#: The entries that are eliminated at once stay in the cache. But fewer rows than this would read L too often.
_GROUP_ENTRIES, _GROUP_ROWS = 2**21, 256
#: Up to this many right-hand sides are quicker one by one than in a panel that is mostly empty.
_FEW = WIDTH // 10
_NO_STARTS = np.empty(0, dtype=np.intp)


def lines_of(size: int) -> int:
    """The lines that a factor of this many rows holds."""
    return padded(size) * (padded(size) // WIDTH + 1) // 2


def weighted_square(A: Matrix, more: Matrix, weights: Vector) -> Matrix:
    """The triangle of Mᵀ diag(weights) M, where M is the columns of A and then those of ``more``."""
    square: Any = aligned(lines_of(A.shape[1] + more.shape[1]), WIDTH, np.float64)
    # Numba would compile once more for a read-only array, and once more for a strided one.
    panels.write_weighted_square(square, A if A.flags.carray else A.copy(), more.copy(), weights)
    return np.asarray(square)


class Cholesky:
    """LLᵀ = A, for at most ``capacity`` rows. ``lines`` is memory for it, whose precision it then has."""

    def __init__(self, capacity: int, dtype: Any = np.float64, lines: Floats | None = None) -> None:
        self.capacity, self.size = capacity, 0
        self.lines = aligned(lines_of(capacity), WIDTH, dtype) if lines is None else lines

    @classmethod
    def of(cls, A: Floats, shift: float = 0.0, checkpoint: Callable[[], object] = check) -> Cholesky | None:
        """The factor of A + shift·I in A's precision, or ``None`` if that is not positive definite."""
        factor = cls(len(A), A.dtype)
        for rows in factor.bands(len(A)):
            factor.write(rows, A[: rows.stop, rows].copy(), np.full(rows.stop - rows.start, shift))
        return factor if factor.grow(len(A), checkpoint) else None

    @classmethod
    def from_triangle(cls, R: Matrix) -> Cholesky:
        """The factor L = Rᵀ."""
        factor = cls(len(R))
        factor.write(slice(0, len(R)), R.copy(), np.zeros(len(R)))
        factor.size = len(R)
        return factor

    @classmethod
    def of_square(
        cls, square: Matrix, diagonal: Vector, least_pivot: float, checkpoint: Callable[[], object]
    ) -> Cholesky | None:
        """The factor of a ``weighted_square`` plus a diagonal, in the square's memory.

        It is ``None`` unless each pivot is at least this share of the length of its column.
        """
        panel, lane = np.divmod(np.arange(padded(size := len(diagonal))), WIDTH)
        places = WIDTH * panel * (panel + 3) // 2 + lane, lane
        square[places] = squares = square[places] + np.concatenate([diagonal, np.ones(len(lane) - size)])
        factor = cls(size, lines=square)
        is_sound = factor.grow(size, checkpoint) and (square[places] ** 2 > least_pivot**2 * squares).all()
        return factor if is_sound else None

    def bands(self, size: int) -> list[slice]:
        """The rows to ``write`` before growing to this size. They begin with the last, unfilled panel."""
        return [slice(row, min(row + BAND, size)) for row in range(self.size - self.size % WIDTH, size, BAND)]

    def write(self, rows: slice, columns: Floats, shift: Vector) -> None:
        """Take a band of A, given as A[:rows.stop, rows], and add ``shift`` to its diagonal."""
        write = partial(panels.write, self.lines, rows.start, columns, shift)
        wavefront(write, self.relative_cost * columns.size * 2 * READ_COST)

    def grow(self, size: int, checkpoint: Callable[[], object] = check) -> bool:
        """Factor the rows just written. False if A is not positive definite. ``checkpoint`` may raise."""
        L, first = self.lines, self.size // WIDTH
        self.size = 0  # If it fails or is interrupted, nothing is left.
        for own, after in _groups(first, padded(size) // WIDTH, size):
            factor = partial(panels.eliminate, L, L, _NO_STARTS, own, after, 0)
            work = self.relative_cost * WIDTH**3 * (after**3 - own**3) / 3
            if not _in_stages(factor, 0, after, work, checkpoint):
                return False
        self.size = size
        return True

    @property
    def relative_cost(self) -> float:
        """What its precision leaves of the cost of a factorisation, or of a solve."""
        return self.lines.itemsize / 8

    def solve(self, b: Vector, start: int = 0) -> Vector:
        """L⁻¹b, for a b that is 0 before ``start``."""
        x = padded_columns(b)
        wavefront(partial(panels.solve, self.lines, x), self.solve_cost(len(b) - start), start // WIDTH)
        return np.asarray(x[: len(b)])

    def solve_transposed(self, b: Vector) -> Vector:
        """L⁻ᵀb."""
        x = padded_columns(b)
        wavefront(partial(panels.solve_transposed, self.lines, x), self.solve_cost(len(b)))
        return np.asarray(x[: len(b)])

    def solve_cost(self, rows: int) -> float:
        """The operations of a solve with a triangle of this many rows, in its precision."""
        return self.relative_cost * READ_COST * rows**2 / 2


class Constraints:
    """Equations aᵀδ = value on the δ of a factor L, as the equations Vu = value on u = Lᵀδ.

    The rows of V are L⁻¹a, and R is the Cholesky factor of VVᵀ. ``memory`` has ``lines_for`` lines.
    """

    def __init__(self, L: Cholesky, capacity: int, memory: Floats) -> None:
        self._L, count, length = L, padded(capacity) // WIDTH, padded(L.size)
        self._V = memory[: count * length].reshape(count, length, WIDTH)
        self._starts = np.empty(count, dtype=np.intp)
        self._R = Cholesky(capacity, lines=memory[count * length :])

    @staticmethod
    def lines_for(capacity: int, variables: int) -> int:
        return padded(capacity) // WIDTH * padded(variables) + lines_of(capacity)

    def __len__(self) -> int:
        return self._R.size

    def add(self, a: Vector) -> bool:
        """Add this a. False if it depends on the others."""
        self._set_row(len(self), a, 0)
        return self._grow(len(self) + 1)

    def add_units(self, columns: Index) -> bool:
        """``add`` for the unit vectors of these sorted variables. The later in the factor, the cheaper."""
        L, V, starts, old = self._L, self._V, self._starts, len(self)
        if len(columns) <= _FEW:
            for row, column in enumerate(columns, start=old):
                (unit := np.zeros(L.size))[column] = 1.0
                self._set_row(row, unit, column)
            return self._grow(old + len(columns))
        first, stop, length = old // WIDTH, padded(old + len(columns)) // WIDTH, V.shape[1]
        earlier, start = (V[first].copy(), starts[first]) if old % WIDTH else (0.0, length)
        panels.set_unit_rows(V, starts, old, columns)
        lines = V.reshape(-1, WIDTH)
        for own, after in _groups(first, stop, length):
            solve = partial(panels.eliminate, L.lines, lines, starts, own, after, length)
            begin = int(starts[own])
            work = L.relative_cost * WIDTH * (after - own) * (length - begin) ** 2
            _in_stages(solve, begin // WIDTH, length // WIDTH, work, check)
        V[first] += earlier
        starts[first] = min(starts[first], start)
        return self._grow(old + len(columns))

    def times(self, u: Vector, first: int = 0) -> Vector:
        """V[first:] @ u."""
        panels.times(self._V, self._starts, u, first, product := np.empty(padded(self._R.size)))
        return product[first : self._R.size]

    def nearest(self, u: Vector, shortfalls: Vector) -> Vector:
        """The point nearest to u that makes up these shortfalls of Vu."""
        point = u.copy()
        panels.move_nearest(self._V, self._starts, self._R.lines, point, padded_columns(shortfalls))
        return point

    def _set_row(self, row: int, a: Vector, start: int) -> None:
        panel, lane = divmod(row, WIDTH)
        if lane == 0:
            self._V[panel], self._starts[panel] = 0.0, start
        self._V[panel, : len(a), lane] = self._L.solve(a, start)
        self._starts[panel] = min(self._starts[panel], start)

    def _grow(self, size: int) -> bool:
        R, V, starts = self._R, self._V, self._starts
        first, stop = R.size // WIDTH, padded(size) // WIDTH
        work = (stop**2 - first**2) * WIDTH**2 * (V.shape[1] - int(starts[first]))
        write = partial(panels.write_products, R.lines, V, starts, first, size)
        _in_stages(write, 0, stop, R.relative_cost * work, check)
        return R.grow(size)


def _groups(first: int, stop: int, length: int) -> list[tuple[int, int]]:
    """These panels in groups that are eliminated at once, given the length of their rows."""
    most = max(_GROUP_ENTRIES // max(length, 1), _GROUP_ROWS) // WIDTH
    return [(first + part.start, first + part.stop) for part in pieces(stop - first, most)]


def _in_stages(
    loop: Callable[[int, Index], bool | None],
    first: int,
    stop: int,
    work: float,
    checkpoint: Callable[[], object],
) -> bool:
    """The ``wavefront`` of ``loop(stop, progress)``, with a ``checkpoint`` before each stage of it.

    It ends, and returns false, if the loop does.
    """
    # The longest steps take twice the average.
    stage = 1 + int((stop - first) * LARGEST_FACTOR_TASK / (2 * work))
    for step in range(first, stop, stage):
        checkpoint()
        if False in wavefront(partial(loop, min(step + stage, stop)), min(work, LARGEST_FACTOR_TASK), step):
            return False
    return True
