"""Take the slack variables out of a formulation, which is the step from (6) to (14).

A slack that only has to lie above some expression p, at a cost g that does not fall, is best at max(p, its
resting place). So it leaves the row g(p₊) behind: a linear cost C becomes the bound β ≤ C, as in (11–12), and
a cost ½Cξ² becomes d = 1/C. A variable that an equality defines is replaced by its definition.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Index, Mask, Vector

from ..certificate.bounds import largest_asked
from ..form.standard import Sparse, stack
from .rows import Rows, without_rounding

#: A defined variable is replaced only if it occurs in at most this many rows, which keeps M sparse.
_FEW_ROWS = 32
#: Up to this many equalities are quickly substituted into each other.
_SHORT = 500
#: A coefficient whose terms are this many times its size has lost too many digits to be used again.
_WORN = 1e4
#: A pivot is stable if it is at least this share of the largest entry in its column (threshold pivoting).
_STABLE = 0.1


class _Step(NamedTuple):
    rows: Rows
    #: The multipliers before the step are Rᵀβ + fixed.
    R: Sparse
    fixed: Vector
    #: The variables that it removed, the earlier rows that give them, and their values if x is 0 there.
    columns: Index
    giving: Index
    values: Callable[[Vector], Vector]
    #: Equally good multipliers, for which those before the step keep within their bounds.
    netted: Callable[[Vector], Vector] = lambda beta: beta


class _Pairs(NamedTuple):
    """Slacks above two expressions of which only one can exceed ``rest``, such as a tube's edges."""

    columns: Index
    #: For each, the weights of its two rows, and of the bounds on other variables that limit this mean.
    means: Sparse
    bounds: Sparse


@dataclass(frozen=True, eq=False)
class Presolved:
    rows: Rows
    #: The variables that are left.
    columns: Index
    steps: list[_Step]
    #: The rows that were given.
    stated: Rows

    @classmethod
    def of(cls, rows: Rows, is_variable: Mask, has_functions: bool) -> Presolved:
        """Unrolling a long recurrence takes dozens of passes and fills M.

        That is worth it where SMO can then work on a kernel. Equalities of two terms fill nothing.
        """
        in_equalities = np.bincount(rows.M[rows.is_equality].indices, minlength=len(is_variable))
        is_long = rows.is_equality & (np.diff(rows.M.indptr) > 2)
        is_definable = (in_equalities <= 1) | (
            np.bincount(rows.M[is_long].indices, minlength=len(is_variable)) == 0
        )
        is_definable |= has_functions or rows.is_equality.sum() <= _SHORT
        steps: list[_Step] = []
        stated, is_left, count = rows, is_variable.copy(), -1
        while count < len(steps):
            count = len(steps)
            for reduction in _substituted, _with_implied_floors, _without_slacks:
                among = is_left & is_definable if reduction is _substituted else is_left
                if among.any() and (step := reduction(rows, among)):
                    steps.append(step)
                    rows, is_left[step.columns] = step.rows, False
        return cls(rows, np.flatnonzero(is_left), steps, stated)

    def completed(self, x: Vector) -> Vector:
        """With the best value for each variable that was removed."""
        x = x.copy()
        for step in self.steps:
            x[step.columns] = 0.0
        for step in reversed(self.steps):
            x[step.columns] = step.values(x)
        return x

    def term_sizes(self, sizes: Vector) -> Vector:
        """Given each entry's own size in x. One that was removed is as large as the terms that give it."""
        sizes, before = sizes.copy(), [self.stated, *(step.rows for step in self.steps)]
        for step, rows in reversed(list(zip(self.steps, before, strict=False))):
            M = rows.M[step.giving]
            sizes[step.columns] = np.maximum(sizes, largest_asked(M, abs(M) @ sizes))[step.columns]
        return sizes

    @property
    def definitions(self) -> Index:
        """The stated equalities that were used to remove a variable."""
        is_left = np.bincount(self.rows.origin, minlength=len(self.stated.y)) > 0
        return np.flatnonzero(self.stated.is_equality & ~is_left)

    def multipliers(self, beta: Vector, *, with_costs: bool) -> tuple[Vector, Vector]:
        """The multipliers of the rows that were given, and the sizes of the terms of which they are sums.

        Those that show infeasibility have no costs to pay.
        """
        sizes = np.abs(beta)
        for step in reversed(self.steps):
            fixed, beta = with_costs * step.fixed, step.netted(beta)
            sizes = abs(step.R).T @ np.maximum(sizes, np.abs(beta)) + np.abs(fixed)
            beta = step.R.T @ beta + fixed
        return beta, sizes


def _picking(rows: Index, count: int, factors: Any = 1.0) -> Sparse:
    return sparse.csr_array(
        (factors * np.ones(len(rows)), (np.arange(len(rows)), rows)), shape=(len(rows), count)
    )


def _pivots(rows: Rows, M: sparse.coo_array, is_left: Mask) -> Index:
    """Entries of M by which equalities define variables. None of those occurs in another such definition.

    Subtracting one equality from another is Gaussian elimination, whose rounding can turn a redundant row
    into a real one. So in a small system, a variable must occur in one equality only.
    """
    width, in_equality, sizes = len(is_left), rows.is_equality[M.row], np.abs(M.data)
    uses, equalities = np.bincount(M.col, minlength=width), np.bincount(M.col[in_equality], minlength=width)
    is_possible, is_single = in_equality & (is_left & (uses <= _FEW_ROWS))[M.col], equalities[M.col] == 1
    worn = (rows.M_terms > _WORN * abs(rows.M)).tocoo()
    is_possible &= ~(np.isin(M.row, worn.row) | np.isin(M.col, worn.col))
    largest = np.zeros(width)
    np.maximum.at(largest, M.col, sizes * (in_equality | is_single))
    is_stable = is_possible & (sizes >= _STABLE * largest[M.col])

    def best(among: Mask) -> Index:
        entries = np.flatnonzero(among)
        lengths, columns = np.diff(rows.M.indptr)[M.row[entries]], M.col[entries]
        has_cost = rows.c[columns] != 0  # Its cost would pass to the others, as terms that cancel.
        entries = entries[
            np.lexsort((-sizes[entries], lengths, has_cost, uses[columns], equalities[columns]))
        ]
        for owners in M.row, M.col:
            entries = entries[np.sort(np.unique(owners[entries], return_index=True)[1])]
        return entries

    def apart(among: Index) -> Index:
        in_definitions = np.bincount(rows.M[M.row[among]].indices, minlength=width)
        return np.asarray(among[in_definitions[M.col[among]] == 1])

    if rows.is_equality.sum() <= _FEW_ROWS:
        return best(is_stable & is_single)
    # In a recurrence only the end is apart from the others. Half of them, at random, leave gaps all along.
    stable = best(is_stable)
    half = stable[np.random.default_rng(0).random(len(stable)) < 0.5]
    return max(apart(stable), apart(half), best(is_possible & is_single), key=len)


def _substituted(rows: Rows, is_left: Mask) -> _Step | None:
    """Variables are replaced by the equalities that define them."""
    if not rows.is_equality.any():
        return None
    M, count = rows.M.tocoo(), len(rows.y)
    if not len(entries := _pivots(rows, M, is_left)):
        return None
    defining, columns, pivots = M.row[entries], M.col[entries], M.data[entries]
    kept, fixed = np.delete(np.arange(count), defining), np.zeros(count)
    fixed[defining] = rows.c[columns] / pivots
    inverses, uses = _picking(defining, count, 1 / pivots), rows.M[kept][:, columns]
    R = _picking(kept, count) - uses @ inverses
    wear = sparse.diags_array(rows.M_terms[defining, columns] / np.abs(pivots))
    reduced = rows.combined(
        R, kept, fixed, (rows.M_terms[kept][:, columns] + abs(uses) @ wear) @ abs(inverses)
    )
    return _Step(reduced, R, fixed, columns, defining, lambda x: (rows.y - rows.M @ x)[defining] / pivots)


class _Slacks:
    """Each variable as a possible slack z = ±x, which its shared rows push up.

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
        is_hard = rows.is_hard[self.row]
        #: The floor from which a linear cost counts, and the most that z can be at no cost.
        self.is_anchor = (
            self.is_floor & is_hard & (self.edge == self.low[self.column]) & (self.cost[self.column] > 0)
        )
        self.rest = np.where(self.cost > 0, np.minimum(self.low, self.high), self.high)
        self.has_soft_row = self.count(is_shared & ~is_hard) > 0
        self.is_slack = is_left & np.isin(rising / np.maximum(self.uses, 1), (0, 1)) & (self.cost >= 0)
        self.is_slack &= self.count(rows.is_equality[self.row]) == 0

    def count(self, chosen: Mask) -> Index:
        return np.bincount(self.column[chosen], minlength=self.width)

    def highest(self, values: Any, chosen: Mask | Index) -> Vector:
        """The highest value among each variable's chosen entries."""
        highest = np.full(self.width, -np.inf)
        np.maximum.at(highest, self.column[chosen], values[chosen])
        return highest

    def means(self, scaled: bool) -> tuple[Index, Sparse, Sparse, Vector, Vector]:
        """For each slack with two hard shared rows z ≥ p and z ≥ q, a mean of p and q as (y − Mx).

        Returns the slacks, the rows' weights, M, y and its rounding. The mean is ``scaled`` so that p and q
        cancel if one is a negative multiple of the other.
        """
        rows, has_two = self.rows, self.is_slack & (self.uses == 2) & ~self.has_soft_row
        entries = self.shared[has_two[self.column[self.shared]]]
        pairs = entries[np.argsort(self.column[entries], kind="stable")].reshape(-1, 2)
        columns, slopes = self.column[pairs[:, 0]], self.slope[pairs]
        others = rows.M @ sparse.diags_array(1.0 - np.isin(np.arange(self.width), columns))
        sizes = abs(others).sum(axis=1)[self.row[pairs]] / slopes if scaled else np.ones(pairs.shape)
        sizes = np.where(sizes.all(axis=1, keepdims=True), sizes, 1.0)
        weights = sizes[:, ::-1] / sizes.sum(axis=1, keepdims=True) / slopes
        R = sum(_picking(self.row[pairs[:, k]], len(rows.y), weights[:, k]) for k in (0, 1))
        M = without_rounding(R @ rows.M, abs(R) @ rows.M_terms).tocoo()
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
    return _Step(rows.combined(R, like), R, np.zeros(len(every)), columns[:0], every[:0], lambda x: x[:0])


def _without_slacks(rows: Rows, is_left: Mask) -> _Step | None:
    s = _Slacks(rows, is_left)
    is_chosen, pairs = _chosen(s)
    if not is_chosen.any():
        return None
    elimination = _Elimination(s, is_chosen, pairs)
    columns, giving = np.flatnonzero(is_chosen), s.row[elimination.shared]
    return _Step(*elimination.reduced(), columns, giving, elimination.values, elimination.netted)


def _chosen(s: _Slacks) -> tuple[Mask, list[_Pairs]]:
    """The variables that are slacks and can be taken out together, and the ``_Pairs`` among them."""
    costs = s.count(s.is_ceiling) + (s.cost > 0)
    rests = (s.low <= s.rest) & ((s.cost == 0) | (s.count(s.is_anchor) > 0))
    is_simple = (costs == 0) | (s.uses == 0) | ((s.uses == 1) & ((costs == 1) | ~s.has_soft_row))
    pairs = list(_never_both(s)) if (s.is_slack & rests & ~is_simple & (s.uses == 2)).any() else []
    for each in pairs:
        is_simple[each.columns] = True
    is_chosen = s.is_slack & rests & is_simple
    # A row gives up one slack at a time.
    shared, winners = s.shared[is_chosen[s.column[s.shared]]], np.full(len(s.rows.y), -1)
    # So it would take a round for each of the many squared variables that a sum may have.
    is_crowded = np.bincount(s.row[shared], minlength=len(winners))[s.row[shared]] > _FEW_ROWS
    is_squared = s.count(s.is_floor & (s.rows.diagonal[s.row] > 0))[s.column[shared]] > 0
    is_chosen[s.column[shared[is_crowded & is_squared]]] = False
    shared = shared[is_chosen[s.column[shared]]]
    np.maximum.at(winners, s.row[shared], s.column[shared])
    is_chosen[s.column[shared[winners[s.row[shared]] != s.column[shared]]]] = False
    return np.asarray(is_chosen), pairs


class _Elimination:
    """A shared row z ≥ p and a ceiling that charges for z − edge make one row that charges for p − edge.

    A linear cost is one more ceiling, at the anchor's edge. Caps and diagonals here are per unit of z.
    """

    def __init__(self, s: _Slacks, is_chosen: Mask, exclusive: list[_Pairs]) -> None:
        self.s, self.is_chosen, self.exclusive, rows = s, is_chosen, exclusive, s.rows
        self.kept = np.delete(np.arange(len(rows.y)), s.row[is_chosen[s.column]])
        self.shared = s.shared[is_chosen[s.column[s.shared]]]
        anchors = np.flatnonzero(s.is_anchor & is_chosen[s.column])
        self.anchors = anchors[np.unique(s.column[anchors], return_index=True)[1]]
        charges = np.append(np.flatnonzero(s.is_ceiling & is_chosen[s.column]), self.anchors)
        pairs = (_picking(s.column[self.shared], s.width) @ _picking(s.column[charges], s.width).T).tocoo()
        #: For each new row, the entries of z in its shared row and in its ceiling.
        self.own, self.other = self.shared[pairs.row], charges[pairs.col]
        caps = np.where(s.is_anchor, s.cost[s.column], rows.cap[s.row] * np.abs(s.slope))
        self.caps, self.diagonals = caps, rows.diagonal[s.row] / s.slope**2
        self.cap = np.minimum(caps[self.own], caps[self.other])
        self.diagonal = self.diagonals[self.own] + self.diagonals[self.other]

    def reduced(self) -> tuple[Rows, Sparse, Vector]:
        s, rows, own, other = self.s, self.s.rows, self.own, self.other
        count = len(rows.y)
        kept, fixed = self.kept, np.zeros(count)
        fixed[s.row[self.anchors]] = s.cost[s.column[self.anchors]] / s.slope[self.anchors]
        new = _picking(s.row[own], count) - _picking(s.row[other], count, s.slope[own] / s.slope[other])
        R = stack([_picking(kept, count), new])
        changes = {
            "cap": np.append(rows.cap[kept], self.cap / s.slope[own]),
            "diagonal": np.append(rows.diagonal[kept], self.diagonal * s.slope[own] ** 2),
            "cost_block": np.append(rows.cost_block[kept], rows.block[s.row[other]]),
        }
        return rows.combined(R, np.append(kept, s.row[own]), fixed, **changes), R, fixed

    def values(self, x: Vector) -> Vector:
        """Each slack is the highest of what its rows ask for, and of its floors."""
        s, own, other = self.s, self.own, self.other
        wanted = (s.rows.y - s.rows.M @ x)[s.row] / s.slope
        # A row that may itself be exceeded at a cost shares the excess with its slack.
        excess, is_soft = np.maximum(wanted[own] - s.edge[other], 0), ~s.rows.is_hard[s.row[own]]
        with np.errstate(all="ignore"):
            beta = np.fmin(self.cap, excess / self.diagonal)
            left_over = excess - self.diagonals[own] * beta
            taken = np.where(beta >= self.caps[other], left_over, self.diagonals[other] * beta)
        wanted[own[is_soft]] = np.where(excess > 0, s.edge[other] + taken, wanted[own])[is_soft]
        z = np.maximum(s.highest(wanted, self.shared), s.low)
        return np.asarray(s.sign * np.where(z > -np.inf, z, np.minimum(s.rest, 0)))[self.is_chosen]

    def netted(self, beta: Vector) -> Vector:
        """Where a tube has no width, both of its new rows may pull, and together harder than its slack can.

        What they share only widens the tube, and so passes to the bound on that width.
        """
        kept, new, rows = *np.split(beta.copy(), [len(self.kept)]), self.s.row[self.own]
        for _, means, bounds in self.exclusive:
            pulls = np.bincount(rows, new, means.shape[1])
            shared = (pulls[means.indices] / means.data).reshape(-1, 2).min(axis=1, initial=np.inf)
            new *= 1 - (means.T @ shared)[rows] / np.where(pulls > 0, pulls, 1.0)[rows]
            kept += (bounds.T @ shared)[self.kept]
        return np.append(kept, new)


def _never_both(s: _Slacks) -> Iterator[_Pairs]:
    """By each kind of mean in turn, while some are left."""
    rows = s.rows
    is_bound = rows.is_hard[s.row] & (s.is_floor | s.is_ceiling)
    edges, entries = s.edge * s.sign[s.column], s.slope * s.sign[s.column]
    # Each variable's lower and upper bound, and its entry in the row that sets it.
    limits, setting = np.zeros((2, s.width)), np.zeros((2, s.width), dtype=np.intp)
    for side, sign in enumerate((1, -1)):
        limits[side] = sign * s.highest(sign * edges, is_own := is_bound & (sign * entries > 0))
        tightest = np.flatnonzero(is_own & (edges == limits[side, s.column]))
        setting[side, s.column[tightest]] = tightest
    for scaled in False, True:
        columns, means, M, y, rounding = s.means(scaled)
        at = (M.data < 0).astype(np.intp), M.indices
        least = sparse.csr_array((M.data * limits[at], M.indices, M.indptr), M.shape).sum(axis=1)
        bounds = sparse.csr_array((M.data / entries[setting[at]], s.row[setting[at]], M.indptr), means.shape)
        found = np.flatnonzero(y - least <= s.rest[columns] + rounding)
        yield _Pairs(columns[found], means[found], bounds[found])
        if len(found) == len(columns):
            return
