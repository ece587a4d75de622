"""What a kernel k(x, z) is. A new one is a subclass of ``Kernel`` with a ``tile``."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from qpsvr._numerics.arrays import Index, Matrix, Points, Vector
from qpsvr._numerics.costs import UNKNOWN_KERNEL_COST
from qpsvr._numerics.threads import pieces, using_threads

from ..overriding import drop_outdated_shortcuts
from ..validation import as_points
from .features import Monomials
from .tiles import kernel_matrix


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
            *("plain_tile", "features", "entry_cost", "roundings", "error_scale"),
        )
        if not cls.__module__.startswith("qpsvr.core.kernels."):
            drop_outdated_shortcuts(cls, Kernel, ["tile", "of", "read"], shortcuts)

    @abstractmethod
    def tile(self, A: Points, B: Points) -> Matrix:
        """k(a, b) for every row a of A and b of B, on checked input of a modest size."""

    def plain_tile(self, A: Points, B: Points) -> Matrix:
        """``tile`` as its formula reads, in plain NumPy. The references use it, and so check ``tile``."""
        return self.tile(A, B)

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
        return UNKNOWN_KERNEL_COST + stored_columns(X)

    def roundings(self, X: Points) -> float:
        """The likely error of one k(x, z), in units of the machine epsilon times its ``error_scale``."""
        return 1.0

    def error_scale(self, tile: Matrix, size_a: Vector, size_b: Vector) -> Matrix:
        """What each entry's error is proportional to, given ‖φ‖ of the tile's rows and columns."""
        return np.abs(tile)


def stored_columns(X: Points) -> float:
    return float(X.size / X.shape[0])
