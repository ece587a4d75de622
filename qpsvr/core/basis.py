"""Finite coordinates for feature space, so that w can be a variable whatever the kernel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular

from qpsvr._numerics.arrays import EPS, Index, Matrix, Points, Vector, is_sparse

from .kernels import Kernel, KernelOperator
from .kernels.definiteness import examine
from .kernels.features import Monomials
from .kernels.items import numbers_in
from .kernels.operator import Recentred
from .models import FeatureModel, KernelModel, Model
from .problem import Problem

#: Explicit features are used while a dense array of them has at most this many entries.
_MOST_ENTRIES = 20_000_000
#: Below this many they are used even where they outnumber the rows, since they are more accurate than K.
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
    #: The matrix that was factored.
    K: KernelOperator
    pivots: Index

    def model(self, w: Vector, offset: float) -> Model:
        rank = len(self.pivots)
        coef = solve_triangular(self.coordinates[self.pivots, :rank], w[:rank], lower=True, trans="T")
        rows, coef, constant = self.K.as_stated(self.pivots, coef)
        used = np.flatnonzero(coef)
        anchors = self.kernel.anchors(self.points, rows[used])
        return KernelModel(self.kernel, anchors, coef[used], offset + constant, self.points.shape[1])

    @cached_property
    def centre(self) -> Vector:
        if not isinstance(kernel := self.K.kernel, Recentred) or not len(self.pivots):
            return np.zeros(self.coordinates.shape[1])
        constants = kernel.constant - kernel.to_origin[self.pivots]
        return np.asarray(-solve_triangular(self.coordinates[self.pivots], constants, lower=True))


def explicit_features(problem: Problem) -> Monomials | None:
    """The kernel's feature map, where it is a better way to state the problem than K is."""
    features = problem.kernel.features(problem.X.shape[1])
    if features is None or features.size > max(problem.n_rows, _FEW_FEATURES):
        return None
    return features if features.size * problem.n_rows <= _MOST_ENTRIES else None


def basis_for(problem: Problem, extra: list[Matrix] | None = None) -> Basis:
    """Coordinates of the training rows and then of the ``extra`` points."""
    points: Points = problem.X
    if extra:
        points = numbers_in(points)
        blocks = [points, *extra]
        points = sparse.csr_array(sparse.vstack(blocks)) if is_sparse(points) else np.vstack(blocks)
    if (features := explicit_features(problem)) is not None:
        raw = features(points)
        mean = raw[np.flatnonzero(problem.cost)].mean(axis=0) * problem.fit_intercept
        return FeatureBasis(raw - mean, features, mean)
    rows = np.arange(points.shape[0])
    tested = problem.tested_kernel()
    if extra:  # The problem has tested the kernel on its own rows only.
        points = problem.kernel.read(points)
        tested = examine(problem.kernel, points, problem.kernel.diagonal(points), rows, problem.fit_intercept)
    F, pivots = pivoted_factor(tested.semidefinite.block(rows, rows), tested.typical_shift)
    # CVXPY has no empty variables, so a kernel that is 0 everywhere gets one column of zeros.
    return FactorBasis(
        F if len(pivots) else np.zeros((len(rows), 1)), problem.kernel, points, tested.semidefinite, pivots
    )
