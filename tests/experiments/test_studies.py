"""The studies resume and distribute without changing a result, and their figures repeat to the byte."""

import json
import os
import platform
import shutil
import subprocess
import sys
import time
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, cross_val_score

import experiments
from experiments import publishing
from experiments.__main__ import FULL
from experiments.__main__ import main as run_studies
from experiments.lattice import GAIN, LatticeSearch
from experiments.splits import Split
from experiments.studies import sparsity
from experiments.study import Study, grid
from paper_figures.__main__ import COMMITTED
from paper_figures.__main__ import main as draw
from paper_figures.style import as_latex
from qpsvr import SVR, BenchmarkResult
from qpsvr.benchmarking import provenance

ROOT = Path(__file__).parents[2]
#: Task 2 waits for as long as the file "hold" exists, so that a run can be killed at a known point.
HELD_STUDY = """
import time
from pathlib import Path
import numpy as np
from .publishing import run
from .study import Study, grid

def sample(seed):
    with open("started", "a") as log:
        log.write(str(seed))
    while seed == 2 and Path("hold").exists():
        time.sleep(0.01)
    yield {"value": 1 * np.random.default_rng(seed).normal()}

study = Study("held", lambda quick: grid(sample, seed=range(4)), lambda table: table)
run([study], Path("out"), quick=True, jobs=1)
"""
RUN_HELD = [sys.executable, "-m", "experiments.held"]


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """A copy of experiments/, in which a run was killed after two of its four tasks."""
    folder = tmp_path_factory.mktemp("killed")
    source = Path(experiments.__file__).parent
    shutil.copytree(source, folder / "experiments", ignore=shutil.ignore_patterns("results"))
    (folder / "experiments" / "held.py").write_text(HELD_STUDY)
    (folder / "hold").touch()
    (log := folder / "started").touch()
    with subprocess.Popen(RUN_HELD, cwd=folder) as process:
        try:
            while log.read_text() != "012":
                assert process.poll() is None
                time.sleep(0.02)
        finally:
            process.kill()
    assert not (folder / "out" / "held.csv").exists()
    (folder / "hold").unlink()
    log.unlink()
    return folder


def resume(folder):
    """The tasks that ran, and the values in the table."""
    subprocess.run(RUN_HELD, cwd=folder, check=True)
    return (folder / "started").read_text(), pd.read_csv(folder / "out" / "held.csv")["value"]


UNINTERRUPTED = np.array([np.random.default_rng(seed).normal() for seed in range(4)])


def test_a_killed_run_resumes_where_it_was_to_the_same_results(killed, tmp_path):
    started, values = resume(shutil.copytree(killed, tmp_path / "copy"))
    assert started == "23"
    np.testing.assert_allclose(values, UNINTERRUPTED, rtol=1e-11)  # The tables keep 12 digits.
    assert sorted(file.name for file in (tmp_path / "copy" / "out").iterdir()) == ["held.csv", "held.json"]


def test_results_of_older_code_are_not_resumed_from(killed, tmp_path):
    folder = shutil.copytree(killed, tmp_path / "copy")
    (folder / "experiments" / "held.py").write_text(HELD_STUDY.replace("1 * np", "2 * np"))
    started, values = resume(folder)
    assert started == "0123"
    np.testing.assert_allclose(values, 2 * UNINTERRUPTED, rtol=1e-11)


@pytest.mark.parametrize("package", ["qpsvr", "qpsvr.solvers"])
def test_the_fingerprint_follows_the_library_source(package, tmp_path, monkeypatch):
    (source := tmp_path / "module.py").write_text("a = 1")
    monkeypatch.setattr(sys.modules[package], "__file__", str(tmp_path / "__init__.py"))
    before = provenance.fingerprint.__wrapped__()
    source.write_text("a = 2")
    assert provenance.fingerprint.__wrapped__() != before


def test_the_fingerprint_follows_library_versions(monkeypatch):
    before, newer = provenance.fingerprint.__wrapped__(), provenance.versions() | {"numpy": "99"}
    monkeypatch.setattr(provenance, "versions", lambda _: newer)
    assert provenance.fingerprint.__wrapped__() != before


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    run_studies(["sparsity", "--quick", "--jobs", "1", "--output", str(folder)])
    return folder


@pytest.fixture(scope="module")
def cluster(start_cluster):
    with start_cluster(2, env={"PYTHONPATH": str(ROOT)}) as local:
        yield local


def test_a_dask_cluster_gives_the_table_of_a_local_run(tables, cluster, tmp_path):
    run_studies(["sparsity", "--quick", "--scheduler", cluster.scheduler_address, "--output", str(tmp_path)])
    assert (tmp_path / "sparsity.csv").read_bytes() == (tables / "sparsity.csv").read_bytes()


@pytest.mark.parametrize("timed", [False, True])
def test_only_untimed_tasks_leave_this_process(timed, cluster, tmp_path):
    def locate(seed):
        yield {"process": os.getpid()}

    study = Study("where", lambda quick: grid(locate, seed=range(3)), lambda table: table, timed=timed)
    publishing.run([study], tmp_path, quick=True, scheduler=cluster.scheduler_address)
    assert list(pd.read_csv(tmp_path / "where.csv")["process"] == os.getpid()) == [timed] * 3


def test_a_worker_with_other_code_is_refused(cluster, tmp_path, monkeypatch):
    here = os.getpid()
    monkeypatch.setattr(publishing, "environment", lambda timed: str(os.getpid() == here))
    with pytest.raises(RuntimeError, match="other code"):
        publishing.run([sparsity.STUDY], tmp_path, quick=True, scheduler=cluster.scheduler_address)


def test_the_record_has_seeds_versions_and_hardware_and_no_host_or_path(tables):
    text = (tables / "sparsity.json").read_text()
    record = json.loads(text)
    assert record["seeds"]["splits"] == [0, 1, 2]
    assert record["versions"]["numpy"] == np.__version__
    assert record["hardware"]["cores"] >= 1
    assert f'"{platform.node()}"' not in text
    assert str(ROOT) not in text


def test_test_rows_do_not_reach_the_training_rows():
    X, y = np.random.default_rng(0).normal(size=(20, 2)), np.arange(20.0)
    near, far = (Split.of(X[:10], y[:10], X[10:] + shift, y[10:] + shift) for shift in (0, 100))
    np.testing.assert_array_equal(near.X, far.X)
    np.testing.assert_array_equal(near.y, far.y)


def test_the_same_tables_give_the_same_bytes_whatever_the_date_and_settings(tables, tmp_path, monkeypatch):
    def drawn(folder):
        draw(["nu", "--tables", str(tables), "--output", str(folder)])
        return {file.name: file.read_bytes() for file in folder.iterdir()}

    first = drawn(tmp_path / "first")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    with matplotlib.rc_context({"font.family": "monospace"}):
        assert drawn(tmp_path / "second") == first
    assert sorted(first) == ["nu.pdf", "nu.png"]
    assert b"/FontFile2" in first["nu.pdf"]  # An embedded TrueType font.


def test_quick_runs_cannot_replace_committed_files(tables, capsys):
    with pytest.raises(SystemExit):
        run_studies(["sparsity", "--quick", "--output", str(FULL)])
    assert "holds the full tables" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        draw(["nu", "--tables", str(tables), "--output", str(COMMITTED)])
    assert "from a quick run" in capsys.readouterr().err


def test_a_missing_table_names_the_command_that_writes_it(tmp_path, capsys):
    with pytest.raises(SystemExit):
        draw(["profile", "--tables", str(tmp_path), "--output", str(tmp_path)])
    assert "python -m experiments speed" in capsys.readouterr().err


def test_text_in_a_latex_table_stays_text():
    lines = as_latex(pd.DataFrame({"a_b": ["up 50% & $x$ < ε"], "gap": ["1.5e-09"]})).splitlines()
    assert lines[:3] == [r"\begin{tabular}{lr}", r"\toprule", r"a\_b & gap \\"]
    assert lines[4] == r"up 50\% \& \$x\$ $<$ $\varepsilon$ & $1.5\times10^{-9}$ \\"


def test_the_lattice_search_travels_as_far_as_it_must_and_stops_at_a_peak():
    x = np.random.default_rng(0).uniform(-1.7, 1.7, (120, 1))
    y = np.sin(9 * x[:, 0])
    best = LatticeSearch(SVR(), ("C", "gamma")).fit(x, y).best_params_
    assert best["gamma"] >= 0.3 * 3**2

    def score(**change):
        return cross_val_score(SVR(**best | change), x, y, cv=KFold(3, shuffle=True, random_state=0)).mean()

    beside = [{"C": best["C"] * 4.0**k} for k in (-1, 1)] + [
        {"gamma": best["gamma"] * 3.0**k} for k in (-1, 1)
    ]
    assert max(score(**change) for change in beside) <= score() + GAIN


def test_the_committed_comparison_has_at_least_ten_tables_and_no_failed_fit():
    summary = BenchmarkResult(pd.read_csv(FULL / "formulations.csv")).summary()
    assert summary["dataset"].nunique() >= 10
    assert not summary["failed"].any()
