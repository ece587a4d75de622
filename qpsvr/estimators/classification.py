"""The soft-margin classifier (1–2)."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from qpsvr._numerics.arrays import Index, Vector
from qpsvr.core.certificate.compute import DEFAULT_TOL
from qpsvr.core.losses import Hinge, Loss
from qpsvr.core.models import Model
from qpsvr.core.validation import as_vector

from .base import KernelMachine


class SVC(ClassifierMixin, KernelMachine):  # type: ignore[misc]
    """A two-class support vector classifier, solved to a certified gap. It stands in for ``sklearn.svm.SVC``.

    ``decision_function`` and ``dual_coef_`` are positive for ``classes_[1]``. ``class_weight`` multiplies C
    by class, and is a dict or "balanced". As in scikit-learn, ``decision_function_shape``, ``break_ties``
    and ``random_state`` mean nothing on two classes. The other arguments are ``SVR``'s, but there are no
    ``constraints``.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        class_weight: Any = None,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        fit_intercept: bool = True,
        solver: Any = "hybrid",
        tol: float = DEFAULT_TOL,
        max_iter: int | None = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        shrinking: bool = True,
        cache_size: float = 2000,
        n_jobs: int | None = None,
        verbose: bool = False,
        probability: bool = False,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
    ) -> None:
        self._keep(locals())

    def build_loss(self) -> Loss:
        if self.probability not in (False, "deprecated"):  # The second is scikit-learn's default.
            raise ValueError(
                "SVC cannot honour probability=True. Use CalibratedClassifierCV(SVC(), ensemble=False)."
            )
        if self.decision_function_shape not in ("ovr", "ovo"):
            raise ValueError(
                f"decision_function_shape must be 'ovr' or 'ovo', not {self.decision_function_shape!r}."
            )
        return Hinge()

    def _encode(self, y: Any, weights: Vector) -> tuple[Any, Vector, dict[str, Any]]:
        if len(y) != len(weights):
            raise ValueError(f"y must have a label for each of X's {len(weights)} rows, but has {len(y)}.")
        if y.dtype.kind == "f":
            as_vector(y, "y")
        check_classification_targets(y)
        classes, index = np.unique(y, return_inverse=True)
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported. y has {len(classes)} classes: "
                "use sklearn.multiclass.OneVsOneClassifier(SVC())."
            )
        class_weight = class_factors(self.class_weight, classes, index, weights)
        learnt = {"classes": classes, "class_weight": class_weight}
        return 2.0 * index - 1, weights * class_weight[index], learnt

    def restore(
        self, model: Model, *, classes: Any = (-1, 1), class_weight: Any = (1, 1), **parts: Any
    ) -> Self:
        """As for the regressors, with the two labels and their factors on C. f ≥ 0 means ``classes[1]``."""
        super().restore(model, **parts)
        self.classes_, self.class_weight_ = np.asarray(classes), np.asarray(class_weight, dtype=np.float64)
        self.n_iter_ = np.atleast_1d(self.n_iter_)
        return self

    def _order(self, beta: Vector) -> Index:
        return np.argsort(beta > 0, kind="stable")

    @property
    def n_support_(self) -> Any:
        return np.bincount(self.dual_coef_[0] > 0, minlength=2).astype(np.int32)

    def decision_function(self, X: Any) -> Vector:
        """f at each row of X, which is ±1 on the margin."""
        return self._evaluate(X)

    def predict(self, X: Any) -> Any:
        """The class of each row of X."""
        is_second = self.decision_function(X) >= 0
        return self.classes_[is_second.astype(np.intp)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def class_factors(class_weight: Any, classes: Any, index: Index, weights: Vector) -> Vector:
    """Each class's factor on C, given each row's class and weight."""
    totals = np.bincount(index, weights, minlength=2)
    if not totals.all():
        raise ValueError("y must have two classes, but all the rows with any weight are of one class.")
    if isinstance(class_weight, str) and class_weight == "balanced":
        return np.asarray(totals.mean() / totals)
    factors = as_vector(compute_class_weight(class_weight, classes=classes, y=classes), "class_weight")
    if not (factors > 0).all():
        raise ValueError(f"class_weight must be above 0 for both classes, not {class_weight!r}.")
    return factors
