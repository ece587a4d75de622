"""Give a seed to whatever would otherwise differ from run to run."""

from __future__ import annotations

import copy
from typing import Any

from sklearn.base import clone


def seeded(splitter: Any, seed: int) -> Any:
    """A copy with the seed, if it shuffles and has none. Anything else comes back as it is."""
    shuffles = hasattr(splitter, "split") and getattr(splitter, "shuffle", True)
    if shuffles and getattr(splitter, "random_state", seed) is None:
        splitter = copy.copy(splitter)
        splitter.random_state = seed
    return splitter


def seeded_model(model: Any, seed: int) -> Any:
    """An unfitted copy, in which every ``random_state`` that was ``None`` is the seed."""
    model = clone(model)
    for name, value in model.get_params().items():
        is_unset = value is None and name.rpartition("__")[2] == "random_state"
        if (new := seed if is_unset else seeded(value, seed)) is not value:
            model.set_params(**{name: new})
    return model
