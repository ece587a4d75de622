"""How near predictions are to the target."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import is_classifier

from qpsvr.tables.datasets import is_missing

_NAMES = {"rmse": "RMSE", "mae": "MAE", "r2": "R²", "accuracy": "accuracy", "coverage": "coverage"}


def scores(model: Any, y: Any, predicted: Any, weights: Any = None) -> dict[str, float] | None:
    """Over the rows whose target is known, if there are any."""
    known = ~is_missing(y)
    if not known.any():
        return None
    y, predicted, weights = y[known], predicted[known], None if weights is None else weights[known]
    if is_classifier(model):
        return {"rows": len(y), "accuracy": float(np.average(y == predicted, weights=weights))}
    unit = max(np.abs(y).max(), np.abs(predicted).max()) or 1.0  # Keeps the squares in range.
    pair = {"y_true": y / unit, "y_pred": predicted / unit, "sample_weight": weights}
    return {
        "rows": len(y),
        "rmse": unit * metrics.root_mean_squared_error(**pair),
        "mae": unit * metrics.mean_absolute_error(**pair),
        "r2": metrics.r2_score(**pair) if np.ptp(y) > 0 else math.nan,
    }


def covered(y: Any, lower: Any, upper: Any) -> float:
    """The share of the known targets that lie in their interval."""
    return float(((lower <= y) & (y <= upper))[~is_missing(y)].mean())


def in_words(errors: dict[str, float] | None) -> str:
    if errors is None:
        return ""
    figures = (f"{label} {errors[key]:.6g}" for key, label in _NAMES.items() if key in errors)
    return f"{', '.join(figures)} ({errors['rows']:,} rows with a target)."
