"""The intervals are those of the definition, and cover what they claim."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from qpsvr import RBF, SVC, SVR, SVRCV, AutoSVR, JackknifePlus, NuSVR, QuantileSVR, TableEstimator, audit
from qpsvr.variants import IntervalSVR, MultiOutputSVR, SVRPlus

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(39, 2)), rng.normal(size=(5, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.3 * rng.normal(size=39)
SHUFFLED = KFold(10, shuffle=True, random_state=0)


def by_definition(estimator, splits, rank=36, **rows):
    """Of 39 rows, the 90% interval takes the 36th."""
    lows, highs = [], []
    for train, test in splits:
        model = clone(estimator).fit(X[train], Y[train], **{name: each[train] for name, each in rows.items()})
        for size in np.abs(Y[test] - model.predict(X[test])):
            lows.append(model.predict(NEW) - size)
            highs.append(model.predict(NEW) + size)
    return np.column_stack([np.sort(lows, axis=0)[-rank], np.sort(highs, axis=0)[rank - 1]])


@pytest.mark.filterwarnings("ignore:Neighbouring rows")
@parametrize_with_checks([JackknifePlus(SVR())])
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator", [SVR(gamma=0.5), NuSVR(gamma=0.5), QuantileSVR(kernel="linear")], ids=str
)
def test_our_machines_get_the_jackknife_of_refits(estimator):
    model = JackknifePlus(estimator).fit(X, Y)
    assert model.split_ == "leave-one-out"
    expected = by_definition(clone(estimator).set_params(tol=1e-11), LeaveOneOut().split(X))
    assert_allclose(model.predict_interval(NEW), expected, atol=1e-6)
    assert_array_equal(model.predict(NEW), clone(estimator).fit(X, Y).predict(NEW))
    assert audit(model, X, Y).certified


@pytest.mark.filterwarnings("ignore:The best point")
@pytest.mark.parametrize(
    ("estimator", "rows"),
    [
        (SVR(cache_size=0.04), {}),
        (SVRCV([1, 10], 0.1, 0.5, cv=2), {}),
        (AutoSVR(max_evaluations=2, kernel="rbf", cv=2), {}),
        (SVRPlus(), {"privileged": X[:, :1] ** 2}),
        (make_pipeline(StandardScaler(), Ridge()), {}),
    ],
    ids=["too large", "search", "auto", "variant", "foreign"],
)
def test_other_regressors_are_refitted_whole_in_folds(estimator, rows):
    model = JackknifePlus(estimator).fit(X, Y, **rows)
    assert model.split_ == "10 shuffled folds"
    assert_allclose(
        model.predict_interval(NEW), by_definition(estimator, SHUFFLED.split(X), **rows), atol=1e-12
    )


def test_groups_are_left_out_whole():
    groups = np.arange(39) % 4
    model = JackknifePlus(SVR()).fit(X, Y, groups=groups)
    assert_allclose(model.predict_interval(NEW), by_definition(SVR(), GroupKFold(4).split(X, groups=groups)))


@pytest.mark.parametrize("cv", [None, SHUFFLED], ids=["paths", "folds"])
def test_every_form_of_the_data_gives_the_same_intervals(cv):
    expected = JackknifePlus(SVR(gamma=0.5), cv=cv).fit(X, Y).predict_interval(NEW)
    for estimator, points, new in (
        (SVR(gamma=0.5), sparse.coo_array(X), sparse.coo_array(NEW)),
        (SVR(gamma=0.5), X.tolist(), NEW.tolist()),
        (SVR(gamma=0.5, epsilon=np.full(39, 0.1)), X, NEW),
        (SVR(kernel="precomputed"), RBF(0.5)(X), RBF(0.5)(NEW, X)),
    ):
        found = JackknifePlus(estimator, cv=cv).fit(points, Y).predict_interval(new)
        assert_allclose(found, expected, atol=1e-4)  # The root of the folds' gap.


@pytest.mark.parametrize("cache_size", [2000, 0.04], ids=["paths", "folds"])
def test_a_row_without_weight_does_not_count(cache_size):
    model = JackknifePlus(SVR(gamma=0.5, cache_size=cache_size))
    expected = model.fit(X, Y).predict_interval(NEW)
    model.fit(np.vstack([NEW, X]), np.append(np.full(5, 99), Y), np.arange(44) >= 5)
    assert_allclose(model.predict_interval(NEW), expected, atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        JackknifePlus(TableEstimator(SVR())),
        JackknifePlus(TableEstimator(SVR()), cv=3),
        JackknifePlus(AutoSVR(max_evaluations=1), cv=3),
        TableEstimator(JackknifePlus(SVR())),
    ],
    ids=str,
)
def test_a_table_with_a_rare_category_gets_intervals_in_its_own_units(model):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "town": ["Lima"] + ["Oslo", "Rome"] * 19})
    plain = clone(model).fit(frame, Y).predict_interval(frame)
    moved = clone(model).fit(frame, 100 * Y + 5).predict_interval(frame.iloc[:, ::-1])
    assert_allclose(moved, 100 * plain + 5, atol=1e-2)
    assert np.mean((plain[:, 0] <= Y) & (plain[:, 1] >= Y)) >= 0.85


def test_each_output_gets_its_own_interval():
    both = np.column_stack([Y, 10 + Y])
    ends = JackknifePlus(MultiOutputSVR(), cv=3).fit(X, both).predict_interval(NEW)
    assert ends.shape == (5, 2, 2)
    assert_allclose(ends[:, 1], ends[:, 0] + 10, atol=1e-4)


@pytest.mark.parametrize("estimator", [SVR(), SVR(C=1e4, gamma=5, epsilon=0)], ids=["good", "overfitted"])
def test_intervals_cover_what_they_claim_under_heavy_tails(estimator):
    covered = []
    for seed in range(30):
        random = np.random.default_rng(seed)
        points = random.normal(size=(260, 3))
        y = points[:, 0] + random.standard_t(2, 260)
        lower, upper = JackknifePlus(estimator).fit(points[:60], y[:60]).predict_interval(points[60:], 0.8).T
        covered.append(np.mean((lower <= y[60:]) & (y[60:] <= upper)))
    assert 0.77 < np.mean(covered) < 0.87  # The mean has a standard error of 0.01.


def test_the_coverage_is_limited_by_the_rows():
    model = JackknifePlus(SVR()).fit(X[:9], Y[:9])
    narrow, wide = (np.diff(model.predict_interval(NEW, coverage)) for coverage in (0.01, 0.9))
    assert ((narrow >= 0) & (narrow < wide)).all()
    with pytest.raises(ValueError, match=r"0\.95 needs at least 19 training rows, but there were 9"):
        model.predict_interval(NEW, 0.95)
    with pytest.raises(ValueError, match="coverage must"):
        model.predict_interval(NEW, 90)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_time_series_gets_a_warning_unless_the_split_was_chosen():
    with pytest.warns(UserWarning, match="time series.*too narrow for later rows"):
        JackknifePlus(SVR()).fit(X, np.sort(Y))
    assert JackknifePlus(SVR(), cv=LeaveOneOut()).fit(X, np.sort(Y)).split_ == "leave-one-out"


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (JackknifePlus(SVC()), Y > 0, "must be a regressor"),
        (JackknifePlus(SVR), Y, "must be a regressor"),
        (JackknifePlus(SVR(), cv=TimeSeriesSplit()), Y, "test each row once"),
        (JackknifePlus(SVR(), cv=ShuffleSplit(random_state=0)), Y, "test each row once"),
        (JackknifePlus(IntervalSVR()), np.column_stack([Y, Y + 1]), "exact target"),
    ],
)
def test_what_has_no_guarantee_is_refused_with_its_cause(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


@pytest.mark.filterwarnings("error::UserWarning")
def test_copies_of_a_row_are_left_out_together():
    points = np.random.default_rng(1).normal(size=(1000, 2))
    y = points[:, 0] + 0.3 * np.random.default_rng(2).normal(size=1000)
    model = JackknifePlus(SVR(C=100, gamma=20)).fit(np.repeat(points[:100], 2, axis=0), np.repeat(y[:100], 2))
    lower, upper = model.predict_interval(points[100:]).T
    assert model.split_ == "10 shuffled folds that keep repeated rows together"
    assert np.mean((lower <= y[100:]) & (y[100:] <= upper)) > 0.82
    assert JackknifePlus(SVR()).fit(X, Y.round()).split_ == "leave-one-out"  # Only the targets repeat.


def test_groups_reach_a_search_and_are_never_cut():
    groups, search = np.arange(39) % 4, GridSearchCV(SVR(), {"C": [1, 2]}, cv=GroupKFold(2))
    assert JackknifePlus(search).fit(X, Y, groups=groups).split_ == "4 folds of whole groups"
    with pytest.raises(ValueError, match="one group on both sides"):
        JackknifePlus(SVR(), cv=LeaveOneOut()).fit(X, Y, groups=groups)


def test_any_regressor_can_leave_out_each_row_that_has_weight():
    model = JackknifePlus(Ridge(), cv=LeaveOneOut()).fit(
        np.vstack([X, NEW]), np.append(Y, np.zeros(5)), np.arange(44) < 39
    )
    assert_allclose(model.predict_interval(NEW), by_definition(Ridge(), LeaveOneOut().split(X)))


def test_copies_are_found_among_text_and_repeated_measurements_are_none():
    frame = pd.DataFrame({"a": X[:, 0], "town": ["Oslo", "Rome", "Lima"] * 13})
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), ["town"])), Ridge())
    assert "repeated rows" in JackknifePlus(pipeline).fit(pd.concat([frame] * 2), np.tile(Y, 2)).split_
    assert JackknifePlus(SVR()).fit(np.sign(X), Y.round()).split_ == "leave-one-out"
