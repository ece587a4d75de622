"""``quad_form(x, P)`` as a weighted sum of squares, by the eigenvalues of P scaled to a unit diagonal."""

from __future__ import annotations

from typing import NamedTuple

import cvxpy as cp
import numpy as np

from qpsvr._numerics.arrays import EPS, dense
from qpsvr._numerics.rank import DEPENDENT, INDEPENDENT

from ..program import Expression


class Squares(NamedTuple):
    #: It is never more than a convex ``quad_form``, so that a lower bound on it is one on that too.
    expression: Expression
    #: False if P has an eigenvalue of the wrong sign beyond rounding, as ``psd_wrap`` allows.
    is_convex: bool
    #: False if some eigenvalues were taken for 0, and others are not safely above them.
    has_clear_rank: bool

    @classmethod
    def of(cls, node: Expression) -> Squares:
        sign, x = 1 if node.is_convex() else -1, cp.vec(node.args[0], order="F")
        P = sign * (node.args[1].value + node.args[1].value.T) / 2
        diagonal = P.diagonal()
        if (P != 0).sum() == np.count_nonzero(diagonal):
            return cls(sign * np.maximum(diagonal, 0) @ cp.square(x), bool((diagonal >= 0).all()), True)
        P = dense(P)
        used = np.flatnonzero(P.any(axis=0))
        # Without this, a column in small units would be lost in the rounding of the others.
        units = np.sqrt(np.where(diagonal[used] > 0, diagonal[used], np.abs(P).max()))
        values, vectors = np.linalg.eigh(P[np.ix_(used, used)] / units / units[:, None])
        largest = np.abs(values).max()
        kept = values > DEPENDENT * largest
        axes = np.zeros((int(kept.sum()), len(P)))
        # Rounding must not tie together variables that P keeps apart.
        axes[:, used] = np.where(np.abs(vectors) > DEPENDENT, vectors, 0.0)[:, kept].T * units
        # Each eigenvalue gives up its own rounding, which shows in the gap if the answer depends on it.
        weights = values[kept] - 4 * EPS * largest
        return cls(
            sign * weights @ cp.square(axes @ x) if kept.any() else cp.Constant(0.0),
            bool(values[0] >= -DEPENDENT * largest),
            bool(kept.all() or (values[kept] > INDEPENDENT * largest).all()),
        )
