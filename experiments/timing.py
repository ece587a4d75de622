"""How the benchmark times a call, and whom it times."""

from __future__ import annotations

import math
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pandas as pd
from numba.core.event import install_timer

from qpsvr import audit

from .study import Row

_MODULES = {"qpsvr": "qpsvr", "LIBSVM": "sklearn.svm", "oneDAL": "sklearnex.svm"}
#: oneDAL is built for x86 only.
LIBRARIES = tuple(name for name, module in _MODULES.items() if find_spec(module.partition(".")[0]))
_MOST_REPEATS = 9


def estimator(library: str, kind: str = "SVR") -> Callable[..., Any]:
    """The library's class at its default tolerance, with the 2000 MB cache that is qpsvr's default."""
    return partial(getattr(import_module(_MODULES[library]), kind), cache_size=2000)


def timed(call: Callable[[], Any], warm_up: Callable[[], object], budget: float) -> tuple[Any, Row]:
    """The call's result and median time, after an untimed warm-up. It repeats for ``budget`` seconds."""
    warm_up()
    time.sleep(0.05)  # The threads of whatever ran last spin for a while before they sleep.
    seconds: list[float] = []
    while not seconds or (len(seconds) < _MOST_REPEATS and sum(seconds) < budget):
        result = None  # Frees the last one, which would count towards peak memory.
        compiling: list[float] = []
        with install_timer("numba:compiler_lock", compiling.append):
            started = time.perf_counter()
            result = call()
            elapsed = time.perf_counter() - started
        # A large problem can reach compiled code that the warm-up did not.
        if sum(compiling) < 0.02 * elapsed:
            seconds.append(elapsed)
    return result, {"seconds": statistics.median(seconds), "repeats": len(seconds)}


def timed_fit(make: Callable[[], Any], X: Any, y: Any, budget: float) -> tuple[Any, Row]:
    few = min(300, len(y) // 4)
    return timed(lambda: make().fit(X, y), lambda: make().fit(X[:few], y[:few]), budget)


def quality(model: Any, X: Any, y: Any) -> Row:
    """The same audit for every library's answer. One that it refuses has no gap, and keeps its time."""
    row: Row = {"support_vectors": len(model.support_)}
    try:
        proof = audit(model, X, y)
    except ValueError as refusal:
        print(f"The audit refused {model}: {refusal}", file=sys.stderr)
        return row | {"gap": math.nan, "certified": False, "audit_refusal": str(refusal)}
    return row | {"gap": proof.relative_gap, "certified": proof.certified}


def speedups(table: pd.DataFrame, cases: list[str]) -> pd.DataFrame:
    """qpsvr's seconds, and each peer's time as a multiple of them: one row per case."""
    seconds = table.pivot_table(index=cases, columns="library", values="seconds", sort=False)
    ours = seconds.pop("qpsvr")
    return pd.concat([ours.rename("qpsvr (s)"), seconds.div(ours, axis=0).add_suffix(" / qpsvr")], axis=1)
