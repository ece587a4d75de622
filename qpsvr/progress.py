"""The progress bar of a search or a benchmark."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

_hidden = ContextVar("bars_hidden", default=False)


class Bar:
    """Its total may grow, since a search can find that it has more to do."""

    def __init__(self, progress: Progress, description: str) -> None:
        self._progress, self._task = progress, progress.add_task(description, total=None)
        self._done = 0

    def expect(self, more: int) -> None:
        self._progress.update(self._task, total=self._done + more, refresh=True)

    def advance(self, steps: int = 1) -> None:
        self._done += steps
        self._progress.update(self._task, completed=self._done, refresh=True)


@contextmanager
def progress_bar(description: str, verbose: bool | None) -> Iterator[Bar]:
    """On standard error. With ``verbose=None`` it shows on a terminal, until the work ends."""
    console = Console(stderr=True)
    shown = console.is_terminal and not _hidden.get() if verbose is None else verbose
    progress = Progress(
        console=console,
        disable=not shown,
        transient=verbose is None,
        auto_refresh=False,  # A thread that redraws it would run beside work that is being timed.
        redirect_stdout=False,
        redirect_stderr=False,
    )
    with progress if shown else nullcontext():
        yield (bar := Bar(progress, escape(description)))
        bar.expect(0)


@contextmanager
def bars_hidden() -> Iterator[None]:
    """For one part of a larger job that has its own bar."""
    token = _hidden.set(True)
    try:
        yield
    finally:
        _hidden.reset(token)
