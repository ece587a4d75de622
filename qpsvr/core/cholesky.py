"""A Cholesky factorisation in blocks, which shares this package's threads and can be interrupted."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from .arrays import Matrix
from .blas import divide_rows, factor_block, subtract_product, subtract_square
from .threads import for_each, pieces

_BLOCK = 256


def cholesky_in_place(A: Matrix, done: int = 0, checkpoint: Callable[[], object] = lambda: None) -> bool:
    """Replace the lower triangle of A by L, where LLᵀ = A. False if A is not positive definite.

    The first ``done`` rows hold their part of L already, so a factor can grow at the cost of its new
    rows. ``checkpoint`` is called between blocks, and may raise.
    """
    if done:
        solve_lower(A[:done, :done], A[done:, :done])
        for_each(partial(_eliminate, A, slice(0, done), done), _blocks(done, len(A))[::-1])
    blocks = _blocks(done, len(A))
    if blocks and not factor_block(A[blocks[0], blocks[0]]):
        return False
    failures: list[slice] = []
    for number, pivots in enumerate(blocks[:-1], start=1):
        checkpoint()
        first, *rest = blocks[number:]

        def divide(rows: slice, pivots: slice = pivots) -> None:
            divide_rows(A[rows, pivots], A[pivots, pivots])

        def update(rows: slice, pivots: slice = pivots, first: slice = first) -> None:
            _eliminate(A, pivots, pivots.stop, rows)
            # The next diagonal block is factored while the other threads are still updating.
            if rows == first and not factor_block(A[rows, rows]):
                failures.append(rows)

        for_each(divide, _blocks(pivots.stop, len(A), at_least=2))
        for_each(update, [first, *rest[::-1]])
        if failures:
            return False
    return True


def solve_lower(L: Matrix, B: Matrix) -> None:
    """Replace each row b of B by L⁻¹b. Leading zeros that neighbouring rows share cost nothing."""

    def solve(rows: slice) -> None:
        start = int(B[rows].any(axis=0).argmax())
        for block in _blocks(start, len(L)):
            done = slice(start, block.start)
            subtract_product(B[rows, block], B[rows, done], L[block, done])
            divide_rows(B[rows, block], L[block, block])

    worth_sharing = len(B) >= 8 and len(B) * L.size > 8e6
    groups = 2 * -(-len(B) // _BLOCK) if worth_sharing else 1
    for_each(solve, pieces(len(B), -(-len(B) // groups)))


def _eliminate(A: Matrix, pivots: slice, start: int, rows: slice) -> None:
    """Subtract the pivots' part from these rows, from column ``start`` to the diagonal."""
    left = slice(start, rows.start)
    subtract_product(A[rows, left], A[rows, pivots], A[left, pivots])
    subtract_square(A[rows, rows], A[rows, pivots])


def _blocks(start: int, stop: int, at_least: int = 1) -> list[slice]:
    size = min(_BLOCK, -(-(stop - start) // at_least))
    return [slice(start + piece.start, start + piece.stop) for piece in pieces(stop - start, size)]
