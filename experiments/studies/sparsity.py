"""What does a wider tube cost? Points inside it have β = 0 (17), so ε trades accuracy for sparsity.

ν-SVR sets the trade directly: ν lies between the fraction of errors and the fraction of support vectors.
"""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from experiments.splits import Split
from experiments.study import Row, Study, Task, grid
from experiments.workloads import WORKLOADS
from qpsvr import RBF, EpsilonInsensitive, NuTube, Problem, Region, Solution, solution_path
from qpsvr.solvers import Hybrid

EPSILONS = 0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 1
NUS = 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9
#: With a larger C the ν-tube closes at a small ν, and the rest of its curve is flat.
C = 2


def vary_the_tube(data: str, rows: int, seed: int) -> Iterator[Row]:
    split = Split.random(*WORKLOADS[data].load(), rows, seed)
    problem = Problem(split.X, split.y, RBF(1 / split.X.shape[1]), EpsilonInsensitive(), C)

    def describe(solution: Solution) -> Row:
        return {
            "support_fraction": len(solution.support) / rows,
            "outside_fraction": solution.certificate.region_counts[Region.OUTSIDE] / rows,
            "rmse": split.test_errors(solution)["rmse"],
            "status": solution.status,
        }

    for epsilon, solution in zip(EPSILONS, solution_path(problem, epsilon=EPSILONS).solutions, strict=True):
        yield {"varied": "epsilon", "epsilon": epsilon, "nu": None} | describe(solution)
    for nu in NUS:
        solution = Hybrid().solve(problem.replace(loss=NuTube(nu)))
        yield {"varied": "nu", "epsilon": solution.epsilon, "nu": nu} | describe(solution)


def tasks(quick: bool) -> list[Task]:
    rows, splits = (80, 3) if quick else (400, 10)
    return grid(vary_the_tube, data=["boston", "concrete"], rows=[rows], seed=range(splits))


def summary(table: pd.DataFrame) -> pd.DataFrame:
    by_width = table[table["varied"] == "epsilon"]
    return by_width.pivot_table(index="epsilon", columns="data", values=["support_fraction", "rmse"])


STUDY = Study("sparsity", tasks, summary)
