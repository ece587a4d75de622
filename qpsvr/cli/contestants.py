"""The models of ``qpsvr benchmark``. Each scales and tunes itself on the rows that it is given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import TimeSeriesSplit

from qpsvr.loss_table import LOSSES
from qpsvr.tables import Dataset, TableEstimator
from qpsvr.tuning import SVRCV, AutoSVR
from qpsvr.tuning.splits import Splits

from .building import build_estimator, users_own
from .options import KernelName, PointOptions, ProblemOptions, Splitting

_TUNING_FOLDS = 5


@dataclass(frozen=True)
class ShuffledFolds:
    """A splitter that keeps groups whole in the files that have them."""

    seed: int

    def split(self, X: Any, y: Any, groups: Any = None) -> Any:
        return Splits.of(None, X, y, groups, np.ones(len(y)), folds=_TUNING_FOLDS, seed=self.seed).folds


def model_named(name: str, kernel: KernelName, splitting: Splitting) -> Any:
    cv = TimeSeriesSplit(_TUNING_FOLDS) if splitting.time_order else ShuffledFolds(splitting.seed)
    regressions = [loss for loss in LOSSES if loss != "hinge"]
    if name == "auto":
        return AutoSVR(cv=cv, random_state=splitting.seed, unseen="ignore")
    if name == "ridge":
        model = RidgeCV(np.logspace(-4, 4, 17))
    elif name in regressions:
        loss = LOSSES[name].name_in_svr or build_estimator(ProblemOptions(name), PointOptions()).build_loss()
        model = SVRCV(loss=loss, kernel=str(kernel), cv=cv)
    elif ":" in name:
        model = users_own(name, "model", "fit")
    else:
        raise ValueError(f"There is no model {name!r}. Choose from {', '.join(regressions)}, auto and ridge.")
    return TableEstimator(model, unseen="ignore")


def table_for_models(data: Dataset) -> dict[str, Any]:
    """The file's own columns again, so that a model scales the numbers and leaves the categories alone."""
    X, columns = data.X, data.columns
    if columns.levels:
        parts = (X[:, columns.feature_of == place] for place in range(len(columns.features)))
        X = pd.DataFrame(
            {
                name: pd.Categorical(part.argmax(axis=1)) if name in columns.levels else part[:, 0]
                for name, part in zip(columns.features, parts, strict=True)
            }
        )
    return {"X": X, "y": data.y, "sample_weight": data.weights, "groups": data.groups}
