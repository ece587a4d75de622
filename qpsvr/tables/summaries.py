"""Recognise rows that sum up other rows, whatever they are called."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from qpsvr._numerics.arrays import Mask, Matrix, Vector

from .columns import Columns
from .numerals import last_digit
from .table import Table

#: The most rows in a block of summaries, and the fewest rows of data that they sum up.
_MOST_SUMMARIES, _FEWEST_ROWS = 12, 2
#: How unlikely it must be that the last row matches all the others by chance. Other rows get many tries.
_CHANCE, _CHANCE_FOR_OTHERS = 1e-3, 1e-6
#: The statistics begin with this many: the sum, the mean, two deviations and the variance.
_MOMENTS = 5
#: Columns whose ranks correlate by more than this say no more than one of them does.
_RAMP = 0.95


def refuse_summaries(table: Table, values: dict[str, Any], columns: Columns, kept: Mask) -> None:
    """Raise ``ValueError`` if a row has a statistic, such as the sums, of the rows above or below it.

    ``values`` holds the columns that are in use.
    """
    numeric = (name for name in values if values[name].dtype != object and name not in columns.dates)
    names = sorted(numeric, key=lambda name: name != columns.target)[:20]
    if table.is_all_data or not names or len(kept) <= _FEWEST_ROWS:
        return
    for way in 1, -1:
        cells, lines = [table.columns[name][::way] for name in names], table.lines[::way]
        numbers = np.column_stack([values[name][::way] for name in names])
        sheet = _Sheet(numbers, cells, table.decimal, columns.target in names)
        for first, stop, row in _candidates(numbers):
            is_last = way == 1 and (first, stop) == (0, len(kept) - 1) and stop > _FEWEST_ROWS
            if kept[::way][row] and sheet.is_summary(first, stop, row, is_last):
                is_footer = way == 1 and not first and len(kept) - stop <= _MOST_SUMMARIES
                footer = (
                    f"Leave out the rows from line {lines[stop]} on with --footer {len(kept) - stop} and "
                )
                raise ValueError(
                    f"Line {lines[row]} holds sums, means or other statistics of the lines "
                    f"{min(lines[first], lines[stop - 1])} to {max(lines[first], lines[stop - 1])}. "
                    f"{footer + 'delete any subtotals' if is_footer else 'Delete all such rows'}. "
                    "If they are data, pass --footer 0."
                )


@np.errstate(all="ignore")
def _candidates(numbers: Matrix) -> list[tuple[int, int, int]]:
    """The first row of a block, the row after its last, and a later row that may sum it up."""
    last = len(numbers) - 1
    earliest = max(last + 1 - _MOST_SUMMARIES, _FEWEST_ROWS + 1)
    # Other rows, such as quartiles, may come between.
    found = [(0, stop, row) for row in range(earliest, last + 1) for stop in range(row, earliest - 1, -1)]
    # Among subtotals, the first group begins the table and the last one ends it. Running sums find both.
    numbers = np.nan_to_num(numbers)
    sums, cuts = np.cumsum(numbers, axis=0) - numbers, np.arange(_FEWEST_ROWS, last + 1)
    for firsts, rows in (0 * cuts, cuts), (last - cuts, 0 * cuts + last):
        totals, own = sums[rows] - sums[firsts], numbers[rows]
        errors = np.fmin(np.abs(totals - own), np.abs(totals / cuts[:, None] - own)) / numbers.std(axis=0)
        nearest = np.argsort(np.median(np.nan_to_num(errors), axis=1))[:_FEWEST_ROWS]
        found += [(firsts[k], rows[k], rows[k]) for k in nearest]
    return found


@dataclass(frozen=True)
class _Sheet:
    #: The numeric columns, with the target first if it is one of them.
    numbers: Matrix
    cells: list[list[str]]
    decimal: str
    has_target: bool
    known: dict[tuple[int, int, int], tuple[Vector, Vector]] = field(default_factory=dict)

    def is_summary(self, first: int, stop: int, row: int, is_last: bool) -> bool:
        is_blank = np.isnan(self.numbers[row])
        count = len(filled := np.flatnonzero(~is_blank).tolist())
        if not count or (self.has_target and is_blank[0]):
            return False
        if (first, stop) == (0, row) and row >= max(len(self.numbers) - _MOST_SUMMARIES, _FEWEST_ROWS + 1):
            # Most of the columns must agree, and the target settles a tie.
            are_totals = [_is_total(self.numbers[:, j], row) for j in filled]
            if 2 * sum(are_totals) + (self.has_target and are_totals[0]) > count:
                return True
        if self.has_target and np.isnan(self._chances(0, first, stop, row)).all():
            return False
        chances = np.array([self._chances(j, first, stop, row) for j in filled])
        # Each column that does not match, such as a year or a ratio, could have been any of them.
        chance, misses = np.nan_to_num(chances, nan=count).prod(axis=0), np.isnan(chances).sum(axis=0)
        chance *= np.isnan(self.numbers[:, is_blank]).all(axis=1).mean()  # Few rows of data have its blanks.
        is_match = (2 * misses < count) & ~(self.has_target & np.isnan(chances[0]))
        # Real rows are often extreme in most columns, above all in a short block.
        is_match[1:] &= (misses[1:] == 0) & (stop - first >= len(self.numbers) - _MOST_SUMMARIES)
        is_match[1] &= count > 1  # A column of row numbers counts the rows above too.
        if not (chance[is_match] < (_CHANCE if is_last else _CHANCE_FOR_OTHERS)).any():
            return False
        # In a calibration, all columns rise from row to row, and 10 + 20 is 30 in each of them.
        ranks = pd.DataFrame(self.numbers[:, filled]).corr("spearman").abs()
        steps = np.diff(self.numbers[first : row + 2, filled], axis=0)
        # They would fall after a subtotal. So they do after a sweep, but its last two steps are alike.
        own = steps[: row - first]
        steps = own if np.isclose(own[-1], own[-2], atol=0).any() else steps
        is_sorted = ((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)).any()
        is_ramp = count > 1 and not is_last and is_sorted and (ranks > _RAMP).all(axis=None)
        # A second measurement of an extreme row has the extremes too.
        return not (is_ramp or (self.numbers[first:row] == self.numbers[row]).all(axis=1).any())

    @np.errstate(all="ignore")
    def _chances(self, j: int, first: int, stop: int, row: int) -> Vector:
        """How likely a row of data is to match as closely in column j, or NaN if this one does not.

        There is one for each kind of row: moments, which may differ by column, counts, medians, and extremes.
        """
        if (j, first, stop) not in self.known:
            self.known[j, first, stop] = self._statistics(j, first, stop)
        (statistics, hidden), value = self.known[j, first, stop], self.numbers[row, j]
        chances = np.full(1 + len(statistics) - _MOMENTS, np.nan)
        margins = hidden + self._last_digit(j, row) * 0.5001 + 1e-9 * abs(value)
        block, (_, mean, deviation, *_, least, largest) = self.numbers[first:stop, j], statistics
        for k in np.flatnonzero(np.abs(statistics - value) <= margins).tolist():
            # In a column of rare counts, most rows are as near to the mean, however large the deviation.
            # A value that several rows have says still less if it is their median or their largest.
            margin = 0.0 if k > _MOMENTS and value in block else margins[k]
            near = np.count_nonzero(np.abs(block - value) <= margin) ** (1 if k <= _MOMENTS else 2)
            chance = max(2 * margin / (max(deviation, abs(value - mean)) or 1e-300), near / len(block))
            is_centre = np.isclose(2 * value, least + largest, atol=0)  # As in an experiment, by design.
            kind = max(k + 1 - _MOMENTS, 0)
            chance = min(1.0, max(chance, is_centre))
            if not least <= value <= largest:
                chance = min(chance / len(block), 0.02 if len(block) > _FEWEST_ROWS else 1)
            chances[kind] = np.fmax(chances[kind], chance)
        return chances

    def _statistics(self, j: int, first: int, stop: int) -> tuple[Vector, Vector]:
        """Those of a block, and how far each may be off if its cells show fewer digits than were summed."""
        rows = first + np.flatnonzero(~np.isnan(self.numbers[first:stop, j]))
        if (n := len(block := self.numbers[rows, j])) < _FEWEST_ROWS:
            return np.full(_MOMENTS + 4, np.nan), np.zeros(1)
        moments = block.sum(), block.mean(), block.std(), block.std(ddof=1), block.var(ddof=1)
        statistics = np.array([*moments, n, np.median(block), block.min(), block.max()])
        hidden = (
            (block % 1).any()
            * self._last_digit(j, rows[0])
            * np.array([n**0.5, *[n**-0.5] * 4, 0, *[0.5] * 3])
        )
        return statistics, np.minimum(hidden, 0.002 * np.abs(statistics))

    def _last_digit(self, j: int, row: int) -> float:
        return last_digit(self.cells[j][row], self.decimal)


@np.errstate(all="ignore")
def _is_total(column: Vector, row: int) -> bool:
    """A sum far beyond all other rows may be inexact, if it is rounded or stale. Subtotals double it."""
    above = np.nansum(column[:row])
    share, height = above / column[row], abs(column[row]) / np.fmax.reduce(np.abs(np.delete(column, row)))
    # The totals of several groups may stand together at the end.
    is_split = abs(above / column[row:].sum() - 1) < 1e-3 and abs(column[row:]).min() > 2 * np.nanmax(
        abs(column[:row])
    )
    return bool(
        (abs(share - 1) < 0.02 and height > 3) or (abs(share - 2) < 0.02 and height > 1.6) or is_split
    )
