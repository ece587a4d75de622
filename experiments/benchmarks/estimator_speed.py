"""The speed of the rest of the estimators' work: prediction, a tiny fit, ν-SVR and the classifier."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import pandas as pd

from experiments.study import Row, Study, Task, grid
from experiments.timing import LIBRARIES, estimator, quality, speedups, timed, timed_fit
from experiments.workloads import friedman


def predict(work: str, rows: int, library: str, budget: float, training_rows: int) -> Iterator[Row]:
    X, y = friedman(rows)
    # Without a tube every training row is a support vector, so each library has the same work.
    model = estimator(library)(C=1, epsilon=0, gamma=0.1).fit(X[:training_rows], y[:training_rows])
    _, time = timed(lambda: model.predict(X), lambda: model.predict(X[:300]), budget)
    yield {**time, "support_vectors": len(model.support_)}


def fit(work: str, rows: int, library: str, budget: float) -> Iterator[Row]:
    X, y = friedman(rows)
    y = y > 0 if work == "SVC" else y
    model, time = timed_fit(partial(estimator(library, work), C=1, gamma=0.1), X, y, budget)
    yield time | quality(model, X, y)


def tasks(quick: bool) -> list[Task]:
    sizes, vectors, budget = ([300, 600], 200, 0) if quick else ([5000, 20_000], 3000, 1)
    return [
        *grid(
            predict,
            work=["predict"],
            rows=sizes[1:],
            library=LIBRARIES,
            budget=[budget],
            training_rows=[vectors],
        ),
        *grid(fit, work=["SVR"], rows=[100], library=LIBRARIES, budget=[budget]),
        *grid(fit, work=["NuSVR", "SVC"], rows=sizes, library=["qpsvr", "LIBSVM"], budget=[budget]),
    ]


def summary(table: pd.DataFrame) -> pd.DataFrame:
    return speedups(table, ["work", "rows"])


STUDY = Study("estimator_speed", tasks, summary, timed=True)
