"""What a solver needs of whatever has a standard form: the form, and a way to have an answer judged."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Generic, Self

import numpy as np

from qpsvr._numerics.arrays import Index

from .certificate.witnesses import Contradiction, Ray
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

    @abstractmethod
    def infeasible(self, witness: Contradiction, tol: float, solver: str) -> Result | None:
        """The report that nothing meets the constraints, unless the witness fails on what the user wrote."""

    def unbounded(self, ray: Ray, solver: str) -> Result | None:
        """The same for an objective without a minimum. A ``Problem`` always has one."""
        return None

    def infeasibility_message(self, witness: Contradiction) -> str:
        names = self.name_rows(np.flatnonzero(witness.delta))
        return f"The constraints are infeasible: nothing meets {names}. Relax them, or give them slacks."

    @abstractmethod
    def name_rows(self, rows: Index) -> str:
        """What the user wrote that gave these rows of the form."""

    @abstractmethod
    def name_variables(self, columns: Index) -> str:
        """The user's names for these columns of B."""
