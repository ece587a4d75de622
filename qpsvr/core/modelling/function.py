"""An unknown function, whose values, derivatives and norm are CVXPY expressions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from qpsvr._numerics.arrays import Points, Vector, dense

from ..kernels import Kernel, as_kernel
from ..kernels.base import Derivative
from ..kernels.derivatives import MOST_ORDER, Functionals
from ..models import Model
from ..program import Expression
from ..validation import as_count
from .expressions import Call, key

#: The names of a frame's columns, or ``None`` for points that have none.
Names: TypeAlias = tuple[Any, ...] | None


class Function:
    """An unknown f(x) = w·φ(x) in the space of ``kernel``. For an intercept, add a ``cp.Variable``.

    ``kernel`` is a ``Kernel`` or any function k(A, B). ``name`` is used in messages and in the printed dual.
    The kernel is tested as in a ``Problem``. It need only be semidefinite beside the trend that the
    formulation adds to f, as a thin-plate spline is beside ``X @ w + b``. With ``Precomputed()``, every call
    in a formulation takes the same square matrix. Unless the kernel is linear or polynomial, there is a gap
    only if ``squared_norm`` is in the objective. All the frames that it is called on must have the same
    columns, in the same order.
    """

    def __init__(self, kernel: Any, name: str = "f") -> None:
        self.kernel: Kernel = as_kernel(kernel)
        self.name = str(name)
        self._norm = Norm(self)
        key(self._norm)  # Every pickled copy must have the same.

    def __call__(self, X: Any) -> Expression:
        """f at each row of X, as an affine expression. X is copied."""
        return Call(Values(self, self.kernel.read(X), (), _column_names(X)))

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
        return Call(Values(self, points, tuple(sorted(derivative)), _column_names(X)))

    @property
    def squared_norm(self) -> Expression:
        """‖f‖², which is ‖w‖², as a convex expression."""
        return cp.sum_squares(self._norm)

    def __eq__(self, other: object) -> bool:
        """A function equals only itself, and its pickled copies."""
        return isinstance(other, Function) and key(self._norm) == key(other._norm)

    def __hash__(self) -> int:
        return hash(key(self._norm))

    def __repr__(self) -> str:
        return f"Function({self.kernel}, name={self.name!r})"


class Values(cp.Variable):  # type: ignore[misc]
    """A function, or one of its derivatives, at some points."""

    def __init__(self, function: Function, points: Points, derivative: Derivative, columns: Names) -> None:
        by = "".join(f"∂x{column}" for column in derivative)
        name = f"∂{'²' * (len(derivative) - 1)}{function.name}/{by}" if derivative else function.name
        super().__init__(points.shape[0], name=f"{name}({points.shape[0]} points)")
        self.function, self.points, self.derivative = function, points, derivative
        self.columns = columns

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


def check_columns(calls: Iterable[Values]) -> None:
    """Raise ``ValueError`` if these calls of one function are on frames with different columns."""
    named = {call.columns: call.function.name for call in calls if call.columns is not None}
    if len(named) > 1:
        (first, name), (second, _), *_ = named.items()
        how = "in another order" if set(first) == set(second) else "with other names"
        raise ValueError(
            f"{name} is called on the columns {list(first)}, and then on columns {how}: {list(second)}. "
            "Select the same columns or, if this is meant, pass frame.to_numpy()."
        )


def _column_names(X: Any) -> Names:
    """Of a pandas or Polars frame. Arrow's ``columns`` are the data, and it has ``column_names``."""
    names = X.column_names if hasattr(type(X), "column_names") else getattr(X, "columns", None)
    return None if names is None else tuple(names)
