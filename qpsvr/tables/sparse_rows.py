"""LIBSVM's sparse format: on each line a number, then index:value pairs. Its model files use it too."""

from __future__ import annotations

import math
import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from qpsvr.core.arrays import Points, Vector

from .table import quoted

MAX_FEATURE_INDEX = 5_000_000
_FIRST_PAIRS = re.compile(r"^[ \t]*[^\s:;|#]+[ \t]+(?:qid|-?\d+):[^\s:]*(?!\S)", re.MULTILINE)
_NOT_A_LABEL = re.compile(r"^[ \t]*[^\s#\d+.-]", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class SparseRows:
    labels: Vector
    #: Column j holds the feature with index j, so column 0 is empty in most files.
    values: Points
    lines: list[int]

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


def parse_sparse_rows(lines: Iterable[str], first_line: int = 1) -> SparseRows:
    """Raises ``ValueError``, naming the line, at anything but finite numbers and distinct indices."""
    labels, values, indices, starts, numbers = array("d"), array("d"), array("i"), array("i", [0]), []
    for number, line in enumerate(lines, first_line):
        if not (words := line.partition("#")[0].split()):
            continue
        try:
            labels.append(finite_number(words[0]))
            pairs = sorted(_pair(word) for word in words[1:] if not word.startswith("qid:"))
            if len(dict(pairs)) < len(pairs):
                raise ValueError("an index occurs twice")
        except ValueError as error:
            raise ValueError(f"Line {number}, in LIBSVM's format: {error}.") from None
        indices.extend(index for index, _ in pairs)
        values.extend(value for _, value in pairs)
        starts.append(len(values))
        numbers.append(number)
    shape = len(labels), max(indices, default=0) + 1
    matrix = sparse.csr_array((np.array(values), np.array(indices), np.array(starts)), shape=shape)
    return SparseRows(np.array(labels), matrix, numbers)


def finite_number(word: str) -> float:
    try:
        value = math.nan if "_" in word else float(word)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{quoted(word)} is not a finite number")
    return value


def _pair(word: str) -> tuple[int, float]:
    index, colon, value = word.partition(":")
    if not (colon and index.isdecimal()):
        raise ValueError(f"{quoted(word)} is not index:value")
    if len(index) > 20 or int(index) > MAX_FEATURE_INDEX:
        raise ValueError(f"the feature index {index[:20]} is past the limit of {MAX_FEATURE_INDEX:,}")
    return int(index), finite_number(value)
