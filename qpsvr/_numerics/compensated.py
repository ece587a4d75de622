"""Sums and products in twice the precision of float64, as pairs of a number and its rounding error."""

from __future__ import annotations

from typing import Any

import numpy as np

from .arrays import Index, Vector
from .jit import compiled, inlined

#: Multiplying by 2²⁷ + 1 splits a float64 into halves whose products are exact (Dekker, 1971).
_SPLITTER = 2.0**27 + 1


def exact_excess(B: Any, beta: Vector, low: Vector, c: Vector) -> Vector:
    """Bᵀ(β + low) − c for a CSR array B, with an error of about EPS² times its terms."""
    # New arrays of fixed types, since Numba would compile again for each other kind.
    sums = np.array([-c, np.zeros(len(c))])
    starts, columns = (np.asarray(each, dtype=np.intp) for each in (B.indptr, B.indices))
    _add_products(sums, starts, columns, np.asarray(B.data, dtype=np.float64), np.array([beta, low]))
    return np.asarray(sums[0] + sums[1])


def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """a + b, and what its rounding lost (Knuth)."""
    total = a + b
    taken = total - a
    return total, (a - (total - taken)) + (b - taken)


compiled_two_sum = inlined(two_sum)


@inlined
def _halves(a: float) -> tuple[float, float]:
    scaled = _SPLITTER * a
    high = scaled - (scaled - a)
    return high, a - high


@compiled
def _add_products(sums: Vector, starts: Index, columns: Index, entries: Vector, factors: Vector) -> None:
    for row in range(len(starts) - 1):
        a, a_low = factors[0, row], factors[1, row]
        a1, a2 = _halves(a)
        for at in range(starts[row], starts[row + 1]):
            k, b = columns[at], entries[at]
            (b1, b2), product = _halves(b), a * b
            lost = a2 * b2 - (((product - a1 * b1) - a2 * b1) - a1 * b2)
            sums[0, k], carry = compiled_two_sum(sums[0, k], product)
            sums[1, k] += carry + lost + a_low * b
