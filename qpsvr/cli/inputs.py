"""From file names and options to data and models, saying what was read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import norm
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_diabetes

from qpsvr._numerics.arrays import Matrix
from qpsvr.core.kernels import DISTANCE_POWER
from qpsvr.core.validation import as_weights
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
    table_of,
    training_set,
)
from qpsvr.tables.formats import spelled
from qpsvr.tables.levels import same_text
from qpsvr.tables.sparse_rows import SparseRows
from qpsvr.tables.table import Table, listed
from qpsvr.tables.wild import clipped, feature_limits, is_outside, target_limits

from .options import FileFormat, ProblemOptions, Reading, Roles
from .output import say

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def read_training_data(
    path: Path | None, reading: Reading, roles: Roles, formulation: ProblemOptions, groups: str | None = None
) -> Dataset:
    """Without a path, the diabetes data."""
    labels = formulation.loss == "hinge"
    selection = Selection(
        target=roles.target,
        weights=roles.weights,
        ignore=roles.ignore or (),
        categorical=roles.categorical or (),
        drop_blank=roles.drop_blank,
        groups=groups,
        case=roles.case,
    )
    with _naming(path or "diabetes"):
        source = _diabetes(labels) if path is None else read_file(path, _dialect(reading))
        data = training_set(source, selection, labels=labels)
    say(
        *data.notes,
        _scaling_note(formulation, data),
        *(_wild_notes(data, labels) if formulation.scale else []),
    )
    return data


def read_model_and_data(
    model_path: Path,
    path: Path,
    reading: Reading,
    selection: Selection,
    *,
    as_trained: bool = False,
    unseen: str | None = None,
) -> tuple[TableEstimator, Dataset]:
    """Any stored model as one that reads columns, and those columns of the file."""
    stored = read_model_file(model_path)
    with _naming(path):
        source = read_file(path, replace(_dialect(reading), names=_feature_names(stored)))
        model = _as_table_estimator(stored, source, selection)
        classes = model.classes_.tolist() if is_classifier(model) else []
        words = [spelled(each, ".") for each in classes if isinstance(each, str | bool)]
        selection = replace(selection, unseen=unseen or model.unseen)
        data = matching_set(source, model.columns_, selection, classes=words, as_trained=as_trained)
    if classes and isinstance(classes[0], bool) and data.y is not None:
        truths = dict(zip(words, classes, strict=True))
        data = replace(data, y=np.array([truths.get(same_text(cell), cell) for cell in data.y], dtype=object))
    limits = model.scaling_.x_limits if model.scaling_ else None
    say(*data.notes, *([] if limits is None else _clipping_notes(data, limits)))
    return (model, data) if data.unseen is None or as_trained else _with_unseen_indices(model, data)


def _feature_names(stored: Any) -> Sequence[str]:
    columns = getattr(getattr(stored, "best_estimator_", stored), "columns_", Columns())
    return columns.features if columns.named else tuple(getattr(stored, "feature_names_in_", ()))


def _with_unseen_indices(model: TableEstimator, data: Dataset) -> tuple[TableEstimator, Dataset]:
    """A feature that was 0 in every training row changes no dot product, but adds to every distance.

    One more column, which holds the length of all such features, adds as much.
    """
    machine = getattr(model.estimator_, "best_estimator_", model.estimator_)
    order = DISTANCE_POWER.get(type(getattr(machine, "kernel_", None)))
    if order is None or isinstance(machine.kernel_.gamma, tuple):  # Such a feature has no γ of its own.
        return model, data

    def widened(X: Any, column: Any) -> Any:
        column = np.broadcast_to(column, X.shape[0])[:, None]
        return sparse.csr_array(sparse.hstack([X, column])) if sparse.issparse(X) else np.hstack([X, column])

    function, X = machine.model_, widened(model.inner_features(data.X), norm(data.unseen, order, axis=1))
    function = replace(function, anchors=widened(function.anchors, 0.0), columns=X.shape[1])
    machine = clone(machine).restore(
        function, **({"classes": machine.classes_} if is_classifier(machine) else {})
    )
    # The features are scaled already.
    scaling = model.scaling_ and replace(
        model.scaling_, x_centre=np.zeros(X.shape[1]), x_scale=np.ones(X.shape[1]), x_limits=None
    )
    return TableEstimator(machine).restore(machine, scaling, model.columns_), replace(data, X=X)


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
    same = {name: value for name, value in vars(reading).items() if name not in ("format", "separator")}
    libsvm = None if reading.format is None else reading.format is FileFormat.LIBSVM
    return Dialect(libsvm=libsvm, separator=separator, **same)


def _diabetes(labels: bool) -> Table:
    frame = load_diabetes(as_frame=True, scaled=False).frame
    form = "scikit-learn's diabetes data"
    if labels:
        frame["target"] = (frame["target"] > frame["target"].median()).astype(int)
        form += ", classed by whether the target is above its median"
    return table_of(frame, form)


def _wild_notes(data: Dataset, labels: bool) -> Iterator[str]:
    """Such values are often codes for "missing", which the user may want to remove."""
    X, y, weights = data.X, None if labels else data.y, as_weights(data.weights, len(data.y))
    if np.isfinite(limits := feature_limits(X, y, weights)).any():
        yield from _clipping_notes(data, limits)
    if y is not None and (targets := np.unique(y[is_outside(y, target_limits(X, y, weights))]).tolist()):
        yield f"Wild targets, which are fitted but set no scale or default score: {listed(targets, 5)}."


def _clipping_notes(data: Dataset, limits: Matrix) -> Iterator[str]:
    columns = data.columns
    names: Any = columns.indices or [name for name in columns.features for _ in columns.levels.get(name, [0])]
    counts = (clipped(data.X, limits) != data.X).sum(axis=0)
    if len(wild := np.flatnonzero(counts)):
        ranges = (
            f"{counts[j]:,} of {listed([names[j]])} to [{limits[0, j]:g}, {limits[1, j]:g}]" for j in wild[:5]
        )
        more = f", and in {len(wild) - 5:,} more" * (len(wild) > 5)
        yield f"Clipped wild values: {', '.join(ranges)}{more}."


def _scaling_note(formulation: ProblemOptions, data: Dataset) -> str:
    if not formulation.scale:
        return "Not standardised: all is in the file's own units."
    features = "Standardised the features"
    if not isinstance(data.X, np.ndarray):
        features = "Divided each sparse feature by its largest size"
    elif not formulation.intercept:
        features += " without centring"
    if formulation.loss == "hinge":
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
    if not model.columns_.features and hasattr(stored, "feature_names_in_"):
        names = tuple(stored.feature_names_in_)
        model.columns_ = Columns(names, layout=names, named=True)
        vars(machine).pop("feature_names_in_", None)  # The columns now match them.
    elif model is not machine or (model is not stored and model.columns_.indices is not None):
        # Fitted on an array, whose column j is LIBSVM's index j + 1.
        model.columns_ = Columns(indices=range(1, stored.n_features_in_ + 1))
    return model  # type: ignore[no-any-return]


def _shared_indices(own: range, source: Table | SparseRows, selection: Selection) -> range:
    """LIBSVM takes a feature that no support vector has for 0 there, so the data may widen the model."""
    if isinstance(source, SparseRows):
        return range(min(own.start, source.indices.start), max(own.stop, source.indices.stop))
    if selection.target is None:
        return own
    features = len(source.names) - 1 - (selection.weights is not None)
    return range(own.start, max(own.stop, own.start + features))
