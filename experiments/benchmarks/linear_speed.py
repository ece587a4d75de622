"""A linear kernel beside LIBLINEAR, which penalises its intercept and so is given none."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVR

from experiments.study import Row, Study, Task, grid
from experiments.timing import timed_fit
from experiments.workloads import SEED, documents, plane
from qpsvr import SVR

C, EPSILON = 1.0, 0.1
METHODS = {
    "qpsvr": partial(SVR, kernel="linear", fit_intercept=False),
    "qpsvr, intercept": partial(SVR, kernel="linear"),
    "LIBLINEAR": partial(LinearSVR, fit_intercept=False, random_state=SEED),
}


def fit(data: str, rows: int, features: int, method: str, budget: float) -> Iterator[Row]:
    X, y = {"dense": plane, "sparse": documents}[data](rows, features)
    with warnings.catch_warnings():
        if method == "LIBLINEAR":  # It may stop at its default limit on passes.
            warnings.simplefilter("ignore", ConvergenceWarning)
        model, time = timed_fit(partial(METHODS[method], C=C, epsilon=EPSILON), X, y, budget)
    losses = np.maximum(np.abs(y - model.predict(X)) - EPSILON, 0)
    yield time | {"objective": float(np.square(model.coef_).sum() / 2 + C * losses.sum())}


def tasks(quick: bool) -> list[Task]:
    cases = [("dense", 5000, 20), ("sparse", 20_000, 50_000), ("sparse", 100_000, 100_000)]
    cases, budget = ([("dense", 200, 5), ("sparse", 200, 3000)], 0) if quick else (cases, 4)
    return [
        task
        for data, rows, features in cases
        for task in grid(fit, data=[data], rows=[rows], features=[features], method=METHODS, budget=[budget])
    ]


def summary(table: pd.DataFrame) -> pd.DataFrame:
    seconds, objectives = (
        table.pivot_table(index=["data", "rows", "features"], columns="method", values=values, sort=False)
        for values in ("seconds", "objective")
    )
    return seconds.assign(
        **{"LIBLINEAR above the optimum": objectives["LIBLINEAR"] / objectives["qpsvr"] - 1}
    )


STUDY = Study("linear_speed", tasks, summary, timed=True)
