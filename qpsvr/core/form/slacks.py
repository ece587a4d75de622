"""Keep the loss of a far-out target out of the scale when a slack variable holds it.

Presolve turns most slacks into the losses of rows, which ``Scale`` limits itself. A slack that stays, as for
a maximum of three pieces, reaches the objective through its price, or through a loss that has no target.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Vector

from .scale import Scale


@dataclass(frozen=True, eq=False)
class Slacks:
    abs_B: sparse.csr_array
    scale: Scale
    #: The most that one unit of each slack moves a row. It is 0 for the other variables.
    units: Vector

    @classmethod
    def of(cls, abs_B: sparse.csr_array, scale: Scale, has_function: bool) -> Slacks | None:
        """The model is the functions, and the variables that are in most rows with a target, such as b.

        A program with no model fits nothing, so its constants are no targets and all of it counts.
        """
        if scale.near >= scale.span:
            return None
        is_slack = 2 * (abs_B.sign().T @ scale.has_target) <= scale.has_target.sum()
        if not is_slack.any() or (is_slack.all() and not has_function):
            return None
        return cls(abs_B, scale, is_slack * abs_B.max(axis=0).toarray().ravel())

    def shortened(self, u: Vector, r: Vector) -> tuple[Vector, Vector]:
        """u and r, with no slack moving a row further than an ordinary error does."""
        limit = self.scale.ordinary_error(r)
        shares = limit / np.maximum(self.units * np.abs(u), limit)
        is_moved = ~self.scale.has_target & (self.abs_B @ (shares < 1) > 0)
        return u * shares, np.where(is_moved, np.clip(r, -limit, limit), r)
