"""State the problem that a fitted model claims to solve, and certify its answer."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from qpsvr._numerics.arrays import Vector
from qpsvr.core.certificate.compute import DEFAULT_TOL, certify_answer
from qpsvr.core.certificate.report import Certificate
from qpsvr.core.outcome import Status, warnings_silenced
from qpsvr.core.problem import Problem
from qpsvr.core.solution import Solution
from qpsvr.core.validation import as_weights
from qpsvr.estimators.inputs import read_X, read_y
from qpsvr.intervals import JackknifePlus
from qpsvr.solvers import Hybrid
from qpsvr.tables import TableEstimator

from .claims import Claim, claim_of
from .evidence import not_training_data


def audit(model: Any, X: Any, y: Any, sample_weight: Any = None, *, tol: float = DEFAULT_TOL) -> Certificate:
    """How near optimal a fitted model is on the data that it was fitted to. ``.verdict`` says it in words.

    ``model`` is an ``SVR``, ``NuSVR`` or two-class ``SVC`` of scikit-learn or oneDAL, or one of qpsvr's
    estimators. It may be the last step of a ``Pipeline``, the winner of a search, or inside a
    ``TransformedTargetRegressor``. The certificate is then that of the inner problem, in its units. A step
    whose ``fit_transform`` differs from its ``transform``, such as ``TargetEncoder``, does not reproduce the
    training data: audit the last step on the matrix that it was fitted to.

    A model from a LIBSVM file needs its C and ε set first, with ``set_params``. Its support vectors are found
    among the rows of X by their first eight digits. With weights of 0 and a precomputed or callable kernel,
    scikit-learn 1.9 predicts from the wrong rows. That function is the one scored, and a note says so.

    Raises ``ValueError`` if the kernel is indefinite, or if the data cannot be those of the fit. X must hold
    each support vector in its row. For y and the weights, qpsvr's models must give their stored objective,
    and those of scikit-learn and LIBSVM must have β within its bounds. oneDAL's are not checked. A wrong y
    that passes gives a large gap, as a bad fit does.
    """
    return reconstruct(model, X, y, sample_weight, tol=tol)[1].certificate


def reconstruct(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, tol: float = DEFAULT_TOL
) -> tuple[Problem, Solution]:
    """The problem that a fitted model was given, and its answer. It takes and raises what ``audit`` does."""
    model, X, y = _unwrap(model, X, y)
    X = read_X(X, getattr(model, "kernel", None))
    claim = claim_of(model, X)
    problem = _state_problem(claim, X, read_y(y), sample_weight)
    rows = claim.locate(problem)
    beta = np.zeros(problem.n_rows)
    beta[rows] = claim.coef
    multipliers = None
    if problem.constraints and problem.dual is not None:
        # A model does not keep their multipliers. Any feasible ones bound the optimum, whoever found them.
        with warnings_silenced():
            solved = Hybrid(tol=tol / 100).solve(problem)
        beta, multipliers = solved.beta, solved.multipliers
    _, answer, certificate = certify_answer(
        problem, beta, claim.intercept, tol=tol, w=claim.own_function(problem, rows), multipliers=multipliers
    )
    claim.check_targets(problem, beta, certificate)
    notes = certificate.notes + claim.notes(problem, rows)
    if not certificate.certified and getattr(model, "certificate_", None) is None:
        notes += ("the model does not store y, so a wrong y or wrong weights would also give a gap",)
    certificate = replace(certificate, notes=notes)
    return problem, Solution.from_certificate(
        problem, answer, certificate, type(model).__name__, Status.INACCURATE
    )


def _unwrap(model: Any, X: Any, y: Any) -> tuple[Any, Any, Any]:
    """The innermost model, and the data as it saw them."""
    if isinstance(model, Pipeline):
        return _unwrap(model[-1], model[:-1].transform(X) if len(model) > 1 else X, y)
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    if isinstance(model, TransformedTargetRegressor):
        return _unwrap(model.regressor_, X, np.ravel(model.transformer_.transform(read_y(y)[:, None])))
    if isinstance(model, TableEstimator):
        return _unwrap(model.estimator_, model.inner_features(X), model.inner_target(y))
    if isinstance(model, JackknifePlus):
        return _unwrap(model.estimator_, X, y)
    if hasattr(model, "best_estimator_"):
        return _unwrap(model.best_estimator_, X, y)
    if hasattr(model, "cv_results_"):
        raise ValueError("The search ran with refit=False, and so has no model.")
    return model, X, y


def _state_problem(claim: Claim, X: Any, y: Any, sample_weight: Any) -> Problem:
    model = claim.model
    rows, columns = claim.shape
    if rows not in (None, X.shape[0]) or columns not in (None, X.shape[1]):
        fitted = f"{columns} columns" if rows is None else f"shape {claim.shape}"
        raise not_training_data("X", f"it has shape {X.shape}, but the model was fitted on {fitted}")
    weights = as_weights(sample_weight, X.shape[0])
    if is_classifier(model):
        y, weights = _encode_classes(claim, y, weights)
    shape: dict[str, Any] = {
        "fit_intercept": getattr(model, "fit_intercept", True),
        "constraints": getattr(model, "constraints", None) or (),
    }
    return Problem(X, y, claim.kernel, claim.loss, model.C, sample_weight=weights, **shape)


def _encode_classes(claim: Claim, y: Any, weights: Vector) -> tuple[Vector, Vector]:
    classes = claim.model.classes_
    if len(y) != len(weights):
        raise not_training_data("y", f"it has {len(y)} labels for {len(weights)} rows")
    is_second = y == classes[1]
    if not (known := is_second | (y == classes[0])).all():
        row = np.argmin(known)
        raise not_training_data("y", f"row {row} is {y.tolist()[row]!r}, not one of {classes.tolist()}")
    index = is_second.astype(np.intp)
    return 2.0 * index - 1, weights * claim.class_weight(index, weights)[index]
