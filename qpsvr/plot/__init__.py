"""Plots of fits, traces, paths and searches. Each draws on ``ax`` or a new figure, and returns the Axes."""

from .fits import kkt, residuals, tube
from .models import influence, relevance
from .style import series_style
from .tables import convergence, path, tuning_surface

__all__ = [
    "convergence",
    "influence",
    "kkt",
    "path",
    "relevance",
    "residuals",
    "series_style",
    "tube",
    "tuning_surface",
]
