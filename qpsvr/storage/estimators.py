"""The records of a model file for whole estimators: a machine, a table model and a search."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from qpsvr.core.models import KernelModel
from qpsvr.core.outcome import Status
from qpsvr.core.validation import as_count, as_nonnegative_vector
from qpsvr.estimators import SVC, SVR, KernelMachine, NuSVR, QuantileSVR
from qpsvr.tables import Columns, TableEstimator
from qpsvr.tuning import SVRCV

from . import records
from .arguments import read_feature_names, read_parameters, write_feature_names, write_parameters
from .records import Record, require
from .values import UnstorableError, read_value, write_value

_MACHINES: dict[str, type[Any]] = {"svr": SVR, "nu-svr": NuSVR, "quantile-svr": QuantileSVR, "svc": SVC}


def write_estimator(estimator: Any) -> Record:
    kind = type(estimator)
    if kind.__module__.startswith("qpsvr.variants."):
        from .variants import write_variant  # It imports CVXPY.

        return write_variant(estimator)
    if kind not in (*_MACHINES.values(), TableEstimator, SVRCV):
        raise UnstorableError(
            f"it is a {kind.__module__}.{kind.__name__}, and a model file holds only qpsvr's own estimators"
        )
    check_is_fitted(estimator)
    if kind is TableEstimator:
        return _write_table(estimator)
    return _write_search(estimator) if kind is SVRCV else _write_machine(estimator)


def read_estimator(record: Record) -> Any:
    if record["kind"] == "variant":
        from .variants import read_variant

        return read_variant(record)
    return {"search": _read_search, "table": _read_table}.get(record["kind"], _read_machine)(record)


def machine_in(estimator: Any) -> Any:
    """The estimator itself, or the one at the heart of its searches and tables."""
    inner = (
        estimator.estimator_
        if isinstance(estimator, TableEstimator)
        else getattr(estimator, "best_estimator_", None)
    )
    return estimator if inner is None else machine_in(inner)


def _write_machine(machine: KernelMachine) -> Record:
    expansion, certificate = machine.expansion_, machine.certificate_
    record: Record = {
        "kind": next(name for name, kind in _MACHINES.items() if type(machine) is kind),
        "parameters": write_parameters(machine.get_params(deep=False)),
        "function": records.write_function(machine.model_),
        "expansion": None if machine.model_ is expansion else records.write_function(expansion),
        "support": machine.support_,
        "feature_names": write_feature_names(machine),
        "status": machine.status_ and str(machine.status_),
        "iterations": int(np.sum(machine.n_iter_)),
        "certificate": None if certificate is None else records.write_certificate(certificate),
    }
    if isinstance(machine, SVC):
        record |= {"classes": write_value(machine.classes_.tolist()), "class_weights": machine.class_weight_}
    return record


def _read_machine(record: Record) -> KernelMachine:
    model = records.read_function(record["function"])
    expansion = None if record["expansion"] is None else records.read_function(record["expansion"])
    vectors = expansion or model
    if not isinstance(vectors, KernelModel) or vectors.inputs != model.inputs:
        raise ValueError("the support vectors do not match the function")
    certificate = support = None
    if record["certificate"] is not None:
        certificate = records.read_certificate(record["certificate"])
        support = records.read_indices(record["support"], len(vectors.coef), len(certificate.regions))
    parts = {
        "expansion": expansion,
        "support": support,
        "certificate": certificate,
        "status": None if record["status"] is None else Status(record["status"]),
        "n_iter": as_count(record["iterations"], "iterations", at_least=0),
        "feature_names": read_feature_names(record, model.inputs),
    }
    if record["kind"] == "svc":
        first, second = record["classes"]
        is_label = type(first) is type(second) and isinstance(first, str | int | float)
        require(is_label and first != second, "the classes are not two labels")
        parts["classes"] = np.array([first, second], dtype=object if isinstance(first, str) else None)
        parts["class_weight"] = as_nonnegative_vector(record["class_weights"], "class_weights", 2)
    machine: KernelMachine = _MACHINES[record["kind"]](**read_parameters(record))
    return machine.restore(model, **parts)


def _write_table(model: TableEstimator) -> Record:
    own = model.get_params(deep=False)
    parameters = {
        name: own[name] for name in ("case", "unseen", *["categorical"] * bool(len(model.categorical)))
    }
    return {
        "kind": "table",
        "parameters": write_parameters(parameters),
        "columns": records.write_columns(model.columns_),
        "columns_given": model.columns is not None,
        "scaling": None if model.scaling_ is None else records.write_scaling(model.scaling_),
        "estimator": write_estimator(model.estimator_),
    }


def _read_table(record: Record) -> TableEstimator:
    inner = read_estimator(record["estimator"])
    inputs = machine_in(inner).n_features_in_
    scaling = None if record["scaling"] is None else records.read_scaling(record["scaling"], inputs)
    columns, parameters = records.read_columns(record["columns"], inputs), read_parameters(record)
    model = TableEstimator(
        clone(inner), columns if record["columns_given"] else None, bool(scaling), **parameters
    )
    return model.restore(inner, scaling, columns)


def _write_search(search: SVRCV) -> Record:
    if not hasattr(search, "best_estimator_"):
        raise UnstorableError("the search ran with refit=False, and so has no model")
    parameters = search.get_params(deep=False)
    if isinstance(search.scale, Columns):
        parameters["scale"] = "columns"  # They are in the best estimator's record.
    return {
        "kind": "search",
        "parameters": write_parameters(parameters),
        "results": {name: write_value(column) for name, column in search.cv_results_.items()},
        "best_index": search.best_index_,
        "splits": search.n_splits_,
        "feature_names": write_feature_names(search),
        "estimator": write_estimator(search.best_estimator_),
    }


def _read_search(record: Record) -> SVRCV:
    search, best = SVRCV(**read_parameters(record)), read_estimator(record["estimator"])
    machine = machine_in(best)
    if search.scale == "columns":  # type: ignore[comparison-overlap]
        search.scale = best.columns_
    results = {name: read_value(column) for name, column in record["results"].items()}
    index = as_count(record["best_index"], "best_index", at_least=0)
    search.__dict__.update(
        cv_results_=results,
        best_index_=index,
        best_params_=results["params"][index],
        best_score_=float(results["mean_test_score"][index]),
        best_estimator_=best,
        n_splits_=as_count(record["splits"], "splits", at_least=1),
        scorer_=search.build_scorer(),
        certificate_=machine.certificate_,
        n_iter_=machine.n_iter_,
        n_features_in_=machine.n_features_in_,
    )
    if (names := read_feature_names(record, machine.n_features_in_)) is not None:
        search.feature_names_in_ = names
    return search
