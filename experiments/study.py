"""What a study is: independent tasks, each of which returns some rows of one tidy table."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

Row = dict[str, Any]


@dataclass(frozen=True)
class Task:
    """One call of a module's function. The settings are numbers or text, and head each row that it gives."""

    function: Callable[..., Iterable[Row]]
    settings: Row

    def run(self) -> list[Row]:
        return [self.settings | row for row in self.function(**self.settings)]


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
    """A task for each combination of the choices. The last varies fastest."""
    combinations = itertools.product(*choices.values())
    return [Task(function, dict(zip(choices, values, strict=True))) for values in combinations]
