"""A face of the box: with each variable kept on one side of its kink, the dual is a plain quadratic."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Mask, Matrix, Vector
from qpsvr._numerics.jit import compiled

from .kkt import KKTState
from .subproblem import Subproblem

#: The free set has settled when no more than this share of it is changing.
SETTLED = 0.03


class Face(NamedTuple):
    """Some variables, each on one side of its kink, where the objective is smooth."""

    beta: Vector
    sign: Vector
    #: The ends between which each may move: a bound, or the kink at 0.
    low: Vector
    high: Vector
    #: The objective's slope along each, less the multipliers' share.
    slope: Vector

    @classmethod
    def of(cls, sub: Subproblem, kkt: KKTState, positions: Index) -> Face:
        dual, columns = sub.dual, np.empty((5, len(positions)))
        vectors = sub.beta, sub.g, kkt.rising, kkt.falling, dual.lower, dual.upper, dual.epsilon
        _fill_face(columns, positions, *vectors, kkt.b, kkt.tube, math.isfinite(dual.budget))
        return cls(*columns)

    def feasible_share(self, change: Vector) -> float:
        """The share of this change at which the first variable meets an end, or 1 if none does."""
        aim = self.beta + change
        ends = aim.clip(self.low, self.high)
        stopped = (ends != aim).nonzero()[0]
        return float(((ends[stopped] - self.beta[stopped]) / change[stopped]).min(initial=1.0))

    def restore_sums(
        self, beta: Vector, sub: Subproblem, budget_binds: bool, pinned: Mask | bool = False
    ) -> bool:
        """Correct ``beta``, so that the move there keeps Σβ and, if the budget binds, spends what is left.

        The variable with most room takes the difference. Returns false if it has too little.
        """
        if not budget_binds:
            rules = [(np.ones(len(beta)), 0.0)] * sub.balanced
        elif sub.balanced:
            rules = [(np.maximum(self.sign, 0), sub.slack / 2), (np.minimum(self.sign, 0), sub.slack / 2)]
        else:
            rules = [(self.sign, sub.slack)]
        for weights, wanted in rules:
            excess = float(weights @ (beta - self.beta)) - wanted
            room = np.where(pinned | (weights == 0), 0, np.minimum(beta - self.low, self.high - beta))
            roomiest = room.argmax()
            if room[roomiest] > abs(excess):
                beta[roomiest] -= excess * weights[roomiest]
            elif abs(excess) > 4 * EPS * np.abs(beta).sum():
                return False
        return True


@compiled
def _fill_face(
    face: Matrix, positions: Index, beta: Vector, g: Vector, rising: Vector, falling: Vector,
    lower: Vector, upper: Vector, epsilon: Vector, b: float, tube: float, has_budget: bool,
) -> None:  # fmt: skip
    for k, i in enumerate(positions):
        sign = math.copysign(1.0, beta[i] if beta[i] != 0 else rising[i] - falling[i])
        has_kink = has_budget or epsilon[i] > 0
        face[0, k], face[1, k] = beta[i], sign
        face[2, k], face[3, k] = (
            0.0 if has_kink and sign > 0 else lower[i],
            0.0 if has_kink and sign < 0 else upper[i],
        )
        face[4, k] = g[i] + b + sign * (epsilon[i] + tube)
