import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from qpsvr import (
    RBF,
    EpsilonInsensitive,
    HardTube,
    Huber,
    Linear,
    NuTube,
    Problem,
    SquaredEpsilonInsensitive,
    solution_path,
)
from qpsvr.solvers import SMO, Hybrid

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
Y = np.sin(X[:, 0]) + X[:, 1] / 2 + 0.3 * rng.normal(size=60)
PROBLEM = Problem(X, Y, RBF(0.4), C=2.0)


@pytest.mark.parametrize(
    ("axes", "points"),
    [
        ({"C": [10, 0.1, 1]}, [(10, 0.1), (0.1, 0.1), (1, 0.1)]),
        ({"epsilon": [0, 9, 0.3]}, [(2, 0), (2, 9), (2, 0.3)]),
        ({"C": [5, 1], "epsilon": [0.1, 0.4]}, [(5, 0.1), (5, 0.4), (1, 0.1), (1, 0.4)]),
    ],
)
def test_each_point_is_certified_and_listed_in_the_order_given(axes, points):
    path = solution_path(PROBLEM, **axes)
    assert list(zip(path.table.C, path.table.epsilon, strict=True)) == points
    for (C, epsilon), row, solution in zip(points, path.table.itertuples(), path.solutions, strict=True):
        alone = Hybrid().solve(PROBLEM.replace(C=C, loss=EpsilonInsensitive(epsilon)))
        assert row.status == "optimal"
        assert row.objective == solution.objective == pytest.approx(alone.objective, rel=2e-8)
        assert row.support_vectors == len(alone.support)
        assert row.free_vectors == np.sum((alone.beta != 0) & (np.abs(alone.beta) < C))


def test_a_fine_path_takes_fewer_steps_than_separate_solves():
    costs = np.geomspace(1, 1.2, 8)
    separate = sum(SMO().solve(PROBLEM.replace(C=C)).iterations for C in costs)
    assert solution_path(PROBLEM, C=costs, solver="smo").table.iterations.sum() < separate


def test_a_path_computes_fewer_kernel_entries_than_separate_solves():
    entries = []

    class Counted(RBF):
        known_semidefinite = True  # Otherwise the problem would keep the matrix that it tested.

        def tile(self, A, B):
            entries.append(len(A) * len(B))
            return super().tile(A, B)

    problem, costs = Problem(X, Y, Counted(0.4)), np.geomspace(0.1, 10, 8)
    solution_path(problem, C=costs)
    shared = sum(entries)
    for C in costs:
        Hybrid().solve(problem.replace(C=C))
    assert shared < (sum(entries) - shared) / 2


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("kernel", [RBF(0.4), Linear()], ids=repr)
@pytest.mark.parametrize(
    "loss", [EpsilonInsensitive(0.1), NuTube(0.4), SquaredEpsilonInsensitive(0.1), Huber(0.2)], ids=repr
)
def test_degrees_of_freedom_are_how_far_the_fit_follows_y(loss, kernel, fit_intercept):
    points, y, step, solver = X[:15], Y[:15], 1e-4, Hybrid(tol=1e-13)
    problem = Problem(
        points, y, kernel, loss, sample_weight=np.linspace(1, 2, 15), fit_intercept=fit_intercept
    )
    path = solution_path(problem, C=1.0, solver=solver)
    moved = [solver.solve(problem.replace(y=y + step * unit)).predict(points) for unit in np.eye(15)]
    divergence = (np.diag(moved) - path.solutions[0].predict(points)).sum() / step
    # f is piecewise linear in y, so a difference errs only by the solver's error over the step.
    assert path.table.degrees_of_freedom[0] == pytest.approx(divergence, abs=0.02)


def test_a_solver_without_paths_gives_the_same_table():
    columns = ["objective", "support_vectors", "free_vectors"]
    tables = [solution_path(PROBLEM, C=[0.5, 2], solver=name).table for name in ("hybrid", "cvxpy-dual")]
    assert_allclose(tables[0][columns], tables[1][columns], rtol=2e-8)


def test_nu_svr_lists_the_epsilon_that_it_found_and_has_none_to_vary():
    problem = PROBLEM.replace(loss=NuTube(0.3))
    path = solution_path(problem, C=[1, 3])
    assert list(path.table.epsilon) == [solution.epsilon for solution in path.solutions]
    with pytest.raises(ValueError, match="no epsilon to vary"):
        solution_path(problem, epsilon=[0.1])


def test_infeasible_points_are_rows_and_one_warning():
    problem = Problem([[0.0], [1.0], [2.0]], [0.0, 1.0, 0.0], Linear(), HardTube())
    with pytest.warns(ConvergenceWarning, match="2 of 3 fits") as caught:
        table = solution_path(problem, epsilon=[0.1, 0.2, 0.7]).table
    assert len(caught) == 1
    assert list(table.status) == ["infeasible", "infeasible", "optimal"]
    assert list(table.objective.isna()) == [True, True, False]


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({}, "Give the values"),
        ({"C": []}, "C must"),
        ({"C": [1, 0]}, "C must"),
        ({"epsilon": [-1]}, "epsilon must"),
    ],
)
def test_a_bad_grid_is_refused(axes, message):
    with pytest.raises(ValueError, match=message):
        solution_path(PROBLEM, **axes)
