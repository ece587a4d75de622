"""One fit on a Dask cluster. The workers hold shards of X and compute the products with K.

X is sent once. For a product the caller sends only row numbers and coefficients. The workers that hold those
rows pass their points on, and each worker returns the sums for its own shard. β, the gradient, the blocks of
the steps and the Newton factor stay with the caller.

A lost worker's shard is sent to another, and the product is repeated. If the cluster is lost or very late,
the caller computes the products itself, and tries the cluster again every minute.

With ``RBF`` or ``Laplacian`` on dense data, the answer has the same bits for any number of workers of one
kind, and after any such failure. It agrees with a fit in one process to ``tol``.
"""

from __future__ import annotations

import pickle
import threading
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Floats, Index, Points, Vector, rows_of
from qpsvr._numerics.costs import SECONDS_PER_OPERATION, SMALLEST_REMOTE_TASK
from qpsvr._numerics.dask_client import answer_within, ask_workers, connected
from qpsvr._numerics.threads import pieces
from qpsvr.core.kernels import Kernel, KernelMatrix
from qpsvr.core.kernels.definiteness import TestedKernel
from qpsvr.core.kernels.derivatives import Functionals
from qpsvr.core.kernels.items import joined
from qpsvr.core.kernels.tiles import kernel_sums

#: After the workers have failed to answer, products are computed here for this many seconds.
_RETRY_SECONDS = 60
#: A worker may take this many times as long as one core here would.
_SLOWNESS = 10
#: The most columns in one request, which bounds the other shards' points that a worker holds.
_BAND = 2**16
#: A request that has lost its workers this many times has failed.
_TRIES = 3
_one_at_a_time = threading.Lock()


@contextmanager
def on_cluster(scheduler: str | None) -> Iterator[Callable[[TestedKernel], TestedKernel]]:
    """Gives a function that moves a kernel's products to the cluster, if there is one.

    Raises ``ConnectionError`` if the cluster cannot be used. The function raises ``ValueError`` if the kernel
    cannot be sent to it.
    """
    if scheduler is None:
        yield lambda tested: tested
        return

    def sharded(tested: TestedKernel) -> TestedKernel:
        K = tested.operator
        # Even if it is not needed: a small trial should fail as a large fit would.
        _check_kernel(client, K.kernel)
        if not K.computes_from_points:
            return tested
        operator = ClusterMatrix(K.kernel, K.points, K.diagonal, K.entry_bounds, shards=_Shards(client, K))
        return replace(tested, operator=operator)

    with connected(scheduler) as client:
        yield sharded


def _check_kernel(client: Any, kernel: Kernel) -> None:
    import cloudpickle

    try:
        errors = ask_workers(client, _load, cloudpickle.dumps(kernel))
    except (TypeError, pickle.PicklingError) as error:
        errors = [error]
    for cause in filter(None, errors):
        raise ValueError(
            f"The workers cannot load the kernel {kernel}: {cause!r}. It must be one that can be pickled, "
            "and the modules that it uses must be installed on every worker."
        )


class _Shards:
    """The rows of X, in one run for each thread of the workers. Nothing is sent until a product needs it."""

    def __init__(self, client: Any, K: KernelMatrix) -> None:
        self._client, self._K, count = client, K, len(K.diagonal)
        self._runs = pieces(count, -(-count // max(sum(client.nthreads().values()), 1)))
        self._starts = [*(run.start for run in self._runs), count]
        self._held: list[Any] = [None] * len(self._runs)
        self._retry_at = 0.0

    def sums(self, columns: Index, coef: Floats, rows: Index | None) -> Floats | None:
        """K[rows, columns] @ coef, for sorted rows and columns. ``None`` if the cluster cannot do it now."""
        if time.monotonic() < self._retry_at:
            return None
        work = len(columns) * len(self._K.diagonal if rows is None else rows) * self._K.entry_cost
        try:
            return answer_within(
                _SLOWNESS * work * SECONDS_PER_OPERATION, lambda: self._sums_with_retries(columns, coef, rows)
            )
        except OSError as error:
            warnings.warn(
                f"The Dask cluster has failed: {error}. The fit goes on in this process.", stacklevel=2
            )
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        return None

    def _sums_with_retries(self, columns: Index, coef: Floats, rows: Index | None) -> Floats:
        from distributed import KilledWorker

        for _ in range(_TRIES):
            with suppress(CancelledError, KilledWorker):  # A shard was lost with its worker.
                self._send_what_is_missing()
                return self._request(columns, coef, rows)
        raise ConnectionError("its workers keep dying")

    def _send_what_is_missing(self) -> None:
        if self._client.status != "running":
            raise ConnectionError("its scheduler was lost")
        if missing := [k for k, held in enumerate(self._held) if held is None or held.status != "finished"]:
            if not self._client.nthreads():
                raise ConnectionError("all its workers were lost")
            shards = [_Shard(self._K.kernel, self._K.points[self._runs[k]]) for k in missing]
            for k, held in zip(missing, self._client.scatter(shards, hash=False), strict=True):
                self._held[k] = held

    def _request(self, columns: Index, coef: Floats, rows: Index | None) -> Floats:
        """As one graph, since each message to the scheduler waits some milliseconds for others."""
        from dask import delayed

        picked = [delayed(_pick)(*pair) for pair in self._by_shard(columns)]
        terms = delayed(_join)(picked, coef)
        wanted = [(held, None) for held in self._held] if rows is None else self._by_shard(rows)
        sums = self._client.compute([delayed(_sums)(*pair, terms) for pair in wanted], optimize_graph=False)
        return np.concatenate(self._client.gather(sums))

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
class ClusterMatrix(KernelMatrix):
    shards: _Shards = field(kw_only=True)

    def times(self, columns: Index, coef: Floats, rows: Index | None = None) -> Vector:
        """A small product of some rows is computed here, since a request to the workers would take longer."""
        if rows is not None and len(rows) * len(columns) * self.entry_cost < SMALLEST_REMOTE_TASK:
            return super().times(columns, coef, rows)
        order = np.argsort(columns)
        wanted, places = (None, slice(None)) if rows is None else np.unique(rows, return_inverse=True)
        product = np.zeros(len(self.diagonal if wanted is None else wanted))
        for band in pieces(len(order), _BAND):
            terms = columns[order[band]], coef[order[band]], wanted
            sums = self.shards.sums(*terms)
            # It is rounded as the workers round it, so that a failure changes no bit.
            product += super().times(*terms).astype(coef.dtype) if sums is None else sums
        return product[places]

    def _product(self, beta: Floats) -> Vector:
        """Without symmetry, so that the result does not depend on the number of shards."""
        return self.times(support := np.flatnonzero(beta), beta[support])


# What follows runs on the workers.


@dataclass(frozen=True, eq=False)
class _Shard:
    kernel: Kernel
    points: Points


def _load(kernel: bytes) -> None:
    pickle.loads(kernel)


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
