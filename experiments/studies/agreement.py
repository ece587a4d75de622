"""Do the primal (5), the dual (14) and SMO give one answer, and how well does each meet (15–16)?"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

from experiments.study import Row, Study, Task, grid
from experiments.workloads import SEED, WORKLOADS, Data
from qpsvr import RBF, EpsilonInsensitive, Linear, Polynomial, Problem, compare


def noisy_sinc() -> Data:
    random = np.random.default_rng(SEED)
    x = random.uniform(-3, 3, 200)
    return x[:, None], np.sinc(x) + 0.1 * random.normal(size=len(x))


DATA = {
    "boston": WORKLOADS["boston"].load,
    "diabetes": lambda: load_diabetes(return_X_y=True),
    "sinc": noisy_sinc,
}
COLUMNS = [
    *["solver", "status", "primal_objective", "relative_gap", "lower_complementarity"],
    *["upper_complementarity", "slack_complementarity", "support_vectors", "prediction_difference"],
]


def solve_every_way(data: str, kernel: str, C: float, epsilon: float, most_rows: int) -> Iterable[Row]:
    X, y = (scale(part[:most_rows]) for part in DATA[data]())
    gamma = 1 / X.shape[1]
    kernels = {"linear": Linear(), "cubic": Polynomial(degree=3, gamma=gamma, coef0=1), "rbf": RBF(gamma)}
    table = compare(Problem(X, y, kernels[kernel], EpsilonInsensitive(epsilon), C), warm_up=False)
    best = table["primal_objective"].min()
    rows: list[Row] = (
        table[COLUMNS].assign(objective_excess=table["primal_objective"] / best - 1).to_dict("records")
    )
    return rows


def tasks(quick: bool) -> list[Task]:
    kernels = ["linear", "cubic", "rbf"]
    if quick:
        return grid(solve_every_way, data=["diabetes"], kernel=kernels, C=[1], epsilon=[0.2], most_rows=[60])
    return grid(solve_every_way, data=DATA, kernel=kernels, C=[1, 10], epsilon=[0.05, 0.2], most_rows=[506])


def summary(table: pd.DataFrame) -> pd.DataFrame:
    return table.groupby("solver", sort=False).agg(
        problems=("status", "size"),
        certified=("status", lambda status: (status == "optimal").sum()),
        worst_gap=("relative_gap", "max"),
        worst_objective_excess=("objective_excess", "max"),
    )


STUDY = Study("agreement", tasks, summary)
