"""Recognise last rows that sum up the rows above them, whatever they are called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Mask, Vector

from .numerals import last_digit
from .table import Table

#: The most rows in a block of summaries, and the fewest rows of data above it.
_MOST_SUMMARIES, _FEWEST_ROWS = 12, 3
#: How unlikely it must be that the last row of data matches by chance. The rows before it get many tries.
_CHANCE, _CHANCE_FOR_OTHERS = 1e-3, 1e-6


def refuse_summaries(table: Table, values: dict[str, Any], target: str, kept: Mask) -> None:
    """Raise ``ValueError`` if a row near the end has the sums, means or deviations of the rows above.

    ``values`` holds the columns that are in use.
    """
    if table.has_known_end:
        return
    count = len(kept)
    names = sorted((name for name in values if values[name].dtype != object), key=target.__ne__)[:20]
    earliest = max(count - _MOST_SUMMARIES, _FEWEST_ROWS)

    def is_summary(start: int, row: int) -> bool:
        # Most of the columns must agree, and the target settles a tie.
        votes = (2 + (name == target) for name in names if _is_total(values[name], row))
        if start == row and sum(votes) > len(names):
            return True
        chances = (_chance(values[name], start, row, table.columns[name], table.decimal) for name in names)
        if (first := next(chances, None)) is None and target in names:
            return False
        matches = [chance for chance in (first, *chances) if chance is not None]
        # Each column that does not match, such as a year or a ratio, could have been any of them.
        chance = np.prod(matches) * float(len(names)) ** (len(names) - len(matches))
        limit = _CHANCE if start == count - 1 else _CHANCE_FOR_OTHERS
        return 2 * len(matches) > len(names) and bool(chance < limit)

    for row in (earliest + np.flatnonzero(kept[earliest:])).tolist():
        for start in range(row, earliest - 1, -1):  # Other rows, such as counts, may come between.
            if is_summary(start, row):
                raise ValueError(
                    f"Line {table.lines[row]} holds sums, means or deviations of the rows down to line "
                    f"{table.lines[start - 1]}. Leave out the rows from line {table.lines[start]} on with "
                    f"--footer {count - start} and delete any subtotals. If they are data, pass --footer 0."
                )


@np.errstate(all="ignore")
def _is_total(column: Vector, row: int) -> bool:
    """A sum far beyond all other rows may be inexact, if it is rounded or stale. Subtotals double it."""
    share = np.nansum(column[:row]) / column[row]
    height = abs(column[row]) / np.fmax.reduce(np.abs(np.delete(column, row)))
    return bool((abs(share - 1) < 0.02 and height > 3) or (abs(share - 2) < 0.02 and height > 1.6))


@np.errstate(all="ignore")
def _chance(column: Vector, start: int, row: int, cells: Sequence[str], decimal: str) -> float | None:
    """How likely a row of data would be to match a summary as closely, or ``None`` if this cell does not."""
    above, value = column[:start][~np.isnan(column[:start])], column[row]
    if len(above) < _FEWEST_ROWS or np.isnan(value):
        return None
    summaries = np.array([above.sum(), above.mean(), above.std(), above.std(ddof=1), above.var(ddof=1)])
    # The cells above may show fewer digits than were summed, unless they are whole numbers.
    first = cells[int(np.isnan(column).argmin())]
    hidden = (above % 1).any() * last_digit(first, decimal) * np.sqrt(len(above))
    margins = np.minimum(hidden * np.array([1, *[1 / len(above)] * 4]), 0.002 * np.abs(summaries))
    margins += last_digit(cells[row], decimal) * 0.5001 + 1e-9 * abs(value)
    if not (is_match := np.abs(summaries - value) <= margins).any():
        return None
    margin = margins[is_match].max()
    if np.isclose(2 * value, above.min() + above.max(), atol=0):
        return 1.0  # An experiment's centre point is its mean by design.
    # In a column of rare counts, most rows are as near to the mean, however large the deviation.
    nearness = max(margin / (above.std() or 1e-300), np.mean(np.abs(above - value) <= margin))
    return float(min(1.0 if above.min() <= value <= above.max() else 0.02, nearness))
