"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from qpsvr.solvers.reference.dual import dual
from qpsvr.solvers.reference.primal import primal
from qpsvr.solvers.reference.textbook import smo

import qpsvr
from qpsvr.cli import main
from qpsvr.solvers import SMOState, second_order

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """The Python blocks, and the commands of the console blocks as Python."""
    text = page.read_text(encoding="utf-8")
    blocks = re.findall(r"^```(python|console)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [code if kind == "python" else f"command({code.split()[1:]})" for kind, code in blocks]


def command(arguments):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(arguments)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__", "command": command}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), namespace)
    plt.close("all")


def test_the_theory_shows_the_source_of_the_primal_the_dual_and_the_smo_step():
    page = (ROOT / "docs" / "theory.md").read_text(encoding="utf-8")
    functions = primal, dual, smo, second_order, SMOState.intercept.fget
    sources = [textwrap.dedent(inspect.getsource(function)) for function in functions]
    assert re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE) == sources
    assert max(source.count("\n") for source in sources) <= 35  # One screen.


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    paths = re.findall(r"`((?:qpsvr|solvers|tests)/[\w./]*)`", page.read_text(encoding="utf-8"))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_each_example_of_an_extension_is_under_30_lines():
    assert all(example.count("\n") < 30 for example in examples(ROOT / "docs" / "extending.md"))


def test_the_script_that_compares_a_formulation_is_under_25_lines():
    assert examples(ROOT / "docs" / "tutorial-formulation.md")[1].count("\n") < 25


def test_the_manual_is_short():
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in PAGES) <= 15_000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_headings(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", page.read_text(encoding="utf-8")):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / (file or page)).read_text(encoding="utf-8"), re.MULTILINE
        )
        assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r'(?:\]\(|src=")(?!https?:|#)([\w./-]+\.\w+)[)#"]', page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    names = [*qpsvr.__all__, *qpsvr.solvers.__all__]
    assert [name for name in names if not re.search(rf"`(qpsvr\.)?{name}\b", reference)] == []
