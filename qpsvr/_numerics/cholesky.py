"""A Cholesky factorisation in blocks, which shares this package's threads and can be interrupted."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from .arrays import Matrix
from .blas import divide_rows, factor_block, subtract_products
from .costs import LARGEST_FACTOR_TASK, SMALLEST_FACTOR_TASK
from .threads import for_each, pieces

_BLOCK = 192


def cholesky_in_place(A: Matrix, done: int = 0, checkpoint: Callable[[], object] = lambda: None) -> bool:
    """Replace the lower triangle of A by L, where LLᵀ = A. False if A is not positive definite.

    The first ``done`` rows hold their part of L already, so a factor can grow at the cost of its new
    rows. ``checkpoint`` is called between blocks, and may raise.
    """
    if len(A) ** 3 - done**3 < 3 * SMALLEST_FACTOR_TASK:
        divide_rows(A[done:, :done], A[:done, :done])
        _eliminate(A, slice(0, done), slice(done, len(A)))
        return factor_block(A[done:, done:])
    blocks = _blocks(done, len(A))
    if done:
        solve_lower(A[:done, :done], A[done:, :done])
        for_each(partial(_eliminate, A, slice(0, done)), blocks[::-1])
    failures = [not factor_block(A[blocks[0], blocks[0]])]
    for number, pivots in enumerate(blocks[:-1], start=1):
        if any(failures):
            break
        checkpoint()
        first, *rest = blocks[number:]

        def divide(rows: slice, pivots: slice = pivots) -> None:
            divide_rows(A[rows, pivots], A[pivots, pivots])

        def update(rows: slice, pivots: slice = pivots, first: slice = first) -> None:
            _eliminate(A, pivots, rows)
            # The next diagonal block is factored while the other threads are still updating.
            if rows == first:
                failures.append(not factor_block(A[rows, rows]))

        for_each(divide, _blocks(pivots.stop, len(A), even=True))
        # The longest rows go first, so that the threads finish together.
        for_each(update, [*rest[:0:-1], first, *rest[:1]])
    return not any(failures)


def solve_lower(L: Matrix, B: Matrix) -> None:
    """Replace each row b of B by L⁻¹b. The rows are dealt out in turn, since the first may cost the most."""
    worth_sharing = len(B) >= 4 and len(B) * L.size > 2 * SMALLEST_FACTOR_TASK
    most_rows = min(_BLOCK, 1 + int(LARGEST_FACTOR_TASK / max(L.size, 1)))
    hands = len(pieces(len(B), most_rows, even=True)) if worth_sharing else 1
    for_each(lambda hand: divide_rows(B[hand::hands], L), range(hands))


def _eliminate(A: Matrix, pivots: slice, rows: slice) -> None:
    """Subtract the pivots' part from these rows, from the pivots' end to the diagonal."""
    subtract_products(A[rows, pivots.stop : rows.stop], A[rows, pivots], A[pivots.stop : rows.start, pivots])


def _blocks(start: int, stop: int, *, even: bool = False) -> list[slice]:
    return [slice(start + part.start, start + part.stop) for part in pieces(stop - start, _BLOCK, even=even)]
