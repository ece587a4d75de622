"""What every solver returns."""

from __future__ import annotations

import html
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from numbers import Real
from typing import Any, NamedTuple, Protocol

import numpy as np

from qpsvr._numerics.arrays import Index, Mask, Vector, frozen

from .certificate.compute import DEFAULT_TOL, certify_answer
from .certificate.conditions import Variables
from .certificate.diagnosis import obstacle
from .certificate.indefinite import refuse_if_spoilt
from .certificate.measures import answer_length
from .certificate.report import Certificate
from .certificate.support import support_vectors
from .problem import Problem
from .validation import as_count

_silenced = ContextVar("warnings_silenced", default=False)


@contextmanager
def warnings_silenced() -> Iterator[None]:
    """For a caller that reports uncertified answers itself. Unlike a filter, it affects no other thread."""
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)


class Status(StrEnum):
    """``OPTIMAL`` if and only if the certificate holds. The others say why it does not."""

    OPTIMAL = "optimal"
    #: The solver finished, but its answer cannot be certified to ``tol``.
    INACCURATE = "inaccurate"
    MAX_ITER = "max_iter"
    MAX_TIME = "max_time"
    STALLED = "stalled"
    #: The callback asked to stop.
    STOPPED = "stopped"
    #: The constraints hold, but no dual bound is known for the problem.
    FEASIBLE = "feasible"
    INFEASIBLE = "infeasible"


class Progress(NamedTuple):
    """One moment of a solve. The gap is the solver's running figure, and is no certificate.

    A solver of your own gives the fields that it knows, as in ``Progress(steps=10, gap=1e-3)``.
    """

    seconds: float = math.nan
    #: SMO steps and factorisations so far.
    steps: int = 0
    gap: float = math.nan
    #: The largest violation of the KKT conditions, in the units of y.
    violation: float = math.nan
    #: Variables that are neither 0 nor at a bound.
    free: int = 0
    #: Variables that shrinking has not set aside.
    active: int = 0
    #: "smo", "newton" or "interior".
    phase: str = ""


_CAUSES = {
    Status.INACCURATE: ("could get no nearer", "Standardise X and y, lower C, or raise tol."),
    Status.MAX_ITER: ("reached max_iter", "Raise max_iter."),
    Status.MAX_TIME: ("reached max_time", "Raise max_time."),
    Status.STALLED: ("stalled", "Standardise X and y or lower C, and use Hybrid with a large cache_size."),
    Status.STOPPED: ("was stopped by its callback", "Let it run on for a certified answer."),
}


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Variables):
    """An answer and its certificate. A solver of your own builds one with ``Solution.from_dual``."""

    status: Status
    certificate: Certificate
    #: Where β is not 0, leaving out the near-zeros of an interior-point answer.
    is_support_vector: Mask
    solver: str = "The solver"
    #: Why the status is not optimal, and what to do about it.
    message: str = ""
    iterations: int = 0
    build_seconds: float = 0.0
    solve_seconds: float = math.nan
    trace: tuple[Progress, ...] = ()
    #: For an infeasible hard tube, the least ε that is feasible.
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
        solution = cls.from_certificate(
            problem, *certify_answer(problem, beta, intercept, tol=tol, **own), solver, otherwise
        )
        steps = as_count(iterations, "iterations", at_least=0)
        return replace(solution, iterations=steps, trace=_as_trace(trace))

    @classmethod
    def from_certificate(
        cls, problem: Problem, variables: Variables, certificate: Certificate, solver: str, otherwise: Status
    ) -> Solution:
        """Raises ``ValueError`` if the rounding in K spoils this answer."""
        if problem.tested_kernel().typical_shift:
            refuse_if_spoilt(problem, variables.beta, answer_length(problem, variables.fitted))
        status, message = otherwise, ""
        unbounded = math.isnan(certificate.dual_objective) and otherwise is Status.INACCURATE
        if certificate.certified:
            status = Status.OPTIMAL
        elif not certificate.valid_dual:
            message = f"{certificate.verdict} Derive the box again, or leave it out and use CvxpyPrimal."
        elif unbounded and certificate.feasibility.relative <= certificate.tol:
            status, message = Status.FEASIBLE, certificate.verdict
        elif status in _CAUSES:
            cause, remedy = _CAUSES[status]
            remedy = obstacle(problem, variables, certificate) or remedy
            message = f"{solver} {cause}. {certificate.verdict} {remedy}"
        return cls(
            **{field.name: getattr(variables, field.name) for field in fields(Variables)},
            status=status,
            certificate=certificate,
            is_support_vector=frozen(support_vectors(problem, variables, certificate.epsilon)),
            solver=solver,
            message=message,
        )

    @classmethod
    def infeasible(cls, problem: Problem, message: str, tol: float, solver: str) -> Solution:
        """The report that no f meets the constraints. Its variables are those of a flat f."""
        flat = 0.0 if problem.dual is None else None
        variables, certificate = certify_answer(problem, np.zeros(problem.n_rows), flat, tol=tol)
        certificate = replace(certificate, primal_objective=math.inf, notes=(), shapes=())
        certificate = certificate.without_bound("the problem is infeasible")
        return replace(
            cls.from_certificate(problem, variables, certificate, solver, Status.INFEASIBLE), message=message
        )

    @property
    def intercept(self) -> float:
        return self.model.intercept

    @property
    def objective(self) -> float:
        """The value of the primal."""
        return self.certificate.primal_objective

    @property
    def epsilon(self) -> float | None:
        """The half-width that ν-SVR found."""
        return self.certificate.epsilon

    @property
    def support(self) -> Index:
        """The rows whose β is not exactly 0. See also ``is_support_vector``."""
        return np.flatnonzero(self.beta)

    def predict(self, X: Any) -> Vector:
        """f at each row of X. Raises ``ValueError`` if the problem was infeasible."""
        if self.status is Status.INFEASIBLE:
            raise ValueError(f"There is no model to predict from. {self.message}")
        return self.model.predict(X)

    def warn_if_uncertified(self) -> Solution:
        """Raise a ``ConvergenceWarning`` with the cause and a remedy, unless all is well. Returns self."""
        if self.status not in (Status.OPTIMAL, Status.FEASIBLE) and not _silenced.get():
            from .convergence_warning import ConvergenceWarning

            warnings.warn(self.message, ConvergenceWarning, stacklevel=3)
        return self

    def _heading(self) -> str:
        count = np.count_nonzero(self.is_support_vector)
        return f"Solution({self.status}, {count} support vectors of {len(self.beta)} rows)"

    def __repr__(self) -> str:
        detail = self.message if self.status is Status.INFEASIBLE else repr(self.certificate)
        return f"{self._heading()}\n{detail}"

    def _repr_html_(self) -> str:
        infeasible = self.status is Status.INFEASIBLE
        detail = html.escape(self.message) if infeasible else self.certificate._repr_html_()
        return f"<p>{html.escape(self._heading())}</p>{detail}"


def _as_trace(trace: object) -> tuple[Progress, ...]:
    moments = tuple(trace) if isinstance(trace, Iterable) else (trace,)
    for moment in moments:
        if not isinstance(moment, Progress) or not all(isinstance(each, Real) for each in moment[:-1]):
            raise ValueError(
                f"trace must be a list of rows such as Progress(steps=10, gap=1e-3), not of {moment!r}."
            )
    return moments


def best_of(*solutions: Solution) -> Solution:
    """Certified answers come first, then feasible ones by their objective, then those nearest to a proof."""

    def rank(solution: Solution) -> tuple[bool, bool, float]:
        is_feasible = solution.status is Status.FEASIBLE
        merit = solution.objective if is_feasible else solution.certificate.shortfall
        return solution.status is not Status.OPTIMAL, not is_feasible, merit

    return min(solutions, key=rank)


class Solver(Protocol):
    """Anything with this method can be compared and verified."""

    def solve(self, problem: Problem) -> Solution: ...
