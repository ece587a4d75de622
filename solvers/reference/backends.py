"""The QP solvers behind CVXPY: their options, and their statuses in this package's terms."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr._numerics.interruptible import interruptibly
from qpsvr.core.solution import Status


@dataclass(frozen=True)
class Backend:
    name: str
    #: The back end's own tolerances, as multiples of ``tol``, in the order in which they are tried.
    accuracies: tuple[float, ...]
    default_max_iter: int
    options: Callable[[float], dict[str, Any]]
    remedy: str
    #: Makes a call of the back end in a way that Ctrl-C can end.
    wait_for: Callable[[Callable[[], Any]], Any]


def _clarabel_options(accuracy: float) -> dict[str, Any]:
    return {
        **dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), accuracy),
        # One thread, since a sum shared among threads does not repeat.
        "max_threads": 1,
    }


def _osqp_options(accuracy: float) -> dict[str, Any]:
    return {"eps_abs": accuracy, "eps_rel": accuracy, "polishing": True, "polish_refine_iter": 20}


def _pass_on_interrupt(call: Callable[[], Any]) -> Any:
    """OSQP catches Ctrl-C itself, and only says so in its status."""
    results = call()
    if results.info.status == "interrupted":
        raise KeyboardInterrupt
    return results


BACKENDS = {
    # An interior-point method gains digits cheaply, but can fail outright when asked for the last ones.
    "clarabel": Backend(
        "Clarabel",
        (1e-4, 1e-5, 1e-2, 1),
        200,
        _clarabel_options,
        "Standardise X and y, or lower C",
        interruptibly,
    ),
    # OSQP gains digits slowly, but its polish is exact once it has found the active constraints.
    "osqp": Backend(
        "OSQP", (1e3, 1e1, 1e-2), 20_000, _osqp_options, 'Use backend="clarabel"', _pass_on_interrupt
    ),
}


@dataclass(frozen=True)
class BackendRun:
    """What a back end says of its run. None of it is evidence that the answer is right."""

    #: ``OPTIMAL``, ``INACCURATE``, ``MAX_ITER`` or ``INFEASIBLE``.
    claim: Status
    has_values: bool
    iterations: int = 0
    seconds: float = 0.0


_CLAIMS = {cp.OPTIMAL: Status.OPTIMAL, cp.USER_LIMIT: Status.MAX_ITER, cp.INFEASIBLE: Status.INFEASIBLE}


def run(backend: Backend, program: cp.Problem, accuracy: float, max_iter: int) -> BackendRun:
    """Solve the program in place. Raises ``ValueError`` if the back end does not take its kind."""
    options = backend.options(accuracy) | {"max_iter": max_iter}
    try:
        data, chain, inverse = program.get_problem_data(backend.name.upper(), solver_opts=options)
    except cp.SolverError as error:
        raise ValueError(f"{backend.name} cannot take this model. {backend.remedy}. ({error})") from None
    try:
        results = backend.wait_for(lambda: chain.solve_via_data(program, data, solver_opts=options))
    except cp.SolverError:
        return BackendRun(Status.INACCURATE, has_values=False)
    # CVXPY's ``unpack_results`` would warn of inaccuracy, which is for the certificate to judge. Silencing
    # it would change the warning filters, which all threads share.
    found = chain.invert(results, inverse)
    if found.status in cp.settings.ERROR:
        return BackendRun(Status.INACCURATE, has_values=False)
    with np.errstate(all="ignore"):
        program.unpack(found)
    return BackendRun(
        _CLAIMS.get(found.status, Status.INACCURATE),
        has_values=found.status in cp.settings.SOLUTION_PRESENT,
        iterations=found.attr.get(cp.settings.NUM_ITERS) or 0,
        seconds=found.attr.get(cp.settings.SOLVE_TIME) or 0.0,
    )
