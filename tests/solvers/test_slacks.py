"""A far target adds nothing to the scale, also where presolve leaves its loss in a slack variable."""

import cvxpy as cp
import numpy as np
import pytest

from qpsvr import RBF, Formulation, Function, Status
from qpsvr.solvers import SMO, Hybrid

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
random = np.random.default_rng(0)
X = random.uniform(-2, 2, (40, 2))
y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * random.normal(size=40)


def three_pieces(r):
    return cp.maximum(cp.abs(r) - 0.1, 2 * cp.abs(r) - 1, 0)


def free_width(r):
    width = cp.Variable()
    return 16 * width + cp.sum(cp.pos(cp.abs(r) - width))


LOSSES = {
    "free width": free_width,
    "three pieces": lambda r: cp.sum(three_pieces(r)),
    "loss of a slack": lambda r: cp.sum(cp.huber(three_pieces(r), 0.3)),
    "pairs": lambda r: cp.sum(cp.maximum(cp.abs(r[:20]), cp.abs(r[20:]))),
    "largest": lambda r: cp.sum_largest(cp.abs(r), 20),
}


def stated(loss, far, count, has_function=True):
    f, w = Function(RBF(1)), cp.Variable(2)
    values, norm = (f(X), f.squared_norm) if has_function else (X @ w, cp.sum_squares(w))
    r = y + far * (np.arange(40) < count) - values - cp.Variable()
    return Formulation(norm / 2 + 10 * LOSSES[loss](r))


@pytest.mark.parametrize("has_function", [True, False])
@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("loss", LOSSES)
def test_moving_far_targets_further_out_does_not_change_the_scale(loss, count, has_function):
    near, far = (Hybrid().solve(stated(loss, size, count, has_function)) for size in (1e4, 1e5))
    assert near.status is far.status is Status.OPTIMAL
    assert far.certificate.scale == pytest.approx(near.certificate.scale, rel=0.01)


@pytest.mark.parametrize("count", [1, 6])
def test_a_rough_answer_beside_far_targets_is_not_optimal(count):
    assert SMO(max_iter=100).solve(stated("free width", 1e11, count)).status is Status.MAX_ITER
