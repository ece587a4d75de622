"""From a file's bytes to rows of cells."""

from __future__ import annotations

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import chardet
import clevercsv

from .numerals import is_number

MAX_FILE_BYTES = 2**28
MAX_SHEET_CELLS = 2 * 10**7
#: Unicode, and what spreadsheets write on Western and Japanese Windows.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "cp932")
_SEPARATORS = (",", ";", "\t", " ", "|")
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 100, 100_000


class Row(NamedTuple):
    #: Counted from 1, as an editor or a spreadsheet shows it.
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Grid:
    """The rows that hold anything."""

    rows: list[Row]
    #: How the file was read, in a few words.
    form: str
    separator: str | None = None
    #: The decimal mark, where the form settles it.
    decimal: str | None = None


def read_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        too_large = path.stat().st_size > MAX_FILE_BYTES
        content = b"" if too_large else file.read(MAX_FILE_BYTES + 1)  # A pipe states no size.
    if too_large or len(content) > MAX_FILE_BYTES:
        raise ValueError(f"The file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB.")
    return content


def decode(content: bytes, encoding: str | None) -> str:
    """The text, with every line ending as a line feed."""
    if encoding is None:
        found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
        encoding = found["encoding"]
    if encoding is None:
        raise ValueError("The file is neither text nor an xlsx workbook. Unpack it, or save it as CSV.")
    try:
        return io.TextIOWrapper(io.BytesIO(content), encoding).read().removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"The file cannot be read as {encoding} ({error}). Use --encoding.") from None


def split_text(text: str, separator: str | None, skip_lines: int) -> Grid:
    """``text`` is what follows the skipped lines."""
    if (nul := text.find("\0")) >= 0:
        line = skip_lines + 1 + text.count("\n", 0, nul)
        raise ValueError(f"Line {line} holds a NUL character, so the file is damaged or is not text.")
    lines = text.split("\n")
    if separator is None:
        sample = "\n".join(islice(filter(str.strip, lines), _SAMPLE_LINES))[:_SAMPLE_CHARACTERS]
        dialect = clevercsv.Detector().detect(sample, delimiters=_SEPARATORS)
        if dialect is None:
            raise ValueError("It is not clear what separates the columns. Say so with --separator.")
        separator = dialect.delimiter or " "  # The library does not count plain spaces as a separator.
    if separator == " ":
        rows, form = _aligned_rows(lines, skip_lines), "aligned with spaces"
    else:
        rows = list(_rows(lines, separator, skip_lines))
        form = "separated by tabs" if separator == "\t" else f"separated by {separator!r}"
    # R's write.table quotes the header and the row labels, and gives the labels no cell in the header.
    is_short = len(rows) > 1 and 1 < len(rows[0].cells) == len(rows[1].cells) - 1
    if is_short and all(lines[row.line - skip_lines - 1].startswith('"') for row in rows):
        rows[0].cells.insert(0, "")
    return Grid(rows, form, separator)


def _rows(lines: list[str], separator: str, skipped: int) -> Iterator[Row]:
    # Spaces after a closing quote are padding. Anything else there is damage, which strict refuses.
    padded = re.compile(f'("(?:[^"]|"")*+")(?: +(?={re.escape(separator)}|$))?')
    tidy = (padded.sub(r"\1", line) + "\n" for line in lines)
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(line, cells)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Line {line} has an unpaired quote or an overlong cell ({error}).") from None


def _aligned_rows(lines: list[str], skipped: int) -> list[Row]:
    """Split at spaces or, in a row where that gives too many cells, at runs of two or more."""
    lines = _without_comments([line.expandtabs().strip() for line in lines])
    rows = list(_rows(lines, " ", skipped))
    wide = [Row(row.line, re.split(" {2,}", lines[row.line - skipped - 1])) for row in rows]
    data = slice(len(rows) // 2, None)  # Clear of any title.
    widths = {len(row.cells) for row in wide[data]}
    ragged = len({len(row.cells) for row in rows[data]}) > 1
    width = widths.pop() if ragged and len(widths) == 1 and widths != {1} else usual_width(rows)
    return [
        other if len(row.cells) > width == len(other.cells) else row
        for row, other in zip(rows, wide, strict=True)
    ]


def _without_comments(lines: list[str]) -> list[str]:
    """The comment just above the data stays if it has a word for each column: NumPy writes a header so."""
    kept = ["" if line.startswith("# ") or line == "#" else line for line in lines]
    if first := next((at for at, line in enumerate(kept) if line), 0):
        names, cells = lines[first - 1].split()[1:], kept[first].split()
        if len(names) == len(cells) and any(map(is_number, cells)) and not any(map(is_number, names)):
            kept[first - 1] = " ".join(names)
    return kept


def usual_width(rows: list[Row]) -> int:
    """The commonest number of cells. Later rows win a tie, since titles come first."""
    counts = Counter(len(row.cells) for row in reversed(rows))
    return max(counts, key=counts.__getitem__, default=0)


def read_sheet(content: bytes, name: str | None, decimal: str | None, skip_lines: int) -> Grid:
    """The named sheet of an xlsx workbook, or its first visible one that holds a number."""
    try:
        title, titles, values = _sheet_values(content, name)
    except _Refusal:
        raise
    except Exception as error:  # A damaged workbook fails in whichever parser meets the damage.
        raise ValueError(f"The file is not a readable xlsx workbook ({error}).") from None
    if decimal is None and any(isinstance(value, float) for _, row in values for value in row):
        decimal = "."
    width = max((len(row) for _, row in values), default=0)
    rows = [
        Row(line, [_spelled(value, decimal) for value in row] + [""] * (width - len(row)))
        for line, row in values
        if line > skip_lines
    ]
    others = f" of {len(titles)} (--sheet picks another)" if len(titles) > 1 else ""
    return Grid([row for row in rows if any(row.cells)], f"sheet {title!r}{others}", decimal=decimal)


class _Refusal(ValueError):
    """About a workbook that is whole."""


def _sheet_values(content: bytes, name: str | None) -> tuple[str, list[str], list[tuple[int, Any]]]:
    import openpyxl

    if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_FILE_BYTES:
        raise _Refusal(f"The workbook unpacks to more than the limit of {MAX_FILE_BYTES >> 20} MiB.")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # They are about styles.
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        titles = [sheet.title for sheet in book.worksheets]
        if name is not None and name not in titles:
            raise _Refusal(f"There is no sheet {name!r}. The sheets are {', '.join(map(repr, titles))}.")
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in visible if name is None else [book[name]]:
            sheet.reset_dimensions()  # Some programs record the wrong ones.
            values, width = [], 0
            for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
                width = max(width, len(row))
                if line * max(width, 1) > MAX_SHEET_CELLS:
                    raise _Refusal(f"Sheet {sheet.title!r} spans more than {MAX_SHEET_CELLS:,} cells.")
                if any(value is not None for value in row):
                    values.append((line, row))
            if name is not None or any(is_number(str(value)) for _, row in values for value in row):
                return sheet.title, titles, values
    raise _Refusal("No visible sheet holds a number. Name one with --sheet.")


def _spelled(value: object, decimal: str | None) -> str:
    if isinstance(value, float):
        return repr(value).replace(".", decimal or ".")
    if isinstance(value, bool):
        return str(value).upper()  # As the spreadsheet writes it in a CSV file.
    return "" if value is None else str(value).strip()
