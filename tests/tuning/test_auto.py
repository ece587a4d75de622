"""``AutoSVR`` finds a good model in a raw table, and says which features it uses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from own_losses import Lopsided
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

from qpsvr import SVR, SVRCV, AutoSVR, Hinge, NuTube, Pinball, TableEstimator, audit
from qpsvr.tuning import tuner

X, TRUTH = make_friedman1(1200, 8, random_state=0)
Y = TRUTH + np.random.default_rng(0).normal(size=1200)
TRAIN, TEST = slice(200), slice(200, None)


def error_of(model):
    return root_mean_squared_error(TRUTH[TEST], model.predict(X[TEST]))


@pytest.fixture(scope="module")
def fitted():
    return AutoSVR().fit(X[TRAIN], Y[TRAIN])


@pytest.mark.filterwarnings("ignore:Neighbouring rows")
@parametrize_with_checks(
    [AutoSVR(kernel="rbf", max_evaluations=2)],
)
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


def test_it_beats_one_gamma_where_some_features_are_noise_and_names_those(fitted):
    assert error_of(fitted) < 0.7 * error_of(SVRCV(scale=True, epsilon=0.1).fit(X[TRAIN], Y[TRAIN]))
    # The total effects of Friedman's function: the first two interact, and the rest are added.
    assert_allclose(fitted.relevance_, [0.25, 0.25, 0.09, 0.33, 0.08, 0, 0, 0], atol=0.05)
    assert fitted.relevance_.sum() == pytest.approx(1)
    assert audit(fitted, X[TRAIN], Y[TRAIN]).certified
    assert fitted.split_ == "5 shuffled folds"
    rebuilt = TableEstimator(SVR(**fitted.best_params_)).fit(X[TRAIN], Y[TRAIN])
    assert_array_equal(rebuilt.predict(X), fitted.predict(X))


@pytest.mark.parametrize("weight", [1e3, 1e6])
def test_one_heavy_row_does_not_decide_the_tuning(fitted, weight):
    for row in 3, 20:
        model = AutoSVR().fit(X[TRAIN], Y[TRAIN], np.where(np.arange(200) == row, weight, 1))
        assert error_of(model) < 1.5 * error_of(fitted)


@pytest.mark.filterwarnings("error::UserWarning")
def test_copies_of_a_row_stay_in_one_fold(fitted):
    model = AutoSVR().fit(np.repeat(X[TRAIN], 2, axis=0), np.repeat(Y[TRAIN], 2))
    assert "repeated rows together" in model.split_
    assert error_of(model) < 1.3 * error_of(fitted)


def test_a_hard_tube_that_was_tuned_on_a_sample_is_widened_for_all_the_rows():
    model = AutoSVR(loss="hard_tube", kernel="rbf", max_rows=40, max_evaluations=15).fit(X[:300, :2], Y[:300])
    assert (
        np.abs(Y[:300] - model.predict(X[:300, :2])).max()
        < 1.0001 * model.best_params_["epsilon"] * Y[:300].std()
    )


def test_units_change_nothing(fitted):
    units = 10.0 ** np.arange(-4, 4)
    moved = AutoSVR().fit(X[TRAIN] * units + 7, Y[TRAIN] * 1e6 - 3, np.full(200, 1e3))
    # Rounding sends the optimiser along a slightly different way.
    assert_allclose((moved.predict(X[TEST] * units + 7) + 3) / 1e6, fitted.predict(X[TEST]), atol=0.3)


def test_missing_value_codes_and_typing_errors_cost_little(fitted):
    points, y = X[TRAIN].copy(), Y[TRAIN].copy()
    points[:3, 0], y[10:20], y[20:23] = 99999, -9999, y[20:23] * 10
    assert error_of(AutoSVR().fit(points, y)) < 2 * error_of(fitted)


def test_a_signal_too_fine_for_the_first_kernel_is_found():
    points = np.random.default_rng(0).uniform(-1, 1, (900, 2))
    y = np.sin(7 * points).prod(axis=1)
    assert AutoSVR(kernel="rbf").fit(points[:300], y[:300]).score(points[300:], y[300:]) > 0.9


def test_a_text_column_is_one_feature():
    towns = np.random.default_rng(0).choice(["Oslo", "Rome", "Lima"], 120)
    frame = pd.DataFrame({"size": X[:120, 0], "town": towns, "noise": X[:120, 1]})
    y = frame["size"] + 3 * (frame.town == "Rome") + (Y - TRUTH)[:120] / 20
    model = AutoSVR().fit(frame, y)
    assert list(model.relevance_table().index) == ["town", "size", "noise"]
    assert len(set(model.best_params_["gamma"][1:4])) == 1
    assert model.score(frame.iloc[:, ::-1], y) > 0.99


@pytest.mark.parametrize(
    "loss",
    ["epsilon_insensitive", "squared_epsilon_insensitive", "hard_tube", NuTube(0.4), Lopsided(1.2)],
    ids=str,
)
def test_every_loss_is_tuned(loss):
    model = AutoSVR(loss=loss, kernel="rbf", max_evaluations=20).fit(X[TRAIN], Y[TRAIN])
    assert model.certificate_.certified
    assert error_of(model) < 1.6  # A straight line has 2.5.


def test_a_hard_tube_is_widened_until_it_holds_repeated_points():
    model = AutoSVR(loss="hard_tube", max_evaluations=12).fit(
        X[np.arange(60) % 20], Y[np.arange(60) % 20] + X[:60, 7] * 6
    )
    assert model.certificate_.certified


def test_a_quantile_is_tuned_by_its_own_loss():
    model = AutoSVR(loss=Pinball(0.8), kernel="rbf").fit(X[TRAIN], Y[TRAIN])
    assert 0.65 < np.mean(Y[TEST] <= model.predict(X[TEST])) < 0.9
    assert model.score(X[TEST], Y[TEST]) < 0


def test_rows_without_weight_change_nothing():
    weights, y = np.arange(100) < 80, np.append(Y[:80], np.full(20, 50))
    with_them, without = (
        AutoSVR(max_evaluations=4).fit(*data) for data in ((X[:100], y, weights), (X[:80], y[:80]))
    )
    assert_allclose(with_them.predict(X[TEST]), without.predict(X[TEST]), atol=1e-4)


def test_groups_are_kept_whole_also_in_a_sample(monkeypatch):
    seen, descend = [], tuner.descend
    monkeypatch.setattr(tuner, "descend", lambda loss, *more: seen.append(loss) or descend(loss, *more))
    groups = np.arange(1200) % 12
    model = AutoSVR(max_rows=100, kernel="rbf").fit(np.column_stack([X, groups]), Y, groups=groups)
    for train, test in seen[0].splits.folds:
        assert len(train) < 100
        assert not set(seen[0].problem.X[train, -1]) & set(seen[0].problem.X[test, -1])
    assert model.split_ == "5 folds of whole groups, on a sample of 100 rows"
    assert len(model.certificate_.regions) == 1200
    assert root_mean_squared_error(TRUTH, model.predict(np.column_stack([X, groups]))) < 0.7


def test_very_many_sparse_features_share_one_gamma():
    points = sparse.hstack([X[TRAIN], sparse.random(200, 3000, 0.001, random_state=0)], format="csr")
    model = AutoSVR(kernel="rbf").fit(points, Y[TRAIN])
    assert np.ndim(model.best_params_["gamma"]) == 0
    assert set(model.relevance_table().index[:3]) == {0, 1, 3}


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_time_series_is_not_shuffled_in_silence(capsys):
    walk, quick = np.cumsum(Y[:100] - TRUTH[:100]), {"max_evaluations": 1, "kernel": "rbf"}
    with pytest.warns(UserWarning, match="time series.*5 shuffled folds.*TimeSeriesSplit"):
        AutoSVR(**quick).fit(X[:100], walk)
    with pytest.warns(UserWarning, match="indexed by time"):
        AutoSVR(**quick).fit(pd.DataFrame(X[:100], pd.date_range("2020", periods=100)), Y[:100])
    assert "in time order" in AutoSVR(cv=TimeSeriesSplit(3), **quick).fit(X[:100], walk).split_
    by_number = AutoSVR(cv=3, verbose=True, **quick).fit(X[:100], walk)
    assert by_number.cv_loss_ == AutoSVR(cv=KFold(3), **quick).fit(X[:100], walk).cv_loss_
    assert "3 folds of consecutive rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("points", "y"), [(X[:30], np.full(30, 2.5)), (np.ones((30, 2)), Y[:30]), (X[:3], Y[:3])]
)
def test_a_table_with_nothing_to_learn_gets_a_constant(points, y):
    model = AutoSVR().fit(points, y)
    assert np.all((y.min() <= model.predict(points)) & (model.predict(points) <= y.max()))
    assert np.isfinite(model.relevance_).all()


def test_threads_change_nothing(fitted):
    assert_array_equal(AutoSVR(n_jobs=1).fit(X[TRAIN], Y[TRAIN]).predict(X), fitted.predict(X))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kernel": "linear"}, "SVRCV takes any"),
        ({"loss": Hinge()}, "regressor"),
        ({"loss": "nu"}, "loss must"),
        ({"max_rows": 1}, "max_rows must"),
        ({"max_evaluations": 0}, "max_evaluations must"),
        ({"random_state": None}, "random_state must"),
        ({"cv": 50}, "Too few rows for 50 folds"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        AutoSVR(**arguments).fit(X[:20], Y[:20])
