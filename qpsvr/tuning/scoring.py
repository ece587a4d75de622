"""The score by which a search chooses, when the user names none."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from ..core.arrays import as_vector
from ..core.losses import Loss, Pinball
from ..tables import TableEstimator


@dataclass(frozen=True)
class MeanLoss:
    """Minus the mean of a loss on the test rows, as a scikit-learn scorer."""

    loss: Loss

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        y, f = as_vector(y, "y"), estimator.predict(X)
        model = getattr(estimator, "best_estimator_", estimator)
        if isinstance(model, TableEstimator) and type(self.loss) is not Pinball:
            y, f = model.inner_target(y), model.inner_target(f)  # The units in which the loss was stated.
        return -float(np.average(self.loss.value(y - f, y), weights=sample_weight))


def scorer_for(estimator: Any, scoring: Any) -> Any:
    """R² rewards the mean of y. A loss that may aim elsewhere, as a quantile does, is its own score."""
    loss = estimator.loss
    if scoring is None and type(loss) is Pinball:
        return MeanLoss(replace(loss, epsilon=0.0))  # A wider tube must not lower the score's own bar.
    if scoring is None and isinstance(loss, Loss) and (isinstance(loss, Pinball) or not loss.is_built_in):
        return MeanLoss(loss)
    return check_scoring(estimator, scoring or "r2")


def takes_weights(scorer: Any) -> bool:
    # scikit-learn's scorers take any keyword and pass it on, so only their routing tells what they can use.
    if hasattr(scorer, "get_metadata_routing"):
        requests = getattr(getattr(scorer.get_metadata_routing(), "score", None), "requests", None)
        if requests is not None:
            return "sample_weight" in requests
    return "sample_weight" in inspect.signature(scorer).parameters
