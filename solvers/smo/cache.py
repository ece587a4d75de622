"""The kernel matrix of some training rows: computed on demand, and remembered as far as that pays."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from qpsvr._numerics.arrays import Index, Mask, Matrix, Vector
from qpsvr._numerics.costs import FAR_PICK_COST, NEAR_PICK_COST, READ_COST, WRITE_COST
from qpsvr._numerics.jit import compiled, compiled_for
from qpsvr._numerics.threads import for_each, pieces
from qpsvr.core.kernels import KernelOperator

#: A matrix of this many entries is simply stored whole.
_SMALL = 2**21


def pays_to_store(K: KernelOperator, passes: float) -> bool:
    """Whether so many passes over K cost more than storing it, at half the price by symmetry."""
    return not K.is_linear and passes * (K.entry_cost - READ_COST) > K.entry_cost / 2 + WRITE_COST


class KernelCache:
    """K for the training rows ``rows``, indexed by position among them.

    The row of a free variable is stored once computing it again has cost more than storing it would.
    A subset keeps its rows in the memory that its parent has not filled, so the parent must wait
    until it is done.
    """

    def __init__(
        self, K: KernelOperator, rows: Index, entries: int, parent: KernelCache | None = None
    ) -> None:
        self.K, self.rows, self.size = K, rows, len(rows)
        self._entries, self._parent = entries, parent
        #: Kᵢᵢ of all the training rows. Numba would compile once more for a read-only or strided array.
        self.diagonal: Vector = K.diagonal.copy() if parent is None else parent.diagonal
        self.entry_cost, self._is_linear = K.entry_cost, K.is_linear
        #: Is told of the operations spent.
        self.spend: Callable[[float], None] = (lambda _: None) if parent is None else parent.spend
        self._capacity = min(self.size, entries // self.size)
        #: Each row's place in the store or −1, and how many places have ever been filled.
        self._slots, self._filled = np.full(self.size, -1), 0
        self._uses_to_wait = np.full(self.size, int(WRITE_COST / (self.entry_cost - READ_COST)))
        self._is_expensive = self.entry_cost > WRITE_COST + READ_COST

    @classmethod
    def of(cls, K: KernelOperator, memory: float) -> KernelCache:
        """Within ``memory`` bytes."""
        rows = len(K.diagonal)
        return cls(K, np.arange(rows), min(int(memory / 8), 2 * rows**2))

    def subset(self, positions: Index) -> KernelCache:
        """For sorted positions."""
        # A small matrix is stored whole once a block is asked for, and the subset may be the one to ask.
        reserved = self.size if self._can_store_whole and self.size**2 <= _SMALL else self._filled
        part = KernelCache(self.K, self.rows[positions], self._entries - reserved * self.size, self)
        part._uses_to_wait = self._uses_to_wait[positions]
        return part

    def positions_of(self, rows: Index) -> Index:
        """Of those training rows that are here."""
        positions = np.minimum(np.searchsorted(self.rows, rows), self.size - 1)
        return np.asarray(positions[self.rows[positions] == rows])

    def cost_of(self, columns: Index) -> float:
        """The mean operations that ``times`` would spend on an entry of these columns."""
        stored = float(np.mean(self._slots[columns] >= 0))
        return stored * READ_COST + (1 - stored) * min(self.entry_cost, WRITE_COST)

    def expect_passes(self, passes: float) -> None:
        """Store the whole matrix, at half the cost by symmetry, if so many passes over it make that pay."""
        if self._can_store_whole and (self.size**2 <= _SMALL or pays_to_store(self.K, passes)):
            self._compute_square(self._store, self.rows, mirror=True)
            self._slots, self._filled = np.arange(self.size), self.size

    def times(
        self, columns: Index, coef: Vector, *, free: Mask | None = None, skip: Index | None = None
    ) -> Vector:
        """K[:, columns] @ coef. The rows in ``skip`` need not be right. Only ``free`` rows are stored."""
        if free is not None and not self._is_linear:
            self._remember(columns, free)
        slots = self._slots[columns]
        stored = slots >= 0
        product = self._stored_product(slots[stored], coef[stored])
        if not stored.all():
            rows: Index | slice = slice(None)
            if skip is not None and len(skip) > self.size / 8:
                rows = np.delete(np.arange(self.size), skip)
            among = self.rows[rows]
            height, width = len(among), np.count_nonzero(~stored)
            is_all = height == len(self.K.diagonal)
            product[rows] += self.K.times(
                self.rows[columns[~stored]], coef[~stored], None if is_all else among
            )
            self.spend(
                self.entry_cost * (READ_COST * (height + width) if self._is_linear else height * width)
            )
        return product

    def product(self, beta: Vector) -> Vector:
        """Kβ."""
        support = np.flatnonzero(beta)
        return self.times(support, beta[support])

    def fill(self, out: Matrix, rows: Index, columns: Index) -> None:
        """Write K[rows, columns] into ``out``."""
        self._fill(out, np.arange(len(rows)), rows, columns)

    def fill_square(self, out: Matrix, rows: Index, *, lower: bool = False) -> None:
        """Write K[rows, rows] into ``out``. With ``lower``, only the lower triangle is promised."""
        self.expect_passes(0)
        stored = np.count_nonzero(self._slots[rows] >= 0)
        picking = stored * self._pick_cost(len(rows)) / (1 + lower) + (len(rows) - stored) * self.entry_cost
        if picking < len(rows) * (self.entry_cost / 2 + READ_COST):
            self._fill(out, np.arange(len(rows)), rows, rows, lower=lower)
        elif self._parent is not None:
            self._parent.fill_square(out, self._parent.positions_of(self.rows[rows]), lower=lower)
        else:
            self._compute_square(out, rows, mirror=not lower)

    @property
    def _can_store_whole(self) -> bool:
        """Whether all of K fits, and most of it is still to be computed."""
        return self._parent is None and self._capacity == self.size and self._filled < self.size / 2

    @cached_property
    def _memory(self) -> Vector:
        """One array serves all subsets in turn, since the system is slow to supply each page at first."""
        if self._parent is None:
            return np.empty(self._entries)
        return self._parent._memory[self._parent._entries - self._entries :]

    @cached_property
    def _store(self) -> Matrix:
        return self._memory[: self._capacity * self.size].reshape(self._capacity, self.size)

    def _pick_cost(self, columns: int) -> float:
        near, far = NEAR_PICK_COST, FAR_PICK_COST
        return near if self.size**2 <= _SMALL else min(max(READ_COST * self.size / columns, near), far)

    def _fill(self, out: Matrix, targets: Index, rows: Index, columns: Index, *, lower: bool = False) -> None:
        """Row k goes to row ``targets[k]`` of ``out``: from this store, an ancestor's, or the kernel."""
        pick_cost = self._pick_cost(len(columns))
        picked = (self._slots[rows] >= 0) & (pick_cost < self.entry_cost + READ_COST)
        if picked.any():
            slots, places = self._slots[rows[picked]], targets[picked]
            parts = pieces(len(slots), max(1, 2**18 // len(columns)), even=len(slots) * len(columns) > 2**17)
            for_each(
                lambda part: _copy_rows(self._store, slots[part], columns, places[part], lower, out), parts
            )
            self.spend(len(slots) * len(columns) * pick_cost / (1 + lower))
        if picked.all():
            return
        targets, rows, columns = targets[~picked], self.rows[rows[~picked]], self.rows[columns]
        if self._parent is not None:
            self._parent._fill(out, targets, *map(self._parent.positions_of, (rows, columns)), lower=lower)
        else:
            self.K.fill_rows(out, targets, rows, columns)
            self.spend(len(rows) * len(columns) * (self.entry_cost + READ_COST))

    def _compute_square(self, out: Matrix, rows: Index, mirror: bool) -> None:
        self.K.fill_square(out, rows, mirror=mirror)
        self.spend(out.size * (self.entry_cost + READ_COST * (1 + 2 * mirror)) / 2)

    def _remember(self, wanted: Index, free: Mask) -> None:
        new = wanted[self._slots[wanted] < 0]
        if len(new) == 0:
            return
        self._uses_to_wait[new] -= 1
        if not self._is_expensive:
            new = new[free[new] & (self._uses_to_wait[new] < 0)]
        # Variables at rest give up their places, though expensive rows hold on while there is room.
        resting = (self._slots >= 0) & ~free
        resting[wanted] = False
        room = self._capacity - self._filled
        evicted = np.flatnonzero(resting)[: max(len(new) - room * self._is_expensive, 0)]
        fresh = self._filled + np.arange(min(len(new) - len(evicted), room))
        slots = np.concatenate([self._slots[evicted], fresh])
        if len(slots):
            new = new[np.argsort(~free[new], kind="stable")[: len(slots)]]
            self._slots[evicted] = -1
            self._fill(self._store, slots, new, np.arange(self.size))
            self._slots[new] = slots
            self._filled += len(fresh)

    def _stored_product(self, slots: Index, coef: Vector) -> Vector:
        product = np.zeros(self.size)
        if len(slots):
            parts = pieces(self.size, 8192, even=len(slots) * self.size > 2**20)
            for_each(lambda part: _add_rows(self._store, slots, coef, part.start, product[part]), parts)
            self.spend(len(slots) * self.size * READ_COST)
        return product


@compiled
def _add_rows(store: Matrix, slots: Index, coef: Vector, start: int, out: Vector) -> None:
    """out += Σ coefₖ·store[slotₖ, start:]. Reading four rows at a time keeps the memory bus busy."""
    last = len(slots) - 1
    for k in range(0, len(slots), 4):
        k1, k2, k3 = min(k + 1, last), min(k + 2, last), min(k + 3, last)
        c0, c1, c2, c3 = coef[k], coef[k1] * (k1 > k), coef[k2] * (k2 > k1), coef[k3] * (k3 > k2)
        r0, r1 = store[slots[k], start:], store[slots[k1], start:]
        r2, r3 = store[slots[k2], start:], store[slots[k3], start:]
        for j in range(len(out)):
            out[j] += (c0 * r0[j] + c1 * r1[j]) + (c2 * r2[j] + c3 * r3[j])


@compiled_for("(f8[:, ::1], intp[::1], intp[::1], intp[::1], boolean, f8[:, :])")
def _copy_rows(store: Matrix, slots: Index, columns: Index, targets: Index, lower: bool, out: Matrix) -> None:
    for k in range(len(slots)):
        row, target = store[slots[k]], out[targets[k]]
        for j in range(targets[k] + 1 if lower else len(columns)):
            target[j] = row[np.uintp(columns[j])]  # Unsigned, which spares a test for a negative index.
