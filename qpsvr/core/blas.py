"""A few BLAS and LAPACK routines, in place on blocks of a larger array and with the GIL released.

SciPy's Python wrappers copy a block and hold the GIL, so its C entry points are called instead. Fortran
reads a C-ordered array as its transpose, which is why each call looks mirrored.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from numba.extending import get_cython_function_address

from .arrays import Matrix, Vector


@cache
def _routine(name: str, arguments: int) -> Any:
    module = "scipy.linalg.cython_lapack" if name == "dpotrf" else "scipy.linalg.cython_blas"
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(get_cython_function_address(module, name))


def _call(name: str, *arguments: Any) -> None:
    """Pass everything by reference, each contiguous vector with its step, and each matrix with its row pitch."""
    pointers: list[Any] = []
    for argument in arguments:
        if isinstance(argument, bytes):
            pointers.append(argument)
        elif isinstance(argument, int):
            pointers.append(ctypes.byref(ctypes.c_int(argument)))
        elif isinstance(argument, float):
            pointers.append(ctypes.byref(ctypes.c_double(argument)))
        elif isinstance(argument, ctypes.c_int):
            pointers.append(ctypes.byref(argument))
        elif argument.ndim == 1:
            pointers += [argument.ctypes.data, ctypes.byref(ctypes.c_int(1))]
        else:
            assert argument.strides[1] == 8 or argument.shape[1] <= 1, "rows must be contiguous"
            stride = max(argument.strides[0] // 8, argument.shape[1], 1)
            pointers += [argument.ctypes.data, ctypes.byref(ctypes.c_int(stride))]
    _routine(name, len(pointers))(*pointers)


def factor_block(A: Matrix) -> bool:
    """Replace the lower triangle of A by L, where LLᵀ = A. False if A is not positive definite."""
    failure = ctypes.c_int()
    _call("dpotrf", b"U", len(A), A, failure)
    return failure.value == 0


def solve_triangle(L: Matrix, b: Vector, *, transposed: bool) -> Vector:
    """L⁻ᵀb if ``transposed``, else L⁻¹b, for a lower triangular L."""
    x = b.copy()
    _call("dtrsv", b"U", b"N" if transposed else b"T", b"N", len(L), L, x)
    return x


def divide_rows(B: Matrix, L: Matrix) -> None:
    """B ← B L⁻ᵀ, for a lower triangular L."""
    _call("dtrsm", b"L", b"U", b"T", b"N", len(L), len(B), 1.0, L, B)


def subtract_product(C: Matrix, A: Matrix, B: Matrix) -> None:
    """C ← C − A Bᵀ."""
    _call("dgemm", b"T", b"N", C.shape[1], len(C), A.shape[1], -1.0, B, A, 1.0, C)


def subtract_square(C: Matrix, A: Matrix) -> None:
    """C ← C − A Aᵀ, on the lower triangle."""
    _call("dsyrk", b"U", b"T", len(C), A.shape[1], -1.0, A, 1.0, C)
