"""Losses ℓ of the residual r = y − f(x), in min ½‖w‖² + ΣCᵢℓ(rᵢ), where Cᵢ is C times the row's weight.

Each states its primal and its dual separately. Neither is derived from the other, so that solving both
is a check. CVXPY is imported only by the methods that build its expressions.
"""

from .base import Loss
from .built_in import EpsilonInsensitive, HardTube, Hinge, Huber, NuTube, Pinball, SquaredEpsilonInsensitive

__all__ = [
    "EpsilonInsensitive",
    "HardTube",
    "Hinge",
    "Huber",
    "Loss",
    "NuTube",
    "Pinball",
    "SquaredEpsilonInsensitive",
]
