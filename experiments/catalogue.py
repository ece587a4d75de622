"""Twenty well-known formulations, each in two spellings.

Each takes the data, a source of functions, and whether to use its second spelling. It returns the objective
and the constraints, which are in raw CVXPY if the functions are.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import kneighbors_graph

from qpsvr import RBF, Function

Stated: TypeAlias = tuple[Any, list[Any]]
#: Given the points, a new function's values there and its ½‖f‖².
Functions: TypeAlias = Callable[[Any], tuple[Any, Any]]
CATALOGUE: dict[str, Callable[[Any, Any, Functions, bool], Stated]] = {}
_GAMMA, _EPSILON = 0.1, 0.1


def kernel_function(X: Any) -> tuple[Any, Any]:
    f = Function(RBF(_GAMMA))
    return f(X), f.squared_norm / 2


def raw_function(X: Any) -> tuple[Any, Any]:
    """By a Cholesky factor of K. With the values as variables, Clarabel meets that factor only once."""
    w = cp.Variable(len(X))
    return np.linalg.cholesky(rbf_kernel(X, gamma=_GAMMA) + 1e-12 * np.eye(len(X))) @ w, cp.sum_squares(w) / 2


def _listed(stated: Any) -> Any:
    CATALOGUE[stated.__name__.replace("_", " ")] = stated
    return stated


def _residuals(X: Any, y: Any, functions: Functions) -> tuple[Any, Any]:
    values, flatness = functions(X)
    return y - values - cp.Variable(), flatness


def _tube(r: Any, width: Any, with_slacks: bool) -> Stated:
    """Each row's loss."""
    if not with_slacks:
        return cp.pos(cp.abs(r) - width), []
    over, under = cp.Variable(r.shape, nonneg=True), cp.Variable(r.shape, nonneg=True)
    return over + under, [r <= width + over, -r <= width + under]


def _norm1(w: Any, is_split: bool) -> Stated:
    bound = cp.Variable(w.shape)
    return (cp.sum(bound), [w <= bound, -w <= bound]) if is_split else (cp.norm1(w), [])


def _laplacian(X: Any, v: Any, as_matrix: bool) -> Any:
    """The squared differences of v between near neighbours."""
    graph = kneighbors_graph(X, 3)
    first, second = sparse.triu(graph + graph.T).nonzero()
    identity = sparse.eye_array(len(X), format="csr")
    edges = identity[first] - identity[second]
    return cp.quad_form(v, cp.psd_wrap(edges.T @ edges)) if as_matrix else cp.sum_squares(edges @ v)


@_listed
def epsilon_svr(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    r, flatness = _residuals(X, y, functions)
    losses, constraints = _tube(r, _EPSILON, other)
    return flatness + 10 * cp.sum(losses), constraints


@_listed
def nu_svr(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    (r, flatness), width = _residuals(X, y, functions), cp.Variable(nonneg=not other)
    return flatness + 0.4 * len(y) * width + cp.sum(cp.pos(cp.abs(r) - width)), []


@_listed
def minimax(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    (r, flatness), t = _residuals(X, y, functions), cp.Variable()
    return (flatness + 100 * t, [cp.abs(r) <= t]) if other else (flatness + 100 * cp.norm_inf(r), [])


@_listed
def conditional_value_at_risk(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    (r, flatness), worst = _residuals(X, y, functions), len(y) // 5
    risk = cp.sum_largest(cp.abs(r), worst) if other else worst * cp.cvar(cp.abs(r), 1 - worst / len(y))
    return flatness + risk, []


@_listed
def worst_group(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    (r, flatness), t = _residuals(X, y, functions), cp.Variable()
    losses = [cp.sum(cp.pos(cp.abs(r[k::4]) - _EPSILON)) for k in range(4)]
    if other:
        return flatness + 4 * t, [each <= t for each in losses]
    return flatness + 4 * cp.max(cp.hstack(losses)), []


@_listed
def loss_budget(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    r, flatness = _residuals(X, y, functions)
    losses, constraints = _tube(r, _EPSILON, other)
    return flatness, [*constraints, cp.mean(losses) <= 0.15]


@_listed
def varying_tube(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    (r, flatness), (g, steadiness), d = _residuals(X, y, functions), functions(X), cp.Variable()
    losses, constraints = _tube(r, g + d, other)
    return flatness + 0.3 * len(y) * (steadiness + d) + cp.sum(losses), constraints


@_listed
def least_squares_svm(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    (r, flatness), e = _residuals(X, y, functions), cp.Variable(len(y))
    return (flatness + 5 * cp.sum_squares(e), [r == e]) if other else (flatness + 5 * cp.sum_squares(r), [])


@_listed
def huber_regression(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    (r, flatness), gross = _residuals(X, y, functions), cp.Variable(len(y))
    loss = cp.sum_squares(r - gross) + 0.6 * cp.norm1(gross) if other else cp.sum(cp.huber(r, 0.3))
    return flatness + loss, []


@_listed
def quantile_regression(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    r, flatness = _residuals(X, y, functions)
    loss = cp.abs(r) / 2 + 0.4 * r if other else cp.maximum(0.9 * r, -0.1 * r)
    return flatness + 10 * cp.sum(loss), []


@_listed
def nu_svm(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    (values, flatness), margin = functions(X), cp.Variable(nonneg=other)
    losses = cp.pos(margin - cp.multiply(np.sign(y), values + cp.Variable()))
    return flatness + cp.sum(losses) - 0.4 * len(y) * margin, []


@_listed
def one_class_svm(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    (values, flatness), level, slack = functions(X), cp.Variable(), cp.Variable(len(y), nonneg=True)
    losses = slack if other else cp.pos(level - values)
    return flatness + cp.mean(losses) / 0.2 - level, [values >= level - slack] * other


@_listed
def laplacian_svr(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    (values, flatness), labelled = functions(X), slice(len(y) // 5)
    losses = cp.pos(cp.abs(y[labelled] - values[labelled] - cp.Variable()) - _EPSILON)
    return flatness + 10 * cp.sum(losses) + 0.1 * _laplacian(X, values, other), []


@_listed
def graph_smoothing(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    v = cp.Variable(len(y))
    return cp.norm1(y - v) + _laplacian(X, v, other), []


@_listed
def kernel_mean_matching(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    w, K = cp.Variable(len(y)), rbf_kernel(X, gamma=_GAMMA)
    square = cp.sum_squares(w @ np.linalg.cholesky(K)) if other else cp.quad_form(w, cp.psd_wrap(K))
    pull = rbf_kernel(X, 0.6 * X + 0.4, gamma=_GAMMA).sum(axis=1)
    return square / 2 - pull @ w, [w >= 0, w <= 10, cp.abs(cp.mean(w) - 1) <= 0.01]


@_listed
def linear_programming_svr(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    coef = cp.Variable(len(y))
    norm, bounds = _norm1(coef, other)
    losses, constraints = _tube(y - rbf_kernel(X, gamma=_GAMMA) @ coef - cp.Variable(), _EPSILON, other)
    return norm + cp.sum(losses), bounds + constraints


@_listed
def wide_elastic_net(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    rows = len(y) // 5
    wide = np.c_[X[:rows], np.random.default_rng(0).normal(size=(rows, 5 * len(y)))]
    w = cp.Variable(wide.shape[1])
    r, (norm, bounds) = y[:rows] - wide @ w - cp.Variable(), _norm1(w, other)
    return cp.sum(cp.maximum(0.9 * r, -0.1 * r)) + 2 * norm + cp.sum_squares(w) / 2, bounds


@_listed
def concave_regression(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    """It has a constraint for each pair of rows, so it takes a fifth of them."""
    Z, y = X[: len(y) // 5, 3:5], y[: len(y) // 5]
    level, slopes = cp.Variable(len(y)), cp.Variable(Z.shape)
    fitted = level + cp.sum(cp.multiply(slopes, Z), axis=1)
    losses, constraints = _tube(y - fitted, _EPSILON, other)
    is_concave = fitted[None, :] <= level[:, None] + slopes @ Z.T
    return cp.sum_squares(slopes) / 2 + 2 * cp.sum(losses), [*constraints, is_concave, slopes >= 0]


@_listed
def trend_filtering(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    v = cp.Variable(len(y))
    norm, bounds = _norm1(cp.diff(v, 2), other)
    return cp.sum_squares(y[X[:, 3].argsort()] - v) / 2 + 10 * norm, bounds


@_listed
def isotonic_regression(X: Any, y: Any, functions: Functions, other: bool) -> Stated:
    v, y = cp.Variable(len(y)), y[X[:, 3].argsort()]
    return (cp.sum(cp.square(v)) - 2 * y @ v + y @ y if other else cp.sum_squares(y - v)), [cp.diff(v) >= 0]
