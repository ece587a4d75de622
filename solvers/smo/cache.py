"""The kernel matrix of some training rows: computed on demand, or stored where that is cheaper.

Writing to fresh memory can cost more than computing an entry again. So a matrix is stored only if it fits,
and if the passes so far and those expected would have paid for it. With ten features that is rare.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Floats, Index, Vector
from qpsvr._numerics.costs import (
    CALL_OVERHEAD,
    FAR_PICK_COST,
    NEAR_PICK_COST,
    READ_COST,
    ROWS_FOR_FLOAT32,
    WRITE_COST,
)
from qpsvr._numerics.jit import compiled
from qpsvr._numerics.threads import for_each, shares
from qpsvr.core.kernels.operator import KernelOperator

#: A matrix of this many entries is simply stored.
_SMALL = 2**19
#: Within this factor of 1, a diagonal leaves float32 ample room for the products of the steps.
FLOAT32_RANGE = 1e8


def pays_to_store(K: KernelOperator, passes: float) -> bool:
    """Whether this many passes over K in float64 cost more than storing it."""
    return not K.is_linear and passes * ((cost := K.cost(np.float64)) - READ_COST) > cost / 2 + WRITE_COST


class KernelCache:
    """K for the training rows ``rows``, indexed by position among them, in the precision ``dtype``.

    It is stored whole or not at all. A subset is stored in the memory that its ancestors have not filled, so
    they must wait until it is done.
    """

    def __init__(
        self, K: KernelOperator, rows: Index, entries: int, dtype: Any, parent: KernelCache | None = None
    ) -> None:
        self.K, self.rows, self.size, self._parent = K, rows, len(rows), parent
        #: Kᵢᵢ and ‖φᵢ‖ of all the training rows. Numba would compile once more for a read-only array.
        self.diagonal: Vector = K.diagonal.copy() if parent is None else parent.diagonal
        self.sizes: Vector = K.sizes.copy() if parent is None else parent.sizes
        self.largest_size: float = float(self.sizes.max()) if parent is None else parent.largest_size
        #: Is called with the operations spent.
        self.spend: Callable[..., None] = (lambda *_, **__: None) if parent is None else parent.spend
        self._begin(entries, dtype)

    def _begin(self, entries: int, dtype: Any) -> None:
        self._entries, self.dtype, self.is_float32 = entries, dtype, dtype == np.float32
        share = np.dtype(dtype).itemsize / 8
        #: The operations to compute an entry, to read a stored one, and to store one.
        self.entry_cost = self.K.cost(dtype)
        self.read_cost, self._write_cost = share * READ_COST, share * WRITE_COST
        #: The nearest stored matrix that has these rows, and their positions in it.
        self._matrix: Floats | None = None
        self._places = np.arange(self.size)
        #: What has been spent that a matrix of its own would have saved.
        self._lost = 0.0

    @classmethod
    def of(cls, K: KernelOperator, memory: float) -> KernelCache:
        """Within ``memory`` bytes, and in float32 unless K is small or out of its range."""
        rows = len(K.diagonal)
        is_float32 = rows > ROWS_FOR_FLOAT32 and not K.is_linear
        is_float32 = is_float32 and 1 / FLOAT32_RANGE < K.sizes.max() ** 2 < FLOAT32_RANGE
        entries = min(int(memory / 8), 2 * rows**2) * (1 + is_float32)
        return cls(K, np.arange(rows), entries, np.float32 if is_float32 else np.float64)

    def use_float64(self) -> None:
        """Forget what is stored, and use the same memory for float64 from now on."""
        if self.is_float32:
            if "_memory" in vars(self):
                self._memory = self._memory.view(np.float64)
            self._begin(self._entries // 2, np.float64)

    def subset(self, positions: Index) -> KernelCache:
        """For sorted positions."""
        part = KernelCache(
            self.K, self.rows[positions], self._entries - self._is_stored * self.size**2, self.dtype, self
        )
        if self._matrix is not None:
            part._matrix, part._places = self._matrix, self._places[positions]
        return part

    def positions_of(self, rows: Index) -> Index:
        """Of those training rows that are here."""
        if self._parent is None:
            return rows
        positions = self._positions[rows]
        return np.asarray(positions[positions >= 0])

    @property
    def product_cost(self) -> float:
        """The operations that ``times`` spends on an entry."""
        if self._matrix is None:
            return self.entry_cost
        return min(self.entry_cost, self.read_cost * len(self._matrix) / self.size)

    def expect_passes(self, passes: float) -> None:
        """Store the matrix if this many more passes over it, and those so far, make that pay."""
        if self._is_stored or self.size**2 > self._entries or self.K.is_linear:
            return
        price = self._write_cost + min(self.entry_cost / 2, self._pick_cost(self.size))
        saved = passes * (self.product_cost - self.read_cost) + self._lost / self.size**2
        if saved >= price or self.size**2 <= _SMALL:
            matrix = self._memory[: self.size**2].reshape(self.size, self.size)
            self.spend(self._fill(matrix, everything := np.arange(self.size), everything), once=True)
            self._matrix, self._places = matrix, everything

    def times(self, columns: Index, coef: Vector, skip: Index | None = None) -> Vector:
        """K[:, columns] @ coef. The rows in ``skip`` need not be right."""
        if len(columns) == 0:
            return np.zeros(self.size)
        self.expect_passes(0)
        unit = float(np.abs(coef).max()) if self.is_float32 else 1.0
        scaled = (coef / unit).astype(np.float32) if self.is_float32 else coef
        work = self.product_cost * len(columns) * self.size
        if self._matrix is not None and self.product_cost < self.entry_cost:
            product = self._stored_product(self._places[columns], scaled, work)
        elif skip is not None and len(skip) > self.size / 8:
            product, wanted = np.zeros(self.size), np.delete(np.arange(self.size), skip)
            product[wanted] = self.K.times(self.rows[columns], scaled, self.rows[wanted])
            work *= len(wanted) / self.size
        else:
            product = self.K.times(self.rows[columns], scaled, self.rows if self._parent else None)
        self._lost += work * (1 - self.read_cost / self.product_cost)
        self.spend(self.entry_cost * READ_COST * (len(columns) + self.size) if self.K.is_linear else work)
        return product * unit if self.is_float32 else product

    def times_vector(self, vector: Vector) -> Vector:
        """K @ vector in the precision ``dtype``. Only the columns where it is not 0 are used."""
        columns = np.flatnonzero(vector)
        return self.times(columns, vector[columns])

    def product(self, beta: Vector) -> Vector:
        """Kβ in float64."""
        if not (self.is_float32 and beta.any()):
            return self.times_vector(beta)
        self.spend(self.K.cost(np.float64) * np.count_nonzero(beta) * self.size / 2, once=True)
        return self.K @ beta

    def fill(self, out: Floats, rows: Index, columns: Index) -> None:
        """Write K[rows, columns] into the corner of a C-ordered array, in that array's precision.

        For a square, pass the same array twice.
        """
        self.spend(self._fill(out, rows, columns))

    def _fill(self, out: Floats, rows: Index, columns: Index) -> float:
        """Returns the operations."""
        entries, matrix = len(rows) * len(columns), self._matrix
        computing = self.entry_cost / (1 + (rows is columns)) + self.read_cost + CALL_OVERHEAD / entries
        if matrix is not None and out.dtype == self.dtype and self._pick_cost(len(columns)) < computing:
            down, across, work = (
                self._places[rows],
                self._places[columns],
                entries * self._pick_cost(len(columns)),
            )
            for_each(lambda part: _copy_rows(matrix, down[part], across, out[part]), shares(len(rows), work))
            return work
        self.K.fill(out, own := self.rows[rows], own if rows is columns else self.rows[columns])
        self._lost += entries * max(computing - FAR_PICK_COST, 0)
        return float(entries * computing)

    @property
    def _is_stored(self) -> bool:
        return self._matrix is not None and len(self._matrix) == self.size

    @cached_property
    def _positions(self) -> Index:
        positions = np.full(len(self.diagonal), -1)
        positions[self.rows] = np.arange(self.size)
        return positions

    @cached_property
    def _memory(self) -> Floats:
        """One array serves all subsets in turn, since the system is slow to supply each page at first."""
        if self._parent is None:
            return np.empty(self._entries, self.dtype)
        return self._parent._memory[self._parent._entries - self._entries :]

    def _pick_cost(self, columns: int) -> float:
        if self._matrix is None:
            return math.inf
        return min(max(self.read_cost * len(self._matrix) / columns, NEAR_PICK_COST), FAR_PICK_COST)

    def _stored_product(self, rows: Index, coef: Floats, work: float) -> Vector:
        """K is symmetric, and its rows are quicker to read than its columns."""
        matrix = self._matrix
        assert matrix is not None
        product = np.zeros(len(matrix))
        for_each(
            lambda part: _add_rows(matrix, rows, coef, part.start, product[part]), shares(len(matrix), work)
        )
        return product if self._is_stored else product[self._places]


@compiled
def _add_rows(store: Floats, rows: Index, coef: Floats, start: int, out: Vector) -> None:
    """out += Σ coefₖ·store[rowₖ, start:]. Reading four rows at a time keeps the memory bus busy."""
    last = len(rows) - 1
    for k in range(0, len(rows), 4):
        k1, k2, k3 = min(k + 1, last), min(k + 2, last), min(k + 3, last)
        c0, c1, c2, c3 = coef[k], coef[k1] * (k1 > k), coef[k2] * (k2 > k1), coef[k3] * (k3 > k2)
        r0, r1 = store[rows[k], start:], store[rows[k1], start:]
        r2, r3 = store[rows[k2], start:], store[rows[k3], start:]
        for j in range(len(out)):
            out[j] += (c0 * r0[j] + c1 * r1[j]) + (c2 * r2[j] + c3 * r3[j])


@compiled
def _copy_rows(store: Floats, rows: Index, columns: Index, out: Floats) -> None:
    for k in range(len(rows)):
        row, target = store[rows[k]], out[k]
        for j in range(len(columns)):
            target[j] = row[np.uintp(columns[j])]  # Unsigned, which avoids a test for a negative index.
