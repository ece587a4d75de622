"""The progress bar of a search."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress


class Bar:
    """Its total may grow, since a search can find that it has more to do."""

    def __init__(self, progress: Progress, description: str) -> None:
        self._progress, self._task = progress, progress.add_task(description, total=None)
        self._done = 0

    def expect(self, more: int) -> None:
        self._progress.update(self._task, total=self._done + more)

    def advance(self) -> None:
        self._done += 1
        self._progress.update(self._task, completed=self._done)


@contextmanager
def progress_bar(description: str, verbose: bool | None) -> Iterator[Bar]:
    """On standard error. With ``verbose=None`` it shows on a terminal, until the work ends."""
    console = Console(stderr=True)
    shown = console.is_terminal if verbose is None else verbose
    progress = Progress(
        console=console, transient=verbose is None, redirect_stdout=False, redirect_stderr=False
    )
    with progress if shown else nullcontext():
        yield (bar := Bar(progress, escape(description)))
        bar.expect(0)
