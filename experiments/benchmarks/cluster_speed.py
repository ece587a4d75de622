"""One fit on two threads, and on two one-thread Dask workers of this machine, with its traffic."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any
from unittest import mock

import pandas as pd
from distributed import LocalCluster

from experiments.study import Row, Study, Task, grid
from experiments.timing import timed
from experiments.workloads import friedman
from qpsvr import SVR
from qpsvr.solvers import Hybrid


def measure(rows: int, budget: float) -> Iterator[Row]:
    X, y = friedman(rows)

    def fit(count: int, scheduler: str | None = None) -> SVR:
        return SVR(gamma=0.1, solver=Hybrid(n_jobs=2, scheduler=scheduler)).fit(X[:count], y[:count])

    model, time = timed(partial(fit, rows), partial(fit, 3000), budget)
    yield {"on": "two threads", **time, "objective": model.objective_}

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        address = cluster.scheduler_address
        model, time = timed(partial(fit, rows, address), partial(fit, 3000, address), budget)
        yield {
            "on": "two workers",
            **time,
            "objective": model.objective_,
            **traffic(partial(fit, rows, address), X),
        }


def traffic(fit: Any, X: Any) -> Row:
    """The requests of one more fit, and the bytes of their arrays."""
    shards = import_module("qpsvr.solvers.cluster")._Shards
    with mock.patch.object(shards, "_request", autospec=True, side_effect=shards._request) as request:
        fit()
    asked = [
        (coef, len(X) if rows is None else len(rows)) for (_, _, coef, rows), _ in request.call_args_list
    ]
    return {
        "requests": len(asked),
        "entries": sum(len(coef) * rows for coef, rows in asked),
        "x_mb": X.nbytes / 1e6,
        "coefficients_mb": sum(coef.nbytes for coef, _ in asked) / 1e6,
        "sums_mb": sum(coef.itemsize * rows for coef, rows in asked) / 1e6,
        "points_per_worker_mb": sum(len(coef) for coef, _ in asked) * X[0].nbytes / 1e6,
    }


def tasks(quick: bool) -> list[Task]:
    return grid(measure, rows=[300], budget=[0]) if quick else grid(measure, rows=[100_000], budget=[15])


def summary(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_index("on").drop(columns=["budget"]).T


STUDY = Study("cluster_speed", tasks, summary, timed=True)
