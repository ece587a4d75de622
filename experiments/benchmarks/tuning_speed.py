"""``SVRCV`` against ``GridSearchCV`` over LIBSVM, on one grid, the same folds and two workers each."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, KFold

from experiments.study import Row, Study, Task, grid
from experiments.timing import estimator, timed
from experiments.workloads import WORKLOADS
from qpsvr import SVRCV

EPSILONS, GAMMAS = [0.02, 0.05, 0.1, 0.2], [0.05, 0.125, 0.3]


def search(library: str, rows: int, values_of_C: int, seed: int) -> Iterator[Row]:
    X, y = (part[:rows] for part in WORKLOADS["concrete"].load())
    folds = KFold(5, shuffle=True, random_state=seed)

    def tune(costs: Any, epsilons: list[float]) -> Any:
        if library == "qpsvr":
            return SVRCV(costs, epsilons, GAMMAS, cv=folds, n_jobs=2, verbose=False).fit(X, y)
        points = {"C": costs, "epsilon": epsilons, "gamma": GAMMAS}
        return GridSearchCV(estimator(library)(), points, cv=folds, n_jobs=2).fit(X, y)

    with warnings.catch_warnings():  # The table has the chosen point, edge or not.
        warnings.filterwarnings("ignore", "The best point is on the edge")
        # The warm-up also starts the workers.
        costs = np.logspace(-1, 3, values_of_C)
        best, time = timed(lambda: tune(costs, EPSILONS), lambda: tune([1, 10], [0.1]), budget=0)
    yield {"search": type(best).__name__, **time, "best_score": best.best_score_, **best.best_params_}


def tasks(quick: bool) -> list[Task]:
    rows, values = (50, 2) if quick else (1030, 9)
    return grid(search, library=["qpsvr", "LIBSVM"], rows=[rows], values_of_C=[values], seed=[0])


def summary(table: pd.DataFrame) -> pd.DataFrame:
    table = table.set_index("search")
    table = table.assign(ratio=table["seconds"] / table.loc["SVRCV", "seconds"])
    return table[["seconds", "ratio", "best_score", "C", "epsilon", "gamma"]]


STUDY = Study("tuning_speed", tasks, summary, timed=True)
