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
    #: The scale that the constraints with a slack would have if they were losses.
    scale: Scale
    #: The most that one unit of each slack moves a row. It is 0 for the other variables.
    units: Vector

    @classmethod
    def of(
        cls, B: sparse.csr_array, y: Vector, dual: RowLosses, has_target: Mask, n_values: Index, centred: bool
    ) -> Slacks | None:
        """``None`` unless a constraint with a slack and a part of a model has a far-out target.

        ``n_values`` counts each row's values of functions. A program with no model fits nothing, so all of
        its objective counts.
        """
        # A bound on one variable is no target.
        rows = has_target & dual.hard_rows & (n_values + np.diff(B.indptr) > 1)
        if not rows.any():
            return None
        abs_B, (is_slack, shows_model) = abs(B), _roles(B.sign(), rows & (y != 0), dual.one_edge)
        rows &= (abs_B @ is_slack > 0) & (n_values + abs_B @ shows_model > 0)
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


def _roles(signs: sparse.csr_array, rows: Mask, edges: Vector) -> tuple[Mask, Mask]:
    """The variables that may be slacks, and those that show a model in these rows.

    A slack loosens every inequality that it is in. A weight or an intercept also tightens some. With limits
    from one side only, a variable in most rows may be either, so it has both roles.
    """
    in_row, edges = abs(signs).T, rows * edges
    is_slack = np.abs(signs.T @ edges) == in_row @ np.abs(edges)
    return is_slack, ~is_slack | (2 * (in_row @ rows) > rows.sum())
