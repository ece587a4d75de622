"""Gram matrices that are rounded, spoilt or semidefinite only where Σβ = 0, and users' own kernels."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.metrics.pairwise import additive_chi2_kernel, chi2_kernel, cosine_similarity, rbf_kernel
from sklearn.preprocessing import scale

from qpsvr import (
    RBF,
    SVR,
    SVRCV,
    EpsilonInsensitive,
    HardTube,
    Huber,
    Laplacian,
    Linear,
    NuTube,
    Pinball,
    Polynomial,
    Precomputed,
    Problem,
    audit,
    certify,
    compare,
    solution_path,
)
from qpsvr.core.kernels import definiteness
from qpsvr.solvers import SMO, CvxpyDual, CvxpyPrimal, Hybrid

random = np.random.default_rng(0)
X = random.random((120, 6))
y = np.sin(3 * X[:, 0]) + X[:, 1]
bits = random.random((120, 64)) < 0.3
words = ["".join(random.choice(list("ACGT"), 12)) for _ in range(120)]
K = X @ X.T


def sparse_tanimoto(A, B):
    assert type(A) is type(B) is sparse.csr_matrix
    both = (A @ B.T).toarray()
    return both / np.asarray(A.sum(1) + B.sum(1).T - both)


def pairwise(function):
    return lambda A, B: np.array([[function(a, b) for b in B] for a in A], float)


def overwriting(A, B):
    A -= 0.5
    return A @ (B - 0.5).T


def minus_distance(A, B):
    return -cdist(A, B)


CASES = {
    "a compiled callable": (chi2_kernel, X),
    "additive chi-squared": (additive_chi2_kernel, X),
    "float32 points": (rbf_kernel, X.astype(np.float32)),
    "bits": (lambda A, B: (A[:, None] & B).sum(-1) / (A[:, None] | B).sum(-1), bits),
    "a csr_matrix": (sparse_tanimoto, sparse.csr_matrix(bits * 1.0)),
    "row numbers": (lambda A, B: K[np.ix_(A[:, 0], B[:, 0])], np.arange(120)[:, None]),
    "strings": (pairwise(lambda a, b: sum(map(str.__eq__, a, b))), words),
    "sets": (pairwise(lambda a, b: len(a & b) / len(a | b)), [set(np.flatnonzero(row)) for row in bits]),
    "graphs": (
        pairwise(lambda a, b: len(a["edges"] & b["edges"])),
        [{"edges": {w[k : k + 2] for k in range(11)}} for w in words],
    ),
    "images": (lambda A, B: np.einsum("aij,bij->ab", A, B), X.reshape(120, 2, 3)),
    "named columns": (
        lambda A, B: np.outer(A["x"], B["x"]) + np.equal.outer(A["first"].to_numpy(), B["first"].to_numpy()),
        pd.DataFrame({"x": X[:, 0], "first": [word[0] for word in words]}, index=np.arange(120)[::-1]),
    ),
    "semidefinite only where the betas sum to 0": ("precomputed", -cdist(X, X)),
    "and not strictly so": ("precomputed", -cdist(X, X, "sqeuclidean")),
    "ten decimals": ("precomputed", K.round(10)),
    "six decimals": ("precomputed", K.round(6)),
    "float32": ("precomputed", rbf_kernel(X.astype(np.float32), gamma=0.05)),
    "float32, then scaled": ("precomputed", 0.3 * cosine_similarity(X.astype(np.float32)).astype(float)),
}


@pytest.mark.parametrize("case", CASES)
def test_predicts_as_scikit_learn_does_and_is_certified(case):
    kernel, data = CASES[case]
    theirs, ours = svm.SVR(kernel=kernel, tol=1e-6).fit(data, y), SVR(kernel=kernel).fit(data, y)
    assert np.abs(ours.predict(data) - theirs.predict(data)).max() < 1e-3  # LIBSVM keeps K in float32.
    assert audit(ours, data, y).certified
    assert audit(theirs, data, y, tol=1e-2).certified


@pytest.mark.filterwarnings("ignore:The best point")
@pytest.mark.parametrize("case", ["strings", "named columns", "a csr_matrix", "additive chi-squared"])
def test_any_rows_can_be_compared_and_searched(case):
    kernel, data = CASES[case]
    data, targets = data[:30], y[:30]
    table = compare(Problem(data, targets, kernel), [CvxpyPrimal(), CvxpyDual(), SMO(), Hybrid()])
    assert list(table["status"]) == ["optimal"] * 4
    search = SVRCV(C=[0.1, 1], epsilon=0.1, kernel=kernel, cv=2).fit(data, targets)
    best = SVR(kernel=kernel, **search.best_params_).fit(data, targets)
    assert np.array_equal(search.predict(data[:5]), best.predict(data[:5]))
    assert type(best.support_vectors_) is type(data)
    assert solution_path(Problem(data, targets, kernel), C=[1, 2]).table["degrees_of_freedom"].min() > 0


def test_a_function_may_write_to_its_arguments():
    points = X.copy()
    found = SVR(kernel=overwriting).fit(points, y).predict(points)
    assert np.array_equal(points, X)
    assert np.allclose(found, SVR(kernel="linear").fit(X, y).predict(X), atol=1e-4)


@pytest.mark.parametrize(
    "loss", [EpsilonInsensitive(), HardTube(), Huber(), NuTube(), Pinball(0.8)], ids=repr
)
def test_minus_the_distance_gives_the_fit_of_its_semidefinite_twin(loss):
    points, new = X[:40], X[40:]

    def twin(A, B):
        return np.linalg.norm(A, axis=1)[:, None] + np.linalg.norm(B, axis=1) - cdist(A, B)

    expected = Hybrid().solve(Problem(points, y[:40], twin, loss))
    for solver in SMO(), Hybrid(), CvxpyPrimal(), CvxpyDual():
        found = solver.solve(Problem(points, y[:40], minus_distance, loss))
        assert found.objective == pytest.approx(expected.objective, rel=2e-8)
        assert np.ptp(found.predict(new) - expected.predict(new)) < 1e-3


def test_without_an_intercept_it_is_refused():
    with pytest.raises(ValueError, match="indefinite"):
        SVR(kernel=minus_distance, fit_intercept=False).fit(X, y)


def test_coefficients_that_do_not_sum_to_0_cannot_pass_off_a_negative_norm():
    problem = Problem(X, y, minus_distance)
    interpolating = np.linalg.solve(-cdist(X, X), y - 100)
    assert interpolating @ -cdist(X, X) @ interpolating < 0
    assert not certify(problem, interpolating, 100).certified


def test_an_open_model_knows_the_intercept_of_such_a_kernel():
    model = CvxpyPrimal().formulate(Problem(X[:30], y[:30], minus_distance))
    assert model.subject_to(model.b == 0.25).solve().intercept == pytest.approx(0.25)


@pytest.mark.parametrize("solver", ["hybrid", "smo", "cvxpy-dual"])
@pytest.mark.parametrize("C", [10, 100])
def test_a_gram_matrix_spoilt_by_float32_is_refused(solver, C):
    points, targets = load_diabetes(return_X_y=True, scaled=False)
    points = points.astype(np.float32)
    with pytest.raises(ValueError, match="float64"):
        SVR(kernel="precomputed", C=C, solver=solver).fit(points @ points.T, scale(targets))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("decimals", [3, 4, 5, 6])
def test_no_local_optimum_beats_the_bound_of_another(decimals):
    problem = Problem(K.round(decimals), y, Precomputed(), C=3)
    starts = 3 * np.random.default_rng(0).choice([-1, 1], (8, 120))
    proofs = [SMO(tol=1e-12).solve(problem, start).certificate for start in starts]
    assert (
        max(proof.dual_objective for proof in proofs)
        <= min(proof.primal_objective for proof in proofs) + 1e-11
    )


@pytest.mark.parametrize("value", [50, -50, -0.9])
def test_one_impossible_entry_in_a_large_gram_matrix_is_found(value, monkeypatch):
    monkeypatch.setattr(definiteness, "_rows_that_fit", lambda _: 50)
    points, targets = map(scale, make_friedman1(1500, noise=1, random_state=0))
    gram = rbf_kernel(points, gamma=0.1)
    assert SVR(kernel="precomputed").fit(gram, targets).certificate_.certified
    for i, j in (10, 20), (100, 1200):
        spoilt = gram.copy()
        spoilt[i, j] = value
        with pytest.raises(ValueError, match=rf"not symmetric.*K\[{j}, {i}\]"):
            SVR(kernel="precomputed").fit(spoilt, targets)
        spoilt[j, i] = value
        with pytest.raises(ValueError, match="indefinite"):
            SVR(kernel="precomputed").fit(spoilt, targets)


def test_a_faint_fault_among_near_rows_of_a_large_matrix_is_found(monkeypatch):
    monkeypatch.setattr(definiteness, "_rows_that_fit", lambda _: 50)
    points = np.random.default_rng(0).normal(size=(1500, 6))
    points[:3] = points[0]
    gram = rbf_kernel(points, gamma=1.0)
    gram[0, 1] = gram[1, 0] = 0.91
    with pytest.raises(ValueError, match="indefinite"):
        SVR(kernel="precomputed").fit(gram, points[:, 0])


def test_one_huge_row_does_not_excuse_the_others():
    raw = np.c_[X + 300, np.zeros(120)].astype(np.float32)
    raw[0, -1] = 9999999
    for gram, cause in (
        (raw @ raw.T, "float64"),
        (np.tanh(3 * K - 3), "indefinite"),
        (np.triu(K), "symmetric"),
    ):
        gram[0, 0] += 1e16
        with pytest.raises(ValueError, match=cause):
            SVR(kernel="precomputed", C=10).fit(gram, y)


@pytest.mark.parametrize("loss", [EpsilonInsensitive(), Huber(), NuTube(), Pinball(0.8)], ids=repr)
def test_harmless_rounding_costs_no_certificate(loss):
    assert SVR(kernel="precomputed", loss=loss).fit(K.astype(np.float32), y).certificate_.certified


def test_lists_of_tokens_need_not_be_as_long_as_in_training():
    model = SVR(kernel=pairwise(lambda a, b: len(set(a) & set(b)))).fit([[1, 2], [2, 3], [5, 1]], [1, 2, 3])
    assert model.predict([[1, 2], [1, 2, 9], [9]]) == pytest.approx([1.1, 1.1, model.intercept_[0]], abs=0.5)


def test_a_subclass_that_reads_its_points_differently_predicts_as_it_was_fitted():
    class OfSquares(Linear):
        def read(self, X, name="X"):
            return super().read(X, name) ** 2

    expected = SVR(kernel="linear").fit(X**2, y).predict(X**2)
    assert np.allclose(SVR(kernel=OfSquares()).fit(X, y).predict(X), expected, atol=1e-3)


@pytest.mark.parametrize("parent", [Linear, RBF, Polynomial, Laplacian])
@pytest.mark.parametrize("solver", ["hybrid", "cvxpy-primal", "cvxpy-dual"])
def test_a_subclass_is_solved_with_its_own_tile(parent, solver):
    class PlusLaplacian:
        def tile(self, A, B):
            return super().tile(A, B) + np.exp(-cdist(A, B, "cityblock"))

    class Sum(PlusLaplacian, parent):
        pass

    expected = SVR(kernel="precomputed", C=10).fit(Sum().tile(X[:50], X[:50]), y[:50])
    found = SVR(kernel=Sum(), C=10, solver=solver).fit(X[:50], y[:50])
    assert found.objective_ == pytest.approx(expected.objective_, rel=2e-8)
    assert np.allclose(found.predict(X[50:]), expected.predict(Sum().tile(X[50:], X[:50])), atol=1e-3)
    assert not hasattr(found, "coef_")


def test_a_subclass_is_not_taken_as_semidefinite_on_its_parents_word():
    class Negated(RBF):
        def tile(self, A, B):
            return -super().tile(A, B)

    with pytest.raises(ValueError, match="indefinite"):
        SVR(kernel=Negated()).fit(X, y)


@pytest.mark.parametrize("parent", [RBF, Precomputed])
def test_a_subclass_that_changes_only_its_call_is_refused(parent):
    class Doubled(parent):
        def __call__(self, A, B=None):
            return 2 * super().__call__(A, B)

    with pytest.raises(ValueError, match="overrides __call__"):
        Problem(K, y, Doubled())


def peak_megabytes(work):
    work()  # Imports and compilation are not counted.
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    return peak


@pytest.mark.filterwarnings("ignore:The best point")
@pytest.mark.parametrize(
    "model",
    [SVR(), SVR(kernel="linear"), SVR(kernel="laplacian"), SVR(kernel="poly"), SVRCV(C=1, epsilon=0.1, cv=2)],
    ids=repr,
)
def test_memory_follows_the_stored_entries_and_not_the_columns(model):
    cells = np.repeat(np.arange(120), 10), np.random.default_rng(0).integers(0, 200, 1200) * (2**24 // 200)
    hashed = sparse.csr_matrix((np.linspace(0, 1, 1200), cells), shape=(120, 2**24))
    assert peak_megabytes(lambda: audit(model.fit(hashed, y), hashed, y) and model.predict(hashed)) < 20


@pytest.mark.parametrize("precision", [np.float64, np.float32])
def test_a_precomputed_kernel_is_copied_once(precision):
    points = np.random.default_rng(0).normal(size=(3000, 5))
    gram = np.exp(-0.5 * cdist(points, points, "sqeuclidean")).astype(precision)
    model = SVR(kernel="precomputed", cache_size=20)
    assert peak_megabytes(lambda: model.fit(gram, points[:, 0])) < 40 + gram.nbytes / 2**20


def test_a_function_keeps_to_the_cache_size():
    points = np.random.default_rng(0).normal(size=(3000, 5))
    assert peak_megabytes(lambda: SVR(kernel=rbf_kernel, cache_size=20).fit(points, points[:, 0])) < 40
