"""What ``AutoSVR`` does on standardised data: descend for each kernel, and fit the best."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from qpsvr._numerics.arrays import Index, Points, Vector
from qpsvr.core.losses import HardTube, Huber, Loss, SquaredEpsilonInsensitive
from qpsvr.core.losses.base import parameters_of
from qpsvr.core.problem import Problem
from qpsvr.estimators import SVR
from qpsvr.estimators.solving import is_uncertified, solve
from qpsvr.progress import progress_bar
from qpsvr.tables.far import is_outside
from qpsvr.tables.scaling import capped

from .descent import Evaluation, best_of, descend
from .grid import y_limits
from .objective import CrossValidatedLoss
from .scoring import FARTHEST, own_measure, score_weights
from .splits import Splits

#: Where the descent starts, on standardised data. γ is divided by the number of features.
_START = {"C": 4.0, "epsilon": 0.1, "delta": 0.5}
START_GAMMA = {"rbf": 0.3, "laplacian": 0.1}
#: More features than this share one γ.
_MOST_GAMMAS = 1000
#: Test rows are cheap, so there may be this many times ``max_rows`` of them.
_TEST_ROWS = 4
_WIDENING = 1.25
#: A descent stops on relative gains, so it counts a far target as at most this many deviations out.
_NEAR = 20


class Tuned(NamedTuple):
    #: The arguments of the best ``SVR``.
    params: dict[str, Any]
    loss: float
    split: str
    evaluations: int


@dataclass(frozen=True)
class Tuner:
    template: SVR
    kernels: list[str]
    most_rows: int
    most_evaluations: int
    verbose: bool | None

    def tune(
        self,
        X: Points,
        y: Vector,
        weights: Vector,
        feature_of: Index,
        splits: Splits,
        random: np.random.Generator,
    ) -> Tuned:
        """Raises ``ValueError`` if no hard tube was feasible."""
        rows, folds, split = np.arange(len(y)), splits.folds, splits.description
        if np.count_nonzero(weights) > self.most_rows:
            rows, folds = _sampled(folds, weights, self.most_rows, random)
            split += f", on a sample of {self.most_rows:,} rows"
        X, y, weights = X[rows], y[rows], weights[rows]

        def problem(params: dict[str, Any]) -> Problem:
            return self._svr(params).build_problem(X, y, weights)

        def best_in(unit: float) -> Tuned:
            best: dict[str, Evaluation] = {}
            evaluations = 0
            for kernel in self.kernels:
                loss = self._loss(problem(self._start(kernel, X, weights, feature_of, unit)), folds, unit)
                rival = min((each.objective for each in best.values() if not each.message), default=math.inf)
                with progress_bar(f"Tuning the {kernel} kernel on {split}", self.verbose) as bar:
                    bar.expect(self.most_evaluations)
                    history = descend(loss, feature_of, self.most_evaluations, rival, bar.advance)
                best[kernel] = best_of(history)
                evaluations += len(history)
            kernel = min(best, key=lambda kernel: best[kernel].rank)
            if math.isinf(best[kernel].loss):
                raise ValueError(best[kernel].message)
            params = {"loss": self.template.loss, "kernel": kernel} | best[kernel].parameters
            return Tuned(params, best[kernel].loss, split, evaluations)

        tuned = best_in(1.0)
        if not np.isfinite(y_limits(stated := problem(tuned.params))).any():
            return tuned
        # Far targets may be a real peak. A descent on the scale of the other rows seldom finds it.
        found = [tuned, best_in(float(np.clip(y, -(peak := _peak(stated)), peak).std()))]
        losses = (self._loss(problem(each.params), folds, None) for each in found)
        values, _, messages = zip(*(loss.evaluate(loss.start) for loss in losses), strict=True)
        better = min(0, 1, key=lambda k: (bool(messages[k]), values[k]))
        evaluations = sum(each.evaluations + 1 for each in found)
        return found[better]._replace(loss=values[better], evaluations=evaluations)

    def final_fit(
        self, params: dict[str, Any], X: Points, y: Vector, weights: Vector
    ) -> tuple[SVR, dict[str, Any]]:
        """The model of all the rows, and its arguments. A tuned hard tube is widened until it holds them."""
        while True:
            model = self._svr(params)
            problem = model.build_problem(X, y, weights)
            solution = solve(model.build_solver(), problem, None, model.n_jobs)
            if not (is_uncertified(solution) and isinstance(problem.loss, HardTube) and "epsilon" in params):
                break
            params = params | {"epsilon": _WIDENING * params["epsilon"]}
        model.adopt(problem, solution)
        solution.warn_if_uncertified()
        return model, params

    def _svr(self, params: dict[str, Any]) -> SVR:
        model: SVR = clone(self.template).set_params(**params)
        return model

    @property
    def _tuned(self) -> list[str]:
        """The arguments of ``SVR`` that are tuned, apart from γ. A ``Loss`` object keeps its own."""
        loss = self.template.build_loss()
        own = (
            []
            if isinstance(self.template.loss, Loss)
            else [name for name in _START if name in parameters_of(loss)]
        )
        return own if isinstance(loss, HardTube) else ["C", *own]

    def _start(
        self, kernel: str, X: Points, weights: Vector, feature_of: Index, unit: float
    ) -> dict[str, Any]:
        """For a y whose deviation is ``unit``."""
        params: dict[str, Any] = {name: unit * _START[name] for name in self._tuned}
        if "C" in params:
            _, factor = self.template.build_loss().in_units_of(unit) or (None, 1.0)
            params["C"] = _START["C"] / factor / np.median(weights[weights > 0])
        features = feature_of.max() + 1
        gamma = START_GAMMA[kernel] / min(features, X.size / X.shape[0] or 1)  # A sparse row has fewer.
        gammas = np.full(X.shape[1], gamma) if features <= _MOST_GAMMAS else gamma
        return params | {"gamma": gammas, "kernel": kernel}

    def _loss(
        self, problem: Problem, folds: list[tuple[Index, Index]], unit: float | None
    ) -> CrossValidatedLoss:
        """For a descent in this ``unit``, or with ``None`` to compare the results of descents."""
        is_least_squares = isinstance(problem.loss, SquaredEpsilonInsensitive)
        # The squared error up to one deviation of y, so that a few gross errors cannot decide the tuning.
        measure = own_measure(problem.loss) or (None if is_least_squares else Huber(delta=unit or 1.0))
        if unit in (None, 1):
            weights = score_weights(problem, measure, FARTHEST if unit is None else _NEAR)
        else:  # On their own scale, the typical far targets count in full.
            weights = capped(problem.sample_weight) / np.maximum(np.abs(problem.y) / _peak(problem), 1)
        return CrossValidatedLoss(
            problem,
            folds,
            parameters=[*self._tuned, "gamma"],
            measure=measure,
            test_weight=weights,
            solver=self.template.build_solver(),
            n_jobs=self.template.n_jobs,
        )


def _peak(problem: Problem) -> float:
    """How far out the typical far target lies. A few codes may lie far beyond a real peak."""
    is_far = is_outside(problem.y, y_limits(problem)) & (problem.sample_weight > 0)
    return min(float(np.median(np.abs(np.unique(problem.y[is_far])))), FARTHEST)


def _sampled(
    folds: list[tuple[Index, Index]], weights: Vector, most_rows: int, random: np.random.Generator
) -> tuple[Index, list[tuple[Index, Index]]]:
    """The rows to tune on, and the folds by position among those. Each side of a split keeps its share."""
    counted = np.count_nonzero(weights)
    turn = random.permutation(len(weights))

    def some(rows: Index, most: int) -> Index:
        rows = rows[weights[rows] > 0]
        return np.sort(rows[np.argsort(turn[rows])[: math.ceil(len(rows) * most / counted)]])

    folds = [(some(train, most_rows), some(test, _TEST_ROWS * most_rows)) for train, test in folds]
    rows = np.unique(np.concatenate([part for fold in folds for part in fold]))
    return rows, [(np.searchsorted(rows, train), np.searchsorted(rows, test)) for train, test in folds]
