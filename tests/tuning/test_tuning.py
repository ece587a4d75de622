import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from own_losses import Expectile, Lopsided
from scipy import sparse
from sklearn import svm
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import mean_absolute_error, mean_pinball_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from qpsvr import SVR, SVRCV, Huber, NuTube, Pinball, load, plot, save

pytestmark = pytest.mark.filterwarnings("ignore:The best point is on the edge")

rng = np.random.default_rng(0)
X = rng.normal(size=(75, 3))
Y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.3 * rng.normal(size=75)
WEIGHTS = rng.uniform(0.5, 2, size=75)
GRID = {"C": [3, 0.3], "epsilon": [0.05, 0.3, 0.1], "gamma": [0.1, 0.5]}
FOLDS = KFold(3, shuffle=True, random_state=0)
#: LIBSVM's float32 kernel, or two gaps of 1e-8, move a score by about this much at most.
SCORE_ERROR = 1e-4


def scores(search):
    return search.cv_results_["mean_test_score"]


@parametrize_with_checks([SVRCV(C=[1, 10], epsilon=0.1, gamma="scale", cv=2)])
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_the_results_are_those_of_a_grid_search(scoring):
    ours = SVRCV(**GRID, cv=FOLDS, scoring=scoring).fit(X, Y)
    theirs = GridSearchCV(svm.SVR(tol=1e-9), GRID, cv=FOLDS, scoring=scoring).fit(X, Y)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert set(ours.cv_results_) >= set(theirs.cv_results_)
    for key in theirs.cv_results_:
        if key.endswith("test_score") or key.startswith("param_"):
            assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=SCORE_ERROR)
    assert (ours.best_params_, ours.best_index_) == (theirs.best_params_, theirs.best_index_)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=SCORE_ERROR)
    assert ours.score(X, Y) == pytest.approx(theirs.score(X, Y), abs=SCORE_ERROR)
    assert_array_equal(ours.predict(X), SVR(**ours.best_params_).fit(X, Y).predict(X))
    assert ours.certificate_.certified
    assert ours.cv_results_["max_relative_gap"].max() <= 1e-8


def test_weights_count_in_fits_and_scores_and_groups_shape_the_folds():
    groups, cv = np.arange(75) % 7, GroupKFold(3)
    search = SVRCV(2, 0.1, "scale", cv=cv, scoring="neg_mean_absolute_error").fit(X, Y, WEIGHTS, groups)
    for fold, (train, test) in enumerate(cv.split(X, Y, groups)):
        f = SVR(C=2).fit(X[train], Y[train], WEIGHTS[train]).predict(X[test])
        error = mean_absolute_error(Y[test], f, sample_weight=WEIGHTS[test])
        assert search.cv_results_[f"split{fold}_test_score"] == pytest.approx(-error, abs=SCORE_ERROR)


def test_a_scorer_sees_each_points_model_and_one_without_weights_is_reported():
    with pytest.warns(UserWarning, match="unweighted"):
        search = SVRCV(
            [1, 2], [0.1, 0.2], 0.5, cv=2, scoring=lambda model, X, y: model.C + model.epsilon
        ).fit(X, Y, WEIGHTS)
    assert_allclose(scores(search), [1.1, 1.2, 2.1, 2.2])


def test_scaling_is_fitted_inside_each_fold():
    frame, y = pd.DataFrame(X * [1, 100, 1e4] + 50, columns=list("abc")), 30 * Y + 1000
    options = {"cv": FOLDS, "scoring": "neg_mean_absolute_error"}
    ours = SVRCV(**GRID, scale=True, **options).fit(frame, y)
    scaled = TransformedTargetRegressor(make_pipeline(StandardScaler(), SVR()), transformer=StandardScaler())
    grid = {f"regressor__svr__{name}": values for name, values in GRID.items()}
    theirs = GridSearchCV(scaled, grid, **options).fit(frame, y)
    assert_allclose(scores(ours), scores(theirs), atol=30 * SCORE_ERROR)
    assert_allclose(ours.predict(frame), theirs.predict(frame), atol=30 * SCORE_ERROR)
    assert_array_equal(ours.best_estimator_.predict(frame), ours.predict(frame))


def test_sparse_and_precomputed_input_give_the_scores_of_dense():
    grid = {"C": [1, 5], "epsilon": [0.1, 0.2], "cv": FOLDS}
    expected = scores(SVRCV(gamma=0.5, **grid).fit(X, Y))
    assert_allclose(scores(SVRCV(gamma=0.5, **grid).fit(sparse.coo_matrix(X), Y)), expected, atol=SCORE_ERROR)
    for container in np.asarray, sparse.csr_array:
        search = SVRCV(kernel="precomputed", **grid).fit(container(rbf_kernel(X, gamma=0.5)), Y)
        assert_allclose(scores(search), expected, atol=SCORE_ERROR)
        assert set(search.best_params_) == {"C", "epsilon"}


@pytest.mark.parametrize(
    "arguments", [{}, {"kernel": "linear"}, {"kernel": "laplacian", "loss": "squared_epsilon_insensitive"}]
)
def test_the_default_grid_follows_the_units_of_the_data(arguments):
    cv = [(np.arange(20), np.arange(20, 40))]
    plain = SVRCV(cv=cv, **arguments).fit(X[:40], Y[:40])
    moved = SVRCV(cv=cv, **arguments).fit(X[:40] * 300 + [0, 2000, -50], Y[:40] / 1000 + 7)
    assert moved.best_score_ == pytest.approx(plain.best_score_, abs=SCORE_ERROR)
    assert_allclose(np.median(scores(moved)), np.median(scores(plain)), atol=10 * SCORE_ERROR)


def test_a_loss_object_has_its_epsilon_varied_only_on_request():
    assert set(SVRCV([1, 2], gamma=0.5, loss=NuTube(0.3), cv=2).fit(X, Y).best_params_) == {"C", "gamma"}
    search = SVRCV(1, [0.05, 9], 0.5, loss=Pinball(0.6), cv=2).fit(X, Y)
    assert search.best_estimator_.loss == Pinball(0.6, 0.05)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_best_point_on_the_edge_is_reported_unless_nothing_lies_beyond():
    with pytest.warns(UserWarning, match="C=0.1 is the largest"):
        SVRCV([0.001, 0.01, 0.1], 0.1, 0.5, cv=FOLDS).fit(X, Y)
    assert SVRCV([0.01, 2, 1000], [0, 2], 0.5, cv=FOLDS).fit(X, Y).best_params_["epsilon"] == 0


@pytest.mark.parametrize("backend", ["sequential", "threading", "loky"])
def test_misses_inside_workers_are_reported_once(backend):
    with joblib.parallel_config(backend), pytest.warns(ConvergenceWarning) as caught:
        search = SVRCV([5, 10], 0.1, [0.3, 0.5], cv=3, max_iter=2, n_jobs=2, refit=False).fit(X, Y)
    [miss] = [warning for warning in caught if warning.category is ConvergenceWarning]
    assert "12 of 12 fits" in str(miss.message)
    assert "max_iter" in str(miss.message)
    assert_array_equal(search.cv_results_["uncertified_fits"], 3)
    with pytest.raises(ValueError, match="refit=False"):
        search.predict(X)


def test_threads_change_no_score():
    assert_array_equal(scores(SVRCV(**GRID, n_jobs=2).fit(X, Y)), scores(SVRCV(**GRID, n_jobs=1).fit(X, Y)))


def test_a_dask_cluster_gives_the_result_of_a_local_run():
    distributed = pytest.importorskip("distributed")
    local = SVRCV(**GRID, cv=FOLDS).fit(X, Y)
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=2, scheduler_kwargs=no_dashboard, **loopback
        ) as cluster,
        distributed.Client(cluster) as client,
        distributed.get_task_stream(client) as stream,
        joblib.parallel_config(backend="dask"),
    ):
        remote = SVRCV(**GRID, cv=FOLDS).fit(X, Y)
    assert len(stream.data) >= 6  # Three folds by two values of gamma.
    assert_array_equal(scores(remote), scores(local))
    assert remote.best_params_ == local.best_params_


@pytest.mark.parametrize("verbose", [None, True])
def test_the_progress_bar_goes_to_standard_error_when_asked_for(verbose, capsys):
    SVRCV(1, 0.1, 0.5, verbose=verbose).fit(X, Y)
    captured = capsys.readouterr()
    assert ("100%" in captured.err) == bool(verbose)
    assert not captured.out


@pytest.mark.filterwarnings("ignore:R.2 score is not well-defined")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"C": [1, -1]}, "C must"),
        ({"epsilon": []}, "epsilon must"),
        ({"gamma": ["wide"]}, "gamma must"),
        ({"kernel": "linear"}, "takes no gamma"),
        ({"loss": NuTube()}, "no epsilon to vary"),
        ({"loss": Huber(epsilon=np.full(12, 0.1))}, "one epsilon per row"),
        ({"scoring": ["r2", "neg_max_error"]}, "scoring must"),
        ({"delta": [1, 2]}, "reads delta"),
        ({"degree": [2, 3]}, "reads degree"),
        ({"loss_params": {"tau": [0.5]}}, "no Loss object"),
        ({"loss_params": [0.5]}, "must be a dict"),
        ({"loss": Pinball(), "loss_params": {"tau": [0.5, 2]}}, "tau must"),
        ({"loss": ["huber", "square"]}, "loss must"),
        ({"kernel": ["rbf", "precomputed"]}, "cannot be one of a list"),
        ({"refit": "r2"}, "refit must"),
        ({"kernel": "precomputed", "scale": True}, "no features to standardise"),
        ({"cv": LeaveOneOut()}, "No point of the grid has a score"),
    ],
)
def test_a_search_that_cannot_be_done_is_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        SVRCV(**{"C": 1, "epsilon": 0.1, "gamma": 0.5, **arguments}).fit(X[:12], Y[:12])


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        ([], "no splits"),
        ([(range(60), range(60, 99))], "positions among X's 75 rows"),
        ([(range(20, 75), range(20))], "Split 0 of cv has no test row"),
        ([(range(50), range(50, 75)), (range(20), range(20, 75))], "Split 1 of cv has no training row"),
    ],
)
def test_splits_that_cannot_be_scored_are_refused_by_name(cv, message):
    with pytest.raises(ValueError, match=message):
        SVRCV(1, 0.1, 0.5, cv=cv).fit(X, Y, np.arange(75) >= 20)


def test_a_splitter_is_given_the_callers_own_table():
    class ByYear:
        def split(self, X, y, groups):
            yield X.index < 2000, y.index >= 2000

    frame = pd.DataFrame(X, index=range(1950, 2025))
    search = SVRCV(1, 0.1, 0.5, cv=ByYear()).fit(frame, pd.Series(Y, frame.index))
    expected = SVR(gamma=0.5).fit(X[:50], Y[:50]).score(X[50:], Y[50:])
    assert search.best_score_ == pytest.approx(expected, abs=SCORE_ERROR)


def test_a_scaled_winner_reads_columns_by_name_also_from_a_file(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "A", " a b"])
    search = SVRCV(1, 0.1, 0.5, scale=True).fit(frame, Y)
    save(search, tmp_path / "search.model")
    for best in search.best_estimator_, load(tmp_path / "search.model").best_estimator_:
        assert_array_equal(best.predict(frame.iloc[:, ::-1]), search.predict(frame))


def test_a_quantile_is_tuned_and_scored_by_its_own_loss(tmp_path):
    points, targets = make_friedman1(1200, 5, noise=2, random_state=0)
    new, truth = points[200:], targets[200:]
    low, high = (
        SVRCV(gamma=[0.04, 0.2], loss=Pinball(tau), scale=True, cv=3).fit(points[:200], targets[:200])
        for tau in (0.05, 0.95)
    )
    assert np.mean((low.predict(new) <= truth) & (truth <= high.predict(new))) > 0.75
    save(high, tmp_path / "model")
    for search in high, load(tmp_path / "model"):
        assert search.score(new, truth) == pytest.approx(
            -mean_pinball_loss(truth, high.predict(new), alpha=0.95)
        )


def test_a_loss_of_your_own_is_its_own_score():
    search = SVRCV(C=1, gamma=0.5, loss=Expectile(0.9), solver="cvxpy-primal", cv=2).fit(X, Y)
    assert search.score(X, Y) == pytest.approx(-Expectile(0.9).value(Y - search.predict(X), Y).mean())


def test_a_search_runs_on_joblibs_multiprocessing_backend():
    with joblib.parallel_config("multiprocessing"):
        found = SVRCV(**GRID, cv=FOLDS, n_jobs=2).fit(X, Y)
    assert_array_equal(scores(found), scores(SVRCV(**GRID, cv=FOLDS).fit(X, Y)))


def test_groups_stay_whole_in_the_default_folds():
    groups = np.array(list("abcdefg"))[np.arange(75) % 7]
    expected = scores(SVRCV(**GRID, cv=GroupKFold(5)).fit(X, Y, groups=groups))
    assert_array_equal(scores(SVRCV(**GRID).fit(X, Y, groups=groups)), expected)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_default_axis_is_extended_until_the_best_point_is_inside(tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (240, 1))
    y = np.sin(25 * x[:, 0]) + np.sin(70 * x[:, 0]) + 0.1 * np.random.default_rng(1).normal(size=240)
    search = SVRCV(epsilon=0.1, cv=FOLDS).fit(x, y)
    tried = search.cv_results_["param_gamma"]
    assert 25 / x.var() < search.best_params_["gamma"] < tried.max()
    assert search.best_score_ > 0.9
    assert np.sum(tried == tried.max()) < np.sum(tried == tried.min())  # Only neighbours are added.
    direct = SVRCV(**search.best_params_, cv=FOLDS).fit(x, y)
    assert search.best_score_ == pytest.approx(direct.best_score_, abs=SCORE_ERROR)
    assert plot.tuning_surface(search, ax=Figure().add_subplot()).collections


def test_an_extension_stops_where_fits_can_no_longer_be_certified():
    search = SVRCV(epsilon=0, cv=FOLDS).fit(X, X[:, 0] * X[:, 1])
    assert search.cv_results_["param_C"].max() > 1000
    assert not search.cv_results_["uncertified_fits"].any()


def test_lists_are_varied_only_where_they_are_read(tmp_path):
    losses = ["huber", "epsilon_insensitive", NuTube(), Pinball()]
    lists = {"loss": losses, "delta": [0.1, 1], "kernel": ["rbf", "poly"], "degree": [1, 2]}
    own = {"nu": [0.2, 0.6], "tau": [0.4, 0.5]}
    search = SVRCV(2, 0.1, 0.3, **lists, loss_params=own, cv=FOLDS, scoring="r2").fit(X, Y)
    assert len(scores(search)) == (2 + 1 + 2 + 2) * (1 + 2)
    for params, score in zip(search.cv_results_["params"], scores(search), strict=True):
        params = dict(params)
        if "nu" in params:
            params["loss"] = NuTube(params.pop("nu"))
        if "tau" in params:
            params["loss"] = Pinball(params.pop("tau"), params.pop("epsilon"))
        expected = cross_val_score(SVR(**params), X, Y, cv=FOLDS, scoring="r2").mean()
        assert score == pytest.approx(expected, abs=SCORE_ERROR)
    save(search, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.cv_results_["params"] == search.cv_results_["params"]
    assert loaded.score(X, Y) == search.score(X, Y)


def test_the_parameters_of_a_loss_of_your_own_are_searched_by_one_common_score():
    search = SVRCV(2, gamma=0.3, loss=Lopsided(5), loss_params={"above": [0.02, 1, 50]}, cv=FOLDS).fit(X, Y)
    assert search.best_params_["above"] == search.best_estimator_.loss.above == 1
    assert search.score(X, Y) == search.best_estimator_.score(X, Y)


def test_one_delta_serves_the_loss_that_reads_it():
    search = SVRCV(2, 0.1, 0.3, loss=["huber", Huber(0.2)], delta=0.2, cv=FOLDS).fit(X, Y)
    assert scores(search)[0] == pytest.approx(scores(search)[1], abs=SCORE_ERROR)


@pytest.mark.filterwarnings("error:Unscaled")
def test_unscaled_columns_are_named_if_and_only_if_they_are_the_trouble():
    frame, grid = pd.DataFrame(X, columns=list("abc")), {"C": [1, 4], "epsilon": 0.1, "cv": FOLDS}
    with pytest.warns(UserWarning, match="Unscaled columns.*'c' varies.*scale=True"):
        SVRCV(**grid).fit(frame * [1, 1, 1000], Y)
    SVRCV(**grid).fit(frame * [1, 1, 0.001], Y)  # The column that vanishes is noise.
    SVRCV(**grid, scale=True).fit(frame * [1, 1, 1000], Y)


def test_the_default_costs_follow_the_size_of_the_weights():
    plain, heavy = (SVRCV(None, 0.1, 0.5, cv=FOLDS).fit(X, Y, unit * WEIGHTS) for unit in (1, 4.0**12))
    assert_allclose(scores(heavy), scores(plain), atol=SCORE_ERROR)
    assert plain.split_ == "3 shuffled folds"


def test_one_heavy_row_decides_neither_the_scaling_nor_the_default_score():
    weights = np.append(1e9, np.ones(49))
    plain, heavy = (SVRCV(epsilon=0.1, scale=True, cv=FOLDS).fit(X[:50], Y[:50], w) for w in (None, weights))
    assert heavy.score(X[50:], Y[50:]) > plain.score(X[50:], Y[50:]) - 0.2
