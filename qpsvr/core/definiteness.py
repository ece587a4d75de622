"""Refuse an indefinite kernel, for which the primal has no minimum and a duality gap proves nothing."""

from __future__ import annotations

import numpy as np

from .arrays import EPS, Index, Points
from .cholesky import cholesky_in_place
from .kernels import Kernel
from .tiles import kernel_matrix

#: Up to this many rows the whole matrix is tested, and beyond it a few seeded samples.
FULL_TEST_ROWS = 4000
_SAMPLES, _SAMPLE_ROWS = 4, 2000
_SINGLE_EPS = float(np.finfo(np.float32).eps)


def check_semidefinite(kernel: Kernel, X: Points, rows: Index) -> tuple[str, ...]:
    """Raise ``ValueError`` unless K is semidefinite on these rows up to rounding. Returns what is assumed."""
    if kernel.known_semidefinite:
        return ()
    if len(rows) <= FULL_TEST_ROWS:
        return _check_rows(kernel, X, rows)
    random = np.random.default_rng(0)
    notes = {f"K is taken as semidefinite from {_SAMPLES} samples of {_SAMPLE_ROWS:,} rows"}
    for _ in range(_SAMPLES):
        notes.update(_check_rows(kernel, X, np.sort(random.choice(rows, _SAMPLE_ROWS, replace=False))))
    return tuple(sorted(notes))


def _check_rows(kernel: Kernel, X: Points, rows: Index) -> tuple[str, ...]:
    K = kernel_matrix(kernel, X[rows], kernel.anchors(X, rows))
    if not np.isfinite(K).all():
        i, j = rows[np.argwhere(~np.isfinite(K))[0]]
        raise ValueError(f"The kernel is not finite for rows {i} and {j}.")
    largest = float(np.abs(K).max())
    if largest == 0:
        return ()
    K /= largest
    # Entries that each err by δ, independently, move an eigenvalue by about 2δ√n. The factor leaves room
    # for entries that took many operations, and the norm for the factorisation's own rounding.
    roundings = 2 * np.sqrt(len(K))
    double = EPS * (256 * roundings + 4 * np.abs(K).sum(axis=1).max())
    single = _SINGLE_EPS * 4 * roundings
    asymmetry = np.abs(K - K.T)
    for slack in double, single:
        shifted = (K + K.T) / 2
        shifted[np.diag_indices_from(K)] += slack
        if asymmetry.max() <= slack and cholesky_in_place(shifted):
            return () if slack == double else ("K is semidefinite only up to single-precision rounding",)
        values = K * largest
        with np.errstate(over="ignore"):
            if not np.allclose(values.astype(np.float32), values, rtol=4 * EPS, atol=0):
                break
    if asymmetry.max() > slack:
        i, j = rows[list(np.unravel_index(asymmetry.argmax(), K.shape))]
        raise ValueError(
            f"The kernel is not symmetric, and so not positive semidefinite: K[{i}, {j}] ≠ K[{j}, {i}]."
        )
    raise ValueError(
        "The kernel is indefinite: its matrix on these points is not positive semidefinite, even allowing "
        "for rounding. The primal then has no minimum, and no answer can be certified. Use a kernel such "
        "as RBF, or clip the negative eigenvalues of a precomputed matrix."
    )
