"""From text to rows of cells."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import mode
from typing import NamedTuple

import chardet
import clevercsv

from .numerals import is_number

#: Twice the rows of a spreadsheet, which may pad a table with all of them.
MAX_EMPTY_LINES = 2_000_000
MAX_COLUMNS = 1_000_000
#: Unicode, and what spreadsheets write on Western, Japanese and Chinese Windows.
_ENCODINGS = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
    "cp932",
    "gb18030",
)
_NOT_ASCII = re.compile(rb'(?<![^\s,;"])[^\s,;"\x80-\xff]*+[\x80-\xff][^\s,;"]*')
_FILLED = re.compile(r'[^\s,;|"].*')
_LONG_WORD = re.compile(r"""([^\s,;|"']{100})[^\s,;|"']+""")
_ALIGNED_NUMBERS = re.compile(r"^ *[-.\d]+ +[-.\d?]+  +[-.\d?]+ ", re.MULTILINE)
_SEPARATORS = (",", ";", "\t", " ", "|")
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 100, 100_000


class Row(NamedTuple):
    #: Counted from 1, as an editor or a spreadsheet shows it.
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Cells:
    #: The rows that hold anything.
    rows: list[Row]
    #: How the file was read, in a few words.
    form: str
    separator: str | None = None
    #: The decimal mark, where the form settles it.
    decimal: str | None = None
    #: The lines that have cells, all of them empty.
    blank_lines: Sequence[int] = ()

    @classmethod
    def of(
        cls, rows: list[Row], form: str, separator: str | None = None, decimal: str | None = None
    ) -> Cells:
        filled = [row for row in rows if any(row.cells)]
        width = usual_width(filled)
        blank = [line for line, cells in rows if not any(cells) and len(cells) >= min(width, 2)]
        return cls(filled, form, separator, decimal, blank)


def decode(content: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, with every line ending as a line feed, and the name of its encoding."""
    if encoding is None:
        # Among a table's many digits, a few accents look like Chinese or Japanese. So chardet gets only the
        # words that can tell, unless the text has NULs, as UTF-16 does.
        is_whole = b"\0" in content or content.isascii()
        sample = (
            content[:_SAMPLE_CHARACTERS]
            if is_whole
            else b" ".join(dict.fromkeys(_NOT_ASCII.findall(content)))
        )
        encoding = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise ValueError("The file is neither text nor in a format that qpsvr knows. Save it as CSV.")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read().removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"The file cannot be read as {encoding} ({error}). Use --encoding.") from None
    if (lines := text.count("\n")) > MAX_EMPTY_LINES and lines - len(_FILLED.findall(text)) > MAX_EMPTY_LINES:
        raise ValueError(f"The file has more than the limit of {MAX_EMPTY_LINES:,} lines without data.")
    return text, "ASCII" if len(text) > len(content) / 2 and text.isascii() else encoding


def split_text(text: str, separator: str | None, skip_lines: int) -> Cells:
    """``text`` is what follows the skipped lines."""
    if (nul := text.find("\0")) >= 0:
        line = skip_lines + 1 + text.count("\n", 0, nul)
        raise ValueError(f"Line {line} holds a NUL character, so the file is damaged or is not text.")
    lines = text.removesuffix("\n").split("\n")
    if (separator := separator or _separator(lines)) == " ":
        rows, form = _aligned_rows(lines, skip_lines), "aligned with spaces"
    else:
        rows = list(_split_lines(lines, separator, skip_lines))
        form = "separated by tabs" if separator == "\t" else f"separated by {separator!r}"
    cells = Cells.of(rows, form, separator)
    if usual_width(cells.rows) == 1:  # An empty line before the end is then a row whose one cell is empty.
        empty = ((at, line) for at, line in enumerate(lines, skip_lines + 1) if line.strip() in ("", '""'))
        cells = replace(cells, blank_lines=[at for at, line in empty if line or at < cells.rows[-1].line])
    # R's write.table quotes the header and the row labels, and gives the labels no cell in the header.
    is_short = len(cells.rows) > 1 and 1 < len(cells.rows[0].cells) == len(cells.rows[1].cells) - 1
    if is_short and all(lines[row.line - skip_lines - 1].startswith('"') for row in cells.rows):
        cells.rows[0].cells.insert(0, "")
    return cells


def _separator(lines: list[str]) -> str:
    sample = "\n".join(islice(filter(str.strip, lines), _SAMPLE_LINES))[:_SAMPLE_CHARACTERS]
    # The library's time grows with the square of a word's length.
    dialect = clevercsv.Detector().detect(_LONG_WORD.sub(r"\1", sample), delimiters=_SEPARATORS)
    if dialect is None:
        raise ValueError("It is not clear what separates the columns. Say so with --separator.")
    # It does not count plain spaces as a separator, and prefers a tab that is only one of the gaps.
    is_aligned = dialect.delimiter == "\t" and 2 * len(_ALIGNED_NUMBERS.findall(sample)) > sample.count("\n")
    return " " if is_aligned else dialect.delimiter or " "


def _split_lines(lines: list[str], separator: str, skipped: int) -> Iterator[Row]:
    # Spaces after a closing quote are padding. Anything else there is damage, which strict refuses.
    padded = re.compile(f'("(?:[^"]|"")*+")(?: +(?={re.escape(separator)}|$))?')
    tidy = ((padded.sub(r"\1", line) if '"' in line else line) + "\n" for line in lines)
    reader = csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if len(cells) > MAX_COLUMNS:
                raise ValueError(f"Line {line} has more than the limit of {MAX_COLUMNS:,} cells.")
            yield Row(line, [cell.strip() for cell in cells])
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Line {line} has an unpaired quote or an overlong cell ({error}).") from None


def _aligned_rows(lines: list[str], skipped: int) -> list[Row]:
    """Split at spaces or, in a row where that gives too many cells, at runs of two or more."""
    lines = _without_comments([line.expandtabs().strip() for line in lines])
    rows = [row for row in _split_lines(lines, " ", skipped) if any(row.cells)]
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
    return mode(len(row.cells) for row in reversed(rows)) if rows else 0
