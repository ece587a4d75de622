"""``benchmark``: check the arguments, make one task per data set, model and split, and run them."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer, get_scorer_names

from qpsvr._numerics.threads import check_n_jobs
from qpsvr.comparison.attempts import distinct_names
from qpsvr.core.validation import as_count
from qpsvr.declarations import R2, Score, own_score
from qpsvr.tables.estimator import FAR_VALUES
from qpsvr.tables.table import listed, quoted
from qpsvr.tuning.scoring import takes_weights

from .cautions import cautions, refuse_repeats
from .data import Data, is_one_data_set
from .portable import packages_of
from .provenance import fingerprint, versions
from .result import BenchmarkResult
from .runner import Runner, Task
from .seeding import seeded
from .trial import Measure, Trial, argument_for


def benchmark(
    models: Any,
    datasets: Any,
    *,
    cv: Any = None,
    scoring: Any = None,
    measure: Measure | None = None,
    random_state: int = 0,
    n_jobs: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    verbose: bool | None = None,
) -> BenchmarkResult:
    """Score every model on the same splits of every data set. A model sees only the training rows.

    Parameters
    ----------
    models : scikit-learn estimators by name, or a list of them.
    datasets : data sets by name, or a list of them. Each is ``(X, y)``, a file whose last column is the
        target, or a dict. The dict has "X", "y" and any more data per row, such as "groups" and
        "sample_weight". Or it has "file" and the command line's options, such as "target". It may have "cv".
    cv : as in ``cross_val_score``. The default is ten **shuffled** folds, which keep groups or
        repeated rows together.
    scoring : one score for all the models, as in ``cross_val_score``. The default is their own
        score if they share one, such as R², accuracy, or the pinball score of one quantile.
    measure : a function of a fitted model, X, y, X_test and y_test, which gives a dict of more columns.
    random_state : the seed of every splitter and model that has none.
    n_jobs : how many fits run at once, as in joblib. Each fit has one thread.
    checkpoint : a folder that keeps each finished fit. A later call repeats only what is missing or changed.
    verbose : whether to show a progress bar on standard error. ``None`` shows it on a terminal.

    Bad input raises ``ValueError`` or ``OSError`` before any fit. A fit that fails or is not certified is
    marked in the result, and gives a warning.
    """
    check_n_jobs(n_jobs)
    plan = Plan.of(models, datasets, cv=cv, scoring=scoring, measure=measure, random_state=random_state)
    for caution in plan.cautions:
        warnings.warn(caution, UserWarning, stacklevel=2)
    runner = Runner(n_jobs, None if checkpoint is None else Path(checkpoint), verbose)
    rows, resumed = runner.run(list(plan.tasks()), "Benchmark")
    result = BenchmarkResult(pd.DataFrame(rows), plan.record() | {"resumed_fits": resumed})
    far = (
        result.scores[result.scores["message"].str.contains(FAR_VALUES)].groupby("dataset")["message"].first()
    )
    for problem in [*(f"On {quoted(name)}: {message}" for name, message in far.items()), *result.problems()]:
        warnings.warn(problem, UserWarning, stacklevel=2)
    return result


@dataclass(frozen=True, eq=False)
class Plan:
    """The checked arguments of ``benchmark``."""

    models: dict[str, Any]
    datasets: dict[str, Data]
    scoring: str
    scorer: Any
    measure: Measure | None
    seed: int
    cautions: list[str]

    @classmethod
    def of(
        cls,
        models: Any,
        datasets: Any,
        *,
        cv: Any = None,
        scoring: Any = None,
        measure: Measure | None = None,
        random_state: int = 0,
    ) -> Plan:
        seed = as_count(random_state, "random_state", at_least=0)
        models = {
            name: _model(name, each, seed) for name, each in _by_name(models, "models", _class_name).items()
        }
        has_classes = _are_classifiers(models)
        cv = list(cv) if isinstance(cv, Iterator) else cv
        named = _by_name([datasets] if is_one_data_set(datasets) else datasets, "datasets", _file_name)
        datasets = {name: Data.of(name, each, cv, seed, has_classes) for name, each in named.items()}
        scoring, scorer = _scorer(scoring) if scoring else _shared_score(models, datasets)
        for name, data in datasets.items():
            if "sample_weight" in data.per_row and not takes_weights(scorer):
                raise ValueError(
                    f"{quoted(name)} has weights, but the score {scoring} takes no sample_weight."
                )
            for key in data.per_row.keys() - {"groups", "sample_weight"}:
                if not any(argument_for(model, key) for model in models.values()):
                    raise ValueError(f"{quoted(name)} has {key!r}, but no model's fit takes it.")
        refuse_repeats(datasets)
        found = [caution for name, data in datasets.items() for caution in cautions(name, data, scoring)]
        return cls(models, datasets, scoring, scorer, measure, seed, found)

    def tasks(self) -> Iterator[Task]:
        for dataset, data in self.datasets.items():
            for name, given in self.models.items():
                model, X = data.inputs_for(given)
                for split, (train, test) in enumerate(data.splits.folds):
                    trial = Trial(model, X, data.y, data.per_row, train, test, self.scorer, self.measure)
                    yield Task(
                        trial, {"dataset": dataset, "model": name, "split": split, "scoring": self.scoring}
                    )

    def record(self) -> dict[str, Any]:
        return {
            "random_state": self.seed,
            "scoring": self.scoring,
            "models": {name: " ".join(repr(model).split()) for name, model in self.models.items()},
            "datasets": {name: data.description for name, data in self.datasets.items()},
            "cautions": self.cautions,
            "versions": versions(packages_of([self.models, self.scorer])),
            "code": fingerprint(),
        }


def _by_name(things: Any, what: str, name_of: Callable[[Any], str]) -> dict[str, Any]:
    if isinstance(things, list | tuple):
        things = dict(zip(distinct_names([name_of(each) for each in things]), things, strict=True))
    if not (isinstance(things, Mapping) and things):
        raise ValueError(f'{what} must be a dict such as {{"name": ...}} or a list, with at least one entry.')
    named = {str(name): each for name, each in things.items()}
    if len(named) < len(things):
        raise ValueError(f"The {what} must have different names, but they are {listed(things)}.")
    return named


def _class_name(model: Any) -> str:
    return type(model).__name__


def _file_name(dataset: Any) -> str:
    file = dataset.get("file") if isinstance(dataset, Mapping) else dataset
    return Path(file).stem if isinstance(file, str | os.PathLike) else "data"


def _model(name: str, model: Any, seed: int) -> Any:
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "get_params")):
        raise ValueError(
            f"The model {quoted(name)} must be a scikit-learn estimator, such as SVR(), not {model!r}. "
            "FormulationRegressor makes one of a Formulation."
        )
    return seeded(model, seed)


def _are_classifiers(models: dict[str, Any]) -> bool:
    classifiers = [name for name, model in models.items() if is_classifier(model)]
    if 0 < len(classifiers) < len(models):
        raise ValueError(
            f"Classifiers and regressors cannot be compared. The classifiers are {listed(classifiers)}."
        )
    return bool(classifiers)


def _shared_score(models: dict[str, Any], datasets: dict[str, Data]) -> Score:
    """The models' own score. On exact targets, that of censored or missing ones is R²."""
    found: dict[str, Score] = {}
    for data in datasets.values():
        own = {name: own_score(model, data.y) or Score("unknown") for name, model in models.items()}
        found |= {score.name: score for score in own.values()}
        if len({score.name for score in own.values()}) > 1 or "unknown" in found:
            scores = ", ".join(f"{score.name} for {quoted(name)}" for name, score in own.items())
            raise ValueError(f"The models share no score of their own ({scores}). Choose one with scoring.")
    score = max(found.values(), key=lambda score: score.name != R2.name)
    return score if score.scorer else Score(score.name, _by_own_score)


def _by_own_score(model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    return float(model.score(X, y, **({} if sample_weight is None else {"sample_weight": sample_weight})))


def _scorer(scoring: Any) -> tuple[str, Any]:
    """Its name, and the scorer."""
    if isinstance(scoring, str) and scoring in get_scorer_names():
        return scoring, get_scorer(scoring)
    is_metric = getattr(scoring, "__module__", "").endswith(("._regression", "._classification"))
    if is_metric or not callable(scoring):
        raise ValueError(
            "scoring must be one of scikit-learn's names, such as r2 or neg_mean_absolute_error, or a "
            f"function scorer(model, X, y) as from make_scorer, not {scoring!r}."
        )
    if made := re.match(r"make_scorer\((\w+)(, greater_is_better=False)?", repr(scoring)):
        return ("neg_" if made[2] else "") + made[1], scoring
    return getattr(scoring, "__name__", "score").replace("<lambda>", "score"), scoring
