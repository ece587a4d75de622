"""Data files: reading them, choosing and encoding their columns, and the estimator that remembers how."""

from .columns import Columns
from .datasets import Dataset, Selection, matching_set, training_set
from .estimator import TableEstimator
from .formats import table_of
from .reading import Dialect, read_file
from .scaling import Scaling

__all__ = [
    "Columns",
    "Dataset",
    "Dialect",
    "Scaling",
    "Selection",
    "TableEstimator",
    "matching_set",
    "read_file",
    "table_of",
    "training_set",
]
