"""``AutoSVR`` on raw tables, beside ``SVRCV``, a Gaussian process and gradient boosting."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from experiments.real_tables import quarters_held_out, real_tables
from experiments.study import Study, Task, comparison
from qpsvr import SVRCV, AutoSVR

#: The Gaussian process is tuned on at most so many rows, since each step holds rows² × columns numbers.
PROCESS_ROWS = 500


class GaussianProcess(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """With one length scale per column, chosen by marginal likelihood."""

    def fit(self, X: Any, y: Any) -> Self:
        def fitted(rows: int, **arguments: Any) -> Any:
            process = GaussianProcessRegressor(normalize_y=True, **arguments)
            return make_pipeline(StandardScaler(), process).fit(X[:rows], y[:rows])

        kernel = ConstantKernel() * RBF(np.full(X.shape[1], X.shape[1] ** 0.5)) + WhiteKernel(0.1)
        self.estimator_ = fitted(
            len(y), kernel=fitted(PROCESS_ROWS, kernel=kernel)[-1].kernel_, optimizer=None
        )
        return self

    def predict(self, X: Any) -> Any:
        return self.estimator_.predict(X)


def one_hot(model: Any) -> Any:
    """For a model that takes only numbers."""
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    text = make_column_selector(dtype_exclude="number")
    return make_pipeline(make_column_transformer((encoder, text), remainder="passthrough"), model)


def tasks(quick: bool) -> list[Task]:
    models = {
        "AutoSVR": AutoSVR(unseen="ignore"),
        "SVRCV": one_hot(SVRCV(scale=True)),
        "Gaussian process": one_hot(GaussianProcess()),
        "boosting": one_hot(HistGradientBoostingRegressor()),
    }
    datasets, splits = (real_tables(60, 1), 1) if quick else (real_tables(4000), 5)
    return comparison(models, datasets, cv=quarters_held_out(splits), scoring="neg_root_mean_squared_error")


def summary(table: pd.DataFrame) -> pd.DataFrame:
    """The geometric mean of the RMSE and the median time, each over those of ``SVRCV``."""
    logs = table.assign(rmse=np.log(-table["score"]), seconds=np.log(table["fit_seconds"]))
    means = logs.groupby(["dataset", "model"]).agg({"rmse": "mean", "seconds": "median"})
    ratios = (means - means.xs("SVRCV", level="model")).unstack().drop(columns="SVRCV", level="model")
    return np.exp(pd.concat([ratios, ratios.mean().rename("geometric mean").to_frame().T]))


STUDY = Study("auto_tuning", tasks, summary, timed=True)
