"""The linear algebra of a Newton step: one Cholesky factor, grown and reused across rounds."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Index, Vector
from qpsvr._numerics.cholesky import BAND, Cholesky, Constraints, lines_of
from qpsvr._numerics.simd import WIDTH, aligned, padded

from ..monitor import Monitor
from ..smo.subproblem import Subproblem

#: Room for later members, as a share of the first ones.
_SPARE = 0.15


class Breakdown(Exception):
    """There is no step: it would not lower the objective, or memory is short, or a matrix is singular."""


class Singular(Breakdown):
    """To the precision of the factor."""


class FreeFactor:
    """LLᵀ = H + diag(ridge) on some variables. New members are appended, and none ever leaves."""

    def __init__(self, monitor: Monitor, memory: float) -> None:
        self.monitor, self._memory = monitor, memory
        #: The members' training rows, in the factor's order.
        self.rows: Index = np.empty(0, dtype=np.intp)
        self.ridge: Vector = np.empty(0)
        self.L = Cholesky(0, lines=np.empty((0, WIDTH)))
        #: For the constraints of a step, and for the rows of H on their way into L.
        self.workspace, self.most_constraints = self.L.lines, 0

    @property
    def dtype(self) -> Any:
        return self.L.lines.dtype

    @property
    def room(self) -> int:
        return self.L.capacity - len(self.rows)

    def capacity(self, dtype: Any) -> int:
        """Half of the memory is kept for the constraints of a step."""
        return math.isqrt(int(self._memory / np.dtype(dtype).itemsize))

    def clear(self, members: int = 0, dtype: Any = None) -> None:
        """Start afresh, with room for this many members and some more."""
        self.rows, self.ridge, self.L.size = self.rows[:0], self.ridge[:0], 0
        if members > self.L.capacity or (members and dtype != self.dtype):
            self.L = Cholesky(0, dtype)  # The old memory is freed first.
            self.workspace, size = (
                self.L.lines,
                min(self.capacity(dtype), int(members * (1 + _SPARE) + WIDTH)),
            )
            # V has rows of this size, and R is a triangle.
            left = max(self._memory / self.L.lines.itemsize - size**2 / 2, 0)
            self.most_constraints = min(size, int(math.sqrt(size**2 + 2 * left)) - size + 2)
            lines = max(
                Constraints.lines_for(self.most_constraints, size), size * min(padded(size), BAND) // WIDTH
            )
            memory = aligned(lines_of(size) + lines, WIDTH, dtype)
            self.L, self.workspace = Cholesky(size, lines=memory[: lines_of(size)]), memory[lines_of(size) :]

    def extend(self, sub: Subproblem, members: Index, ridge: Vector) -> None:
        """``members`` are positions in ``sub``: the present members, then new ones with this ridge."""
        old, size, ridge = len(self.rows), len(members), np.concatenate([self.ridge, ridge])
        if size == old:
            return
        for band in self.L.bands(size):
            self.monitor.check_limits()
            width = band.stop - band.start
            columns = self.workspace.ravel()[: band.stop * width].reshape(-1, width)
            sub.fill(columns, members[: band.stop], members[band])
            self.L.write(band, columns, ridge[band])
        self.monitor.spend(self.L.relative_cost * (size**3 - old**3) / 3)
        if not self.L.grow(size, self.monitor.check_limits):
            self.clear()
            raise Singular
        self.rows, self.ridge = sub.cache.rows[members], ridge


class ConstrainedStep:
    """The δ that minimises ½δᵀLLᵀδ + slopeᵀδ under a growing list of constraints aᵀδ = value.

    In u = Lᵀδ this is the point nearest to −L⁻¹slope that meets (L⁻¹a)ᵀu = value.
    """

    def __init__(self, factor: FreeFactor, slope: Vector) -> None:
        self._L, self._monitor = factor.L, factor.monitor
        self._most = min(factor.most_constraints, len(slope))
        self._V = Constraints(factor.L, self._most, factor.workspace)
        self._unconstrained = self._u = self._L.solve(-slope)
        self._spend_on_solves(1)
        #: The value of each constraint less what the unconstrained step gives it.
        self._shortfalls = np.empty(0)

    def require(self, a: Vector, value: float) -> None:
        """Add aᵀδ = value."""
        self._spend_on_solves(1)
        self._make_room(1)
        self._take(self._V.add(a), np.array([value]))

    def pin(self, positions: Index, values: Vector) -> None:
        """Add δⱼ = value for these sorted positions."""
        lengths = self._L.size - positions
        self._monitor.spend(self._L.relative_cost * int(lengths @ lengths))
        self._make_room(len(values))
        self._take(self._V.add_units(positions), values)

    def solve(self) -> Vector:
        self._u = self._V.nearest(self._unconstrained, self._shortfalls)
        self._spend_on_solves(1)
        return self._L.solve_transposed(self._u)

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
            move = self._L.solve_transposed(direction)
            response = direction - self._along_constraints(ridge * move)
            curvature = float(direction @ response)
            if not curvature > 1e-6 * float(direction @ direction):  # H is flat here: a bound has to stop it.
                break
            correction += size / curvature * move
            residual = residual - size / curvature * response
            size, last_size = float(residual @ residual), size
            direction = residual + size / last_size * direction
        return correction, math.sqrt(size / first_size) if first_size else 0.0

    def _along_constraints(self, force: Vector) -> Vector:
        """The u that a force gives, when every constraint is held fixed."""
        u = self._L.solve(force)
        self._spend_on_solves(2)
        return self._V.nearest(u, -self._V.times(u))

    def _spend_on_solves(self, count: int) -> None:
        self._monitor.spend(count * self._L.solve_cost(self._L.size + len(self._V)))

    def _make_room(self, count: int) -> None:
        if len(self._V) + count > self._most:
            raise Breakdown

    def _take(self, is_added: bool, values: Vector) -> None:
        """Note the values of the constraints just added."""
        if not is_added:
            raise Singular
        old, count = len(self._shortfalls), len(self._V)
        self._monitor.spend(
            self._L.relative_cost * (count * len(values) * self._L.size + (count**3 - old**3) / 3)
        )
        self._shortfalls = np.concatenate(
            [self._shortfalls, values - self._V.times(self._unconstrained, old)]
        )
