"""What the fast methods judge their running gap by."""

from __future__ import annotations

import numpy as np

from qpsvr._numerics.arrays import Vector
from qpsvr.core.form.measuring import length_at, measures
from qpsvr.core.form.scale import Measure
from qpsvr.core.form.standard import StandardForm
from qpsvr.core.row_losses import beyond


class Objective:
    """The c_k give each function a fixed part, which acts on the dual as a change of its targets ``y``."""

    def __init__(self, form: StandardForm) -> None:
        self._form = form
        fixed = [(p, p.tested.operator @ (p.c / p.weight)) for p in form.parts if p.c.any()]
        self._shift = sum((part.A @ values for part, values in fixed), np.zeros(form.n_rows))
        self._norm = float(sum(part.c @ values for part, values in fixed))
        self.y: Vector = form.y + self._shift

    def measures(self, beta: Vector, G_beta: Vector, square: float, u: Vector, tube: float) -> list[Measure]:
        """The certificate's own, given βᵀGβ as ``square``, and the half-width that a budget adds."""
        form, along = self._form, float(beta @ self._shift)
        fitted, norm = G_beta - self._shift + form.in_rows(u), max(square - 2 * along + self._norm, 0.0)
        linear = along - self._norm + float(form.c @ u) + (tube and tube * form.dual.budget)
        r = beyond(form.y - fitted, tube)
        return measures(form, r, u, length_at(form, r, fitted, u), norm / 2, linear)
