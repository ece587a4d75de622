"""An estimator together with the columns that it reads and their scaling."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from qpsvr._numerics.arrays import Points, Vector, is_sparse
from qpsvr.core.certificate.report import Certificate
from qpsvr.core.problem import Problem
from qpsvr.core.validation import as_flag, as_points, as_vector, as_weights
from qpsvr.declarations import given_with_units, machines, own_score, read_target, target_kind
from qpsvr.estimators.inputs import with_scale_gamma
from qpsvr.routing import Wrapper

from .columns import Columns
from .frames import columns_of, encode_frame, is_frame
from .scaling import Scaling
from .table import listed

#: How the message about far values begins.
FAR_VALUES = "Far from the other values"


class Preparation(NamedTuple):
    """What a table learns from its training rows, apart from the model."""

    scaling: Scaling | None
    columns: Columns
    #: What stands for a blank in each column of X.
    fill: Vector | None


class TableEstimator(Wrapper):
    """An estimator for a table as it is. It encodes text, scales, and predicts in the target's own units.

    Parameters
    ----------
    estimator : such as ``SVR()`` or ``SVRCV()``.
    columns : which columns to read, and how. By default ``fit`` takes all the columns of its X.
    scale : whether to standardise. ``estimator_``, its certificate, ε and δ are then in those units. A
        search inside sees all the rows already scaled. Shape constraints need ``scale=False``.
    categorical : the names of further columns to one-hot encode, such as numeric codes.
    case : "merge" or "keep" categories that differ only in case or spacing. By default they are an error.
    unseen : a category that the fit never saw is an "error", or with "ignore" none of the known ones.
    fill_blank : whether a blank feature becomes the median of the training rows. By default it is an error.

    X is a pandas or Polars DataFrame, whose columns are matched by name, or an array of encoded columns.
    """

    estimator_: Any
    columns_: Columns
    scaling_: Scaling | None
    fill_: Vector | None

    def __init__(
        self,
        estimator: Any,
        columns: Columns | None = None,
        scale: bool = True,
        *,
        categorical: Collection[Any] = (),
        case: str | None = None,
        unseen: str = "error",
        fill_blank: bool = False,
    ) -> None:
        self.estimator, self.columns, self.scale = estimator, columns, scale
        self.categorical, self.case, self.unseen, self.fill_blank = categorical, case, unseen, fill_blank

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **more: Any) -> Self:
        """``more``, such as a search's ``groups``, goes to the estimator. It warns of far values."""
        more = self._routed(more) | ({} if sample_weight is None else {"sample_weight": sample_weight})
        self._refuse_unscaled(more)
        prepared, X, y = self.prepare(X, y, more.get("sample_weight"))
        self.warn_of_doubts(prepared)
        fitted = self.estimator_for(prepared).fit(X, y, **more)
        if (
            np.ndim(getattr(prepared.scaling, "y_scale", 1))
            and fitted.predict(X[:1]).shape[1:] != y.shape[1:]
        ):
            raise ValueError("The columns of y are not one output each. Set the estimator's target_kind.")
        return self.restore(fitted, *prepared)

    def build_problem(self, X: Any, y: Any, sample_weight: Any = None) -> Problem:
        """The problem that ``fit`` would solve."""
        self._refuse_unscaled({})
        prepared, X, y = self.prepare(X, y, sample_weight)
        self.warn_of_doubts(prepared)
        problem: Problem = self.estimator_for(prepared).build_problem(X, y, sample_weight)
        return problem

    def prepare(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Preparation, Points, Any]:
        """What these rows give, and X and y as the estimator takes them."""
        columns = self.columns_for(X, y)
        X, fill = self._encoded(columns, X), None
        weights = as_weights(sample_weight, X.shape[0])
        if as_flag(self.fill_blank, "fill_blank"):
            fill = SimpleImputer(strategy="median", keep_empty_features=True).fit(X[weights > 0]).statistics_
        X = _filled(X, fill, columns)
        if not as_flag(self.scale, "scale"):
            return Preparation(None, columns, fill), X, y
        target = self._target(y, X.shape[0])
        values = _midpoints(target) if target_kind(self.estimator) == "ends" else target
        # Centring would bring back the intercept that was asked to go.
        centre = all(getattr(machine, "fit_intercept", True) for machine in machines(self.estimator))
        scaling = Scaling.of(X, values, weights, centre=centre, exempt=columns.is_indicator)
        y = y if target is None else scaling.target(target)
        return Preparation(scaling, columns, fill), scaling.features(X), y

    def restore(
        self,
        estimator: Any,
        scaling: Scaling | None,
        columns: Columns | None = None,
        fill: Vector | None = None,
    ) -> Self:
        """Become fitted from stored parts. The columns are by default the constructor's."""
        self.estimator_, self.scaling_, self.fill_ = estimator, scaling, fill
        self.columns_ = columns or self.columns or Columns()
        return self

    def estimator_for(self, prepared: Preparation) -> Any:
        """An unfitted copy. A far feature must not set the kernel's width either."""
        gamma = getattr(prepared.scaling, "gamma", None)
        return clone(self.estimator) if gamma is None else with_scale_gamma(self.estimator, gamma)

    def warn_of_doubts(self, prepared: Preparation) -> None:
        """Only the user knows whether a far value is real, and whether dates make a time series."""
        columns = prepared.columns
        if self.columns is None and columns.dates:
            advice = "If the rows are a time series, test on later rows with cv=TimeSeriesSplit()."
            warnings.warn(f"Read {listed(columns.dates)} as days since 1970. {advice}", stacklevel=3)
        if far := getattr(prepared.scaling, "far", {}):
            found = [f"{listed(values.tolist(), 3)} in {columns.name_of(j)}" for j, values in far.items()]
            warnings.warn(
                f"{FAR_VALUES}: {'; '.join(found[:5])}{' and more' * (len(found) > 5)}. "
                "They are fitted as given, but set no scale. If one only means 'missing', remove it.",
                stacklevel=3,
            )

    def _target(self, y: Any, rows: int) -> Any:
        """y as numbers to scale, or ``None`` if it has no unit."""
        if target_kind(self.estimator) in ("classes", "order"):
            return None
        if (read := read_target(self.estimator, y, rows)) is not None:
            return read
        takers = self.estimator, *machines(self.estimator)
        if np.asarray(y).shape[1:] > (1,) and any(get_tags(each).target_tags.multi_output for each in takers):
            return as_points(y, "y")
        return as_vector(column_or_1d(y, warn=True), "y", rows)

    def _refuse_unscaled(self, more: dict[str, Any]) -> None:
        """These are in the units of X and y, and would mean something else beside the scaled columns."""
        for name in given_with_units(self.estimator, more) if self.scale else []:
            raise ValueError(
                f"{name} would not be scaled with the table. Scale the data yourself, and pass scale=False."
            )

    def columns_for(self, X: Any, y: Any) -> Columns:
        """The columns that ``fit`` would read."""
        if self.case not in (None, "merge", "keep"):
            raise ValueError(f"case must be 'merge', 'keep' or None, not {self.case!r}.")
        categorical = [self.categorical] if isinstance(self.categorical, str) else list(self.categorical)
        if self.columns is None and is_frame(X):
            return columns_of(X, getattr(y, "name", None), categorical, self.case)
        if categorical or self.case:
            raise ValueError(
                "categorical and case have no effect unless X is a DataFrame and columns is None."
            )
        return self.columns or Columns(indices=range(1, as_points(X, blanks=True).shape[1] + 1))

    def _encoded(self, columns: Columns, X: Any) -> Points:
        if self.unseen not in ("error", "ignore"):
            raise ValueError(f"unseen must be 'error' or 'ignore', not {self.unseen!r}.")
        if getattr(getattr(X, "dtype", None), "kind", "") == "M":
            raise ValueError("X is an array of dates. Put them in a DataFrame.")
        is_table = is_frame(X) and columns.features
        return as_points(encode_frame(columns, X, self.unseen) if is_table else X, blanks=True)

    def inner_features(self, X: Any) -> Points:
        """X as ``estimator_`` takes it."""
        check_is_fitted(self)
        X = _filled(self._encoded(self.columns_, X), self.fill_, self.columns_)
        return X if self.scaling_ is None else self.scaling_.features(X)

    def inner_target(self, y: Any) -> Any:
        """y as ``estimator_`` takes it."""
        check_is_fitted(self)
        target = None if self.scaling_ is None else self._target(y, len(y))
        return y if self.scaling_ is None or target is None else self.scaling_.target(target)

    def predict(self, X: Any) -> Any:
        return self._in_units_of_y("predict", X)

    def predict_quantiles(self, X: Any) -> Any:
        """For an estimator of several quantiles, also inside a search or a pipeline."""
        return self._in_units_of_y("predict_quantiles", X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """For an estimator with intervals."""
        return self._in_units_of_y("predict_interval", X, coverage)

    def _in_units_of_y(self, method: str, X: Any, *more: Any) -> Any:
        X, model = self.inner_features(X), self.estimator_
        while not hasattr(model, method) and (
            isinstance(model, Pipeline) or hasattr(model, "best_estimator_")
        ):
            if isinstance(model, Pipeline):
                X, model = model[:-1].transform(X) if len(model) > 1 else X, model[-1]
            else:
                model = model.best_estimator_
        f = getattr(model, method)(X, *more)
        return f if self.scaling_ is None or is_classifier(self) else self.scaling_.original_units(f)

    def decision_function(self, X: Any) -> Vector:
        """A classifier's f, which is positive for ``estimator_.classes_[1]``."""
        X = self.inner_features(X)
        f: Vector = self.estimator_.decision_function(X)
        return f

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², a classifier's accuracy, or the estimator's own score if it aims at something else."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if (own := own_score(self.estimator, y)) and own.scorer:
            return float(own.scorer(self, X, y, **weights))
        return float(self.estimator_.score(self.inner_features(X), self.inner_target(y), **weights))

    @property
    def n_features_in_(self) -> int:
        return len(self.columns_.features) or self.columns_.width

    @property
    def classes_(self) -> Any:
        return self.estimator_.classes_

    @property
    def certificate_(self) -> Certificate | None:
        certificate: Certificate | None = self.estimator_.certificate_
        return certificate

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)


def _filled(X: Points, fill: Vector | None, columns: Columns) -> Points:
    """X is a private copy, and is changed in place."""
    if fill is not None and X.shape[1] != len(fill):
        raise ValueError(f"X has {X.shape[1]} columns, but the model was fitted on {len(fill)}.")
    values = X.data if is_sparse(X) else X
    if (is_blank := np.isnan(values)).any():
        rows, places = (X != X).nonzero()  # Only NaN differs from itself.
        if fill is None:
            raise ValueError(
                f"Row {rows[0]} is blank (NaN) in {columns.name_of(places[0])}. "
                "Drop the row, or pass fill_blank=True."
            )
        values[is_blank] = fill[places]
    return X


def _midpoints(ends: Any) -> Vector:
    """Of intervals. One with an open end counts as its other end."""
    return np.asarray(np.ma.masked_invalid(ends.reshape(len(ends), -1)).mean(axis=1).filled(np.nan))
