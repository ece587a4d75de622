import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qpsvr import (
    RBF,
    EpsilonInsensitive,
    HardTube,
    Hinge,
    Huber,
    Linear,
    NuTube,
    Pinball,
    Problem,
    Region,
    SquaredEpsilonInsensitive,
    certify,
)
from qpsvr.solvers import CvxpyDual

# Solved by hand: f(x) = x + 0.5 leaves residuals −0.5, 0.5, 0, 3 and −3 against ε = 0.5.
X, y = np.array([[0], [1], [0.5], [0.5], [0.5]]), np.array([0, 2, 1, 4, -2.0])
PROBLEM = Problem(X, y, Linear(), EpsilonInsensitive(0.5), C=2)
BETA = np.array([-1, 1, 0, 2, -2.0])


def test_the_optimum_found_by_hand_is_certified():
    certificate = certify(PROBLEM, BETA, 0.5)
    assert certificate.certified
    assert certificate.primal_objective == certificate.dual_objective == 10.5
    assert [residual.value for residual in certificate.residuals.values()] == [0] * 7
    assert list(certificate.regions) == [Region.ON, Region.ON, Region.INSIDE, Region.OUTSIDE, Region.OUTSIDE]
    assert certificate.intercept_interval == (0.5, 0.5)


@pytest.mark.parametrize(
    ("condition", "change", "value", "row"),
    [
        ("stationarity", {"w": [1.25]}, 0.25, None),
        ("balance", {"beta": [-0.5, 1, 0, 2, -2]}, 0.5, None),
        ("bounds", {"beta": [-1, 1, 0, 2.5, -2.25]}, 0.5, 3),
        ("bounds", {"alpha_upper": [0, 1, 0, 1, 0]}, 1, 3),
        ("feasibility", {"xi_upper": [0, 0, 0, 2, 0]}, 0.5, 3),
        ("feasibility", {"xi_lower": [0, 0, -0.25, 0, 2.5]}, 0.25, 2),
        ("lower_complementarity", {"intercept": 0.25}, 0.25, 0),
        ("upper_complementarity", {"intercept": 0.75}, 0.25, 1),
        ("slack_complementarity", {"beta": [-1, 1, 0, 1, -1]}, 2.5, 3),
    ],
)
def test_each_residual_measures_the_condition_that_is_broken(condition, change, value, row):
    residual = certify(PROBLEM, **{"beta": BETA, "intercept": 0.5} | change).residuals[condition]
    assert (residual.value, residual.row) == (pytest.approx(value), row)


def test_beta_of_zero_passes_15_and_16_but_is_not_certified():
    certificate = certify(PROBLEM, np.zeros(5))
    assert certificate.lower_complementarity.value == certificate.upper_complementarity.value == 0
    assert not certificate.certified


def test_without_a_free_support_vector_b_is_an_interval():
    # β = ∓0.5 gives w = 0.5, and any b that leaves both points outside the tube costs the same.
    problem = Problem([[0], [1]], [0, 2], Linear(), EpsilonInsensitive(0.25), C=0.5)
    assert certify(problem, [-0.5, 0.5]).intercept_interval == (0.25, 1.25)
    assert [certify(problem, [-0.5, 0.5], b).certified for b in (0.2, 0.25, 1.25, 1.3)] == [0, 1, 1, 0]


def test_a_hard_tube_is_not_certified_while_a_point_is_outside():
    certificate = certify(PROBLEM.replace(loss=HardTube(0.5)), [-1, 1, 0, 0, 0], 0.5)
    assert certificate.relative_gap == 0
    assert not certificate.certified
    assert "violated by 2.5" in certificate.verdict


@pytest.mark.parametrize("size", [1e-12, 1, 1e12])
@pytest.mark.parametrize(("error", "certified"), [(0, True), (1e-10, True), (1e-6, False)])
def test_rescaling_changes_no_verdict(size, error, certified):
    loss, beta, b = EpsilonInsensitive(0.5 * size), BETA * size, (0.5 + error) * size
    assert certify(Problem(X, y * size, Linear(), loss, C=2 * size), beta, b).certified is certified
    wider = Problem(X * size, y, Linear(), PROBLEM.loss, C=2 / size**2)
    assert certify(wider, BETA / size**2, 0.5 + error).certified is certified


def test_a_gap_that_rounding_could_hide_is_not_certified():
    # The same optimum, but each Σβk(x, ·) is now a small difference of terms near 1e16.
    certificate = certify(Problem(X + 1e8, y, Linear(), PROBLEM.loss, C=2), BETA, 0.5 - 1e8)
    assert certificate.rounding > certificate.tol
    assert not certificate.certified


@pytest.mark.parametrize(
    "loss",
    [
        EpsilonInsensitive(np.linspace(0, 0.3, 8)),
        SquaredEpsilonInsensitive(),
        Huber(0.3, 0.1),
        Pinball(0.8),
        NuTube(0.4),
        Hinge(),
    ],
    ids=lambda loss: type(loss).__name__,
)
@given(seed=st.integers(0, 2**32), fit_intercept=st.booleans())
def test_the_two_objectives_enclose_the_optimum_for_any_answer(loss, seed, fit_intercept):
    random = np.random.default_rng(seed)
    targets = np.tile([1, -1], 4) if loss == Hinge() else random.normal(size=8)
    weights = np.append(random.uniform(0.1, 3, 7), 0)
    problem = Problem(
        random.normal(size=(8, 2)), targets, RBF(), loss, sample_weight=weights, fit_intercept=fit_intercept
    )
    best = CvxpyDual().solve(problem)
    for noise in 1e-4, 1e-2, 1:
        beta = best.beta + noise * random.normal(size=8)
        chosen, given_b = certify(problem, beta), certify(problem, beta, best.intercept)
        assert given_b.dual_objective <= best.objective * (1 + 1e-12)
        assert (
            best.objective * (1 - 1e-8) <= chosen.primal_objective <= given_b.primal_objective * (1 + 1e-12)
        )


def test_bad_answers_are_refused():
    with pytest.raises(ValueError, match="beta"):
        certify(PROBLEM, [np.nan, 0, 0, 0, 0])
    with pytest.raises(ValueError, match="no intercept"):
        certify(Problem(X, y, Linear(), fit_intercept=False), BETA, 0.5)
    with pytest.raises(ValueError, match="problem's kernel"):
        certify(PROBLEM, BETA, w=CvxpyDual().solve(Problem(X, y, RBF())).model)


def test_a_certificate_prints_its_verdict_and_every_equation():
    certificate = certify(PROBLEM, BETA, 0.5)
    for text in repr(certificate), certificate._repr_html_():
        for part in "Certified", "(5)", "(9)", "(10)", "(13)", "(15)", "(16)", "1 inside the tube, 2 on it":
            assert part in text
    assert "Not certified" in repr(certify(PROBLEM, BETA, 0.6))
