"""One fit on a Dask cluster of this machine."""

import importlib
import socket
import threading
import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.preprocessing import scale

import qpsvr
from qpsvr import RBF, SVR, Formulation, Function, Linear, Monotone, Precomputed, Problem, Status, load, save
from qpsvr._numerics import dask_client
from qpsvr.cli import main
from qpsvr.solvers import SMO, Hybrid
from qpsvr.solvers import cluster as module

X, y = map(scale, make_friedman1(2000, 5, noise=1, random_state=0))
PROBLEM = Problem(X, y, RBF(0.2), C=0.3)


@pytest.fixture(scope="module")
def address(start_cluster):
    with start_cluster(2) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def sent(monkeypatch):
    """The number of rows in each shard that is sent, and the precision of each product that is asked for."""
    seen, shard, request = {"rows": [], "products": []}, module._Shard.__init__, module._Shards._request

    def counted(self, kernel, points):
        seen["rows"].append(points.shape[0])
        shard(self, kernel, points)

    def noted(self, columns, coef, rows):
        seen["products"].append(coef.dtype.name)
        return request(self, columns, coef, rows)

    monkeypatch.setattr(module._Shard, "__init__", counted)
    monkeypatch.setattr(module._Shards, "_request", noted)
    return seen


def test_x_is_sent_once_and_the_workers_compute_the_search_and_the_proof(address, sent):
    optimum = Hybrid().solve(PROBLEM).objective
    solution = Hybrid(scheduler=address).solve(PROBLEM)
    assert solution.objective == pytest.approx(optimum, rel=1e-8)
    assert sent["rows"] == [1000, 1000]
    assert {"float32", "float64"} == set(sent["products"])


def test_products_of_any_rows_and_columns_are_those_of_one_process(address, monkeypatch):
    monkeypatch.setattr(module, "SMALLEST_REMOTE_TASK", 0)
    monkeypatch.setattr(module, "_BAND", 300)
    random, local = np.random.default_rng(0), PROBLEM.tested_kernel()
    columns, coef = random.permutation(2000)[:700], random.normal(size=700)
    with module.on_cluster(address) as sharded:
        K = sharded(local).operator
        for rows in None, np.array([5]), np.array([1999, 3, 3, 1000]):
            expected = local.operator.times(columns, coef, rows)
            np.testing.assert_allclose(
                K.times(columns, coef, rows), expected, rtol=0, atol=1e-12
            )  # 700 terms.


def slopes():
    f = Function(RBF(0.2))
    loss = cp.sum(cp.abs(y[:300] - f(X[:300]) - cp.Variable()))
    return Formulation(f.squared_norm + loss, [f.derivative(X[:40], 3) >= 0])


@pytest.mark.parametrize(
    "state",
    [
        lambda: Problem(sparse.csr_array(np.pad(X[:300], [(0, 0), (0, 200)])), y[:300], RBF(0.2)),
        lambda: Problem(
            X[:300], y[:300], RBF(0.2), constraints=[Monotone(np.outer(np.arange(9), np.eye(5)[0]))]
        ),
        slopes,
    ],
    ids=["sparse", "constrained", "formulation"],
)
def test_the_certificate_of_every_kind_of_problem_uses_the_workers(state, address, sent):
    assert Hybrid(scheduler=address).solve(state()).objective == pytest.approx(
        Hybrid().solve(state()).objective, rel=1e-8
    )
    assert "float64" in sent["products"]


@pytest.mark.parametrize(
    ("points", "kernel"), [(X, Linear()), (RBF()(X[:99]), Precomputed())], ids=["linear", "matrix"]
)
def test_a_kernel_with_no_entries_to_compute_sends_nothing(points, kernel, address, sent):
    assert Hybrid(scheduler=address).solve(Problem(points, y[: len(points)], kernel)).status is Status.OPTIMAL
    assert sent == {"rows": [], "products": []}


def test_a_path_sends_x_once(address, sent):
    path = SMO(scheduler=address).solve_path(PROBLEM.replace(C=C) for C in (0.01, 0.02))
    assert [solution.status for solution in path] == [Status.OPTIMAL] * 2
    assert sum(sent["rows"]) == 2000


@pytest.mark.parametrize("lost", [1, 2, "scheduler"])
def test_a_loss_costs_only_time(lost, address, start_cluster, sent):
    undisturbed = Hybrid(scheduler=address).solve(PROBLEM)
    sent["rows"].clear()
    with (
        start_cluster(2, processes=False, protocol="tcp://") as cluster,
        warnings.catch_warnings(record=True) as said,
    ):
        warnings.simplefilter("always")
        victims = [cluster] if lost == "scheduler" else list(cluster.workers.values())[:lost]

        def strike(_):
            while sent["rows"] and victims:
                victim = victims.pop()
                cluster.close() if victim is cluster else cluster.sync(victim.close)

        solution = Hybrid(scheduler=cluster.scheduler_address, callback=strike).solve(PROBLEM)
    np.testing.assert_array_equal(solution.beta, undisturbed.beta)
    # Only the lost shard is sent again, and not even that if Dask had copied it to the other worker.
    assert sum(sent["rows"]) in ((2000, 3000) if lost == 1 else (2000,))
    assert any("cluster has failed" in str(each.message) for each in said) == (lost != 1)


def test_workers_that_stop_answering_cost_only_time(address, monkeypatch):
    undisturbed, released = Hybrid(scheduler=address).solve(PROBLEM), threading.Event()

    def freeze(_):
        monkeypatch.setattr(dask_client, "_GRACE", 0.6)
        monkeypatch.setattr(module._Shards, "_request", lambda *_: released.wait())

    with pytest.warns(match="cluster has failed: there was no answer"):
        solution = Hybrid(scheduler=address, callback=freeze).solve(PROBLEM)
    released.set()
    np.testing.assert_array_equal(solution.beta, undisturbed.beta)


def test_a_kernel_that_the_workers_cannot_load_is_refused_at_any_size(address, tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("def k(A, B):\n    return A @ B.T")
    monkeypatch.syspath_prepend(tmp_path)
    lock = threading.Lock()
    for kernel, cause in (
        (importlib.import_module("only_here").k, "only_here"),
        (lambda A, B: lock and A @ B.T, "lock"),
    ):
        with pytest.raises(ValueError, match=f"workers cannot load the kernel.*{cause}"):
            Hybrid(scheduler=address).solve(Problem(X[:20], y[:20], kernel))


@pytest.mark.parametrize("accepts", [False, True])
def test_a_scheduler_that_does_not_answer_is_named(accepts, monkeypatch):
    monkeypatch.setattr(dask_client, "_WAIT", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if accepts:
            deaf.listen()
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"No Dask scheduler answers at {address}"):
            Hybrid(scheduler=address).solve(PROBLEM)


def test_a_scheduler_without_workers_is_refused(start_cluster, monkeypatch):
    monkeypatch.setattr(dask_client, "_WAIT", 1)
    with start_cluster(0) as cluster, pytest.raises(ConnectionError, match="no workers"):
        Hybrid(scheduler=cluster.scheduler_address).solve(PROBLEM)


def test_a_worker_with_another_version_is_refused(address, monkeypatch):
    monkeypatch.setattr(qpsvr, "__version__", "99.0")
    with pytest.raises(ConnectionError, match=r"needs qpsvr 99\.0"):
        Hybrid(scheduler=address).solve(PROBLEM)


@pytest.mark.parametrize("scheduler", ["", 8786, object()])
def test_what_is_no_address_is_refused(scheduler):
    with pytest.raises(ValueError, match="scheduler must be an address"):
        Hybrid(scheduler=scheduler)


def test_a_model_file_does_not_keep_the_address(address, tmp_path):
    save(SVR(solver=Hybrid(scheduler=address, tol=1e-6)).fit(X[:99], y[:99]), tmp_path / "model")
    assert load(tmp_path / "model").solver == Hybrid(tol=1e-6)


def test_the_command_line_fits_on_the_cluster(address, sent, tmp_path, capsys):
    pd.DataFrame(X[:200]).add_prefix("x").assign(y=y[:200]).to_csv(file := tmp_path / "data.csv", index=False)
    for more, code in ([], 0), (["--solver", "dual"], 2):
        with pytest.raises(SystemExit) as end:
            main(["fit", str(file), "--scheduler", address, *more])
        assert end.value.code == code
    assert sum(sent["rows"]) == 200
    assert "CvxpyDual cannot honour scheduler" in capsys.readouterr().err
