"""The gap of an answer to a ``Problem``, whose loss states its own value, whatever its dual box says."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from qpsvr._numerics.arrays import EPS, Vector

from ..problem import Problem
from .dual_box import box_error, probes
from .evaluation import Evaluation
from .gap import Gap
from .indefinite import curvature_charge
from .measures import Measure, answer_length, measures


class LossGap(Gap):
    """For f = ``evaluation.variation`` + ``offset``, and a feasible β.

    ``found_epsilon`` is ν-SVR's half-width, by default the best for this f.
    """

    def __init__(
        self,
        problem: Problem,
        beta: Vector,
        offset: float,
        evaluation: Evaluation,
        tol: float,
        found_epsilon: float | None = None,
    ) -> None:
        self.problem, self.beta, self.evaluation, self.tol = problem, beta, evaluation, tol
        centred = problem.y - offset
        self.fitted, self.r = evaluation.variation + offset, centred - evaluation.variation
        self.r_error = evaluation.error + EPS / 2 * np.abs(centred)
        if found_epsilon is None:
            found_epsilon = problem.loss.chosen_epsilon(self.r, problem.cost)
        self.found_epsilon, dual = found_epsilon, problem.dual
        self.epsilon = np.zeros(problem.n_rows) if dual is None else dual.epsilon + (found_epsilon or 0)
        #: The dual, with ν-SVR's half-width as its ε.
        self.dual = dual and replace(dual, epsilon=self.epsilon)
        self._tube_cost = (
            problem.loss.price_of_epsilon(problem.cost) * found_epsilon if found_epsilon else 0.0
        )
        self.primal = evaluation.norm / 2 + float(self.charge(self.r).sum()) + self._tube_cost
        self.terms = self.terms_at(self.r)
        self.is_least_possible = self.primal == 0  # Losses are not negative.

    def charge(self, r: Vector) -> Vector:
        """Cᵢℓ(rᵢ)."""
        return self.problem.losses(self._beyond_found_tube(r))

    def _beyond_found_tube(self, r: Vector) -> Vector:
        return r - np.clip(r, -self.found_epsilon, self.found_epsilon) if self.found_epsilon else r

    def terms_at(self, r: Vector) -> Vector:
        """Each row's term at these residuals. The loss's own value is what counts, whatever the box says."""
        if self.dual is None or (box := self.problem.dual) is None:
            return np.full(len(r), np.nan)
        return self.dual.row_gaps(self.beta, r) + box_error(self.problem, box, self._beyond_found_tube(r))

    @cached_property
    def length(self) -> float:
        """What a distance in the units of y is judged against."""
        return answer_length(self.problem, self.fitted)

    @cached_property
    def shared(self) -> Vector:
        """The term for what is left of a ν budget, shared among the rows by their weight."""
        unspent = self._tube_cost - (self.found_epsilon or 0) * float(np.abs(self.beta).sum())
        return np.asarray(self.problem.cost * (unspent / self.problem.cost.sum()))

    @cached_property
    def measures(self) -> list[Measure]:
        """The first has the objective's own weights. Usually it is the only one, and its size is (5)."""
        if not self.problem.scales.is_lopsided:
            return [Measure(1.0, abs(self.primal))]
        norm = max(self.evaluation.norm - self.evaluation.norm_error, 0.0)
        # What the gap allows to be gained is part of what a model can change, however far out it lies.
        return [
            Measure(shares, min(abs(self.primal), size + float(np.nansum(shares * np.abs(self.terms)))))
            for shares, size in measures(self.problem, self.fitted, norm, self.found_epsilon or 0.0)
        ]

    @cached_property
    def curvature_charge(self) -> float:
        """What the bound must give up for the negative curvature that rounding has left in K."""
        if self.dual is None or self.problem.constraints or self.problem.tested_kernel().shift is None:
            return 0.0
        spare = (self.tol - self._sum_of_sizes - self.rounding) * min(size for _, size in self.measures)
        charge = curvature_charge(
            self.problem.tested_kernel(), self.dual, self.evaluation.coef, self.r, spare
        )
        return min(charge, abs(self.primal))  # A bound of 0 says nothing, which is then all that is known.

    @cached_property
    def overstated(self) -> Vector:
        """By how much a user's dual box overstates the bound on the optimum, in each row.

        Weak duality needs each row's term to be ≥ 0 at every residual, not only at this one.
        """
        dips = np.zeros(self.problem.n_rows)
        if self.dual is None or self.problem.loss.is_built_in:
            return dips
        for r in probes(self.problem, self.r, self.length):
            dips = np.fmax(dips, -self.terms_at(r) - 16 * EPS * np.abs(self.beta * r))
        return 4 * dips
