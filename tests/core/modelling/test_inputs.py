"""Whatever CVXPY takes is solved as it is meant, or refused by name."""

import copy
import pickle
import subprocess
import sys
import tracemalloc

import cvxpy as cp
import joblib
import numpy as np
import pandas as pd
import pytest
from formulations import KERNELS, RawFunction, raw_optimum

from qpsvr import RBF, Formulation, Function, Linear, Problem
from qpsvr.solvers import CvxpyDual, CvxpyPrimal, Hybrid

random = np.random.default_rng(0)
X, y = random.normal(size=(12, 2)), random.normal(size=12)
KERNEL, PLAIN = KERNELS[0]


def square(r):
    return cp.reshape(r[:9], (3, 3), order="F")


def cube(r):
    return cp.reshape(r, (3, 2, 2), order="F")


def stated(term, f):
    found = term(r := y - f(X))
    cost, constraints = found if isinstance(found, tuple) else (found, [])
    return f.squared_norm / 2 + cp.sum_squares(r) + cost, constraints


QPS = {
    "symmetric and nonnegative": lambda r: cp.sum_squares(
        square(r) - cp.Variable((3, 3), symmetric=True, nonneg=True)
    ),
    "bounded in three dimensions": lambda r: cp.sum(
        cp.abs(cube(r) - cp.Variable((3, 2, 2), bounds=[0, 0.1]))
    ),
    "cumsum in three dimensions": lambda r: cp.sum_squares(cp.cumsum(cube(r), axis=1)),
    "cumsum without an axis": lambda r: (0, [cp.cumsum(square(r), axis=None) <= -0.1]),
    "cumsum twice": lambda r: cp.norm1(cp.cumsum(cp.cumsum(r))),
    "cumsum of squares": lambda r: cp.sum(cp.cumsum(cp.square(r))),
    "an exact square": lambda r: cp.sum(cp.power(r, 2, approx=False)),
    "upper triangle": lambda r: cp.norm1(cp.upper_tri(square(r))),
    "stacked constraints": lambda r: (0, [cp.hstack([cp.abs(r[:3]), r[3:]]) <= 0.2]),
}


@pytest.mark.parametrize("solver", [CvxpyPrimal, Hybrid])
@pytest.mark.parametrize("name", QPS)
def test_an_unusual_qp_has_cvxpys_optimum(name, solver):
    answer = solver().solve(Formulation(*stated(QPS[name], Function(KERNEL))))
    optimum = raw_optimum(*stated(QPS[name], RawFunction(PLAIN, X)))
    assert (answer.status, answer.objective) == ("optimal", pytest.approx(optimum, rel=1e-7))


@pytest.mark.skipif(cp.__version__.startswith("1.8."), reason="That CVXPY has no empty expressions.")
@pytest.mark.parametrize("solver", [Hybrid, CvxpyDual, CvxpyPrimal])
@pytest.mark.parametrize("total", [cp.sum, cp.sum_squares])
def test_an_empty_first_group_in_hstack_leaves_the_others(total, solver):
    groups = np.arange(12) % 2 + 1
    model = Formulation(
        *stated(lambda r: total(cp.hstack([cp.abs(r[groups == k]) for k in range(3)])), Function(KERNEL))
    )
    optimum = raw_optimum(*stated(lambda r: total(cp.abs(r)), RawFunction(PLAIN, X)))
    assert solver().solve(model).objective == pytest.approx(optimum, rel=1e-7)


def in_perspective(r):
    x, s = cp.Variable(), cp.Variable(nonneg=True)
    return cp.perspective(cp.square(x), s) + s, [x == r[0]]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda r: cp.sum(cp.abs(r - 1j)), "a constant, which is complex"),
        (lambda r: cp.sum_squares(r - cp.Variable(12, "z", complex=True)), "z, which is complex"),
        (in_perspective, "has perspective"),
        (lambda r: cp.transforms.indicator([r <= 1]), "has indicator"),
        (lambda r: (0, [cp.FiniteSet(r[0], [0, 1])]), "Constraint 0 is not convex.*FiniteSet"),
        (lambda r: cp.sum(cp.abs(y[:, None] - r)), r"objective broadcasts the shapes \(12, 1\) and \(12,\)"),
        (lambda r: cp.sum(cp.abs(y[:, None] - cp.Variable() - r)), "broadcasts"),
        (lambda r: cp.sum(cp.pos(1 - cp.multiply(y[:, None], r))), "broadcasts"),
        (lambda r: cp.sum_squares(X @ cp.Variable((2, 1)) - y), "broadcasts"),
        (lambda r: (0, [r <= y[:, None]]), "Constraint 0 broadcasts"),
    ],
)
def test_what_cannot_be_meant_is_refused_by_name(term, message):
    with pytest.raises(ValueError, match=message):
        Formulation(*stated(term, Function(KERNEL)))


@pytest.mark.parametrize(
    "pairs", [lambda r: r[:, None] - r, lambda r: y[:, None] - r[None, :], lambda r: y[:3, None] - r]
)
def test_broadcasting_that_is_meant_works(pairs):
    model = Formulation(*stated(lambda r: cp.sum(cp.pos(pairs(r))), Function(KERNEL)))
    optimum = raw_optimum(*stated(lambda r: cp.sum(cp.pos(pairs(r))), RawFunction(PLAIN, X)))
    assert Hybrid().solve(model).objective == pytest.approx(optimum, rel=1e-7)


@pytest.mark.parametrize("solver", [Hybrid, CvxpyPrimal, CvxpyDual])
def test_a_huge_max_iter_is_no_limit(solver):
    for problem in Formulation(*stated(cp.norm1, Function(KERNEL))), Problem(X, y, KERNEL):
        assert solver(max_iter=10**30).solve(problem).status == "optimal"


@pytest.mark.parametrize("equal", [lambda t, v: t == v, lambda t, v: v == t])
def test_the_multiplier_of_a_variable_equal_to_a_function_has_cvxpys_sign(equal):
    t, w, f = cp.Variable(12), cp.Variable(2), Function(Linear())
    raw_optimum(cp.sum_squares(w) + cp.sum_squares(t - y), [raw := equal(t, X @ w)])
    answer = Hybrid().solve(Formulation(f.squared_norm + cp.sum_squares(t - y), [own := equal(t, f(X))]))
    assert answer.multiplier(own) == pytest.approx(raw.dual_value, abs=1e-6)


def test_a_slacks_multipliers_keep_their_sign_where_the_tube_has_no_width():
    f, width, slack = Function(KERNEL), cp.Variable(nonneg=True), cp.Variable(12)
    constraints = [cp.abs(y - f(X)) <= width + slack, slack >= 0]
    answer = CvxpyDual().solve(
        Formulation(f.squared_norm / 2 + 9 * (cp.sum(slack) + 20 * width), constraints)
    )
    assert answer.status == "optimal"
    assert answer.multipliers[0] + answer.multipliers[1] == pytest.approx(np.full(12, 9))
    assert answer.multipliers[1].min() > -1e-12


def test_a_function_refuses_a_frame_with_other_columns():
    table, f = pd.DataFrame(X, columns=["a", "b"]), Function(KERNEL)
    answer = Hybrid().solve(Formulation(f.squared_norm + cp.norm1(y - f(table))))
    assert answer.value(f(table[:3])) == pytest.approx(answer.value(f(X[:3])))
    with pytest.raises(ValueError, match=r"\['a', 'b'\].*another order"):
        answer.value(f(table[["b", "a"]]))
    with pytest.raises(ValueError, match="other names"):
        Hybrid().solve(Formulation(f.squared_norm, [f(table) >= f.derivative(table.add_prefix("x"))]))


def peak_mb(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def test_one_constraint_on_a_mean_needs_no_dense_matrix():
    points = np.random.default_rng(0).normal(size=(5000, 5))
    f = Function(RBF(0.2))
    r = np.sin(points[:, 0]) + 0.2 * np.cos(np.arange(5000)) - f(points) - cp.Variable()
    model = Formulation(f.squared_norm / 2 + cp.norm1(r), [cp.mean(r[:2500]) == 0])
    assert peak_mb(lambda: Hybrid(cache_size=50).solve(model)) < 5000**2 * 8 * 0.75 / 2**20


@pytest.mark.parametrize(
    "term",
    [
        lambda r, slack: (cp.var(r), []),
        lambda r, slack: (cp.norm1(r - cp.mean(r)), []),
        lambda r, slack: (0, [cp.abs(r) <= slack, cp.mean(slack) <= 0.5]),
        lambda r, slack: (cp.sum_squares(slack - r), [slack[1:] == 0.9 * slack[:-1] + 0.1]),
    ],
    ids=["variance", "centred", "mean of slacks", "recurrence"],
)
def test_a_long_sum_that_many_rows_share_is_held_once(term):
    def state(f, rows):
        points = np.linspace(-2, 2, 2 * rows).reshape(-1, 2)
        r = np.sin(9 * points[:, 0]) - f(points)
        cost, constraints = term(r, cp.Variable(rows))
        return f.squared_norm + cp.sum_squares(r) + cost, constraints

    large = Formulation(*state(Function(KERNEL), 3000))
    assert peak_mb(lambda: large.lowered().sizes()) < 3000**2 * 8 / 2 / 2**20
    raw = RawFunction(PLAIN, np.linspace(-2, 2, 100).reshape(-1, 2))
    answer = CvxpyDual().solve(Formulation(*state(Function(KERNEL), 50)))
    assert (answer.status, answer.objective) == (
        "optimal",
        pytest.approx(raw_optimum(*state(raw, 50)), rel=1e-7),
    )


def test_cvxpys_translation_of_an_atom_keeps_variables_with_one_id_apart():
    """Unpickling can give two variables one id."""
    x, z = cp.Variable(3), cp.Variable(3)
    z.id = x.id
    model = Formulation(
        cp.sum_squares(x - 3) + cp.sum_squares(z), [cp.max(x) + cp.max(-z) <= 1, cp.norm1(x - z) <= 9]
    )
    assert CvxpyDual().solve(model).objective == pytest.approx(6)


@pytest.mark.parametrize("rows", [-1, slice(None)], ids=["the last", "all"])
def test_cumsum_needs_no_dense_triangle(rows):
    """Projecting 2 onto sums of at most 1, 2, 3, … gives 1."""
    x = cp.Variable(2000)
    model = Formulation(cp.sum_squares(x - 2), [cp.cumsum(x)[rows] <= np.arange(1, 2001)[rows]])
    assert peak_mb(model.lowered) < 2000**2 / 2 * 8 / 2**20
    assert CvxpyPrimal().solve(model).objective == pytest.approx(2000)


def test_an_answer_and_a_formulation_work_in_another_process(tmp_path):
    """There CVXPY numbers its variables from the start again, so new ones get the ids of the old."""
    f, b = Function(KERNEL), cp.Variable()
    model = Formulation(f.squared_norm + cp.norm1(y - f(X) - b), [limit := f(X) <= 0.5])
    answer, Z = Hybrid().solve(model), X[::-1] / 2
    ids = [leaf.id for leaf in model.objective.variables()]
    (tmp_path / "a.pkl").write_bytes(pickle.dumps((model, answer, f, b, Z, answer.value(f(Z) + b), ids)))
    code = """
import pickle, cvxpy, numpy as np
from qpsvr.solvers import CvxpyPrimal
model, answer, f, b, Z, wanted, ids = pickle.load(open("a.pkl", "rb"))
for number in ids:
    new = f(Z)
    new.variables()[0].id = number
    assert np.array_equal(answer.value(new + b), wanted)
assert abs(CvxpyPrimal().solve(model).objective / answer.objective - 1) < 2e-8
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    [theirs] = joblib.Parallel(2)([joblib.delayed(Hybrid().solve)(model)])
    assert theirs.value(f(Z) + b) == pytest.approx(answer.value(f(Z) + b))
    assert np.array_equal(copy.deepcopy(answer).value(f(Z) + b), answer.value(f(Z) + b))
    assert theirs.multiplier(limit) == pytest.approx(answer.multiplier(limit))
