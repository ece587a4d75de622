"""How do time and memory grow with the rows? Each fit has a fresh process, whose peak is its own."""

from __future__ import annotations

import multiprocessing
import resource
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pandas as pd

from experiments.study import Row, Study, Task, grid
from experiments.timing import LIBRARIES, estimator, quality, timed_fit
from experiments.workloads import friedman, plane

DATA = {"rbf": friedman, "linear": plane}


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def fit_here(kernel: str, library: str, rows: int, budget: float) -> Row:
    X, y = DATA[kernel](rows)
    make = partial(estimator(library), kernel=kernel, C=1, epsilon=0.1, gamma=1 / X.shape[1])
    model, time = timed_fit(make, X, y, budget)
    peak = peak_megabytes()  # Before the audit adds to it.
    status = (
        str(model.status_) if library == "qpsvr" else "converged" if model.fit_status_ == 0 else "max_iter"
    )
    return {**time, "peak_mb": peak, "status": status, **quality(model, X, y)}


def fit_afresh(kernel: str, library: str, rows: int, budget: float) -> Iterator[Row]:
    # A spawned child would inherit this process's peak. One forked from a bare server does not.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        yield process.submit(fit_here, kernel, library, rows, budget).result()


def tasks(quick: bool) -> list[Task]:
    # For each kernel, qpsvr's sizes and the peers'.
    sizes: dict[str, tuple[list[int], list[int]]] = {
        "rbf": ([1000, 3000, 10_000, 30_000, 100_000, 1_000_000], [1000, 3000, 10_000]),
        "linear": ([1500, 5000, 50_000, 500_000], [1500, 5000]),
    }
    if quick:
        sizes = {"rbf": ([300, 1000], [300]), "linear": ([300, 3000], [])}
    budget = [0 if quick else 0.5]
    return [
        task
        for kernel, (ours, theirs) in sizes.items()
        for name in LIBRARIES
        for task in grid(
            fit_afresh,
            kernel=[kernel],
            library=[name],
            rows=ours if name == "qpsvr" else theirs,
            budget=budget,
        )
    ]


def summary(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_index(["kernel", "library", "rows"])[["seconds", "peak_mb", "status", "gap"]]


STUDY = Study("scaling", tasks, summary, timed=True)
