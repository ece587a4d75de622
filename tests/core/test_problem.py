import pickle

import numpy as np
import pytest
from scipy import sparse

from qpsvr import (
    RBF,
    EpsilonInsensitive,
    HardTube,
    Hinge,
    Huber,
    LibSVM,
    NuTube,
    Pinball,
    Polynomial,
    Precomputed,
    Problem,
    certify,
    solution_path,
)
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid, narrowest_tube

X, y = np.arange(6.0).reshape(3, 2), np.array([1.0, 2, 4])
HOLED = np.where(X == 5, np.nan, X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": HOLED}, "X .*NaN in row 2, column 1"),
        ({"X": sparse.csr_array(HOLED)}, "X .*NaN in row 2, column 1"),
        ({"X": y}, "X must be 2-D"),
        ({"X": np.empty((0, 2)), "y": []}, "X has no rows"),
        ({"X": [["a"], ["b"], ["c"]]}, "X must hold real numbers"),
        ({"y": [1, np.inf, 2]}, "y .*infinity in row 1"),
        ({"y": [1, 2]}, "y must be 1-D with 3 values"),
        ({"C": 0}, "C must"),
        ({"C": np.inf}, "C must"),
        ({"C": 1e300, "sample_weight": [1, 1, 1e300]}, "C times sample_weight"),
        ({"sample_weight": [1, -1, 1]}, "sample_weight .*negative.*row 1"),
        ({"sample_weight": [0, 0, 0]}, "sample_weight is zero"),
        ({"sample_weight": [1, 1]}, "sample_weight"),
        ({"kernel": lambda A, B: np.ones(len(A))}, r"kernel\(A, B\) must return"),
        ({"kernel": "rbf"}, "kernel must"),
        ({"kernel": Precomputed()}, "square"),
        ({"kernel": Polynomial(400)}, "overflows"),
        ({"loss": 0.1}, "loss must"),
        ({"loss": Hinge()}, "row 1 is 2"),
        ({"loss": EpsilonInsensitive([0.1, 0.2])}, "epsilon .*3 rows"),
        ({"fit_intercept": "no"}, "fit_intercept"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        Problem(**{"X": X, "y": y, "kernel": RBF()} | change)


@pytest.mark.parametrize(
    ("loss", "value", "message"),
    [
        (EpsilonInsensitive, -0.1, "epsilon"),
        (HardTube, [0.1, -0.1], "epsilon.*row 1"),
        (Huber, 0, "delta"),
        (Pinball, 1, "tau"),
        (NuTube, 1.5, "nu"),
    ],
)
def test_a_bad_loss_parameter_is_named(loss, value, message):
    with pytest.raises(ValueError, match=message):
        loss(value)


def test_a_problem_cannot_be_changed_from_outside_or_by_replace():
    points = X.copy()
    problem = Problem(points, y, RBF(), sample_weight=[1, 2, 0])
    points[:] = 0
    assert problem.replace(C=3).dual.upper.tolist() == [3, 6, 0]
    assert problem.dual.upper.tolist() == [1, 2, 0]
    assert (problem.X == X).all()
    with pytest.raises(AttributeError):
        problem.C = 2
    with pytest.raises(ValueError, match="read-only"):
        problem.y[0] = 0


def test_losses_are_equal_when_their_kind_and_values_are():
    loss = EpsilonInsensitive([0.1, 0.2])
    assert len({loss, EpsilonInsensitive(np.array([0.1, 0.2])), pickle.loads(pickle.dumps(loss))}) == 1
    assert loss not in [EpsilonInsensitive([0.1, 0.3]), EpsilonInsensitive(0.1), HardTube([0.1, 0.2])]
    assert Huber(1, 0.1) == Huber(1.0, 0.1) != Huber(2, 0.1)


def test_a_problem_prints_on_one_line():
    problem = Problem(X, y, RBF(), C=2, sample_weight=[1, 2, 3], fit_intercept=False)
    assert repr(problem) == (
        "Problem(3 × 2, RBF(gamma=1.0), EpsilonInsensitive(epsilon=0.1), C=2, weighted, no intercept)"
    )


@pytest.mark.parametrize(
    "call",
    [
        *(solver().solve for solver in (SMO, Hybrid, CvxpyPrimal, CvxpyDual, LibSVM)),
        lambda X: next(Hybrid().solve_path([X])),
        lambda X: certify(X, y),
        lambda X: solution_path(X, C=[1]),
        narrowest_tube,
    ],
)
def test_data_in_place_of_a_problem_are_refused_by_name(call):
    with pytest.raises(ValueError, match="must be a Problem, not ndarray"):
        call(X)
