"""A far target adds nothing to the scale, also where presolve leaves its loss in a slack variable."""

import cvxpy as cp
import numpy as np
import pytest

from qpsvr import RBF, Formulation, Function, Status
from qpsvr.solvers import SMO, Hybrid

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
random = np.random.default_rng(0)
X = random.uniform(-2, 2, (40, 2))
y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * random.normal(size=40)


def three_pieces(r):
    return cp.maximum(cp.abs(r) - 0.1, 2 * cp.abs(r) - 1, 0)


def free_width(r):
    width = cp.Variable()
    return 16 * width + cp.sum(cp.pos(cp.abs(r) - width))


LOSSES = {
    "free width": free_width,
    "three pieces": lambda r: cp.sum(three_pieces(r)),
    "loss of a slack": lambda r: cp.sum(cp.huber(three_pieces(r), 0.3)),
    "pairs": lambda r: cp.sum(cp.maximum(cp.abs(r[:20]), cp.abs(r[20:]))),
    "largest": lambda r: cp.sum_largest(cp.abs(r), 20),
}


OTHER_TERMS = {
    "none": lambda b, r: 0,
    "prior": lambda b, r: cp.square(b - 1),
    "loss on near rows": lambda b, r: cp.sum(cp.abs(r[30:])),
    "loss on all rows": lambda b, r: cp.sum(cp.huber(r, 0.5)),
}


def stated(loss, far, count, has_function=True, other="none"):
    f, w, b = Function(RBF(1)), cp.Variable(2), cp.Variable()
    values, norm = (f(X), f.squared_norm) if has_function else (X @ w, cp.sum_squares(w))
    r = y + far * (np.arange(40) < count) - values - b
    return Formulation(norm / 2 + 10 * LOSSES[loss](r) + OTHER_TERMS[other](b, r))


@pytest.mark.parametrize("has_function", [True, False])
@pytest.mark.parametrize(("count", "other"), [(1, "none"), (6, "none"), (6, "loss on near rows")])
@pytest.mark.parametrize("loss", LOSSES)
def test_moving_far_targets_further_out_does_not_change_the_scale(loss, count, other, has_function):
    near, far = (Hybrid().solve(stated(loss, size, count, has_function, other)) for size in (1e4, 1e5))
    assert near.status is far.status is Status.OPTIMAL
    assert far.certificate.scale == pytest.approx(near.certificate.scale, rel=0.01)


@pytest.mark.parametrize("other", OTHER_TERMS)
@pytest.mark.parametrize("count", [1, 6])
def test_a_rough_answer_beside_far_targets_is_not_optimal(count, other):
    assert SMO(max_iter=100).solve(stated("free width", 1e11, count, other=other)).status is Status.MAX_ITER


x = np.linspace(-2, 2, 40)
BASES = {
    "powers": np.vander(x, 6),
    "hats": np.c_[np.maximum(1 - np.abs(2 * x[:, None] - np.arange(-4, 5)), 0)[:, 1:], np.ones(40)],
}


@pytest.mark.parametrize("basis", BASES)
@pytest.mark.parametrize("sharpness", [10, 20])
@pytest.mark.parametrize("loss", [lambda r: cp.sum_largest(cp.abs(r), 10), cp.norm_inf, LOSSES["pairs"]])
def test_the_tails_of_a_peak_do_not_set_the_scale(loss, sharpness, basis):
    r = np.exp(-sharpness * x**2) - BASES[basis] @ cp.Variable(BASES[basis].shape[1])
    answer = Hybrid().solve(Formulation(loss(r)))
    assert answer.status is Status.OPTIMAL
    assert answer.certificate.scale > answer.objective / 100


@pytest.mark.parametrize("basis", [BASES["powers"], BASES["hats"][:, :-1], np.eye(3)[np.arange(40) % 3]])
@pytest.mark.parametrize(
    "loss",
    [
        LOSSES["three pieces"],
        free_width,
        lambda r: cp.norm_inf(r) + cp.norm1(r),
        lambda r: cp.max(r) + cp.norm1(r),
    ],
)
def test_sparse_weights_and_a_shared_slack_do_not_hide_a_far_target(loss, basis):
    w = cp.Variable(basis.shape[1])
    r = np.sin(2 * x) + 1e6 * (np.arange(40) == 20) - basis @ w
    answer = Hybrid().solve(Formulation(cp.sum_squares(w) / 2 + 10 * loss(r)))
    assert answer.status is Status.OPTIMAL
    assert answer.certificate.scale < answer.objective / 1e3


def epigraph(r):
    total = cp.Variable()
    return total, [cp.sum(three_pieces(r)) <= total]


def budget(r):
    slacks = cp.Variable(40)
    return cp.sum(slacks), [three_pieces(r) <= slacks, cp.sum(slacks) <= 1e7]


NESTED = {
    "epigraph": epigraph,
    "budget": budget,
    "one side": lambda r: (cp.sum(cp.maximum(r, 2 * r - 1, 0)), []),
}


@pytest.mark.parametrize("model", ["kernel", "line", "groups"])
@pytest.mark.parametrize("loss", NESTED)
def test_a_slack_in_a_second_constraint_does_not_hide_a_far_target(loss, model):
    def solved(far):
        f, basis = Function(RBF(1)), np.vander(x, 2) if model == "line" else np.eye(4)[np.arange(40) // 10]
        w = cp.Variable(basis.shape[1])
        values, norm = (
            (f(x[:, None]), f.squared_norm) if model == "kernel" else (basis @ w, cp.sum_squares(w))
        )
        cost, constraints = NESTED[loss](np.where(np.arange(40) == 22, far, np.sin(2 * x)) - values)
        return Hybrid().solve(Formulation(norm / 2 + 10 * cost, constraints)), values.value

    # These losses are linear far out, so the distance of the target does not change the minimiser.
    (near, expected), (far, fitted) = solved(100), solved(1e6)
    assert near.status is far.status is Status.OPTIMAL
    assert far.certificate.scale < far.objective / 1e3
    assert fitted == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("far", [1e3, 1e8, 1e12])
@pytest.mark.parametrize("degree", [1, 3])
def test_a_rough_fit_under_nested_slacks_is_not_optimal(degree, far):
    def stated_at(target):
        values = np.vander(x, degree + 1) @ (w := cp.Variable(degree + 1))
        r = np.where(np.arange(40) == 22, target, np.sin(2 * x) + y / 10) - values
        return cp.sum_squares(w) / 2 + 10 * cp.sum_largest(cp.pos(cp.abs(r) - 0.1), 20), values

    (near, expected), (objective, fitted) = stated_at(100), stated_at(far)
    cp.Problem(cp.Minimize(near)).solve(cp.CLARABEL, tol_gap_rel=1e-12, tol_gap_abs=1e-12)
    answer = Hybrid().solve(Formulation(objective))
    assert answer.status is not Status.OPTIMAL or fitted.value == pytest.approx(expected.value, abs=1e-3)


def test_a_residual_split_into_two_parts_does_not_hide_a_far_target():
    w, (above, below) = cp.Variable(8), (cp.Variable(40, nonneg=True) for _ in range(2))
    r = np.where(np.arange(40) == 22, 1e6, np.sin(2 * x)) - BASES["hats"][:, :-1] @ w
    loss = cp.sum(cp.maximum(above + below, 2 * (above + below) - 1))
    answer = Hybrid().solve(Formulation(10 * cp.sum_squares(cp.diff(w)) + 2 * loss, [above - below == r]))
    assert answer.status is Status.OPTIMAL
    assert answer.certificate.scale < answer.objective / 1e3


@pytest.mark.parametrize("demand", [1e5, 1e8])
def test_a_covering_problem_with_a_penalty_counts_its_whole_objective(demand):
    u, needed = cp.Variable(20), np.where(np.arange(19) == 9, demand, np.linspace(1, 2, 19))
    answer = Hybrid().solve(Formulation(cp.sum_squares(u), [u[1:] + u[:-1] >= needed]))
    assert answer.status is Status.OPTIMAL
    assert answer.certificate.scale == pytest.approx(demand**2 / 2)


def test_a_slack_with_a_price_and_a_penalty_does_not_hide_a_far_target():
    w, s, groups = cp.Variable(4), cp.Variable(40, nonneg=True), np.arange(40) // 10
    r = np.where(np.arange(40) == 22, 1e9, np.sin(2 * x)) - np.eye(4)[groups] @ w
    cost = cp.sum_squares(w) / 2 + 10 * cp.sum(s) + cp.sum_squares(s)
    answer = Hybrid().solve(Formulation(cost, [s >= r, s >= 2 * r - 1]))
    # The groups are independent, and no weight gains from going beyond its own largest target.
    assert answer.status is not Status.OPTIMAL or np.abs(w.value[[0, 1, 3]]).max() <= 1 + 1e-6
