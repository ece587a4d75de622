"""Each name means one solver, in Python and on the command line."""

import numpy as np
import pytest

from qpsvr import SVR, LibSVM, load, save
from qpsvr.cli.building import chosen_solver
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid, TextbookSMO, build_solver

NAMES = {
    "hybrid": Hybrid(),
    "smo": SMO(),
    "textbook": TextbookSMO(),
    "libsvm": LibSVM(),
    "primal": CvxpyPrimal(),
    "cvxpy-primal": CvxpyPrimal(),
    "primal-osqp": CvxpyPrimal("osqp"),
    "dual": CvxpyDual(),
    "cvxpy-dual": CvxpyDual(),
    "dual-osqp": CvxpyDual("osqp"),
    "dual-scs": CvxpyDual("scs"),
}


@pytest.mark.parametrize(("name", "solver"), NAMES.items(), ids=NAMES)
def test_a_name_fits_and_saves_the_same_solver_everywhere(name, solver, tmp_path):
    assert SVR(solver=name).build_solver() == chosen_solver(name) == solver
    X = np.random.default_rng(0).normal(size=(20, 2))
    save(SVR(solver=solver, tol=1e-2).fit(X, X[:, 0]), tmp_path / "model")
    assert load(tmp_path / "model").solver == solver


def test_a_name_from_python_or_a_model_file_loads_no_code():
    with pytest.raises(ValueError, match="There is no solver"):
        build_solver("qpsvr.solvers:SMO")
