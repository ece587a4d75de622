"""scikit-learn's LIBSVM as a solver, so that its answers can be certified beside the others."""

from __future__ import annotations

import time
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.svm import SVC, SVR, NuSVR

from qpsvr._numerics.arrays import Index, Points, dense, is_sparse
from qpsvr._numerics.threads import using_threads
from qpsvr.core.certificate.compute import DEFAULT_TOL
from qpsvr.core.convergence_warning import ConvergenceWarning
from qpsvr.core.kernels import RBF, Kernel, Linear, Polynomial
from qpsvr.core.losses import EpsilonInsensitive, Hinge, NuTube
from qpsvr.core.outcome import Status
from qpsvr.core.problem import Problem, check_problem
from qpsvr.core.solution import Solution
from qpsvr.core.validation import as_count, as_number

#: The most rows for a kernel that LIBSVM lacks, whose whole matrix (here 1.8 GB) has to be stored.
MAX_PRECOMPUTED_ROWS = 15_000

# Looked up by exact type, since a subclass may state another kernel.
_NATIVE_KERNELS: dict[type[Kernel], str] = {Linear: "linear", Polynomial: "poly", RBF: "rbf"}


@dataclass(frozen=True, kw_only=True)
class LibSVM:
    """Solves with scikit-learn's ``SVR``, ``NuSVR`` or ``SVC``, and certifies what they return.

    ``tol`` is the relative gap to certify, and does not change LIBSVM's answer. LIBSVM stops when the largest
    KKT violation, in the units of y, is below ``stopping_tol`` (scikit-learn's ``tol``), or after
    ``max_iter`` steps: by default a million, or 100 per row if that is more. It keeps its kernel in float32,
    so it seldom reaches a gap of 1e-8. ``cache_size``, in MB, and ``shrinking`` are scikit-learn's.

    It takes ``EpsilonInsensitive`` with one ε, ``NuTube`` and ``Hinge``, with any weights. Kernels other than
    linear, polynomial and RBF are precomputed, up to 15,000 rows. It refuses other losses,
    ``fit_intercept=False`` and shape constraints.
    """

    tol: float = DEFAULT_TOL
    stopping_tol: float = 1e-3
    max_iter: int | None = None
    cache_size: float = 200
    shrinking: bool = True

    def __post_init__(self) -> None:
        for option in "tol", "stopping_tol", "cache_size":
            as_number(getattr(self, option), option, above=0)
        if self.max_iter is not None:
            as_count(self.max_iter, "max_iter", at_least=1)

    @property
    def name(self) -> str:
        return "LIBSVM"

    def solve(self, problem: Problem) -> Solution:
        """Raises ``ValueError`` if LIBSVM cannot express the problem."""
        check_problem(problem)
        started = time.perf_counter()
        estimator = _estimator(problem)
        problem.tested_kernel()  # Refuses an indefinite kernel before any time is spent on it.
        # LIBSVM drops rows of weight 0 itself, but then numbers its support vectors without them.
        rows = np.flatnonzero(problem.cost)
        points, kernel_options = _kernel_input(problem, rows)
        steps = self.max_iter or max(10**6, 100 * len(rows))
        estimator.set_params(
            C=problem.C,
            tol=self.stopping_tol,
            max_iter=min(steps, np.iinfo(np.int32).max),
            cache_size=self.cache_size,
            shrinking=self.shrinking,
            **kernel_options,
        )
        built = time.perf_counter()
        with warnings.catch_warnings():  # Our own warning says more.
            warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn.svm")
            estimator.fit(points, problem.y[rows], sample_weight=problem.sample_weight[rows])
        solved = time.perf_counter()

        beta = np.zeros(problem.n_rows)
        beta[rows[estimator.support_]] = dense(estimator.dual_coef_).ravel()
        otherwise = Status.MAX_ITER if estimator.fit_status_ else Status.INACCURATE
        solution = Solution.from_dual(
            problem, beta, estimator.intercept_[0], tol=self.tol, solver=self.name, otherwise=otherwise
        )
        if solution.status is Status.INACCURATE:
            message = (
                f"{self.name} stopped at stopping_tol={self.stopping_tol:g}. {solution.certificate.verdict} "
                "Lower stopping_tol, or use Hybrid: LIBSVM keeps its kernel in float32."
            )
            solution = replace(solution, message=message)
        return replace(
            solution,
            iterations=int(np.sum(estimator.n_iter_)),
            build_seconds=built - started,
            solve_seconds=solved - built,
        ).warn_if_uncertified()


def _estimator(problem: Problem) -> Any:
    dual, loss = problem.require_dual("LIBSVM"), problem.loss
    if not problem.fit_intercept:
        raise ValueError("LIBSVM always fits an intercept. Use Hybrid for fit_intercept=False.")
    if type(loss) is EpsilonInsensitive:
        if np.ptp(dual.epsilon) > 0:
            raise ValueError("LIBSVM takes one epsilon for all rows. Use Hybrid for one per row.")
        return SVR(epsilon=dual.epsilon[0])
    if type(loss) is NuTube:
        return NuSVR(nu=loss.nu)
    if type(loss) is Hinge:
        return SVC()
    raise ValueError(
        f"LIBSVM solves EpsilonInsensitive, NuTube and Hinge, but not {type(loss).__name__}. Use Hybrid."
    )


def _kernel_input(problem: Problem, rows: Index) -> tuple[Points, dict[str, Any]]:
    """What to pass as X, and the kernel's options, which scikit-learn names as we do."""
    kernel = problem.kernel
    if type(kernel) in _NATIVE_KERNELS:
        points = problem.X[rows]
        if is_sparse(points):  # Rebuilding it narrows the indices to the 32 bits that LIBSVM needs.
            points = sparse.csr_matrix((points.data, points.indices, points.indptr), shape=points.shape)
        return points, {"kernel": _NATIVE_KERNELS[type(kernel)], **vars(kernel)}
    if len(rows) > MAX_PRECOMPUTED_ROWS:
        raise ValueError(
            f"LIBSVM lacks {kernel} and would need its whole matrix, which is limited to "
            f"{MAX_PRECOMPUTED_ROWS:,} rows, not {len(rows):,}. Use Hybrid."
        )
    with using_threads():
        return problem.tested_kernel().operator.block(rows, rows), {"kernel": "precomputed"}
