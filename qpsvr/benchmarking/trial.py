"""Fit one model on one split, score it, and say how the fit ended."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.model_selection import cross_validate
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object

from qpsvr._numerics.arrays import Index, take
from qpsvr.core.convergence_warning import ConvergenceWarning
from qpsvr.core.models import KernelModel
from qpsvr.core.outcome import Status
from qpsvr.declarations import inside
from qpsvr.tables import TableEstimator
from qpsvr.wrappers import layers

from .runner import FAILED, Row
from .thread_warnings import warnings_caught

#: The ``status`` of a model that has no certificate: it ended quietly, or with a ``ConvergenceWarning``.
FITTED, NOT_CONVERGED = "fitted", "not converged"
#: Given the fitted model, X and y of the training rows, and X and y of the test rows: more columns.
Measure = Callable[[Any, Any, Any, Any, Any], Mapping[str, Any]]

#: The columns from which a result is worked out.
REQUIRED = "dataset", "model", "split", "scoring", "train_rows", "test_rows", "score", "status"
_COLUMNS = {
    "score": math.nan, "status": FAILED, "fit_seconds": math.nan, "score_seconds": math.nan,
    "support_vectors": math.nan, "gap": math.nan, "best_params": "", "message": "",
}  # fmt: skip


@dataclass(frozen=True, eq=False)
class Trial:
    model: Any
    X: Any
    y: Any
    per_row: dict[str, Any]
    train: Index
    test: Index
    scorer: Any
    measure: Measure | None
    #: scikit-learn's settings, which a worker does not inherit.
    config: dict[str, Any] = field(default_factory=get_config)

    def __call__(self) -> Iterator[Row]:
        """An error in the model is in the row, and is not raised."""
        row: Row = {"train_rows": len(self.train), "test_rows": len(self.test), **_COLUMNS}
        messages: list[str] = []
        with warnings_caught() as caught, config_context(**self.config):
            is_unweighted = "sample_weight" in self.per_row and not argument_for(self.model, "sample_weight")
            try:
                row |= self._fit_and_score()
            except Exception as error:
                messages.append(f"{type(error).__name__}: {error}")
        if row["status"] != FAILED and not math.isfinite(row["score"]):
            messages.append(f"The score is {row['score']}.")
            row |= {"score": math.nan, "status": FAILED}
        if row["status"] == FITTED and any(isinstance(each, ConvergenceWarning) for each in caught):
            row["status"] = NOT_CONVERGED
        if is_unweighted:
            messages.append("Its fit takes no sample_weight, so only its score is weighted.")
        # An uncertified fit's own warning already has its verdict.
        messages += map(str, caught) if caught else [row["message"]]
        distinct = list(dict.fromkeys(" ".join(each.split()) for each in messages if each))
        yield row | {"message": " ".join(distinct[:3])}

    def _fit_and_score(self) -> Row:
        scorer = self.scorer
        if (weights := self.per_row.get("sample_weight")) is not None:
            scorer = partial(scorer, sample_weight=np.asarray(weights)[self.test])
        found = cross_validate(
            self.model,
            self.X,
            self.y,
            cv=[(self.train, self.test)],
            scoring=scorer,
            params={
                key: rows for name, rows in self.per_row.items() if (key := argument_for(self.model, name))
            },
            error_score="raise",
            return_estimator=True,
        )
        [model], [score] = found["estimator"], found["test_score"]
        row = {
            "score": float(score),
            "fit_seconds": found["fit_time"][0],
            "score_seconds": found["score_time"][0],
        }
        row |= _how_it_ended(model)
        if self.measure is None:
            return row
        parts = (take(part, rows) for rows in (self.train, self.test) for part in (self.X, self.y))
        more = dict(self.measure(model, *parts))
        if taken := [name for name in REQUIRED if name in more]:
            raise ValueError(f"measure may not replace the column {taken[0]!r}. Choose another name.")
        return row | more


def argument_for(model: Any, name: str) -> str | None:
    """The argument under which the model's ``fit`` takes these data, if it does."""
    if get_config()["enable_metadata_routing"]:
        return name if get_routing_for_object(model).consumes("fit", [name]) else None
    if isinstance(model, Pipeline):
        step, last = model.steps[-1]
        inner = argument_for(last, name)
        return inner and f"{step}__{inner}"
    parameters = inspect.signature(model.fit).parameters
    if name in parameters and not isinstance(model, TableEstimator):  # That one only passes weights on.
        return name
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return None
    routing = getattr(getattr(model, "cv", None), "get_metadata_routing", None)
    if routing is not None and routing().consumes("split", [name]):  # A search whose splitter needs groups.
        return name
    return None if (wrapped := inside(model)) is None else argument_for(wrapped, name)


def _nested(model: Any) -> Iterator[Any]:
    """A fitted model, and each one inside it that it predicts with."""
    yield from (found := layers(model))
    inner = found[-1][-1] if isinstance(found[-1], Pipeline) else getattr(found[-1], "regressor_", None)
    if inner is not None:
        yield from _nested(inner)


def _how_it_ended(model: Any) -> Row:
    *_, machine = nested = list(_nested(model))
    row: Row = {"status": FITTED}
    if chosen := next((each.best_params_ for each in nested if hasattr(each, "best_params_")), None):
        row["best_params"] = ", ".join(f"{name}={_short(value)}" for name, value in chosen.items())
    if hasattr(machine, "support_"):
        row["support_vectors"] = len(machine.support_)
    elif counts := list(_anchor_counts(getattr(machine, "unknowns_", {}))):
        row["support_vectors"] = sum(counts)
    if getattr(machine, "certificate_", None) is not None:
        row |= {"status": str(machine.status_), "gap": machine.certificate_.relative_gap}
        if machine.status_ is not Status.OPTIMAL:
            row["message"] = " ".join(
                [machine.certificate_.verdict, *(f"Note: {note}." for note in machine.certificate_.notes)]
            )
    return row


def _anchor_counts(unknown: Any) -> Iterator[int]:
    """The support vectors of each fitted function of a formulation."""
    if isinstance(unknown, dict | list):
        for each in unknown.values() if isinstance(unknown, dict) else unknown:
            yield from _anchor_counts(each)
    elif isinstance(model := getattr(unknown, "model", None), KernelModel):
        yield len(model.coef)


def _short(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"[{' '.join(map(_short, value.tolist()))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
