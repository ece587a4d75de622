"""What it costs, in the proof and in the model, that rounding has left K slightly indefinite.

The dual D is then not concave, and a β that meets the KKT conditions may be a local optimum only. Take the
answer whose f is that of the multipliers c, with objective P. For any feasible β′, let δ = β′ − c, and let T
be the sum of the rows' terms of the gap at β′ and f. The gap's formula says D(β′) = P − ½δᵀKδ − T, and so:

    D(β′) − P ≤ −½δᵀKδ − T          for any β′,
    P − D(β′) ≤ −δᵀKδ − ½T          for another local optimum β′, since there T ≤ −δᵀKδ.

If K + diag μ is semidefinite, −δᵀKδ ≤ Σμᵢδᵢ². Both differences are then at most the charge

    Σᵢ  max over βᵢ′ of  (μᵢδᵢ² − ½ termᵢ)₊

A row that is clear of the tube's edge has a steep term, and so can carry some μᵢ at no cost.

With eigenvalues down to −λ, the charge is about λC² for each row on the tube. If it would decide the verdict,
one more factorisation of all of K tries to show that no other local optimum exists, and then it is nearly 0.
If K does not fit in memory, or if there are other optima, the fit ends inaccurate with the larger gap. That
happens at a large C, and always under hard constraints on f, since the dual then has no bound.

In a standard form G takes the place of K.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from qpsvr._numerics.arrays import Index, Vector, column_sizes
from qpsvr._numerics.quantiles import median
from qpsvr._numerics.rank import can_be_factored

from ..form.gram import gram
from ..form.standard import StandardForm
from ..kernels.definiteness import is_definite_with
from ..row_losses import RowLosses
from .bounds import UpperBound

#: K's rounding may leave this error in f, as a share of y's mean deviation.
_HARMLESS = 0.12
#: An estimate of how many times more negative curvature a matrix may have than its samples show.
_UNSEEN = 8
INDEFINITE_ADVICE = (
    "Rounding has left K indefinite, which limits the proof. Compute K in float64, or raise tol."
)


def curvature_charge(upper: UpperBound, beta: Vector, spare: float) -> float:
    """The sum above, for an answer with these multipliers. ``spare`` is how much the verdict can afford."""
    form = upper.form
    mu: Vector | float = 0.0
    for part, f in zip(form.parts, upper.functions, strict=True):
        if (shift := part.tested.shift) is None:
            continue
        if f.coef is not None and len(form.parts) == 1 and part.is_identity:
            beta = part.weight * f.coef + part.c
        if f.coef is None or np.abs(f.coef - part.coefficients(beta)).max() > 1e-12 * np.abs(f.coef).max():
            return math.inf
        # By Cauchy and Schwarz, (Σⱼ Aⱼᵢδⱼ)² ≤ Σⱼ|Aⱼᵢ| · Σⱼ|Aⱼᵢ|δⱼ².
        uses = column_sizes(part.A, form.dual.counted.astype(np.float64))
        by_point = shift * uses * (_UNSEEN if part.tested.is_sampled else 1)
        mu = mu + part.sizes_in_rows(by_point) / part.weight
    if not isinstance(mu, np.ndarray):
        return 0.0
    dual, r = _with_implied_bounds(form), upper.r
    charge = _charge(dual, beta, r, mu, 1 / 2)
    if 0 < spare < charge and can_be_factored(*form.B.shape):
        # The rows on the edge pay for μ = λ. But if the others' free μ make up for theirs, none need pay.
        free, memory = _affordable(dual, beta, r, spare / (10 * len(r))), form.parts[0].tested.memory
        less, rows = _charge(dual, beta, r, free, 1 / 4), np.flatnonzero(dual.counted)
        if less < spare and is_definite_with(gram(form), rows, free, form.B.toarray(), memory):
            return less
    return charge


@dataclass(frozen=True, eq=False)
class KernelRounding:
    """The error that the rounding in K leaves in f. If that is noticeable, the answer is refused."""

    form: StandardForm
    #: Each row's share of the negative curvature, and the usual one.
    shifts: Vector
    typical: float

    @classmethod
    def of(cls, form: StandardForm) -> KernelRounding | None:
        """``None`` if float64's own rounding is all that there is."""
        parts = [part for part in form.parts if part.tested.typical_shift and part.A.nnz]
        if not parts:
            return None
        shifts = np.sum([part.A.power(2) @ part.tested.shift / part.weight for part in parts], axis=0)
        return cls(form, shifts, median(shifts[shifts > 0]))

    def check(self, beta: Vector, length: float, rows: Index | slice = slice(None)) -> None:
        """Raise ``ValueError`` if an f with this β on these rows, and this range, would be refused."""
        scale, y = self.form.scale, self.form.y[self.form.scale.has_target]
        if not len(y):
            return
        # Entries that each err by δ make λ about 2δ√n, and move f by δ‖β‖.
        with np.errstate(over="ignore"):
            terms = np.sqrt(self.shifts[rows] * self.typical) * np.nan_to_num(beta, nan=np.inf)
            points = max(len(part.tested.rows) for part in self.form.parts)
            noise = float(np.linalg.norm(terms)) / (2 * math.sqrt(points))
        deviation = float(np.minimum(np.abs(y - median(y)), scale.length).mean()) or scale.length
        if noise > _HARMLESS * (deviation := deviation * length / scale.length):
            eigenvalue = max(part.tested.typical_shift for part in self.form.parts)
            raise ValueError(
                f"The kernel is indefinite, with eigenvalues of about −{eigenvalue:.1g}, which is "
                "too much for "
                f"this model: f would err by {noise:.1g} or more, where y varies by {deviation:.1g}. If "
                "rounding is the cause, compute K in float64 and do not round it, or standardise X, "
                "or lower C."
            )


def _with_implied_bounds(form: StandardForm) -> RowLosses:
    """If only one row of a column has no bound on its β, as ε ≥ 0 in ν-SVR, then Bᵀβ = c gives it one."""
    dual, entries = form.dual, form.abs_B.tocoo()
    is_open = np.isinf(dual.bounds)
    others = np.abs(form.c) + column_sizes(form.B, np.where(is_open, 0.0, dual.bounds))
    is_alone = np.bincount(entries.col, is_open[entries.row], len(form.c)) == 1
    chosen, limits = is_alone[entries.col] & is_open[entries.row] & (entries.data > 0), dual.bounds.copy()
    np.minimum.at(limits, entries.row[chosen], others[entries.col[chosen]] / entries.data[chosen])
    return replace(dual, lower=np.maximum(dual.lower, -limits), upper=np.minimum(dual.upper, limits))


def _charge(dual: RowLosses, coef: Vector, r: Vector, mu: Vector, share: float) -> float:
    """With this share of the terms."""
    curvature = 2 * mu - share * dual.diagonal
    if (np.isinf(dual.upper - dual.lower) & (mu > 0) & (curvature >= 0)).any():
        return math.inf
    # On each side of 0 the expression is a quadratic, which is largest at an end or where it is level.
    candidates = _ends(dual)
    for sign, low, high in (-1, dual.lower, 0), (1, 0, dual.upper):
        level = (2 * mu * coef + share * (sign * dual.epsilon - r)) / np.where(
            curvature < 0, curvature, np.inf
        )
        candidates.append(np.clip(level, low, high))
    gains = [mu * (other - coef) ** 2 - share * dual.row_gaps(other, r) for other in candidates]
    return float(np.maximum(np.max(gains, axis=0), 0).sum())


def _affordable(dual: RowLosses, coef: Vector, r: Vector, allowance: float) -> Vector:
    """The largest μ for which each row's charge is about the allowance at most."""
    with np.errstate(divide="ignore"):
        limits = [(dual.row_gaps(end, r) / 4 + allowance) / (end - coef) ** 2 for end in _ends(dual)]
    linear = np.where(
        np.isinf(dual.upper - dual.lower) | (dual.upper == dual.lower), 0, np.min(limits, axis=0)
    )
    return np.where(dual.diagonal > 0, dual.diagonal / 16, np.maximum(linear, 0))


def _ends(dual: RowLosses) -> list[Vector]:
    return [np.zeros_like(dual.lower), *(np.where(np.isinf(end), 0, end) for end in (dual.lower, dual.upper))]
