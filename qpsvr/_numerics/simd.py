"""Arithmetic on ``WIDTH`` floats at once, for compiled code. Every bit trick of the package is here.

LLVM does not vectorise a search for the largest value, nor a call of ``exp``, and those two are
nearly all of SMO. ``Lanes`` is LLVM's own portable vector, which becomes AVX or NEON registers. It
takes ``+ - * /`` and ``>``, and a plain number beside it counts for every lane.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from .arrays import Matrix
from .jit import inlined

#: Several registers wide, so that the steps of one long chain, as in ``exp2``, overlap.
WIDTH = 16

Lanes: TypeAlias = Any

_FLOATS = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, llvm_type: Any) -> None:
        super().__init__(name)
        self.llvm_type = llvm_type


_lanes = _VectorType("Lanes", _FLOATS)
_flags = _VectorType("LaneFlags", ir.VectorType(ir.IntType(1), WIDTH))
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm_type))


def padded(count: int) -> int:
    """``count`` rounded up to whole vectors."""
    return -(-count // WIDTH) * WIDTH


def padded_columns(matrix: Matrix) -> Matrix:
    """A copy whose last axis is filled with zeros up to whole vectors."""
    count = matrix.shape[-1]
    result = np.empty((*matrix.shape[:-1], padded(count)))
    result[..., :count] = matrix
    result[..., count:] = 0.0
    return result


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if isinstance(kind, _VectorType):
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """A code generator that spreads plain numbers over the lanes, then calls ``emit``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_lanes(context, builder, value, kind) for value, kind in pairs))

    return generate


def _define(operation: Any, result: Any, emit: Callable[..., Any]) -> None:
    type_callable(operation)(lambda context: lambda a, b: result if _lanes in (a, b) else None)
    for kinds in (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType):
        lower_builtin(operation, *kinds)(_lanewise(emit))


# "contract" lets a * b + c become one fused instruction, and permits no other rewriting.
for _operation in operator.add, operator.iadd:
    _define(_operation, _lanes, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.sub, _lanes, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define(operator.mul, _lanes, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(operator.truediv, _lanes, lambda builder, a, b: builder.fdiv(a, b))
_define(operator.gt, _flags, lambda builder, a, b: builder.fcmp_ordered(">", a, b))


def _intrinsic(plain: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """``plain`` does the same in NumPy, on arrays of ``WIDTH`` values. It runs when compilation is off."""
    return lambda definition: plain if numba.config.DISABLE_JIT else intrinsic(definition)


def _lanes_at(array: Any, index: Any) -> Any:
    *leading, start = index if array.ndim > 1 else (index,)
    return array[*leading, start : start + WIDTH]


@_intrinsic(lambda value: np.full(WIDTH, float(value)))
def spread(_: Any, value: Any) -> Any:
    """``value`` in every lane."""
    return _lanes(value), _lanewise(lambda builder, lanes: lanes)


@_intrinsic(np.where)
def where(_: Any, flags: Any, a: Any, b: Any) -> Any:
    return _lanes(flags, a, b), _lanewise(lambda builder, *operands: builder.select(*operands))


@_intrinsic(np.all)
def every(_: Any, flags: Any) -> Any:
    def all_set(builder: Any, bits: Any) -> Any:
        return builder.icmp_signed("==", builder.bitcast(bits, ir.IntType(WIDTH)), ir.IntType(WIDTH)(-1))

    return types.boolean(flags), _lanewise(all_set)


@_intrinsic(np.abs)
def absolute(_: Any, a: Any) -> Any:
    def clear_sign(builder: Any, lanes: Any) -> Any:
        return builder.bitcast(builder.and_(builder.bitcast(lanes, _BITS), _BITS(2**63 - 1)), _FLOATS)

    return _lanes(a), _lanewise(clear_sign)


@_intrinsic(operator.getitem)
def lane(_: Any, lanes: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return types.float64(lanes, types.intp), generate


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    view = context.make_array(kind)(context, builder, array)
    indices = cgutils.unpack_tuple(builder, index) if kind.ndim > 1 else [index]
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, kind, view, indices), _FLOATS.as_pointer()
    )


def _index_type(array: Any) -> Any:
    if array.layout != "C" or array.dtype != types.float64:
        raise TypeError(f"Lanes need a C-ordered float64 array, not {array}.")
    return types.UniTuple(types.intp, array.ndim) if array.ndim > 1 else types.intp


@_intrinsic(lambda array, index: _lanes_at(array, index).copy())
def load(_: Any, array: Any, index: Any) -> Any:
    """``WIDTH`` values from ``array[index]`` on. Bounds are not checked: see ``padded_columns``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=8)

    return _lanes(array, _index_type(array)), generate


@_intrinsic(lambda array, index, lanes: np.copyto(_lanes_at(array, index), lanes))
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=8)
        return context.get_dummy_value()

    return types.none(array, _index_type(array), lanes), generate


@_intrinsic(lambda value, shifted: np.ldexp(value, (shifted - _ROUNDER).astype(np.int32)))
def _add_to_exponent(_: Any, value: Any, shifted: Any) -> Any:
    """value·2ᵏ, where the low bits of ``shifted`` hold k: a float keeps its exponent from bit 52 up."""

    def emit(builder: Any, value: Any, shifted: Any) -> Any:
        exponent = builder.shl(builder.bitcast(shifted, _BITS), _BITS(52))
        return builder.bitcast(builder.add(builder.bitcast(value, _BITS), exponent), _FLOATS)

    return _lanes(value, shifted), _lanewise(emit)


# Floats near this one are whole numbers, so adding it rounds, and leaves the integer in the low bits.
_ROUNDER = 1.5 * 2.0**52
# (2ʳ − 1)/r interpolated at the 11 Chebyshev points of [−½, ½], lowest power first.
_EXP2 = (
    0.6931471805599453, 0.24022650695910097, 0.0555041086648216, 0.009618129107606888,
    0.0013333558146416936, 0.0001540353044173605, 1.525273382983612e-05, 1.321544258792169e-06,
    1.0178062445845774e-07, 7.072585949269223e-09, 4.4549605981865186e-10,
)  # fmt: skip
# About 1e-100. Products of smaller values become subnormal, which many processors are very slow at.
_SMALLEST_EXPONENT = -332.0


@inlined
def exp2(x: Lanes) -> Lanes:
    """2ˣ for x ≤ 0, to one unit in the last place, and 0 where that is below 1e-100."""
    shifted = x + _ROUNDER
    r = x - (shifted - _ROUNDER)
    c, r2 = _EXP2, r * r
    # Two chains that can overlap, where Horner's rule would wait on each step of one.
    even = ((((c[10] * r2 + c[8]) * r2 + c[6]) * r2 + c[4]) * r2 + c[2]) * r2 + c[0]
    odd = (((c[9] * r2 + c[7]) * r2 + c[5]) * r2 + c[3]) * r2 + c[1]
    power = (odd * r + even) * r + 1.0
    return where(x > _SMALLEST_EXPONENT, _add_to_exponent(power, shifted), 0.0)


@inlined
def keep_larger(best: Lanes, starts: Lanes, values: Lanes, start: int) -> tuple[Lanes, Lanes]:
    """One step of an argmax: each lane keeps its best value, and the start of the vector that held it."""
    larger = values > best
    return where(larger, values, best), where(larger, start, starts)


@inlined
def largest(best: Lanes, starts: Lanes) -> tuple[float, int]:
    """The end of an argmax: the best value of all lanes, and its index."""
    value, winner = lane(best, 0), 0
    for position in range(1, WIDTH):
        if lane(best, position) > value:
            value, winner = lane(best, position), position
    return value, int(lane(starts, winner)) + winner
