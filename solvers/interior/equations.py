"""The linear equations of a Newton step on a standard form.

Call x the weights w of any explicit features together with the variables u, and M their columns. Row j
resists a change of its β by Dⱼ, which is tiny if that is free and huge if it is not. Then

    (G + D)Δβ + MΔx = h,    MᵀΔβ − λΔx = −e

where λ is 1 for a weight and 0 for a variable, and e = Mᵀβ − λx − c is what is left of (9) and (10).
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from qpsvr._numerics.arrays import Index, Vector
from qpsvr.core.form.standard import Point, StandardForm

#: No diagonal entry is less than this share of its natural size.
REGULARISATION = 1e-12
#: Iterative refinement undoes the regularisation. It ends when this share of the right-hand side is left.
_MOST_REFINEMENTS, _REFINED = 8, 1e-10
#: It has failed if this share is left.
_FAILED = 0.01


class Change(NamedTuple):
    x: Vector
    beta: Vector
    #: GΔβ + MΔx.
    fitted: Vector

    def plus(self, other: Change, times: float = 1.0) -> Change:
        return Change(*(own + times * more for own, more in zip(self, other, strict=True)))


#: Given h and e.
Solve: TypeAlias = Callable[[Vector, Vector], Change]


class Equations(ABC):
    """For the ``rows`` of ``form`` that count."""

    #: How many entries of x are weights.
    n_weights: int
    #: For each entry of x: its cost, and the squared length of its column.
    c: Vector
    squares: Vector
    #: The mean of ‖φ‖² over the rows.
    mean_square: float

    def __init__(self, form: StandardForm) -> None:
        self.form = form
        #: ``None`` if all of them do.
        self.rows: Index | None = None if form.dual.counted.all() else np.flatnonzero(form.dual.counted)

    @abstractmethod
    def functions(self, beta: Vector, x: Vector) -> Vector:
        """Gβ + Φw."""

    @abstractmethod
    def variables(self, x: Vector) -> Vector:
        """Bu."""

    @abstractmethod
    def pulls(self, beta: Vector) -> Vector:
        """Mᵀβ."""

    @abstractmethod
    def factor(self, D: Vector, natural: float) -> Solve:
        """``natural`` is a residual's size over that of a β. Raises ``FloatingPointError`` if it fails."""

    @abstractmethod
    def u(self, x: Vector) -> Vector:
        """The variables of ``form``."""

    @abstractmethod
    def point(self, beta: Vector, x: Vector) -> Point:
        """A point of the form that was given."""

    def restored(self, beta: Vector, x: Vector, free: Index, spent: bool) -> Vector:
        """Some β have been put at 0 or at a bound. The ``free`` ones may now make up for that.

        ``spent`` is whether they must use up a budget.
        """
        return beta

    def fitted(self, beta: Vector, x: Vector) -> Vector:
        return self.functions(beta, x) + self.variables(x)

    def refined(self, solves: Iterable[Solve], D: Vector, natural: float) -> Solve:
        """The solve of the true matrix, given those of ever more regularised ones.

        The next of them is taken when refinement fails, which shows that rounding has ruined a factor.
        """
        units, firmer = np.sqrt(np.append(1 / (D + natural), natural / self.squares)), iter(solves)
        roughly = next(firmer)

        def solve(h: Vector, e: Vector) -> Change:
            nonlocal roughly
            change, found, errors = roughly(h, e), [], [math.inf]
            size = np.abs(units * np.append(h, e)).max()
            for _ in range(_MOST_REFINEMENTS):
                left = h - change.fitted - D * change.beta, e + self.excess(change.beta, change.x, 0)
                found.append(change)
                errors.append(np.abs(units * np.append(*left)).max())
                if not _REFINED * size < errors[-1] < errors[-2] / 2:
                    break
                change = change.plus(roughly(*left))
            if min(errors) > _FAILED * size and (other := next(firmer, None)):
                roughly = other
                return solve(h, e)
            return found[int(np.argmin(errors[1:]))]

        return solve

    def excess(self, beta: Vector, x: Vector, c: Vector | float) -> Vector:
        """e, or with c = 0 its change."""
        excess = self.pulls(beta) - c
        excess[: self.n_weights] -= x[: self.n_weights]
        return excess

    def of_all_rows(self, values: Vector) -> Vector:
        if self.rows is None:
            return values
        whole = np.zeros(self.form.n_rows)
        whole[self.rows] = values
        return whole
