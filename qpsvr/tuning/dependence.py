"""Signs that the rows of a table are not independent, which would let test rows leak into training."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import rankdata

from qpsvr._numerics.arrays import Index, Points, Vector, is_sparse
from qpsvr.core.kernels.items import distinct_rows

#: Neighbouring targets are alike if their ranks correlate by this much, and by so many standard errors.
_ALIKE, _STANDARD_ERRORS = 0.5, 4
#: X takes few values if it has at most this many, or if it has this many rows for each.
_FEW_VALUES, _ROWS_PER_VALUE = 10, 10


def repeats_in(X: Any, weights: Vector) -> Index | None:
    """A number for each row, which rows with equal X share. They are numbered in the order of the table.

    It is ``None`` if no rows are equal, or if X takes so few values that new rows will repeat them too.
    It warns where X cannot show that.
    """
    points, rows = _as_numbers(X), np.flatnonzero(weights)
    first, group = distinct_rows(points, rows)
    count, most = len(first), len(rows) / _ROWS_PER_VALUE
    is_few = count <= _FEW_VALUES or count < min(most, math.sqrt(2 * len(rows)))
    if count == len(rows):
        return None
    may_be_samples = count > _FEW_VALUES and not (is_few and _is_a_grid(points[rows[first]]))
    # Equal rows are no accident if they agree in columns that would give far more combinations.
    # Among few rows that takes more, since some columns may follow from one, as its sine does from an angle.
    combinations, enough = 1.0, max(most, count**3) if is_few else most
    for counts in _value_counts(points, rows):
        combinations *= len(rows) ** 2 / float(counts @ counts)
        if may_be_samples and max(combinations, count) > enough:
            numbers = np.zeros(len(weights), dtype=np.intp)
            numbers[rows] = pd.factorize(group)[0]
            return numbers
    if is_few and 2 * count <= len(rows) and combinations > _ROWS_PER_VALUE * count:
        warnings.warn(
            f"X has only {count} different rows, so new rows are taken to repeat them. If they are repeated "
            f"measurements of {count} samples, the scores and intervals will be too good. Pass groups for "
            "that, or pass cv to keep this choice.",
            UserWarning,
            stacklevel=3,
        )
    return None


def _is_a_grid(distinct: Points) -> bool:
    """Whether a column of evenly spaced values, such as the hour, tells these rows apart and sets the others.

    Along a sample number, a column's mean squared step is twice its variance. Along an hour it is far less.
    """
    if is_sparse(distinct) or len(distinct) == 1:
        return False
    table = distinct.astype(np.float64)
    steps = np.diff(np.sort(table, axis=0), axis=0)
    is_even = (np.isclose(steps, steps[0], atol=0) & (steps > 0)).all(axis=0)
    others = table[table[:, is_even.argmax()].argsort()][:, ~is_even & steps.any(axis=0)]
    is_smooth = np.mean(np.diff(others, axis=0) ** 2, axis=0) < others.var(axis=0)
    return bool(is_even.any() and 2 * is_smooth.sum() >= len(is_smooth))


def _as_numbers(X: Any) -> Points:
    """Text and other things are numbered. Those that cannot be compared count as different."""
    if is_sparse(X):
        return sparse.csr_array(X, dtype=np.float64)
    try:
        table = np.asarray(X)
        table = table.reshape(len(table), -1)
        if table.dtype.kind in "fiub":
            return table
        columns = (pd.Series(column).infer_objects() for column in table.T)
        return np.column_stack([own if own.dtype.kind in "fiu" else own.factorize()[0] for own in columns])
    except (TypeError, ValueError):
        return np.arange(len(X))[:, None]


def _value_counts(X: Points, rows: Index) -> Iterator[Index]:
    """How often each value occurs, for each column in turn."""
    stored = sparse.csc_array(X[rows]) if is_sparse(X) else None
    for j in range(X.shape[1]) if stored is None else np.flatnonzero(np.diff(stored.indptr)):
        values = X[rows, j] if stored is None else stored.data[stored.indptr[j] : stored.indptr[j + 1]]
        yield np.append(np.unique(values, return_counts=True)[1], len(rows) - len(values))


def warn_if_ordered(X: Any, y: Vector, weights: Vector, repeats: Index | None, consequence: str) -> None:
    """Warn if X is indexed by time, or if neighbouring targets are alike. X is as the user gave it.

    It is for a method that treats the rows as if they came in random order.
    """
    y = y[weights > 0]
    if repeats is not None:
        y = y[np.sort(np.unique(repeats[weights > 0], return_index=True)[1])]
    ranks = rankdata(y) - (len(y) + 1) / 2
    likeness = float(ranks[1:] @ ranks[:-1] / (ranks @ ranks or 1.0))
    if isinstance(getattr(X, "index", None), pd.DatetimeIndex | pd.PeriodIndex):
        sign = "The rows are indexed by time"
    elif likeness > max(_ALIKE, _STANDARD_ERRORS / math.sqrt(len(y))):
        sign = f"Neighbouring rows have similar targets (correlation {likeness:.2f}), as in a time series"
    else:
        return
    warnings.warn(f"{sign}. {consequence}", UserWarning, stacklevel=3)
