"""The linear programs that suggest witnesses. HiGHS drops small coefficients, so none of this is a proof."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Vector
from qpsvr._numerics.equilibration import equilibrated
from qpsvr._numerics.rank import DEPENDENT
from qpsvr.core.certificate.witnesses import falling_slope, free_columns
from qpsvr.core.form.standard import StandardForm
from qpsvr.core.row_losses import RowLosses

from ..finishing import on_edges
from ..simplex import RESOLUTION, solved


def least_violations(form: StandardForm, checkpoint: Callable[[], object]) -> Iterator[tuple[Vector, Vector]]:
    """The multipliers and the u that violate the hard rows least, if functions could take any values.

    The multipliers show a contradiction, unless nothing is violated.
    """
    rows = np.flatnonzero(form.dual.hard_rows)
    hard, delta = form.take(rows), np.zeros(form.n_rows)
    unmet = hard.dual.violations(hard.y)
    if not unmet.any():
        yield delta, np.zeros(len(form.c))
        return
    M, by_row, by_column = equilibrated(free_columns(hard))
    has_floor, has_ceiling = hard.dual.upper > 0, hard.dual.lower < 0
    sides = sparse.vstack(
        [
            -sparse.eye_array(len(rows), format="csr")[has_floor],
            sparse.eye_array(len(rows), format="csr")[has_ceiling],
        ]
    )
    limits = sides @ (by_row * hard.y) + abs(sides) @ (by_row * hard.dual.epsilon)
    A, count = sparse.hstack([sides @ M, -sparse.eye_array(len(limits))]), M.shape[1]
    bounds = np.repeat([[-np.inf, np.inf], [0, np.inf]], [count, len(limits)], axis=0)
    for unit in _units(unmet * by_row):
        result = solved(checkpoint, bounds[:, 0] == 0, A_ub=A, b_ub=limits / unit, bounds=bounds)
        if result is not None:
            delta[rows] = by_row * (sides.T @ result.ineqlin.marginals) * (result.fun > RESOLUTION)
            yield delta.copy(), (unit * by_column * result.x[:count])[: len(form.c)]


def falling_directions(form: StandardForm, checkpoint: Callable[[], object]) -> Iterator[Vector]:
    """Directions of u along which the objective falls for ever. The functions have none.

    There is one unless some β in the box has Bᵀβ = c. It is the multiplier of the least shortfall of that.
    """
    if not form.c.any():
        return
    B, by_row, by_column = equilibrated(form.B)
    slacks, count = sparse.eye_array(len(form.c)), len(form.c)
    A, cost = sparse.hstack([B.T, slacks, -slacks]), by_column * form.c
    shortfall = np.append(np.zeros(form.n_rows), np.ones(2 * count))
    # Far along a direction, every side that a β without a bound would pay for is a constraint.
    lower, upper = (np.where(np.isinf(side), side, 0.0) for side in (form.dual.lower, form.dual.upper))
    cone = replace(
        form, functions=(), y=0 * form.y, dual=RowLosses(lower, upper, 0 * form.y, 0 * form.y, np.inf)
    )
    for unit in _units(cost):
        box = np.column_stack([form.dual.lower, form.dual.upper]) / (unit * by_row[:, None])
        bounds = np.vstack([box, np.tile([0, np.inf], (2 * count, 1))])
        result = solved(checkpoint, shortfall, A_eq=A, b_eq=cost / unit, bounds=bounds)
        if result is not None and result.fun > RESOLUTION:
            marginals = result.eqlin.marginals
            along = cone.origin()._replace(u=-by_column * marginals * (np.abs(marginals) > RESOLUTION))
            direction = on_edges(cone, along)
            if falling_slope(form, direction) is not None:
                yield direction / 2.0 ** np.round(np.log2(np.abs(direction).max()))


def _units(constants: Vector) -> list[float]:
    """The largest of them, and the smallest too if HiGHS would hardly see it beside that."""
    sizes = np.abs(constants)
    sizes = sizes[sizes > DEPENDENT * sizes.max()]  # The others may be the rounding of 0.
    largest, smallest = 2.0 ** np.round(np.log2([sizes.max(), sizes.min()]))
    return [largest, smallest][: 1 + int(smallest < RESOLUTION**0.5 * largest)]
