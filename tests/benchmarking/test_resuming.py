"""A run gives the same scores after a kill and on other workers, and never the scores of older code."""

import importlib
import subprocess
import sys
import threading
import time
from functools import cache
from types import ModuleType

import joblib
import numba
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal
from scipy.stats import loguniform
from sklearn.datasets import make_friedman1
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import RandomizedSearchCV
from sklearn.pipeline import make_pipeline

from qpsvr import SVR, benchmark
from qpsvr.benchmarking.portable import digest_of

X, y = make_friedman1(40, 5, noise=1, random_state=0)
pytestmark = pytest.mark.filterwarnings("ignore:On .*, y varies much less")
#: The third fit waits for as long as the file "hold" exists, so that the run can be killed at a known point.
SCRIPT = """
import time
from dataclasses import dataclass
from pathlib import Path
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import make_friedman1
from sklearn.ensemble import ExtraTreesRegressor
from qpsvr import benchmark

@dataclass(eq=False)
class Mine(RegressorMixin, BaseEstimator):
    random_state: int = None

    def fit(self, X, y):
        with open("started", "a") as log:
            log.write("x")
        while Path("started").read_text() == "xxx" and "hold" in {"hold", "it"} and Path("hold").exists():
            time.sleep(0.01)
        self.trees_ = ExtraTreesRegressor(2, random_state=self.random_state).fit(X, y)
        return self

    def predict(self, X):
        return self.trees_.predict(X)

data = make_friedman1(40, 5, noise=1, random_state=0)
benchmark([Mine()], [data], cv=5, checkpoint="kept").scores.to_pickle("scores")
"""


def test_a_killed_run_resumes_where_it_was_to_the_same_scores(tmp_path):
    (tmp_path / "hold").touch()
    (log := tmp_path / "started").touch()
    with subprocess.Popen([sys.executable, "-c", SCRIPT], cwd=tmp_path) as process:
        try:
            while log.read_text() != "xxx":
                assert process.poll() is None
                time.sleep(0.02)
        finally:
            process.kill()
    (tmp_path / "hold").unlink()
    log.unlink()
    subprocess.run([sys.executable, "-c", f"# Lines have moved.\n{SCRIPT}"], cwd=tmp_path, check=True)
    assert log.read_text() == "xxx"  # Of five.
    resumed = pd.read_pickle(tmp_path / "scores")
    assert_array_equal(resumed["score"], benchmark([ExtraTreesRegressor(2)], [(X, y)], cv=5).scores["score"])


@pytest.fixture(scope="module")
def client(start_cluster):
    with start_cluster(2) as cluster, cluster.get_client() as connected:
        yield connected


def test_dask_workers_give_the_same_scores_and_resume_too(client, tmp_path):
    models = [SVR(C=10), ExtraTreesRegressor(2)]
    here = benchmark(models, [(X, y)], cv=4, checkpoint=tmp_path).scores
    for file in sorted(tmp_path.iterdir())[3:]:
        file.unlink()
    with joblib.parallel_config(backend="dask"):
        there = benchmark(models, [(X, y)], cv=4, checkpoint=tmp_path).scores
        assert client.cluster.scheduler.n_tasks >= 5
    assert_array_equal(there["score"], here["score"])
    assert (there["fit_seconds"] == here["fit_seconds"]).sum() == 3


def test_only_what_has_changed_is_fitted_again(tmp_path):
    def fits(models, datasets, **options):
        before = len(list(tmp_path.iterdir()))
        benchmark(models, datasets, **{"cv": 2, "checkpoint": tmp_path} | options)
        return len(list(tmp_path.iterdir())) - before

    assert fits([Ridge()], [(X, y)]) == 2
    assert fits({"renamed": Ridge()}, {"too": (X.copy(), y)}) == 0
    assert fits([Ridge(), Ridge(2)], [(X, y)]) == 2
    assert fits([Ridge()], [(X, y + (np.arange(40) == 7))]) == 2
    assert fits([Ridge()], [(X, y)], scoring="neg_max_error") == 2
    assert fits([Ridge()], [(X, y)], cv=3) == 3
    for state, limit, expected in (0, 1, 2), (1, 1, 0), (1, 2, 2):
        (values := loguniform(0.1, limit)).random_state = state
        assert fits([RandomizedSearchCV(Ridge(), {"alpha": values}, n_iter=1, cv=2)], [(X, y)]) == expected


@pytest.mark.parametrize(
    "damage",
    [lambda _: "", lambda _: "[]", lambda _: "{}", lambda text: text.replace('"score": ', '"score": 1')],
)
def test_a_damaged_checkpoint_is_fitted_again_and_the_rest_is_counted(tmp_path, damage):
    benchmark([Ridge()], (X, y), cv=2, checkpoint=tmp_path)
    (file := next(tmp_path.iterdir())).write_text(damage(file.read_text()))
    assert "1 of 2 fits came from the checkpoint" in repr(
        benchmark([Ridge()], (X, y), cv=2, checkpoint=tmp_path)
    )


MODULE = """
from functools import cache
from sklearn.dummy import DummyRegressor
import settings

@cache
def cached():
    return 1

class Mine(DummyRegressor):
    def predict(self, X):
        from imported_late import OFFSET
        return 0 * X[:, 0] + cached() + OFFSET + settings.SHIFT
"""


@pytest.mark.parametrize("backend", ["sequential", "loky", "dask"])
def test_the_code_in_memory_is_what_runs_and_what_the_checkpoint_goes_by(
    backend, tmp_path, monkeypatch, request
):
    def write(**modules):
        for name, text in modules.items():
            (tmp_path / f"{name}.py").write_text(text)
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def prediction():
        model = importlib.import_module("edited").Mine()
        with joblib.parallel_config(backend=backend, n_jobs=2):
            result = benchmark(
                [model],
                (X, y),
                cv=4,
                scoring=lambda model, X, y: model.predict(X)[0],
                checkpoint=tmp_path / "kept",
            )
        [value] = set(result.scores["score"])
        return value

    if backend == "dask":
        request.getfixturevalue("client")
    monkeypatch.syspath_prepend(tmp_path)
    write(edited=MODULE, imported_late="OFFSET = 0", settings="SHIFT = 0")
    assert prediction() == 1
    write(edited=MODULE.replace("return 1", "return 20"))
    assert prediction() == 20
    write(imported_late="OFFSET = 300")
    assert prediction() == 320
    sys.modules["settings"].SHIFT = 4000
    assert prediction() == 4320


CODE = """
SCALE = 1
lock, kinds = threading.Lock(), {None, ('a', 'b'), 'c'}

@numba.njit
def compiled():
    return 0

@cache
def helper(x):
    with lock:
        return kinds and 2 * x * SCALE

def make(shift):
    return lambda x: x + shift

class Base:
    offset = 3

    @property
    def width(self):
        return 4

    @staticmethod
    def size(rows=5):
        return [6 * row for row in range(rows)]

class Model(Base):
    step = make(7)
    step.power = 9

    def fit(self):
        return helper(8), compiled(), super().width
"""


def identity_of(code):
    exec(code, names := {"__name__": "__main__", "cache": cache, "threading": threading, "numba": numba})
    digest = digest_of(names["Model"]())
    assert digest
    return digest


@pytest.mark.parametrize("number", "0123456789")
def test_any_edit_of_the_users_code_is_noticed(number):
    assert identity_of(CODE.replace(number, "10")) != identity_of(CODE)


def test_an_edit_of_a_numba_signature_is_noticed():
    whole, real = (numba.njit(f"{kind}(float64)")(lambda x: x / 2) for kind in ("int64", "float64"))
    assert digest_of(whole) != digest_of(real)


def test_comments_and_moved_lines_are_no_edit():
    assert identity_of("# A note.\n" + CODE.replace("\n\n", "\n\n\n")) == identity_of(CODE)


def test_a_global_that_only_shares_the_name_of_an_attribute_is_no_edit():
    assert identity_of(f"{CODE}width = 1") == identity_of(f"{CODE}width = 2")


def test_a_users_module_is_not_taken_for_the_standard_one_of_its_name(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wave", module := ModuleType("wave"))
    module.__file__, module.PERIOD = str(tmp_path / "wave.py"), 1
    before, module.PERIOD = digest_of(module), 2
    assert digest_of(module) != before


EDITED = {
    "type": "model = type('Mine', (Ridge,), {'_decision_function': lambda _, X: X[:, 0] * GAMMA})()",
    "wraps": "model = SVR(kernel=functools.wraps(rbf_kernel)(lambda A, B: rbf_kernel(A, B, GAMMA)))",
    "a dict view": "v = {'a': GAMMA}.values(); model = SVR(kernel=lambda A, B: rbf_kernel(A, B, *v))",
    "globals": "g = GAMMA; model = SVR(kernel=lambda A, B: rbf_kernel(A, B, globals()['g']))",
    "a dunder": "class C: __g__ = GAMMA\nmodel = SVR(kernel=lambda A, B: rbf_kernel(A, B, C.__g__))",
    "a partial": "model = SVR(kernel=functools.partial(rbf_kernel, gamma=GAMMA))",
    "a generator": "g = (_ for _ in ''); model = SVR(kernel=lambda A, B: g and rbf_kernel(A, B, GAMMA))",
}


@pytest.mark.filterwarnings("ignore:The checkpoint cannot keep")
@pytest.mark.parametrize("code", EDITED.values(), ids=EDITED)
def test_a_checkpoint_notices_an_edit(code, tmp_path):
    def scores(gamma, checkpoint):
        names = {"__name__": "__main__", "SVR": SVR, "Ridge": Ridge}
        imports = "import functools; from sklearn.metrics.pairwise import rbf_kernel\n"
        exec(imports + code.replace("GAMMA", gamma), names)
        return benchmark([names["model"]], (X, y), cv=2, checkpoint=checkpoint).scores["score"].tolist()

    assert scores("0.1", tmp_path) != scores("5.0", tmp_path) == scores("5.0", None)


def test_work_that_cannot_be_pickled_is_fitted_again_with_a_warning(tmp_path):
    rows = (row for row in X)
    with pytest.warns(UserWarning, match="cannot keep 2 fits"):
        benchmark([Ridge()], (X, y), cv=2, scoring=lambda *_: bool(rows), checkpoint=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["sequential", "multiprocessing", "loky"])
def test_weights_are_routed_to_a_pipeline_on_any_back_end(backend):
    data = {"X": X, "y": y, "sample_weight": 1 + np.arange(40) % 3}
    expected = benchmark([SVR()], data, cv=2).scores["score"]
    with sklearn.config_context(enable_metadata_routing=True), joblib.parallel_config(backend, n_jobs=2):
        model = make_pipeline(SVR().set_fit_request(sample_weight=True))
        assert_array_equal(benchmark([model], data, cv=2).scores["score"], expected)
