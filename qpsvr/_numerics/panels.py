"""Compiled loops on matrices that are held as *panels*, for ``cholesky``.

A panel is ``WIDTH`` rows, transposed: its line k holds their entries in column k. That is the form in which
``multiply`` takes both operands, so nothing is ever copied. A triangle L is an array of lines, in which each
panel ends at the diagonal. Any other matrix V has the shape (panels, columns, ``WIDTH``), and ``starts``
gives the column before which each of its panels is all 0.
"""

from __future__ import annotations

import math

import numpy as np

from .arrays import Floats, Index, Matrix, Vector
from .jit import compiled, inlined
from .simd import (
    HEIGHT,
    WIDTH,
    absolute,
    aligned,
    is_float32,
    load,
    multiply,
    negligible_exponent,
    positions,
    spread,
    store,
    total,
    where,
)
from .wavefront import alone, finish_and_take, first_step, take, wait_for

#: The lines of a panel that are used at once, which stay in the fastest cache.
_LINES = 128
#: The lines that are read in a row from each panel, where memory would be slow to deliver fewer.
_STRETCH = 512


@inlined
def first_line(panel: int) -> int:
    """Of a triangle."""
    return WIDTH * panel * (panel + 1) // 2


@compiled
def write(L: Floats, start: int, columns: Floats, shift: Vector, progress: Index) -> None:
    """Take the rows of a symmetric matrix from ``start`` on, given as columns, and add to their diagonal.

    Each step of this ``wavefront`` is a panel, and needs no other.
    """
    size, row = len(columns), start + WIDTH * take(progress)
    while row < size:
        first = first_line(row // WIDTH)
        if row + WIDTH <= size:
            for k in range(row + WIDTH):
                store(L, (first + k, 0), load(columns, (k, row - start)))
        else:
            for k in range(size):
                for lane in range(size - row):
                    L[first + k, lane] = columns[k, row - start + lane]
            _pad(L, first, size)
        for k in range(row, min(row + WIDTH, size)):
            L[first + k, k - row] += shift[k - start]
        row = start + WIDTH * take(progress)


@inlined
def _pad(L: Floats, first: int, size: int) -> None:
    """Fill the last panel with rows of the identity."""
    used = size % WIDTH
    for k in range(size):
        store(L, (first + k, 0), where(used > positions(L), load(L, (first + k, 0)), 0.0))
    for lane in range(used, WIDTH):
        store(L, (first + size - used + lane, 0), 0.0)
        L[first + size - used + lane, lane] = 1.0


@compiled
def write_products(
    L: Floats, V: Floats, starts: Index, first: int, size: int, stop: int, progress: Index
) -> None:
    """``write`` for VVᵀ from the panel ``first`` on. V has ``size`` rows, and zeros after them.

    Each step before ``stop`` is a panel's width of columns.
    """
    block, count, above = aligned(HEIGHT, WIDTH, V.dtype), (size + WIDTH - 1) // WIDTH, take(progress)
    while above < stop:
        for own in range(max(first, above), count):
            left, right, line = V[above].T, V[own], first_line(own) + above * WIDTH
            for k in range(line, line + WIDTH):
                store(L, (k, 0), 0.0)
            for k in range(max(starts[above], starts[own]), len(right), _LINES):
                for i in range(0, WIDTH, HEIGHT):
                    multiply(block, 0, left, i, k, right, k, min(_LINES, len(right) - k))
                    _add(L, line + i, 1.0, block)
        for row in range(size, (above + 1) * WIDTH):
            L[first_line(above) + row, row % WIDTH] = 1.0
        above = take(progress)


@compiled
def write_weighted_square(L: Matrix, A: Matrix, more: Matrix, weights: Vector) -> None:
    """The triangle of Mᵀ diag(weights) M, where M is the columns of A and then those of ``more``."""
    columns, size = A.shape[1], A.shape[1] + more.shape[1]
    count, whole = (size + WIDTH - 1) // WIDTH, columns - columns % WIDTH
    V, block = aligned(count * _LINES, WIDTH, np.float64), aligned(HEIGHT, WIDTH, np.float64)
    L.fill(0)
    V.fill(0)
    for start in range(0, len(A), _LINES):
        depth = min(_LINES, len(A) - start)
        for k in range(depth):
            row, root = start + k, math.sqrt(weights[start + k])
            for j in range(0, whole, WIDTH):
                store(V, (j // WIDTH * _LINES + k, 0), root * load(A, (row, j)))
            for j in range(whole, columns):
                V[np.uintp(whole // WIDTH * _LINES + k), np.uintp(j - whole)] = root * A[row, np.uintp(j)]
            for j in range(columns, size):
                V[j // WIDTH * _LINES + k, j % WIDTH] = root * more[row, j - columns]
        for own in range(count):
            for j in range(0, min((own + 1) * WIDTH, size), HEIGHT):
                multiply(block, 0, V.T, j % WIDTH, j // WIDTH * _LINES, V, own * _LINES, depth)
                _add(L, first_line(own) + j, 1.0, block)


@compiled
def eliminate(
    L: Floats, X: Floats, starts: Index, own: int, after: int, length: int, stop: int, progress: Index
) -> bool:
    """xⱼ ← (xⱼ − Σₖ Lⱼₖxₖ) / Lⱼⱼ with k < j, as a ``wavefront`` over the panels of L before ``stop``.

    The x are the rows of the panels ``own`` to ``after`` of X, each of which has ``length`` lines. A row of L
    is itself such a solution, with a square root at its end. So with a length of 0, X is L and this factors
    those panels. Returns whether every pivot was positive.
    """
    block, rows_of_L = aligned(HEIGHT, WIDTH, L.dtype), L.T
    is_factor, is_definite = length == 0, True
    panel = take(progress)
    while panel < stop:
        at, column = first_line(panel), panel * WIDTH
        unfinished = range(max(own, panel) if is_factor else own, after)
        for k in range(0, column, _LINES):
            wait_for(progress, min(k + _LINES, column) // WIDTH - 1)
            for x in unfinished:
                line, start = (first_line(x), 0) if is_factor else (x * length, starts[x])
                begin, end = max(k, start), min(k + _LINES, column)
                if begin >= end:
                    continue
                for i in range(0, WIDTH, HEIGHT):
                    multiply(block, 0, rows_of_L, i, at + begin, X, line + begin, end - begin)
                    _add(X, line + column + i, -1.0, block)
        for x in unfinished:
            line, start = (first_line(x) + column, 0) if is_factor else (x * length + column, starts[x])
            if start >= column + WIDTH:
                continue
            for i in range(0, WIDTH, HEIGHT):
                multiply(block, 0, rows_of_L, i, at + column, X, line, i)
                for j in range(i, i + HEIGHT):
                    value = load(X, (line + j, 0)) - load(block, (j - i, 0))
                    for k in range(i, j):
                        value -= L[at + column + k, j] * load(X, (line + k, 0))
                    pivot = L[at + column + j, j]
                    if is_factor and x == panel:  # It goes on after a bad pivot, since others may be waiting.
                        store(X, (line + j, 0), value)
                        is_definite = is_definite and 0 < X[line + j, j] < np.inf
                        pivot, value = math.sqrt(abs(X[line + j, j])), where(j > positions(X), 0.0, value)
                    value = value * (1 / pivot)
                    if is_float32(X):  # Its entries often fade with distance, and would soon be subnormal.
                        value = where(2.0 ** negligible_exponent(X) > absolute(value), 0.0, value)
                    store(X, (line + j, 0), value)
        panel = finish_and_take(progress)
    return is_definite


@inlined
def _add(X: Floats, line: int, sign: float, block: Floats) -> None:
    for row in range(HEIGHT):
        store(X, (line + row, 0), load(X, (line + row, 0)) + sign * load(block, (row, 0)))


@compiled
def solve(L: Floats, x: Vector, progress: Index) -> None:
    """x ← L⁻¹x as a ``wavefront``, in float64 whatever the precision of L.

    x is padded to whole vectors, and is 0 before the panel of the first step.
    """
    panel = take(progress)
    while panel < len(x) // WIDTH:
        at, column = first_line(panel), panel * WIDTH
        rests = load(x, column)
        for above in range(first_step(progress), panel):
            wait_for(progress, above)
            for k in range(above * WIDTH, (above + 1) * WIDTH):
                rests -= spread(x[np.uintp(k)], x) * load(L, (at + k, 0))
        for j in range(WIDTH):
            value = total(where(absolute(positions(x) - j) < 0.5, rests, 0.0))
            x[column + j] = value = value * (1 / np.float64(L[at + column + j, j]))
            rests -= spread(value, x) * load(L, (at + column + j, 0))
        panel = finish_and_take(progress)


@compiled
def solve_transposed(L: Floats, x: Vector, progress: Index) -> None:
    """``solve`` for x ← L⁻ᵀx. Each step takes ``_STRETCH`` entries of x, from the last on."""
    end = len(x) - _STRETCH * take(progress)
    while end > 0:
        begin = max(end - _STRETCH, 0)
        for column in range(len(x) - WIDTH, begin - 1, -WIDTH):
            at = first_line(column // WIDTH)
            if column >= end:
                wait_for(progress, (len(x) - WIDTH - column) // _STRETCH)
                known = load(x, column)
            else:
                known = spread(0.0, x)
                for j in range(WIDTH - 1, -1, -1):
                    rest = x[column + j] - total(known * load(L, (at + column + j, 0)))
                    x[column + j] = rest = rest * (1 / np.float64(L[at + column + j, j]))
                    known = where(absolute(positions(x) - j) < 0.5, rest, known)
            for k in range(begin, min(end, column)):
                x[np.uintp(k)] -= total(known * load(L, (at + k, 0)))
        end = len(x) - _STRETCH * finish_and_take(progress)


@compiled
def set_unit_rows(V: Floats, starts: Index, first: int, columns: Index) -> None:
    """Clear the panels that these rows need, and put a 1 in these sorted columns from row ``first`` on."""
    for panel in range(first // WIDTH, (first + len(columns) + WIDTH - 1) // WIDTH):
        V[panel].fill(0)
    for row in range(first + len(columns) - 1, first - 1, -1):
        V[row // WIDTH, columns[row - first], row % WIDTH] = 1.0
        starts[row // WIDTH] = columns[row - first]


@compiled
def times(V: Floats, starts: Index, u: Vector, first: int, product: Vector) -> None:
    """Write Vu into a padded vector, at least from row ``first`` on."""
    for panel in range(first // WIDTH, len(product) // WIDTH):
        lanes = spread(0.0, u)
        for k in range(starts[panel], len(u)):
            lanes += spread(u[np.uintp(k)], u) * load(V, (panel, k, 0))
        store(product, panel * WIDTH, lanes)


@compiled
def move_nearest(V: Floats, starts: Index, R: Floats, u: Vector, shortfalls: Vector) -> None:
    """Move u by the least that adds the padded ``shortfalls`` to Vu, and overwrite those. RRᵀ = VVᵀ."""
    solve(R, shortfalls, alone())
    solve_transposed(R, shortfalls, alone())
    for row in range(0, len(shortfalls), WIDTH):
        weights = load(shortfalls, row)
        for k in range(starts[row // WIDTH], len(u)):
            u[np.uintp(k)] += total(weights * load(V, (row // WIDTH, k, 0)))
