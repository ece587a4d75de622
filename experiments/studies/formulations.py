"""Which formulation predicts best on real tables? Six losses and five published variants, each tuned alike.

``variants`` has those that need other data than a table. The hard tube is left out, since it must pass within
ε of every outlier.
"""

from __future__ import annotations

from typing import Any

import pandas as pd

from experiments.lattice import LatticeSearch
from experiments.real_tables import real_tables
from experiments.study import Study, Task, comparison
from qpsvr import SVR, BenchmarkResult, NuSVR, QuantileSVR, TableEstimator
from qpsvr.variants import LPSVR, ExpectileSVR, JointQuantileSVR, SemiParametricSVR, TwinSVR

PLAIN, TUBE = ("C", "gamma"), ("C", "gamma", "epsilon")
#: Each estimator, and the parameters that are tuned.
LOSSES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "least squares": (SVR(loss="squared_epsilon_insensitive", epsilon=0), PLAIN),
    "squared ε": (SVR(loss="squared_epsilon_insensitive"), TUBE),
    "Huber": (SVR(loss="huber", epsilon=0), (*PLAIN, "delta")),
    "ε-insensitive": (SVR(), TUBE),
    "ν = 0.5": (NuSVR(), PLAIN),
    "median": (QuantileSVR(), PLAIN),
}
VARIANTS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "expectile 0.5": (ExpectileSVR(), PLAIN),
    "joint quantiles": (JointQuantileSVR(), PLAIN),
    "LP": (LPSVR(), TUBE),
    "semi-parametric": (SemiParametricSVR(), TUBE),
    "twin": (TwinSVR(), ("gamma", "ridge", "C")),
}


def tuned(estimator: Any, parameters: tuple[str, ...], scoring: str = "r2") -> TableEstimator:
    return TableEstimator(LatticeSearch(estimator, parameters, scoring), unseen="ignore")


def tasks(quick: bool) -> list[Task]:
    models = {name: tuned(*each) for name, each in (LOSSES | VARIANTS).items()}
    if quick:
        return comparison({name: models[name] for name in list(models)[:7:3]}, real_tables(40, 2), cv=2)
    return comparison(models, real_tables(250), cv=5)  # The rows are in random order already.


def summary(table: pd.DataFrame) -> pd.DataFrame:
    return BenchmarkResult(table).mean_ranks().to_frame()


STUDY = Study("formulations", tasks, summary)
