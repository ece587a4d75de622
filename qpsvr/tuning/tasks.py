"""The unit of work that goes to joblib: one fold and one γ, over many values of C and ε."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from qpsvr._numerics.arrays import Index, Points, Vector
from qpsvr.core.kernels.items import Items
from qpsvr.core.losses import Loss
from qpsvr.core.losses.base import with_parameters
from qpsvr.core.outcome import warnings_silenced
from qpsvr.estimators import SVR
from qpsvr.estimators.inputs import column_names
from qpsvr.estimators.solving import is_uncertified, threads_of
from qpsvr.tables import TableEstimator

from .grid import Point
from .path import walk
from .scoring import tempered_r2
from .splits import points_of

#: What is recorded of each fit.
RECORD = np.dtype(
    [
        ("score", float),
        ("tempered", float),
        ("far", float),
        ("found", float),
        ("fit_time", float),
        ("score_time", float),
        ("gap", float),
        ("uncertified", bool),
    ]
)


@dataclass
class Plan:
    """What all the tasks of a search share, apart from the data."""

    scorer: Any
    #: Each row's weight in the scores, or ``None`` if they are not weighted.
    score_weights: Vector | None
    #: If the score is the default R² and there are far targets, the weights of ``tempered_r2``.
    tempered: Vector | None
    #: What scales or fills each fold, if anything.
    table: TableEstimator | None
    #: The bound on each task's threads.
    n_jobs: int | None
    #: Set when the search is interrupted, since joblib cannot stop a thread.
    abandoned: bool = False


@dataclass(frozen=True, eq=False)
class Task:
    """The rows of one fold, and the points of one γ."""

    number: int
    template: SVR
    points: list[Point]
    train: Index
    test: Index


@dataclass(frozen=True, eq=False)
class TaskResult:
    number: int
    #: A ``RECORD`` for each of the task's points.
    records: Any
    #: The message of the first uncertified fit, or "".
    message: str


def configured(template: SVR, **point: Any) -> SVR:
    """An unfitted copy of the template at this point of the grid."""
    if isinstance(template.loss, Loss) and "epsilon" in point:
        point["loss"] = with_parameters(template.loss, {"epsilon": point.pop("epsilon")})
    model: SVR = clone(template).set_params(**point)
    return model


def run_task(plan: Plan, X: Points, y: Vector, weights: Vector, task: Task) -> TaskResult:
    train, test, gamma, started = task.train, task.test, task.points[0].gamma, time.perf_counter()
    model = configured(task.template, **({} if gamma is None else {"gamma": gamma}))
    X_train, X_test = (points_of(X, model.kernel, rows, train) for rows in (train, test))
    y_train, scored = y[train], model
    if isinstance(X, Items):
        X_train, X_test = X_train.given(), X_test.given()
    names = column_names(X_train)
    if plan.table is not None:
        scored = clone(plan.table).set_params(estimator=model)
        prepared, X_train, y_train = scored.prepare(X_train, y_train, weights[train])
        scored.restore(model := scored.estimator_for(prepared), *prepared)
    extras = {} if plan.score_weights is None else {"sample_weight": plan.score_weights[test]}
    records, message = np.zeros(len(task.points), dtype=RECORD), ""
    solver, problem = model.build_solver(), model.build_problem(X_train, y_train, weights[train])
    del X_train  # The problem has its own copy, and a kernel matrix is large.
    with threads_of(solver, plan.n_jobs), warnings_silenced():
        for place, point, solution in walk(problem, [point[:2] for point in task.points], solver):
            solved, scores = time.perf_counter(), (np.nan, np.nan, 0.0, 0.0)
            if solution.has_model:
                # A scorer may read the parameters as well as the predictions.
                model.C = point.C
                if isinstance(model.loss, Loss):
                    model.loss = point.loss
                else:
                    model.epsilon = point.loss.epsilon  # type: ignore[attr-defined]
                model.adopt(point, solution, feature_names=names if plan.table is None else None)
                if plan.tempered is None:
                    scores = plan.scorer(scored, X_test, y[test], **extras), np.nan, 0.0, 0.0
                else:
                    weighings = extras["sample_weight"], plan.tempered[test]
                    scores = _with_far(y[test], scored.predict(X_test), y[train], *weighings)
            finished, uncertified = time.perf_counter(), is_uncertified(solution)
            gap = solution.certificate.relative_gap
            records[place] = *scores, solved - started, finished - solved, gap, uncertified
            started, message = finished, message or solution.message * uncertified
            if plan.abandoned:
                break
    return TaskResult(task.number, records, message)


def _with_far(
    y: Vector, f: Vector, y_train: Vector, weights: Vector, tempered: Vector
) -> tuple[float, float, float, float]:
    """The score with full weight on the found targets, the tempered score, and the far and found counts.

    A far target is found if the model removes over half of the squared error that the median would make.
    Equal targets count once in all, since a missing-value code is one number however often it occurs.
    """
    is_far = tempered < weights
    is_found = is_far & (np.sqrt(2) * np.abs(y - f) < np.abs(y - np.median(y_train)))
    _, groups, counts = np.unique(np.append(y, y_train), return_inverse=True, return_counts=True)
    votes = 1 / counts[groups[: len(y)]]
    score = tempered_r2(y, f, weights, np.where(is_found, weights, tempered))
    return score, tempered_r2(y, f, weights, tempered), float(votes @ is_far), float(votes @ is_found)
