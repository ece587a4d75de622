"""How near do the kernel pass and the factorisation come to the machine's peak, taken as a large dgemm?

This study imports private names: the factorisation has no public one, and no fit isolates it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg

from experiments.study import Row, Study, Task, grid
from experiments.timing import timed
from experiments.workloads import SEED, friedman
from qpsvr import SVR
from qpsvr._numerics.arrays import Floats
from qpsvr._numerics.cholesky import Cholesky
from qpsvr._numerics.threads import using_threads


def factor(matrix: Floats) -> None:
    with using_threads():
        if Cholesky.of(matrix) is None:
            raise ArithmeticError("The factorisation of a positive definite matrix failed.")


def rates(size: int, budget: float) -> Iterator[Row]:
    def rate(call: Callable[[], object], operations: float) -> Row:
        _, time = timed(call, call, budget)
        return time | {"gflops": operations / time["seconds"] / 1e9}

    A = np.random.default_rng(SEED).normal(size=(size, size))
    product = rate(lambda: A @ A, 2 * size**3)

    def row(work: str, measured: Row) -> Row:
        return {"work": work, **measured, "fraction_of_peak": measured["gflops"] / product["gflops"]}

    yield row("dgemm", product)

    K = A @ A.T / size + np.eye(size)

    # Each time includes one copy of the matrix.
    yield row("Cholesky, qpsvr", rate(partial(factor, K), size**3 / 3))
    yield row("Cholesky, qpsvr in float32", rate(partial(factor, K.astype(np.float32)), size**3 / 3))
    yield row(
        "Cholesky, LAPACK", rate(lambda: linalg.cholesky(K.T, lower=True, check_finite=False), size**3 / 3)
    )

    for features in 10, 100, 1000:
        X, y = friedman(2 * size, features)
        model = SVR(C=0.01, epsilon=0, gamma=1 / features).fit(X[: size // 2], y[: size // 2])
        entries = len(X) * model.dual_coef_.size
        # Only the dot products count. With few features most of the work is exp, which is left out.
        measured = rate(partial(model.predict, X), 2 * features * entries)
        yield row(f"RBF pass, {features} features", measured) | {
            "ns_per_entry": 1e9 * measured["seconds"] / entries
        }


def tasks(quick: bool) -> list[Task]:
    return grid(rates, size=[300], budget=[0]) if quick else grid(rates, size=[4000], budget=[1])


def summary(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_index("work")[["gflops", "fraction_of_peak", "ns_per_entry"]]


STUDY = Study("peak", tasks, summary, timed=True)
