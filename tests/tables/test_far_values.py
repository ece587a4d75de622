"""A far value is fitted and scored as it is, and is named. It sets no scale, and decides no tuning."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.ensemble import VotingRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from qpsvr import RBF, SVR, SVRCV, AutoSVR, Pinball, TableEstimator, benchmark, load
from qpsvr.tables import Scaling
from qpsvr.variants import TwinSVR

pytestmark = pytest.mark.filterwarnings("ignore:The best point is on the edge", "ignore:Far from the other")

POINTS, TARGETS = make_friedman1(800, 5, noise=1, random_state=0)
X, y, NEW, TRUTH = POINTS[:300], TARGETS[:300], POINTS[300:], TARGETS[300:]


def noon_peak(rows, seed):
    random = np.random.default_rng(seed)
    hour, heat = random.integers(0, 24, rows), random.normal(15, 5, rows)
    load = 20 + 0.3 * heat + 200 * (hour == 12) + random.normal(size=rows)
    return pd.DataFrame({"hour": hour, "heat": heat}), load


def rare_combination(rows, seed):
    random = np.random.default_rng(seed)
    X = random.integers(0, 5, (rows, 3))
    return X, X[:, 2] + 300 * ((X[:, 0] == 2) & (X[:, 1] == 3)) + random.normal(size=rows)


@pytest.mark.parametrize(("draw", "codes"), [(noon_peak, 0), (rare_combination, 5)])
def test_a_real_peak_is_learnt(draw, codes):
    table, target = draw(480, 0)
    target[96 * np.arange(codes)] = 9999
    assert AutoSVR(n_jobs=1).fit(table, target).score(*draw(1000, 1)) > 0.9


@pytest.mark.parametrize(("code", "seed"), [(-999, 2), (99, 2), (99, 8)])
def test_neither_a_lucky_hit_of_a_code_nor_a_bias_towards_it_wins_a_search(code, seed):
    X, y = make_friedman1(200, 5, noise=1, random_state=seed)
    y[np.random.default_rng(seed).permutation(200)[:12]] = code
    assert SVRCV(epsilon=0.1, scale=True).fit(X, y).score(NEW, TRUTH) > 0.88


def test_a_search_prefers_the_model_that_predicts_a_peak():
    search = SVRCV(C=[1, 1e4], epsilon=[0], gamma=[0.02, 30], scale=True).fit(*noon_peak(480, 0))
    assert search.score(*noon_peak(1000, 1)) > 0.5


@pytest.mark.parametrize("codes", [2, 12])
def test_codes_beside_a_peak_do_not_change_the_choice(codes):
    table, load = noon_peak(480, 0)
    load[(480 // codes) * np.arange(codes)] = 9999
    search = SVRCV(C=[1, 300], epsilon=[0], gamma=[0.02, 30], scale=True).fit(table, load)
    assert search.best_params_ == {"C": 300, "epsilon": 0, "gamma": 30}


@pytest.mark.parametrize(
    "model",
    [
        SVRCV(10, 0.1, "scale", scale=True),
        TableEstimator(SVRCV(10, 0.1, ["scale"])),
        TableEstimator(GridSearchCV(make_pipeline(SVR()), {"svr__gamma": ["scale"]})),
        TableEstimator(GridSearchCV(SVR(), {"kernel": ["rbf", RBF(0.2)]}, error_score="raise")),
        TableEstimator(VotingRegressor([("object", SVR(kernel=RBF(0.2))), ("name", SVR())])),
    ],
    ids=["search", "search in a table", "grid", "kernel object", "ensemble"],
)
def test_a_code_does_not_set_gamma_in_a_search(model):
    dirty = X.copy()
    dirty[3, 0] = 9999
    assert model.fit(dirty, y).score(NEW, TRUTH) > 0.85


def test_a_searchs_score_is_not_that_of_the_easy_rows_alone():
    search = SVRCV(C=[1, 16], epsilon=[0.1], gamma=[0.004, 3], scale=True).fit(*noon_peak(480, 0))
    assert search.best_score_ < search.score(*noon_peak(1000, 1)) + 0.3


def test_a_code_in_training_does_not_cap_later_predictions():
    x = np.linspace(0, 10, 100)
    model = TableEstimator(SVR(kernel="linear")).fit(np.r_[x, 9999][:, None], np.r_[3 * x, 15])
    assert np.diff(model.inner_features([[20], [40], [60]])[:, 0]) == pytest.approx(20 / x.std())


def test_a_stored_model_keeps_its_limits():
    model = load(Path(__file__).parents[1] / "fixtures" / "version-3-clipped.model")
    assert model.predict([[50.0]]) == model.predict([[500.0]])


@pytest.mark.parametrize(
    "fit",
    [
        TableEstimator(TwinSVR()).fit,
        TableEstimator(SVRCV(1, 0.1, 0.2)).fit,
        SVRCV(1, 0.1, [0.1, 0.2], scale=True).fit,
        AutoSVR(max_evaluations=1).fit,
        lambda X, y: benchmark([TableEstimator(SVR())], (X, y), cv=3, scoring="neg_median_absolute_error"),
    ],
    ids=["table", "search in a table", "search", "auto", "benchmark"],
)
def test_one_message_names_the_column_and_the_value(fit):
    frame = pd.DataFrame(X[:60], columns=list("abcde")).assign(c=np.r_[-999, X[1:60, 2]])
    with pytest.warns(UserWarning, match="-999.0 in the column 'c'; 9999.0 in the target") as caught:
        fit(frame, np.r_[y[0], 9999, y[2:60]])
    assert sum("9999" in str(each.message) for each in caught) == 1


@pytest.mark.parametrize("code", [9999, -999, 1e30])
@pytest.mark.parametrize("count", [1, 15])
@pytest.mark.parametrize(("kernel", "column"), [("rbf", 3), ("rbf", 5), ("linear", 5)])
def test_codes_set_neither_the_scale_nor_gamma(kernel, code, count, column):
    dirty = np.c_[X, y]
    dirty[:count, column] = code
    clean, model = (
        TableEstimator(SVR(kernel=kernel)).fit(*data) for data in [(X, y), (dirty[:, :5], dirty[:, 5])]
    )
    assert model.score(NEW, TRUTH) > clean.score(NEW, TRUTH) - 0.02


@pytest.mark.parametrize("code", [9999, 1e36])
@pytest.mark.parametrize(
    "search",
    [
        SVRCV(epsilon=0.1, scale=True, cv=3),
        SVRCV(epsilon=0.1, cv=3),
        SVRCV(loss=Pinball(), scale=True, cv=3),
        AutoSVR(kernel="rbf"),
    ],
    ids=["scaled", "unscaled", "pinball", "auto"],
)
def test_codes_in_every_fold_do_not_decide_the_tuning(search, code):
    dirty = np.c_[X, y][:150]
    dirty[::30, 5], dirty[7, 0] = code, 9999
    errors = search.fit(dirty[:, :5], dirty[:, 5]).predict(NEW) - TRUTH
    assert 1 - np.mean(errors**2) / TRUTH.var() > 0.88


@pytest.mark.parametrize("draw", ["normal", "lognormal", "exponential", "rare flag", "mostly zero", "counts"])
def test_clean_columns_keep_their_mean_and_deviation(draw):
    random = np.random.default_rng(0)
    columns = {
        "rare flag": lambda size: random.random(size) < 0.01,
        "mostly zero": lambda size: (random.random(size) < 0.1) * random.lognormal(5, 0.7, size),
        "counts": lambda size: random.poisson(0.3, size),
    }.get(draw, getattr(random, draw, None))(size=(1000, 20)).astype(float)
    scaling = Scaling.of(columns, None, np.ones(1000), centre=True, exempt=False)
    assert not scaling.far
    assert_allclose([scaling.x_centre, scaling.x_scale], [columns.mean(axis=0), columns.std(axis=0)])


@pytest.mark.parametrize(("rows", "coded", "zeros"), [(200, 60, 0), (8, 1, 0), (16, 2, 0), (200, 5, 170)])
def test_one_code_is_far_in_many_rows_a_small_table_or_among_zeros(rows, coded, zeros):
    clean = np.r_[y[: rows - coded - zeros], np.zeros(zeros)]
    scaling = Scaling.of(X[:rows], np.r_[clean, [9999] * coded], np.ones(rows), centre=True, exempt=False)
    assert_allclose([scaling.y_centre, scaling.y_scale], [clean.mean(), clean.std()])


@pytest.mark.parametrize("codes", [(9999, 9999), (-999, 9999), (99, 9999)], ids=str)
def test_codes_in_one_row_do_not_bear_each_other_out(codes):
    dirty = np.c_[X[:, 0], X[:, 0] + 0.01 * y]
    dirty[:3] = codes
    scaling = Scaling.of(dirty[:, :1], dirty[:, 1], np.ones(300), centre=True, exempt=False)
    assert_allclose([scaling.x_scale[0], scaling.y_scale], dirty[3:].std(axis=0))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    "feature",
    [
        np.repeat([0, 0.001, 0.01, 0.1, 0.3, 1, 3, 10, 100, 1000], 3),
        np.r_[np.arange(29), 5000],
        np.arange(30) < 3,
    ],
    ids=["doses", "one giant", "a small group"],
)
def test_far_values_that_the_table_bears_out_are_real(layout, feature):
    points, target = np.c_[X[:30, 0], feature], 40 * feature + X[:30, 1]
    scaling = Scaling.of(layout(points), target, np.ones(30), centre=True, exempt=False)
    assert not scaling.far
    assert scaling.y_scale == pytest.approx(target.std())


def test_a_far_value_does_not_set_a_sparse_columns_scale():
    dirty = sparse.csr_array(np.where(np.arange(300)[:, None] == 0, 9999, X * (X > 0.5)))
    scaled = Scaling.of(dirty, None, np.ones(300), centre=True, exempt=False).features(dirty)
    assert scaled[1:].max(axis=0).toarray().min() > 0.6
