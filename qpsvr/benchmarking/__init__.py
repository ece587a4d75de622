"""Compare estimators on several data sets: the same splits, the standard tests, and a table for a paper."""

from .plan import benchmark
from .result import BenchmarkResult

__all__ = ["BenchmarkResult", "benchmark"]
