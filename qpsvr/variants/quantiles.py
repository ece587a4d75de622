"""Several quantiles at once, which do not cross at the training rows or at other given points.

    min Σ_k [½‖f_k‖² + C Σᵢ ρ_τₖ(yᵢ − f_k(xᵢ) − b_k)]   with   f_k + b_k ≤ f_{k+1} + b_{k+1} at those points

ρ_τ(r) = τr₊ + (1 − τ)(−r)₊. Takeuchi, Le, Sears and Smola (2006), "Nonparametric quantile estimation".
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import cvxpy as cp
import numpy as np
from sklearn.metrics import d2_pinball_score

from qpsvr import Formulation, Function
from qpsvr._numerics.arrays import Matrix, Points, Vector
from qpsvr.core.program import Expression
from qpsvr.core.validation import as_vector

from .base import Formulated, Variant


@dataclass(eq=False, repr=False, kw_only=True)
class JointQuantileSVR(Variant):
    """``quantiles`` must rise. ``points`` are more rows like X. Elsewhere the quantiles may still cross."""

    quantiles: Any = (0.1, 0.5, 0.9)
    points: Any = None

    def formulate(self, X: Points, y: Vector) -> Formulated:
        taus, kernel, costs = self._levels(), self.kernel_for(X), self.costs(X)
        fs, b = [Function(kernel, f"f{k}") for k in range(len(taus))], cp.Variable(len(taus), name="b")
        objective = 0
        for tau, f, fit in zip(taus, fs, self._fits(X, fs, b), strict=True):
            objective += f.squared_norm / 2 + costs @ (tau * cp.pos(y - fit) + (1 - tau) * cp.neg(y - fit))
        places = [X] if self.points is None else [X, self.points]
        in_order = [below <= above for Z in places for below, above in pairwise(self._fits(Z, fs, b))]
        return Formulation(objective, in_order), {"fs": fs, "b": b}

    def prediction(self, X: Points, fs: Any, b: Any) -> Expression:
        return cp.vstack(self._fits(X, fs, b)).T

    def predict_quantiles(self, X: Any) -> Matrix:
        """One column for each of the ``quantiles``."""
        return np.asarray(self._evaluate(X))

    def predict(self, X: Any) -> Vector:
        """The quantile that is nearest to the median."""
        return self.predict_quantiles(X)[:, np.abs(self._levels() - 0.5).argmin()]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of a constant's pinball loss that is saved, as the mean over the quantiles."""
        pairs = zip(self._levels(), self.predict_quantiles(X).T, strict=True)
        return float(
            np.mean([d2_pinball_score(y, fit, alpha=tau, sample_weight=sample_weight) for tau, fit in pairs])
        )

    def _fits(self, X: Points, fs: Any, b: Any) -> list[Expression]:
        return [f(X) + b[k] for k, f in enumerate(fs)]

    def _levels(self) -> Vector:
        taus = as_vector(self.quantiles, "quantiles")
        if not (len(taus) and (np.diff([0, *taus, 1]) > 0).all()):
            raise ValueError(f"quantiles must rise from above 0 to below 1, not {self.quantiles!r}.")
        return taus

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # Its score is no R².
        return tags
