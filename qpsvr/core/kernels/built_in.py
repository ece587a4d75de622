"""The built-in kernels. Each has its formula in ``plain_tile``, and a fast ``tile`` that must equal it."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.polynomial.hermite import hermval
from scipy import sparse

from qpsvr._numerics.arrays import (
    Floats,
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

from ..validation import as_count, as_nonnegative_vector, as_number
from .base import Derivative, Kernel, stored_columns
from .distances import HARMLESS_SIZE, Decay
from .features import Monomials
from .sparse_tiles import same_kind, sparse_decay_tile, sparse_dot_tile


def _summation_roundings(X: Points) -> float:
    """The errors of a sum over the features add up like a random walk."""
    return max(1.0, stored_columns(X) ** 0.5 / 4)


def _distances(A: Points, B: Points, gamma: Any, power: int) -> Matrix:
    """Σₖγₖ|aₖ − bₖ|^power for every row a of A and b of B."""
    if is_sparse(A) or is_sparse(B):  # A sparse row does not broadcast, so it is repeated.
        A, B = sparse.csr_array(A), sparse.csr_array(B)
        differences = (A[np.full(B.shape[0], i)] - B for i in range(A.shape[0]))
    else:
        differences = (a - B for a in A)
    if isinstance(gamma, tuple):
        return np.array([abs(difference) ** power @ np.array(gamma) for difference in differences])
    return np.asarray(
        gamma * np.array([(abs(difference) ** power).sum(axis=1) for difference in differences])
    )


def _dots(A: Points, B: Points) -> Matrix:
    """a·b for every row a of A and b of B."""
    A, B = without_empty_columns(A, B)
    return dense(A @ B.T)


@dataclass(frozen=True)
class _Decay(Kernel):
    """exp(−γ·distance). γ is one number, or one per feature."""

    gamma: Any = 1.0
    thread_safe = True
    _squared: ClassVar[bool]

    def __post_init__(self) -> None:
        if np.ndim(self.gamma) == 0:
            object.__setattr__(self, "gamma", as_number(self.gamma, "gamma", at_least=0))
        else:
            object.__setattr__(self, "gamma", tuple(as_nonnegative_vector(self.gamma, "gamma").tolist()))

    @property
    def known_semidefinite(self) -> bool:
        return True

    def read(self, X: Any, name: str = "X") -> Points:
        points = super().read(X, name)
        if isinstance(self.gamma, tuple) and len(self.gamma) != points.shape[1]:
            raise ValueError(f"gamma has {len(self.gamma)} values, but {name} has {points.shape[1]} columns.")
        return points

    def _decay(self, columns: int) -> Decay:
        """One γ, and what multiplies each feature's differences under it."""
        if not isinstance(self.gamma, tuple):
            return Decay(self.gamma, np.ones(columns), self._squared)
        return Decay(1.0, np.sqrt(self.gamma) if self._squared else np.array(self.gamma), self._squared)

    def tile(self, A: Points, B: Points) -> Matrix:
        A, B = same_kind(A, B)
        if not is_sparse(A):
            self._decay(A.shape[1]).fill(A, B, tile := np.empty((len(A), len(B))), 0, 0)
            return tile
        gamma, stretch, squared = self._decay(0)  # The columns may be millions.
        return sparse_decay_tile(A, B, gamma, stretch if len(stretch) else None, squared)

    def fill_tile(self, A: Points, B: Points, out: Floats, row: int, column: int) -> None:
        A, B = same_kind(A, B)
        if is_sparse(A):
            super().fill_tile(A, B, out, row, column)
        else:
            self._decay(A.shape[1]).fill(A, B, out, row, column)

    def tile_sums(self, A: Points, B: Points, coef: Floats) -> Vector:
        return self.mirrored_sums(A, B, coef, coef[:0])[0]

    def mirrored_sums(self, A: Points, B: Points, coef: Floats, mirror_coef: Floats) -> tuple[Vector, Vector]:
        A, B = same_kind(A, B)
        if is_sparse(A):
            return super().mirrored_sums(A, B, coef, mirror_coef)
        return self._decay(A.shape[1]).sums(A, B, coef, mirror_coef)

    def is_fused(self, X: Points) -> bool:
        return not is_sparse(X)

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
    """k(x, z) = exp(−γ‖x − z‖²), or exp(−Σγⱼ(xⱼ − zⱼ)²) with one ``gamma`` per feature."""

    _squared = True

    def plain_tile(self, A: Points, B: Points) -> Matrix:
        return np.exp(-_distances(A, B, self.gamma, power=2))

    def derivative_tile(self, A: Matrix, B: Matrix, by_a: Derivative, by_b: Derivative) -> Matrix:
        """The nth derivative of exp(−t²) is (−1)ⁿHₙ(t)exp(−t²), with Hermite's polynomial Hₙ."""
        tile, roots = self.tile(A, B), np.broadcast_to(np.sqrt(self.gamma), A.shape[1])
        for column in sorted({*by_a, *by_b}):
            order, root = (by_a + by_b).count(column), roots[column]
            t, factor = (
                np.subtract.outer(A[:, column], B[:, column]),
                (-1) ** by_a.count(column) * root**order,
            )
            if order == 1:  # By far the most common, so it is done in place.
                t *= 2 * root * factor
            else:  # exp(−t²) is exactly 0 further out, where Hₙ could overflow.
                t = hermval(np.clip(t * root, -30, 30), [0] * order + [factor])
            tile *= t
        return tile


@dataclass(frozen=True)
class Laplacian(_Decay):
    """k(x, z) = exp(−γ‖x − z‖₁), or exp(−Σγⱼ|xⱼ − zⱼ|) with one ``gamma`` per feature."""

    _squared = False

    def plain_tile(self, A: Points, B: Points) -> Matrix:
        return np.exp(-_distances(A, B, self.gamma, power=1))


class _OfDotProduct(Kernel):
    """A function of x·z."""

    thread_safe = True

    @abstractmethod
    def of(self, dots: Matrix) -> Matrix:
        """The kernel's values, given the dot products."""

    @abstractmethod
    def _derivative_of(self, dots: Matrix, order: int) -> Matrix:
        """That derivative of ``of``."""

    def derivative_tile(self, A: Matrix, B: Matrix, by_a: Derivative, by_b: Derivative) -> Matrix:
        dots = A @ B.T

        def differentiated(order: int, by_a: Derivative, by_b: Derivative) -> Matrix:
            if not by_a:
                factor = A[:, by_b].prod(axis=1, keepdims=True)
                return np.asarray(self._derivative_of(dots, order + len(by_b)) * factor)
            # ∂/∂aⱼ gives bⱼ times the next derivative, and a later ∂/∂bⱼ may fall on that bⱼ.
            tile = differentiated(order + 1, by_a[1:], by_b) * B[:, by_a[0]]
            for at in (at for at, column in enumerate(by_b) if column == by_a[0]):
                tile += differentiated(order + 1, by_a[1:], by_b[:at] + by_b[at + 1 :])
            return tile

        return differentiated(0, by_a, by_b)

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

    def _derivative_of(self, dots: Matrix, order: int) -> Matrix:
        return np.full_like(dots, order == 1) if order else dots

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

    def _derivative_of(self, dots: Matrix, order: int) -> Matrix:
        lower = Polynomial(max(self.degree - order, 0), self.gamma, self.coef0)
        return math.perm(self.degree, order) * self.gamma**order * lower.of(dots)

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

    def _derivative_of(self, dots: Matrix, order: int) -> Matrix:
        in_tanh = np.polynomial.Polynomial([0, 1])
        for _ in range(order):  # tanh′ = 1 − tanh².
            in_tanh = in_tanh.deriv() * [self.gamma, 0, -self.gamma]
        return np.asarray(in_tanh(self.of(dots)))


#: The kernels that decay with distance, and the power of it that γ multiplies.
DISTANCE_POWER: dict[type, int] = {RBF: 2, Laplacian: 1}
