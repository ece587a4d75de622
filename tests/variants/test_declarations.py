"""Tables, searches, intervals and benchmarks scale and score what each model aims at."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from qpsvr import (
    RBF,
    SVR,
    SVRCV,
    Formulation,
    FormulationRegressor,
    Function,
    JackknifePlus,
    Pinball,
    QuantileSVR,
    TableEstimator,
    benchmark,
)
from qpsvr.variants import (
    ExpectileSVR,
    GradientSVR,
    IntervalSVR,
    JointQuantileSVR,
    MultiOutputSVR,
    RankSVM,
    SVRPlus,
)

POINTS, TARGETS = make_friedman1(400, 5, noise=1, random_state=0)
X, y, NEW, TRUTH = POINTS[:90], TARGETS[:90], POINTS[90:], TARGETS[90:]
DAYS = 60 * np.exp(y / 8)
EVENT, TIME = DAYS < 600, np.minimum(DAYS, 600)
ENDS = np.c_[TIME, np.where(EVENT, TIME, np.inf)]

every_wrapper = pytest.mark.parametrize(
    "wrap",
    [lambda model: model, make_pipeline, lambda model: GridSearchCV(model, {"C": [1]}, cv=2)],
    ids=["alone", "pipeline", "search"],
)


@every_wrapper
def test_censored_times_give_one_model_in_days_and_in_years(wrap):
    days, years = (
        unit * TableEstimator(wrap(IntervalSVR())).fit(X, ENDS / unit).predict(NEW) for unit in (1, 365)
    )
    assert days == pytest.approx(years, abs=1)
    truth = 60 * np.exp(TRUTH / 8)
    assert r2_score(truth, days) > TableEstimator(SVR()).fit(X, TIME).score(
        NEW, truth
    )  # That ignores censoring.


@every_wrapper
def test_outputs_in_different_units_are_each_scaled(wrap):
    targets = np.outer(y, units := [1e4, 1e-3])
    targets[::5, 0] = np.nan
    found = TableEstimator(wrap(MultiOutputSVR())).fit(X, targets).predict(NEW)
    assert r2_score(np.outer(TRUTH, units), found, multioutput="raw_values").min() > 0.75


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize("model", [JointQuantileSVR(), MultiOutputSVR(), Ridge()], ids=repr)
def test_a_target_as_a_frame_of_one_column_is_scaled(model):
    found = TableEstimator(model).fit(X, pd.DataFrame({"price": 1e4 * y})).predict(NEW)
    assert r2_score(1e4 * TRUTH, found) > 0.6


class Between(FormulationRegressor):
    def read_y(self, y, rows):
        return np.asarray(y)

    def formulate(self, X, y):
        f = Function(RBF(0.1))
        return Formulation(f.squared_norm + cp.sum(cp.pos(y[:, 0] - f(X)) + cp.pos(f(X) - y[:, 1]))), {"f": f}

    def prediction(self, X, f):
        return f(X)


def test_a_class_of_your_own_declares_what_its_target_means():
    ends = 1e3 * np.c_[y - 1, y + 1]
    with pytest.raises(ValueError, match="target_kind"):
        TableEstimator(Between()).fit(X, ends)
    declared = type("Declared", (Between,), {"target_kind": "ends"})()
    assert r2_score(1e3 * TRUTH, TableEstimator(declared).fit(X, ends).predict(NEW)) > 0.6


@pytest.mark.parametrize(
    ("model", "more"),
    [
        (GridSearchCV(JointQuantileSVR(), {"points": [None, NEW]}), {}),
        (make_pipeline(JointQuantileSVR(points=NEW)), {}),
        (make_pipeline(GradientSVR()), {"gradientsvr__gradients": X}),
    ],
)
def test_an_argument_in_the_units_of_x_is_found_inside_any_wrapper(model, more):
    with pytest.raises(ValueError, match="would not be scaled"):
        TableEstimator(model).fit(X, y, **more)


@pytest.mark.parametrize(
    "wrapper", [TableEstimator, lambda model: JackknifePlus(model, cv=2)], ids=["table", "intervals"]
)
def test_a_wrapper_routes_metadata(wrapper):
    weights = 1 + np.arange(90) % 3
    plus = cross_val_score(wrapper(SVRPlus()), X, y, params={"privileged": X[:, :2]}, cv=2)
    weighted = cross_val_score(wrapper(SVR()), X, y, params={"sample_weight": weights}, cv=2)
    with sklearn.config_context(enable_metadata_routing=True):
        assert wrapper(SVRPlus()).fit(X, y, privileged=X[:, :2]).certificate_.certified
        model = wrapper(SVRPlus().set_fit_request(privileged="z"))
        assert_allclose(cross_val_score(model, X, y, params={"z": X[:, :2]}, cv=2), plus)
        model = wrapper(SVR().set_fit_request(sample_weight=True).set_score_request(sample_weight=False))
        assert_allclose(cross_val_score(model, X, y, params={"sample_weight": weights}, cv=2), weighted)


@pytest.mark.parametrize(
    "model",
    [
        QuantileSVR(quantile=0.9),
        SVR(loss=Pinball(0.9)),
        TableEstimator(make_pipeline(QuantileSVR(quantile=0.9))),
    ],
    ids=["quantile", "loss", "table"],
)
def test_a_quantiles_score_is_the_pinball_one(model):
    assert model.fit(X, y).score(NEW, TRUTH) == pytest.approx(
        d2_pinball_score(TRUTH, model.predict(NEW), alpha=0.9)
    )


def test_a_tuned_upper_quantile_lies_above_most_new_rows():
    x = (random := np.random.default_rng(0)).uniform(0, 5, (1200, 1))
    y = np.sin(x[:, 0]) + random.normal(size=1200)
    search = GridSearchCV(QuantileSVR(quantile=0.95), {"C": [1, 100], "gamma": [1, 1000]}).fit(
        x[:200], y[:200]
    )
    assert np.mean(y[200:] <= search.predict(x[200:])) > 0.9


@pytest.mark.parametrize(
    "losses", [{"loss": Pinball(), "loss_params": {"tau": [0.9, 0.95]}}, {"loss": [Pinball(0.9), "huber"]}]
)
def test_a_search_over_quantiles_needs_a_score(losses):
    with pytest.raises(ValueError, match="Pass scoring"):
        SVRCV(**losses).fit(X, y)


@pytest.mark.parametrize(
    ("models", "target", "name"),
    [
        (
            [QuantileSVR(quantile=0.9), GridSearchCV(QuantileSVR(), {"quantile": [0.9]}, cv=2)],
            y,
            "d2_pinball_0.9",
        ),
        ([RankSVM(), TableEstimator(RankSVM())], y, "share_of_pairs_in_order"),
        ([TableEstimator(IntervalSVR())], ENDS, "r2_outside_intervals"),
        ([TableEstimator(IntervalSVR())], np.rec.fromarrays([EVENT, TIME]), "r2_outside_intervals"),
        ([IntervalSVR(), ExpectileSVR(), MultiOutputSVR(), Ridge()], y, "r2"),
    ],
)
def test_a_benchmark_uses_the_score_that_the_models_share(models, target, name):
    scores = benchmark(models, (X, target), cv=3).scores
    assert set(scores["scoring"]) == {name}
    assert_allclose(scores["score"], np.ravel([cross_val_score(model, X, target, cv=3) for model in models]))


@pytest.mark.parametrize(
    "models",
    [
        [RankSVM(), Ridge()],
        [QuantileSVR(quantile=0.9), QuantileSVR(quantile=0.8)],
        [SVRCV(loss=Pinball(0.9)), SVRCV()],
        [GridSearchCV(QuantileSVR(), {"quantile": [0.5, 0.9]})],
        [TransformedTargetRegressor(ExpectileSVR(expectile=0.9))],
    ],
)
def test_a_benchmark_asks_for_a_score_if_they_share_none(models):
    with pytest.raises(ValueError, match="Choose one with scoring"):
        benchmark(models, (X, y))


@every_wrapper
def test_a_ranking_gets_no_intervals_around_its_scores(wrap):
    with pytest.raises(ValueError, match="only an order"):
        JackknifePlus(TableEstimator(wrap(RankSVM()))).fit(X, y)


def test_joint_quantiles_come_out_in_order():
    search = GridSearchCV(
        make_pipeline(MinMaxScaler(), JointQuantileSVR()), {"jointquantilesvr__C": [10]}, cv=2
    )
    assert (np.diff(TableEstimator(search).fit(X, y).predict_quantiles(POINTS)) >= 0).all()


@pytest.mark.parametrize(
    "pair", [np.c_[EVENT, TIME], np.c_[TIME, EVENT], np.c_[EVENT + 1, TIME], np.c_[9 * EVENT - 1, TIME + 9]]
)
@pytest.mark.parametrize("model", [IntervalSVR(), TableEstimator(IntervalSVR())], ids=["alone", "table"])
def test_event_and_time_are_not_taken_for_lower_and_upper(model, pair):
    with pytest.raises(ValueError, match="events and times"):
        model.fit(X, pair)


def test_a_structured_target_and_named_ends_are_not_ambiguous():
    model = TableEstimator(IntervalSVR())
    assert_allclose(
        model.fit(X, np.rec.fromarrays([EVENT, TIME])).predict(NEW), model.fit(X, ENDS).predict(NEW)
    )
    assert IntervalSVR().fit(X, pd.DataFrame({"lower": 0, "upper": y})).certificate_.certified


def test_query_numbers_of_19_digits_stay_apart():
    query = np.repeat(np.arange(9), 10)
    grade, long = np.round(4 * X[:, 3]) - query, query + 2 * 10**18
    expected = RankSVM().fit(X, np.c_[grade, query]).predict(NEW)
    as_list = list(zip(grade.tolist(), long.tolist(), strict=True))
    for target in pd.DataFrame({"grade": grade, "query": long}), np.c_[grade.astype(int), long], as_list:
        assert_allclose(RankSVM().fit(X, target).predict(NEW), expected)
    with pytest.raises(ValueError, match="query numbers"):
        RankSVM().fit(X, np.c_[grade, long])


def test_causes_beside_the_months_of_a_few_visits_are_events():
    with pytest.raises(ValueError, match="events and times"):
        IntervalSVR().fit(X, np.random.default_rng(0).integers(0, 4, (len(X), 2)) * [1, 6] + [0, 6])


def test_a_lower_end_that_is_rounded_down_to_tens_is_no_event():
    time = 40 * (y - y.min()) / np.ptp(y)
    assert IntervalSVR().fit(X, np.c_[time // 10 * 10, time]).certificate_.certified


def test_intervals_on_a_scale_of_whole_numbers_are_not_taken_for_events():
    lower = np.digitize(y, np.quantile(y, [0.25, 0.5, 0.75])) + 1
    assert IntervalSVR().fit(X, np.c_[lower, lower + 1 + (lower < 3)]).certificate_.certified
