"""Kernels k(x, z). A new one is a subclass of ``Kernel`` with a ``tile``, or any callable k(A, B)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .arrays import (
    Index,
    Matrix,
    Points,
    Vector,
    as_count,
    as_number,
    as_points,
    dense,
    is_sparse,
    squared_norms,
)
from .distances import FEATURES_TO_EXPAND, HARMLESS_SIZE, decay_sums, decay_tile
from .features import Monomials
from .items import as_items, given
from .overriding import drop_outdated_shortcuts
from .sparse_tiles import same_kind, sparse_decay_tile, sparse_dot_tile
from .threads import pieces, using_threads
from .tiles import kernel_matrix

#: What an entry costs on sparse points, before their values are counted.
_SPARSE_COST = 250.0


class Kernel(ABC):
    """k(x, z) = φ(x)·φ(z). Only ``tile`` is required: the rest lets a kernel be faster or better known."""

    #: Whether several threads may call ``tile`` at once.
    thread_safe: ClassVar[bool] = False
    #: The most by which an entry may have been rounded, as a share of ‖φ(x)‖‖φ(z)‖. This allows for
    #: three decimals. Negative curvature beyond what that explains is refused.
    coarsest_rounding: ClassVar[float] = 5e-4

    def __init_subclass__(cls) -> None:
        shortcuts = (
            *("thread_safe", "coarsest_rounding", "known_semidefinite", "indexed", "tile_sums", "diagonal"),
            *("features", "entry_cost", "roundings", "error_scale"),
        )
        if cls.__module__ != __name__:
            drop_outdated_shortcuts(cls, Kernel, ["tile", "of", "read"], shortcuts)

    @abstractmethod
    def tile(self, A: Points, B: Points) -> Matrix:
        """k(a, b) for every row a of A and b of B, on checked input of a modest size."""

    def __call__(self, A: Any, B: Any = None) -> Matrix:
        """The kernel matrix of the rows of A against those of B, which defaults to A."""
        A = self.read(A, "A")
        B = A if B is None else self.read(B, "B")
        if A.shape[1] != B.shape[1]:
            raise ValueError(f"A has {A.shape[1]} columns and B has {B.shape[1]}: they must match.")
        with using_threads():
            return kernel_matrix(self, A, self.anchors(B, np.arange(B.shape[0])))

    @property
    def known_semidefinite(self) -> bool:
        """Whether theory vouches for the kernel. Otherwise it is tested on each problem's points."""
        return False

    def read(self, X: Any, name: str = "X") -> Points:
        """A private, checked copy of some points, in the form that ``tile`` takes."""
        return as_points(X, name)

    def indexed(self, X: Points) -> Points:
        """The training points, in the form from which rows are cheapest to take for the A of ``tile``."""
        return X

    def anchors(self, X: Points, rows: Index) -> Points:
        """What stands for these training rows as the B of ``tile``."""
        return X[rows]

    def tile_sums(self, A: Points, B: Points, coef: Vector) -> Vector:
        return self.tile(A, B) @ coef

    def diagonal(self, X: Points) -> Vector:
        """k(x, x) for every training row."""
        rows = np.arange(X.shape[0])
        tiles = (self.tile(X[piece], self.anchors(X, rows[piece])) for piece in pieces(len(rows), 64))
        return np.concatenate([tile.diagonal() for tile in tiles])

    def features(self, inputs: int) -> Monomials | None:
        """The explicit feature map on points with this many columns, if there is one."""
        return None

    def is_linear(self, inputs: int) -> bool:
        """Whether k(x, z) = x·z, so that a product with K costs only a pass over X."""
        features = self.features(inputs)
        return features is not None and features.is_identity

    def entry_cost(self, X: Points) -> float:
        """Roughly the floating-point operations of one k(x, z), by which solvers plan their work."""
        return 400.0 + _stored_columns(X)

    def roundings(self, X: Points) -> float:
        """The likely error of one k(x, z), in units of the machine epsilon times its ``error_scale``."""
        return 1.0

    def error_scale(self, tile: Matrix, size_a: Vector, size_b: Vector) -> Matrix:
        """What each entry's error is proportional to, given ‖φ‖ of the tile's rows and columns."""
        return np.abs(tile)


def _summation_roundings(X: Points) -> float:
    """The errors of a sum over the features add up like a random walk."""
    return max(1.0, _stored_columns(X) ** 0.5 / 4)


def _stored_columns(X: Points) -> float:
    return float(X.size / X.shape[0])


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
        return (_SPARSE_COST if is_sparse(X) else 48.0) + (1.7 if self._squared else 3.5) * _stored_columns(X)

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


@dataclass(frozen=True)
class Laplacian(_Decay):
    """k(x, z) = exp(−γ‖x − z‖₁)."""

    _squared = False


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
        return (_SPARSE_COST if is_sparse(X) else 100.0) + 2 * _stored_columns(X)

    def roundings(self, X: Points) -> float:
        return _summation_roundings(X)

    def error_scale(self, tile: Matrix, size_a: Vector, size_b: Vector) -> Matrix:
        # A dot product errs in proportion to its factors, however small it comes out.
        return np.outer(size_a, size_b)


@dataclass(frozen=True)
class Linear(_OfDotProduct):
    """k(x, z) = x·z."""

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

    def of(self, dots: Matrix) -> Matrix:
        return np.tanh(self.gamma * dots + self.coef0)


@dataclass(frozen=True)
class Precomputed(Kernel):
    """X is the kernel matrix itself: a row for each point, and a column for each training row."""

    thread_safe = True

    def read(self, X: Any, name: str = "X") -> Points:
        # A float32 matrix would take twice its own memory as float64.
        return as_points(X, name, np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64)

    def indexed(self, X: Points) -> Points:
        return X if is_sparse(X) else _RowsOf(X, np.arange(len(X)))

    def anchors(self, X: Points, rows: Index) -> Points:
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel needs a square X, but X has shape {X.shape}.")
        return rows

    def tile(self, A: Points, B: Points) -> Matrix:
        entries = A.matrix[A.rows[:, None], B] if isinstance(A, _RowsOf) else dense(A[:, B])
        return np.asarray(entries, dtype=np.float64)

    def entry_cost(self, X: Points) -> float:
        return 100.0


@dataclass(frozen=True, eq=False)
class _RowsOf:
    """Some rows of a stored matrix. They are not copied, since a tile needs only a few of their columns."""

    matrix: Matrix
    rows: Index

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.matrix.shape[1]

    def __getitem__(self, rows: Index | slice) -> _RowsOf:
        return _RowsOf(self.matrix, self.rows[rows])


@dataclass(frozen=True)
class FromCallable(Kernel):
    """Wraps a function k(A, B). A and B are some rows of X, of the type that the user gave."""

    function: Callable[[Any, Any], Any]

    def read(self, X: Any, name: str = "X") -> Points:
        return as_items(X, name)

    def tile(self, A: Points, B: Points) -> Matrix:
        tile = np.asarray(dense(self.function(given(A), given(B))), dtype=np.float64)
        if tile.shape != (A.shape[0], B.shape[0]):
            raise ValueError(
                f"kernel(A, B) must return a row for each row of A and a column for each row of B, "
                f"here shape {(A.shape[0], B.shape[0])}, but returned shape {tile.shape}."
            )
        return tile


#: The kernels that decay with distance, and the power of it that γ multiplies.
DISTANCE_POWER: dict[type, int] = {RBF: 2, Laplacian: 1}


def is_function(kernel: object) -> bool:
    """Whether this is a plain k(A, B), which takes X as the user gave it."""
    return isinstance(kernel, FromCallable) or (callable(kernel) and not isinstance(kernel, Kernel | type))


def as_kernel(kernel: Any) -> Kernel:
    if isinstance(kernel, Kernel):
        return kernel
    if is_function(kernel):
        return FromCallable(kernel)
    raise ValueError(
        f"kernel must be a kernel such as RBF(gamma=0.1), or a function k(A, B), not {kernel!r}."
    )
