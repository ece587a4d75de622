"""scikit-learn estimators, thin over ``Problem`` and the solvers."""

from .base import KernelMachine
from .classification import SVC
from .regression import SVR, NuSVR, QuantileSVR

__all__ = ["SVC", "SVR", "KernelMachine", "NuSVR", "QuantileSVR"]
