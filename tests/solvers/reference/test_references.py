import cvxpy as cp
import numpy as np
import pytest
from qpsvr.solvers.reference import backends, cvxpy_dual
from qpsvr.solvers.reference.dual import dual
from qpsvr.solvers.reference.primal import primal
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Matern
from sklearn.preprocessing import scale

from qpsvr import (
    RBF,
    EpsilonInsensitive,
    Huber,
    Laplacian,
    Linear,
    Polynomial,
    Precomputed,
    Problem,
    Sigmoid,
    Status,
)
from qpsvr.solvers import CvxpyDual, CvxpyPrimal

CLARABEL = [CvxpyPrimal(), CvxpyDual()]
OSQP = [CvxpyPrimal(backend="osqp"), CvxpyDual(backend="osqp")]
on_clarabel = pytest.mark.parametrize("solver", CLARABEL, ids=lambda solver: solver.name)
on_both = pytest.mark.parametrize("solver", CLARABEL + OSQP, ids=lambda solver: solver.name)
# Two answers that are each certified to 1e-8.
AGREE = 2e-8

random = np.random.default_rng(0)
X, NEW = random.normal(size=(50, 2)), random.normal(size=(20, 2))
y = np.sinc(X[:, 0]) + 0.3 * X[:, 1] + 0.1 * random.normal(size=50)


@on_both
def test_two_points_give_the_line_found_by_hand(solver):
    # The flattest line within 0.5 of (0, 0) and (1, 2) is x + 0.5, and (9) then gives β = ∓1.
    solution = solver.solve(Problem([[0], [1]], [0, 2], Linear(), EpsilonInsensitive(0.5), C=10))
    assert solution.objective == pytest.approx(0.5, rel=AGREE)
    assert solution.intercept == pytest.approx(0.5, abs=1e-6)
    assert solution.alpha_upper == pytest.approx([0, 1], abs=1e-6)
    assert solution.alpha_lower == pytest.approx([1, 0], abs=1e-6)


@pytest.mark.parametrize("C", [1, 10])
@pytest.mark.parametrize(
    "kernel",
    [Linear(), Polynomial(3, 0.5, 1), Polynomial(6, 0.1), RBF(0.5), Laplacian(0.5), Matern()],
    ids=str,
)
def test_primal_and_dual_agree_and_meet_every_condition(kernel, C):
    primal, dual = (solver.solve(Problem(X, y, kernel, C=C)) for solver in CLARABEL)
    assert primal.objective == pytest.approx(dual.objective, rel=AGREE)
    for solution in primal, dual:
        # (9) is the root of a part of the gap, so it has half the digits.
        assert max(residual.relative for residual in solution.certificate.residuals.values()) < 1e-5
    assert primal.predict(NEW) - primal.intercept == pytest.approx(
        dual.predict(NEW) - dual.intercept, abs=1e-4
    )


def test_the_dual_of_many_centred_features_is_certified_at_the_first_attempt():
    assert CvxpyDual(max_iter=20).solve(Problem(X, y, Polynomial(4, 0.5, 1))).status is Status.OPTIMAL


def test_osqp_certifies_the_rbf_dual_on_diabetes():
    problem = Problem(*map(scale, load_diabetes(return_X_y=True)), RBF(0.1))
    assert CvxpyDual(backend="osqp").solve(problem).status is Status.OPTIMAL


@on_clarabel
def test_precomputed_and_sparse_input_state_the_same_problem(solver):
    kernel = RBF(0.5)
    plain = solver.solve(Problem(X, y, kernel))
    precomputed = solver.solve(Problem(kernel(X), y, Precomputed()))
    compressed = solver.solve(Problem(sparse.csr_array(X), y, kernel))
    assert precomputed.predict(kernel(NEW, X)) == pytest.approx(plain.predict(NEW), abs=1e-6)
    assert compressed.predict(NEW) == pytest.approx(plain.predict(NEW), abs=1e-6)


@on_clarabel
@pytest.mark.parametrize("size", [1e-12, 1e6, 1e12])
def test_the_units_and_origin_of_y_do_not_matter(solver, size):
    pairs = [
        (Problem(X, y, RBF()), Problem(X, (y + 100) * size, RBF(), EpsilonInsensitive(0.1 * size), C=size)),
        (Problem(X, y, RBF(), Huber(0.1)), Problem(X, (y + 100) * size, RBF(), Huber(0.1 * size))),
    ]
    for plain, scaled in pairs:
        assert solver.solve(scaled).objective / size**2 == pytest.approx(
            solver.solve(plain).objective, rel=AGREE
        )


@on_clarabel
@pytest.mark.parametrize("kernel", [Linear(), Polynomial(2, 0.5)], ids=str)
def test_columns_in_very_different_units_are_certified(solver, kernel):
    assert solver.solve(Problem(X * [1, 10] + [0, 2000], y, kernel)).status is Status.OPTIMAL


@on_both
@pytest.mark.parametrize("targets", [np.full(50, 7.25), 7.25 + y / 100], ids=["constant", "inside the tube"])
def test_an_optimum_of_zero_is_certified_in_silence(solver, targets, capfd):
    solution = solver.solve(Problem(X, targets, RBF()))
    assert solution.objective == 0
    assert np.abs(solution.predict(X) - targets).max() <= 0.1
    assert capfd.readouterr().out == ""


@on_clarabel
@pytest.mark.parametrize("kernel", [Linear(), lambda A, B: A @ B.T], ids=["features", "factor"])
def test_a_kernel_that_is_zero_fits_the_median(solver, kernel):
    solution = solver.solve(Problem(np.zeros((3, 1)), [0, 1, 5], kernel, EpsilonInsensitive(0)))
    assert solution.predict([[0]]) == pytest.approx([1], abs=1e-6)


@pytest.mark.parametrize("backend", ["clarabel", "osqp"])
@pytest.mark.parametrize("reference", [CvxpyPrimal, CvxpyDual])
def test_max_iter_is_reported_with_a_true_bound(reference, backend):
    problem = Problem(X, y, RBF(), C=100)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        early = reference(backend, max_iter=2).solve(problem)
    assert (early.status, early.iterations) == (Status.MAX_ITER, 2)
    assert early.certificate.dual_objective < CvxpyDual().solve(problem).objective < early.objective


@on_clarabel
def test_a_tolerance_beyond_float64_is_reported_as_missed(solver):
    with pytest.warns(ConvergenceWarning, match="Not certified"):
        solution = type(solver)(tol=1e-18).solve(Problem(X, y, RBF()))
    assert solution.status is not Status.OPTIMAL


@on_both
def test_too_many_rows_and_indefinite_kernels_are_refused(solver):
    with pytest.raises(ValueError, match=r"50,000 rows.*Hybrid"):
        solver.solve(Problem(np.arange(50_000.0)[:, None], np.zeros(50_000), RBF()))
    with pytest.raises(ValueError, match="indefinite"):
        solver.solve(Problem(X, y, Sigmoid()))


@pytest.mark.parametrize("option", [{"backend": "simplex"}, {"options": 1e-9}, {"tol": 0}, {"max_iter": 0}])
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        CvxpyDual(**option)


@pytest.mark.parametrize("backend", ["scs", "HIGHS"])
@pytest.mark.parametrize("reference", [CvxpyPrimal, CvxpyDual])
def test_any_installed_qp_solver_is_a_back_end(reference, backend):
    if backend.upper() not in cp.installed_solvers():
        pytest.skip("This CVXPY comes without it.")
    problem = Problem(X, y, RBF(2.0))
    assert reference(backend).solve(problem).objective == pytest.approx(
        CvxpyDual().solve(problem).objective, rel=AGREE
    )


def test_a_back_end_of_which_nothing_is_known_is_set_by_options(monkeypatch):
    monkeypatch.setattr(backends, "_KNOWN", ())
    problem, options = Problem(X, y, RBF(2.0)), {"eps_abs": 1e-11, "eps_rel": 1e-11}
    with pytest.warns(ConvergenceWarning, match="SCS dual could get no nearer"):
        CvxpyDual("scs", options={"eps_abs": 1e-2, "eps_rel": 1e-2}).solve(problem)
    assert CvxpyDual("scs", options=options).solve(problem).status is Status.OPTIMAL
    with pytest.raises(ValueError, match="own limit in options"):
        CvxpyDual("scs", max_iter=5)


def test_a_back_end_that_is_missing_or_takes_no_qp_is_named():
    missing = min(set(cp.settings.SOLVERS) - set(cp.installed_solvers()))
    with pytest.raises(ValueError, match=f"{missing} is not installed.*clarabel"):
        CvxpyDual(missing).solve(Problem(X, y, RBF()))
    with pytest.raises(ValueError, match="SCIPY cannot take"):
        CvxpyDual("scipy").solve(Problem(X, y, RBF()))


def test_the_statements_of_5_and_14_alone_have_opposite_optima():
    C, epsilon = np.full(len(y), 2.0), np.full(len(y), 0.1)
    low, high = (
        cp.Problem(cp.Minimize(program.total), list(program.constraints.values())).solve("CLARABEL")
        for program in (dual(X @ X.T, y, C, epsilon), primal(X, y, C, epsilon))
    )
    assert -low == pytest.approx(high, rel=1e-7)  # Clarabel's own default accuracy, twice.


def test_the_dual_is_given_the_kernel_matrix_itself(monkeypatch):
    given = []
    monkeypatch.setattr(cvxpy_dual, "dual", lambda K, *rest: given.append(K) or dual(K, *rest))
    CvxpyDual().solve(Problem(X[:, :1], y, RBF(0.01)))  # Its numerical rank is 5.
    K = np.exp(-0.01 * (X[:, :1] - X[:, 0]) ** 2)
    np.testing.assert_allclose(given[0] / given[0][0, 0], K, rtol=1e-15)


@pytest.mark.parametrize("backend", ["clarabel", "osqp", "scs"])
def test_a_mistyped_option_is_named_and_verbose_is_heeded(backend, capfd):
    problem = Problem(X, y, RBF(2.0))
    with pytest.raises(ValueError, match=r"does not take the options.*eps_abss"):
        CvxpyDual(backend, options={"eps_abss": 1e-9}).solve(problem)
    assert CvxpyDual(backend, options={"verbose": True}).solve(problem).status is Status.OPTIMAL
    assert backend in capfd.readouterr().out.lower()
