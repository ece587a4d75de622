import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from qpsvr import (
    RBF,
    Bounds,
    Concave,
    Convex,
    DualBox,
    EpsilonInsensitive,
    HardTube,
    Huber,
    Laplacian,
    Linear,
    Loss,
    Monotone,
    NuTube,
    Pinball,
    Polynomial,
    Precomputed,
    Problem,
    SquaredEpsilonInsensitive,
    Status,
    certify,
)
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid, LibSVM, TextbookSMO

random = np.random.default_rng(0)
X = np.sort(random.uniform(-2, 2, (30, 1)), axis=0)
y = np.sin(2 * X[:, 0]) + 0.5 * X[:, 0] + 0.1 * random.normal(size=30)
GRID = np.linspace(-3, 3, 25)[:, None]
# Constraints hold to 1e-8 of the range of y, which is about 3.
HOLDS = 3e-8
SOLVERS = CvxpyPrimal(), CvxpyDual(), SMO(), Hybrid()


def fit(*constraints, points=X, solver=SOLVERS[0]):
    return solver.solve(Problem(points, y, RBF(), C=10, constraints=constraints))


@pytest.mark.parametrize(
    ("constraint", "excess"),
    [
        (Bounds(GRID, lower=-0.5), lambda f: -0.5 - f),
        (Bounds(GRID, upper=GRID[:, 0] / 4), lambda f: f - GRID[:, 0] / 4),
        (Monotone(GRID), lambda f: -np.diff(f)),
        (Monotone(GRID, increasing=False), np.diff),
        (Convex(GRID), lambda f: -np.diff(f, 2) / 2),
        (Concave(GRID), lambda f: np.diff(f, 2) / 2),
    ],
)
@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.name)
def test_predictions_have_the_shape_and_are_certified(constraint, excess, solver):
    free, solution = fit(), fit(constraint, solver=solver)
    assert constraint.report(free.model).at_points == pytest.approx(excess(free.predict(GRID)).max())
    assert excess(solution.predict(GRID)).max() < HOLDS < 1e-2 < excess(free.predict(GRID)).max()
    assert solution.status is Status.OPTIMAL
    assert solution.objective == pytest.approx(fit(constraint).objective, rel=2e-8)
    assert repr(constraint) in repr(solution)


def test_w_reaches_beyond_the_span_of_the_training_rows():
    # φ(0) and φ(10) are orthogonal unit vectors, so f(0) = 0 and f(10) = 2 need ½‖w‖² = 2.
    problem = Problem([[0]], [0], RBF(), fit_intercept=False, constraints=[Bounds([[10]], lower=2)])
    solution = CvxpyPrimal().solve(problem)
    assert solution.objective == pytest.approx(2, rel=1e-8)
    assert solution.predict([[11]]) == pytest.approx([2 / np.e], rel=1e-8)


def test_a_slack_constraint_changes_nothing_and_sparse_rows_are_taken():
    assert fit(Bounds(GRID, -9, 9), points=sparse.csr_array(X)).objective == pytest.approx(
        fit().objective, rel=2e-8
    )


def test_the_violation_between_points_is_what_a_fine_grid_shows():
    coarse, fine = np.linspace(-2, 2, 3)[:, None], np.linspace(-2, 2, 2001)[:, None]
    solution = fit(Monotone(coarse), Bounds(coarse, upper=0.5))
    f = solution.predict(fine)
    monotone, bounds = solution.certificate.shapes
    assert max(monotone.at_points, bounds.at_points) < HOLDS
    # There are 8 or more probes per gap, so they miss the exact peak.
    assert monotone.between_points == pytest.approx((np.maximum.accumulate(f) - f).max(), rel=0.05)
    assert bounds.between_points == pytest.approx(f.max() - 0.5, rel=0.05)
    assert solution.predict([bounds.worst_point]) == pytest.approx(0.5 + bounds.between_points)


def test_convexity_is_violated_by_the_height_above_the_envelope():
    tent = CvxpyPrimal().solve(Problem([[0]], [1], RBF(), EpsilonInsensitive(0), C=9, fit_intercept=False))
    assert Convex([[-9], [9]]).report(tent.model).between_points == pytest.approx(1, abs=1e-6)


def test_scattered_points_are_constrained_along_the_feature():
    points = np.column_stack([np.random.default_rng(1).normal(size=30), X])
    constraint = Monotone(points, feature=1, step=0.05)
    solution = fit(constraint, points=points)
    assert (solution.predict(points + np.array([0, 0.05])) - solution.predict(points)).min() > -HOLDS


@pytest.mark.parametrize("solver", [*SOLVERS, CvxpyPrimal("osqp")], ids=lambda solver: solver.name)
def test_contradictory_constraints_are_infeasible(solver):
    constraints = [Monotone(GRID), Bounds(GRID[:1], lower=1), Bounds(GRID[-1:], upper=0)]
    with pytest.warns(ConvergenceWarning, match="infeasible"):
        solution = solver.solve(Problem(X, y, RBF(), constraints=constraints))
    assert solution.status is Status.INFEASIBLE


@pytest.mark.parametrize("solver", [TextbookSMO(), LibSVM()], ids=lambda solver: solver.name)
def test_solvers_of_14_alone_refuse_a_constraint(solver):
    with pytest.raises(ValueError, match=r"Monotone.*Hybrid"):
        solver.solve(Problem(X, y, RBF(), constraints=[Monotone(GRID)]))


def test_the_free_optimum_is_not_certified_for_the_constrained_problem():
    free = CvxpyDual().solve(Problem(X, y, RBF()))
    certificate = certify(Problem(X, y, RBF(), constraints=[Monotone(GRID)]), free.beta, free.intercept)
    assert not certificate.certified
    assert "violated" in certificate.verdict


def test_an_early_stop_is_not_passed_off_as_feasible():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        CvxpyPrimal(max_iter=3).solve(Problem(X, y, RBF(), constraints=[Bounds(GRID, -9, 9)]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Bounds(GRID), "lower, upper"),
        (lambda: Bounds(GRID, lower=[0, 1]), "lower"),
        (lambda: Monotone(GRID, feature=1), "feature"),
        (lambda: Monotone([[1.0]]), "step"),
        (lambda: Convex([[np.nan]]), "points"),
        (lambda: Problem(X, y, RBF(), constraints=[Convex(np.eye(2))]), "2 columns"),
        (lambda: Problem(X, y, RBF(), constraints=["monotone"]), "constraints"),
        (lambda: Problem(X @ X.T, y, Precomputed(), constraints=[Convex(GRID)]), "precomputed"),
    ],
)
def test_a_bad_constraint_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_an_open_model_is_in_the_units_of_the_problem(size):
    points, targets = X * 100 + 500, size * (y + 50)
    model = CvxpyPrimal().formulate(Problem(points, targets, Linear(), EpsilonInsensitive(size / 10), C=size))
    solution = model.subject_to(model.f([[0]]) == 40 * size, model.xi_upper <= 3 * size).solve()
    assert solution.status is Status.OPTIMAL
    assert solution.predict([[0]]) / size == pytest.approx([40])
    assert model.b.value / size == pytest.approx(40)
    assert points @ model.w.value + model.b.value == pytest.approx(solution.predict(points))
    assert model.residuals.value / size == pytest.approx(solution.residuals / size, abs=1e-7)


def test_a_penalty_on_w_is_ridge_regression_with_more_ridge():
    model = CvxpyPrimal().formulate(Problem(X, y, RBF(), SquaredEpsilonInsensitive(0)))
    assert model.solve().status is Status.OPTIMAL
    solution = model.penalise(1.5 * cp.sum_squares(model.w)).solve()
    expected = CvxpyDual().solve(model.problem.replace(C=0.25))
    assert solution.status is Status.OPTIMAL
    assert solution.objective == pytest.approx(4 * expected.objective, rel=2e-8)
    assert solution.predict(GRID) == pytest.approx(expected.predict(GRID), abs=1e-5)


def test_points_can_be_added_after_a_solve_but_not_after_w_is_used():
    model = CvxpyPrimal().formulate(Problem(X, y, RBF()))
    model.solve()
    assert model.subject_to(model.f([[5]]) == 3).solve().predict([[5]]) == pytest.approx([3])
    model.penalise(cp.sum_squares(model.w)).subject_to(model.f([[9]]) == 0)
    with pytest.raises(ValueError, match="Call f first"):
        model.solve()


def test_an_open_model_refuses_what_is_not_convex_or_has_no_minimum():
    model = CvxpyPrimal().formulate(Problem(X, y, Linear()))
    with pytest.raises(ValueError, match="convex"):
        model.penalise(-cp.norm1(model.w))
    with pytest.raises(ValueError, match="convex"):
        model.subject_to(cp.abs(model.b) >= 1)
    with pytest.raises(ValueError, match="unbounded"):
        model.penalise(1000 * model.b).solve()


class Tube(Loss):
    """(3) at ε = 0.1, with whatever box it is given."""

    def __init__(self, box=lambda cost: None):
        self.box = box

    def expression(self, residual, y):
        return cp.pos(cp.abs(residual) - 0.1)

    def dual_box(self, cost, y):
        return self.box(cost)


@pytest.mark.parametrize(
    "solver", [CvxpyPrimal(), CvxpyDual(), SMO(), Hybrid()], ids=lambda solver: solver.name
)
def test_a_loss_without_a_box_is_certified_everywhere(solver):
    solution = solver.solve(Problem(X, y, RBF(), Tube(), C=10))
    assert solution.status is Status.OPTIMAL
    assert solution.objective == pytest.approx(fit().objective, rel=2e-8)


def test_a_loss_that_is_not_quadratic_runs_on_the_primal_alone():
    loss = type("LogCosh", (Loss,), {"expression": lambda self, r, y: cp.logistic(r) + cp.logistic(-r)})()
    assert CvxpyPrimal().solve(Problem(X, y, RBF(), loss)).status is Status.FEASIBLE
    with pytest.raises(ValueError, match=r"cannot take.*CvxpyPrimal"):
        Hybrid().solve(Problem(X, y, RBF(), loss))


@pytest.mark.parametrize(
    "solver", [CvxpyPrimal(), CvxpyDual(), SMO(), Hybrid()], ids=lambda solver: solver.name
)
def test_a_loss_with_its_box_is_certified_everywhere(solver):
    solution = solver.solve(Problem(X, y, RBF(), Tube(lambda cost: DualBox(-cost, cost, 0.1)), C=10))
    assert solution.status is Status.OPTIMAL
    assert solution.objective == pytest.approx(fit().objective, rel=2e-8)


@pytest.mark.parametrize(
    "box",
    [
        lambda cost: DualBox(-2 * cost, 2 * cost, 0.1),
        lambda cost: DualBox(-cost / 2, cost / 2, 0.1),
        lambda cost: DualBox(-cost, cost, 0.05),
        lambda cost: DualBox(-cost, cost, 0.2),
        lambda cost: DualBox(-cost, cost, 0.1, diagonal=1 / cost),
    ],
    ids=["wide", "narrow", "small epsilon", "large epsilon", "diagonal"],
)
def test_a_wrong_box_is_not_certified(box):
    with pytest.warns(ConvergenceWarning, match="dual_box"):
        solution = CvxpyDual().solve(Problem(X, y, RBF(), Tube(box)))
    assert solution.status is Status.INACCURATE


def test_a_wide_box_is_caught_even_where_the_gap_is_zero():
    # β = ∓1.8 puts both points on the tube, so the two objectives agree. But C is 1.
    loss = Tube(lambda cost: DualBox(-2 * cost, 2 * cost, 0.1))
    certificate = certify(Problem([[0], [1]], [0, 2], Linear(), loss), [-1.8, 1.8], 0.1)
    assert not certificate.certified
    assert np.isnan(certificate.dual_objective)


def test_a_new_expression_on_a_built_in_loss_is_what_is_scored():
    class Steeper(EpsilonInsensitive):
        def expression(self, residual, y):
            return 10 * cp.pos(cp.abs(residual) - self.epsilon)

        def dual_box(self, cost, y):
            return super().dual_box(10 * cost, y)

    assert CvxpyPrimal().solve(Problem(X, y, RBF(), Steeper())).objective == pytest.approx(
        fit().objective, rel=2e-8
    )


@pytest.mark.parametrize(
    ("expression", "message"), [(cp.norm1, "one loss per residual"), (cp.sqrt, "not convex")]
)
def test_a_bad_expression_is_named(expression, message):
    loss = type("Mine", (Loss,), {"expression": lambda self, residual, y: expression(residual)})()
    with pytest.raises(ValueError, match=message):
        CvxpyPrimal().solve(Problem(X, y, RBF(), loss))


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_a_loss_that_is_a_power_of_the_residual_is_solved_in_any_units(size):
    loss = type("Squares", (Loss,), {"expression": lambda self, residual, y: cp.square(residual) / 2})()
    expected = CvxpyDual().solve(Problem(X, y, RBF(), SquaredEpsilonInsensitive(0))).objective
    assert CvxpyPrimal().solve(Problem(X, size * y, RBF(), loss)).objective / size**2 == pytest.approx(
        expected, rel=2e-8
    )


def test_a_loss_with_tiny_constants_of_its_own_is_solved():
    loss = type(
        "Mixed", (Loss,), {"expression": lambda self, r, y: cp.square(cp.pos(cp.abs(r) - 1e-10)) / 2}
    )()
    expected = CvxpyDual().solve(Problem(X, y, RBF(), SquaredEpsilonInsensitive(0.1))).objective
    assert 1e18 * CvxpyPrimal().solve(Problem(X, 1e-9 * y, RBF(), loss)).objective == pytest.approx(
        expected, rel=2e-8
    )


def test_an_added_constraint_gets_its_multiplier():
    # ½‖w‖² is ½c² for f(10) = c, so its slope at c = 2 is 2.
    model = CvxpyPrimal().formulate(Problem([[0]], [0.05], RBF(), fit_intercept=False))
    floor = model.f([[10]]) >= 2
    model.subject_to(floor).solve()
    assert floor.dual_value == pytest.approx([2])


def test_convexity_on_a_fine_grid_is_met():
    assert fit(Convex(np.linspace(-4, 4, 100)[:, None])).status is Status.OPTIMAL


def test_the_objective_counts_the_slacks_that_the_constraints_force():
    model = CvxpyPrimal().formulate(Problem([[0], [1], [2]], [0, 0, 3], Linear()))
    model.subject_to(model.xi_upper == model.xi_upper[0], model.xi_lower == model.xi_lower[0])
    assert model.solve().objective == pytest.approx(5.025, rel=1e-7)


def test_a_reward_on_the_slacks_is_set_against_their_cost():
    model = CvxpyPrimal().formulate(Problem(X, y, RBF()))
    solution = model.penalise(cp.sum_squares(model.xi_upper - 2)).solve()
    slacks, penalty = model.xi_upper.value + model.xi_lower.value, np.square(model.xi_upper.value - 2)
    assert solution.objective == pytest.approx(solution.squared_norm / 2 + slacks.sum() + penalty.sum())
    assert model.xi_upper.value.min() > 1


def test_a_nu_tube_of_fixed_width_is_an_epsilon_tube_plus_its_rent():
    model = CvxpyPrimal().formulate(Problem(X, y, RBF(), NuTube(0.5)))
    solution = model.subject_to(model.epsilon == 0.4).solve()
    plain = Hybrid().solve(Problem(X, y, RBF(), EpsilonInsensitive(0.4)))
    assert solution.epsilon == pytest.approx(0.4)
    assert solution.objective == pytest.approx(plain.objective + 0.5 * 30 * 0.4, rel=1e-7)


@pytest.mark.parametrize("name", ["fitted", "residuals", "xi_upper", "w", "b"])
def test_another_open_models_variables_are_refused_and_your_own_are_not(name):
    first, second = (CvxpyPrimal().formulate(Problem(X, y, RBF())) for _ in range(2))
    with pytest.raises(ValueError, match="another open model"):
        first.subject_to(getattr(first, name) <= getattr(second, name))
    with pytest.raises(ValueError, match="another open model"):
        first.penalise(cp.sum_squares(getattr(second, name)))
    ceiling = cp.Variable()
    assert first.subject_to(first.fitted <= ceiling).penalise(ceiling).solve().status is Status.OPTIMAL


@pytest.mark.parametrize(
    "kernel", [RBF(), Linear(), Polynomial(3, 1, 1), lambda A, B: -np.abs(A - B.T)], ids=type
)
@pytest.mark.parametrize("loss", [NuTube(0.4), Huber(0.2, 0.05), Pinball(0.8), HardTube(1.5)], ids=repr)
def test_every_solver_certifies_one_optimum_under_shape_constraints(kernel, loss):
    constraints = [Monotone(GRID[::2]), Bounds(GRID[::4], upper=1.5)]
    problem = Problem(X, y, kernel, loss, C=3, sample_weight=np.arange(30) % 3, constraints=constraints)
    primal, *others = (solver.solve(problem) for solver in SOLVERS)
    for solution in others:
        assert solution.objective == pytest.approx(primal.objective, rel=2e-8, abs=1e-12)
        assert np.diff(solution.predict(GRID[::2])).min() > -HOLDS


def test_the_multiplier_of_a_shape_constraint_is_the_slope_of_the_optimum():
    tight, loose = (fit(Bounds([[0.8]], upper=limit), solver=Hybrid()) for limit in (0.5, 0.5 + 1e-5))
    assert tight.multipliers == pytest.approx([(tight.objective - loose.objective) / 1e-5], rel=1e-3)


def test_wrong_multipliers_certify_nothing():
    problem = Problem(X, y, RBF(), C=10, constraints=[Monotone(GRID)])
    right = Hybrid().solve(problem)
    for factor, is_certified in (1, True), (1.01, False), (-1, False):
        found = certify(problem, right.beta, w=right.model, multipliers=factor * right.multipliers)
        assert found.certified is is_certified
        assert found.dual_objective <= right.objective * (1 + 1e-12)


def test_w_has_a_value_after_a_solve_that_did_not_use_it():
    model = CvxpyPrimal().formulate(Problem(X, y, RBF()))
    solution = model.subject_to(model.f([[5]]) == 3).solve()
    assert model.w.value @ model.w.value == pytest.approx(solution.squared_norm, rel=1e-6)


def test_an_addition_that_is_not_quadratic_leaves_the_answer_feasible():
    model = CvxpyPrimal().formulate(Problem(X, y, RBF()))
    solution = model.subject_to(cp.norm(model.residuals) <= 0.45).solve()
    assert solution.status is Status.FEASIBLE
    assert np.linalg.norm(solution.residuals) == pytest.approx(0.45)


@pytest.mark.parametrize("kernel", [RBF(), Laplacian()], ids=repr)
def test_a_limit_on_w_holds_though_most_of_its_coordinates_hardly_move_f(kernel):
    model = CvxpyPrimal().formulate(Problem(np.linspace(-3, 3, 60)[:, None], np.tile(y, 2), kernel, C=10))
    solution = model.subject_to(cp.sum_squares(model.w) <= 1).solve()
    assert (solution.status, solution.squared_norm) == (Status.FEASIBLE, pytest.approx(1, rel=1e-6))
