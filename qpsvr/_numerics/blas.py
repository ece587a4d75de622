"""A few BLAS and LAPACK routines, in place on blocks of a larger array and with the GIL released.

SciPy's Python wrappers copy a block and hold the GIL, so its C entry points are called instead. The rows of
a block must be contiguous. Fortran reads such a block as its transpose, so each call looks mirrored.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from .arrays import Matrix, Vector
from .jit import compiled_for

_UPPER, _LEFT, _TRANSPOSED, _PLAIN = map(ord, "ULTN")
_PANEL = 96


def _routine(library: str, name: str) -> Callable[..., int]:
    """A function for compiled code, of one tuple. It returns the last argument, which is LAPACK's ``info``.

    Fortran takes everything by reference, and after each array the step between its rows or values.
    """
    symbol = f"qpsvr_{name}"  # By name and not by address, so that cached machine code stays valid.
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    binding.add_symbol(symbol, address)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def integer(value: Any) -> Any:
            return cgutils.alloca_once_value(builder, builder.trunc(value, ir.IntType(32)))

        pointers = []
        for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True):
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, value)
                step = builder.sdiv(builder.extract_value(array.strides, 0), array.itemsize)
                # NumPy may give an empty array, or a lone row, any stride.
                least = builder.extract_value(array.shape, 1) if kind.ndim == 2 else step.type(1)
                for floor in least, step.type(1):
                    step = builder.select(builder.icmp_signed(">", step, floor), step, floor)
                pointers += [array.data, integer(step)]
            elif isinstance(kind, types.Float):
                pointers.append(cgutils.alloca_once_value(builder, value))
            else:  # A letter is passed as the first byte of its code, on a little-endian machine.
                pointers.append(integer(value))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), pointers)
        return builder.load(pointers[-1])

    routine: Callable[..., int] = intrinsic(lambda _, arguments: (types.int32(arguments), generate))
    return partial(_call_from_python, address) if numba.config.DISABLE_JIT else routine


def _call_from_python(address: int, arguments: tuple[Any, ...]) -> int:
    """The same call, for when compilation is off."""
    pointers: list[Any] = []
    for value in arguments:
        if isinstance(value, np.ndarray):
            step = max(value.strides[0] // value.itemsize, *value.shape[1:], 1)
            pointers += [ctypes.c_void_p(value.ctypes.data), ctypes.pointer(ctypes.c_int(step))]
        else:
            pointers.append(
                ctypes.pointer((ctypes.c_double if isinstance(value, float) else ctypes.c_int)(value))
            )
    ctypes.CFUNCTYPE(None, *map(type, pointers))(address)(*pointers)
    return int(pointers[-1].contents.value)


_potrf = _routine("lapack", "dpotrf")
_trsv, _trsm, _gemm, _syrk = (_routine("blas", name) for name in ("dtrsv", "dtrsm", "dgemm", "dsyrk"))


@compiled_for("(f8[:, :],)")
def factor_block(A: Matrix) -> bool:
    """Replace the lower triangle of A by L, where LLᵀ = A. False if A is not positive definite."""
    return _potrf((_UPPER, len(A), A, 0)) == 0


@compiled_for("(f8[:, :], f8[::1], boolean)")
def solve_triangle(L: Matrix, b: Vector, transposed: bool) -> None:
    """b ← L⁻ᵀb if ``transposed``, else b ← L⁻¹b, for a lower triangular L."""
    _trsv((_UPPER, _PLAIN if transposed else _TRANSPOSED, _PLAIN, len(L), L, b))


@compiled_for("(f8[:, :], f8[:, :])")
def divide_rows(B: Matrix, L: Matrix) -> None:
    """B ← B L⁻ᵀ, for a lower triangular L.

    Most of the work goes to a matrix product, which is faster. Rows that begin with zeros join in only
    when their zeros end, so it is quickest to have those with the most zeros last.
    """
    begun = 0
    for start in range(0, len(L), _PANEL):
        stop = min(start + _PANEL, len(L))
        for row in range(begun, len(B)):
            for column in range(start, stop):
                if B[row, column] != 0:
                    begun = row + 1
                    break
        part = B[:, start:]
        _trsm((_LEFT, _UPPER, _TRANSPOSED, _PLAIN, stop - start, begun, 1.0, L[start:, start:], part))
        below, rest = L[stop:, start:], B[:, stop:]
        _gemm((_TRANSPOSED, _PLAIN, len(below), begun, stop - start, -1.0, below, part, 1.0, rest))


@compiled_for("(f8[:, :], f8[:, :], f8[:, :])")
def subtract_products(C: Matrix, A: Matrix, above: Matrix) -> None:
    """C ← C − A·[above; A]ᵀ, up to the diagonal of its last square."""
    _gemm((_TRANSPOSED, _PLAIN, len(above), len(C), A.shape[1], -1.0, above, A, 1.0, C))
    _syrk((_UPPER, _TRANSPOSED, len(C), A.shape[1], -1.0, A, 1.0, C[:, len(above) :]))
