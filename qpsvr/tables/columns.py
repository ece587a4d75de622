"""Which columns a model reads, and how they become the columns of X."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qpsvr.core.arrays import Matrix, as_vector

from .table import find_names, listed, quoted

#: The most entries of a dense X: 2 GB.
MAX_ENTRIES = 250_000_000


@dataclass(frozen=True)
class Columns:
    """Either ``features``, of a table, or ``indices``, of a file in LIBSVM's format."""

    features: tuple[str, ...] = ()
    #: The values of each text feature. It becomes a column of 0 and 1 for each, in this order.
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    indices: range | None = None
    target: str | None = None
    weights: str | None = None
    #: Every column of the training file, by which a file without a header is matched.
    layout: tuple[str, ...] = ()
    #: Whether the names came from a header, and are not just numbers.
    named: bool = False

    @property
    def width(self) -> int:
        """The number of columns of X."""
        if self.indices is not None:
            return len(self.indices)
        return sum(len(self.levels.get(name, [name])) for name in self.features)

    @property
    def is_indicator(self) -> Any:
        """For each column of X, whether it stands for a level."""
        if self.indices is not None:
            return np.zeros(self.width, dtype=bool)
        counts = [len(self.levels.get(name, [name])) for name in self.features]
        return np.repeat([name in self.levels for name in self.features], counts)

    def positions_in(self, names: Sequence[str]) -> list[int]:
        """Where each feature is among these names. Raises ``ValueError`` if one is missing."""
        found = find_names(self.features, names)
        positions = [position for position in found if position is not None]
        if missing := [name for name, at in zip(self.features, found, strict=True) if at is None]:
            raise ValueError(f"The model needs {listed(missing)}, but the columns are {listed(names)}.")
        if len(set(positions)) < len(positions):
            twice = next(names[at] for at in positions if positions.count(at) > 1)
            raise ValueError(f"The column {quoted(twice)} could be more than one of the model's columns.")
        return positions

    def encode(self, values: Sequence[Any], lines: Sequence[int] | None = None) -> Matrix:
        """X, from the values of each feature. ``lines`` lets an error name a line and not a row."""
        rows = len(values[0])
        if rows * self.width > MAX_ENTRIES:
            raise ValueError(
                f"{rows:,} rows of {self.width:,} encoded columns are past the limit of {MAX_ENTRIES:,} "
                "entries. Leave out a text column with --ignore."
            )
        X, start = np.zeros((rows, self.width)), 0
        for name, column in zip(self.features, values, strict=True):
            if name not in self.levels:
                X[:, start] = as_vector(column, f"Column {quoted(name)}")
                start += 1
                continue
            codes = {level: code for code, level in enumerate(self.levels[name])}
            respelled = {_respelled(level): code for level, code in codes.items()}
            for row, cell in enumerate(str(each).strip() for each in column):
                if (code := codes[cell] if cell in codes else respelled.get(_respelled(cell))) is None:
                    place = f"Row {row}" if lines is None else f"Line {lines[row]}"
                    raise ValueError(
                        f"{place}, column {quoted(name)}: the model never saw {quoted(cell)}. "
                        f"It knows {listed(codes)}."
                    )
                X[row, start + code] = 1
            start += len(codes)
        return X

    def encode_frame(self, frame: Any) -> Matrix:
        """X, from a DataFrame: by name, or in order where the model's columns have no names."""
        names = [str(name) for name in frame.columns]
        if self.named:
            positions = self.positions_in(names)
        else:
            order = self.names_by_position(len(names))
            positions = [order.index(name) for name in self.features]
        return self.encode([frame.iloc[:, position].to_numpy() for position in positions])

    def names_by_position(self, count: int) -> list[str]:
        """The names of that many columns, laid out as in training with or without the target."""
        unlabelled = [name for name in self.layout if name != self.target]
        for names in self.layout, self.features, unlabelled:
            if len(names) == count:
                return list(names)
        raise ValueError(
            f"Without names to go by, the data need the {len(self.layout)} columns of the training file "
            f"or the model's {len(self.features)} features, but they have {count} columns."
        )


def _respelled(level: str) -> str:
    """Spreadsheets write TRUE and 3 where pandas writes True and 3.0."""
    return level.upper() if level.upper() in ("TRUE", "FALSE") else re.sub(r"^(-?\d+)\.0$", r"\1", level)
