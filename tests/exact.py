"""An answer's duality gap in 80-digit decimals, from the definitions and with none of the product's code."""

from decimal import Decimal, localcontext
from itertools import combinations_with_replacement
from math import factorial, prod

import numpy as np
from scipy import sparse

from qpsvr import RBF, Laplacian, Linear
from qpsvr.core.models import FeatureModel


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


def row_loss(r, epsilon, lower, upper, diagonal):
    beyond, bound = max(abs(r) - epsilon, 0), upper if r > 0 else -lower
    alpha = min(bound, beyond / diagonal) if diagonal else bound
    return 0 if alpha == Decimal("inf") else alpha * (beyond - diagonal * alpha / 2)


def relative_gap(problem, solution):
    """(primal − dual) / primal, for the model as it is stored and a β made exactly feasible."""
    with localcontext(prec=80):
        X, y, beta, model, dual = (
            *map(exact, (problem.X, problem.y, solution.beta)),
            solution.model,
            problem.dual,
        )
        lower, upper, epsilon, diagonal = map(exact, (dual.lower, dual.upper, dual.epsilon, dual.diagonal))
        K = kernel_matrix(problem.kernel, X)
        if isinstance(model, FeatureModel):
            w, centred = exact(model.w), monomials(model.features, X) - exact(model.centre)
            f, norm = centred @ w, w @ w
        else:
            f = K @ beta
            norm = beta @ f
        tube = Decimal(solution.epsilon or 0)
        losses = map(row_loss, y - Decimal(model.offset) - f, epsilon + tube, lower, upper, diagonal)
        primal = norm / 2 + sum(losses) + (tube * Decimal(dual.budget) if tube else 0)

        beta = np.minimum(np.maximum(beta, lower), upper)
        above, below = beta[beta > 0].sum(), -beta[beta < 0].sum()
        if problem.fit_intercept and above != below:
            beta[beta > 0 if above > below else beta < 0] *= min(above, below) / max(above, below)
        if abs(beta).sum() > dual.budget:
            beta *= Decimal(dual.budget) / abs(beta).sum()
        bound = y @ beta - beta @ K @ beta / 2 - epsilon @ abs(beta) - diagonal @ (beta * beta) / 2
        return float((primal - max(bound, 0)) / primal) if primal else 0.0
