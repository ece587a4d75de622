"""The speed of a ``Formulation`` beside a plain fit, and of the variants on two solvers."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from experiments.study import Row, Study, Task, grid
from experiments.timing import timed
from experiments.workloads import friedman
from qpsvr import RBF, Formulation, Function, Problem, variants
from qpsvr.solvers import Hybrid

_GAMMA = 0.1
#: The feature along which f must rise. Friedman's function does so along 3, and falls along half of 2.
_WORK = {
    "(5) as printed": None,
    "trend, constraints that the data follow": 3,
    "trend, constraints against the data": 2,
}


def _stated(X: Any, y: Any, feature: int | None) -> Formulation:
    f, b = Function(RBF(_GAMMA)), cp.Variable()
    over, under = cp.Variable(len(y), nonneg=True), cp.Variable(len(y), nonneg=True)
    r, rising = y - f(X) - b, []
    if feature is not None:
        u, points = (
            cp.Variable(X.shape[1]),
            np.random.default_rng(0).uniform(X.min(), X.max(), (len(y) // 20, X.shape[1])),
        )
        r, rising = r - X @ u, [f.derivative(points, feature) + u[feature] >= 0]
    return Formulation(
        f.squared_norm / 2 + cp.sum(over + under), [r <= 0.1 + over, -r <= 0.1 + under, *rising]
    )


def beside_a_plain_fit(work: str, rows: int, repeats: int) -> Iterator[Row]:
    """The two take turns, so that a busy machine slows both. The time includes stating the problem."""
    X, y = friedman(rows)
    statements: dict[str, Callable[[], Any]] = {
        "Problem": partial(Problem, X, y, RBF(_GAMMA)),
        "Formulation": partial(_stated, X, y, _WORK[work]),
    }
    seconds: dict[str, list[float]] = {name: [] for name in statements}
    for _ in range(1 + repeats):  # The first turn is the warm-up.
        answers = {}
        for name, state in statements.items():
            started = time.perf_counter()
            answers[name] = Hybrid().solve(state())
            seconds[name].append(time.perf_counter() - started)
    for name, answer in answers.items():
        median = statistics.median(seconds[name][1:])
        yield {"method": name, "seconds": median, "repeats": repeats} | _quality(answer.certificate)


def _data(name: str, rows: int) -> tuple[Any, Any, dict[str, Any]]:
    X, y = friedman(rows)
    noise = np.random.default_rng(0).normal(size=rows)
    targets = {
        "IntervalSVR": np.column_stack([np.minimum(y, 1 + noise), np.where(y > 1 + noise, np.inf, y)]),
        "MultiOutputSVR": np.column_stack([y, y + X[:, 5] / 2 + noise / 5]),
    }
    slopes = np.full(X.shape, np.nan)
    slopes[::2, 3] = 0.6 + noise[::2] / 10
    more = {
        "SVRPlus": {"privileged": np.column_stack([X[:, :3], noise])},
        "GradientSVR": {"gradients": slopes},
    }
    return X, targets.get(name, y), more.get(name, {})


def variant(work: str, rows: int, method: str, budget: float) -> Iterator[Row]:
    def fit(count: int) -> Any:
        X, y, more = _data(work, count)
        return getattr(variants, work)(gamma=_GAMMA, solver=method).fit(X, y, **more)

    model, seconds = timed(partial(fit, rows), partial(fit, 40), budget)
    yield seconds | _quality(model.certificate_)


def _quality(proof: Any) -> Row:
    return {"objective": proof.primal_objective, "gap": proof.relative_gap, "certified": proof.certified}


def tasks(quick: bool) -> list[Task]:
    large, small, repeats, budget = (200, 40, 1, 0) if quick else (20_000, 2000, 5, 2)
    return [
        *grid(beside_a_plain_fit, work=_WORK, rows=[large], repeats=[repeats]),
        *grid(variant, work=variants.__all__, rows=[small], method=["hybrid", "primal"], budget=[budget]),
    ]


def summary(table: pd.DataFrame) -> pd.DataFrame:
    seconds = table.pivot_table(index=["work", "rows"], columns="method", values="seconds", sort=False)
    ratios = (seconds["Formulation"] / seconds["Problem"]).fillna(seconds["primal"] / seconds["hybrid"])
    return seconds.assign(ratio=ratios)


STUDY = Study("formulation_speed", tasks, summary, timed=True)
