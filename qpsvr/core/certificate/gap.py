"""The duality gap of an answer, and all that could hide some of it.

With v = Σβφ(x) and a feasible β, the gap between (5) and (13) is a sum of terms that are each ≥ 0:

    primal − dual = ½‖w − v‖² + Σᵢ [Cᵢℓ(rᵢ) + εᵢ|βᵢ| + ½dᵢβᵢ² − βᵢrᵢ]

Row i's term is the sum of its (15), (16) and (C − α)ξ. Adding these up avoids subtracting two nearly
equal objectives, and shows how far an error in rᵢ can move the gap.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from qpsvr._numerics.arrays import Mask, Vector

from ..dual import Dual
from .bounds import NEGLIGIBLE, growth
from .evaluation import Evaluation
from .measures import Measure


class Gap(ABC):
    """A subclass says what the rows are, and what the gap is relative to."""

    #: ``None`` if no dual is known.
    dual: Dual | None
    #: A feasible β, the residuals and their errors, and each row's term.
    beta: Vector
    r: Vector
    r_error: Vector
    terms: Vector
    evaluation: Evaluation
    primal: float
    tol: float
    #: Whether the answer is optimal whatever β says.
    is_least_possible = False

    @property
    @abstractmethod
    def measures(self) -> list[Measure]: ...

    @property
    def shared(self) -> Vector:
        """A term that belongs to all the rows together, shared out among them."""
        return np.zeros(len(self.r))

    @property
    def overstated(self) -> Vector:
        """By how much each row may overstate the bound on the optimum."""
        return np.zeros(len(self.r))

    @property
    def curvature_charge(self) -> float:
        """What the bound must give up for the negative curvature that rounding has left in K."""
        return 0.0

    @property
    def _common(self) -> float:
        return self.evaluation.mismatch / 2 + self.evaluation.other_terms

    def relative(self, by_row: Vector, common: float) -> float:
        """A sum of the rows' amounts and a common one, by the measure that makes it largest."""
        if self.is_least_possible:
            return 0.0 * float(by_row.sum())
        amounts = [(float((shares * by_row).sum()) + common, size) for shares, size in self.measures]
        return max(
            (amount / size if size else math.inf if amount else 0.0 for amount, size in amounts), key=abs
        )

    @property
    def total(self) -> float:
        """primal − dual."""
        return float((self.terms + self.shared).sum()) + self._common + self.curvature_charge

    @property
    def relative_total(self) -> float:
        return self.relative(self.terms + self.shared, self._common + self.curvature_charge)

    @cached_property
    def _sum_of_sizes(self) -> float:
        # A term below 0 shows a violated hard tube or a wrong dual box, and must not cancel another.
        return self.relative(np.abs(self.terms) + np.abs(self.shared), self._common)

    @property
    def worst_case(self) -> float:
        """The relative gap, plus all that rounding, a wrong box or an indefinite K could hide."""
        return self._sum_of_sizes + self.rounding + self.relative(self.overstated, self.curvature_charge)

    @cached_property
    def _hidden(self) -> Vector:
        return self.terms if self.dual is None else growth(self.dual, self.beta, self.r, self.r_error)

    @cached_property
    def rounding(self) -> float:
        """How much more relative gap rounding could hide."""
        return (
            self.relative(self._hidden, self.evaluation.mismatch_error / 2 + self.evaluation.other_error)
            + self.objective_error
        )

    @cached_property
    def objective_error(self) -> float:
        """The relative error of the objective itself, if that is large.

        It moves (5) and (13) alike, so the gap hides it, and the optimum may not lie between them.
        """
        error = self.relative(np.zeros(len(self.r)), self.evaluation.norm_error / 2)
        return error if error > max(self.tol, NEGLIGIBLE) else 0.0

    @property
    def hinges_on_rounding(self) -> bool:
        return self._sum_of_sizes - self.rounding <= self.tol < self._sum_of_sizes + self.rounding

    @property
    def sensitive(self) -> Mask:
        """The rows whose rounding matters, which are mostly those on the tube."""
        hidden = [shares * self._hidden for shares, _ in self.measures]
        in_objective = (self.beta != 0) & bool(self.objective_error)
        return np.asarray(
            np.any([each * len(each) > 1e-3 * each.sum() for each in hidden], axis=0) | in_objective
        )
