"""From ``cv`` and ``groups`` to the rows of each split, and what to tell the user about them."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.model_selection import GroupKFold, KFold, check_cv

from qpsvr._numerics.arrays import Index, Vector

#: Neighbouring targets are alike if their ranks correlate by this much, and by so many standard errors.
_ALIKE, _STANDARD_ERRORS = 0.5, 4


@dataclass(frozen=True, eq=False)
class Splits:
    #: The training rows and the test rows of each split.
    folds: list[tuple[Index, Index]]
    #: Such as "5 shuffled folds".
    description: str

    @classmethod
    def of(
        cls, cv: Any, X: Any, y: Any, groups: Any, weights: Vector, *, folds: int = 5, seed: int | None = None
    ) -> Splits:
        """``cv`` is as in scikit-learn, except that ``None`` and a number also keep ``groups`` together.

        ``None`` gives so many ``folds``, shuffled if there is a ``seed``. X and y are as the user gave them,
        since a splitter may read their index. Raises ``ValueError`` if a split has a side with no weight.
        """
        rows = np.arange(len(weights))
        if cv is None or isinstance(cv, Integral):
            counted = rows if cv is not None or seed is None else np.flatnonzero(weights)
            splits, description = _k_fold(counted, cv, _group_numbers(groups, len(rows)), folds, seed)
        else:
            splitter = check_cv(cv)
            splits, description = (
                splitter.split(X, y, groups),
                "the splits given" if splitter is not cv else repr(cv),
            )
        try:
            found = [(rows[train], rows[test]) for train, test in splits]
        except IndexError as error:
            raise ValueError(f"cv must give positions among X's {len(rows)} rows: {error}.") from error
        if not found:
            raise ValueError("cv gave no splits. A generator is spent after one use, so pass a list.")
        for number, fold in enumerate(found):
            for name, part in zip(("training", "test"), fold, strict=True):
                if not weights[part].any():
                    raise ValueError(f"Split {number} of cv has no {name} row with any weight.")
        return cls(found, description)


def _group_numbers(groups: Any, rows: int) -> Index | None:
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape != (rows,):
        raise ValueError(f"groups must be 1-D with {rows} values, but has shape {labels.shape}.")
    numbers = np.asarray(pd.factorize(labels, sort=True)[0])
    if (numbers < 0).any():
        raise ValueError(f"groups is blank in row {numbers.argmin()}.")
    return numbers


def _k_fold(rows: Index, cv: Any, groups: Index | None, folds: int, seed: int | None) -> tuple[Any, str]:
    groups, shuffle = None if groups is None else groups[rows], cv is None and seed is not None
    things, available = ("rows", len(rows)) if groups is None else ("groups", len(set(groups.tolist())))
    count = max(min(folds, available), 2) if cv is None else int(cv)
    if count > available:
        raise ValueError(f"Too few {things} for {count} folds: n_samples={available}.")
    kind = KFold if groups is None else GroupKFold
    splitter = kind(count, shuffle=shuffle, random_state=seed if shuffle else None)
    splits = [(rows[train], rows[test]) for train, test in splitter.split(rows, groups=groups)]
    if groups is not None:
        return splits, f"{count} folds of whole groups"
    return splits, f"{count} shuffled folds" if shuffle else f"{count} folds of consecutive rows"


def warn_if_ordered(X: Any, y: Vector, consequence: str) -> None:
    """For a method that treats the rows as if they came in random order."""
    ranks = rankdata(y) - (len(y) + 1) / 2
    likeness = float(ranks[1:] @ ranks[:-1] / (ranks @ ranks or 1.0))
    if isinstance(getattr(X, "index", None), pd.DatetimeIndex | pd.PeriodIndex):
        sign = "The rows are indexed by time"
    elif likeness > max(_ALIKE, _STANDARD_ERRORS / math.sqrt(len(y))):
        sign = f"Neighbouring rows have similar targets (correlation {likeness:.2f}), as in a time series"
    else:
        return
    warnings.warn(f"{sign}. {consequence}", UserWarning, stacklevel=3)
