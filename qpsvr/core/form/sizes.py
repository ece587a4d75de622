"""The natural size of each row and variable of a standard form, by which errors are judged and solvers scale.

A formulation may mix values, slopes and prices, each in its own units. A variable's size is how far it would
typically have to move to meet the targets of its rows. Medians keep a few far-out targets from setting it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import EPS, Index, Mask, Vector

from ..kernels.derivatives import Functionals
from ..scales import FAR, median, upper_decile
from .balance import normal_equations
from .standard import Part, Sparse, StandardForm

#: The range of some targets, in median deviations.
_RANGE = 4
#: A few hundred roundings, which is about what a solver can reach.
_ROUNDING = 1e-13
#: u has taken up the targets if it leaves less than this share of their size. The second share is a floor,
#: since it may leave nothing.
_ABSORBED, _LEAST_GROWTH = 2e-3, 1e-5
#: An origin must bring more than this share of a variable's rows nearer to their targets.
_MOST_ROWS = 0.6
#: Medians are taken of at most so many entries, and origins are found for at most so many variables.
_MOST_ENTRIES, _MOST_ORIGINS = 200_000, 500


@dataclass(frozen=True, eq=False)
class Sizes:
    #: The u that takes the offsets out of the targets.
    origin: Vector
    #: How far the values of each ``Part`` may be expected to range, each variable, and each residual.
    functions: Vector
    variables: Vector
    rows: Vector
    #: Whether any target shows what is large. Otherwise only the ratios of the sizes mean anything.
    has_targets: bool
    #: The least that it typically costs to move a function, a variable or a residual by its size.
    objective: float

    @classmethod
    def of(cls, form: StandardForm) -> Sizes:
        sizes = cls._around(form, _intercepts(form))
        origin = _least_squares(form, sizes)
        return sizes if origin is None else cls._around(form, origin)

    @classmethod
    def _around(cls, form: StandardForm, origin: Vector) -> Sizes:
        dual, parts = form.dual, form.parts
        M = abs(sparse.hstack([*(reach(part, part.A) for part in parts), form.B], format="csr"))
        centred = form.y - form.B @ origin
        is_rounding = np.abs(centred) <= _ROUNDING * (np.abs(form.y) + abs(form.B) @ np.abs(origin))
        centred[is_rounding | (form.y == 0)] = 0.0
        # A constraint that holds already may be any distance away.
        distances = np.where(dual.hard_rows, dual.violations(centred), np.abs(centred))
        distances[distances <= _ROUNDING * dual.epsilon] = 0.0
        if not distances.any():
            distances = np.abs(np.where(centred.any(), centred, form.y))
        entries = M.tocoo()
        chosen = np.flatnonzero(distances[entries.row] * entries.data)
        if len(chosen) > _MOST_ENTRIES:
            chosen = np.random.default_rng(0).choice(chosen, _MOST_ENTRIES)
        moves = distances[entries.row[chosen]] / entries.data[chosen]
        units, rows = spread_sizes(M, _RANGE * _medians(moves, entries, chosen, M.shape[1]), len(parts))
        if (limits := _affordable(form, units[len(parts) :], rows)) is not None:
            units, rows = spread_sizes(M, np.append(units[: len(parts)], limits), len(parts))
        functions, variables = units[: len(parts)], units[len(parts) :]
        soft = ~dual.hard_rows & (dual.upper > dual.lower)
        costs = [
            part.weight * (unit / value_size(part)) ** 2 for part, unit in zip(parts, functions, strict=True)
        ]
        costs += [
            median(each[each > 0])
            for each in (_cost_at(form, rows) * soft, np.abs(form.c) * variables)
            if each.any()
        ]
        return cls(origin, functions, variables, rows, bool(distances.any()), min(costs, default=np.inf))

    def growth(self, form: StandardForm, u: Vector, r: Vector) -> float:
        """By what factor an answer shows the sizes to be wrong, or else 1.

        They are too small if it typically moves a row further. They are too large if u alone takes up nearly
        all of the targets.
        """
        has_digits = np.abs(form.y) * EPS <= self.rows
        moved = has_digits * np.abs(form.y - form.B @ self.origin - r) / self.rows
        if not (self.has_targets and form.y.any()):
            return max(float(moved.max(initial=0)), _LEAST_GROWTH)
        left = upper_decile((np.abs(form.y - form.B @ u) / self.rows)[form.y != 0])
        return max(upper_decile(moved), 1.0) if left > _ABSORBED else max(left / _ABSORBED, _LEAST_GROWTH)

    def negligible(self, form: StandardForm) -> float:
        """The objective that comes of an error in each row and unknown that is near its rounding."""
        error = _ROUNDING * (self.rows + np.minimum(np.abs(form.y), abs(form.B) @ np.abs(self.origin)))
        norms = (
            p.weight * (_ROUNDING * size / value_size(p)) ** 2
            for p, size in zip(form.parts, self.functions, strict=True)
        )
        return float(_cost_at(form, error).sum() + sum(norms) + _ROUNDING * np.abs(form.c) @ self.variables)

    def costs(self, form: StandardForm, times: float) -> Vector:
        """Each row's loss at so many times its size outside its tube."""
        return _cost_at(form, times * self.rows)

    def counted_losses(self, form: StandardForm, u: Vector, r: Vector) -> float:
        """Σℓ(r), in which no far-out target or very heavy row counts for much more than the others."""
        losses = form.dual.losses(r)
        far = self.costs(form, FAR * max(self.growth(form, u, r), 1))
        if not far.any():
            return 0.0
        return float(np.minimum(losses, np.minimum(far, 1e4 * median(far[far > 0]))).sum())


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
    while np.isnan(units).any():
        chosen = np.isnan(units[entries.col]) & (rows[entries.row] * entries.data > 0)
        found = _medians(rows[entries.row[chosen]] / entries.data[chosen], entries, chosen, len(units))
        units = np.where(np.isnan(units), found if chosen.any() else 1.0, units)
        rows = np.where(rows > 0, rows, of_rows(units))
    return units, np.where(rows > 0, rows, 1.0)


def _cost_at(form: StandardForm, distances: Vector) -> Vector:
    """Each row's loss that far outside its tube, on the worse side."""
    r = form.dual.epsilon + distances
    return np.maximum(form.dual.losses(r), form.dual.losses(-r))


def _affordable(form: StandardForm, units: Vector, lengths: Vector) -> Vector | None:
    """The variables' sizes, none beyond where its own penalty would outweigh all the other rows.

    A variable with tiny coefficients would have to move far to meet its targets, but a penalty holds it back.
    """
    rows, columns = form.penalties
    costs, dual = _cost_at(form, lengths), form.dual.take(rows)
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
            origin[column] = median(wanted)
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
        weights, origin = counted / sizes.rows**2, sizes.origin.copy()
        solve = normal_equations(B, weights)
        for _ in range(3):  # The later steps mend the rounding of the first.
            origin[columns] += solve(B.T @ (weights * (form.y - form.B @ origin)))
        left = upper_decile((np.abs(form.y - form.B @ origin) / sizes.rows)[counted & has_target])
        if left > 10 * _ROUNDING:
            return origin if left < _ABSORBED else None
    return None


def _medians(values: Vector, entries: Any, chosen: Index | Mask, count: int) -> Vector:
    """For each column, that of the values at its chosen entries, or NaN. Very small entries are left out."""
    columns, sizes = entries.col[chosen], entries.data[chosen]
    kept = (
        sizes * np.bincount(columns, minlength=count)[columns]
        > 1e-3 * np.bincount(columns, sizes, count)[columns]
    )
    values, counts = values[kept], np.bincount(columns[kept], minlength=count)
    middles = np.cumsum(counts) - counts + (counts - 1) // 2
    return np.where(counts > 0, np.append(values[np.lexsort((values, columns[kept]))], 0.0)[middles], np.nan)
