"""L-BFGS on the cross-validated loss, for standardised data with one γ per feature. It minimises

    log(loss) + 4·Σ(log γⱼ − their mean)² / test rows

The second term is a prior, without which many γ would fit the noise of a small table. With weights, the test
rows are counted as (Σw)² / Σw², so a weight of 2 is not quite a repeated row.

After the descent it tries kernels at least 10 and 100 times as narrow as the start, and descends again if one
of those is better. The constants here and in ``tuner`` were chosen on generated data, and on 20 real tables
that are not in the benchmark.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from qpsvr._numerics.arrays import Index, Vector
from qpsvr.core.losses import HardTube

from .objective import CrossValidatedLoss

#: The least and the largest value of each parameter, as multiples of its start.
_LIMITS = {"delta": (1e-3, 10.0), "C": (1e-3, 1e6), "epsilon": (1e-3, 30.0), "gamma": (1e-5, 1e4)}
#: The search ends when this many evaluations together have gained less than this share of the loss.
_PATIENCE, _LEAST_GAIN = 4, 5e-3
_PRIOR = 4
#: The factor between the values of γ that are tried as a second start.
_NARROWING = 10


class Evaluation(NamedTuple):
    #: The optimiser's variables, and the parameters that they stand for.
    logs: Vector
    parameters: dict[str, Any]
    loss: float
    #: With the prior.
    objective: float
    gradient: Vector
    #: That of the first fit that was not certified, or "".
    message: str

    @property
    def rank(self) -> tuple[bool, float]:
        """Those whose fits are all certified come first."""
        return bool(self.message), self.objective


class _Finished(Exception):
    pass


def descend(
    loss: CrossValidatedLoss, feature_of: Index, most: int, rival: float, advance: Callable[[], None]
) -> list[Evaluation]:
    """At most ``most`` evaluations from ``loss.start``. Each γ is shared by the columns of one feature.

    It gives up early if it gains too slowly to reach the objective of a ``rival``.
    """
    kinds = [name.partition("[")[0] for name in loss.names]
    first_gamma = kinds.index("gamma")
    # The optimiser's variable behind each parameter.
    variable_of = np.append(np.arange(first_gamma), first_gamma + feature_of[: len(kinds) - first_gamma])
    parameter_of = np.unique(variable_of, return_index=True)[1]
    start, is_gamma = loss.start[parameter_of], parameter_of >= first_gamma
    weights = np.concatenate([loss.test_weight[test] for _, test in loss.splits.folds])
    shares = weights / weights.sum()
    prior = _PRIOR * float(shares @ shares)
    history: list[Evaluation] = []

    def evaluate(logs: Vector) -> Evaluation:
        value, gradient, messages = loss.evaluate(logs[variable_of])
        spread = (logs - logs[is_gamma].mean()) * is_gamma
        objective = (math.log(value) if value else -math.inf) + prior * float(spread @ spread)
        slope = np.bincount(variable_of, gradient) / (value or 1.0) + 2 * prior * spread
        parameters = loss.parameters(logs[variable_of])
        history.append(Evaluation(logs.copy(), parameters, value, objective, slope, next(iter(messages), "")))
        advance()
        if len(history) >= most or not value:
            raise _Finished
        return history[-1]

    def lbfgs(first: Evaluation) -> None:
        earlier = len(history)

        def value_and_gradient(logs: Vector) -> tuple[float, Vector]:
            found = first if np.array_equal(logs, first.logs) else evaluate(logs)
            # The gradient of an uncertified fit cannot be trusted, so the line search must step back.
            return (first.objective + 1, 0 * logs) if found.message else (found.objective, found.gradient)

        def stop_if_settled(_: Vector) -> None:
            if _has_settled([first, *history[earlier:]], rival):
                raise StopIteration

        limits = first.logs[:, None] + np.log([_LIMITS[kinds[parameter]] for parameter in parameter_of])
        options: dict[str, Any] = {
            "jac": True,
            "bounds": limits,
            "options": {"maxcor": 30, "maxls": _PATIENCE},
        }
        minimize(value_and_gradient, first.logs, method="L-BFGS-B", callback=stop_if_settled, **options)

    with suppress(_Finished):
        while evaluate(start).message and isinstance(loss.problem.loss, HardTube) and "epsilon" in kinds:
            start[kinds.index("epsilon")] += math.log(2)  # The tube must be wide enough for the data.
        lbfgs(history[-1])
        # Where the kernel is far too wide for the signal the loss is flat, and has no useful gradient.
        narrower: list[Evaluation] = []
        while len(narrower) < 2 or best_of(narrower) is narrower[-1]:
            narrower.append(evaluate(start + (1 + len(narrower)) * math.log(_NARROWING) * is_gamma))
        if best_of(history) is best_of(narrower):
            lbfgs(best_of(narrower))
    return history


def best_of(history: list[Evaluation]) -> Evaluation:
    return min(history, key=lambda evaluation: evaluation.rank)


def _has_settled(history: list[Evaluation], rival: float) -> bool:
    earlier, now = history[:-_PATIENCE], best_of(history).objective
    return bool(earlier) and best_of(earlier).objective - now < max(_LEAST_GAIN, now - rival)
