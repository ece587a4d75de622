"""Linear programs by HiGHS's simplex method."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from qpsvr._numerics.interruptible import interruptibly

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
