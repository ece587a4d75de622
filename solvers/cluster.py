"""One fit on a Dask cluster. The workers hold shards of X and compute the products with K.

X is sent once. For a product the caller sends only row numbers and coefficients. The workers that hold those
rows pass their points on, and each worker returns the sums for its own shard. β, the gradient, the blocks of
the steps and the Newton factor stay with the caller.
"""

from __future__ import annotations

import threading
import warnings
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

import qpsvr
from qpsvr._numerics.arrays import Floats, Index, Points, Vector, rows_of
from qpsvr._numerics.costs import SMALLEST_REMOTE_TASK
from qpsvr._numerics.threads import pieces
from qpsvr.core.kernels import Kernel, KernelOperator
from qpsvr.core.kernels.definiteness import TestedKernel
from qpsvr.core.kernels.derivatives import Functionals
from qpsvr.core.kernels.items import joined
from qpsvr.core.kernels.tiles import kernel_sums

#: The seconds to wait for the scheduler, and then for its first worker.
_WAIT = 5
#: The most columns in one request, which bounds the other shards' points that a worker holds.
_BAND = 2**16
#: A product that has lost its workers so many times is computed by the caller.
_TRIES = 3
_one_at_a_time = threading.Lock()


@contextmanager
def on_cluster(scheduler: str | None) -> Iterator[Callable[[TestedKernel], TestedKernel]]:
    """Gives a function that moves a kernel's products to the cluster, if there is one.

    Raises ``ConnectionError`` if it cannot be reached or used.
    """
    if scheduler is None:
        yield lambda tested: tested
        return
    with _connected(scheduler) as client:

        def spread(tested: TestedKernel) -> TestedKernel:
            K = tested.operator
            if type(K) is not KernelOperator or K.is_linear or type(K.kernel).anchors is not Kernel.anchors:
                return tested  # It has no entries to compute.
            shards = _Shards(client, K.kernel, K.points)
            return replace(
                tested,
                operator=ClusterOperator(K.kernel, K.points, K.diagonal, K.entry_bounds, shards=shards),
            )

        yield spread


@contextmanager
def _connected(scheduler: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('A scheduler needs Dask. Install it with pip install "dask[distributed]".') from None
    try:
        client = Client(scheduler, timeout=_WAIT, set_as_default=False, name="qpsvr")
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {scheduler}: {error}. Check the address, and that it is running."
        ) from None
    try:
        try:
            client.wait_for_workers(1, timeout=_WAIT)
        except TimeoutError:
            raise ConnectionError(f"The Dask scheduler at {scheduler} has no workers.") from None
        versions = [*client.run(_version, on_error="return").values()]
        if any(version != qpsvr.__version__ for version in versions):
            raise ConnectionError(
                f"Every worker of {scheduler} needs qpsvr {qpsvr.__version__}, but one of them reports "
                f"{next(version for version in versions if version != qpsvr.__version__)!r}."
            )
        yield client
    finally:
        client.close()


class _Shards:
    """The rows of X, in one run for each thread of the workers. Nothing is sent until a product needs it."""

    def __init__(self, client: Any, kernel: Kernel, points: Points) -> None:
        self._client, self._kernel, self._points = client, kernel, points
        count = points.shape[0]
        self._runs = pieces(count, -(-count // max(sum(client.nthreads().values()), 1)))
        self._starts = [*(run.start for run in self._runs), count]
        self._held: list[Any] = [None] * len(self._runs)
        self._is_connected = True

    def sums(self, columns: Index, coef: Floats, rows: Index | None) -> Vector | None:
        """K[rows, columns] @ coef, for sorted rows and columns. ``None`` if the cluster cannot do it now."""
        from distributed import KilledWorker

        for _ in range(_TRIES * self._is_connected):
            try:
                if self._send_what_is_missing():
                    return self._request(columns, coef, rows)
            except (CancelledError, KilledWorker, OSError):
                pass  # A shard was lost with its worker.
            if self._client.status != "running":
                self._is_connected = False
                warnings.warn(
                    "The Dask scheduler was lost, so the fit goes on in this process.", stacklevel=2
                )
                break
        return None

    def _send_what_is_missing(self) -> bool:
        """Whether every shard is then with a worker."""
        if self._client.status != "running":
            return False
        missing = [k for k, held in enumerate(self._held) if held is None or held.status != "finished"]
        if missing and not self._client.nthreads():
            return False
        shards = [_Shard(self._kernel, self._points[self._runs[k]]) for k in missing]
        for k, held in zip(missing, shards and self._client.scatter(shards, hash=False), strict=True):
            self._held[k] = held
        return True

    def _request(self, columns: Index, coef: Floats, rows: Index | None) -> Vector:
        """As one graph, since each message to the scheduler waits some milliseconds for others."""
        from dask import delayed

        picked = [delayed(_pick)(*pair) for pair in self._by_shard(columns)]
        terms = delayed(_join)(picked, coef)
        wanted = [(held, None) for held in self._held] if rows is None else self._by_shard(rows)
        sums = self._client.compute([delayed(_sums)(*pair, terms) for pair in wanted], optimize_graph=False)
        return np.concatenate(self._client.gather(sums), dtype=np.float64)

    def _by_shard(self, rows: Index) -> list[tuple[Any, Any]]:
        """The shards that have some of these rows, and which they are, as one bit for each row of a shard."""
        pairs = []
        for held, run, (first, stop) in zip(
            self._held, self._runs, pairwise(np.searchsorted(rows, self._starts)), strict=True
        ):
            if first < stop:
                mask = np.zeros(run.stop - run.start, dtype=bool)
                mask[rows[first:stop] - run.start] = True
                pairs.append((held, zlib.compress(np.packbits(mask).tobytes(), 1)))
        return pairs


@dataclass(frozen=True, eq=False)
class ClusterOperator(KernelOperator):
    shards: _Shards = field(kw_only=True)

    def times(self, columns: Index, coef: Floats, rows: Index | None = None) -> Vector:
        """A small product of some of the rows is quicker here than the way to the workers and back."""
        if rows is not None and len(rows) * len(columns) * self.entry_cost < SMALLEST_REMOTE_TASK:
            return super().times(columns, coef, rows)
        order = np.argsort(columns)
        wanted, places = (None, slice(None)) if rows is None else np.unique(rows, return_inverse=True)
        product = np.zeros(len(self.diagonal if wanted is None else wanted))
        for band in pieces(len(order), _BAND):
            terms = columns[order[band]], coef[order[band]], wanted
            sums = self.shards.sums(*terms)
            product += super().times(*terms) if sums is None else sums
        return product[places]

    def _product(self, beta: Floats) -> Vector:
        """Without symmetry, so that the result does not depend on the number of shards."""
        return self.times(support := np.flatnonzero(beta), beta[support])


# What follows runs on the workers.


@dataclass(frozen=True, eq=False)
class _Shard:
    kernel: Kernel
    points: Points


def _version() -> str:
    return qpsvr.__version__


def _pick(shard: _Shard, mask: bytes | None) -> Points:
    if mask is None:
        return shard.points
    return rows_of(
        shard.points, np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(mask), np.uint8)))
    )


def _join(blocks: list[Points], coef: Floats) -> tuple[Points, Floats]:
    if isinstance(first := blocks[0], Functionals):
        points, codes = (
            joined([each.points for each in blocks]),
            np.concatenate([each.codes for each in blocks]),
        )
        return Functionals(points, codes, first.derivatives), coef
    return joined(blocks), coef


def _sums(shard: _Shard, mask: bytes | None, terms: tuple[Points, Floats]) -> Floats:
    with nullcontext() if shard.kernel.thread_safe else _one_at_a_time:
        return kernel_sums(shard.kernel, _pick(shard, mask), *terms).astype(terms[1].dtype)
