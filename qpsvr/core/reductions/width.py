"""Take the half-width ε out of ν-SVR's variables. Its two edges become one row, and its price a budget.

The dual's equation for ε is Σ(α∧ + α∨) ≤ price, which is ‖β‖₁ ≤ budget. The methods keep that directly, on
half as many rows, and so need no method of multipliers.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Self

import numpy as np

from qpsvr._numerics.arrays import EPS, Index

from ..form.standard import Point, StandardForm, identity, ones
from ..row_losses import RowLosses
from .base import Reduction, Task


class Width(Reduction):
    """``column`` is that of ε.

    ``uppers`` and ``lowers`` are the rows of each point, and ``floor`` is ε ≥ 0.
    """

    def __init__(self, form: StandardForm, column: int, uppers: Index, lowers: Index, floor: int) -> None:
        self._column, self._uppers, self._lowers, self._floor = column, uppers, lowers, floor
        n, cost, others = len(uppers), form.dual.upper[uppers], len(form.c) - 1
        dual = RowLosses(-cost, cost, np.zeros(n), np.zeros(n), float(form.c[column]))
        part = replace(form.parts[0], A=identity(n))
        self.form = StandardForm(
            (part,), form.y[uppers], dual, ones(n, others), np.zeros(others), form.constant
        )

    @classmethod
    def of(cls, task: Task) -> Self | None:
        form = task.form
        if not (len(form.functions) == len(form.parts) == np.count_nonzero(form.c) == 1 and len(form.c) <= 2):
            return None
        [part], column = form.parts, int(np.abs(form.c).argmax())
        n, counts = len(part.c), np.diff(part.A.indptr)
        if not (
            form.n_rows == 2 * n + 1 == part.A.nnz + 1 and counts.max() == 1 and (part.A.data == 1).all()
        ):
            return None
        # Sorted like this, the rows must be the upper edges, the lower edges, and ε ≥ 0.
        B, floor = form.B.toarray(), int(counts.argmin())
        edges = np.flatnonzero(counts)
        order = np.lexsort((part.A.indices, -B[edges, column]))
        rows = np.append(edges[order], floor)
        y, cost, zeros = form.y[rows[:n]], form.dual.upper[rows[:n]], np.zeros(n)
        pairs: list[tuple[Any, list[Any]]] = [
            (part.A.indices[order], [np.arange(n), np.arange(n)]),
            (form.y[rows], [y, y, [0]]),
            (form.dual.upper[rows], [cost, zeros, [np.inf]]),
            (form.dual.lower[rows], [zeros, -cost, [0]]),
            *(
                (B[rows, k], [zeros + 1, zeros + (-1 if k == column else 1), [k == column]])
                for k in range(B.shape[1])
            ),
        ]
        has_more = part.c.any() or form.dual.epsilon.any() or form.dual.diagonal.any() or np.isinf(cost).any()
        if has_more or not all(np.array_equal(found, np.concatenate(wanted)) for found, wanted in pairs):
            return None
        # At any other price ε is 0 or has no limit, and the budget says nothing.
        is_priced = 0 < form.c[column] <= cost.sum() * (1 + len(cost) * EPS)
        return cls(form, column, rows[:n], rows[n:-1], floor) if is_priced else None

    def apply(self, point: Point) -> Point:
        return Point(point.beta[self._uppers] + point.beta[self._lowers], np.delete(point.u, self._column))

    def invert(self, point: Point) -> Point:
        form, beta = self.form, np.empty(2 * self.form.n_rows + 1)
        beta[self._uppers], beta[self._lowers] = np.maximum(point.beta, 0), np.minimum(point.beta, 0)
        beta[self._floor] = max(form.dual.budget - float(np.abs(point.beta).sum()), 0.0)
        width = form.dual.best_width(form.y - form.fitted(point))
        return Point(beta, np.insert(point.u, self._column, width), point.own)
