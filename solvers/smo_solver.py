"""Sequential minimal optimisation: its options, and all that it shares with ``Hybrid``."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, overload

from qpsvr._numerics.threads import check_n_jobs, using_threads
from qpsvr.core.certificate.compute import DEFAULT_TOL
from qpsvr.core.kernels.definiteness import TestedKernel
from qpsvr.core.outcome import Progress, Result
from qpsvr.core.problem import Problem, check_problem, is_formulation, needs_translation
from qpsvr.core.reductions import REDUCTIONS
from qpsvr.core.solution import Solution
from qpsvr.core.stated_problem import StatedProblem
from qpsvr.core.statement import Statement
from qpsvr.core.validation import as_count, as_number

from .cluster import on_cluster
from .driver import Driver
from .method import Job, Method
from .monitor import Monitor, progress_display
from .smo.cache import pays_to_store
from .smo.descent import Descent, Finish
from .smo.method import Steps

if TYPE_CHECKING:
    from qpsvr.core.modelling.answer import Answer
    from qpsvr.core.modelling.formulation import Formulation

#: The share of ``cache_size`` for the block of a working set.
_BLOCK_SHARE = 0.05
#: The share of ``cache_size`` in which to test a kernel that is not known to be semidefinite.
_TEST_SHARE = 0.75
#: Passes over K that a path takes at the least: for its steps, and for its certificates.
_PATH_PASSES, _PATH_CERTIFICATES = 10, 5


@dataclass(frozen=True, kw_only=True)
class SMO:
    """Solves the dual (14), or that of a ``Formulation``, by SMO steps.

    Unless the problem has the shape of (14), it also extrapolates. Each extrapolation counts as a step.

    - ``tol`` is the relative duality gap to certify.
    - ``max_iter`` limits the steps and ``max_time`` the seconds. Certifying the point reached takes one or
      two more passes over K. The test of an unknown kernel, and the translation and scaling of a formulation,
      are never cut short. If f is then worse than the best constant, w and β are shrunk until it is not.
      Unless the problem has the shape of (5), f = 0 is returned if that is feasible and better.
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
    def solve(self, problem: Formulation, start: Answer | None = None) -> Answer: ...

    def solve(self, problem: Any, start: Any = None) -> Any:
        """Solve a ``Problem`` or a ``Formulation``. It warns if the answer is not certified.

        ``start`` is an earlier ``Solution`` or ``Answer`` with the same rows, or for a ``Problem`` just a β.
        It need not be feasible, and is not used for a loss without a dual box. Raises ``ValueError`` for a
        formulation that it does not take (see ``Formulation``) or a kernel that the workers cannot load, and
        ``ConnectionError`` if the ``scheduler`` cannot be used.
        """
        monitor = Monitor(self.max_iter, self.max_time)
        if needs_translation(problem):
            from .reference.open_primal import OpenPrimal  # It imports CVXPY.

            return OpenPrimal(problem, self, is_reference=False).solution().warn_if_uncertified()
        with self._operators() as for_this_solve, using_threads(self.n_jobs):
            statement = self._stated(problem).with_kernels(for_this_solve)
            answer = self._solve(statement, self._methods(self._memory(self._KERNEL_SHARE)), start, monitor)
        return answer.published().warn_if_uncertified()

    def solve_path(self, problems: Iterable[Problem]) -> Iterator[Solution]:
        """Solve problems made by ``Problem.replace``, each from the last one's answer and kernel entries."""
        points, solution = None, None
        with self._operators() as for_this_solve:
            for problem in problems:
                check_problem(problem)
                if problem.dual is None:
                    yield self.solve(problem)
                    continue
                with using_threads(self.n_jobs):
                    monitor, statement = Monitor(self.max_iter, self.max_time), self._stated(problem)
                    if points is not problem.X:
                        points, solution = problem.X, None
                        tested, methods = self._for_path(for_this_solve(statement.form.parts[0].tested))
                    shared = statement.with_kernels(lambda _, tested=tested: tested)  # type: ignore[misc]
                    solution = self._solve(shared, methods, solution, monitor)
                yield solution.warn_if_uncertified()

    def _stated(self, problem: Any) -> Statement[Any]:
        if is_formulation(problem):
            statement: Statement[Any] = problem.lowered().with_dual(self.name)
            return statement
        problem.tested_kernel(self.test_memory)  # Refuses an indefinite kernel.
        return StatedProblem(problem)

    @contextmanager
    def _operators(self) -> Iterator[Callable[[TestedKernel], TestedKernel]]:
        """Gives a function that makes a kernel's operator for this solve, which its certificate shares."""
        with on_cluster(self.scheduler) as sharded:
            yield lambda tested: sharded(tested).remembering()

    def _for_path(self, tested: TestedKernel) -> tuple[TestedKernel, list[Method]]:
        """K for the certificates, and the methods. Each keeps its entries of K, where that pays."""
        memory, size = self._memory(self._KERNEL_SHARE), 8 * len(tested.operator.diagonal) ** 2
        # Storing all of K cannot be cut short, and would leave a cluster idle.
        if self.max_time is not None or self.scheduler is not None:
            return tested, self._methods(memory)
        if 2 * size <= memory and pays_to_store(tested.operator, _PATH_CERTIFICATES):
            tested, memory = tested.stored().remembering(), memory - size
        return tested, self._methods(memory, _PATH_PASSES)

    def _methods(self, memory: float, passes: float = 0) -> list[Method]:
        """``memory`` is the bytes for kernel entries, and ``passes`` over them are expected."""
        return [Steps(self._descent, memory, passes)]

    def _solve(
        self, statement: Statement[Result], methods: list[Method], start: Any, monitor: Monitor
    ) -> Result:
        trace: list[Progress] = []
        built, point = monitor.seconds, None if start is None else statement.start(start)
        if self.trace:
            monitor.listeners.append(trace.append)
        if self.callback is not None:
            monitor.listeners.append(self.callback)
        with ExitStack() as displays:
            if self.verbose:
                monitor.listeners.append(displays.enter_context(progress_display(self.name)))
            answer = Driver(statement, REDUCTIONS, methods, monitor, self.tol, self.name, point).solve()
        seconds = monitor.seconds - built
        return replace(
            answer, iterations=monitor.steps, build_seconds=built, solve_seconds=seconds, trace=tuple(trace)
        )

    def _descent(self, job: Job, finish: Finish | None = None) -> Descent:
        return Descent(
            job.monitor,
            second_order=self.selection == "second-order",
            shrinking=self.shrinking,
            block_memory=self._memory(_BLOCK_SHARE),
            plain=job.task.form.is_plain and finish is None,
            finish=finish,
        )

    def _memory(self, share: float) -> float:
        """In bytes."""
        return share * self.cache_size * 2**20
