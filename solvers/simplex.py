"""Linear programs by HiGHS's simplex method, which finds out which rows are active where many edges meet."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Vector
from qpsvr._numerics.interruptible import interruptibly
from qpsvr.core.form.standard import Sparse

#: What HiGHS is asked to resolve, as a share of the data.
RESOLUTION = 1e-9
#: Beyond this many coefficients, a linear program could take far longer than a fit.
FEW_ENTRIES = 200_000


def solved(checkpoint: Callable[[], object], cost: Any, **program: Any) -> Any:
    """The result of SciPy's ``linprog``, or ``None`` if that found no optimum."""
    from scipy.optimize import linprog

    options = dict.fromkeys(("primal_feasibility_tolerance", "dual_feasibility_tolerance"), RESOLUTION)
    result = interruptibly(partial(linprog, 1.0 * cost, options=options, **program), checkpoint)
    return result if result.success else None


def least_move(
    M: Sparse, lower: Vector, upper: Vector, units: Vector, checkpoint: Callable[[], object]
) -> Vector | None:
    """The z of least Σ|z| / units with lower ≤ Mz ≤ upper, or ``None`` if none is found.

    It is scaled by the largest violation at z = 0, so that HiGHS resolves a tiny one too. This is one round
    of iterative refinement for linear programs (Gleixner, Steffy and Wolter, 2016).
    """
    M = sparse.csr_array(M * units)
    sizes = abs(M).max(axis=1).toarray()
    sizes[sizes == 0] = 1.0
    M, lower, upper = (sparse.diags_array(1 / sizes) @ M).tocsr(), lower / sizes, upper / sizes
    scale = max(lower.max(), -upper.min())
    A, b = sparse.vstack([M, -M], format="csr"), np.append(upper, -lower) / scale
    near = np.flatnonzero(b < 1 / RESOLUTION)
    result = solved(
        checkpoint, np.ones(2 * len(units)), A_ub=sparse.hstack([A[near], -A[near]]), b_ub=b[near]
    )
    return None if result is None else scale * units * np.subtract(*np.split(result.x, 2))
