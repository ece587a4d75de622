"""Pictures of what a model depends on: its rows and its features."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from qpsvr.core.validation import as_count
from qpsvr.sensitivity.left_out import LeaveOneOutResult
from qpsvr.tuning import AutoSVR
from qpsvr.wrappers import layers

from .fonts import with_fonts
from .style import BLUE, MOST_VECTOR_POINTS, VERMILION, axes, literal


def influence(result: LeaveOneOutResult, *, labelled: int = 3, ax: Axes | None = None) -> Axes:
    """How far f moves when each row is left out. The ``labelled`` most influential rows show their number."""
    if not isinstance(result, LeaveOneOutResult):
        raise ValueError(
            f"influence draws the result of leave_one_out, not a {type(result).__name__}. "
            "Pass leave_one_out(estimator.build_problem(X, y))."
        )
    heights, count = result.influence, as_count(labelled, "labelled", at_least=0)
    ax, rows = axes(ax), np.arange(len(heights))
    ax.vlines(rows, 0, heights, color=BLUE, linewidth=0.8, rasterized=len(rows) > MOST_VECTOR_POINTS)
    top = [row for row in np.argsort(-heights, kind="stable")[:count] if heights[row] > 0]
    ax.plot(top, heights[top], linestyle="none", marker="o", markersize=3.5, color=VERMILION)
    for row in top:
        ax.annotate(
            str(row), (row, heights[row]), (0, 3), textcoords="offset points", ha="center", fontsize="small"
        )
    ax.xaxis.set_major_locator(MaxNLocator(nbins="auto", integer=True))
    ax.set(xlabel="row left out", ylabel="RMS change in f", ylim=(0, 1.12 * heights.max() or 1))
    return ax


def relevance(model: Any, *, most: int = 15, ax: Axes | None = None) -> Axes:
    """A bar for each of the ``most`` relevant features of a fitted ``AutoSVR``, which may have intervals."""
    model = next((layer for layer in layers(model) if isinstance(layer, AutoSVR)), model)
    if not isinstance(model, AutoSVR):
        raise ValueError(f"relevance draws a fitted AutoSVR, not a {type(model).__name__}.")
    shares = model.relevance_table().head(as_count(most, "most", at_least=1))
    ax = axes(ax)
    ax.barh(range(len(shares)), shares.to_numpy(), color=BLUE)
    ax.set_yticks(range(len(shares)), [literal(name) for name in shares.index])
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.xaxis.set_major_locator(MaxNLocator(nbins="auto", steps=[1, 2, 5, 10]))
    ax.set(xlabel="share of the variation in the predictions", ylim=(len(shares) - 0.4, -0.6))
    return with_fonts(ax)
