"""``TextbookSMO`` solves what steps on pairs can, by any rule, and is what the compiled steps do."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from qpsvr.solvers.smo.steps import block_of, pair_steps
from sklearn.exceptions import ConvergenceWarning

from qpsvr import RBF, HardTube, Hinge, Linear, Monotone, NuTube, Problem, Status, certify, verify
from qpsvr._numerics.simd import padded
from qpsvr.solvers import CvxpyDual, Hybrid, TextbookSMO, first_order, second_order
from qpsvr.verification import ALL_LOSSES

random = np.random.default_rng(0)
X = random.normal(size=(45, 3))
y = np.sin(2 * X[:, 0]) + 0.3 * X[:, 1] + 0.2 * random.normal(size=45)
PROBLEM = Problem(X, y, RBF(0.5), C=3)
LOSSES = [loss for loss in ALL_LOSSES if not isinstance(loss, NuTube)]
# Two answers that are each certified to 1e-8.
AGREE = 2e-8


def with_loss(loss, weights=None):
    return Problem(X, np.sign(y) if loss == Hinge() else y, RBF(0.5), loss, C=3, sample_weight=weights)


@pytest.mark.parametrize("rule", ["first-order", "second-order", "platt"])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_each_rule_finds_the_optimum_of_the_dual(loss, rule):
    problem = with_loss(loss, weights=np.arange(45) % 3)
    solution = TextbookSMO(rule).solve(problem)
    assert solution.status is Status.OPTIMAL
    assert solution.objective == pytest.approx(CvxpyDual().solve(problem).objective, rel=AGREE)


def test_it_passes_the_verification_suite_and_refuses_only_what_needs_more():
    report = verify(TextbookSMO())
    assert report.passed
    assert [result.check for result in report.refusals] == ["no intercept", "a shape constraint"]


@pytest.mark.parametrize("rule", [first_order, second_order])
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_the_compiled_steps_on_one_block_are_the_textbooks(loss, rule):
    problem, n = with_loss(loss), len(y)
    box, H = problem.dual, np.zeros((padded(n), padded(n)))
    H[:n, :n] = problem.kernel(X) + np.diag(box.diagonal)
    columns = H.diagonal()[:n], np.zeros(n), -problem.y, box.lower, box.upper, box.epsilon
    block = block_of(H, np.arange(n), *np.array(columns))

    compiled = []

    def select(state):
        before = block.beta.copy()
        assert pair_steps(block, np.inf, (0.0, 0.0), (0, 1), rule is second_order) == 1
        i, j = (block.beta - before).argmax(), (block.beta - before).argmin()
        compiled.append((i, j, block.beta[:n].copy()))
        # A step leaves its pair with equal slopes. Rounding breaks such a tie, so it goes the same way here.
        nudge = 1e-12 * (np.eye(n)[j] - np.eye(n)[i])
        return rule(replace(state, slope_up=state.slope_up + nudge, slope_down=state.slope_down + nudge))

    steps = list(TextbookSMO(select, tol=1e-6).steps(problem))
    assert len(steps) > 50
    for step, (i, j, beta) in zip(steps, compiled, strict=True):
        assert (step.i, step.j) == (i, j)
        np.testing.assert_allclose(step.beta, beta, rtol=0, atol=1e-10)  # Rounding alone.


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_each_step_reports_what_a_certificate_finds(loss):
    problem = with_loss(loss)
    for step in islice(TextbookSMO().steps(problem), 0, 60, 12):
        proof = certify(problem, step.beta, step.intercept)
        assert step.primal_objective == pytest.approx(proof.primal_objective, rel=1e-12)
        assert step.dual_objective == pytest.approx(proof.dual_objective, rel=1e-12)
        for name in "lower_complementarity", "upper_complementarity", "slack_complementarity":
            assert getattr(step, name) == pytest.approx(proof.residuals[name].value, abs=1e-12)


def test_the_steps_are_those_of_solve_and_each_raises_the_dual():
    solver = TextbookSMO(trace=True)
    steps, solution = list(solver.steps(PROBLEM)), solver.solve(PROBLEM)
    assert [step.number for step in steps] == list(range(1, solution.iterations + 1))
    assert [step.gap for step in steps] == [moment.gap for moment in solution.trace[1:]]
    np.testing.assert_array_equal(steps[-1].beta, solution.beta)
    assert np.diff([step.dual_objective for step in steps]).min() > -1e-13  # Rounding alone.
    for before, step in zip([np.zeros(len(y)), *(step.beta for step in steps)], steps, strict=False):
        assert np.flatnonzero(step.beta > before).tolist() == [step.i]
        assert np.flatnonzero(step.beta < before).tolist() == [step.j]


def test_a_rule_sees_the_slopes_of_the_dual_and_infinity_at_a_bound():
    def objective(beta):
        return beta @ K @ beta / 2 - y @ beta + 0.1 * np.abs(beta).sum()

    K, states, h = RBF(0.5)(X), [], 1e-7
    TextbookSMO(lambda state: states.append(state) or second_order(state)).solve(PROBLEM.replace(C=0.3))
    state = states[-1]
    for slopes, way in (state.slope_up, 1), (state.slope_down, -1):
        differences = np.array(
            [objective(state.beta + way * h * e) - objective(state.beta) for e in np.eye(45)]
        )
        is_stopped = state.beta == way * 0.3
        assert is_stopped.any()
        np.testing.assert_allclose(
            slopes, np.where(is_stopped, way * np.inf, way * differences / h), atol=10 * h
        )


def test_a_rule_may_select_pairs_that_gain_nothing():
    def at_random(state):
        return state.memory.setdefault("random", np.random.default_rng(0)).integers(8, size=2)

    solver, problem = TextbookSMO(at_random), Problem(X[:8], y[:8], RBF(0.5))
    first, again = solver.solve(problem), solver.solve(problem)
    assert (first.status, first.solver) == (Status.OPTIMAL, "Textbook SMO (at_random)")
    assert again.iterations == first.iterations  # Its memory is new in each solve.


@pytest.mark.parametrize(
    "rising", [lambda state: state.slope_down.argmax(), lambda state: random.integers(45)]
)
def test_a_rule_with_its_pair_reversed_is_told_so(rising):
    with pytest.warns(ConvergenceWarning, match=r"slope_up\[i\] < slope_down\[j\]"):
        assert (
            TextbookSMO(lambda state: (rising(state), state.slope_up.argmin())).solve(PROBLEM).status
            is Status.STALLED
        )


@pytest.mark.parametrize("pair", [None, 3, (1, 2, 3), (0.0, 1.0), (-1, 0), (0, 45)])
def test_a_rule_that_returns_no_pair_of_rows_is_named(pair):
    with pytest.raises(ValueError, match="select must return two row numbers from 0 to 44"):
        TextbookSMO(lambda state: pair).solve(PROBLEM)


def test_a_rule_cannot_change_the_state():
    with pytest.raises(RuntimeError, match=r"rule failed in step 1.*read-only"):
        TextbookSMO(lambda state: state.slope_up.fill(0)).solve(PROBLEM)


def test_max_iter_ends_solve_and_steps_with_a_warning():
    solver = TextbookSMO(max_iter=30)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert solver.solve(PROBLEM).iterations == 30
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert len(list(solver.steps(PROBLEM))) == 30


def test_a_tolerance_beyond_float64_ends_promptly():
    with pytest.warns(ConvergenceWarning, match="finer than float64"):
        assert TextbookSMO(tol=1e-18).solve(PROBLEM).iterations < 5 * TextbookSMO().solve(PROBLEM).iterations


@pytest.mark.parametrize("targets", [y + 1e6, np.r_[1e20, y[1:]]], ids=["an offset", "a far-out target"])
def test_extreme_targets_are_fitted_as_hybrid_fits_them(targets):
    problem = PROBLEM.replace(y=targets)
    # A gap of 1e-8 fixes f to about 1e-4.
    np.testing.assert_allclose(
        TextbookSMO().solve(problem).fitted, Hybrid().solve(problem).fitted, rtol=0, atol=1e-3
    )


def test_an_infeasible_tube_ends_the_steps():
    peak = Problem([[-1], [0], [1]], [0, 1, 0], Linear(), HardTube(0.25))
    with pytest.warns(ConvergenceWarning, match="infeasible"):
        assert len(list(TextbookSMO().steps(peak))) < 10_000


@pytest.mark.parametrize(
    ("problem", "words"),
    [
        (PROBLEM.replace(loss=NuTube()), "budget"),
        (Problem(X, y, RBF(), fit_intercept=False), "fit_intercept"),
        (Problem(X, y, RBF(), constraints=[Monotone(X[:3])]), "constraint"),
        (Problem(np.zeros((4001, 1)), np.zeros(4001), Linear()), "4,001 rows"),
    ],
)
def test_what_needs_more_than_pair_steps_on_a_whole_matrix_is_refused_at_once(problem, words):
    with pytest.raises(ValueError, match=words):
        TextbookSMO().steps(problem)


@pytest.mark.parametrize("option", [{"select": "random"}, {"tol": 0}, {"max_iter": -1}, {"trace": "yes"}])
def test_a_bad_option_of_textbook_smo_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        replace(TextbookSMO(), **option)
