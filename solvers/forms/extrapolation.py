"""Carry SMO's last rounds on in their own direction, where constraints make it zigzag down a narrow valley.

While the free set stays the same the dual is a plain quadratic. The rounds' changes of β and of the gradient
then give its minimum over their span, with no entry of H and no factor of it. This is akin to Anderson's
acceleration (1965). Without it, dependent constraints can cost millions of steps.
"""

from __future__ import annotations

import numpy as np

from qpsvr._numerics.arrays import Index, Vector
from qpsvr._numerics.costs import SOLVE_OVERHEAD

from ..monitor import Monitor
from ..newton.step import Face
from ..smo.kkt import KKTState
from ..smo.subproblem import Subproblem

#: The rounds that are remembered, and how many lie between two extrapolations.
_MEMORY, _INTERVAL = 12, 3


class Extrapolation:
    """It takes the place of a ``Finish``."""

    phase = "smo"
    rows: Index = np.empty(0, dtype=np.intp)

    def __init__(self, monitor: Monitor) -> None:
        self._monitor, self._rounds = monitor, 0
        self._sub: Subproblem | None = None
        self._history: list[tuple[Vector, Vector]] = []

    def forget(self) -> None:
        self._history = []

    def begin_if_cheap(self, kkt: KKTState) -> bool:
        return False

    def try_round(self, sub: Subproblem, kkt: KKTState) -> bool:
        if sub is not self._sub:
            self._sub, self._history = sub, []
        resting = ~kkt.is_free
        self._history = [
            (beta, g)
            for beta, g in self._history[-_MEMORY:]
            if np.array_equal(beta[resting], sub.beta[resting])
        ]
        earlier, free = self._history, kkt.free
        self._history, self._rounds = [*earlier, (sub.beta.copy(), sub.g.copy())], self._rounds + 1
        if self._rounds % _INTERVAL or len(earlier) < 2 or not len(free):
            return False
        self._monitor.spend(SOLVE_OVERHEAD)
        moves, responses = (np.diff([each[k][free] for each in self._history], axis=0) for k in (0, 1))
        sizes, face = np.linalg.norm(moves, axis=1, keepdims=True) + 1e-300, Face.of(sub, kkt, free)
        moves, responses = moves / sizes, responses / sizes
        bends, axes = np.linalg.eigh((moves @ responses.T + responses @ moves.T) / 2)
        # Below this the curvature is lost in the rounding of the gradient.
        least = max(1e-10 * bends[-1], -2 * bends[0], 1e-300)
        change = -(axes @ (axes.T @ (moves @ face.slope) / np.maximum(bends, least))) @ moves
        if sub.balanced:
            change -= change.mean()
        with np.errstate(all="ignore"):
            ends = np.where(change > 0, face.high, face.low)
            arrivals = np.where(change != 0, (ends - face.beta) / change, np.inf)
        share = min(float(arrivals.min()), 1.0)
        if not np.isfinite(change).all() or not share * (face.slope @ change) < 0:
            return False
        sub.move(free, np.where(arrivals <= share, ends, face.beta + share * change))
        self._monitor.steps += 1
        return True
