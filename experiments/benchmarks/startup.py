"""What does a new process wait for? Compilation once, and after that imports and Numba's cache."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import pandas as pd

from experiments.study import Row, Study, Task, grid
from experiments.timing import timed

#: The same fit twice, so that the difference is all overhead. The import includes scikit-learn's.
PROGRAM = """
import json, sys, time
from importlib import import_module
import numpy as np
X = np.random.default_rng(0).normal(size=(500, 10))
y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
clock = [time.perf_counter()]
SVR = import_module(sys.argv[1]).SVR
clock.append(time.perf_counter())
for _ in range(2):
    SVR(C=10).fit(X, y)
    clock.append(time.perf_counter())
print(json.dumps(np.diff(clock).tolist()))
"""


def python(*arguments: str, **variables: str) -> bytes:
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, check=True).stdout


def stages(module: str, **variables: str) -> Row:
    seconds = json.loads(python("-c", PROGRAM, module, **variables))
    names = "import_seconds", "first_fit_seconds", "second_fit_seconds"
    return dict(zip(names, seconds, strict=True)) | {"seconds": sum(seconds[:2])}


def after_installing() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as empty:
        yield {"case": "qpsvr, empty cache", **stages("qpsvr", NUMBA_CACHE_DIR=empty)}


def later(repeats: int) -> Iterator[Row]:
    stages("qpsvr")  # Fills Numba's cache, and the system's cache of files.
    for case, module in ("qpsvr, later process", "qpsvr"), ("scikit-learn", "sklearn.svm"):
        yield {"case": case, **pd.DataFrame([stages(module) for _ in range(repeats)]).median()}


def command_help(budget: float) -> Iterator[Row]:
    def ask() -> bytes:
        return python("-m", "qpsvr", "--help")

    yield {"case": "qpsvr --help", **timed(ask, ask, budget)[1]}


def tasks(quick: bool) -> list[Task]:
    if quick:  # Compilation cannot be made smaller.
        return grid(later, repeats=[1]) + grid(command_help, budget=[0])
    return grid(after_installing) + grid(later, repeats=[3]) + grid(command_help, budget=[1])


def summary(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_index("case").filter(like="seconds")


STUDY = Study("startup", tasks, summary, timed=True)
