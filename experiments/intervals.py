"""The coverage and width of 90% intervals on real tables, beside those of split conformal prediction."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from qpsvr import SVR, AutoSVR, JackknifePlus, TableEstimator

from .real_tables import TABLES
from .study import Row, Study, Task, grid

COVERAGE = 0.9
MODELS: dict[str, Callable[..., Any]] = {
    "SVR": lambda: TableEstimator(SVR(), unseen="ignore"),
    "AutoSVR": lambda: AutoSVR(unseen="ignore", verbose=False),
}


def split_conformal(model: Any, X: Any, y: Any, X_test: Any) -> Any:
    """Half of the rows fit the model, and the errors on the other half set the width."""
    half = len(y) // 2
    errors = np.sort(np.abs(y[half:] - model.fit(X[:half], y[:half]).predict(X[half:])))
    width = errors[math.ceil(COVERAGE * (len(errors) + 1)) - 1]
    return np.add.outer(model.predict(X_test), [-width, width])


def measure(table: str, model: str, most_rows: int, seed: int) -> Iterator[Row]:
    X, X_test, y, y_test = TABLES[table]._replace(most_rows=most_rows).split(seed)
    intervals = {
        "jackknife+": JackknifePlus(MODELS[model](), verbose=False)
        .fit(X, y)
        .predict_interval(X_test, COVERAGE),
        "split conformal": split_conformal(MODELS[model](), X, y, X_test),
    }
    for method, (lower, upper) in ((method, ends.T) for method, ends in intervals.items()):
        covered = (lower <= y_test) & (y_test <= upper)
        yield {"method": method, "coverage": covered.mean(), "width": np.mean(upper - lower) / y.std()}


def tasks(quick: bool) -> list[Task]:
    if quick:
        return grid(measure, table=["auto"], model=["SVR"], most_rows=[80], seed=[0])
    # AutoSVR is tuned twelve times in each task, so it gets fewer rows and splits.
    plain = grid(measure, table=TABLES, model=["SVR"], most_rows=[4000], seed=range(20))
    return plain + grid(measure, table=TABLES, model=["AutoSVR"], most_rows=[600], seed=range(5))


def summary(table: pd.DataFrame) -> pd.DataFrame:
    means = table.pivot_table(["coverage", "width"], "table", ["model", "method"])
    return pd.concat([means, means.mean().rename("mean").to_frame().T])


STUDY = Study("intervals", tasks, summary)
