"""What a loss is. A new one is a subclass of ``Loss`` with an ``expression``."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np

from qpsvr._numerics.arrays import Vector

from ..dual import DualBox
from ..overriding import drop_outdated_shortcuts

#: A CVXPY expression or constraint.
Expression: TypeAlias = Any


@dataclass(frozen=True)
class PrimalTerms:
    """A loss's part of the CVXPY primal. The dual values of the two edges are α∧ and α∨."""

    objective: Expression
    constraints: list[Expression] = field(default_factory=list)
    xi_upper: Expression | None = None
    xi_lower: Expression | None = None
    upper_edge: Expression | None = None
    lower_edge: Expression | None = None
    epsilon: Expression | None = None


class Loss:
    """A convex, non-negative loss.

    Define ``expression`` and it runs on ``CvxpyPrimal``. Define ``dual_box`` too and it runs on every
    solver, with a certificate.
    """

    #: Whether the loss depends on the residual alone, so that y may be centred when there is an intercept.
    shift_invariant: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        # An inherited dual box stays, since each certificate tests it against the expression.
        shortcuts = "primal", "value", "in_units_of", "chosen_epsilon", "shift_invariant"
        drop_outdated_shortcuts(cls, Loss, ["expression"], shortcuts)

    @property
    def is_built_in(self) -> bool:
        """Whether the dual box is known to belong to the loss. Otherwise each certificate tests that."""
        methods = self.expression, self.dual_box, self.value
        return all(method.__module__.startswith(f"{__package__}.") for method in methods)

    def expression(self, residual: Expression, y: Vector) -> Expression:
        """ℓ of each residual, as a convex CVXPY expression."""
        raise NotImplementedError(f"{type(self).__name__} must define expression(self, residual, y).")

    def dual_box(self, cost: Vector, y: Vector) -> DualBox | None:
        """The loss's part of the dual, given each row's Cᵢ, or ``None`` if it is not known."""
        return None

    def primal(self, residual: Expression, cost: Vector, y: Vector) -> PrimalTerms:
        return PrimalTerms(cost @ self._checked_expression(residual, y))

    def _checked_expression(self, residual: Expression, y: Vector) -> Expression:
        losses = self.expression(residual, y)
        if getattr(losses, "shape", None) != residual.shape:
            raise ValueError(f"{self}.expression must return a CVXPY expression with one loss a residual.")
        if not losses.is_convex():
            raise ValueError(f"{self}.expression is not convex by CVXPY's rules.")
        return losses

    def value(self, residual: Vector, y: Vector) -> Vector:
        """ℓ of each residual."""
        import cvxpy as cp

        return np.asarray(self._checked_expression(cp.Constant(residual), y).value, dtype=np.float64)

    def check_targets(self, y: Vector) -> None:
        """Raise ``ValueError`` if the loss does not apply to these targets."""

    def in_units_of(self, scale: float) -> tuple[Loss, float] | None:
        """The loss and the factor on C that state the same problem for y / scale, if there are any.

        By default they are known for a loss with ℓ(sr) = sᵖℓ(r), which is tested at sizes far apart.
        """
        residuals = np.outer([1, 2, scale, 3 * scale, 1e-3 * scale, 1e3 * scale], [1, -1]).ravel()
        try:
            with np.errstate(all="ignore"):
                values = self.value(residuals, np.roll(residuals, 3)).reshape(-1, 2)
                power = np.log2(values[1].sum() / values[0].sum())
                expected = np.outer(residuals[::2] ** power, values[0])
        except (ValueError, IndexError):  # The loss holds something for each row of its own problem.
            return None
        homogeneous = np.isfinite(expected).all() and np.allclose(values, expected, rtol=1e-12, atol=0)
        return (self, float(scale ** (power - 2))) if homogeneous else None

    def chosen_epsilon(self, residual: Vector, cost: Vector) -> float | None:
        """The best ε for these residuals, where ε is a variable of the primal."""
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
