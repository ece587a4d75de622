"""Which cells are numbers, with a decimal point or a decimal comma, and which numbers they are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np

from qpsvr.core.arrays import Vector

#: What stands for a missing number, in lower case.
BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?"})

_SPACERS = " \u00a0\u202f'’"


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    plain = rf"(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+−]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACERS}]\d{{3}})+(?:[{decimal}]\d*)?"
    return re.compile(rf"[-+−]?(?:{plain}|{grouped})")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_TO_PYTHON = {".": str.maketrans("−", "-", "," + _SPACERS), ",": str.maketrans("−,", "-.", "." + _SPACERS)}
#: Digits among signs, or before a short unit: 12%, $5, 2024-01-31, 3.5 kg.
_QUANTITY = re.compile(r"\W*\d(?:[\d\W]|T(?=\d))*(?:(?<=\s)\w{1,4})?")


def is_blank(cell: str) -> bool:
    return cell.lower() in BLANKS


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return bool(_GRAMMARS["."].fullmatch(cell) or _GRAMMARS[","].fullmatch(cell))


def resembles_number(cell: str) -> bool:
    return is_number(cell) or bool(_QUANTITY.fullmatch(cell))


def parse_numbers(cells: Sequence[str], decimal: str) -> Vector:
    """The nearest float64 to each cell, and NaN where the cell is not a number."""
    matches, spelling = _GRAMMARS[decimal].fullmatch, _TO_PYTHON[decimal]
    return np.array([float(cell.translate(spelling)) if matches(cell) else np.nan for cell in cells])


def marks_that_fit(cell: str) -> list[str]:
    return [mark for mark, grammar in _GRAMMARS.items() if grammar.fullmatch(cell)]


def evident_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first cell that is a number with only one of them, such as 0,5 or 1,234.5."""
    for cell in cells:
        if ("." in cell or "," in cell) and len(marks := marks_that_fit(cell)) == 1:
            return marks[0]
    return None
