"""Sequential minimal optimisation, and all that it shares with ``Hybrid``.

When the running gap meets ``tol``, the answer goes to the certificate, which gets Kβ from the kernel in
float64 and never reads the solver's cache. If the answer is not certified, the descent goes on from a fresh
gradient, for as long as each attempt halves the gap. One last attempt aims at a slightly narrower tube: see
``centred``.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, overload

import numpy as np

from qpsvr._numerics.arrays import Vector
from qpsvr._numerics.threads import check_n_jobs, using_threads
from qpsvr.core.certificate.compute import DEFAULT_TOL
from qpsvr.core.dual import Dual
from qpsvr.core.kernels.definiteness import TestedKernel
from qpsvr.core.outcome import Progress, Result, Status, best_of
from qpsvr.core.problem import Problem, check_problem, is_formulation
from qpsvr.core.shaped import ShapedProblem
from qpsvr.core.solution import Solution
from qpsvr.core.statement import Statement
from qpsvr.core.validation import as_count, as_number, as_vector

from .centred import CentredProblem
from .cluster import on_cluster
from .feasibility import infeasible_solution
from .forms.search import Search
from .monitor import Halt, Monitor, progress_display
from .salvage import no_worse_than_a_constant
from .smo.cache import KernelCache, pays_to_store
from .smo.descent import Descent, Finish
from .targets import MOST_MOVES, Targets

if TYPE_CHECKING:
    from qpsvr.core.modelling.answer import Answer
    from qpsvr.core.modelling.formulation import Formulation

#: The share of ``cache_size`` for the block of a working set.
_BLOCK_SHARE = 0.05
#: The share of ``cache_size`` in which to test a kernel that is not known to be semidefinite.
_TEST_SHARE = 0.75
#: A target this many times as far out as f costs these solvers little accuracy, and f will seldom reach it.
_TARGET_MARGIN = 1e4
#: Passes over K that a path takes at the least: for its steps, and for its certificates.
_PATH_PASSES, _PATH_CERTIFICATES = 10, 5


@dataclass(frozen=True, kw_only=True)
class SMO:
    """Solves the dual (14), or that of a ``Formulation``, by SMO steps.

    Under constraints, and on a ``Formulation``, it also extrapolates. Each extrapolation counts as a step.

    - ``tol`` is the relative duality gap to certify.
    - ``max_iter`` limits the steps and ``max_time`` the seconds. Certifying the point reached takes one or
      two more passes over K, and the test of an unknown kernel is never cut short. If the f of a ``Problem``
      without constraints is then worse than the best constant, w and β are shrunk until it is not. For other
      problems, f = 0 is returned if that is better.
    - ``cache_size`` is the memory in MB for stored kernel entries, the working block and factors together. A
      solve also holds a few copies of X, some vectors of length n, one tile per thread, and one copy of a
      precomputed kernel. It may always use 2 MB for a block and 4 MB to test a kernel.
    - ``n_jobs`` limits the threads. ``None`` follows the limit that joblib, Dask or ``OMP_NUM_THREADS`` put
      on BLAS. On one machine, the answer has the same bits for any number of threads.
    - ``selection`` is "second-order", or "first-order" for the most violating pair.
    - ``shrinking`` sets aside the variables that seem decided.
    - ``trace`` keeps a ``Progress`` per round in the answer's ``trace``, and ``verbose`` shows it on standard
      error. ``callback`` is called with it, and stops the solve by returning true. Its gap covers only the
      active variables, so it can rise when the others return.
    - ``scheduler`` is the address of a Dask cluster, whose workers then compute the products with K. If the
      cluster fails, the solve warns and goes on in this process. A saved model does not keep the address.
    """

    tol: float = DEFAULT_TOL
    max_iter: int | None = None
    max_time: float | None = None
    cache_size: float = 2000
    n_jobs: int | None = None
    selection: Literal["second-order", "first-order"] = "second-order"
    shrinking: bool = True
    trace: bool = False
    callback: Callable[[Progress], object] | None = None
    verbose: bool = False
    scheduler: str | None = None

    #: The share of ``cache_size`` for kernel entries.
    _KERNEL_SHARE: ClassVar[float] = 1 - _BLOCK_SHARE

    def __post_init__(self) -> None:
        as_number(self.tol, "tol", above=0)
        as_number(self.cache_size, "cache_size", above=0)
        check_n_jobs(self.n_jobs)
        if self.max_iter is not None:
            as_count(self.max_iter, "max_iter", at_least=0)
        if self.max_time is not None:
            as_number(self.max_time, "max_time", at_least=0)
        if self.selection not in ("second-order", "first-order"):
            raise ValueError(f'selection must be "second-order" or "first-order", not {self.selection!r}.')
        if self.shrinking not in (True, False):
            raise ValueError(f"shrinking must be True or False, not {self.shrinking!r}.")
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be a function of one Progress, not {self.callback!r}.")
        if self.scheduler is not None and not (isinstance(self.scheduler, str) and self.scheduler.strip()):
            raise ValueError(
                f'scheduler must be an address such as "tcp://host:8786", not {self.scheduler!r}.'
            )

    @property
    def name(self) -> str:
        unusual = ["first-order"] * (self.selection == "first-order")
        unusual += ["no shrinking"] * (not self.shrinking)
        return type(self).__name__ + (f" ({', '.join(unusual)})" if unusual else "")

    @property
    def test_memory(self) -> float:
        """The bytes in which a kernel is tested for this solver."""
        return self._memory(_TEST_SHARE)

    @overload
    def solve(self, problem: Problem, start: Any = None) -> Solution: ...
    @overload
    def solve(self, problem: Formulation) -> Answer: ...

    def solve(self, problem: Any, start: Any = None) -> Any:
        """Solve a ``Problem`` or a ``Formulation``. It warns if the answer is not certified.

        ``start`` is a β to begin a ``Problem`` from, feasible or not. It is not used under shape
        constraints. Raises ``ValueError`` for a formulation outside the fast class or a kernel that the
        workers cannot load, and ``ConnectionError`` if the ``scheduler`` cannot be used.
        """
        monitor = Monitor(self.max_iter, self.max_time)
        if is_formulation(problem):
            if start is not None:
                raise ValueError("start is for a Problem. A Formulation is always solved from 0.")
            with using_threads(self.n_jobs):
                statement = problem.lowered().within_fast_class(self.name)
            with self._operators() as for_this_solve:
                answer = self._solve_form(statement.with_kernels(for_this_solve), monitor)
            return answer.published().warn_if_uncertified()
        check_problem(problem)
        with self._operators() as for_this_solve:
            self._tested(problem)
            with using_threads(self.n_jobs):  # The kernel may have to be tested on the shape points too.
                problem = problem.with_kernels(for_this_solve)
            cache = KernelCache.of(problem.tested_kernel().semidefinite, self._memory(self._KERNEL_SHARE))
            return self._solve(problem, cache, start, monitor).warn_if_uncertified()

    def solve_path(self, problems: Iterable[Problem]) -> Iterator[Solution]:
        """Solve problems made by ``Problem.replace``, each from the last one's answer and kernel entries."""
        points, start = None, None
        with self._operators() as for_this_solve:
            for problem in problems:
                check_problem(problem)
                monitor = Monitor(self.max_iter, self.max_time)
                if points is not problem.X:
                    points, start = problem.X, None
                    tested, cache = self._kernel_for_path(for_this_solve(self._tested(problem)))
                solution = self._solve(problem.with_tested_kernel(tested), cache, start, monitor)
                start = solution.beta
                yield solution.warn_if_uncertified()

    @contextmanager
    def _operators(self) -> Iterator[Callable[[TestedKernel], TestedKernel]]:
        """Gives a function that makes a kernel's operator for this solve, which its certificate shares."""
        with on_cluster(self.scheduler) as sharded:
            yield lambda tested: sharded(tested).remembering()

    def _tested(self, problem: Problem) -> TestedKernel:
        with using_threads(self.n_jobs):
            return problem.tested_kernel(self.test_memory)  # Refuses an indefinite kernel.

    def _kernel_for_path(self, tested: TestedKernel) -> tuple[TestedKernel, KernelCache]:
        """K for the certificates, and the steps' own cache of it. Each keeps its entries, where that pays."""
        memory, size = self._memory(self._KERNEL_SHARE), 8 * len(tested.operator.diagonal) ** 2
        # Storing all of K cannot be cut short, and would leave a cluster idle.
        if self.max_time is not None or self.scheduler is not None:
            return tested, KernelCache.of(tested.semidefinite, memory)
        with using_threads(self.n_jobs):
            if 2 * size <= memory and pays_to_store(tested.operator, _PATH_CERTIFICATES):
                tested, memory = tested.stored(), memory - size
            cache = KernelCache.of(tested.semidefinite, memory)
            cache.expect_passes(_PATH_PASSES)
        return tested, cache

    def _solve(self, problem: Problem, cache: KernelCache, start: Any, monitor: Monitor) -> Solution:
        dual = problem.require_box(self.name)
        beta = np.zeros(problem.n_rows) if start is None else as_vector(start, "start", problem.n_rows)
        cache.spend = monitor.spend

        def infeasible(thorough: bool) -> Solution | None:
            with suppress(Halt):  # Out of time, the solve returns at once and says so.
                return infeasible_solution(
                    problem, self.tol, self.name, monitor.check_time, thorough=thorough
                )
            return None

        def solved() -> Solution:
            if problem.constraints:
                return self._search(ShapedProblem(problem, self.name), monitor)
            solution = no_worse_than_a_constant(problem, self._persist(problem, dual, cache, beta, monitor))
            return (solution.status in (Status.INACCURATE, Status.STALLED) and infeasible(True)) or solution

        return self._monitored(monitor, lambda: infeasible(False) or solved())

    def _solve_form(self, statement: Statement[Result], monitor: Monitor) -> Result:
        built = monitor.seconds
        answer = self._monitored(monitor, lambda: self._search(statement, monitor))
        return replace(answer, build_seconds=built, solve_seconds=answer.solve_seconds - built)

    def _monitored(self, monitor: Monitor, solve: Callable[[], Result]) -> Result:
        trace: list[Progress] = []
        listeners = monitor.listeners
        if self.trace:
            listeners.append(trace.append)
        with using_threads(self.n_jobs), ExitStack() as displays:
            if self.callback is not None:
                listeners.append(self.callback)
            if self.verbose:
                listeners.append(displays.enter_context(progress_display(self.name)))
            result = solve()
        return replace(result, iterations=monitor.steps, solve_seconds=monitor.seconds, trace=tuple(trace))

    def _search(self, statement: Statement[Result], monitor: Monitor) -> Result:
        search = Search(statement, monitor, self.tol, self.name)
        with np.errstate(over="ignore", invalid="ignore"):  # Without an optimum, the steps run away.
            return self._optimise_form(search) if search.form.n_rows else search.without_rows()

    def _optimise_form(self, search: Search[Result]) -> Result:
        return self._by_multipliers(search, None)

    def _by_multipliers(self, search: Search[Result], finish: Finish | None) -> Result:
        return search.by_multipliers(self._descent(search.monitor, finish), self._memory(self._KERNEL_SHARE))

    def _persist(
        self, problem: Problem, dual: Dual, cache: KernelCache, beta: Vector, monitor: Monitor
    ) -> Solution:
        """Optimise, and repeat while the moved targets may be why the answer is not certified."""
        solution = None
        for _ in range(MOST_MOVES):
            centred = CentredProblem.at(Targets.of(problem, _TARGET_MARGIN, solution), dual)
            solution = self._optimise(centred, cache, beta if solution is None else solution.beta, monitor)
            if solution.status is not Status.INACCURATE:
                return solution
            if not centred.targets.are_reached_by(solution):
                break
        assert solution is not None
        return best_of(self._optimise(centred.inside(solution), cache, solution.beta, monitor), solution)

    def _optimise(
        self, centred: CentredProblem, cache: KernelCache, beta: Vector, monitor: Monitor
    ) -> Solution:
        return self._descend(centred, cache, beta, self._descent(monitor, plain=True))

    def _descent(
        self,
        monitor: Monitor,
        finish: Finish | None = None,
        work_limit: float = math.inf,
        plain: bool = False,
    ) -> Descent:
        return Descent(
            monitor,
            second_order=self.selection == "second-order",
            shrinking=self.shrinking,
            block_memory=self._memory(_BLOCK_SHARE),
            plain=plain,
            finish=finish,
            work_limit=work_limit,
        )

    def _memory(self, share: float) -> float:
        """In bytes."""
        return share * self.cache_size * 2**20

    def _descend(
        self, centred: CentredProblem, cache: KernelCache, beta: Vector, descent: Descent
    ) -> Solution:
        """Descend and certify. Rounding drifts the running gradient, so a retry starts from a fresh one."""
        beta, target, best = centred.feasible(beta), self.tol / 2, None
        while True:
            whole, status = centred.whole(cache, beta), Status.INACCURATE
            try:
                descent.run(whole, target)
            except Halt as halt:
                status = halt.status
            solution = self._certified(centred, cache, beta := centred.feasible(whole.beta), status)
            if solution.status is not Status.INACCURATE or centred.targets.are_reached_by(solution):
                return solution
            if best is not None and not solution.certificate.shortfall < best.certificate.shortfall / 2:
                return best_of(solution, best)
            target, best = target / 8, solution

    def _certified(
        self, centred: CentredProblem, cache: KernelCache, beta: Vector, otherwise: Status
    ) -> Solution:
        b = None
        if centred.margin:
            b = centred.intercept(cache.product(beta) - cache.K.as_stated(cache.rows, beta)[2])
        return Solution.from_dual(
            centred.problem, beta, b, tol=self.tol, solver=self.name, otherwise=otherwise
        )
