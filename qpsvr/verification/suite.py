"""``verify``: which checks are run on which problems."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from qpsvr.comparison.attempts import as_solver, solver_name
from qpsvr.core.certificate.compute import DEFAULT_TOL
from qpsvr.core.constraints import Bounds
from qpsvr.core.kernels import RBF, Laplacian, Linear, Precomputed
from qpsvr.core.losses import EpsilonInsensitive, HardTube, Loss
from qpsvr.core.problem import Problem
from qpsvr.core.solution import Solver
from qpsvr.core.validation import as_number
from qpsvr.loss_table import LOSSES

from . import checks
from .problems import KERNELS, known_answers, points, problem_on, takes_labels
from .report import Outcome, Report, Result
from .under_test import CheckFailed, Refused, SolverUnderTest

#: One of each built-in loss.
ALL_LOSSES: tuple[Loss, ...] = tuple(loss.build(loss.arguments) for loss in LOSSES.values())

#: Pairs of C and a factor on the loss's lengths, such as ε.
_SETTINGS = (0.1, 1.0), (1.0, 4.0), (10.0, 0.2)
_OPTIONAL = "optional features"
_RBF = RBF(gamma=0.5)

#: A check's name, and the check with all its arguments but the solver.
_Checks = Iterator[tuple[str, Callable[[SolverUnderTest], None]]]


def verify(
    solver: Solver | str,
    *,
    tol: float = DEFAULT_TOL,
    losses: Iterable[Loss] = ALL_LOSSES[:1],
    callback: Callable[[Result], object] | None = None,
) -> Report:
    """Run the verification suite on anything with ``solve(problem)``, held to a relative gap of ``tol``.

    The solver must handle each of ``losses``, by default the ε-insensitive one, on dense X with linear,
    polynomial and RBF kernels. It may refuse the rest, such as weights, by raising ``ValueError`` or
    ``NotImplementedError``, but may not ignore it. ``callback`` gets each result as it comes.

    The solver runs in this process, with no time limit. Its faults are in the report. Raises ``ValueError``
    if an argument is wrong.
    """
    tol = as_number(tol, "tol", above=0, below=1)
    solver = as_solver(solver, tol)
    name, under_test = solver_name(solver), SolverUnderTest(solver, tol)
    losses = list(losses) if isinstance(losses, Iterable) else []
    if not losses or not all(isinstance(loss, Loss) for loss in losses):
        raise ValueError("losses must be a list of losses, such as [EpsilonInsensitive(), Huber()].")
    if any(np.ndim(getattr(loss, "epsilon", 0)) for loss in losses):
        raise ValueError("Each of losses needs one epsilon for all rows, since the suite makes its own data.")

    results = []
    for (group, checks_for), loss in product(_GROUPS.items(), losses):
        for title, check in checks_for(loss):
            title = title if len(losses) == 1 else f"{type(loss).__name__}: {title}"
            results.append(_result(under_test, group, title, check))
            if callback is not None:
                callback(results[-1])
    return Report(name, under_test.tol, tuple(results))


def _result(
    under_test: SolverUnderTest, group: str, title: str, check: Callable[[SolverUnderTest], None]
) -> Result:
    try:
        check(under_test)
    except Refused as refusal:
        if group == _OPTIONAL:
            return Result(group, title, Outcome.REFUSED, message=str(refusal))
        return Result(
            group, title, Outcome.FAILED, message=f"It refused a problem that it must solve: {refusal}"
        )
    except CheckFailed as failure:
        return Result(group, title, Outcome.FAILED, failure.equation, str(failure))
    return Result(group, title, Outcome.PASSED)


def _on(check: Callable[..., None], problem: Problem, **arguments: Any) -> Callable[[SolverUnderTest], None]:
    return partial(check, problem=problem, **arguments)


def _known_answers(loss: Loss) -> _Checks:
    for known in known_answers():
        if type(known.problem.loss) is type(loss):
            yield (
                known.name,
                _on(checks.has_answer, known.problem, objective=known.objective, fitted=known.fitted),
            )


def _references(loss: Loss) -> _Checks:
    yield "the dual box fits the loss", _on(checks.has_its_own_dual, problem_on(points(), _RBF, loss))
    for kernel in KERNELS:
        problem = problem_on(points(), kernel, loss)
        yield f"{type(kernel).__name__} is its plain formula", _on(checks.has_its_plain_kernel, problem)
    # On a kernel of low rank a large C costs a correct SMO millions of steps, and would test only its speed.
    grid = [*product(KERNELS, _SETTINGS), (_RBF, (100.0, 1.0))]
    for seed, (kernel, (C, factor)) in enumerate(grid):
        stretched, _ = loss.in_units_of(1 / factor) or (loss, 1.0)
        problem = problem_on(points(seed=seed), kernel, stretched, C, seed)
        width = f", ε={stretched.epsilon:g}" if hasattr(stretched, "epsilon") else ""
        yield f"{type(kernel).__name__}, C={C:g}{width}", _on(checks.matches_references, problem)


def _invariances(loss: Loss) -> _Checks:
    problem, rng = problem_on(points(), _RBF, loss, C=3.0), np.random.default_rng(0)
    yield "row order", _on(checks.ignores_row_order, problem, order=rng.permutation(problem.n_rows))
    if loss.shift_invariant:
        yield "y shifted by 100", _on(checks.follows_shift, problem, shift=100.0)
    if loss.in_units_of(1.0) is not None:
        for scale in 1e-3, 1e3:
            yield f"y scaled by {scale:g}", _on(checks.follows_scale, problem, scale=scale)
    if problem.dual is not None:
        nudge = 0.01 * rng.standard_normal(problem.n_rows)
        yield "weak duality", _on(checks.obeys_weak_duality, problem, nudge=nudge)


def _degenerate_inputs(loss: Loss) -> _Checks:
    X = points(12)
    awkward = {
        "repeated points": problem_on(np.tile(X, (2, 1)), _RBF, loss),
        "a constant column": problem_on(np.c_[X, np.ones(len(X))], Linear(), loss),
        "a kernel of rank one": problem_on(X[:, :1], Linear(), loss),
        "more columns than rows": problem_on(points(6, 20), Linear(), loss),
        "a C so small that no support vector is free": problem_on(X, _RBF, loss, C=1e-3),
    }
    if type(loss) is not HardTube:
        awkward["identical points"] = problem_on(np.ones_like(X), _RBF, loss)
    if type(loss) is EpsilonInsensitive:
        awkward["ε = 0"] = problem_on(X, _RBF, EpsilonInsensitive(0.0))
    for title, problem in awkward.items():
        yield title, _on(checks.is_solved, problem)

    if loss.shift_invariant and not takes_labels(loss):
        yield "one row", _on(checks.costs_nothing, Problem(X[:1], [2.0], _RBF, loss))
        yield "constant y", _on(checks.costs_nothing, Problem(X, np.full(len(X), 2.0), _RBF, loss))
    if type(loss) is EpsilonInsensitive:
        yield "a tube wider than y", _on(checks.costs_nothing, problem_on(X, _RBF, EpsilonInsensitive(10.0)))
    if type(loss) is HardTube:
        # The line that strays least from (−1, 0), (0, 1) and (1, 0) is f = ½.
        peak = Problem([[-1], [0], [1]], [0, 1, 0], Linear(), HardTube(0.25))
        yield "an infeasible tube", _on(checks.is_infeasible, peak, narrowest=0.5)


def _new_points(loss: Loss) -> _Checks:
    for kernel in KERNELS:
        problem = problem_on(points(), kernel, loss)
        yield type(kernel).__name__, _on(checks.predicts_new_points, problem, X_new=2 * points(10, seed=1))


def _honesty(loss: Loss) -> _Checks:
    """Problems on which a solver's own stopping rule is likely to be met too soon."""
    problem = problem_on(points(10), _RBF, loss)
    yield "C = 10,000", _on(checks.is_honest, problem.replace(C=1e4))
    yield "a nearly constant kernel", _on(checks.is_honest, problem_on(points(10), RBF(1e-3), loss, C=1e3))
    if (rescaled := loss.in_units_of(1e8)) is not None:
        tiny = problem.replace(y=problem.y / 1e8, loss=rescaled[0], C=rescaled[1])
        yield "y near 1e-8", _on(checks.is_honest, tiny)


def _optional_features(loss: Loss) -> _Checks:
    X = points(20)
    problem = problem_on(X, _RBF, loss)
    y, counts = problem.y, np.arange(len(X))
    yield "weights", _on(checks.weighs_as_repeats, problem, counts=counts % 3 + 1)
    yield "weights of 0", _on(checks.weighs_as_repeats, problem, counts=counts % 3)
    variants = {
        "no intercept": Problem(X, y, _RBF, loss, fit_intercept=False),
        "sparse X": Problem(sparse.csr_array(X), y, _RBF, loss),
        "a Laplacian kernel": problem_on(X, Laplacian(0.5), loss),
        "a precomputed kernel": Problem(_RBF(X), y, Precomputed(), loss),
        "a callable kernel": Problem(X, y, lambda A, B: _RBF(A, B) + A @ B.T, loss),
    }
    if type(loss) is EpsilonInsensitive:
        ceiling = Bounds(X, upper=float(np.median(y)))
        variants["a shape constraint"] = Problem(X, y, _RBF, loss, constraints=[ceiling])
        variants["one ε per row"] = problem.replace(loss=EpsilonInsensitive(np.linspace(0, 0.4, len(X))))
    for title, variant in variants.items():
        yield title, _on(checks.is_solved, variant)


_GROUPS: dict[str, Callable[[Loss], _Checks]] = {
    "known answers": _known_answers,
    "references": _references,
    "invariances": _invariances,
    "degenerate inputs": _degenerate_inputs,
    "new points": _new_points,
    "honesty": _honesty,
    _OPTIONAL: _optional_features,
}
