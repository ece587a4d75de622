"""What a kernel k(x, z) is, and its sums and products. A new one is a ``Kernel`` with a ``tile``."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Any, ClassVar, TypeAlias

import numpy as np

from qpsvr._numerics.arrays import Floats, Index, Matrix, Points, Vector, rows_of
from qpsvr._numerics.costs import COMBINING_COST, UNKNOWN_KERNEL_COST
from qpsvr._numerics.threads import pieces, using_threads

from ..overriding import drop_outdated_shortcuts
from ..validation import as_number, as_points
from .features import Monomials
from .tiles import kernel_matrix

#: The columns by which a function is differentiated, one after the other. It is empty for the value.
Derivative: TypeAlias = tuple[int, ...]


class Kernel(ABC):
    """k(x, z) = φ(x)·φ(z). Only ``tile`` is required: the rest lets a kernel be faster or better known.

    Kernels can be added to and multiplied by each other, and by numbers ≥ 0.

    A subclass is given checked float64 rows. It may set ``thread_safe``, so that threads share the work, and
    ``known_semidefinite``, which skips the test of each problem's matrix. If ``tile`` is hard to check by
    reading, also define ``plain_tile`` as the simple formula, for the reference solvers and ``compare``.
    ``derivative_tile`` lets a ``Function`` have derivatives. A subclass that overrides ``tile`` inherits none
    of these from its parent, and none of its fast paths.

    Wherever a kernel is expected, a plain function k(A, B) works too. It is called on one thread, with copies
    of some rows of X as they were given: an array with its dtype, a DataFrame, a sparse matrix, or a list of
    anything. Only a list of equally long lists of numbers becomes an array.
    """

    __array_ufunc__ = None  # So that a NumPy number times a kernel is a kernel, not an array.

    #: Whether several threads may call ``tile`` at once.
    thread_safe: ClassVar[bool] = False
    #: The most by which an entry may have been rounded, as a share of ‖φ(x)‖‖φ(z)‖. This allows for
    #: three decimals. Negative curvature beyond what that explains is refused.
    coarsest_rounding: ClassVar[float] = 5e-4

    def __init_subclass__(cls) -> None:
        shortcuts = (
            *("thread_safe", "coarsest_rounding", "known_semidefinite", "indexed", "tile_sums", "diagonal"),
            *("plain_tile", "derivative_tile", "features", "entry_cost", "roundings", "error_scale"),
            *("fill_tile", "mirrored_sums", "is_fused"),
        )
        if not cls.__module__.startswith("qpsvr.core.kernels."):
            drop_outdated_shortcuts(cls, Kernel, ["tile", "of", "read"], shortcuts)

    @abstractmethod
    def tile(self, A: Points, B: Points) -> Matrix:
        """k(a, b) for every row a of A and b of B, on checked input of a modest size."""

    def plain_tile(self, A: Points, B: Points) -> Matrix:
        """``tile`` as its formula reads, in plain NumPy. The references use it, and so check ``tile``."""
        return self.tile(A, B)

    def derivative_tile(self, A: Matrix, B: Matrix, by_a: Derivative, by_b: Derivative) -> Matrix:
        """``tile``, differentiated by these columns of a and of b. Only a smooth kernel has it."""
        raise ValueError(f"{self} has no derivatives. Use a smooth kernel, such as RBF or Polynomial.")

    @property
    def has_plain_tile(self) -> bool:
        return type(self).plain_tile is not Kernel.plain_tile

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
        """Whether the kernel is semidefinite on all data. Otherwise each problem's matrix is tested."""
        return False

    def read(self, X: Any, name: str = "X") -> Points:
        """A private, checked copy of some points, in the form that ``tile`` takes."""
        return as_points(X, name)

    def indexed(self, X: Points) -> Points:
        """The training points, in the form from which rows are cheapest to take for the A of ``tile``."""
        return X

    def anchors(self, X: Points, rows: Index) -> Points:
        """What stands for these training rows as the B of ``tile``."""
        return rows_of(X, rows)

    def fill_tile(self, A: Points, B: Points, out: Floats, row: int, column: int) -> None:
        """Write ``tile`` into ``out`` from this row and column on, to the precision of ``out``."""
        out[row : row + A.shape[0], column : column + B.shape[0]] = self.tile(A, B)

    def tile_sums(self, A: Points, B: Points, coef: Floats) -> Vector:
        """``tile`` @ coef, which need only have the precision of coef."""
        return self.tile(A, B) @ coef

    def mirrored_sums(self, A: Points, B: Points, coef: Floats, mirror_coef: Floats) -> tuple[Vector, Vector]:
        """``tile_sums``, and mirror_coef @ ``tile`` unless mirror_coef is empty."""
        tile = self.tile(A, B)
        return tile @ coef, mirror_coef @ tile[: len(mirror_coef)]

    def is_fused(self, X: Points) -> bool:
        """Whether the three methods above hold no tile, gain from float32, and treat each row of A alone."""
        return False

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
        return UNKNOWN_KERNEL_COST + stored_columns(X)

    def roundings(self, X: Points) -> float:
        """The likely error of one k(x, z), in units of the machine epsilon times its ``error_scale``."""
        return 1.0

    def error_scale(self, tile: Matrix, size_a: Vector, size_b: Vector) -> Matrix:
        """What each entry's error is proportional to, given ‖φ‖ of the tile's rows and columns."""
        return np.abs(tile)

    def __add__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Real):
            return Sum((self, Product((), other))) if other else self
        return Sum((self, other))  # type: ignore[arg-type]

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Real):
            return Product((self,), other)
        return Product((self, other))  # type: ignore[arg-type]

    def __truediv__(self, divisor: float) -> Kernel:
        return self * (1 / as_number(divisor, "A kernel's divisor", above=0))

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True)
class _Combination(Kernel):
    kernels: tuple[Kernel, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "kernels", tuple(self.kernels))
        for kernel in self.kernels:
            if not isinstance(kernel, Kernel):
                raise ValueError(
                    f"{kernel!r} is not a Kernel. To combine functions, write one function k(A, B)."
                )
            if type(kernel).anchors is not Kernel.anchors:
                raise ValueError(f"{kernel} cannot be part of another kernel. Combine the matrices instead.")

    @abstractmethod
    def _combined(self, values: list[Matrix], shape: tuple[int, ...]) -> Matrix: ...

    def tile(self, A: Points, B: Points) -> Matrix:
        return self._combined([k.tile(A, B) for k in self.kernels], (A.shape[0], B.shape[0]))

    def plain_tile(self, A: Points, B: Points) -> Matrix:
        return self._combined([k.plain_tile(A, B) for k in self.kernels], (A.shape[0], B.shape[0]))

    def diagonal(self, X: Points) -> Vector:
        return self._combined([k.diagonal(X) for k in self.kernels], X.shape[:1])

    def read(self, X: Any, name: str = "X") -> Points:
        for kernel in self.kernels:
            X = kernel.read(X, name)
        return X if self.kernels else as_points(X, name)

    @property
    def thread_safe(self) -> bool:  # type: ignore[override]
        return all(kernel.thread_safe for kernel in self.kernels)

    @property
    def coarsest_rounding(self) -> float:  # type: ignore[override]
        return max((k.coarsest_rounding for k in self.kernels if not k.known_semidefinite), default=0.0)

    @property
    def known_semidefinite(self) -> bool:
        return all(kernel.known_semidefinite for kernel in self.kernels)

    def entry_cost(self, X: Points) -> float:
        return sum(kernel.entry_cost(X) for kernel in self.kernels) + COMBINING_COST

    def roundings(self, X: Points) -> float:
        return math.hypot(1, *(kernel.roundings(X) for kernel in self.kernels))

    def error_scale(self, tile: Matrix, size_a: Vector, size_b: Vector) -> Matrix:
        return np.outer(size_a, size_b)


@dataclass(frozen=True, repr=False)
class Sum(_Combination):
    """k₁ + k₂ + …"""

    def _combined(self, values: list[Matrix], shape: tuple[int, ...]) -> Matrix:
        return sum(values, np.zeros(shape))

    def tile_sums(self, A: Points, B: Points, coef: Floats) -> Vector:
        return self._combined([k.tile_sums(A, B, coef) for k in self.kernels], A.shape[:1])

    def derivative_tile(self, A: Matrix, B: Matrix, by_a: Derivative, by_b: Derivative) -> Matrix:
        return self._combined([k.derivative_tile(A, B, by_a, by_b) for k in self.kernels], (len(A), len(B)))

    def __repr__(self) -> str:
        return f"({' + '.join(map(repr, self.kernels))})"


@dataclass(frozen=True, repr=False)
class Product(_Combination):
    """scale · k₁ · k₂ · … With no kernels it is a constant."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "scale", as_number(self.scale, "A number in a kernel", at_least=0))

    def _combined(self, values: list[Matrix], shape: tuple[int, ...]) -> Matrix:
        return math.prod(values, start=np.full(shape, self.scale))

    def derivative_tile(self, A: Matrix, B: Matrix, by_a: Derivative, by_b: Derivative) -> Matrix:
        """By the product rule: each differentiation falls on one of the factors."""
        total, factors = np.zeros((len(A), len(B))), range(len(self.kernels))
        for on_a, on_b in product(product(factors, repeat=len(by_a)), product(factors, repeat=len(by_b))):
            tiles = [
                kernel.derivative_tile(A, B, _share(by_a, on_a, factor), _share(by_b, on_b, factor))
                for factor, kernel in enumerate(self.kernels)
            ]
            total += self._combined(tiles, total.shape)
        return total

    def __repr__(self) -> str:
        scale = [f"{self.scale:g}"] * (self.scale != 1 or not self.kernels)
        return " * ".join([*scale, *map(repr, self.kernels)])


def _share(derivative: Derivative, factors: tuple[int, ...], factor: int) -> Derivative:
    return tuple(column for column, owner in zip(derivative, factors, strict=True) if owner == factor)


def stored_columns(X: Points) -> float:
    return float(X.size / X.shape[0])
