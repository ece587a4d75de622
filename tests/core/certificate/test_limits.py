"""At the limits of float64, nothing false is certified and an uncertified result names its cause."""

import threading
from unittest.mock import Mock

import cvxpy as cp
import numpy as np
import pytest
import scipy.optimize

from qpsvr import (
    RBF,
    DualBox,
    EpsilonInsensitive,
    HardTube,
    Linear,
    Loss,
    Problem,
    Solution,
    SquaredEpsilonInsensitive,
    certify,
)
from qpsvr.solvers import CvxpyDual, CvxpyPrimal, Hybrid, infeasible_solution

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 2))
y = np.sin(X[:, 0]) + 0.1 * RANDOM.normal(size=60)
ZEROS = np.zeros(60)


@pytest.mark.parametrize("solver", [Hybrid(), CvxpyPrimal(), CvxpyDual()], ids=lambda solver: solver.name)
def test_a_far_row_in_a_wide_tube_does_not_loosen_the_other_rows(solver):
    far = Problem(X, np.r_[1e9, y[1:]], RBF(), HardTube(np.r_[2e9, np.full(59, 0.2)]))
    assert not certify(far, ZEROS).certified
    without = Hybrid().solve(Problem(X[1:], y[1:], RBF(), HardTube(0.2)))
    # Each is certified to 1e-8, and may also leave the tube by 1e-8 of the range.
    assert solver.solve(far).objective == pytest.approx(without.objective, rel=1e-6)


def test_a_constant_far_from_zero_must_still_lie_in_its_hard_tube():
    problem = Problem(X, ZEROS + 1e9, RBF(), HardTube(0.1))
    assert certify(problem, ZEROS, 1e9).certified
    assert not certify(problem, ZEROS, 1e9 + 1).certified


@pytest.mark.parametrize(("loss", "C"), [(SquaredEpsilonInsensitive(0), 1), (EpsilonInsensitive(0), 1e-170)])
def test_an_objective_that_underflows_is_not_taken_for_an_optimum_of_zero(loss, C):
    with pytest.raises(ValueError, match="underflows"):
        certify(Problem(X, 1e-170 * y, RBF(), loss, C), ZEROS)


def test_costs_that_all_underflow_are_refused():
    with pytest.raises(ValueError, match="underflows"):
        Problem(X, y, RBF(), C=1e-200, sample_weight=ZEROS + 1e-200)


def test_an_objective_of_zero_does_not_excuse_a_wrong_dual_box():
    class Lowered(Loss):
        def expression(self, residual, y):
            return cp.abs(residual) - 1

        def dual_box(self, cost, y):
            return DualBox(-cost, cost)

    certificate = certify(Problem([[0], [1]], [1, -1], Linear(), Lowered()), [0, 0], 0)
    assert certificate.primal_objective == 0
    assert not certificate.certified
    assert not certificate.valid_dual


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("solver", "problem", "cause"),
    [
        (Hybrid(), Problem(X, y + 1e12, RBF()), "Subtract a constant from y"),
        (CvxpyDual(), Problem(X, y + 1e12, RBF()), "Subtract a constant from y"),
        (Hybrid(), Problem(X, y, RBF(0.01), C=1e11), "magnifies the rounding"),
        (Hybrid(tol=1e-17), Problem(X, y, RBF()), "finer than float64"),
        (Hybrid(max_iter=1), Problem(X, y + 1e6, RBF(), C=1e6), "Raise max_iter"),
    ],
)
def test_a_miss_names_its_cause(solver, problem, cause):
    assert cause in solver.solve(problem).message


def test_a_hard_tube_that_needs_huge_coefficients_is_called_nearly_infeasible():
    problem = Problem([[0], [1e-5]], [0, 1], RBF(), HardTube(0.1))
    assert "nearly so" in Solution.from_dual(problem, [-4e9, 4e9]).message


def test_a_printed_solution_does_not_count_interior_point_noise_as_support_vectors():
    problem = Problem(X, y, RBF())
    exact, interior = Hybrid().solve(problem), CvxpyDual().solve(problem)
    assert len(interior.support) > len(exact.support)
    assert np.array_equal(np.flatnonzero(interior.is_support_vector), exact.support)
    assert f"{len(exact.support)} support vectors of 60 rows" in repr(interior)


def _skewed_tube():
    """Feasible with room to spare, though the least-squares fit leaves it."""
    random = np.random.default_rng(0)
    points, targets = random.normal(size=(1500, 40)), random.exponential(size=1500)
    return Problem(points, targets, Linear(), HardTube(0.45 * np.ptp(targets)))


def test_a_feasible_tube_is_settled_in_a_few_linear_programs(monkeypatch):
    linprog = Mock(wraps=scipy.optimize.linprog)
    monkeypatch.setattr(scipy.optimize, "linprog", linprog)
    assert infeasible_solution(_skewed_tube(), 1e-8, "The test") is None
    assert 1 <= linprog.call_count <= 5  # 360 edges, doubled four times, are more than all 3,000.


def test_the_linear_program_leaves_the_main_thread_free_to_hear_ctrl_c(monkeypatch):
    threads, linprog = [], scipy.optimize.linprog

    def recorded(*arguments, **keywords):
        threads.append(threading.current_thread())
        return linprog(*arguments, **keywords)

    monkeypatch.setattr(scipy.optimize, "linprog", recorded)
    infeasible_solution(_skewed_tube(), 1e-8, "The test")
    assert threads
    assert threading.main_thread() not in threads
