"""Connect to a Dask cluster, with a prompt and clear error if it cannot be used."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import qpsvr

from .interruptible import interruptibly
from .threads import check

#: The seconds to wait for the scheduler, and then for it to have a worker.
_WAIT = 5
#: The seconds by which a worker's answer may be late. It may first have to import qpsvr, or to compile.
_GRACE = 30

Result = TypeVar("Result")


@contextmanager
def connected(scheduler: str) -> Iterator[Any]:
    """A Dask client. Raises ``ConnectionError`` unless the cluster has workers with this version of qpsvr."""
    client = _connect(scheduler)
    try:
        _check_workers(client, scheduler)
        yield client
    finally:
        with suppress(OSError):
            _within(_WAIT, client.close)


def _within(seconds: float, call: Callable[[], Result]) -> Result:
    """Raises ``TimeoutError``. Dask would wait forever on a peer that connects and then says nothing."""
    end = time.monotonic() + seconds

    def checkpoint() -> None:
        check()
        if time.monotonic() > end:
            raise TimeoutError(f"there was no answer in {seconds:.0f} seconds")

    return interruptibly(call, checkpoint)


def answer_within(seconds: float, call: Callable[[], Result]) -> Result:
    """For work that should take the workers at most this long. Raises ``TimeoutError`` if it is very late."""
    return _within(seconds + _GRACE, call)


def _connect(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError('A scheduler needs Dask. Install it with pip install "dask[distributed]".') from None
    try:
        return _within(
            _WAIT + 1, lambda: Client(scheduler, timeout=_WAIT, set_as_default=False, name="qpsvr")
        )
    except Exception as error:  # Another kind of server may answer with anything.
        raise ConnectionError(
            f"No Dask scheduler answers at {scheduler}: {error}. Check the address, and that it is running."
        ) from None


def _check_workers(client: Any, scheduler: str) -> None:
    try:
        _within(_WAIT + 1, lambda: client.wait_for_workers(1, timeout=_WAIT))
    except TimeoutError:
        raise ConnectionError(f"The Dask scheduler at {scheduler} has no workers.") from None
    for version in ask_workers(client, _version):
        if version != qpsvr.__version__:
            raise ConnectionError(
                f"Every worker of {scheduler} needs qpsvr {qpsvr.__version__}, but one of them reports "
                f"{version!r}."
            )


def ask_workers(client: Any, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Each one's answer or error."""
    try:
        return [*answer_within(0, lambda: client.run(function, *arguments, on_error="return")).values()]
    except TimeoutError as error:
        raise ConnectionError(f"A worker of the Dask cluster does not respond: {error}.") from None


def _version() -> str:
    return qpsvr.__version__
