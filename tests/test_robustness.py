"""Badly scaled and degenerate problems, drawn from seeds. QPSVR_DRAWS sets how many."""

import os

import numpy as np
import pytest
from exact import relative_gap
from scipy import sparse

from qpsvr import (
    RBF,
    EpsilonInsensitive,
    HardTube,
    Hinge,
    Huber,
    Laplacian,
    Linear,
    NuTube,
    Pinball,
    Polynomial,
    Problem,
    SquaredEpsilonInsensitive,
    Status,
)
from qpsvr.solvers import Hybrid

DRAWS = int(os.environ.get("QPSVR_DRAWS", "100"))
#: A small problem takes tens of rounds. One that takes this many is hanging.
MOST_ROUNDS = 5000
#: A draw in which a point is clear of its edge by little more than its rounding, at a C of 1e17 times β.
JUST_INSIDE_THE_MARGIN = 9940


def draw(seed):
    random = np.random.default_rng(seed)

    def sometimes(chance=0.25):
        return random.random() < chance

    def size(least, most):
        return 10 ** random.uniform(least, most)

    rows, columns = random.choice([1, 2, 3, 8, 20, 20, 40, 40]), random.integers(1, 5)
    X = random.normal(size=(rows, columns))
    if sometimes():
        X = X.round()
    if sometimes():
        X = X[random.integers(0, 1 + rows // 3, rows)] + sometimes() * size(-12, -4) * X
    if sometimes():
        X[:, -1] = 2 * X[:, 0]
    y = np.sin(2 * X[:, 0]) + X[:, -1] + random.choice([0, 0.01, 0.3]) * random.standard_t(2, rows)
    if sometimes(0.15):
        y = y.round() * sometimes(0.8)
    if sometimes(0.4):
        X = X * 10 ** random.uniform(-4, 5, columns)
    if sometimes():
        X = X + 10 ** random.uniform(0, 9, columns) * (random.random(columns) < 0.6)
    gamma = size(-3, 2) / (X.var(axis=0).sum() or 1)
    kernels = [RBF(gamma), RBF(gamma), Laplacian(gamma**0.5), Linear()]
    kernels.append(
        Polynomial(int(random.integers(1, 5)), size(-1, 1) / (X.var() or 1), float(sometimes(0.5)))
    )

    unit = size(-12, 12) if sometimes() else 1.0
    epsilon = unit * random.choice([0, 1e-3, 0.1, 0.1, 1, 10])
    losses = [EpsilonInsensitive(epsilon)] * 4 + [
        HardTube(epsilon),
        Hinge(),
        NuTube(random.choice([0.05, 0.5, 1])),
    ]
    losses += [Pinball(0.9, epsilon), Huber(unit * size(-2, 1), epsilon), SquaredEpsilonInsensitive(epsilon)]
    loss = losses[random.integers(len(losses))]
    y = np.where(y > 0, 1.0, -1.0) if loss == Hinge() else unit * (y + sometimes(0.15) * size(0, 8))
    weights = 10 ** random.uniform(-3, 3, rows) ** sometimes(0.5) * (random.random(rows) < 0.7)
    return Problem(
        sparse.csr_array(X) if sometimes(0.1) else X,
        y,
        kernels[random.integers(len(kernels))],
        loss,
        C=size(-6, 9) * (unit if sometimes(0.8) else 1),
        sample_weight=weights if sometimes() and weights.any() else None,
        fit_intercept=sometimes(0.8),
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", sorted({*range(DRAWS), JUST_INSIDE_THE_MARGIN}))
def test_no_certificate_is_false_and_no_fit_hangs(seed):
    problem, rounds = draw(seed), iter(range(MOST_ROUNDS, -1, -1))
    solution = Hybrid(callback=lambda _: next(rounds) == 0).solve(problem)
    assert solution.status is not Status.STOPPED
    if solution.status is Status.OPTIMAL:
        assert relative_gap(problem, solution) <= solution.certificate.tol
    else:
        assert solution.message
