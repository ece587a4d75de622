"""The verdict on given points of a standard form, with no solver and no translation."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from qpsvr._numerics.compensated import exact_excess
from qpsvr.core.certificate.verdict import Verdict
from qpsvr.core.certificate.witnesses import Contradiction, Ray
from qpsvr.core.form.standard import Point, StandardForm
from qpsvr.core.row_losses import RowLosses

TOL = 1e-8


def at_least(B, y, c):
    """min cᵀu with Bu ≥ y."""
    B, y, c = (np.array(each, dtype=float) for each in (B, y, c))
    return StandardForm((), y, RowLosses.filled(len(y), 0.0, np.inf), sparse.csr_array(B), c)


def point(u, beta):
    return Point(np.array(beta, dtype=float), np.array(u, dtype=float))


def is_certified(form, answer):
    return Verdict.of(form, answer, TOL).certified


#: Its optimum is 7 at u = (1, 2), with β = (1, 1, 0).
LP = at_least([[1, 1], [2, 1], [0, 1]], [3, 4, -5], [3, 2])
#: Each with whether it is to be certified.
ANSWERS = [
    (point([1, 2], [1, 1, 0]), True),
    (point([1, 2 + 1e-9], [1 + 1e-9, 1, 1e-12]), True),
    (point([1, 2 + 1e-7], [1, 1, 0]), False),
    (point([1, 2 - 1e-12], [1, 1, 0]), False),
    (point([1, 2], [0, 1.5, 0.5]), False),
]


@pytest.mark.parametrize(("answer", "expected"), ANSWERS)
@pytest.mark.parametrize("seed", range(5))
def test_the_units_of_rows_variables_and_the_objective_change_no_verdict(answer, expected, seed):
    rows, columns, unit = (2.0 ** np.random.default_rng([seed, k]).integers(-60, 61, k) for k in (3, 2, 1))
    form = at_least(rows[:, None] * LP.B.toarray() * columns, rows * LP.y, unit * columns * LP.c)
    assert is_certified(form, point(answer.u / columns, unit * answer.beta / rows)) is expected


@pytest.mark.parametrize(("answer", "expected"), ANSWERS)
@pytest.mark.parametrize("limit", [1e3, 1e15, 1e100])
def test_an_idle_limit_changes_no_verdict(answer, expected, limit):
    form = LP.with_rows(
        np.array([-limit]), RowLosses.filled(1, 0.0, np.inf), sparse.csr_array([[-1.0, -1.0]])
    )
    assert is_certified(form, point(answer.u, [*answer.beta, 0])) is expected


@pytest.mark.parametrize(("error", "expected"), [(1e-9, True), (1e-5, False)])
@pytest.mark.parametrize("far", [1e3, 1e9, 1e30])
def test_moving_a_far_target_further_out_changes_no_verdict(error, expected, far):
    """The median of five numbers."""
    y, B = np.array([1.0, 2, 3, 4, far]), sparse.csr_array(np.ones((5, 1)))
    form = StandardForm((), y, RowLosses.filled(5, -1.0, 1.0), B, np.zeros(1))
    assert is_certified(form, point([3 + error], [-1, -1, 0, 1, 1])) is expected


@pytest.mark.parametrize("size", [1e12, 1e20, 1e184])
def test_variables_that_have_run_away_hide_no_violation(size):
    """x − y ≥ s, y − x ≥ 0 and s ≥ 1e-5 cannot all hold."""
    form = at_least([[1, -1, -1], [-1, 1, 0], [0, 0, 1]], [0, 0, 1e-5], [0, 0, 0])
    assert not is_certified(form, point([size, size, 1e-5], [0, 0, 0]))


@pytest.mark.parametrize("size", [1e17, 1e38])
def test_multipliers_that_have_run_away_hide_no_cost(size):
    """min −x with x ≤ y and y = z has no minimum."""
    form = at_least([[-1, 1, 0], [0, -1, 1], [0, 1, -1]], [0, 0, 0], [-1, 0, 0])
    assert Verdict.of(form, point([0, 0, 0], [1, size, size]), TOL).gap == np.inf


def test_a_gap_is_relative_to_the_objective_however_small_that_is():
    for unit in 1.0, 1e-200:
        form = replace(LP, c=unit * LP.c)
        verdict = Verdict.of(form, point([1, 2.1], [unit, unit, 0]), TOL)
        assert verdict.relative(verdict.gap) == pytest.approx(0.2 / 7.2)


def test_a_constant_that_cancels_the_objective_makes_the_test_stricter():
    answer = point([1, 2 + 1e-9], [1, 1, 0])
    assert [is_certified(replace(LP, constant=each), answer) for each in (1e9, 0, -6.999)] == [
        True,
        True,
        False,
    ]


def test_rows_that_are_nearly_parallel_are_no_contradiction():
    for slope, is_one in (2.0, True), (2 + 1e-12, False):
        form = at_least([[1, 2], [-1, -slope]], [1, 0], [0, 0])
        assert (Contradiction.near(form, np.ones(2)) is not None) is is_one


def test_a_ray_needs_a_feasible_point_and_a_direction_that_no_row_stops():
    form, direction = at_least([[1, -1], [0, 1]], [1, 0], [-1, 0]), np.ones(2)
    assert Ray.checked(form, point([1, 0], [0, 0]), direction, TOL).slope == -1
    assert Ray.checked(form, point([0, 0], [0, 0]), direction, TOL) is None
    assert Ray.checked(form, point([1, 0], [0, 0]), np.array([1, 1 + 1e-12]), TOL) is None


def test_the_excess_has_twice_the_precision():
    random = np.random.default_rng(0)
    B, beta, low = random.normal(size=(50, 3)), random.normal(size=50), 1e-17 * random.normal(size=50)
    c = beta @ B
    exact = [
        sum(Fraction(b) * (Fraction(x) + Fraction(e)) for b, x, e in zip(column, beta, low, strict=True))
        - Fraction(total)
        for column, total in zip(B.T, c, strict=True)
    ]
    assert exact_excess(sparse.csr_array(B), beta, low, c) == pytest.approx(
        list(map(float, exact)), rel=0, abs=1e-29
    )
