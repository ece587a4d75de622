"""A CVXPY program whose parts have names, so that a loss or a rescaling can replace one of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

#: A CVXPY expression or constraint.
Expression: TypeAlias = Any
Parts: TypeAlias = Mapping[str, Expression]


@dataclass(frozen=True, eq=False)
class Program:
    """Minimise the sum of the terms in ``objective``, subject to ``constraints``."""

    symbols: Parts
    objective: Parts
    constraints: Parts

    @property
    def total(self) -> Expression:
        return sum(self.objective.values())

    def changed(self, **changes: Parts) -> Program:
        """With these symbols, terms or constraints added or replaced. ``None`` removes one."""
        merged = {name: {**getattr(self, name), **parts} for name, parts in changes.items()}
        return replace(
            self,
            **{name: {k: v for k, v in parts.items() if v is not None} for name, parts in merged.items()},
        )

    def substituted(self, symbol: str, meaning: Expression) -> Program:
        """With an expression in the place of one variable."""
        swap = {id(self.symbols[symbol]): meaning}
        objective, constraints = (
            {name: part.tree_copy(swap) for name, part in parts.items()}
            for parts in (self.objective, self.constraints)
        )
        return Program({**self.symbols, symbol: meaning}, objective, constraints)
