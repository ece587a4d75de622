"""Find, before any fit, the data and splits whose scores would mislead."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from qpsvr.tables.table import quoted

from .data import Data
from .portable import digest_of

#: With folds that small or that uneven, 1 − R² is on average this many times too large.
_INFLATED = 1.5
_REMEDY = "Use larger test folds, or another score, such as neg_root_mean_squared_error."


def refuse_repeats(datasets: dict[str, Data]) -> None:
    names: dict[str, str] = {}
    for name, data in datasets.items():
        first = names.setdefault(digest_of([data.X, data.y, data.per_row, data.splits.folds]) or name, name)
        if first != name:
            raise ValueError(f"{quoted(first)} and {quoted(name)} are the same data, and would count twice.")


def cautions(name: str, data: Data, scoring: str) -> Iterator[str]:
    """Raises ``ValueError`` if the score has no meaning on some split."""
    if any(np.intersect1d(train, test).size for train, test in data.splits.folds):
        yield f"On {quoted(name)}, some test rows are also training rows, so the scores are too good."
    if scoring == "r2" and (y := np.asarray(data.y)).dtype.kind in "biuf" and np.isfinite(y).all():
        y = y.reshape(len(y), -1).astype(float)
        if any((np.ptp(y[test], axis=0) == 0).any() for _, test in data.splits.folds):
            raise ValueError(
                f"R² is not defined on {quoted(name)}: a test fold has only one value of y. {_REMEDY}"
            )
        if np.mean([y.var(axis=0) / y[test].var(axis=0) for _, test in data.splits.folds]) > _INFLATED:
            yield (
                f"On {quoted(name)}, y varies much less in some test folds than in all the rows. R² divides "
                f"by that variance, so it is too low for every model. {_REMEDY}"
            )
