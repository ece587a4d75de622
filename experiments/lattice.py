"""A search that has no edge, for any estimator. ``SVRCV`` extends its grid too, but tunes only ``SVR``."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.model_selection import KFold, cross_val_score

from .workloads import SEED

#: Each parameter's start on standardised data, and the factor of a step. γ is divided by the columns of X.
_AXES = {
    "C": (2.0, 4), "gamma": (0.3, 3), "epsilon": (0.1, 3), "delta": (0.5, 3),
    "ridge": (0.3, 4), "smoothness": (1.0, 8), "sharing": (1.0, 8),
}  # fmt: skip
#: A step must raise the score by this much, so that the search ends where the score is flat.
GAIN = 1e-3


@dataclass(eq=False, repr=False)
class LatticeSearch(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """It moves to the best neighbour on a logarithmic lattice that has no bounds, until none gains.

    So the chosen point has been compared with a smaller and a larger value of each of the ``parameters``.
    The first two also step against each other, along the ridge on which a larger C makes up for a smaller γ.
    """

    estimator: Any
    parameters: tuple[str, ...]
    scoring: Any = "r2"

    def fit(self, X: Any, y: Any, **rows: Any) -> Self:
        def arguments(point: tuple[int, ...]) -> dict[str, float]:
            values = {
                name: _AXES[name][0] * _AXES[name][1] ** k
                for name, k in zip(self.parameters, point, strict=True)
            }
            return values | {"gamma": values["gamma"] / X.shape[1]}

        @cache
        def score(point: tuple[int, ...]) -> float:
            model, folds = (
                clone(self.estimator).set_params(**arguments(point)),
                KFold(3, shuffle=True, random_state=SEED),
            )
            found = cross_val_score(
                model, X, y, cv=folds, scoring=self.scoring, params=rows, error_score="raise"
            )
            return float(np.nan_to_num(found.mean(), nan=-math.inf))

        axes = np.eye(len(self.parameters), dtype=int)
        steps, point = np.vstack([axes, axes[0] - axes[1]]), (0,) * len(axes)
        while True:
            best = max((tuple(each) for each in (point + np.vstack([steps, -steps])).tolist()), key=score)
            if not score(best) > score(point) + GAIN:
                break
            point = best
        self.best_params_ = arguments(point)
        self.best_estimator_ = clone(self.estimator).set_params(**self.best_params_).fit(X, y, **rows)
        return self

    def predict(self, X: Any) -> Any:
        return self.best_estimator_.predict(X)
