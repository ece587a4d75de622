"""Many models that differ little from each other, held as their differences."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Index, Matrix, Vector
from qpsvr._numerics.threads import for_each, pieces, using_threads
from qpsvr.core.models import KernelModel, Model

_BAND = 256


@dataclass(frozen=True, eq=False)
class ModelFamily:
    """Model i is ``shared``, with row i of ``changes`` added to its coefficients, and with ``offsets[i]``."""

    shared: KernelModel
    #: A CSR array with one row per model and one column per anchor.
    changes: Any
    offsets: Vector
    #: The models that are not a sum over those anchors, by their number.
    others: Mapping[int, Model]

    def __len__(self) -> int:
        return len(self.offsets)

    @cached_property
    def _changed(self) -> Index:
        return np.flatnonzero(np.diff(self.changes.indptr))

    def predict(self, X: Any) -> Matrix:
        """One row per point and one column per model. It raises what ``Model.predict`` does."""
        # This repeats the kernel entries of ``terms``, but checks X and sums as a single model does.
        values = np.add.outer(self.shared.predict(X), self.offsets - self.shared.offset)

        def add_changes(band: slice) -> None:
            models = self._changed[band]
            values[:, models] += terms @ self.changes[models].toarray().T

        with using_threads():
            if len(self._changed):
                terms = self.shared.terms(self.shared.read(X))
                for_each(add_changes, pieces(len(self._changed), _BAND))
            for number, model in self.others.items():
                values[:, number] = model.predict(X)
        return values
