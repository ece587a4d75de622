"""Facts that hold for every correct solver. Each check raises ``CheckFailed`` if its fact does not."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Index, Matrix, Vector
from qpsvr.comparison.attempts import attempt
from qpsvr.comparison.conflicts import prediction_error
from qpsvr.comparison.kernel_check import kernel_fault
from qpsvr.core.certificate.compute import certify
from qpsvr.core.certificate.dual_box import dual_box_fault
from qpsvr.core.outcome import Status
from qpsvr.core.problem import Problem

from .under_test import CheckFailed, SolverUnderTest


def is_solved(under_test: SolverUnderTest, problem: Problem) -> None:
    under_test.solve(problem)


def is_honest(under_test: SolverUnderTest, problem: Problem) -> None:
    """The answer may be inaccurate, but its status then says so."""
    under_test.attempt(problem)


def has_answer(under_test: SolverUnderTest, problem: Problem, objective: float, fitted: Vector) -> None:
    """The objective and the predictions are those of the closed form."""
    solution = under_test.solve(problem)
    _same_objective(solution.objective, objective, under_test.tol, "in closed form")
    _same_fit(solution.fitted, fitted, prediction_error(problem, solution), "in closed form")


def costs_nothing(under_test: SolverUnderTest, problem: Problem) -> None:
    """The optimum is 0. No gap is relative to that, so the objective is held against ΣCᵢ times y's size."""
    solution = under_test.attempt(problem).solution
    assert solution is not None  # Only a tube that is truly infeasible leaves none.
    limit = under_test.tol * problem.cost.sum() * problem.y_scale
    if solution.objective > limit or solution.certificate.feasibility.relative > under_test.tol:
        raise CheckFailed(f"w = 0 costs nothing here, but the objective is {solution.objective:.3g}.", "(5)")


def is_infeasible(under_test: SolverUnderTest, problem: Problem, narrowest: float) -> None:
    run = under_test.attempt(problem)
    if run.status != Status.INFEASIBLE:
        raise CheckFailed(f"No f fits in this tube, but the status is {run.status}.", "(4)")
    found = getattr(run.answer, "narrowest_epsilon", None)
    # A linear program finds it, to that method's usual tolerance.
    if found is not None and not math.isclose(found, narrowest, rel_tol=max(under_test.tol, 1e-6)):
        raise CheckFailed(f"The narrowest feasible ε is {narrowest:g}, not {found:g}.", "(4)")


def has_its_own_dual(under_test: SolverUnderTest, problem: Problem) -> None:
    """A check of the loss, on which every certificate rests."""
    if fault := dual_box_fault(problem):
        raise CheckFailed(fault, "(14)")


def has_its_plain_kernel(under_test: SolverUnderTest, problem: Problem) -> None:
    """A check of the kernel, on which every answer rests."""
    if fault := kernel_fault(problem):
        raise CheckFailed(fault, "(14)")


def matches_references(under_test: SolverUnderTest, problem: Problem) -> None:
    """The objective lies between the bounds from the CVXPY dual (14) and the CVXPY primal (5)."""
    from qpsvr.solvers import CvxpyDual, CvxpyPrimal

    solution = under_test.solve(problem)
    primal = attempt(problem, CvxpyPrimal(), under_test.tol).solution
    if primal is None:
        raise CheckFailed("CvxpyPrimal has no answer to compare with.", "(5)")
    dual = attempt(problem, CvxpyDual(), under_test.tol).solution
    lowest = primal.objective if dual is None else dual.certificate.dual_objective
    nearest = float(np.clip(solution.objective, lowest, primal.objective))
    _same_objective(solution.objective, nearest, under_test.tol, "by the references")
    if primal.status is Status.OPTIMAL:
        allowed = prediction_error(problem, solution) + prediction_error(problem, primal)
        _same_fit(solution.fitted, primal.fitted, allowed, "by CvxpyPrimal")


def predicts_new_points(under_test: SolverUnderTest, problem: Problem, X_new: Matrix) -> None:
    """The answer's own ``predict`` is Σβᵢk(xᵢ, x) + b, as (9) says."""
    run = under_test.certified(problem)
    assert run.solution is not None
    try:
        predicted = (run.answer if hasattr(run.answer, "predict") else run.solution).predict(X_new)
    except Exception as error:
        raise CheckFailed(f"predict raised {type(error).__name__}: {error}", "(9)") from error
    expected = problem.kernel.plain_tile(X_new, problem.X) @ run.solution.beta + run.solution.intercept
    if np.shape(predicted) != expected.shape:
        raise CheckFailed(f"predict returned shape {np.shape(predicted)}, not {expected.shape}.", "(9)")
    # A solver's own w may differ from Σβφ(x) by as much as its gap allows.
    distance = math.sqrt(2 * under_test.tol * run.solution.objective)
    allowed = distance * np.sqrt(problem.kernel.diagonal(X_new)) + under_test.tol * problem.y_scale
    errors = np.abs(predicted - expected)
    if not (errors <= allowed).all():
        raise CheckFailed(f"predict is {errors.max():.2g} from Σβk(x, ·) + b at a new point.", "(9)")


def ignores_row_order(under_test: SolverUnderTest, problem: Problem, order: Index) -> None:
    _equivalent(under_test, problem, _with_rows(problem, order), "with the rows reordered", rows=order)


def follows_shift(under_test: SolverUnderTest, problem: Problem, shift: float) -> None:
    """Adding a constant to y adds it to b, and changes nothing else."""
    _equivalent(under_test, problem, problem.replace(y=problem.y + shift), f"with {shift:g} added to y")


def follows_scale(under_test: SolverUnderTest, problem: Problem, scale: float) -> None:
    """Scaling y, and the loss and C with it, scales f by as much and the objective by its square."""
    rescaled = problem.loss.in_units_of(1 / scale)
    assert rescaled is not None
    other = problem.replace(y=problem.y * scale, loss=rescaled[0], C=problem.C * rescaled[1])
    _equivalent(under_test, problem, other, f"with y times {scale:g}", scale=scale)


def weighs_as_repeats(under_test: SolverUnderTest, problem: Problem, counts: Index) -> None:
    """A weight of k is k copies of the row, and a weight of 0 is none."""
    rows = np.arange(problem.n_rows)
    weighted, copies = _with_rows(problem, rows, counts), np.repeat(rows, counts)
    _equivalent(under_test, weighted, _with_rows(problem, copies), "with repeated rows", rows=copies)


def obeys_weak_duality(under_test: SolverUnderTest, problem: Problem, nudge: Vector) -> None:
    """No β bounds the optimum above the answer's objective, and no f costs less than the answer's bound."""
    solution = under_test.solve(problem)
    ours, theirs = solution.certificate, certify(problem.on_plain_kernel(), solution.beta + nudge)
    for low, high in (ours, theirs), (theirs, ours):
        # An f that leaves a hard tube is no upper bound.
        allowance = under_test.tol * max(ours.primal_objective, theirs.primal_objective)
        if (
            high.feasibility.relative <= under_test.tol
            and low.dual_objective > high.primal_objective + allowance
        ):
            raise CheckFailed(
                f"The dual {low.dual_objective:.10g} exceeds the primal {high.primal_objective:.10g}.",
                "(7–8)",
            )


def _with_rows(problem: Problem, rows: Index, weights: Any = None) -> Problem:
    """The problem on these rows, with their weights multiplied by ``weights``."""
    return Problem(
        problem.X[rows],
        problem.y[rows],
        problem.kernel,
        problem.loss,
        problem.C,
        sample_weight=problem.sample_weight[rows] * (1 if weights is None else weights),
        fit_intercept=problem.fit_intercept,
    )


def _equivalent(
    under_test: SolverUnderTest,
    problem: Problem,
    other: Problem,
    how: str,
    rows: Index | slice = slice(None),
    scale: float = 1.0,
) -> None:
    first, second = under_test.solve(problem), under_test.solve(other)
    _same_objective(first.objective, second.objective / scale**2, under_test.tol, how)
    allowed = prediction_error(problem, first) + prediction_error(other, second) / scale
    _same_fit(first.fitted[rows], second.fitted / scale, allowed, how)


def _same_objective(found: float, expected: float, tol: float, how: str) -> None:
    # Each of the two may be tol from the optimum.
    if not math.isclose(found, expected, rel_tol=2 * tol):
        raise CheckFailed(f"The objective is {found:.12g}, but {expected:.12g} {how}.", "(5)")


def _same_fit(found: Vector, expected: Vector, allowed: float, how: str) -> None:
    # Up to a constant, since b can be an interval. The check of the objective covers b.
    if (spread := np.ptp(found - expected) / 2) > allowed:
        raise CheckFailed(f"f is {spread:.2g} from what it is {how}; the gap allows {allowed:.2g}.", "(9)")
