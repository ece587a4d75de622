"""The natural size of each row and variable of a standard form, by which the solvers scale it.

A formulation may mix values, slopes and prices, each in its own units. A variable's size is how far it would
typically have to move to meet the targets of its rows. Medians keep a few far-out targets from setting it.
No verdict depends on these sizes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Index, Mask, Vector
from qpsvr._numerics.quantiles import median, upper_decile

from ..kernels.derivatives import Functionals
from .balance import least_squares
from .standard import MOST_LAYERS, Part, Sparse, StandardForm

#: The range of some targets, in median deviations.
_RANGE = 4
#: A few hundred roundings, which is about what a solver can reach.
_ROUNDING = 1e-13
#: The sweeps of Ruiz's iteration.
_SWEEPS = 10
#: A term that is this small beside the rest of its row has too few digits left for a solver.
_LOST = 1e-10
#: A constant below this share of what the others ask may stand for 0.
_TINY = 1e-5
#: u has taken up the targets if it leaves less than this share of their size.
_ABSORBED = 2e-3
#: An origin must bring more than this share of a variable's rows nearer to their targets.
_MOST_ROWS = 0.6
#: Medians are taken of at most this many entries, and origins are found for at most this many variables.
_MOST_ENTRIES, _MOST_ORIGINS = 200_000, 500


@dataclass(frozen=True, eq=False)
class Sizes:
    #: The u that takes the offsets out of the targets.
    origin: Vector
    #: How far the values of each ``Part`` may be expected to range, each variable, and each residual.
    functions: Vector
    variables: Vector
    rows: Vector

    @classmethod
    def of(cls, form: StandardForm, is_literal: bool = False) -> Sizes:
        """The first guess, or the literal one, in which every constant counts and nothing is equilibrated."""
        if form.is_plain:
            scale, u = form.scale, np.ones(len(form.c))
            return cls(
                scale.centre * u,
                np.array([scale.length]),
                scale.length * u,
                np.full(form.n_rows, scale.length),
            )
        sizes = cls._around(form, _intercepts(form), is_literal)
        if not (form.functions or is_literal) and (_is_like_an_lp(form) or sizes._are_at_odds(form)):
            equilibrated = cls._equilibrated(form)
            # If these are no better, the cause is a tiny coefficient, and not a limit.
            if not equilibrated._are_at_odds(form):
                return equilibrated
        origin = _least_squares(form, sizes)
        return sizes if origin is None else cls._around(form, origin, is_literal)

    @classmethod
    def _equilibrated(cls, form: StandardForm) -> Sizes:
        """By Ruiz's iteration, which makes the largest term of each row and of each variable alike."""
        M = abs(form.B).tocoo()
        is_shared = np.diff(form.B.indptr)[M.row] > 1  # A bound says nothing of the other variables' units.
        units = np.ones(M.shape[1])
        for _ in range(_SWEEPS):
            terms = M.data * units[M.col]
            rows = _largest(terms, M.row, form.n_rows)
            units = units / np.sqrt(_largest(is_shared * terms / rows[M.row], M.col, len(units)))
        rows = _largest(M.data * units[M.col], M.row, form.n_rows)
        distances, room = _without_tiny(form, abs(form.B), *_distances(form, 0 * units)) / rows
        size = max(distances.max(), median(room[room > 0])) if room.any() else 1.0
        return cls(0 * units, np.zeros(0), size * units, size * rows)

    @classmethod
    def _around(cls, form: StandardForm, origin: Vector, is_literal: bool) -> Sizes:
        parts, count = form.parts, len(form.parts)
        M = abs(sparse.hstack([*(reach(part, part.A) for part in parts), form.B], format="csr"))
        lengths = _distances(form, origin)
        distances, room = lengths if is_literal else _without_tiny(form, M, *lengths)
        units = _from_targets(form, M, distances) if distances.any() else _without_targets(form, M, room)
        units, rows = spread_sizes(M, units, count)
        if (limits := _affordable(form, units[count:], rows)) is not None:
            units, rows = spread_sizes(M, np.append(units[:count], limits), count)
        return cls(origin, units[:count], units[count:], rows)

    def _are_at_odds(self, form: StandardForm) -> bool:
        """Whether a variable would be lost in the rounding of a constraint, or most limits be out of sight.

        A computed limit is often 1e-16 where it should be 0, and then says nothing of a size.
        """
        entries, is_hard = abs(form.B).tocoo(), form.dual.hard_rows
        is_lost = entries.data * self.variables[entries.col] < _LOST * self.rows[entries.row]
        limits = (np.abs(form.y) / self.rows)[is_hard & (form.y != 0)]
        return bool(
            len(limits) and ((is_lost & is_hard[entries.row]).any() or _LOST * upper_decile(limits) > 1)
        )

    def cheapest_move(self, form: StandardForm) -> float:
        """The least that it typically costs to move a function, a variable or a residual by its size."""
        costs = [
            p.weight * (unit / value_size(p)) ** 2 for p, unit in zip(form.parts, self.functions, strict=True)
        ]
        costs += [
            median(each[each > 0])
            for each in (form.dual.costs(self.rows), np.abs(form.c) * self.variables)
            if each.any()
        ]
        return float(min(costs, default=np.inf))


def _is_like_an_lp(form: StandardForm) -> bool:
    """Whether the constraints shape the answer, and not a fit. The variables then meet them together."""
    binding, has_data = form.binding_rows, form.y[~form.dual.hard_rows].any()
    is_priced = form.c.any() and 2 * len(binding) > form.n_rows
    return bool((is_priced or not has_data) and form.dual.violations(form.y)[binding].any())


def _largest(values: Vector, owners: Index, count: int) -> Vector:
    """The largest value of each owner, or 1 if that is 0."""
    largest = np.zeros(count)
    np.maximum.at(largest, owners, values)
    return np.where(largest > 0, largest, 1.0)


def value_size(part: Part) -> float:
    """The typical ‖φ(x)‖."""
    points = part.points
    sizes = part.tested.semidefinite.sizes
    if isinstance(points, Functionals):
        sizes = np.sqrt(np.abs(part.stated_kernel.diagonal(points.points)))
    return median(sizes) or float(sizes.max()) or 1.0


def reach(part: Part, A: Sparse) -> Sparse:
    """One column: how far each row can move when the function's values move by 1."""
    ratios = np.ones(A.shape[1])
    if isinstance(part.points, Functionals):
        ratios = np.where(part.points.is_value, 1.0, part.tested.semidefinite.sizes / value_size(part))
    return sparse.csr_array((abs(A) @ ratios)[:, None])


def spread_sizes(M: Sparse, units: Vector, functions: int) -> tuple[Vector, Vector]:
    """The sizes of the columns and the rows of M ≥ 0, given some of the columns' and NaN for the others.

    The first columns are functions, which alone size the rows in which they occur.
    """
    entries = M.tocoo()

    def of_rows(units: Vector) -> Vector:
        known, is_function = np.nan_to_num(units), np.arange(len(units)) < functions
        first = M @ (known * is_function)
        rest = np.zeros(len(first))
        np.maximum.at(rest, entries.row, entries.data * known[entries.col])
        return np.where(first > 0, first, rest)

    rows = of_rows(units)
    typical = median(units[units > 0]) if (units > 0).any() else 1.0
    for layer in range(MOST_LAYERS + 1):
        if not np.isnan(units).any():
            break
        chosen = np.isnan(units[entries.col]) & (rows[entries.row] * entries.data > 0)
        found = _quantiles(rows[entries.row[chosen]] / entries.data[chosen], entries, chosen, len(units), 0.5)
        # Along a recurrence, the sizes would grow with every step.
        units = np.where(
            np.isnan(units), typical if layer == MOST_LAYERS else found if chosen.any() else 1.0, units
        )
        rows = np.where(rows > 0, rows, of_rows(units))
    return units, np.where(rows > 0, rows, 1.0)


def _distances(form: StandardForm, origin: Vector) -> tuple[Vector, Vector]:
    """How far each row is from its target, and how much room it has if it is met already.

    A limit that is met may be any distance away, so it is not a target.
    """
    dual, centred = form.dual, form.y - form.B @ origin
    rounding = _ROUNDING * (np.abs(form.y) + abs(form.B) @ np.abs(origin))
    beyond = np.abs(centred) - dual.epsilon
    # A soft row with no target is a penalty.
    has_target = dual.hard_rows | (form.y != 0)
    is_unmet = (np.where(centred > 0, dual.upper, dual.lower) != 0) & (beyond > rounding) & has_target
    distances = np.where(is_unmet, np.where(dual.hard_rows, beyond, np.abs(centred)), 0.0)
    return distances, np.where(np.abs(beyond) > rounding, np.abs(beyond), 0.0)


def _without_tiny(form: StandardForm, M: Sparse, distances: Vector, room: Vector) -> tuple[Vector, Vector]:
    """Without the constants that stand for 0: a floor such as x ≥ 1e-9, or a computed limit of 1e-16.

    They are tiny beside what the other targets or the linear terms ask. Until the problem is solved, a real
    target beside an idle limit looks the same. So the size that is nearer to 1 is tried first.
    """
    largest = _largest(M.data, M.tocoo().row, form.n_rows)
    moves, spare = distances / largest, room / largest
    has_function = np.diff(M[:, : len(form.parts)].indptr) > 0
    size = moves.max(initial=0)
    if 0 < size < 1 and form.has_linear_terms:
        pulled = _without_targets(form, M, room * (spare > size**0.5))
        size = max(size, median(pulled[pulled > 0])) if (pulled > 0).any() else size
    limits = ~has_function * min(_TINY * size, 1 / size) if size else 0.0
    return distances * (moves >= limits), room * (spare >= limits)


def _from_targets(form: StandardForm, M: Sparse, distances: Vector) -> Vector:
    """Each column's size, or NaN. It must meet every hard target, but only the typical soft one."""
    entries, is_binding = M.tocoo(), np.zeros(form.n_rows, dtype=bool)
    is_binding[form.binding_rows] = True
    chosen = np.flatnonzero(distances[entries.row] * entries.data)
    if len(chosen) > _MOST_ENTRIES:
        chosen = np.random.default_rng(0).choice(chosen, _MOST_ENTRIES)

    def moves(among: Index, level: float) -> Vector:
        return _quantiles(
            distances[entries.row[among]] / entries.data[among], entries, among, M.shape[1], level
        )

    hard, soft = chosen[is_binding[entries.row[chosen]]], chosen[~is_binding[entries.row[chosen]]]
    units = _RANGE * moves(soft, 0.5)
    for place, (part, least, most) in enumerate(
        zip(form.parts, _RANGE * moves(soft, 0.1), _RANGE * moves(soft, 0.9), strict=False)
    ):
        # Most targets may be tiny, or be missing-value codes. What the multipliers can do shows which count.
        pulls = _bounds(form) * M[:, [place]].toarray().ravel() * (value_size(part) ** 2 / part.weight)
        if np.isfinite(pulls).all() and pulls.any() and not form.has_linear_terms:
            units[place] = np.clip(units[place], min(median(pulls[pulls > 0]), most), max(pulls.sum(), least))
    return np.fmax(units, moves(hard, 1.0))


def _bounds(form: StandardForm) -> Vector:
    """The largest |β| of each soft row. It is NaN for a square, which has none."""
    bounds = np.where(form.dual.hard_rows, 0.0, form.dual.bounds)
    return np.where(np.isfinite(bounds), bounds, np.nan)


def _without_targets(form: StandardForm, M: Sparse, room: Vector) -> Vector:
    """Only linear terms then move anything: as far as they pull against a square, or to the nearest limit."""
    entries, count = M.tocoo(), len(form.parts)
    chosen = np.flatnonzero(room[entries.row] * entries.data)
    units = _quantiles(room[entries.row[chosen]] / entries.data[chosen], entries, chosen, M.shape[1], 0.0)
    stiffness = np.divide(1, form.dual.diagonal, out=np.zeros(form.n_rows), where=form.dual.diagonal > 0)
    if (curvature := stiffness @ form.B.power(2)) @ np.abs(form.c):
        with np.errstate(divide="ignore", invalid="ignore"):
            gain = np.nan_to_num(form.c**2 / curvature, posinf=0).max()
            units[count:] = np.fmin(units[count:], np.where(curvature > 0, np.sqrt(gain / curvature), np.nan))
    largest = abs(form.B).max(axis=0).toarray().ravel() if form.B.nnz else np.zeros(len(form.c))
    on_rows = float(np.divide(np.abs(form.c), largest, out=np.zeros(len(largest)), where=largest > 0).sum())
    pulls = [(np.abs(p.c).sum() + on_rows) * value_size(p) ** 2 / p.weight for p in form.parts]
    if not any(pulls):
        return units
    return np.append(np.fmin(units[:count], np.where(pulls, pulls, np.nan)), np.full(len(form.c), np.nan))


def _affordable(form: StandardForm, units: Vector, lengths: Vector) -> Vector | None:
    """The variables' sizes, none beyond where its own penalty would outweigh all the other rows.

    A variable with tiny coefficients would have to move far to meet its targets, but a penalty holds it back.
    """
    rows, columns = form.penalties
    costs, dual = form.dual.costs(lengths), form.dual.take(rows)
    others = np.delete(costs, rows)
    if not len(rows) or not costs[rows].all():
        return None
    total = len(others) * median(others[others > 0]) if others.any() else form.n_rows * costs[rows].min()
    reach = dual.epsilon + np.sqrt(2 * dual.diagonal * total) + total / np.minimum(dual.upper, -dual.lower)
    limits = units.copy()
    np.minimum.at(limits, columns, (reach + np.abs(form.y[rows])) / np.abs(form.B[rows].sum(axis=1)))
    return limits if (limits < units).any() else None


def _intercepts(form: StandardForm) -> Vector:
    """Each unpenalised variable that acts as an intercept of some rows takes the median of their targets."""
    B, left, origin = form.B.tocsc(), form.y.copy(), np.zeros(len(form.c))
    counts, is_soft = np.diff(B.indptr), ~form.dual.hard_rows
    counts[form.penalties[1]] = 0
    for column in np.argsort(-counts, kind="stable")[: min(int((counts > 1).sum()), _MOST_ORIGINS)]:
        span = slice(B.indptr[column], B.indptr[column + 1])
        rows, entries = B.indices[span], B.data[span]
        counted: Mask = (is_soft[rows] if is_soft[rows].any() else True) & (form.y[rows] != 0)
        if not counted.any() or np.ptp(np.abs(entries[counted])) > 4 * EPS * abs(entries[counted][0]):
            continue
        wanted = left[rows[counted]] / entries[counted]
        # A tube's half-width has such entries too, but what it takes from one edge it adds to the other.
        if np.mean(np.abs(wanted - median(wanted)) < np.abs(wanted)) > _MOST_ROWS:
            is_rounding = abs(median(wanted)) <= _ROUNDING * median(
                np.abs(form.y[rows[counted]] / entries[counted])
            )
            origin[column] = 0.0 if is_rounding else median(wanted)
            left[rows] -= origin[column] * entries
    return origin


def _least_squares(form: StandardForm, sizes: Sizes) -> Vector | None:
    """A better origin, if a trend or other unpenalised variables take up nearly all of the targets."""
    columns, has_target = np.delete(np.arange(len(form.c)), form.penalties[1]), form.y != 0
    if not (len(columns) and has_target.any()):
        return None
    B, is_soft = form.B[:, columns], ~form.dual.hard_rows
    # An exact fit shows no size at all. The constraints may then keep it from being exact.
    for counted in [is_soft] * bool((is_soft & has_target).any()) + [np.ones_like(is_soft)]:
        origin = sizes.origin.copy()
        origin[columns] += least_squares(B, form.y - form.B @ origin, counted / sizes.rows**2)
        left = upper_decile((np.abs(form.y - form.B @ origin) / sizes.rows)[counted & has_target])
        if left > 10 * _ROUNDING:
            return origin if left < _ABSORBED else None
    return None


def _quantiles(values: Vector, entries: Any, chosen: Index | Mask, count: int, level: float) -> Vector:
    """For each column, a quantile of the values at its chosen entries, or NaN. Tiny entries are left out."""
    columns, sizes = entries.col[chosen], entries.data[chosen]
    totals, counts = np.bincount(columns, sizes, count), np.bincount(columns, minlength=count)
    kept = sizes * counts[columns] > 1e-3 * totals[columns]
    values, counts = values[kept], np.bincount(columns[kept], minlength=count)
    places = np.cumsum(counts) - counts + (level * (counts - 1)).astype(np.intp)
    return np.where(counts > 0, np.append(values[np.lexsort((values, columns[kept]))], 0.0)[places], np.nan)
