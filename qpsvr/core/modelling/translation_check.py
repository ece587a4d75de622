"""Check the translation, which a lower bound or a witness would otherwise have to trust.

A translation that is stricter than the formulation has a valid gap of its own. So it is checked in two steps:

- The multipliers are taken back through presolve. They must have the signs that the user's constraints ask
  for, keep within their costs, make the Lagrangian stationary, and leave no more of a gap than in the form.
- That Lagrangian is the user's only if the rows before presolve are. So they are compared with the user's own
  expressions, at the answer and at random points on both sides of it, where each kink shows its two slopes.

What CVXPY makes of an atom such as ``max`` is taken as given, and only its rows are checked.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qpsvr._numerics.arrays import EPS, Mask, Vector

from ..certificate.bounds import ERROR_MARGIN, growth, is_negligible, largest_asked
from ..form.standard import StandardForm, Weights
from ..kernels import Precomputed
from ..kernels.derivatives import Functionals
from ..kernels.items import Items
from ..program import Expression
from ..row_losses import RowLosses
from .evaluator import Evaluator, is_equality
from .expressions import key
from .lowering import Lowering
from .reading import Multipliers

#: Two ways to compute a number agree if they differ by less than this share of its terms.
_AGREEMENT = EPS**0.5


class Fault(NamedTuple):
    cause: str
    remedy: str


DEPENDENT_ROWS = Fault(
    "some constraints are nearly dependent",
    "Centre and scale their columns, and leave out any that follow from the others or contradict them.",
)


def _in_translation(what: str) -> Fault:
    return Fault(f"the translation to the standard form fails its check: {what}", "Please report this.")


class TranslationCheck:
    """Each method names the faults that it finds."""

    def __init__(self, lowering: Lowering) -> None:
        self.lowering, self.rows, blocks = lowering, lowering.rows, lowering.terms.blocks
        #: For each block, the constraint whose entries its rows are, if there is one.
        self._stated: list[Expression | None] = [
            lowering.constraints[block.source] if block.is_own else block.constraint for block in blocks
        ]
        # The constraint itself says whether it is an equality, and not its rows.
        kinds = [
            block.is_equality if stated is None else is_equality(stated)
            for block, stated in zip(blocks, self._stated, strict=True)
        ]
        self._is_equality = np.array(kinds, dtype=bool)[self.rows.block]
        self._dual: RowLosses = self.rows.dual(self._is_equality)

    def of_multipliers(self, found: Multipliers, counted: Mask) -> Iterator[Fault]:
        """Their rounding must be negligible beside the costs, and beside those of the ``counted`` rows."""
        beta, dual, M = found.beta, self._dual, self.rows.M
        is_outside = np.abs(beta - np.clip(beta, dual.lower, dual.upper)) > _AGREEMENT * found.sizes
        if is_outside.any():
            yield _in_translation(
                f"a multiplier of {self._name(is_outside)} has the wrong sign, or exceeds its cost"
            )
        if not (np.abs(found.pull - found.expected) <= _AGREEMENT * found.terms).all():
            yield _in_translation("the multipliers do not make the Lagrangian stationary")
        forces = np.abs(found.costs) + np.abs(found.expected) + abs(M).T @ np.abs(counted * beta)
        if not is_negligible(EPS * found.terms, M, found.sizes, forces):
            yield DEPENDENT_ROWS

    def of_gap(self, found: Multipliers, x: Vector, sizes: Vector, allowed: float) -> Iterator[Fault]:
        """``sizes`` are those of x's terms. The rows' terms of the gap may add up to ``allowed``."""
        rows, dual = self.rows, self._dual
        beta, r = np.clip(found.beta, dual.lower, dual.upper), rows.y - rows.M @ x
        rounding = growth(dual, beta, r, EPS * (np.abs(rows.y) + abs(rows.M) @ sizes))
        rounding += EPS * found.sizes * np.abs(r)
        if np.maximum(np.abs(dual.row_gaps(beta, r)) - ERROR_MARGIN * rounding, 0).sum() > allowed:
            yield _in_translation("the multipliers are not complementary to the stated constraints")

    def of_rows(self, x: Vector, form: StandardForm | None, counted: Mask | bool = True) -> Iterator[Fault]:
        """The ``counted`` rows near x. With a ``form``, which has each λ, the objective is compared too."""
        rows, random = self.rows, np.random.default_rng(0)
        yield from self._of_points()
        terms = abs(rows.M) @ np.abs(x)
        is_idle = rows.y - rows.M @ x < -np.abs(rows.y) / 2
        reach = largest_asked(rows.M, terms + ~is_idle * np.abs(rows.y))
        step = random.normal(size=len(x)) * np.where(reach > 0, reach, 1.0)
        for side in 0, 1, -1:
            yield from self._at(x + side * step, form, counted)

    def _of_points(self) -> Iterator[Fault]:
        """A call's entries of x must be at its own points. Only tables of numbers can be compared."""
        for uses in self.lowering.unknowns.uses:
            for call in uses.calls:
                if isinstance(uses.kernel, Precomputed) or isinstance(call.points, Items):
                    continue
                found = Functionals.of(uses.points)[
                    self.lowering.unknowns.places[key(call)] - uses.columns.start
                ]
                if (found.points != call.points).sum() or [kind for kind, _, _ in found.kinds] != [
                    call.derivative
                ]:
                    yield _in_translation(f"{call.name()} is taken at other points")

    def _at(self, x: Vector, form: StandardForm | None, counted: Mask | bool) -> Iterator[Fault]:
        lowering, rows, unknowns = self.lowering, self.rows, self.lowering.unknowns
        values, sizes = unknowns.numbers(x), np.abs(x)
        norms = self._norms(form, sizes) if form else {}
        values |= {key(each): np.array(norms.get(each.function, (0, 0.0))[1]) for each in unknowns.norms}
        stated = Evaluator(values, {name: np.abs(value) for name, value in values.items()})
        # A variable that was added for an atom takes that atom's value. The atoms have none of those.
        for variable, atom in [*lowering.terms.meanings, *lowering.terms.translated.values()]:
            values[key(variable)], size = stated(atom)
            at = unknowns.places[key(variable)]
            x[at], sizes[at] = values[key(variable)].ravel("F"), size.ravel("F")
        r, terms = rows.y - rows.M @ x, np.abs(rows.y) + abs(rows.M) @ sizes

        excess, is_compared = r.copy(), rows.is_hard
        for number, constraint in enumerate(self._stated):
            own = slice(*np.searchsorted(rows.block, [number, number + 1]))
            if constraint is not None:
                value, size = (each.ravel("F")[lowering.entries[own]] for each in stated.excess(constraint))
                excess[own], terms[own], is_compared[own] = r[own] - value, terms[own] + size, True
        is_stricter = ~(np.where(self._is_equality, np.abs(excess), excess) <= _AGREEMENT * terms)
        if (is_stricter := is_stricter & is_compared & counted).any():
            yield _in_translation(f"the rows of {self._name(is_stricter)} ask more than it does")
        if form:
            objective, size = (each.item() for each in stated(lowering.objective))
            ours = rows.constant + rows.c @ x + self._dual.losses(r).sum()
            ours += sum(weight * norm**2 / 2 for weight, norm in norms.values())
            if not ours - objective <= _AGREEMENT * (size + np.abs(rows.c) @ sizes):
                yield _in_translation("the rows cost more than the objective does")

    def _norms(self, form: StandardForm, sizes: Vector) -> dict[object, tuple[float, float]]:
        """Each function's λ, and a norm of about the size that its values ask for."""
        lowering = self.lowering
        found: dict[object, tuple[float, float]] = {}
        for uses, function, part in zip(lowering.unknowns.uses, form.functions, lowering.parts, strict=True):
            weight = (part if isinstance(function, Weights) else function).weight
            found[uses.function] = (
                weight,
                sizes[uses.columns].max() / (part.tested.operator.sizes.max() or 1),
            )
        return found

    def _name(self, is_wrong: Mask) -> str:
        terms = self.lowering.terms
        return terms.sources[terms.blocks[int(self.rows.block[is_wrong.argmax()])].source]
