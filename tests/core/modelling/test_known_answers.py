"""A status is true, on problems whose answer is known without qpsvr."""

import os
from collections import Counter

import cvxpy as cp
import numpy as np
import pytest
from formulations import raw_optimum
from known import FAMILIES
from scipy.optimize import linprog

from qpsvr import RBF, Formulation, Function, Linear, Polynomial, Status
from qpsvr.core.outcome import warnings_silenced
from qpsvr.solvers import CvxpyDual, CvxpyPrimal, Hybrid

DRAWS = int(os.environ.get("QPSVR_DRAWS", "80")) // 4
every_solver = pytest.mark.parametrize("solver", [Hybrid, CvxpyPrimal, CvxpyDual])


@pytest.fixture(autouse=True)
def _without_warnings():
    with warnings_silenced():
        yield


@every_solver
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_no_status_is_false_and_hybrid_settles_nine_in_ten(family, solver):
    statuses = Counter()
    for number in range(DRAWS if solver is Hybrid else DRAWS // 3):
        truth = family(np.random.default_rng([0, number]), number)
        answer = solver().solve(Formulation(truth.objective, truth.constraints))
        statuses[is_settled := answer.status in ("optimal", "infeasible", "unbounded")] += 1
        assert not is_settled or answer.status == truth.status, number
        if answer.status is Status.OPTIMAL:  # Clarabel's own optimum has about seven digits.
            assert answer.objective == pytest.approx(truth.optimum, rel=1e-6, abs=truth.slack), number
    assert statuses[True] >= (0.9 * DRAWS if solver is Hybrid else 1)


def test_a_bounded_lp_is_not_optimal_at_1e56():
    c, h = np.array([2e6, 3, 2e6]), np.array([-2, 7, 7, 0])
    A = np.array([[-3, 0, -4], [-2000, 2000, -2], [0, 0, 0], [-3, -3, 0]])
    u = cp.Variable(3, nonneg=True)
    answer = Hybrid().solve(Formulation(c @ u, [A @ u <= h]))
    assert answer.status != "optimal" or answer.objective == pytest.approx(linprog(c, A, h).fun)


@pytest.mark.parametrize(
    ("c", "A", "h"),
    [([-3, 2, -1], [[2, 5, 0], [-1, 0, 0]], [600, 700]), ([2, -1, -5], [[4, 0, 2]], [900000])],
)
def test_an_unbounded_lp_is_not_optimal(c, A, h):
    u = cp.Variable(3)
    answer = Hybrid().solve(Formulation(np.array(c) @ u, [np.array(A) @ u <= np.array(h), u >= 0]))
    assert (answer.status, linprog(c, A, h).status) == ("unbounded", 3)


def test_an_svr_with_the_wrong_sign_on_its_slacks_is_unbounded():
    random = np.random.default_rng(555)
    X = random.normal(size=(20, 2))
    y = X[:, 0] + 0.3 * random.normal(size=20)
    f, b, slack = Function(Linear()), cp.Variable(), cp.Variable(20, nonneg=True)
    model = Formulation(f.squared_norm / 2 - 1e4 * cp.sum(slack), [cp.abs(y - f(X) - b) <= 0.1 + slack])
    assert Hybrid().solve(model).status == "unbounded"


@every_solver
def test_a_tiny_optimum_is_not_taken_for_0(solver):
    """A linear SVM with C = 1, on columns of size 1e8."""
    X, w, b = np.random.default_rng(0).uniform(-2, 2, (60, 2)), cp.Variable(2), cp.Variable()
    labels = np.sign(X[:, 0])
    X[:, 0] += labels
    right, f = (
        raw_optimum(cp.sum_squares(w) / 2, [cp.multiply(labels, X @ w + b) >= 1]) / 1e16,
        Function(Linear()),
    )
    hinge = cp.sum(cp.pos(1 - cp.multiply(labels, f(1e8 * X) + b)))
    answer = solver().solve(Formulation(f.squared_norm / 2 + hinge))
    assert answer.status != "optimal" or answer.objective / right == pytest.approx(1, abs=1e-7)


@every_solver
@pytest.mark.parametrize("step", [15, 2])
@pytest.mark.parametrize("bound", [np.inf, 1e30])
def test_least_squares_on_powers_of_a_timestamp_is_not_optimal_without_the_square(step, bound, solver):
    t = 1.7e9 + step * np.arange(41.0)
    y = ((t - t.mean()) / step / 10) ** 2 + 0.1 * np.random.default_rng(0).normal(size=41)
    u, A = cp.Variable(3), np.vander(t, 3)
    reached = np.sum((A @ [1, -2 * t.mean(), t.mean() ** 2] / (10 * step) ** 2 - y) ** 2)
    answer = solver().solve(Formulation(cp.sum_squares(A @ u - y), [u <= bound]))
    assert answer.status != "optimal" or answer.objective <= reached
    assert answer.certificate.dual_objective <= reached


@every_solver
def test_a_tube_around_a_quadratic_in_a_timestamp_is_not_infeasible(solver):
    t = 1.7e9 + 15 * np.arange(41.0)
    y, A = ((t - t.mean()) / 150) ** 2, np.vander(t, 3)
    assert np.abs(A @ [1, -2 * t.mean(), t.mean() ** 2] / 150**2 - y).max() < 0.2
    assert solver().solve(Formulation(0, [cp.abs(A @ cp.Variable(3) - y) <= 0.2])).status != "infeasible"


@every_solver
def test_quad_form_of_a_raw_gram_matrix_keeps_a_column_in_small_units(solver):
    random = np.random.default_rng(0)
    A = random.normal(size=(50, 3))
    y = A @ [1, 2, 3] + random.normal(size=50)
    right, A, w = np.linalg.lstsq(A, y)[1][0], A * [1e-4, 1, 1e4], cp.Variable(3)
    answer = solver().solve(Formulation(cp.quad_form(w, A.T @ A, assume_PSD=True) - 2 * (y @ A) @ w + y @ y))
    assert answer.objective == pytest.approx(right)


@every_solver
@pytest.mark.parametrize("step", [1e-2, 1, 100])
def test_quad_form_of_a_gram_matrix_of_timestamps_is_not_unbounded(step, solver):
    A, w = np.vander(1.7e9 + step * np.arange(30.0), 2), cp.Variable(2)
    y = np.linspace(-1, 1, 30) + np.cos(np.arange(30))
    right = np.linalg.lstsq(np.vander(np.arange(30.0), 2), y)[1][0]
    answer = solver().solve(Formulation(cp.quad_form(w, cp.psd_wrap(A.T @ A)) - 2 * (y @ A) @ w + y @ y))
    assert answer.status == "inaccurate" or answer.objective == pytest.approx(right)


@every_solver
def test_a_quad_form_is_unbounded_only_where_its_matrix_is_exactly_singular(solver):
    """The Gram matrix of 1 and t has the determinant 45168, as it is stored."""
    A, w = np.c_[np.ones(6), 1.7e9 + np.arange(0.0, 120, 20)], cp.Variable(2)
    gram = cp.quad_form(w, A.T @ A) - 2 * (np.array([-3, -1, -1, 1, 2, 2]) @ A) @ w
    assert solver().solve(Formulation(gram)).status != "unbounded"
    assert (
        solver().solve(Formulation(cp.quad_form(w, np.array([[9, 21], [21, 49]])) - w[1])).status
        == "unbounded"
    )


@every_solver
def test_a_far_limit_on_a_function_loosens_none_of_its_other_constraints(solver):
    f = Function(RBF(1.0))
    constraints = [f([[0.0]]) >= 1e9, f([[50.0]]) >= 1, f([[50.0]]) <= 0]
    assert solver().solve(Formulation(f.squared_norm, constraints)).status == "infeasible"


@every_solver
def test_a_small_difference_of_exact_data_is_not_taken_for_0(solver):
    x, y = cp.Variable(), cp.Variable()
    answer = solver().solve(Formulation(1e14 * (x - y) - y, [x == y, y >= 0, y <= 1]))
    assert (answer.status, answer.objective) == ("optimal", pytest.approx(-1))
    for t in 1e14, 2e15:  # A line passes through any two points.
        assert solver().solve(Formulation(0, [x + t * y == 0, x + (t + 1) * y == 1])).status != "infeasible"


@every_solver
def test_rounded_features_do_not_keep_a_parabola_from_three_timestamps(solver):
    f, t = Function(Polynomial(2, 1, 1)), 1.7e9 + np.arange(3.0)[:, None]
    assert solver().solve(Formulation(f.squared_norm, [f(t) == [0, 1, 0]])).status != "infeasible"


@every_solver
def test_an_optimum_of_0_is_certified_where_terms_cancel(solver):
    x = cp.Variable(3)
    answer = solver().solve(Formulation(cp.sum_squares(x - 1) - 3, [x <= 0]))
    assert (answer.status, answer.objective) == ("optimal", pytest.approx(0, abs=1e-14))


@every_solver
def test_large_linear_terms_do_not_turn_an_objective_into_0(solver):
    f = Function(RBF(1.0))
    value = f([[0.0]])[0]
    answer = solver().solve(Formulation(f.squared_norm / 2 + 1e9 * (value - 1.1), [value >= 1.1]))
    assert answer.status == "inaccurate" or answer.objective == pytest.approx(1.1**2 / 2, rel=1e-6)


@every_solver
@pytest.mark.parametrize("size", [1e3, 1e4, 1e7])
@pytest.mark.parametrize("length", [2, 80])  # Presolve combines equalities only if there are many.
def test_a_cost_that_is_the_difference_of_two_equalities_is_not_unbounded(length, size, solver):
    first, c, x = size * np.array([3, 7, 5]) + [1, 0, 0], np.array([-1, 1, 3]), cp.Variable(3)
    A = np.array([first, first + c])
    answer = solver().solve(Formulation(c @ x, [A @ x == A.sum(axis=1), cp.diff(cp.Variable(length)) == 1]))
    assert answer.status in ("optimal", "inaccurate")
    assert answer.status == "inaccurate" or answer.objective == pytest.approx(3, rel=1e-8)


@every_solver
@pytest.mark.parametrize("slope", [0, 1])
def test_the_rounding_of_a_substitution_does_not_meet_constraints_that_contradict(slope, solver):
    (x, y, z), B, C = (
        [cp.Variable(2) for _ in "xyz"],
        np.array([[5, -9], [-9, 3]]),
        np.array([[-83, 65], [-83, 63]]),
    )
    # z₀ − z₁ = 2y₁ = −18x₀ + 6x₁, so the last constraint says 0 ≥ 1.
    constraints = [3 * y == 3 * B @ x, 7 * z == 7 * C @ y, 9 * (z[0] - z[1]) + 162 * x[0] - 54 * x[1] >= 1]
    idle = cp.Variable() == 1e7 - cp.sum(x + y + z)
    assert solver().solve(Formulation(slope * cp.Variable(), [*constraints, idle])).status == "infeasible"


@every_solver
def test_the_rounding_of_a_substitution_is_no_constraint(solver):
    B, w = np.array([-30, 11, 21]), np.array([-23, 21, 2])
    C = np.array([[101, -216, 188], [99, -218, 187], [98, -217, 187]])
    x, y, z, slack = cp.Variable(), cp.Variable(3), cp.Variable(3), cp.Variable(nonneg=True)
    always = [10 * y == 10 * B * x, 10 * z == (10 * C) @ y, w @ z - (w @ C @ B) * x + slack <= 0]
    assert solver().solve(Formulation(100 * slack - x, always)).status == "unbounded"


@every_solver
@pytest.mark.parametrize("room", [False, True])
@pytest.mark.parametrize("size", [1e3, 1e9])
def test_an_idle_cost_times_an_idle_limit_is_no_rounding_of_the_data(size, room, solver):
    x, over, under = cp.Variable(), cp.Variable(nonneg=True), cp.Variable(nonneg=True)
    # A limit on the free slack makes presolve remove the one with the cost.
    limits = [x + under == size + over] + [under <= 2 * size] * room
    answer = solver().solve(Formulation((x - 3) ** 2 + (x - 4) ** 2 + size * over, limits))
    assert answer.status != "optimal" or answer.objective == pytest.approx(0.5, rel=1e-8)
    assert answer.status == "optimal" or (size == 1e9 and answer.status in ("inaccurate", "max_iter"))


@every_solver
def test_a_target_that_is_the_rounding_of_0_loses_no_certificate(solver):
    X, f, t = np.linspace(0, np.pi, 41)[:, None], Function(RBF(0.1)), cp.Variable(41)
    y, K = np.sin(X[:, 0]), np.exp(-0.1 * (X - X.T) ** 2)
    answer = solver().solve(Formulation(f.squared_norm + cp.sum_squares(t - y), [t == f(X)]))
    optimum = y @ np.linalg.solve(K + np.eye(41), y)
    assert (answer.status, answer.objective) == ("optimal", pytest.approx(optimum, rel=1e-8))


@pytest.mark.parametrize("blocks", [17, 100])
def test_an_idle_cost_does_not_excuse_the_rounding_of_a_redundant_equality(blocks):
    B = np.array([[-1, 7, 2, 1, -19], [-5, 9, 7, -7, -1], [-7, -8, -5, 2, 34], [8, -5, 5, 4, -28]])
    B, d, t = np.vstack([B, [40, -18, 8, 25, -135]]), np.array([2, 2, 2, 3, 1]), np.array([4, 8, 6, 7, 7])
    x, slack = cp.Variable((5, blocks)), cp.Variable(blocks, nonneg=True)  # Bx = 0 on the line through d.
    objective = cp.sum_squares(x - t[:, None]) + 1e7 * cp.sum(slack)
    answer = CvxpyDual().solve(Formulation(objective, [B @ x == 0, cp.sum(x, axis=0) <= 1000 + slack]))
    optimum = blocks * (t @ t - (t @ d) ** 2 / (d @ d))
    assert (answer.status, answer.objective) == ("optimal", pytest.approx(optimum, rel=1e-8))


@every_solver
def test_a_flow_around_a_cycle_of_negative_cost_is_unbounded(solver):
    random, nodes, arcs = np.random.default_rng(0), 100, np.arange(220)
    A, tails = np.zeros((nodes, len(arcs))), arcs % nodes
    A[tails, arcs], A[(tails + random.integers(1, nodes, len(arcs))) % nodes, arcs] = 1, -1
    b, c = A @ random.uniform(0, 5, len(arcs)).round(2), random.uniform(-4, 10, len(arcs)).round(2)
    assert "unbounded" in linprog(c, A_eq=A, b_eq=b).message
    x = cp.Variable(len(arcs), nonneg=True)
    assert solver().solve(Formulation(c @ x, [A @ x == b])).status == "unbounded"


@pytest.mark.parametrize("way", [1, -1])
def test_a_long_recurrence_is_solved_in_its_stable_direction(way):
    (y, g), u = np.random.default_rng(0).normal(size=(2, 1200)), cp.Variable(1200)
    objective, constraints = cp.norm1(u - y), [u[::way][1:] == u[::way][:-1] / 2 + g[1:]]
    answer = Hybrid().solve(Formulation(objective, constraints))
    optimum = cp.Problem(cp.Minimize(objective), constraints).solve("CLARABEL")
    assert (answer.status, answer.objective) == ("optimal", pytest.approx(optimum, rel=1e-7))


@every_solver
def test_a_small_slope_is_still_unbounded(solver):
    x = cp.Variable(2)
    assert solver().solve(Formulation(x[0] - 1.000001 * x[1], [x[0] >= x[1]])).status == "unbounded"


@pytest.mark.parametrize("P", [[[1, 2], [2, 1]], [[1, 0], [0, -1]]])
def test_an_indefinite_matrix_under_psd_wrap_gets_no_bound(P):
    x = cp.Variable(2)
    answer = Hybrid().solve(Formulation(cp.quad_form(x, cp.psd_wrap(np.array(P))), [cp.abs(x) <= 1]))
    assert (answer.status, answer.certificate.dual_objective) == ("inaccurate", -np.inf)
    assert "quad_form is not semidefinite" in answer.message


@every_solver
def test_a_wide_tube_under_a_wide_kernel_is_not_infeasible(solver):
    y = np.linspace(0, 1, 30)
    x = 1e-4 * y
    witness = 5e7 * (np.exp(-((x - x[-1]) ** 2)) - np.exp(-(x**2))) + 0.5
    assert np.abs(witness - y).max() < 1e-7  # Two support vectors, in float64.
    f, b = Function(RBF(1.0)), cp.Variable()
    answer = solver().solve(Formulation(f.squared_norm, [cp.abs(y - f(x[:, None]) - b) <= 0.1]))
    assert answer.status != "infeasible"


@every_solver
def test_a_small_coefficient_still_bounds_the_objective(solver):
    x = cp.Variable(2, nonneg=True)
    answer = solver().solve(Formulation(-x[0], [4e-12 * x[0] + x[1] <= 1]))
    assert answer.status == "inaccurate" or answer.objective == pytest.approx(-2.5e11)


@every_solver
def test_constants_that_are_the_rounding_of_0_contradict_nothing(solver):
    x = cp.Variable(3)
    constraints = [x[0] - x[1] == 0.1 + 0.2 - 0.3, x[1] - x[0] == 0, x[2] - x[1] >= 1]
    assert solver().solve(Formulation(cp.sum_squares(x), constraints)).status != "infeasible"


@pytest.mark.parametrize("limit", [1e9, 1e20])
def test_limits_too_wide_to_matter_change_nothing(limit):
    random = np.random.default_rng(0)
    A = random.normal(size=(30, 3))
    a = A @ [1, -2, 0.5] + 0.3 * random.normal(size=30) + 1
    w = np.linalg.solve(A.T @ A + np.eye(3) / 2, A.T @ a)  # b wants to be 1, and so stays at its limit of 0.
    f, b = Function(Linear()), cp.Variable()
    limits = [f(A) <= limit, f(A) >= -limit, b <= 0, b >= -limit]
    answer = Hybrid().solve(Formulation(f.squared_norm / 2 + cp.sum_squares(a - f(A) - b), limits))
    assert (answer.status, answer.objective) == (
        "optimal",
        pytest.approx(w @ w / 2 + np.sum((a - A @ w) ** 2)),
    )


@every_solver
def test_an_idle_limit_that_presolve_turns_into_a_constant_hides_no_gap(solver):
    x, A = cp.Variable(4), np.array([[-5, 3, -3, 0], [-1, 0, 0, 3]])
    answer = solver().solve(Formulation([3, 3, 2, -1] @ x, [A @ x <= [800, 700], x >= 0, cp.abs(x) <= 1e30]))
    assert answer.status != "optimal" or answer.objective == pytest.approx(-700 / 3)


@pytest.mark.parametrize(("gamma", "weight"), [(10, 50), (5, 0.5)])
def test_an_answer_that_is_not_certified_is_still_the_best_one_seen(gamma, weight):
    """Poisson's equation by collocation, with exact boundary values. Rounding decides which runs diverge."""
    side = np.linspace(0, 1, 22)
    points = np.array(np.meshgrid(side, side)).reshape(2, -1).T
    is_edge = ((points == 0) | (points == 1)).any(axis=1)
    inner, f, Z = points[~is_edge], Function(RBF(gamma)), np.random.default_rng(0).random((200, 2))

    def truth(Z):
        return np.sin(np.pi * Z).prod(axis=1) + Z[:, 0]

    source = 2 * np.pi**2 * np.sin(np.pi * inner).prod(axis=1)
    r = f.derivative(inner, 0, 2) + f.derivative(inner, 1, 2) + source
    edges = f(points[is_edge]) == truth(points[is_edge])
    answer = Hybrid().solve(Formulation(f.squared_norm / 2 + weight * cp.sum_squares(r), [edges]))
    assert np.abs(answer.value(f(Z)) - truth(Z)).max() < 1e-3


@pytest.mark.parametrize("steps", [1, 10, 30])
def test_an_answer_that_is_cut_short_is_no_worse_than_f_0(steps):
    X = np.random.default_rng(0).normal(size=(80, 2))
    y, f = np.sin(3 * X[:, 0]), Function(RBF(0.05))
    answer = Hybrid(max_iter=steps).solve(Formulation(f.squared_norm + 1e4 * cp.norm1(y - f(X))))
    assert answer.status == "max_iter"
    assert answer.objective <= 1e4 * np.abs(y).sum() * (1 + 1e-12)


def test_the_advice_fits_the_cause():
    x, t = cp.Variable(2), 1.7e9 + 15 * np.arange(41.0)
    plain = Formulation(cp.norm1(np.vander(np.arange(5.0), 2) @ x - np.cos(np.arange(5))))
    assert "finer than float64" in Hybrid(tol=1e-17).solve(plain).message
    powers = Formulation(cp.sum_squares(np.vander(t, 3) @ cp.Variable(3) - np.cos(t)))
    assert "entre and scale" in Hybrid().solve(powers).message
    assert "lower C" not in Hybrid().solve(powers).message
    parabola = Formulation(
        cp.sum_squares(u := cp.Variable(3)), [np.vander(1e5 + np.arange(3.0), 3) @ u == [0, 1, 0]]
    )
    assert "report" not in Hybrid().solve(parabola).message
    a, K = cp.Variable(41), np.exp(-(np.subtract.outer(t, t) ** 2) / 1e5)
    ridge = Formulation(cp.quad_form(a, cp.psd_wrap(K)) + cp.sum_squares(K @ a - np.cos(t)))
    assert "as a Function" in Hybrid().solve(ridge).message


@pytest.mark.parametrize("seed", range(5))
def test_an_exact_minimax_fit_through_residual_variables_is_certified(seed):
    random = np.random.default_rng(seed)
    X = random.integers(-9, 10, (20, 3)).astype(float)
    w, errors, worst = cp.Variable(3), cp.Variable(20), cp.Variable()
    limits = [errors == X @ w - X @ random.integers(1, 10, 3), errors <= worst, -worst <= errors]
    answer = Hybrid().solve(Formulation(worst, limits))
    assert (answer.status, answer.objective) == ("optimal", pytest.approx(0, abs=1e-12))
