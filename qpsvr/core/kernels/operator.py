"""All that a fast method may know of a kernel matrix. ``matrix.KernelMatrix`` is the usual one."""

from __future__ import annotations

from typing import Any, Protocol

from qpsvr._numerics.arrays import Floats, Index, Vector


class KernelOperator(Protocol):
    """A symmetric matrix, addressed by row number, which none of these methods can change.

    It works in the precision of the array that it fills or multiplies.
    """

    @property
    def diagonal(self) -> Vector: ...

    @property
    def sizes(self) -> Vector:
        """‖φᵢ‖, or what stands for it in |Kᵢⱼ| ≤ ‖φᵢ‖‖φⱼ‖."""

    @property
    def is_linear(self) -> bool:
        """Whether a product goes through w = Σβx, and so computes no entries."""

    def cost(self, dtype: Any) -> float:
        """The operations to compute one entry."""

    def fill(self, out: Floats, rows: Index, columns: Index) -> None:
        """Write K[rows, columns] into the corner of a C-ordered array.

        For a square, pass the same array twice.
        """

    def times(self, columns: Index, coef: Floats, rows: Index | None = None) -> Vector:
        """K[rows, columns] @ coef. The default is all the rows."""

    def __matmul__(self, beta: Floats) -> Vector:
        """Kβ."""
