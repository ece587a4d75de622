"""What the gap of a standard form is relative to: its objective, as far as a model can change it.

That is never more than the objective itself. It leaves out a constant, and what far-out targets and very
heavy rows add, for the reason that ``scales`` gives.
"""

from __future__ import annotations

import numpy as np

from qpsvr._numerics.arrays import EPS, Vector

from ..form.standard import StandardForm
from ..scales import FAR, HEAVY, median


class Scale:
    def __init__(self, form: StandardForm) -> None:
        self._form, has_target = form, (form.y != 0) & (form.dual.upper > form.dual.lower)
        has_target &= ~form.dual.hard_rows
        #: The most that each row counts for. That is its loss at ``FAR`` median deviations of the targets.
        self._ceilings = np.full(form.n_rows, np.inf)
        if has_target.any():
            costs = form.dual.costs(FAR * _deviation(form.y[has_target]))[has_target]
            self._ceilings[has_target] = np.minimum(costs, HEAVY * median(costs))

    def counted_losses(self, r: Vector) -> float:
        """Σℓ(r). A loss counts in full where it is a square, since the model then follows its target."""
        dual = self._form.dual
        losses, is_linear = dual.losses(r), np.abs(r) - dual.epsilon > dual.linear_from(r)
        return float(np.where(is_linear, np.minimum(losses, self._ceilings), losses).sum())

    def of(self, r: Vector, norms: float, linear: float) -> float:
        """Given Σ½λ‖f‖² and the linear terms, which may be large only because u is measured from 0."""
        form = self._form
        changing = norms + self.counted_losses(r) + min(abs(linear), abs(linear + form.constant))
        return min(changing, abs(form.constant + linear + norms + float(form.dual.losses(r).sum())))


def _deviation(targets: Vector) -> float:
    """Of the distinct values and 0, so that neither ties nor a code in most of the rows decide it."""
    values = np.unique(np.append(targets, 0.0))
    deviations = np.abs(values - (centre := median(values)))
    return median(deviations[deviations > 1e3 * EPS * abs(centre)])
