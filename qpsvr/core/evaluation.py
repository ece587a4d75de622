"""What a certificate needs to know about w and β in feature space, each with its likely rounding error.

Throughout, v = Σβφ(x) is the right side of (9).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .arrays import EPS, Index, Vector
from .models import FeatureModel, KernelModel, Model
from .problem import Problem
from .tiles import careful_sums, kernel_sums

_SPOT_CHECKS = 16


@dataclass(frozen=True)
class Evaluation:
    #: f − offset on the training rows, and the error of each.
    variation: Vector
    error: Vector
    #: ‖w‖².
    norm: float
    #: ‖w − v‖², and its error.
    mismatch: float = 0.0
    mismatch_error: float = 0.0
    #: Returns the evaluation with these rows computed more carefully, where that is possible.
    refine: Callable[[Index], Evaluation] | None = None


def evaluate_expansion(problem: Problem, beta: Vector, K_beta: Vector | None = None) -> Evaluation:
    """For w = v. ``K_beta`` is a product just formed from stored entries of K, used if spot checks agree."""
    support = np.flatnonzero(beta)
    anchors, coef = problem.kernel.anchors(problem.X, support), beta[support]
    sizes = np.sqrt(np.abs(problem.kernel_diagonal))
    # |Kᵢⱼ| ≤ ‖φᵢ‖‖φⱼ‖, so this is one rounding of the largest partial sum, and the entries' own errors.
    terms = sizes * beta
    error = EPS * sizes * (np.abs(terms).sum() + problem.kernel.roundings(problem.X) * np.linalg.norm(terms))

    def agrees(product: Vector) -> bool:
        # Each stored row of K adds to every entry of the product, so a few entries test them all.
        rows = slice(None, None, -(-problem.n_rows // _SPOT_CHECKS))
        fresh = kernel_sums(problem.kernel, problem.X[rows], anchors, coef)
        return bool((np.abs(product[rows] - fresh) <= 8 * error[rows]).all())

    if K_beta is None or not agrees(K_beta):
        K_beta = kernel_sums(problem.kernel, problem.X, anchors, coef)
    variation = K_beta

    def refine(rows: Index) -> Evaluation:
        better, smaller = variation.copy(), error.copy()
        better[rows], smaller[rows] = careful_sums(
            problem.kernel, problem.X[rows], anchors, coef, sizes[rows], sizes[support]
        )
        return Evaluation(better, smaller, max(float(beta @ better), 0.0))

    return Evaluation(variation, error, max(float(beta @ variation), 0.0), refine=refine)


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
    sizes = np.sqrt(np.abs(problem.kernel_diagonal))
    own_sizes = np.sqrt(np.abs(model.kernel.diagonal(model.anchors)))
    terms = model.anchors, model.coef
    variation, error = careful_sums(model.kernel, problem.X, *terms, sizes, own_sizes)
    at_anchors, anchor_error = careful_sums(model.kernel, model.anchors, *terms, own_sizes, own_sizes)
    norm = max(float(model.coef @ at_anchors), 0.0)
    v = _carefully(problem, beta)
    mismatch = max(norm - 2 * float(beta @ variation) + v.norm, 0.0)
    errors = np.concatenate([model.coef * anchor_error, 2 * beta * error, beta * v.error])
    return Evaluation(variation, error, norm, mismatch, float(np.linalg.norm(errors)))


def evaluate_pair(problem: Problem, coef: Vector, beta: Vector) -> Evaluation:
    """For w = Σ coefᵢφ(xᵢ), where coef is not the β of the dual bound."""
    difference = evaluate_expansion(problem, coef - beta)

    def beside(w: Evaluation) -> Evaluation:
        refine = w.refine
        return replace(
            w,
            mismatch=difference.norm,
            mismatch_error=float(np.linalg.norm((coef - beta) * difference.error)),
            refine=None if refine is None else lambda rows: beside(refine(rows)),
        )

    return beside(evaluate_expansion(problem, coef))


def _carefully(problem: Problem, beta: Vector) -> Evaluation:
    evaluation = evaluate_expansion(problem, beta)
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
    return Evaluation(variation, error, float(model.w @ model.w), float(distance @ distance), mismatch_error)
