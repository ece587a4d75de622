"""Which loss suits which noise? It is added to a sinc curve, and the test error is against the curve."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from experiments.study import Study, Task, comparison
from experiments.workloads import SEED

from .formulations import LOSSES, tuned

#: Each is symmetric, so that every loss aims at the same function.
NOISES: dict[str, Callable[[np.random.Generator, Any], Any]] = {
    "Gaussian": lambda random, x: random.normal(0, 0.15, len(x)),
    "heavy-tailed": lambda random, x: 0.1 * random.standard_t(2, len(x)),
    "outlying": lambda random, x: random.normal(0, np.where(random.random(len(x)) < 0.1, 1.5, 0.1)),
    "uneven": lambda random, x: random.normal(0, 0.02 + 0.4 * ((x + 3) / 6) ** 2),
}


def draws(noise: str, rows: int, count: int) -> dict[str, Any]:
    """So many independent training sets, and then the clean test rows that they share."""
    random = np.random.default_rng(SEED)
    x, x_test = random.uniform(-3, 3, rows * count), np.linspace(-3, 3, 500)
    y = np.append(np.sinc(x) + NOISES[noise](random, x), np.sinc(x_test))
    splits = [(train, np.arange(len(x), len(y))) for train in np.arange(len(x)).reshape(count, rows)]
    return {"X": np.append(x, x_test)[:, None], "y": y, "cv": splits}


def tasks(quick: bool) -> list[Task]:
    # Outliers would decide a squared error on the validation rows.
    models = {name: tuned(*each, scoring="neg_mean_absolute_error") for name, each in LOSSES.items()}
    datasets = (
        {"outlying": draws("outlying", 45, 2)} if quick else {name: draws(name, 200, 10) for name in NOISES}
    )
    return comparison(models, datasets, scoring="neg_root_mean_squared_error")


def summary(table: pd.DataFrame) -> pd.DataFrame:
    return -table.pivot_table(index="model", columns="dataset", values="score", sort=False)


STUDY = Study("noise", tasks, summary)
