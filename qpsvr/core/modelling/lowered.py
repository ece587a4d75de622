"""A formulation as the solvers see it: its standard form, and the ``Answer`` to a point of that form."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr._numerics.arrays import Index
from qpsvr._numerics.threads import using_threads

from ..form.sizes import Sizes
from ..form.standard import Point, Weights
from ..outcome import CAUSES, Status
from ..program import Expression
from ..statement import Statement, UnsupportedError
from .answer import Answer
from .expressions import substituted
from .judging import Judged, without_optimum
from .lowering import Lowering


class Lowered(Statement[Answer]):
    """A formulation with the present values of its parameters."""

    def __init__(
        self, objective: Expression, constraints: Sequence[Expression], parameters: Mapping[Any, Any]
    ) -> None:
        constants = {id(parameter): cp.Constant(value) for parameter, value in parameters.items()}
        self._stated, self._parameters = tuple(constraints), {p.id: value for p, value in parameters.items()}
        fixed = [substituted(each, constants) if constants else each for each in (objective, *constraints)]
        self.lowering = Lowering(fixed[0], fixed[1:])
        self.form = self.lowering.form
        self._variables = tuple(self.lowering.variables)

    @cached_property
    def sizes(self) -> Sizes:
        return self.lowering.sizes

    @property
    def is_qp(self) -> bool:
        return not self.lowering.terms.beyond_qp

    def with_dual(self, solver: str) -> Lowered:
        """Raises ``ValueError`` unless the formulation is a QP."""
        if not self.is_qp:
            name = self.lowering.terms.beyond_qp[0]
            raise UnsupportedError(
                f"{solver} needs a quadratic program, and cannot take {name}. Use CvxpyPrimal."
            )
        return self

    def within_fast_class(self, solver: str) -> Lowered:
        """Raises ``ValueError`` at a term outside the fast class, which ``Formulation`` defines."""
        if names := self.with_dual(solver).lowering.terms.beyond_fast_class:
            raise UnsupportedError(
                f"{solver} cannot take {names[0]}, which is outside the fast class. Use CvxpyPrimal."
            )
        return self

    def name_rows(self, rows: Index) -> str:
        lowering, tubes, edges = self.lowering, self.lowering.tubes, self.lowering.presolved.rows
        used = np.append(tubes.edges[rows[rows < len(tubes.y)]], tubes.lowers[np.isin(tubes.paired, rows)])
        blocks = np.append(edges.block[used], edges.cost_block[used])
        sources = sorted({lowering.terms.blocks[block].source for block in np.unique(blocks[blocks >= 0])})
        return _listed([lowering.terms.sources[source] for source in sources])

    def name_variables(self, columns: Index) -> str:
        unknowns, left = self.lowering.unknowns, self.lowering.presolved.columns
        places = left[columns[columns < len(left)]]
        counts = {v.name(): int(np.isin(unknowns.places[v.id], places).sum()) for v in unknowns.variables}
        for uses, function in zip(unknowns.uses, self.form.functions, strict=True):
            if isinstance(function, Weights):
                counts[uses.function.name] = len(np.intersect1d(columns, np.r_[function.columns]))
        return _listed(
            [name for name in sorted(counts, key=counts.__getitem__, reverse=True) if counts[name]]
        )

    def without_optimum(self, status: Status, message: str, tol: float, solver: str) -> Answer:
        certificate = without_optimum(math.inf if status is Status.INFEASIBLE else -math.inf, tol)
        return Answer(
            status=status,
            certificate=certificate,
            solver=solver,
            message=message,
            models={},
            numbers={},
            variables=self._variables,
            constraints=self._stated,
        )

    def answer(self, point: Point, tol: float, solver: str, otherwise: Status) -> Answer:
        with using_threads(), np.errstate(over="ignore", invalid="ignore"):
            judged = Judged(self.lowering, self.form, point, tol)
            certificate = judged.certificate()
        if not math.isfinite(certificate.primal_objective) and self.is_qp:
            if point.beta.any():  # The steps have diverged.
                return self.answer(self.form.origin(), tol, solver, otherwise)
            raise ValueError(
                "The objective overflows float64. Rescale the data and the weights to moderate sizes."
            )
        status, message = Status.OPTIMAL if certificate.certified else otherwise, ""
        if status is Status.FEASIBLE and not certificate.feasibility.relative <= tol:
            status = Status.INACCURATE
        if status is Status.FEASIBLE:
            message = certificate.verdict
        elif status is not Status.OPTIMAL:
            cause, remedy = CAUSES[status]
            if status in (Status.INACCURATE, Status.STALLED) and certificate.feasibility.relative > tol:
                remedy = f"The constraints may be infeasible, or nearly so. If not: {remedy}"
            message = f"{solver} {cause}. {certificate.verdict} {remedy}"
        unknowns = self.lowering.unknowns
        models = dict(zip((uses.function for uses in unknowns.uses), self.form.models(point), strict=True))
        return Answer(
            status=status,
            certificate=certificate,
            solver=solver,
            message=message,
            multipliers=tuple(judged.multipliers[: len(self._stated)]),
            models={norm.function: None for norm in unknowns.norms} | models,
            numbers=judged.numbers | self._parameters,
            variables=self._variables,
            constraints=self._stated,
            point=point,
        )


def _listed(names: list[str]) -> str:
    names = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
