"""What each kind of fitted model says about itself, and how far that can be checked against the data."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.base import is_classifier

from qpsvr._numerics.arrays import Index, Points, Vector, dense, is_sparse
from qpsvr.core.certificate.report import Certificate
from qpsvr.core.kernels import FromCallable, Kernel, is_function
from qpsvr.core.losses import EpsilonInsensitive, Hinge, Loss, NuTube
from qpsvr.core.models import KernelModel, Model
from qpsvr.core.problem import Problem
from qpsvr.core.validation import as_points
from qpsvr.estimators import KernelMachine
from qpsvr.estimators.classification import class_factors
from qpsvr.estimators.inputs import kernel_arguments, named_kernel

from . import evidence
from .rows import are_equal, first_mismatch, match_rows


class Claim:
    """f(x) = Σ coefⱼ k(x, vectorⱼ) + intercept, said to minimise ``loss`` on data of this ``shape``."""

    kernel: Kernel
    loss: Loss

    def __init__(self, model: Any) -> None:
        self.model = model
        coef = model.expansion_.coef if isinstance(model, KernelMachine) else model.dual_coef_
        self.coef: Vector = dense(coef).ravel().astype(np.float64)
        #: ``None`` where oneDAL found no support vectors. It then stores no b, and the best one is taken.
        self.intercept = float(model.intercept_[0]) if len(model.intercept_) else None
        stored = self._stored_vectors()
        is_kept = not is_function(model.kernel) and 0 not in stored.shape
        #: ``None`` if the model keeps only their row numbers, or has no support vectors.
        self.vectors: Points | None = as_points(stored, "support_vectors_") if is_kept else None
        shape = model.shape_fit_ or (None, model.n_features_in_)
        self.shape: tuple[int | None, int | None] = shape[0], shape[1] if len(shape) > 1 else None

    def _stored_vectors(self) -> Any:
        return self.model.support_vectors_

    def locate(self, problem: Problem) -> Index:
        """The training row of each support vector. Raises ``ValueError`` if X does not hold them."""
        numberings = self._numberings(problem)
        if self.vectors is None:
            return numberings[0]
        mismatches = []
        for rows in numberings:
            if (mismatch := first_mismatch(problem.X, rows, self.vectors)) is None:
                return rows
            mismatches.append(rows[mismatch])
        raise evidence.not_training_data(
            "X",
            f"row {mismatches[0]} is not the support vector that the model has for it",
            "Give the same rows in the same order, with the same preprocessing and sample_weight.",
        )

    def _numberings(self, problem: Problem) -> list[Index]:
        """What ``support_`` may mean, likeliest first."""
        return [np.asarray(self.model.support_, dtype=np.intp)]

    def own_function(self, problem: Problem, rows: Index) -> Model | None:
        """The function that the model predicts with, unless that is exactly Σβk(x, ·) on these rows."""
        if self.vectors is None or are_equal(problem.X[rows], self.vectors):
            return None
        return KernelModel(self.kernel, self.vectors, self.coef, self.intercept or 0.0, problem.X.shape[1])

    def class_weight(self, index: Index, weights: Vector) -> Vector:
        return np.asarray(self.model.class_weight_, dtype=np.float64)

    def check_targets(self, problem: Problem, beta: Vector, certificate: Certificate) -> None:
        """Raise ``ValueError`` if the model cannot have been fitted to these targets and weights."""
        evidence.check_bounds(problem, beta)

    def notes(self, problem: Problem, rows: Index) -> tuple[str, ...]:
        return ()


class OwnClaim(Claim):
    """One of qpsvr's estimators, which remembers its objective."""

    def __init__(self, model: KernelMachine) -> None:
        super().__init__(model)
        own = getattr(model, "loss", None)
        self.kernel, self.loss = model.kernel_, own if isinstance(own, Loss) else model.build_loss()

    def own_function(self, problem: Problem, rows: Index) -> Model | None:
        function: Model = self.model.model_
        return super().own_function(problem, rows) if function is self.model.expansion_ else function

    def locate(self, problem: Problem) -> Index:
        rows = super().locate(problem)
        if is_function(self.kernel):
            support, coef = problem.kernel.anchors(problem.X, rows), self.coef
            function = KernelModel(
                self.kernel, support, coef, self.model.expansion_.offset, problem.X.shape[1]
            )
            evidence.check_predictions(self.model.expansion_.predict, problem, function)
        return rows

    def check_targets(self, problem: Problem, beta: Vector, certificate: Certificate) -> None:
        evidence.check_objective(problem, beta, certificate, self.model.certificate_)


class FileClaim(OwnClaim):
    """A model that knows its support vectors, perhaps rounded, and nothing else of its training."""

    def locate(self, problem: Problem) -> Index:
        if self.vectors is None:
            return np.asarray(self.model.expansion_.anchors if len(self.coef) else [], dtype=np.intp)
        return match_rows(problem, self.vectors, self.coef)

    def class_weight(self, index: Index, weights: Vector) -> Vector:
        return class_factors(self.model.class_weight, self.model.classes_, index, weights)

    def check_targets(self, problem: Problem, beta: Vector, certificate: Certificate) -> None:
        evidence.check_bounds(problem, beta)

    def notes(self, problem: Problem, rows: Index) -> tuple[str, ...]:
        return (f"the model does not record its problem: C = {problem.C:g} and {self.loss} are as given",)


class ScikitClaim(Claim):
    """A model with scikit-learn's attributes."""

    def __init__(self, model: Any, X: Points) -> None:
        if is_classifier(model) and len(model.classes_) != 2:
            raise ValueError(
                f"Only a two-class SVC can be audited, and this has {len(model.classes_)} classes."
            )
        super().__init__(model)
        self.kernel = named_kernel(model.kernel, _gamma_of(model, X), model.degree, model.coef0)
        if is_classifier(model):
            self.loss = Hinge()
        else:
            self.loss = (
                NuTube(model.nu) if isinstance(model, svm.NuSVR) else EpsilonInsensitive(model.epsilon)
            )

    def _stored_vectors(self) -> Any:
        stored = super()._stored_vectors()
        if not is_sparse(stored) or not len(self.coef):
            return stored
        # oneDAL drops the last columns if no support vector has an entry in them.
        shape = stored.shape[0], self.model.shape_fit_[1]
        return sparse.csr_array((stored.data, stored.indices, stored.indptr), shape=shape)


class OneDalClaim(ScikitClaim):
    def check_targets(self, problem: Problem, beta: Vector, certificate: Certificate) -> None:
        """On badly scaled data oneDAL can leave even the box, so nothing is certain."""

    def notes(self, problem: Problem, rows: Index) -> tuple[str, ...]:
        return ("the model is empty and has no intercept, so the best was taken",) * (self.intercept is None)


class LibsvmClaim(ScikitClaim):
    """scikit-learn's own, which drops rows of weight 0 and numbers its support vectors without them."""

    def _numberings(self, problem: Problem) -> list[Index]:
        [support], kept = super()._numberings(problem), np.flatnonzero(problem.cost)
        return [kept[support], support] if support.max(initial=0) < len(kept) else [support]

    def locate(self, problem: Problem) -> Index:
        if isinstance(self.kernel, FromCallable):  # The model then hides its points, but predicts from them.
            f = getattr(self.model, "decision_function", self.model.predict)
            evidence.check_predictions(f, problem, self._as_numbered(problem))
        return super().locate(problem)

    def _as_numbered(self, problem: Problem) -> KernelModel:
        anchors = self.kernel.anchors(problem.X, self.model.support_.astype(np.intp))
        return KernelModel(self.kernel, anchors, self.coef, self.intercept or 0.0, problem.X.shape[1])

    def _is_misled(self, rows: Index) -> bool:
        """Whether it looks its support vectors up by their wrong numbers when it predicts."""
        return self.vectors is None and not np.array_equal(rows, self.model.support_)

    def own_function(self, problem: Problem, rows: Index) -> Model | None:
        return self._as_numbered(problem) if self._is_misled(rows) else super().own_function(problem, rows)

    def notes(self, problem: Problem, rows: Index) -> tuple[str, ...]:
        if np.array_equal(rows, self.model.support_):
            return ()
        effect = ", and it predicts from those wrong rows" if self._is_misled(rows) else ""
        return (f"the model's support_ is numbered without the rows of weight 0{effect}",)


def _gamma_of(model: Any, X: Points) -> Any:
    """The number that scikit-learn's ``gamma`` stands for on X. The model does not publish it."""
    if not isinstance(model.gamma, str) or "gamma" not in kernel_arguments(model.kernel):
        return model.gamma
    if model.gamma == "auto":
        return 1 / X.shape[1]
    # Its own formulas and precision, whose rounding on offset data is part of the problem that it solved.
    X = X if X.dtype == model.dual_coef_.dtype else X.astype(model.dual_coef_.dtype)
    variance = float(X.multiply(X).mean() - X.mean() ** 2 if is_sparse(X) else X.var())
    return 1 / (X.shape[1] * variance) if 0 < variance < np.inf else 1.0


def claim_of(model: Any, X: Points) -> Claim:
    if isinstance(model, KernelMachine):
        return FileClaim(model) if model.certificate_ is None else OwnClaim(model)
    if isinstance(model, svm.SVR | svm.NuSVR | svm.SVC):
        # oneDAL's classes derive from scikit-learn's, and hand it a kernel that they have no name for.
        is_onedal = any(kind.__module__.startswith("sklearnex.") for kind in type(model).__mro__)
        by_name = isinstance(model.kernel, str) and model.kernel != "precomputed"
        return OneDalClaim(model, X) if is_onedal and by_name else LibsvmClaim(model, X)
    raise ValueError(
        "The model must be an SVR, NuSVR or SVC of scikit-learn or oneDAL, or one of qpsvr's "
        f"estimators that solve (5), not {type(model).__name__}. A formulation's has its own certificate_."
    )
