"""From one solution to those of nearby problems, exactly, by ``pivots``."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from qpsvr._numerics.arrays import Mask, Matrix, Vector
from qpsvr._numerics.threads import for_each, pieces
from qpsvr.core.problem import Problem
from qpsvr.core.row_losses import RowLosses
from qpsvr.core.solution import Solution

from .active_set import allowed_range, is_free, rounded_beta
from .pivots import Line, State, Tableau, follow
from .system import DEPENDENT, KKTSystem

#: With more switched rows than this, a refit is cheaper than the path.
_MOST_SWITCHED = 600
#: How far a g may pass its limit, relative to the range of y, and a β relative to its size.
_G_SLACK, _BETA_SLACK = 1e-11, 1e-13
_BAND = 128


class Reached(NamedTuple):
    """The end of a path. It has not been checked."""

    beta: Vector
    #: The half-width of ν-SVR, and otherwise 0.
    found_epsilon: float


@dataclass(frozen=True, eq=False)
class Homotopy:
    """A solution, in the form from which paths start."""

    dual: RowLosses
    tableau: Tableau
    start: Reached
    g: Vector
    side: Vector
    #: The range of y.
    span: float

    @classmethod
    def of(cls, problem: Problem, solution: Solution, H: Matrix) -> Homotopy:
        """Given H = K + diag d. A solution that is only near optimal is first made exact.

        It is the exact solution for slightly different targets, so a path leads from those to y.
        """
        dual = problem.require_dual("A path")
        beta = dual.project(rounded_beta(dual, solution), problem.fit_intercept)
        reached = Reached(beta, solution.epsilon or 0.0)
        for _ in range(2):  # The second round has the right free rows.
            near, errors = cls._near(problem, dual, H, reached)
            at = near._state()
            exact = near._arrive(at, Line(errors, np.zeros(len(H)), 0.0, math.nan), dual.budget)
            if exact is None:
                return near
            if not at.n_switched[0]:
                return replace(near, start=exact, g=at.g, side=at.side)
            reached = exact
            del near  # Two tableaux would not fit in the memory that was allowed.
        return cls._near(problem, dual, H, reached)[0]

    @classmethod
    def _near(cls, problem: Problem, dual: RowLosses, H: Matrix, reached: Reached) -> tuple[Homotopy, Vector]:
        """The start with targets y′ for which this β is exact, and y − y′."""
        beta, has_intercept = reached.beta, problem.fit_intercept
        low, high = allowed_range(dual, *reached)
        g, free = problem.y - problem.scale.centre - H @ beta, np.flatnonzero(is_free(dual, beta))
        side = np.sign(beta)
        if has_intercept:
            if not len(free):  # One row at the end of b's interval must hold Σβ at 0.
                rises = bool(np.isfinite(high).any())
                free = np.array([np.argmax(g - high if rises else low - g)])
                side[free] = side[free] or (1 if rises else -1)
                low[free] = high[free] = (high if rises else low)[free]
            g -= np.median((g - high)[free])
        system = KKTSystem.of(H[np.ix_(free, free)], free, has_intercept)
        was_free = np.isin(np.arange(len(H)), system.rows)
        sizes = np.abs(H.diagonal()) + (0.0 if system.reference is None else abs(system.reference[0]))
        beta_size = np.minimum(dual.upper - dual.lower, np.abs(beta).max())
        tableau = Tableau(
            _tableau(H, system, was_free),
            was_free,
            has_intercept,
            DEPENDENT * sizes,
            _G_SLACK * problem.scale.length,
            _BETA_SLACK * beta_size,
        )
        exact = np.clip(g, low, high)
        return cls(dual, tableau, reached, exact, side * was_free, problem.scale.span), g - exact

    def without(self, row: int, budget: float) -> Reached | None:
        """The solution in which this row's β is 0 and ‖β‖₁ ≤ ``budget``, or ``None`` if the path fails."""
        if not self.start.beta[row] and budget == self.dual.budget:
            return self.start
        at, change = self._state(), np.zeros(len(self.g))
        at.lower[row] = at.upper[row] = 0
        change[row] = -at.beta[row]
        if at.side[row] and not change[row]:  # It only holds Σβ at 0, and must pass that task on.
            change[row] = -at.side[row] * math.ulp(0)
        return self._arrive(at, Line(np.zeros(len(change)), change, 0.0, math.nan), budget)

    def _state(self) -> State:
        dual, most = self.dual, min(len(self.g) + 4, _MOST_SWITCHED)
        return State(
            beta=self.start.beta.copy(),
            g=self.g.copy(),
            side=self.side.copy(),
            lower=dual.lower.copy(),
            upper=dual.upper.copy(),
            width=dual.epsilon + self.start.found_epsilon,
            solved=self.tableau.was_free.copy(),
            switched=np.zeros(most, np.intp),
            n_switched=np.zeros(1, np.intp),
            inverse=np.empty((most, most)),
        )

    def _arrive(self, at: State, line: Line, budget: float) -> Reached | None:
        """Follow the line. Then, for ν-SVR, widen or narrow the tube until ‖β‖₁ meets its budget."""
        taken, epsilon = follow(self.tableau, at, line), self.start.found_epsilon
        if math.isfinite(budget) and not math.isnan(taken):
            is_over = np.abs(at.beta).sum() > budget
            # The budget is met long before the tube has grown by this much.
            widening = float(np.abs(at.g).max() + self.span) if is_over else -epsilon
            still = np.zeros(len(at.g))
            taken = follow(self.tableau, at, Line(still, still, widening, budget))
            epsilon += taken * widening
        if math.isnan(taken):
            return None
        beta = at.beta
        for limit in at.lower, at.upper, 0.0:
            beta = np.where(np.abs(beta - limit) <= 100 * self.tableau.beta_slack, limit, beta)
        return Reached(np.clip(beta, at.lower, at.upper), epsilon)


def _tableau(H: Matrix, system: KKTSystem, was_free: Mask) -> Matrix:
    """Row j is the response to a unit input in row j, which ``pivots`` explains."""
    T, free = np.empty_like(H), system.rows
    free_rows = H[free]

    def fill(band: slice) -> None:
        rows, moves_beta = np.arange(len(H))[band], ~was_free[band]
        direct = H[band] * moves_beta[:, None]
        x, c = system.solve(direct[:, free] + (rows[:, None] == free), moves_beta.astype(float))
        T[band] = direct - x @ free_rows - c[:, None]
        T[band, free] = -x

    for_each(fill, pieces(len(H), _BAND))
    return T
