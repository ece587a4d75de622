"""From file names and options to data and models, saying what was read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.datasets import load_diabetes

from qpsvr.storage.files import read_model_file
from qpsvr.storage.libsvm_models import LibsvmModel
from qpsvr.tables import (
    Columns,
    Dataset,
    Dialect,
    Selection,
    TableEstimator,
    matching_set,
    read_file,
    training_set,
)
from qpsvr.tables.sparse_rows import SparseRows
from qpsvr.tables.table import Table

from .options import FileFormat, Formulation, LossName, Reading, Roles
from .output import say

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def read_training_data(
    path: Path | None, reading: Reading, roles: Roles, formulation: Formulation
) -> Dataset:
    """Without a path, the diabetes data."""
    labels = formulation.loss is LossName.HINGE
    selection = Selection(
        roles.target, roles.weights, roles.ignore or (), roles.categorical or (), roles.drop_blank
    )
    with _naming(path or "diabetes"):
        source = _diabetes(labels) if path is None else read_file(path, _dialect(reading))
        data = training_set(source, selection, labels=labels)
    say(*data.notes, _scaling_note(formulation, data))
    return data


def read_model_and_data(
    model_path: Path, path: Path, reading: Reading, selection: Selection, *, as_trained: bool = False
) -> tuple[TableEstimator, Dataset]:
    """Any stored model as one that reads columns, and those columns of the file."""
    stored = read_model_file(model_path)
    with _naming(path):
        source = read_file(path, _dialect(reading))
        model = _as_table_estimator(stored, source, selection)
        words = [each for each in model.classes_ if isinstance(each, str)] if is_classifier(model) else []
        data = matching_set(source, model.columns, selection, classes=words, as_trained=as_trained)
    say(*data.notes)
    return model, data


def describe(data: Dataset) -> dict[str, Any]:
    """What was used, for JSON."""
    columns = data.columns
    return {
        "rows": data.X.shape[0],
        "rows_dropped": np.count_nonzero(~data.kept),
        "features": columns.features or {"count": columns.width},
        "levels": dict(columns.levels),
        "target": columns.target,
        "weights": columns.weights,
        "notes": data.notes,
    }


@contextmanager
def _naming(path: Path | str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _dialect(reading: Reading) -> Dialect:
    separator = _SEPARATORS.get(reading.separator or "", reading.separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise ValueError(f"--separator must be one character, tab or space, not {separator!r}.")
    if reading.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be . or , and not {reading.decimal!r}.")
    libsvm = None if reading.format is None else reading.format is FileFormat.LIBSVM
    return Dialect(
        libsvm,
        reading.encoding,
        separator,
        reading.decimal,
        reading.header,
        reading.skip_lines,
        reading.sheet,
    )


def _diabetes(labels: bool) -> Table:
    frame = load_diabetes(as_frame=True, scaled=False).frame
    form = "scikit-learn's diabetes data"
    if labels:
        frame["target"] = (frame["target"] > frame["target"].median()).astype(int)
        form += ", classed by whether the target is above its median"
    cells: list[Any] = [list(map(repr, frame[name].tolist())) for name in frame]
    return Table(list(frame), cells, list(range(1, len(frame) + 1)), True, ".", form)


def _scaling_note(formulation: Formulation, data: Dataset) -> str:
    if not formulation.scale:
        return "Not standardised: all is in the file's own units."
    features = "Standardised the features"
    if not isinstance(data.X, np.ndarray):
        features = "Divided each sparse feature by its largest size"
    elif not formulation.intercept:
        features += " without centring"
    if formulation.loss is LossName.HINGE:
        return f"{features} (--no-scale turns this off)."
    return (
        f"{features}, and likewise the target, so ε is in its standard deviations and predictions are in "
        "its own units (--no-scale turns this off)."
    )


def _as_table_estimator(stored: Any, source: Table | SparseRows, selection: Selection) -> TableEstimator:
    if isinstance(stored, LibsvmModel):
        indices = _shared_indices(stored.vectors.indices, source, selection)
        machine, columns = stored.estimator(indices), Columns(indices=indices)
        return TableEstimator(machine, columns, scale=False).restore(machine, None)
    machine = getattr(stored, "best_estimator_", stored)
    model = machine
    if not isinstance(machine, TableEstimator):
        model = TableEstimator(machine, Columns(), scale=False).restore(machine, None)
    if not model.columns.features and hasattr(stored, "feature_names_in_"):
        names = tuple(stored.feature_names_in_)
        model.columns = Columns(names, layout=names, named=True)
        vars(machine).pop("feature_names_in_", None)  # The columns now match them.
    elif model is not machine or (model is not stored and model.columns.indices is not None):
        # Fitted on an array, whose column j is LIBSVM's index j + 1.
        model.columns = Columns(indices=range(1, stored.n_features_in_ + 1))
    return model  # type: ignore[no-any-return]


def _shared_indices(own: range, source: Table | SparseRows, selection: Selection) -> range:
    """LIBSVM takes a feature that no support vector has for 0 there, so the data may widen the model."""
    if isinstance(source, SparseRows):
        return range(min(own.start, source.indices.start), max(own.stop, source.indices.stop))
    if selection.target is None:
        return own
    features = len(source.names) - 1 - (selection.weights is not None)
    return range(own.start, max(own.stop, own.start + features))
