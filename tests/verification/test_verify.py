"""The verification suite passes the project's solvers, and rejects planted faults."""

import json
import subprocess
import sys
from dataclasses import FrozenInstanceError, replace
from types import SimpleNamespace

import numpy as np
import pytest

from qpsvr import EpsilonInsensitive, Huber, LibSVM, Precomputed, Problem, Solution, Status, verify
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid
from qpsvr.verification import ALL_LOSSES


def report_on(solve, **options):
    return verify(SimpleNamespace(solve=solve, name="Faulty"), **options)


def restated(problem, **changes):
    parts = "X", "y", "kernel", "loss", "C", "sample_weight", "fit_intercept", "constraints"
    return Problem(**{part: getattr(problem, part) for part in parts} | changes)


@pytest.mark.parametrize(
    ("solver", "losses"),
    # The references are slower, and meet the other losses in the property tests.
    [
        (SMO(), ALL_LOSSES),
        (Hybrid(), ALL_LOSSES),
        (CvxpyPrimal(), ALL_LOSSES[:2]),
        (CvxpyDual(), ALL_LOSSES[:2]),
    ],
    ids=["SMO", "Hybrid", "primal", "dual"],
)
def test_the_projects_solvers_pass(solver, losses):
    report = verify(solver, losses=losses)
    assert report.passed, report
    assert {result.check for result in report.refusals} <= {"EpsilonInsensitive: a shape constraint"}


def test_a_flipped_sign_is_named():
    report = report_on(lambda problem: Solution.from_dual(problem, -Hybrid().solve(problem).beta))
    assert not report
    assert report.failures[0].equation == "(17)"
    assert "a sign is flipped" in report.failures[0].message


def test_a_wrong_intercept_is_named():
    def solve(problem):
        right = Hybrid().solve(problem)
        return Solution.from_dual(problem, right.beta, right.intercept + 1e-4)

    failure = report_on(solve).failures[0]
    assert failure.equation in ("(15)", "(16)", "(11–12)")
    assert "β is right, but the intercept is 0.0001" in failure.message


def test_an_early_stop_fails_but_is_honest():
    groups = {failure.group for failure in verify(SMO(tol=1e-3)).failures}
    assert "references" in groups
    assert "honesty" not in groups


def test_a_false_optimal_status_is_dishonest():
    report = report_on(lambda problem: replace(SMO(max_iter=3).solve(problem), status=Status.OPTIMAL))
    lies = [failure for failure in report.failures if failure.group == "honesty"]
    assert lies
    assert all("status is optimal, but the answer is not" in lie.message for lie in lies)


def test_a_float32_kernel_is_rejected():
    def solver_in(precision):
        def solve(problem):
            K = problem.kernel(problem.X).astype(precision)
            # Rounding can leave K slightly indefinite, which as much again on the diagonal mends.
            K = K + np.linalg.norm(K - problem.kernel(problem.X), 2) * np.eye(len(K))
            rounded = restated(problem, X=K, kernel=Precomputed())
            return Solution.from_dual(problem, Hybrid(tol=1e-10).solve(rounded).beta)

        return solve

    assert report_on(solver_in(np.float64)).passed
    failures = report_on(solver_in(np.float32)).failures
    assert "references" in {failure.group for failure in failures}
    assert all(failure.equation for failure in failures)


def test_a_model_that_is_wrong_only_at_new_points_is_rejected():
    def solve(problem):
        right = Hybrid().solve(problem)
        variables = {name: getattr(right, name) for name in ("beta", "intercept", "multipliers")}
        return SimpleNamespace(**variables, predict=right.model.variation)

    assert {(failure.group, failure.equation) for failure in report_on(solve).failures} == {
        ("new points", "(9)")
    }


def test_ignoring_an_optional_feature_fails():
    report = report_on(lambda problem: Hybrid().solve(restated(problem, sample_weight=None, constraints=())))
    assert {failure.check for failure in report.failures} == {"weights", "weights of 0", "a shape constraint"}


def test_refusing_an_optional_feature_passes_and_is_shown():
    report = verify(LibSVM(stopping_tol=1e-9), tol=1e-3)
    assert report.passed, report
    assert {result.check for result in report.refusals} == {
        "no intercept",
        "one ε per row",
        "a shape constraint",
    }
    assert "REFUSED: no intercept. LIBSVM always fits an intercept" in repr(report)


def test_refusing_a_loss_that_was_asked_for_fails():
    assert "must solve" in verify(LibSVM(), losses=[Huber()]).failures[0].message


def test_a_crash_is_reported_in_every_form():
    seen = []
    report = report_on(lambda problem: 1 / 0, callback=seen.append)
    assert tuple(seen) == report.results
    assert "ZeroDivisionError" in repr(report)
    assert json.loads(json.dumps(report.to_dict()))["passed"] is False
    assert (report.to_frame()["outcome"] == "failed").sum() == len(report.failures)
    with pytest.raises(FrozenInstanceError):
        report.results = ()


@pytest.mark.parametrize(
    "options",
    [{"tol": 0}, {"losses": []}, {"losses": ["huber"]}, {"losses": [EpsilonInsensitive([0.1, 0.2])]}],
)
def test_verify_names_a_wrong_argument(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        verify(SMO(), **options)


def test_the_suite_imports_no_test_framework():
    code = "import sys, qpsvr.verification; assert not {'pytest', 'hypothesis'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
