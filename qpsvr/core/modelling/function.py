"""An unknown function, whose values, derivatives and norm are CVXPY expressions."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr._numerics.arrays import Points, Vector, dense

from ..kernels import Kernel, as_kernel
from ..kernels.base import Derivative
from ..kernels.derivatives import MOST_ORDER, Functionals
from ..models import Model
from ..program import Expression
from ..validation import as_count


class Function:
    """An unknown f(x) = w·φ(x) in the space of ``kernel``. For an intercept, add a ``cp.Variable``.

    ``kernel`` is a ``Kernel`` or any function k(A, B). ``name`` is used in messages and in the printed dual.
    The kernel must be semidefinite to the precision of float64. With ``Precomputed()``, every call in a
    formulation takes the same square matrix. Unless the kernel is linear or polynomial, there is a gap only
    if ``squared_norm`` is in the objective.
    """

    def __init__(self, kernel: Any, name: str = "f") -> None:
        self.kernel: Kernel = as_kernel(kernel)
        self.name = str(name)
        self._norm = Norm(self)

    def __call__(self, X: Any) -> Expression:
        """f at each row of X, as an affine expression. X is copied."""
        return Values(self, self.kernel.read(X), ())

    def derivative(self, X: Any, feature: int | tuple[int, int] = 0, order: int = 1) -> Expression:
        """∂f/∂xⱼ at each row of X, where j is ``feature``, or with ``order=2`` the second derivative.

        A pair of features gives a mixed derivative. Raises ``ValueError`` unless the kernel is smooth:
        ``RBF``, ``Linear``, ``Polynomial``, ``Sigmoid``, their sums and products, or a ``Kernel`` that
        defines ``derivative_tile``.
        """
        points = self.kernel.read(X)
        listed = [feature] if np.ndim(feature) == 0 else list(feature)  # type: ignore[arg-type]
        columns = tuple(as_count(each, "feature", at_least=0) for each in listed)
        order = as_count(order, "order", at_least=1)
        derivative = columns * order if len(columns) == 1 else columns
        if not 0 < len(derivative) <= MOST_ORDER or order > len(derivative):
            raise ValueError(
                "Only first and second derivatives are known: give one feature, or a pair of them."
            )
        first = dense(points[:1])
        self.kernel.derivative_tile(first, first, (), ())  # Refuses a kernel that is not smooth.
        if max(columns) >= points.shape[1]:
            raise ValueError(f"feature is {max(columns)}, but X has {points.shape[1]} columns.")
        return Values(self, points, tuple(sorted(derivative)))

    @property
    def squared_norm(self) -> Expression:
        """‖f‖², which is ‖w‖², as a convex expression."""
        return cp.sum_squares(self._norm)

    def __repr__(self) -> str:
        return f"Function({self.kernel}, name={self.name!r})"


class Values(cp.Variable):  # type: ignore[misc]
    """A function, or one of its derivatives, at some points."""

    def __init__(self, function: Function, points: Points, derivative: Derivative) -> None:
        by = "".join(f"∂x{column}" for column in derivative)
        name = f"∂{'²' * (len(derivative) - 1)}{function.name}/{by}" if derivative else function.name
        super().__init__(points.shape[0], name=f"{name}({points.shape[0]} points)")
        self.function, self.points, self.derivative = function, points, derivative

    def of(self, model: Model | None) -> Vector:
        """The numbers, for this fitted function. ``None`` is the function 0."""
        if model is None:
            return np.zeros(self.size)
        return model.predict(Functionals.of(self.points, self.derivative) if self.derivative else self.points)


class Norm(cp.Variable):  # type: ignore[misc]
    """Stands for w in ‖w‖²."""

    def __init__(self, function: Function) -> None:
        super().__init__(name=function.name)
        self.function = function
