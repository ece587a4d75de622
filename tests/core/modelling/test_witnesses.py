"""A witness can be checked with nothing but the user's own constraints."""

import pickle

import cvxpy as cp
import numpy as np
import pytest

from qpsvr import RBF, Formulation, Function, Linear, Status
from qpsvr.core.outcome import warnings_silenced
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid

random = np.random.default_rng(0)
X, y = random.normal(size=(20, 2)), random.normal(size=20)
every_solver = pytest.mark.parametrize("solver", [Hybrid, SMO, CvxpyPrimal, CvxpyDual])


def solved(solver, *statement):
    with warnings_silenced():
        return solver().solve(Formulation(*statement))


@every_solver
def test_the_multipliers_of_an_infeasible_lp_are_farkass(solver):
    A, h, x = (
        np.array([[1.0, 2, 0], [0, -1, 3], [5, 5, 5]]),
        np.array([1.0, 2, 99]),
        cp.Variable(3, "x", nonneg=True),
    )
    limits, total = A @ x <= h, cp.sum(x) == 9
    witness = solved(solver, cp.sum_squares(x), [limits, total]).witness
    first, second, signs = witness.multipliers.values()
    assert list(witness.multipliers) == ["constraint 0", "constraint 1", "the bound on x"]
    assert (witness.multiplier(limits) is first, first.min() >= 0, signs.min() >= 0) == (True, True, True)
    assert first @ A + second - signs == pytest.approx(0, abs=1e-14)
    assert -first @ h - 9 * second == pytest.approx(witness.margin)
    assert witness.margin > 0


@every_solver
def test_rows_that_no_line_separates_are_those_of_the_witness(solver):
    f, b, labels = Function(Linear()), cp.Variable(), np.sign(y)
    answer = solved(solver, f.squared_norm, [margins := cp.multiply(labels, f(X) + b) >= 1])
    alpha = answer.witness.multiplier(margins)
    assert alpha * labels @ np.c_[X, np.ones(20)] == pytest.approx(0, abs=1e-14)
    assert (alpha.min(), alpha.sum()) == (0, pytest.approx(answer.witness.margin))
    assert "constraint 0: " in repr(answer)


@every_solver
def test_a_repeated_point_with_two_targets_is_the_witness_for_any_kernel(solver):
    f, points = Function(RBF(2)), np.vstack([X, X[3]])
    answer = solved(solver, f.squared_norm, [tube := cp.abs(np.append(y, y[3] + 1) - f(points)) <= 0.1])
    assert answer.witness.multiplier(tube) == pytest.approx(1.0 * np.isin(np.arange(21), [3, 20]))
    assert answer.witness.margin == pytest.approx(0.8)


@every_solver
@pytest.mark.parametrize("kernel", [RBF(1), Linear()], ids=repr)
def test_the_objective_falls_along_a_ray_that_stays_feasible(kernel, solver):
    f, b, slack = Function(kernel), cp.Variable(), cp.Variable(20, nonneg=True)
    constraints = [f(X) + b + slack >= y, f(X[:2]) - f(X[2:4]) == 1]
    witness = solved(solver, f.squared_norm + cp.sum(slack) - 30 * b, constraints).witness
    witness = pickle.loads(pickle.dumps(witness))
    start = witness.point.value(f.squared_norm + cp.sum(slack) - 30 * b)
    for t in 0, 1, 1e6:
        values, intercept, slacks = (
            witness.point.value(e) + t * witness.direction.value(e) for e in (f(X), b, slack)
        )
        assert min(slacks.min(), (values + intercept + slacks - y).min()) >= -1e-8 * (1 + t)
        assert values[:2] - values[2:4] == pytest.approx([1, 1])
        objective = witness.point.value(f.squared_norm) + slacks.sum() - 30 * intercept
        assert objective <= start + t * witness.slope + 1e-8 * (1 + t)
    assert witness.slope < 0
    assert "falls by" in repr(witness)


@every_solver
def test_a_formulation_without_a_feasible_point_is_not_unbounded(solver):
    x = cp.Variable(2)
    assert solved(solver, -x[0] - x[1], [x[0] - x[1] >= 1, x[1] - x[0] >= 0]).status is Status.INFEASIBLE


def test_beyond_a_qp_only_linear_constraints_give_a_witness():
    x = cp.Variable(2)
    assert solved(CvxpyPrimal, cp.norm(x), [x >= 1, cp.sum(x) <= 1]).witness.margin == pytest.approx(1)
    for statement, claim in (
        ((0, [cp.norm(x) <= 1, x >= 2]), "infeasible"),
        ((cp.norm(x) - 2 * x[0],), "unbounded"),
    ):
        answer = solved(CvxpyPrimal, *statement)
        assert (answer.status, answer.witness) == (Status.INACCURATE, None)
        assert f"calls the formulation {claim}, but gives no witness" in answer.message


def test_an_optimal_answer_has_no_witness():
    assert solved(Hybrid, cp.square(cp.Variable() - 1)).witness is None
