"""From a formulation to its standard form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import cvxpy as cp
import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Index, Vector
from qpsvr._numerics.quantiles import median
from qpsvr._numerics.threads import using_threads

from ..form.sizes import Sizes, reach, spread_sizes
from ..form.standard import Part, Sparse, StandardForm, Weights
from ..form.trend import free_trend
from ..kernels import KernelMatrix, Precomputed
from ..kernels.definiteness import TestedKernel, examine
from ..kernels.symmetry import symmetrise
from ..problem import PLAIN_ROWS
from ..program import Expression
from .coefficients import Unknowns, Uses
from .expressions import distinct, key
from .function import Values
from .mirrors import Tubes
from .presolve import Presolved
from .rows import Rows
from .sums import FEW
from .terms import Terms

#: The attributes of a variable that are linear constraints.
_LINEAR = "nonneg", "nonpos", "pos", "neg", "bounds", "symmetric"
#: A ``cumsum`` is always written out if that takes no more terms than this.
_FEW_TERMS = 2**17


class Lowering:
    """For an objective and constraints without parameters. Raises ``ValueError`` on bad numbers or kernels.

    Where it has atoms that no QP has, ``form`` holds only its linear constraints.
    """

    def __init__(self, objective: Expression, stated: Sequence[Expression]) -> None:
        self.variables = variables = distinct(v for each in (objective, *stated) for v in each.variables())
        domains = [
            (variable, each) for variable in variables if _is_plain(variable) for each in _domain(variable)
        ]
        self.objective, self.constraints = objective, [*stated, *(each for _, each in domains)]
        self.stated = list(stated)
        names = [f"constraint {number}" for number in range(len(stated))]
        self.terms = terms = Terms(objective, self.constraints, names + _names_of_bounds(domains))
        terms.beyond_qp += [f"the attributes of {v.name()}" for v in variables if not _is_plain(v)]
        #: Whether the rows state the whole formulation, except perhaps for a norm.
        self.is_whole = not terms.beyond_qp
        added = [variable for variable, _ in (*terms.meanings, *terms.translated.values())]
        weights = [block.weight for block in terms.blocks if block.weight is not None]
        self.unknowns = Unknowns(
            variables, [terms.objective, *weights, *added, *(block.residual for block in terms.blocks)]
        )
        #: The variables that are written out, and so are not among the form's.
        self._gone = [*weights, *(weight for weight, _ in terms.norms)]
        self.rows, self.entries, norm_weights = self._numbered()

        is_variable = np.arange(self.unknowns.size) >= self.unknowns.first_variable
        for variable in self._gone:
            is_variable[self.unknowns.places[key(variable)]] = False
        self.presolved = (
            Presolved.of(self.rows, is_variable, bool(self.unknowns.uses))
            if self.is_whole
            else Presolved(self.rows, np.flatnonzero(is_variable), [], self.rows)
        )
        self.tubes = tubes = Tubes.of(rows := self.presolved.rows, self.unknowns.first_variable)
        with using_threads():
            self.parts = [
                self._part(uses, norm_weights.get(uses.function, 0.0)) for uses in self.unknowns.uses
            ]
        columns = self.presolved.columns
        form = StandardForm(
            tuple(self.parts), tubes.y, tubes.dual, tubes.M[:, columns], rows.c[columns], rows.constant
        ).with_weights()
        with using_threads():
            self._with_every_row = form.with_parts(lambda part: _with_tested_kernel(form, part))
        self.form = self._with_every_row if self.is_whole else self._with_linear_constraints()

    def _with_linear_constraints(self) -> StandardForm:
        """The other rows only show the variables' sizes, and are made to ask for nothing."""
        form, is_added = self._with_every_row, np.ones(self.unknowns.size)
        for variable in self.variables:
            is_added[self.unknowns.places.get(key(variable), [])] = 0.0
        is_linear = np.isin(self.tubes.edges, np.concatenate([[], *self.own_rows]))
        is_linear &= abs(self.tubes.M) @ is_added == 0
        kept = np.append(is_linear, np.zeros(form.n_rows - len(is_linear), dtype=bool))
        lower, upper = np.where(kept, [form.dual.lower, form.dual.upper], 0.0)
        return replace(form, dual=replace(form.dual, lower=lower, upper=upper))

    @cached_property
    def rows_of(self) -> list[Index]:
        """The rows that come from each constraint. Those come first, and in their order."""
        sources = np.array([block.source for block in self.terms.blocks], dtype=np.intp)[self.rows.block]
        ends = np.searchsorted(sources, np.arange(len(self.constraints) + 1))
        return [np.arange(start, stop) for start, stop in pairwise(ends)]

    @cached_property
    def own_rows(self) -> list[Index]:
        """Those of them that are its entries, so that their multipliers are its own."""
        is_own = np.array([block.is_own for block in self.terms.blocks], dtype=bool)[self.rows.block]
        return [rows[is_own[rows]] for rows in self.rows_of]

    def _with_sums_written_out(self, M: Sparse, y: Vector) -> tuple[Sparse, Vector]:
        """Each ``cumsum`` is replaced by its terms, in the objective and the rows, unless they are too many.

        One of plain variables can then stay a variable itself, since presolve takes those out in exchange.
        """
        stop, plain = len(y), {key(v) for v in self.variables if not isinstance(v, Values)}
        for each in reversed(list(self.terms.sums)):
            size, columns = each.variable.size, self.unknowns.places[key(each.variable)]
            own, stop = slice(stop - size, stop), stop - size
            is_other = np.ones(len(y))
            is_other[own] = 0.0
            uses = sparse.diags_array(is_other) @ M[:, columns]
            can_stay = each.shift is None or plain.issuperset(map(key, each.stated.variables()))
            R = each.written_out(uses, max(_FEW_TERMS, uses.nnz + FEW * size) if can_stay else PLAIN_ROWS**2)
            if R is not None:
                is_kept = sparse.diags_array(1.0 - np.isin(np.arange(M.shape[1]), columns))
                M, y = sparse.diags_array(is_other) @ (M + R @ M[own]) @ is_kept, is_other * (y + R @ y[own])
                self._gone.append(each.variable)
            elif can_stay:
                self.terms.meanings.append((each.variable, each.stated))
            else:
                raise ValueError(
                    f"A cumsum of {size:,} entries has over {PLAIN_ROWS**2:,} terms. State it as a variable "
                    "s, with the constraints s[0] == x[0] and cp.diff(s) == x[1:]."
                )
        return sparse.csr_array(M), y

    def _numbered(self) -> tuple[Rows, Index, dict[object, float]]:
        """The rows, the entry of its block that each is, and each function's λ."""
        terms, places = self.terms, self.unknowns.places
        M, y = self.unknowns.coefficients([terms.objective, *(block.residual for block in terms.blocks)])
        M, y = self._with_sums_written_out(M, y)
        c, constant, M, y = -M[[0]].toarray().ravel(), float(y[0]), M[1:], y[1:]
        sizes = [block.residual.size for block in terms.blocks]
        blocks = np.repeat(np.arange(len(sizes)), sizes)
        entries = np.arange(len(y)) - np.repeat(np.cumsum(sizes) - sizes, sizes).astype(np.intp)
        is_equality = np.array([block.is_equality for block in terms.blocks], dtype=bool)[blocks]
        if not (np.isfinite(c).all() and math.isfinite(constant)):
            raise ValueError("The objective has a weight or a constant that is NaN or infinite.")
        is_void = (y == -np.inf) & ~is_equality  # An infinite end constrains nothing.
        if (is_bad := ~(np.isfinite(y) | is_void) | ~np.isfinite(abs(M).sum(axis=1))).any():
            name = terms.sources[terms.blocks[blocks[is_bad.argmax()]].source]
            raise ValueError(
                f"{name[0].upper()}{name[1:]} has NaN or infinity in entry {entries[is_bad.argmax()]}."
            )

        cap, diagonal, charged = np.full(len(y), np.inf), np.zeros(len(y)), c.copy()
        for number, block in enumerate(terms.blocks):
            if block.weight is not None:
                own, slopes = (
                    slice(*np.searchsorted(blocks, [number, number + 1])),
                    2 * charged[places[key(block.weight)]],
                )
                diagonal[own] = np.divide(1, slopes, out=np.zeros(len(slopes)), where=slopes > 0)
                cap[own] = np.multiply(slopes, block.knee, out=np.zeros(len(slopes)), where=slopes > 0)
                c[places[key(block.weight)]] = 0.0
        norm_weights: dict[object, float] = {}
        for weight, norm in terms.norms:
            [place] = places[key(weight)]
            norm_weights[norm.function], c[place] = norm_weights.get(norm.function, 0.0) + 2 * c[place], 0.0
        is_void |= is_equality & (y == 0) & (np.diff(M.indptr) == 0)  # So does 0 = 0.
        kept = np.flatnonzero(~is_void & (cap > 0))
        M = M[kept]
        M.eliminate_zeros()
        M.sort_indices()
        rows = Rows(
            M,
            abs(M),
            y[kept],
            cap[kept],
            diagonal[kept],
            is_equality[kept],
            np.arange(len(kept)),
            blocks[kept],
            np.full(len(kept), -1),
            c,
            constant,
        )
        return rows, entries[kept], norm_weights

    def _part(self, uses: Uses, weight: float) -> Part:
        kernel, points, name = uses.kernel, uses.points, uses.function.name
        if isinstance(kernel, Precomputed):
            symmetrise(points)
        diagonal = kernel.diagonal(points)
        if not np.isfinite(diagonal).all():
            raise ValueError(
                f"The kernel of {name} is not finite at one of its points. "
                "Standardise X, or lower gamma or the degree."
            )
        # The test needs to know the trend beside the function, and so comes once the form is whole.
        tested = TestedKernel(KernelMatrix.of(kernel, points, diagonal), np.arange(len(diagonal)))
        part = Part(
            kernel, points, tested, weight, self.tubes.M[:, uses.columns], self.presolved.rows.c[uses.columns]
        )
        if weight or part.has_features(np.inf):
            return part
        self.terms.beyond_qp.append(f"{name} without {name}.squared_norm in the objective")
        return replace(part, weight=1.0)

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes.of(self._with_every_row)

    @cached_property
    def literal_sizes(self) -> Sizes:
        return Sizes.of(self._with_every_row, is_literal=True)

    def x_of(self, u: Vector, values: Sequence[Vector]) -> Vector:
        """Given the form's variables, and the values of each of its ``parts``."""
        x, found = np.zeros(self.unknowns.size), iter(values)
        x[self.presolved.columns] = u[: len(self.presolved.columns)]
        for uses, function in zip(self.unknowns.uses, self.form.functions, strict=True):
            x[uses.columns] = (
                function.Phi @ u[function.columns] if isinstance(function, Weights) else next(found)
            )
        return self.presolved.completed(x)

    def units(self, sizes: Sizes) -> Vector:
        """The size of each entry of x, given the form's."""
        first, count = self.unknowns.first_variable, len(self.parts)
        known, of_parts = np.full(count + self.unknowns.size - first, np.nan), iter(sizes.functions)
        known[count + self.presolved.columns - first] = sizes.variables[: len(self.presolved.columns)]
        ratios = [reach(part, sparse.eye_array(len(part.c))).toarray().ravel() for part in self.parts]
        for place, function in enumerate(self.form.functions):
            if isinstance(function, Weights):
                ranges = (np.abs(function.Phi) * sizes.variables[function.columns]).max(axis=1)
                known[place] = median(ranges / np.where(ratios[place] > 0, ratios[place], np.inf)) or np.nan
            else:
                known[place] = next(of_parts)
        M = self.rows.M
        columns = [
            reach(part, M[:, uses.columns]) for part, uses in zip(self.parts, self.unknowns.uses, strict=True)
        ]
        units, _ = spread_sizes(abs(sparse.hstack([*columns, M[:, first:]], format="csr")), known, count)
        of_values = [unit * np.where(ratio > 0, ratio, 1) for unit, ratio in zip(units, ratios, strict=False)]
        return np.concatenate([*of_values, units[count:]])


def _with_tested_kernel(form: StandardForm, part: Part) -> Part:
    if part.kernel.known_semidefinite:
        return part
    diagonal, rows = part.tested.operator.diagonal, part.tested.rows
    return replace(part, tested=examine(part.kernel, part.points, diagonal, rows, free_trend(form, part)))


def _domain(variable: Expression) -> list[Expression]:
    if not (variable.attributes["symmetric"] and variable.shape[-1] > 1):
        return list(variable.domain)
    places, entries = np.arange(variable.size).reshape(variable.shape, order="F"), cp.vec(variable, order="F")
    above, below = np.triu_indices(variable.shape[-1], 1)
    return [
        *variable.domain,
        entries[places[..., above, below].ravel()] == entries[places[..., below, above].ravel()],
    ]


def _names_of_bounds(domains: list[tuple[Expression, Expression]]) -> list[str]:
    """No two are equal."""
    names = [f"the bound on {variable.name()}" for variable, _ in domains]
    repeats = [names[:place].count(name) for place, name in enumerate(names)]
    return [f"{name} #{count + 1}" if count else name for name, count in zip(names, repeats, strict=True)]


def _is_plain(variable: Expression) -> bool:
    return all(
        name in _LINEAR or value is None or value is False for name, value in variable.attributes.items()
    )
