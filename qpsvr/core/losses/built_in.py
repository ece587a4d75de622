"""The seven built-in losses."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Mask, Vector, frozen

from ..program import Expression, Program
from ..row_losses import DualBox
from ..validation import as_nonnegative_vector, as_number
from .base import Loss, without_tube


class _TubeLoss(Loss):
    """A loss that charges for the slacks ξ∧ and ξ∨ of (5), by which a residual leaves the tube."""

    shift_invariant = True
    epsilon: Vector | float

    def __post_init__(self) -> None:
        if np.ndim(self.epsilon) == 0:
            object.__setattr__(self, "epsilon", as_number(self.epsilon, "epsilon", at_least=0))
        else:
            object.__setattr__(self, "epsilon", frozen(as_nonnegative_vector(self.epsilon, "epsilon")))

    def _key(self) -> tuple[object, ...]:
        values = (tuple(v.tolist()) if isinstance(v, np.ndarray) else v for v in vars(self).values())
        return type(self), *values

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _TubeLoss) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    @abstractmethod
    def _charge(self, xi_upper: Any, xi_lower: Any) -> Any:
        """ℓ in terms of the slacks, for NumPy arrays and CVXPY variables alike."""

    def epsilon_in_primal(self) -> Expression:
        return self.epsilon

    def primal(self, program: Program, cost: Vector, y: Vector) -> Program:
        charges = self._charge(program.symbols["xi_upper"], program.symbols["xi_lower"])
        return program.changed(objective={"loss": cost @ charges})

    def value(self, residual: Vector, y: Vector) -> Vector:
        slacks = np.maximum(residual - self.epsilon, 0), np.maximum(-residual - self.epsilon, 0)
        return np.asarray(self._charge(*slacks))

    def in_units_of(self, scale: float) -> tuple[Loss, float]:
        return replace(self, epsilon=self.epsilon / scale), 1 / scale  # type: ignore[type-var]


def _inverse(cost: Vector) -> Vector:
    return np.asarray(np.divide(1, cost, out=np.zeros_like(cost), where=cost > 0))


@dataclass(frozen=True, eq=False)
class EpsilonInsensitive(_TubeLoss):
    """ℓ(r) = max(0, |r| − ε), which is (3). ``epsilon`` is in the units of y: one number, or one per row."""

    epsilon: Vector | float = 0.1

    def _charge(self, xi_upper: Any, xi_lower: Any) -> Any:
        return xi_upper + xi_lower

    def primal(self, program: Program, cost: Vector, y: Vector) -> Program:
        return program

    def dual_box(self, cost: Vector, y: Vector) -> DualBox:
        return DualBox(-cost, cost, self.epsilon)


@dataclass(frozen=True, eq=False)
class HardTube(_TubeLoss):
    """The constraint |r| ≤ ε of (4), which can be infeasible. C plays no part, nor do weights above 0.

    A certified answer meets it to ``tol`` times the range of y, beyond the rounding of y. If no f does, the
    status is infeasible. If only an f too large for float64 could, it is inaccurate. In both cases
    ``Solution.narrowest_epsilon`` is the ε that is needed. See ``qpsvr.solvers.narrowest_tube``.
    """

    epsilon: Vector | float = 0.1

    def _charge(self, xi_upper: Any, xi_lower: Any) -> Any:
        return 0 * xi_upper  # Leaving the tube is infeasible, not costly.

    def is_infeasible_at(self, residual: Vector) -> Mask:
        return np.abs(residual) > self.epsilon

    def primal(self, program: Program, cost: Vector, y: Vector) -> Program:
        import cvxpy as cp

        # A row of weight 0 becomes 0 ≤ 1, which leaves an interior-point method room even at ε = 0.
        r, epsilon = cp.multiply(cost > 0, program.symbols["r"]), np.where(cost > 0, self.epsilon, 1)
        edges = {"lower edge": -epsilon <= r, "upper edge": r <= epsilon}  # (4)
        return without_tube(program).changed(objective={"loss": None}, constraints=edges)

    def dual_box(self, cost: Vector, y: Vector) -> DualBox:
        return DualBox(-np.inf, np.inf, self.epsilon)


@dataclass(frozen=True, eq=False)
class Pinball(_TubeLoss):
    """ℓ(r) = τ(r − ε)₊ + (1 − τ)(−r − ε)₊, whose fit at ε = 0 is the τ-quantile."""

    tau: float = 0.5
    epsilon: Vector | float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "tau", as_number(self.tau, "tau", above=0, below=1))

    def _charge(self, xi_upper: Any, xi_lower: Any) -> Any:
        return self.tau * xi_upper + (1 - self.tau) * xi_lower

    def dual_box(self, cost: Vector, y: Vector) -> DualBox:
        return DualBox(-(1 - self.tau) * cost, self.tau * cost, self.epsilon)


@dataclass(frozen=True, eq=False)
class SquaredEpsilonInsensitive(_TubeLoss):
    """ℓ(r) = ½(|r| − ε)₊², which is least squares at ε = 0."""

    epsilon: Vector | float = 0.1

    def _charge(self, xi_upper: Any, xi_lower: Any) -> Any:
        return (xi_upper**2 + xi_lower**2) / 2

    def dual_box(self, cost: Vector, y: Vector) -> DualBox:
        return DualBox(-np.inf, np.inf, self.epsilon, diagonal=_inverse(cost))

    def in_units_of(self, scale: float) -> tuple[Loss, float]:
        return replace(self, epsilon=self.epsilon / scale), 1.0


@dataclass(frozen=True, eq=False)
class Huber(_TubeLoss):
    """With t = (|r| − ε)₊: ℓ = ½t² up to t = δ, and δt − ½δ² beyond. ``delta`` is in the units of y."""

    delta: float = 1.0
    epsilon: Vector | float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "delta", as_number(self.delta, "delta", above=0))

    def _charge(self, xi_upper: Any, xi_lower: Any) -> Any:
        t = xi_upper + xi_lower
        if isinstance(t, np.ndarray):
            return np.where(t <= self.delta, t * t / 2, self.delta * (t - self.delta / 2))
        import cvxpy as cp

        return cp.huber(t, self.delta) / 2

    def dual_box(self, cost: Vector, y: Vector) -> DualBox:
        return DualBox(-self.delta * cost, self.delta * cost, self.epsilon, diagonal=_inverse(cost))

    def in_units_of(self, scale: float) -> tuple[Loss, float]:
        return replace(self, delta=self.delta / scale, epsilon=self.epsilon / scale), 1.0


@dataclass(frozen=True)
class NuTube(Loss):
    """ν-SVR: (5) plus νεΣCᵢ, minimised over ε ≥ 0 too. The solution reports the ε that it found.

    At most a fraction ν of the weight lies outside the tube and, if ε > 0, at least ν is support vectors.
    """

    nu: float = 0.5
    shift_invariant = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "nu", as_number(self.nu, "nu", above=0, at_most=1))

    def epsilon_in_primal(self) -> Expression:
        import cvxpy as cp

        return cp.Variable(name="epsilon", nonneg=True)

    def price_of_epsilon(self, cost: Vector) -> float:
        return self.nu * float(cost.sum())

    def primal(self, program: Program, cost: Vector, y: Vector) -> Program:
        return program.changed(objective={"width": self.price_of_epsilon(cost) * program.symbols["epsilon"]})

    def dual_box(self, cost: Vector, y: Vector) -> DualBox:
        return DualBox(-cost, cost, budget=self.nu * cost.sum())

    def value(self, residual: Vector, y: Vector) -> Vector:
        """ℓ of what is left of each residual once the tube's half-width is taken off it."""
        return np.abs(residual)

    def in_units_of(self, scale: float) -> tuple[Loss, float]:
        return self, 1 / scale


@dataclass(frozen=True)
class Hinge(Loss):
    """The soft-margin classifier (1–2): ℓ = max(0, 1 − y·f(x)) for y = ±1, which is max(0, y·r)."""

    def check_targets(self, y: Vector) -> None:
        if (np.abs(y) != 1).any():
            row = np.argmax(np.abs(y) != 1)
            raise ValueError(f"The hinge loss needs y to be −1 or +1, but row {row} is {y[row]:g}.")

    def primal(self, program: Program, cost: Vector, y: Vector) -> Program:
        import cvxpy as cp

        xi, f = cp.Variable(len(y), name="xi"), y - program.symbols["r"]
        return without_tube(program).changed(
            symbols={"xi_upper": cp.multiply(y > 0, xi), "xi_lower": cp.multiply(y < 0, xi)},
            objective={"loss": cost @ xi},  # (1)
            constraints={"margin": cp.multiply(y, f) >= 1 - xi, "slack": xi >= 0},  # (2)
        )

    def dual_box(self, cost: Vector, y: Vector) -> DualBox:
        return DualBox(np.minimum(0, cost * y), np.maximum(0, cost * y))

    def value(self, residual: Vector, y: Vector) -> Vector:
        return np.maximum(y * residual, 0)

    def in_units_of(self, scale: float) -> None:
        return None  # Labels have no units.
