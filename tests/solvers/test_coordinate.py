"""A linear kernel on sparse data, by coordinate descent."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import r2_score
from sklearn.preprocessing import normalize

from qpsvr import (
    SVR,
    EpsilonInsensitive,
    HardTube,
    Hinge,
    Huber,
    Linear,
    NuTube,
    Pinball,
    Problem,
    SquaredEpsilonInsensitive,
    Status,
    certify,
)
from qpsvr.solvers import SMO, Hybrid

LOSSES = [
    EpsilonInsensitive(),
    HardTube(0.1),
    Hinge(),
    Huber(0.3, 0.05),
    NuTube(0.3),
    Pinball(0.8),
    SquaredEpsilonInsensitive(),
]


def documents(rows, words):
    random = np.random.default_rng(0)
    X = normalize(sparse.random_array((rows, words), density=20 / words, format="csr", rng=random))
    return X, 5 + X @ random.normal(size=words) + 0.1 * random.normal(size=rows)


X, y = documents(600, 4000)


def phases(solution):
    return {moment.phase for moment in solution.trace}


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_it_reaches_the_optimum_of_the_kernel_route_by_itself(loss, fit_intercept):
    targets, weights = np.sign(y - 5) if loss == Hinge() else y, np.arange(600) % 3
    problem = Problem(X, targets, Linear(), loss, sample_weight=weights, fit_intercept=fit_intercept)
    solution = Hybrid(trace=True).solve(problem)
    assert phases(solution) == {"coordinate"}
    assert solution.objective == pytest.approx(SMO().solve(problem).objective, rel=1e-8)


@pytest.mark.parametrize("C", [1e-9, 1e-3, 1e3])
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_empty_rows_far_targets_and_any_scale_are_certified(unit, C):
    dirty = sparse.vstack([unit * X, sparse.csr_array((5, 4000))])
    problem = Problem(dirty, np.append(y, [1e15, 4, 5, 6, 7]), Linear(), C=C / unit**2)
    assert Hybrid().solve(problem).status is Status.OPTIMAL


@pytest.mark.parametrize(("columns", "successor"), [(10, "interior"), (4000, "newton")])
def test_a_column_in_other_units_hands_over_to_a_second_order_method(columns, successor):
    prices = 1e4 * (1 + np.random.default_rng(0).random((600, 1)))
    problem = Problem(sparse.hstack([X[:, :columns], prices]), y, Linear(), C=1e-2)
    solution = Hybrid(trace=True, cache_size=100).solve(problem)
    assert solution.status is Status.OPTIMAL
    assert successor in phases(solution)


def test_hashed_features_cost_no_memory_for_their_empty_columns():
    wide = sparse.csr_array((X.data, X.indices.astype(np.int64) * 10**8, X.indptr), shape=(600, 10**12))
    objectives = [Hybrid().solve(Problem(each, y, Linear())).objective for each in (X, wide)]
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-8)


def test_it_is_repeatable_and_starts_warm():
    problem = Problem(X, y, Linear())
    first = Hybrid().solve(problem)
    np.testing.assert_array_equal(first.beta, Hybrid(n_jobs=1).solve(problem).beta)
    assert Hybrid().solve(problem, start=first.beta).iterations <= 1 < first.iterations < 50


@pytest.mark.parametrize(
    ("limit", "status"), [({"max_iter": 2}, Status.MAX_ITER), ({"max_time": 0}, Status.MAX_TIME)]
)
def test_a_limit_leaves_a_feasible_point(limit, status):
    with pytest.warns(match=status.value):
        solution = Hybrid(**limit).solve(problem := Problem(X, y, Linear()))
    assert (solution.status, solution.iterations) == (status, limit.get("max_iter", 0))
    assert certify(problem, solution.beta).balance.relative < 1e-14


def test_the_model_predicts_new_rows():
    X, y = documents(6000, 1000)
    model = SVR(kernel="linear").fit(X[:5000], y[:5000])
    assert r2_score(y[5000:], model.predict(X[5000:])) > 0.95  # The noise allows 0.99.
