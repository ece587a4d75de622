"""The kernel matrix of some training rows: computed on demand, and remembered as far as that pays."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from qpsvr.core.arrays import Index, Matrix, Points, Vector
from qpsvr.core.jit import compiled, compiled_for
from qpsvr.core.problem import Problem
from qpsvr.core.threads import for_each, pieces
from qpsvr.core.tiles import fill_kernel_matrix, kernel_sums

from .monitor import READ_COST

#: Operations that it takes to store an entry in memory that the system has yet to supply.
_WRITE_COST = 140.0
#: Operations that it takes to pick an entry out of a stored row: beside the last one, and far from it.
_PICK_COSTS = 50.0, 250.0
#: A matrix of this many entries stays in the processor's cache, so it is simply stored whole.
_SMALL = 2**21
#: So few rows would cost a whole pass over the points for themselves, and are stored with the rest.
_STRAGGLERS = 32


class Gram:
    """K for the training rows ``rows``, indexed by position among them.

    A row is stored once computing it again has cost more than storing it would. A subset keeps its rows
    in the part of ``memory`` that its parent has not filled, so the parent must wait until it is done.
    """

    def __init__(self, problem: Problem, rows: Index, memory: Vector, parent: Gram | None = None) -> None:
        self.problem, self.rows, self.size = problem, rows, len(rows)
        self._memory, self._parent = memory, parent
        self.entry_cost = problem.kernel.entry_cost(problem.X)
        features = problem.kernel.features(problem.X.shape[1])
        self._is_linear = features is not None and features.is_identity
        #: Is told of the operations spent.
        self.spend: Callable[[float], None] = (lambda _: None) if parent is None else parent.spend
        capacity = min(self.size, len(memory) // self.size)
        self._store: Matrix = memory[: capacity * self.size].reshape(capacity, self.size)
        self._stored = 0
        self._slots = np.full(self.size, -1)
        self._uses_to_wait = np.full(self.size, int(_WRITE_COST / (self.entry_cost - READ_COST)))

    @classmethod
    def of(cls, problem: Problem, memory: float) -> Gram:
        """Within ``memory`` bytes. The system supplies a page only when it is first written."""
        rows = problem.n_rows
        return cls(problem, np.arange(rows), np.empty(min(int(memory / 8), 2 * rows**2)))

    def subset(self, positions: Index) -> Gram:
        """For sorted positions."""
        part = Gram(self.problem, self.rows[positions], self._memory[self._stored * self.size :], self)
        part._uses_to_wait = self._uses_to_wait[positions]
        return part

    def remember_everything(self) -> None:
        """Store every row on first use, because many solves will share them."""
        self._uses_to_wait[:] = 0

    def positions_of(self, rows: Index) -> Index:
        """Of those training rows that are here."""
        positions = np.minimum(np.searchsorted(self.rows, rows), self.size - 1)
        return positions[self.rows[positions] == rows]

    def times(self, columns: Index, coef: Vector, *, skip: Index | None = None, remember: bool = True) -> Vector:
        """K[:, columns] @ coef. The rows in ``skip`` need not be right."""
        if remember and not self._is_linear:
            self._remember(columns)
        slots = self._slots[columns]
        stored = slots >= 0
        product = self._stored_product(slots[stored], coef[stored])
        if not stored.all():
            worth_skipping = skip is not None and len(skip) > self.size / 8
            rows = np.delete(np.arange(self.size), skip) if worth_skipping else slice(None)
            points = self._points[rows] if worth_skipping else self._points
            anchors = self.problem.kernel.anchors(self.problem.X, self.rows[columns[~stored]])
            product[rows] += kernel_sums(self.problem.kernel, points, anchors, coef[~stored])
            height, width = points.shape[0], anchors.shape[0]
            self.spend(self.entry_cost * (READ_COST * (height + width) if self._is_linear else height * width))
        return product

    def fill(self, out: Matrix, rows: Index, columns: Index, *, lower: bool = False) -> None:
        """Write K[rows, columns] into ``out``. With ``lower``, only the lower triangle is promised."""
        if self.size**2 <= _SMALL and self._parent is None:
            self._remember(rows)
        stored = self._slots[rows] >= 0
        missing = len(rows) - np.count_nonzero(stored)
        pick_cost = min(max(READ_COST * self.size / len(columns), _PICK_COSTS[0]), _PICK_COSTS[1])
        if self.size**2 <= _SMALL:
            pick_cost = _PICK_COSTS[0]
        picking = (len(rows) - missing) * pick_cost / (1 + lower) + missing * self.entry_cost
        if picking >= len(rows) * self.entry_cost / (1 + lower):
            self._compute(out, rows, columns, lower=lower)
            return
        self._pick(out, np.flatnonzero(stored), self._slots[rows[stored]], columns, lower)
        self.spend((len(rows) - missing) * len(columns) * pick_cost / (1 + lower))
        if missing:
            rest = np.empty((missing, len(columns)))
            self._compute(rest, rows[~stored], columns)
            out[~stored] = rest

    def fill_square(self, out: Matrix, rows: Index) -> None:
        """``fill`` with the same rows and columns, at half the work."""
        self.fill(out, rows, rows, lower=True)
        _mirror(out)

    @cached_property
    def _points(self) -> Points:
        return self.problem.X if self._parent is None else self.problem.X[self.rows]

    def _compute(self, out: Matrix, rows: Index, columns: Index, *, lower: bool = False) -> None:
        rows, columns = self.rows[rows], self.rows[columns]
        if self._parent is not None:
            self._parent.fill(out, *map(self._parent.positions_of, (rows, columns)), lower=lower)
            return
        kernel = self.problem.kernel
        fill_kernel_matrix(kernel, self.problem.X[rows], kernel.anchors(self.problem.X, columns), out, lower=lower)
        self.spend(out.size * (self.entry_cost + READ_COST) / (1 + lower))

    def _remember(self, rows: Index) -> None:
        if self._stored == len(self._store):
            return
        new = everything = np.arange(self.size)
        if self.size**2 > _SMALL or len(self._store) < self.size or self._parent is not None:
            waiting = (self._slots[rows] < 0) & (self._uses_to_wait[rows] > 0)
            due = (self._slots[rows] < 0) & ~(waiting & (np.count_nonzero(waiting) > _STRAGGLERS))
            new = rows[due][: len(self._store) - self._stored]
            self._uses_to_wait[rows] -= 1
        if len(new):
            self._compute(self._store[self._stored : self._stored + len(new)], new, everything)
            self._slots[new] = self._stored + np.arange(len(new))
            self._stored += len(new)

    def _stored_product(self, slots: Index, coef: Vector) -> Vector:
        product = np.zeros(self.size)
        if len(slots):
            parts = pieces(self.size, 8192, even=len(slots) * self.size > 2**20)
            for_each(lambda part: _add_rows(self._store, slots, coef, part.start, product[part]), parts)
            self.spend(len(slots) * self.size * READ_COST)
        return product

    def _pick(self, out: Matrix, targets: Index, slots: Index, columns: Index, lower: bool) -> None:
        parts = pieces(len(slots), max(1, 2**18 // len(columns)), even=out.size > 2**17)
        for_each(lambda part: _copy_rows(self._store, slots[part], columns, targets[part], lower, out), parts)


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


@compiled_for("(f8[:, :],)")
def _mirror(square: Matrix) -> None:
    """Copy the lower triangle to the upper, eight columns at a time so that each line of cache is read once."""
    for start in range(0, len(square), 8):
        for i in range(start + 1, len(square)):
            for j in range(start, min(start + 8, i)):
                square[j, i] = square[i, j]
