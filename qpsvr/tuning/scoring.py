"""The score by which a search chooses, when the user names none."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.dummy import DummyRegressor
from sklearn.metrics import check_scoring

from qpsvr.core.losses import Loss, Pinball
from qpsvr.core.validation import as_vector
from qpsvr.tables import TableEstimator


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


def own_measure(loss: object) -> Loss | None:
    """The squared error rewards the mean of y. A loss that may aim elsewhere is its own measure of error."""
    if type(loss) is Pinball:
        return replace(loss, epsilon=0.0)  # Otherwise a wider tube would always score better.
    return loss if isinstance(loss, Loss) and (isinstance(loss, Pinball) or not loss.is_built_in) else None


def scorer_for(estimators: Sequence[Any], scoring: Any) -> Any:
    """One score for all of these. Different losses cannot each be judged by their own, so they get R²."""
    first, *others = (own_measure(estimator.loss) for estimator in estimators)
    if scoring is None and first is not None and all(other == first for other in others):
        return MeanLoss(first)
    return check_scoring(estimators[0], scoring or "r2")


def takes_weights(scorer: Any) -> bool:
    if not hasattr(scorer, "get_metadata_routing"):
        return "sample_weight" in inspect.signature(scorer).parameters
    # scikit-learn's scorers take any keyword and pass it on to their metric, so only a trial can tell.
    X, y = np.zeros((2, 1)), np.array([1.0, 2.0])
    try:
        scorer(DummyRegressor().fit(X, y), X, y, sample_weight=np.ones(2))
    except Exception as error:  # The trial's data may not suit the metric, which says nothing of weights.
        return not (isinstance(error, TypeError) and "sample_weight" in str(error))
    return True
