"""Each trick against its plain version."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import scipy.linalg

from qpsvr._numerics import cholesky, panels, threads, wavefront
from qpsvr._numerics.arrays import EPS, EPS32
from qpsvr._numerics.cholesky import Cholesky, Constraints, weighted_square
from qpsvr._numerics.costs import LARGEST_TILE_TASK, LAST_TILE_TASK
from qpsvr._numerics.orthogonal import principal_axes, triangle
from qpsvr._numerics.simd import (
    HEIGHT,
    WIDTH,
    absolute,
    aligned,
    exp2,
    greatest_of,
    keep_larger,
    largest,
    load,
    multiply,
    spread,
    store,
    sum_of,
    total,
)
from qpsvr._numerics.threads import checking, for_each, pieces, shares, using_threads

both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@numba.njit
def vector_exp2(x):
    result = np.empty_like(x)
    for k in range(0, len(x), WIDTH):
        store(result, k, exp2(load(x, k)))
    return result


@numba.njit
def vector_argmax_of_sizes(x):
    best, starts = spread(-np.inf, x), spread(0.0, x)
    for k in range(0, len(x), WIDTH):
        best, starts = keep_larger(best, starts, absolute(load(x, k)), k)
    return largest(best, starts)


@pytest.mark.parametrize(("dtype", "lowest", "places"), [(np.float64, 331, 1), (np.float32, 49, 4)])
def test_exp2_is_right_to_the_last_places(dtype, lowest, places):
    x = -np.concatenate([np.geomspace(1e-20, lowest, 4000), np.linspace(0, 4, 4000)]).astype(dtype)
    exact = np.exp2(x.astype(float))
    assert (np.abs(vector_exp2(x) - exact) <= places * np.spacing(exact.astype(dtype))).all()


@both_precisions
def test_exp2_is_exactly_one_at_zero_and_zero_far_below(dtype):
    x = np.repeat([0.0, -333.0, np.finfo(dtype).min, -np.inf], WIDTH).astype(dtype)
    np.testing.assert_array_equal(vector_exp2(x), x == 0)


@both_precisions
@pytest.mark.parametrize("seed", range(5))
def test_lanewise_argmax_and_absolute_value_match_numpy(seed, dtype):
    x = np.random.default_rng(seed).integers(-50, 50, 10 * WIDTH).astype(dtype)  # With ties.
    for values in x, -x:
        assert vector_argmax_of_sizes(values) == (np.abs(x).max(), np.abs(x).argmax())


def test_sums_and_maxima_match_numpy_at_any_length():
    both = numba.njit(lambda x: (sum_of(x), greatest_of(x)))
    for length in 0, 1, WIDTH, 3 * WIDTH + 5:
        x = np.random.default_rng(length).permutation(length) - 7.0
        assert both(x) == (x.sum(), x.max(initial=-np.inf))


def test_float32_lanes_beside_float64_lanes_become_float64():
    dot = numba.njit(lambda a, b: total(load(a, 0) * load(b, 0)))
    assert dot(np.ones(WIDTH, np.float32), np.full(WIDTH, 1 + 2.0**-40)) == WIDTH * (1 + 2.0**-40)


@both_precisions
def test_the_innermost_product_matches_numpy_in_either_layout(dtype):
    random, out = np.random.default_rng(0), aligned(HEIGHT, 2 * WIDTH, dtype)
    A, B = (random.integers(-9, 9, shape).astype(dtype) for shape in [(HEIGHT + 2, 20), (20, WIDTH)])
    product = numba.njit(lambda out, A, B: multiply(out, WIDTH, A, 2, 3, B, 5, 11))
    for left in A, np.asfortranarray(A):
        product(out, left, B)
        np.testing.assert_array_equal(out[:, WIDTH:], A[2:, 3:14] @ B[5:16])
    assert out.ctypes.data % 64 == 0


def definite(size):
    """Its eigenvalues lie between 1 and 5, so a solve loses hardly a digit."""
    root = np.random.default_rng(0).normal(size=(size, size))
    return root @ root.T / size + np.eye(size)


def grown(A, sizes, dtype, n_jobs=None):
    factor = Cholesky(len(A) + 5, dtype)
    with using_threads(n_jobs):
        for size in sizes:
            for rows in factor.bands(size):
                factor.write(
                    rows, A[: rows.stop, rows].astype(dtype, order="C"), np.zeros(rows.stop - rows.start)
                )
            assert factor.grow(size)
    return factor


@pytest.mark.parametrize(("dtype", "rounding"), [(np.float32, EPS32), (np.float64, EPS)])
@pytest.mark.parametrize("sizes", [[1], [WIDTH], [40], [1100], [1, 700], [450, 451, 1100], [40, 40]])
def test_a_new_or_grown_factor_solves_as_the_cholesky_factor_does(sizes, dtype, rounding):
    A, b = definite(sizes[-1]), np.random.default_rng(1).normal(size=sizes[-1])
    factor, L = grown(A, sizes, dtype), np.linalg.cholesky(A)
    for solve, transposed in (factor.solve, False), (factor.solve_transposed, True):
        expected = scipy.linalg.solve_triangular(L, b, lower=True, trans=transposed)
        np.testing.assert_allclose(solve(b), expected, rtol=0, atol=50 * rounding)


def crowd(monkeypatch, count=7):
    """Run every wavefront on this many threads, however small it is and however few the cores."""

    def all_at_once(function, tasks):
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(function, tasks))

    monkeypatch.setattr(wavefront, "SMALLEST_WAVE_TASK", 1)
    monkeypatch.setattr(wavefront, "available_threads", lambda: count)
    monkeypatch.setattr(wavefront, "for_each", all_at_once)


@both_precisions
def test_factors_solves_and_constraints_have_the_same_bits_on_any_number_of_threads(dtype, monkeypatch):
    A = definite(1700)

    def results():
        factor = grown(A, [900, 1700], dtype, n_jobs=1)
        constraints = Constraints(factor, 200, aligned(Constraints.lines_for(200, 1700), WIDTH, dtype))
        for columns in np.arange(3, 1700, 11), np.array([1500]), np.arange(4, 1700, 110):
            assert constraints.add_units(columns)
        nearest = constraints.nearest(A[1], A[2, : len(constraints)])
        return factor.solve(A[0]), factor.solve_transposed(A[0]), nearest

    alone = results()
    crowd(monkeypatch)
    for stage in 1e7, 1e8, 1e9, 1e10:
        monkeypatch.setattr(cholesky, "LARGEST_FACTOR_TASK", stage)
        np.testing.assert_array_equal(results(), alone)


def test_a_thread_that_loses_its_core_ends_the_sharing_and_no_step_is_lost(monkeypatch):
    crowd(monkeypatch, count=2)
    take = numba.njit(lambda progress: wavefront.take(progress))
    finish = numba.njit(lambda progress: wavefront.finish_and_take(progress))
    wait_for = numba.njit(nogil=True)(lambda progress, step: wavefront.wait_for(progress, step))
    takers = []

    def loop(progress):
        step = take(progress)
        while step < 20:
            wait_for(progress, step - 1)
            while step == 0 and not progress[wavefront._STOP]:
                time.sleep(0.001)
            takers.append((step, threading.current_thread()))
            step = finish(progress)

    wavefront.wavefront(loop, 10)
    assert [step for step, _ in takers] == list(range(20))
    assert len({thread for _, thread in takers[2:]}) == 1


@pytest.mark.parametrize("value", [-1, 0, np.nan, np.inf])
@pytest.mark.parametrize("row", [0, 500, 999])
def test_a_matrix_that_is_not_definite_does_not_factor(row, value, monkeypatch):
    A = np.eye(1000)
    A[row, row] = value
    assert Cholesky.of(A) is None
    crowd(monkeypatch)
    assert Cholesky.of(A) is None


def test_an_empty_matrix_has_an_empty_factor():
    assert Cholesky.of(np.empty((0, 0))).size == 0


@pytest.mark.parametrize("turn", [1, 2, 3])
def test_a_large_factorisation_can_be_interrupted_on_the_way(turn):
    calls = itertools.count(1)
    with using_threads(), pytest.raises(ZeroDivisionError):
        Cholesky.of(np.eye(2500, dtype=np.float32), checkpoint=lambda: 1 / (next(calls) - turn))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_time_limit_reaches_a_factorisation_that_was_given_no_checkpoint(n_jobs):
    with using_threads(n_jobs), pytest.raises(ZeroDivisionError), checking(lambda: 1 / 0):
        Cholesky.of(np.eye(1200))


def test_a_time_limit_is_checked_between_stages_of_the_constraints_products(monkeypatch):
    factor, events, write_products = grown(definite(400), [400], np.float64), [], panels.write_products
    constraints = Constraints(factor, 200, aligned(Constraints.lines_for(200, 400), WIDTH, np.float64))
    monkeypatch.setattr(cholesky, "LARGEST_FACTOR_TASK", 1)
    monkeypatch.setattr(panels, "write_products", lambda *given: events.append("w") or write_products(*given))
    with using_threads(1), checking(lambda: events.append("c")):
        assert constraints.add_units(np.arange(200))
    assert "cw" * (200 // WIDTH) in "".join(events)


@pytest.mark.parametrize("batches", [[1], [2, 1, 50], [WIDTH, WIDTH], [5, 300, 3, 40]])
def test_constraints_give_the_nearest_point_that_meets_them(batches):
    random, A = np.random.default_rng(0), definite(900)
    factor, count = grown(A, [900], np.float64), sum(batches) + 1
    constraints = Constraints(factor, count, np.full((Constraints.lines_for(count, 900), WIDTH), np.nan))
    groups = [np.sort(group) for group in np.split(random.permutation(900), np.cumsum(batches))[:-1]]
    with using_threads():
        assert constraints.add_units(groups[0])
        assert constraints.add(np.ones(900))
        assert all(map(constraints.add_units, groups[1:]))
    rows = np.vstack([np.eye(900)[groups[0]], np.ones(900), *(np.eye(900)[group] for group in groups[1:])])
    V, u = scipy.linalg.solve_triangular(np.linalg.cholesky(A), rows.T, lower=True).T, random.normal(size=900)
    np.testing.assert_allclose(constraints.times(u), V @ u, rtol=0, atol=1e-12)  # Sums of 900 terms.
    np.testing.assert_allclose(
        constraints.nearest(u, -V @ u), u - np.linalg.pinv(V) @ (V @ u), rtol=0, atol=1e-12
    )


@pytest.mark.parametrize(("columns", "more"), [(1, 0), (WIDTH, 0), (WIDTH - 1, 3), (70, 40)])
def test_a_weighted_square_factors_as_the_product_does(columns, more):
    random, size = np.random.default_rng(0), columns + more
    M, weights, b = random.normal(size=(300, size)), random.random(300), random.normal(size=size)
    square = weighted_square(M[:, :columns].copy(), M[:, columns:].copy(), weights)
    factor = Cholesky.of_square(square, np.ones(size), 1e-6, lambda: None)
    expected = np.linalg.solve(M.T * weights @ M + np.eye(size), b)
    np.testing.assert_allclose(factor.solve_transposed(factor.solve(b)), expected, rtol=0, atol=1e-15)


@pytest.mark.parametrize("available", [1, 2, 16])
@pytest.mark.parametrize("work", [0, 1e8, 3e9, 1e12])
@pytest.mark.parametrize("count", [1, 7, 1000])
def test_shares_cover_a_range_once_and_none_keeps_ctrl_c_waiting(count, work, available, monkeypatch):
    monkeypatch.setattr(threads, "available_threads", lambda: available)
    parts = [range(count)[part] for part in shares(count, work)]
    assert [k for part in parts for k in part] == list(range(count))
    assert all((len(part) - 1) * work / count <= LARGEST_TILE_TASK for part in parts)


def test_shares_end_with_small_pieces_so_that_no_thread_waits_long(monkeypatch):
    monkeypatch.setattr(threads, "available_threads", lambda: 2)
    sizes = [part.stop - part.start for part in shares(10_000, 3e9)]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[-1] / 10_000 * 3e9 <= 2 * LAST_TILE_TASK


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


def test_a_checkpoint_is_called_between_tasks_and_can_end_them():
    done = []
    with pytest.raises(ZeroDivisionError), checking(lambda: 1 / (3 - len(done))):
        for_each(done.append, range(9))
    assert done == [0, 1, 2]
