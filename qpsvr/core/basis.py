"""Finite coordinates for feature space, so that w can be a variable whatever the kernel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.linalg import lapack, solve_triangular

from qpsvr._numerics.arrays import EPS, Index, Matrix, Points, Vector

from .kernels import Kernel
from .kernels.definiteness import TestedKernel
from .kernels.features import MOST_FEATURE_ENTRIES, Monomials
from .kernels.recentred import Recentred
from .models import FeatureModel, KernelModel, Model

#: Up to this many features are used even where they outnumber the rows, since they are more accurate than K.
_FEW_FEATURES = 1000


def pivoted_factor(K: Matrix, noise: float = 0.0) -> tuple[Matrix, Index]:
    """F with FFᵀ = K up to rounding, in as few columns as that takes, and the rows where F is triangular.

    ``noise`` is the size of K's negative eigenvalues. A pivot below it would only magnify them.
    """
    factor, order, rank, _ = lapack.dpstrf(K, tol=max(4 * EPS * K.diagonal().max(), noise), lower=True)
    F = np.empty((len(K), rank))
    F[order - 1] = np.tril(factor[:, :rank])
    return F, order[:rank].astype(np.intp) - 1


@dataclass(frozen=True, eq=False)
class Basis(ABC):
    #: A row for each point, such that f = ``coordinates`` @ w + offset there.
    coordinates: Matrix
    #: Whether the coordinates are the kernel's own features.
    is_explicit: ClassVar[bool] = False

    @abstractmethod
    def model(self, w: Vector, offset: float) -> Model:
        """The function with these coordinates, which predicts anywhere."""

    @property
    def centre(self) -> Vector:
        """What was taken off every row, so that b = offset − w·centre."""
        return np.zeros(self.coordinates.shape[1])


@dataclass(frozen=True, eq=False)
class FeatureBasis(Basis):
    """φ(x) itself, centred where there is an intercept."""

    features: Monomials
    mean: Vector
    is_explicit = True

    @classmethod
    def of(cls, features: Monomials, points: Points, centred_on: Index | None) -> FeatureBasis:
        raw = features(points)
        mean = np.zeros(features.size) if centred_on is None else raw[centred_on].mean(axis=0)
        return cls(raw - mean, features, mean)

    def model(self, w: Vector, offset: float) -> Model:
        return FeatureModel(self.features, self.mean, w, offset)

    @property
    def centre(self) -> Vector:
        return self.mean


@dataclass(frozen=True, eq=False)
class FactorBasis(Basis):
    """The rows of a factor of K. They span φ of the points, where the optimal w lies."""

    kernel: Kernel
    points: Points
    tested: TestedKernel
    pivots: Index

    @classmethod
    def of(cls, kernel: Kernel, points: Points, tested: TestedKernel) -> FactorBasis:
        rows = np.arange(points.shape[0])
        F, pivots = pivoted_factor(tested.semidefinite.block(rows, rows), tested.typical_shift)
        # CVXPY has no empty variables, so a kernel that is 0 everywhere gets one column of zeros.
        return cls(F if len(pivots) else np.zeros((len(rows), 1)), kernel, points, tested, pivots)

    def model(self, w: Vector, offset: float) -> Model:
        rank, coef = len(self.pivots), np.zeros(len(self.coordinates))
        coef[self.pivots] = solve_triangular(
            self.coordinates[self.pivots, :rank], w[:rank], lower=True, trans="T"
        )
        coef, constants = self.tested.as_stated(coef)
        used = np.flatnonzero(coef)
        anchors = self.kernel.anchors(self.points, used)
        return KernelModel(self.kernel, anchors, coef[used], offset + constants[0], self.points.shape[1])

    @cached_property
    def centre(self) -> Vector:
        if not isinstance(kernel := self.tested.semidefinite.kernel, Recentred) or not len(self.pivots):
            return np.zeros(self.coordinates.shape[1])
        constants = kernel.trends(self.pivots)[:, 0]
        return np.asarray(solve_triangular(self.coordinates[self.pivots], constants, lower=True))


def few_features(kernel: Kernel, X: Points) -> Monomials | None:
    """The kernel's feature map, where it is a better way to state a problem on X than K is."""
    rows, features = X.shape[0], kernel.features(X.shape[1])
    if features is None or features.size > max(rows, _FEW_FEATURES):
        return None
    return features if features.size * rows <= MOST_FEATURE_ENTRIES else None
