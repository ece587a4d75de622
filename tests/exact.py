"""An answer's duality gap in 80-digit decimals, from the definitions and with none of the product's code."""

from decimal import Decimal, localcontext
from itertools import combinations_with_replacement
from math import factorial, prod

import numpy as np
from scipy import sparse

from qpsvr import (
    RBF,
    EpsilonInsensitive,
    HardTube,
    Hinge,
    Huber,
    Laplacian,
    Linear,
    NuTube,
    Pinball,
    Precomputed,
    SquaredEpsilonInsensitive,
)
from qpsvr.core.models import FeatureModel

INFINITY = Decimal("inf")


def exact(values):
    values = values.toarray() if sparse.issparse(values) else np.asarray(values, dtype=float)
    return np.array([Decimal(value) for value in values.flat], dtype=object).reshape(values.shape)


def kernel_matrix(kernel, X):
    if isinstance(kernel, RBF | Laplacian):
        distances = (abs(X[:, None] - X[None]) ** (2 if isinstance(kernel, RBF) else 1)).sum(axis=2)
        return np.vectorize(lambda distance: (-Decimal(kernel.gamma) * distance).exp())(distances)
    if isinstance(kernel, Linear):
        return X @ X.T
    return (Decimal(kernel.gamma) * (X @ X.T) + Decimal(kernel.coef0)) ** kernel.degree


def monomials(features, X):
    columns = list(X.T * Decimal(features.gamma).sqrt())
    columns += [np.full(len(X), Decimal(features.coef0).sqrt())] * (features.coef0 > 0)
    result = []
    for choice in combinations_with_replacement(range(len(columns)), features.degree):
        orderings = factorial(features.degree) // prod(factorial(choice.count(k)) for k in set(choice))
        result.append(Decimal(orderings).sqrt() * prod(columns[k] for k in choice))
    return np.array(result).T


def row_terms(loss, C, y):
    """One row's Cℓ(r) as a function of r, and its (lower, upper, d) in the dual, from the table of losses."""
    epsilon = Decimal(getattr(loss, "epsilon", 0))

    def beyond(r):
        return max(abs(r) - epsilon, Decimal(0))

    match loss:
        case EpsilonInsensitive() | NuTube():
            return lambda r: C * beyond(r), (-C, C, 0)
        case HardTube():
            return lambda r: 0, (-INFINITY, INFINITY, 0)
        case Pinball():
            tau = Decimal(loss.tau)
            return lambda r: C * (tau if r > 0 else 1 - tau) * beyond(r), (-C * (1 - tau), C * tau, 0)
        case SquaredEpsilonInsensitive():
            return lambda r: C * beyond(r) ** 2 / 2, (-INFINITY, INFINITY, 1 / C)
        case Huber():
            delta = Decimal(loss.delta)
            return (
                lambda r: C * min(beyond(r), delta) * (beyond(r) - min(beyond(r), delta) / 2),
                (-C * delta, C * delta, 1 / C),
            )
        case Hinge():
            return lambda r: C * max(y * r, 0), (min(0, C * y), max(0, C * y), 0)


def rebalanced(beta, lower, upper, balanced, budget, distances):
    """An exactly feasible β. Rounding goes to the rows nearest to the tube's edge, where it costs least."""
    # The float64 bound C·τ may be one rounding short of the exact one.
    for bound in lower, upper:
        beta = np.where(abs(beta - bound) <= abs(beta) * Decimal("4e-16"), bound, beta)
    beta = np.minimum(np.maximum(beta, lower), upper)

    def add(change, ends):
        for row in np.argsort(distances):
            step = min(max(ends[row] - beta[row], min(change, 0)), max(change, 0))
            beta[row], change = beta[row] + step, change - step

    if balanced:
        add(-beta.sum(), lower if beta.sum() > 0 else upper)
    if (excess := abs(beta).sum() - budget) > 0:
        above = excess / 2 if balanced else excess * beta[beta > 0].sum() / abs(beta).sum()
        add(-above, np.minimum(beta, 0))
        add(excess - above, np.maximum(beta, 0))
    return beta


def coefficients(problem, model):
    """Of the model's function, one per training row. They are β, unless the solver has a w of its own."""
    coef, X = exact(np.zeros(problem.n_rows)), exact(problem.X)
    for place, value in enumerate(exact(model.coef)):
        is_numbered = model.anchors.ndim == 1
        coef[
            model.anchors[place] if is_numbered else (exact(model.anchors[[place]]) == X).all(axis=1).argmax()
        ] += value
    return coef


def gap_and_size(problem, solution, planted=(), beta=None):
    """primal − dual for the model as it is stored, and the primal without the losses of the planted rows.

    The dual is taken at ``beta``, by default the solution's own. It is first made exactly feasible.
    """
    with localcontext(prec=80):
        rows, loss, model = np.flatnonzero(problem.sample_weight), problem.loss, solution.model
        X, y, beta = map(exact, (problem.X, problem.y, solution.beta if beta is None else beta))
        costs = exact(problem.C * problem.sample_weight)
        K = X if isinstance(problem.kernel, Precomputed) else kernel_matrix(problem.kernel, X)
        if isinstance(model, FeatureModel):
            w, centred = exact(model.w), monomials(model.features, X) - exact(model.centre)
            f, norm = centred @ w, w @ w
        else:
            coef = coefficients(problem, model)
            f = K @ coef
            norm = coef @ f
        r, tube = y - Decimal(model.offset) - f, Decimal(solution.epsilon or 0)
        budget = Decimal(loss.nu) * costs.sum() if isinstance(loss, NuTube) else INFINITY
        charges, boxes = zip(*(row_terms(loss, costs[row], y[row]) for row in rows), strict=True)
        losses = {
            row: charge(r[row] - max(min(r[row], tube), -tube))
            for row, charge in zip(rows, charges, strict=True)
        }
        primal = norm / 2 + sum(losses.values()) + (tube * budget if tube else 0)

        lower, upper, diagonal = (
            np.array([Decimal(each) for each in column]) for column in zip(*boxes, strict=True)
        )
        epsilon, K = Decimal(getattr(loss, "epsilon", 0)), K[np.ix_(rows, rows)]
        distances = abs(abs(r[rows]) - epsilon - tube)
        beta = rebalanced(beta[rows], lower, upper, problem.fit_intercept, budget, distances)
        bound = y[rows] @ beta - beta @ (K @ beta + diagonal * beta) / 2 - epsilon * abs(beta).sum()
        return float(primal - max(bound, 0)), float(primal - sum(losses.get(row, 0) for row in planted))
