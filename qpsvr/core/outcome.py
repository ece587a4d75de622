"""How a solve ended: what a ``Solution`` and the ``Answer`` to a formulation have in common."""

from __future__ import annotations

import html
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self, TypeVar

from .certificate.report import Bound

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
    #: The gap stopped falling.
    STALLED = "stalled"
    #: The callback asked to stop.
    STOPPED = "stopped"
    #: The constraints hold, but no dual bound is known for the problem.
    FEASIBLE = "feasible"
    #: No answer meets the constraints.
    INFEASIBLE = "infeasible"
    #: The objective has no minimum.
    UNBOUNDED = "unbounded"

    @property
    def has_no_optimum(self) -> bool:
        return self in (Status.INFEASIBLE, Status.UNBOUNDED)


#: The answer meets the constraints, and is optimal as far as that can be known. Any other status warns.
SETTLED = Status.OPTIMAL, Status.FEASIBLE


class Progress(NamedTuple):
    """One moment of a solve. The gap is the solver's own estimate, not a certificate.

    A solver of your own gives the fields that it knows, as in ``Progress(steps=10, gap=1e-3)``.
    """

    seconds: float = math.nan
    #: SMO steps, and rounds of the other methods, so far.
    steps: int = 0
    gap: float = math.nan
    #: The largest violation of the KKT conditions, in the units of y.
    violation: float = math.nan
    #: Variables that are neither 0 nor at a bound.
    free: int = 0
    #: Variables that shrinking has not set aside.
    active: int = 0
    #: "smo", "newton", "interior" or "coordinate".
    phase: str = ""


CAUSES = {
    Status.INACCURATE: ("could get no nearer", "Standardise X and y, lower C, or raise tol."),
    Status.MAX_ITER: ("reached max_iter", "Raise max_iter."),
    Status.MAX_TIME: ("reached max_time", "Raise max_time."),
    Status.STALLED: ("stalled", "Standardise X and y or lower C, and use Hybrid with a large cache_size."),
    Status.STOPPED: ("was stopped by its callback", "Let it continue for a certified answer."),
}


def conclusion(proof: Bound, solver: str, otherwise: Status, advice: Callable[[], str]) -> tuple[Status, str]:
    """The status and the message. No solver can claim more than the proof shows, whatever ``otherwise`` is.

    ``advice`` may have a better remedy than the usual one.
    """
    if proof.certified:
        return Status.OPTIMAL, ""
    if otherwise is Status.FEASIBLE and math.isnan(proof.gap) and proof.feasibility.relative <= proof.tol:
        return otherwise, proof.verdict
    status = otherwise if otherwise in CAUSES else Status.INACCURATE
    cause, remedy = CAUSES[status]
    return status, f"{solver} {cause}. {proof.verdict} {advice() or remedy}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Outcome(ABC):
    status: Status
    certificate: Bound
    solver: str = "The solver"
    #: Why the status is not optimal, and what to do about it.
    message: str = ""
    iterations: int = 0
    build_seconds: float = 0.0
    solve_seconds: float = math.nan
    trace: tuple[Progress, ...] = ()

    @property
    def objective(self) -> float:
        """The value of the primal."""
        return self.certificate.primal_objective

    def published(self) -> Self:
        """Give the user's own variables their values, if there are any. Returns self."""
        return self

    def warn_if_uncertified(self) -> Self:
        """Warn with the cause and a remedy, unless the status is optimal or feasible. Returns self."""
        if self.status not in SETTLED and not _silenced.get():
            from .convergence_warning import ConvergenceWarning

            warnings.warn(self.message, ConvergenceWarning, stacklevel=3)
        return self

    @abstractmethod
    def _heading(self) -> str: ...

    def __repr__(self) -> str:
        detail = self.message if self.status.has_no_optimum else repr(self.certificate)
        return f"{self._heading()}\n{detail}"

    def _repr_html_(self) -> str:
        detail = html.escape(self.message) if self.status.has_no_optimum else self.certificate._repr_html_()
        return f"<p>{html.escape(self._heading())}</p>{detail}"


Result = TypeVar("Result", bound=Outcome)


def rank(answer: Outcome) -> tuple[float, ...]:
    """Least for a settled answer, or one that is nearly certified.

    Then for the most feasible, then the lowest.

    The gap says little of an answer that is far from certified, since its β may be the poor part.
    """
    proof = answer.certificate
    nearly = math.sqrt(proof.tol)
    return (
        answer.status is not Status.OPTIMAL,
        answer.status is not Status.FEASIBLE,
        min(nearly, proof.shortfall) if math.isfinite(proof.gap) else nearly,
        *merit(answer),
    )


def merit(answer: Outcome) -> tuple[float, float]:
    """Its violation, unless that is slight, and its objective."""
    violation, nearly = answer.certificate.feasibility, math.sqrt(answer.certificate.tol)
    return 0.0 if violation.relative <= nearly else violation.value, answer.objective
