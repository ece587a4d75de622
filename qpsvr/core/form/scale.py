"""What the gap is relative to: the objective, as far as a model can change it. It depends on no solver.

A target of 1e12 adds 1e12·C to the objective, and no model can remove that. A gap of 1e-8 of such an
objective would say nothing about the other rows. The same holds for a few weights of 1e12.

A target is far out beyond ``FAR`` median deviations from the centre of y, and a row is heavy beyond
``HEAVY`` times the median weight. So that a majority of extreme rows cannot set the scale either, a median
counts only up to ``FAR`` times the lowest decile. More than nine rows in ten do set it.

If some targets are far out, each residual counts only up to the range of the others. If some rows are heavy,
the gap is measured a second time, with their weights reduced to the limit for an ordinary row.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Mask, Vector
from qpsvr._numerics.quantiles import median, ranked, upper_decile

from ..row_losses import RowLosses

#: A value is far out beyond this many median deviations, which is 20σ of normal data.
FAR = 30
#: A row is heavy beyond this many times the median weight.
HEAVY = 100
#: Beside far-out targets, the norms count up to this many times the cost of moving f in all the other rows.
_LARGEST_NORM = 1e4


class Measure(NamedTuple):
    """The gap is judged by Σ shareᵢ·termᵢ / size."""

    shares: Vector | float
    size: float

    def total(self, terms: Vector | float) -> float:
        if not isinstance(terms, np.ndarray):
            return terms
        return float(
            self.shares @ terms if isinstance(self.shares, np.ndarray) else self.shares * terms.sum()
        )

    def take(self, rows: Index) -> Measure:
        return Measure(self.shares[rows], self.size) if isinstance(self.shares, np.ndarray) else self


@dataclass(frozen=True, eq=False)
class Scale:
    dual: RowLosses
    has_target: Mask
    #: The median of y, or the quantile that an asymmetric loss aims at. It is 0 without an intercept.
    centre: float = 0.0
    #: The range of all of y, or its largest size without an intercept.
    span: float = 1.0
    #: The same without the far-out targets. Errors are judged by this, the manual's "range of y".
    #: Unless ``span`` is smaller, it is at least ε, and at least 100ε in a hard tube.
    length: float = 1.0
    #: The range to expect of f: ``length``, or as far towards the far-out targets as one β can move f.
    reach: float = 1.0
    #: What brings each heavy row's weight down to an ordinary one, or ``None`` if no row is heavy.
    shares: Vector | None = None
    #: The typical Gᵢᵢ, or 0 if the norms count in full.
    curvature: float = 0.0

    @classmethod
    def of(cls, y: Vector, every: RowLosses, has_target: Mask, curvatures: Vector, centred: bool) -> Scale:
        """``curvatures`` are the Gᵢᵢ, which for (5) are the Kᵢᵢ.

        ``centred`` is whether there is an intercept.
        """
        if not has_target.any():
            return cls(every, has_target)
        y, dual = y[has_target], every if has_target.all() else every.take(has_target)
        centre, span = _centre(y, dual) if centred else 0.0, _span(y, dual, centred)
        deviations, curvature = np.abs(y - centre), 0.0
        length = reach = min(_extent(y, deviations, centred), span)
        if length < span:
            epsilon, curvatures = median(dual.epsilon), curvatures[has_target]
            one_beta = median(dual.bounds) * float(curvatures.max()) if curvatures.any() else math.inf
            if dual.is_hard:
                # f must follow every target. If no tube shows what is small, all but a few set the scale.
                length = max(length, 100 * epsilon or upper_decile(deviations)) or span
            elif length == 0:
                length = _length_among_ties(deviations, centre, len(y) * one_beta) or span
            length = min(max(length, epsilon), span)
            reach = min(max(one_beta, length), span)
            # If f follows a few targets, its huge norm would hide the other rows. But without a tube, and
            # with over a tenth of the targets far out, those may be a peak and the others only its tails.
            if not dual.is_hard and (dual.epsilon.any() or upper_decile(deviations) <= length):
                curvature = median(curvatures)
        return cls(
            every, has_target, centre, span, length, reach, _shares(dual, has_target, length), curvature
        )

    @property
    def has_far_targets(self) -> bool:
        return self.length < self.span

    @property
    def has_outliers(self) -> bool:
        """Whether a few far-out or heavy rows may dominate the objective."""
        return self.has_far_targets or self.shares is not None

    def length_at(self, r: Vector, fitted: Vector) -> float:
        """``length``, or more if an answer follows the far-out targets in more than a tenth of the rows."""
        if not self.has_far_targets:
            return self.length
        f, errors = fitted[self.has_target], np.abs(r[self.has_target])
        return max(self.length, _extent(errors, errors, centred=False), upper_decile(np.abs(f - median(f))))

    def changeable(self, r: Vector, length: float, norms: float) -> list[Measure]:
        """Σ½λ‖f‖² and the losses, as far as they count: as they are weighted, and then with no row heavy.

        A residual counts up to ``length`` beyond its tube.
        """
        dual = self.dual
        limit = dual.epsilon + length
        losses = dual.losses(np.where(self.has_target & self.has_far_targets, np.clip(r, -limit, limit), r))
        weightings: list[Vector | float] = [1.0] if self.shares is None else [1.0, self.shares]
        found = []
        for shares in weightings:
            ceiling = math.inf
            if self.curvature:
                missing = shares * (dual.losses(limit) + dual.losses(-limit))
                moving = length * length / self.curvature
                ceiling = _LARGEST_NORM * float((missing + moving)[self.has_target].sum())
            found.append(Measure(shares, min(norms, ceiling) + float(np.sum(shares * losses))))
        return found


def _shares(dual: RowLosses, has_target: Mask, length: float) -> Vector | None:
    """A row's weight is its |β| at a distance of ``length`` from the tube."""
    if dual.is_hard:
        return None
    with np.errstate(divide="ignore", over="ignore"):
        weights = np.minimum(dual.bounds, length / dual.diagonal)
    if weights.max() <= HEAVY * weights.min() or weights.max() <= (ordinary := HEAVY * _typical(weights)):
        return None
    shares = np.ones(len(has_target))
    shares[has_target] = ordinary / np.maximum(weights, ordinary)
    return shares


def _typical(sizes: Vector, negligible: float = 0.0) -> float:
    """The median, unless a tenth of the sizes are far smaller: then most of them are the extreme ones."""
    counted = sizes[sizes > negligible]
    return min(median(sizes), FAR * ranked(counted, len(counted) // 10)) if len(counted) else median(sizes)


def _extent(values: Vector, deviations: Vector, centred: bool) -> float:
    """The range of the values that are not far out, or their largest size."""
    rounding = 1e3 * EPS * abs(float(values[deviations.argmin()]))
    near = values[deviations <= FAR * _typical(deviations, rounding)]
    return float(np.ptp(near) if centred else np.abs(near).max()) if len(near) else math.nan


def _length_among_ties(deviations: Vector, centre: float, all_beta: float) -> float:
    """Where most targets are equal, the others count as far as all the β together could move f.

    They always count up to twice the size of that common value, which takes in labels of ±1.
    """
    untied = deviations[deviations > 0]
    return (
        min(2 * _extent(untied, untied, centred=False), max(all_beta, 2 * abs(centre)))
        if len(untied)
        else 0.0
    )


def _centre(y: Vector, dual: RowLosses) -> float:
    width, has_two_sides = float(np.sum(dual.upper - dual.lower)), dual.upper.all() and dual.lower.all()
    level = float(dual.upper.sum()) / width if has_two_sides and width < math.inf else 0.5
    return ranked(y, int(round(level, 9) * (len(y) - 1)))


def _span(y: Vector, dual: RowLosses, centred: bool) -> float:
    """In a hard tube, a row whose ε is wider than the others' counts only for where that leaves f."""
    if dual.is_hard:
        epsilon = dual.epsilon
        spare = epsilon - epsilon.min()
        ends = (y - spare).max(), (y + spare).min()
        size = ends[0] - ends[1] if centred else max(ends[0], -ends[1])
        if size := size or epsilon.min():
            return float(size)
    return float((np.ptp(y) if centred else 0.0) or np.abs(y).max() or 1.0)
