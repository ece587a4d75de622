"""A formulation as the solvers see it: its standard form, and the ``Answer`` to a point of that form."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from qpsvr._numerics.arrays import Index, Vector
from qpsvr._numerics.threads import using_threads

from ..certificate.verdict import Verdict
from ..certificate.witnesses import Contradiction, Ray
from ..form.sizes import Sizes
from ..form.standard import Point
from ..outcome import Status, conclusion
from ..program import Expression
from ..statement import Statement, UnsupportedError
from .answer import Answer
from .assignment import Assignment
from .checking import CheckedAnswer, without_optimum
from .expressions import key, substituted
from .function import Values
from .lowering import Lowering
from .no_optimum import stated_contradiction, stated_direction
from .reading import Reading
from .witness import InfeasibilityWitness, UnboundednessWitness


class Lowered(Statement[Answer]):
    """A formulation with the present values of its parameters."""

    def __init__(
        self, objective: Expression, constraints: Sequence[Expression], parameters: Mapping[Any, Any]
    ) -> None:
        constants = {key(parameter): cp.Constant(value) for parameter, value in parameters.items()}
        self._stated, self._parameters = (
            tuple(constraints),
            {key(p): value for p, value in parameters.items()},
        )
        fixed = [substituted(each, constants) if constants else each for each in (objective, *constraints)]
        self.lowering = Lowering(fixed[0], fixed[1:])
        self.form = self.lowering.form
        self._variables = tuple(self.lowering.variables)

    def sizes(self, is_literal: bool = False) -> Sizes:
        return self.lowering.literal_sizes if is_literal else self.lowering.sizes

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

    def name_rows(self, rows: Index) -> str:
        lowering, tubes, edges = self.lowering, self.lowering.tubes, self.lowering.presolved.rows
        used = np.append(tubes.edges[rows[rows < len(tubes.y)]], tubes.lowers[np.isin(tubes.paired, rows)])
        blocks = np.append(edges.block[used], edges.cost_block[used])
        sources = sorted({lowering.terms.blocks[block].source for block in np.unique(blocks[blocks >= 0])})
        return _listed([lowering.terms.sources[source] for source in sources])

    def name_variables(self) -> str:
        x = np.zeros(self.lowering.unknowns.size)
        x[self.lowering.presolved.columns] = 1.0
        return self._name_entries(x)

    def start(self, given: Any) -> Point:
        """An ``Answer`` to a formulation with the same rows and variables. Its numbers may differ."""
        point = given.point if isinstance(given, Answer) else None
        if point is None or (len(point.beta), len(point.u)) != self.form.B.shape:
            raise ValueError("start must be an Answer to a formulation with the same terms and constraints.")
        return Point(point.beta, point.u)

    def _name_entries(self, x: Vector) -> str:
        """The unknowns that are not 0 in x, first those with the most entries. The user's own come first."""
        unknowns = self.lowering.unknowns
        counts: Counter[str] = Counter()
        for leaves in self._variables, unknowns.variables:
            for leaf in leaves if not counts.total() else []:
                name = leaf.function.name if isinstance(leaf, Values) else leaf.name()
                counts[name] += int(np.count_nonzero(x[unknowns.places.get(key(leaf), [])]))
        return _listed([name for name, count in counts.most_common() if count])

    def infeasible(
        self, witness: Contradiction, tol: float, solver: str, checkpoint: Callable[[], object]
    ) -> Answer | None:
        with np.errstate(all="ignore"):
            stated = stated_contradiction(self.lowering, self.form, witness)
        if stated is None:
            return None
        return self._without_optimum(stated, self.infeasibility_message(witness), tol, solver)

    def unbounded(self, ray: Ray, solver: str) -> Answer | None:
        if not self.lowering.is_whole:
            return None
        with using_threads(), np.errstate(all="ignore"):
            start = Reading(self.lowering, ray.start)
            if (x := stated_direction(self.lowering, start, ray)) is None:
                return None
        along = self.form.origin()._replace(u=ray.direction)
        witness = UnboundednessWitness(
            Assignment(**self._unknowns(ray.point, start.numbers)),
            Assignment(**self._unknowns(along, self.lowering.unknowns.numbers(x))),
            ray.slope,
        )
        message = (
            "The formulation is unbounded: the objective falls without limit along "
            f"{self._name_entries(x)}. Add a bound or a penalty, or check the signs."
        )
        return self._without_optimum(witness, message, ray.start.tol, solver)

    def _without_optimum(
        self, witness: InfeasibilityWitness | UnboundednessWitness, message: str, tol: float, solver: str
    ) -> Answer:
        is_infeasible = isinstance(witness, InfeasibilityWitness)
        return Answer(
            status=Status.INFEASIBLE if is_infeasible else Status.UNBOUNDED,
            certificate=without_optimum(math.inf if is_infeasible else -math.inf, tol),
            solver=solver,
            message=message,
            witness=witness,
            models={},
            numbers={},
            variables=self._variables,
            constraints=self._stated,
        )

    def view(self, verdict: Verdict, solver: str, otherwise: Status) -> Answer:
        checked, point, tol = CheckedAnswer.of(self.lowering, verdict), verdict.point, verdict.tol
        certificate = checked.certificate()
        if not math.isfinite(certificate.primal_objective) and self.is_qp:
            has_diverged = point.u.any() or not all(f.is_zero for f in verdict.upper.functions)
            if has_diverged:
                return self.answer(self.form.origin(), tol, solver, otherwise)
            raise ValueError(
                "The objective overflows float64. Rescale the data and the weights to moderate sizes."
            )
        has_failed = otherwise not in (Status.MAX_ITER, Status.MAX_TIME, Status.STOPPED)
        status, message = conclusion(certificate, solver, otherwise, checked.advice if has_failed else str)
        return Answer(
            status=status,
            certificate=certificate,
            solver=solver,
            message=message,
            multipliers=tuple(checked.multipliers[: len(self._stated)]),
            constraints=self._stated,
            point=point,
            **self._unknowns(point, checked.reading.numbers),
        )

    def _unknowns(self, point: Point, numbers: dict[Hashable, Any]) -> dict[str, Any]:
        """The fields of an ``Assignment``."""
        unknowns = self.lowering.unknowns
        models = dict(zip((uses.function for uses in unknowns.uses), self.form.models(point), strict=True))
        return {
            "models": {norm.function: None for norm in unknowns.norms} | models,
            "numbers": numbers | self._parameters,
            "variables": self._variables,
        }


def _listed(names: list[str]) -> str:
    names = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
