"""How long does a fit take, and how near optimal is it? Every library is at its default tolerance."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np
import pandas as pd

from experiments.study import Row, Study, Task, grid
from experiments.timing import LIBRARIES, estimator, quality, speedups, timed_fit
from experiments.workloads import STANDARD, WORKLOADS, Data


@lru_cache(maxsize=1)
def load(workload: str) -> Data:
    return WORKLOADS[workload].load()


def fit(workload: str, library: str, most_rows: int | None, budget: float) -> Iterator[Row]:
    case = WORKLOADS[workload]
    X, y = (part[:most_rows] for part in load(workload))
    model, time = timed_fit(partial(estimator(library), **case.parameters(X)), X, y, budget)
    group = "standard" if case in STANDARD else "other"
    yield {"group": group, "rows": len(y), "features": X.shape[1], **time, **quality(model, X, y)}


def tasks(quick: bool) -> list[Task]:
    most_rows, budget = (100, 0) if quick else (None, 1)
    return grid(fit, workload=WORKLOADS, library=LIBRARIES, most_rows=[most_rows], budget=[budget])


def summary(table: pd.DataFrame) -> pd.DataFrame:
    cases = ["group", "workload"]
    ratios = speedups(table, cases)
    gaps = table.pivot_table(index=cases, columns="library", values="gap", sort=False).add_suffix(" gap")
    means = np.exp(np.log(ratios).groupby("group", sort=False).mean())
    means = means.assign(workload="geometric mean").set_index("workload", append=True)
    return pd.concat([ratios.join(gaps), means])


STUDY = Study("speed", tasks, summary, timed=True)
