"""The linear algebra of a Newton step: one Cholesky factor, grown and reused across rounds."""

from __future__ import annotations

import math

import numpy as np

from qpsvr._numerics.arrays import Index, Matrix, Vector
from qpsvr._numerics.blas import solve_triangle
from qpsvr._numerics.cholesky import cholesky_in_place, solve_lower
from qpsvr._numerics.costs import READ_COST
from qpsvr._numerics.threads import for_each, pieces

from ..monitor import Monitor
from ..smo.subproblem import Subproblem

#: Room for later members, as a share of the first ones.
_SPARE = 0.15


class Breakdown(Exception):
    """The step cannot be computed: a matrix is singular to working precision, or memory is short."""


class FreeFactor:
    """LLᵀ = H + diag(ridge) on some variables. New members are appended, and none ever leaves."""

    def __init__(self, monitor: Monitor, memory: float) -> None:
        self.monitor = monitor
        #: In entries. A third is kept for the constraints of a step.
        self.entries = memory / 8
        self.capacity = int(np.sqrt(self.entries * 2 / 3))
        #: The members' training rows, in the factor's order.
        self.rows: Index = np.empty(0, dtype=np.intp)
        self.ridge: Vector = np.empty(0)
        self._storage: Matrix = np.empty((0, 0))

    @property
    def L(self) -> Matrix:
        return self._storage[: len(self.rows), : len(self.rows)]

    @property
    def room(self) -> int:
        return len(self._storage) - len(self.rows)

    @property
    def entries_left(self) -> float:
        return self.entries - self._storage.size

    def clear(self, members: int = 0) -> None:
        """Start afresh, with room for this many members and some more."""
        self.rows, self.ridge = self.rows[:0], self.ridge[:0]
        if members > len(self._storage):
            self._storage = np.empty((0, 0))
            # An odd pitch keeps the rows of a block from all falling into the same cache set.
            self._storage = np.empty((min(self.capacity, int(members * (1 + _SPARE) + 32) | 1),) * 2)

    def extend(self, sub: Subproblem, members: Index, ridge: Vector) -> None:
        """``members`` are positions in ``sub``: the present members, then new ones with this ridge."""
        old, size = len(self.rows), len(members)
        if size == old:
            return
        A, new = self._storage[:size, :size], members[old:]
        if old:
            sub.fill(A[old:, :old], new, members[:old])
        sub.fill_square(A[old:, old:], new, lower=True)
        np.einsum("ii->i", A)[old:] += ridge
        self.monitor.spend((size**3 - old**3) / 3)
        if not cholesky_in_place(A, old, self.monitor.check_limits):
            self.clear()
            raise Breakdown
        self.rows, self.ridge = sub.cache.rows[members], np.concatenate([self.ridge, ridge])


class ConstrainedStep:
    """The δ that minimises ½δᵀLLᵀδ + slopeᵀδ under a growing list of constraints aᵀδ = value.

    In u = Lᵀδ this is the point nearest to −L⁻¹slope that meets (L⁻¹a)ᵀu = value. The rows L⁻¹a are V,
    and R is the Cholesky factor of VVᵀ.
    """

    def __init__(self, factor: FreeFactor, slope: Vector) -> None:
        self._L, self._monitor, size = factor.L, factor.monitor, len(slope)
        most = min(size, max(int(factor.entries_left / (2 * size)), 2))
        self._V, self._R = np.empty((most, size)), np.empty((most, most))
        self._unconstrained = self._u = _solved(self._L, -slope)
        self._shortfalls = np.empty(0)

    def require(self, a: Vector, value: float) -> None:
        """Add aᵀδ = value."""
        self._next_rows(1)[0] = _solved(self._L, a)
        self._monitor.spend(self._L.size * READ_COST / 2)
        self._append(np.array([value]), np.zeros(1, dtype=np.intp))

    def pin(self, positions: Index, values: Vector) -> None:
        """Add δⱼ = value for these sorted positions. The later in the factor, the cheaper."""
        rows = self._next_rows(len(positions))
        rows[:] = 0.0
        rows[np.arange(len(rows)), positions] = 1.0
        solve_lower(self._L, rows)
        self._monitor.spend(float(np.square(len(self._L) - positions, dtype=float).sum()))
        self._append(values, positions)

    def solve(self) -> Vector:
        self._u = self._nearest(self._unconstrained, self._shortfalls)
        return _solved(self._L, self._u, transposed=True)

    @property
    def curvature(self) -> float:
        """δᵀLLᵀδ of the last solution."""
        return float(self._u @ self._u)

    def remove_ridge(
        self, change: Vector, ridge: Vector, reduction: float, most_steps: int
    ) -> tuple[Vector, float]:
        """What to add to the solution ``change`` to make it the step of H alone, with no new factor,
        and the reduction that was reached.

        The ridge left a slope of −ridge·change. Conjugate gradients shrink that by ``reduction``. They work
        on u, where H is the identity less the ridge's part, so they need no product with H.
        """
        correction = np.zeros(len(change))
        direction = residual = self._along_constraints(ridge * change)
        size = float(residual @ residual)
        first_size = size
        for _ in range(most_steps):
            if not size > reduction**2 * first_size:
                break
            self._monitor.check_limits()
            move = _solved(self._L, direction, transposed=True)
            response = direction - self._along_constraints(ridge * move)
            bend = float(direction @ response)
            if not bend > 1e-6 * float(direction @ direction):  # H is flat here: a bound has to stop it.
                break
            correction += size / bend * move
            residual = residual - size / bend * response
            size, last_size = float(residual @ residual), size
            direction = residual + size / last_size * direction
        return correction, math.sqrt(size / first_size) if first_size else 0.0

    def _along_constraints(self, force: Vector) -> Vector:
        """The u that a force gives, when every constraint holds still."""
        u = _solved(self._L, force)
        self._monitor.spend(READ_COST * self._L.size / 2)
        return self._nearest(u, -(self._V[: len(self._shortfalls)] @ u))

    def _nearest(self, u: Vector, shortfalls: Vector) -> Vector:
        """The point nearest to u that makes up the constraints' shortfalls."""
        count = len(shortfalls)
        R = self._R[:count, :count]
        self._monitor.spend(READ_COST * (self._L.size / 2 + count * (count + len(u))))
        return u + _solved(R, _solved(R, shortfalls), transposed=True) @ self._V[:count]

    def _next_rows(self, count: int) -> Matrix:
        if len(self._shortfalls) + count > len(self._V):
            raise Breakdown
        return self._V[len(self._shortfalls) :][:count]

    def _append(self, values: Vector, starts: Index) -> None:
        """Take in the rows just written, each of which is 0 before its start."""
        V, old, count = self._V, len(self._shortfalls), len(self._shortfalls) + len(values)

        def multiply(group: slice) -> None:
            rows, start = slice(old + group.start, old + group.stop), starts[group.start]
            np.matmul(V[rows, start:], V[: rows.stop, start:].T, out=self._R[rows, : rows.stop])

        work = 2.0 * count * float((V.shape[1] - starts).sum())
        for_each(multiply, pieces(len(values), min(128, -(-len(values) // 2)) if work > 2e7 else len(values)))
        self._monitor.spend(work + (count**3 - old**3) / 3)
        if not cholesky_in_place(self._R[:count, :count], old):
            raise Breakdown
        self._shortfalls = np.concatenate([self._shortfalls, values - V[old:count] @ self._unconstrained])


def _solved(L: Matrix, b: Vector, *, transposed: bool = False) -> Vector:
    x = b.copy()
    solve_triangle(L, x, transposed)
    return x
