"""Run studies through joblib, keeping each task's rows so that an interrupted run can resume."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import joblib
import pandas as pd
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

from .provenance import fingerprint, hardware, versions
from .study import Row, Study, Task
from .workloads import SEED

#: Under the output folder. It is emptied when a run ends, so that the next one measures afresh.
UNFINISHED = ".unfinished"


def run(
    studies: Sequence[Study], output: Path, *, quick: bool, jobs: int = -1, scheduler: str | None = None
) -> None:
    """Write NAME.csv and its record NAME.json for each study, and print its summary."""
    for study in studies:
        # A time is worth keeping only on the machine that measured the rest.
        context = fingerprint(), hardware() if study.timed else None
        folder = output / UNFINISHED / study.name
        tasks = {folder / _file_name(task, context): task for task in study.tasks(quick)}
        with _workers(1, None) if study.timed else _workers(jobs, scheduler):
            _complete(study, tasks, folder)
        table = pd.DataFrame([row for file in tasks for row in json.loads(file.read_bytes())])
        _publish(study, table, output, quick)
        print(study.summary(table).to_string(float_format="{:.4g}".format), end="\n\n", flush=True)
    for study in studies:
        shutil.rmtree(output / UNFINISHED / study.name)
    if not any((output / UNFINISHED).iterdir()):
        (output / UNFINISHED).rmdir()


def _file_name(task: Task, context: object) -> str:
    return f"{joblib.hash(json.dumps([context, task.function.__name__, task.settings]))}.json"


@contextmanager
def _workers(jobs: int, scheduler: str | None) -> Iterator[None]:
    if scheduler is None:
        with joblib.parallel_config(backend="loky", n_jobs=jobs):
            yield
    else:
        from distributed import Client

        with Client(scheduler), joblib.parallel_config(backend="dask", n_jobs=jobs):
            yield


def _complete(study: Study, tasks: dict[Path, Task], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    pending = [(file.name, task) for file, task in tasks.items() if not file.exists()]
    print(f"{study.name}: {len(tasks)} tasks, {len(tasks) - len(pending)} already done", flush=True)
    calls = (joblib.delayed(_perform)(name, task, fingerprint(), study.timed) for name, task in pending)
    results = joblib.Parallel(return_as="generator_unordered", batch_size=1)(calls)
    # A bar that redraws itself would run beside a timed task.
    bar = track(results, study.name, len(pending), auto_refresh=False, console=Console(stderr=True))
    for name, rows in bar:
        _write(folder / name, json.dumps(rows, default=lambda scalar: scalar.item()))


def _perform(name: str, task: Task, expected: str, timed: bool) -> tuple[str, list[Row]]:
    if fingerprint() != expected:
        raise RuntimeError(
            "A worker has other code or library versions than this run. "
            "Give it the same checkout and environment, restart it, and run again."
        )
    # With one thread, BLAS rounds alike however many workers there are.
    with threadpool_limits(None if timed else 1):
        return name, task.run()


def _publish(study: Study, table: pd.DataFrame, output: Path, quick: bool) -> None:
    record = {
        "study": study.name,
        "quick": quick,
        "seeds": {"workloads": SEED, "splits": sorted(set(table.get("seed", [])))},
        "code": fingerprint(),
        "versions": versions(),
        "hardware": hardware(),
    }
    text = table.to_csv(index=False, float_format="%.12g", lineterminator="\n")
    _write(output / f"{study.name}.json", json.dumps(record, indent=2) + "\n")
    _write(output / f"{study.name}.csv", text)


def _write(file: Path, text: str) -> None:
    """Whole or not at all, whenever the process is killed."""
    draft = file.with_suffix(".draft")
    draft.write_bytes(text.encode())
    draft.replace(file)
