"""Which loss suits which noise?

Each loss is tuned by cross-validation on the training rows. On generated data the test error is against
the function without noise. The hard tube is left out, since it must pass within ε of every outlier.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from qpsvr import SVRCV, EpsilonInsensitive, Huber, Loss, NuTube, Pinball, SquaredEpsilonInsensitive

from .splits import Split
from .study import Row, Study, Task, grid
from .workloads import WORKLOADS

#: The candidates of each family, among which cross-validation chooses.
LOSSES: dict[str, list[Loss]] = {
    "least squares": [SquaredEpsilonInsensitive(0)],
    "squared ε-insensitive": [SquaredEpsilonInsensitive(0.05), SquaredEpsilonInsensitive(0.25)],
    "Huber": [Huber(0.1), Huber(0.5)],
    "ε-insensitive": [EpsilonInsensitive(0.05), EpsilonInsensitive(0.25)],
    "ν-tube": [NuTube(0.5)],
    "pinball (median)": [Pinball(0.5)],
}
#: Each is symmetric, so that every loss aims at the same function.
NOISES: dict[str, Callable[[np.random.Generator, Any], Any]] = {
    "Gaussian": lambda random, x: random.normal(0, 0.15, len(x)),
    "heavy-tailed": lambda random, x: 0.1 * random.standard_t(2, len(x)),
    "outlying": lambda random, x: random.normal(0, np.where(random.random(len(x)) < 0.1, 1.5, 0.1)),
    "uneven": lambda random, x: random.normal(0, 0.02 + 0.4 * ((x + 3) / 6) ** 2),
}


def draw(data: str, rows: int, seed: int) -> tuple[Split, list[float]]:
    """The rows, and the values of γ to try on them."""
    if data not in NOISES:
        return Split.random(*WORKLOADS[data].load(), rows, seed), [0.03, 0.1]
    random = np.random.default_rng(seed)
    x, x_test = random.uniform(-3, 3, rows), np.linspace(-3, 3, 500)
    y = np.sinc(x) + NOISES[data](random, x)
    return Split.of(x[:, None], y, x_test[:, None], np.sinc(x_test)), [0.8, 2.0]


def tune_and_test(data: str, rows: int, seed: int) -> Iterator[Row]:
    split, gammas = draw(data, rows, seed)
    folds = KFold(3, shuffle=True, random_state=seed)

    def tune(loss: Loss) -> SVRCV:
        search = SVRCV(C=[0.3, 2, 15, 100], gamma=gammas, loss=loss, cv=folds, verbose=False)
        search.set_params(scoring="neg_mean_absolute_error")
        with warnings.catch_warnings():  # The table has the chosen point, edge or not.
            warnings.filterwarnings("ignore", "The best point is on the edge")
            return search.fit(split.X, split.y)

    for family, candidates in LOSSES.items():
        best = max(map(tune, candidates), key=lambda search: search.best_score_)
        chosen = {"chosen": repr(best.loss), **{name: best.best_params_[name] for name in ("C", "gamma")}}
        yield {"loss": family, **chosen, **split.test_errors(best), "certified": best.certificate_.certified}


def tasks(quick: bool) -> list[Task]:
    if quick:
        return grid(tune_and_test, data=["outlying", "boston"], rows=[45], seed=range(2))
    return grid(tune_and_test, data=[*NOISES, "boston", "concrete"], rows=[200], seed=range(10))


def summary(table: pd.DataFrame) -> pd.DataFrame:
    return table.pivot_table(index="loss", columns="data", values="rmse", sort=False)


STUDY = Study("formulations", tasks, summary)
