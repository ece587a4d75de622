"""A ``Problem`` as the driver sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Index

from .certificate.conditions import Conditions
from .certificate.verdict import Verdict
from .certificate.witnesses import Contradiction
from .form.standard import Point
from .outcome import Status
from .problem import Problem
from .solution import Solution
from .statement import Statement
from .tube import needed_tube
from .validation import as_vector


class StatedProblem(Statement[Solution]):
    def __init__(self, problem: Problem) -> None:
        self.problem, self.form = problem, problem.form

    def view(self, verdict: Verdict, solver: str, otherwise: Status) -> Solution:
        variables, certificate = Conditions(self.problem, verdict).report({})
        return Solution.from_certificate(self.problem, variables, certificate, solver, otherwise)

    def start(self, given: Any) -> Point:
        """A ``Solution``, or only its β."""
        problem = self.problem
        b, epsilon, mu = problem.scale.centre, 0.0, np.zeros(problem.n_inequalities)
        if isinstance(given, Solution):
            b, epsilon = given.intercept, given.epsilon or 0.0
            mu = given.multipliers if given.multipliers.shape == mu.shape else mu
        beta = as_vector(given.beta if isinstance(given, Solution) else given, "start", problem.n_rows)
        u = np.array([b, epsilon] if problem.fit_intercept else [epsilon])[: len(self.form.c)]
        return Point(problem.multipliers_of_form(beta, mu), u)

    def infeasible(
        self, witness: Contradiction, tol: float, solver: str, checkpoint: Callable[[], object]
    ) -> Solution:
        rows = np.flatnonzero(witness.delta)
        solution = Solution.infeasible(self.problem, self.infeasibility_message(witness), tol, solver)
        if rows.max() >= self.problem.n_rows:
            return solution
        widening = witness.margin / float(np.abs(witness.delta).sum())
        epsilon, advice = needed_tube(self.problem, rows, widening, checkpoint)
        return replace(solution, message=f"The hard tube is infeasible. {advice}", narrowest_epsilon=epsilon)

    def out_of_reach(
        self, answer: Solution, rows: Index, widening: float, checkpoint: Callable[[], object]
    ) -> Solution:
        if rows.max() >= self.problem.n_rows:
            return super().out_of_reach(answer, rows, widening, checkpoint)
        epsilon, advice = needed_tube(self.problem, rows, widening, checkpoint)
        message = f"The hard tube is infeasible in float64: an f that met it would be too large. {advice}"
        return replace(answer, message=message, narrowest_epsilon=epsilon)

    def name_rows(self, rows: Index) -> str:
        constraints, n = self.problem.constraints, self.problem.n_rows
        ends = n + np.cumsum([0, *(len(constraint.inequalities.limits) for constraint in constraints)])
        names = [
            "the hard tube",
            *(f"constraints[{place}] = {each}" for place, each in enumerate(constraints)),
        ]
        return ", ".join(
            names[place] for place in np.unique(np.searchsorted(ends, rows[rows < ends[-1]], "right"))
        )

    def name_variables(self) -> str:
        return "b"
