import pytest
from hypothesis import settings

# Seeded, so that a run repeats. No deadline, since the first call of a function compiles it.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(params=["as usual", "in float32"])
def either_precision(request, monkeypatch):
    """A test runs twice, the second time with the float32 search that only large problems get."""
    if request.param == "in float32":
        for module in "solvers.smo.cache", "solvers.newton.finish", "core.kernels.matrix":
            monkeypatch.setattr(f"qpsvr.{module}.ROWS_FOR_FLOAT32", 0)


@pytest.fixture(scope="session")
def start_cluster():
    """Gives a function that starts so many one-thread Dask workers on the loopback interface."""
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    return lambda workers, **options: distributed.LocalCluster(n_workers=workers, **loopback, **options)
