"""What a certificate needs to know about w and β in feature space, each with its likely rounding error.

Throughout, v = Σβφ(x) is the right side of (9). Every product with K is asked of the problem's own float64
operator, and none is taken from a solver. The operator may build on its own earlier product.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qpsvr._numerics.arrays import EPS, Index, Vector
from qpsvr._numerics.threads import pieces

from ..kernels.definiteness import TestedKernel
from ..models import FeatureModel, KernelModel, Model
from ..problem import Problem


@dataclass(frozen=True)
class Evaluation:
    #: f − offset on the training rows, and the error of each.
    variation: Vector
    error: Vector
    #: ‖w‖², and its error.
    norm: float
    norm_error: float = 0.0
    #: ‖w − v‖², and its error.
    mismatch: float = 0.0
    mismatch_error: float = 0.0
    #: Terms of the gap that belong to none of these rows, and their error.
    other_terms: float = 0.0
    other_error: float = 0.0
    #: The c of w = Σcᵢφ(xᵢ) over the training rows, if w is given in that form.
    coef: Vector | None = None
    #: Returns the evaluation with these rows computed more carefully, where that is possible.
    refine: Callable[[Index], Evaluation] | None = None

    def changed(self, change: Callable[[Evaluation], Evaluation]) -> Evaluation:
        """With a change that a refinement keeps."""
        refine = self.refine
        return replace(change(self), refine=refine and (lambda rows: refine(rows).changed(change)))


def evaluate_expansion(tested: TestedKernel, beta: Vector) -> Evaluation:
    """For w = v."""
    K, support = tested.operator, np.flatnonzero(beta)
    coef, terms = beta[support], K.sizes * beta
    # |Kᵢⱼ| ≤ ‖φᵢ‖‖φⱼ‖, so this is one rounding of the largest partial sum, and the entries' own errors.
    error = EPS * K.sizes * (np.abs(terms).sum() + K.kernel.roundings(K.points) * np.linalg.norm(terms))

    def of(variation: Vector, error: Vector) -> Evaluation:
        norm, norm_error = float(beta @ variation), float(np.linalg.norm(beta * error))
        # An indefinite K can make this negative, which a norm cannot be. The difference belongs to the gap.
        deficit = max(-norm, 0.0) if tested.typical_shift else 0.0
        return Evaluation(variation, error, max(norm, 0.0), norm_error, deficit, coef=beta)

    variation = K @ beta

    def refine(rows: Index) -> Evaluation:
        better, smaller = variation.copy(), error.copy()
        better[rows], smaller[rows] = K.careful_times(support, coef, rows)
        return of(better, smaller)

    evaluation = replace(of(variation, error), refine=refine)
    if not K.is_linear:
        return evaluation
    # The product went through w = Σβx, so ‖w‖² has the error of w and not that of the entries of K.
    slip = EPS * float(np.abs(terms).sum())
    return replace(evaluation, norm_error=2 * slip * (math.sqrt(evaluation.norm) + slip))


def term_sizes(tested: TestedKernel, coef: Vector, rows: Index) -> Vector:
    """Σⱼ|coefⱼ k(x, xⱼ)| for the x of these rows."""
    support, sizes = np.flatnonzero(coef), np.zeros(len(rows))
    for band in pieces(len(rows), max(2**20 // len(support), 1)) if len(rows) and len(support) else []:
        sizes[band] = np.abs(tested.operator.block(rows[band], support)) @ np.abs(coef[support])
    return sizes


def evaluate(problem: Problem, model: Model, beta: Vector) -> Evaluation:
    """For a model that has its own w."""
    if isinstance(model, FeatureModel) and model.features == problem.kernel.features(problem.X.shape[1]):
        return _evaluate_features(problem, model, beta)
    # ‖w‖ in another feature space says nothing about this problem.
    if not isinstance(model, KernelModel) or model.kernel != problem.kernel:
        raise ValueError(f"The model does not use the problem's kernel, {problem.kernel}.")
    if model.anchors.ndim == 1:  # The anchors of a precomputed kernel are training rows.
        coef = np.bincount(model.anchors, model.coef, problem.n_rows).astype(np.float64)
        return evaluate_pair(problem, coef, beta)
    if len(model.coef) == 0:
        return evaluate_pair(problem, np.zeros(problem.n_rows), beta)
    K, (own_coef, slip) = problem.tested_kernel().operator, _balanced(problem, model.coef)
    own_sizes = np.sqrt(np.abs(model.kernel.diagonal(model.anchors)))
    if K.entry_bounds is not None:
        own_sizes = np.maximum(own_sizes, np.median(K.sizes))
    terms = model.anchors, own_coef
    variation, error = K.careful_sums(problem.X, *terms, K.sizes, own_sizes)
    at_anchors, anchor_error = K.careful_sums(model.anchors, *terms, own_sizes, own_sizes)
    norm = max(float(own_coef @ at_anchors), 0.0)
    v = _carefully(problem, beta)
    mismatch = max(norm - 2 * float(beta @ variation) + v.norm, 0.0)
    norm_error = float(np.linalg.norm(own_coef * anchor_error))
    mismatch_error = math.hypot(norm_error, 2 * float(np.linalg.norm(beta * error)), v.norm_error)
    return Evaluation(variation, error + slip, norm, norm_error, mismatch, mismatch_error)


def evaluate_pair(problem: Problem, coef: Vector, beta: Vector) -> Evaluation:
    """For w = Σ coefᵢφ(xᵢ), where coef is not the β of the dual bound."""
    coef, slip = _balanced(problem, coef)
    apart = evaluate_expansion(problem.tested_kernel(), coef - beta)
    return evaluate_expansion(problem.tested_kernel(), coef).changed(
        lambda w: replace(
            w, error=w.error + slip, mismatch=w.mismatch + apart.norm, mismatch_error=apart.norm_error
        )
    )


def _balanced(problem: Problem, coef: Vector) -> tuple[Vector, float]:
    """Coefficients for which ‖w‖ has a meaning, and the most by which their f differs from the given one.

    A kernel that is semidefinite only where the coefficients sum to 0 could give any other ‖w‖² < 0.
    """
    tested, total = problem.tested_kernel(), float(coef.sum())
    if not (tested.needs_balance and total):
        return coef, 0.0
    slip = abs(total) * float(tested.operator.sizes.max()) ** 2
    return coef - total * np.abs(coef) / np.abs(coef).sum(), slip


def _carefully(problem: Problem, beta: Vector) -> Evaluation:
    evaluation = evaluate_expansion(problem.tested_kernel(), beta)
    assert evaluation.refine is not None
    return evaluation.refine(np.flatnonzero(beta))


def _evaluate_features(problem: Problem, model: FeatureModel, beta: Vector) -> Evaluation:
    variation, error = np.empty((2, problem.n_rows))
    v, v_error = np.zeros((2, len(model.w)))
    # Inputs are exact, but a monomial is rounded once for each factor before it is centred.
    roundings = 0 if model.features.is_identity else np.sqrt(2 * model.features.degree)
    for rows in model.features.row_pieces(problem.n_rows):
        raw = model.features(problem.X[rows])
        centred = raw - model.centre
        sizes = EPS / 2 * (np.abs(centred) + roundings * np.abs(raw))
        variation[rows], error[rows] = centred @ model.w, sizes @ np.abs(model.w)
        v += beta[rows] @ centred
        v_error += np.abs(beta[rows]) @ sizes
    if not problem.fit_intercept:  # Only Σβ = 0 makes the centre drop out of (9).
        v += beta.sum() * model.centre
    distance = np.abs(model.w - v)
    mismatch_error = float(v_error @ (2 * distance + v_error))
    return Evaluation(
        variation, error, float(model.w @ model.w), 0.0, float(distance @ distance), mismatch_error
    )
