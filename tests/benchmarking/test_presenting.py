"""A benchmark's table and figures show what its tests found, and names stay text."""

import io
import shutil
import subprocess
import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure
from results import result_of

from qpsvr import plot
from qpsvr.latex import escaped

WOBBLE = np.array([-0.02, 0.02, -0.02, 0.02])
#: The best, one that is tied with it, and one that is clearly worse.
THREE = np.array([[0.9 + WOBBLE, 0.89 - WOBBLE, 0.5 + WOBBLE / 2]])
NAMES = ["[a] 50% & $x_1$ #2", r"*\input{x} ~^ <|>", 'ε-SVR CO₂ λ≥1 "é" --']


def axes():
    return Figure(layout="constrained").subplots()


def test_the_best_is_bold_and_its_ties_are_underlined(tmp_path):
    text = result_of(THREE).to_latex(tmp_path / "table.tex")
    row = r"d0 & $\mathbf{0.900 \pm 0.016}$ & $\underline{0.890 \pm 0.016}$ & $0.500 \pm 0.008$ \\"
    assert text.splitlines()[4] == row
    assert (tmp_path / "table.tex").read_text() == text
    assert r"c & $0.5 \pm 0.0$ \\" in result_of(THREE).to_latex(digits=1, transpose=True)


def test_an_error_is_shown_positive_and_the_lowest_is_best():
    text = result_of(1000 * (THREE - 1), scoring="neg_mean_absolute_error").to_latex()
    assert r"$\mathbf{100 \pm 16}$" in text
    assert "mean absolute error (lower is better)" in text


def test_scores_of_any_size_stay_short():
    text = result_of(THREE * np.array([1e-12, -1e15, 0])[:, None]).to_latex()
    assert r"9.00\times10^{-13}" in text
    assert r"-8.90\times10^{14}" in text


def test_names_are_escaped():
    assert escaped(NAMES[0]) == r"{[}a] 50\% \& \$x\_1\$ \#2"
    assert escaped("ε-SVR CO₂\n北京 a--b") == r"$\varepsilon$-SVR CO\textsubscript{2} 北京 a-{}-b"
    assert r"\input" not in result_of(THREE, NAMES, [NAMES[1]], scoring=NAMES[1]).to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_table_compiles_with_any_names(tmp_path):
    greek = "".join(map(chr, [*range(0x391, 0x3A2), *range(0x3A3, 0x3AA), *range(0x3B1, 0x3CA)]))
    result = result_of(np.vstack([THREE] * 4), NAMES, [*NAMES, greek])
    body = result.to_latex() + result.to_latex(transpose=True)
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(rf"{preamble}{body}\end{{document}}", encoding="utf-8")
    run = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stdout.decode(errors="replace")


def test_the_scores_are_drawn_with_their_errors_and_failures():
    scores = THREE.copy()
    scores[0, 2, 0] = np.nan
    result = result_of(scores)
    result.scores.loc[4, "status"] = "max_iter"
    ax = plot.scores(result, ax=axes())
    points = [bar.lines[0] for bar in ax.containers]
    np.testing.assert_allclose([point.get_xdata()[0] for point in points], [0.9, 0.89])
    assert [point.get_markerfacecolor() == "white" for point in points] == [False, True]
    assert [text.get_text() for text in ax.texts] == ["failed"]


def test_errors_in_different_units_are_drawn_relative_to_the_best():
    result = result_of(np.vstack([THREE - 1, 1000 * (THREE - 1)]), scoring="neg_mean_absolute_error")
    drawn = [bar.lines[0].get_xdata()[0] for bar in plot.scores(result.scores, ax=axes()).containers]
    np.testing.assert_allclose(drawn, [1, 1, 1.1, 1.1, 5, 5])
    assert plot.scores(result, dataset="d1", ax=axes()).containers[0].lines[0].get_xdata()[
        0
    ] == pytest.approx(100)


def test_the_diagram_joins_the_models_that_do_not_differ():
    scores = np.tile(THREE, (8, 1, 1))
    scores[::2, :2] = scores[::2, 1::-1]
    bars = [list(line.get_xdata()) for line in plot.critical_difference(result_of(scores), ax=axes()).lines]
    assert [bar for bar in bars if len(bar) == 2] == [[1.5, 1.5]]
    few = plot.critical_difference(result_of(scores[:3]), ax=axes())
    assert len(few.lines[0].get_xdata()) == 3
    assert "Too few data sets" in few.texts[-1].get_text()


@pytest.mark.parametrize("draw", [plot.scores, plot.critical_difference])
def test_a_name_in_a_figure_is_not_read_as_mathematics(draw):
    names = [r"$\nosuchcommand$", "_hidden", "a^b_c$"]
    ax = draw(result_of(np.vstack([THREE] * 2), names, names), ax=axes())
    ax.figure.savefig(io.BytesIO())  # Mathematics would raise here.
    texts = ax.get_legend().get_texts() if draw is plot.scores else ax.texts
    assert texts[1].get_text().startswith("_hidden")


@pytest.mark.parametrize("draw", [plot.scores, plot.critical_difference])
@pytest.mark.parametrize("name", ["𝔖𝔙ℜ", "支持向量机"])  # Matplotlib ships a second font with the first.
def test_characters_that_the_font_lacks_come_from_another(draw, name):
    if name == "支持向量机" and not (
        shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=zh"])
    ):
        pytest.skip("This machine has no Chinese font.")
    ax = draw(result_of(np.vstack([THREE] * 2), [name, "b", "c"], [name, "other"]), ax=axes())
    with warnings.catch_warnings(record=True, action="always") as caught:
        for kind in "png", "pdf":
            ax.figure.savefig(io.BytesIO(), format=kind)
    assert not [each for each in caught if "missing from font" in str(each.message)]
