"""The built-in kernels. Each has its formula in ``plain_tile``, and a fast ``tile`` that must equal it."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import (
    Matrix,
    Points,
    Vector,
    dense,
    is_sparse,
    squared_norms,
    without_empty_columns,
)
from qpsvr._numerics.costs import (
    ABSOLUTE_FEATURE_COST,
    DECAY_COST,
    DOT_COST,
    DOT_FEATURE_COST,
    FEATURES_TO_EXPAND,
    SPARSE_COST,
    SQUARED_FEATURE_COST,
)

from ..validation import as_count, as_number
from .base import Kernel, stored_columns
from .distances import HARMLESS_SIZE, decay_sums, decay_tile
from .features import Monomials
from .sparse_tiles import same_kind, sparse_decay_tile, sparse_dot_tile


def _summation_roundings(X: Points) -> float:
    """The errors of a sum over the features add up like a random walk."""
    return max(1.0, stored_columns(X) ** 0.5 / 4)


def _distances(A: Points, B: Points, power: int) -> Matrix:
    """Σₖ|aₖ − bₖ|^power for every row a of A and b of B."""
    if is_sparse(A) or is_sparse(B):  # A sparse row does not broadcast, so it is repeated.
        A, B = sparse.csr_array(A), sparse.csr_array(B)
        differences = (A[np.full(B.shape[0], i)] - B for i in range(A.shape[0]))
    else:
        differences = (a - B for a in A)
    return np.array([(abs(difference) ** power).sum(axis=1) for difference in differences])


def _dots(A: Points, B: Points) -> Matrix:
    """a·b for every row a of A and b of B."""
    A, B = without_empty_columns(A, B)
    return dense(A @ B.T)


@dataclass(frozen=True)
class _Decay(Kernel):
    """exp(−γ·distance)."""

    gamma: float = 1.0
    thread_safe = True
    _squared: ClassVar[bool]

    def __post_init__(self) -> None:
        object.__setattr__(self, "gamma", as_number(self.gamma, "gamma", at_least=0))

    @property
    def known_semidefinite(self) -> bool:
        return True

    def tile(self, A: Points, B: Points) -> Matrix:
        A, B = same_kind(A, B)
        return (sparse_decay_tile if is_sparse(A) else decay_tile)(A, B, self.gamma, self._squared)

    def tile_sums(self, A: Points, B: Points, coef: Vector) -> Vector:
        A, B = same_kind(A, B)
        if is_sparse(A):
            return super().tile_sums(A, B, coef)
        return decay_sums(A, B, coef, self.gamma, self._squared)

    def diagonal(self, X: Points) -> Vector:
        return np.ones(X.shape[0])

    def entry_cost(self, X: Points) -> float:
        per_feature = SQUARED_FEATURE_COST if self._squared else ABSOLUTE_FEATURE_COST
        return (SPARSE_COST if is_sparse(X) else DECAY_COST) + per_feature * stored_columns(X)

    def roundings(self, X: Points) -> float:
        expands = is_sparse(X) or (self._squared and X.shape[1] >= FEATURES_TO_EXPAND)
        return _summation_roundings(X) * (HARMLESS_SIZE / 2 if expands else 1.0)

    def error_scale(self, tile: Matrix, size_a: Vector, size_b: Vector) -> Matrix:
        # A relative error δ in the exponent t moves exp(−t) by δ·t·exp(−t), which is below δ·√K.
        return np.sqrt(tile)


@dataclass(frozen=True)
class RBF(_Decay):
    """k(x, z) = exp(−γ‖x − z‖²)."""

    _squared = True

    def plain_tile(self, A: Points, B: Points) -> Matrix:
        return np.exp(-self.gamma * _distances(A, B, power=2))


@dataclass(frozen=True)
class Laplacian(_Decay):
    """k(x, z) = exp(−γ‖x − z‖₁)."""

    _squared = False

    def plain_tile(self, A: Points, B: Points) -> Matrix:
        return np.exp(-self.gamma * _distances(A, B, power=1))


class _OfDotProduct(Kernel):
    """A function of x·z."""

    thread_safe = True

    @abstractmethod
    def of(self, dots: Matrix) -> Matrix:
        """The kernel's values, given the dot products."""

    def tile(self, A: Points, B: Points) -> Matrix:
        A, B = same_kind(A, B)
        with np.errstate(over="ignore", invalid="ignore"):  # Callers refuse what is not finite.
            return self.of(sparse_dot_tile(A, B) if is_sparse(A) else A @ B.T)

    def diagonal(self, X: Points) -> Vector:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.of(squared_norms(X))

    def entry_cost(self, X: Points) -> float:
        return (SPARSE_COST if is_sparse(X) else DOT_COST) + DOT_FEATURE_COST * stored_columns(X)

    def roundings(self, X: Points) -> float:
        return _summation_roundings(X)

    def error_scale(self, tile: Matrix, size_a: Vector, size_b: Vector) -> Matrix:
        # A dot product errs in proportion to its factors, however small it comes out.
        return np.outer(size_a, size_b)


@dataclass(frozen=True)
class Linear(_OfDotProduct):
    """k(x, z) = x·z."""

    def plain_tile(self, A: Points, B: Points) -> Matrix:
        return _dots(A, B)

    @property
    def known_semidefinite(self) -> bool:
        return True

    def of(self, dots: Matrix) -> Matrix:
        return dots

    def features(self, inputs: int) -> Monomials:
        return Monomials(inputs)


@dataclass(frozen=True)
class Polynomial(_OfDotProduct):
    """k(x, z) = (γ x·z + coef0)^degree."""

    degree: int = 3
    gamma: float = 1.0
    coef0: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "degree", as_count(self.degree, "degree", at_least=0))
        object.__setattr__(self, "gamma", as_number(self.gamma, "gamma", at_least=0))
        object.__setattr__(self, "coef0", as_number(self.coef0, "coef0"))

    def plain_tile(self, A: Points, B: Points) -> Matrix:
        return (self.gamma * _dots(A, B) + self.coef0) ** self.degree

    @property
    def known_semidefinite(self) -> bool:
        return self.coef0 >= 0

    def of(self, dots: Matrix) -> Matrix:
        base = self.gamma * dots + self.coef0
        power = np.ones_like(base)
        for bit in f"{self.degree:b}":  # By squaring, since NumPy's general power is ten times slower.
            power *= power
            if bit == "1":
                power *= base
        return power

    def features(self, inputs: int) -> Monomials | None:
        return Monomials(inputs, self.degree, self.gamma, self.coef0) if self.coef0 >= 0 else None

    def roundings(self, X: Points) -> float:
        return max(1.0, self.degree / 2) * super().roundings(X)


@dataclass(frozen=True)
class Sigmoid(_OfDotProduct):
    """k(x, z) = tanh(γ x·z + coef0). It is indefinite on most data, and is then refused."""

    gamma: float = 1.0
    coef0: float = 0.0
    coarsest_rounding = 1e-14  # It is computed here, in float64.

    def __post_init__(self) -> None:
        object.__setattr__(self, "gamma", as_number(self.gamma, "gamma", at_least=0))
        object.__setattr__(self, "coef0", as_number(self.coef0, "coef0"))

    def plain_tile(self, A: Points, B: Points) -> Matrix:
        return np.tanh(self.gamma * _dots(A, B) + self.coef0)

    def of(self, dots: Matrix) -> Matrix:
        return np.tanh(self.gamma * dots + self.coef0)


#: The kernels that decay with distance, and the power of it that γ multiplies.
DISTANCE_POWER: dict[type, int] = {RBF: 2, Laplacian: 1}
