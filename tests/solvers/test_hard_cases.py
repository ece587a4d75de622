"""Small inputs with exact answers, on which other tools hang or are silently wrong."""

import warnings

import numpy as np
import pytest
from exact import gap_and_size
from hard import cases, problem_of, read
from sklearn.exceptions import ConvergenceWarning

from qpsvr import SVR, Status
from qpsvr.solvers import CvxpyDual, CvxpyPrimal, Hybrid


@cases("objective")
@pytest.mark.usefixtures("either_precision")
def test_the_default_fit_is_the_exact_optimum(case):
    X, table = read(case)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = SVR(**case["params"]).fit(X, table.y, sample_weight=table.get("weight"))
    # Where even the exact optimum shows a gap in float64, a fit may say that it cannot prove itself.
    assert model.certificate_.certified or case["gap_of_optimum_in_float64"] > 1e-9
    assert [warning.category for warning in caught] == [ConvergenceWarning] * (
        not model.certificate_.certified
    )
    assert model.objective_ == pytest.approx(case["objective"], rel=1e-8 + model.certificate_.rounding, abs=0)
    first, last = model.certificate_.intercept_interval
    error = np.abs(model.predict(X) - table.optimal_fit).max()
    assert error <= 1e-6 * np.ptp(table.optimal_fit) + (last - first) + 1e-15


@cases("error_matches")
def test_an_ill_posed_problem_is_refused_with_its_cause(case):
    X, table = read(case)
    with pytest.raises(ValueError, match=case["error_matches"]):
        SVR(**case["params"]).fit(X, table.y, sample_weight=table.get("weight"))


@cases("objective")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_exact_gap_is_within_what_the_certificate_admits(case):
    problem = problem_of(case)
    solution = Hybrid().solve(problem)
    admitted = abs(solution.certificate.relative_gap) + solution.certificate.rounding
    gap, size = gap_and_size(problem, solution)
    assert gap <= (admitted + 1e-15) * size


@cases("objective")
@pytest.mark.parametrize("reference", [CvxpyPrimal, CvxpyDual])
@pytest.mark.parametrize("backend", ["clarabel", "osqp"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_reference_is_right_or_says_that_it_is_not(case, reference, backend):
    solution = reference(backend=backend).solve(problem_of(case))
    if solution.status is Status.OPTIMAL:
        assert solution.objective == pytest.approx(case["objective"], rel=1e-8, abs=0)
    else:
        assert "Not certified" in solution.message
