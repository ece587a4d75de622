"""The verification suite, for any solver. It needs no test framework."""

from .report import Outcome, Report, Result
from .suite import ALL_LOSSES, verify

__all__ = ["ALL_LOSSES", "Outcome", "Report", "Result", "verify"]
