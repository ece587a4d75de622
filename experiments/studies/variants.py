"""Do the variants that take other data gain from it? Each is set beside the plain SVR on the real tables.

Those data are made from the training rows, and the test rows stay as they are. ``GradientSVR`` is left out,
since no table has measured slopes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.stats import kendalltau
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score

from experiments.lattice import LatticeSearch
from experiments.real_tables import real_tables
from experiments.study import Study, Task, comparison
from experiments.workloads import SEED
from qpsvr import SVR, BenchmarkResult, TableEstimator
from qpsvr.variants import IntervalSVR, MultiOutputSVR, RankSVM, SVRPlus

from .formulations import PLAIN, TUBE

#: A fitted search, and the columns of X that it reads.
Fitted = tuple[LatticeSearch, Any]


def censored(X: Any, y: Any, is_variant: bool) -> Fitted:
    """About 30% of the targets are only known to be above a limit. The plain SVR takes the limit as exact."""
    limit = np.random.default_rng(SEED).permutation(y) + 0.7
    seen = np.minimum(y, limit)
    if not is_variant:
        return LatticeSearch(SVR(), TUBE).fit(X, seen), slice(None)
    ends = np.column_stack([seen, np.where(y > limit, np.inf, y)])
    return LatticeSearch(IntervalSVR(), TUBE, scoring=None).fit(X, ends), slice(None)


def privileged(X: Any, y: Any, is_variant: bool) -> Fitted:
    """The second half of the columns is known only for the training rows."""
    known = slice(X.shape[1] // 2)
    if not is_variant:
        return LatticeSearch(SVR(), TUBE).fit(X[:, known], y), known
    search = LatticeSearch(SVRPlus(), (*TUBE, "smoothness"))
    return search.fit(X[:, known], y, privileged=X[:, known.stop :]), known


def second_output(X: Any, y: Any, is_variant: bool) -> Fitted:
    """y is known in a third of the rows. The column that is most like y becomes an output, known in all."""
    has_y = np.arange(len(y)) % 3 == 0
    likeness = (X[has_y] - X[has_y].mean(axis=0)).T @ y[has_y]
    others = np.arange(X.shape[1]) != (column := np.abs(likeness).argmax())
    if not is_variant:
        return LatticeSearch(SVR(), TUBE).fit(X[has_y][:, others], y[has_y]), others
    outputs = np.column_stack([np.where(has_y, y, np.nan), np.sign(likeness[column]) * X[:, column]])
    search = LatticeSearch(MultiOutputSVR(), (*TUBE, "sharing"), _first_output)
    return search.fit(X[:, others], outputs), others


def _first_output(model: Any, X: Any, y: Any) -> float:
    has_y = ~np.isnan(y[:, 0])
    return float(r2_score(y[has_y, 0], model.predict(X[has_y])[:, 0]))


def ranking(X: Any, y: Any, is_variant: bool) -> Fitted:
    """Only the order of the predictions is scored."""
    search = (
        LatticeSearch(RankSVM(), PLAIN, kendall_tau)
        if is_variant
        else LatticeSearch(SVR(), TUBE, kendall_tau)
    )
    return search.fit(X, y), slice(None)


def kendall_tau(model: Any, X: Any, y: Any) -> float:
    return float(kendalltau(model.predict(X), y).statistic)


@dataclass(eq=False, repr=False)
class InSetting(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    setting: Callable[[Any, Any, bool], Fitted]
    is_variant: bool

    def fit(self, X: Any, y: Any) -> Self:
        self.estimator_, self.columns_ = self.setting(X, y, self.is_variant)
        return self

    def predict(self, X: Any) -> Any:
        return self.estimator_.predict(X[:, self.columns_]).reshape(len(X), -1)[:, 0]


SETTINGS = {
    "IntervalSVR": censored,
    "SVRPlus": privileged,
    "MultiOutputSVR": second_output,
    "RankSVM": ranking,
}


def tasks(quick: bool) -> list[Task]:
    datasets, folds = (real_tables(30, 2), 2) if quick else (real_tables(250), 5)
    found: list[Task] = []
    for variant, setting in list(SETTINGS.items())[-1 if quick else 0 :]:
        models = {
            name: TableEstimator(InSetting(setting, name == variant), unseen="ignore")
            for name in (variant, "SVR")
        }
        each = comparison(models, datasets, cv=folds, scoring=kendall_tau if setting is ranking else "r2")
        found += [replace(task, settings={"variant": variant} | task.settings) for task in each]
    return found


def summary(table: pd.DataFrame) -> pd.DataFrame:
    """Each variant's mean score and the plain SVR's, its wins, and Wilcoxon's p over the tables."""
    rows = {}
    for variant, scores in table.groupby("variant", sort=False):
        result = BenchmarkResult(scores)
        means = result.summary().pivot(index="dataset", columns="model", values="mean")
        rows[variant] = {
            "scoring": result.scoring,
            "score": means[variant].mean(skipna=False),
            "SVR": means["SVR"].mean(skipna=False),
            "wins": (means[variant] > means["SVR"]).sum(),
            "tables": len(means),
            "p_value": result.wilcoxon()["p_value"].item(),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("variant")


STUDY = Study("variants", tasks, summary)
