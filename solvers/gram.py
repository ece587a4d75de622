"""The kernel matrix of some training rows: computed on demand, and remembered as far as that pays."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from qpsvr.core.arrays import Index, Matrix, Points, Vector
from qpsvr.core.jit import compiled
from qpsvr.core.kernels import Kernel
from qpsvr.core.problem import Problem
from qpsvr.core.threads import for_each, pieces
from qpsvr.core.tiles import fill_kernel_matrix, kernel_sums

#: Operations that it takes to read one stored entry, beside ``Kernel.entry_cost`` to compute it.
_READ_COST = 16.0
#: An entry this dear is stored when first computed. A cheaper one waits until it is wanted again.
_DEAR = 150.0
#: A matrix of this many entries stays in the processor's cache, so it is simply stored whole.
_SMALL = 2**20


class Gram:
    """K for the training rows ``rows``, indexed by position among them. ``memory`` is in bytes."""

    def __init__(self, kernel: Kernel, X: Points, rows: Index, memory: float, parent: Gram | None = None):
        self.kernel, self.X, self.rows, self.memory, self.parent = kernel, X, rows, memory, parent
        self.size = len(rows)
        self.entry_cost = kernel.entry_cost(X)
        features = kernel.features(X.shape[1])
        self._is_linear = features is not None and features.is_identity
        #: Told of the operations spent.
        self.spend: Callable[[float], None] = (lambda _: None) if parent is None else parent.spend
        self._capacity = min(self.size, int(memory / (8 * self.size)))
        self._store: Matrix = np.empty((0, self.size))
        self._stored = 0
        self._slots = np.full(self.size, -1)
        self._wanted_before = np.full(self.size, self.entry_cost >= _DEAR)

    @classmethod
    def of(cls, problem: Problem, memory: float) -> Gram:
        return cls(problem.kernel, problem.X, np.arange(problem.n_rows), memory)

    def subset(self, positions: Index) -> Gram:
        """For sorted positions. It may use the memory that this matrix has left."""
        return Gram(
            self.kernel, self.X, self.rows[positions], self.memory - 8 * self.size * self._stored, self
        )

    def remember_everything(self) -> None:
        """Store every row on first use, because many solves will share them."""
        self._wanted_before[:] = True

    def times(
        self, columns: Index, coef: Vector, rows: Index | None = None, *, remember: bool = True
    ) -> Vector:
        """K[rows, columns] @ coef, for all rows by default."""
        if remember and not self._is_linear:
            self._remember(columns)
        wanted = slice(None) if rows is None else rows
        slots = self._slots[columns]
        stored = slots >= 0
        product = self._stored_product(slots[stored], coef[stored])[wanted]
        if not stored.all() and len(product):
            anchors = self.kernel.anchors(self.X, self.rows[columns[~stored]])
            product += kernel_sums(self.kernel, self._points(self.rows[wanted]), anchors, coef[~stored])
            count = anchors.shape[0]
            entries = _READ_COST * (len(product) + count) if self._is_linear else len(product) * count
            self.spend(entries * self.entry_cost)
        return product

    def fill(self, out: Matrix, rows: Index, columns: Index, *, lower: bool = False) -> None:
        """Write K[rows, columns] into ``out``. With ``lower``, only the lower triangle is promised."""
        if self.size**2 <= _SMALL and self.parent is None:
            self._remember(rows)
        stored = self._slots[rows] >= 0
        if stored.all():
            self._gather(out, np.arange(len(rows)), self._slots[rows], columns)
        elif stored.any() and self.entry_cost >= _DEAR:
            self._gather(out, np.flatnonzero(stored), self._slots[rows[stored]], columns)
            rest = np.empty((len(rows) - np.count_nonzero(stored), len(columns)))
            self._compute(rest, rows[~stored], columns)
            out[~stored] = rest
        else:
            self._compute(out, rows, columns, lower=lower)

    def _points(self, rows: Index) -> Points:
        whole = len(rows) == self.X.shape[0] and bool((np.diff(rows) == 1).all())
        return self.X if whole else self.X[rows]

    def _compute(self, out: Matrix, rows: Index, columns: Index, *, lower: bool = False) -> None:
        rows, columns = self.rows[rows], self.rows[columns]
        if self.parent is not None:
            in_parent = (np.searchsorted(self.parent.rows, indices) for indices in (rows, columns))
            self.parent.fill(out, *in_parent, lower=lower)
            return
        fill_kernel_matrix(
            self.kernel, self._points(rows), self.kernel.anchors(self.X, columns), out, lower=lower
        )
        self.spend(out.size * (self.entry_cost + _READ_COST) / (2 if lower else 1))

    def _remember(self, rows: Index) -> None:
        everything = np.arange(self.size)
        if self.size**2 <= _SMALL and self._capacity == self.size:
            new = everything[self._slots < 0]
        else:
            new = rows[(self._slots[rows] < 0) & self._wanted_before[rows]][: self._capacity - self._stored]
            self._wanted_before[rows] = True
        if len(new):
            if not self._stored:  # The system supplies a page only when it is first written.
                self._store = np.empty((self._capacity, self.size))
            self._compute(self._store[self._stored : self._stored + len(new)], new, everything)
            self._slots[new] = self._stored + np.arange(len(new))
            self._stored += len(new)

    def _stored_product(self, slots: Index, coef: Vector) -> Vector:
        product = np.zeros(self.size)
        if len(slots):
            halves = 2 if len(slots) * self.size > 2**19 else 1
            parts = pieces(self.size, min(4096, -(-self.size // halves)))
            for_each(lambda part: _add_rows(self._store, slots, coef, part.start, product[part]), parts)
            self.spend(len(slots) * self.size * _READ_COST)
        return product

    def _gather(self, out: Matrix, targets: Index, slots: Index, columns: Index) -> None:
        # Numba compiles once for each memory layout, so ``out`` goes in as the flat array that it is part of.
        pitch = out.strides[0] // 8
        flat = np.lib.stride_tricks.as_strided(out, ((len(out) - 1) * pitch + out.shape[1],), (8,))
        starts = targets * pitch
        parts = pieces(len(slots), max(1, 2**18 // len(columns)))
        for_each(lambda part: _copy_rows(self._store, slots[part], columns, starts[part], flat), parts)
        self.spend(len(slots) * len(columns) * 2 * _READ_COST)


@compiled
def _add_rows(store: Matrix, slots: Index, coef: Vector, start: int, out: Vector) -> None:
    """out += Σ coefₖ·store[slotₖ, start:], two rows at a time to halve the writes."""
    for k in range(0, len(slots), 2):
        last = min(k + 1, len(slots) - 1)
        first_row, second_row = store[slots[k], start:], store[slots[last], start:]
        first, second = coef[k], coef[last] if last > k else 0.0
        for j in range(len(out)):
            out[j] += first * first_row[j] + second * second_row[j]


@compiled
def _copy_rows(store: Matrix, slots: Index, columns: Index, starts: Index, out: Vector) -> None:
    for k in range(len(slots)):
        row, target = store[slots[k]], out[starts[k] :]
        for j in range(len(columns)):
            target[j] = row[np.uintp(columns[j])]  # Unsigned, which spares a test for a negative index.
