"""Kernels, and the ``KernelOperator`` through which everything else meets their matrix K."""

from .base import Kernel, Product, Sum
from .built_in import DISTANCE_POWER, RBF, Laplacian, Linear, Polynomial, Sigmoid
from .operator import KernelOperator
from .supplied import FromCallable, Precomputed, as_kernel, is_function

__all__ = [
    "DISTANCE_POWER",
    "RBF",
    "FromCallable",
    "Kernel",
    "KernelOperator",
    "Laplacian",
    "Linear",
    "Polynomial",
    "Precomputed",
    "Product",
    "Sigmoid",
    "Sum",
    "as_kernel",
    "is_function",
]
