"""Every default split keeps rows with equal X together, unless new rows will repeat them too."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from qpsvr import (
    RBF,
    SVR,
    SVRCV,
    AutoSVR,
    CrossValidatedLoss,
    JackknifePlus,
    Problem,
    TableEstimator,
    benchmark,
)
from qpsvr.tuning.dependence import repeats_in

pytestmark = pytest.mark.filterwarnings("ignore:The best point is on the edge", "ignore:On .*, y varies")

RANDOM = np.random.default_rng(0)
SAMPLE = RANDOM.permutation(300) // 3
#: 100 samples whose target has nothing to do with X, each measured three times.
X, y = RANDOM.normal(size=(100, 5))[SAMPLE], RANDOM.normal(size=100)[SAMPLE] + 0.01 * RANDOM.normal(size=300)


def test_intervals_from_triplicate_measurements_cover_new_samples():
    model, new = (
        JackknifePlus(TableEstimator(SVR(C=10, gamma=1))),
        np.random.default_rng(1).normal(size=(1000, 6)),
    )
    lower, upper = model.fit(X, y).predict_interval(new[:, :5]).T
    assert np.mean((lower <= new[:, 5]) & (new[:, 5] <= upper)) > 0.85


def test_no_search_finds_a_signal_in_repeated_noise():
    assert SVRCV(C=[1, 10], epsilon=[0.1], gamma=[0.1, 1]).fit(X, y).best_score_ < 0.1
    assert benchmark([SVR(C=10, gamma=1)], (X, y)).scores["score"].mean() < 0.1
    assert AutoSVR(kernel="rbf", max_evaluations=10).fit(X, y).cv_loss_ > 0.3
    assert (loss := CrossValidatedLoss(Problem(X, y, RBF(1), C=10)))(loss.start)[0] > 0.3


@pytest.mark.parametrize(
    "table",
    [
        X,
        X[:, :1],
        X.tolist(),
        sparse.csr_array(X * (X > -1)),
        RBF(1)(X),
        pd.DataFrame(X).astype(str),
        SAMPLE.astype(str),
    ],
    ids=["array", "one column", "lists", "sparse", "kernel matrix", "text columns", "strings"],
)
def test_repeated_samples_are_found_in_every_form(table):
    assert repeats_in(table, np.ones(300)).tolist() == pd.factorize(SAMPLE)[0].tolist()


def test_many_measurements_of_each_sample_are_still_repeats():
    assert repeats_in(np.tile(X, (10, 1)), np.ones(3000)).max() == 99
    assert repeats_in(np.tile(X[:, :1], (3, 1)), np.ones(900)).max() == 99


@pytest.mark.parametrize(
    "table",
    [
        RANDOM.integers(0, 24, (300, 1)),
        RANDOM.integers(0, 3, (300, 3)),
        np.eye(30)[SAMPLE % 30],
        X[SAMPLE % 8],
    ],
    ids=["hours", "a survey", "one-hot", "eight cities"],
)
@pytest.mark.filterwarnings("ignore:X has only 8")
def test_few_values_are_no_repeats(table):
    assert repeats_in(table, np.ones(300)) is None


@pytest.mark.parametrize(("samples", "replicates"), [(12, 6), (20, 30)])
def test_a_few_samples_that_agree_in_many_columns_are_repeats(samples, replicates):
    table = np.repeat(np.random.default_rng(0).normal(size=(samples, 20)), replicates, axis=0)
    assert repeats_in(table, np.ones(len(table))).max() == samples - 1


@pytest.mark.parametrize(("samples", "replicates", "columns"), [(12, 11, 2), (15, 20, 3), (10, 10, 20)])
def test_a_warning_names_groups_where_x_cannot_show_what_its_rows_are(samples, replicates, columns):
    table = np.repeat(np.random.default_rng(0).normal(size=(samples, columns)), replicates, axis=0)
    with pytest.warns(UserWarning, match=f"only {samples} different rows.*groups"):
        assert repeats_in(table, np.ones(len(table))) is None


def test_columns_that_follow_from_the_hour_add_no_values():
    hour = np.arange(480) % 24
    with pytest.warns(UserWarning, match="only 24 different rows"):  # Samples along a trend look the same.
        assert (
            repeats_in(np.c_[hour, np.sin(np.outer(hour, [1, 2, 3, 4]) * np.pi / 12)], np.ones(480)) is None
        )


def test_numbers_of_a_nullable_type_are_grouped_as_floats_are():
    sample = np.arange(450) // 30
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(15, 6))[sample]).convert_dtypes()
    assert repeats_in(table, np.ones(450)).tolist() == sample.tolist()


def test_a_sample_number_does_not_make_replicates_a_grid():
    sample = np.arange(480) // 20
    table = np.c_[sample, np.random.default_rng(0).normal(size=(24, 20))[sample]]
    assert repeats_in(table, np.ones(480)).tolist() == sample.tolist()


def test_consecutive_folds_stay_consecutive_beside_one_repeat():
    points = np.r_[np.arange(49.0), 0][:, None]
    folds = CrossValidatedLoss(Problem(points, points[:, 0], RBF(1))).splits.folds
    assert [test.tolist() for _, test in folds[:2]] == [[*range(10), 49], [*range(10, 20)]]


@pytest.mark.parametrize("estimator", [SVR(), SVR(epsilon=0, C=100), TableEstimator(SVR())], ids=repr)
@pytest.mark.parametrize("seed", [21, 22, 23])
def test_rounding_does_not_put_tied_targets_outside_their_intervals(estimator, seed):
    X, y = np.random.default_rng(seed).integers(0, 2, (2, 400, 1)) * 1.0
    lower, upper = JackknifePlus(estimator).fit(X[:200], y[:200, 0]).predict_interval(X[200:]).T
    assert np.mean((lower <= y[200:, 0]) & (y[200:, 0] <= upper)) >= 0.9
