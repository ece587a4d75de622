"""Run studies with the runner of ``qpsvr.benchmark``, and write each one's table and record."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from qpsvr.benchmarking.runner import Runner, tasks_sent_to
from qpsvr.storage.atomic import write_atomically

from .provenance import code_hash, environment, hardware, library_versions
from .study import Study
from .workloads import SEED

#: Under the output folder. It is emptied when a run ends, so that the next one measures afresh.
UNFINISHED = ".unfinished"


def run(
    studies: Sequence[Study], output: Path, *, quick: bool, jobs: int = -1, scheduler: str | None = None
) -> None:
    """Write NAME.csv and its record NAME.json for each study, and print its summary."""
    for study in studies:
        runner = Runner(
            n_jobs=1 if study.timed else jobs,
            checkpoint=output / UNFINISHED / study.name,
            verbose=True,
            one_thread=not study.timed,
            environment=partial(environment, study.timed),
        )
        with tasks_sent_to(None if study.timed else scheduler):
            table = pd.DataFrame(runner.run(study.tasks(quick), study.name).rows)
        _publish(study, table, output, quick)
        print(study.summary(table).to_string(float_format="{:.4g}".format), end="\n\n", flush=True)
        if "scoring" in table:  # A comparison of models.
            print("Fits by status:", table["status"].value_counts().to_dict(), end="\n\n", flush=True)
    for study in studies:
        shutil.rmtree(output / UNFINISHED / study.name)
    if not any((output / UNFINISHED).iterdir()):
        (output / UNFINISHED).rmdir()


def _publish(study: Study, table: pd.DataFrame, output: Path, quick: bool) -> None:
    record = {
        "study": study.name,
        "quick": quick,
        "seeds": {"workloads": SEED, "splits": sorted(set(table.get("seed", [SEED])))},
        "code": code_hash(),
        "versions": library_versions(),
        "hardware": hardware(),
    }
    text = table.to_csv(index=False, float_format="%.12g", lineterminator="\n")
    write_atomically(output / f"{study.name}.json", f"{json.dumps(record, indent=2)}\n".encode())
    write_atomically(output / f"{study.name}.csv", text.encode())
