"""Summary rows and spellings do not spoil a model, from a file or from a DataFrame."""

from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.model_selection import GroupKFold, cross_val_score

from qpsvr import SVC, SVR, SVRCV, TableEstimator, audit, load, save
from qpsvr.tables import Columns, Dialect, Selection, matching_set, read_file, training_set

pytestmark = pytest.mark.filterwarnings("ignore:The best point is on the edge")

POINTS, TARGETS = make_friedman1(800, 5, noise=1, random_state=0)
X, y, NEW, TRUTH = POINTS[:300], TARGETS[:300], POINTS[300:], TARGETS[300:]
TABLE = pd.DataFrame(X, columns=list("abcde")).assign(y=y).round(4)
TOWNS = np.resize(["Oslo", "Rome", "Café"], 300)
FRAME, Y = TABLE.drop(columns="y").assign(town=TOWNS, flag=X[:, 0] > 0.5), TABLE["y"] + 5 * (TOWNS == "Rome")


@pytest.fixture
def source(tmp_path):
    def reading(text, **dialect):
        (path := tmp_path / "data").write_text(text, encoding="utf-8")
        return read_file(path, Dialect(**dialect))

    return reading


@pytest.fixture
def read(source):
    return lambda text, **selection: training_set(source(text), Selection(**selection))


SUMMARIES = [
    {"Total": "sum"},
    {"合计": "sum"},
    {"": "mean"},
    {"Mean": "mean", "SD": "std"},
    {"n": "count", "m": "mean", "least": "min"},
    {"least": "min", "largest": "max"},
    {"largest": "max"},
    {"middle": "median"},
    {"n": "count"},
]


@pytest.mark.parametrize("summary", SUMMARIES, ids=ascii)
@pytest.mark.parametrize("decimals", [4, 2])
def test_summary_rows_are_named_whatever_they_are_called(source, summary, decimals):
    exact = pd.DataFrame(np.c_[X, y], columns=TABLE.columns)  # A sheet sums more digits than it shows.
    text = (
        pd.concat([exact, exact.agg(list(summary.values())).set_axis(list(summary))]).round(decimals).to_csv()
    )
    with pytest.raises(ValueError, match=f"from line 302 on with --footer {len(summary)} "):
        training_set(source(text), Selection())
    assert len(training_set(source(text, footer=len(summary)), Selection()).y) == 300
    assert len(training_set(source(text, footer=0), Selection()).y) == 300 + len(summary)


def test_a_mean_may_show_more_digits_than_the_rows_above(read):
    shown = TABLE.round(2).to_csv(index=False) + ",".join(map(str, TABLE.mean().round(6)))
    with pytest.raises(ValueError, match="Line 302 holds sums, means"):
        read(shown)


@pytest.mark.parametrize("statistic", ["sum", "mean"])
@pytest.mark.parametrize("way", [1, -1], ids=["below", "above"])
@pytest.mark.parametrize("cuts", [[], [10, 20], [1, 2, 140], [100, 299]], ids=str)
def test_a_total_on_top_and_subtotals_are_named(source, statistic, way, cuts):
    groups = [TABLE[first:last] for first, last in pairwise([0, *cuts, 300])]
    text = (
        pd.concat([part for group in groups for part in (group, group.agg([statistic]))[::way]])
        .round(4)
        .to_csv()
    )
    with pytest.raises(ValueError, match="holds sums"):
        training_set(source(text), Selection())


@pytest.mark.parametrize("columns", ["ay", "abcdey"])
@pytest.mark.parametrize("size", [2, 30])
def test_subtotals_of_a_narrow_table_or_of_pairs_are_named(source, columns, size):
    groups = [TABLE[list(columns)][k : k + size] for k in range(0, 120, size)]
    with pytest.raises(ValueError, match="holds sums"):
        training_set(
            source(pd.concat([pd.concat([g, g.agg(["sum"])]) for g in groups]).round(4).to_csv()), Selection()
        )


def test_the_totals_of_groups_may_stand_together_at_the_end(source):
    text = pd.concat([TABLE, TABLE.groupby(np.arange(300) // 100).sum()]).round(4).to_csv()
    with pytest.raises(ValueError, match="Line 302 holds sums"):
        training_set(source(text), Selection())


@pytest.mark.parametrize("statistic", ["sum", "mean", "max"])
def test_a_summary_of_the_target_alone_is_not_filled_and_fitted(read, statistic):
    with pytest.raises(ValueError, match="Line 302 holds sums"):
        read(pd.concat([TABLE, TABLE[["y"]].agg([statistic])]).round(4).to_csv(), fill_blank=True)


def test_a_footer_that_is_left_out_hides_no_subtotal(source):
    text = pd.concat([TABLE[:9], TABLE[:9].agg(["sum"]), TABLE[9:], TABLE.agg(["sum"])]).to_csv()
    with pytest.raises(ValueError, match=r"Line 11 holds sums.*lines 2 to 10"):
        training_set(source(text, footer=1), Selection())


@pytest.mark.parametrize("kind", ["stale", "a ratio", "subtotals"])
def test_a_total_need_not_be_the_exact_sum(source, kind):
    total, first, second = TABLE.sum(), TABLE[:150], TABLE[150:]
    parts = {
        "stale": [TABLE, total * 0.99],
        "a ratio": [TABLE, total.where(total.index != "y", 14.2)],
        "subtotals": [first, first.sum(), second, second.sum(), total],
    }[kind]
    text = pd.concat([each.to_frame().T if each.ndim == 1 else each for each in parts]).to_csv(index=False)
    with pytest.raises(ValueError, match="holds sums"):
        training_set(source(text), Selection())
    with pytest.raises(ValueError, match="holds sums"):
        matching_set(source(text), Columns(tuple("abcde"), target="y", named=True), Selection())


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n" + "".join(f"{2**k},{3 * 2**k}\n" for k in range(12)),
        "x,y\n" + "".join(f"{x},{2 * x}\n" for x in np.repeat([0.3, 1, 3, 10, 29, 100, 1000], 3)),
        "a,b,y\n"
        + "".join(f"{100 + 40 * (k % 2)},{10 + 5 * (k & 4)},{64 + k}.4\n" for k in range(8))
        + "120,20,67.9\n",
        "x,y\n1,2\n2,4\n4,8\n8,16\n16,32\n",
        "x,y\n" + "".join(f"{1000 / 2**k},{371.2 / 2**k:.1f}\n" for k in range(10)),
        "x,z,y\n-1,-1,3.1\n1,-1,5.2\n-1,1,4.4\n1,1,8.0\n0,0,5.6\n",
        "x,y\n1,3\n2,1\n3,2\n2,2\n",
        "k,x,y\na,1,2\nb,2,3\na,3,7\nTotal,4,1\n",
        pd.DataFrame(np.r_[np.random.default_rng(0).integers(1, 6, (99, 20)), [[5] * 20]])
        .add_prefix("q")
        .to_csv(index=False),
        pd.DataFrame(np.outer([*range(200), 199], [1.5, 2.5, 3.5])).add_prefix("x").to_csv(index=False),
        pd.DataFrame(40 * np.eye(100, 6, dtype=int), columns=TABLE.columns).to_csv(index=False),
        *(
            pd.DataFrame(np.outer(loads, [10, 2.5, 13.7])).add_prefix("x").to_csv(index=False)
            for loads in ([*range(1, 21)] * 2, [*range(1, 7)] * 2, [*range(1, 7), 0], [0, 1, 2, 3, 2, 1, 0])
        ),
    ],
    ids=[
        "long doubling",
        "doses",
        "a factorial design",
        "doubling",
        "a dilution series",
        "a centre point",
        "small whole numbers",
        "only a name",
        "the top answer to every question",
        "the largest row twice",
        "rare counts",
        "a sweep that is run twice",
        "a short sweep twice",
        "a sweep and a blank",
        "up and down",
    ],
)
def test_data_that_resemble_a_summary_are_data(read, text):
    assert len(read(text).y) == text.count("\n") - 1


@pytest.mark.parametrize(
    "form", ["{}mg", "{}层", "{} years", "{}.5mg/L", "{}m2", ".{}mg", "{}e-3M", "{} mg L-1"]
)
def test_numbers_with_a_unit_are_not_categories(read, form):
    text = TABLE.assign(a=[form.format(5 * (k % 8)) for k in range(300)]).to_csv(index=False)
    with pytest.raises(ValueError, match=f"{form.format(0)!r} is not a number"):
        read(text)
    assert len(read(text, categorical=["a"]).columns.levels["a"]) == 8


@pytest.mark.parametrize("names", ["1st 2nd 3rd", "10th 11th 9th", "1A 1B 2A 2B"])
def test_ordinals_and_codes_are_categories(read, names):
    text = TABLE.assign(a=np.resize(names.split(), 300)).to_csv(index=False)
    assert read(text).columns.levels["a"] == tuple(names.split())


@pytest.mark.parametrize("mark", [".", ")", ":", " -", " ="])
def test_numbered_answers_are_categories(read, mark):
    answers = f"1{mark} Yes", f"2{mark} No"
    assert read(TABLE.assign(a=np.resize(answers, 300)).to_csv(index=False)).columns.levels["a"] == answers


@pytest.mark.parametrize(
    ("labels", "selection"),
    [
        ("2D 3D", {}),
        ("10mg 5mg", {}),
        ("EU NA", {"categorical": ["y"]}),
        ("No Yes Yes yes", {"case": "merge"}),
    ],
    ids=str,
)
def test_any_two_words_are_classes(source, labels, selection):
    text = TABLE.assign(y=np.resize(labels.split(), 300)).to_csv(index=False)
    assert set(training_set(source(text), Selection(**selection), labels=True).y) == set(labels.split()[:2])


@pytest.mark.parametrize(
    ("text", "separator"),
    [("a\n1,5\n\n3,5\n", ";"), ("a\n1\n\n3\n", ","), ("a,b,c\n1,2,3\n,\n4,5,6\n", None)],
)
def test_a_blank_row_keeps_its_place_however_it_is_written(source, text, separator):
    data = matching_set(source(text, separator=separator), Columns(("a",), named=True), Selection())
    assert data.kept.tolist() == [True, False, True]


def test_unicode_forms_of_a_word_are_one_category(read):
    several, one = (
        read(TABLE.assign(a=["Café", "Bar", cafe, "Café"] * 75).to_csv(index=False))
        for cafe in ("Cafe\u0301", "Café")
    )
    assert_array_equal(several.X, one.X)


def test_categories_that_differ_in_case_need_a_decision(source, read):
    text = "k,y\nBar,1\nbar,2\nBar,4\nInn,3\n"
    with pytest.raises(ValueError, match=r"'Bar', 'bar'.*--case merge or --case keep"):
        read(text)
    merged, kept = (read(text, case=rule).columns for rule in ("merge", "keep"))
    assert (merged.levels["k"], kept.levels["k"]) == (("Bar", "Inn"), ("Bar", "Inn", "bar"))
    assert matching_set(source("k,y\nBAR,1\n"), merged, Selection()).X.tolist() == [[1, 0]]
    with pytest.raises(ValueError, match="never saw 'BAR'"):
        matching_set(source("k,y\nBAR,1\n"), kept, Selection())


def test_a_stored_model_keeps_the_levels_that_it_has():
    columns = Columns(("k",), {"k": ("Cafe\u0301", "Café", "Bar", "bar")})
    assert_array_equal(columns.encode([columns.levels["k"]]), np.eye(4))


@pytest.mark.parametrize("names", [[450, 532, 633, 780, 850], [4000.5, 3000, 2250.25, 900, 400]], ids=str)
def test_a_header_of_wavelengths_is_never_data(read, names):
    assert len(read(TABLE.set_axis([*names, "protein"], axis=1).to_csv(index=False)).y) == 300
    with pytest.raises(ValueError, match="--header or --no-header"):
        read(TABLE.drop(columns="y").set_axis(names, axis=1).to_csv(index=False))


def test_a_header_of_wavelengths_in_no_order_is_not_data(read):
    with pytest.raises(ValueError, match="--header or --no-header"):
        read(TABLE.set_axis([443, 490, 1610, 2190, 1375, 945], axis=1).to_csv(index=False))


def test_columns_named_by_numbers_are_matched_by_name():
    frame = pd.DataFrame(X, columns=[400, 410, 420, 430, 440])
    model = TableEstimator(SVR()).fit(frame, y)
    assert_array_equal(model.predict(frame.iloc[:, ::-1]), model.predict(frame))


def test_a_first_row_that_merely_rises_is_data(read):
    assert len(read("0.1,0.2,0.3,0.4,0.5,9\n" + TABLE.to_csv(index=False, header=False)).y) == 301


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, lambda frame: pl.DataFrame(frame.to_dict("list"))], ids=["pandas", "polars"]
)
def test_a_frame_with_text_fits_cross_validates_and_saves_with_no_set_up(convert, tmp_path):
    blank = TableEstimator(SVRCV(C=[1, 10], epsilon=0.1, gamma=0.1, cv=2))
    assert cross_val_score(blank, convert(FRAME), Y, cv=2).min() > 0.85
    save(model := clone(blank).fit(convert(FRAME), Y), tmp_path / "model")
    loaded, shuffled = load(tmp_path / "model"), convert(FRAME.iloc[:, ::-1])
    assert repr(loaded) == repr(model)
    assert loaded.columns_.levels == {"town": ("Café", "Oslo", "Rome"), "flag": ("FALSE", "TRUE")}
    assert_array_equal(loaded.predict(shuffled), model.predict(FRAME))
    assert audit(loaded, shuffled, Y).certified


def test_a_table_estimator_takes_codes_groups_and_classes():
    coded = FRAME.assign(town=np.resize([10, 20, 30], 300))
    search = TableEstimator(SVRCV(1, 0.1, 0.1, cv=GroupKFold(3)), categorical=["town"])
    assert search.fit(coded, Y, groups=np.arange(300) // 50).columns_.levels["town"] == ("10", "20", "30")
    assert TableEstimator(SVC(C=100)).fit(FRAME.drop(columns="town"), Y > 15).score(FRAME, Y > 15) > 0.8


def test_an_unseen_category_is_an_error_or_none_of_the_known_ones(tmp_path):
    new, model = FRAME.head(1).assign(town="Lima"), TableEstimator(SVR()).fit(FRAME, Y)
    with pytest.raises(ValueError, match=r"never saw 'Lima'.*unseen=.ignore."):
        model.predict(new)
    save(model.set_params(unseen="ignore"), tmp_path / "model")
    assert not load(tmp_path / "model").inner_features(new)[0, 5:8].any()


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ([f"id{k}" for k in range(300)], r"X.drop\(columns='k'\)"),
        (["Bar", "bar", "Inn"] * 100, 'case="merge"'),
        (["5mg", "10mg"] * 150, r"categorical=\['k'\]"),
        (["a", None, "b"] * 100, "Row 1 is blank.*'k'.*fill_blank"),
        ([1.5, np.nan] * 150, "Row 1 is blank.*'k'.*fill_blank"),
        (["01/02/2020", "03/02/2020"] * 150, "'k'.*ambiguous.*to_datetime"),
    ],
    ids=["identifiers", "case", "units", "blank text", "blank number", "dates"],
)
def test_errors_in_python_name_its_arguments(column, words):
    with pytest.raises(ValueError, match=words) as caught:
        TableEstimator(SVR()).fit(FRAME.assign(k=column), Y)
    assert "--" not in str(caught.value)


def test_a_frame_with_a_needed_column_twice_is_refused_at_prediction():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"])
    model = TableEstimator(SVR()).fit(frame, frame["a"])
    with pytest.raises(ValueError, match="More than one column is named 'a'"):
        model.predict(pd.concat([frame, -frame[["a"]]], axis=1))
    with_spares = pd.concat([frame, frame.set_axis(["spare", "spare"], axis=1)], axis=1)
    np.testing.assert_array_equal(model.predict(with_spares), model.predict(frame))


@pytest.mark.parametrize("statistics", [["mean", "std"], ["sum", "max"]])
def test_summaries_are_found_where_all_columns_follow_from_one_size(read, statistics):
    random = np.random.default_rng(0)
    people = random.lognormal(8, 1, 40).round()
    towns = pd.DataFrame({"people": people, "kwh": (3 * people * random.normal(1, 0.08, 40)).round()})
    with pytest.raises(ValueError, match="Line 42 holds"):
        read(pd.concat([towns, towns.agg(statistics)]).to_csv(index=False))
