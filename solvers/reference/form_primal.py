"""A ``Formulation`` as it is written, in coordinates for its functions and in units near 1.

Nothing here uses the derived dual, except to find the multipliers of the atoms afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.lin_ops.lin_utils import get_id
from scipy.linalg import solve_triangular

from qpsvr._numerics.arrays import Vector, dense
from qpsvr._numerics.quantiles import median
from qpsvr.core.certificate.verdict import Verdict
from qpsvr.core.form.sizes import Sizes, value_size
from qpsvr.core.form.standard import Part, Point, StandardForm, Weights
from qpsvr.core.modelling.evaluator import Evaluator
from qpsvr.core.modelling.expressions import Call, distinct, key
from qpsvr.core.modelling.lowered import Lowered
from qpsvr.core.modelling.terms import degree, with_scaled_arguments
from qpsvr.core.outcome import Status
from qpsvr.core.program import Expression
from qpsvr.core.reductions.base import Task
from qpsvr.core.reductions.far_bounds import FarBounds
from qpsvr.core.reductions.far_targets import BackEndFarTargets
from qpsvr.core.reductions.repair import Repair
from qpsvr.core.reductions.scaling import typical_cost

from ..method import Job, Run
from .base import BackEndMethod, Reference
from .multipliers import by_conditions, by_program

_SIGNS = "nonneg", "nonpos", "pos", "neg"


class _Coordinates:
    """A function as its values = Φw, which keeps the dense Φ out of the other constraints."""

    def __init__(self, function: Part | Weights, sizes: Sizes, units: Vector) -> None:
        self.function = function
        w_units: Vector | float
        if isinstance(function, Weights):
            self.Phi, w_units = function.Phi, sizes.variables[function.columns]
        else:
            F, self.pivots = function.factor()
            self.Phi, w_units = F if F.size else np.zeros((len(F), 1)), median(units) / value_size(function)
        self.units, self.w_size = units / 10, float(np.max(w_units))
        w, values = cp.Variable(self.Phi.shape[1]), cp.Variable(len(units))
        self.w, self.values = cp.multiply(w_units / 10, w), cp.multiply(self.units, values)
        self.definition = (self.Phi * (w_units / 10) / self.units[:, None]) @ w == values

    def coefficients(self) -> Vector:
        coef, rank = np.zeros(len(self.Phi)), len(self.pivots)
        if rank:
            coef[self.pivots] = solve_triangular(self.Phi[self.pivots], self.w.value, lower=True, trans="T")
        return coef


class FormPrimal(BackEndMethod):
    """The user's own expressions are solved, so the units are put into those and not into the form."""

    reductions = Repair, FarBounds

    def __init__(self, solver: Reference, lowered: Lowered) -> None:
        super().__init__(solver)
        #: The objective of the last run.
        self._value = math.nan
        self.statement = lowered
        self._restate(lowered.sizes())

    def _restate(self, sizes: Sizes) -> None:
        self._sizes, lowered, lowering = sizes, self.statement, self.statement.lowering
        unknowns, units = lowering.unknowns, lowering.units(sizes)
        origin, columns = np.zeros(unknowns.size), lowering.presolved.columns
        origin[columns] = sizes.origin[: len(columns)]
        #: What each unknown is in terms of the back end's variables.
        self._meanings: dict[Hashable, Expression] = {key(norm): cp.Constant(0.0) for norm in unknowns.norms}
        self._functions: list[_Coordinates] = []
        for uses, function in zip(unknowns.uses, lowered.form.functions, strict=True):
            self._functions.append(f := _Coordinates(function, sizes, units[uses.columns]))
            self._meanings |= {
                key(call): f.values[unknowns.places[key(call)] - uses.columns.start] for call in uses.calls
            }
            self._meanings |= {key(norm): f.w for norm in unknowns.norms if norm.function == uses.function}
        domains = []
        for variable in unknowns.variables:
            own = {
                name: value
                for name, value in variable.attributes.items()
                if value is not None and value is not False
            }
            unit, start = (
                each[unknowns.places[key(variable)]].reshape(variable.shape, order="F")
                for each in (units, origin)
            )
            if own.keys() <= {"bounds"}:
                self._meanings[key(variable)] = start + cp.multiply(unit / 10, cp.Variable(variable.shape))
                domains += variable.domain
            elif own.keys() <= set(_SIGNS):  # CVXPY's rules may need the sign.
                self._meanings[key(variable)] = cp.multiply(unit / 10, cp.Variable(variable.shape, **own))
            else:
                self._meanings[key(variable)] = cp.Variable(variable.shape, **own)

        # The sizes of all expressions are read off at one random point.
        random = np.random.default_rng(0)
        self._variables = distinct(v for meaning in self._meanings.values() for v in meaning.variables())
        for variable in self._variables:
            variable.save_value(random.uniform(0.5, 1, variable.shape) * (-1 if variable.is_nonpos() else 1))
        self._objective = self._restated(lowering.objective)
        self._constraints = [
            self._scaled(each) for each in (*lowering.stated, *domains, *lowering.terms.translation)
        ]
        self._size = _size(self._objective - lowered.form.constant) / max(lowered.form.n_rows, 1)
        self._slacks = {
            key(slack): self._restated(node) for slack, node in lowering.terms.meanings if lowered.is_qp
        }
        for variable in self._variables:
            variable.save_value(None)

    def _restated(self, node: Expression) -> Expression:
        node = self.statement.lowering.terms.translated.get(id(node), [node])[0]
        if isinstance(node, Call | cp.Variable):
            return self._meanings[key(node.variables()[0])]
        if not node.args or node.is_constant():
            return node
        arguments = [self._restated(argument) for argument in node.args]
        if degree(node) is None:
            return node.copy(arguments)
        size = max((_size(each) for each in arguments if each.variables()), default=1.0)
        return with_scaled_arguments(node, arguments, size)

    def _scaled(self, constraint: Expression) -> tuple[Expression, Any]:
        """With both sides divided by the size of each entry, which is also returned."""
        sides = [self._restated(side) for side in constraint.args]
        if not isinstance(constraint, cp.constraints.Inequality | cp.constraints.Equality):
            copy = constraint.copy(sides)
            copy.constr_id = get_id()  # That of an unpickled constraint may be in use here.
            return copy, 1.0
        size = _entry_sizes(sides[0] - sides[1])
        return type(constraint)(sides[0] / size, sides[1] / size), size

    def program(self, task: Task) -> cp.Problem:
        if (sizes := self.statement.sizes(task.is_literal)) is not self._sizes:
            self._restate(sizes)
        if task.earlier is not None and 0 < (scale := self._scale(task.earlier)) < math.inf:
            self._size = scale / max(task.form.n_rows, 1)
        constraints = [each for each, _ in self._constraints] + [f.definition for f in self._functions]
        self._program = cp.Problem(cp.Minimize(self._with_weights_of(task.form) / self._size), constraints)
        return self._program

    def _with_weights_of(self, form: StandardForm) -> Expression:
        """The objective, with its losses lowered as ``FarBounds`` has done. The norms keep their weights."""
        stated, lowered = self.statement.form.dual.bounds, form.dual.bounds
        if not ((is_lowered := lowered < stated).any() and self._functions):
            return self._objective
        share = float((lowered[is_lowered] / stated[is_lowered]).max())
        norms = sum(
            f.function.weight / 2 * cp.sum_squares(f.w / f.w_size) * f.w_size**2 for f in self._functions
        )
        return share * self._objective + (1 - share) * norms

    def _scale(self, earlier: Verdict) -> float:
        return earlier.scale if self.statement.is_qp else abs(self._value)

    def run(self, job: Job) -> Run:
        run = super().run(job)
        if self.statement.is_qp:
            return run
        if not self.outcome.has_values:
            return run._replace(amend=partial(self._with_claim, self.outcome.claim))
        # Without a dual bound, the evidence is the back end's claim, or two runs that agree.
        earlier, self._value = self._value, float(self._program.value) * self._size
        # Below 1 its tolerances are absolute, but a second run is scaled by the first.
        size = abs(self._value - job.task.form.constant) / self._size
        is_fine = self.accuracy <= size or not math.isnan(earlier)
        agrees = run.status is not Status.MAX_ITER and math.isclose(self._value, earlier, rel_tol=job.tol)
        has_converged = agrees or (self.outcome.claim is Status.OPTIMAL and is_fine)
        found = [
            [v.value * self._size / unit for v in each.dual_variables] for each, unit in self._constraints
        ]

        def with_multipliers(answer: Any) -> Any:
            stated = (each if len(each) > 1 else each[0] for each in found[: len(answer.constraints)])
            return replace(run.amend(answer), multipliers=tuple(stated))

        return run._replace(amend=with_multipliers, has_converged=has_converged)

    def _with_claim(self, claim: Status, answer: Any) -> Any:
        if not claim.has_no_optimum:  # Large numbers make a back end claim either.
            return answer
        said = f"{self.backend.name} calls the formulation {claim}, but gives no witness to check."
        return replace(
            answer, message=f"{answer.solver} found no answer. {said} Check the limits and the signs."
        )

    def points(self, task: Task) -> Iterator[Point]:
        """With the back end's own functions, then with those of (9).

        Only they have a bound on a rounded K.
        """
        lowered, form = self.statement, task.form
        unknowns, x = lowered.lowering.unknowns, np.zeros(lowered.lowering.unknowns.size)
        meanings, found = (
            self._meanings | self._slacks,
            Evaluator({key(v): _value(v) for v in self._variables}),
        )
        for variable in unknowns.variables:
            x[unknowns.places[key(variable)]] = found(meanings[key(variable)]).value.ravel("F")
        weights = [f.w.value for f in self._functions if isinstance(f.function, Weights)]
        u = np.concatenate([x[lowered.lowering.presolved.columns], *weights])
        parts = [f for f in self._functions if isinstance(f.function, Part)]
        own = [f.coefficients() for f in parts]
        if not (lowered.is_qp and form.n_rows):
            yield Point(np.zeros(form.n_rows), u, own)
            return
        pairs = list(zip(form.parts, parts, strict=True))
        r = form.y - form.B @ u - sum(part.A @ f.values.value for part, f in pairs)
        if not parts and (beta := by_conditions(form, self._sizes, r)) is not None:
            yield Point(beta, u)
        wanted = [
            -np.asarray(f.definition.dual_value) * self._size / f.units / part.weight for part, f in pairs
        ]
        beta = by_program(form, self._sizes, r, wanted, typical_cost(task), self._has_solved)
        yield Point(np.zeros(form.n_rows) if beta is None else beta, u, own)
        if beta is not None and parts:
            yield Point(beta, u)

    def _has_solved(self, program: cp.Problem) -> bool:
        return self.call(program, self.backend.default_max_iter).has_values


def _value(variable: Expression) -> Any:
    """0 if the program does not have the variable."""
    value = variable.value if variable.sparse_idx is None else variable.value_sparse
    return np.zeros(variable.shape) if value is None else dense(value)


def _size(expression: Expression) -> float:
    numbers = {key(variable): _value(variable) for variable in expression.variables()}
    values = np.abs(Evaluator(numbers)(expression).value.ravel())
    values = values[np.isfinite(values) & (values > 0)]
    return median(values) if len(values) else 1.0


def _entry_sizes(excess: Expression) -> Any:
    """How far each entry of a constraint moves, or how far away its limit is if it is idle."""
    values = {key(variable): _value(variable) for variable in excess.variables()}
    magnitudes, zeros = ({name: share * np.abs(each) for name, each in values.items()} for share in (1, 0))
    value, terms = Evaluator(values, magnitudes)(excess)
    sizes = np.maximum(terms - Evaluator(zeros, zeros)(excess).size, -value / BackEndFarTargets.margin)
    return np.where(np.isfinite(sizes) & (sizes > 0), sizes, _size(excess))
