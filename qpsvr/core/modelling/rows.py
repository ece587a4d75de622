"""A formulation as numbers, with one edge per row, and the linear changes that presolve makes to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Mask, Vector
from qpsvr._numerics.rank import DEPENDENT

from ..form.standard import Sparse, StandardForm
from ..row_losses import RowLosses


@dataclass(frozen=True, eq=False)
class Rows:
    """min cᵀx + constant + Σℓⱼ(yⱼ − (Mx)ⱼ), beside the norms. x has the functions' values and the variables.

    ℓⱼ(r) is the most that βr − ½dⱼβ² gains for 0 ≤ β ≤ capⱼ. In an equality, β is free.
    """

    M: Sparse
    #: EPS times this bounds the rounding of each entry of M, which adds up over the steps of presolve.
    M_terms: Sparse
    y: Vector
    cap: Vector
    diagonal: Vector
    is_equality: Mask
    #: The row before presolve that each one stands for.
    origin: Index
    #: The ``Block`` that each row comes from, and the one whose cost it has taken over, or −1.
    block: Index
    cost_block: Index
    c: Vector
    constant: float

    @property
    def is_hard(self) -> Mask:
        return np.asarray(np.isinf(self.cap) & (self.diagonal == 0))

    def dual(self, is_equality: Mask) -> RowLosses:
        """The rows' losses, if these are the equalities."""
        lower = np.where(is_equality, -np.inf, 0.0)
        return RowLosses(lower, self.cap, np.zeros(len(lower)), self.diagonal, np.inf)

    def as_form(self) -> StandardForm:
        """With the functions' values as free variables, and so without the norms."""
        return StandardForm((), self.y, self.dual(self.is_equality), self.M, self.c, self.constant)

    def combined(
        self,
        R: Sparse,
        like: Index,
        fixed: Vector | None = None,
        R_terms: Sparse | None = None,
        **changes: Any,
    ) -> Rows:
        """The rows with the residuals R·r. Each is otherwise the same as the old row in ``like``.

        The old multipliers are Rᵀβ + ``fixed``. ``R_terms`` is to R what ``M_terms`` is to M.
        """
        fixed = np.zeros(len(self.y)) if fixed is None else fixed
        c, y = self.c - self.M.T @ fixed, R @ self.y
        terms, y_terms = abs(R) @ self.M_terms, abs(R) @ np.abs(self.y)
        if R_terms is not None:
            terms, y_terms = terms + R_terms @ abs(self.M), y_terms + R_terms @ np.abs(self.y)
        M = without_rounding(R @ self.M, terms)
        kept = {
            name: getattr(self, name)[like]
            for name in ("cap", "diagonal", "is_equality", "origin", "block", "cost_block")
        }
        return replace(
            self,
            M=M,
            M_terms=terms.multiply(M != 0).tocsr(),
            y=np.where(np.abs(y) <= DEPENDENT * y_terms, 0.0, y),
            c=np.where(np.abs(c) <= 4 * EPS * np.abs(self.c), 0.0, c),
            constant=self.constant + float(fixed @ self.y),
            **(kept | changes),
        )


def without_rounding(product: Sparse, terms: Sparse) -> Sparse:
    """With exact zeros where its terms cancel but for rounding. What was left would act as a constraint."""
    product = product.multiply(abs(product) > 4 * EPS * terms).tocsr()
    product.eliminate_zeros()
    product.sort_indices()
    return product
