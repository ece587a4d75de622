"""Test a kernel that is not known to be semidefinite. If it is indefinite, the primal has no minimum.

With an intercept Σβ = 0, so K need only be semidefinite in those directions: −‖x − z‖ and the additive χ²
kernel are valid. So is a thin-plate spline beside a linear trend (``recentred``).

A matrix that was rounded, to float32 or to some decimals, is still slightly indefinite. That amount is
measured here, and the certificate allows for it. Every test is made on Kᵢⱼ / (sᵢsⱼ), where sᵢ is the size of
row i, so that one huge row cannot make the others' faults look like rounding.

A matrix that fits in memory is tested for symmetry, and by a Cholesky factorisation. Only that is a proof. Of
a larger one, four random samples of up to 2,000 rows are factored. A larger precomputed one is also tested by
symmetry and the 2 × 2 condition on every entry, by each row with its nearest others, and by Lanczos steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Matrix, Points, Vector, dense
from qpsvr._numerics.curvature import ShiftTest, least_curvatures, least_local_curvatures
from qpsvr._numerics.threads import for_each, pieces

from .base import Kernel
from .matrix import KernelMatrix
from .recentred import Recentred
from .stored import PlainMatrix, StoredMatrix
from .supplied import Precomputed
from .symmetry import ASYMMETRY, lower_tiles, row_sizes, spread_over

#: The bytes that the test may use, unless a solver has a budget of its own.
DEFAULT_MEMORY = 1500 * 2**20
#: This many rows are factored whatever the memory. A matrix that does not fit is factored in samples.
_FEWEST_ROWS, _SAMPLES, _SAMPLE_ROWS = 500, 4, 2000
#: What float64 leaves in an entry of K and of its factor.
_FLOAT64_ROUNDING = 16 * EPS
#: Where the diagonal does not bound the entries, as for −‖x − z‖, they may be this many times sᵢsⱼ.
_LARGEST_ENTRY = 32.0


@dataclass(frozen=True, eq=False)
class TestedKernel:
    """What is known of K on the rows that count."""

    #: K as it was stated.
    operator: KernelMatrix
    rows: Index
    #: P, if all that follows holds only for directions with Pᵀδ = 0. With an intercept it is a column of
    #: ones.
    trend: Matrix | None = None
    #: λ with K + diag λ semidefinite, or ``None`` if float64's own rounding explains all that was found.
    shift: Vector | None = None
    #: Whether K was too large to factor whole, and what the certificate should say of the test.
    is_sampled: bool = False
    notes: tuple[str, ...] = ()
    memory: float = DEFAULT_MEMORY

    @cached_property
    def typical_shift(self) -> float:
        """About the size of K's negative eigenvalues, or 0 if it has none."""
        return 0.0 if self.shift is None else float(np.median(self.shift[self.rows]))

    @cached_property
    def semidefinite(self) -> KernelMatrix:
        """An operator that states the same problem, and is semidefinite in every direction."""
        return (
            self.operator if self.trend is None else Recentred.operator(self.operator, self.rows, self.trend)
        )

    def as_stated(self, coef: Vector) -> tuple[Vector, Vector]:
        """``Recentred.as_stated``, for coefficients of the ``semidefinite`` operator."""
        kernel = self.semidefinite.kernel
        return kernel.as_stated(coef) if isinstance(kernel, Recentred) else (coef, np.zeros(len(coef)))

    @cached_property
    def plain(self) -> TestedKernel:
        """The same, with all of K from the kernel's plain formula."""
        K = self.operator
        if isinstance(K, PlainMatrix) or (isinstance(K, StoredMatrix) and not K.kernel.has_plain_tile):
            return self
        return replace(self, operator=PlainMatrix.of_all(K))

    def stored(self) -> TestedKernel:
        """The same, with all of K computed and kept, for a series of certificates."""
        K = self.operator
        return self if isinstance(K, StoredMatrix) else replace(self, operator=StoredMatrix.of_all(K))

    def remembering(self) -> TestedKernel:
        """The same for one solve, whose products with K build on each other."""
        return replace(self, operator=self.operator.remembering())


def is_definite_with(K: KernelMatrix, rows: Index, diagonal: Vector, normals: Matrix, memory: float) -> bool:
    """Whether K + diag is shown to be semidefinite on these rows, at right angles to the ``normals``.

    That takes a factorisation of all of it.
    """
    if len(rows) > _rows_that_fit(memory):
        return False
    sizes = np.where(K.sizes > 0, K.sizes, K.sizes.max())[rows]
    N = _scaled_block(K, rows, sizes)
    N[np.diag_indices_from(N)] += np.minimum(diagonal[rows] / sizes**2, 1)
    test = ShiftTest(N)
    if normals.size:
        test.balance(normals[rows] / sizes[:, None])
    return test.passes(_eigenvalue_error(_FLOAT64_ROUNDING, len(N)))


class _Finding(NamedTuple):
    """What one test found, in the units of the scaled matrix."""

    needs_trend: bool
    shift: float
    largest: float


def examine(
    kernel: Kernel,
    X: Points,
    diagonal: Vector,
    rows: Index,
    trend: Matrix | None,
    memory: float = DEFAULT_MEMORY,
) -> TestedKernel:
    """Raises ``ValueError`` unless K is semidefinite on these rows, up to rounding and beside the ``trend``.

    ``memory`` is in bytes.
    """
    operator, everything = KernelMatrix.of(kernel, X, diagonal), np.arange(len(diagonal))
    if kernel.known_semidefinite:
        return TestedKernel(operator, rows)
    stored = X if type(kernel) is Precomputed else None
    if stored is None and len(everything) <= _rows_that_fit(memory / 2):
        # The test needs every entry. Keeping them saves slow calls, and a function in float32
        # might never return quite the same values again.
        operator = StoredMatrix.of_all(operator)
        stored = operator.matrix
    sizes = row_sizes(operator.diagonal, operator.block(everything, spread_over(rows)), rows)

    def factor(sample: Index) -> _Finding:
        N = _scaled_block(operator, sample, sizes[sample])
        own = None if trend is None else trend[sample]
        found = _factor_test(N, sample, sizes[sample], own, kernel.coarsest_rounding)
        return found._replace(shift=found.shift * math.sqrt(len(rows) / len(sample)))

    notes, is_sampled = [], len(rows) > _rows_that_fit(memory)
    if is_sampled:
        random, size = np.random.default_rng(0), min(_rows_that_fit(memory), _SAMPLE_ROWS)
        findings = [factor(np.sort(random.choice(rows, size, replace=False))) for _ in range(_SAMPLES)]
        notes.append(f"K is taken as semidefinite from {_SAMPLES} samples of {size:,} rows")
        if stored is not None and (trend is None or _is_constant(trend)):
            findings.append(_whole_matrix_test(stored, rows, sizes, trend, kernel.coarsest_rounding))
            notes[0] += ", each row's neighbours and Lanczos steps"
    else:
        findings = [factor(rows)]
    found = _Finding(*map(max, zip(*findings, strict=True)))
    if found.needs_trend or found.shift:
        operator = replace(operator, entry_bounds=sizes * math.sqrt(found.largest))
    shift = found.shift * sizes**2 if found.shift else None
    tested = TestedKernel(
        operator, rows, trend if found.needs_trend else None, shift, is_sampled, memory=memory
    )
    if found.shift:
        notes.append(f"the gap allows for eigenvalues of K of about −{tested.typical_shift:.1g}")
    return replace(tested, notes=tuple(notes))


def _scaled_block(K: KernelMatrix, rows: Index, sizes: Vector) -> Matrix:
    N = K.block(rows, rows)
    N /= sizes
    N /= sizes[:, None]
    return N


def _factor_test(N: Matrix, rows: Index, sizes: Vector, trend: Matrix | None, rounding: float) -> _Finding:
    largest = float(np.maximum(N.max(), -N.min()))
    if not math.isfinite(largest):
        i, j = rows[np.argwhere(~np.isfinite(N))[0]]
        raise ValueError(f"The kernel is not finite for rows {i} and {j}.")
    _check_entries(lambda tile: N[tile], rows, N.diagonal(), sizes, trend, rounding)
    largest = min(max(largest, 1.0), _LARGEST_ENTRY)
    test, harmless = ShiftTest(N), _eigenvalue_error(_FLOAT64_ROUNDING * largest, len(N))
    if test.passes(harmless):
        return _Finding(False, 0.0, largest)
    if trend is not None:
        test.balance(trend / sizes[:, None])
        if test.passes(harmless):
            return _Finding(True, 0.0, largest)
    if not test.passes(most := _eigenvalue_error(rounding * largest, len(N))):
        raise _indefinite("its matrix on these points has a negative eigenvalue")
    return _Finding(trend is not None, test.least_shift(harmless, most), largest)


def _whole_matrix_test(
    K: Points, rows: Index, sizes: Vector, trend: Matrix | None, rounding: float
) -> _Finding:
    """``_factor_test`` for a stored matrix that is too large to factor. A trend must be a constant."""
    every_row, s, balanced = len(rows) == K.shape[0], sizes[rows], trend is not None
    diagonal = K.diagonal()[rows] / s**2

    def entries(tile: tuple[slice, slice]) -> Matrix:
        block = dense(K[tile] if every_row else K[rows[tile[0], None], rows[tile[1]]])
        return np.asarray(block / np.outer(s[tile[0]], s[tile[1]]))

    def times(vectors: Matrix) -> Matrix:
        padded, product = np.zeros((2, K.shape[0], vectors.shape[1]))
        padded[rows] = vectors / s[:, None]
        for_each(lambda band: np.copyto(product[band], K[band] @ padded), _bands(K.shape[0]))
        return np.asarray(product[rows] / s[:, None])

    def picked(i: Index, j: Index) -> Vector:
        return np.asarray(dense(K[rows[i], rows[j]]).ravel() / (s[i] * s[j]))

    _check_entries(entries, rows, diagonal, s, trend, rounding)
    bands = (entries((band, slice(None))) for band in _bands(len(rows)))
    local = least_local_curvatures(bands, picked, diagonal, 1 / s)
    # Rounding on a few rows explains far less than on many.
    if -local[int(balanced)] > _eigenvalue_error(rounding, 64):
        raise _indefinite("its matrix on a row and the nearest others has a negative eigenvalue")
    anywhere, where_balanced = -np.minimum(local, least_curvatures(times, 1 / s))
    # The steps themselves err in proportion to the largest eigenvalue.
    harmless, found = _FLOAT64_ROUNDING * _LARGEST_ENTRY * len(rows), where_balanced if balanced else anywhere
    if found > _eigenvalue_error(rounding, len(rows)):
        raise _indefinite("its matrix on these points has a negative eigenvalue")
    return _Finding(balanced and anywhere > harmless, found * (found > harmless), 1.0)


def _check_entries(
    entries: Callable[[tuple[slice, slice]], Matrix],
    rows: Index,
    diagonal: Vector,
    sizes: Vector,
    trend: Matrix | None,
    rounding: float,
) -> None:
    """Raise ``ValueError`` at a pair of rows on which the scaled matrix is not symmetric or semidefinite."""
    roots, is_constant = np.sqrt(np.maximum(diagonal, 0)), trend is not None and _is_constant(trend)

    def pair(tile: tuple[slice, slice], faults: Matrix) -> tuple[int, int]:
        i, j = np.unravel_index(faults.argmax(), faults.shape)
        return rows[tile[0]][i], rows[tile[1]][j]

    def check(tile: tuple[slice, slice]) -> None:
        block, (down, across) = entries(tile), tile
        if (asymmetry := np.abs(block - entries((across, down)).T)).max() > ASYMMETRY:
            i, j = pair(tile, asymmetry)
            raise ValueError(
                f"The kernel is not symmetric, and so not positive semidefinite: K[{i}, {j}] ≠ K[{j}, {i}]. "
                "If rounding is the cause, compute K in float64."
            )
        # 2Kᵢⱼ ≤ Kᵢᵢ + Kⱼⱼ is the test for δ = eᵢ − eⱼ, and |Kᵢⱼ|² ≤ KᵢᵢKⱼⱼ that for any mix of the two.
        if trend is None:
            excess = np.abs(block) - roots[down, None] * roots[across]
        elif is_constant:
            ratio = sizes[down, None] / sizes[across]
            excess = block - (diagonal[down, None] * ratio + diagonal[across] / ratio) / 2
        else:
            return  # Beside a larger trend, no pair of rows shows anything.
        if excess.max() > 4 * rounding:
            i, j = pair(tile, excess)
            raise _indefinite(f"K[{i}, {j}] is too large beside K[{i}, {i}] and K[{j}, {j}]")

    for_each(check, lower_tiles(len(rows)))


def _is_constant(trend: Matrix) -> bool:
    return bool(np.ptp(trend) == 0)


def _eigenvalue_error(error: float, rows: int) -> float:
    """Entries that each err by this much, independently, move an eigenvalue by about 2√n times as much."""
    return 2 * error * math.sqrt(rows)


def _rows_that_fit(memory: float) -> int:
    """The matrix takes 8 bytes for each entry, and its factor 4."""
    return max(math.isqrt(int(memory / 12)), _FEWEST_ROWS)


def _bands(size: int) -> list[slice]:
    return pieces(size, max(1, 2**18 // size))


def _indefinite(finding: str) -> ValueError:
    return ValueError(
        f"The kernel is indefinite, and not positive semidefinite even allowing for rounding: {finding}. The "
        "primal then has no minimum, and no answer can be certified. Use a kernel such as RBF, compute K in "
        "float64, or clip the negative eigenvalues of a precomputed matrix. A kernel that needs a trend, as "
        "a thin-plate spline does, needs one with no penalty or constraint."
    )
