"""The fits of a search: hand out the tasks, keep their scores, and go on past the edge of a default grid."""

from __future__ import annotations

import itertools
import warnings
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from joblib import delayed
from scipy.stats import rankdata

from qpsvr._numerics.arrays import Index, Points, Vector
from qpsvr.parallel import as_finished
from qpsvr.progress import Bar

from .candidates import Candidate
from .grid import Grid, Point
from .scoring import predicts_far_targets
from .tasks import Plan, Task, run_task

#: Scores this near each other, relatively, are the same model but for the solver's tolerance.
TIE = 1e-6
#: The number of a candidate, and a point of its grid.
Trial = tuple[int, Point]


@dataclass
class Trials:
    plan: Plan
    X: Points
    y: Vector
    weights: Vector
    folds: list[tuple[Index, Index]]
    n_jobs: int | None
    candidates: list[Candidate]
    #: One for each candidate.
    grids: list[Grid]
    #: For each trial, a ``RECORD`` for each fold.
    records: dict[Trial, Any] = field(default_factory=dict)
    #: That of the first uncertified fit.
    message: str = ""

    def search(self, bar: Bar) -> None:
        """Try every point. Then, while the best is on the edge of a default axis, add its neighbours."""
        self.run(self.of_grids(), bar)
        attempted = set(self.records)
        while True:
            number, best = self.best
            grid = self.grids[number] = self.grids[number].extended(self.edges)
            added = [
                (number, point) for point in grid.around(best).points if (number, point) not in attempted
            ]
            if not added:
                return
            self.run(added, bar)
            attempted.update(added)
            # The user did not ask for these points, so they count only if they are certified.
            for trial in added:
                if self.records[trial]["uncertified"].any():
                    del self.records[trial]

    def of_grids(self) -> list[Trial]:
        return [(number, point) for number, grid in enumerate(self.grids) for point in grid.points]

    @property
    def tried(self) -> list[Trial]:
        """By candidate, and then in the order of ``GridSearchCV``."""
        return [trial for trial in self.of_grids() if trial in self.records]

    def score(self, trial: Trial) -> float:
        return float(self.records[trial]["score"].mean())

    @property
    def best(self) -> Trial:
        """Raises ``ValueError`` if no trial has a score."""
        scores = np.array([self.score(trial) for trial in self.tried])
        if np.isnan(scores).all():
            raise ValueError(
                f"No point of the grid has a score. {self.message or 'Are the test folds too small?'}"
            )
        return self.tried[int(np.nanargmax(scores))]

    @property
    def edges(self) -> dict[str, str]:
        """``Grid.edges`` of the best trial."""
        number, point = best = self.best
        top = self.score(best)
        ties = [
            each for each in self.records if abs(self.score(each) - top) <= TIE * abs(top) and each != best
        ]
        return self.grids[number].edges(point, {other for owner, other in ties if owner == number})

    def run(self, trials: list[Trial], bar: Bar) -> None:
        paths: dict[tuple[int, Any], list[Point]] = {}
        for number, point in dict.fromkeys(trials):
            paths.setdefault((number, point.gamma), []).append(point)
        tasks = [
            Task(place, self.candidates[number].template, points, *fold)
            for place, (((number, _), points), fold) in enumerate(
                itertools.product(paths.items(), self.folds)
            )
        ]
        bar.expect(len(tasks))
        calls = (
            delayed(run_task)(self.plan, self.X, self.y, self.weights, task)
            for task in sorted(tasks, key=_slowest_first)
        )
        outcomes = {}
        try:
            # scikit-learn's scorers save and restore the filters, which is not safe on threads.
            with warnings.catch_warnings():
                # The solvers release the GIL, so threads do as well as processes, and need no starting.
                for outcome in as_finished(calls, self.n_jobs, prefer="threads"):
                    outcomes[outcome.number] = outcome
                    bar.advance()
        finally:
            self.plan.abandoned = len(outcomes) < len(tasks)
        in_order = (outcomes[task.number] for task in tasks)
        for (number, _), points in paths.items():
            by_fold = list(itertools.islice(in_order, len(self.folds)))
            records = np.stack([outcome.records for outcome in by_fold], axis=1)
            if self.plan.tempered is not None:
                ignoring = ~predicts_far_targets(records["far"], records["found"])
                records["score"][ignoring] = records["tempered"][ignoring]
            self.records |= {(number, point): row for point, row in zip(points, records, strict=True)}
            self.message = self.message or next((each.message for each in by_fold if each.message), "")

    def results(self) -> dict[str, Any]:
        """``cv_results_``."""
        records = np.stack([self.records[trial] for trial in self.tried])
        points = [point.params | self.candidates[number].params for number, point in self.tried]
        results: dict[str, Any] = {"params": points}
        for name in dict.fromkeys(itertools.chain(*points)):
            values = [point.get(name, np.nan) for point in points]
            are_numbers = all(isinstance(value, Real) for value in values)
            results[f"param_{name}"] = np.array(values) if are_numbers else np.fromiter(values, dtype=object)
        results |= {f"split{fold}_test_score": column for fold, column in enumerate(records["score"].T)}
        for name, column in ("test_score", "score"), ("fit_time", "fit_time"), ("score_time", "score_time"):
            results[f"mean_{name}"] = records[column].mean(axis=1)
            results[f"std_{name}"] = records[column].std(axis=1)
        losses = np.nan_to_num(-results["mean_test_score"], nan=np.inf)
        results["rank_test_score"] = rankdata(losses, method="min").astype(np.int32)
        results["max_relative_gap"] = records["gap"].max(axis=1)
        results["uncertified_fits"] = records["uncertified"].sum(axis=1)
        return results


def _slowest_first(task: Task) -> tuple[float, int]:
    """So that none runs alone at the end. A large γ leaves the most free vectors."""
    gamma = task.points[0].gamma
    return -gamma if isinstance(gamma, float) else 0.0, -len(task.train)
