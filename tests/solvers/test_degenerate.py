"""Problems whose answer lies where many edges meet, or whose numbers hide the answer's size."""

import cvxpy as cp
import numpy as np
import pytest

from qpsvr import RBF, Formulation, Function, Linear, Status
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid

any_qp = pytest.mark.parametrize("solver", [Hybrid, CvxpyPrimal, CvxpyDual])


def assert_optimum(answer, optimum):
    assert (answer.status, answer.objective) == (Status.OPTIMAL, pytest.approx(optimum, rel=2e-8, abs=0))


@any_qp
@pytest.mark.parametrize("floor", [1e-7, 1e-15])
def test_a_tiny_floor_does_not_hide_how_far_the_prices_pull(solver, floor):
    gains, sizes, x = *np.random.default_rng(0).uniform(0.5, 2, (2, 12)), cp.Variable(12)
    answer = solver().solve(Formulation(-gains @ x, [sizes @ x <= 3, x >= floor]))
    # Whatever the floors leave goes to the item that gains most for its size.
    assert_optimum(answer, -floor * gains.sum() - (3 - floor * sizes.sum()) * (gains / sizes).max())


@any_qp
def test_small_targets_beside_an_idle_limit_are_not_taken_for_zero(solver):
    w = cp.Variable(2)
    constraints = [w[0] + w[1] >= 2e-9, w[0] + 3 * w[1] >= 3e-9, w >= 0, w <= 1e6]
    assert_optimum(solver().solve(Formulation(w[0] + 2 * w[1], constraints)), 2.5e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@any_qp
def test_a_contradiction_is_not_lost_in_the_rounding_of_a_huge_answer(solver):
    x = cp.Variable(5)
    pulled = Formulation(1e-12 * cp.sum_squares(x) - cp.sum(x), [x[0] - x[1] >= 1, x[0] - x[1] <= 0.999])
    chain = [x[0] - x[1] >= 1e-6, x[0] - x[1] <= 0, x[1:-1] >= x[2:], x[-1] >= 1e9]
    assert solver().solve(pulled).status is Status.INFEASIBLE
    assert solver().solve(Formulation(cp.sum_squares(x), chain)).status is not Status.OPTIMAL


def transport(n=6):
    """Equal amounts make it degenerate, and one equality follows from the others."""
    a, b = np.sort(np.random.default_rng(0).normal(size=(2, n)))
    plan = cp.Variable((n, n), nonneg=True)
    constraints = [cp.sum(plan, axis=0) == 0.1, cp.sum(plan, axis=1) == 0.1, cp.trace(plan[::-1]) <= 0]
    return Formulation(cp.sum(cp.multiply((a[:, None] - b) ** 2, plan)), constraints), (
        (a - b) ** 2
    ).sum() / 10


@any_qp
def test_a_degenerate_lp_gets_its_certificate(solver):
    model, optimum = transport()
    assert_optimum(solver().solve(model), optimum)


def test_a_reference_says_when_its_back_ends_answer_had_to_be_finished():
    def is_finished(answer):
        return any("own answer was not certified" in note for note in answer.certificate.notes)

    x = cp.Variable(3)
    assert is_finished(CvxpyPrimal().solve(transport()[0]))
    assert not is_finished(CvxpyPrimal().solve(Formulation(cp.norm1(x - 1) + cp.sum_squares(x))))
    assert not is_finished(Hybrid().solve(transport()[0]))


@pytest.mark.parametrize("solver", [CvxpyPrimal, CvxpyDual])
@pytest.mark.parametrize("size", [1e5, 1e8])
def test_a_reference_finds_a_margin_that_costs_far_less_than_one_error(solver, size):
    X, f, b = size * np.array([[-3.0], [-1], [1], [2]]), Function(Linear()), cp.Variable()
    hinge = cp.sum(cp.pos(1 - cp.multiply(np.sign(X[:, 0]), f(X) + b)))
    assert_optimum(solver().solve(Formulation(f.squared_norm / 2 + 10 * hinge)), 0.5 / size**2)


def test_idle_limits_within_one_constraint_do_not_blind_the_primal():
    x, A = cp.Variable(2), np.array([[1, 1], [1, -1], [-1, 2], [3, 1]])
    model = Formulation(cp.sum_squares(x - 3), [A @ x <= np.array([2, 1e15, 1e15, 1e9])])
    assert_optimum(CvxpyPrimal().solve(model), 8)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", ["largest", "worse half"])
@pytest.mark.parametrize("has_kernel", [False, True])
def test_one_outlier_does_not_move_the_fit_of_a_nested_loss(loss, has_kernel):
    x = np.linspace(-1, 1, 40)

    def fitted(outlier):
        y, f, w = 2 * x + 0.2 * np.sin(40 * x), Function(RBF(1)), cp.Variable()
        values, norm = (f(x[:, None]), f.squared_norm) if has_kernel else (w * x, cp.square(w))
        losses = cp.pos(cp.abs(np.where(np.arange(40) == 3, outlier, y) - values - cp.Variable()) - 0.1)
        halves = cp.maximum(cp.sum(losses[::2]), cp.sum(losses[1::2]))
        Hybrid().solve(Formulation(norm / 2 + (cp.sum_largest(losses, 20) if loss == "largest" else halves)))
        return values.value

    # Beside 1e9 rounding leaves a gap of about 1e-6, and f is as near as the root of that.
    assert fitted(1e9) == pytest.approx(fitted(100), abs=5e-3)


SPLITS = {
    "huber": (lambda r, g: cp.sum_squares(r - g) + 0.6 * cp.norm1(g), lambda r: cp.sum(cp.huber(r, 0.3))),
    "scaled": (
        lambda r, g: 0.6 * cp.norm1(r + 2 * g - 2) + cp.sum_squares(2 - 2 * g),
        lambda r: cp.sum(cp.huber(r, 0.3)),
    ),
    "two tubes": (
        lambda r, g: cp.sum(cp.pos(cp.abs(r - g) - 0.1) + 3 * cp.pos(cp.abs(g) - 0.2)),
        lambda r: cp.sum(cp.pos(cp.abs(r) - 0.3)),
    ),
    "two squares": (lambda r, g: cp.sum_squares(r - g) + cp.sum_squares(g), lambda r: cp.sum_squares(r) / 2),
}


@pytest.mark.parametrize("name", SPLITS)
def test_a_residual_that_is_split_between_two_losses_has_the_optimum_of_their_merger(name):
    random, f = np.random.default_rng(0), Function(RBF(0.5))
    X = random.normal(size=(60, 2))
    r = np.sin(X[:, 0]) + 0.3 * random.standard_t(3, 60) - f(X) - cp.Variable()
    split, merged = SPLITS[name]
    expected = Hybrid().solve(Formulation(f.squared_norm / 2 + merged(r))).objective
    assert_optimum(SMO().solve(Formulation(f.squared_norm / 2 + split(r, cp.Variable(60)))), expected)


@any_qp
def test_limits_that_are_all_tiny_still_hold_the_answer(solver):
    x = cp.Variable(2)
    answer = solver().solve(Formulation(cp.sum_squares(x) - x[0], [x >= 1e-12, cp.sum(x) <= 3e-12]))
    assert_optimum(answer, -2e-12)


@any_qp
def test_a_small_constant_in_an_equality_does_not_hide_the_pull_of_the_objective(solver):
    x = cp.Variable(3)
    objective = cp.sum_squares(x) - 2 * np.array([1, -2, 3]) @ x
    assert_optimum(solver().solve(Formulation(objective, [x >= 0, x[0] + x[1] - x[2] == 1e-9])), -8)


@pytest.mark.parametrize("solver", [SMO, CvxpyDual])
def test_a_long_chain_of_growth_reaches_its_compound_interest(solver):
    x = cp.Variable(600)
    answer = solver().solve(Formulation(-x[-1], [x[1:] == 1.02 * x[:-1], x[0] >= 0, x[0] <= 1]))
    assert_optimum(answer, -(1.02**599))
