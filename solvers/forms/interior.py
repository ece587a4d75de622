"""Interior-point steps on a standard form whose functions have few coordinates, or that has none."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from qpsvr._numerics.arrays import EPS, Matrix
from qpsvr.core.certificate.bounds import ERROR_MARGIN, growth
from qpsvr.core.form.sizes import Sizes
from qpsvr.core.form.standard import Point, StandardForm
from qpsvr.core.kernels.features import Monomials
from qpsvr.core.outcome import Status

from ..interior.feature_matrix import FeatureMatrix
from ..interior.method import InteriorPoint, Iterate
from ..interior.stopping import iterate, snapped
from ..monitor import Monitor
from .conditioning import Squared, nearer_targets, orthonormal
from .multipliers import LinearTerms

#: The most points whose kernel matrices are factored.
_FEW_POINTS = 1500
#: A far-out target is moved to within this many times the size of a row.
_TARGET_MARGIN = 1e4


def is_small(form: StandardForm) -> bool:
    return sum(len(part.c) for part in form.parts) <= _FEW_POINTS and form.n_rows <= 8 * _FEW_POINTS


def interior_points(
    form: StandardForm, sizes: Sizes, monitor: Monitor, memory: float, tol: float
) -> tuple[list[Point], Status]:
    """The last point with exact zeros and bounds, and as it is. The form's rows must all have one size."""
    # As rows, squares would each be two α, whose difference is lost when the optimum is tiny.
    squared, length = Squared(form), sizes.rows[0]
    form = squared.rest
    linear, (Q, T) = LinearTerms(form), orthonormal(form.B)
    factors = (part.A @ part.factor()[0] / math.sqrt(part.weight) for part in form.parts)
    coordinates = np.column_stack([squared.features.toarray(), *factors, np.zeros(form.n_rows)])
    Phi = FeatureMatrix(Monomials(coordinates.shape[1]), coordinates, False, memory, monitor.check_time)
    y = nearer_targets(form.dual, linear.y, _TARGET_MARGIN * length)
    method = InteriorPoint(Phi, y, form.dual, Q, form.c @ T, length)
    last, status = iterate(method, monitor, tol, partial(_distance, method, linear, T))
    w = Phi.original(last.w)[: len(squared.columns)]
    points = (form.point(beta, T @ last.u) for beta in (snapped(method, last)[0], last.beta))
    return [squared.original(point, w) for point in points], status


def _distance(method: InteriorPoint, linear: LinearTerms, T: Matrix, point: Iterate) -> tuple[float, float]:
    """The relative gap of an iterate, and the most by which it breaks a constraint."""
    beta, G_beta = point.beta, method.features.times(point.w)
    r = method.y - G_beta - method.B @ point.u
    mismatch, excess = point.w - method.features.transposed_times(beta), beta @ method.B - method.c
    gap = float(np.abs(method.dual.row_gaps(beta, r)).sum() + mismatch @ mismatch / 2)
    gap += float(np.linalg.norm(excess)) * method.length * math.sqrt(len(r))
    size, leak = linear.objective_size(beta, G_beta, T @ point.u, r), float(method.dual.violations(r).max())
    # No gap is small beside an objective that is 0 but for rounding.
    rounding = growth(method.dual, 0 * beta, r, np.full(len(r), EPS * method.length)).sum()
    is_zero = size <= rounding and leak <= ERROR_MARGIN * EPS * method.length and not method.c.any()
    gap = 0.0 if is_zero else max(gap, method.complementarity(point))
    return max(gap / (size or EPS * gap or 1.0), leak / method.length), leak
