"""The score by which a search chooses, when the user names none."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.dummy import DummyRegressor
from sklearn.metrics import check_scoring, r2_score

from qpsvr._numerics.arrays import Mask, Matrix, Vector
from qpsvr.core.losses import Loss, Pinball, SquaredEpsilonInsensitive
from qpsvr.core.problem import Problem
from qpsvr.core.validation import as_vector
from qpsvr.declarations import R2, Score, quantile_score
from qpsvr.estimators.inputs import variance
from qpsvr.tables import TableEstimator
from qpsvr.tables.far import is_outside
from qpsvr.tables.scaling import capped, ordinary_moments

from .grid import y_limits

SEVERAL = Score("several_quantiles")
#: Beyond this many deviations, a target would leave too few digits of a score to the other rows.
FARTHEST = 1e4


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


def tempered_r2(y: Vector, f: Vector, weights: Vector, tempered: Vector) -> float:
    """R² under the ``tempered`` weights, times the share of the variance that is left under them.

    It ranks models by the rows that count in full, and does not claim to explain the others.
    """
    share = variance(y, tempered) / whole if (whole := variance(y, weights)) else 1.0
    return float(r2_score(y, f, sample_weight=tempered)) * share


def predicts_far_targets(far: Matrix, found: Matrix) -> Mask:
    """For each model: whether it found over two thirds of the far targets, given both counts by fold.

    Codes that happen to be neighbours predict each other, so a few prove nothing.
    """
    return np.asarray(3 * found.sum(axis=1) > 2 * far.sum(axis=1))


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


def score_of(losses: Sequence[object]) -> Score:
    """What a search over these losses aims at. It has no scorer if they aim at different quantiles."""
    first, *others = measures = [own_measure(loss) for loss in losses]
    if any(other != first for other in others):
        return SEVERAL if any(isinstance(each, Pinball) and each.tau != 0.5 for each in measures) else R2
    if first is None:
        return R2
    return quantile_score(first.tau) if type(first) is Pinball else Score(f"neg_{first}")


@np.errstate(all="ignore")
def score_weights(problem: Problem, measure: Loss | None, farthest: float = FARTHEST) -> Vector:
    """Each row's weight in a default score, under which no single row can decide it.

    The cost of missing a far target grows only linearly with its distance, up to ``farthest`` deviations. So
    a real peak is worth learning, while a code such as 9999 adds almost the same to every model's loss.
    """
    y, weights, limits = problem.y, capped(problem.sample_weight), y_limits(problem)
    if (is_far := is_outside(y, limits)).any():
        centre, deviation = ordinary_moments(y[:, None], problem.sample_weight, limits)
        loss, r = (measure or SquaredEpsilonInsensitive(0.0)).value, y[is_far] - centre
        cost = loss(deviation * np.sign(r), y[is_far]) * np.minimum(np.abs(r) / deviation, farthest)
        weights[is_far] *= np.where(cost > 0, np.fmin(1, cost / loss(r, y[is_far])), 1)
    return weights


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
