"""LIBSVM predicts from our files what we do, and we do from its files."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from qpsvr import SVC, SVR, NuSVR, QuantileSVR, export_libsvm, load, save
from qpsvr.tables import Columns, TableEstimator

RNG = np.random.default_rng(0)
X, X_NEW = RNG.normal(size=(2, 40, 3)) * (RNG.random((2, 40, 3)) < 0.8)
Y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * RNG.normal(size=40)
#: Both sides add up the same 40 terms of size near 1, in different orders.
ROUNDING = 1e-11


def libsvm_predicts(path, X):
    svmutil = pytest.importorskip("libsvm.svmutil")
    rows = [{index: value for index, value in enumerate(row, 1) if value} for row in X.tolist()]
    labels, _, values = svmutil.svm_predict([], rows, svmutil.svm_load_model(str(path)), "-q")
    return np.array(labels), np.ravel(values)


def libsvm_trains(path, y, options):
    svmutil = pytest.importorskip("libsvm.svmutil")
    svmutil.svm_save_model(str(path), svmutil.svm_train(y.tolist(), X.tolist(), f"{options} -q"))
    return path


@pytest.mark.parametrize(("kind", "kernel"), [*product(["-s 3", "-s 4"], range(4)), ("-s 3 -b 1", 2)])
def test_we_predict_from_libsvms_regressors(tmp_path, kind, kernel):
    path = libsvm_trains(tmp_path / "model", Y, f"{kind} -t {kernel} -r 0.3 -g 0.2")
    expected = libsvm_predicts(path, X_NEW)[0]
    assert_allclose(load(path).predict(X_NEW), expected, atol=ROUNDING, rtol=0)
    save(load(path), path)
    assert_allclose(load(path).predict(X_NEW), expected, atol=ROUNDING, rtol=0)


@pytest.mark.parametrize("labels", [(1, -1), (0, 1), (5, 2), (2, 5)])
@pytest.mark.parametrize("options", ["-s 0 -t 0", "-s 0 -t 1", "-s 1 -t 2", "-s 0 -t 3"])
def test_we_predict_from_libsvms_classifiers_whichever_label_is_first(tmp_path, options, labels):
    path = libsvm_trains(tmp_path / "model", np.where(Y > 0, *labels), options)
    expected, values = libsvm_predicts(path, X_NEW)
    decided = values != 0
    assert_array_equal(load(path).predict(X_NEW)[decided], expected[decided])
    assert_allclose(np.abs(load(path).decision_function(X_NEW)), np.abs(values), atol=ROUNDING, rtol=0)


@pytest.mark.parametrize(
    "model",
    [
        SVR(),
        SVR(kernel="linear"),
        SVR(kernel="linear", solver="cvxpy-primal"),
        SVR(kernel="poly", degree=2, coef0=1.5),
        SVR(loss="huber", fit_intercept=False),
        SVR(epsilon=100),
        NuSVR(),
        QuantileSVR(quantile=0.8),
        TableEstimator(SVR(), Columns(indices=range(1, 4)), scale=False),
    ],
    ids=str,
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_libsvm_predicts_from_our_regressors(tmp_path, model, form):
    export_libsvm(model.fit(form(X), Y), path := tmp_path / "model")
    assert_allclose(libsvm_predicts(path, X_NEW)[0], model.predict(X_NEW), atol=ROUNDING, rtol=0)
    assert_allclose(load(path, n_features=3).predict(X_NEW), model.predict(X_NEW), atol=ROUNDING, rtol=0)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_libsvm_predicts_from_our_classifier(tmp_path, kernel):
    export_libsvm(model := SVC(kernel=kernel).fit(X, np.where(Y > 0, 3, 8)), path := tmp_path / "model")
    labels, values = libsvm_predicts(path, X_NEW)
    assert_array_equal(labels, model.predict(X_NEW))
    assert_allclose(values, model.decision_function(X_NEW), atol=ROUNDING, rtol=0)


def test_a_linear_model_of_badly_scaled_data_is_exported_without_cancellation(tmp_path):
    export_libsvm(
        model := SVR(kernel="linear", solver="cvxpy-primal").fit(X + 1e6, Y), path := tmp_path / "m"
    )
    # w·x is near 1e6, and so is rounded near 1e-10. Σβ(x·z) would be rounded near 1e-3.
    assert_allclose(libsvm_predicts(path, X_NEW + 1e6)[0], model.predict(X_NEW + 1e6), atol=1e-8, rtol=0)


def test_a_feature_that_no_support_vector_has_still_counts(tmp_path):
    path = libsvm_trains(tmp_path / "model", Y, "-s 3")
    wider = np.c_[X_NEW, np.ones(40)]
    assert_allclose(load(path, n_features=4).predict(wider), libsvm_predicts(path, wider)[0], atol=ROUNDING)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (SVR(kernel="laplacian"), Y, "Laplacian"),
        (SVC(), np.where(Y > 0, "yes", "no"), "whole numbers"),
        (TableEstimator(SVR(), Columns(indices=range(1, 4))), Y, "no scaling"),
    ],
)
def test_export_refuses_what_the_format_cannot_express(tmp_path, model, y, message):
    with pytest.raises(ValueError, match=message):
        export_libsvm(model.fit(X, y), tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("y", "options", "message"), [(np.arange(40) % 3, "-s 0", "3 classes"), (Y, "-s 2", "one_class")]
)
def test_other_kinds_of_libsvm_model_are_refused(tmp_path, y, options, message):
    with pytest.raises(ValueError, match=message):
        load(libsvm_trains(tmp_path / "model", y, options))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    path = libsvm_trains(tmp_path_factory.mktemp("models") / "model", np.sign(Y), "-s 0 -t 1")
    return path, path.read_text()


@settings(max_examples=100)
@given(share=st.floats(0, 1, exclude_max=True))
def test_a_truncated_libsvm_model_is_refused(written, share):
    path, text = written
    path.write_text(text[: int(share * len(text))])
    with pytest.raises(ValueError, match="LIBSVM"):
        load(path)


@settings(max_examples=200)
@given(
    st.integers(0, 40), st.sampled_from(["", "nan", "-1", "0", "1e400", "2000000000", "2000000000:1", "é"])
)
def test_an_altered_libsvm_model_is_refused_or_still_predicts(written, at, word):
    path, text = written
    words = text.replace("\n", " \n ").split(" ")
    words[at] = word
    path.write_text(" ".join(words), encoding="utf-8")
    try:
        model = load(path)
    except ValueError:
        return
    assert np.isfinite(model.decision_function(X_NEW)).all()
