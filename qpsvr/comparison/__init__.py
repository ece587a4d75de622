"""Solve one problem in several ways, and see whether the answers agree."""

from .table import Comparison, compare, default_solvers
from .verdicts import Verdict, verdict

__all__ = ["Comparison", "Verdict", "compare", "default_solvers", "verdict"]
