"""SMO and Hybrid at sizes that bring in working sets, shrinking and the memory budget, and their options."""

import tracemalloc

import numpy as np
import pytest
from qpsvr.solvers.interior import method as route
from qpsvr.solvers.monitor import Halt, Monitor
from qpsvr.solvers.smo.working_set import WorkingSets
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from qpsvr import (
    RBF,
    EpsilonInsensitive,
    HardTube,
    Hinge,
    Huber,
    Linear,
    NuTube,
    Polynomial,
    Precomputed,
    Problem,
    Progress,
    Solution,
    Status,
    certify,
)
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid


def friedman(rows, kernel=RBF(0.1), C=3.0, **options):  # noqa: B008
    X, y = map(scale, make_friedman1(rows, 6, noise=1, random_state=0))
    return Problem(X, np.sign(y) if options.get("loss") == Hinge() else y, kernel, C=C, **options)


def assert_proved(problem, solution):
    """By a certificate that shares no kernel entry with the solve."""
    assert solution.status is Status.OPTIMAL
    assert certify(problem, solution.beta, solution.intercept).certified


def peak_megabytes(function):
    function()  # Compiling is not what is measured.
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("solver", [SMO(), Hybrid()], ids=lambda solver: solver.name)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", [EpsilonInsensitive(), NuTube(0.3), Hinge(), Huber(0.2, 0.05)], ids=str)
def test_a_problem_of_many_working_sets_is_certified(solver, fit_intercept, loss):
    weights = np.arange(2500) % 4
    problem = friedman(2500, C=0.5, loss=loss, fit_intercept=fit_intercept, sample_weight=weights)
    assert_proved(problem, solver.solve(problem))


def test_smo_takes_only_smo_steps_and_hybrid_far_fewer():
    problem = friedman(400, C=30)
    smo, hybrid = SMO(trace=True).solve(problem), Hybrid(trace=True).solve(problem)
    assert {moment.phase for moment in smo.trace} == {"smo"}
    assert hybrid.trace[-1].phase == "newton"
    assert hybrid.iterations < smo.iterations / 5


@pytest.mark.parametrize("seed", range(5))
def test_hybrid_is_exact_even_where_smo_meets_tol_with_ease(seed):
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, size=(500, 13))
    problem = Problem(X, 20 * X[:, 0] + 10 * random.normal(size=500), RBF(1 / 13))
    assert Hybrid().solve(problem).certificate.relative_gap < 1e-11


def test_second_order_selection_takes_fewer_steps_than_first_order():
    problem = friedman(300)
    first, second = (SMO(selection=order).solve(problem) for order in ("first-order", "second-order"))
    assert second.iterations < first.iterations


def test_dissimilar_rows_take_fewer_rounds_with_a_greedier_choice(monkeypatch):
    problem = friedman(4000, RBF(4.0))
    greedier = SMO(trace=True).solve(problem)
    monkeypatch.setattr(WorkingSets, "note_round", lambda *_: None)
    assert_proved(problem, greedier)
    assert len(greedier.trace) < 0.8 * len(SMO(trace=True).solve(problem).trace)


def test_the_trace_shows_shrinking():
    problem = friedman(3000, C=0.5)
    shrunk, whole = (SMO(shrinking=on, trace=True).solve(problem).trace for on in (True, False))
    assert min(moment.active for moment in shrunk) < 1000
    assert {moment.active for moment in whole} == {3000}
    assert [moment.steps for moment in shrunk] == sorted(moment.steps for moment in shrunk)
    assert whole[-1].gap <= 1e-8 < whole[0].gap


@pytest.mark.parametrize("kernel", [RBF(0.1), Linear()], ids=str)
@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ({"max_iter": 3}, Status.MAX_ITER),
        ({"max_time": 0}, Status.MAX_TIME),
        ({"callback": lambda progress: progress.steps > 0}, Status.STOPPED),
    ],
)
def test_a_limit_returns_a_feasible_point_with_its_true_certificate(limit, status, kernel):
    problem = friedman(1500, kernel)
    with pytest.warns(ConvergenceWarning, match=f"{next(iter(limit))}.*Not certified"):
        solution = Hybrid(**limit).solve(problem)
    assert solution.status is status
    assert solution.iterations <= limit.get("max_iter", np.inf)
    assert solution.certificate.projection == 0
    assert solution.certificate.dual_objective < Hybrid().solve(problem).objective < solution.objective


def test_max_time_also_ends_the_search_for_the_narrowest_tube():
    problem = friedman(300, Linear(), loss=HardTube(0.01))
    with pytest.warns(ConvergenceWarning, match="max_time"):
        assert Hybrid(max_time=0).solve(problem).status is Status.MAX_TIME


def test_smo_reports_a_stall_that_hybrid_does_not_have():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 3)) * [1, 100, 1e6]
    problem = Problem(X, X[:, 0] + random.normal(size=200), Linear())
    with pytest.warns(ConvergenceWarning, match="stalled"):
        assert SMO().solve(problem).status is Status.STALLED
    assert Hybrid().solve(problem).status is Status.OPTIMAL


@pytest.mark.parametrize("C", [1e-9, 1e3, 1e5])
def test_a_singular_kernel_with_repeated_rows_is_certified_at_any_C(C):
    random = np.random.default_rng(0)
    X = random.normal(size=(100, 1))[random.integers(0, 100, 1200)]
    problem = Problem(X, np.sinc(X[:, 0]) + 0.2 * random.normal(size=1200), RBF(1.0), C=C)
    assert_proved(problem, Hybrid().solve(problem))


def test_repeated_rows_that_disagree_reach_a_distant_bound_without_an_intercept():
    problem = Problem([[0.0], [0.0]], [0.01, -0.01], RBF(), EpsilonInsensitive(0), 1e5, fit_intercept=False)
    solution = Hybrid(max_iter=20_000).solve(problem)
    np.testing.assert_allclose(solution.beta, [1e5, -1e5], rtol=1e-6)


def test_a_huge_C_is_certified_where_the_tube_can_hold_every_point():
    problem = friedman(100, RBF(1.0), C=1e12)
    assert_proved(problem, Hybrid().solve(problem))


def test_a_free_set_too_large_to_factor_is_still_certified_within_the_budget():
    problem = friedman(3000, RBF(2.0))
    solver = Hybrid(cache_size=8)
    solution = solver.solve(problem)
    assert_proved(problem, solution)
    free = np.count_nonzero((solution.beta != 0) & (np.abs(solution.beta) < problem.C))
    assert 8 * free**2 / 2**20 > 40
    # Beside the budget there are one working block and a tile for each thread.
    assert peak_megabytes(lambda: solver.solve(problem)) < 8 + 16


def test_a_linear_kernel_needs_no_square_array():
    problem = friedman(20_000, Linear())
    assert peak_megabytes(lambda: Hybrid().solve(problem)) < 40


@pytest.mark.parametrize("kernel", [RBF(0.1), Linear(), Polynomial(2, 0.1, 1.0)], ids=str)
def test_sparse_input_is_never_made_dense(kernel):
    X = sparse.random_array((600, 100_000), density=2e-4, rng=0, format="csr")
    problem = Problem(X, np.sin(np.arange(600)), kernel)
    assert peak_megabytes(lambda: Hybrid().solve(problem).predict(X)) < 600 * 100_000 * 8 / 2**20 / 10


def test_every_form_of_one_kernel_gives_one_answer():
    problem = friedman(1300)
    forms = [
        Problem(sparse.csr_array(problem.X), problem.y, problem.kernel, C=3),
        Problem(problem.kernel(problem.X), problem.y, Precomputed(), C=3),
        Problem(problem.X, problem.y, lambda A, B: problem.kernel(A, B), C=3),
    ]
    expected = Hybrid().solve(problem).predict(problem.X)
    for form in forms:
        np.testing.assert_allclose(Hybrid().solve(form).predict(form.X), expected, atol=1e-8)


def test_a_start_at_the_answer_takes_no_step_and_a_wild_one_does_no_harm():
    problem = friedman(300)
    solution = Hybrid().solve(problem)
    assert Hybrid().solve(problem, start=solution.beta).iterations == 0
    assert_proved(problem, Hybrid().solve(problem, start=np.linspace(-50, 90, 300)))


def test_a_path_gives_the_answers_of_separate_solves_and_starts_each_from_the_last():
    problem = friedman(500)
    problems = [problem.replace(C=C) for C in (1, 4, 16, 16)]
    along, apart = list(Hybrid().solve_path(problems)), [Hybrid().solve(each) for each in problems]
    assert [each.objective for each in along] == pytest.approx([each.objective for each in apart], rel=1e-8)
    assert along[-1].iterations == 0


@pytest.mark.parametrize("seed", range(30))
def test_a_C_so_small_that_almost_no_vector_is_free_is_certified(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(64, 4))
    problem = Problem(X, X[:, 0] + random.normal(size=64), RBF(0.1), C=1e-3)
    assert_proved(problem, Hybrid().solve(problem))


def test_progress_goes_to_standard_error(capsys):
    Hybrid(verbose=True).solve(friedman(100))
    shown = capsys.readouterr()
    assert "gap" in shown.err
    assert shown.out == ""


@pytest.mark.parametrize(
    "option",
    [
        {"tol": 0},
        {"max_iter": -1},
        {"max_time": np.nan},
        {"cache_size": 0},
        {"n_jobs": 0},
        {"selection": "x"},
        {"shrinking": "no"},
    ],
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        SMO(**option)


def test_shrinking_before_the_first_round_leaves_the_stored_kernel_intact():
    # More rows than one block, few enough to store K whole, and entries expensive enough to store at once.
    plain = friedman(1400)
    problem = Problem(np.tile(plain.X, 20), plain.y, RBF(0.005), EpsilonInsensitive(0.4), C=1000)
    narrower = problem.replace(loss=EpsilonInsensitive(0.36))
    assert_proved(narrower, Hybrid(max_iter=50_000).solve(narrower, start=Hybrid().solve(problem).beta))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", [SMO, Hybrid, CvxpyPrimal, CvxpyDual])
@pytest.mark.parametrize("kernel", [RBF(0.01), Polynomial(3, 0.1, 1.0)], ids=repr)
@pytest.mark.parametrize("loss", [EpsilonInsensitive(), NuTube(), Huber()], ids=repr)
def test_an_answer_cut_short_is_never_worse_than_the_best_constant(kind, kernel, loss):
    points = np.random.default_rng(0).normal(3, 1, (80, 3))
    problem = Problem(points, np.sin(2 * points[:, 0]), kernel, loss, C=100)
    flat = certify(problem, np.zeros(80)).primal_objective
    for steps in 1, 3, 30:
        assert kind(max_iter=steps).solve(problem).objective <= flat * (1 + 1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_time_limit_is_heeded_while_the_features_are_prepared(monkeypatch):
    checks = iter(range(3, -1, -1))

    def check_time(_):
        if next(checks, 0) == 0:
            raise Halt(Status.MAX_TIME)

    monkeypatch.setattr(Monitor, "check_time", check_time)
    monkeypatch.setattr(route, "InteriorPoint", None)  # The solve must end before it is needed.
    points = np.random.default_rng(0).normal(100, 1, (3000, 3))
    assert Hybrid().solve(Problem(points, points[:, 0], Polynomial(3))).status is Status.MAX_TIME


def test_a_solver_of_your_own_can_report_its_steps():
    problem = Problem([[0], [1], [2]], [0, 1, 0], RBF(1.0))
    found = SMO(trace=True).solve(problem)
    reported = Solution.from_dual(problem, found.beta, iterations=7, trace=found.trace)
    assert (reported.iterations, reported.trace) == (7, found.trace)


@pytest.mark.parametrize("trace", [None, [0.1], [(1, 0.1)], [Progress()._asdict()], [Progress(gap="small")]])
def test_a_trace_of_anything_but_progress_rows_is_refused(trace):
    with pytest.raises(ValueError, match="trace must be"):
        Solution.from_dual(friedman(20), np.zeros(20), trace=trace)
