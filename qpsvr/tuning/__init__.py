"""Cross-validated choice of C, ε and γ, along warm-started paths."""

from .search import SVRCV

__all__ = ["SVRCV"]
