"""SVR that fits measured gradients as well as values.

    min ½‖f‖² + C Σᵢ|yᵢ − f(xᵢ) − b|_ε + C′ Σᵢⱼ|gᵢⱼ − ∂f(xᵢ)/∂xⱼ|_ε′

Lázaro, Santamaría, Pérez-Cruz and Artés-Rodríguez (2005), "Support vector regression for the simultaneous
learning of a multivariate function and its derivatives".
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from sklearn.utils.validation import check_array

from qpsvr import Formulation, Function
from qpsvr._numerics.arrays import Matrix, Points, Vector
from qpsvr.core.program import Expression
from qpsvr.core.validation import as_number, as_weights

from .base import Formulated, TubeVariant


@dataclass(eq=False, repr=False, kw_only=True)
class GradientSVR(TubeVariant):
    """SVR that fits measured gradients as well as values. The kernel must be smooth.

    ``fit`` needs ``gradients``, with the shape of X and NaN where a slope is not known. ``gradient_C`` and
    ``gradient_epsilon`` are C′ and ε′, the cost and the half-width of the tube for the slopes.
    """

    gradient_C: float = 1.0
    gradient_epsilon: float = 0.1

    def formulate(
        self, X: Points, y: Vector, gradients: Any, sample_weight: Any = None, epsilon: Any = None
    ) -> Formulated:
        slopes = check_array(
            gradients, dtype=np.float64, ensure_all_finite="allow-nan", input_name="gradients"
        )
        if slopes.shape != X.shape:
            raise ValueError(f"gradients must have the shape of X, {X.shape}, not {slopes.shape}.")
        f, b = Function(self.kernel_for(X, sample_weight)), cp.Variable(name="b")
        r = y - self.prediction(X, f, b)
        objective = f.squared_norm / 2 + self.costs(X, sample_weight) @ self.outside_tube(r, epsilon)

        costs = as_number(self.gradient_C, "gradient_C", above=0) * as_weights(sample_weight, len(y))
        width = as_number(self.gradient_epsilon, "gradient_epsilon", at_least=0)
        for feature, column in enumerate(slopes.T):
            if len(known := np.flatnonzero(~np.isnan(column))):
                r = column[known] - f.derivative(X[known], feature)
                objective += costs[known] @ self.outside_tube(r, width)
        return Formulation(objective), {"f": f, "b": b}

    def prediction(self, X: Points, f: Any, b: Any) -> Expression:
        return f(X) + b

    def predict_gradients(self, X: Any) -> Matrix:
        """∂f/∂xⱼ, with the shape of X."""
        self.predict(X)  # Checks the columns.
        return np.column_stack(
            [self.unknowns_["f"].derivative(X, feature) for feature in range(self.n_features_in_)]
        )
