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
from qpsvr.solvers import SMOState, second_order

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r'(?:\]\(|src=")(?!https?:|#)([\w./-]+\.\w+)[)#"]', page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    names = [*qpsvr.__all__, *qpsvr.solvers.__all__]
    assert [name for name in names if not re.search(rf"`(qpsvr\.)?{name}\b", reference)] == []
