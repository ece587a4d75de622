"""Newton's equations where G = 0 and M is dense. Eliminating Δβ leaves one equation for each column."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from qpsvr._numerics.arrays import Index, Matrix, Vector
from qpsvr.core.form.standard import Point, StandardForm
from qpsvr.core.kernels.features import Monomials
from qpsvr.core.models import FeatureModel
from qpsvr.core.reductions.features import Squared

from ..equalities import orthonormal
from .equations import REGULARISATION, Change, Equations, Solve
from .feature_matrix import FeatureMatrix

#: A few hundred roundings, as a share of K's diagonal.
_ROUNDING_OF_K = 1e-13


class ByColumns(Equations):
    """``features`` are a plain form's explicit ones, or else a factor of each K/λ. ``memory`` is in bytes."""

    def __init__(self, form: StandardForm, features: Monomials | Sequence[Matrix], memory: float) -> None:
        # A variable with a square of its own is a weight, which saves its row and its share of the QR.
        self._squared = None if form.is_plain else Squared(form)
        super().__init__(form := self._squared.rest if self._squared else form)
        self._explicit = features if isinstance(features, Monomials) else None
        self._has_factors = self._explicit is None and bool(form.parts)
        if isinstance(features, Monomials):
            X, is_centred = form.parts[0].points, form.parts[0].has_intercept
        else:
            columns = [self._squared.features.toarray()] if self._squared else []
            columns += [part.in_rows(F) for part, F in zip(form.parts, features, strict=True)]
            X, is_centred = np.column_stack([*columns, np.zeros(form.n_rows)]), False
        X, B = (X, form.B) if self.rows is None else (X[self.rows], form.B[self.rows])
        self._Phi = Phi = FeatureMatrix(self._explicit or Monomials(X.shape[1]), X, is_centred, memory)
        self._Q, self._T = orthonormal(B)
        self.n_weights, self.mean_square = Phi.size, Phi.mean_square
        self.c = np.append(np.zeros(Phi.size), form.c @ self._T)
        self.squares = np.ones(len(self.c))

    def functions(self, beta: Vector, x: Vector) -> Vector:
        return self._Phi.times(x[: self.n_weights])

    def variables(self, x: Vector) -> Vector:
        return np.asarray(self._Q.dot(x[self.n_weights :]))

    def pulls(self, beta: Vector) -> Vector:
        return np.concatenate([self._Phi.transposed_times(beta), beta @ self._Q])

    def factor(self, D: Vector, natural: float) -> Solve:
        # A factor of K is no better than K's rounding, so a D below that would buy nothing with its QR.
        floor = _ROUNDING_OF_K * self.mean_square * self._has_factors
        is_refined = not self.form.is_plain or self._has_factors
        W = 1 / (D + REGULARISATION * natural * (is_refined | (D == 0)) + floor)
        lambdas = np.where(np.arange(len(self.c)) < self.n_weights, 1.0, 0.0)
        L = self._Phi.weighted_factor(W, self._Q, lambdas, is_refined=self._has_factors)

        def solve(h: Vector, e: Vector) -> Change:
            x = L.solve_transposed(L.solve(self.pulls(W * h) + e))
            fitted = self.fitted(h, x)
            return Change(x, W * (h - fitted), fitted)

        return self.refined([solve], D, natural) if is_refined else solve

    def u(self, x: Vector) -> Vector:
        return self._T @ x[self.n_weights :]

    def point(self, beta: Vector, x: Vector) -> Point:
        point, w = Point(self.of_all_rows(beta), self.u(x)), self._Phi.original(x[: self.n_weights])
        if self._squared:
            return self._squared.original(point, w[: len(self._squared.columns)])
        if self._explicit is None:
            return point
        return point._replace(own=[FeatureModel(self._explicit, self._Phi.centre, w, 0.0)])

    def restored(self, beta: Vector, x: Vector, free: Index, spent: bool) -> Vector:
        """For a plain form: the least change that restores (9), (10) and the ν budget."""
        Phi, rows = self._Phi, np.sort(free[: 4 * self.n_weights + 16])
        if self._squared or not len(rows):
            return beta
        balanced = len(x) > Phi.size
        sums, shortfalls = [np.ones(len(rows)) * balanced], [-beta.sum() * balanced]
        if spent:
            sums.append(np.sign(beta[rows]))
            shortfalls.append(self.form.dual.budget - np.abs(beta).sum())
        A = np.array(sums)
        inverse = np.linalg.pinv(A)
        beta[rows] += inverse @ shortfalls
        moves = Phi.rows(rows).T
        moves = moves - moves @ inverse @ A
        change = scipy.linalg.lstsq(
            moves, x[: Phi.size] - Phi.transposed_times(beta), cond=1e-13, lapack_driver="gelsy"
        )[0]
        beta[rows] += change - inverse @ (A @ change)
        return beta
