"""The answer to a statement that has no optimum, in the user's terms."""

from __future__ import annotations

from collections.abc import Callable

from qpsvr.core.outcome import Result, Status
from qpsvr.core.statement import Statement

from .impossible import infeasibility, unbounded_along


def no_optimum(
    statement: Statement[Result],
    tol: float,
    solver: str,
    checkpoint: Callable[[], object] = lambda: None,
    *,
    thorough: bool = False,
) -> Result | None:
    """The report that the statement is infeasible or unbounded, if that can be shown."""
    form = statement.form
    proof = infeasibility(form, checkpoint, thorough=thorough)
    if proof is not None:
        message = f"The constraints are infeasible{' in float64' * proof.is_numerical}: "
        message += f"nothing meets {statement.name_rows(proof.rows)}"
        if proof.is_numerical:
            message += ", except perhaps a function so large that its rounding would hide whether it does"
        return statement.without_optimum(
            Status.INFEASIBLE, f"{message}. Relax them, or give them slacks.", tol, solver
        )
    if not thorough and (columns := unbounded_along(form, statement.sizes, checkpoint)) is not None:
        message = (
            "The formulation is unbounded: the objective falls without limit along "
            f"{statement.name_variables(columns)}. Add a bound or a penalty, or check the signs."
        )
        return statement.without_optimum(Status.UNBOUNDED, message, tol, solver)
    return None
