"""Badly scaled and degenerate problems, drawn from seeds. QPSVR_DRAWS sets how many."""

import os
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from exact import gap_and_size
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
    Precomputed,
    Problem,
    SquaredEpsilonInsensitive,
    Status,
    certify,
)
from qpsvr.core.certificate.compute import certify_answer
from qpsvr.solvers import SMO, Hybrid

DRAWS = int(os.environ.get("QPSVR_DRAWS", "200"))
#: A small problem takes tens of rounds. One that takes Hybrid this many is hanging. SMO may crawl.
MOST_ROUNDS = {Hybrid: 5000, SMO: 300}
#: The draws are extreme on purpose, and float64 cannot certify them all.
LEAST_SETTLED = {Hybrid: 0.85, SMO: 0.78}
#: A draw in which a point is clear of its edge by little more than its rounding, at a C of 1e17 times β.
JUST_INSIDE_THE_MARGIN = 9940
#: A draw on a rounded Gram matrix, in which Newton rounds go round in a circle after meeting ``tol``.
CIRCLING = 15468
#: An infeasible draw, for whose narrowest tube HiGHS's interior-point method never ends.
STALLING = 7325
#: A hard tube on which the steps diverge.
DIVERGING = 16909
#: Beside targets of 1e17, the last digits of the solver's β give a poor bound. The certificate moves them.
MOVED = (12616, Hybrid), (19377, Hybrid), (16884, SMO)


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


def dirty(seed):
    """A draw, perhaps with far-out targets, heavy weights or a rounded Gram matrix, and the far-out rows."""
    problem, random = draw(seed), np.random.default_rng([seed, 1])
    X, y, kernel, weights = problem.X, problem.y.copy(), problem.kernel, problem.sample_weight.copy()
    counted = random.permutation(np.flatnonzero(weights))
    few, planted = counted[: random.integers(1, 2 + len(counted) // 10)], []
    fault = random.choice(["none", "outliers", "heavy weights", "rounding"])
    if fault == "outliers" and problem.loss != Hinge():
        planted = few
        y[few] += (
            (np.ptp(y) or 1) * random.choice([-1, 1, 1], len(few)) * 10 ** random.uniform(3, 20, len(few))
        )
    elif fault == "heavy weights":
        weights[few] *= 10 ** random.uniform(3, 12)
        if random.random() < 0.5 and not sparse.issparse(X):  # A twin that disagrees, so no f suits both.
            X = X.copy()
            X[counted[-1]], weights[counted[-1]] = X[few[0]], weights[few[0]]
    elif fault == "rounding":
        X, kernel = kernel(X), Precomputed()
        digits = random.integers(4, 13) - int(np.log10(np.abs(X).max() or 1))
        X = X.round(digits) if random.random() < 0.5 or np.abs(X).max() > 1e38 else X.astype(np.float32)
    options = {"sample_weight": weights, "fit_intercept": problem.fit_intercept}
    return Problem(X, y, kernel, problem.loss, problem.C, **options), planted


def beta_of_the_proof(problem, solution):
    verdict = certify_answer(problem, solution.beta, w=solution.model, epsilon=solution.epsilon)[0]
    return problem.beta_and_mu(verdict.lower.beta)[0]


def outcome(seed, kind):
    """The status, once the answer has been checked as far as that claims anything."""
    (problem, planted), rounds = dirty(seed), iter(range(MOST_ROUNDS[kind], -1, -1))
    try:
        solution = kind(callback=lambda _: next(rounds) == 0).solve(problem)
    except ValueError as error:
        if isinstance(problem.kernel, Precomputed) and "float64" in str(error):
            return "refused"
        raise
    assert kind is SMO or solution.status is not Status.STOPPED, f"draw {seed} hangs"
    if solution.status is not Status.OPTIMAL:
        assert solution.message, f"draw {seed}"
        return solution.status
    proof, (gap, size) = solution.certificate, gap_and_size(problem, solution, planted)
    allowed = proof.tol * min(proof.scale, proof.primal_objective)
    if gap > allowed:
        gap = gap_and_size(problem, solution, planted, beta_of_the_proof(problem, solution))[0]
    assert gap <= allowed, f"draw {seed}"
    assert proof.scale <= size + allowance(problem, solution, planted), f"draw {seed}"
    if isinstance(problem.kernel, Precomputed):
        # Rounding can leave several local optima, and none may beat the bound.
        start = problem.cost * np.random.default_rng(seed).choice([-1, 1], problem.n_rows)
        with suppress(ValueError):
            other = Hybrid(max_iter=10_000).solve(problem, start).certificate
            if abs(other.relative_gap) + other.rounding + other.feasibility.relative <= 1e-12:
                assert other.primal_objective >= proof.dual_objective - proof.tol * proof.scale, (
                    f"draw {seed}"
                )
    return solution.status


def allowance(problem, solution, planted):
    """What the planted rows may add to the size of the objective: no more than if they lay among the rest."""
    others = np.setdiff1d(np.flatnonzero(problem.cost), planted)
    y, rounding = problem.y[others], 1e-6 * solution.certificate.scale
    if len(planted) == 0:
        return rounding
    if len(others) < 3 * len(planted) or len(set(y)) <= len(y) / 2 + 1:
        return np.inf  # Nothing shows which rows are the ordinary ones.
    reach = 100 * (np.abs(y).max() + np.abs(solution.fitted).max() + getattr(problem.loss, "epsilon", 0))
    charges = [problem.loss.value(np.full(problem.n_rows, r), problem.y) for r in (reach, -reach)]
    return rounding + (problem.cost * np.maximum(*charges))[planted].sum()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.usefixtures("either_precision")
@pytest.mark.parametrize("kind", [Hybrid, SMO])
def test_no_certificate_is_false_no_fit_hangs_and_most_are_certified(kind):
    counts = Counter(str(outcome(seed, kind)) for seed in range(DRAWS))
    print(kind.__name__, counts)
    settled = counts["optimal"] + counts["infeasible"]
    assert settled >= LEAST_SETTLED[kind] * DRAWS, counts


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_point_barely_clear_of_its_edge_under_a_huge_c_gets_no_false_certificate():
    problem = draw(JUST_INSIDE_THE_MARGIN)
    solution = Hybrid().solve(problem)
    gap, size = gap_and_size(problem, solution)
    assert solution.status is not Status.OPTIMAL or gap <= solution.certificate.tol * size


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_certified_bound_is_not_blurred_by_the_rounding_of_the_objective():
    # Both β are at C, so the gap is 0 whatever the error in ‖w‖², which is 12C².
    X, y, C = np.array([[4e8, 0, 0, 0], [4e8 + 3, 1, 1, 1]]), [-1.0, 1.0], 1e-3
    proof = Hybrid().solve(Problem(X, y, Linear(), Hinge(), C)).certificate
    assert proof.certified
    assert proof.dual_objective == pytest.approx(2 * C - 6 * C**2, rel=1e-9)
    assert not certify(Problem(X, y, lambda A, B: A @ B.T, Hinge(), C), [-C, C]).certified


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_polishing_ends_when_it_gains_nothing():
    assert len(Hybrid(trace=True).solve(dirty(CIRCLING)[0]).trace) < 100


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_advice_on_an_infeasible_tube_does_not_hang():
    assert "epsilon=" in Hybrid(max_time=60).solve(dirty(STALLING)[0]).message


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_steps_that_diverge_end_long_before_they_overflow():
    assert len(Hybrid(trace=True).solve(dirty(DIVERGING)[0]).trace) < MOST_ROUNDS[Hybrid] / 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("seed", "kind"), MOVED)
def test_a_bound_from_a_moved_beta_holds_in_exact_arithmetic(seed, kind):
    assert outcome(seed, kind) is Status.OPTIMAL


def test_a_huge_start_is_not_taken_for_divergence():
    X = np.random.default_rng(0).uniform(-2, 2, (40, 2))
    problem = Problem(X, np.sin(X[:, 0]) + X[:, 1], RBF(1), HardTube(0.1), 10)
    assert SMO().solve(problem, 1e18 * np.sign(np.arange(40) - 19.5)).status is Status.OPTIMAL
