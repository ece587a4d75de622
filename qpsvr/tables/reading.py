"""Read a data file of any supported form."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from .cells import decode, read_bytes, read_sheet, split_text
from .sparse_rows import SparseRows, looks_sparse, parse_sparse_rows
from .table import Table, as_table

ZIP_SIGNATURE = b"PK\x03\x04"


@dataclass(frozen=True)
class Dialect:
    """How a file is written. Whatever is ``None`` is found from the file."""

    #: Whether it is in LIBSVM's sparse format, and not a table.
    libsvm: bool | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int = 0
    sheet: str | None = None


def read_file(path: Path, dialect: Dialect | None = None) -> Table | SparseRows:
    """Raises ``ValueError``, with the cause and a remedy, if the file is faulty or ambiguous."""
    dialect, content = dialect or Dialect(), read_bytes(path)
    if content.startswith(ZIP_SIGNATURE):
        grid = read_sheet(content, dialect.sheet, dialect.decimal, dialect.skip_lines)
        return as_table(grid, dialect.header, dialect.decimal)
    if dialect.sheet is not None:
        raise ValueError("--sheet has no effect, since the file is not an xlsx workbook.")
    text = "".join(decode(content, dialect.encoding).split("\n", dialect.skip_lines)[dialect.skip_lines :])
    if not text.strip():
        raise ValueError("The file has no rows of data.")
    if looks_sparse(text) if dialect.libsvm is None else dialect.libsvm:
        return parse_sparse_rows(text.split("\n"), dialect.skip_lines + 1)
    return as_table(split_text(text, dialect.separator, dialect.skip_lines), dialect.header, dialect.decimal)
