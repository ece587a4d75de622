"""What every solver returns."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Protocol

import numpy as np

from qpsvr._numerics.arrays import Index, Vector

from .certificate.compute import DEFAULT_TOL, certify_answer
from .certificate.conditions import Variables
from .certificate.diagnosis import obstacle
from .certificate.report import Certificate
from .models import KernelModel
from .outcome import Outcome, Progress, Status, conclusion
from .problem import Problem
from .validation import as_count


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Solution(Variables, Outcome):
    """An answer and its certificate. A solver of your own builds one with ``Solution.from_dual``.

    ``beta``, ``alpha_upper``, ``alpha_lower``, ``xi_upper``, ``xi_lower``, ``fitted`` and ``residuals`` have
    one value per training row. ``multipliers`` has one per inequality of the shape constraints. Those add
    terms to f, so use ``predict``, not β. If ``status`` is not optimal, ``message`` says why.
    """

    certificate: Certificate
    #: For a hard tube that no usable f can meet, the least ε that can be solved for.
    narrowest_epsilon: float | None = None

    @classmethod
    def from_dual(
        cls,
        problem: Problem,
        beta: Any,
        intercept: float | None = None,
        *,
        tol: float = DEFAULT_TOL,
        solver: str = "The solver",
        otherwise: Status = Status.INACCURATE,
        iterations: int = 0,
        trace: Iterable[Progress] = (),
        **own: Any,
    ) -> Solution:
        """Certify an answer, with the arguments of ``certify``. ``otherwise`` is the status if that fails.

        ``iterations`` and ``trace`` are the solver's own record, which ``compare`` and the plots show.
        """
        verdict, variables, certificate = certify_answer(problem, beta, intercept, tol=tol, **own)
        verdict.check_kernel_rounding()
        solution = cls.from_certificate(problem, variables, certificate, solver, otherwise)
        steps = as_count(iterations, "iterations", at_least=0)
        return replace(solution, iterations=steps, trace=_as_trace(trace))

    @classmethod
    def from_certificate(
        cls, problem: Problem, variables: Variables, certificate: Certificate, solver: str, otherwise: Status
    ) -> Solution:
        """``otherwise`` is the status unless the answer is certified."""

        def advice() -> str:
            is_own_box = problem.dual is not None and not problem.loss.is_built_in
            return obstacle(problem, variables, certificate) or "Check the loss's dual_box." * is_own_box

        # Without a dual bound, a solver that has finished can show no more than that its answer is feasible.
        claim = Status.FEASIBLE if otherwise is Status.INACCURATE and certificate.valid_dual else otherwise
        status, message = conclusion(certificate, solver, claim, advice)
        if not certificate.valid_dual:
            message = f"{certificate.verdict} Derive the box again, or leave it out."
        elif otherwise.has_no_optimum and not certificate.certified:  # ``compare`` checks such a claim.
            status, message = otherwise, ""
        return cls(
            **{field.name: getattr(variables, field.name) for field in fields(Variables)},
            status=status,
            certificate=certificate,
            solver=solver,
            message=message,
        )

    @classmethod
    def infeasible(cls, problem: Problem, message: str, tol: float, solver: str) -> Solution:
        """The report that no f meets the constraints. Its variables are those of a flat f."""
        flat = 0.0 if problem.dual is None else None
        _, variables, certificate = certify_answer(problem, np.zeros(problem.n_rows), flat, tol=tol)
        certificate = replace(certificate, primal_objective=math.inf, notes=(), shapes=())
        certificate = certificate.without_bound("the problem is infeasible")
        return replace(
            cls.from_certificate(problem, variables, certificate, solver, Status.INFEASIBLE), message=message
        )

    @property
    def intercept(self) -> float:
        return self.model.intercept

    @property
    def epsilon(self) -> float | None:
        """The half-width that ν-SVR found."""
        return self.certificate.epsilon

    @property
    def support(self) -> Index:
        """The rows whose β is not exactly 0. See also ``is_support_vector``."""
        return np.flatnonzero(self.beta)

    @property
    def is_expansion(self) -> bool:
        """Whether the model is Σβk(x, ·) + b. It may have its own w, or terms for constraints."""
        return isinstance(self.model, KernelModel) and np.array_equal(
            self.model.coef, self.beta[self.support]
        )

    @property
    def has_model(self) -> bool:
        """False if no f meets the constraints, or if none that float64 can hold meets a hard tube."""
        return self.status is not Status.INFEASIBLE and self.narrowest_epsilon is None

    def predict(self, X: Any) -> Vector:
        """f at each row of X. Raises ``ValueError`` unless the solution ``has_model``."""
        if not self.has_model:
            raise ValueError(f"There is no model to predict from. {self.message}")
        return self.model.predict(X)

    def _heading(self) -> str:
        count = np.count_nonzero(self.is_support_vector)
        return f"Solution({self.status}, {count} support vectors of {len(self.beta)} rows)"


def _as_trace(trace: object) -> tuple[Progress, ...]:
    moments = tuple(trace) if isinstance(trace, Iterable) else (trace,)
    for moment in moments:
        if not isinstance(moment, Progress) or not all(isinstance(each, Real) for each in moment[:-1]):
            raise ValueError(
                f"trace must be a list of rows such as Progress(steps=10, gap=1e-3), not of {moment!r}."
            )
    return moments


class Solver(Protocol):
    """Anything with this method can be compared and verified."""

    def solve(self, problem: Problem) -> Solution: ...
