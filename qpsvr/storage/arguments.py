"""What every estimator's record has: its arguments and the names of its columns."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from . import records
from .records import Record, require
from .values import UnstorableError, read_value, write_value

#: The arguments that state the problem. The others only say how its answer was found.
_ESSENTIAL = (
    "kernel",
    "loss",
    "loss_params",
    "epsilon",
    "class_weight",
    "constraints",
    "trend",
    "privileged_kernel",
)


def write_parameters(parameters: dict[str, Any]) -> Record:
    stored = {}
    for name, value in parameters.items():
        try:
            stored[name] = write_value(value)
        except UnstorableError as error:
            if name in _ESSENTIAL:
                raise UnstorableError(f"its {name} {error}") from None
            warnings.warn(
                f"The argument {name} is not saved: {error}. Predictions are unaffected.", stacklevel=5
            )
    return stored


def read_parameters(record: Record) -> dict[str, Any]:
    return {name: read_value(value) for name, value in record["parameters"].items()}


def write_feature_names(estimator: Any) -> list[str] | None:
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else list(names)


def read_feature_names(record: Record, inputs: int) -> Any:
    if record["feature_names"] is None:
        return None
    require(len(record["feature_names"]) == inputs, "the names do not match the function")
    return np.array(records.read_names(record["feature_names"]), dtype=object)
