"""What a certificate needs to know about a function f, each with its likely rounding error.

Every product with K is asked of the form's own float64 operator, and none is taken from a solver.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Matrix, Vector
from qpsvr._numerics.threads import pieces

from ..form.standard import Fit, Part
from ..kernels import KernelMatrix
from ..kernels.definiteness import TestedKernel
from ..kernels.derivatives import Functionals
from ..kernels.items import distinct_rows
from ..models import FeatureModel, KernelModel, Model


@dataclass(frozen=True)
class Evaluation:
    #: f at its points, and the error of each value.
    variation: Vector
    error: Vector
    #: ‖f‖², and its error.
    norm: float
    norm_error: float
    #: Given the a of (9), returns ‖f − Σaφ‖² and its error.
    distance: Callable[[Vector], tuple[float, float]]
    #: The c of f = Σcᵢφ(xᵢ) over its points, if f is given in that form.
    coef: Vector | None = None
    #: Returns the evaluation with these points computed more carefully, where that is possible.
    refine: Callable[[Index], Evaluation] | None = None

    @property
    def is_zero(self) -> bool:
        return not (self.norm or self.error.any())


def has_kernel(part: Part, model: Model) -> bool:
    """Whether the model lives in this function's space. A norm in another one says nothing."""
    if isinstance(model, FeatureModel):
        return model.features == part.features
    return isinstance(model, KernelModel) and model.kernel == part.kernel


def evaluate(part: Part, f: Fit) -> Evaluation:
    if not isinstance(f, Model):
        return evaluate_expansion(part.tested, f)
    assert has_kernel(part, f)
    if isinstance(f, FeatureModel):
        return _evaluate_features(part, f)
    assert isinstance(f, KernelModel)
    if len(f.coef) == 0:
        return evaluate_expansion(part.tested, np.zeros(len(part.c)))
    if f.anchors.ndim == 1:  # The anchors of a precomputed kernel are training rows.
        return evaluate_expansion(part.tested, np.bincount(f.anchors, f.coef, len(part.c)).astype(np.float64))
    return _evaluate_anchors(part, f)


def evaluate_expansion(tested: TestedKernel, coef: Vector) -> Evaluation:
    """For f = Σ coefᵢφ(xᵢ)."""
    K, (coef, moved) = tested.operator, _without_trend(tested, coef, tested.trend)
    terms = K.sizes * coef
    total = float(np.abs(terms).sum())
    # |Kᵢⱼ| ≤ ‖φᵢ‖‖φⱼ‖, so this is one rounding of the largest partial sum, and the entries' own errors.
    error = EPS * K.sizes * (total + K.kernel.roundings(K.points) * math.sqrt(terms @ terms))
    return _Expansion(tested, coef, K @ coef, error, moved).evaluation()


@dataclass(frozen=True, eq=False)
class _Expansion:
    """f's values and their errors. ``moved`` is how far f may be from the function that was given."""

    tested: TestedKernel
    coef: Vector
    values: Vector
    errors: Vector
    moved: float

    def evaluation(self, merged: Vector | None = None) -> Evaluation:
        """``merged`` are the coefficients that were summed, if the values have been refined."""
        tested, coef, K = self.tested, self.coef, self.tested.operator
        summed = coef if merged is None else merged
        signed, norm_error = float(summed @ self.values), float(np.linalg.norm(summed * self.errors))
        norm = max(signed, 0.0)
        if K.is_linear and merged is None:
            # The product went through w = Σβx, so ‖w‖² has the error of w and not that of the entries of K.
            w_error = EPS * float(np.abs(coef) @ K.sizes)
            norm_error = 2 * w_error * (math.sqrt(norm) + w_error)

        def distance(a: Vector) -> tuple[float, float]:
            square, square_error = _squared_norm(tested, coef - a, norm)
            # An indefinite K can make ‖f‖² negative. What it was raised by belongs to the gap.
            return square + (norm - signed) * bool(tested.typical_shift), square_error

        return Evaluation(
            self.values, self.errors + self.moved, norm, norm_error, distance, coef, self._refined
        )

    def _refined(self, rows: Index) -> Evaluation:
        K, values, errors = self.tested.operator, self.values.copy(), self.errors.copy()
        support = np.flatnonzero(merged := _merged(K, self.coef))
        values[rows], errors[rows] = (
            K.careful_times(support, merged[support], rows) if len(support) else (0, 0)
        )
        return replace(self, values=values, errors=errors).evaluation(merged)


def _squared_norm(tested: TestedKernel, coef: Vector, beside: float) -> tuple[float, float]:
    """‖Σ coefᵢφ(xᵢ)‖² and its error, as precisely as matters ``beside`` another squared norm."""
    if (bound := float(np.square(np.abs(coef) @ tested.operator.sizes))) <= EPS * beside:
        return bound, 0.0  # That saves a pass over K.
    f = evaluate_expansion(tested, coef)
    if f.norm_error > 1e4 * EPS * beside and f.refine:
        f = f.refine(np.flatnonzero(coef))
    return f.norm, f.norm_error


def _merged(K: KernelMatrix, coef: Vector) -> Vector:
    """With one coefficient for equal points, since huge ones may cancel there and leave only rounding."""
    support = np.flatnonzero(coef)
    # A kernel that had to be tested may not give equal points quite the same entries.
    if not (len(support) and K.kernel.known_semidefinite) or isinstance(K.points, Functionals):
        return coef
    first, group = distinct_rows(K.points, support)
    if len(first) == len(support):
        return coef
    merged, sets = np.zeros(len(coef)), np.split(np.argsort(group), np.cumsum(np.bincount(group))[:-1])
    merged[support[first]] = [math.fsum(coef[support[each]]) for each in sets]
    return merged


def _without_trend(tested: TestedKernel, coef: Vector, P: Matrix | None) -> tuple[Vector, float]:
    """Coefficients for which ‖f‖ has a meaning, and the most by which their f differs from the given one.

    A kernel that is semidefinite only where Pᵀcoef = 0 could give any other ‖f‖² < 0.
    """
    sizes = np.abs(coef)
    if P is None or not (np.abs(excess := coef @ P) > 8 * EPS * (sizes @ np.abs(P))).any():
        return coef, 0.0
    change = sizes * (P @ np.linalg.lstsq(P.T @ (sizes[:, None] * P), excess)[0])
    return coef - change, float(np.abs(change).sum()) * float(tested.operator.sizes.max()) ** 2


def term_sizes(tested: TestedKernel, coef: Vector, rows: Index) -> Vector:
    """Σⱼ|coefⱼ k(x, xⱼ)| for the x of these rows."""
    support, sizes = np.flatnonzero(coef), np.zeros(len(rows))
    for band in pieces(len(rows), max(2**20 // len(support), 1)) if len(rows) and len(support) else []:
        sizes[band] = np.abs(tested.operator.block(rows[band], support)) @ np.abs(coef[support])
    return sizes


def _evaluate_anchors(part: Part, f: KernelModel) -> Evaluation:
    """For a model on points of its own. Only a ``Problem`` has one, so a trend is a constant."""
    tested, K = part.tested, part.tested.operator
    coef, moved = _without_trend(tested, f.coef, None if tested.trend is None else np.ones((len(f.coef), 1)))
    own_sizes = np.sqrt(np.abs(f.kernel.diagonal(f.anchors)))
    if K.entry_bounds is not None:
        own_sizes = np.maximum(own_sizes, np.median(K.sizes))
    variation, error = K.careful_sums(part.points, f.anchors, coef, K.sizes, own_sizes)
    at_anchors, anchor_error = K.careful_sums(f.anchors, f.anchors, coef, own_sizes, own_sizes)
    norm, norm_error = max(float(coef @ at_anchors), 0.0), float(np.linalg.norm(coef * anchor_error))

    def distance(a: Vector) -> tuple[float, float]:
        other, other_error = _squared_norm(tested, a, 0.0)
        square = max(norm - 2 * float(a @ variation) + other, 0.0)
        return square, math.hypot(norm_error, 2 * float(np.linalg.norm(a * error)), other_error)

    return Evaluation(variation, error + moved, norm, norm_error, distance)


def _evaluate_features(part: Part, f: FeatureModel) -> Evaluation:
    """The centre drops out of (9), since it is 0 unless Σa = 0."""
    assert part.has_intercept or not f.centre.any()
    # Inputs are exact, but a monomial is rounded once for each factor before it is centred.
    roundings = 0 if f.features.is_identity else np.sqrt(2 * f.features.degree)

    def features() -> Iterator[tuple[slice, Matrix, Matrix]]:
        for rows in f.features.row_pieces(len(part.c)):
            centred = (raw := f.features(part.points[rows])) - f.centre
            yield rows, centred, np.abs(centred) + roundings * np.abs(raw) if roundings else np.abs(centred)

    def distance(a: Vector) -> tuple[float, float]:
        v, v_error = sum(
            np.array([a[rows] @ Phi, np.abs(a[rows]) @ sizes]) for rows, Phi, sizes in features()
        )  # type: ignore[misc]
        apart, v_error = np.abs(f.w - v), EPS / 2 * v_error
        return float(apart @ apart), float(v_error @ (2 * apart + v_error))

    variation, terms = np.hstack([[Phi @ f.w, sizes @ np.abs(f.w)] for _, Phi, sizes in features()])
    return Evaluation(variation, EPS / 2 * terms, float(f.w @ f.w), 0.0, distance)
