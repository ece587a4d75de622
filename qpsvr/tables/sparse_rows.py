"""LIBSVM's sparse format: on each line a number, then index:value pairs. Its model files use it too."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from qpsvr._numerics.arrays import Points, Vector

MAX_FEATURE_INDEX = 5_000_000
_FIRST_PAIRS = re.compile(r"^[ \t]*[^\s:;|#]+[ \t]+(?:qid|-?\d+):[^\s:]*(?!\S)", re.MULTILINE)
_NOT_A_LABEL = re.compile(r"^[ \t]*[^\s#\d+.-]", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class SparseRows:
    labels: Vector
    #: Column j holds the feature with index j, so column 0 is empty in most files.
    values: Points

    @property
    def indices(self) -> range:
        """From 1, or from 0 if that is used, to the largest."""
        return range(0 if (self.values.indices == 0).any() else 1, max(2, self.values.shape[1]))

    def features(self, indices: range) -> Points:
        """A column for each of these indices."""
        values = self.values.copy()
        values.resize((values.shape[0], indices.stop))
        return values[:, indices.start :]


def looks_sparse(text: str) -> bool:
    """Whether a line opens with a label and a pair, and no line of words comes before it."""
    pairs = _FIRST_PAIRS.search(text, 0, 100_000)
    return pairs is not None and not _NOT_A_LABEL.search(text, 0, pairs.end())


def parse_sparse_rows(lines: Sequence[str], first_line: int = 1) -> SparseRows:
    """Raises ``ValueError``, naming the line, at anything but finite numbers and rising indices."""
    try:
        if any("_" in line.partition("#")[0] for line in lines):  # Python would read 1_0 as 10.
            raise ValueError("a number holds an underscore")
        values, labels = load_svmlight_file(io.BytesIO("\n".join(lines).encode()), zero_based=True)
        if values.shape[1] > MAX_FEATURE_INDEX + 1:
            raise OverflowError
        if not (np.isfinite(values.data).all() and np.isfinite(labels).all()):
            raise ValueError("a number is not finite")
    except (ValueError, OverflowError) as error:
        if len(lines) > 1:  # scikit-learn names no line, so halve the lines until one is left.
            half = len(lines) // 2
            parse_sparse_rows(lines[:half], first_line)
            parse_sparse_rows(lines[half:], first_line + half)
        too_large = f"a feature index is past the limit of {MAX_FEATURE_INDEX:,}"
        cause = too_large if isinstance(error, OverflowError) else str(error)[:100].rstrip(".")
        raise ValueError(f"Line {first_line}, in LIBSVM's format: {cause}.") from None
    return SparseRows(labels, sparse.csr_array(values))
