"""From options to estimators and solvers."""

from __future__ import annotations

import dataclasses
import importlib
import runpy
import sys
from pathlib import Path
from typing import Any

import qpsvr
from qpsvr import solvers
from qpsvr.comparison.attempts import solver_name
from qpsvr.estimators import SVC, SVR, KernelMachine, NuSVR, QuantileSVR
from qpsvr.estimators.inputs import kernel_arguments

from .options import SOLVER_HELP, LossName, PointOptions, ProblemOptions, Solving

#: For each loss: its estimator, the arguments that choose the loss there, and the options that it reads.
_LOSSES: dict[LossName, tuple[Any, dict[str, str], tuple[str, ...]]] = {
    LossName.EPSILON_INSENSITIVE: (SVR, {}, ("C", "epsilon")),
    LossName.SQUARED: (SVR, {"loss": "squared_epsilon_insensitive"}, ("C", "epsilon")),
    LossName.HUBER: (SVR, {"loss": "huber"}, ("C", "epsilon", "delta")),
    LossName.HARD_TUBE: (SVR, {"loss": "hard_tube"}, ("epsilon",)),
    LossName.PINBALL: (QuantileSVR, {}, ("C", "epsilon", "tau")),
    LossName.NU: (NuSVR, {}, ("C", "nu")),
    LossName.HINGE: (SVC, {}, ("C",)),
}
#: Made on demand, so that CVXPY is imported only by those who ask for it.
_SOLVERS: dict[str, Any] = {
    "hybrid": lambda: solvers.Hybrid(),
    "smo": lambda: solvers.SMO(),
    "primal": lambda: solvers.CvxpyPrimal(),
    "dual": lambda: solvers.CvxpyDual(),
    "primal-osqp": lambda: solvers.CvxpyPrimal(backend="osqp"),
    "dual-osqp": lambda: solvers.CvxpyDual(backend="osqp"),
    "libsvm": lambda: qpsvr.LibSVM(),
}


def build_estimator(
    formulation: ProblemOptions, point: PointOptions, solving: Solving | None = None
) -> KernelMachine:
    """Raises ``ValueError`` at an option that the loss or the kernel would ignore."""
    kind, arguments, reads = _LOSSES[formulation.loss]
    options = vars(formulation) | vars(point)
    given = _given(options, ("C", "epsilon", "delta", "tau", "nu"), reads, f"--loss {formulation.loss}")
    if "tau" in given:
        given["quantile"] = given.pop("tau")
    kernel = str(formulation.kernel)
    given |= _given(options, ("gamma", "degree", "coef0"), kernel_arguments(kernel), f"--kernel {kernel}")
    if "gamma" in given:
        given["gamma"] = read_gamma(given["gamma"])
    if solving is not None:
        [solver] = with_stopping_tol([build_solver(solving.solver)], solving.stopping_tol)
        given |= {
            "solver": "hybrid" if solving.solver == "hybrid" else solver,
            "tol": solving.tol,
            "max_time": solving.max_time,
            "cache_size": solving.cache_size,
            "n_jobs": solving.jobs,
        }
    estimator: KernelMachine = kind(kernel=kernel, fit_intercept=formulation.intercept, **arguments, **given)
    return estimator


def _given(options: dict[str, Any], names: tuple[str, ...], reads: tuple[str, ...], reader: str) -> Any:
    given = {name: options[name] for name in names if options[name] is not None}
    if idle := [name for name in given if name not in reads]:
        raise ValueError(f"--{idle[0]} has no effect with {reader}.")
    return given


def read_gamma(text: str) -> float | str:
    return text if text in ("scale", "auto") else read_number(text, "--gamma")


def read_number(text: str, option: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{option} has {text!r} where a number should be.") from None


def split_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def build_solver(name: str, **settings: Any) -> Any:
    """A built-in solver, with those of the settings that it has, or the user's own as it stands."""
    if ":" in name:
        return _own_solver(name)
    if name.lower() not in _SOLVERS:
        raise ValueError(f"There is no solver {name!r}. Choose {SOLVER_HELP}.")
    return with_settings(_SOLVERS[name.lower()](), **settings)


def with_settings(solver: Any, **settings: Any) -> Any:
    known = {field.name for field in dataclasses.fields(solver)}
    return dataclasses.replace(solver, **{name: value for name, value in settings.items() if name in known})


def with_stopping_tol(chosen: list[Any], value: float | None) -> list[Any]:
    if value is None:
        return chosen
    if qpsvr.LibSVM not in map(type, chosen):
        raise ValueError("--stopping-tol has no effect without the libsvm solver.")
    return [
        with_settings(each, stopping_tol=value) if type(each) is qpsvr.LibSVM else each for each in chosen
    ]


def solver_file(name: str) -> Path | None:
    source = name.rpartition(":")[0]
    return Path(source) if source.endswith(".py") else None


def _own_solver(name: str) -> Any:
    """NAME is a solver, or a class or function that makes one without arguments."""
    source, _, attribute = name.rpartition(":")
    file = solver_file(name)
    # Last on the path, so that the user's files cannot shadow a package that qpsvr needs.
    sys.path.append(str((Path() if file is None else file.parent).resolve()))
    try:
        names = vars(importlib.import_module(source)) if file is None else runpy.run_path(source)
        if attribute not in names:
            raise LookupError(f"it defines no {attribute!r}")
        found = names[attribute]
        is_maker = isinstance(found, type) or (callable(found) and not hasattr(found, "solve"))
        solver = found() if is_maker else found
    except (Exception, SystemExit) as error:  # A script's own exit code must not pass for a verdict.
        raise ValueError(f"The solver {name} could not be loaded. {type(error).__name__}: {error}") from None
    solver_name(solver)
    return solver
