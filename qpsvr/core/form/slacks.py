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
from .standard import StandardForm

#: Slacks are followed through this many layers. A recurrence would otherwise take a pass for each step.
_NESTING = 4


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
    def of(cls, form: StandardForm) -> Slacks | None:
        """``None`` unless a constraint with a slack and a part of a model has a far-out target.

        A program with no model fits nothing, so all of its objective counts.
        """
        n_values = form.value_counts
        B, abs_B, y, dual = form.B, form.abs_B, form.y, form.dual
        # A bound on one variable is no target.
        rows = form.with_targets & dual.hard_rows & (n_values + np.diff(B.indptr) > 1)
        if not rows.any():
            return None
        penalised = np.setdiff1d(form.penalties[1], np.flatnonzero(form.c))
        is_slack, has_model = _roles(B.sign(), rows & (y != 0), dual.one_edge, n_values > 0, penalised)
        rows &= (abs_B @ is_slack > 0) & has_model
        scale = Scale.of(y, RowLosses.filled(len(y), -1.0, 1.0), rows, np.zeros(len(y)), form.has_offset)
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


def _roles(
    signs: sparse.csr_array, rows: Mask, edges: Vector, has_values: Mask, penalised: Index
) -> tuple[Mask, Mask]:
    """The variables that may be slacks, and the rows that hold a part of a model.

    A slack acts one way in the inequalities that hold the model's error. Elsewhere it may act the other way:
    in a budget, or under an outer slack, as a ≥ |r| does in s ≥ 2a − 1. Every other variable is a weight.
    Under a one-sided loss a weight acts one way too, so a variable can have both roles.
    """
    is_in = abs(signs)

    def acts_one_way(chosen: Mask) -> Mask:
        return np.asarray(np.abs(signs.T @ (chosen * edges)) == is_in.T @ np.abs(chosen * edges))

    # A model shows in a function, or in a variable that most rows share.
    has_model = has_values | (is_in @ (2 * (is_in.T @ rows) > rows.sum()) > 0)
    if not (rows & has_model).any():
        # Failing those it shows in a penalty, if the row has another variable to be its slack.
        n_penalised = np.diff(is_in[:, penalised].indptr)
        has_model = (n_penalised > 0) & (n_penalised < np.diff(is_in.indptr))
    errors = rows & has_model
    is_slack = acts_one_way(rows) | (acts_one_way(errors) & (is_in.T @ errors > 0))
    # The layers can take in a weight too, so the weights are read first.
    has_model = has_model | (is_in @ ~is_slack > 0)
    for _ in range(_NESTING):
        outer = rows & (is_in @ is_slack > 0)
        is_slack |= acts_one_way(outer) & acts_one_way(rows & ~outer)
    return is_slack, has_model
