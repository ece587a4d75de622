"""The verification suite's invariances, on problems that Hypothesis draws."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qpsvr.solvers import CvxpyDual, CvxpyPrimal, Hybrid
from qpsvr.verification import ALL_LOSSES, checks
from qpsvr.verification.problems import KERNELS, points, problem_on
from qpsvr.verification.under_test import SolverUnderTest

solvers = st.sampled_from(
    [SolverUnderTest(Hybrid()), SolverUnderTest(CvxpyPrimal()), SolverUnderTest(CvxpyDual())]
)

REGRESSION_LOSSES = [loss for loss in ALL_LOSSES if loss.shift_invariant]


@st.composite
def problems(draw, losses=ALL_LOSSES):
    seed = draw(st.integers(0, 10**6))
    X = points(draw(st.integers(5, 25)), draw(st.integers(1, 4)), seed)
    kernel, loss = draw(st.sampled_from(KERNELS)), draw(st.sampled_from(losses))
    return problem_on(X, kernel, loss, C=10 ** draw(st.floats(-2, 1.5)), seed=seed)


def one_a_row(problem, values):
    return st.lists(values, min_size=problem.n_rows, max_size=problem.n_rows).map(np.array)


@given(solvers, problems(), st.data())
def test_the_order_of_the_rows_does_not_matter(under_test, problem, data):
    order = np.array(data.draw(st.permutations(range(problem.n_rows))))
    checks.ignores_row_order(under_test, problem, order)


@given(solvers, problems(REGRESSION_LOSSES), st.floats(-1e3, 1e3))
def test_a_shift_of_y_moves_only_the_intercept(under_test, problem, shift):
    checks.follows_shift(under_test, problem, shift)


@given(solvers, problems(REGRESSION_LOSSES), st.floats(-12, 12))
def test_the_fit_scales_with_y(under_test, problem, exponent):
    checks.follows_scale(under_test, problem, 10**exponent)


@given(solvers, problems(), st.data())
def test_whole_weights_equal_repeated_rows(under_test, problem, data):
    counts = data.draw(one_a_row(problem, st.integers(0, 3)))
    counts[[problem.y.argmin(), problem.y.argmax()]] += 1  # Leaves something to fit.
    checks.weighs_as_repeats(under_test, problem, counts)


@given(solvers, problems(), st.data())
def test_no_dual_objective_exceeds_a_primal_objective(under_test, problem, data):
    checks.obeys_weak_duality(under_test, problem, data.draw(one_a_row(problem, st.floats(-1, 1))))
