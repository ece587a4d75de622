"""``SVRCV``: hand out the tasks, gather their scores, and refit."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from rich.console import Console
from rich.progress import Progress
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted, validate_data

from qpsvr._numerics.arrays import Index, Mask, Vector
from qpsvr._numerics.threads import check_n_jobs
from qpsvr.core.certificate.compute import DEFAULT_TOL
from qpsvr.core.certificate.report import Certificate
from qpsvr.core.kernels import is_function
from qpsvr.core.kernels.definiteness import DEFAULT_MEMORY
from qpsvr.core.kernels.items import Items
from qpsvr.core.losses import Loss
from qpsvr.core.validation import as_flag, as_points, as_vector, as_weights
from qpsvr.estimators import SVR
from qpsvr.estimators.inputs import column_names, is_precomputed, read_X, read_y
from qpsvr.estimators.solving import warn_of_uncertified
from qpsvr.tables import Columns, TableEstimator
from qpsvr.tables.wild import is_outside

from .grid import Grid, y_limits
from .scoring import MeanLoss, scorer_for, takes_weights
from .tasks import Plan, TaskResult, configured, run_task

#: The arguments that go to each ``SVR`` as they are.
_PASSED_ON = (
    "loss", "delta", "kernel", "degree", "coef0", "fit_intercept",
    "solver", "tol", "max_iter", "max_time", "cache_size", "n_jobs",
)  # fmt: skip


class SVRCV(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """``SVR`` with C, ε and γ chosen by cross-validation. It stands in for ``GridSearchCV(SVR())``.

    Parameters
    ----------
    C, epsilon, gamma : the values to try. ``None`` takes a range from the scale of the data.
    cv, scoring : as in ``GridSearchCV``, with one score. The default is five unshuffled folds. The
        default score is R², or minus the mean loss for ``Pinball`` or a loss of your own.
    n_jobs : how many tasks run at once, as in joblib. A task is one fold and one γ.
    scale : whether to standardise X and y inside each fold. The grid is then in standardised units, while
        scores and predictions stay in those of y. A ``Columns`` leaves its indicator columns alone.
    refit : whether to fit ``best_estimator_`` on all the rows.
    verbose : whether to show a progress bar on standard error. ``None`` shows it on a terminal.

    The other arguments are ``SVR``'s. The limits apply to each fit, and ``cache_size`` to each task.

    Attributes
    ----------
    best_params_, best_score_, best_index_, best_estimator_, cv_results_, n_splits_ : as in ``GridSearchCV``.
    certificate_, n_iter_ : those of the refit.
    """

    best_estimator_: Any
    certificate_: Certificate

    def __init__(
        self,
        C: Any = None,
        epsilon: Any = None,
        gamma: Any = None,
        *,
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        scale: bool | Columns = False,
        refit: bool = True,
        verbose: bool | None = None,
        loss: str | Loss = "epsilon_insensitive",
        delta: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        fit_intercept: bool = True,
        solver: Any = "hybrid",
        tol: float = DEFAULT_TOL,
        max_iter: int | None = -1,
        max_time: float | None = None,
        cache_size: float = 2000,
    ) -> None:
        self.C, self.epsilon, self.gamma = C, epsilon, gamma
        self.cv, self.scoring, self.n_jobs = cv, scoring, n_jobs
        self.scale, self.refit, self.verbose = scale, refit, verbose
        self.loss, self.delta, self.fit_intercept = loss, delta, fit_intercept
        self.kernel, self.degree, self.coef0 = kernel, degree, coef0
        self.solver, self.tol, self.cache_size = solver, tol, cache_size
        self.max_iter, self.max_time = max_iter, max_time

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Search the grid. Weights count in the fits and in the scores, and ``groups`` goes to ``cv``.

        One ``ConvergenceWarning`` counts the uncertified fits, and a ``UserWarning`` says if the
        best point is on the edge of the grid.
        """
        to_split = X, y, groups  # A splitter may read a DataFrame's index or columns.
        names, X = column_names(X), read_X(X, self.kernel)
        if not (is_function(self.kernel) or isinstance(X, np.ndarray)):
            X = as_points(X)
        y, weights = as_vector(read_y(y), "y", X.shape[0]), as_weights(sample_weight, X.shape[0])
        folds = _folds(check_cv(self.cv).split(*to_split), weights)
        whole, columns = X.given() if isinstance(X, Items) else X, self._columns(X.shape[1], names)
        plan, is_wild = self._plan(whole, y, weights, columns, sample_weight is not None)
        if self.scoring is None:
            # One wild target would decide R², and the winner would be the model that errs towards it.
            scored = ~is_wild
            folds = [(train, test[scored[test]] if scored[test].sum() > 1 else test) for train, test in folds]
        outcomes = self._run(plan, X, y, weights, folds)
        results = _results(plan.grid, outcomes, len(folds))
        scores, message = results["mean_test_score"], next((o.message for o in outcomes if o.message), "")
        if np.isnan(scores).all():
            raise ValueError(
                f"No point of the grid has a score. {message or 'Are the test folds too small?'}"
            )
        warn_of_uncertified([message] * int(results["uncertified_fits"].sum()), len(scores) * len(folds))
        if edges := plan.grid.edges(scores):
            advice = (
                f"The best point is on the edge of the grid: {' and '.join(edges)} tried. Extend the grid."
            )
            warnings.warn(advice, UserWarning, stacklevel=2)

        best = int(np.nanargmax(scores))
        fitted = {
            "cv_results_": results,
            "best_index_": best,
            "best_params_": results["params"][best],
            "best_score_": float(scores[best]),
            "n_splits_": len(folds),
            "scorer_": plan.scorer,
        }
        if X.shape[1]:
            fitted["n_features_in_"] = X.shape[1]
        if names is not None:
            fitted["feature_names_in_"] = names
        if self.refit:
            fitted |= _refit(plan, results["params"][best], whole, y, weights, names)
        for stale in "best_estimator_", "certificate_", "n_iter_", "n_features_in_", "feature_names_in_":
            self.__dict__.pop(stale, None)
        self.__dict__.update(fitted)
        return self

    def _plan(
        self, X: Any, y: Vector, weights: Vector, columns: Columns | None, is_weighted: bool
    ) -> tuple[Plan, Mask]:
        """Check every argument, before any task starts, and say which targets are wild."""
        check_n_jobs(self.n_jobs)
        as_flag(self.refit, "refit")
        if isinstance(self.scoring, list | tuple | set | dict):
            raise ValueError(f"scoring must be one name or one function, not {self.scoring!r}.")
        template = SVR(**{name: getattr(self, name) for name in _PASSED_ON})
        solver = template.build_solver()
        if columns is None:
            problem = template.build_problem(X, y, weights)
        else:
            problem = TableEstimator(template, columns).build_problem(X, y, weights)
        if np.ndim(getattr(problem.loss, "epsilon", 0)):
            raise ValueError(
                "SVRCV cannot share one epsilon per row among its folds. Give the loss one number."
            )
        problem.tested_kernel(getattr(solver, "test_memory", DEFAULT_MEMORY))
        grid = Grid.of(self.C, self.epsilon, self.gamma, template, problem)
        scorer = scorer_for(template, self.scoring)
        weighs_scores = is_weighted and takes_weights(scorer)
        if is_weighted and not weighs_scores:
            warnings.warn(
                f"scoring={self.scoring!r} takes no sample_weight: scores are unweighted.", stacklevel=3
            )
        threads = 1 if effective_n_jobs(self.n_jobs) > 1 else self.n_jobs
        is_wild = is_outside(problem.y, y_limits(problem))
        return Plan(template, grid, scorer, weighs_scores, columns, threads), is_wild

    def _columns(self, width: int, names: Any) -> Columns | None:
        """What to standardise. Names let ``best_estimator_`` read a DataFrame whose columns have moved."""
        if self.scale and is_precomputed(self.kernel):
            raise ValueError("A precomputed kernel has no features to standardise. Use scale=False.")
        if isinstance(self.scale, Columns):
            return self.scale
        if not as_flag(self.scale, "scale"):
            return None
        if not width:
            raise ValueError("X is not a table, and so has no features to standardise. Use scale=False.")
        if names is None:
            return Columns(indices=range(width))
        return Columns(tuple(names), layout=tuple(names), named=True)

    def _run(self, plan: Plan, X: Any, y: Vector, weights: Vector, folds: list[Any]) -> list[TaskResult]:
        """The outcome of every task, by γ and then by fold."""
        gammas = plan.grid.gamma or [0.0]
        sizes = [0.0 if isinstance(gamma, str) else gamma for gamma in gammas]
        # The slowest go first, so that none runs alone at the end. A large γ leaves the most free vectors.
        tasks = sorted(
            itertools.product(range(len(folds)), range(len(gammas))),
            key=lambda task: (-sizes[task[1]], -len(folds[task[0]][0])),
        )
        calls = (delayed(run_task)(plan, X, y, weights, *folds[fold], fold, k) for fold, k in tasks)
        # The solvers release the GIL, so threads do as well as processes, and need no starting.
        options = {"n_jobs": self.n_jobs, "prefer": "threads", "batch_size": 1}
        try:
            parallel = Parallel(**options, return_as="generator_unordered")
        except ValueError:  # Some back ends, such as multiprocessing, return all their results at once.
            parallel = Parallel(**options)
        try:
            # scikit-learn's scorers save and restore the filters, which threads do out of turn.
            with warnings.catch_warnings():
                outcomes = list(self._with_progress(parallel(calls), len(tasks)))
        finally:
            plan.abandoned = True
        return sorted(outcomes, key=lambda outcome: (outcome.gamma_index, outcome.fold))

    def _with_progress(self, outcomes: Iterable[TaskResult], total: int) -> Iterable[TaskResult]:
        console = Console(stderr=True)
        if not (console.is_terminal if self.verbose is None else self.verbose):
            yield from outcomes
            return
        streams_untouched: Any = {"redirect_stdout": False, "redirect_stderr": False}
        with Progress(console=console, transient=self.verbose is None, **streams_untouched) as bar:
            yield from bar.track(outcomes, total, description="Cross-validating")

    def predict(self, X: Any) -> Vector:
        check_is_fitted(self)
        if not hasattr(self, "best_estimator_"):
            raise ValueError("There is no model to predict from, since the search ran with refit=False.")
        points = X
        if not is_function(self.kernel):
            points = read_X(X, self.kernel)
            validate_data(self, X, reset=False, skip_check_array=True)
        f: Vector = self.best_estimator_.predict(
            X if hasattr(self.best_estimator_, "feature_names_in_") else points
        )
        return f

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """By ``scoring``, as in ``GridSearchCV``."""
        check_is_fitted(self)
        if self.scoring is None and not isinstance(self.scorer_, MeanLoss):
            return float(super().score(X, y, sample_weight))
        extras = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(self.scorer_(self, X, y, **extras))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        tags.input_tags.sparse = True
        return tags


def _folds(splits: Iterable[Any], weights: Vector) -> list[tuple[Index, Index]]:
    """Each split's training and test rows, by number."""
    rows = np.arange(len(weights))
    try:
        folds = [(rows[train], rows[test]) for train, test in splits]
    except IndexError as error:
        raise ValueError(f"cv must give positions among X's {len(rows)} rows: {error}.") from error
    if not folds:
        raise ValueError("cv gave no splits. A generator is spent after one use, so pass a list.")
    for number, fold in enumerate(folds):
        for name, part in zip(("training", "test"), fold, strict=True):
            if not weights[part].any():
                raise ValueError(f"Split {number} of cv has no {name} row with any weight.")
    return folds


def _refit(
    plan: Plan, best: dict[str, Any], X: Any, y: Vector, weights: Vector, names: Any
) -> dict[str, Any]:
    model = inner = configured(plan.template, **best)
    if plan.columns is None:
        model.fit(X, y, weights)
        if names is not None:
            model.feature_names_in_ = names
    else:
        model = TableEstimator(inner, plan.columns).fit(X, y, weights)
        inner = model.estimator_
    return {"best_estimator_": model, "certificate_": inner.certificate_, "n_iter_": inner.n_iter_}


def _results(grid: Grid, outcomes: list[TaskResult], folds: int) -> dict[str, Any]:
    """``cv_results_``, with the points in ``GridSearchCV``'s order."""
    by_gamma = np.stack([outcome.records.ravel() for outcome in outcomes], axis=1)
    records = by_gamma.reshape(-1, folds)
    points = [dict(zip(grid.axes, values, strict=True)) for values in itertools.product(*grid.axes.values())]
    results: dict[str, Any] = {"params": points}
    for name, values in grid.axes.items():
        kind = object if any(isinstance(value, str) for value in values) else float
        results[f"param_{name}"] = np.array([point[name] for point in points], dtype=kind)
    results |= {f"split{fold}_test_score": records["score"][:, fold] for fold in range(folds)}
    for name, field in ("test_score", "score"), ("fit_time", "fit_time"), ("score_time", "score_time"):
        results[f"mean_{name}"], results[f"std_{name}"] = (
            records[field].mean(axis=1),
            records[field].std(axis=1),
        )
    losses = np.nan_to_num(-results["mean_test_score"], nan=np.inf)
    results["rank_test_score"] = rankdata(losses, method="min").astype(np.int32)
    results["max_relative_gap"] = records["gap"].max(axis=1)
    results["uncertified_fits"] = records["uncertified"].sum(axis=1)
    return results
