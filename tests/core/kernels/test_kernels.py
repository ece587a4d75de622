import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics import pairwise

from qpsvr import RBF, Laplacian, Linear, Polynomial, Precomputed, Problem, Sigmoid
from qpsvr.core.kernels import definiteness
from qpsvr.core.kernels.tiles import careful_sums, kernel_sums
from qpsvr.solvers import Hybrid

random = np.random.default_rng(0)
LAYOUTS = {
    "few features": random.normal(size=(37, 3)),
    "many features": random.normal(size=(37, 200)) / 8,
    "sparse": sparse.random_array(
        (37, 400), density=0.02, rng=0, data_sampler=random.standard_normal
    ).tocsr(),
    "sparse but full": sparse.csr_array(random.normal(size=(37, 3))),
    "several tiles": random.normal(size=(1100, 2)),
}
KERNELS = [
    (Linear(), "linear", {}),
    (Polynomial(5, 0.3, 1.0), "poly", {"degree": 5, "gamma": 0.3, "coef0": 1.0}),
    (RBF(0.3), "rbf", {"gamma": 0.3}),
    (Laplacian(0.3), "laplacian", {"gamma": 0.3}),
    (Sigmoid(0.3, -1.0), "sigmoid", {"gamma": 0.3, "coef0": -1.0}),
]


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("kernel", "metric", "parameters"), KERNELS)
def test_matrix_diagonal_and_sums_match_scikit_learn(kernel, metric, parameters, layout):
    X = LAYOUTS[layout]
    expected = pairwise.pairwise_kernels(dense(X), metric=metric, **parameters)
    rounding = 1e-14 * np.abs(expected).max()
    np.testing.assert_allclose(kernel(X), expected, rtol=0, atol=rounding)
    np.testing.assert_allclose(kernel(dense(X)[:5], X), expected[:5], rtol=0, atol=rounding)
    np.testing.assert_allclose(kernel.diagonal(X), expected.diagonal(), rtol=0, atol=rounding)
    coef = np.linspace(-1, 1, len(expected))
    np.testing.assert_allclose(kernel_sums(kernel, X, X, coef), expected @ coef, atol=rounding * len(coef))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("features", [2, 300])
@pytest.mark.parametrize("clusters", [1, 2, 60])
@pytest.mark.parametrize(("kernel", "metric"), [(RBF(0.5), "sqeuclidean"), (Laplacian(0.5), "cityblock")])
def test_distances_lose_no_digits_wherever_the_data_sits(kernel, metric, clusters, features, form):
    random = np.random.default_rng(1)
    X = random.normal(size=(120, features)) * (random.random((120, features)) < 0.01)
    X[:, 0] = 1e9 * (1 + np.arange(120) % clusters) + random.normal(size=120)
    # What summing over the features costs anywhere. Expanding these distances would cost 1e18 roundings.
    rounding = 2 * np.sqrt(features) * np.finfo(float).eps
    np.testing.assert_allclose(kernel(form(X)), np.exp(-0.5 * cdist(X, X, metric)), rtol=0, atol=rounding)


@pytest.mark.parametrize(
    "kernel", [Linear(), Polynomial(3, 0.5, 2.0), Polynomial(4, 2.0, 0.0), Polynomial(0)]
)
def test_explicit_features_reproduce_their_kernel(kernel):
    X = LAYOUTS["few features"]
    features = kernel.features(3)
    assert features(X).shape == (len(X), features.size)
    np.testing.assert_allclose(features(X) @ features(X).T, kernel(X), atol=1e-14 * kernel(X).max())


def test_careful_sums_keep_what_plain_addition_rounds_away():
    terms = np.array([[1e16, 1.0, -1e16, 1.0]])
    sums, _ = careful_sums(Precomputed(), terms, np.arange(4), np.ones(4), np.ones(1), np.ones(4))
    assert sums == [2.0]


def solve(X, kernel):
    return Hybrid().solve(Problem(X, np.sin(np.arange(X.shape[0])), kernel))


def test_an_indefinite_kernel_is_refused_in_every_form():
    X = LAYOUTS["few features"]
    for points, kernel in [
        (X, Sigmoid()),
        (X, Polynomial(2, 1.0, -1.0)),
        (X, lambda A, B: cdist(A, B)),
        (Sigmoid()(X), Precomputed()),
        (Linear()(X) - np.eye(len(X)), Precomputed()),
        (np.triu(RBF()(X)), Precomputed()),
    ]:
        with pytest.raises(ValueError, match="semidefinite"):
            solve(points, kernel)


@pytest.mark.parametrize("precision", [np.float64, np.float32])
def test_a_kernel_that_is_semidefinite_up_to_rounding_is_accepted(precision):
    X = (30 + LAYOUTS["few features"]).astype(precision)
    assert np.linalg.eigvalsh((X @ X.T).astype(float)).min() < 0
    certificate = solve(X @ X.T, Precomputed()).certificate
    assert certificate.certified
    assert bool(certificate.notes) == (precision is np.float32)


def test_a_large_unknown_kernel_is_tested_on_samples_and_the_certificate_says_so(monkeypatch):
    monkeypatch.setattr(definiteness, "_rows_that_fit", lambda _: 30)
    monkeypatch.setattr(definiteness, "_SAMPLE_ROWS", 20)
    assert "samples" in solve(LAYOUTS["few features"], Matern()).certificate.notes[0]
    with pytest.raises(ValueError, match="indefinite"):
        solve(LAYOUTS["few features"], Sigmoid())
