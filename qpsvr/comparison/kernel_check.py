"""Test each way in which a kernel is computed against its plain formula."""

from __future__ import annotations

import numpy as np

from qpsvr.core.kernels.features import MOST_FEATURE_ENTRIES
from qpsvr.core.problem import Problem

#: So many rows are tested, spread over the problem.
_ROWS = 500
#: A difference beyond this share of ‖φᵢ‖‖φⱼ‖ is not rounding, even in a formula that expands distances.
#: A smaller fault that matters shows when the answers are scored by the plain formula.
_FAULT = 1e-6
#: Smaller numbers have lost digits to underflow.
_UNDERFLOW = 1e-300


def kernel_fault(problem: Problem) -> str:
    """A sentence on what differs from the kernel's plain formula, or an empty string."""
    kernel, K = problem.kernel, problem.tested_kernel().operator
    if not kernel.has_plain_tile:
        return ""
    rows = np.arange(problem.n_rows)[:: -(-problem.n_rows // _ROWS)]
    points, sizes, coef = problem.X[rows], K.sizes[rows], np.random.default_rng(0).uniform(0.5, 1, len(rows))
    with np.errstate(over="ignore"):
        plain = kernel.plain_tile(points, points)
    entries = plain, np.outer(sizes, sizes)
    sums = plain @ coef, sizes * (sizes @ coef)
    ways = {"tile": (K.block(rows, rows), *entries), "sum over a tile": (K.times(rows, coef, rows), *sums)}
    features = kernel.features(points.shape[1])
    if features and features.size * len(rows) <= MOST_FEATURE_ENTRIES:
        Phi = features(points)
        ways["product of the explicit features"] = Phi @ Phi.T, *entries
    for way, (found, expected, size) in ways.items():
        if (differs := ~(np.abs(found - expected) <= _FAULT * size + _UNDERFLOW)).any():
            at = np.unravel_index(differs.argmax(), differs.shape)
            return (
                f"The {way} of {type(kernel).__name__} differs from its plain formula: in row {rows[at[0]]} "
                f"it gives {found[at]:.10g}, not {expected[at]:.10g}."
            )
    return ""
