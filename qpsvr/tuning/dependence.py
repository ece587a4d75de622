"""Signs that the rows of a table are not independent, which would let test rows leak into training."""

from __future__ import annotations

import math
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.utils import indexable

from qpsvr._numerics.arrays import Index, Vector
from qpsvr.core.kernels.items import as_items, distinct_rows
from qpsvr.tables.frames import is_frame

from .splits import Splits

#: Neighbouring targets are alike if their ranks correlate by this much, and by so many standard errors.
_ALIKE, _STANDARD_ERRORS = 0.5, 4
#: Above this share of rows with an exact copy, the copies are probably no accident.
_MANY_COPIES = 0.2


def copies_in(X: Any, y: Vector, weights: Vector) -> Index | None:
    """If many rows have an exact copy, as after a bad join, a group number for each row."""
    rows = np.flatnonzero(weights)
    targets = np.unique(y[rows], return_inverse=True)[1]
    if np.mean(np.bincount(targets)[targets] > 1) <= _MANY_COPIES:
        return None
    if is_frame(X):  # It may hold text.
        points = pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(np.asarray(X)[rows]), index=False))[0]
    else:
        points = distinct_rows(as_items(indexable(X)[0]), rows)[1]
    # Where one point has different targets, as in a survey, its rows are separate measurements.
    is_copied = (np.bincount(points) > 1) & (pd.Series(targets).groupby(points).nunique().to_numpy() == 1)
    if not points.any() or np.mean(is_copied[points]) <= _MANY_COPIES:
        return None
    groups = np.zeros(len(y), dtype=np.intp)
    groups[rows] = np.unique(points * len(rows) + targets, return_inverse=True)[1]
    return groups


def shuffled_splits(copies: Index | None, weights: Vector, folds: int, seed: int) -> Splits:
    """Folds that keep the ``copies`` of a row together."""
    splits = Splits.of(None, None, None, copies, weights, folds=folds, seed=seed)
    return splits if copies is None else described_as_copies(splits)


def described_as_copies(splits: Splits) -> Splits:
    return replace(splits, description=f"{len(splits.folds)} shuffled folds that keep repeated rows together")


def warn_if_ordered(X: Any, y: Vector, weights: Vector, copies: Index | None, consequence: str) -> None:
    """Warn if X is indexed by time, or if neighbouring targets are alike. X is as the user gave it.

    It is for a method that treats the rows as if they came in random order.
    """
    y = y[weights > 0]
    if copies is not None:
        y = y[np.sort(np.unique(copies[weights > 0], return_index=True)[1])]
    ranks = rankdata(y) - (len(y) + 1) / 2
    likeness = float(ranks[1:] @ ranks[:-1] / (ranks @ ranks or 1.0))
    if isinstance(getattr(X, "index", None), pd.DatetimeIndex | pd.PeriodIndex):
        sign = "The rows are indexed by time"
    elif likeness > max(_ALIKE, _STANDARD_ERRORS / math.sqrt(len(y))):
        sign = f"Neighbouring rows have similar targets (correlation {likeness:.2f}), as in a time series"
    else:
        return
    warnings.warn(f"{sign}. {consequence}", UserWarning, stacklevel=3)
