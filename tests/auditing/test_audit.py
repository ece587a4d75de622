import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import qpsvr
from qpsvr import RBF, audit
from qpsvr.core.models import KernelModel

HARD_CASES = Path(__file__).parents[1] / "hard_cases"
CASES = {case["name"]: case for case in json.loads((HARD_CASES / "cases.json").read_text())}

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 3))
Y = np.sin(X[:, 0]) + X[:, 1] / 2 + 0.3 * rng.normal(size=90)
LABELS = np.where(Y > 0.3, "high", "low")
COUNTS = rng.integers(0, 3, size=90).astype(float)
NAMES = ["SVR", "NuSVR", "SVC"]
#: What LIBSVM's float32 kernel lets it reach at C = 1, with room to spare.
GOOD = 1e-5


def hard_case(name):
    table = pd.read_csv(HARD_CASES / f"{name}.csv")
    return table.filter(regex="^x").to_numpy(), table["y"].to_numpy(), table.get("weight")


def target(name):
    return LABELS if name == "SVC" else Y


def gaussian(A, B):
    return rbf_kernel(A, B, gamma=0.4)


@pytest.mark.parametrize("weights", [None, COUNTS], ids=["unweighted", "some weightless"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("name", NAMES)
def test_a_good_fit_of_scikit_learns_passes(name, kernel, container, weights):
    extras = {"class_weight": {"high": 2.0}} if name == "SVC" else {}
    model = getattr(svm, name)(kernel=kernel, degree=2, tol=1e-9, **extras)
    model.fit(container(X), target(name), weights)
    certificate = audit(model, container(X), target(name), weights, tol=GOOD)
    assert certificate.certified
    assert certificate.verdict.startswith("Certified")


def test_the_bounds_enclose_the_optimum_of_a_loose_fit():
    certificate = audit(svm.SVR(C=10, tol=0.05).fit(X, Y), X, Y)
    assert certificate.dual_objective < qpsvr.SVR(C=10).fit(X, Y).objective_ < certificate.primal_objective
    assert "above the optimum" in certificate.verdict


@pytest.mark.parametrize("name", ["rbf_timestamps", "tiny_y"])
def test_a_bad_fit_is_exposed_and_not_taken_for_wrong_data(name):
    points, y, _ = hard_case(name)
    certificate = audit(svm.SVR(**CASES[name]["params"]).fit(points, y), points, y)
    assert certificate.primal_objective > 10 * CASES[name]["objective"]
    assert not certificate.certified
    assert "times the optimum" in certificate.verdict


@pytest.mark.parametrize("name", NAMES)
def test_a_fit_that_was_cut_short_is_not_taken_for_wrong_data(name):
    with pytest.warns(ConvergenceWarning):
        model = getattr(svm, name)(C=100, max_iter=15).fit(X, target(name))
    assert audit(model, X, target(name)).relative_gap > 0.1


def test_multipliers_far_below_C_are_not_taken_for_zeros():
    with pytest.warns(ConvergenceWarning):
        model = svm.SVC(kernel="linear", C=1000, max_iter=20).fit(X * 1000, LABELS)
    assert not audit(model, X * 1000, LABELS).certified


def test_scikit_learns_numbering_without_weightless_rows_is_put_right():
    points, y, weights = hard_case("zero_weights")
    model = svm.SVR(tol=1e-9, **CASES["zero_weights"]["params"]).fit(points, y, weights)
    certificate = audit(model, points, y, weights)
    assert certificate.primal_objective == pytest.approx(CASES["zero_weights"]["objective"], rel=GOOD)


@pytest.mark.parametrize(("kernel", "points"), [("precomputed", gaussian(X, X)), (gaussian, X)])
def test_the_function_audited_is_the_one_that_predicts(kernel, points):
    """With these kernels and weightless rows, scikit-learn 1.9 predicts from the wrong support vectors."""
    assert audit(svm.SVR(kernel=kernel, tol=1e-9).fit(points, Y), points, Y, tol=GOOD).certified
    model = svm.SVR(kernel=kernel, tol=1e-9).fit(points, Y, COUNTS)
    beta, rows = model.dual_coef_[0], model.support_
    loss = COUNTS @ np.maximum(np.abs(Y - model.predict(points)) - 0.1, 0)
    objective = beta @ gaussian(X[rows], X[rows]) @ beta / 2 + loss
    assert audit(model, points, Y, COUNTS).primal_objective == pytest.approx(objective, rel=1e-10)


@pytest.mark.parametrize("name", ["no_support_vectors", "constant_y"])
@pytest.mark.parametrize("library", [svm, qpsvr])
def test_an_empty_model_is_audited(library, name):
    points, y, _ = hard_case(name)
    assert audit(library.SVR(**CASES[name]["params"]).fit(points, y), points, y).certified


@pytest.mark.parametrize(
    "model",
    [
        qpsvr.SVR(kernel="linear"),
        qpsvr.SVR(loss="huber", fit_intercept=False),
        qpsvr.SVR(solver="cvxpy-primal"),
        qpsvr.NuSVR(kernel=gaussian),
        qpsvr.QuantileSVR(quantile=0.8, kernel="poly"),
        qpsvr.SVC(class_weight="balanced"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_our_own_estimators_get_their_certificate_back(model):
    y = target(type(model).__name__)
    certificate = audit(model.fit(X, y, COUNTS), X, y, COUNTS)
    assert certificate.certified
    assert certificate.primal_objective == pytest.approx(model.objective_, rel=1e-12)


def test_pipelines_and_searches_are_opened():
    frame = pd.DataFrame(100 * X + 7, columns=list("abc"))
    pipeline = make_pipeline(StandardScaler(), make_pipeline(PCA(2), svm.SVR(tol=1e-9)))
    assert audit(pipeline.fit(frame, Y), frame, Y, tol=GOOD).certified
    search = GridSearchCV(make_pipeline(qpsvr.SVR()), {"svr__C": [1, 2]}, cv=2)
    assert audit(search.fit(frame, Y), frame, Y).certified
    assert audit(qpsvr.SVRCV(1, 0.1, 0.3, scale=True).fit(frame, Y), frame, Y).certified
    scaled = TransformedTargetRegressor(pipeline, transformer=StandardScaler())
    assert audit(scaled.fit(frame, 50 * Y + 9), frame, 50 * Y + 9, tol=GOOD).certified


@pytest.mark.parametrize("library", [svm, qpsvr])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "wrong", [X[::-1], X * 1.01, X[:-1], X[:, :2]], ids=["order", "scale", "rows", "columns"]
)
def test_another_X_is_noticed(library, name, wrong):
    model = getattr(library, name)().fit(X, target(name))
    with pytest.raises(ValueError, match="X is not the training data"):
        audit(model, wrong, target(name)[: len(wrong)])


def test_another_X_is_noticed_behind_a_callable_kernel():
    with pytest.raises(ValueError, match="X is not the training data"):
        audit(svm.SVR(kernel=gaussian).fit(X, Y), X * 1.01, Y)


def shows_as_a_gap(certificate):
    return certificate.relative_gap > 10 * GOOD and "does not store y" in certificate.notes[-1]


@pytest.mark.parametrize("name", NAMES[:2])
@pytest.mark.parametrize("wrong", [Y[::-1], Y + 0.05, Y * 1.05], ids=["order", "shift", "scale"])
def test_another_y_is_refused_by_our_models_and_gives_others_a_gap(name, wrong):
    with pytest.raises(ValueError, match="not the training data"):
        audit(getattr(qpsvr, name)().fit(X, Y), X, wrong)
    assert shows_as_a_gap(audit(getattr(svm, name)(tol=1e-9).fit(X, Y), X, wrong))


@pytest.mark.parametrize("library", [svm, qpsvr])
@pytest.mark.parametrize("wrong", [LABELS[::-1], np.char.upper(LABELS)])
def test_other_labels_are_noticed(library, wrong):
    with pytest.raises(ValueError, match="not the training data"):
        audit(library.SVC().fit(X, LABELS), X, wrong)


def test_forgotten_weights_are_refused_where_that_is_certain_and_otherwise_give_a_gap():
    heavy, light = COUNTS + 1, (COUNTS + 1) / 4
    for library, weights in (qpsvr, heavy), (qpsvr, light), (svm, heavy):
        with pytest.raises(ValueError, match="sample_weight"):
            audit(library.SVR().fit(X, Y, weights), X, Y)
    assert shows_as_a_gap(audit(svm.SVR(tol=1e-9).fit(X, Y, light), X, Y))


def as_from_a_file(fitted, container=np.asarray, digits=8):
    """The model with its support vectors rounded and in another order, and nothing else of its training."""
    order = np.random.default_rng(0).permutation(fitted.dual_coef_.size)
    printed = np.char.mod(f"%.{digits}g", fitted.support_vectors_[order]).astype(float)
    kernel, beta = RBF(fitted.kernel_.gamma), fitted.dual_coef_[0, order]
    model = KernelModel(kernel, container(printed), beta, fitted.intercept_[0], printed.shape[1])
    labels = {"classes": fitted.classes_} if isinstance(fitted, qpsvr.SVC) else {}
    return type(fitted)(**fitted.get_params()).restore(model, **labels)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("weights", [None, COUNTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("points", [X, X[:30].repeat(3, axis=0)], ids=["distinct", "repeated"])
@pytest.mark.parametrize("name", NAMES)
def test_rounded_support_vectors_are_found_among_the_rows(name, points, weights, container):
    fitted = getattr(qpsvr, name)(C=3).fit(points, target(name), weights)
    # Eight digits move f, and so the gap, by about 1e-8.
    certificate = audit(as_from_a_file(fitted, container), points, target(name), weights, tol=1e-6)
    assert certificate.certified
    assert certificate.primal_objective == pytest.approx(fitted.objective_, rel=1e-6)


def test_a_file_at_full_precision_tells_apart_rows_that_share_eight_digits():
    fitted = qpsvr.SVR(gamma=0.3).fit(X + 1e9, Y)
    assert audit(as_from_a_file(fitted, digits=17), X + 1e9, Y).certified


def test_wrong_data_or_too_small_a_C_is_noticed_for_a_file():
    model = as_from_a_file(qpsvr.SVR(C=3).fit(X, Y))
    with pytest.raises(ValueError, match="no row for support vector"):
        audit(model, X * 1.0001, Y)
    assert shows_as_a_gap(audit(model, X, Y[::-1]))
    with pytest.raises(ValueError, match="with C = 1 "):
        audit(model.set_params(C=1), X, Y)


def test_what_cannot_be_audited_is_refused():
    with pytest.raises(NotFittedError):
        audit(svm.SVR(), X, Y)
    with pytest.raises(ValueError, match="not Ridge"):
        audit(Ridge().fit(X, Y), X, Y)
    with pytest.raises(ValueError, match="not str"):
        audit("fit.model", X, Y)
    with pytest.raises(ValueError, match="refit=False"):
        audit(GridSearchCV(svm.SVR(), {"C": [1]}, refit=False).fit(X, Y), X, Y)
    with pytest.raises(ValueError, match="two-class"):
        audit(svm.SVC().fit(X, COUNTS), X, COUNTS)
    with pytest.raises(ValueError, match="indefinite"):
        audit(svm.SVR(kernel="sigmoid", gamma=1.0).fit(X, Y), X, Y)


@pytest.mark.parametrize("weights", [None, COUNTS], ids=["unweighted", "some weightless"])
@pytest.mark.parametrize("name", NAMES)
def test_onedal_is_audited(name, weights):
    onedal, y = pytest.importorskip("sklearnex.svm"), target(name)
    model = getattr(onedal, name)(tol=1e-8).fit(X, y, weights)
    assert audit(model, X, y, weights, tol=GOOD).certified
    assert shows_as_a_gap(audit(model, X, y[::-1], weights))


@pytest.mark.parametrize(
    ("name", "arguments"), [*((name, {}) for name in NAMES), ("SVR", {"epsilon": 99})], ids=[*NAMES, "empty"]
)
def test_onedal_is_audited_where_the_last_sparse_columns_are_empty(name, arguments):
    onedal, y = pytest.importorskip("sklearnex.svm"), target(name)
    points = sparse.csr_matrix(np.pad(X, [(0, 0), (0, 2)]))
    model = getattr(onedal, name)(tol=1e-8, **arguments).fit(points, y)
    assert audit(model, points, y, tol=GOOD).certified


@pytest.mark.parametrize("seed", [66, 96, 270, 396])
def test_onedals_failures_on_empty_sparse_rows_are_not_taken_for_wrong_data(seed):
    """At these seeds oneDAL 2026.2 ends with a negative dual objective, or with a b that is far off."""
    onedal, random = pytest.importorskip("sklearnex.svm"), np.random.default_rng(seed)
    points = sparse.csr_matrix(random.normal(size=(30, 3)) * (random.random((30, 3)) >= 0.5))
    labels = random.normal(size=30) > 0
    certificate = audit(onedal.SVC(C=30).fit(points, labels), points, labels)
    optimum = qpsvr.SVC(C=30).fit(points, labels).objective_
    assert certificate.dual_objective <= optimum <= certificate.primal_objective
