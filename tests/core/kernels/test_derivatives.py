import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from qpsvr import RBF, SVR, Laplacian, Linear, Polynomial, Precomputed, Problem, Sigmoid, compare, verdict

random = np.random.default_rng(0)
A, B = random.normal(size=(5, 3)), random.normal(size=(4, 3))
SMOOTH = [
    RBF(0.4),
    RBF([0.2, 1, 0]),
    Linear(),
    Polynomial(3, 0.5, 1),
    Polynomial(1),
    Sigmoid(0.2, 0.1),
    2 * RBF(0.3) * Polynomial(2) + Linear() + 1,
]
DERIVATIVES = [(), (0,), (1,), (0, 0), (0, 1)]
STEP = 1e-5


def nudged(points, column, sign):
    return points + sign * STEP * np.eye(3)[column]


@pytest.mark.parametrize("kernel", SMOOTH, ids=repr)
def test_each_derivative_is_the_central_difference_of_the_one_before(kernel):
    # The difference errs by about STEP² and EPS / STEP of the values, which are up to 100.
    close = {"rel": 1e-7, "abs": 1e-7}
    assert kernel.derivative_tile(A, B, (), ()) == pytest.approx(kernel(A, B), rel=1e-13)
    for own in DERIVATIVES[1:]:
        for other in DERIVATIVES:
            up, down = (
                kernel.derivative_tile(nudged(A, own[-1], sign), B, own[:-1], other) for sign in (1, -1)
            )
            found = kernel.derivative_tile(A, B, own, other)
            assert found == pytest.approx((up - down) / (2 * STEP), **close)
            assert pytest.approx(kernel.derivative_tile(B, A, other, own), rel=1e-12, abs=1e-12) == found.T


@pytest.mark.parametrize("kernel", [Linear(), Polynomial(3, 0.5, 1), Polynomial(2, 2)], ids=repr)
def test_the_derivatives_of_explicit_features_give_those_of_the_kernel(kernel):
    features = kernel.features(3)
    for own in DERIVATIVES:
        for other in DERIVATIVES:
            product = features.derivative(A, own) @ features.derivative(B, other).T
            assert product == pytest.approx(kernel.derivative_tile(A, B, own, other), abs=1e-12)


def test_derivatives_of_far_points_are_0_and_a_subclass_does_not_inherit_them():
    assert RBF().derivative_tile(A * 1e100, B, (0, 0), (0, 0)) == pytest.approx(0)
    other = type("Other", (RBF,), {"tile": lambda self, A, B: A @ B.T})()
    with pytest.raises(ValueError, match="no derivatives"):
        other.derivative_tile(A, B, (0,), ())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("kind", "metric"), [(RBF, "sqeuclidean"), (Laplacian, "cityblock")])
def test_each_feature_may_have_its_own_gamma(kind, metric, form):
    gamma = np.array([0.3, 0.0, 2.0])
    expected = np.exp(-cdist(A, B, metric, w=gamma))
    assert kind(gamma)(form(A), form(B)) == pytest.approx(expected, rel=1e-13)
    assert kind(gamma).plain_tile(form(A), form(B)) == pytest.approx(expected, rel=1e-13)


def test_kernels_are_added_multiplied_and_scaled():
    rbf, linear = RBF(0.5), Linear()
    kernel = sum([np.float64(2) * rbf * linear, rbf / 4, 3])
    assert kernel(A, B) == pytest.approx(2 * rbf(A, B) * linear(A, B) + rbf(A, B) / 4 + 3, rel=1e-13)
    assert kernel.diagonal(A) == pytest.approx(kernel(A).diagonal(), rel=1e-13)
    X = random.normal(size=(40, 3))
    assert verdict(compare(Problem(X, np.sin(X[:, 0]), kernel), ["primal", "hybrid"])).text.startswith(
        "2 of 2"
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: -1 * RBF(), "≥ 0"),
        (lambda: RBF() + Precomputed(), "Combine the matrices"),
        (lambda: RBF([1, -1]), "negative"),
        (lambda: SVR(gamma=[1, 2]).fit(A, A[:, 0]), "gamma has 2 values, but X has 3 columns"),
        (lambda: (Linear() + RBF([1, 2]))(A), "gamma has 2 values"),
        (lambda: SVR(kernel=RBF() + 9 * Sigmoid(2, -1)).fit(A, A[:, 0]), "indefinite"),
    ],
)
def test_a_bad_kernel_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("columns", [2, 60])
@pytest.mark.parametrize("kind", [RBF, Laplacian])
def test_timestamps_lose_no_digits_under_one_gamma_per_feature(kind, columns, form):
    points = np.zeros((5, columns))
    points[:, 0], points[:, 1] = 1.7e15 + np.arange(5), A[:, 1]
    gamma = np.full(columns, 0.3)
    expected = kind(0.3)(points - points[0])
    assert kind(gamma)(form(points)) == pytest.approx(expected, rel=1e-13)
    assert kind(gamma).plain_tile(form(points), form(points)) == pytest.approx(expected, rel=1e-13)
