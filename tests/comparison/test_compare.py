"""``compare`` trusts no solver, survives their failures, and sums up truthfully. LIBSVM is one of them."""

import io
from dataclasses import dataclass, replace
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

from qpsvr import (
    RBF,
    DualBox,
    EpsilonInsensitive,
    HardTube,
    Hinge,
    Huber,
    Laplacian,
    LibSVM,
    Linear,
    Loss,
    Monotone,
    NuTube,
    Polynomial,
    Precomputed,
    Problem,
    Sigmoid,
    Solution,
    Status,
    compare,
)
from qpsvr.comparison import default_solvers, verdict
from qpsvr.comparison.attempts import Attempt
from qpsvr.comparison.conflicts import conflicts
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid, TextbookSMO

rng = np.random.default_rng(0)
X = rng.standard_normal((40, 2))
y = np.sin(2 * X[:, 0]) + 0.3 * rng.standard_normal(40)
PROBLEM = Problem(X, y, RBF(0.5), EpsilonInsensitive(0.2), C=2)


def solver_of(solve, name="Mine"):
    return SimpleNamespace(solve=solve, name=name)


def raising(error, name="Mine"):
    def solve(problem):
        raise error

    return solver_of(solve, name)


class Absolute(Loss):
    def expression(self, residual, y):
        return cp.abs(residual)


@dataclass(frozen=True)
class BoxedAbsolute(Absolute):
    """Right only at the defaults."""

    stretch: float = 1.0
    epsilon: float = 0.0

    def dual_box(self, cost, y):
        return DualBox(-self.stretch * cost, self.stretch * cost, self.epsilon)


def test_the_default_solvers_agree_and_libsvm_reports_its_miss():
    table = compare(PROBLEM)
    assert list(table["solver"]) == [
        *["Clarabel primal", "OSQP primal", "Clarabel dual", "OSQP dual"],
        *["Textbook SMO", "SMO", "Hybrid", "LIBSVM"],
    ]
    assert list(table["status"]) == ["optimal"] * 7 + ["inaccurate"]
    assert table["prediction_difference"].min() == 0
    assert verdict(table).ok
    assert verdict(table).text.startswith("7 of 8 solvers agree")


def test_the_table_is_plain_data_whose_verdict_survives_a_csv_file():
    table = compare(PROBLEM, [Hybrid(), raising(KeyError("x"))])
    assert not table.attrs
    assert verdict(pd.read_csv(io.StringIO(table.to_csv()))) == verdict(table)


def test_the_callback_gets_each_solution_under_the_name_of_its_row():
    attempts = []
    table = compare(PROBLEM, [SMO(trace=True), SMO()], callback=attempts.append)
    assert [each.solver for each in attempts] == list(table["solver"]) == ["SMO", "SMO #2"]
    assert [each.solution.objective for each in attempts] == list(table["primal_objective"])
    assert attempts[0].solution.trace


@pytest.mark.parametrize(
    "problem",
    [
        PROBLEM,
        PROBLEM.replace(y=1e-6 * y, loss=EpsilonInsensitive(2e-7), C=2e-6),
        PROBLEM.replace(loss=EpsilonInsensitive(10)),
        PROBLEM.replace(loss=NuTube(0.3)),
        PROBLEM.replace(loss=HardTube(0.8)),
        PROBLEM.replace(y=np.sign(y), loss=Hinge()),
    ],
    ids=repr,
)
def test_interior_point_noise_is_not_counted_as_support_vectors(problem):
    table = compare(problem, [CvxpyPrimal(), CvxpyDual()], warm_up=False)
    assert set(table["support_vectors"]) == {len(Hybrid().solve(problem).support)}


def test_a_support_vector_of_tiny_weight_is_counted():
    problem = Problem(X, y, RBF(0.5), sample_weight=np.where(np.arange(40) % 2, 1, 1e-9))
    assert compare(problem, [Hybrid()])["support_vectors"][0] == len(Hybrid().solve(problem).support)


@pytest.mark.parametrize(
    ("solver", "status", "words"),
    [
        (raising(ValueError("no weights")), "refused", "no weights"),
        (raising(np.linalg.LinAlgError("singular")), "error", "LinAlgError: singular"),
        (solver_of(lambda problem: None), "error", "must return a Solution"),
        (solver_of(lambda problem: SimpleNamespace(beta=y * np.nan, intercept=0)), "error", "NaN in row 0"),
        (solver_of(lambda problem: SimpleNamespace(status="infeasible")), "error", "some f meets"),
        (solver_of(SMO(max_iter=2).solve), "max_iter", "Raise max_iter"),
    ],
)
def test_a_failure_is_a_row_and_no_disagreement(solver, status, words):
    table = compare(PROBLEM, [solver, Hybrid()])
    assert list(table["status"]) == [status, "optimal"]
    assert words in table["message"][0]
    assert (verdict(table).disagree, verdict(table).own_failed, verdict(table).ok) == (False, True, False)


@pytest.mark.parametrize(
    "lie",
    [
        lambda p: SMO(tol=0.1).solve(p),
        lambda p: SMO().solve(p.replace(C=1)),
        lambda p: SMO().solve(Problem(p.X, p.y, RBF(0.6), p.loss, p.C)),
        lambda p: replace(SMO().solve(p), model=SMO().solve(p.replace(C=1)).model),
    ],
    ids=["a loose tol", "another C", "another kernel", "another model"],
)
def test_an_optimal_status_is_not_believed(lie):
    assert lie(PROBLEM).status is Status.OPTIMAL
    assert compare(PROBLEM, [solver_of(lie)])["status"][0] == "inaccurate"


def test_an_answer_needs_only_beta_and_an_intercept():
    answer = SimpleNamespace(beta=Hybrid().solve(PROBLEM).beta, intercept=None)
    row = compare(PROBLEM, [solver_of(lambda problem: answer)]).iloc[0]
    assert row["status"] == "optimal"
    assert row["solve_seconds"] == row["total_seconds"]


@pytest.mark.parametrize(
    "problem",
    [PROBLEM, Problem(RBF()(X), y, Precomputed()), PROBLEM.replace(loss=EpsilonInsensitive(np.abs(y) / 9))],
)
def test_the_warm_up_is_one_small_problem(problem):
    sizes, answer = [], Hybrid().solve(problem)
    solver = solver_of(lambda given: sizes.append(given.n_rows) or answer)
    compare(problem, [solver], warm_up=False)
    compare(problem, [solver])
    assert sizes == [40, 24, 40]


@pytest.mark.parametrize("kind", [SMO, Hybrid])
def test_an_uncertified_smo_or_hybrid_fails_the_verdict_whatever_its_name(kind):
    class Renamed(kind):
        name = "Mine"

    class Broken(kind):
        def solve(self, problem):
            raise ValueError("a bug")

    for solver in kind(max_iter=1), Renamed(max_iter=1), Broken():
        outcome = verdict(compare(PROBLEM, [CvxpyPrimal(), solver]))
        assert (outcome.smo_failed, outcome.hybrid_failed) == (kind is SMO, kind is Hybrid)
        assert not outcome.ok
        assert not outcome.disagree


def test_another_solver_is_not_taken_for_them_by_its_name():
    found = verdict(compare(PROBLEM, [SMO(), raising(KeyError(), "Hybrid"), raising(KeyError(), "SMO")]))
    assert (found.smo_failed, found.hybrid_failed, found.own_failed) == (False, False, True)


def test_a_printed_comparison_shows_every_number_and_whole_messages(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    table = compare(PROBLEM, [Hybrid(), LibSVM()])
    printed = str(table)
    assert "..." not in printed
    assert f"{table['dual_objective'][0]:.10g}" in printed
    assert table["message"][1] in printed
    assert all(column in printed for column in table.columns.drop(["solver", "message", "conflict"]))


def test_intercepts_from_one_optimal_interval_do_not_disagree():
    problem = Problem([[-1], [1]], [-1, 1], Linear(), EpsilonInsensitive(0.25), C=0.25)
    ends = [solver_of(lambda p, b=b: Solution.from_dual(p, [-0.25, 0.25], b)) for b in (-0.25, 0.25)]
    table = compare(problem, ends)
    assert list(table["status"]) == ["optimal"] * 2
    assert table["prediction_difference"].max() == 0.5
    assert verdict(table).ok


def test_certificates_that_contradict_each_other_are_a_conflict():
    # Sound certificates never do, so these two are of different problems.
    solutions = {"A": Hybrid().solve(PROBLEM), "B": Hybrid().solve(PROBLEM.replace(C=1))}
    first, second = conflicts(PROBLEM, [Attempt(name, s.status, solution=s) for name, s in solutions.items()])
    assert "below the lower bound" in first
    assert "apart" in second


def test_an_infeasible_tube_is_a_verdict():
    peak = Problem([[-1], [0], [1]], [0, 1, 0], Linear(), HardTube(0.25))
    outcome = verdict(compare(peak))
    assert outcome.ok
    assert outcome.text.startswith("The hard tube is infeasible.")
    assert "of 8" not in outcome.text
    assert "epsilon=0.5" in outcome.text


def test_the_solvers_agree_under_a_shape_constraint():
    problem = Problem(X, y, RBF(0.5), constraints=[Monotone(X[:5], 0, increasing=False)])
    assert verdict(compare(problem, ["primal", "dual", "smo", "hybrid"])).text.startswith(
        "4 of 4 solvers agree"
    )


def test_a_problem_without_a_dual_is_feasible_at_best_in_a_comparison():
    table = compare(PROBLEM.replace(loss=Absolute()), [CvxpyPrimal(), Hybrid(), LibSVM()])
    assert list(table["status"]) == ["feasible", "feasible", "refused"]
    assert verdict(table).ok
    assert "none is certified" in verdict(table).text


def test_a_rightly_derived_dual_box_agrees():
    table = compare(PROBLEM.replace(loss=BoxedAbsolute()), [CvxpyPrimal(), Hybrid()])
    assert list(table["status"]) == ["optimal"] * 2
    assert verdict(table).ok


@pytest.mark.parametrize(
    "loss", [BoxedAbsolute(0.5), BoxedAbsolute(1.001), BoxedAbsolute(epsilon=0.01)], ids=repr
)
def test_a_wrongly_derived_dual_box_is_exposed(loss):
    outcome = verdict(compare(PROBLEM.replace(loss=loss), [CvxpyPrimal(), Hybrid(max_iter=5000)]))
    assert outcome.disagree
    assert "dual_box of BoxedAbsolute is not the dual of its loss" in outcome.text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((X,), "must be a Problem"),
        ((PROBLEM, []), "empty"),
        ((PROBLEM, SMO()), "must be a list"),
        ((PROBLEM, [SMO]), "not its class"),
        ((PROBLEM, [3]), "needs a method"),
        ((PROBLEM, "smo"), "must be a list"),
        ((PROBLEM, ["simplex"]), "no solver"),
        ((Problem(X, y, Sigmoid()),), "indefinite|semidefinite"),
    ],
)
def test_compare_names_a_wrong_argument(arguments, words):
    with pytest.raises(ValueError, match=words):
        compare(*arguments)


def test_libsvm_is_scikit_learns_svr_and_warns_that_it_misses():
    with pytest.warns(ConvergenceWarning, match="stopping_tol"):
        solution = LibSVM().solve(PROBLEM)
    theirs = svm.SVR(gamma=0.5, epsilon=0.2, C=2).fit(X, y)
    np.testing.assert_allclose(solution.predict(X), theirs.predict(X), rtol=0, atol=1e-12)  # Rounding alone.


@pytest.mark.parametrize("loss", [EpsilonInsensitive(0.2), NuTube(0.4), Hinge()], ids=repr)
@pytest.mark.parametrize("kernel", [Linear(), Polynomial(2, 0.5, 1), Laplacian(0.5)], ids=repr)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_libsvm_solves_the_stated_problem_with_weights_of_zero(loss, kernel, form):
    targets = np.sign(y) if loss == Hinge() else y
    problem = Problem(form(X), targets, kernel, loss, sample_weight=np.arange(40) % 3)
    solution = LibSVM(tol=1e-4, stopping_tol=1e-8).solve(problem)  # As near as a float32 kernel allows.
    assert solution.status is Status.OPTIMAL
    assert not solution.beta[::3].any()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_libsvm_may_find_no_support_vectors(form):
    assert not LibSVM().solve(Problem(form(X), y, RBF(), EpsilonInsensitive(10))).beta.any()


def test_libsvm_stops_at_max_iter():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        solution = LibSVM(max_iter=3).solve(PROBLEM)
    assert (solution.status, solution.iterations) == (Status.MAX_ITER, 3)


@pytest.mark.parametrize(
    ("problem", "words"),
    [
        (PROBLEM.replace(loss=Huber()), "not Huber"),
        (PROBLEM.replace(loss=EpsilonInsensitive(np.abs(y))), "one epsilon"),
        (Problem(X, y, RBF(), fit_intercept=False), "intercept"),
        (Problem(np.zeros((15_001, 1)), np.zeros(15_001), Laplacian()), "15,000 rows"),
    ],
)
def test_libsvm_refuses_what_it_cannot_express(problem, words):
    with pytest.raises(ValueError, match=words):
        LibSVM().solve(problem)


def test_textbook_smo_joins_the_default_solvers_only_on_a_small_problem():
    large = Problem(np.zeros((1001, 1)), np.zeros(1001), RBF())
    assert TextbookSMO in map(type, default_solvers(PROBLEM))
    assert TextbookSMO not in map(type, default_solvers(large))


def test_a_loss_that_belongs_to_no_module_is_compared():
    names = {"cp": cp, "Base": BoxedAbsolute}
    exec("class Mine(Base):\n    def expression(self, residual, y): return cp.abs(residual)", names)
    assert verdict(compare(PROBLEM.replace(loss=names["Mine"]()), ["hybrid"])).ok
