"""``AutoSVR``: scale the table, descend on the cross-validated loss for each kernel, and fit the best."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from qpsvr._numerics.arrays import Index, Points, Vector
from qpsvr.core.certificate.compute import DEFAULT_TOL
from qpsvr.core.certificate.report import Certificate
from qpsvr.core.losses import Hinge, Huber, Loss, SquaredEpsilonInsensitive
from qpsvr.core.problem import Problem
from qpsvr.core.validation import as_count, as_vector, as_weights
from qpsvr.estimators import SVR
from qpsvr.estimators.inputs import column_names, read_X, read_y
from qpsvr.loss_table import LOSSES
from qpsvr.tables import Columns, TableEstimator
from qpsvr.tables.frames import is_frame

from .descent import Evaluation, best_of, descend
from .grid import without_wild_targets
from .objective import CrossValidatedLoss
from .path import as_list
from .progress import progress_bar
from .relevance import relevance
from .scoring import MeanLoss, own_measure
from .splits import Splits, warn_if_ordered

#: Where the descent starts, on standardised data. γ is divided by the number of features.
_START = {"C": 4.0, "epsilon": 0.1, "delta": 0.5}
_START_GAMMA = {"rbf": 0.3, "laplacian": 0.1}
#: More features than this share one γ.
_MOST_GAMMAS = 1000
#: Test rows cost little, so there may be this many times ``max_rows`` of them.
_TEST_ROWS = 4
#: The squared error up to one deviation of y, so that a few gross errors in y cannot decide the tuning.
_MEASURE = Huber(delta=1.0)


class AutoSVR(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """An ``SVR`` that scales a raw table and tunes itself, by the exact gradient of the cross-validated loss.

    It tunes C, ε, Huber's δ and one γ per feature, for each kernel, and keeps the best.

    Parameters
    ----------
    cv : the default is five **shuffled** folds, which keep ``groups`` whole. For a time series pass
        ``TimeSeriesSplit(5)``. A number gives so many unshuffled folds, as in scikit-learn.
    loss : a name that ``SVR`` knows, or a ``Loss``, which is in standard deviations of y and is not tuned.
    kernel : "rbf", "laplacian" or both.
    max_rows : a larger table is tuned on a sample of so many rows. The final fit uses all.
    max_evaluations : the most cross-validations for each kernel.
    random_state : the seed of the folds and of the sample.
    verbose : whether to show a progress bar on standard error. ``None`` shows it on a terminal.
    columns, categorical, case, unseen : as in ``TableEstimator``.
    tol, cache_size, n_jobs : as in ``SVR``.

    Attributes
    ----------
    relevance_ : each feature's share of the variation in the predictions. The shares add up to 1.
    best_params_ : the arguments of the ``SVR``, in standardised units.
    best_estimator_, certificate_ : the fitted ``TableEstimator``, and its certificate.
    cv_loss_ : the cross-validated loss, in standardised units. Tuning makes it optimistic.
    split_ : the folds, in words.
    n_iter_ : the number of cross-validations.
    """

    best_estimator_: TableEstimator
    best_params_: dict[str, Any]
    relevance_: Vector
    cv_loss_: float
    split_: str
    n_iter_: int

    def __init__(
        self,
        *,
        cv: Any = None,
        loss: str | Loss = "huber",
        kernel: Any = ("rbf", "laplacian"),
        max_rows: int = 2000,
        max_evaluations: int = 60,
        random_state: int = 0,
        verbose: bool | None = None,
        columns: Columns | None = None,
        categorical: Collection[Any] = (),
        case: str | None = None,
        unseen: str = "error",
        tol: float = DEFAULT_TOL,
        cache_size: float = 2000,
        n_jobs: int | None = None,
    ) -> None:
        self.cv, self.loss, self.kernel = cv, loss, kernel
        self.max_rows, self.max_evaluations = max_rows, max_evaluations
        self.random_state, self.verbose = random_state, verbose
        self.columns, self.categorical, self.case, self.unseen = columns, categorical, case, unseen
        self.tol, self.cache_size, self.n_jobs = tol, cache_size, n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """X is an array, a sparse matrix, or a DataFrame that may have text columns.

        Weights count in the fits and in the loss. It warns if the default folds shuffle what looks like a
        time series.
        """
        kernels, seed = self._kernels(), as_count(self.random_state, "random_state", at_least=0)
        most = as_count(self.max_evaluations, "max_evaluations", at_least=1)
        names, table = column_names(X), X if is_frame(X) else read_X(X, "rbf")
        reader, random = self._table_of({}), np.random.default_rng(seed)
        columns, target = reader.columns_for(table, y), as_vector(read_y(y), "y", table.shape[0])
        weights = as_weights(sample_weight, len(target))
        _, points, scaled = reader.standardise(table, target, weights, columns)
        splits = Splits.of(self.cv, X, y, groups, weights, seed=seed)
        if self.cv is None and groups is None:
            warn_if_ordered(
                X,
                target,
                f"AutoSVR tunes on {splits.description}, which suits predictions among such rows. To predict "
                "later rows pass cv=TimeSeriesSplit(5), and for new groups pass groups. Any cv ends this "
                "warning.",
            )
        rows, folds = _sampled(splits, weights, as_count(self.max_rows, "max_rows", at_least=2), random)
        split = splits.description + f", on a sample of {self.max_rows:,} rows" * (folds is not splits.folds)
        feature_of, evaluations = columns.feature_of, 0
        best: dict[str, Evaluation] = {}
        for kernel in kernels:
            problem = self._start(kernel, points[rows], scaled[rows], weights[rows], feature_of)
            rival = min((each.objective for each in best.values() if not each.message), default=math.inf)
            with progress_bar(f"Tuning the {kernel} kernel on {split}", self.verbose) as bar:
                bar.expect(most)
                history = descend(self._loss_of(problem, folds), feature_of, most, rival, bar.advance)
            best[kernel], evaluations = best_of(history), evaluations + len(history)
        kernel = min(best, key=lambda kernel: best[kernel].rank)
        if math.isinf(best[kernel].loss):
            raise ValueError(best[kernel].message)
        params = {"kernel": kernel} | best[kernel].parameters
        model = self._table_of(params).fit(table, y if hasattr(y, "name") else target, sample_weight)
        shares = relevance(model.estimator_.predict, points, weights, feature_of, random)
        return self.restore(model, params, shares, best[kernel].loss, split, evaluations, names)

    def restore(
        self,
        best_estimator: TableEstimator,
        best_params: dict[str, Any],
        relevance: Vector,
        cv_loss: float,
        split: str,
        n_iter: int,
        feature_names: Any,
    ) -> Self:
        """Become fitted from stored parts."""
        self.best_estimator_, self.best_params_, self.relevance_ = best_estimator, best_params, relevance
        self.cv_loss_, self.split_, self.n_iter_ = cv_loss, split, n_iter
        self.n_features_in_ = best_estimator.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if feature_names is not None:
            self.feature_names_in_ = np.asarray(feature_names, dtype=object)
        return self

    def _kernels(self) -> list[str]:
        kernels = as_list(self.kernel, "kernel")
        if not all(isinstance(kernel, str) and kernel in _START_GAMMA for kernel in kernels):
            raise ValueError(
                f"kernel must be 'rbf', 'laplacian' or both, not {self.kernel!r}. SVRCV takes any."
            )
        if isinstance(self.loss, Hinge):
            raise ValueError("AutoSVR is a regressor, and Hinge is the loss of a classifier.")
        return kernels

    def _svr(self, params: dict[str, Any]) -> SVR:
        return SVR(loss=self.loss, tol=self.tol, cache_size=self.cache_size, n_jobs=self.n_jobs, **params)

    def _table_of(self, params: dict[str, Any]) -> TableEstimator:
        reading: dict[str, Any] = {"categorical": self.categorical, "case": self.case, "unseen": self.unseen}
        return TableEstimator(self._svr(params), self.columns, **reading)

    def _tuned(self) -> list[str]:
        """The arguments of ``SVR`` that are tuned, apart from γ."""
        named = (
            loss for loss in LOSSES.values() if isinstance(self.loss, str) and loss.name_in_svr == self.loss
        )
        return next((["C"] * loss.has_C + list(loss.arguments) for loss in named), ["C"])

    def _start(self, kernel: str, X: Points, y: Vector, weights: Vector, feature_of: Index) -> Problem:
        params: dict[str, Any] = {name: _START[name] for name in self._tuned()}
        if "C" in params:
            params["C"] /= np.median(weights[weights > 0])
        gamma, features = (
            _START_GAMMA[kernel] / min(feature_of.max() + 1, X.size / len(y) or 1),
            feature_of.max() + 1,
        )
        params["gamma"] = np.full(X.shape[1], gamma) if features <= _MOST_GAMMAS else gamma
        return self._svr(params | {"kernel": kernel}).build_problem(X, y, weights)

    def _loss_of(self, problem: Problem, folds: list[tuple[Index, Index]]) -> CrossValidatedLoss:
        is_least_squares = isinstance(problem.loss, SquaredEpsilonInsensitive)
        return CrossValidatedLoss(
            problem,
            without_wild_targets(folds, problem),
            parameters=[*self._tuned(), "gamma"],
            measure=own_measure(self.loss) or (None if is_least_squares else _MEASURE),
            solver=self._svr({}).build_solver(),
            n_jobs=self.n_jobs,
        )

    def predict(self, X: Any) -> Vector:
        """In the units of y. A DataFrame's columns are matched by name."""
        check_is_fitted(self)
        if not is_frame(X):
            X = read_X(X, "rbf")
            if not self.best_estimator_.columns_.features:
                validate_data(self, X, reset=False, skip_check_array=True)
        f: Vector = self.best_estimator_.predict(X)
        return f

    def relevance_table(self) -> pd.Series:
        """``relevance_`` by the features' names or numbers, with the most relevant first."""
        check_is_fitted(self)
        shares = pd.Series(
            self.relevance_, list(self.best_estimator_.columns_.features) or None, name="relevance"
        )
        return shares.sort_values(ascending=False, kind="stable")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or minus the mean loss for ``Pinball`` or a loss of your own."""
        if (measure := own_measure(self.loss)) is None:
            return float(super().score(X, y, sample_weight))
        return MeanLoss(measure)(self, X, y, sample_weight)

    @property
    def certificate_(self) -> Certificate | None:
        return self.best_estimator_.certificate_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _sampled(
    splits: Splits, weights: Vector, most_rows: int, random: np.random.Generator
) -> tuple[Index, list[tuple[Index, Index]]]:
    """The rows to tune on, and the folds by position among those. Each side of a split keeps its share."""
    counted = np.count_nonzero(weights)
    if counted <= most_rows:
        return np.arange(len(weights)), splits.folds
    turn = random.permutation(len(weights))

    def some(rows: Index, most: int) -> Index:
        rows = rows[weights[rows] > 0]
        return np.sort(rows[np.argsort(turn[rows])[: math.ceil(len(rows) * most / counted)]])

    folds = [(some(train, most_rows), some(test, _TEST_ROWS * most_rows)) for train, test in splits.folds]
    rows = np.unique(np.concatenate([part for fold in folds for part in fold]))
    return rows, [(np.searchsorted(rows, train), np.searchsorted(rows, test)) for train, test in folds]
