"""Pictures of one fit. Each takes ``problem, solution``, or ``estimator, X, y`` with its training data."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from qpsvr._numerics.arrays import Vector, dense
from qpsvr.auditing import reconstruct
from qpsvr.core.certificate.report import Region
from qpsvr.core.problem import Problem
from qpsvr.core.solution import Solution

from .style import BLUE, MOST_VECTOR_POINTS, SKY, VERMILION, axes, legend

_POINTS: dict[Region, dict[str, Any]] = {
    Region.INSIDE: {"label": "inside", "marker": ".", "color": "0.45", "linewidths": 0, "zorder": 3},
    Region.ON: {"label": "on the edge", "facecolors": "white", "edgecolors": BLUE, "zorder": 5},
    Region.OUTSIDE: {"label": "outside", "marker": "x", "color": VERMILION, "zorder": 4},
}
_BAND: dict[str, Any] = {"facecolor": SKY, "alpha": 0.25, "linewidth": 0, "label": "ε-tube"}
_RESIDUAL = "residual r = y − f(x)"


def tube(*fit: Any, ax: Axes | None = None, slacks: bool = True) -> Axes:
    """f and its tube over one feature, with the three kinds of point (17) and, if ``slacks``, each ξ.

    Raises ``ValueError`` if X has more than one column. ``residuals`` draws those.
    """
    problem, solution = _read(fit)
    if problem.X.shape[1] != 1:
        raise ValueError(
            f"tube draws f over one feature, but X has {problem.X.shape[1]} columns. Use plot.residuals."
        )
    ax = axes(ax)
    x, epsilon = dense(problem.X)[:, 0], _half_widths(problem, solution)
    grid, order = np.union1d(np.linspace(x.min(), x.max(), 400), x[: 10**3]), np.argsort(x)
    f, width = solution.predict(grid[:, None]), np.interp(grid, x[order], epsilon[order])
    ax.plot(grid, f, color="black", linewidth=1.2, label="f(x)")
    if width.any():
        ax.fill_between(grid, f - width, f + width, **_BAND)
    slack = solution.xi_upper - solution.xi_lower
    if slacks and (out := solution.certificate.regions == Region.OUTSIDE).any():
        ends = problem.y[out], (problem.y - slack)[out]
        ax.vlines(x[out], *ends, color=VERMILION, linewidth=0.6, label="slack ξ")
    _points(ax, problem, solution, x, problem.y)
    ax.set(xlabel="x", ylabel="y")
    legend(ax, 3)
    return ax


def residuals(*fit: Any, ax: Axes | None = None) -> Axes:
    """Each residual against its prediction, with the tube, for any number of features."""
    problem, solution = _read(fit)
    ax = axes(ax)
    f, epsilon = problem.y - solution.residuals, _half_widths(problem, solution)
    ax.axhline(0, color="black", linewidth=0.6)
    if np.ptp(epsilon) > 0:
        ax.vlines(f, -epsilon, epsilon, color=SKY, alpha=0.4, label=_BAND["label"])
    elif epsilon.any():
        ax.axhspan(-epsilon[0], epsilon[0], **_BAND)
    _points(ax, problem, solution, f, solution.residuals)
    ax.set(xlabel="prediction f(x)", ylabel=_RESIDUAL)
    legend(ax, 2)
    return ax


def kkt(*fit: Any, ax: Axes | None = None) -> Axes:
    """β against the residual. The answer is optimal when every point is on the line, which is (15–17).

    β is divided by its row's Cᵢ. Where rows still differ in their line, as with one ε per row, none is drawn.
    """
    problem, solution = _read(fit)
    ax = axes(ax)
    dual, r = problem.dual, solution.residuals
    hard = dual is not None and dual.is_hard
    unit = np.ones(problem.n_rows) if hard else np.where(problem.cost > 0, problem.cost, 1.0)
    height = solution.beta / unit
    if dual is not None:
        columns = _half_widths(problem, solution), dual.lower / unit, dual.upper / unit, dual.diagonal * unit
        # Dividing by Cᵢ leaves rounding, which single precision drops.
        kinds = np.unique(np.column_stack(columns)[problem.cost > 0].astype(np.float32), axis=0)
        if len(kinds) <= 2:  # The hinge has a line for each class.
            for index, kind in enumerate(kinds):
                line = _optimal_line(kind.tolist(), 1.1 * np.abs(r).max(), 1.1 * np.abs(height).max())
                ax.plot(*line, color="black", linewidth=0.8, label=None if index else "KKT")
    _points(ax, problem, solution, r, height)
    ax.set(xlabel=_RESIDUAL, ylabel="β" if hard else "β / C")
    legend(ax, 2)
    return ax


def _optimal_line(kind: list[float], widest: float, tallest: float) -> tuple[Vector, Vector]:
    """The corners of r = ε·sign(β) + dβ, which turns level at each bound."""
    epsilon, lower, upper, diagonal = kind

    def half(bound: float) -> Vector:
        if np.isinf(bound):
            return np.array([[epsilon, 0], [epsilon + diagonal * tallest, tallest]])
        corner = epsilon + diagonal * bound
        if corner > widest and diagonal > 0:  # No point is near the bound, so it is left out of the picture.
            return half(np.inf)
        return np.array([[epsilon, 0], [corner, bound], [max(widest, 1.1 * corner), bound]])

    corners = np.vstack([-half(-lower)[::-1], half(upper)])
    return corners[:, 0], corners[:, 1]


def _points(ax: Axes, problem: Problem, solution: Solution, x: Vector, y: Vector) -> None:
    """The rows that have weight, marked by where they lie against the tube."""
    crowded = problem.n_rows > MOST_VECTOR_POINTS
    size = float(np.clip(200 / np.sqrt(problem.n_rows), 4, 18))
    for region, style in _POINTS.items():
        if (rows := (solution.certificate.regions == region) & (problem.cost > 0)).any():
            ax.scatter(x[rows], y[rows], s=size, rasterized=crowded, **{"linewidths": 0.8, **style})


def _half_widths(problem: Problem, solution: Solution) -> Vector:
    if problem.dual is None:
        return np.zeros(problem.n_rows)
    return problem.dual.epsilon + (solution.epsilon or 0.0)


def _read(fit: tuple[Any, ...]) -> tuple[Problem, Solution]:
    match fit:
        case (Problem() as problem, Solution() as solution):
            if not solution.has_model:
                raise ValueError(f"There is no fit to draw. {solution.message}")
            if len(solution.beta) != problem.n_rows:
                raise ValueError(
                    f"The solution has {len(solution.beta)} rows, but the problem has {problem.n_rows}."
                )
            return problem, solution
        case (estimator, *data) if hasattr(estimator, "fit") and len(data) in (2, 3):
            return reconstruct(estimator, *data)
    raise ValueError(
        "Pass problem, solution, or else a fitted estimator, X, y and its sample_weight if it had one."
    )
