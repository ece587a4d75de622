"""What a reduction is, and a chain of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

from ..certificate.verdict import Verdict
from ..form.measuring import length_at
from ..form.sizes import Sizes
from ..form.standard import Point, StandardForm


@dataclass(frozen=True, eq=False)
class Task:
    """A form to solve, and what is known of its answer."""

    form: StandardForm
    #: A point of ``form``: the user's start or, in a retry, where the last attempt ended.
    start: Point | None = None
    is_retry: bool = False
    #: The best verdict so far. It is on the form as it was stated.
    earlier: Verdict | None = None
    #: Whether more attempts of the same kind have stopped helping.
    is_stuck: bool = False
    #: The sizes, where a reduction has passed them on.
    known_sizes: Sizes | None = None
    #: Whether they are the second of the two guesses of ``Sizes.of``.
    is_literal: bool = False

    @cached_property
    def sizes(self) -> Sizes:
        return self.known_sizes or Sizes.of(self.form, self.is_literal)

    @cached_property
    def reach(self) -> float:
        """How many times its usual size f is expected to range, since it may follow far-out targets."""
        form = self.form
        if not ((self.is_retry or form.is_plain) and (scale := form.scale).has_far_targets):
            return 1.0
        if not self.is_retry:
            return scale.reach / scale.length
        if self.start is None:  # A constraint may make f follow them all the way.
            return scale.span / scale.length
        fitted = form.fitted(self.start)
        return min(length_at(form, form.y - fitted, fitted, self.start.u), scale.span) / scale.length


class Reduction(ABC):
    """Restates a form as ``self.form``. A point of that must give an equally good point of the original."""

    form: StandardForm
    #: Those of ``form``, if they need not be found again.
    sizes: Sizes | None = None
    #: Whether it is a reason for one more attempt when the task ``is_stuck``.
    is_remedy: ClassVar[bool] = False
    #: Whether it has to be given up once it ``is_at_fault``, and cannot be corrected.
    is_guess: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def of(cls, task: Task) -> Self | None:
        """The reduction, or ``None`` if it has nothing to do."""

    def apply(self, point: Point) -> Point:
        """A start, as a point of ``form``. It need not be feasible."""
        return point

    def invert(self, point: Point) -> Point:
        """A point of ``form``, as one of the original."""
        return point

    def is_at_fault(self, point: Point | None) -> bool:
        """Whether this point of ``form``, or the lack of any, shows that the reduction made a wrong guess.

        The driver then reduces the form again, with that point as the start.
        """
        return False


@dataclass(frozen=True, eq=False)
class Reduced:
    """A task after some reductions, and the way back."""

    task: Task
    applied: tuple[Reduction, ...]

    @classmethod
    def of(cls, task: Task, reductions: Iterable[type[Reduction]]) -> Reduced:
        steps = []
        for reduction in reductions:
            if (step := reduction.of(task)) is not None:
                start = None if task.start is None else step.apply(task.start)
                task = replace(task, form=step.form, start=start, known_sizes=step.sizes)
                steps.append(step)
        return cls(task, tuple(steps))

    def invert(self, point: Point) -> Point:
        for step in reversed(self.applied):
            point = step.invert(point)
        return point

    def at_fault(self, point: Point | None) -> Reduction | None:
        for step in reversed(self.applied):
            if step.is_at_fault(point):
                return step
            point = None if point is None else step.invert(point)
        return None

    @property
    def has_remedy(self) -> bool:
        return any(step.is_remedy for step in self.applied)
