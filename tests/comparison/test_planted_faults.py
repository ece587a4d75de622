"""The plain path is independent of the fast one, so a fault planted in either makes ``compare`` fail."""

import os
import subprocess
import sys
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from qpsvr import (
    RBF,
    DualBox,
    EpsilonInsensitive,
    HardTube,
    Hinge,
    Huber,
    Kernel,
    Laplacian,
    Linear,
    Loss,
    NuTube,
    Pinball,
    Polynomial,
    Problem,
    Solution,
    SquaredEpsilonInsensitive,
    Status,
    certify,
    compare,
    verdict,
    verify,
)
from qpsvr.comparison.kernel_check import kernel_fault
from qpsvr.core.certificate.dual_box import dual_box_fault
from qpsvr.core.kernels import KernelMatrix, distances, matrix, sparse_tiles, tiles
from qpsvr.core.kernels.features import Monomials
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid, TextbookSMO

random = np.random.default_rng(0)
X = random.normal(size=(64, 3))
y = np.sin(2 * X[:, 0]) + 0.2 * random.normal(size=64)
PLAIN_PATH = [CvxpyPrimal(), CvxpyDual(), TextbookSMO()]


@pytest.mark.parametrize("form", [np.asarray, lambda X: sparse.csr_array(np.pad(X, [(0, 0), (0, 200)]))])
@pytest.mark.parametrize("kernel", [RBF(0.5), Laplacian(0.5)], ids=repr)
def test_a_fault_in_the_compiled_kernel_fails_the_comparison(kernel, form, monkeypatch):
    optimum = Hybrid().solve(Problem(form(X), y, kernel)).objective
    decay, overlaps_to_decay = distances._decay, sparse_tiles._overlaps_to_decay
    monkeypatch.setattr(distances, "_decay", lambda A, B, rate, *rest: decay(A, B, 1.001 * rate, *rest))
    monkeypatch.setattr(
        sparse_tiles,
        "_overlaps_to_decay",
        lambda K, a, b, gamma, marks: overlaps_to_decay(K, a, b, 1.001 * gamma, marks),
    )
    problem = Problem(form(X), y, kernel)
    assert Hybrid().solve(problem).status is Status.OPTIMAL  # The fault vouches for itself.

    table = compare(problem, [*PLAIN_PATH, SMO(), Hybrid()], warm_up=False)
    assert list(table["status"]) == ["optimal"] * 3 + ["inaccurate"] * 2
    np.testing.assert_allclose(
        table["primal_objective"][:3], optimum, rtol=2e-8
    )  # Each is certified to 1e-8.
    assert not verdict(table).ok
    assert "differs from its plain formula" in verdict(table).text


def test_a_fault_in_the_sums_that_predict_fails_the_comparison_even_among_the_references(monkeypatch):
    sums = distances.Decay.sums
    monkeypatch.setattr(distances.Decay, "sums", lambda *given: [1.001 * part for part in sums(*given)])
    assert verdict(compare(Problem(X, y, RBF(0.5)), [CvxpyDual()], warm_up=False)).disagree


@pytest.mark.parametrize("kernel", [RBF(0.5), Laplacian(0.5), Linear(), Polynomial(2)], ids=repr)
def test_the_plain_path_runs_without_the_fast_kernel(kernel, monkeypatch):
    monkeypatch.setattr(type(kernel), "tile", None)
    monkeypatch.setattr(type(kernel), "tile_sums", None)
    monkeypatch.setattr(tiles, "_add_compensated", None)
    for solver in PLAIN_PATH:
        assert solver.solve(Problem(X, y, kernel)).status is Status.OPTIMAL


def test_a_fault_in_the_explicit_features_fails_the_comparison(monkeypatch):
    features = Monomials.__call__
    monkeypatch.setattr(Monomials, "__call__", lambda self, X: 1.001 * features(self, X))
    problem = Problem(X, y, Polynomial(2, 0.5, 1))
    outcome = verdict(compare(problem, [CvxpyPrimal(), CvxpyDual()], warm_up=False))
    assert not outcome.ok
    assert "explicit features of Polynomial differs" in outcome.text


def test_a_fault_in_the_compiled_kernel_is_named_on_a_large_problem_and_by_verify(monkeypatch):
    decay = distances._decay
    monkeypatch.setattr(distances, "_decay", lambda A, B, rate, *rest: decay(A, B, 1.2 * rate, *rest))
    large = random.normal(size=(4001, 1))
    assert verdict(compare(Problem(large, large[:, 0], RBF(), C=1e-3), ["hybrid"], warm_up=False)).disagree
    messages = [failure.message for failure in verify("hybrid").failures]
    assert any("differs from its plain formula" in message for message in messages)
    assert not any("β is right" in message for message in messages)


@pytest.mark.parametrize("factor", [1.0, 1.01])
def test_a_users_fast_tile_is_held_to_its_plain_one_but_for_rounding(factor):
    class Mine(Kernel):
        def tile(self, A, B):
            return rbf_kernel(A, B, gamma=0.5 * factor)

        def plain_tile(self, A, B):
            return RBF(0.5).plain_tile(A, B)

    outcome = verdict(compare(Problem(X + 1000, y, Mine()), [CvxpyDual()], warm_up=False))
    assert ("The tile of Mine differs" in outcome.text) == (factor != 1)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e6])
def test_a_right_box_is_not_faulted_for_the_rounding_of_its_expression(unit):
    class InTermsOfF(Loss):
        def expression(self, residual, y):
            return cp.abs(1 - (y - residual) / y)

        def dual_box(self, cost, y):
            return DualBox(-cost / np.abs(y), cost / np.abs(y))

    assert dual_box_fault(Problem(X, unit * (y + 5), RBF(), InTermsOfF())) == ""


@pytest.fixture
def corrupt_cache(monkeypatch):
    """The cache holds K + vvᵀ, which is right in every fourth row, and so passes a regular spot check."""
    compute, v = KernelMatrix.fill, 0.5 * (np.arange(len(y)) % 4 > 0) * np.sign(y)

    def wrong(self, out, rows, columns):
        compute(self, out, rows, columns)
        out[: len(rows), : len(columns)] += np.outer(v[rows], v[columns])

    monkeypatch.setattr(KernelMatrix, "fill", wrong)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.usefixtures("corrupt_cache")
def test_a_fault_in_the_cache_gets_no_certificate_and_fails_the_comparison():
    problem = Problem(X, y, RBF(0.5))
    path = SMO().solve_path(problem.replace(C=C) for C in (1, 2))
    assert not any(solution.certificate.certified for solution in [SMO().solve(problem), *path])
    # The last resort of Hybrid has no use for the cache.
    table = compare(problem, [*PLAIN_PATH, Hybrid(), SMO()], warm_up=False)
    assert list(table["status"] == "optimal") == [True, True, True, True, False]
    assert not verdict(table).ok


def test_a_certificate_takes_no_product_from_a_solver():
    with pytest.raises(TypeError, match="K_beta"):
        Solution.from_dual(Problem(X, y, RBF()), np.zeros(len(y)), K_beta=y)


def test_along_a_path_the_certificate_computes_expensive_entries_once(monkeypatch):
    problem, passes = Problem(random.normal(size=(64, 200)), y, RBF(0.005)), []
    monkeypatch.setattr(
        matrix, "kernel_sums", lambda *arguments: passes.append(1) or tiles.kernel_sums(*arguments)
    )
    solutions = list(Hybrid().solve_path(problem.replace(C=C) for C in (0.1, 1, 10)))
    assert not passes
    assert all(
        certify(problem.replace(C=C), each.beta).certified
        for C, each in zip((0.1, 1, 10), solutions, strict=True)
    )


@pytest.mark.parametrize("factor", [0.99, 1.01])
@pytest.mark.parametrize(
    ("loss", "part"),
    [
        (EpsilonInsensitive(0.1), "upper"),
        (EpsilonInsensitive(0.1), "epsilon"),
        (HardTube(0.5), "epsilon"),
        (Pinball(0.8), "lower"),
        (SquaredEpsilonInsensitive(0.1), "diagonal"),
        (Huber(0.3), "upper"),
        (NuTube(0.4), "budget"),
        (NuTube(0.4), "lower"),
        (Hinge(), "upper"),
    ],
    ids=str,
)
def test_a_fault_in_a_built_in_dual_box_fails_the_comparison(loss, part, factor, monkeypatch):
    def wrong(self, cost, y):
        box = right(self, cost, y)
        return replace(box, **{part: factor * getattr(box, part)})

    right = type(loss).dual_box
    wrong.__module__ = right.__module__  # So that it is trusted as built in.
    monkeypatch.setattr(type(loss), "dual_box", wrong)
    problem = Problem(X[:30], np.sign(y[:30]) if loss == Hinge() else y[:30], RBF(0.5), loss)
    outcome = verdict(compare(problem, [CvxpyPrimal(), Hybrid()], warm_up=False))
    assert not outcome.ok
    assert "is not the dual of its loss" in outcome.text


def test_without_the_compiler_the_plain_path_agrees_on_diabetes():
    script = """
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale
from qpsvr import RBF, Problem
from qpsvr.solvers import CvxpyDual, CvxpyPrimal, TextbookSMO
X, y = (scale(part[:150]) for part in load_diabetes(return_X_y=True))
for solver in CvxpyPrimal(), CvxpyDual(), TextbookSMO():
    solution = solver.solve(Problem(X, y, RBF(0.1), C=10))
    print(solution.status, solution.objective)"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    words = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split()
    assert words[::2] == ["optimal"] * 3
    np.testing.assert_allclose(np.array(words[1::2], float), float(words[1]), rtol=2e-8)


def test_underflow_is_no_fault_of_a_kernel():
    assert kernel_fault(Problem(1e-160 * X, y, Linear())) == ""
