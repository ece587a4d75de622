"""Is ``Hybrid`` faster than raw CVXPY with Clarabel on well-known formulations, however they are written?"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import partial

import cvxpy as cp
import pandas as pd

from experiments.catalogue import CATALOGUE, kernel_function, raw_function
from experiments.study import Row, Study, Task, grid
from experiments.timing import timed
from experiments.workloads import friedman
from qpsvr import Formulation
from qpsvr.solvers import CvxpyPrimal, Hybrid

_SOLVERS = {"hybrid": Hybrid, "primal": CvxpyPrimal}
#: Enough for every formulation of the catalogue.
_FEW_ROWS = 40


def _solved(work: str, spelling: int, method: str, rows: int) -> Row:
    X, y = friedman(rows)
    if method == "raw":
        objective, constraints = CATALOGUE[work](X, y, raw_function, spelling == 2)
        raw = cp.Problem(cp.Minimize(objective), constraints)
        return {"objective": raw.solve(solver=cp.CLARABEL), "status": raw.status}
    answer = _SOLVERS[method]().solve(Formulation(*CATALOGUE[work](X, y, kernel_function, spelling == 2)))
    return {"objective": answer.objective, "status": str(answer.status)}


def solve(work: str, spelling: int, method: str, rows: int, budget: float) -> Iterator[Row]:
    """The time includes stating the problem."""
    call = partial(_solved, work, spelling, method)
    with warnings.catch_warnings(action="ignore"):  # The table has the status.
        found, seconds = timed(partial(call, rows), partial(call, _FEW_ROWS), budget)
    yield seconds | found


def tasks(quick: bool) -> list[Task]:
    works, rows, budget = (list(CATALOGUE)[:1], _FEW_ROWS, 0) if quick else (list(CATALOGUE), 500, 1)
    return grid(solve, work=works, spelling=[1, 2], method=["raw", *_SOLVERS], rows=[rows], budget=[budget])


def summary(table: pd.DataFrame) -> pd.DataFrame:
    seconds = table.pivot_table(index=["work", "spelling"], columns="method", values="seconds", sort=False)
    raw = seconds["raw"]
    return seconds.assign(
        **{"raw / hybrid": raw / seconds["hybrid"], "primal / raw": seconds["primal"] / raw}
    )


STUDY = Study("catalogue_speed", tasks, summary, timed=True)
