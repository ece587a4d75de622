"""Which cells are numbers, with a decimal point or a decimal comma, and which numbers they are."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

import numpy as np

from qpsvr._numerics.arrays import Vector

#: What stands for a missing number, in lower case.
BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?"})

_SPACERS = " \u00a0\u202f'’"


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    plain = rf"(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+−]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACERS}]\d{{3}})+(?:[{decimal}]\d*)?"
    return re.compile(rf"[-+−]?(?:{plain}|{grouped})")


_GRAMMARS = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_TO_PYTHON = {".": str.maketrans("−", "-", "," + _SPACERS), ",": str.maketrans("−,", "-.", "." + _SPACERS)}
#: Digits among signs, or before a space and a short unit: 12%, $5, 2024-01-31, 3.5 kg.
#: A numbered label, such as 1. Yes or 2) No, is none.
_QUANTITY = re.compile(r"\W*+\d(?:[\d\W]|T(?=\d))*+(?:(?<=\s)(?<![-.):=]\s)\w{1,4})?")
#: A number before a unit, which may have a power: 5mg, 6层, 3.5 kg/m2, 1e-3M, 5 mg L-1.
_WITH_UNIT = re.compile(
    r"([-+−<>~≈]?\.?\d++(?:[.,]\d++)*+(?:[eE][-+]?\d++)?)\s?(?!th$)"
    r"([^\d\s.]{1,12}+(?:(?<=[ms])[23]|\.| [a-zA-Z]{1,3}-[123])?)"
)


def is_blank(cell: str) -> bool:
    return cell.lower() in BLANKS


def is_number(cell: str) -> bool:
    """Whether the cell is a number with either decimal mark."""
    return bool(_GRAMMARS["."].fullmatch(cell) or _GRAMMARS[","].fullmatch(cell))


def words_among(cells: Collection[str]) -> set[str]:
    """Those of these distinct cells that are neither numbers nor quantities, such as 12% or 5mg.

    Other letters after a number are a unit if they follow another number too, unless these are labels such as
    1A, 1B, 2A and 2B, in which every number has several.
    """
    words = {cell for cell in cells if not (is_number(cell) or _QUANTITY.fullmatch(cell))}
    parts = {cell: match.groups() for cell in words if (match := _WITH_UNIT.fullmatch(cell))}
    numbers, units = (Counter(each[k] for each in set(parts.values())) for k in (0, 1))
    if 1 not in numbers.values():
        return words
    return words - {cell for cell, (_, unit) in parts.items() if units[unit] > 1}


def last_digit(cell: str, decimal: str) -> float:
    """What the last digit of a number is worth: 0.01 for 2.50."""
    return 10.0 ** max(min(int(Decimal(cell.translate(_TO_PYTHON[decimal])).as_tuple().exponent), 300), -300)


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
