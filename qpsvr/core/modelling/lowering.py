"""From a formulation to its standard form."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy import sparse

from qpsvr._numerics.arrays import Index, Vector
from qpsvr._numerics.threads import using_threads

from ..form.sizes import Sizes, reach, spread_sizes
from ..form.standard import Part, StandardForm, Weights
from ..kernels import Precomputed
from ..kernels.definiteness import examine
from ..kernels.symmetry import symmetrise
from ..program import Expression
from ..scales import median
from .coefficients import Unknowns, Uses
from .mirrors import Tubes
from .presolve import Presolved
from .rows import Rows
from .terms import Terms

#: The attributes of a variable that are linear constraints.
_LINEAR = "nonneg", "nonpos", "pos", "neg", "bounds", "symmetric"


class Lowering:
    """For an objective and constraints without parameters. Raises ``ValueError`` on bad numbers or kernels.

    Where the formulation is not a QP, ``form`` only shows the sizes of its variables.
    """

    def __init__(self, objective: Expression, stated: Sequence[Expression]) -> None:
        self.variables = variables = cp.Problem(cp.Minimize(objective), list(stated)).variables()
        domains = [
            (variable, each) for variable in variables if _is_plain(variable) for each in _domain(variable)
        ]
        self.objective, self.constraints = objective, [*stated, *(each for _, each in domains)]
        self.stated = list(stated)
        names = [f"constraint {number}" for number in range(len(stated))]
        self.terms = terms = Terms(
            objective, self.constraints, names + [f"the bound on {v.name()}" for v, _ in domains]
        )
        terms.beyond_qp += [f"the attributes of {v.name()}" for v in variables if not _is_plain(v)]
        weights = [block.weight for block in terms.blocks if block.weight is not None]
        self.unknowns = Unknowns(
            [*variables, terms.objective, *weights, *(block.residual for block in terms.blocks)]
        )
        self.rows, self.entries, norm_weights = self._numbered()

        is_variable = np.arange(self.unknowns.size) >= self.unknowns.first_variable
        for weight in [*weights, *(weight for weight, _ in terms.norms)]:
            is_variable[self.unknowns.places[weight.id]] = False
        self.presolved = (
            Presolved(self.rows, np.flatnonzero(is_variable), [])
            if terms.beyond_qp
            else Presolved.of(self.rows, is_variable)
        )
        self.tubes = tubes = Tubes.of(rows := self.presolved.rows)
        with using_threads():
            self.parts = [
                self._part(uses, norm_weights.get(uses.function, 0.0)) for uses in self.unknowns.uses
            ]
        columns = self.presolved.columns
        self.form = StandardForm(
            tuple(self.parts), tubes.y, tubes.dual, tubes.M[:, columns], rows.c[columns], rows.constant
        ).with_weights()

    def _numbered(self) -> tuple[Rows, Index, dict[object, float]]:
        """The rows, the entry of its block that each is, and each function's λ."""
        terms, places = self.terms, self.unknowns.places
        M, y = self.unknowns.coefficients([terms.objective, *(block.residual for block in terms.blocks)])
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
                    2 * charged[places[block.weight.id]],
                )
                diagonal[own] = np.divide(1, slopes, out=np.zeros(len(slopes)), where=slopes > 0)
                cap[own] = np.multiply(slopes, block.knee, out=np.zeros(len(slopes)), where=slopes > 0)
                c[places[block.weight.id]] = 0.0
        norm_weights: dict[object, float] = {}
        for weight, norm in terms.norms:
            [place] = places[weight.id]
            norm_weights[norm.function], c[place] = norm_weights.get(norm.function, 0.0) + 2 * c[place], 0.0
        kept = np.flatnonzero(~is_void & (cap > 0))
        M = M[kept]
        M.eliminate_zeros()
        M.sort_indices()
        rows = Rows(
            M,
            y[kept],
            cap[kept],
            diagonal[kept],
            is_equality[kept],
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
        tested = examine(kernel, points, diagonal, np.arange(len(diagonal)), balanced=False)
        if tested.typical_shift:
            raise ValueError(
                f"The kernel of {name} has eigenvalues of about −{tested.typical_shift:.1g}, so ‖{name}‖² "
                "is not convex. If rounding is the cause, compute K in float64."
            )
        part = Part(
            kernel, points, tested, weight, self.tubes.M[:, uses.columns], self.presolved.rows.c[uses.columns]
        )
        if weight or part.has_features(np.inf):
            return part
        self.terms.beyond_qp.append(f"{name} without {name}.squared_norm in the objective")
        return replace(part, weight=1.0)

    @cached_property
    def sizes(self) -> Sizes:
        return Sizes.of(self.form)

    def x_of(self, u: Vector, values: Sequence[Vector]) -> Vector:
        """Given the form's variables, and the values of each of its ``parts``."""
        x, found = np.zeros(self.unknowns.size), iter(values)
        x[self.presolved.columns] = u[: len(self.presolved.columns)]
        for uses, function in zip(self.unknowns.uses, self.form.functions, strict=True):
            x[uses.columns] = (
                function.Phi @ u[function.columns] if isinstance(function, Weights) else next(found)
            )
        return self.presolved.completed(x)

    @cached_property
    def units(self) -> tuple[Vector, Vector]:
        """The size of each entry of x, and of each row before presolve."""
        sizes, first, count = self.sizes, self.unknowns.first_variable, len(self.parts)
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
        units, rows = spread_sizes(abs(sparse.hstack([*columns, M[:, first:]], format="csr")), known, count)
        of_values = [unit * np.where(ratio > 0, ratio, 1) for unit, ratio in zip(units, ratios, strict=False)]
        return np.concatenate([*of_values, units[count:]]), rows


def _domain(variable: Expression) -> list[Expression]:
    is_symmetric = variable.attributes["symmetric"] and variable.size > 1
    return [*variable.domain, *([cp.upper_tri(variable - variable.T) == 0] if is_symmetric else [])]


def _is_plain(variable: Expression) -> bool:
    return all(
        name in _LINEAR or value is None or value is False for name, value in variable.attributes.items()
    )
