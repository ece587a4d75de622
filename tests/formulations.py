"""Random formulations that every solver takes, each also stated in raw CVXPY with no code of qpsvr."""

import warnings
from contextlib import suppress

import cvxpy as cp
import numpy as np
from scipy.spatial.distance import cdist

from qpsvr import RBF, Formulation, Function, Laplacian, Linear, Polynomial

KERNELS = [
    (RBF(0.7), lambda A, B: np.exp(-0.7 * cdist(A, B, "sqeuclidean"))),
    (RBF([2.0, 0.1]), lambda A, B: np.exp(-cdist(A, B, "sqeuclidean", w=[2.0, 0.1]))),
    (Laplacian(0.5), lambda A, B: np.exp(-0.5 * cdist(A, B, "cityblock"))),
    (Linear(), lambda A, B: A @ B.T),
    (Polynomial(2, 0.5, 1), lambda A, B: (0.5 * A @ B.T + 1) ** 2),
    (2 * RBF(1) + Linear(), lambda A, B: 2 * np.exp(-cdist(A, B, "sqeuclidean")) + A @ B.T),
]


class RawFunction:
    """f = Φw on some fixed points, where ΦΦᵀ = K by an eigendecomposition."""

    def __init__(self, kernel, points):
        values, vectors = np.linalg.eigh(kernel(points, points))
        kept = values > 1e-14 * values.max()
        self.points, self.Phi = points, vectors[:, kept] * np.sqrt(values[kept])
        self.w = cp.Variable(kept.sum())
        self.squared_norm = cp.sum_squares(self.w)

    def __call__(self, X):
        return self.Phi[cdist(X, self.points).argmin(axis=1)] @ self.w


def raw_optimum(objective, constraints=(), tol=1e-10):
    """``None`` if Clarabel does not vouch for it."""
    program = cp.Problem(cp.Minimize(objective), list(constraints))
    with warnings.catch_warnings(action="ignore"), suppress(cp.SolverError):
        program.solve("CLARABEL", tol_gap_abs=tol, tol_gap_rel=tol, tol_feas=tol)
    return program.value if program.status in (cp.OPTIMAL, cp.INFEASIBLE) else None


def _loss(random, r, unit):
    """One of the ways in which people write a loss, with its constraints."""
    n, eps = r.size, unit * random.choice([0, 0.05, 0.3])
    over, under, free = cp.Variable(n, nonneg=True), cp.Variable(n, nonneg=True), cp.Variable(n)
    weights, tau = random.uniform(0, 2, n) * (random.random(n) > 0.1), random.uniform(0.1, 0.9)
    width, edges = cp.Variable(nonneg=True), [r <= eps + over, -r <= eps + under]
    ways = [
        lambda: (cp.sum(over + under), edges),
        lambda: (weights @ over + tau * cp.sum(under), edges),
        lambda: ((cp.sum_squares(over) + cp.sum_squares(under)) / unit, edges),
        lambda: (cp.sum(over + under) + cp.sum_squares(over) / unit, edges),
        lambda: (cp.sum(over + under), [*edges, under <= 0.4 * unit]),
        lambda: (cp.sum(free), [r <= eps + free, -r <= eps + free, free >= 0]),
        lambda: (cp.sum_squares(free) / unit, [cp.abs(r) <= eps + free]),
        lambda: (cp.sum_squares(free) / unit, [free == r]),
        lambda: (tau * cp.sum(over) + (1 - tau) * cp.sum(under), [r == over - under]),
        lambda: (cp.sum(over) + cp.sum_squares(free) / unit + cp.sum(under), [r <= over + free, -r <= under]),
        lambda: (cp.sum(over + under) + tau * n * width, [r <= width + over, -r <= width + under]),
        lambda: (cp.sum(cp.pos(cp.abs(r) - width)) + tau * n * width, []),
        lambda: (weights @ cp.pos(cp.abs(r) - eps), []),
        lambda: (cp.sum(cp.pos(r - eps) + 2 * cp.neg(r + eps)), []),
        lambda: (cp.sum(cp.square(cp.pos(cp.abs(r) - eps))) / unit, []),
        lambda: ((tau * cp.sum_squares(cp.pos(r)) + cp.sum_squares(cp.neg(r))) / unit, []),
        lambda: (weights @ cp.huber(r, 0.2 * unit) / unit, []),
        lambda: (cp.sum(cp.huber(cp.pos(cp.abs(r) - eps), 0.5 * unit)) / unit, []),
        lambda: (cp.norm1(r) + cp.sum_squares(r) / unit, []),
        lambda: (cp.sum(cp.abs(r) / 2 + (tau - 0.5) * r), []),
        lambda: (cp.sum(cp.maximum(tau * r, (tau - 1) * r)), []),
        lambda: (cp.mean(cp.pos(r)) + cp.norm(r) ** 2 / unit / n, []),
    ]
    return ways[random.integers(len(ways))]()


def _stated(seed, function, unit, offset):
    random = np.random.default_rng(seed)
    n = int(random.integers(5, 60))
    X, grid = random.uniform(-2, 2, (n, 2)), random.uniform(-2, 2, (int(random.integers(2, 15)), 2))
    if random.random() < 0.3:
        X[: n // 4] = X[-(n // 4) :]
    y = unit * (np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * random.normal(size=n)) + offset
    functions = [
        function(random.integers(len(KERNELS)), np.vstack([X, grid])) for _ in range(random.integers(1, 3))
    ]
    objective = sum(10 ** random.uniform(-1, 1) * f.squared_norm for f in functions) / unit
    b, constraints = cp.Variable() + offset * (function is _raw), []
    fit = sum(f(X) for f in functions) + b
    if random.random() < 0.5:
        trend, columns = cp.Variable(3), random.normal(size=(n, 3)) * [1, 100, 0.01]
        fit += columns @ trend
        objective += [0, cp.norm1(trend), cp.sum_squares(trend) / unit][random.integers(3)]
        constraints += [trend[0] >= 0, trend[1] <= unit] * bool(random.integers(2))
    loss, own = _loss(random, y - fit, unit)
    f, mask = functions[0], np.arange(n) % 2 == 0
    extras = [
        f(grid) + b >= offset - 0.5 * unit,
        cp.diff(f(grid[np.argsort(grid[:, 0])])) >= 0,
        cp.mean(f(X[mask])) == cp.mean(f(X[~mask])),
        cp.abs(functions[-1](grid)) <= unit,
    ]
    constraints += [each for each in extras if random.random() < 0.3]
    if random.random() < 0.2:
        objective += 0.1 * cp.sum(f(grid))
    return objective + 10 ** random.uniform(-1.5, 2) * loss, own + constraints


def _raw(kernel, points):
    return RawFunction(KERNELS[kernel][1], points)


def draw(seed, unit=1.0, offset=0.0):
    """A formulation whose y has this unit and offset, and its optimum."""
    model = Formulation(*_stated(seed, lambda kernel, _: Function(KERNELS[kernel][0]), unit, offset))
    return model, raw_optimum(*_stated(seed, _raw, 1.0, 0.0))
