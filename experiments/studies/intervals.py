"""The coverage and width of 90% intervals on real tables, beside those of split conformal prediction."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, clone

from experiments.real_tables import quarters_held_out, real_tables
from experiments.study import Row, Study, Task, comparison
from qpsvr import SVR, AutoSVR, JackknifePlus, TableEstimator

COVERAGE = 0.9


@dataclass(eq=False, repr=False)
class SplitConformal(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Half of the rows fit the model, and the errors on the other half set the width."""

    estimator: Any

    def fit(self, X: Any, y: Any) -> Self:
        half = len(y) // 2
        self.estimator_ = clone(self.estimator).fit(X[:half], y[:half])
        self.errors_ = np.sort(np.abs(y[half:] - self.predict(X[half:])))
        return self

    def predict(self, X: Any) -> Any:
        return self.estimator_.predict(X)

    def predict_interval(self, X: Any, coverage: float) -> Any:
        width = self.errors_[math.ceil(coverage * (len(self.errors_) + 1)) - 1]
        return np.add.outer(self.predict(X), [-width, width])


def intervals(model: Any, X: Any, y: Any, X_test: Any, y_test: Any) -> Row:
    lower, upper = model.predict_interval(X_test, COVERAGE).T
    covered = (lower <= y_test) & (y_test <= upper)
    return {"coverage": covered.mean(), "width": np.mean(upper - lower) / y.std()}


def tasks(quick: bool) -> list[Task]:
    def both_methods(name: str, model: Any, datasets: Any, splits: int) -> list[Task]:
        models = {
            f"{name}, jackknife+": JackknifePlus(model),
            f"{name}, split conformal": SplitConformal(model),
        }
        return comparison(models, datasets, cv=quarters_held_out(splits), measure=intervals)

    plain = TableEstimator(SVR(), unseen="ignore")
    if quick:
        return both_methods("SVR", plain, real_tables(80, 1), 1)
    # AutoSVR is tuned eleven times in each fit, so it gets fewer rows and splits.
    tuned = both_methods("AutoSVR", AutoSVR(unseen="ignore"), real_tables(600), 5)
    return both_methods("SVR", plain, real_tables(4000), 20) + tuned


def summary(table: pd.DataFrame) -> pd.DataFrame:
    means = table.pivot_table(["coverage", "width"], "dataset", "model")
    return pd.concat([means, means.mean().rename("mean").to_frame().T])


STUDY = Study("intervals", tasks, summary)
