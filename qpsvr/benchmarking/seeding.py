"""Give a seed to whatever would otherwise differ from run to run."""

from __future__ import annotations

from typing import Any

from sklearn.base import clone


def seeded(thing: Any, seed: int) -> Any:
    """An unfitted copy of a model or a splitter, with the seed for each ``random_state`` that is unset."""
    _seed(copy := clone(thing, safe=False), seed)
    return copy


def _seed(thing: Any, seed: int) -> None:
    if isinstance(thing, dict | list | tuple):  # A pipeline's steps, or a search's grid, may hold models.
        for each in thing.values() if isinstance(thing, dict) else thing:
            _seed(each, seed)
    elif hasattr(thing, "get_params") and not isinstance(thing, type):
        parameters = thing.get_params(deep=False)
        if parameters.get("random_state", seed) is None:
            thing.set_params(random_state=seed)
        _seed(parameters, seed)
    elif getattr(thing, "random_state", seed) is None and getattr(thing, "shuffle", True):  # A splitter.
        thing.random_state = seed
