"""``leave_one_out`` on up to 2,000 rows of each workload, against one LIBSVM fit per row."""

from __future__ import annotations

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd

from experiments.study import Row, Study, Task, grid
from experiments.timing import estimator, timed
from experiments.workloads import SEED, WORKLOADS
from qpsvr import SVR, leave_one_out
from qpsvr.core.outcome import warnings_silenced
from qpsvr.solvers import Hybrid

#: The rows on which LIBSVM is timed, from which its time for all of them is scaled.
TIMED_ROWS = 10


def measure(workload: str, most_rows: int, checked_rows: int) -> Iterator[Row]:
    X, y = WORKLOADS[workload].load()
    chosen = np.random.default_rng(SEED).permutation(len(y))[:most_rows]
    X, y, parameters = X[chosen], y[chosen], WORKLOADS[workload].parameters(X)
    problem, rows = SVR(**parameters).build_problem(X, y), np.arange(len(y))
    result, ours = timed(lambda: leave_one_out(problem), lambda: leave_one_out(problem), budget=1)

    started = time.perf_counter()
    for row in range(TIMED_ROWS):
        estimator("LIBSVM")(**parameters).fit(X[rows != row], y[rows != row]).predict(X[[row]])
    theirs = (time.perf_counter() - started) * len(y) / TIMED_ROWS

    errors = []
    with warnings_silenced():  # Rounding may hide so small a gap.
        for row in np.union1d(np.argsort(-result.influence)[: checked_rows // 2], rows[: checked_rows // 2]):
            refit = Hybrid(tol=1e-12).solve(problem.reweighted(rows != row))
            errors.append(abs(refit.fitted[row] - result.predictions[row]))
    yield {
        "rows": len(y),
        **ours,
        "libsvm_seconds": theirs,
        "error": max(errors),
        "refitted": result.refitted.sum(),
    }


def tasks(quick: bool) -> list[Task]:
    if quick:
        return grid(measure, workload=["boston"], most_rows=[60], checked_rows=[4])
    return grid(measure, workload=WORKLOADS, most_rows=[2000], checked_rows=[100])


def summary(table: pd.DataFrame) -> pd.DataFrame:
    table = table.set_index("workload")
    return table.assign(ratio=table["libsvm_seconds"] / table["seconds"])[
        ["rows", "seconds", "ratio", "error", "refitted"]
    ]


STUDY = Study("leave_one_out_speed", tasks, summary, timed=True)
