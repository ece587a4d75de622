"""Keep the loss of a far-out target out of the scale when a slack variable holds it.

Presolve turns most slacks into the losses of rows, which ``Scale`` limits itself. A slack that stays, as for
a maximum of three pieces, reaches the objective through its price, or through a loss that has no target.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Index, Mask, Vector

from ..row_losses import RowLosses
from .scale import Scale


@dataclass(frozen=True, eq=False)
class Slacks:
    B: sparse.csr_array
    abs_B: sparse.csr_array
    y: Vector
    #: That of the constraints in which a slack holds the model's error, as if they were losses.
    scale: Scale
    #: The most that one unit of each slack moves a row. It is 0 for the other variables.
    units: Vector

    @classmethod
    def of(
        cls, B: sparse.csr_array, y: Vector, dual: RowLosses, has_target: Mask, values: Index, centred: bool
    ) -> Slacks | None:
        """``None`` unless a constraint with a slack and a part of the model has a far-out target.

        The model is the ``values`` of functions, and the variables that are in most of the constraints with
        a constant, such as b. A program with no model fits nothing, so all of its objective counts.
        """
        rows = has_target & dual.hard_rows & (values + np.diff(B.indptr) > 1)
        if not rows.any():
            return None
        abs_B, signs, with_constant = abs(B), B.sign(), rows & (y != 0)
        is_in = abs(signs)
        is_shared = 2 * (is_in.T @ with_constant) > with_constant.sum()
        rows &= values + is_in @ is_shared > 0
        # A spline's weight is in few rows too, but it tightens some of them while it loosens others.
        edges = rows * dual.one_edge
        is_slack = ~is_shared & (np.abs(signs.T @ edges) == is_in.T @ np.abs(edges))
        rows &= is_in @ is_slack > 0
        scale = Scale.of(y, RowLosses.filled(len(y), -1.0, 1.0), rows, np.zeros(len(y)), centred)
        if not scale.has_far_targets:
            return None
        return cls(B, abs_B, y, scale, is_slack * abs_B.max(axis=0).toarray().ravel())

    def shortened(self, u: Vector, r: Vector) -> tuple[Vector, Vector]:
        """u and r, with no slack moving a row further than an ordinary error of the model does."""
        errors = r + self.B @ (u * (self.units > 0))
        limit = self.scale.length_at(errors, self.y - errors)
        shares = limit / np.maximum(self.units * np.abs(u), limit)
        is_moved = ~self.scale.has_target & (self.abs_B @ (shares < 1) > 0)
        return u * shares, np.where(is_moved, np.clip(r, -limit, limit), r)
