"""``Hybrid`` takes every QP, however it is written. The optima are from raw CVXPY or from a formula."""

import cvxpy as cp
import numpy as np
import pytest
from formulations import raw_optimum
from scipy import sparse
from scipy.linalg import solve_discrete_are
from sklearn.isotonic import isotonic_regression

from experiments.catalogue import CATALOGUE, kernel_function, raw_function
from experiments.workloads import friedman
from qpsvr import RBF, SVR, Formulation, Function
from qpsvr.solvers import CvxpyPrimal, Hybrid


def assert_optimum(answer, optimum):
    assert (answer.status, answer.objective) == ("optimal", pytest.approx(optimum, rel=1e-7))


@pytest.mark.parametrize("name", CATALOGUE)
def test_both_spellings_of_a_published_formulation_have_its_optimum(name):
    X, y = friedman(60)
    optimum = raw_optimum(*CATALOGUE[name](X, y, raw_function, False))
    for other in False, True:
        assert_optimum(Hybrid().solve(Formulation(*CATALOGUE[name](X, y, kernel_function, other))), optimum)


def test_thousands_of_variables_in_a_chain_match_the_pooling_of_violators():
    y = np.linspace(0, 3, 3000) + np.random.default_rng(0).normal(size=3000)
    v, pooled = cp.Variable(len(y)), isotonic_regression(y)
    answer = Hybrid().solve(Formulation(cp.sum_squares(y - v), [cp.diff(v) >= 0]))
    assert_optimum(answer, np.sum((y - pooled) ** 2))
    # The objective is strongly convex, so the gap bounds the squared distance.
    assert np.sum((answer.value(v) - pooled) ** 2) <= 1e-8 * answer.objective


def test_an_assignment_lp_reaches_the_cost_of_the_sorted_matching():
    a, b = np.random.default_rng(0).normal(size=(2, 30))
    plan = cp.Variable((30, 30), nonneg=True)
    cost = cp.sum(cp.multiply(np.subtract.outer(a, b) ** 2, plan))
    answer = Hybrid().solve(Formulation(cost, [cp.sum(plan, axis=0) == 1, cp.sum(plan, axis=1) == 1]))
    assert_optimum(answer, np.sum((np.sort(a) - np.sort(b)) ** 2))


def test_a_sparse_laplacian_in_quad_form_gives_the_linear_solve():
    y = np.random.default_rng(0).normal(size=900)
    edges = sparse.eye_array(899, 900) - sparse.eye_array(899, 900, k=1)
    laplacian, v = (edges.T @ edges).tocsc(), cp.Variable(900)
    smooth = np.linalg.solve(np.eye(900) + laplacian, y)
    answer = Hybrid().solve(Formulation(cp.sum_squares(y - v) + cp.quad_form(v, cp.psd_wrap(laplacian))))
    assert_optimum(answer, y @ (y - smooth))


@pytest.mark.parametrize("nu", [0.4, 1.5])
def test_a_free_width_may_end_negative(nu):
    """At ν > 1 the tube turns inside out, so points lie beyond both edges. The square stops it."""
    X, y = friedman(60)

    def stated(functions):
        (values, flatness), width = functions(X), cp.Variable()
        losses = cp.pos(cp.abs(y - values - cp.Variable()) - width)
        return flatness + nu * len(y) * width + 20 * cp.square(width) + cp.sum(losses), width

    objective, width = stated(kernel_function)
    answer = Hybrid().solve(Formulation(objective))
    assert_optimum(answer, raw_optimum(stated(raw_function)[0]))
    assert (answer.value(width) < 0) == (nu > 1)


def test_a_formulation_beyond_the_memory_is_refused_with_what_it_needs():
    X, y = friedman(4000)
    f, v = Function(RBF(0.1)), cp.Variable(len(y))
    model = Formulation(f.squared_norm + cp.norm1(y - f(X) - v) + cp.norm1(cp.diff(v)))
    with pytest.raises(ValueError, match=r"needs [\d,]+ MB.*cache_size"):
        Hybrid(cache_size=10).solve(model)


def test_noise_free_data_at_a_large_c_is_fitted_to_the_width_of_its_tube():
    X = np.random.default_rng(0).uniform(-1.7, 1.7, (1700, 2))
    y = np.sin(2 * X[:, 0]) * X[:, 1]
    model = SVR(C=1e4, gamma=0.5, epsilon=1e-4, tol=1e-6).fit(X[:1500], y[:1500])
    assert model.certificate_.certified
    assert np.std(model.predict(X[1500:]) - y[1500:]) < 2e-4


def test_a_degenerate_qp_in_mixed_units_that_needs_a_retry_reaches_its_planted_optimum():
    """The last variable looks like the slack of a tube, and the retry needs the rows that this removes."""
    A = np.array(
        [[0, 4, 0, 3, -5], [0, 0, 5, -3, -2], [-4, -4, 2, -5, 0], [-2, -5, -5, 3, 0], [0, 0, 0, 0, -3]]
    )
    F, best, multipliers = (
        np.array([[4, 0, -3, 0, 0]]),
        np.array([-7, 8, 2, -1, 7]),
        np.array([0, 2, 1, 0, 0]),
    )
    h, c = A @ best + [1e9, 0, 0, 0, 1e9], -F.T @ F @ best - A.T @ multipliers
    columns, rows, x = (
        2.0 ** np.array([-2, -10, 3, 2, 3]),
        2.0 ** np.array([-5, -6, 12, 7, 13]),
        cp.Variable(5),
    )
    objective = (cp.sum_squares((F * columns) @ x) / 2 + (c * columns) @ x) / 32
    answer = Hybrid().solve(Formulation(objective, [(rows[:, None] * A * columns) @ x <= rows * h]))
    assert_optimum(answer, (np.sum((F @ best) ** 2) / 2 + c @ best) / 32)


def test_a_dense_definite_quad_form_gives_the_linear_solve():
    random, x = np.random.default_rng(0), cp.Variable(80)
    points, pull = random.normal(size=(80, 5)), random.normal(size=80)
    P = np.exp(-0.3 * ((points[:, None] - points) ** 2).sum(axis=2))
    answer = Hybrid().solve(Formulation(cp.quad_form(x, P) / 2 - pull @ x, [cp.abs(x) <= 1e4]))
    assert answer.status == "optimal"
    assert answer.objective == pytest.approx(-pull @ np.linalg.solve(P, pull) / 2, rel=1e-8)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("gamma", [2, 20])
def test_collocation_of_poissons_equation_is_as_accurate_as_a_direct_solve(gamma):
    """At the wider kernel the equations are singular in float64, so the status is not asked for."""
    grid = np.array(np.meshgrid(*[np.linspace(0, 1, 11)] * 2)).reshape(2, -1).T
    is_edge, new = ((grid == 0) | (grid == 1)).any(axis=1), np.random.default_rng(0).random((200, 2))
    inner, edge = grid[~is_edge], grid[is_edge]

    def truth(points):
        return np.sin(np.pi * points).prod(axis=1) + points.prod(axis=1)

    def laplacians(A, B, count):
        s = gamma * ((A[:, None] - B) ** 2).sum(axis=2)
        return [1, 4 * gamma * (s - 1), 16 * gamma**2 * (s * s - 4 * s + 2)][count] * np.exp(-s)

    source = -2 * np.pi**2 * np.sin(np.pi * inner).prod(axis=1)
    G = np.block(
        [[laplacians(A, B, i + j) for B, j in ((inner, 1), (edge, 0))] for A, i in ((inner, 1), (edge, 0))]
    )
    direct = np.c_[laplacians(new, inner, 1), laplacians(new, edge, 0)] @ np.linalg.solve(
        G, np.r_[source, truth(edge)]
    )

    f = Function(RBF(gamma))
    equation = sum(f.derivative(inner, feature=k, order=2) for k in (0, 1)) == source
    answer = Hybrid().solve(Formulation(f.squared_norm / 2, [equation, f(edge) == truth(edge)]))
    assert np.abs(answer.value(f(new)) - truth(new)).max() < 2 * np.abs(direct - truth(new)).max()


@pytest.mark.parametrize("solver", [Hybrid, CvxpyPrimal])
def test_a_long_recurrence_reaches_the_cost_of_riccatis_equation(solver):
    A, B = np.array([[0.99, 0.05], [-0.05, 0.99]]), np.array([[0.0], [1.0]])
    x, u, start = cp.Variable((2, 401)), cp.Variable((1, 400)), np.array([5.0, 0.0])
    dynamics = [x[:, 0] == start, x[:, 1:] == A @ x[:, :-1] + B @ u]
    answer = solver().solve(Formulation(cp.sum_squares(x) + cp.sum_squares(u), dynamics))
    cost = start @ solve_discrete_are(A, B, np.eye(2), np.eye(1)) @ start
    assert (answer.status, answer.objective) == ("optimal", pytest.approx(cost, rel=1e-8))


def test_basis_pursuit_recovers_a_sparse_vector_in_the_usual_number_of_steps():
    random, x = np.random.default_rng(0), cp.Variable(600)
    A, truth = random.normal(size=(120, 600)), np.pad(random.normal(size=10), (0, 590))
    answer = Hybrid().solve(Formulation(cp.norm1(x), [A @ x == A @ truth]))
    assert (answer.status, answer.objective) == ("optimal", pytest.approx(np.abs(truth).sum(), rel=1e-8))
    assert answer.iterations < 30


def test_a_transport_plan_whose_sums_are_long_rows_matches_the_sorted_points():
    (a, b), plan = np.sort(np.random.default_rng(0).normal(size=(2, 60))), cp.Variable((60, 60), nonneg=True)
    cost = cp.sum(cp.multiply((a[:, None] - b) ** 2, plan))
    answer = Hybrid().solve(Formulation(cost, [cp.sum(plan, axis=0) == 1, cp.sum(plan, axis=1) == 1]))
    assert (answer.status, answer.objective) == ("optimal", pytest.approx(((a - b) ** 2).sum(), rel=1e-8))
