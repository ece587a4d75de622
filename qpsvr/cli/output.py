"""Results on standard output, all else on standard error, and files. A user's text stays text in each."""

from __future__ import annotations

import csv
import io
import json
import math
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

SUCCESS, CHECK_FAILED, BAD_INPUT = 0, 1, 2


def printable(text: str) -> str:
    """With control characters, which a terminal would obey, spelled out."""
    return "".join(
        each if each.isprintable() or each == "\n" or unicodedata.category(each) == "Zs" else repr(each)[1:-1]
        for each in text
    )


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)


def show(*results: object) -> None:
    for result in results:
        print(printable(str(result)))


def show_data(text: str) -> None:
    """What may be redirected to a file. There it is exactly what ``write`` would have written."""
    if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
        show(text.removesuffix("\n"))
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 0) -> None:
    """No figure is ever cut short: a table too wide for the terminal is printed in two halves."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for position, name in enumerate(header):
        table.add_column(name, justify="left" if position < text_columns else "right")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    terminal, unbounded = Console(), Console(width=10_000)
    if terminal.is_terminal and unbounded.measure(table).maximum > terminal.width and len(header) > 6:
        half = len(header) // 2
        show_table(header[:half], [row[:half] for row in rows], text_columns)
        print()
        show_table([header[0], *header[half:]], [[row[0], *row[half:]] for row in rows], 1)
    else:
        unbounded.print(table)


@contextmanager
def working(task: str) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, and a way to change its text. What a solver prints is kept off the results."""
    from rich.console import Console
    from rich.text import Text

    with redirect_stdout(sys.stderr), Console(stderr=True).status(Text(task)) as status:
        yield lambda detail: status.update(Text(printable(f"{task}: {detail}")))


def as_json(document: Any) -> str:
    """Strict JSON, in which a number that is not finite is null."""

    def plain(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [plain(each) for each in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(plain(document), indent=2)


def as_csv(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    """Numbers at full precision. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def cell(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        is_formula = is_formula and not re.fullmatch(r"[-+][\d.,]+", value)
        return f"'{value}" if is_formula else value

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows([cell(value) for value in row] for row in [header, *rows])
    return text.getvalue()


def records(frame: Any) -> list[dict[str, Any]]:
    """A DataFrame's rows, with ``None`` for what is missing."""
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def write_csv(path: Path, frame: Any) -> None:
    write(path, as_csv(list(frame.columns), (row.values() for row in records(frame))))


def write(path: Path, content: str | bytes) -> None:
    from qpsvr.storage.atomic import write_atomically

    write_atomically(path, content.encode() if isinstance(content, str) else content)
    say(f"Wrote {path}.")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Before any work is done, refuse an output that would replace an input or could not be written."""
    taken = [(path, "an input") for path in inputs if path is not None]
    for path in filter(None, outputs):
        if path.is_dir():
            raise ValueError(f"{path} is a folder. Name a file to write.")
        if path.exists() and not path.is_file():
            continue  # A device or a pipe.
        if not path.parent.is_dir():
            raise ValueError(f"{path} cannot be written, since there is no folder {path.parent}.")
        for other, role in taken:
            both_exist = path.exists() and other.exists()
            if path.samefile(other) if both_exist else path.resolve() == other.resolve():
                raise ValueError(f"{path} is also {role}, and would be overwritten. Choose another name.")
        taken.append((path, "another output"))
