"""Recognise last rows that sum up the rows above them, whatever they are called."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from qpsvr.core.arrays import Mask, Vector

from .numerals import last_digit
from .table import Table

#: The most rows in a block of summaries, and the fewest rows of data above it.
_MOST_SUMMARIES, _FEWEST_ROWS = 8, 3
#: How unlikely it must be that the last row of data matches by chance. The rows before it get many tries.
_CHANCE, _CHANCE_FOR_OTHERS = 1e-3, 1e-6


def refuse_summaries(table: Table, numbers: dict[str, Vector], target: str, kept: Mask) -> None:
    """Raise ``ValueError`` if a row near the end has the sums, means or deviations of the rows above.

    ``numbers`` holds the columns of numbers that are in use.
    """
    if table.has_known_end:
        return
    cells, count = dict(zip(table.names, table.columns, strict=True)), len(kept)
    names = sorted(numbers, key=lambda name: name != target)[:200]
    earliest = max(count - _MOST_SUMMARIES, _FEWEST_ROWS)
    for row in (earliest + np.flatnonzero(kept[earliest:])).tolist():
        for start in range(row, earliest - 1, -1):  # Other rows, such as counts, may come between.
            chances = (
                _chance(numbers[name][:start], cells[name], row, table.decimal, numbers[name][row])
                for name in names
            )
            if (first := next(chances, None)) is None and target in numbers:
                continue
            matches = [chance for chance in (first, *chances) if chance is not None]
            # Each column that does not match, such as a year or a ratio, could have been any of them.
            chance = np.prod(matches) * float(len(names)) ** min(len(names) - len(matches), 100)
            if 2 * len(matches) > len(names) and chance < (
                _CHANCE if start == count - 1 else _CHANCE_FOR_OTHERS
            ):
                raise ValueError(
                    f"Line {table.lines[row]} holds sums, means or deviations of the rows down to line "
                    f"{table.lines[start - 1]}. Leave out the rows from line {table.lines[start]} on with "
                    f"--footer {count - start} or, if they are data, pass --footer 0."
                )


def _chance(above: Vector, cells: Sequence[str], row: int, decimal: str, value: float) -> float | None:
    """How likely a row of data would be to match a summary as closely, or ``None`` if this cell does not."""
    first, above = int(np.argmin(np.isnan(above))), above[~np.isnan(above)]
    if len(above) < _FEWEST_ROWS or np.isnan(value):
        return None
    with np.errstate(all="ignore"):
        summaries = np.array([above.sum(), above.mean(), above.std(), above.std(ddof=1), above.var(ddof=1)])
        # The cells above may show fewer digits than were summed, unless they are whole numbers.
        hidden = (above % 1).any() * last_digit(cells[first], decimal) * np.sqrt(len(above))
        margins = np.minimum(hidden * np.array([1, *[1 / len(above)] * 4]), 0.002 * np.abs(summaries))
        margins += last_digit(cells[row], decimal) * 0.5001 + 1e-9 * abs(value)
        if not (is_match := np.abs(summaries - value) <= margins).any():
            return None
        margin = margins[is_match].max()
        if not above.min() <= value <= above.max():
            return float(min(0.02, margin / (above.std() or 1e-300)))
        return float(
            min(1.0, max(np.mean(np.abs(above - value) <= margin), margin / (above.std() or 1e-300)))
        )
