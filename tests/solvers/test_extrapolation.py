"""Once the free set has settled, the last rounds show a step that needs almost no entry of K."""

import cvxpy as cp
import numpy as np
import pytest
from qpsvr.solvers.newton.finish import NewtonFinish
from qpsvr.solvers.smo.extrapolation import Extrapolation
from sklearn.datasets import make_friedman1
from sklearn.preprocessing import scale

from qpsvr import RBF, EpsilonInsensitive, Formulation, Function, HardTube, NuTube, Problem, Status, certify
from qpsvr import SquaredEpsilonInsensitive as Squared
from qpsvr.solvers import SMO, Hybrid

X, y = map(scale, make_friedman1(2400, 12, noise=1, random_state=0))
KERNEL = RBF(0.15)

#: In each, most rows are free.
PROBLEMS = {
    "ordinary": lambda: Problem(X, y, KERNEL, EpsilonInsensitive(0.02), C=1.5),
    "no intercept": lambda: Problem(X, y, KERNEL, EpsilonInsensitive(0.02), C=1.5, fit_intercept=False),
    "ν spent": lambda: Problem(X, y, KERNEL, NuTube(0.15), C=1.5),
    "ν left over": lambda: Problem(X, y, KERNEL, NuTube(0.9), C=1.5),
    "hard tube": lambda: Problem(X, y, KERNEL, HardTube(0.02)),
    "squared": lambda: Problem(X, y, KERNEL, Squared(0.02), C=100),
    "y of 1e60": lambda: Problem(X, 1e60 * y, KERNEL, EpsilonInsensitive(2e58), C=1.5e60),
    "K of 1e50": lambda: Problem(X, y, 1e50 * KERNEL, EpsilonInsensitive(0.02), C=1.5e-50),
}


@pytest.fixture(autouse=True)
def too_many_free_variables_to_factor(monkeypatch):
    """Small blocks and no Newton rounds make these problems behave like ones ten times as large."""
    monkeypatch.setattr(NewtonFinish, "try_round", lambda *_: False)


def solved(problem):
    return Hybrid(cache_size=30).solve(problem)


@pytest.mark.parametrize("name", PROBLEMS)
def test_extrapolation_saves_steps(name, monkeypatch):
    problem = PROBLEMS[name]()
    found = solved(problem)
    assert certify(problem, found.beta, found.intercept).certified
    monkeypatch.setattr(Extrapolation, "try_step", lambda *_: None)
    assert found.iterations < 0.8 * solved(problem).iterations


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_step_is_feasible_and_better_and_keeps_the_gradient_true(name, monkeypatch):
    problem, try_step, taken = PROBLEMS[name](), Extrapolation.try_step, []

    def checked(self, kkt):
        sub, steps = self._sub, self._monitor.steps
        beta, g, slack = sub.beta.copy(), sub.g.copy(), sub.slack
        try_step(self, kkt)
        if self._monitor.steps == steps:
            return
        taken.append(change := sub.beta - beta)
        growth, rounding = np.abs(sub.beta) - np.abs(beta), 1e-14 * np.abs(beta).sum()
        assert ((sub.dual.lower <= sub.beta) & (sub.beta <= sub.dual.upper)).all()
        assert not sub.balanced or abs(change.sum()) <= rounding
        assert growth.sum() <= slack + rounding
        response = sub.cache.K.times(sub.cache.rows, change, sub.cache.rows)
        response += sub.Q @ (change @ sub.Q) + sub.dual.diagonal * change
        assert change @ (g + kkt.b + response / 2) + growth @ (sub.dual.epsilon + kkt.tube) < 0
        # The solver allows for drift in float32. In float64 each move brings its own rounding.
        assert np.abs(sub.g - g - response).max() <= max(sub.drift, 10 * sub.noise(kkt))

    monkeypatch.setattr(Extrapolation, "try_step", checked)
    assert solved(problem).status is Status.OPTIMAL
    assert len(taken) > 10


def test_smo_does_not_extrapolate_a_problem(monkeypatch):
    monkeypatch.setattr(Extrapolation, "try_step", lambda *_: pytest.fail("It extrapolated."))
    assert SMO().solve(PROBLEMS["ordinary"]()).status is Status.OPTIMAL


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_smo_does_not_zigzag_along_dependent_constraints(monkeypatch):
    f, line = Function(RBF(0.5)), np.linspace(-2, 2, 40)[:, None]
    r = np.sin(2 * line[:, 0]) + 0.2 * np.cos(np.arange(40) ** 2) - f(line) - cp.Variable()
    model = Formulation(f.squared_norm + cp.norm1(RBF(8.0)(line, line) @ r) + cp.sum_squares(r))
    found = SMO().solve(model)
    assert found.status is Status.OPTIMAL
    monkeypatch.setattr(Extrapolation, "try_step", lambda *_: None)
    assert SMO(max_iter=3 * found.iterations).solve(model).status is Status.MAX_ITER
