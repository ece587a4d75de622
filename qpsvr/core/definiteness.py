"""Test a kernel that theory does not vouch for. If it is indefinite, the primal has no minimum.

With an intercept Σβ = 0, so K need only be semidefinite in those directions. A matrix that was rounded, to
float32 or to some decimals, is slightly indefinite even so. That much is measured here, and the certificate
pays for it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .arrays import EPS, Index, Matrix, Points, Vector, dense, is_sparse
from .curvature import ShiftTest, least_curvatures
from .kernels import Kernel, Precomputed
from .operator import KernelOperator, Recentred
from .threads import for_each, pieces

#: The most rows that are factored at once, and the fewest, whatever the memory.
FULL_TEST_ROWS, _FEWEST_ROWS = 4000, 500
#: A larger matrix is factored in this many samples.
_SAMPLES, _SAMPLE_ROWS = 4, 2000
#: The bytes that the test may use, unless a solver has a budget of its own.
DEFAULT_MEMORY = 1000 * 2**20
#: What computing Kᵢⱼ and Kⱼᵢ in float32 can leave between them, as a share of the largest entry.
_ASYMMETRY = 1e-5
#: What float64 leaves in an entry of K and of its factor, as a share of the largest entry.
_FLOAT64_ROUNDING = 16 * EPS
_TILE = 256


@dataclass(frozen=True, eq=False)
class TestedKernel:
    """What is known of K on the rows that count."""

    #: K as it was stated.
    operator: KernelOperator
    rows: Index
    #: Whether only directions with Σδ = 0 are known to have the ``curvature``.
    needs_balance: bool = False
    #: λ ≥ 0 with δᵀKδ ≥ −λ‖δ‖². It is 0 if float64's own rounding explains all that was found.
    curvature: float = 0.0
    #: Whether K was too large to factor whole, and what the certificate should say of the test.
    is_sampled: bool = False
    notes: tuple[str, ...] = ()
    memory: float = DEFAULT_MEMORY

    @cached_property
    def semidefinite(self) -> KernelOperator:
        """An operator that states the same problem, and is semidefinite in every direction."""
        return Recentred.operator(self.operator, self.rows) if self.needs_balance else self.operator

    def is_definite_with(self, diagonal: Vector) -> bool:
        """Whether K + diag is shown to be semidefinite, which takes a factorisation of the whole matrix."""
        if 8 * len(self.rows) ** 2 > max(self.memory, 8 * _FEWEST_ROWS**2):
            return False
        K = np.empty((len(self.rows),) * 2)
        self.operator.fill_square(K, self.rows, mirror=True)
        largest = _largest(K)
        K[np.diag_indices_from(K)] += np.minimum(diagonal[self.rows], largest)
        test = ShiftTest(K)
        if self.needs_balance:
            test.balance()
        return test.passes(_curvature_of(_FLOAT64_ROUNDING * largest, len(K)))


def examine(
    kernel: Kernel, X: Points, diagonal: Vector, rows: Index, balanced: bool, memory: float = DEFAULT_MEMORY
) -> TestedKernel:
    """Raises ``ValueError`` unless K is semidefinite on these rows but for rounding. ``memory`` is bytes."""
    operator = KernelOperator.of(kernel, X, diagonal)
    if kernel.known_semidefinite:
        return TestedKernel(operator, rows)
    most_rows = min(max(math.isqrt(int(memory / 16)), _FEWEST_ROWS), FULL_TEST_ROWS)
    stored = X if type(kernel) is Precomputed else None
    if stored is None and len(diagonal) <= most_rows:
        # The test needs every entry. Keeping them spares a slow function, and one that works in float32
        # might never return quite the same values again.
        stored = operator.block(*[np.arange(len(diagonal))] * 2)
        symmetrise(stored)
        operator = KernelOperator.of(Precomputed(), stored, stored.diagonal())

    findings = [
        _factor_test(operator.block(sample, sample), sample, balanced, kernel.coarsest_rounding, len(rows))
        for sample in _samples(rows, most_rows)
    ]
    notes = []
    if len(rows) > most_rows:
        steps = ""
        if stored is not None:
            findings.append(_whole_matrix_test(stored, rows, balanced, kernel.coarsest_rounding))
            steps = " and from Lanczos steps on all of it"
        size = min(most_rows, _SAMPLE_ROWS)
        notes.append(f"K is taken as semidefinite from {_SAMPLES} samples of {size:,} rows{steps}")
    needs_balance, curvature, largest = map(max, zip(*findings, strict=True))
    if curvature:
        notes.append(f"the gap allows for eigenvalues of K down to −{curvature:.1g}, left by rounding")
    if needs_balance:
        operator = replace(operator, largest=largest)
    return TestedKernel(
        operator, rows, bool(needs_balance), curvature, len(rows) > most_rows, tuple(notes), memory
    )


def symmetrise(K: Points) -> None:
    """Replace Kᵢⱼ and Kⱼᵢ by their mean, in place, wherever rounding explains their difference."""
    if is_sparse(K) or K.shape[0] != K.shape[1]:
        return
    allowed = _ASYMMETRY * _largest(K)

    def mend(tile: tuple[slice, slice]) -> None:
        below, above = K[tile], K.T[tile]
        if not np.array_equal(below, above):
            with np.errstate(over="ignore", invalid="ignore"):
                near, mean = np.abs(below - above) <= allowed, below / 2 + above / 2
            for side in below, above:
                np.copyto(side, mean, where=near)

    for_each(mend, _lower_tiles(len(K)))


def _samples(rows: Index, most_rows: int) -> Iterator[Index]:
    if len(rows) <= most_rows:
        yield rows
        return
    random = np.random.default_rng(0)
    for _ in range(_SAMPLES):
        yield np.sort(random.choice(rows, min(most_rows, _SAMPLE_ROWS), replace=False))


def _factor_test(
    K: Matrix, rows: Index, balanced: bool, rounding: float, total: int
) -> tuple[bool, float, float]:
    """For the block of K on some of ``total`` rows: whether it needs balance, λ, and the largest entry."""
    largest = _largest(K)
    if not math.isfinite(largest):
        i, j = rows[np.argwhere(~np.isfinite(K))[0]]
        raise ValueError(f"The kernel is not finite for rows {i} and {j}.")
    if largest == 0:
        return False, 0.0, 0.0
    K /= largest
    _check_entries(lambda tile: K[tile], rows, K.diagonal(), 1.0, balanced, rounding)
    test, harmless = ShiftTest(K), _curvature_of(_FLOAT64_ROUNDING, len(K))
    if test.passes(harmless):
        return False, 0.0, largest
    if balanced:
        test.balance()
        if test.passes(harmless):
            return True, 0.0, largest
    if not test.passes(most := _curvature_of(rounding, len(K))):
        raise _indefinite("its matrix on these points has a negative eigenvalue")
    return balanced, largest * test.least_shift(harmless, most) * math.sqrt(total / len(K)), largest


def _whole_matrix_test(K: Points, rows: Index, balanced: bool, rounding: float) -> tuple[bool, float, float]:
    """``_factor_test`` for a stored matrix that is too large to factor."""
    every_row = len(rows) == K.shape[0]

    def entries(tile: tuple[slice, slice]) -> Matrix:
        return dense(K[tile] if every_row else K[rows[tile[0], None], rows[tile[1]]])

    bands = pieces(K.shape[0], max(1, 2**18 // K.shape[0]))
    largest = _largest(K) if every_row else max(_largest(entries(tile)) for tile in _lower_tiles(len(rows)))
    _check_entries(entries, rows, K.diagonal()[rows].astype(np.float64), largest, balanced, rounding)

    def times(vectors: Matrix) -> Matrix:
        padded, product = np.zeros((2, K.shape[0], vectors.shape[1]))
        padded[rows] = vectors
        for_each(lambda band: np.copyto(product[band], K[band] @ padded), bands)
        return np.asarray(product[rows])

    anywhere, where_balanced = -least_curvatures(times, len(rows))
    # The steps themselves err in proportion to the largest eigenvalue.
    harmless = _FLOAT64_ROUNDING * largest * len(rows)
    found = where_balanced if balanced else anywhere
    if found > _curvature_of(rounding * largest, len(rows)):
        raise _indefinite("its matrix on these points has a negative eigenvalue")
    return balanced and anywhere > harmless, 2 * found * (found > harmless), largest


def _check_entries(
    entries: Callable[[tuple[slice, slice]], Matrix],
    rows: Index,
    diagonal: Vector,
    largest: float,
    balanced: bool,
    rounding: float,
) -> None:
    """Raise ``ValueError`` at a pair of rows on which K is not symmetric, or not semidefinite."""
    slack = 4 * rounding * largest
    roots = np.sqrt(np.maximum(diagonal, 0))

    def pair(tile: tuple[slice, slice], faults: Matrix) -> tuple[int, int]:
        i, j = np.unravel_index(faults.argmax(), faults.shape)
        return rows[tile[0]][i], rows[tile[1]][j]

    def check(tile: tuple[slice, slice]) -> None:
        block, (down, across) = entries(tile), tile
        if (asymmetry := np.abs(block - entries((across, down)).T)).max() > _ASYMMETRY * largest:
            i, j = pair(tile, asymmetry)
            raise ValueError(
                f"The kernel is not symmetric, and so not positive semidefinite: K[{i}, {j}] ≠ K[{j}, {i}]. "
                "If rounding is the cause, compute K in float64."
            )
        # 2Kᵢⱼ ≤ Kᵢᵢ + Kⱼⱼ is the test for δ = eᵢ − eⱼ, and |Kᵢⱼ|² ≤ KᵢᵢKⱼⱼ that for any mix of the two.
        if balanced:
            excess = block - (diagonal[down, None] + diagonal[across]) / 2
        else:
            excess = np.abs(block) - roots[down, None] * roots[across]
        if excess.max() > slack:
            i, j = pair(tile, excess)
            raise _indefinite(f"K[{i}, {j}] is too large beside K[{i}, {i}] and K[{j}, {j}]")

    for_each(check, _lower_tiles(len(rows)))


def _curvature_of(error: float, rows: int) -> float:
    """Entries that each err by this much, independently, move an eigenvalue by about 2√n times as much."""
    return 2 * error * math.sqrt(rows)


def _largest(K: Points) -> float:
    return float(np.maximum(K.max(), -K.min()))


def _lower_tiles(size: int) -> list[tuple[slice, slice]]:
    edges = pieces(size, _TILE)
    return [(down, across) for place, down in enumerate(edges) for across in edges[: place + 1]]


def _indefinite(finding: str) -> ValueError:
    return ValueError(
        f"The kernel is indefinite, and not positive semidefinite even allowing for rounding: {finding}. The "
        "primal then has no minimum, and no answer can be certified. Use a kernel such as RBF, compute K in "
        "float64, or clip the negative eigenvalues of a precomputed matrix."
    )
