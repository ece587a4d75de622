"""The suite's problems: some with a closed-form answer, and the rest random with a fixed seed."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from qpsvr._numerics.arrays import Matrix, Vector
from qpsvr.core.kernels import RBF, Kernel, Linear, Polynomial
from qpsvr.core.losses import (
    EpsilonInsensitive,
    HardTube,
    Hinge,
    Huber,
    Loss,
    NuTube,
    Pinball,
    SquaredEpsilonInsensitive,
)
from qpsvr.core.problem import Problem

#: The kernels that every solver is expected to handle.
KERNELS: tuple[Kernel, ...] = Linear(), Polynomial(degree=2, gamma=0.5, coef0=1.0), RBF(gamma=0.5)


@dataclass(frozen=True)
class KnownAnswer:
    name: str
    problem: Problem
    objective: float
    #: The optimal f on the training rows.
    fitted: Vector


def known_answers() -> list[KnownAnswer]:
    def known(
        name: str,
        x: list[float],
        y: list[float],
        kernel: Kernel,
        loss: Loss,
        C: float,
        objective: float,
        fitted: list[float],
    ) -> KnownAnswer:
        return KnownAnswer(name, Problem(np.c_[x], y, kernel, loss, C), objective, np.array(fitted))

    def slope(name: str, loss: Loss, C: float, w: float, objective: float) -> KnownAnswer:
        """On the points (−1, −1) and (1, 1), where b = 0 is optimal and each residual is 1 − w in size."""
        return known(name, [-1, 1], [-1, 1], Linear(), loss, C, objective, [-w, w])

    tube, wide_tube, no_tube = EpsilonInsensitive(0.25), EpsilonInsensitive(0.5), EpsilonInsensitive(0.0)
    return [
        # The flattest line that reaches both edges has w = 1 − ε.
        slope("two points on the tube", tube, C=10, w=0.75, objective=0.75**2 / 2),
        slope("a hard tube", HardTube(0.25), C=1, w=0.75, objective=0.75**2 / 2),
        # β = ±C, so w = 2C and each slack is 1 − w − ε.
        slope("two points outside the tube", tube, C=0.25, w=0.5, objective=0.125 + 0.25 * 0.5),
        # ½w² + (0.75 − w)² is least at w = ½.
        slope("a squared loss", SquaredEpsilonInsensitive(0.25), C=1, w=0.5, objective=0.125 + 0.25**2),
        # β = ±Cδ, and each residual of ½ costs δ(½ − δ/2).
        slope("Huber's linear part", Huber(0.25), C=1, w=0.5, objective=0.125 + 0.5 * 0.375),
        # The tube widens to ε = 1 − w at a price of νΣC = ½, and ½w² + ½(1 − w) is least at w = ½.
        slope("a tube that sets its width", NuTube(0.5), C=0.5, w=0.5, objective=0.125 + 0.25),
        slope("a margin of 1", Hinge(), C=10, w=1, objective=0.5),
        # The line keeps to the outer points, with β = (−1.5, 2, −0.5), and pays 5C for the middle one.
        known("an outlier", [-1, 0, 1], [-1, 5, 1], Linear(), no_tube, 2, 0.5 + 10, [-1, 0, 1]),
        # K₁₂ = ½, so β = ±1 makes f rise by the 2 − 2ε that it must, and ‖w‖² = 1.
        known("an RBF kernel", [0, 1], [0, 2], RBF(math.log(2)), wide_tube, 10, 0.5, [0.5, 1.5]),
        # φ(x) = x², and f = x² + 1.5 touches both edges.
        known("a parabola", [0, 2], [1, 6], Polynomial(degree=2), wide_tube, 10, 0.5, [1.5, 5.5]),
        # f can only be a constant, and the ¾-quantile of 0, ..., 4 is 3.
        known("a quantile", [0] * 5, [0, 1, 2, 3, 4], Linear(), Pinball(0.75), 1, 0.75 + 0.25 * 6, [3] * 5),
    ]


def points(rows: int = 30, columns: int = 3, seed: int = 0) -> Matrix:
    return np.random.default_rng(seed).standard_normal((rows, columns))


def takes_labels(loss: Loss) -> bool:
    """Whether the loss is a classifier's."""
    try:
        loss.check_targets(np.array([0.5]))
    except ValueError:
        return True
    return False


def problem_on(X: Matrix, kernel: Kernel, loss: Loss, C: float = 1.0, seed: int = 0) -> Problem:
    """A feasible problem on these points, with targets that suit the loss."""
    rng = np.random.default_rng([seed, 1])
    y = np.sin(2 * X[:, 0]) + X[:, -1] / 2 + 0.3 * rng.standard_normal(len(X)) + 1
    if takes_labels(loss):
        y = np.where(y > np.median(y), 1.0, -1.0)
    problem = Problem(X, y, kernel, loss, C)
    if problem.dual is None or not problem.dual.is_hard:
        return problem
    # Some function of this kernel, with no intercept, passes within ε of every target.
    f = kernel(X, X[:3]) @ np.array([1.0, -1.0, 0.5])[: len(X)]
    return problem.replace(y=f + 0.9 * problem.dual.epsilon * rng.uniform(-1, 1, len(X)))
