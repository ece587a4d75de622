"""The trusted core: bounds on the optimum of a standard form, and each row's violation, with their rounding.

Any functions f_k and variables u give the upper bound, which is their objective. Any β in the box with
Bᵀβ = c gives the lower bound. With the a_k of (9) that belong to β, the difference is a sum of terms ≥ 0:

    upper − lower = Σ ½λ_k‖f_k − Σ a_k φ‖² + Σⱼ [ℓⱼ(rⱼ) + εⱼ|βⱼ| + ½dⱼβⱼ² − βⱼrⱼ]

Adding these up avoids subtracting two nearly equal numbers. Only the form and the answer are used here, and
nothing of a solver. ``verdict`` says how near the bounds must be.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import norm

from qpsvr._numerics.arrays import EPS, Mask, Vector, column_sizes
from qpsvr._numerics.compensated import exact_excess
from qpsvr._numerics.rank import has_clear_rank

from ..form.balance import EXACT, Balanced
from ..form.standard import Part, Sparse, StandardForm
from ..row_losses import RowLosses
from .evaluation import Evaluation

#: How many times its likely size a rounding error is allowed to be.
ERROR_MARGIN = 8
#: Rounding must stay below this share of the data, and of the objective, whatever ``tol`` is.
NEGLIGIBLE = 1e-6


class UpperBound:
    """The objective of an answer, and its residuals. ``functions`` evaluates each ``Part`` at its points."""

    def __init__(self, form: StandardForm, u: Vector, functions: Sequence[Evaluation]) -> None:
        self.form, self.u, self.functions = form, u, functions
        self.fitted = form.in_rows(u)
        self.r = form.y - self.fitted
        terms = np.abs(self.fitted) if form.is_plain else form.abs_B @ np.abs(u)
        #: The likely rounding of each residual as far as it comes from y and u, and in all.
        self.u_error = EPS / 2 * (np.abs(self.r) + terms)
        self.r_error = EPS / 2 * np.abs(self.r) if form.is_plain else self.u_error.copy()  # 1·b is exact.
        #: The objective's terms Σ½λ‖f‖², and its linear ones.
        self.norms, self.linear = 0.0, float(form.c @ u)
        self._error = EPS / 2 * (float(np.abs(form.c) @ np.abs(u)) + abs(form.constant))
        for part, f in zip(form.parts, functions, strict=True):
            values = part.in_rows(f.variation)
            self.fitted, self.r = self.fitted + values, self.r - values
            self.r_error += part.sizes_in_rows(f.error)
            self.norms += part.weight * f.norm / 2
            self.linear += float(part.c @ f.variation)
            self._error += part.weight * f.norm_error / 2 + float(np.linalg.norm(part.c * f.error))
        self.losses = form.dual.losses(self.r)
        self.value = form.constant + self.linear + self.norms + float(self.losses.sum())

    @cached_property
    def rounding(self) -> float:
        """The likely error of ``value``. The rows err independently."""
        by_row = growth(self.form.dual, np.zeros(len(self.r)), self.r, self.r_error)
        return self._error + float(norm(by_row, check_finite=False))  # That of NumPy can overflow.

    def violations(self, errors: float = 0.0) -> Vector:
        """How far each hard row is from holding, if its residual is worse by so many ``r_error``."""
        dual, shift = self.form.dual, errors * self.r_error
        return np.maximum(dual.violations(self.r + shift), dual.violations(self.r - shift))


@dataclass(frozen=True, eq=False)
class LowerBound:
    """How far below an upper bound the optimum may lie. Each amount has a part by row, and a common one."""

    upper: UpperBound
    multipliers: Balanced
    #: Bᵀβ − c, or ``None`` if β gives no bound.
    excess: Vector | None
    #: ‖f − Σaφ‖² of each function, and the likely errors.
    apart: Vector
    apart_errors: Vector

    @classmethod
    def of(cls, upper: UpperBound, multipliers: Balanced) -> LowerBound:
        form, beta = upper.form, multipliers.beta
        functions = zip(form.parts, upper.functions, strict=True)
        apart = np.reshape([_distance(part, f, beta) for part, f in functions], (-1, 2))
        excess = excess_if_feasible(form.B, form.c, form.dual, multipliers, ~form.dual.hard_rows)
        return cls(upper, multipliers, excess, *apart.T)

    @property
    def beta(self) -> Vector:
        return self.multipliers.beta

    def _weighted(self, squares: Vector) -> float:
        return float(squares @ [part.weight / 2 for part in self.upper.form.parts])

    @cached_property
    def terms(self) -> Vector:
        """Each row's term of the gap. It is below 0 only where a hard row is violated."""
        return self.upper.form.dual.row_gaps(self.beta, self.upper.r)

    @cached_property
    def common(self) -> float:
        return math.inf if self.excess is None else self._weighted(self.apart)

    @cached_property
    def hidden(self) -> Vector:
        """How much more each row's term could be, for the rounding of its residual and of its β."""
        upper, dual = self.upper, self.upper.form.dual
        beta, low = self.multipliers
        digits = np.abs(low) * (
            np.abs(dual.slopes(beta, upper.r)) + 2 * dual.epsilon * (np.abs(beta) <= np.abs(low))
        )
        return np.asarray(growth(dual, self.beta, upper.r, upper.r_error) + digits)

    @cached_property
    def common_hidden(self) -> float:
        """What is left of Bᵀβ − c is charged at the answer's own u."""
        left = 0.0 if self.excess is None else float(np.abs(self.excess) @ np.abs(self.upper.u))
        return self._weighted(self.apart_errors) + left + self._of_features()

    @property
    def rounding(self) -> float:
        """How much more the gap could be."""
        return float(self.hidden.sum()) + self.common_hidden

    def _of_features(self) -> float:
        """Computed features are rounded, and so is their Bᵀβ. A norm pays for an error e in that by e²/2λ."""
        form, total = self.upper.form, 0.0
        for f in form.with_rounded_features:
            if f.weight:
                squares = np.square(self.beta) @ form.B[:, f.columns].power(2)
                total += f.features.degree * EPS**2 * float(squares.sum()) / f.weight
            elif not has_clear_rank(form.B, self.beta):
                return math.inf
        return total


def excess_if_feasible(
    B: Sparse, c: Vector, dual: RowLosses, multipliers: Balanced, counted: Mask
) -> Vector | None:
    """Bᵀβ − c, if β lies in the box and this counts as 0. Otherwise ``None``.

    The optimal u may be any distance away, so a small excess is not enough. It must be 0 in twice the
    precision. Only where columns of B are clearly dependent may it be as large as their rounding. In both
    cases it must be negligible beside c and the ``counted`` rows, since the other β may have run away.
    """
    beta, low = multipliers
    if not ((beta - dual.lower + low >= 0) & (dual.upper - beta - low >= 0)).all():
        return None
    excess, terms = exact_excess(B, beta, low, c), column_sizes(B, beta) + np.abs(c)
    if not (np.abs(excess) <= ERROR_MARGIN * EPS * terms).all():
        return None
    if not counted.all():
        forces = np.abs(c) + column_sizes(B, counted * beta)
        if not is_negligible(np.abs(excess) + EPS**2 * terms, B, beta, forces):
            return None
    return excess if (np.abs(excess) <= EXACT * terms).all() or has_clear_rank(B, beta) else None


def is_negligible(errors: Vector, B: Sparse, beta: Vector, forces: Vector) -> bool:
    """Whether errors in Bᵀβ are so beside these forces on each variable, or those passed on from others.

    A row passes on its β, but no more than the forces on its variables could explain. A variable that is
    several rows away from every force is judged by the largest.
    """
    if not (largest := forces.max(initial=0)):
        return True
    for _ in range(3):
        if (errors <= NEGLIGIBLE * forces).all():
            return True
        forces = np.maximum(forces, abs(B).T @ np.minimum(np.abs(beta), largest_asked(B.T, forces)))
    return bool((errors <= NEGLIGIBLE * np.where(forces > 0, forces, largest)).all())


def data_sizes(M: Sparse, constants: Vector) -> Vector:
    """For equations Mx = constants: how large the data make the terms of each, or ∞ if they do not say.

    That is its own constant, or its largest term if each x is as large as some equation could ask.
    """
    entries, sizes = M.tocoo(), np.abs(constants)
    np.maximum.at(sizes, entries.row, np.abs(entries.data) * largest_asked(entries, constants)[entries.col])
    return np.where(sizes > 0, sizes, np.inf)


def largest_asked(M: Sparse, constants: Vector) -> Vector:
    """For each x, the most that it would have to be to meet one of the equations Mx = constants alone."""
    entries, largest = M.tocoo(), np.zeros(M.shape[1])
    ratios = np.abs(constants[entries.row] / np.where(entries.data, entries.data, np.inf))
    np.maximum.at(largest, entries.col, ratios)
    return largest


def growth(dual: RowLosses, beta: Vector, r: Vector, error: Vector) -> Vector:
    """How much each row's term of the gap could grow, at its steepest slope within ``ERROR_MARGIN`` errors.

    The error is an estimate, not a bound. Without that margin, a point just clear of the edge would seem
    safe, though under a huge C a slightly larger error would cost more than the whole objective.
    """
    shift = ERROR_MARGIN * error
    here, above, below = dual.row_gaps(beta, r, r + shift, r - shift).reshape(3, -1)
    return np.asarray(np.maximum(np.maximum(above, below) - here, 0) / ERROR_MARGIN)


def _distance(part: Part, f: Evaluation, beta: Vector) -> tuple[float, float]:
    """‖f − Σaφ‖² for the a of this β, and its likely error."""
    square, error = f.distance(part.coefficients(beta))
    if part.is_identity and part.weight == 1 and not part.c.any():  # Then a is exactly β.
        return square, error
    # Large β of rows that share a point may cancel in a, and leave their rounding.
    terms = part.tested.operator.sizes * (column_sizes(part.A, beta) + np.abs(part.c))
    a_error = EPS * math.sqrt(terms @ terms) / part.weight
    return square, error + a_error * (2 * math.sqrt(square) + a_error)
