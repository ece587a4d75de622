"""What bounds a fit's time? One thread against two, a loose tolerance, and the floor.

The floor is one float64 pass over K for the certificate, and one float32 factorisation of the free set. A
fit that does without the factorisation can beat it. No fit isolates those, so this imports private names.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from experiments.study import Row, Study, Task, grid
from experiments.timing import estimator, quality, timed, timed_fit
from experiments.workloads import WORKLOADS, Workload, friedman
from qpsvr import SVR
from qpsvr._numerics.threads import using_threads

from .peak import factor

CASES = WORKLOADS | {"friedman100k": Workload("friedman100k", partial(friedman, 100_000), 1, 0.1)}


def measure(workload: str, most_rows: int | None, turns: int, budget: float) -> Iterator[Row]:
    X, y = (part[:most_rows] for part in CASES[workload].load())
    given = CASES[workload].parameters(X)
    settings: dict[str, Row] = {
        "two_threads": {"n_jobs": 2},
        "one_thread": {"n_jobs": 1},
        "loose": {"n_jobs": 2, "tol": 1e-3},
    }
    row = {}
    if workload in WORKLOADS:
        peer, time = timed_fit(partial(estimator("LIBSVM"), **given), X, y, budget)
        row = {"libsvm": time["seconds"], "libsvm_gap": quality(peer, X, y)["gap"]}
        settings["at_libsvm_gap"] = {"n_jobs": 2, "tol": max(row["libsvm_gap"], 1e-8)}
    # The settings take turns, so that a change in the machine's load falls on all of them.
    seconds: dict[str, list[float]] = {name: [] for name in settings}
    for _ in range(turns):
        for name, setting in settings.items():
            make = partial(SVR, **given | setting)
            seconds[name].append(timed_fit(make, X, y, budget)[1]["seconds"])
    yield (
        row
        | {name: statistics.median(each) for name, each in seconds.items()}
        | floor(SVR(**given), X, y, budget)
    )


def floor(model: SVR, X: np.ndarray, y: np.ndarray, budget: float) -> Row:
    beta = np.zeros(len(y))
    model.fit(X, y)
    beta[model.support_] = model.dual_coef_[0]
    free = int(np.count_nonzero((beta != 0) & (np.abs(beta) < model.C)))
    K, identity = model.build_problem(X, y).tested_kernel().operator, np.eye(max(free, 1), dtype=np.float32)

    def least() -> None:
        with using_threads(2):
            K @ beta
            factor(identity)  # Its time does not depend on the entries.

    return {
        "support_vectors": np.count_nonzero(beta),
        "free": free,
        "floor": timed(least, least, budget)[1]["seconds"],
    }


def tasks(quick: bool) -> list[Task]:
    if quick:
        return grid(measure, workload=["boston", "friedman100k"], most_rows=[100], turns=[1], budget=[0])
    return grid(measure, workload=CASES, most_rows=[None], turns=[7], budget=[0.3])


def summary(table: pd.DataFrame) -> pd.DataFrame:
    table = table.set_index("workload")
    gain = table["one_thread"] / table["two_threads"]
    columns = {
        "seconds": table["two_threads"],
        "× floor": table["two_threads"] / table["floor"],
        "one thread / two": gain,
        "serial share": (2 / gain - 1).clip(0, 1),  # By Amdahl's law.
        "1e-8 / 1e-3": table["two_threads"] / table["loose"],
        "LIBSVM / at its gap": table["libsvm"] / table["at_libsvm_gap"],
    }
    return pd.DataFrame(columns)


STUDY = Study("speed_limits", tasks, summary, timed=True)
