"""Whatever a ``Problem`` can do, a ``Formulation`` can, and the other way round."""

import os

import cvxpy as cp
import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import cdist
from scipy.special import xlogy

from qpsvr import (
    RBF,
    EpsilonInsensitive,
    Formulation,
    Function,
    HardTube,
    Hinge,
    Huber,
    Laplacian,
    Linear,
    Monotone,
    NuTube,
    Pinball,
    Precomputed,
    Problem,
    Solution,
    SquaredEpsilonInsensitive,
    Status,
    certify,
)
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid

DRAWS = int(os.environ.get("QPSVR_DRAWS", 6))
every_solver = pytest.mark.parametrize(
    "solver", [Hybrid(), SMO(), CvxpyPrimal(), CvxpyDual()], ids=lambda each: each.name
)
random = np.random.default_rng(0)
X = random.uniform(-2, 2, (40, 2))
y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * random.normal(size=40)


def outside(r):
    return cp.pos(cp.abs(r) - 0.1)


def with_width(r, cost, labels):
    width = cp.Variable(nonneg=True)
    return 0.4 * cost.sum() * width + cost @ cp.pos(cp.abs(r) - width), []


#: Each built-in loss, and its objective and constraints as a paper would write them.
LOSSES = {
    EpsilonInsensitive(0.1): lambda r, cost, labels: (cost @ outside(r), []),
    HardTube(0.1): lambda r, cost, labels: (0, [cp.abs(r) <= 0.1]),
    Pinball(0.8): lambda r, cost, labels: (cost @ cp.maximum(0.8 * r, -0.2 * r), []),
    SquaredEpsilonInsensitive(0.1): lambda r, cost, labels: (cost @ cp.square(outside(r)) / 2, []),
    Huber(0.3): lambda r, cost, labels: (cost @ cp.huber(r, 0.3) / 2, []),
    NuTube(0.4): with_width,
    Hinge(): lambda r, cost, labels: (cost @ cp.pos(cp.multiply(labels, r)), []),
}


def minus_distance(A, B):
    return -cdist(A, B)


def tube(points, targets, kernel, C=1.0):
    f = Function(kernel)
    return Formulation(f.squared_norm / 2 + C * cp.sum(outside(targets - f(points) - cp.Variable())))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_a_loss_has_one_status_objective_and_scale_however_it_is_stated(loss):
    for seed in range(DRAWS):
        draw = np.random.default_rng(seed)
        rows, has_b, C = draw.integers(10, 40), seed % 3 > 0, 10 ** draw.uniform(-1, 2)
        points, weights = draw.normal(size=(rows, 3)), draw.uniform(0.5, 2, rows)
        targets = np.sin(points[:, 0]) + 0.3 * draw.normal(size=rows) + 5 * (seed % 2)
        kernel = [RBF(1.0), Laplacian(0.5), minus_distance][draw.integers(2 + has_b)]
        if loss == Hinge():
            targets = np.where(points[:, 0] > 0.3 * draw.normal(size=rows), 1.0, -1.0)
        elif seed % 4 == 1 and not isinstance(loss, HardTube | SquaredEpsilonInsensitive):
            targets[0] = 1e6
        weights[1] *= 1e4 if seed % 5 == 2 else 1

        f = Function(kernel)
        objective, constraints = LOSSES[loss](
            targets - f(points) - (cp.Variable() if has_b else 0), C * weights, targets
        )
        stated = Hybrid().solve(Formulation(f.squared_norm / 2 + objective, constraints))
        built_in = Hybrid().solve(
            Problem(points, targets, kernel, loss, C, sample_weight=weights, fit_intercept=has_b)
        )
        assert stated.status is built_in.status is Status.OPTIMAL, f"draw {seed}"
        # Each is within 1e-8 of the optimum. Beside outliers, the scale depends on f, which that fixes to
        # 1e-4.
        assert stated.objective == pytest.approx(built_in.objective, rel=2e-8), f"draw {seed}"
        assert stated.certificate.scale == pytest.approx(built_in.certificate.scale, rel=1e-3), f"draw {seed}"


@every_solver
def test_a_thin_plate_spline_beside_a_linear_trend_is_scipys(solver):
    def thin_plate(A, B):
        return xlogy(cdist(A, B) ** 2, cdist(A, B))

    f, slopes, b, new = Function(thin_plate), cp.Variable(2), cp.Variable(), X[:5] + 0.1
    answer = solver.solve(Formulation(0.5 * f.squared_norm + cp.sum_squares(y - f(X) - X @ slopes - b)))
    assert answer.status is Status.OPTIMAL
    # A gap of 1e-8 fixes f to about 1e-4.
    expected = RBFInterpolator(X, y, kernel="thin_plate_spline", smoothing=0.5)(new)
    assert answer.value(f(new) + new @ slopes + b) == pytest.approx(expected, abs=1e-3)
    with pytest.raises(ValueError, match="indefinite"):
        solver.solve(Formulation(f.squared_norm + cp.sum_squares(y - f(X) - b)))


@every_solver
@pytest.mark.parametrize(
    ("points", "kernel"),
    [(RBF(0.01)(X).astype(np.float32), Precomputed()), (X, minus_distance)],
    ids=["rounded", "beside b"],
)
def test_a_kernel_that_needs_care_is_certified_both_ways(solver, points, kernel):
    stated, built_in = solver.solve(tube(points, y / 5, kernel)), solver.solve(Problem(points, y / 5, kernel))
    assert stated.status is built_in.status is Status.OPTIMAL
    assert stated.objective == pytest.approx(built_in.objective, rel=2e-8)


def test_heavy_rows_that_repeat_and_disagree_are_certified():
    points, weights = np.r_[X[:1], X[:1], X[2:]], np.r_[1e6, 1e6, np.ones(38)]
    assert Hybrid().solve(Problem(points, y, RBF(1), sample_weight=weights)).status is Status.OPTIMAL


def with_trend():
    f, slopes = Function(RBF(1)), cp.Variable(2)
    return Formulation(f.squared_norm / 2 + 10 * cp.sum(outside(y - f(X) - X @ slopes - cp.Variable())))


@pytest.mark.parametrize(
    "model",
    [
        with_trend(),
        tube(X, y, minus_distance),
        Problem(X, y, RBF(1), NuTube(), C=10),
        Problem(X, y, RBF(1), C=10, constraints=[Monotone(X[:10], 0)]),
    ],
    ids=["trend", "beside b", "width", "shape"],
)
def test_any_problem_starts_warm(model):
    cold = SMO(tol=1e-11).solve(model)
    warm = SMO().solve(model, start=cold)
    assert warm.status is Status.OPTIMAL
    assert warm.iterations <= cold.iterations / 10


def test_a_start_from_another_formulation_is_refused():
    with pytest.raises(ValueError, match="start must be an Answer"):
        Hybrid().solve(with_trend(), start=Hybrid().solve(tube(X, y, RBF())))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", [SMO, CvxpyDual])
def test_a_formulation_that_is_cut_short_is_no_worse_than_the_best_constant(kind):
    flat = certify(Problem(X, y, RBF(0.01), C=1e4), np.zeros(40)).primal_objective
    answer = kind(max_iter=1).solve(tube(X, y, RBF(0.01), 1e4))
    assert answer.status is Status.MAX_ITER
    assert answer.objective <= flat * (1 + 1e-12)


@every_solver
def test_a_width_of_zero_around_a_constant_is_certified(solver):
    solution = solver.solve(Problem(X, np.full(40, 3.0), RBF(), NuTube()))
    assert (solution.status, solution.objective) == (Status.OPTIMAL, 0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_far_target_does_not_make_the_rest_of_the_objective_count_as_rounding():
    problem = Problem(X, np.r_[1e18, y[1:]], RBF(1), NuTube())
    best = Hybrid().solve(problem)
    assert best.status is Status.OPTIMAL
    assert not certify(problem, np.where(np.abs(best.beta) == 1, best.beta, best.beta / 2)).certified


def test_nothing_that_a_method_does_to_a_product_reaches_the_certificate():
    K, beta = Problem(X, y, RBF()).tested_kernel().remembering().operator, np.ones(40)
    (K @ beta)[:] = 0.0
    assert K @ beta == pytest.approx(RBF()(X) @ beta)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_constant_that_replaces_a_rough_answer_is_not_called_feasible():
    f = Function(RBF(1))
    loss = cp.sum(cp.logistic(-cp.multiply(np.sign(y), f(X) + cp.Variable())))
    model = Formulation(f.squared_norm / 2 + 10 * loss, [f.derivative(X, feature=0) >= 0])
    rough = CvxpyPrimal("scs", options={"eps_abs": 1e-3, "eps_rel": 1e-3}).solve(model)
    assert rough.status is Status.INACCURATE or rough.objective < 1.1 * CvxpyPrimal().solve(model).objective


def test_a_solver_cannot_call_its_own_answer_optimal():
    solution = Solution.from_dual(Problem(X, y, RBF()), np.zeros(40), otherwise=Status.OPTIMAL)
    assert solution.status is Status.INACCURATE


@every_solver
def test_a_constraint_that_holds_a_linear_model_flat_along_its_line_is_certified(solver):
    line = np.linspace([-2, 0], [2, 0], 6)
    solution = solver.solve(Problem(X, y - 2 * X[:, 0], Linear(), constraints=[Monotone(line, 0)]))
    assert solution.status is Status.OPTIMAL
    assert solution.model.w == pytest.approx([0, 1], abs=0.3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("how", ["rounded", "open model"])
def test_a_tube_that_is_out_of_reach_has_no_model(how):
    points = X[:, :1]
    if how == "rounded":
        solution = Hybrid().solve(Problem(RBF(1)(points).astype(np.float32), y, Precomputed(), HardTube(0.1)))
    else:
        solution = CvxpyPrimal().formulate(Problem(points, y, RBF(1), HardTube(0.1))).solve()
    assert not solution.has_model
    assert solution.narrowest_epsilon > 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_unfinished_answer_to_a_convex_program_is_not_replaced_by_a_worse_constant():
    f = Function(RBF(1))
    model = Formulation(f.squared_norm / 2 + 10 * cp.sum(cp.abs(y - f(X) - cp.Variable()) ** 1.5))
    assert CvxpyPrimal(max_iter=9).solve(model).objective < 1.1 * CvxpyPrimal().solve(model).objective


def test_a_tube_that_far_targets_have_widened_does_not_let_their_losses_into_the_scale():
    far = np.r_[1e20, 6e16, y[2:]]
    solution = Hybrid().solve(Problem(X, far, RBF(1), NuTube(0.05), C=1e-4, fit_intercept=False))
    assert solution.status is Status.OPTIMAL
    assert solution.certificate.scale <= 1.001 * 1e-4 * 40 * 0.05 * solution.epsilon


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_contradiction_that_is_added_to_a_difficult_tube_is_still_infeasible():
    model = CvxpyPrimal().formulate(Problem(X[:, :1], y, RBF(1), HardTube(0.1)))
    model.subject_to(model.fitted[0] >= 1, model.fitted[0] <= 0)
    assert model.solve().status is Status.INFEASIBLE
    assert model.fitted.value is None


def test_a_width_of_zero_stays_zero_when_b_takes_up_the_trend_of_a_kernel():
    draw = np.random.default_rng(137)
    rows, C = draw.integers(10, 40), 10 ** draw.uniform(-1, 2)
    points, weights = draw.normal(size=(rows, 3)), draw.uniform(0.5, 2, rows)
    targets = np.sin(points[:, 0]) + 0.3 * draw.normal(size=rows) + 5
    targets[0], weights[1] = 1e6, 1e4 * weights[1]
    solution = Hybrid().solve(Problem(points, targets, minus_distance, NuTube(0.4), C, sample_weight=weights))
    assert solution.status is Status.OPTIMAL
    assert solution.epsilon >= 0


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", [outside, cp.pos], ids=["tube", "one side"])
def test_a_price_on_b_does_not_let_the_offset_of_y_into_the_scale(loss):
    def solved(solver, offset):
        f, b, targets = Function(RBF(1)), cp.Variable(), np.r_[1e11, y[1:]] + offset
        losses = 10 * cp.sum(loss(targets - f(X) - b))
        return solver.solve(Formulation(f.squared_norm / 2 + 20.5 * (b - offset) + losses))

    assert solved(SMO(max_iter=30), 1e9).status is not Status.OPTIMAL
    centred, moved = solved(Hybrid(), 0.0), solved(Hybrid(), 1e4)
    assert centred.status is moved.status is Status.OPTIMAL
    assert moved.certificate.scale == pytest.approx(centred.certificate.scale, rel=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_infeasible_open_model_keeps_no_multiplier_of_an_earlier_solve():
    model = CvxpyPrimal().formulate(Problem(X, y, RBF(1)))
    high = model.fitted[0] >= 3
    model.subject_to(high).solve()
    assert high.dual_value > 0
    assert model.subject_to(model.fitted[0] <= 0).solve().status is Status.INFEASIBLE
    assert high.dual_value is None
