"""What the driver needs of a method. It sees only the reduced form, and certifies nothing."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from qpsvr.core.form.standard import Point, StandardForm
from qpsvr.core.outcome import Status
from qpsvr.core.reductions.base import Task
from qpsvr.core.statement import Statement

from .monitor import Monitor

#: The operations of an attempt so short that it is always worth making.
BRIEF_TRY = 5e9


@dataclass(frozen=True, eq=False)
class Job:
    #: The reduced ``form``, its ``sizes``, and perhaps a ``start``.
    task: Task
    monitor: Monitor
    #: The relative gap that the answer will have to meet.
    tol: float
    #: How many of this method's answers have not been certified.
    failures: int = 0
    #: Gives the ``monitor.work`` at which another method would have been the cheaper one. It may fall.
    budget: Callable[[], float] = lambda: math.inf
    #: Call it if there seems to be no optimum. It raises ``Halt`` if that can be shown.
    suspect: Callable[[], None] = lambda: None


class Run(NamedTuple):
    """What came of one attempt."""

    #: Points of the reduced form, first the most promising. The next is read only if one is not certified.
    points: Iterable[Point]
    #: Why the method stopped, which is the status if no point is certified. It is one of ``outcome.CAUSES``.
    status: Status = Status.INACCURATE
    #: Adds to an answer what only the method knows.
    amend: Callable[[Any], Any] = lambda answer: answer
    #: For a problem without a dual bound: whether there is other evidence that the points are optimal.
    has_converged: bool = False
    #: Adds to an answer that its point is not the method's own, but was made exact by ``finishing``.
    if_finished: Callable[[Any], Any] = lambda answer: answer


class Method(ABC):
    #: Whether ``cost`` holds for any data. Otherwise it is that of an easy problem.
    has_fixed_cost: ClassVar[bool] = False

    def takes(self, form: StandardForm) -> bool:
        return True

    def refusal(self, form: StandardForm, statement: Statement[Any]) -> str:
        """Why it does not take this form, in words that follow the solver's name."""
        return "cannot take this problem."

    def cost(self, form: StandardForm, effort: float = 0) -> float:
        """In operations, as in ``qpsvr._numerics.costs``. The cheapest goes first, and ∞ is a last resort.

        ``effort`` is what other methods have spent. A small share of it may go into finding the cost.
        """
        return math.inf

    @abstractmethod
    def run(self, job: Job) -> Run:
        """A ``Halt`` that it lets through counts as a run without points."""

    def is_worth_repeating(self, failures: int, has_gained: bool) -> bool:
        """``has_gained`` says whether the last answer was twice as near to being certified as any before."""
        return False
