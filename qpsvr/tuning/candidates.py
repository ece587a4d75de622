"""The choices of a search other than C, ε and γ: losses, kernels and their parameters."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from qpsvr.core.kernels import is_function
from qpsvr.core.losses import Loss
from qpsvr.core.losses.base import parameters_of, with_parameters
from qpsvr.estimators import SVR
from qpsvr.estimators.inputs import is_precomputed, kernel_arguments
from qpsvr.loss_table import LOSSES

from .path import as_list

#: The arguments of ``SVR`` that only some losses or kernels read.
_OPTIONAL = "delta", "degree", "coef0"


class Candidate(NamedTuple):
    template: SVR
    #: The values that set it apart, as ``best_params_`` shows them.
    params: dict[str, Any]


def candidates(arguments: dict[str, Any], loss_params: Any) -> list[Candidate]:
    """Every combination of those arguments of ``SVR`` that are lists, and of the values in ``loss_params``.

    A list is varied only for the losses and kernels that read it. Raises ``ValueError`` if none does.
    """
    if not isinstance(loss_params, Mapping | None):
        raise ValueError(f'loss_params must be a dict such as {{"tau": [0.4, 0.5]}}, not {loss_params!r}.')
    own = {name: as_list(values, name) for name, values in (loss_params or {}).items()}
    if "epsilon" in own:
        raise ValueError("Give the values of epsilon as epsilon=[...], and not in loss_params.")
    lists = {
        name: as_list(arguments[name], name)
        for name in ("loss", "kernel", *_OPTIONAL)
        if isinstance(arguments[name], list | tuple | range | np.ndarray)
    }
    if any(is_precomputed(kernel) or is_function(kernel) for kernel in lists.get("kernel", [])):
        raise ValueError("A precomputed kernel or a function reads another X, so it cannot be one of a list.")
    choices = list(_combinations(lists, ["loss", "kernel"]))
    pairs = [arguments | chosen for chosen in choices]
    read = {name for pair in pairs for name in _read_by(pair)}
    if unread := [name for name in _OPTIONAL if name in lists and name not in read]:
        raise ValueError(
            f"No named loss or kernel of this search reads {unread[0]}, so a list of it has no effect. "
            "The arguments of a Loss object go in loss_params."
        )
    if unread := [name for name in own if not any(name in _fields(pair["loss"]) for pair in pairs)]:
        raise ValueError(
            f"loss_params has {unread[0]!r}, but no Loss object of this search has that argument."
        )

    found = []
    for chosen, pair in zip(choices, pairs, strict=True):
        reads = _read_by(pair)
        shared = {name: value for name, value in pair.items() if name in reads or name not in read}
        for values, changes in itertools.product(
            _combinations(lists, reads), _combinations(own, _fields(pair["loss"]))
        ):
            loss: Any = with_parameters(pair["loss"], changes)
            found.append(Candidate(SVR(**(shared | values | {"loss": loss})), chosen | values | changes))
    return found


def _combinations(lists: dict[str, list[Any]], names: list[str]) -> Iterator[dict[str, Any]]:
    names = [name for name in names if name in lists]
    for values in itertools.product(*(lists[name] for name in names)):
        yield dict(zip(names, values, strict=True))


def _read_by(arguments: dict[str, Any]) -> list[str]:
    loss, reads = arguments["loss"], list(kernel_arguments(arguments["kernel"]))
    for built_in in LOSSES.values():
        reads += built_in.arguments if isinstance(loss, str) and loss == built_in.name_in_svr else []
    return [name for name in _OPTIONAL if name in reads]


def _fields(loss: object) -> list[str]:
    return list(parameters_of(loss)) if isinstance(loss, Loss) else []
