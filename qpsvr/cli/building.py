"""From options to estimators and solvers."""

from __future__ import annotations

import importlib
import runpy
import sys
from pathlib import Path
from typing import Any

from qpsvr import estimators, solvers
from qpsvr.comparison.attempts import solver_name
from qpsvr.estimators import KernelMachine
from qpsvr.estimators.inputs import kernel_arguments
from qpsvr.loss_table import DEFAULT_LOSS, LOSSES, BuiltInLoss
from qpsvr.tuning import AutoSVR
from qpsvr.tuning.tuner import START_GAMMA

from .options import LOSS_HELP, KernelName, PointOptions, ProblemOptions, Solving


def loss_named(name: str) -> BuiltInLoss:
    if name not in LOSSES:
        raise ValueError(f"There is no loss {name!r}. Choose one of {LOSS_HELP}.")
    return LOSSES[name]


def build_estimator(
    formulation: ProblemOptions,
    point: PointOptions,
    solving: Solving | None = None,
    scheduler: str | None = None,
) -> KernelMachine:
    """Raises ``ValueError`` at an option that the loss or the kernel would ignore."""
    loss = loss_named(name := DEFAULT_LOSS if formulation.loss is None else formulation.loss)
    reads = (*loss.arguments, *["C"] * loss.has_C)
    options = vars(formulation) | vars(point)
    given = _given(options, ("C", "epsilon", "delta", "tau", "nu"), reads, f"--loss {name}")
    if "tau" in given:
        given["quantile"] = given.pop("tau")
    if loss.name_in_svr:
        given["loss"] = loss.name_in_svr
    kernel = str(formulation.kernel or KernelName.RBF)
    given |= _given(options, ("gamma", "degree", "coef0"), kernel_arguments(kernel), f"--kernel {kernel}")
    if "gamma" in given:
        given["gamma"] = read_gamma(given["gamma"])
    if solving is not None:
        [solver] = with_stopping_tol([chosen_solver(solving.solver)], solving.stopping_tol)
        if scheduler is not None:
            solver = solvers.build_solver(solver, scheduler=scheduler)
        given |= {
            "solver": "hybrid" if solving.solver == "hybrid" and scheduler is None else solver,
            "tol": solving.tol,
            "max_time": solving.max_time,
            "cache_size": solving.cache_size,
            "n_jobs": solving.jobs,
        }
    kind = getattr(estimators, loss.estimator)
    estimator: KernelMachine = kind(kernel=kernel, fit_intercept=formulation.intercept, **given)
    return estimator


def build_auto(formulation: ProblemOptions, solving: Solving, others: dict[str, Any]) -> AutoSVR:
    """Raises ``ValueError`` at an option that ``AutoSVR`` would ignore, such as any of the ``others``."""
    idle = [name for name, value in (others | {"delta": formulation.delta}).items() if value is not None]
    idle += [] if formulation.kernel in (None, *START_GAMMA) else [f"kernel {formulation.kernel}"]
    idle += ["loss hinge"] if formulation.loss == "hinge" else []
    idle += [f"no-{name}" for name in ("scale", "intercept") if not getattr(formulation, name)]
    idle += [
        name
        for name in ("solver", "stopping_tol", "max_time")
        if getattr(solving, name) != getattr(Solving, name)
    ]
    if idle:
        raise ValueError(f"--{idle[0].replace('_', '-')} cannot be used with --auto.")
    estimator = build_estimator(formulation, PointOptions())
    given: dict[str, Any] = {} if formulation.kernel is None else {"kernel": estimator.kernel}
    if formulation.loss is not None:
        given["loss"] = loss_named(formulation.loss).name_in_svr or estimator.build_loss()
    return AutoSVR(tol=solving.tol, cache_size=solving.cache_size, n_jobs=solving.jobs, **given)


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


def chosen_solver(name: str, **settings: Any) -> Any:
    """A built-in solver, with those of the settings that it has, or the user's own as it stands."""
    return _own_solver(name) if ":" in name else with_settings(solvers.build_solver(name), **settings)


def with_settings(solver: Any, **settings: Any) -> Any:
    return solvers.build_solver(
        solver, **{name: value for name, value in settings.items() if hasattr(solver, name)}
    )


def with_stopping_tol(chosen: list[Any], value: float | None) -> list[Any]:
    if value is None:
        return chosen
    if solvers.LibSVM not in map(type, chosen):
        raise ValueError("--stopping-tol has no effect without the libsvm solver.")
    return [
        with_settings(each, stopping_tol=value) if type(each) is solvers.LibSVM else each for each in chosen
    ]


def source_file(name: str) -> Path | None:
    source = name.rpartition(":")[0]
    return Path(source) if source.endswith(".py") else None


def _own_solver(name: str) -> Any:
    solver_name(solver := users_own(name, "solver", "solve"))
    return solver


def users_own(name: str, kind: str, method: str) -> Any:
    """NAME has the method, or is a class or function that makes such an object without arguments."""
    source, _, attribute = name.rpartition(":")
    file = source_file(name)
    # Last on the path, so that the user's files cannot shadow a package that qpsvr needs.
    sys.path.append(str((Path() if file is None else file.parent).resolve()))
    try:
        names = vars(importlib.import_module(source)) if file is None else runpy.run_path(source)
        if attribute not in names:
            raise LookupError(f"it defines no {attribute!r}")
        found = names[attribute]
        is_maker = isinstance(found, type) or (callable(found) and not hasattr(found, method))
        return found() if is_maker else found
    except (Exception, SystemExit) as error:  # A script's own exit code must not pass for a verdict.
        raise ValueError(f"The {kind} {name} could not be loaded. {type(error).__name__}: {error}") from None
