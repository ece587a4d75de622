"""Each plot draws the numbers that it is given, fits a journal's column, and changes nothing global."""

import io

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import svm

from qpsvr import (
    RBF,
    SVR,
    SVRCV,
    AutoSVR,
    EpsilonInsensitive,
    HardTube,
    Linear,
    NuTube,
    Problem,
    Solution,
    leave_one_out,
    plot,
    solution_path,
)
from qpsvr.solvers import SMO, Hybrid
from qpsvr.verification import ALL_LOSSES
from qpsvr.verification.problems import points, problem_on

rng = np.random.default_rng(0)
X = rng.uniform(-3, 3, (50, 1))
y = np.sinc(X[:, 0]) + 0.1 * rng.standard_normal(50)
PROBLEM = Problem(X, y, RBF(1.0), EpsilonInsensitive(0.1), C=3)
SCORES = pd.DataFrame(
    [(C, e, g, -abs(np.log10(C)) - e - g) for C in (0.1, 1, 10) for e in (0.1, 0.2) for g in (1, 2)],
    columns=["C", "epsilon", "gamma", "mean_test_score"],
)


@pytest.fixture(scope="module")
def solution():
    return SMO(trace=True).solve(PROBLEM)


@pytest.fixture
def ax():
    return Figure(figsize=(3.3, 2.6), layout="constrained").subplots()


def drawn(ax, *labels):
    """The points of the scatter plots with these labels."""
    labels = labels or ("inside", "on the edge", "outside")
    return np.vstack([dots.get_offsets() for dots in ax.collections if dots.get_label() in labels])


def distance_to_line(dots, corners):
    start, step = corners[:-1], np.diff(corners, axis=0)
    along = ((dots[:, None] - start) * step).sum(axis=2) / np.maximum((step**2).sum(axis=1), 1e-300)
    return np.linalg.norm(dots[:, None] - start - along.clip(0, 1)[..., None] * step, axis=2).min(axis=1)


PLOTS = {
    "tube": lambda solution, **ax: plot.tube(PROBLEM, solution, **ax),
    "residuals": lambda solution, **ax: plot.residuals(PROBLEM, solution, **ax),
    "kkt": lambda solution, **ax: plot.kkt(PROBLEM, solution, **ax),
    "convergence": lambda solution, **ax: plot.convergence(solution, tol=1e-8, **ax),
    "path": lambda _, **ax: plot.path(solution_path(PROBLEM, C=[0.1, 10], epsilon=[0.05, 0.1]), **ax),
    "tuning_surface": lambda _, **ax: plot.tuning_surface(SCORES, **ax),
}


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_is_labelled_fits_a_column_and_leaves_rcparams_alone(name, solution, ax):
    before = mpl.rcParams.copy()
    assert PLOTS[name](solution, ax=ax) is ax
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    ax.figure.draw_without_rendering()
    box = ax.figure.get_tightbbox()
    assert 0 <= box.x0 < box.x1 <= 3.3
    assert 0 <= box.y0 < box.y1 <= 2.6
    assert dict.items(mpl.rcParams) == dict.items(before)


def test_without_axes_a_plot_makes_its_own_figure(solution):
    import matplotlib.pyplot as plt

    with plt.ioff():
        figures = {plot.kkt(PROBLEM, solution).figure for _ in range(2)}
    plt.close("all")
    assert len(figures) == 2


def test_the_tube_shows_every_row_and_slacks_that_end_on_its_edge(solution, ax):
    plot.tube(PROBLEM, solution, ax=ax)
    assert sorted(drawn(ax)[:, 1]) == sorted(y)
    slacks = next(lines for lines in ax.collections if lines.get_label() == "slack ξ")
    x, end = np.array(slacks.get_segments())[:, 1].T
    np.testing.assert_allclose(np.abs(end - solution.predict(x[:, None])), 0.1)


@pytest.mark.parametrize(
    "model", [SVR(C=3, gamma=1.0), svm.SVR(C=3, gamma=1.0, tol=1e-9), SVRCV(3, 0.1, 1.0)]
)
def test_an_estimator_draws_as_its_problem_does(model, solution, ax):
    plot.residuals(model.fit(X, y), X, y, ax=ax)
    # A gap of 1e-8 fixes f to about its square root.
    np.testing.assert_allclose(np.sort(drawn(ax)[:, 1]), np.sort(solution.residuals), atol=1e-3)


@pytest.mark.parametrize("loss", ALL_LOSSES, ids=repr)
def test_an_optimal_answer_lies_on_the_kkt_line(loss, ax):
    plain = problem_on(points(), RBF(0.5), loss)
    problem = Problem(plain.X, plain.y, plain.kernel, loss, C=3, sample_weight=np.arange(30) % 4 / 3)
    plot.kkt(problem, Hybrid().solve(problem), ax=ax)
    distances = np.min([distance_to_line(drawn(ax), line.get_xydata()) for line in ax.lines], axis=0)
    assert distances.max() < 1e-3  # Below a pixel.


def test_a_wrong_answer_lies_off_the_kkt_line(ax):
    flat = Solution.from_dual(PROBLEM, np.zeros(50), 0.0)
    plot.kkt(PROBLEM, flat, ax=ax)
    assert distance_to_line(drawn(ax), ax.lines[0].get_xydata()).max() == pytest.approx(y.max() - 0.1)


def test_convergence_draws_a_saved_table_as_it_draws_the_trace(solution, ax):
    saved = pd.DataFrame(solution.trace).assign(solver="SMO").to_csv()
    plot.convergence(pd.read_csv(io.StringIO(saved)), x="steps", ax=ax)
    plot.convergence(solution.trace, x="steps", ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), ax.lines[1].get_xydata())


def test_lines_differ_in_greyscale_and_their_names_stay_text(solution, ax):
    plot.convergence({r"$\bad{$": solution, "_mine": solution.trace}, ax=ax)
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"\$\bad{\$", "_mine"]
    assert (
        len({line.get_linestyle() for line in ax.lines}) == len({line.get_marker() for line in ax.lines}) == 2
    )


def test_a_path_has_a_line_for_each_epsilon_of_a_grid(ax):
    path = solution_path(PROBLEM, C=[10, 0.1, 1], epsilon=[0.05, 0.1])
    plot.path(path, ax=ax)
    assert [line.get_label() for line in ax.lines] == ["ε = 0.05", "ε = 0.1"]
    expected = path.table.query("epsilon == 0.1").sort_values("C")[["C", "support_vectors"]]
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), expected)


def test_the_epsilon_that_nu_svr_finds_makes_no_grid(ax):
    assert len(plot.path(solution_path(PROBLEM.replace(loss=NuTube()), C=[0.1, 1, 10]), ax=ax).lines) == 1


def test_a_surface_takes_the_best_over_the_other_parameters(ax):
    plot.tuning_surface(SCORES, ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_array(), [[-2.1, -1.1, -2.1], [-2.2, -1.2, -2.2]])


@pytest.mark.filterwarnings("ignore:The best point is on the edge")
def test_the_star_is_on_a_searchs_best_parameters(ax):
    grid = {"C": [0.01, 1.0, 100.0], "gamma": [0.01, 1.0, 100.0]}
    search = SVRCV(**grid, epsilon=[0.1], cv=3).fit(X, y)
    plot.tuning_surface(search, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("C", "γ")
    assert list(ax.lines[0].get_xydata()[0]) == [grid[name].index(search.best_params_[name]) for name in grid]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_plot_names_what_is_wrong_with_its_input(solution):
    wide, narrow = problem_on(points(), RBF(), NuTube()), Problem(X, y, Linear(), HardTube(0.01))
    mistakes = {
        "Use plot.residuals": lambda: plot.tube(wide, SMO().solve(wide)),
        "infeasible": lambda: plot.tube(narrow, SMO().solve(narrow)),
        "Pass problem, solution": lambda: plot.kkt(solution),
        "50 rows": lambda: plot.kkt(wide, solution),
        "it has shape": lambda: plot.kkt(SVR().fit(X, y), X[:9], y[:9]),
        "same order": lambda: plot.kkt(SVR(gamma=1.0).fit(X, y), X[::-1], y[::-1]),
        "the objective was": lambda: plot.kkt(SVR().fit(X, y), X, y[::-1]),
        "parameters as they were": lambda: plot.kkt(SVR().fit(X, y).set_params(C=5), X, y),
        "trace=True": lambda: plot.convergence(SMO().solve(PROBLEM)),
        "no column 'support_vectors'": lambda: plot.path(SCORES),
        "Fit it first": lambda: plot.tuning_surface(SVRCV()),
    }
    for words, mistake in mistakes.items():
        with pytest.raises(ValueError, match=words):
            mistake()


def test_influence_has_a_stem_for_each_row_and_names_the_largest(ax):
    result = leave_one_out(PROBLEM)
    plot.influence(result, labelled=1, ax=ax)
    assert [segment[1, 1] for segment in ax.collections[0].get_segments()] == result.influence.tolist()
    assert [text.get_text() for text in ax.texts] == [str(result.influence.argmax())]


def test_relevance_has_a_bar_for_each_feature_whose_name_stays_text(ax):
    model = AutoSVR(max_evaluations=8).fit(pd.DataFrame({"noise": np.sin(np.arange(50)), "$x$": X[:, 0]}), y)
    plot.relevance(model, ax=ax)
    assert [bar.get_width() for bar in ax.patches] == model.relevance_[::-1].tolist()
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"\$x\$", "noise"]
