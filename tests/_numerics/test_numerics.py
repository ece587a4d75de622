"""Each trick against its plain version."""

import numba
import numpy as np
import pytest
import scipy.linalg

from qpsvr._numerics.cholesky import cholesky_in_place, solve_lower
from qpsvr._numerics.orthogonal import principal_axes, triangle
from qpsvr._numerics.simd import WIDTH, absolute, exp2, keep_larger, largest, load, spread, store
from qpsvr._numerics.threads import for_each, pieces, using_threads


@numba.njit
def vector_exp2(x):
    result = np.empty_like(x)
    for k in range(0, len(x), WIDTH):
        store(result, k, exp2(load(x, k)))
    return result


@numba.njit
def vector_argmax_of_sizes(x):
    best, starts = spread(-np.inf), spread(0.0)
    for k in range(0, len(x), WIDTH):
        best, starts = keep_larger(best, starts, absolute(load(x, k)), k)
    return largest(best, starts)


def test_exp2_is_right_to_the_last_place():
    x = -np.concatenate([np.geomspace(1e-20, 331, 4000), np.linspace(0, 4, 4000)])
    assert (np.abs(vector_exp2(x) - np.exp2(x)) <= np.spacing(np.exp2(x))).all()


def test_exp2_is_exactly_one_at_zero_and_zero_far_below():
    x = np.repeat([0.0, -333.0, -1e300, -np.inf], WIDTH)
    np.testing.assert_array_equal(vector_exp2(x), x == 0)


@pytest.mark.parametrize("seed", range(5))
def test_lanewise_argmax_and_absolute_value_match_numpy(seed):
    x = np.random.default_rng(seed).permutation(10 * WIDTH) - 100.0
    for values in x, -x:
        assert vector_argmax_of_sizes(values) == (np.abs(x).max(), np.abs(x).argmax())


@pytest.mark.parametrize(("size", "done"), [(1, 0), (40, 0), (700, 0), (700, 1), (700, 450), (40, 40)])
def test_a_blocked_or_extended_factor_is_the_cholesky_factor(size, done):
    root = np.random.default_rng(0).normal(size=(size, 2 * size))
    A = root @ root.T
    L = np.pad(A, (0, 5))[:size, :size]
    with using_threads():
        assert cholesky_in_place(L[:done, :done])
        assert cholesky_in_place(L, done)
    np.testing.assert_allclose(np.tril(L), np.linalg.cholesky(A), atol=1e-12)


@pytest.mark.parametrize("row", [0, 599])
def test_an_indefinite_matrix_does_not_factor(row):
    A = np.eye(600)
    A[row, row] = -1
    assert not cholesky_in_place(A)


def test_skipping_leading_zeros_changes_no_triangular_solve():
    L = np.tril(np.random.default_rng(0).normal(size=(600, 600))) / 50 + np.eye(600)
    B = np.eye(600)[100::3].copy()
    expected = scipy.linalg.solve_triangular(L, B.T, lower=True).T
    with using_threads():
        solve_lower(L, B)
    np.testing.assert_allclose(B, expected, atol=1e-13)


@pytest.mark.parametrize(("count", "size"), [(0, 3), (1, 3), (10, 3), (9, 3)])
def test_pieces_cover_a_range_once(count, size):
    parts = [range(count)[piece] for piece in pieces(count, size)]
    assert [k for part in parts for k in part] == list(range(count))
    assert all(0 < len(part) <= size for part in parts)


def test_an_error_in_a_task_reaches_the_caller():
    with using_threads(), pytest.raises(ZeroDivisionError):
        for_each(lambda k: 1 / (k - 7), range(20))


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (450, 700), (700, 450), (400, 400), (384, 385)])
def test_the_factorisations_by_panels_keep_every_faint_direction(shape):
    random, rank = np.random.default_rng(0), min(shape)
    U, W = (np.linalg.qr(random.normal(size=(size, rank)))[0] for size in shape)
    A = U * np.geomspace(1, 1e-10, rank) @ W.T
    R, V = triangle(A, lambda: None), principal_axes(A, lambda: None)
    # Each is backward stable, so A is reproduced to some hundred roundings of its largest direction.
    assert not np.tril(R, -1).any()
    assert np.allclose(R.T @ R, A.T @ A, rtol=0, atol=1e-13)
    assert np.allclose(np.linalg.svd(R, compute_uv=False), np.geomspace(1, 1e-10, rank), rtol=0, atol=1e-13)
    assert np.allclose(V.T @ V, np.eye(rank), rtol=0, atol=1e-13)
    assert np.allclose(A @ V @ V.T, A, rtol=0, atol=1e-13)
    assert np.linalg.cond(A @ V / np.linalg.norm(A @ V, axis=0)) < 1e3
