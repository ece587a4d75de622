"""Find a model's support vectors among the rows of X."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Index, Matrix, Points, Vector, dense, is_sparse, without_empty_columns
from qpsvr.core.problem import Problem

from .evidence import not_training_data

#: LIBSVM prints eight significant digits, which are right to half of this.
_PRINTED = 1e-7
#: A transformer's ``transform`` may differ from its ``fit_transform`` by this share of a column's range.
_RECOMPUTED = 1e-5
#: The rounding of a fingerprint, relative to the size of its terms.
_SUMMED = 1e-13


def are_equal(A: Points, B: Points) -> bool:
    return not abs(_difference(A, B)).max()


def first_mismatch(X: Points, rows: Index, vectors: Points, rounding: float = _SUMMED) -> int | None:
    """The first of the vectors that is not its row of X, if there is one."""
    X, vectors = without_empty_columns(X, vectors)
    low, high = _column_limits(X)
    allowed = _RECOMPUTED * (high - low) + rounding * np.maximum(high, -low)
    cells = sparse.coo_array(_difference(X[rows], vectors))
    mismatches = cells.row[np.abs(cells.data) > allowed[cells.col]]
    return int(mismatches.min()) if len(mismatches) else None


def match_rows(problem: Problem, vectors: Points, coef: Vector) -> Index:
    """A different training row for each vector, which equals it to eight digits.

    Equal rows can have unequal targets. Among them the largest |β| goes first, to the row with the largest βy
    whose bounds allow it, which is how an optimal β is arranged.
    """
    dual = problem.require_dual("audit")
    rows, taken = np.empty(len(coef), dtype=np.intp), np.zeros(problem.n_rows, dtype=bool)
    candidates = _candidates(problem.X, vectors)
    for j in np.argsort(-np.abs(coef), kind="stable"):
        left = candidates[j][~taken[candidates[j]]]
        if not len(left):
            raise _missing(j)
        room = (dual.upper if coef[j] > 0 else -dual.lower)[left]
        if (fits := room >= abs(coef[j]) * (1 - 1e-5)).any():
            left = left[fits]
        rows[j] = left[np.argmax(coef[j] * problem.y[left])]
        taken[rows[j]] = True
    if (mismatch := first_mismatch(problem.X, rows, vectors, _PRINTED)) is not None:
        raise _missing(mismatch)
    return rows


def _candidates(X: Points, vectors: Points) -> list[Index]:
    """For each vector, the rows with its fingerprint: a few random projections, which keep X sparse."""
    X, vectors = without_empty_columns(X, vectors)
    low, high = _column_limits(X)
    sizes = np.maximum(high, -low)
    directions = (
        np.random.default_rng(0).normal(size=(len(sizes), 4)) / np.where(sizes > 0, sizes, 1)[:, None]
    )
    of_rows, of_vectors, terms = X @ directions, vectors @ directions, abs(vectors) @ np.abs(directions)
    order = np.argsort(of_rows[:, 0])
    ordered = of_rows[order]
    distinct, first, which = np.unique(of_vectors, axis=0, return_index=True, return_inverse=True)

    def within(slack: Matrix) -> list[Index]:
        starts = np.searchsorted(ordered[:, 0], distinct[:, 0] - slack[:, 0], side="left")
        stops = np.searchsorted(ordered[:, 0], distinct[:, 0] + slack[:, 0], side="right")
        return [
            order[start:stop][(np.abs(ordered[start:stop] - centre) <= width).all(axis=1)]
            for start, stop, centre, width in zip(starts, stops, distinct, slack, strict=True)
        ]

    # A file at full precision tells apart rows that agree in their first eight digits.
    found = within(_SUMMED * terms[first])
    if not all(map(len, found)):
        found = within(_PRINTED * terms[first])
    return [found[k] for k in which.ravel()]


def _difference(A: Points, B: Points) -> Points:
    return sparse.csr_array(A) - sparse.csr_array(B) if is_sparse(A) or is_sparse(B) else A - B


def _column_limits(X: Points) -> tuple[Vector, Vector]:
    return dense(X.min(axis=0)).ravel(), dense(X.max(axis=0)).ravel()


def _missing(vector: int) -> ValueError:
    advice = "Give all the training rows, scaled as they were for the fit."
    return not_training_data("X", f"it has no row for support vector {vector}", advice)
