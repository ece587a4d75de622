import pickle
import subprocess
import sys
import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from formulations import KERNELS, RawFunction, raw_optimum
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from qpsvr import (
    RBF,
    Formulation,
    Function,
    Laplacian,
    Linear,
    NuTube,
    Polynomial,
    Precomputed,
    Problem,
    Sigmoid,
    Status,
    compare,
    verdict,
)
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid, TextbookSMO

random = np.random.default_rng(0)
n = 40
X, GRID = random.uniform(-2, 2, (n, 2)), random.uniform(-2, 2, (15, 2))
y = np.sin(2 * X[:, 0]) + X[:, 0] + 0.1 * random.normal(size=n)
KERNEL, PLAIN = KERNELS[0]
SOLVERS = CvxpyPrimal(), CvxpyDual(), SMO(), Hybrid()
every_solver = pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.name)
#: Two answers that are each certified to 1e-8.
SAME = 2e-8


def five(f, targets=y, points=X, C=10, more=lambda f, b: []):
    """(5) as it is printed."""
    b, over, under = cp.Variable(name="b"), *(cp.Variable(len(targets), nonneg=True) for _ in range(2))
    r = targets - f(points) - b
    return Formulation(
        f.squared_norm / 2 + C * cp.sum(over + under), [r <= 0.1 + over, -r <= 0.1 + under, *more(f, b)]
    ), b


@every_solver
def test_5_as_printed_has_the_answer_of_a_problem(solver):
    f, expected = Function(KERNEL), Hybrid().solve(Problem(X, y, KERNEL, C=10))
    model, b = five(f)
    answer = solver.solve(model)
    assert answer.status is Status.OPTIMAL
    assert answer.objective == pytest.approx(expected.objective, rel=SAME)
    # A gap of 1e-8 fixes f to about its root.
    assert answer.value(f(GRID) + b) == pytest.approx(expected.predict(GRID), abs=1e-3)
    assert answer.value(f.squared_norm) == pytest.approx(expected.squared_norm, rel=1e-3)
    assert answer.multipliers[0] == pytest.approx(expected.alpha_upper, abs=1e-2)
    assert answer.multiplier(model.constraints[1]) == pytest.approx(expected.alpha_lower, abs=1e-2)
    assert (b.value, answer.value(model.objective)) == (answer.value(b), answer.objective)
    assert np.array_equal(model.constraints[0].dual_value, answer.multipliers[0])


def test_5_lowers_to_the_form_of_14():
    form, expected = five(Function(KERNEL))[0].lowered().form, Problem(X, y, KERNEL, C=10).form
    assert form.is_balanced
    assert not (form.parts[0].A != expected.parts[0].A).nnz
    assert form.y == pytest.approx(expected.y, abs=1e-15)
    for name in "lower", "upper", "epsilon", "diagonal":
        assert getattr(form.dual, name) == pytest.approx(getattr(expected.dual, name), abs=1e-15)


def test_a_problem_with_shape_constraints_is_solved_without_cvxpy():
    code = (
        "import sys; from qpsvr import SVR, Monotone; X = [[0], [1], [2]];"
        "assert SVR(constraints=[Monotone(X)]).fit(X, [0, 2, 1]).certificate_.certified;"
        "assert 'cvxpy' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@every_solver
@pytest.mark.parametrize(
    "kernel", [KERNEL, Polynomial(4, 0.5, 1), RBF([1, 0.2]) * Linear() + RBF(0.3)], ids=repr
)
def test_constraints_on_derivatives_hold_for_the_differences_of_predictions(kernel, solver):
    f, step = Function(kernel), np.array([1e-4, 0])
    model, _ = five(
        f, more=lambda f, b: [f.derivative(GRID, feature=0) >= 0.2, f.derivative(GRID, 0, order=2) <= 0.5]
    )
    answer = solver.solve(model)
    below, at, above = (answer.value(f(GRID + k * step)) for k in (-1, 0, 1))
    slopes, bends = (above - below) / 2e-4, (above - 2 * at + below) / 1e-8
    assert (slopes.min(), bends.max()) == pytest.approx((0.2, 0.5), abs=1e-4)
    assert answer.value(f.derivative(GRID, feature=0)) == pytest.approx(slopes, abs=1e-6)
    assert answer.objective == pytest.approx(CvxpyPrimal().solve(model).objective, rel=SAME)


def test_a_derivative_of_a_function_that_was_fitted_to_values_alone():
    f, step = Function(KERNEL), np.array([0, 1e-5])
    answer = Hybrid().solve(five(f)[0])
    change = answer.value(f.derivative(GRID + step, 0) - f.derivative(GRID - step, 0))
    assert answer.value(f.derivative(GRID, (1, 0))) == pytest.approx(change / 2e-5, abs=1e-6)


def both(state, tol=1e-9):
    """The formulation, and the optimum of the same statement in raw CVXPY."""
    return Formulation(*state(Function(KERNEL))), raw_optimum(
        *state(RawFunction(PLAIN, np.vstack([X, GRID])))
    )


def with_loss(loss):
    def state(f):
        found = loss(y - f(X) - cp.Variable(), f)
        cost, constraints = found if isinstance(found, tuple) else (found, [])
        return f.squared_norm / 2 + cost, constraints

    return state


def matrix_slacks(r, f):
    xi = cp.Variable((n, 2), bounds=[0, 3])
    return cp.sum(xi @ np.array([1, 2])), [xi >= cp.vstack([r, -r]).T]


def negative_slack(r, f):
    xi = cp.Variable(n, nonpos=True)
    return cp.sum_squares(r) - cp.sum(xi), [r >= xi]


def chain_of_definitions(r, f):
    first, second, xi = cp.Variable(n), cp.Variable(n), cp.Variable(n, nonneg=True)
    return cp.norm1(xi), [first == r, second == 2 * first, cp.abs(second) <= 0.1 + xi]


def shared_slack(r, f):
    xi = cp.Variable(n // 2, nonneg=True)
    return cp.sum(xi), [cp.abs(r[::2]) <= xi, cp.abs(r[1::2]) <= xi]


def slack_that_is_rewarded(r, f):
    xi = cp.Variable(n)
    return cp.sum_squares(xi - 1) + cp.sum(xi), [r <= xi, xi >= -2]


SMOOTHER = np.exp(-(np.subtract.outer(np.arange(n), np.arange(n)) ** 2) / 200)
SUMS = {
    "matrix slacks": matrix_slacks,
    "negative slack": negative_slack,
    "chain of definitions": chain_of_definitions,
    "shared slack": shared_slack,
    "rewarded slack": slack_that_is_rewarded,
    "dense rows": lambda r, f: cp.norm1(SMOOTHER @ r) + cp.sum_squares(r),
    "quadratic form": lambda r, f: cp.quad_form(r, SMOOTHER + np.eye(n)),
    "differences": lambda r, f: cp.norm1(r) + cp.tv(f(GRID)) + cp.sum_squares(cp.diff(f(GRID), 2)),
    "three pieces": lambda r, f: cp.sum(cp.maximum(r, 3 * r - 0.2, -r)),
    "scalars": lambda r, f: sum(cp.square(r[i]) for i in range(6)) + 5,
    "minimum": lambda r, f: cp.sum_squares(cp.minimum(r, 0)) - cp.sum(cp.minimum(-r, 0.1)),
    "interpolation": lambda r, f: (0, [r[:12] == 0, r[:3] == 0]),
    "hard tube": lambda r, f: (0, [cp.abs(r) <= 0.3, f(GRID) <= 1e9]),
    "linear term alone": lambda r, f: cp.sum(f(GRID)),
    "weight of 0": lambda r, f: cp.norm1(r) + 0 * cp.norm1(f(GRID)) + np.zeros(n) @ cp.square(r),
    "running sums": lambda r, f: (
        cp.norm1(cp.cumsum(r)) + cp.sum_squares(cp.cumsum(r.reshape((4, 10), "F"), 1))
    ),
    "symmetric variable": lambda r, f: (
        cp.norm1(r) + cp.sum_squares(cp.Variable((2, 2), symmetric=True) - X[:2])
    ),
    "two norms": lambda r, f: 3 * f.squared_norm + cp.norm1(r),
}


@every_solver
@pytest.mark.parametrize("name", SUMS)
def test_sums_of_piecewise_quadratic_terms_reach_the_optimum(name, solver):
    model, optimum = both(with_loss(SUMS[name]))
    answer = solver.solve(model)
    assert answer.status is Status.OPTIMAL
    assert answer.objective == pytest.approx(optimum, rel=1e-7)
    assert answer.certificate.complementarity.relative < 1e-7


def test_multipliers_are_those_of_cvxpy():
    def state(f):
        u, xi = cp.Variable(2, name="u"), cp.Variable(n)
        r = y - f(X) - X @ u
        constraints = [cp.abs(r) <= 0.1 + xi, xi >= 0.01, cp.sum(u) == 0.5, f(GRID) >= -0.2, xi <= 0.8]
        return f.squared_norm / 2 + cp.sum(xi) + cp.sum_squares(xi), constraints

    objective, constraints = state(RawFunction(PLAIN, np.vstack([X, GRID])))
    raw_optimum(objective, constraints)
    answer = Hybrid().solve(Formulation(*state(Function(KERNEL))))
    for found, raw in zip(answer.multipliers, constraints, strict=True):
        assert found == pytest.approx(raw.dual_value, abs=1e-5)


WORST_CASES = {
    "norm_inf": lambda r, f: 9 * cp.norm_inf(r),
    "sum_largest": lambda r, f: cp.sum_largest(cp.abs(r), 5),
    "cvar": lambda r, f: 9 * cp.cvar(cp.abs(r), 0.6),
    "max": lambda r, f: cp.square(cp.max(cp.abs(r))),
    "summed loss in a constraint": lambda r, f: (0, [cp.norm1(r) <= 6]),
    "cummax": lambda r, f: cp.sum(cp.cummax(cp.abs(r))),
}


@every_solver
@pytest.mark.parametrize("name", WORST_CASES)
def test_terms_that_are_not_sums_over_rows_reach_the_optimum(name, solver):
    model, optimum = both(with_loss(WORST_CASES[name]))
    answer = solver.solve(model)
    assert (answer.status, answer.objective) == (Status.OPTIMAL, pytest.approx(optimum, rel=1e-7))


@pytest.mark.parametrize(
    ("loss", "name"),
    [
        (lambda r, f: 3 * cp.norm(r[:9]) + cp.norm1(r), "pnorm"),
        (lambda r, f: cp.sum(cp.logistic(r) + cp.logistic(-r)), "logistic"),
        (lambda r, f: (cp.norm1(r), [f.squared_norm <= 2]), "f.squared_norm"),
        (lambda r, f: (0, [cp.SOC(cp.Constant(2.0), r)]), "SOC"),
    ],
)
def test_another_convex_formulation_is_feasible_with_its_objective(loss, name):
    model, optimum = both(with_loss(loss), tol=1e-8)
    answer = CvxpyPrimal().solve(model)
    assert (answer.status, answer.objective) == (Status.FEASIBLE, pytest.approx(optimum, rel=1e-7))
    assert np.isnan(answer.certificate.gap)
    assert verdict(compare(model, ["primal", "hybrid"])).ok
    for solve in (*(solver.solve for solver in SOLVERS[1:]), Formulation.dual):
        with pytest.raises(ValueError, match=rf"{name}.*CvxpyPrimal"):
            solve(model)


def test_only_smo_needs_a_squared_cost_on_many_variables():
    columns, w = sparse.random_array((n, 700), density=0.2, rng=0).tocsr(), cp.Variable(700, name="weights")
    loss = cp.norm1(y - columns @ w - cp.Variable())
    ridge = Formulation(cp.sum_squares(w - 0.01) + 0.1 * cp.sum(w) + loss)
    for solver in (Hybrid(), SMO()):
        assert solver.solve(ridge).objective == pytest.approx(raw_optimum(ridge.objective), rel=1e-7)
    lasso = Formulation(cp.norm1(w) + loss)
    for solver in (Hybrid(), CvxpyPrimal()):
        assert solver.solve(lasso).objective == pytest.approx(raw_optimum(lasso.objective), rel=1e-7)
    with pytest.raises(ValueError, match=r"at most 500 .*weights.*Hybrid"):
        SMO().solve(lasso)


def test_a_large_formulation_needs_neither_cvxpys_solvers_nor_the_whole_matrix(monkeypatch):
    monkeypatch.setattr(cp.reductions.solvers.solving_chain.SolvingChain, "solve_via_data", None)
    points = np.random.default_rng(1).uniform(-2, 2, (6000, 2))
    f, u, groups = Function(KERNEL), cp.Variable(20), np.eye(20)[np.arange(6000) % 20]
    r = np.sin(points[:, 0]) + 0.2 * np.cos(np.arange(6000)) - f(points) - groups @ u
    model = Formulation(
        f.squared_norm + cp.norm1(r), [f.derivative(points[:200]) >= 0, cp.sum(f(points)) == 0]
    )
    tracemalloc.start()
    answer, peak = Hybrid(cache_size=100).solve(model), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert answer.status is Status.OPTIMAL
    assert peak < 6000**2 * 8 * 0.6


def test_nu_svr_has_the_answer_of_its_loss():
    f, width = Function(KERNEL), cp.Variable(nonneg=True)
    r = y - f(X) - cp.Variable()
    answer = Hybrid().solve(
        Formulation(f.squared_norm / 2 + cp.sum(cp.pos(cp.abs(r) - width)) + 0.3 * n * width)
    )
    assert answer.objective == pytest.approx(
        Hybrid().solve(Problem(X, y, KERNEL, NuTube(0.3))).objective, rel=SAME
    )


WORDS = ["".join(random.choice(list("abcdef"), 4)) for _ in range(n)]


@pytest.mark.parametrize(
    ("kernel", "points"),
    [
        (Precomputed(), KERNEL(X)),
        (KERNEL, sparse.csr_array(X)),
        (Linear(), X * [1e4, 1e-3] + 2000),
        (lambda A, B: KERNEL(A[["a", "b"]], B[["a", "b"]]), pd.DataFrame(X, columns=["a", "b"])),
        (lambda A, B: np.array([[len(set(a) & set(b)) for b in B] for a in A]), WORDS),
    ],
    ids=["precomputed", "sparse", "mixed units", "frame", "words"],
)
@pytest.mark.parametrize("solver", [CvxpyPrimal(), Hybrid()], ids=lambda solver: solver.name)
def test_every_kind_of_kernel_and_of_points(kernel, points, solver):
    f, expected = Function(kernel), Hybrid().solve(Problem(points, y, kernel, C=10))
    model, b = five(f, points=points, more=lambda f, b: [f(points) + b <= 99])
    answer = solver.solve(model)
    assert answer.objective == pytest.approx(expected.objective, rel=SAME)
    assert answer.value(f(points[:5]) + b) == pytest.approx(expected.fitted[:5], abs=1e-3)


@pytest.mark.parametrize("solver", SOLVERS[1:], ids=lambda solver: solver.name)
@pytest.mark.parametrize("kernel", [KERNEL, Linear()], ids=repr)
@pytest.mark.parametrize("code", [1e9, -1e20])
def test_a_far_out_target_changes_nothing_more_than_a_near_one(code, kernel, solver):
    def fitted(value):
        f = Function(kernel)
        model, b = five(f, np.append(value, y[1:]), C=1, more=lambda f, b: [f.derivative(GRID) >= 0])
        return solver.solve(model).value(f(X) + b)

    assert fitted(code) == pytest.approx(fitted(np.sign(code) * 50), abs=1e-3)


@every_solver
def test_an_optimum_of_0_and_a_formulation_without_rows_are_certified(solver):
    f, b = Function(KERNEL), cp.Variable()
    for model in (
        five(f, np.full(n, 3.0))[0],
        Formulation(f.squared_norm),
        Formulation(f.squared_norm + cp.sum(cp.pos(0.7 * (y - f(X)) - 0.3 * cp.Variable(n) + 0.1))),
        Formulation(cp.norm1(X[:, 0] - X @ cp.Variable(2))),
        Formulation(0, [f(X[:3]) + b >= 1])
        if solver is SOLVERS[0]
        else Formulation(0, [X @ cp.Variable(2) + b >= 1]),
    ):
        assert solver.solve(model).objective == pytest.approx(0, abs=1e-10)


@every_solver
@pytest.mark.parametrize(
    "contradiction",
    [
        lambda f, b: [f(GRID) + b >= 1, f(GRID[:1]) + b <= 0.999],
        lambda f, b: [cp.diff(f(GRID)) >= 0.01, f(GRID[:1]) >= f(GRID[-1:])],
        lambda f, b: [b == 1, 2 * b == 3],
        lambda f, b: [cp.Constant(1.0) <= 0],
    ],
)
def test_an_infeasible_formulation_says_so(contradiction, solver):
    model, b = five(Function(KERNEL), more=contradiction)
    with pytest.warns(ConvergenceWarning, match="infeasible.*constraint 2"):
        answer = solver.solve(model)
    assert (answer.status, answer.objective, b.value) == (Status.INFEASIBLE, np.inf, None)
    with pytest.raises(ValueError, match="infeasible"):
        answer.value(b)


@every_solver
def test_constraints_that_only_a_huge_function_could_meet_are_named_but_not_called_infeasible(solver):
    """f could rise at each of these points and fall between them, since an RBF kernel has full rank."""
    line = np.column_stack([np.linspace(-1, 1, 40), np.zeros(40)])
    model, _ = five(
        Function(KERNEL), more=lambda f, b: [f.derivative(line) >= 0.1, f(line[-1:]) <= f(line[:1])]
    )
    with pytest.warns(ConvergenceWarning, match="met constraint 2 and constraint 3 would be too large"):
        assert solver.solve(model).status is Status.INACCURATE


@every_solver
@pytest.mark.parametrize("kernel", [KERNEL, Linear()], ids=repr)
@pytest.mark.parametrize("reward", [lambda t, b: -t, lambda t, b: 1.01 * n * b])
def test_an_unbounded_formulation_says_so(reward, kernel, solver):
    f, t, b = Function(kernel), cp.Variable(name="t", nonneg=True), cp.Variable(name="b")
    with pytest.warns(ConvergenceWarning, match="unbounded.* along (t|b)"):
        answer = solver.solve(Formulation(f.squared_norm + cp.norm1(y - f(X) - b) + reward(t, b)))
    assert (answer.status, answer.objective) == (Status.UNBOUNDED, -np.inf)


def test_a_parameter_is_read_at_each_solve_and_an_answer_keeps_its_own():
    C = cp.Parameter(nonneg=True, name="C")
    model, _ = five(Function(KERNEL), C=C)
    with pytest.raises(ValueError, match="parameter C has no value"):
        Hybrid().solve(model)
    answers = {}
    for C.value in 1.0, 10.0:
        answers[float(C.value)] = Hybrid().solve(model)
    for value, answer in answers.items():
        expected = Hybrid().solve(Problem(X, y, KERNEL, C=value)).objective
        assert (answer.objective, answer.value(model.objective)) == pytest.approx((expected,) * 2, rel=SAME)


def test_a_formulation_can_be_pickled():
    model, _ = five(Function(KERNEL))
    expected = Hybrid().solve(model).objective
    assert Hybrid().solve(pickle.loads(pickle.dumps(model))).objective == expected


@pytest.mark.parametrize(("limit", "status"), [({"max_iter": 5}, "max_iter"), ({"max_time": 0}, "max_time")])
def test_a_limit_leaves_a_true_bound(limit, status):
    model, _ = five(Function(KERNEL), more=lambda f, b: [f.derivative(GRID) >= 0])
    with pytest.warns(ConvergenceWarning, match=status):
        early = Hybrid(**limit).solve(model)
    assert early.certificate.dual_objective <= Hybrid().solve(model).objective


def test_the_certificate_names_the_constraint_that_an_answer_breaks():
    model, _ = five(Function(KERNEL), more=lambda f, b: [f(GRID) + b <= 0.5])
    point = Hybrid().solve(model).point
    moved = model.lowered().answer(point._replace(u=point.u + 0.25), 1e-8, "Mine", Status.INACCURATE)
    proof, excess = moved.certificate, moved.value(model.constraints[2].expr)
    assert not proof.certified
    first, second, third = (report.feasibility for report in proof.constraints[:3])
    assert (excess.max(), first.value, second.value) == pytest.approx((0.25, 0, 0))
    assert third.value == excess[third.row] > 0
    assert "constraint 2" in repr(proof)


def test_compare_gives_each_solver_a_row():
    table = compare(five(Function(KERNEL), more=lambda f, b: [f.derivative(GRID) >= 0])[0])
    assert verdict(table).ok
    assert set(
        table.set_index("solver").loc[["Clarabel primal", "Clarabel dual", "SMO", "Hybrid"], "status"]
    ) == {"optimal"}
    assert table["complementarity"].min() < 1e-8


f = Function(KERNEL)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Formulation(-f.squared_norm), "not convex.*squared_norm"),
        (lambda: Formulation(f.squared_norm + f(X) @ f(X)), "not convex"),
        (lambda: Formulation(cp.norm1(cp.Variable() * f(X))), "not convex.*multiply"),
        (lambda: Formulation(f.squared_norm, [cp.abs(f(X)) >= 1]), "Constraint 0 is not convex.*abs"),
        (lambda: Formulation(cp.Variable(boolean=True, name="z")), "z is not a continuous"),
        (lambda: Formulation(cp.abs(f(X))), r"shape \(40,\)"),
        (lambda: Formulation(cp.Maximize(cp.Variable())), "minimises"),
        (lambda: Formulation(0, [True]), "Constraint 0 must be"),
        (
            lambda: Hybrid().solve(five(f, np.append(y[1:], np.nan))[0]),
            "Constraint 0 has NaN or infinity in entry 39",
        ),
        (
            lambda: Hybrid().solve(Formulation(f.squared_norm, [f(X) >= 0, f(X[:, :1]) >= 0])),
            "1 and 2 columns",
        ),
        (lambda: Hybrid().solve(Formulation(cp.norm1(y - f(X)))), "without f.squared_norm"),
        (lambda: Hybrid().solve(five(Function(Sigmoid(2, -1)))[0]), "indefinite"),
        (lambda: Hybrid().solve(five(f)[0]).value(cp.Variable(name="z")), "z does not occur"),
        (lambda: Hybrid().solve(five(f)[0]).value(f(np.eye(3))), "3 columns"),
        (lambda: TextbookSMO().solve(five(f)[0]), "For a Formulation use Hybrid"),
        (lambda: Function(Laplacian()).derivative(X), "no derivatives"),
        (lambda: Function(Precomputed()).derivative(X), "no derivatives"),
        (lambda: f.derivative(X, feature=2), "feature is 2"),
        (lambda: f.derivative(X, order=3), "first and second"),
        (lambda: f(y), "2-D"),
    ],
)
def test_a_mistake_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_the_derived_dual_of_5_is_14():
    dual = five(Function(KERNEL))[0].dual()
    assert dual.objective == "(y₁ − 0.1)ᵀα₁ − (y₁ + 0.1)ᵀα₂ − ½(α₁ − α₂)ᵀK(α₁ − α₂)"
    assert dual.constraints == [("Σα₁ − Σα₂ = 0", "b"), ("0 ≤ α₁ ≤ 10", ""), ("0 ≤ α₂ ≤ 10", "")]
    assert r"& 0 \le \alpha_{2} \le 10" in dual.latex()
    assert dual.latex().isascii()


@pytest.mark.parametrize("name", SUMS)
def test_a_derived_dual_has_no_page_of_numbers(name):
    dual = Formulation(*with_loss(SUMS[name])(Function(KERNEL))).dual()
    assert len(repr(dual)) < 1500
    assert dual.latex().isascii()


def test_the_two_edges_of_a_term_are_one_block_of_the_dual():
    g, u = Function(Linear(), "g"), cp.Variable(2, name="u")
    r = y - f(X) - g(X) - X @ u
    dual = Formulation(
        f.squared_norm / 2 + g.squared_norm + cp.sum(cp.huber(cp.pos(cp.abs(r) - 0.2), 3))
    ).dual()
    assert dual.objective == "y₁ᵀβ − 0.2·‖β‖₁ − 0.25·‖β‖² − ½βᵀK₁β − 0.25·βᵀK₂β"
    assert dual.constraints == [("A₁ᵀβ = 0", "u"), ("−6 ≤ β ≤ 6", "")]


@every_solver
@pytest.mark.parametrize("slope", [3e5, 1e8])
def test_a_steep_trend_that_costs_nothing_leaves_the_optimum_as_it_was(slope, solver):
    def optimum(targets):
        f, u = Function(KERNEL), cp.Variable(2)
        r = targets - f(X) - X @ u - cp.Variable()
        return solver.solve(
            Formulation(f.squared_norm / 2 + 3 * cp.sum_squares(r), [f.derivative(GRID) >= 0])
        ).objective

    # Adding the trend rounds y by 1e-16 of it.
    assert optimum(y + slope * X[:, 0]) == pytest.approx(optimum(y), rel=1e-7)


@pytest.mark.filterwarnings("ignore:Hybrid could get no nearer")
def test_an_objective_far_below_the_size_of_the_targets_is_not_taken_for_0():
    u = cp.Variable(n)
    model = Formulation(cp.sum_squares(y + 1e8 * np.arange(n) - u) + cp.sum_squares(u[0] - u[1] + 1e8))
    lowered, answer = model.lowered(), Hybrid().solve(model)
    # Floats near 4e9 are 5e-7 apart, which puts even the best u at the edge of being certified.
    assert answer.objective == pytest.approx((y[0] - y[1]) ** 2 / 3, rel=1e-6)
    right = answer.point
    wrong = lowered.answer(right._replace(u=right.u + 0.1), 1e-8, "Mine", Status.INACCURATE)
    assert wrong.status is Status.INACCURATE


@every_solver
def test_a_constraint_on_small_numbers_is_judged_by_its_own_size(solver):
    f, w = Function(KERNEL), cp.Variable(2)
    objective = f.squared_norm + cp.sum_squares(1e8 * y - f(X) - X @ w)
    with pytest.warns(ConvergenceWarning, match="are infeasible"):
        solver.solve(Formulation(objective, [w >= 0.51, cp.sum(w) == 1]))


@every_solver
def test_an_intercept_that_cancels_but_for_rounding_plays_no_part(solver):
    f, centred = Function(KERNEL), y - y.mean()
    answer = solver.solve(Formulation(f.squared_norm / 2 - centred @ (f(X) + cp.Variable())))
    assert answer.objective == pytest.approx(-centred @ PLAIN(X, X) @ centred / 2, rel=SAME)


def test_the_primal_does_not_call_a_large_target_infeasible():
    model, _ = five(Function(KERNEL), np.append(1e6, y[1:]))
    assert CvxpyPrimal().solve(model).objective == pytest.approx(Hybrid().solve(model).objective, rel=1e-12)


def free_width(r):
    width = cp.Variable()
    return cp.sum(cp.pos(cp.abs(r) - width)) + 0.3 * r.size * width


def mean_shifts(r):
    shifts = cp.Variable(r.size)
    return cp.sum_squares(r - shifts) + 0.2 * cp.norm1(shifts)


@pytest.mark.parametrize("solver", SOLVERS[2:], ids=lambda solver: solver.name)
@pytest.mark.parametrize("loss", [free_width, mean_shifts, lambda r: cp.sum(cp.maximum(r, 3 * r - 0.2, -r))])
def test_any_number_of_slacks_that_presolve_has_to_leave_are_taken(loss, solver):
    f, points = Function(RBF(0.5)), np.linspace(-2, 2, 600)[:, None]
    r = np.sin(2 * points[:, 0]) + 0.2 * np.cos(np.arange(600) ** 2) - f(points) - cp.Variable()
    model = Formulation(f.squared_norm + loss(r))
    assert len(model.lowered().form.c) > 600
    assert solver.solve(model).objective == pytest.approx(CvxpyPrimal().solve(model).objective, rel=SAME)


@pytest.mark.skipif(cp.__version__.startswith("1.8."), reason="That CVXPY has no empty expressions.")
def test_an_empty_constraint_holds():
    model, _ = five(Function(KERNEL), more=lambda f, b: [f(X)[y > 100] <= 0])
    assert Hybrid().solve(model).multipliers[2].shape == (0,)


def test_hubers_knee_may_be_a_parameter():
    f, knee = Function(KERNEL), cp.Parameter(nonneg=True, value=0.1)
    model = Formulation(f.squared_norm + cp.sum(cp.huber(y - f(X), knee)))
    answer, knee.value = Hybrid().solve(model), 5
    assert answer.value(model.objective) == answer.objective < Hybrid().solve(model).objective


def test_a_matrix_of_coefficients_is_in_brackets_in_the_dual():
    dual = Formulation(f.squared_norm / 2 + cp.sum(cp.pos(1 - cp.diff(f(X))))).dual()
    assert dual.objective == "Σα − ½(A₁ᵀα)ᵀK(A₁ᵀα)"


@every_solver
@pytest.mark.parametrize(
    "state",
    [
        lambda f, b, M: (f.squared_norm / 2 - cp.mean(f(X)), [f(GRID) <= M]),
        lambda f, b, M: (
            f.squared_norm / 2 + cp.norm1(y - f(X) - b) + cp.sum(cp.pos(f(np.vstack([X, GRID])) - M)),
            [],
        ),
    ],
    ids=["hard limit", "soft limit"],
)
def test_a_limit_that_is_never_reached_changes_nothing_however_far_it_is(state, solver):
    def optimum(limit):
        f = Function(KERNEL)
        objective, constraints = state(f, cp.Variable(), limit)
        return solver.solve(Formulation(objective, [*constraints, f.derivative(GRID) >= 0])).objective

    assert optimum(1e9) == pytest.approx(optimum(50), rel=SAME)


@every_solver
def test_a_tiny_margin_does_not_make_the_other_constraints_look_huge(solver):
    def optimum(margin):
        f, b = Function(KERNEL), cp.Variable()
        constraints = [f.derivative(GRID) >= margin, f([[1, 0]]) + b >= 1, f([[-1, 0]]) + b <= 0]
        return solver.solve(Formulation(f.squared_norm, constraints)).objective

    assert optimum(1e-9) == pytest.approx(optimum(0), rel=1e-7)


@pytest.mark.parametrize("solver", SOLVERS[2:], ids=lambda solver: solver.name)
def test_missing_value_codes_in_half_the_rows_do_not_loosen_a_constraint(solver):
    f = Function(KERNEL)
    model, _ = five(f, np.where(np.arange(n) % 2, 1e9, y), C=1, more=lambda f, b: [f.derivative(GRID) >= 0])
    assert solver.solve(model).value(f.derivative(GRID)).min() > -1e-6
