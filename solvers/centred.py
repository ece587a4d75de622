"""The dual as the fast solvers see it: on centred targets, and perhaps with a narrower tube."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Vector
from qpsvr.core.certificate.bounds import ERROR_MARGIN
from qpsvr.core.certificate.compute import best_intercept, feasible_beta
from qpsvr.core.certificate.indefinite import refuse_if_spoilt
from qpsvr.core.certificate.measures import Measure, measures
from qpsvr.core.certificate.report import Region
from qpsvr.core.dual import Dual, middle
from qpsvr.core.problem import Problem
from qpsvr.core.solution import Solution

from .smo.cache import KernelCache
from .smo.subproblem import Subproblem
from .targets import Targets

#: β may be this many times as large on the way as at the end.
_EARLY_LEEWAY = 3


@dataclass(frozen=True)
class CentredProblem:
    """Whatever is changed here, the answer is certified against ``problem``. It is the steps' ``Gauge``."""

    problem: Problem
    targets: Targets
    #: The problem's own dual.
    true_dual: Dual
    #: What to solve.
    y: Vector
    dual: Dual
    margin: float

    @classmethod
    def at(cls, targets: Targets, dual: Dual, margin: float = 0.0) -> CentredProblem:
        """``margin`` moves each edge of the tube inwards, as far as there is room."""
        problem = targets.problem
        y = problem.scales.centred().scaled(targets.y)
        narrowed, shift = dual.narrowed(margin)
        return cls(problem, targets, dual, y + shift, narrowed, margin)

    def whole(self, cache: KernelCache, beta: Vector) -> Subproblem:
        return Subproblem.whole(self.y, self.dual, self.problem.fit_intercept, self, cache, beta)

    @property
    def length(self) -> float:
        return self.problem.scales.length

    @property
    def span(self) -> float:
        return self.problem.scales.span

    @cached_property
    def entry_sizes(self) -> Vector:
        return self.problem.tested_kernel().semidefinite.diagonal.copy()

    @cached_property
    def shift(self) -> float:
        return self.problem.tested_kernel().typical_shift

    def measures(self, whole: Subproblem, b: float, tube: float) -> list[Measure] | None:
        if not self.problem.scales.is_lopsided:
            return None
        K_beta = whole.g + self.y - whole.dual.diagonal * whole.beta
        terms = np.abs(whole.beta) * whole.cache.K.sizes
        norm = max(float(whole.beta @ K_beta - EPS * terms.sum() * np.linalg.norm(terms)), 0.0)
        return measures(self.problem, K_beta + b + self.problem.scales.centre, norm, tube)

    def after_round(self, sub: Subproblem, phase: str) -> None:
        """The targets stay as they are."""

    def check(self, beta: Vector, rows: Index) -> None:
        refuse_if_spoilt(self.problem, beta / _EARLY_LEEWAY, self.problem.scales.reach, rows)

    def intercept(self, variation: Vector) -> float:
        """The b for f = variation + b. The problem's own best b would put a row back on the true edge."""
        if not (self.margin and self.problem.fit_intercept):
            return best_intercept(self.problem, self.problem.y - variation)
        b = middle(self.dual.intercept_interval(self.y - variation))
        return float(self.problem.scales.centred().unscaled(b))

    def inside(self, uncertified: Solution) -> CentredProblem:
        """Far enough inside the tube to hold the points that rounding put outside it in this solution.

        Such a point costs C for each unit of distance. Just inside, it costs only |β|, which under a huge C
        is far less.
        """
        certificate, cost = uncertified.certificate, self.problem.cost
        on_tube = cost * (certificate.regions == Region.ON)
        error = float(on_tube @ uncertified.residual_errors / on_tube.sum()) if on_tube.any() else 0.0
        outside = certificate.slack_complementarity
        distance = 0.0 if outside.row is None else outside.value / cost[outside.row]
        least = EPS * (abs(uncertified.model.offset) + 4 * ERROR_MARGIN * self.problem.scales.length)
        margin = 2 * max(ERROR_MARGIN * error, distance, certificate.feasibility.value, least)
        return CentredProblem.at(self.targets, self.true_dual, margin)

    def feasible(self, beta: Vector) -> Vector:
        return feasible_beta(self.problem, self.true_dual, beta, self.problem.fit_intercept)
