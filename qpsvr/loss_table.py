"""The built-in losses by name. The estimators, the command line, model files and ``verify`` all read this.

It holds only names, so that ``qpsvr --help`` need not import NumPy.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class BuiltInLoss(NamedTuple):
    class_name: str
    #: Its ``kind`` in a model file, which never changes. With underscores it is the ``loss`` of ``SVR``.
    stored_as: str
    #: The estimator that fits it.
    estimator: str
    #: Each of its arguments, with the value at which ``verify`` tries it.
    arguments: dict[str, float]
    has_C: bool = True

    @property
    def name_in_svr(self) -> str | None:
        return self.stored_as.replace("-", "_") if self.estimator == "SVR" else None

    def build(self, values: Mapping[str, Any]) -> Any:
        """The loss, with those of the values that it takes."""
        from .core import losses

        return getattr(losses, self.class_name)(**{name: values[name] for name in self.arguments})


#: By their names on the command line.
LOSSES = {
    "epsilon-insensitive": BuiltInLoss("EpsilonInsensitive", "epsilon-insensitive", "SVR", {"epsilon": 0.1}),
    "hard-tube": BuiltInLoss("HardTube", "hard-tube", "SVR", {"epsilon": 0.1}, has_C=False),
    "squared": BuiltInLoss(
        "SquaredEpsilonInsensitive", "squared-epsilon-insensitive", "SVR", {"epsilon": 0.1}
    ),
    "huber": BuiltInLoss("Huber", "huber", "SVR", {"delta": 0.3, "epsilon": 0.05}),
    "pinball": BuiltInLoss("Pinball", "pinball", "QuantileSVR", {"tau": 0.8, "epsilon": 0.0}),
    "nu": BuiltInLoss("NuTube", "nu-tube", "NuSVR", {"nu": 0.4}),
    "hinge": BuiltInLoss("Hinge", "hinge", "SVC", {}),
}
REGRESSION_LOSSES = tuple(name for name, loss in LOSSES.items() if loss.estimator != "SVC")
DEFAULT_LOSS = "epsilon-insensitive"
