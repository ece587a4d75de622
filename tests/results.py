"""A benchmark's result with scores that a test chooses."""

import numpy as np
import pandas as pd

from qpsvr import BenchmarkResult


def result_of(scores, models="abcdefghijkl", datasets=None, scoring="r2"):
    """``scores`` is indexed by data set, model and split. NaN is a failure."""
    rows = [
        {
            "dataset": f"d{dataset}" if datasets is None else datasets[dataset],
            "model": models[model],
            "split": split,
            "score": score,
            "status": "failed" if np.isnan(score) else "optimal",
        }
        for (dataset, model, split), score in np.ndenumerate(scores)
    ]
    return BenchmarkResult(pd.DataFrame(rows).assign(scoring=scoring, train_rows=80, test_rows=20))
