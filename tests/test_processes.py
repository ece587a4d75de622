"""Threads, forks, signals and imports."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from threadpoolctl import threadpool_info, threadpool_limits

from qpsvr import RBF, Linear, Problem
from qpsvr.solvers import Hybrid


def fit(kernel=RBF(1.0), n_jobs=None):  # noqa: B008
    X, y = make_friedman1(2000, noise=1, random_state=0)
    return Hybrid(n_jobs=n_jobs).solve(Problem(X, y, kernel, C=10)).beta


def threads_used(n_jobs=None):
    seen = set()

    class Watched(RBF):
        def tile(self, A, B):
            seen.add(threading.get_ident())
            return super().tile(A, B)

    fit(Watched(), n_jobs)
    return len(seen)


def blas_threads():
    return [library["num_threads"] for library in threadpool_info()]


@pytest.mark.parametrize("kernel", [RBF(1.0), Linear()], ids=str)
def test_the_answer_is_the_same_to_the_bit_on_any_number_of_threads(kernel):
    np.testing.assert_array_equal(fit(kernel, n_jobs=1), fit(kernel, n_jobs=-1))


def test_fits_from_several_threads_agree_and_leave_blas_as_it_was():
    expected, before = fit(), blas_threads()
    with ThreadPoolExecutor(4) as pool:
        for beta in pool.map(lambda _: fit(), range(4)):
            np.testing.assert_array_equal(beta, expected)
    assert blas_threads() == before


def test_n_jobs_and_a_limit_on_blas_each_bound_the_threads():
    assert threads_used(n_jobs=1) == 1
    with threadpool_limits(1):
        assert threads_used() == 1


def test_joblib_workers_that_fill_the_cores_use_one_thread_each():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(n_jobs=2)(joblib.delayed(threads_used)() for _ in range(2)) == [1, 1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_fit_works_after_a_fork_from_a_process_that_has_fitted():
    expected = fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fit).get(timeout=120), expected)


def test_an_interrupt_inside_a_task_ends_the_fit_and_the_next_one_works():
    class Interrupted(RBF):
        def tile(self, A, B):
            raise KeyboardInterrupt

    before = blas_threads()
    with pytest.raises(KeyboardInterrupt):
        fit(Interrupted())
    assert blas_threads() == before
    assert fit().any()


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import qpsvr", "cvxpy matplotlib numba sklearn pandas"),
        ("import qpsvr; qpsvr.SVR().fit([[0], [1], [2]], [0, 1, 0]).predict([[1]])", "cvxpy matplotlib osqp"),
    ],
)
def test_heavy_libraries_load_only_when_they_are_used(code, unwanted):
    listing = subprocess.check_output(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True
    )
    assert not set(listing.split()) & set(unwanted.split())
