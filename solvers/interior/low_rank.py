"""A factor F with FFᵀ = K up to rounding, found without forming K. A smooth kernel on few features has a
thin one, however many the rows are."""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular

from qpsvr._numerics.arrays import EPS, Index, Matrix
from qpsvr._numerics.threads import check
from qpsvr.core.basis import pivoted_factor
from qpsvr.core.form.standard import Part

#: The candidates for a round's pivots.
_BLOCK = 256
#: A pivot is stable if it is at least this share of the largest diagonal entry that is left.
_STABLE = 0.01


def thin_factor(part: Part, points: Index, most: float) -> Matrix | None:
    """For these points, or ``None`` if it needs over ``most`` columns. It is a pivoted Cholesky factor."""
    K, random = part.tested.semidefinite, np.random.default_rng(0)
    # Derivatives of another size must keep their digits.
    sizes = np.where(K.sizes > 0, K.sizes, 1.0)[points]
    noise = max(part.tested.typical_shift / float(np.median(sizes)) ** 2, 16 * EPS)
    left, rank = K.diagonal[points] / sizes**2, 0
    F = np.empty((len(points), int(min(most + _BLOCK, len(points)))), order="F")
    while left.max() > noise:
        if rank > most:
            return None
        check()
        # The largest entries are often neighbours, of which one pivot would take care.
        least = max(_STABLE * left.max(), noise)
        chosen = random.permutation(np.flatnonzero(left > least))[:_BLOCK]
        rest = K.block(points, points[chosen]) / np.outer(sizes, sizes[chosen])
        rest -= F[:, :rank] @ F[chosen, :rank].T
        left[chosen] = rest[chosen].diagonal()
        if left[chosen].max() > least:
            L, pivots = pivoted_factor(rest[chosen], least)
            new = solve_triangular(L[pivots], rest[:, pivots].T, lower=True).T
            F[:, rank : rank + len(pivots)], rank = new, rank + len(pivots)
            left -= np.einsum("ij,ij->i", new, new)
            left[chosen[pivots]] = 0.0
    return np.asarray(sizes[:, None] * F[:, :rank]) if rank <= most else None
