"""Run independent tasks through joblib, and keep each one's rows so that an interrupted run can resume."""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import joblib
from threadpoolctl import ThreadpoolController

from qpsvr._numerics.dask_client import connected
from qpsvr._numerics.threads import using_threads
from qpsvr.parallel import as_finished
from qpsvr.progress import bars_hidden, progress_bar
from qpsvr.storage.atomic import write_atomically

from .portable import PortableTask, digest_of
from .provenance import fingerprint

Row = dict[str, Any]
#: The ``status`` of a row whose work raised an error. It is not kept, since the cause may be gone next time.
FAILED = "failed"


@dataclass(frozen=True)
class Task:
    work: Callable[[], Iterable[Row]]
    #: The first columns of each row that the work gives.
    settings: Row


class Finished(NamedTuple):
    #: Of all the tasks, in order.
    rows: list[Row]
    #: How many tasks came from the checkpoint.
    resumed: int


@dataclass(frozen=True)
class Runner:
    n_jobs: int | None = None
    #: Where each finished task is kept.
    checkpoint: Path | None = None
    verbose: bool | None = None
    #: On one thread, BLAS rounds alike however many workers there are.
    one_thread: bool = True
    #: A kept task counts only under the same value, and every worker must give the same value.
    environment: Callable[[], str] = fingerprint

    def run(self, tasks: Sequence[Task], description: str) -> Finished:
        files = self._files(tasks)
        done = {place: rows for place, file in files.items() if (rows := _kept(file)) is not None}
        resumed, perform, environment = len(done), joblib.delayed(self._perform), self.environment()
        pending = {place: PortableTask(task.work) for place, task in enumerate(tasks) if place not in done}
        calls = (perform(place, work, environment) for place, work in pending.items())
        if resumed:
            description += f" ({resumed} of {len(tasks)} already done)"
        with progress_bar(description, self.verbose) as bar:
            bar.expect(len(tasks))
            bar.advance(resumed)
            for place, text in as_finished(calls, self.n_jobs):
                done[place] = json.loads(text)
                if place in files and not any(row.get("status") == FAILED for row in done[place]):
                    write_atomically(files[place], _entry(files[place], done[place]))
                bar.advance()
        return Finished(
            [task.settings | row for place, task in enumerate(tasks) for row in done[place]], resumed
        )

    def _files(self, tasks: Sequence[Task]) -> dict[int, Path]:
        if self.checkpoint is None:
            return {}
        self.checkpoint.mkdir(parents=True, exist_ok=True)
        names = [digest_of([self.environment(), task.work]) for task in tasks]
        if unknown := names.count(None):
            warnings.warn(
                f"The checkpoint cannot keep {unknown} fits, since it could miss an edit. Their code "
                "uses eval, exec, globals or import_module, or an object that cannot be pickled.",
                stacklevel=4,
            )
        return {place: self.checkpoint / f"{name}.json" for place, name in enumerate(names) if name}

    def _perform(self, place: int, work: Callable[[], Iterable[Row]], environment: str) -> tuple[int, str]:
        if self.environment() != environment:
            raise RuntimeError(
                "A worker has other code or library versions than this run. "
                "Give it the same environment, restart it, and run again."
            )
        with ExitStack() as stack:
            stack.enter_context(bars_hidden())
            if self.one_thread:
                stack.enter_context(using_threads(1))
                stack.enter_context(ThreadpoolController().select(user_api="openmp").limit(limits=1))
                stack.enter_context(joblib.parallel_config(backend="sequential"))
            return place, json.dumps(list(work()), default=_plain)


def _entry(file: Path, rows: list[Row]) -> bytes:
    checksum = hashlib.sha256(json.dumps([file.name, rows]).encode()).hexdigest()
    return json.dumps({"sha256": checksum, "rows": rows}).encode()


def _kept(file: Path) -> list[Row] | None:
    """A damaged file is as good as none."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if (content := file.read_bytes()) == _entry(file, rows := json.loads(content)["rows"]):
            return list(rows)
    return None


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


@contextmanager
def tasks_sent_to(scheduler: str | None) -> Iterator[None]:
    """Inside, joblib sends its tasks to the Dask cluster at this address, if there is one."""
    if scheduler is None:
        yield
        return
    with connected(scheduler) as client, joblib.parallel_config(backend="dask", client=client):
        yield
