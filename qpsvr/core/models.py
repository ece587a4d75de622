"""The fitted function f, in the form that is scored, predicted from and saved."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Matrix, Points, Vector, is_sparse
from qpsvr._numerics.threads import using_threads

from .kernels import Kernel, is_function
from .kernels.derivatives import Differentiated, Functionals
from .kernels.features import Monomials
from .kernels.tiles import kernel_matrix, kernel_sums
from .validation import as_points


class Model(ABC):
    """f(x) = ``variation(x)`` + ``offset``. A model keeps no more of the training set than it needs."""

    offset: float

    @property
    @abstractmethod
    def inputs(self) -> int:
        """The number of columns of X, or 0 if its rows are not those of a table."""

    @property
    def intercept(self) -> float:
        """The b of f(x) = w·φ(x) + b."""
        return self.offset

    def read(self, X: Any) -> Points:
        """New points, checked."""
        return as_points(X)

    def needs_columns(self, X: Any) -> bool:
        """Whether these new points must have the columns of the training points."""
        return True

    @abstractmethod
    def variation(self, X: Points) -> Vector:
        """f − offset, on checked input."""

    def predict(self, X: Any) -> Vector:
        """f at each row of X. Raises ``ValueError`` on bad input, or if the kernel overflows there."""
        has_columns, X = self.needs_columns(X), X if isinstance(X, Functionals) else self.read(X)
        if has_columns and X.shape[1] != self.inputs:
            raise ValueError(f"X has {X.shape[1]} columns, but the model was fitted on {self.inputs}.")
        with using_threads(), np.errstate(over="ignore", invalid="ignore"):
            f = self.variation(X) + self.offset
        if not np.isfinite(f).all():
            if isinstance(X, np.ndarray):
                as_points(X)  # A function is given X unchecked, so this may be the cause.
            raise ValueError(
                f"The kernel overflows: f is not finite in row {np.argmin(np.isfinite(f))} of X."
            )
        return f


@dataclass(frozen=True, eq=False)
class KernelModel(Model):
    """f(x) = Σⱼ coefⱼ k(x, anchorⱼ) + offset. Usually the anchors are the support vectors, and coef is β."""

    kernel: Kernel
    anchors: Points
    coef: Vector
    offset: float
    columns: int

    @property
    def inputs(self) -> int:
        return self.columns

    def read(self, X: Any) -> Points:
        return self.kernel.read(X)

    def needs_columns(self, X: Any) -> bool:
        # Lists of tokens are not a table, even if those of the training set were all equally long.
        return not is_function(self.kernel) or (self.inputs > 0 and hasattr(X, "shape"))

    def variation(self, X: Points) -> Vector:
        kernel = self.kernel
        if isinstance(X, Functionals) and not isinstance(kernel, Differentiated):
            kernel = Differentiated(kernel)
        return kernel_sums(kernel, X, self.anchors, self.coef)

    def terms(self, X: Points) -> Matrix:
        """k(x, anchorⱼ) for each row of checked input, and each anchor."""
        return kernel_matrix(self.kernel, X, self.anchors)


@dataclass(frozen=True, eq=False)
class FeatureModel(Model):
    """f(x) = w·(φ(x) − centre) + offset. On badly scaled data this is far more accurate than Σβk(x, ·)."""

    features: Monomials
    centre: Vector
    w: Vector
    offset: float

    @property
    def inputs(self) -> int:
        return self.features.inputs

    @property
    def intercept(self) -> float:
        return self.offset - float(self.w @ self.centre)

    def variation(self, X: Points) -> Vector:
        if is_sparse(X) and self.features.is_identity and not self.centre.any():
            return np.asarray(X @ self.w)
        pieces = self.features.row_pieces(X.shape[0])
        if isinstance(X, Functionals):
            return np.concatenate([X[piece].features(self.features) @ self.w for piece in pieces])
        return np.concatenate([(self.features(X[piece]) - self.centre) @ self.w for piece in pieces])
