"""Every operator is the same matrix, and every fast tile is its plain formula."""

import numpy as np
import pytest
from scipy import sparse

from qpsvr import RBF, Laplacian, Linear, Polynomial, Problem, Sigmoid
from qpsvr._numerics.arrays import EPS, EPS32
from qpsvr._numerics.threads import using_threads
from qpsvr.core.kernels import KernelMatrix
from qpsvr.core.kernels.stored import PlainMatrix, StoredMatrix

KERNELS = [RBF(0.1), Laplacian(0.1), Linear(), Polynomial(3, 0.1, 1), Polynomial(2, 0.1, -1), Sigmoid(0.1)]
random = np.random.default_rng(0)
DENSE = random.normal(size=(30, 7))
SPARSE = sparse.random_array((30, 400), density=0.02, format="csr", rng=random)
# A few roundings of entries near 1.
ROUNDING = {"rtol": 1e-13, "atol": 1e-14}


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize(
    ("A", "B"),
    [(DENSE, DENSE[:9]), (SPARSE, SPARSE[:9]), (SPARSE.toarray(), SPARSE[:9])],
    ids=["dense", "sparse", "mixed"],
)
def test_the_fast_tile_is_the_plain_formula(kernel, A, B):
    np.testing.assert_allclose(kernel.tile(A, B), kernel.plain_tile(A, B), **ROUNDING)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_the_plain_formula_needs_no_memory_for_empty_columns(kernel):
    wide = sparse.csr_array(
        (SPARSE.data, SPARSE.indices.astype(np.int64) * 10**9, SPARSE.indptr), shape=(30, 10**12)
    )
    np.testing.assert_allclose(kernel.plain_tile(wide, wide), kernel.plain_tile(SPARSE, SPARSE), **ROUNDING)


def test_a_subclass_with_its_own_tile_does_not_inherit_the_plain_formula():
    class Doubled(RBF):
        def tile(self, A, B):
            return 2 * super().tile(A, B)

    assert not Doubled().has_plain_tile
    assert Doubled().plain_tile(DENSE, DENSE).max() == 2


@pytest.mark.parametrize("make", [lambda K: K, StoredMatrix.of_all, PlainMatrix.of_all])
@pytest.mark.parametrize("kernel", [RBF(0.1), Linear(), Polynomial(2, 0.1, 1)], ids=repr)
@pytest.mark.parametrize("zeros", [0, 100, 900, 1000])
def test_every_operator_gives_the_same_blocks_and_products(kernel, make, zeros):
    X, beta = (
        random.normal(size=(1000, 6)),
        random.permutation(random.normal(size=1000) * (np.arange(1000) >= zeros)),
    )
    K, expected = make(Problem(X, beta, kernel).tested_kernel().operator), kernel.plain_tile(X, X)
    rows, support = random.permutation(1000)[:50], np.flatnonzero(beta)
    np.testing.assert_allclose(K.block(rows, rows[:7]), expected[np.ix_(rows, rows[:7])], **ROUNDING)
    for product in (
        (K @ beta)[rows],
        K.times(support, beta[support], rows),
        K.careful_times(support, beta[support], rows)[0],
    ):
        np.testing.assert_allclose(product, expected[rows] @ beta, rtol=0, atol=1e-11)  # Sums of 1,000 terms.


def test_a_symmetric_product_has_the_same_bits_on_any_number_of_threads():
    X, beta = random.normal(size=(2000, 3)), random.normal(size=2000)
    K, products = Problem(X, beta, RBF()).tested_kernel().operator, []
    for threads in 1, 2:
        with using_threads(threads):
            products.append(K @ beta)
    np.testing.assert_array_equal(*products)


def far_apart(columns):
    """Timestamps in one column, and two tight clusters that are a thousand length scales apart."""
    X = np.random.default_rng(1).normal(size=(300, columns))
    X[:, 0] += 1.7e9 + 3000 * (np.arange(300) % 2)
    return X


@pytest.mark.parametrize("columns", [1, 7, 70])
@pytest.mark.parametrize("kind", [RBF, Laplacian])
@pytest.mark.parametrize("unit", [1, 1e-30, 1e30])
@pytest.mark.parametrize("points", [far_apart, lambda columns: random.standard_t(2, (300, columns))])
def test_a_float32_tile_errs_by_a_few_roundings_wherever_the_points_lie(points, unit, kind, columns):
    X = unit * points(columns)
    kernel = kind(1 / columns / unit ** (2 if kind is RBF else 1))
    K, tile = Problem(X, X[:, 0], kernel).tested_kernel().operator, np.full((301, 303), np.nan, np.float32)
    K.fill(tile, rows := np.arange(300), rows)
    # The expansion is allowed s = 12, and each of its terms rounds.
    np.testing.assert_allclose(tile[:300, :300], kernel.plain_tile(X, X), rtol=0, atol=48 * EPS32)
    assert np.isnan(tile[300:]).all()
    assert np.isnan(tile[:, 300:]).all()


@pytest.mark.parametrize("kernel", [RBF(0.01), Polynomial(2, 0.01, 1)], ids=repr)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_square_that_is_filled_by_symmetry_is_whole(kernel, dtype):
    X, square = random.normal(size=(700, 90)), np.empty((700, 700), dtype)
    Problem(X, X[:, 0], kernel).tested_kernel().operator.fill(square, rows := np.arange(700), rows)
    np.testing.assert_allclose(square, kernel.plain_tile(X, X), rtol=16 * np.finfo(dtype).eps)


def test_common_and_rare_words_give_the_plain_formula():
    chances = np.append([0.9, 0.5, 0.1], np.full(2000, 0.002))
    X = sparse.csr_array(random.normal(size=(200, 2003)) * (random.random((200, 2003)) < chances))
    for kernel in RBF(0.1), Linear(), Laplacian(0.1):
        np.testing.assert_allclose(kernel.tile(X, X), kernel.plain_tile(X, X), **ROUNDING)


def test_a_remembered_product_stays_within_the_error_allowed_to_a_fresh_one(monkeypatch):
    X, beta = random.normal(size=(900, 3)), random.normal(size=900)
    K, expected = Problem(X, beta, RBF()).tested_kernel().operator.remembering(), RBF().plain_tile(X, X)
    whole, calls = KernelMatrix._product, []
    monkeypatch.setattr(KernelMatrix, "_product", lambda *given: calls.append(1) or whole(*given))
    # A change of 1e9 and back would leave its rounding behind, if it were simply added.
    for step in [0, 0, 1e-3, 1e-3, 1e9, -1e9, *[1e-6] * 40]:
        beta[:20] += step
        product = K @ beta
        exact = (expected.astype(np.longdouble) @ beta).astype(float)
        np.testing.assert_allclose(product, exact, rtol=0, atol=EPS * np.abs(beta).sum())
        product[:] = 0  # What a caller does with it is not remembered.
    assert 3 < len(calls) < 12
