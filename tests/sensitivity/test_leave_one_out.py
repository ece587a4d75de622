"""Each left-out model is the one that a fit without the row gives."""

import numpy as np
import pytest
from hard import cases, problem_of
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from own_losses import Expectile, Lopsided
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from qpsvr import (
    RBF,
    DualBox,
    EpsilonInsensitive,
    HardTube,
    Hinge,
    Huber,
    Laplacian,
    Linear,
    Monotone,
    NuTube,
    Pinball,
    Polynomial,
    Precomputed,
    Problem,
    SquaredEpsilonInsensitive,
    leave_one_out,
)
from qpsvr.sensitivity import homotopy
from qpsvr.solvers import SMO, CvxpyPrimal, Hybrid

rng = np.random.default_rng(0)
N = 30
X, NEW = rng.normal(size=(N, 2)), rng.normal(size=(4, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.3 * rng.normal(size=N)
WEIGHTS = rng.integers(0, 4, N) / 2
#: Ten points, and targets so coarse that whole rows repeat.
REPEATED = X[np.arange(N) % 10], np.round(Y[np.arange(N) % 10] + 0.2 * rng.normal(size=N), 1)
LOSSES = [
    *(EpsilonInsensitive(0.1), EpsilonInsensitive(0), HardTube(1.5), Pinball(0.8), NuTube(0.4), NuTube(1)),
    *(SquaredEpsilonInsensitive(0.1), Huber(0.3, 0.05), Hinge(), Lopsided(3)),
]


def assert_equals_refits(problem, result, new=NEW, solver=None, error=1e-6):
    """A refit drops the row. Its gap is far below the default, which would allow errors near 1e-4."""
    at_new, scale = result.predict(new), problem.scale.length
    whole = (solver := solver or Hybrid(tol=1e-12)).solve(problem)
    for row in range(problem.n_rows):
        others = np.arange(problem.n_rows) != row
        shape = {"fit_intercept": problem.fit_intercept, "constraints": problem.constraints}
        parts = problem.X[others], problem.y[others], problem.kernel, problem.loss, problem.C
        refit = solver.solve(Problem(*parts, sample_weight=problem.sample_weight[others], **shape))
        f = refit.predict(problem.X)
        moved = np.sqrt(np.average((f - whole.fitted) ** 2, weights=problem.sample_weight))
        found = [result.predictions[row], result.influence[row], *at_new[:, row]]
        assert_allclose(found, [f[row], moved, *refit.predict(new)], rtol=1e-12, atol=error * scale)
    assert_array_equal(result.residuals, problem.y - result.predictions)


#: Rounding may hide the refits' gap of 1e-12.
tight_refits = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@tight_refits
@pytest.mark.parametrize("loss", LOSSES, ids=str)
@pytest.mark.parametrize(
    ("data", "kernel", "C", "more"),
    [
        pytest.param((X, Y), RBF(0.5), 10, {}, id="plain"),
        pytest.param(
            (X, Y), Laplacian(0.5), 3, {"sample_weight": WEIGHTS, "fit_intercept": False}, id="weights"
        ),
        pytest.param(REPEATED, RBF(0.5), 10, {}, id="repeated rows"),
        pytest.param((X, Y), RBF(0.5), 1e-3, {}, id="no free vector"),
        pytest.param((X, Y), Linear(), 10, {}, id="singular K"),
    ],
)
def test_paths_give_the_refits_of_every_loss(loss, data, kernel, C, more):
    y = np.where(data[1] > 0, 1, -1) if isinstance(loss, Hinge) else data[1]
    problem = Problem(data[0], y, kernel, loss, C, **more)
    assert_equals_refits(problem, result := leave_one_out(problem))
    assert result.refitted.sum() <= 1  # Otherwise the comparison would be one of refits with refits.


@tight_refits
@cases("objective")
def test_the_hard_cases_give_their_refits(case):
    problem = problem_of(case)
    assert_equals_refits(problem, leave_one_out(problem), problem.X[:3])


@tight_refits
@given(st.integers(0, 2**32 - 1), st.sampled_from(LOSSES[:2] + LOSSES[3:8]), st.integers(2, 12))
def test_tiny_problems_full_of_ties_give_their_refits(seed, loss, n):
    random = np.random.default_rng(seed)
    kernel, C = [RBF(0.5), Linear(), Polynomial(2)][seed % 3], 10.0 ** random.integers(-2, 3)
    problem = Problem(random.integers(-1, 2, (n, 2)), random.integers(0, 4, n), kernel, loss, C)
    # Among ties, an interior-point answer errs by the root of its gap. SMO's ends on the bounds.
    assert_equals_refits(problem, leave_one_out(problem), solver=SMO(tol=1e-15))


@tight_refits
@pytest.mark.parametrize("loss", [EpsilonInsensitive(), SquaredEpsilonInsensitive()], ids=str)
def test_a_wild_target_leaves_no_trace_in_the_model_without_it(loss):
    y = np.append(1e10, Y[1:])
    clean = Hybrid(tol=1e-12).solve(Problem(X[1:], y[1:], RBF(0.5), loss))
    assert_allclose(
        leave_one_out(Problem(X, y, RBF(0.5), loss)).predict(NEW)[:, 0], clean.predict(NEW), atol=1e-6
    )


@pytest.mark.parametrize("solver", [SMO(tol=1e-4), "dual", "libsvm"], ids=str)
@pytest.mark.filterwarnings("ignore:1 of 31 fits")
def test_an_inexact_first_fit_is_made_exact(solver):
    problem = Problem(X, Y, RBF(0.5), C=10)
    result = leave_one_out(problem, solver=solver)
    assert not result.refitted.any()
    assert_allclose(result.predictions, leave_one_out(problem).predictions, atol=1e-9)
    assert_allclose(result.influence, leave_one_out(problem).influence, atol=1e-9)


def test_every_form_of_the_data_and_any_threads_give_the_same_models():
    epsilon = EpsilonInsensitive(np.linspace(0, 0.3, N))
    expected = leave_one_out(Problem(X, Y, RBF(0.5), epsilon), n_jobs=1).predict(NEW)
    assert_array_equal(leave_one_out(Problem(X, Y, RBF(0.5), epsilon), n_jobs=2).predict(NEW), expected)
    for points, kernel, new in (
        (sparse.csr_array(X), RBF(0.5), NEW),
        (RBF(0.5)(X), Precomputed(), RBF(0.5)(NEW, X)),
        (X, lambda A, B: RBF(0.5)(A, B) - 3, NEW),  # It is semidefinite only where Σβ = 0.
    ):
        result = leave_one_out(Problem(points, Y, kernel, epsilon))
        assert not result.refitted.any()
        assert_allclose(result.predict(new), expected, atol=1e-9)


@tight_refits
def test_a_wrong_path_is_caught_and_refitted(monkeypatch):
    without = homotopy.Homotopy.without

    def spoilt(self, row, budget):
        reached = without(self, row, budget)
        return reached._replace(beta=reached.beta * (1 - 1e-5 * (row % 2)))

    monkeypatch.setattr(homotopy.Homotopy, "without", spoilt)
    problem = Problem(X, Y, RBF(0.5), C=10)
    result = leave_one_out(problem)
    assert_array_equal(result.refitted, np.arange(N) % 2)
    assert_equals_refits(problem, result)


class Mean(Lopsided):
    """Each row's box depends on all the costs."""

    def dual_box(self, cost, y):
        return DualBox(-cost, self.above * cost, 0.1 + 1e-13 * cost.sum())


@tight_refits
@pytest.mark.parametrize(
    ("more", "solver"),
    [
        ({"loss": Expectile(0.7)}, CvxpyPrimal()),
        ({"loss": Mean(2)}, None),
        ({"constraints": [Monotone(NEW, 0)]}, None),
    ],
    ids=["no dual", "a shared box", "constraints"],
)
def test_problems_without_a_path_are_refitted(more, solver):
    problem = Problem(X[:12], Y[:12], RBF(0.5), **more)
    result = leave_one_out(problem)
    assert result.refitted.all()
    assert_equals_refits(problem, result, solver=solver, error=1e-4)  # The root of the solver's own gap.


def test_refits_that_are_not_certified_are_counted_in_one_warning():
    problem = Problem(X, Y, RBF(0.5), constraints=[Monotone(NEW, 0)])
    with pytest.warns(ConvergenceWarning, match="31 of 31 fits") as caught:
        leave_one_out(problem, solver=SMO(max_iter=1))
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("problem", "more", "message"),
    [
        (Problem(X, Y, RBF()), {"cache_size": 0.01}, "needs cache_size=1 MB.*enough for 18 rows"),
        (Problem(X[:2], Y[:2], RBF(), sample_weight=[0, 1]), {}, "at least two rows"),
        (Problem(X, Y, Linear(), HardTube(0.1)), {}, "(?i)infeasible|no f"),
        ("SVR", {}, "must be a Problem"),
    ],
)
def test_what_cannot_be_done_is_refused_with_its_cause(problem, more, message):
    with pytest.raises(ValueError, match=message):
        leave_one_out(problem, **more)
