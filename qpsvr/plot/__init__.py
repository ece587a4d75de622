"""Plots of fits, searches and benchmarks. Each draws on ``ax`` or a new figure, and returns the Axes."""

from .benchmarks import critical_difference, scores
from .fits import kkt, residuals, tube
from .models import influence, relevance
from .style import series_style
from .tables import convergence, path, tuning_surface

__all__ = [
    "convergence",
    "critical_difference",
    "influence",
    "kkt",
    "path",
    "relevance",
    "residuals",
    "scores",
    "series_style",
    "tube",
    "tuning_surface",
]
