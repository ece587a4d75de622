"""What a solver needs of whatever has a standard form: the form, and a way to have an answer judged."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Generic, Self

from qpsvr._numerics.arrays import Index

from .form.sizes import Sizes
from .form.standard import Point, StandardForm
from .kernels.definiteness import TestedKernel
from .outcome import Result, Status


class UnsupportedError(ValueError):
    """This solver does not take the formulation, but ``CvxpyPrimal`` does."""


class Statement(ABC, Generic[Result]):
    form: StandardForm

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes.of(self.form)

    def on_plain_kernels(self) -> Self:
        """With each K by its kernel's plain formula."""
        return self.with_kernels(lambda tested: tested.plain)

    def with_kernels(self, change: Callable[[TestedKernel], TestedKernel]) -> Self:
        """With each K read from another operator on the same points."""
        other = copy.copy(self)
        other.form = self.form.with_kernels(change)
        return other

    @abstractmethod
    def answer(self, point: Point, tol: float, solver: str, otherwise: Status) -> Result:
        """Certify a point of the form. ``otherwise`` is the status if that fails."""

    def best_answer(self, point: Point, tol: float, solver: str, otherwise: Status) -> Result:
        """``answer``, or the flat one if that is optimal. No relative gap is small at an optimum of 0."""
        answer = self.answer(point, tol, solver, otherwise)
        if answer.status is Status.INACCURATE and answer.certificate.scale < tol * self.sizes.objective:
            for flat in self.form.flattened(point), self.form.origin()._replace(u=self.sizes.origin):
                if (found := self.answer(flat, tol, solver, otherwise)).status is Status.OPTIMAL:
                    return found
        return answer

    @abstractmethod
    def without_optimum(self, status: Status, message: str, tol: float, solver: str) -> Result:
        """The report that the problem is infeasible or unbounded."""

    @abstractmethod
    def name_rows(self, rows: Index) -> str:
        """What the user wrote that gave these rows of the form."""

    @abstractmethod
    def name_variables(self, columns: Index) -> str:
        """The user's names for these columns of B."""
