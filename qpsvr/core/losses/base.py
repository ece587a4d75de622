"""What a loss is. A new one is a subclass of ``Loss`` with an ``expression``."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from qpsvr._numerics.arrays import Mask, Vector

from ..overriding import drop_outdated_shortcuts
from ..program import Expression, Program
from ..row_losses import DualBox


class Loss:
    """A convex, non-negative loss.

    Define ``expression`` and it is solved as a ``Formulation``. Define ``dual_box`` too and it needs no
    translation, and ``certify`` can judge anybody's β. The certificate takes the objective from the
    expression and tests the box against it, so a wrong box certifies no wrong answer. ``compare`` shows where
    the two differ.

    ``CvxpyPrimal`` rescales a loss with a box if it is a power of the residual. For any other, keep y near 1
    or define ``in_units_of``. Set ``shift_invariant = True`` if the loss ignores y, so that y can be centred.
    """

    #: Whether the loss depends on the residual alone, so that y may be centred when there is an intercept.
    shift_invariant: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        # An inherited dual box stays, since each certificate tests it against the expression.
        shortcuts = (
            *("primal", "value", "is_infeasible_at", "in_units_of", "shift_invariant"),
            *("epsilon_in_primal", "price_of_epsilon"),
        )
        drop_outdated_shortcuts(cls, Loss, ["expression"], shortcuts)

    @property
    def is_built_in(self) -> bool:
        """Whether the dual box is known to belong to the loss. Otherwise each certificate tests that."""
        methods = self.expression, self.dual_box, self.value
        return all(str(method.__module__).startswith("qpsvr.core.losses.") for method in methods)

    def expression(self, residual: Expression, y: Vector) -> Expression:
        """ℓ of each residual, as a convex CVXPY expression."""
        raise NotImplementedError(f"{type(self).__name__} must define expression(self, residual, y).")

    def dual_box(self, cost: Vector, y: Vector) -> DualBox | None:
        """The loss's part of the dual, given each row's Cᵢ, or ``None`` if it is not known."""
        return None

    def epsilon_in_primal(self) -> Expression:
        """The ε with which (5) is stated for this loss: numbers, or a CVXPY variable."""
        return 0.0

    def primal(self, program: Program, cost: Vector, y: Vector) -> Program:
        """Given (5), the primal of this loss."""
        loss = cost @ self._checked_expression(program.symbols["r"], y)
        return without_tube(program).changed(objective={"loss": loss})

    def _checked_expression(self, residual: Expression, y: Vector) -> Expression:
        losses = self.expression(residual, y)
        if getattr(losses, "shape", None) != residual.shape:
            raise ValueError(f"{self}.expression must return a CVXPY expression with one loss per residual.")
        if not losses.is_convex():
            raise ValueError(f"{self}.expression is not convex by CVXPY's rules.")
        return losses

    def value(self, residual: Vector, y: Vector) -> Vector:
        """ℓ of each residual."""
        import cvxpy as cp

        return np.asarray(self._checked_expression(cp.Constant(residual), y).value, dtype=np.float64)

    def is_infeasible_at(self, residual: Vector) -> Mask:
        """Where the loss forbids this residual, and does not merely charge for it."""
        return np.zeros(len(residual), dtype=bool)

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

    def price_of_epsilon(self, cost: Vector) -> float:
        """What each unit of ε adds to the primal, where ε is a variable. It is ∞ for a fixed ε."""
        return math.inf

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def parameters_of(loss: Loss) -> dict[str, Any]:
    """The arguments of its constructor that it keeps under their own names."""
    return {
        name: getattr(loss, name) for name in inspect.signature(type(loss)).parameters if hasattr(loss, name)
    }


def with_parameters(loss: Loss, changes: Mapping[str, Any]) -> Loss:
    """A new loss with some other arguments. Raises ``ValueError`` if it has no such argument."""
    if not changes:
        return loss
    own, arguments = parameters_of(loss), inspect.signature(type(loss)).parameters
    if unknown := [name for name in changes if name not in own]:
        raise ValueError(f"{loss} has no {unknown[0]} to vary. Leave {unknown[0]} out.")
    if lost := [name for name in arguments if name not in own]:
        raise ValueError(
            f"{loss} cannot be varied, since it does not keep its argument {lost[0]} as self.{lost[0]}."
        )
    return type(loss)(**(own | dict(changes)))


def without_tube(program: Program) -> Program:
    """(5) less its slacks, and the constraints that hold them."""
    return program.changed(
        symbols=dict.fromkeys(("xi_lower", "xi_upper")),
        constraints=dict.fromkeys(("lower edge", "upper edge", "lower slack", "upper slack")),
    )
