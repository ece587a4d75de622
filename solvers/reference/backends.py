"""The QP solvers behind CVXPY: their options, and their statuses in this package's terms."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr._numerics.interruptible import interruptibly
from qpsvr.core.outcome import Status


@dataclass(frozen=True)
class Backend:
    name: str
    #: The options that set its tolerances, and the one that limits its iterations, if they are known.
    tolerances: tuple[str, ...] = ()
    iteration_limit: str | None = None
    default_max_iter: int = 200
    #: Its tolerances, as multiples of ``tol``, in the order in which they are tried. An interior-point method
    #: gains digits cheaply, but can fail outright when asked for the last ones.
    accuracies: tuple[float, ...] = (1e-4, 1e-5, 1e-2, 1)
    options: Mapping[str, Any] = field(default_factory=dict)
    #: What to add to the message of an answer that is not certified.
    remedy: str = 'Or use backend="clarabel".'
    #: Makes a call of the back end in a way that Ctrl-C can end.
    wait_for: Callable[[Callable[[], Any]], Any] = interruptibly


def _pass_on_interrupt(call: Callable[[], Any]) -> Any:
    """OSQP catches Ctrl-C itself, and only says so in its status."""
    results = call()
    if results.info.status == "interrupted":
        raise KeyboardInterrupt
    return results


_EPS, _CONIC = ("eps_abs", "eps_rel"), ("abstol", "reltol", "feastol")
#: A first-order method gains digits slowly.
_GRADUALLY = 1e-1, 1e-3
_KNOWN = (
    Backend(
        "Clarabel",
        ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
        "max_iter",
        # A sum that is shared among threads is not repeatable. And a few very large numbers must not make it
        # give up.
        options={"max_threads": 1, "tol_infeas_abs": 1e-14, "tol_infeas_rel": 1e-14, "tol_ktratio": 1e-14},
        remedy="",
    ),
    # Its polish is exact once it has found the active constraints.
    Backend(
        "OSQP",
        _EPS,
        "max_iter",
        20_000,
        (1e3, 1e1, 1e-2),
        options={"polishing": True, "polish_refine_iter": 20},
        wait_for=_pass_on_interrupt,
    ),
    Backend("SCS", _EPS, "max_iters", 100_000, _GRADUALLY),
    Backend("PROXQP", _EPS, "max_iter", 10_000, _GRADUALLY),
    Backend("PIQP", (*_EPS, "eps_duality_gap_abs", "eps_duality_gap_rel"), "max_iter"),
    Backend("ECOS", _CONIC, "max_iters"),
    Backend("CVXOPT", _CONIC, "max_iters", accuracies=(1e-2, 1e-1, 1, 1e2), options={"refinement": 3}),
    Backend("QOCO", _CONIC[:2], "max_iters"),
    Backend("DAQP", ("primal_tol",), "iter_limit", 100_000),
    # By default it adds 1e-7 to the diagonal, which changes the answer by more than ``tol``.
    Backend("HiGHS", ("qp_regularization_value",), "qp_iteration_limit", 100_000),
)


def backend_named(name: object) -> Backend:
    """Any solver that CVXPY knows, whether it is installed or not. Raises ``ValueError`` for other names."""
    if not isinstance(name, str) or not (
        name.upper() in cp.settings.SOLVERS or name.upper() in cp.installed_solvers()
    ):
        raise ValueError(f"backend must be a solver of CVXPY, not {name!r}. {_installed()}")
    # An unknown back end keeps its own tolerances. It gets a second attempt, better scaled.
    unknown = Backend(name.upper(), accuracies=(0.0, 0.0))
    return next((backend for backend in _KNOWN if backend.name.upper() == unknown.name), unknown)


def _installed() -> str:
    return (
        f"These are installed, though not all take a QP: {', '.join(sorted(cp.installed_solvers())).lower()}."
    )


@dataclass(frozen=True)
class BackendRun:
    """What a back end says of its run. None of it is evidence that the answer is right."""

    #: ``OPTIMAL``, ``INACCURATE``, ``MAX_ITER``, ``INFEASIBLE`` or ``UNBOUNDED``.
    claim: Status
    has_values: bool
    iterations: int = 0
    seconds: float = 0.0


#: A back end keeps its limit in 32 bits.
_LARGEST_INT = 2**31 - 1
_CLAIMS = {
    cp.OPTIMAL: Status.OPTIMAL,
    cp.USER_LIMIT: Status.MAX_ITER,
    cp.INFEASIBLE: Status.INFEASIBLE,
    cp.UNBOUNDED: Status.UNBOUNDED,
}


def run(
    backend: Backend, program: cp.Problem, accuracy: float, max_iter: int, own: Mapping[str, Any]
) -> BackendRun:
    """Solve the program in place. The user's ``own`` options come before any others.

    Raises ``ValueError`` if the back end is not installed, or does not take this kind of program.
    """
    limit = {backend.iteration_limit: min(max_iter, _LARGEST_INT)} if backend.iteration_limit else {}
    options = {**dict.fromkeys(backend.tolerances, accuracy), **limit, **backend.options, **own}
    verbose = options.pop("verbose", False)  # CVXPY passes this one to the back end itself.
    try:
        data, chain, inverse = program.get_problem_data(backend.name.upper(), solver_opts=options)
    except cp.SolverError as error:
        if backend.name.upper() not in cp.installed_solvers():
            raise ValueError(f"The back end {backend.name} is not installed. {_installed()}") from None
        raise ValueError(
            f'{backend.name} cannot take this model. Use backend="clarabel". ({error})'
        ) from None
    try:
        results = backend.wait_for(lambda: chain.solve_via_data(program, data, False, verbose, options))
    except (cp.SolverError, TypeError, ValueError) as error:
        # CVXPY wraps OSQP's complaint about an option in the error that otherwise means a breakdown.
        if own and isinstance(error.__context__ or error, TypeError | ValueError | AttributeError):
            raise ValueError(f"{backend.name} does not take the options {dict(own)}: {error}") from None
        if not isinstance(error, cp.SolverError):
            raise
        return BackendRun(Status.INACCURATE, has_values=False)
    # CVXPY's ``unpack_results`` would warn of inaccuracy, which is for the certificate to judge. Silencing
    # it would change the warning filters, which all threads share.
    found = chain.invert(results, inverse)
    if found.status in cp.settings.ERROR:
        return BackendRun(Status.INACCURATE, has_values=False)
    with np.errstate(all="ignore"):
        program.unpack(found)
    # β and b are multipliers, which a back end that stopped early may leave out or infinite.
    has_values = found.status in cp.settings.SOLUTION_PRESENT and bool(
        found.dual_vars or not program.constraints
    )
    has_values = has_values and all(np.isfinite(each).all() for each in (found.dual_vars or {}).values())
    return BackendRun(
        _CLAIMS.get(found.status, Status.INACCURATE),
        has_values=has_values,
        iterations=found.attr.get(cp.settings.NUM_ITERS) or 0,
        seconds=found.attr.get(cp.settings.SOLVE_TIME) or 0.0,
    )
