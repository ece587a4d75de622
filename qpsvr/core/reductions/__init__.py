"""Small steps that restate a standard form so that a method does well on it. Each can be undone.

Nothing here has to be trusted, since every answer is taken back and certified on the form as it was stated.
"""

from .base import Reduction
from .far_targets import FarTargets
from .features import ExplicitFeatures, FewerVariables
from .inside import Inside
from .one_edge import OneEdge
from .repair import Repair
from .scaling import Centring, Scaling
from .split_residual import SplitResidual
from .width import Width

#: Those of ``SMO`` and ``Hybrid``, in the order in which they are applied.
REDUCTIONS: list[type[Reduction]] = [
    Repair,
    OneEdge,
    SplitResidual,
    Width,
    FarTargets,
    Inside,
    ExplicitFeatures,
    FewerVariables,
    Centring,
    Scaling,
]
