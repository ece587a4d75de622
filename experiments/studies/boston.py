"""Boston house prices, end to end: scale, tune, test and certify, beside ridge and scikit-learn's SVR.

The column ``black`` is left out. It is 1000(B − 0.63)², where B is a town's share of Black residents, and so
builds in the assumption that racial segregation raises prices. Errors are in thousands of dollars.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn import svm
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit

from experiments.study import Row, Study, Task, comparison
from experiments.timing import quality
from experiments.workloads import SEED, Data, r_frame
from qpsvr import SVRCV, BenchmarkResult, TableEstimator

GRID = {"C": [1, 4, 16, 64], "epsilon": [0.05, 0.2], "gamma": [0.03, 0.08, 0.2]}


def houses() -> Data:
    table = r_frame("MASS/Boston", "black")
    return table.drop(columns="medv").to_numpy(float), table["medv"].to_numpy(float)


def audited(model: Any, X: Any, y: Any, X_test: Any, y_test: Any) -> Row:
    """scikit-learn's SVR has no certificate, so its gap comes from ``audit``."""
    row, best = {"mae": mean_absolute_error(y_test, model.predict(X_test))}, model.estimator_.best_estimator_
    return (
        row
        if isinstance(best, Ridge)
        else row | quality(best, model.inner_features(X), model.inner_target(y))
    )


def tasks(quick: bool) -> list[Task]:
    rows, folds, splits = (80, 2, 3) if quick else (404, 5, 10)
    tuning: Row = {"cv": KFold(folds, shuffle=True, random_state=SEED), "scoring": "neg_mean_squared_error"}
    searches = {
        "ridge": GridSearchCV(Ridge(), {"alpha": np.logspace(-2, 3, 11)}, **tuning),
        "scikit-learn SVR": GridSearchCV(svm.SVR(), GRID, **tuning),
        "qpsvr SVR": SVRCV(GRID["C"], GRID["epsilon"], GRID["gamma"], **tuning),
    }
    return comparison(
        {name: TableEstimator(search) for name, search in searches.items()},
        {"boston": houses()},
        cv=ShuffleSplit(splits, train_size=rows),
        scoring="neg_root_mean_squared_error",
        measure=audited,
    )


def summary(table: pd.DataFrame) -> pd.DataFrame:
    return BenchmarkResult(table).summary().set_index("model")[["mean", "error", "p_value", "gap"]]


STUDY = Study("boston", tasks, summary)
