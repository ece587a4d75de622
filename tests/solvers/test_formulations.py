import numpy as np
import pytest

from qpsvr import (
    RBF,
    EpsilonInsensitive,
    HardTube,
    Hinge,
    Huber,
    Linear,
    NuTube,
    Pinball,
    Problem,
    Region,
    SquaredEpsilonInsensitive,
    Status,
)
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid

SOLVERS = [CvxpyPrimal(), CvxpyDual(), SMO(), Hybrid()]
ROWS = 60
random = np.random.default_rng(0)
X, NEW = random.normal(size=(ROWS, 3)), random.normal(size=(10, 3))
y = np.sin(X[:, 0]) + 0.5 * X[:, 1] + 0.1 * random.normal(size=ROWS) + 0.2
WEIGHTS = random.uniform(0.2, 3, ROWS) * (np.arange(ROWS) % 7 > 0)
EACH = random.uniform(0.05, 0.3, ROWS)


def losses(epsilon):
    return [
        EpsilonInsensitive(epsilon),
        SquaredEpsilonInsensitive(epsilon),
        Huber(0.2, epsilon),
        Pinball(0.8, epsilon),
        HardTube(epsilon),
    ]


@pytest.mark.parametrize("fit_intercept", [True, False], ids=["intercept", "no intercept"])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("kernel", [RBF(0.5), Linear()], ids=str)
@pytest.mark.parametrize(
    "loss",
    [*losses(0.0), *losses(0.1), *losses(EACH), NuTube(0.4), NuTube(1), Hinge()],
    ids=lambda loss: type(loss).__name__,
)
def test_every_solver_certifies_the_same_optimum(loss, kernel, weights, fit_intercept):
    if isinstance(loss, HardTube) and kernel == Linear():
        loss = HardTube(loss.epsilon + 1.2)  # No plane comes much nearer.
    targets = np.sign(y) if loss == Hinge() else y
    problem = Problem(X, targets, kernel, loss, C=3, sample_weight=weights, fit_intercept=fit_intercept)
    solutions = [solver.solve(problem) for solver in SOLVERS]
    assert [solution.status for solution in solutions] == [Status.OPTIMAL] * 4
    # Each is certified to 1e-8.
    assert [solution.objective for solution in solutions] == pytest.approx(
        [solutions[0].objective] * 4, rel=2e-8
    )
    for solution in solutions:
        # (9) is the root of a part of the gap, so it has half the digits.
        assert max(residual.relative for residual in solution.certificate.residuals.values()) < 2e-4


@pytest.mark.parametrize("nu", [0.1, 0.3, 0.6])
def test_nu_bounds_the_fractions_of_errors_and_of_support_vectors(nu):
    solution = Hybrid().solve(Problem(X, y, RBF(0.1), NuTube(nu)))
    assert solution.epsilon > 0
    assert solution.certificate.region_counts[Region.OUTSIDE] <= nu * ROWS <= len(solution.support)


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.name)
def test_nu_svr_is_epsilon_svr_at_the_epsilon_it_found(solver):
    problem = Problem(X, y, RBF(0.1), NuTube(0.4))
    found = solver.solve(problem)
    fixed = solver.solve(problem.replace(loss=EpsilonInsensitive(found.epsilon)))
    assert found.objective == pytest.approx(fixed.objective + 0.4 * ROWS * found.epsilon, rel=2e-8)
    # A gap of 1e-8 pins w to about its square root.
    assert found.predict(NEW) == pytest.approx(fixed.predict(NEW), abs=1e-3)


@pytest.mark.parametrize("tau", [0.1, 0.5, 0.85])
def test_the_pinball_fit_has_a_fraction_tau_of_the_weight_below_it(tau):
    solution = Hybrid().solve(Problem(X, y, RBF(0.1), Pinball(tau), sample_weight=WEIGHTS))
    below, not_above = solution.residuals < -1e-6, solution.residuals < 1e-6
    assert WEIGHTS[below].sum() <= tau * WEIGHTS.sum() <= WEIGHTS[not_above].sum()


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.name)
def test_least_squares_matches_its_closed_form(solver):
    kernel, ones = RBF(0.5), np.ones((ROWS, 1))
    system = np.block([[kernel(X) + np.eye(ROWS) / 3, ones], [ones.T, np.zeros((1, 1))]])
    *beta, b = np.linalg.solve(system, np.append(y, 0))
    solution = solver.solve(Problem(X, y, kernel, SquaredEpsilonInsensitive(0), C=3))
    assert solution.objective == pytest.approx(y @ beta / 2, rel=1e-8)
    assert solution.predict(NEW) == pytest.approx(kernel(NEW, X) @ beta + b, abs=1e-3)


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.name)
def test_the_soft_tube_rises_to_the_hard_one_as_C_grows(solver):
    problem = Problem(X, y, RBF(0.5), HardTube(0.1))
    hard = solver.solve(problem)
    largest = np.abs(hard.beta).max()
    soft = [
        solver.solve(problem.replace(loss=EpsilonInsensitive(0.1), C=share * largest))
        for share in (0.1, 0.5, 2)
    ]
    assert soft[0].objective < soft[1].objective < hard.objective * (1 - 1e-6)
    assert soft[2].objective == pytest.approx(hard.objective, rel=2e-8)
