"""The gradient of the cross-validated loss is that of finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from own_losses import Expectile, Lopsided
from scipy import sparse
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_predict

from qpsvr import (
    RBF,
    SVR,
    CrossValidatedLoss,
    EpsilonInsensitive,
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
    SquaredEpsilonInsensitive,
)
from qpsvr.solvers import SMO, Hybrid

rng = np.random.default_rng(0)
X = rng.normal(size=(48, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.3 * rng.normal(size=48)
WEIGHTS, AGAIN = rng.uniform(0.2, 2, 48), rng.integers(0, 24, 48)
#: No share of a fold's rows is a whole number, where τ and ν would have a kink.
LOSSES = [
    *(EpsilonInsensitive(0.1), HardTube(1.1), Pinball(0.81, 0.05), NuTube(0.43), Lopsided(1.7)),
    *(SquaredEpsilonInsensitive(0.1), Huber(0.3, 0.05), Hinge()),
]


def assert_matches_differences(problem, cv=2, **more):
    def fresh():  # A warm start would be certified without a step, and so miss the small change.
        return CrossValidatedLoss(problem, cv, solver=Hybrid(tol=1e-13), **more)

    start, step = fresh().start, 1e-5
    value, gradient, _ = fresh().evaluate(start)
    ahead, behind = ([fresh().evaluate(start + h * e)[0] for e in np.eye(len(start))] for h in (step, -step))
    assert np.abs(gradient).max() > 1e-4 * value or isinstance(problem.kernel, Linear)
    # The solver leaves f an error near 1e-9, which the step divides.
    assert_allclose(gradient, np.subtract(ahead, behind) / (2 * step), atol=1e-4 * value, rtol=0)


@pytest.mark.parametrize("loss", LOSSES, ids=str)
@pytest.mark.parametrize(
    ("rows", "kernel", "C", "more"),
    [
        pytest.param(slice(None), RBF([0.2, 0.4]), 10, {}, id="plain"),
        pytest.param(slice(None), Laplacian([0.2, 0.4]), 1, {"sample_weight": WEIGHTS}, id="weights"),
        pytest.param(slice(None), Laplacian(0.3), 3, {"fit_intercept": False}, id="no intercept"),
        pytest.param(AGAIN, RBF(0.3), 10, {}, id="repeated rows"),
        pytest.param(slice(None), RBF(0.3), 0.01, {}, id="no free vector"),
        pytest.param(slice(None), Linear(), 10, {}, id="singular K"),
    ],
)
def test_every_parameter_of_every_loss_has_its_exact_derivative(loss, rows, kernel, C, more):
    y = np.where(Y > 0, 1, -1) if isinstance(loss, Hinge) else Y
    loss = HardTube(1.5) if isinstance(loss, HardTube) and kernel == Linear() else loss
    names = ["C", *vars(loss), *vars(kernel)]
    assert_matches_differences(Problem(X[rows], y[rows], kernel, loss, C, **more), parameters=names)


def test_an_edge_of_a_nu_tube_that_has_no_free_vector_follows_the_rows_beside_it():
    assert_matches_differences(Problem(X, Y, RBF(0.3), NuTube(0.5), 0.01))


@pytest.mark.parametrize(
    ("points", "kernel"),
    [
        (sparse.csr_array(X * (X > 0)), RBF([0.2, 0.4])),
        (RBF(0.3)(X), Precomputed()),
        (X, lambda A, B: RBF()(A, B)),
    ],
    ids=["sparse", "precomputed", "function"],
)
def test_other_data_splits_and_measures_have_theirs(points, kernel):
    cv = ShuffleSplit(2, test_size=0.4, random_state=0)
    assert_matches_differences(Problem(points, Y, kernel, C=3), cv, measure=Huber(0.2, 0.05))


def test_the_value_is_half_the_mean_squared_error_of_cross_validation():
    loss = CrossValidatedLoss(Problem(X, Y, RBF([0.2, 0.4]), C=3, sample_weight=WEIGHTS))
    assert loss.names == ("C", "epsilon", "gamma[0]", "gamma[1]")
    model = SVR(**loss.parameters(loss.start + 0.5))
    f = cross_val_predict(model, X, Y, cv=KFold(5), params={"sample_weight": WEIGHTS})
    assert loss(loss.start + 0.5)[0] == pytest.approx(np.average((Y - f) ** 2, weights=WEIGHTS) / 2, rel=1e-6)


def test_scipy_minimises_it():
    loss = CrossValidatedLoss(Problem(X, Y, RBF([0.05, 0.05])), 3)
    found = minimize(
        loss, loss.start, jac=True, method="L-BFGS-B", bounds=[(-6, 5)] * 4, options={"maxfun": 25}
    )
    assert found.fun < loss(loss.start)[0] / 2
    assert Hybrid().solve(loss.problem_at(found.x)).certificate.certified


def test_uncertified_and_infeasible_fits_are_reported():
    loss = CrossValidatedLoss(Problem(X, Y, RBF()), solver=SMO(max_iter=1))
    with pytest.warns(ConvergenceWarning, match="5 of 5"):
        loss(loss.start)
    loss = CrossValidatedLoss(Problem(X, Y, Linear(), HardTube(0.1)))
    with pytest.warns(ConvergenceWarning):
        assert loss(loss.start)[0] == np.inf


@pytest.mark.parametrize(
    ("stated", "more", "message"),
    [
        ({}, {"parameters": ["nu"]}, "some of 'C', 'epsilon', 'gamma'"),
        ({"loss": Huber()}, {"parameters": ["epsilon"]}, "must start above 0"),
        ({"loss": Expectile(0.3)}, {}, "needs a dual"),
        ({"loss": EpsilonInsensitive(WEIGHTS)}, {}, "one epsilon per row"),
        ({"constraints": [Monotone(X[:2])]}, {}, "constraint"),
        ({}, {"measure": "r2"}, "measure must"),
        ({}, {"measure": NuTube()}, "measure must"),
        ({}, {"measure": HardTube()}, "measure must"),
        ({}, {"groups": [1, 2]}, "groups must"),
    ],
)
def test_what_has_no_gradient_is_refused_with_its_cause(stated, more, message):
    with pytest.raises(ValueError, match=message):
        CrossValidatedLoss(Problem(X, Y, RBF(), **stated), **more).evaluate([0, 0, 0])
