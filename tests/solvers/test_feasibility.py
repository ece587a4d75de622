import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from sklearn.exceptions import ConvergenceWarning

from qpsvr import RBF, HardTube, Linear, Polynomial, Precomputed, Problem, Status
from qpsvr.solvers import (
    SMO,
    CvxpyDual,
    CvxpyPrimal,
    Hybrid,
    build_solver,
    infeasible_solution,
    narrowest_tube,
)

# The line nearest to these three points is flat at 0.5.
X, y = np.array([[0.0], [1], [2]]), np.array([0.0, 1, 0])
# A reported tube is rounded up by 2e-9 of the range of y.
ROOM = 1e-7
references = pytest.mark.parametrize("solver", [CvxpyPrimal(), CvxpyDual()], ids=lambda solver: solver.name)


def noisy(rows, columns):
    random = np.random.default_rng(0)
    points = random.normal(size=(rows, columns))
    return points, np.sin(points[:, 0]) + 0.1 * random.normal(size=rows)


@pytest.mark.parametrize(
    ("problem", "epsilon", "rank"),
    [
        (Problem(X, y, Linear()), 0.5, 1),
        (Problem(sparse.csr_array(X), y, Linear()), 0.5, 1),
        (Problem(X @ X.T, y, Precomputed()), 0.5, 1),
        (Problem(X, y, Linear(), fit_intercept=False), 2 / 3, 1),
        (Problem(X, y, Linear(), sample_weight=[1, 0, 1]), 0, 1),
        (Problem(X, y, Polynomial(2, 1, 1)), 0, 2),
        (Problem(X, y, RBF()), 0, 2),
        (Problem([[0.0], [1], [-0.0]], [0, 1, 3], RBF()), 1.5, 1),
        (Problem(sparse.csr_array([[0.0], [1], [0]]), [0, 1, 3], RBF()), 1.5, 1),
        (Problem(np.zeros((3, 1)), y, Linear(), fit_intercept=False), 1, 0),
    ],
)
def test_the_narrowest_tube_is_the_one_found_by_hand(problem, epsilon, rank):
    tube = narrowest_tube(problem)
    assert (tube.epsilon, tube.rank) == (pytest.approx(epsilon, abs=ROOM), rank)


def test_adding_edges_as_they_are_violated_solves_the_whole_program_in_any_units():
    points, targets = noisy(1500, 3)
    A, ones = np.column_stack([points, np.ones(1500)]), np.ones((1500, 1))
    whole = linprog(
        [0, 0, 0, 0, 1], np.block([[A, -ones], [-A, -ones]]), [*targets, *-targets], bounds=(None, None)
    )
    awkward = np.column_stack([points * [1e-9, 1, 1e9] + [0, 2000, 0], np.full(1500, 0.1)])
    tube = narrowest_tube(Problem(awkward, 1e-6 * targets + 1e-3, Linear()))
    assert (1e6 * tube.epsilon, tube.rank) == (pytest.approx(whole.fun, abs=ROOM), 3)


def test_a_factor_from_a_sample_of_rows_spans_the_rest():
    points, targets = noisy(5000, 2)
    points[:, 1] = 0
    points[7, 1], targets[7] = 0.01, 100  # The sample misses this row, and only a second direction fits it.
    explicit, factored = (
        narrowest_tube(Problem(points, targets, k)) for k in (Linear(), lambda A, B: A @ B.T)
    )
    assert factored.rank == explicit.rank == 2


def test_past_the_rank_limit_only_repeated_rows_decide():
    points, targets = noisy(700, 8)
    points[1], targets[:2] = points[0], [0, 1]
    tube = narrowest_tube(Problem(points, targets, RBF()))
    assert (tube.epsilon, tube.rank) == (pytest.approx(0.5, abs=ROOM), None)


@pytest.mark.parametrize(
    "solver", [CvxpyPrimal(), CvxpyDual(backend="osqp"), SMO(), Hybrid()], ids=lambda solver: solver.name
)
def test_every_solver_reports_an_infeasible_tube(solver):
    with pytest.warns(ConvergenceWarning, match=r"infeasible.*rank 1.*epsilon=0\.5"):
        solution = solver.solve(Problem(X, y, Linear(), HardTube(0.4999)))
    assert solution.status is Status.INFEASIBLE
    assert solution.narrowest_epsilon == pytest.approx(0.5, abs=ROOM)
    assert not solution.certificate.certified
    with pytest.raises(ValueError, match="no model"):
        solution.predict(X)


@references
@pytest.mark.parametrize("kernel", [Linear(), Polynomial(3, 1, 1), RBF()], ids=str)
def test_the_reported_tube_can_be_solved(solver, kernel):
    problem = Problem(*noisy(60, 1), kernel, HardTube(0.01))
    with pytest.warns(ConvergenceWarning, match="infeasible"):
        narrowest = solver.solve(problem).narrowest_epsilon
    assert narrowest == pytest.approx(narrowest_tube(problem).epsilon, abs=ROOM)
    assert solver.solve(problem.replace(loss=HardTube(narrowest))).status is Status.OPTIMAL


@references
def test_a_tube_that_is_just_wide_enough_is_solved(solver):
    solution = solver.solve(Problem(X, [0, 2, 2], Linear(), HardTube(0.5)))
    assert solution.predict(X) == pytest.approx([0.5, 1.5, 2.5], abs=1e-6)


@references
def test_one_epsilon_a_row_is_judged_row_by_row(solver):
    assert (
        solver.solve(Problem(X, y + X[:, 0], Linear(), HardTube([0.1, 0.95, 0.1]))).status is Status.OPTIMAL
    )
    with pytest.warns(ConvergenceWarning, match=r"grow by 0\.1000"):
        solution = solver.solve(Problem(X, y, Linear(), HardTube([0.1, 0.7, 0.1])))
    assert solution.narrowest_epsilon == pytest.approx(0.5, abs=ROOM)


def test_an_infeasible_tube_above_the_rank_of_the_linear_program_is_found():
    random = np.random.default_rng(0)
    points, targets = random.normal(size=(900, 520)), random.normal(size=900)
    with pytest.warns(ConvergenceWarning, match="infeasible"):
        solution = build_solver("hybrid").solve(Problem(points, targets, Linear(), HardTube(0.1)))
    assert solution.status is Status.INFEASIBLE
    design = np.column_stack([points, np.ones(900)])
    assert (
        0.1
        < solution.narrowest_epsilon
        < np.abs(targets - design @ np.linalg.lstsq(design, targets)[0]).max()
    )


def test_a_smooth_kernel_of_high_rank_cannot_follow_noise_but_a_wide_tube_is_solved():
    random = np.random.default_rng(0)
    points = random.uniform(-1, 1, (1200, 3))
    problem = Problem(points, points[:, 0] + random.uniform(-0.3, 0.3, 1200), RBF(0.7), HardTube(0.02))
    assert narrowest_tube(problem).rank is None
    with pytest.warns(ConvergenceWarning, match="infeasible in float64"):
        solution = Hybrid().solve(problem)
    # In exact arithmetic this kernel meets any tube, so there is no witness.
    assert (solution.status, solution.has_model) == (Status.INACCURATE, False)
    assert Hybrid().solve(problem.replace(loss=HardTube(0.31))).status is Status.OPTIMAL


def test_rows_that_lie_close_together_show_a_large_tube_to_be_infeasible():
    random = np.random.default_rng(0)
    points = random.uniform(-2, 2, (20_000, 5))
    problem = Problem(points, points[:, 0] + 0.2 * random.normal(size=20_000), RBF(0.2), HardTube(0.05))
    assert infeasible_solution(problem, 1e-8, "The check").narrowest_epsilon > 0.05
