"""Take the slack variables out of a formulation, which is the step from (6) to (14).

A slack that only has to lie above some expression p, at a cost g that does not fall, is best at max(p, its
resting place). So it leaves the row g(p₊) behind: a linear cost C becomes the bound β ≤ C, as in (11–12), and
a cost ½Cξ² becomes d = 1/C. A variable that an equality defines is replaced by its definition.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Index, Mask, Vector

from ..form.standard import Sparse, stack
from .rows import Rows, exact_product

#: A defined variable is replaced only if it occurs in at most so many rows, which keeps M sparse.
_FEW_ROWS = 8


class _Step(NamedTuple):
    rows: Rows
    #: The multipliers before the step are Rᵀβ + fixed.
    R: Sparse
    fixed: Vector
    #: The variables that it removed, and their values given an x that is 0 there.
    columns: Index
    values: Callable[[Vector], Vector]


@dataclass(frozen=True, eq=False)
class Presolved:
    rows: Rows
    #: The variables that are left.
    columns: Index
    steps: list[_Step]

    @classmethod
    def of(cls, rows: Rows, is_variable: Mask) -> Presolved:
        steps: list[_Step] = []
        is_left, count = is_variable.copy(), -1
        while count < len(steps):
            count = len(steps)
            for reduction in _substituted, _with_implied_floors, _without_slacks:
                if is_left.any() and (step := reduction(rows, is_left)):
                    steps.append(step)
                    rows, is_left[step.columns] = step.rows, False
        return cls(rows, np.flatnonzero(is_left), steps)

    def completed(self, x: Vector) -> Vector:
        """With the best value for each variable that was removed."""
        x = x.copy()
        for step in self.steps:
            x[step.columns] = 0.0
        for step in reversed(self.steps):
            x[step.columns] = step.values(x)
        return x

    def multipliers(self, beta: Vector) -> Vector:
        """Those of the rows that were given."""
        for step in reversed(self.steps):
            beta = step.R.T @ beta + step.fixed
        return beta


def _picking(rows: Index, count: int, factors: Any = 1.0) -> Sparse:
    return sparse.csr_array(
        (factors * np.ones(len(rows)), (np.arange(len(rows)), rows)), shape=(len(rows), count)
    )


def _substituted(rows: Rows, is_left: Mask) -> _Step | None:
    """Each equality defines one variable that occurs in no other equality."""
    if not rows.is_equality.any():
        return None
    M, (count, width) = rows.M.tocoo(), rows.M.shape
    in_equality, uses = rows.is_equality[M.row], np.bincount(M.col, minlength=width)
    is_defined = is_left & (np.bincount(M.col[in_equality], minlength=width) == 1) & (uses <= _FEW_ROWS)
    entries = np.flatnonzero(in_equality & is_defined[M.col])
    entries = entries[np.argsort(uses[M.col[entries]], kind="stable")]
    entries = entries[np.unique(M.row[entries], return_index=True)[1]]
    if not len(entries):
        return None
    defining, columns, pivots = M.row[entries], M.col[entries], M.data[entries]
    kept, fixed = np.delete(np.arange(count), defining), np.zeros(count)
    fixed[defining] = rows.c[columns] / pivots
    R = _picking(kept, count) - rows.M[kept][:, columns] @ _picking(defining, count, 1 / pivots)
    return _Step(
        rows.combined(R, kept, fixed), R, fixed, columns, lambda x: (rows.y - rows.M @ x)[defining] / pivots
    )


class _Slacks:
    """Each variable as a would-be slack z = ±x, which its shared rows push up.

    Its own rows have no other unknown. They are floors, which push it up to their edge, or ceilings.
    """

    def __init__(self, rows: Rows, is_left: Mask) -> None:
        M, self.rows, self.width = rows.M.tocoo(), rows, len(is_left)
        self.row, self.column = M.row[is_left[M.col]], M.col[is_left[M.col]]
        entries, is_shared = M.data[is_left[M.col]], np.diff(rows.M.indptr)[self.row] > 1
        self.shared = np.flatnonzero(is_shared)
        self.uses, rising = self.count(is_shared), self.count(is_shared & (entries > 0))
        self.sign = np.where(np.where(self.uses, rising == 0, rows.c < 0), -1.0, 1.0)
        self.slope, self.cost = entries * self.sign[self.column], rows.c * self.sign
        self.edge = rows.y[self.row] / self.slope
        self.is_floor, self.is_ceiling = ~is_shared & (self.slope > 0), ~is_shared & (self.slope < 0)
        self.low, self.high = (
            self.highest(self.edge, self.is_floor),
            -self.highest(-self.edge, self.is_ceiling),
        )
        self.is_slack = is_left & np.isin(rising / np.maximum(self.uses, 1), (0, 1)) & (self.cost >= 0)
        self.is_slack &= self.count(rows.is_equality[self.row]) == 0

    def count(self, chosen: Mask) -> Index:
        return np.bincount(self.column[chosen], minlength=self.width)

    def highest(self, values: Any, chosen: Mask | Index) -> Vector:
        """Of each variable's chosen entries."""
        highest = np.full(self.width, -np.inf)
        np.maximum.at(highest, self.column[chosen], values[chosen])
        return highest

    def means(self, scaled: bool) -> tuple[Index, Sparse, Sparse, Vector, Vector]:
        """For each slack with two hard shared rows z ≥ p and z ≥ q, a mean of p and q as (y − Mx).

        Returns the slacks, the rows' weights, M, y and its rounding. The mean is ``scaled`` so that p and q
        cancel if one is a negative multiple of the other.
        """
        rows, soft = self.rows, self.count(~self.rows.is_hard[self.row] & ~self.is_floor & ~self.is_ceiling)
        entries = self.shared[(self.is_slack & (self.uses == 2) & (soft == 0))[self.column[self.shared]]]
        pairs = entries[np.argsort(self.column[entries], kind="stable")].reshape(-1, 2)
        columns, slopes = self.column[pairs[:, 0]], self.slope[pairs]
        others = rows.M @ sparse.diags_array(1.0 - np.isin(np.arange(self.width), columns))
        sizes = abs(others).sum(axis=1)[self.row[pairs]] / slopes if scaled else np.ones(pairs.shape)
        sizes = np.where(sizes.all(axis=1, keepdims=True), sizes, 1.0)
        weights = sizes[:, ::-1] / sizes.sum(axis=1, keepdims=True) / slopes
        R = sum(_picking(self.row[pairs[:, k]], len(rows.y), weights[:, k]) for k in (0, 1))
        M = exact_product(R, rows.M).tocoo()
        is_other = M.col != columns[M.row]
        M = sparse.csr_array((M.data[is_other], (M.row[is_other], M.col[is_other])), shape=M.shape)
        return columns, R, M, R @ rows.y, 8 * EPS * (abs(R) @ np.abs(rows.y))


def _with_implied_floors(rows: Rows, is_left: Mask) -> _Step | None:
    """z ≥ r and z ≥ −r imply z ≥ 0, which is where such a slack rests."""
    slacks = _Slacks(rows, is_left)
    if not (slacks.is_slack & (slacks.uses == 2)).any():
        return None
    columns, means, M, y, rounding = slacks.means(scaled=True)
    new = np.flatnonzero((np.diff(M.indptr) == 0) & (y - rounding > slacks.low[columns]))
    if not len(new):
        return None
    every = np.arange(len(rows.y))
    R, like = (
        stack([_picking(every, len(every)), means[new]]),
        np.append(every, means.indices[means.indptr[new]]),
    )
    floors = rows.combined(R, like)
    floors.y[len(every) :][np.abs(y[new]) <= rounding[new]] = 0.0
    return _Step(floors, R, np.zeros(len(every)), columns[:0], lambda x: x[:0])


def _without_slacks(rows: Rows, is_left: Mask) -> _Step | None:
    s, count = _Slacks(rows, is_left), len(rows.y)
    # A linear cost is one more ceiling, at the edge of the highest floor.
    is_anchor = s.is_floor & rows.is_hard[s.row] & (s.edge == s.low[s.column]) & (s.cost[s.column] > 0)
    anchors = np.flatnonzero(is_anchor)[np.unique(s.column[is_anchor], return_index=True)[1]]
    costs, high = (
        s.count(s.is_ceiling) + (s.cost > 0),
        np.where(s.cost > 0, np.minimum(s.low, s.high), s.high),
    )
    is_slack = s.is_slack & (s.low <= high) & ((s.cost == 0) | (s.count(is_anchor) > 0))
    is_soft = s.count(~rows.is_hard[s.row] & ~s.is_floor & ~s.is_ceiling) > 0
    is_simple = (costs == 0) | (s.uses == 0) | ((s.uses == 1) & ((costs == 1) | ~is_soft))
    if (is_slack & ~is_simple & (s.uses == 2)).any():
        is_simple[_never_both(s, high)] = True
    is_slack &= is_simple
    # A row gives up one slack at a time.
    shared, chosen = s.shared[is_slack[s.column[s.shared]]], np.full(count, -1)
    np.maximum.at(chosen, s.row[shared], s.column[shared])
    is_slack[s.column[shared[chosen[s.row[shared]] != s.column[shared]]]] = False
    if not is_slack.any():
        return None

    shared, anchors = shared[is_slack[s.column[shared]]], anchors[is_slack[s.column[anchors]]]
    ceilings = np.flatnonzero(s.is_ceiling & is_slack[s.column])
    charges = np.append(ceilings, anchors)
    # Per unit of z.
    caps = np.append(rows.cap[s.row[ceilings]] * -s.slope[ceilings], s.cost[s.column[anchors]])
    diagonals = rows.diagonal[s.row[charges]] / s.slope[charges] ** 2
    pairs = (_picking(s.column[shared], s.width) @ _picking(s.column[charges], s.width).T).tocoo()
    own, other = shared[pairs.row], charges[pairs.col]
    own_caps, own_diagonals = (
        rows.cap[s.row[own]] * s.slope[own],
        rows.diagonal[s.row[own]] / s.slope[own] ** 2,
    )
    cap, diagonal = np.minimum(own_caps, caps[pairs.col]), own_diagonals + diagonals[pairs.col]

    kept, fixed = np.delete(np.arange(count), s.row[is_slack[s.column]]), np.zeros(count)
    fixed[s.row[anchors]] = s.cost[s.column[anchors]] / s.slope[anchors]
    new = _picking(s.row[own], count) - _picking(s.row[other], count, s.slope[own] / s.slope[other])
    R = stack([_picking(kept, count), new])
    reduced = rows.combined(
        R,
        np.append(kept, s.row[own]),
        fixed,
        cap=np.append(rows.cap[kept], cap / s.slope[own]),
        diagonal=np.append(rows.diagonal[kept], diagonal * s.slope[own] ** 2),
        cost_block=np.append(rows.cost_block[kept], rows.block[s.row[other]]),
    )
    columns, soft = np.flatnonzero(is_slack), ~rows.is_hard[s.row[own]]

    def values(x: Vector) -> Vector:
        wanted = (rows.y - rows.M @ x)[s.row] / s.slope
        # A row that may itself be exceeded at a cost shares the excess with its slack.
        excess = np.maximum(wanted[own] - s.edge[other], 0)
        with np.errstate(all="ignore"):
            beta = np.fmin(cap, excess / diagonal)
            taken = np.where(
                beta >= caps[pairs.col], excess - own_diagonals * beta, diagonals[pairs.col] * beta
            )
        wanted[own[soft]] = np.where(excess > 0, s.edge[other] + taken, wanted[own])[soft]
        z = np.maximum(s.highest(wanted, shared), s.low)
        return np.asarray(s.sign * np.where(z > -np.inf, z, np.minimum(high, 0)))[columns]

    return _Step(reduced, R, fixed, columns, values)


def _never_both(s: _Slacks, high: Vector) -> Index:
    """The slacks above two expressions of which only one can exceed ``high``, such as a tube's edges."""
    rows = s.rows
    is_bound = rows.is_hard[s.row] & (s.is_floor | s.is_ceiling)
    edges, is_lower = s.edge * s.sign[s.column], s.slope * s.sign[s.column] > 0
    lowest, highest = s.highest(edges, is_bound & is_lower), -s.highest(-edges, is_bound & ~is_lower)
    found = []
    for scaled in False, True:
        columns, _, M, y, rounding = s.means(scaled)
        M.data *= np.where(M.data > 0, lowest[M.indices], highest[M.indices])
        found.append(columns[y - M.sum(axis=1) <= high[columns] + rounding])
    return np.concatenate(found)
