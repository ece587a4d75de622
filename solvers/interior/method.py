"""Interior-point steps as two ``Method``s, one for each side of Newton's equations. Neither uses a start."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import is_sparse
from qpsvr._numerics.costs import (
    LAPACK_COST,
    RANK_SAMPLE_COST,
    READ_COST,
    SPARSE_ENTRY_COST,
    SPARSE_STEP_OVERHEAD,
)
from qpsvr._numerics.threads import checking
from qpsvr.core.form.standard import FEW_FEATURES, Point, StandardForm
from qpsvr.core.kernels.features import Monomials
from qpsvr.core.outcome import Status
from qpsvr.core.reductions.features import MOST_VARIABLES
from qpsvr.core.statement import Statement

from ..method import Job, Method, Run
from .by_columns import ByColumns
from .by_rows import ByRows, distinct_values, is_linear
from .equations import Equations
from .low_rank import thin_factor
from .steps import InteriorPoint, Iterate
from .stopping import exact_beta, iterate

#: The steps that a typical problem takes, and the passes over a stored G in each.
_TYPICAL_STEPS, _PASSES = 20, 16
#: Near the end a step gains two digits. Going on this far below ``tol`` shows clearly which β are 0.
_OVERSHOOT = 1e-4
#: The share of the effort that a sample of K may cost. Most fits gain nothing from it.
_SAMPLE_SHARE = 0.02
#: Bytes that are allowed under any budget, since SMO is no substitute on a few badly scaled features.
_LEAST_MEMORY = 2**25


class _Interior(Method):
    """``memory`` is in bytes."""

    has_fixed_cost = True

    def __init__(self, memory: float) -> None:
        self._memory, self._could_go_on = max(memory, _LEAST_MEMORY), False

    def is_worth_repeating(self, failures: int, has_gained: bool) -> bool:
        """The stated form may have a smaller scale than this one, so a retry goes on while it gains."""
        return self._could_go_on

    @abstractmethod
    def _equations(self, job: Job) -> Equations | None:
        """``None`` if they turn out not to fit in memory."""

    def run(self, job: Job) -> Run:
        with checking(job.monitor.check_time):
            if (equations := self._equations(job)) is None:
                return Run(())
            steps = InteriorPoint(equations, float(job.task.sizes.rows[0]))
            goal = 0.0 if job.failures else _OVERSHOOT * job.tol
            last, gap, status = iterate(steps, job.monitor, job.tol, goal)
        self._could_go_on = 0 < gap <= goal
        return Run(_points(job.task.form, steps, last, status), status)


class InteriorByColumns(_Interior):
    """For few columns: the variables, and explicit features or those of a thin factor of each K."""

    def __init__(self, memory: float) -> None:
        super().__init__(memory)
        #: The highest rank that has been looked for, and the one that was found.
        self._tried, self._rank = 0, math.inf

    def _features(self, form: StandardForm) -> Monomials | None:
        if not (form.is_plain and (features := form.parts[0].features)):
            return None
        square = 8 * min(features.size, form.n_rows) * features.size
        return features if 12 * square <= self._memory else None  # A dozen squares are held at once.

    def _most_columns(self, form: StandardForm) -> float:
        return max(self._memory / (24 * form.n_rows), MOST_VARIABLES)  # Three copies are held at once.

    def takes(self, form: StandardForm) -> bool:
        if not form.dual.counted.any() or len(form.c) > self._most_columns(form):
            return False
        return not (self._features(form) and _constant_fits(form))

    def cost(self, form: StandardForm, effort: float = 0) -> float:
        rows, features = form.n_rows, self._features(form)
        size = features.size if features else len(form.c) + self._rank_within(form, effort)
        # The variables take one QR. Constraints make many of the steps fall back on another.
        qr = LAPACK_COST * rows * len(form.c) ** 2 * (_TYPICAL_STEPS * (1 + 2 * form.dual.is_hard))
        rank = min(rows, size)
        return _TYPICAL_STEPS * (rows * rank**2 + rank**3 / 3) + 6 * rows * rank * size + qr

    def _rank_within(self, form: StandardForm, effort: float) -> float:
        """The columns of the factors, or ∞ until a sample shows that the steps cost at most ``effort``."""
        per_square = max(_TYPICAL_STEPS * form.n_rows, RANK_SAMPLE_COST / _SAMPLE_SHARE)
        most = int(min(math.sqrt(effort / per_square), self._most_columns(form)))
        if self._rank == math.inf and most > max(1.25 * self._tried, FEW_FEATURES):
            self._tried, random = most, np.random.default_rng(0)
            samples = ((part, random.permutation(len(part.c))[: 3 * most // 2]) for part in form.parts)
            factors = [thin_factor(part, sample, most) for part, sample in samples]
            self._rank = sum(math.inf if F is None else F.shape[1] for F in factors)
        return self._rank if form.parts else 0

    def _equations(self, job: Job) -> Equations | None:
        form, factors = job.task.form, []
        if features := self._features(form):
            return ByColumns(form, features, self._memory)
        most = self._most_columns(form) - len(form.c)
        for part in form.parts:
            if (F := thin_factor(part, np.arange(len(part.c)), most)) is None:
                return None
            factors.append(F / math.sqrt(part.weight))
            most -= F.shape[1]
        return ByColumns(form, factors, self._memory)


class InteriorByRows(_Interior):
    """For any form whose distinct rows of G, and whose sparse factor, fit in memory."""

    def __init__(self, memory: float) -> None:
        super().__init__(memory)
        self._last: ByRows | None = None

    def _planned(self, form: StandardForm) -> ByRows:
        if self._last is None or self._last.form is not form:
            self._last = ByRows(form)
        return self._last

    def takes(self, form: StandardForm) -> bool:
        # With few variables another method takes it too, and the plan can wait.
        return bool(form.dual.counted.any()) and (
            len(form.c) <= MOST_VARIABLES or self._planned(form).matrix.memory <= self._memory
        )

    def refusal(self, form: StandardForm, statement: Statement[Any]) -> str:
        needed = math.ceil(self._planned(form).matrix.memory / 2**20)
        return (
            f"needs {needed:,} MB to factor this formulation, and may use half of cache_size for that. "
            "Raise cache_size, or use fewer rows."
        )

    def cost(self, form: StandardForm, effort: float = 0) -> float:
        """Until there is effort for a plan, it is the least that the cost can be."""
        linear = [part.points for part in form.parts if is_linear(part)]
        entries = form.B.nnz + sum(X.nnz if is_sparse(X) else X.size for X in linear)
        block = form.n_rows * (not linear) if form.is_plain else len(distinct_values(form)[0])
        besides = SPARSE_STEP_OVERHEAD + SPARSE_ENTRY_COST * entries + _PASSES * READ_COST * block**2
        factoring, memory = block**3 / 3, 12.0 * block**2
        if memory <= self._memory and effort > _TYPICAL_STEPS / 4 * (besides + factoring):
            matrix = self._planned(form).matrix
            factoring, memory = matrix.cost, matrix.memory
        return _TYPICAL_STEPS * (besides + factoring) if memory <= self._memory else math.inf

    def _equations(self, job: Job) -> Equations | None:
        return self._planned(job.task.form) if self.cost(job.task.form, math.inf) < math.inf else None


def _points(form: StandardForm, steps: InteriorPoint, last: Iterate, status: Status) -> Iterator[Point]:
    """With exact zeros and bounds, and then as it is."""
    is_finished = status is Status.INACCURATE  # If it was cut short, nothing shows which β are 0.
    for is_exact in [True] * is_finished + [False]:
        point = steps.equations.point(exact_beta(steps, last) if is_exact else last.beta, last.x)
        if form.is_plain:
            point = form.with_best_intercept(
                point._replace(beta=form.dual.project(point.beta, form.is_balanced))
            )
        yield point


def _constant_fits(form: StandardForm) -> bool:
    """Whether β = 0 is optimal for a plain form. The steps would approach it only slowly."""
    dual = form.dual
    floor = (form.y - dual.epsilon).max(where=dual.upper > 0, initial=-np.inf)
    ceiling = (form.y + dual.epsilon).min(where=dual.lower < 0, initial=np.inf)
    return bool(floor <= ceiling if len(form.c) else floor <= 0 <= ceiling)
