"""The default solver: SMO, and a second-order method wherever that is cheaper.

A form goes straight to ``interior`` if that costs less than a few passes over K. Otherwise SMO is tried
first, for as much work as those steps would take.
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

    It takes any QP or LP. An interior-point method takes over once SMO has cost as much as that would. It
    goes first where it is cheap, as for a linear kernel with few features, and where the variables are too
    many for SMO. A linear kernel on sparse data is given to coordinate descent before either.

    Half of ``cache_size`` is for the Newton factor. By default that holds 16,100 free variables in float32
    and 11,400 in float64, and a larger free set is left to SMO. The same half, but at least 32 MB, is for
    interior-point steps. By default that holds 3,300 explicit features, or the kernel matrix of 9,300
    points. Those steps do not use ``start``.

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
