"""LIBSVM's model files. Their decision function is Σ coef·k(x, sv) − rho, positive for the first label."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from qpsvr.core.kernels import RBF, Kernel, Linear, Polynomial, Sigmoid
from qpsvr.core.models import FeatureModel, KernelModel
from qpsvr.estimators import SVC, SVR, KernelMachine, NuSVR
from qpsvr.tables.sparse_rows import SparseRows, parse_sparse_rows
from qpsvr.tables.table import listed, quoted

from .records import require
from .values import MAX_DEGREE, argument_names

#: By LIBSVM's name: the kernel, and scikit-learn's name for it.
_KERNELS: dict[str, tuple[type[Kernel], str]] = {
    "linear": (Linear, "linear"),
    "polynomial": (Polynomial, "poly"),
    "rbf": (RBF, "rbf"),
    "sigmoid": (Sigmoid, "sigmoid"),
}
#: A ν-classifier's coefficients are stored as those of the C-classifier that equals it.
_ESTIMATORS: dict[str, type[Any]] = {"epsilon_svr": SVR, "nu_svr": NuSVR, "c_svc": SVC, "nu_svc": SVC}
_LARGEST_LABEL = 2**31 - 1
#: Relative errors of an export's predictions: one not worth correcting, and the most that is allowed.
_ROUNDING, _MAX_ERROR = 1e-13, 1e-9
#: The number of support vectors at which that error is measured.
_PROBES = 500


@dataclass(frozen=True, eq=False)
class LibsvmModel:
    """What the file says, which includes neither C, ε and ν nor how many features the data had."""

    svm_type: str
    kernel_type: str
    kernel: Kernel
    rho: float
    labels: tuple[int, ...]
    #: Each support vector, with its coefficient in place of a label.
    vectors: SparseRows

    def estimator(self, indices: range) -> KernelMachine:
        """A fitted estimator whose X has a column for each of these feature indices."""
        points = self.vectors.features(indices)
        points = points.toarray() if points.shape[0] * len(indices) <= 4 * points.nnz else points
        # Our f is positive for the larger label.
        sign = -1.0 if self.labels and self.labels[0] < self.labels[1] else 1.0
        model = KernelModel(self.kernel, points, sign * self.vectors.labels, -sign * self.rho, len(indices))
        blank = _ESTIMATORS[self.svm_type](kernel=_KERNELS[self.kernel_type][1], **vars(self.kernel))
        classes = {"classes": sorted(self.labels)} if self.labels else {}
        fitted: KernelMachine = blank.restore(model, **classes)
        return fitted


def is_libsvm_model(content: bytes) -> bool:
    return content[:100].removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"svm_type")


def parse_libsvm_model(content: bytes) -> LibsvmModel:
    """Raises ``ValueError`` if the file is damaged, or is of a kind that qpsvr has no estimator for."""
    lines = content.decode("utf-8-sig", errors="replace").split("\n")
    start = next((number for number, line in enumerate(lines, 1) if line.strip() == "SV"), None)
    require(start is not None, "it ends before the line 'SV'")
    header = {words[0]: words[1:] for line in lines[:start] if (words := line.split())}

    def values(key: str, count: int = 1) -> list[str]:
        require(len(header.get(key, ())) == count, f"it needs a line {key!r} with {count} value(s)")
        return header[key]

    def whole(key: str, count: int = 1) -> list[int]:
        numbers = [_finite_number(word) for word in values(key, count)]
        require(all(x.is_integer() and abs(x) <= _LARGEST_LABEL for x in numbers), f"{key} is not whole")
        return [int(number) for number in numbers]

    def choice(key: str, known: dict[str, Any]) -> str:
        (name,) = values(key)
        require(name in known, f"its {key} is {quoted(name)}, and qpsvr reads {listed(known)}")
        return name

    svm_type, kernel_type = choice("svm_type", _ESTIMATORS), choice("kernel_type", _KERNELS)
    (classes,) = whole("nr_class")
    require(classes == 2, f"it has {classes} classes, and qpsvr reads only binary classifiers")
    kind = _KERNELS[kernel_type][0]
    arguments = {
        name: whole(name)[0] if name == "degree" else _finite_number(values(name)[0])
        for name in argument_names(kind)
    }
    require(arguments.get("degree", 0) <= MAX_DEGREE, f"the degree is past the limit of {MAX_DEGREE}")
    vectors = parse_sparse_rows(lines[start:], (start or 0) + 1)
    (total,) = whole("total_sv")
    require(
        total == len(vectors.labels), f"it claims {total} support vectors but holds {len(vectors.labels)}"
    )
    # LIBSVM ends every line, so this is the only sign of a cut in the last one.
    require(not lines[-1].strip(), "its last line is cut short")
    labels: tuple[int, ...] = ()
    if _ESTIMATORS[svm_type] is SVC:
        labels = tuple(whole("label", 2))
        require(labels[0] != labels[1], "its two labels are the same")
        require(sum(whole("nr_sv", 2)) == total, "nr_sv does not add up to total_sv")
    rho = _finite_number(values("rho")[0])
    return LibsvmModel(svm_type, kernel_type, kind(**arguments), rho, labels, vectors)


def format_libsvm_model(estimator: KernelMachine, first_index: int = 1) -> str:
    """Raises ``ValueError``, with the reason, if the format cannot express the model."""
    model = _as_expansion(estimator)
    kernel_type = next((name for name, (kind, _) in _KERNELS.items() if type(model.kernel) is kind), None)
    require(kernel_type, f"its kernels are {listed(_KERNELS)}, and this one is {model.kernel}")
    require(not isinstance(getattr(model.kernel, "gamma", 0), tuple), "it has one γ, and not one per feature")
    svm_type = next((name for name, kind in _ESTIMATORS.items() if isinstance(estimator, kind)), None)
    lines = [f"svm_type {svm_type or 'epsilon_svr'}", f"kernel_type {kernel_type}"]
    lines += [f"{name} {getattr(model.kernel, name)!r}" for name in argument_names(type(model.kernel))]
    lines += ["nr_class 2", f"total_sv {len(model.coef)}", f"rho {-float(model.offset)!r}"]
    order = np.arange(len(model.coef))
    if isinstance(estimator, SVC):
        negative, positive = _whole_labels(estimator.classes_)
        order, count = np.argsort(model.coef <= 0, kind="stable"), np.count_nonzero(model.coef > 0)
        lines += [f"label {positive} {negative}", f"nr_sv {count} {len(order) - count}"]
    lines.append("SV")
    points = sparse.csr_array(model.anchors).sorted_indices()
    for row in order:
        stored = slice(points.indptr[row], points.indptr[row + 1])
        pairs = zip(points.indices[stored].tolist(), points.data[stored].tolist(), strict=True)
        words = (f"{column + first_index}:{value!r}" for column, value in pairs)
        lines.append(" ".join([repr(float(model.coef[row])), *words]))
    return "\n".join(lines) + "\n"


def _as_expansion(estimator: KernelMachine) -> KernelModel:
    """The function that predicts, as a sum over points. A model's own w is not quite Σβφ(x)."""
    model, expansion = estimator.model_, estimator.expansion_
    if not isinstance(model, FeatureModel):
        return model if isinstance(model, KernelModel) else expansion
    is_shaped = bool(estimator.certificate_ and estimator.certificate_.shapes)
    if not is_shaped and _relative_error(expansion, model) <= _ROUNDING:
        return expansion
    if isinstance(expansion.kernel, Linear):  # One point, w itself, keeps the digits that Σβx cancels.
        return replace(expansion, anchors=model.w[np.newaxis], coef=np.ones(1), offset=model.intercept)
    require(
        not is_shaped, "it holds only support vectors, and shape constraints add other terms to a polynomial"
    )
    features = model.features(expansion.anchors).T
    correction = np.linalg.lstsq(features, model.w - features @ expansion.coef)[0]
    expansion = replace(expansion, coef=expansion.coef + correction)
    error = _relative_error(expansion, model)
    require(
        error <= _MAX_ERROR,
        "it holds only support vectors, whose sum cancels and is off this model's predictions by "
        f"{error:.1e} of their size. Standardise X",
    )
    return expansion


def _relative_error(expansion: KernelModel, model: FeatureModel) -> float:
    if not len(expansion.coef):
        return 0.0
    points = expansion.anchors[:_PROBES]
    f = model.predict(points)
    return float(np.abs(expansion.predict(points) - f).max() / (np.abs(f).max() or 1.0))


def _whole_labels(classes: Any) -> list[int]:
    labels = classes.tolist()
    fits = all(isinstance(x, int | float) and x % 1 == 0 and abs(x) <= _LARGEST_LABEL for x in labels)
    require(fits, f"its labels are 32-bit whole numbers, and these are {listed(labels)}")
    return [int(label) for label in labels]


def _finite_number(word: str) -> float:
    try:
        value = math.nan if "_" in word else float(word)
    except ValueError:
        value = math.nan
    require(math.isfinite(value), f"{quoted(word)} is not a finite number")
    return value
