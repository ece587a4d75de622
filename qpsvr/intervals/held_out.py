"""The models that did not see each training row: by exact leave-one-out, or by refits in folds."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags, indexable
from sklearn.utils.validation import has_fit_parameter

from qpsvr._numerics.arrays import Index, Vector, take
from qpsvr.core.models import Model
from qpsvr.estimators import KernelMachine
from qpsvr.sensitivity.family import ModelFamily
from qpsvr.sensitivity.left_out import leave_one_out
from qpsvr.tables import Scaling, TableEstimator
from qpsvr.tuning.splits import Splits
from qpsvr.wrappers import layers, machine_in, tables_in


@dataclass(frozen=True, eq=False)
class HeldOut:
    #: A ``ModelFamily`` in the units of the innermost estimator, or the fitted estimator of each fold.
    models: ModelFamily | list[Any]
    #: For each training row, the number of its model. It is −1 where the row has no weight.
    model_of_row: Index
    #: y less that model's prediction, in the rows that have a model.
    residuals: Any
    #: What is added to each interval's ends, so that rounding cannot put a tied target outside.
    margin: Any = 0.0

    def predict(self, estimator: Any, X: Any) -> Any:
        """For each point, what the model of each counted row predicts. ``estimator`` is the whole fit."""
        if isinstance(self.models, ModelFamily):
            values = self.models.predict(inner_features(estimator, X))
            for scaling in reversed(_scalings(estimator)):
                values = scaling.original_units(values)  # Such a model has one output.
        else:
            values = np.stack(
                [
                    model.predict(_as_seen(model, X, self.model_of_row != k))
                    for k, model in enumerate(self.models)
                ],
                axis=1,
            )
        return values[:, self.model_of_row[self.model_of_row >= 0]]

    def changed(self, estimator: Callable[[Any], Any], function: Callable[[Model], Any]) -> HeldOut:
        """With each fold's estimator, or each function of the family, passed through that argument."""
        models = self.models
        if isinstance(models, list):
            return replace(self, models=list(map(estimator, models)))
        others = {number: function(model) for number, model in models.others.items()}
        return replace(self, models=replace(models, shared=function(models.shared), others=others))


def _scalings(fitted: Any) -> list[Scaling]:
    return [table.scaling_ for table in tables_in(fitted) if table.scaling_ is not None]


def inner_features(fitted: Any, X: Any) -> Any:
    """X as the innermost estimator takes it."""
    for table in tables_in(fitted):
        X = table.inner_features(X)
    return X


def has_paths(fitted: Any) -> bool:
    """Whether this is one ``Problem``'s estimator, with nothing tuned, so that leave-one-out is exact."""
    *outer, machine = layers(fitted)
    return isinstance(machine, KernelMachine) and len(outer) == len(tables_in(fitted))


def from_paths(fitted: Any, X: Any, y: Any, weights: Vector) -> HeldOut:
    """Each model keeps the scaling and the γ of the fit to all the rows."""
    X, unit = inner_features(fitted, X), 1.0
    for scaling in _scalings(fitted):
        y, unit = scaling.target(y), unit * scaling.y_scale
    fitted = machine_in(fitted)
    limits = {"solver": fitted.build_solver(), "cache_size": fitted.cache_size, "n_jobs": fitted.n_jobs}
    found = leave_one_out(fitted.build_problem(X, y, weights), **limits)
    counted = weights > 0
    return HeldOut(
        found.models, np.where(counted, np.arange(len(weights)), -1), unit * found.residuals[counted]
    )


def from_refits(
    fitted: Any,
    X: Any,
    y: Any,
    data: dict[str, Any],
    weights: Vector,
    splits: Splits,
    advance: Callable[[], None],
) -> HeldOut:
    """``data`` are the other arguments of ``fit``."""
    model_of_row, models = _fold_of_row(splits, weights), []
    (X,), residuals = indexable(X), np.zeros(y.shape)
    for fold in range(len(splits.folds)):
        in_training, test = model_of_row != fold, np.flatnonzero(model_of_row == fold)
        train, model = np.flatnonzero(in_training), _for_fold(fitted, in_training)
        own = {name: _rows_of(values, train, len(y)) for name, values in data.items()}
        # The fit to all the rows has given any advice already.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                models.append(model.fit(_as_seen(model, take(X, train), in_training), y[train], **own))
            except ValueError as error:
                raise ValueError(
                    f"The estimator is fitted again in each fold, and failed in fold {fold}. {error}"
                ) from error
        for warning in (warning for warning in caught if warning.category is not UserWarning):
            warnings.warn(warning.message, stacklevel=3)
        residuals[test] = y[test] - model.predict(_as_seen(model, take(X, test), in_training))
        advance()
    return HeldOut(models, model_of_row, residuals[model_of_row >= 0])


def takes_groups(estimator: Any) -> bool:
    """Whether it has folds of its own. scikit-learn's searches take ``groups`` among their ``params``."""
    inner = _inside_tables(estimator)
    return hasattr(inner, "cv") and any(has_fit_parameter(inner, name) for name in ("groups", "params"))


def _inside_tables(unfitted: Any) -> Any:
    return _inside_tables(unfitted.estimator) if isinstance(unfitted, TableEstimator) else unfitted


def _fold_of_row(splits: Splits, weights: Vector) -> Index:
    """Raises ``ValueError`` unless each row is tested once, by a model that is trained on all other folds."""
    counted, fold_of_row = weights > 0, np.full(len(weights), -1)
    for fold, (_, test) in enumerate(splits.folds):
        fold_of_row[test] = fold
    for fold, (train, test) in enumerate(splits.folds):
        others = np.flatnonzero(counted & (fold_of_row != fold) & (fold_of_row >= 0))
        trained = np.sort(train[counted[train]])
        if not (np.array_equal(trained, others) and len(trained) + counted[test].sum() == counted.sum()):
            raise ValueError(
                "cv must test each row once and train on all the other rows, as KFold does, but split "
                f"{fold} does not. For rows in time order, a number such as cv=10 gives consecutive folds."
            )
    return np.where(counted, fold_of_row, -1)


def _for_fold(fitted: Any, in_training: Any) -> Any:
    """An unfitted copy that is quiet, and that knows the categories of all the rows."""
    model, own = clone(fitted), fitted.get_params(deep=False)
    table, inner = getattr(fitted, "best_estimator_", fitted), _inside_tables(model)
    if "categorical" in own and isinstance(table, TableEstimator):
        model.set_params(columns=table.columns_, categorical=(), case=None)
    if getattr(inner, "verbose", False) is not False:
        inner.set_params(verbose=False)
    if isinstance(inner, KernelMachine) and np.ndim(epsilon := vars(inner).get("epsilon", 0)):
        inner.set_params(epsilon=np.asarray(epsilon)[in_training])
    return model


def _as_seen(model: Any, X: Any, in_training: Any) -> Any:
    """A precomputed kernel has columns only for the model's own training rows."""
    if not get_tags(model).input_tags.pairwise:
        return X
    return take(X if hasattr(X, "shape") else np.asarray(X), np.flatnonzero(in_training), axis=1)


def _rows_of(values: Any, rows: Index, count: int) -> Any:
    """As in scikit-learn's cross-validation, an argument is split if it has one entry per row."""
    shape = getattr(values, "shape", None) or np.shape(values)
    return take(indexable(values)[0], rows) if shape[:1] == (count,) else values
