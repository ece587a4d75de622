"""What the gap of one answer is relative to, given the form's ``Scale`` and its slacks."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from qpsvr._numerics.arrays import Vector

from .scale import Measure
from .slacks import Slacks
from .standard import StandardForm

#: A method measures at every step, and a form never changes.
_slacks_of: WeakKeyDictionary[StandardForm, Slacks | None] = WeakKeyDictionary()


def length_at(form: StandardForm, r: Vector, fitted: Vector, u: Vector) -> float:
    """``Scale.length_at``, with the variables that have a price or without them, whichever is less.

    Such a variable may be a part of the model, as b is, or not, as a tube's width is. The wrong reading
    makes the errors look large, and the smaller length gives the stricter verdict.
    """
    length = form.scale.length_at(r, fitted)
    if length > form.scale.length and form.c.any():
        priced = form.in_rows(u * (form.c != 0))
        return min(length, form.scale.length_at(r + priced, fitted - priced))
    return length


def measures(
    form: StandardForm, r: Vector, u: Vector, length: float, norms: float, linear: float
) -> list[Measure]:
    """What the gap is relative to, given Σ½λ‖f‖² and the linear terms. It is at most the objective.

    The constant is left out, unless the linear terms are large only because they cancel it.
    What a far-out target adds through a slack is left out too, if that makes the scale smaller.
    """
    whole = norms + float(form.dual.losses(r).sum())
    objective, readings = abs(form.constant + linear + whole), [linear]
    if not form.is_plain and form not in _slacks_of:
        _slacks_of[form] = Slacks.of(form)
    if slacks := _slacks_of.get(form):
        short, r = slacks.shortened(u, r)
        readings.append(linear - float(form.c @ u) + float(form.c @ short))
        whole = norms + float(form.dual.losses(r).sum())
    linear = min(min(abs(each), abs(each + form.constant)) for each in readings)
    if not form.scale.has_outliers:
        return [Measure(1.0, min(whole + linear, objective))]
    # Bᵀβ = c ties the prices to the weights, so they are reduced alike.
    return [
        Measure(shares, min(size + linear / float(np.mean(1 / shares)), objective))
        for shares, size in form.scale.changeable(r, length, norms)
    ]
