import pickle
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.multiclass import OneVsOneClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import qpsvr
from qpsvr import RBF, SVC, SVR, Huber, NuSVR, Problem, QuantileSVR, Status
from qpsvr.solvers import SMO, Hybrid

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(80, 4)), rng.normal(size=(30, 4))
Y = np.sin(X[:, 0]) + X[:, 1] / 2 + 0.3 * rng.normal(size=80)
LABELS = np.where(Y > 0.2, "high", "low")
WEIGHTS = rng.uniform(0.5, 2, size=80)
COUNTS = rng.integers(0, 4, size=80)

#: LIBSVM's kernel is float32, which leaves about this much in f and β however tight its tolerance.
LIBSVM_ERROR = 1e-4
#: A gap of 1e-12 on an objective near 20 bounds the error of w by the root of twice their product.
TIGHT, TIGHT_ERROR = 1e-12, 1e-5


def target(estimator):
    return LABELS if isinstance(estimator, SVC | svm.SVC) else Y


def f(estimator, points=NEW):
    return getattr(estimator, "decision_function", estimator.predict)(points)


@parametrize_with_checks([SVR(), NuSVR(), QuantileSVR(), SVC()])
def test_scikit_learns_checks_pass(estimator, check):
    is_1_6 = sklearn.__version__.startswith("1.6.")
    if is_1_6 and isinstance(estimator, SVC) and "sample_weight_equivalence" in repr(check):
        pytest.skip("In scikit-learn 1.6 this check gives its two fits different labels for two classes.")
    check(estimator)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [("SVR", {"epsilon": 0.2}), ("NuSVR", {"nu": 0.3}), ("SVC", {"class_weight": {"low": 2.0}})],
)
def test_predictions_and_attributes_match_scikit_learns(name, arguments, kernel, weights):
    arguments = {"C": 0.7, "kernel": kernel, "gamma": 0.3, "coef0": 1.0, "degree": 2, **arguments}
    theirs = getattr(svm, name)(tol=1e-10, **arguments)
    theirs.fit(X, target(theirs), weights)
    ours = getattr(qpsvr, name)(tol=TIGHT, **arguments).fit(X, target(theirs), weights)
    assert_allclose(f(ours), f(theirs), atol=LIBSVM_ERROR)
    for attribute in "support_", "support_vectors_", "n_support_", "shape_fit_", "fit_status_":
        assert_array_equal(getattr(ours, attribute), getattr(theirs, attribute))
    for attribute in ["dual_coef_", "intercept_"] + ["coef_"] * (kernel == "linear"):
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=LIBSVM_ERROR, strict=True)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    assert hasattr(ours, "coef_") == (kernel == "linear")
    assert ours.status_ is Status.OPTIMAL
    assert ours.objective_ == ours.certificate_.primal_objective


@pytest.mark.parametrize("name", ["SVR", "NuSVR", "SVC"])
def test_scikit_learns_arguments_are_accepted_with_its_defaults(name):
    theirs = getattr(svm, name)()
    ours = getattr(qpsvr, name)(**theirs.get_params()).fit(X, target(theirs))
    assert ours.kernel_.gamma == pytest.approx(theirs.fit(X, target(theirs))._gamma)


def test_the_classifier_keeps_string_labels_and_balances_as_scikit_learn_does():
    ours = SVC(class_weight="balanced").fit(X, LABELS)
    theirs = svm.SVC(class_weight="balanced", tol=1e-10).fit(X, LABELS)
    assert_allclose(ours.class_weight_, theirs.class_weight_)
    assert_array_equal(ours.predict(NEW), theirs.predict(NEW))


def test_many_classes_point_to_one_against_one_which_then_works():
    points, labels = load_iris(return_X_y=True)
    with pytest.raises(ValueError, match="OneVsOneClassifier"):
        SVC().fit(points, labels)
    assert OneVsOneClassifier(SVC()).fit(points, labels).score(points, labels) > 0.95


@pytest.mark.parametrize("estimator", [SVR(), NuSVR(), QuantileSVR(), SVC(class_weight="balanced")], ids=repr)
def test_weights_equal_repeated_rows(estimator):
    y, estimator = target(estimator), clone(estimator).set_params(tol=TIGHT)
    repeated = clone(estimator).fit(X.repeat(COUNTS, axis=0), y.repeat(COUNTS))
    weighted = estimator.fit(X, y, COUNTS)
    assert_allclose(f(weighted), f(repeated), atol=TIGHT_ERROR)
    assert_array_equal(X[weighted.support_], weighted.support_vectors_)
    assert COUNTS[weighted.support_].all()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize("points", [X[:20] + 1e9, X[:20] * (X[:20] > 0)], ids=["offset", "zeros"])
def test_gamma_scale_is_accurate_on_offset_and_sparse_data(points, container):
    entries = [Fraction(value) for value in points.repeat(COUNTS[:20], axis=0).ravel()]
    mean = sum(entries) / len(entries)
    exact = len(entries) / (4 * sum((value - mean) ** 2 for value in entries))
    problem = SVR().build_problem(container(points), Y[:20], COUNTS[:20])
    assert problem.kernel.gamma == pytest.approx(float(exact), rel=1e-12)


@pytest.mark.parametrize("size", [1e-200, 1e-160, 1e200])
def test_gamma_scale_beyond_float64_is_refused(size):
    with pytest.raises(ValueError, match="Standardise X"):
        SVR().fit(X * size, Y)


def test_gamma_scale_is_one_on_constant_data():
    assert SVR().build_problem(np.full((7, 3), 0.1), Y[:7]).kernel.gamma == 1


@pytest.mark.parametrize(
    ("kernel", "convert"),
    [
        ("rbf", sparse.csr_matrix),
        ("rbf", sparse.csc_array),
        ("rbf", lambda points: pd.DataFrame(points, columns=list("abcd"))),
        ("rbf", np.ndarray.tolist),
        ("rbf", np.asfortranarray),
        (RBF(gamma=0.3), np.asarray),
        (lambda A, B: rbf_kernel(A, B, gamma=0.3), np.asarray),
        ("precomputed", lambda points: rbf_kernel(points, X, gamma=0.3)),
    ],
)
def test_every_form_of_the_same_input_gives_the_same_model(kernel, convert):
    plain = SVR(gamma=0.3, tol=TIGHT).fit(X, Y)
    model = SVR(kernel=kernel, gamma=0.3 if kernel == "rbf" else "scale", tol=TIGHT).fit(convert(X), Y)
    assert_allclose(model.predict(convert(NEW)), plain.predict(NEW), atol=TIGHT_ERROR)


def test_float32_is_solved_in_float64():
    single = X.astype(np.float32)
    assert_array_equal(SVR().fit(single, Y).predict(NEW), SVR().fit(single.astype(float), Y).predict(NEW))


def test_sparse_input_stays_sparse():
    wide = sparse.hstack([X, sparse.csr_array((80, 10**6))], format="csr")
    model = SVR(gamma=0.3).fit(wide, Y)
    assert sparse.issparse(model.support_vectors_)
    assert model.status_ is Status.OPTIMAL


def test_searches_and_pipelines_split_a_precomputed_kernel_and_clone_a_callable_one():
    scores = cross_val_score(SVR(kernel="precomputed", tol=TIGHT), rbf_kernel(X, gamma=0.3), Y)
    assert_allclose(scores, cross_val_score(SVR(gamma=0.3, tol=TIGHT), X, Y), atol=TIGHT_ERROR)
    search = GridSearchCV(make_pipeline(StandardScaler(), SVR(kernel=Matern(3.0))), {"svr__C": [1e-3, 3]})
    assert search.fit(X, Y).best_params_ == {"svr__C": 3}


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_pickle_predicts_the_same_and_holds_no_training_set(kernel):
    points = np.random.default_rng(1).normal(size=(1000, 5))
    model = SVR(kernel=kernel, epsilon=2.0).fit(points, points[:, 0])
    stored = pickle.dumps(model)
    assert len(stored) < points.nbytes / 3
    assert_array_equal(pickle.loads(stored).predict(points), model.predict(points))


@pytest.mark.parametrize("estimator", [SVR(kernel="linear"), NuSVR(), SVC()], ids=repr)
def test_restore_rebuilds_a_fit_from_its_parts(estimator):
    fitted = clone(estimator).fit(X, target(estimator))
    parts = {name: getattr(fitted, f"{name}_") for name in ["expansion", "support", "certificate", "status"]}
    rebuilt = clone(estimator).restore(fitted.model_, **parts)
    assert_array_equal(f(rebuilt), f(fitted))
    assert_array_equal(rebuilt.support_, fitted.support_)
    assert_array_equal(rebuilt.dual_coef_, fitted.dual_coef_)
    assert rebuilt.objective_ == fitted.objective_


@pytest.mark.parametrize(
    ("arguments", "loss"),
    [
        ({"loss": "huber", "delta": 0.3, "epsilon": 0.05}, Huber(0.3, 0.05)),
        ({"loss": Huber(0.3, 0.05)}, Huber(0.3, 0.05)),
        ({"loss": "squared_epsilon_insensitive"}, qpsvr.SquaredEpsilonInsensitive(0.1)),
        ({"loss": "hard_tube", "epsilon": 0.6}, qpsvr.HardTube(0.6)),
        ({"epsilon": WEIGHTS / 10}, qpsvr.EpsilonInsensitive(WEIGHTS / 10)),
    ],
)
def test_each_loss_states_its_problem(arguments, loss):
    expected = Hybrid().solve(Problem(X, Y, RBF(0.3), loss, 2.0))
    assert SVR(C=2.0, gamma=0.3, **arguments).fit(X, Y).objective_ == expected.objective


@pytest.mark.parametrize("quantile", [0.1, 0.75])
def test_a_quantile_fit_has_that_share_of_the_rows_below_it(quantile):
    residuals = Y - QuantileSVR(quantile=quantile).fit(X, Y).predict(X)
    assert np.mean(residuals < -1e-6) <= quantile <= np.mean(residuals < 1e-6)


def test_nu_svr_equals_svr_at_the_epsilon_that_it_found():
    found = NuSVR(nu=0.4, tol=TIGHT).fit(X, Y)
    assert_allclose(f(SVR(epsilon=found.epsilon_, tol=TIGHT).fit(X, Y)), f(found), atol=TIGHT_ERROR)


def test_without_an_intercept_a_linear_fit_passes_through_the_origin():
    model = SVR(kernel="linear", fit_intercept=False).fit(X, Y + 5)
    assert model.intercept_ == [0]
    assert_allclose(model.predict(NEW), NEW @ model.coef_[0], atol=1e-12)


def test_an_infeasible_hard_tube_raises_with_the_narrowest_epsilon():
    with pytest.raises(ValueError, match=r"infeasible.*epsilon=0\.5"):
        SVR(kernel="linear", loss="hard_tube").fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 0.0])


@pytest.mark.parametrize("solver", ["smo", "cvxpy-primal", "cvxpy-dual", SMO(selection="first-order")])
def test_every_solver_gives_the_same_model(solver):
    model, plain = SVR(solver=solver).fit(X, Y), SVR().fit(X, Y)
    assert model.objective_ == pytest.approx(plain.objective_, rel=2e-8)  # Each is within 1e-8.
    assert_allclose(model.predict(NEW), plain.predict(NEW), atol=2e-3)  # The root of the gap bounds it.


def test_a_solver_object_keeps_its_settings_unless_the_estimator_changes_them():
    assert SVR(solver=SMO(tol=1e-3)).fit(X, Y).certificate_.tol == 1e-3
    assert SVR(solver=SMO(tol=1e-3), tol=1e-5).fit(X, Y).certificate_.tol == 1e-5


def test_a_warm_start_takes_fewer_steps_to_the_same_optimum():
    cold = SVR(solver="smo", C=1.01).fit(X, Y)
    warm = SVR(solver="smo", warm_start=True).fit(X, Y).set_params(C=1.01).fit(X, Y)
    assert warm.n_iter_ < cold.n_iter_
    assert warm.objective_ == pytest.approx(cold.objective_, rel=2e-8)
    assert warm.fit(X[:20], Y[:20]).status_ is Status.OPTIMAL


@pytest.mark.parametrize(("limit", "status"), [({"max_iter": 3}, "max_iter"), ({"max_time": 0}, "max_time")])
def test_a_limit_leaves_a_model_and_one_warning_at_the_callers_line(limit, status):
    with pytest.warns(ConvergenceWarning, match=status) as caught:
        model = SVR(C=10, **limit).fit(X, Y)
    assert [warning.filename for warning in caught] == [__file__]
    assert (model.status_, model.fit_status_) == (status, 1)
    assert np.isfinite(model.predict(NEW)).all()


def test_overlapping_fits_warn_once_each_and_leave_the_filters_to_their_owner():
    class Pause:
        def __init__(self):
            self.started, self.resumed = threading.Event(), threading.Event()

        def __call__(self, progress):
            self.started.set()
            return self.resumed.wait(30)  # True stops the solver, which is then not certified.

    pauses, fits = [Pause(), Pause()], []
    with warnings.catch_warnings(record=True, action="always") as caught, ThreadPoolExecutor(2) as pool:
        before = list(warnings.filters)
        for pause in pauses:
            fits.append(pool.submit(SVR(C=100, solver=SMO(callback=pause)).fit, X, Y))
            assert pause.started.wait(30)
        warnings.filterwarnings("ignore", "added meanwhile")
        added = warnings.filters[0]
        for pause, fit in zip(pauses, fits, strict=True):  # The first to start is the first to end.
            pause.resumed.set()
            fit.result()
        assert warnings.filters == [added, *before]
    assert [warning.category for warning in caught] == [ConvergenceWarning] * 2


def test_verbose_shows_the_gap_on_standard_error(capsys):
    SVR(verbose=True).fit(X, Y)
    captured = capsys.readouterr()
    assert "gap" in captured.err
    assert not captured.out


@dataclass
class Plain:
    def solve(self, problem):
        return Hybrid().solve(problem)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SVR(C=0), "C must"),
        (SVR(epsilon=-1), "epsilon must"),
        (SVR(gamma="big"), "gamma must"),
        (SVR(kernel="gauss"), "kernel must"),
        (SVR(kernel="sigmoid", gamma=1.0), "semi-?definite"),
        (SVR(loss="l2"), "loss must"),
        (SVR(loss=Huber(), epsilon=0.3), "epsilon would have no effect"),
        (SVR(solver="newton"), "no solver 'newton'"),
        (SVR(solver=SMO), "solver must"),
        (SVR(shrinking="no"), "shrinking must"),
        (SVR(tol=0), "tol must"),
        (SVR(n_jobs=0), "n_jobs must"),
        (SVR(max_iter=-2), "max_iter must"),
        (SVR(solver=Plain(), max_time=3), "cannot honour max_time"),
        (SVR(solver=Plain(), warm_start=True), "cannot honour warm_start"),
        (NuSVR(nu=2), "nu must"),
        (QuantileSVR(quantile=1), "quantile must"),
        (SVC(probability=True), "CalibratedClassifierCV"),
        (SVC(class_weight={"low": -1}), "class_weight must"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused_by_name(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, target(estimator))


@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [
        ("X", np.nan, "X .* NaN in row 7"),
        ("X", np.inf, "X .* infinity in row 7"),
        ("y", np.nan, "y .* NaN in row 7"),
        ("sample_weight", -1, "sample_weight .* row 7"),
    ],
)
def test_bad_data_is_refused_by_row_and_leaves_the_earlier_fit(argument, value, message):
    model = SVR().fit(X, Y)
    before = model.predict(NEW)
    data = {"X": X[:, :2].copy(), "y": Y.copy(), "sample_weight": WEIGHTS.copy()}
    data[argument][7] = value
    with pytest.raises(ValueError, match=message):
        model.fit(**data)
    assert_array_equal(model.predict(NEW), before)


def test_a_plain_fit_loads_neither_cvxpy_nor_matplotlib():
    code = "import sys, qpsvr; qpsvr.SVR().fit([[0], [1]], [0, 1]); "
    code += "print({'cvxpy', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_miss_warns_once_when_a_users_solver_wraps_ours():
    class Wrapper:
        def solve(self, problem):
            return SMO(max_iter=1).solve(problem)

    with pytest.warns(ConvergenceWarning) as caught:
        SVR(solver=Wrapper()).fit(X, Y)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (SVR(kernel=RBF(1.0), gamma=5.0), "gamma"),
        (SVC(kernel=RBF(1.0), degree=2), "degree"),
        (NuSVR(kernel=rbf_kernel, gamma=5.0), "gamma"),
        (SVR(loss=Huber(1.0), delta=5.0), "delta"),
    ],
)
def test_an_argument_that_an_object_would_override_is_refused(model, name):
    with pytest.raises(ValueError, match=f"{name} would have no effect"):
        model.fit(X, np.sign(Y))


def test_an_argument_that_repeats_the_objects_own_is_harmless():
    assert SVR(kernel=RBF(0.3), gamma=0.3).fit(X, Y).objective_ == SVR(gamma=0.3).fit(X, Y).objective_
