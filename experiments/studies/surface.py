"""How much do C and γ matter? The cross-validated R² on the training rows of one Boston split."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from experiments.splits import Split
from experiments.study import Row, Study, Task, grid
from qpsvr import SVRCV

from .boston import houses


def search(rows: int, steps: int, seed: int) -> Iterator[Row]:
    split, folds = Split.random(*houses(), rows, seed), KFold(5, shuffle=True, random_state=seed)
    costs, gammas = np.logspace(-1, 3, steps), np.logspace(-3, 1, steps)
    results = (
        SVRCV(costs, [0.1], gammas, cv=folds, refit=False, verbose=False).fit(split.X, split.y).cv_results_
    )
    for point, score in zip(results["params"], results["mean_test_score"], strict=True):
        yield {**point, "mean_test_score": score}


def tasks(quick: bool) -> list[Task]:
    rows, steps = (80, 5) if quick else (404, 9)
    return grid(search, rows=[rows], steps=[steps], seed=[0])


def summary(table: pd.DataFrame) -> pd.DataFrame:
    return table.nlargest(3, "mean_test_score").set_index(["C", "gamma"])[["mean_test_score"]]


STUDY = Study("surface", tasks, summary)
