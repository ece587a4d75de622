"""Every operator is the same matrix, and every fast tile is its plain formula."""

import numpy as np
import pytest
from scipy import sparse

from qpsvr import RBF, Laplacian, Linear, Polynomial, Problem, Sigmoid
from qpsvr._numerics.threads import using_threads
from qpsvr.core.kernels.stored import PlainOperator, StoredOperator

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


@pytest.mark.parametrize("make", [lambda K: K, StoredOperator.of_all, PlainOperator.of_all])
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
