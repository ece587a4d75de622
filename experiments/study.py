"""What a study is: independent tasks, each of which returns some rows of one tidy table."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from qpsvr.benchmarking.plan import Plan
from qpsvr.benchmarking.runner import Row as Row
from qpsvr.benchmarking.runner import Task as Task

from .workloads import SEED


@dataclass(frozen=True)
class Study:
    name: str
    #: Given whether the run is a quick one.
    tasks: Callable[[bool], list[Task]]
    #: What to print about the finished table.
    summary: Callable[[pd.DataFrame], pd.DataFrame]
    #: Timed tasks run in this process, one at a time, with nothing beside them.
    timed: bool = False


def grid(function: Callable[..., Iterable[Row]], **choices: Iterable[Any]) -> list[Task]:
    """A task for each combination of the choices, which head its rows. The last varies fastest."""
    settings = (dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values()))
    return [Task(partial(function, **each), each) for each in settings]


def comparison(models: Any, datasets: Any, **options: Any) -> list[Task]:
    """The tasks of ``qpsvr.benchmark``, given its arguments. Their table is its ``scores``."""
    return list(Plan.of(models, datasets, random_state=SEED, **options).tasks())
