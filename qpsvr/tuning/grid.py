"""The values to try, and where they come from when the user gives none."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from qpsvr._numerics.arrays import Matrix, Points, Vector, is_sparse, without_empty_columns
from qpsvr.core.kernels import DISTANCE_POWER, Precomputed
from qpsvr.core.kernels.items import Items
from qpsvr.core.problem import Problem
from qpsvr.core.validation import as_number
from qpsvr.estimators import SVR
from qpsvr.estimators.inputs import kernel_arguments
from qpsvr.tables.scaling import ordinary_moments
from qpsvr.tables.wild import clipped, far_limits, feature_limits, target_limits

from .path import as_list, grid_values, with_epsilon

#: The default grid for standardised data, with γ in units of 1 / columns.
_C = 4.0 ** np.arange(-2, 5)
_EPSILON = np.array([0.0, 0.05, 0.2, 0.8])
_GAMMA = 5.0 ** np.arange(-2, 3)
#: Scores this near each other, relatively, are the same model but for the solver's tolerance.
_TIE = 1e-6


@dataclass(frozen=True)
class Grid:
    """An axis is ``None`` where the loss or the kernel has nothing to vary."""

    C: list[float]
    epsilon: list[float] | None
    gamma: list[float | str] | None

    @classmethod
    def of(cls, C: Any, epsilon: Any, gamma: Any, template: SVR, problem: Problem) -> Grid:
        """The values given, and for the rest a range that follows the scale of the template's problem."""
        [deviation] = ordinary_moments(problem.y[:, None], problem.sample_weight, y_limits(problem))[1]
        spread = float(deviation) or problem.y_scale
        costs = _default_costs(problem, spread) if C is None else grid_values(C, "C", above=0)
        widths = None
        if epsilon is not None:
            widths = grid_values(epsilon, "epsilon", at_least=0)
            with_epsilon(problem.loss, widths[0])  # Refuses a loss that has none.
        elif isinstance(template.loss, str):  # A loss object brings its own.
            widths = (spread * _EPSILON).tolist()
        if "gamma" in kernel_arguments(template.kernel):
            return cls(costs, widths, _default_gammas(problem) if gamma is None else _given_gammas(gamma))
        if gamma is not None:
            raise ValueError(f"kernel={template.kernel!r} takes no gamma to vary. Leave gamma out.")
        return cls(costs, widths, None)

    @property
    def axes(self) -> dict[str, list[Any]]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def edges(self, scores: Any) -> list[str]:
        """Where the best of these scores, one per point, might improve beyond the grid."""
        scores = scores.reshape([len(values) for values in self.axes.values()])
        best, found = np.unravel_index(np.nanargmax(scores), scores.shape), []
        for axis, (name, values) in enumerate(self.axes.items()):
            if any(isinstance(value, str) for value in values) or len(set(values)) == 1:
                continue
            line = scores[(*best[:axis], slice(None), *best[axis + 1 :])]
            value, is_flat = values[best[axis]], np.isclose(line, scores[best], rtol=_TIE, atol=0).sum() > 1
            if value in (min(values), max(values)) and value > 0 and not is_flat:
                found.append(f"{name}={value:g} is the {'largest' if value == max(values) else 'smallest'}")
        return found


def _given_gammas(gamma: Any) -> list[float | str]:
    return [
        value if value in ("scale", "auto") else as_number(value, "gamma", at_least=0)
        for value in as_list(gamma, "gamma")
    ]


def _default_costs(problem: Problem, spread: float) -> list[float]:
    if problem.dual is not None and problem.dual.is_hard:
        return [1.0]  # C plays no part.
    _, factor = problem.loss.in_units_of(spread) or (None, 1.0)
    # Multiplying the kernel is the same as multiplying C, and an intercept absorbs a linear kernel's offset.
    if problem.kernel.is_linear(problem.X.shape[1]) and problem.fit_intercept:
        size = _column_variances(problem).sum()
    else:
        diagonal, weights = problem.tested_kernel().semidefinite.diagonal[:, None], problem.sample_weight
        [size], _ = ordinary_moments(diagonal, weights, far_limits(diagonal, weights))
    costs: list[float] = (_C / factor / (size if size > 0 else 1.0)).tolist()
    return costs


def _default_gammas(problem: Problem) -> list[float | str]:
    if (power := DISTANCE_POWER.get(type(problem.kernel))) is None:
        return ["scale"]  # In the other kernels γ does much the same as C.
    gammas: list[float | str] = (_GAMMA / ((_column_variances(problem) ** (power / 2)).sum() or 1.0)).tolist()
    return gammas


def y_limits(problem: Problem) -> Matrix:
    """Targets outside these are wild."""
    return target_limits(_features(problem), problem.y, problem.sample_weight)


def _column_variances(problem: Problem) -> Vector:
    """Without the wild values."""
    X, weights = _features(problem), problem.sample_weight
    limits = feature_limits(X, problem.y, weights)
    if not is_sparse(X):
        return ordinary_moments(X, weights, limits)[1] ** 2
    scaler = StandardScaler(with_mean=False).fit(clipped(X, limits), sample_weight=weights)
    return np.asarray(np.maximum(scaler.var_, 0))


def _features(problem: Problem) -> Points:
    """X where it holds features, and a constant where it holds a Gram matrix or stands for other things."""
    if isinstance(problem.kernel, Precomputed) or isinstance(problem.X, Items):
        return np.zeros((problem.n_rows, 1))
    return without_empty_columns(problem.X)[0].astype(float, copy=False)
