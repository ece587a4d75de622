"""The search is in float32 where that helps, and the answer is what float64 would have given."""

import cvxpy as cp
import numpy as np
import pytest
from qpsvr.solvers.monitor import Monitor
from qpsvr.solvers.newton.factor import FreeFactor
from qpsvr.solvers.smo import cache, descent, working_set
from sklearn.datasets import make_friedman1
from sklearn.preprocessing import scale

from qpsvr import (
    RBF,
    EpsilonInsensitive,
    Formulation,
    Function,
    HardTube,
    Laplacian,
    Linear,
    NuTube,
    Problem,
    Status,
    certify,
)
from qpsvr import SquaredEpsilonInsensitive as Squared
from qpsvr._numerics import jit
from qpsvr.core.kernels import KernelMatrix
from qpsvr.solvers import SMO, Hybrid

X, y = map(scale, make_friedman1(1500, 8, noise=1, random_state=0))
LINE = np.linspace(0, 10, 1500)[:, None]
WAVE = np.sin(LINE[:, 0]) + 0.1 * np.random.default_rng(0).normal(size=1500)

PROBLEMS = {
    "ordinary": lambda: Problem(X, y, RBF(0.1), C=10),
    "no intercept": lambda: Problem(X, y, RBF(0.1), C=10, fit_intercept=False),
    "ν": lambda: Problem(X, y, RBF(0.1), NuTube(0.2), C=10),
    "hard tube": lambda: Problem(X, y, RBF(0.5), HardTube(0.2)),
    "squared": lambda: Problem(X, y, Laplacian(0.1), Squared(0.1), C=1e4),
    "y of 1e-30": lambda: Problem(X, 1e-30 * y, RBF(0.1), EpsilonInsensitive(1e-31), C=1e-29),
    "y of 1e60": lambda: Problem(X, 1e60 * y, RBF(0.1), EpsilonInsensitive(1e59), C=1e61),
    "K of 1e50": lambda: Problem(X, y, 1e50 * RBF(0.1), C=1e-49),
    "C of 1e-40": lambda: Problem(X, y, RBF(0.1), Squared(0.1), C=1e-40),
    "far target": lambda: Problem(X, np.append(1e20, y[1:]), RBF(0.1), C=10),
    "near twins": lambda: Problem(np.vstack([X[:750], X[:750] + 1e-5]), y, RBF(0.3), C=100),
    "almost singular": lambda: Problem(LINE, WAVE, RBF(1.0), C=1e5),
    "faint eigenvalues": lambda: Problem(X, y, RBF(0.003), Squared(0.0), C=1e6),
}


@pytest.fixture
def precisions(monkeypatch):
    """The precision of each Newton factor, and of each block of SMO steps."""
    seen = {"factors": set(), "blocks": set()}
    extend, block_of = FreeFactor.extend, descent.block_of
    monkeypatch.setattr(
        FreeFactor,
        "extend",
        lambda self, *given: seen["factors"].add(self.dtype.name) or extend(self, *given),
    )
    monkeypatch.setattr(
        descent,
        "block_of",
        lambda H, *given, **more: seen["blocks"].add(H.dtype.name) or block_of(H, *given, **more),
    )
    return seen


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_answer_is_that_of_a_search_in_float64(name, monkeypatch):
    problem = PROBLEMS[name]()
    found = Hybrid().solve(problem)
    assert certify(problem, found.beta, found.intercept).certified  # With no product remembered.
    monkeypatch.setattr(cache, "ROWS_FOR_FLOAT32", np.inf)
    assert found.objective == pytest.approx(Hybrid().solve(problem).objective, rel=1e-8)


def test_an_ordinary_problem_is_searched_in_float32_alone(precisions):
    Hybrid().solve(Problem(X, y, RBF(0.2), C=30))
    assert precisions == {"factors": {"float32"}, "blocks": {"float32"}}


def test_a_matrix_with_eigenvalues_below_float32s_rounding_gets_a_float64_factor(precisions):
    Hybrid().solve(PROBLEMS["faint eigenvalues"]())
    assert "float64" in precisions["factors"]


def test_a_matrix_beyond_the_range_of_float32_never_meets_it(precisions):
    Hybrid().solve(PROBLEMS["K of 1e50"]())
    assert precisions["blocks"] == precisions["factors"] == {"float64"}


def test_smo_alone_goes_far_below_the_precision_of_its_blocks(precisions):
    assert SMO(tol=1e-12).solve(Problem(X, y, RBF(1.0))).status is Status.OPTIMAL
    assert precisions["blocks"] == {"float32"}


@pytest.mark.parametrize("loss", [EpsilonInsensitive(), NuTube(0.3)], ids=str)
@pytest.mark.parametrize("kind", [SMO, Hybrid])
def test_working_sets_within_working_sets_reach_the_same_optimum(kind, loss, monkeypatch):
    problem = Problem(*map(scale, make_friedman1(7000, 5, noise=1, random_state=0)), RBF(0.2), loss, C=0.1)
    optimum = Hybrid().solve(problem).objective
    for module in descent, working_set:
        monkeypatch.setattr(module, "MANY_ROWS", 1500)
    solution = kind(trace=True).solve(problem)
    assert solution.objective == pytest.approx(optimum, rel=1e-8)
    assert (
        solution.trace[1][2:6] == solution.trace[0][2:6]
    )  # It shows the whole problem, and no sample of it.
    with pytest.warns(match="max_iter"):
        stopped = kind(max_iter=700).solve(problem)
    assert stopped.iterations == 700
    assert stopped.certificate.dual_objective > 0  # The steps within a working set were kept.


def test_the_time_limit_is_heeded_within_a_product(monkeypatch):
    fill = KernelMatrix.fill

    def out_of_time(self, out, rows, columns):
        if len(rows) == 1500:  # The whole matrix, in many tiles.
            monkeypatch.setattr(Monitor, "seconds", np.inf)
        fill(self, out, rows, columns)
        assert len(rows) < 1500

    monkeypatch.setattr(KernelMatrix, "fill", out_of_time)
    with pytest.warns(match="max_time"):
        solution = Hybrid(max_time=1e6).solve(Problem(np.tile(X, 40), y, RBF(0.003), C=10))
    assert solution.certificate.dual_objective > 0  # The steps before it were kept.


def test_no_compiled_function_returns_an_array():
    """A Ctrl-C that arrived while it did would become a ``SystemError``."""
    for kernel in RBF(0.1), Linear():
        Hybrid().solve(Problem(X, y, kernel))
    returned = {
        str(each.return_type) for function in jit._notice.dispatchers for each in function.nopython_signatures
    }
    assert len(returned) > 3
    assert [kind for kind in returned if "array" in kind.lower()] == []


@pytest.mark.parametrize("seed", [0, 2])
def test_multipliers_without_a_bound_do_not_run_away_in_float32(seed):
    """Second differences of a wide kernel are almost dependent, so rounding makes H indefinite."""
    random = np.random.default_rng(seed)
    points, line = random.normal(size=(1500, 2)), np.linspace([-2, 0], [2, 0], 30)
    f, targets = Function(RBF(0.15)), np.tanh(2 * points[:, 0]) + 0.1 * random.normal(size=1500)
    loss = 3 * cp.sum_squares(targets - f(points) - cp.Variable())
    model = Formulation(f.squared_norm / 2 + loss, [cp.diff(f(line), 2) >= 0])
    # This cache is too small for the Newton finish.
    assert Hybrid(cache_size=10).solve(model).status is Status.OPTIMAL
