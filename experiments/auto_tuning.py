"""``AutoSVR`` on raw tables, beside ``SVRCV``, a Gaussian process and gradient boosting."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from qpsvr import SVRCV, AutoSVR

from .real_tables import TABLES
from .study import Row, Study, Task, grid

#: The Gaussian process is tuned on at most so many rows, since each step holds rows² × columns numbers.
PROCESS_ROWS = 500


def gaussian_process(X: Any, y: Any) -> Any:
    """With one length scale per column, chosen by marginal likelihood."""

    def fitted(rows: int, **arguments: Any) -> Any:
        process = GaussianProcessRegressor(normalize_y=True, **arguments)
        return make_pipeline(StandardScaler(), process).fit(X[:rows], y[:rows])

    kernel = ConstantKernel() * RBF(np.full(X.shape[1], X.shape[1] ** 0.5)) + WhiteKernel(0.1)
    return fitted(len(y), kernel=fitted(PROCESS_ROWS, kernel=kernel)[-1].kernel_, optimizer=None)


MODELS: dict[str, Callable[..., Any]] = {
    "AutoSVR": lambda X, y: AutoSVR(unseen="ignore", verbose=False).fit(X, y),
    "SVRCV": lambda X, y: SVRCV(scale=True, verbose=False).fit(X, y),
    "Gaussian process": gaussian_process,
    "boosting": lambda X, y: HistGradientBoostingRegressor(random_state=0).fit(X, y),
}


def measure(table: str, most_rows: int, seed: int, model: str) -> Iterator[Row]:
    X, X_test, y, y_test = TABLES[table]._replace(most_rows=most_rows).split(seed)
    if model != "AutoSVR":  # The others take only numbers.
        X = pd.get_dummies(X, dtype=float)
        X_test = pd.get_dummies(X_test, dtype=float).reindex(columns=X.columns, fill_value=0.0)
    with warnings.catch_warnings():  # Of a best point or a length scale at its limit.
        warnings.simplefilter("ignore", UserWarning)
        started = time.perf_counter()
        fitted = MODELS[model](X, y)
        seconds = time.perf_counter() - started
    yield {
        "rows": len(y),
        "rmse": root_mean_squared_error(y_test, fitted.predict(X_test)),
        "seconds": seconds,
    }


def tasks(quick: bool) -> list[Task]:
    if quick:
        return grid(measure, table=["auto"], most_rows=[60], seed=[0], model=MODELS)
    return grid(measure, table=TABLES, most_rows=[4000], seed=range(5), model=MODELS)


def summary(table: pd.DataFrame) -> pd.DataFrame:
    """The geometric mean of the RMSE and the median time, each over those of ``SVRCV``."""
    logs = table.assign(rmse=np.log(table["rmse"]), seconds=np.log(table["seconds"]))
    means = logs.groupby(["table", "model"]).agg({"rmse": "mean", "seconds": "median"})
    ratios = (means - means.xs("SVRCV", level="model")).unstack().drop(columns="SVRCV", level="model")
    return np.exp(pd.concat([ratios, ratios.mean().rename("geometric mean").to_frame().T]))


STUDY = Study("auto_tuning", tasks, summary, timed=True)
