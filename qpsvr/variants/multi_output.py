"""SVR for several outputs, each of which is a shared function g plus its own h_t.

    min ‖g‖² / 2μ + Σ_t [½‖h_t‖² + C Σᵢ |yᵢₜ − g(xᵢ) − h_t(xᵢ) − b_t|_ε]

Evgeniou and Pontil (2004), "Regularized multi-task learning".
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from sklearn.metrics import r2_score

from qpsvr import Formulation, Function
from qpsvr._numerics.arrays import Matrix, Points
from qpsvr.core.program import Expression
from qpsvr.core.validation import as_number, as_weights

from .base import Formulated, TubeVariant


@dataclass(eq=False, repr=False, kw_only=True)
class MultiOutputSVR(TubeVariant):
    """y has a column for each output, with NaN where one was not measured. ``sharing`` is μ."""

    sharing: float = 1.0
    _y_may_have_gaps = True

    def formulate(self, X: Points, y: Matrix, sample_weight: Any = None) -> Formulated:
        kernel, costs, outputs = (
            self.kernel_for(X, sample_weight),
            self.costs(X, sample_weight),
            y.reshape(len(y), -1).T,
        )
        g, hs = Function(kernel, "g"), [Function(kernel, f"h{t}") for t in range(len(outputs))]
        b = cp.Variable(y.shape[1:], name="b")
        fits = cp.reshape(self.prediction(X, g, hs, b), outputs.T.shape, order="F")
        objective = g.squared_norm / (2 * as_number(self.sharing, "sharing", above=0))
        for t, (h, targets) in enumerate(zip(hs, outputs, strict=True)):
            known = np.flatnonzero(~np.isnan(targets))
            if not costs[known].any() or np.isinf(targets).any():
                raise ValueError(
                    f"Output {t} of y has {'infinity' if np.isinf(targets).any() else 'only NaN'}."
                )
            objective += h.squared_norm / 2 + costs[known] @ self.outside_tube(
                targets[known] - fits[known, t]
            )
        return Formulation(objective), {"g": g, "hs": hs, "b": b}

    def prediction(self, X: Points, g: Any, hs: Any, b: Any) -> Expression:
        shared = g(X)
        if not getattr(b, "shape", ()):
            return shared + hs[0](X) + b
        return cp.vstack([shared + h(X) + b[t] for t, h in enumerate(hs)]).T

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean R² of the outputs, each on the rows where it was measured."""
        fits = self.predict(X)
        weights, y = as_weights(sample_weight, len(fits)), self._read_y(y, len(fits))
        pairs = zip(y.reshape(len(y), -1).T, fits.reshape(len(y), -1).T, strict=True)
        scores = [
            r2_score(t[known], fit[known], sample_weight=weights[known])
            for t, fit in pairs
            if (known := ~np.isnan(t)).sum() > 1
        ]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
