"""The jackknife+ and CV+ of Barber, Candès, Ramdas and Tibshirani (2021).

Let f₋ᵢ be the model that did not see row i, and Rᵢ = |yᵢ − f₋ᵢ(xᵢ)|. With k = ⌈coverage·(n + 1)⌉, the
interval at x runs from the k-th largest of f₋ᵢ(x) − Rᵢ to the k-th smallest of f₋ᵢ(x) + Rᵢ.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin, clone, is_regressor
from sklearn.model_selection import LeaveOneOut
from sklearn.utils import get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from qpsvr._numerics.arrays import EPS, Vector, take
from qpsvr._numerics.threads import pieces
from qpsvr.core.validation import as_count, as_number, as_weights
from qpsvr.declarations import read_target, target_kind
from qpsvr.progress import progress_bar
from qpsvr.routing import Wrapper
from qpsvr.sensitivity.left_out import most_rows
from qpsvr.tuning.dependence import repeats_in, warn_if_ordered
from qpsvr.tuning.splits import Splits, group_numbers
from qpsvr.wrappers import machine_in

from .held_out import HeldOut, from_paths, from_refits, has_paths, inner_features, takes_groups

_FOLDS = 10
_ENTRIES_AT_ONCE = 2**23
#: The share of y's typical deviation by which two ways to compute a prediction may differ.
_ROUNDING = 1e-11


class JackknifePlus(RegressorMixin, Wrapper):  # type: ignore[misc]
    """A regressor with prediction intervals, from the errors of models that did not see each row.

    If new rows are exchangeable with the training rows, an interval for the coverage 1 − α holds y with a
    probability of at least 1 − 2α, and usually close to 1 − α. That is an average over rows, and it does not
    hold for the future of a time series.

    Parameters
    ----------
    estimator : any regressor. One that tunes itself is tuned again in each fold, so that no test row leaks.
        Exact leave-one-out keeps the scaling and the ``gamma="scale"`` of all the rows, which one row hardly
        changes.
    cv : the default is exact leave-one-out for ``SVR``, ``NuSVR`` and ``QuantileSVR``, alone or in a
        ``TableEstimator``, if that fits in their ``cache_size``. Otherwise, and with ``groups`` or
        repeated rows, it is ten **shuffled** folds (CV+). A number gives that many unshuffled folds. A
        splitter must test each row once and keep ``groups`` whole. Only the default keeps rows with equal X
        together. ``LeaveOneOut()`` takes the exact method where there is one, and otherwise refits per row.
    random_state : the seed of the default folds.
    verbose : whether to show the progress of the folds on standard error. ``None`` shows it on a terminal.

    Attributes
    ----------
    estimator_ : the fit to all the rows, which ``predict`` uses.
    residuals_ : y less the prediction of the model that did not see the row, for each row that has weight.
    split_ : "leave-one-out", or the folds in words.

    Notes
    -----
    Leave-one-out stores one number per pair of a support vector and a free vector. With thousands of free
    vectors, ``cv=KFold(10, shuffle=True)`` gives a much smaller file and quicker intervals.
    """

    estimator_: Any
    held_out_: HeldOut
    split_: str

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(
        self, estimator: Any, *, cv: Any = None, random_state: int = 0, verbose: bool | None = None
    ) -> None:
        self.estimator, self.cv, self.random_state, self.verbose = estimator, cv, random_state, verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **more: Any) -> Self:
        """``more``, such as a variant's ``privileged``, goes to the estimator, and is split with the rows.

        Weights count in the fits. In the intervals, each row whose weight is above 0 counts once. With the
        default ``cv`` it warns if the rows look like a time series.
        """
        if isinstance(self.estimator, type) or not (
            hasattr(self.estimator, "fit") and is_regressor(self.estimator)
        ):
            raise ValueError(f"estimator must be a regressor such as SVR(), not {self.estimator!r}.")
        if target_kind(self.estimator) == "order":
            raise ValueError(
                "A ranker predicts only an order, so there is no interval for y around its scores."
            )
        as_count(self.random_state, "random_state", at_least=0)
        data = self._routed(more) | ({} if sample_weight is None else {"sample_weight": sample_weight})
        data |= {"groups": groups} if groups is not None and takes_groups(self.estimator) else {}
        fitted = clone(self.estimator).fit(X, y, **data)
        read = read_target(self.estimator, y, len(np.asarray(y)))
        target = _as_predicted(y if read is None else read, fitted.predict(take(indexable(X)[0], [0])))
        weights = as_weights(data.get("sample_weight"), len(target))
        is_default = self.cv is None and groups is None
        points = inner_features(fitted, X) if is_default else X
        repeats = repeats_in(points, weights) if is_default else None
        is_small = has_paths(fitted) and len(target) <= most_rows(machine_in(fitted).cache_size)
        is_asked_for = has_paths(fitted) and isinstance(self.cv, LeaveOneOut) and groups is None
        if is_asked_for or (is_small and is_default and repeats is None):
            held_out, split = from_paths(fitted, X, target, weights), "leave-one-out"
        else:
            splits = self._splits(points, y, groups, weights)
            with progress_bar(f"Refitting on {splits.description}", self.verbose) as bar:
                bar.expect(len(splits.folds))
                held_out = from_refits(fitted, X, target, data, weights, splits, bar.advance)
            split = splits.description
        if is_default:
            consequence = (
                f"The intervals come from {split}. They hold for new rows among these, and can be far too "
                "narrow for later rows."
            )
            warn_if_ordered(X, target.reshape(len(target), -1)[:, 0], weights, repeats, consequence)
        return self.restore(fitted, replace(held_out, margin=_margin(target[weights > 0])), split)

    def _splits(self, X: Any, y: Any, groups: Any, weights: Vector) -> Splits:
        """Those that ``cv`` and ``groups`` ask for. Raises ``ValueError`` if they would cut a group."""
        if isinstance(self.cv, LeaveOneOut):
            rows = np.flatnonzero(weights)
            splits = Splits(
                [(rows[train], rows[test]) for train, test in self.cv.split(rows)], "leave-one-out"
            )
        else:
            splits = Splits.of(self.cv, X, y, groups, weights, folds=_FOLDS, seed=self.random_state)
        numbers = group_numbers(groups, len(weights))
        if numbers is not None and any(
            np.isin(numbers[test], numbers[train]).any() for train, test in splits.folds
        ):
            raise ValueError(f"cv={self.cv!r} puts rows of one group on both sides of a split. Leave cv out.")
        return splits

    def restore(self, estimator: Any, held_out: HeldOut, split: str) -> Self:
        """Become fitted from stored parts."""
        self.estimator_, self.held_out_, self.split_ = estimator, held_out, split
        return self

    def predict(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.estimator_.predict(X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """The lower and the upper end for each row of X, with shape (rows, 2), or (rows, outputs, 2).

        Raises ``ValueError`` if there were too few training rows for this coverage.
        """
        check_is_fitted(self)
        coverage, sizes = as_number(coverage, "coverage", above=0, below=1), np.abs(self.residuals_)
        n = len(sizes)
        rank = max(math.ceil(round(coverage * (n + 1), 9)), 1)
        if rank > n:
            raise ValueError(
                f"A coverage of {coverage:g} needs at least "
                f"{math.ceil(round(coverage / (1 - coverage), 6)):,} "
                f"training rows, but there were {n:,}. The most that they allow is {n}/{n + 1}."
            )
        # The held-out models do not check column names, and would number a bad row within its piece.
        count = len(self.predict(X))
        (X,), ends = indexable(X), []
        for piece in pieces(count, _ENTRIES_AT_ONCE // sizes.size):
            f = self.held_out_.predict(self.estimator_, take(X, np.arange(count)[piece]))
            lower = np.partition(f - sizes, n - rank, axis=1)[:, n - rank]
            upper = np.partition(f + sizes, rank - 1, axis=1)[:, rank - 1]
            # At a coverage below one half the ends can cross. The span between them covers no less.
            lower, upper = np.sort([lower, upper], axis=0)
            ends.append(np.stack([lower - self.held_out_.margin, upper + self.held_out_.margin], axis=-1))
        return np.concatenate(ends)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The estimator's own score."""
        check_is_fitted(self)
        return float(
            self.estimator_.score(X, y, **({} if sample_weight is None else {"sample_weight": sample_weight}))
        )

    @property
    def residuals_(self) -> Any:
        return self.held_out_.residuals

    @property
    def certificate_(self) -> Any:
        return self.estimator_.certificate_

    @property
    def n_features_in_(self) -> int:
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Any:
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)


def _margin(y: Any) -> Any:
    """For each output, from the typical size and deviation of its values. Ties and far values have no say."""
    centre = np.median(y, axis=0)
    deviation = np.apply_along_axis(lambda d: np.median(d[d > 0]) if d.any() else 0.0, 0, np.abs(y - centre))
    return _ROUNDING * deviation + 16 * EPS * np.abs(centre)


def _as_predicted(y: Any, prediction: Any) -> Any:
    """y with the shape of the predictions. Raises ``ValueError`` unless each row has a known value."""
    target = np.asarray(y, dtype=np.float64)
    if target.shape[1:] == (1,):
        target = target.reshape(len(target), *prediction.shape[1:])
    if target.shape[1:] != prediction.shape[1:] or not np.isfinite(target).all():
        raise ValueError(
            "Intervals need an exact target in every row, since a censored one has no known error."
        )
    return target
