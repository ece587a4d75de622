"""The exported matrices state the problem: another library solves them to the same optimum."""

import cvxpy as cp
import numpy as np
import pytest
import qpsolvers

from qpsvr import RBF, Bounds, EpsilonInsensitive, Linear, Loss, Monotone, Polynomial, Problem, certify
from qpsvr.solvers import CvxpyPrimal, Hybrid
from qpsvr.verification import ALL_LOSSES
from qpsvr.verification.problems import points, problem_on

X = points(24)
TIGHT = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-11)
# Clarabel at those tolerances, beside an answer that is certified to 1e-8.
AGREE = {"rel": 2e-8, "abs": 1e-10}


def solved(matrices):
    found = qpsolvers.solve_problem(qpsolvers.Problem(*matrices), "clarabel", **TIGHT)
    return found, found.x @ matrices.P @ found.x / 2 + matrices.q @ found.x


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("kernel", [RBF(0.5), Polynomial(2, 0.5, 1)], ids=repr)
@pytest.mark.parametrize("loss", ALL_LOSSES, ids=repr)
def test_both_exports_have_the_optimum_and_give_back_beta(loss, kernel, fit_intercept):
    y, weights, n = problem_on(X, kernel, loss).y, np.arange(len(X)) % 3, len(X)
    problem = Problem(X, y, kernel, loss, C=2, sample_weight=weights, fit_intercept=fit_intercept)
    optimum = Hybrid().solve(problem).objective
    (primal, high), (dual, low) = solved(problem.primal_qp()), solved(problem.dual_qp())
    assert (high, -low) == pytest.approx((optimum, optimum), **AGREE)
    for beta in dual.x[:n] - dual.x[n:], primal.z[:n] - primal.z[n : 2 * n]:
        assert certify(problem, beta).dual_objective == pytest.approx(optimum, **AGREE)


def test_the_primal_of_a_linear_kernel_begins_with_w_and_b():
    y = problem_on(X, Linear(), EpsilonInsensitive()).y
    problem = Problem(X + 10, y, Linear())
    x = solved(problem.primal_qp())[0].x
    assert len(x) == 3 + 1 + 2 * len(X)
    assert certify(problem, Hybrid().solve(problem).beta, x[3], w=x[:3]).certified


def test_a_kernel_that_is_semidefinite_only_with_an_intercept_exports_a_convex_problem():
    problem = Problem(X, X[:, 0] ** 2, lambda A, B: -np.linalg.norm(A[:, None] - B, axis=2))
    optimum = Hybrid().solve(problem).objective
    assert (solved(problem.primal_qp())[1], -solved(problem.dual_qp())[1]) == pytest.approx(
        (optimum,) * 2, **AGREE
    )


def test_shape_constraints_are_in_the_primal_and_refused_by_the_dual():
    line = np.linspace(-3, 3, 20)[:, None]
    problem = Problem(
        line, np.sin(line[:, 0]), RBF(), constraints=[Monotone(line[::2]), Bounds(line, upper=0.5)]
    )
    assert solved(problem.primal_qp())[1] == pytest.approx(CvxpyPrimal().solve(problem).objective, **AGREE)
    with pytest.raises(ValueError, match="constraint"):
        problem.dual_qp()


def test_the_dense_dual_is_14():
    problem = Problem([[0], [1]], [0, 2], Linear(), EpsilonInsensitive(0.5), C=10)
    P, q, G, h, A, b, lb, ub = problem.dual_qp().dense()
    assert P.tolist() == [[0, 0, 0, 0], [0, 1, 0, -1], [0, 0, 0, 0], [0, -1, 0, 1]]
    assert (q.tolist(), G, h, A.tolist(), b.tolist()) == (
        [0.5, -1.5, 0.5, 2.5],
        None,
        None,
        [[1, 1, -1, -1]],
        [0],
    )
    assert (lb.tolist(), ub.tolist()) == ([0] * 4, [10] * 4)


@pytest.mark.parametrize("export", [Problem.primal_qp, Problem.dual_qp])
def test_too_many_rows_and_a_loss_without_a_box_are_refused(export):
    class Absolute(Loss):
        def expression(self, residual, y):
            return cp.abs(residual)

    with pytest.raises(ValueError, match="50,000 rows"):
        export(Problem(np.zeros((50_000, 1)), np.zeros(50_000), RBF()))
    with pytest.raises(ValueError, match="dual_box"):
        export(Problem(X, X[:, 0], RBF(), Absolute()))
