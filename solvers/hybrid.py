"""The default solver: SMO, and a second-order method wherever that is cheaper.

Explicit features go straight to ``interior`` if that costs less than three passes over K. Otherwise SMO is
tried first, for as much work as those steps would take.
"""

from __future__ import annotations

from dataclasses import dataclass

from .coordinate import Coordinates
from .interior.method import InteriorByColumns, InteriorByRows
from .method import Job, Method
from .newton.finish import NewtonFinish
from .smo.descent import Descent, Finish
from .smo.method import Steps
from .smo_solver import SMO

#: The share of ``cache_size`` for a factor, or for explicit features.
_FACTOR_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class Hybrid(SMO):
    """SMO with extrapolation and a Newton finish, and with the same options.

    A linear or polynomial kernel with few features goes to an interior-point method instead. With many,
    SMO is tried first, until it has cost as much as that method would. A linear kernel on sparse data is
    given to coordinate descent before either.

    Half of ``cache_size`` is for the Newton factor. By default that holds 16,100 free variables in float32
    and 11,400 in float64, and a larger free set is left to SMO. The same half, but at least 32 MB, is for
    explicit features: by default 3,300 of them, or more on few rows. Interior-point steps do not use
    ``start``.

    ``max_iter`` counts SMO steps, extrapolations, Newton rounds, interior-point steps, and rounds of
    coordinate descent, each of which is several passes over the rows.
    """

    #: What the factor and the block of a working set leave.
    _KERNEL_SHARE = 0.45

    def _methods(self, memory: float, passes: float = 0) -> list[Method]:
        factor_memory = self._memory(_FACTOR_SHARE)
        return [
            Steps(self._descent, memory, passes),
            Coordinates(factor_memory),
            InteriorByColumns(factor_memory),
            InteriorByRows(factor_memory),
        ]

    def _descent(self, job: Job, finish: Finish | None = None) -> Descent:
        return super()._descent(job, NewtonFinish(job.monitor, self._memory(_FACTOR_SHARE), self.tol))
