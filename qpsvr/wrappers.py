"""Estimators that predict with another one: tables, searches and intervals."""

from __future__ import annotations

from typing import Any

from .tables import TableEstimator


def layers(estimator: Any) -> list[Any]:
    """A fitted estimator, the one that it predicts with, and so on inwards."""
    inner = getattr(estimator, "best_estimator_", getattr(estimator, "estimator_", None))
    return [estimator] if inner is None else [estimator, *layers(inner)]


def tables_in(estimator: Any) -> list[TableEstimator]:
    return [layer for layer in layers(estimator) if isinstance(layer, TableEstimator)]


def machine_in(estimator: Any) -> Any:
    """The innermost of the ``layers``."""
    return layers(estimator)[-1]
