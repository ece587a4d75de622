"""Each variant against its paper's statement in raw CVXPY, in the coefficients a of f = Ka."""

from itertools import combinations, pairwise

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import sklearn
from formulations import raw_optimum
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from qpsvr import (
    RBF,
    SVR,
    Formulation,
    FormulationRegressor,
    Function,
    Monotone,
    TableEstimator,
    audit,
    export_libsvm,
    load,
    save,
    variants,
)
from qpsvr.variants import (
    LPSVR,
    ExpectileSVR,
    GradientSVR,
    IntervalSVR,
    JointQuantileSVR,
    MultiOutputSVR,
    RankSVM,
    SemiParametricSVR,
    SVRPlus,
    TwinSVR,
)

random = np.random.default_rng(0)
n, GAMMA, C, EPSILON = 30, 0.8, 3.0, 0.1
X, NEW, Z = random.uniform(-2, 2, (n, 2)), random.uniform(-2, 2, (6, 2)), random.normal(size=(n, 3))
y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * random.normal(size=n)
ENDS = np.column_stack([np.where(y < -1, -np.inf, y - 0.2), np.where(y > 1, np.inf, y + 0.1)])
OUTPUTS = np.column_stack([y, np.where(np.arange(n) % 4, y + X[:, 0], np.nan)])
GRADIENTS = np.column_stack([2 * np.cos(2 * X[:, 0]), np.where(np.arange(n) % 3, 1.0, np.nan)])


def gram(A):
    return np.exp(-GAMMA * ((A[:, None] - A) ** 2).sum(axis=2))


def function(K):
    """Its values, and ‖f‖²."""
    values, vectors = np.linalg.eigh(K)
    w = cp.Variable(len(K))
    return vectors * np.sqrt(np.maximum(values, 0)) @ w, cp.sum_squares(w)


def tube(r, width=EPSILON):
    over, under = cp.Variable(r.size, nonneg=True), cp.Variable(r.size, nonneg=True)
    return cp.sum(over + under), [r <= width + over, -r <= width + under]


def semi_parametric():
    f, norm = function(gram(X))
    loss, constraints = tube(y - f - np.column_stack([X, np.ones(n)]) @ cp.Variable(3))
    return norm / 2 + C * loss, constraints


def interval():
    (f, norm), b, xi = function(gram(X)), cp.Variable(), cp.Variable((n, 2), nonneg=True)
    low, high = np.isfinite(ENDS).T
    constraints = [
        ENDS[low, 0] - f[low] - b <= EPSILON + xi[low, 0],
        f[high] + b - ENDS[high, 1] <= EPSILON + xi[high, 1],
    ]
    return norm / 2 + C * cp.sum(xi), constraints


def quantiles():
    objective, fits = 0, []
    for tau in 0.3, 0.4, 0.6:
        f, norm = function(gram(np.vstack([X, NEW])))
        fits.append(fit := f + cp.Variable())
        objective += norm / 2 + C * cp.sum(cp.abs(y - fit[:n]) / 2 + (tau - 0.5) * (y - fit[:n]))
    return objective, [below <= above for below, above in pairwise(fits)]


def multi_output():
    """By the multi-task kernel (μ + δₛₜ)k(x, z), to which the shared part amounts."""
    f, norm = function(np.kron(2 + np.eye(2), gram(X)))
    targets = OUTPUTS.ravel("F")
    known = ~np.isnan(targets)
    loss, constraints = tube(targets[known] - (f + np.repeat(np.eye(2), n, axis=0) @ cp.Variable(2))[known])
    return norm / 2 + C * loss, constraints


def svr_plus():
    (f, norm), (g, first), (h, second) = function(gram(X)), function(gram(Z)), function(gram(Z))
    r, over, under = y - f - cp.Variable(), g + cp.Variable(), h + cp.Variable()
    constraints = [r <= EPSILON + over, -r <= EPSILON + under, over >= 0, under >= 0]
    return norm / 2 + 2 * (first + second) / 2 + C * cp.sum(over + under), constraints


def twin():
    (f, first), (g, second), xi = function(gram(X)), function(gram(X)), cp.Variable((2, n), nonneg=True)
    below, above = f + cp.Variable(), g + cp.Variable()
    squares = 0.5 * (first + second) + cp.sum_squares(y - below) + cp.sum_squares(y - above)
    return squares / 2 + C * cp.sum(xi), [y - below >= -EPSILON - xi[0], above - y >= -EPSILON - xi[1]]


def linear_programming():
    a = cp.Variable((2, n), nonneg=True)
    loss, constraints = tube(y - gram(X) @ (a[0] - a[1]) - cp.Variable())
    return cp.sum(a) + C * loss, constraints


def expectile():
    (f, norm), xi = function(gram(X)), cp.Variable((2, n))
    r = y - f - cp.Variable()
    return norm / 2 + C * (0.8 * cp.sum_squares(xi[0]) + 0.2 * cp.sum_squares(xi[1])), [
        r <= xi[0],
        -r <= xi[1],
    ]


def ranking():
    f, norm = function(gram(X))
    pairs = [(i, j) for i, j in combinations(range(n), 2) if i % 3 == j % 3]
    differences = np.array([np.sign(y[i] - y[j]) * (np.eye(n)[i] - np.eye(n)[j]) for i, j in pairs])
    xi = cp.Variable(len(pairs), nonneg=True)
    return norm / 2 + C * cp.sum(xi), [differences @ f >= 1 - xi]


def gradients():
    K, D = gram(X), [2 * GAMMA * np.subtract.outer(column, column) for column in X.T]
    slopes = [[-D[i] * K, *((2 * GAMMA * (i == j) - D[i] * D[j]) * K for j in range(2))] for i in range(2)]
    f, norm = function(np.block([[K, D[0] * K, D[1] * K], *slopes]))
    targets = GRADIENTS.ravel("F")
    known = ~np.isnan(targets)
    (loss, first), (other, second) = (
        tube(y - f[:n] - cp.Variable()),
        tube(targets[known] - f[n:][known], 0.05),
    )
    return norm / 2 + C * loss + 2 * other, first + second


SHARED = {"C": C, "gamma": GAMMA}
#: Each raw statement, with the estimator, its y and its other data.
CASES = {
    semi_parametric: (SemiParametricSVR(**SHARED), y, {}),
    interval: (IntervalSVR(**SHARED), ENDS, {}),
    quantiles: (JointQuantileSVR(quantiles=[0.3, 0.4, 0.6], points=NEW, **SHARED), y, {}),
    multi_output: (MultiOutputSVR(sharing=2, **SHARED), OUTPUTS, {}),
    svr_plus: (SVRPlus(smoothness=2, privileged_kernel=RBF(GAMMA), **SHARED), y, {"privileged": Z}),
    twin: (TwinSVR(ridge=0.5, **SHARED), y, {}),
    linear_programming: (LPSVR(**SHARED), y, {}),
    expectile: (ExpectileSVR(expectile=0.8, **SHARED), y, {}),
    ranking: (RankSVM(pairs_per_row=10, **SHARED), np.column_stack([y, np.arange(n) % 3]), {}),
    gradients: (GradientSVR(gradient_C=2, gradient_epsilon=0.05, **SHARED), y, {"gradients": GRADIENTS}),
}
every_variant = pytest.mark.parametrize("raw", CASES, ids=lambda raw: raw.__name__)


def fitted(raw, points=X, **changes):
    model, targets, more = CASES[raw]
    return clone(model).set_params(**changes).fit(points, targets, **more)


def test_every_variant_is_among_the_cases():
    assert {type(model).__name__ for model, _, _ in CASES.values()} == set(variants.__all__)


@every_variant
@pytest.mark.parametrize("solver", ["primal", "dual", "smo", "hybrid"])
def test_a_variant_has_the_optimum_of_its_raw_statement(raw, solver):
    model = fitted(raw, solver=solver)
    assert model.certificate_.certified
    assert model.objective_ == pytest.approx(raw_optimum(*raw()), rel=1e-7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("name", sorted(set(variants.__all__) - {"SVRPlus", "GradientSVR"}))
def test_a_variant_on_ordinary_data_passes_scikit_learns_checks(name):
    assert {result["status"] for result in check_estimator(getattr(variants, name)())} <= {
        "passed",
        "skipped",
    }


@every_variant
@pytest.mark.parametrize(
    "form", [sparse.csr_array, lambda X: pd.DataFrame(X, columns=["a", "b"])], ids=["sparse", "frame"]
)
def test_a_saved_variant_predicts_the_same_and_keeps_its_certificate(raw, form, tmp_path):
    model = fitted(raw, form(X))
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert np.array_equal(loaded.predict(form(NEW)), model.predict(form(NEW)))
    assert vars(loaded.certificate_) == vars(model.certificate_)
    assert model.predict(form(NEW)) == pytest.approx(fitted(raw).predict(NEW), abs=1e-4)


@every_variant
def test_a_variant_cross_validates_with_the_data_of_its_rows(raw):
    model, targets, more = CASES[raw]
    folds = list(KFold(2).split(X))
    scores = cross_val_score(model, X, targets, params=more, cv=folds, error_score="raise")
    train, test = folds[0]
    by_hand = clone(model).fit(X[train], targets[train], **{name: data[train] for name, data in more.items()})
    assert scores[0] == by_hand.score(X[test], targets[test])


def wavy(rows, seed):
    points = np.random.default_rng(seed).uniform(-1, 1, (rows, 2))
    truth = np.sin(3 * points[:, 0]) + points[:, 1] ** 2
    return points, truth, truth + 0.2 * np.random.default_rng(seed + 1).normal(size=rows)


@pytest.mark.parametrize(
    "model", [SemiParametricSVR(), IntervalSVR(), MultiOutputSVR(), LPSVR(), JointQuantileSVR()], ids=repr
)
def test_a_variant_predicts_well_beside_missing_value_codes(model):
    (points, _, noisy), (new, truth, _) = wavy(200, 0), wavy(200, 5)
    noisy[::50] = -999999
    assert np.std(model.set_params(C=10).fit(points, noisy).predict(new) - truth) < 0.12


def test_censored_targets_are_not_taken_for_exact_ones():
    (points, _, noisy), (new, truth, _) = wavy(300, 0), wavy(300, 5)
    limits = np.random.default_rng(9).uniform(-0.5, 2, 300)
    seen = np.minimum(noisy, limits)
    censored = IntervalSVR().fit(points, np.column_stack([seen, np.where(noisy > limits, np.inf, noisy)]))
    assert (
        np.abs(censored.predict(new) - truth).mean()
        < 0.7 * np.abs(SVR().fit(points, seen).predict(new) - truth).mean()
    )


def test_joint_quantiles_do_not_cross_and_hold_their_share_of_the_rows():
    model = fitted(quantiles, C=30)
    assert np.diff(model.predict_quantiles(np.vstack([X, NEW]))).min() > -1e-7
    points, _, noisy = wavy(300, 0)
    below = noisy[:, None] < JointQuantileSVR().fit(points, noisy).predict_quantiles(points)
    assert below.mean(axis=0) == pytest.approx([0.1, 0.5, 0.9], abs=0.04)


def test_gradients_improve_a_fit_to_few_rows():
    (points, exact, _), (new, truth, _) = wavy(10, 0), wavy(200, 5)
    slopes = np.column_stack([3 * np.cos(3 * points[:, 0]), 2 * points[:, 1]])
    model = GradientSVR(C=100, gradient_C=100, epsilon=0, gradient_epsilon=0).fit(
        points, exact, gradients=slopes
    )
    assert model.predict_gradients(points) == pytest.approx(slopes, abs=1e-3)
    assert model.score(new, truth) > max(0.95, SVR(C=100, epsilon=0).fit(points, exact).score(new, truth))


def test_a_ranking_ignores_a_monotone_change_of_y():
    assert np.array_equal(RankSVM().fit(X, y).predict(NEW), RankSVM().fit(X, np.exp(9 * y)).predict(NEW))


class Mine(FormulationRegressor):
    def __init__(self, C=1.0):
        self.C = C

    def formulate(self, X, y, epsilon=0.1):
        f, b = Function(RBF(GAMMA)), cp.Variable()
        losses = cp.pos(cp.abs(y - self.prediction(X, f, b)) - epsilon)
        return Formulation(f.squared_norm / 2 + self.C * cp.sum(losses)), {"f": f, "b": b}

    def prediction(self, X, f, b):
        return f(X) + b


def test_an_estimator_of_ones_own_is_svr_and_its_row_data_can_be_routed(tmp_path):
    widths = np.linspace(0, 0.3, n)
    model, expected = Mine(C).fit(X, y, epsilon=widths), SVR(epsilon=widths, **SHARED).fit(X, y)
    assert model.predict(NEW) == pytest.approx(expected.predict(NEW), abs=1e-6)
    plain = cross_val_score(Mine(), X, y, params={"epsilon": widths})
    with sklearn.config_context(enable_metadata_routing=True):
        routed = cross_val_score(Mine().set_fit_request(epsilon=True), X, y, params={"epsilon": widths})
    assert np.array_equal(routed, plain)
    with pytest.raises(ValueError, match="only qpsvr's own estimators"):
        save(model, tmp_path / "model")


def test_the_default_solver_turns_to_the_primal_if_the_formulation_is_not_a_qp():
    class SquareRoot(Mine):
        def formulate(self, X, y):
            f, b = Function(RBF(GAMMA)), cp.Variable()
            return Formulation(f.squared_norm + 9 * cp.norm(y - f(X) - b)), {"f": f, "b": b}

    assert SquareRoot().fit(X, y).status_ == "feasible"


def test_a_variant_inside_a_table_estimator_is_saved(tmp_path):
    table = pd.DataFrame(X, columns=["a", "b"]).assign(town=["Oslo", "Rome"] * 15)
    model = TableEstimator(ExpectileSVR()).fit(table, y)
    save(model, tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model").predict(table), model.predict(table))


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda: IntervalSVR().fit(X, ENDS[:, ::-1]), "Row 0 of y is not an interval"),
        (lambda: JointQuantileSVR(quantiles=[0.5, 0.1]).fit(X, y), "must rise"),
        (lambda: MultiOutputSVR().fit(X, OUTPUTS * [1, np.nan]), "Output 1 of y has only NaN"),
        (lambda: SVRPlus().fit(X, y, privileged=Z[1:]), "privileged has 29 rows"),
        (lambda: GradientSVR().fit(X, y, gradients=Z), "shape of X"),
        (lambda: GradientSVR(kernel="laplacian").fit(X, y, gradients=X), "no derivatives"),
        (lambda: TwinSVR(C=-1).fit(X, y), "C must be"),
        (lambda: TwinSVR().fit(X, y, epsilon=[0.1]), "epsilon must be 1-D with 30"),
        (lambda: LPSVR().fit(np.zeros((4001, 1)), np.zeros(4001)), "at most 4,000 rows"),
        (lambda: SemiParametricSVR(trend_columns=[2]).fit(X, y), "trend_columns"),
        (lambda: TableEstimator(SVR(constraints=[Monotone(X)])).fit(X, y), "constraints would not be scaled"),
        (lambda: TableEstimator(GradientSVR()).fit(X, y, gradients=X), "gradients would not be scaled"),
    ],
)
def test_a_mistake_is_named(fit, message):
    with pytest.raises(ValueError, match=message):
        fit()


def test_a_ranking_is_scored_within_its_queries():
    query = np.arange(n) % 3
    targets = np.column_stack([X[:, 0] + 100 * (query == 1), query])
    assert cross_val_score(RankSVM(kernel="linear", C=100), X, targets, cv=2).min() > 0.9


def test_the_prediction_of_joint_quantiles_lies_between_them_and_belongs_to_the_fit():
    model = JointQuantileSVR(quantiles=(0.05, 0.95)).fit(X, y).set_params(quantiles=(0.5, 0.6))
    assert model.predict(NEW) == pytest.approx(model.predict_quantiles(NEW).mean(axis=1))


@pytest.mark.parametrize("raw", [interval, multi_output, ranking, expectile], ids=lambda raw: raw.__name__)
def test_a_table_estimator_keeps_the_score_of_a_variant(raw):
    model, targets, _ = CASES[raw]
    table, scaled = TableEstimator(model).fit(100 * X, targets), (X - X.mean(axis=0)) / X.std(axis=0)
    expected = clone(model).fit(scaled, inner := table.inner_target(targets)).score(scaled, inner)
    assert table.score(100 * X, targets) == pytest.approx(expected, abs=1e-5)


FRAME = pd.DataFrame(X, columns=["a", "b"])


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (
            lambda: GradientSVR().fit(FRAME, y, gradients=FRAME[["b", "a"]]),
            "gradients has the columns of X in another",
        ),
        (lambda: JointQuantileSVR(points=FRAME[["b", "a"]]).fit(FRAME, y), "points has the columns"),
        (lambda: SVR(constraints=[Monotone(FRAME[["b", "a"]])]).fit(FRAME, y), "Monotone.* has the columns"),
        (lambda: TableEstimator(SemiParametricSVR(trend=np.square)).fit(X, y), "trend would not be scaled"),
        (
            lambda: TableEstimator(GridSearchCV(SVR(constraints=[Monotone(X)]), {})).fit(X, y),
            "would not be scaled",
        ),
        (
            lambda: type("Bare", (Mine,), {"formulate": lambda self, X, y: Formulation(0)})().fit(X, y),
            "and a dict",
        ),
    ],
)
def test_data_that_would_be_misread_are_refused(fit, message):
    with pytest.raises(ValueError, match=message):
        fit()


def test_row_data_may_be_a_series_and_an_unknown_argument_names_fit():
    assert Mine().fit(X, y, epsilon=pd.Series(np.full(n, 0.1))).objective_ == Mine().fit(X, y).objective_
    with pytest.raises(TypeError, match=r"RankSVM\.fit: .*sample_weight"):
        RankSVM().fit(X, y, sample_weight=y)


def test_a_constrained_svr_is_audited_and_has_no_dual_coef():
    model = SVR(constraints=[Monotone(NEW, increasing=False)]).fit(X, y)
    assert audit(model, X, y).certified
    assert not hasattr(model, "dual_coef_")


def test_what_libsvm_cannot_hold_is_not_exported(tmp_path):
    for model in SVR(gamma=[1, 0.1]), SVR(kernel="poly", constraints=[Monotone(NEW)]), TwinSVR():
        with pytest.raises(ValueError, match="cannot express"):
            export_libsvm(model.fit(X, y), tmp_path / "model")
