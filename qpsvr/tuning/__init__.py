"""Cross-validated choice of the parameters: on a grid, or by the exact gradient."""

from .auto import AutoSVR
from .search import SVRCV

__all__ = ["SVRCV", "AutoSVR"]
