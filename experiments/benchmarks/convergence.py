"""How fast does each method close the gap?

Every solver is run from the start with a growing limit on its steps, and each answer is certified, so no
point rests on a solver's own estimate. The time leaves out CVXPY's building of the QP.

LIBSVM has its default tolerance until it stops by itself, and then smaller ones. A small one from the start
would be unfair: LIBSVM first checks the variables that shrinking set aside when it is within ten times its
tolerance, and until then it refines a problem that may lack some support vectors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

from experiments.study import Row, Study, Task, grid
from experiments.workloads import WORKLOADS
from qpsvr import RBF, EpsilonInsensitive, LibSVM, Problem, Solver, Status, compare
from qpsvr.solvers import SMO, CvxpyDual, Hybrid

#: Each solver, its first limit, and the factor by which the limit grows.
SOLVERS: dict[str, tuple[Callable[..., Solver], int, float]] = {
    "Hybrid": (Hybrid, 3, 2),  # A few of its Newton or interior-point steps can be the whole solve.
    "SMO, second-order": (SMO, 100, 2),
    "SMO, first-order": (partial(SMO, selection="first-order"), 100, 2),
    "LIBSVM": (LibSVM, 100, 2),
    "Clarabel": (partial(CvxpyDual, backend="clarabel"), 2, 1.6),
    "OSQP": (partial(CvxpyDual, backend="osqp"), 25, 3),
}
#: LIBSVM keeps its kernel in float32, so a smaller tolerance gains nothing.
_LEAST_TOLERANCE = 5e-8


def follow(workload: str, solver: str, most_rows: int, patience: float) -> Iterator[Row]:
    """Until the solver stops by itself, or one run takes ``patience`` seconds."""
    case = WORKLOADS[workload]
    X, y = (part[:most_rows] for part in case.load())
    problem = Problem(X, y, RBF(case.parameters(X)["gamma"]), EpsilonInsensitive(case.epsilon), case.C)
    make, limit, growth = SOLVERS[solver]
    options: Row = {"max_iter": limit}
    while True:
        runs = [compare(problem, [make(**options)], warm_up=options["max_iter"] == limit)]
        while len(runs) < 5 and sum(run["total_seconds"].item() for run in runs) < patience / 20:
            runs.append(compare(problem, [make(**options)], warm_up=False))
        last, seconds = runs[-1].iloc[0], pd.concat(runs)["solve_seconds"].median()
        yield options | {"seconds": seconds, "gap": last["relative_gap"], "status": last["status"]}
        tolerance = options.get("stopping_tol", LibSVM.stopping_tol) / 10
        if seconds > patience:
            return
        if last["status"] == Status.MAX_ITER:
            options["max_iter"] = math.ceil(options["max_iter"] * growth)
        elif make is LibSVM and last["status"] != Status.OPTIMAL and tolerance > _LEAST_TOLERANCE:
            options = {"max_iter": 10**7, "stopping_tol": tolerance}
        else:
            return


def tasks(quick: bool) -> list[Task]:
    rows, patience = (80, 0.02) if quick else (1030, 8.0)
    return grid(
        follow, workload=["boston", "concrete"], solver=SOLVERS, most_rows=[rows], patience=[patience]
    )


def summary(table: pd.DataFrame) -> pd.DataFrame:
    return table.groupby(["workload", "solver"], sort=False)[["seconds", "gap", "status"]].last()


STUDY = Study("convergence", tasks, summary, timed=True)
