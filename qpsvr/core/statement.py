"""What the driver needs of a problem, however it was stated: its form, and its view of a verdict."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Generic, Self

import numpy as np

from qpsvr._numerics.arrays import Index
from qpsvr._numerics.threads import using_threads

from .certificate.verdict import Verdict
from .certificate.witnesses import Contradiction, Ray
from .form.sizes import Sizes
from .form.standard import Point, StandardForm
from .kernels.definiteness import TestedKernel
from .outcome import Result, Status


class UnsupportedError(ValueError):
    """This solver does not take the formulation, but ``CvxpyPrimal`` does."""


class Statement(ABC, Generic[Result]):
    form: StandardForm

    def sizes(self, is_literal: bool = False) -> Sizes | None:
        """Those of the form, where the statement knows more than the form shows."""
        return None

    def with_kernels(self, change: Callable[[TestedKernel], TestedKernel]) -> Self:
        """With each K read from another operator on the same points."""
        other = copy.copy(self)
        other.form = self.form.with_kernels(change)
        return other

    def verdict(self, point: Point, tol: float) -> Verdict:
        """Raises ``ValueError`` if the rounding in a K is too much for this answer."""
        verdict = Verdict.of(self.form, point, tol)
        verdict.check_kernel_rounding()
        # The steps may have diverged.
        return verdict if np.isfinite(verdict.upper.value) else Verdict.of(self.form, self.form.origin(), tol)

    def answer(self, point: Point, tol: float, solver: str, otherwise: Status) -> Result:
        """Certify a point of the form. ``otherwise`` is the status if that fails."""
        with using_threads(), np.errstate(over="ignore", invalid="ignore"):
            return self.view(self.verdict(point, tol), solver, otherwise)

    @abstractmethod
    def view(self, verdict: Verdict, solver: str, otherwise: Status) -> Result:
        """The verdict in the terms in which the problem was stated. Raises ``ValueError`` if it overflows."""

    @abstractmethod
    def start(self, given: Any) -> Point:
        """What a user gave as ``start``. Raises ``ValueError`` if it does not suit the problem."""

    @abstractmethod
    def infeasible(
        self, witness: Contradiction, tol: float, solver: str, checkpoint: Callable[[], object]
    ) -> Result | None:
        """The report that nothing meets the constraints, unless the witness fails on what the user wrote.

        Work that may take long calls ``checkpoint``, which may raise.
        """

    def unbounded(self, ray: Ray, solver: str) -> Result | None:
        """The same for an objective without a minimum. A ``Problem`` always has one."""
        return None

    def out_of_reach(
        self, answer: Result, rows: Index, widening: float, checkpoint: Callable[[], object]
    ) -> Result:
        """The answer, which now says that only a huge function could meet these rows as they are."""
        reason = (
            f"A function that met {self.name_rows(rows)} would be too large for float64 to show that it does."
        )
        return replace(answer, message=f"{answer.message} {reason}")

    def infeasibility_message(self, witness: Contradiction) -> str:
        names = self.name_rows(np.flatnonzero(witness.delta))
        return f"The constraints are infeasible: nothing meets {names}. Relax them, or give them slacks."

    @abstractmethod
    def name_rows(self, rows: Index) -> str:
        """What the user wrote that gave these rows of the form."""

    @abstractmethod
    def name_variables(self) -> str:
        """The user's names for the columns of B."""
