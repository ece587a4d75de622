"""A few far-out targets or very heavy weights change neither the other rows' fit nor the verdict on it."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.preprocessing import scale

from qpsvr import (
    RBF,
    SVR,
    DualBox,
    EpsilonInsensitive,
    HardTube,
    Huber,
    Linear,
    Loss,
    Monotone,
    NuSVR,
    NuTube,
    Pinball,
    Polynomial,
    Problem,
    QuantileSVR,
    Region,
    SquaredEpsilonInsensitive,
    Status,
    audit,
    certify,
    compare,
    verdict,
)
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid

#: A gap of 1e-8 fixes f to about 1e-4 in each of two fits, and the objectives here are some hundreds.
SAME_FIT = 1e-3
CODES = [9999999999, 1e20, -3.4e38, 1e300]


def friedman(rows):
    return tuple(map(scale, make_friedman1(rows, noise=1, random_state=0)))


def coded(y, code, count=5):
    return np.r_[np.full(count, code), y[count:]]


class Absolute(Loss):
    shift_invariant = True

    def expression(self, residual, y):
        return cp.abs(residual)


class BoxedAbsolute(Absolute):
    def dual_box(self, cost, y):
        return DualBox(-cost, cost)


@pytest.mark.parametrize(
    "model", [SVR(), SVR(kernel="linear"), SVR(loss="huber"), NuSVR(), QuantileSVR()], ids=repr
)
@pytest.mark.parametrize("code", CODES)
def test_how_far_out_an_outlier_lies_changes_nothing(model, code):
    X, y = friedman(1500)
    near, far = (clone(model).fit(X, coded(y, value)) for value in (np.copysign(1000, code), code))
    assert far.certificate_.certified
    assert np.abs(far.predict(X) - near.predict(X)).max() < SAME_FIT
    assert far.certificate_.scale == pytest.approx(near.certificate_.scale)
    assert far.certificate_.region_counts[Region.ON] == near.certificate_.region_counts[Region.ON]


@pytest.mark.parametrize("solver", [SMO(), Hybrid(), CvxpyPrimal(), CvxpyDual()], ids=lambda each: each.name)
@pytest.mark.parametrize("kernel", [RBF(0.1), Linear()], ids=repr)
@pytest.mark.parametrize(
    "loss", [EpsilonInsensitive(), Huber(0.5, 0.1), Pinball(0.8), NuTube(), BoxedAbsolute()], ids=repr
)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_every_solver_certifies_the_fit_of_the_other_rows(solver, kernel, loss, fit_intercept):
    X, y = friedman(61)
    near, far = (
        Problem(X, np.r_[codes, y[3:]], kernel, loss, fit_intercept=fit_intercept)
        for codes in ([100, 100, -100], [1e12, 1e20, -1e6])
    )
    expected, found = Hybrid().solve(near), solver.solve(far)
    assert found.status is Status.OPTIMAL
    assert np.abs(found.fitted - expected.fitted).max() < SAME_FIT
    assert (
        max(each.relative for each in found.certificate.residuals.values()) < 1e-4
    )  # (9) is a root of the gap.
    assert np.array_equal(found.is_support_vector, expected.is_support_vector)


@pytest.mark.parametrize("share", [0.2, 0.4])
def test_many_coded_targets_change_nothing_either(share):
    X, y = friedman(300)
    near, far = (SVR().fit(X, coded(y, code, int(300 * share))) for code in (1e4, 1e15))
    assert np.abs(far.predict(X) - near.predict(X)).max() < SAME_FIT


@pytest.mark.parametrize("solver", ["hybrid", "cvxpy-primal", "cvxpy-dual"])
def test_outliers_among_equal_targets_change_nothing(solver):
    X, _ = friedman(100)
    near, far = (SVR(solver=solver).fit(X, coded(np.zeros(100), code)) for code in (1e3, 1e15))
    assert np.abs(far.predict(X) - near.predict(X)).max() < SAME_FIT


@pytest.mark.parametrize("solver", [Hybrid(), CvxpyPrimal(), CvxpyDual()], ids=lambda each: each.name)
def test_a_far_out_target_that_f_should_follow_is_followed(solver):
    x = np.r_[1e7, np.linspace(-1, 1, 40)][:, None]
    y = 3 * x[:, 0] + np.r_[0, np.random.default_rng(0).normal(0, 0.1, 40)]
    solution = solver.solve(Problem(x, y, Linear(), C=1e-3))
    assert solution.predict([[1e7]])[0] == pytest.approx(3e7, rel=1e-7)


@pytest.mark.parametrize("solver", [SMO(), Hybrid(), CvxpyPrimal(), CvxpyDual()], ids=lambda each: each.name)
@pytest.mark.parametrize(
    "loss", [EpsilonInsensitive(0.01), Pinball(), NuTube(), SquaredEpsilonInsensitive(0.0)], ids=repr
)
def test_a_narrow_peak_is_no_outlier(solver, loss):
    x = np.linspace(-20, 20, 81)[:, None]
    y = np.exp(-(x[:, 0] ** 2))
    solution = solver.solve(Problem(x, y, RBF(2.0), loss, C=100))
    assert solution.status is Status.OPTIMAL
    assert np.abs(solution.residuals).max() < 0.02


@pytest.mark.parametrize("code", CODES)
def test_a_model_that_suits_only_the_outliers_is_rejected(code):
    X, y = friedman(200)
    problem = Problem(X, coded(y, code), RBF(0.1))
    useless = np.sign(code) * np.r_[np.ones(5), -np.ones(5), np.zeros(190)]
    certificate = certify(problem, useless)
    assert certificate.gap < 1e-7 * certificate.primal_objective
    assert certificate.relative_gap > 0.1
    assert not certificate.certified
    assert "what a model can change" in certificate.verdict


def test_an_audit_gives_the_same_verdict_however_far_out_the_outlier():
    X, y = friedman(200)
    for tol in 1e-3, 3.0:
        near, far = (
            audit(svm.SVR(tol=tol).fit(X, coded(y, code)), X, coded(y, code), tol=1e-2)
            for code in (1e3, 1e12)
        )
        assert near.certified is far.certified is (tol < 1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["hybrid", "smo"])
@pytest.mark.parametrize("weight", [1e6, 1e9, 1e12])
def test_heavy_rows_that_contradict_each_other_do_not_hide_the_rest(solver, weight):
    X, y = friedman(400)
    X[1], y[:2] = X[0], (y[0] - 2, y[0] + 2)
    near, far = (
        SVR(gamma=0.1, solver=solver).fit(X, y, coded(np.ones(400), each, 2)) for each in (10, weight)
    )
    # f is a sum with terms of ±weight, which at 1e12 leaves it about three digits.
    assert np.abs(far.predict(X) - near.predict(X)).max() < SAME_FIT + 1e-14 * weight
    useless = np.r_[-weight, weight, np.zeros(398)]
    assert certify(far.build_problem(X, y, coded(np.ones(400), weight, 2)), useless).relative_gap > 0.1


@pytest.mark.parametrize("weight", [1e6, 1e9, 1e12, 1e15])
def test_heavy_rows_that_f_can_suit_are_certified(weight):
    X, y = friedman(400)
    assert SVR(gamma=0.1).fit(X, y, coded(np.ones(400), weight)).certificate_.certified


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_weights_that_decay_over_many_orders_are_certified(kernel):
    X, y = friedman(400)
    assert SVR(kernel=kernel, C=100).fit(100 * X, y, 0.8 ** np.arange(400)).certificate_.certified


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("epsilon", [0.0, 0.1])
def test_a_spike_in_f_does_not_hide_the_rows_that_it_leaves_alone(epsilon):
    x = np.linspace(0, 30, 91)[:, None]
    x[0], y = -1000, np.sin(x[:, 0])
    problem = Problem(x, coded(y, 1e9, 1), RBF(1.0), SquaredEpsilonInsensitive(epsilon), fit_intercept=False)
    expected = Hybrid().solve(problem.replace(y=y))
    assert np.abs(Hybrid().solve(problem).fitted - expected.fitted)[1:].max() < SAME_FIT
    assert not certify(problem, coded(np.zeros(91), (1e9 - epsilon) / 2, 1)).certified


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", [Hybrid(), CvxpyPrimal(), CvxpyDual()], ids=lambda each: each.name)
@pytest.mark.parametrize("epsilon", [0.0, 0.1])
@pytest.mark.parametrize("code", [1e4, 1e8, 1e12])
def test_a_hard_tube_that_is_certified_holds_every_row(solver, epsilon, code):
    X, y = friedman(40)
    solution = solver.solve(Problem(X, coded(y, code, 1), RBF(1.0), HardTube(epsilon)))
    assert solution.status is not Status.OPTIMAL or np.abs(solution.residuals).max() < epsilon + 1e-6
    assert solution.status is Status.OPTIMAL or code > 1e4 or solver.name != "Hybrid"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("code", [1e6, 1e12])
def test_a_far_out_target_does_not_hide_an_infeasible_tube(code):
    repeated = Problem([[0], [0], [1], [2], [3]], [0, 1, 0.5, 0, code], RBF(1.0), HardTube(0.1))
    # A reported tube is rounded up by 2e-9 of the range of the targets that show it.
    assert Hybrid().solve(repeated).narrowest_epsilon == pytest.approx(0.5, abs=3e-9 * 1e6)
    bent = Problem([[-1], [0], [1], [2], [code]], [-1, 1, 1, 2, code], Linear(), HardTube(0.1))
    assert Hybrid().solve(bent).status is Status.INFEASIBLE


@pytest.mark.parametrize("loss", [EpsilonInsensitive(), Absolute()], ids=repr)
@pytest.mark.parametrize("code", [1e12, 1e20])
def test_a_shape_constraint_holds_and_the_fit_is_the_same_beside_an_outlier(loss, code):
    x = np.linspace(-3, 3, 41)[:, None]
    y = np.tanh(x[:, 0]) + np.random.default_rng(0).normal(0, 0.2, 41)
    near, far = (
        CvxpyPrimal().solve(Problem(x, coded(y, value, 1), RBF(1.0), loss, constraints=[Monotone(x)]))
        for value in (10, code)
    )
    assert far.status is Status.OPTIMAL
    assert np.diff(far.fitted).min() > -1e-7
    assert np.abs(far.fitted - near.fitted).max() < SAME_FIT


def test_the_comparison_agrees_beside_an_outlier():
    X, y = friedman(61)
    table = compare(Problem(X, coded(y, 1e15, 2), RBF(0.1)), [CvxpyPrimal(), CvxpyDual(), SMO(), Hybrid()])
    assert verdict(table).text.startswith("4 of 4 solvers agree")
    assert table["prediction_difference"].max() < SAME_FIT


@pytest.mark.parametrize(("loss", "signs"), [(Pinball(0.1), [1]), (EpsilonInsensitive(), [1, -1])], ids=repr)
def test_even_a_majority_of_coded_targets_changes_nothing_if_f_stays_with_the_rest(loss, signs):
    X, y = friedman(300)
    near, far = (SVR(loss=loss).fit(X, np.r_[code * np.resize(signs, 166), y[166:]]) for code in (1e4, 1e12))
    assert np.abs(far.predict(X) - near.predict(X)).max() < SAME_FIT


@pytest.mark.parametrize("loss", ["huber", "squared_epsilon_insensitive"])
def test_a_row_of_almost_no_weight_is_as_good_as_absent(loss):
    X, y = friedman(200)
    tiny, none = (SVR(loss=loss).fit(X, y, coded(np.ones(200), weight, 1)) for weight in (1e-40, 0))
    assert np.abs(tiny.predict(X) - none.predict(X)).max() < SAME_FIT


@pytest.mark.parametrize("code", [1e6, 1e12])
def test_an_open_model_may_restrict_its_slacks_beside_an_outlier(code):
    X, y = friedman(60)

    def solved(value):
        model = CvxpyPrimal().formulate(Problem(X, coded(y, value, 1), RBF(0.1)))
        return model.subject_to(model.xi_lower <= 0.05).solve()

    near, far = solved(10), solved(code)
    assert np.abs(far.fitted - near.fitted).max() < SAME_FIT
    assert far.objective == pytest.approx(near.objective + code - 10, abs=1e-5 + 1e-15 * code)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_constraint_that_makes_f_follow_an_outlier_is_not_called_infeasible():
    X, y = friedman(30)
    model = CvxpyPrimal().formulate(Problem(X, coded(y, 1e5, 1), RBF(1.0)))
    assert model.subject_to(model.xi_upper <= 1).solve().fitted[0] == pytest.approx(1e5 - 1.1, abs=1e-2)


@pytest.mark.parametrize("seed", range(5))
def test_a_locally_weighted_polynomial_is_certified(seed):
    X = np.random.default_rng(seed).normal(size=(250, 4))
    problem = Problem(
        X,
        np.sin(X[:, 0]),
        Polynomial(3, 0.25, 1),
        SquaredEpsilonInsensitive(0.01),
        sample_weight=np.exp(-5 * (X**2).sum(axis=1)),
    )
    assert Hybrid().solve(problem).status is Status.OPTIMAL
