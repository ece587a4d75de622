"""Estimators' arguments as stored values. The names here belong to the format, and never change."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from sklearn import model_selection

from qpsvr import solvers
from qpsvr._numerics.arrays import dense, is_sparse
from qpsvr.core import constraints, kernels, losses
from qpsvr.loss_table import LOSSES

#: Past this, a polynomial's features take unbounded time to list.
MAX_DEGREE = 1000

#: Each kind of object that can be stored: the module and the name of its class.
_KINDS: dict[str, tuple[Any, str]] = {
    "linear": (kernels, "Linear"),
    "polynomial": (kernels, "Polynomial"),
    "rbf": (kernels, "RBF"),
    "laplacian": (kernels, "Laplacian"),
    "sigmoid": (kernels, "Sigmoid"),
    "precomputed": (kernels, "Precomputed"),
    "sum": (kernels, "Sum"),
    "product": (kernels, "Product"),
    "bounds": (constraints, "Bounds"),
    "monotone": (constraints, "Monotone"),
    "convex": (constraints, "Convex"),
    "concave": (constraints, "Concave"),
    **{loss.stored_as: (losses, loss.class_name) for loss in LOSSES.values()},
    "smo": (solvers, "SMO"),
    "hybrid": (solvers, "Hybrid"),
    "textbook-smo": (solvers, "TextbookSMO"),
    "libsvm": (solvers, "LibSVM"),
    "cvxpy-primal": (solvers, "CvxpyPrimal"),
    "cvxpy-dual": (solvers, "CvxpyDual"),
    "k-fold": (model_selection, "KFold"),
    "group-k-fold": (model_selection, "GroupKFold"),
    "leave-one-out": (model_selection, "LeaveOneOut"),
    "shuffle-split": (model_selection, "ShuffleSplit"),
    "time-series-split": (model_selection, "TimeSeriesSplit"),
}


class UnstorableError(ValueError):
    pass


def write_value(value: Any) -> Any:
    """Raises ``UnstorableError`` if the value is or holds code, which a model file never does."""
    if isinstance(value, np.generic):
        return write_value(value.item())
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple | range):
        return [write_value(each) for each in value]
    if isinstance(value, set | frozenset):
        return write_value(sorted(value, key=str))
    if isinstance(value, dict):
        return {"kind": "mapping", "pairs": write_value(list(value.items()))}
    if is_sparse(value):
        value = dense(value)
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        is_numeric = array.dtype.kind in "fi"
        return array if is_numeric else {"kind": "values", "items": write_value(array.tolist())}
    for kind, (module, name) in _KINDS.items():
        # The name comes first, so that CVXPY is imported only for its own solvers.
        if type(value).__name__ == name and type(value) is getattr(module, name):
            arguments = {name: write_value(getattr(value, name)) for name in argument_names(type(value))}
            arguments.pop("scheduler", None)  # A file must neither reveal an address nor connect to one.
            return {"kind": kind, **arguments}
    raise UnstorableError(f"{getattr(value, 'function', value)!r} is code, which a model file cannot hold")


def read_value(stored: Any) -> Any:
    if isinstance(stored, list):
        return [read_value(each) for each in stored]
    if not isinstance(stored, dict):
        return stored
    if stored["kind"] == "mapping":
        return dict(read_value(stored["pairs"]))
    if stored["kind"] == "values":
        return np.array(read_value(stored["items"]), dtype=object)
    if stored.get("degree", 0) > MAX_DEGREE:
        raise ValueError(f"the degree is past the limit of {MAX_DEGREE}")
    arguments = {name: read_value(each) for name, each in stored.items() if name not in ("kind", "scheduler")}
    return getattr(*_KINDS[stored["kind"]])(**arguments)


def argument_names(kind: type) -> tuple[str, ...]:
    return tuple(inspect.signature(kind).parameters)
