"""An estimator together with the columns that it reads and their scaling."""

from __future__ import annotations

from typing import Any, Self

from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from qpsvr.core.arrays import Points, Vector, as_points, as_vector
from qpsvr.core.certificate import Certificate
from qpsvr.core.problem import Problem

from ..core.arrays import as_weights
from .columns import Columns
from .scaling import Scaling


class TableEstimator(BaseEstimator):  # type: ignore[misc]
    """What ``qpsvr fit`` makes: it takes a table's own columns, and predicts in the target's own units.

    X is a DataFrame, whose columns are matched by name, or an array of the encoded but unscaled columns.
    With ``scale``, the inner ``estimator_`` and its certificate are in standardised units, as are ε and δ.
    """

    estimator_: Any
    scaling_: Scaling | None

    def __init__(self, estimator: Any, columns: Columns, scale: bool = True) -> None:
        self.estimator, self.columns, self.scale = estimator, columns, scale

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        scaling, X, y = self.standardise(X, y, sample_weight)
        return self.restore(clone(self.estimator).fit(X, y, sample_weight=sample_weight), scaling)

    def build_problem(self, X: Any, y: Any, sample_weight: Any = None) -> Problem:
        """The problem that ``fit`` would solve."""
        _, X, y = self.standardise(X, y, sample_weight)
        problem: Problem = self.estimator.build_problem(X, y, sample_weight)
        return problem

    def standardise(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Scaling | None, Points, Any]:
        """The scaling that these rows give, and X and y under it."""
        X = self._encoded(X)
        if not self.scale:
            return None, X, y
        target = None if is_classifier(self) else as_vector(y, "y", X.shape[0])
        # Centring would bring back the intercept that was asked to go.
        centre = bool(self.estimator.fit_intercept)
        weights = as_weights(sample_weight, X.shape[0])
        scaling = Scaling.of(X, target, weights, centre=centre, exempt=self.columns.is_indicator)
        return scaling, scaling.features(X), y if target is None else scaling.target(target)

    def restore(self, estimator: Any, scaling: Scaling | None) -> Self:
        """Become fitted from stored parts."""
        self.estimator_, self.scaling_ = estimator, scaling
        return self

    def _encoded(self, X: Any) -> Points:
        is_frame = hasattr(X, "iloc") and self.columns.indices is None
        return as_points(self.columns.encode_frame(X) if is_frame else X)

    def inner_features(self, X: Any) -> Points:
        """X as ``estimator_`` takes it."""
        check_is_fitted(self)
        return self._encoded(X) if self.scaling_ is None else self.scaling_.features(self._encoded(X))

    def inner_target(self, y: Any) -> Any:
        """y as ``estimator_`` takes it."""
        check_is_fitted(self)
        return y if self.scaling_ is None or is_classifier(self) else self.scaling_.target(as_vector(y, "y"))

    def predict(self, X: Any) -> Any:
        X = self.inner_features(X)
        f = self.estimator_.predict(X)
        return f if self.scaling_ is None or is_classifier(self) else self.scaling_.original_units(f)

    def decision_function(self, X: Any) -> Vector:
        """A classifier's f, which is positive for ``estimator_.classes_[1]``."""
        X = self.inner_features(X)
        f: Vector = self.estimator_.decision_function(X)
        return f

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or a classifier's accuracy."""
        measure = accuracy_score if is_classifier(self) else r2_score
        return float(measure(y, self.predict(X), sample_weight=sample_weight))

    @property
    def classes_(self) -> Any:
        return self.estimator_.classes_

    @property
    def certificate_(self) -> Certificate | None:
        certificate: Certificate | None = self.estimator_.certificate_
        return certificate

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)
