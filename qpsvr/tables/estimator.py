"""An estimator together with the columns that it reads and their scaling."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from qpsvr._numerics.arrays import Points, Vector
from qpsvr.core.certificate.report import Certificate
from qpsvr.core.problem import Problem
from qpsvr.core.validation import as_flag, as_points, as_vector, as_weights

from .columns import Columns
from .frames import columns_of, encode_frame, is_frame
from .scaling import Scaling


class TableEstimator(BaseEstimator):  # type: ignore[misc]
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

    X is a pandas or Polars DataFrame, whose columns are matched by name, or an array of encoded columns.
    """

    estimator_: Any
    columns_: Columns
    scaling_: Scaling | None

    def __init__(
        self,
        estimator: Any,
        columns: Columns | None = None,
        scale: bool = True,
        *,
        categorical: Collection[Any] = (),
        case: str | None = None,
        unseen: str = "error",
    ) -> None:
        self.estimator, self.columns, self.scale = estimator, columns, scale
        self.categorical, self.case, self.unseen = categorical, case, unseen

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **more: Any) -> Self:
        """``more``, such as a search's ``groups``, goes to the estimator's ``fit``."""
        columns = self.columns_for(X, y)
        self._refuse_unscaled(more)
        scaling, X, y = self.standardise(X, y, sample_weight, columns)
        more |= {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.restore(clone(self.estimator).fit(X, y, **more), scaling, columns)

    def build_problem(self, X: Any, y: Any, sample_weight: Any = None) -> Problem:
        """The problem that ``fit`` would solve."""
        self._refuse_unscaled({})
        _, X, y = self.standardise(X, y, sample_weight)
        problem: Problem = self.estimator.build_problem(X, y, sample_weight)
        return problem

    def standardise(
        self, X: Any, y: Any, sample_weight: Any = None, columns: Columns | None = None
    ) -> tuple[Scaling | None, Points, Any]:
        """The scaling that these rows give, and X and y under it."""
        columns = columns or self.columns_for(X, y)
        X = self._encoded(columns, X)
        if not as_flag(self.scale, "scale"):
            return None, X, y
        # Intervals and several outputs keep their own units.
        is_kept = is_classifier(self) or (self._is_formulated and np.ndim(y) == 2)
        target = None if is_kept else as_vector(column_or_1d(y, warn=True), "y", X.shape[0])
        # Centring would bring back the intercept that was asked to go.
        centre = bool(getattr(self.estimator, "fit_intercept", True))
        weights = as_weights(sample_weight, X.shape[0])
        scaling = Scaling.of(X, target, weights, centre=centre, exempt=columns.is_indicator)
        return scaling, scaling.features(X), y if target is None else scaling.target(target)

    def restore(self, estimator: Any, scaling: Scaling | None, columns: Columns | None = None) -> Self:
        """Become fitted from stored parts. The columns are by default the constructor's."""
        self.estimator_, self.scaling_ = estimator, scaling
        self.columns_ = columns or self.columns or Columns()
        return self

    def _refuse_unscaled(self, more: dict[str, Any]) -> None:
        """These are in the units of X and y, and would mean something else beside the scaled columns."""
        nested = self.estimator.get_params() if hasattr(self.estimator, "get_params") else {}
        for path, value in (nested | more).items() if self.scale else []:
            name = path.rpartition("__")[2]
            has_points = (
                name in ("constraints", "points", "gradients") and value is not None and np.size(value)
            )
            if has_points or (name == "trend" and callable(value)):
                raise ValueError(
                    f"{name} would not be scaled with the table. "
                    "Scale the data yourself, and pass scale=False."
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
        return self.columns or Columns(indices=range(1, as_points(X).shape[1] + 1))

    def _encoded(self, columns: Columns, X: Any) -> Points:
        if self.unseen not in ("error", "ignore"):
            raise ValueError(f"unseen must be 'error' or 'ignore', not {self.unseen!r}.")
        return as_points(encode_frame(columns, X, self.unseen) if is_frame(X) and columns.features else X)

    def inner_features(self, X: Any) -> Points:
        """X as ``estimator_`` takes it."""
        check_is_fitted(self)
        X = self._encoded(self.columns_, X)
        return X if self.scaling_ is None else self.scaling_.features(X)

    def inner_target(self, y: Any) -> Any:
        """y as ``estimator_`` takes it."""
        check_is_fitted(self)
        if self.scaling_ is None or is_classifier(self):
            return y
        return self.scaling_.target(
            np.asarray(y, dtype=np.float64) if self._is_formulated else as_vector(y, "y")
        )

    def predict(self, X: Any) -> Any:
        X = self.inner_features(X)
        f = self.estimator_.predict(X)
        return f if self.scaling_ is None or is_classifier(self) else self.scaling_.original_units(f)

    def predict_quantiles(self, X: Any) -> Any:
        """For a ``JointQuantileSVR``."""
        f = self.estimator_.predict_quantiles(self.inner_features(X))
        return f if self.scaling_ is None else self.scaling_.original_units(f)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """For a ``JackknifePlus``."""
        ends = self.estimator_.predict_interval(self.inner_features(X), coverage)
        return ends if self.scaling_ is None else self.scaling_.original_units(ends)

    @property
    def _is_formulated(self) -> bool:
        return hasattr(self.estimator, "formulate")

    def decision_function(self, X: Any) -> Vector:
        """A classifier's f, which is positive for ``estimator_.classes_[1]``."""
        X = self.inner_features(X)
        f: Vector = self.estimator_.decision_function(X)
        return f

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², a classifier's accuracy, or a variant's own score."""
        if self._is_formulated:
            weights = {} if sample_weight is None else {"sample_weight": sample_weight}
            return float(self.estimator_.score(self.inner_features(X), self.inner_target(y), **weights))
        measure = accuracy_score if is_classifier(self) else r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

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
