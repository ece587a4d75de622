"""Wait for another library's solver, which may run for many seconds and ignore Ctrl-C."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

Result = TypeVar("Result")


def interruptibly(call: Callable[[], Result], checkpoint: Callable[[], object] = lambda: None) -> Result:
    """``checkpoint`` is called while waiting, and may raise. An abandoned call goes on in the background."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    checkpoint()
    threading.Thread(target=run, daemon=True).start()
    while not wait([outcome], timeout=0.1).done:
        checkpoint()
    return outcome.result()
