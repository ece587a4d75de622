"""Kernels, and the ``KernelMatrix`` through which everything else reads their matrix K.

The compiled RBF and Laplacian tiles set values below 1e-100, or 1e-15 in float32, to 0. Sparse data costs
memory for its stored entries, not for its columns.
"""

from .base import Kernel, Product, Sum
from .built_in import DISTANCE_POWER, RBF, Laplacian, Linear, Polynomial, Sigmoid
from .matrix import KernelMatrix
from .supplied import FromCallable, Precomputed, as_kernel, is_function

__all__ = [
    "DISTANCE_POWER",
    "RBF",
    "FromCallable",
    "Kernel",
    "KernelMatrix",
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
