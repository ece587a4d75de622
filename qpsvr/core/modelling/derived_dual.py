"""The dual of a formulation in symbols: one for each block of multipliers, and one for each array of data."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qpsvr._numerics.arrays import Index, Vector

from ..form.standard import Sparse
from .expressions import key
from .lowering import Lowering

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_LATEX = {
    **{"α": r"\alpha", "β": r"\beta ", "ε": r"\varepsilon ", "ᵀ": r"^\top ", "½": r"\tfrac12 ", "−": "-"},
    **{
        "≤": r"\le",
        "≥": r"\ge",
        "²": "^2",
        "‖": r"\|",
        "∘": r"\circ ",
        "·": r"\cdot ",
        "Σ": r"\mathbf 1^\top ",
    },
}
#: A coefficient, and what it multiplies.
_Term = tuple[float, str]


@dataclass(frozen=True, eq=False)
class _Multipliers:
    """A block of them, whose rows come from one constraint or term."""

    source: str
    rows: Index
    y: Vector
    lower: Vector
    upper: Vector
    epsilon: Vector
    diagonal: Vector
    symbol: str = ""


class DerivedDual:
    """It prints as text, shows as a formula in a notebook, and ``latex()`` gives that formula.

    Its maximum is the minimum of the formulation. Data that differ from row to row get a letter.
    """

    def __init__(self, lowering: Lowering) -> None:
        self._rows = rows = lowering.presolved.rows
        self._letters: dict[str, list[Any]] = {}
        self._blocks = _named(_joined(lowering))
        #: Each symbol with what it stands for.
        self.legend = [
            (m.symbol, f"{len(m.y)} multiplier{'s' * (len(m.y) != 1)} of {m.source}") for m in self._blocks
        ]
        terms = [term for block in self._blocks for term in self._own_terms(block)]
        #: Each constraint, with the unknown of the primal that it belongs to.
        self.constraints: list[tuple[str, str]] = []
        several = len(lowering.parts) > 1
        for number, (uses, part) in enumerate(
            zip(lowering.unknowns.uses, lowering.parts, strict=True), start=1
        ):
            mark, columns = _subscript(number) * several, np.arange(uses.columns.start, uses.columns.stop)
            calls = np.unique(uses.first_call)
            pulls = [self._pull(columns[uses.first_call == call]) for call in calls]
            v = f"[{'; '.join(pulls)}]" if len(pulls) > 1 else pulls[0]
            at = ", ".join(uses.calls[call].name() for call in calls)
            self.legend.append((f"K{mark}", f"the Gram matrix of {uses.function.kernel} for {at}"))
            if not part.weight:
                self.constraints.append((f"K{mark}({v}) = 0", uses.function.name))
                continue
            if len(pulls) > 1 or len(v) > 12:
                self.constraints.append((f"v{mark} = {v}", uses.function.name))
                v = f"v{mark}"
            v = v if re.fullmatch("−?[αβv][₀-₉]*", v) else f"({v})"
            terms.append((-1 / part.weight / 2, f"{v.removeprefix('−')}ᵀK{mark}{v.removeprefix('−')}"))
        for variable in lowering.unknowns.variables:
            if len(
                columns := np.intersect1d(lowering.unknowns.places[key(variable)], lowering.presolved.columns)
            ):
                self.constraints.append((f"{self._pull(columns)} = 0", variable.name()))
        self.constraints += [(bounds, "") for block in self._blocks if (bounds := self._bounds(block))]
        self.objective = _sum([*terms, (rows.constant, "")])
        for letter, meaning in _MEANINGS.items():
            if count := len(self._letters.get(letter, [])):
                self.legend.append((", ".join(letter + _subscript(k + 1) for k in range(count)), meaning))

    def _letter(self, letter: str, data: Any) -> _Term:
        """A sign and a symbol for an array. Arrays that are equal but for their sign share one."""
        known = self._letters.setdefault(letter, [])
        for number, other in enumerate(known, start=1):
            for sign in 1, -1:
                if other.shape == data.shape and abs(data - sign * other).max() <= 1e-12 * abs(other).max():
                    return sign, letter + _subscript(number)
        known.append(data)
        return 1, letter + _subscript(len(known))

    def _number_or_letter(self, letter: str, values: Vector) -> _Term:
        return (float(values[0]), "") if _is_constant(values) else self._letter(letter, values)

    def _own_terms(self, block: _Multipliers) -> list[_Term]:
        a, y, offset = block.symbol, block.y, 0.0
        for other in self._blocks:  # The two edges of a tube share their y.
            if (
                other is not block
                and len(other.y) == len(y)
                and _is_constant(y + other.y, y)
                and not _is_constant(y)
            ):
                y, offset = (y - other.y) / 2, float(np.mean(y + other.y)) / 2
                break
        sign, name = self._number_or_letter("y", y)
        if name and abs(offset) > 1e-12 * np.abs(y).max():
            name = f"({_sum([(1, name), (sign * offset, '')])})"
        terms = [(sign, f"{name}ᵀ{a}" if name else _total(a, len(y)))]
        size, name = self._number_or_letter("ε", block.epsilon)
        terms.append((-size, f"{name}ᵀ|{a}|" if name else f"‖{a}‖₁"))
        size, name = self._number_or_letter("d", block.diagonal)
        return [*terms, (-size / 2, f"{name}ᵀ({a}∘{a})" if name else f"‖{a}‖²")]

    def _pull(self, columns: Index) -> str:
        """Mᵀα − c on these columns."""
        terms = [self._product(self._rows.M[block.rows][:, columns], block.symbol) for block in self._blocks]
        size, name = self._number_or_letter("c", self._rows.c[columns])
        return _sum([*terms, (-size, name)])

    def _product(self, M: Sparse, symbol: str) -> _Term:
        """Mᵀα."""
        if not M.nnz:
            return 0.0, ""
        is_diagonal = M.shape[0] == M.shape[1] and M.nnz == np.count_nonzero(M.diagonal())
        if is_diagonal or M.shape[1] == 1:
            size, name = self._number_or_letter("a", M.diagonal() if is_diagonal else M.toarray().ravel())
            if is_diagonal:
                return size, f"{name}∘{symbol}" if name else symbol
            return size, f"{name}ᵀ{symbol}" if name else _total(symbol, M.shape[0])
        sign, name = self._letter("A", M)
        return sign, f"{name}ᵀ{symbol}"

    def _bounds(self, block: _Multipliers) -> str:
        lower, upper = (
            None if np.isinf(side).all() else _sum([self._number_or_letter("C", np.nan_to_num(np.abs(side)))])
            for side in (block.lower, block.upper)
        )
        if upper is None:
            return "" if lower is None else f"{block.symbol} ≥ {_negated(lower)}"
        return (
            f"{block.symbol} ≤ {upper}" if lower is None else f"{_negated(lower)} ≤ {block.symbol} ≤ {upper}"
        )

    def __repr__(self) -> str:
        width = max((len(text) for text, owner in self.constraints if owner), default=0)
        conditions = [f"{text:{width}}    ({owner})" if owner else text for text, owner in self.constraints]
        meanings = [f"{symbol}: {meaning}" for symbol, meaning in self.legend]
        sections = ("maximise", [self.objective]), ("subject to", conditions), ("where", meanings)
        return "\n".join(
            f"{heading * (not k):12}{line}" for heading, lines in sections for k, line in enumerate(lines)
        )

    def latex(self) -> str:
        """An ``aligned`` environment of amsmath, for use in display mathematics."""
        lines = [rf"\max \quad & {_latex(self.objective)}"]
        for number, (text, _) in enumerate(self.constraints):
            lines.append((r"\text{subject to} \quad " * (not number)) + f"& {_latex(text)}")
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"


_MEANINGS = {
    "y": "the rows' constants, such as the targets",
    "ε": "the half-widths of tubes",
    "d": "the reciprocal weights of squares",
    "C": "the rows' costs",
    "a": "coefficients, one per row",
    "A": "matrices of coefficients",
    "c": "the objective's linear terms",
}


def _joined(lowering: Lowering) -> list[_Multipliers]:
    """The blocks. The two edges of one term, such as a square or an absolute value, are one."""
    rows, terms = lowering.presolved.rows, lowering.terms
    keys, groups = np.unique(np.column_stack([rows.block, rows.cost_block]), axis=0, return_inverse=True)
    blocks: list[_Multipliers] = []
    sources: list[int] = []
    for group, (block, _) in enumerate(keys):
        own, source = np.flatnonzero(groups == group), terms.blocks[block].source
        y, lower, diagonal = rows.y[own], np.where(rows.is_equality[own], -np.inf, 0.0), rows.diagonal[own]
        for place, other in enumerate(blocks):
            if sources[place] != source or len(other.rows) != len(own) or other.lower.any():
                continue
            epsilon = -(other.y + y) / 2
            is_mirror = not (rows.M[other.rows] + rows.M[own]).count_nonzero() and np.array_equal(
                other.diagonal, diagonal
            )
            if is_mirror and (epsilon >= 0).all():
                epsilon = np.full(len(y), epsilon.mean()) if _is_constant(epsilon, y) else epsilon
                blocks[place] = replace(other, y=other.y + epsilon, lower=-rows.cap[own], epsilon=epsilon)
                break
        else:
            blocks.append(_Multipliers(terms.sources[source], own, y, lower, rows.cap[own], 0 * y, diagonal))
            sources.append(source)
    return blocks


def _named(blocks: list[_Multipliers]) -> list[_Multipliers]:
    """α for multipliers that are not negative, and β for the others."""
    letters = ["β" if block.lower.any() else "α" for block in blocks]
    return [
        replace(
            block,
            symbol=letter + _subscript(letters[: place + 1].count(letter)) * (letters.count(letter) > 1),
        )
        for place, (block, letter) in enumerate(zip(blocks, letters, strict=True))
    ]


def _is_constant(values: Vector, beside: Vector | float = 0.0) -> bool:
    return bool(np.ptp(values) <= 1e-12 * max(np.abs(values).max(), np.abs(beside).max()))


def _total(symbol: str, count: int) -> str:
    return "Σ" * (count > 1) + symbol


def _sum(terms: list[_Term]) -> str:
    text = ""
    for factor, name in terms:
        if factor:
            number = f"{abs(factor):.6g}"
            number = {"1": "", "0.5": "½"}.get(number, f"{number}·") if name else number
            text += f" {'−' if factor < 0 else '+'} {number}{name}"
    return ("−" * text.startswith(" −") + text[3:]) or "0"


def _negated(text: str) -> str:
    return text if text == "0" else f"−{text}"


def _subscript(number: int) -> str:
    return str(number).translate(_SUBSCRIPTS)


def _latex(text: str) -> str:
    digits = {subscript: digit for digit, subscript in _SUBSCRIPTS.items()}
    text = re.sub(r"([\d.]+)e([-+])0*(\d+)", lambda m: rf"{m[1]} \times 10^{{{m[2].strip('+')}{m[3]}}}", text)
    text = re.sub("[₀-₉]+", lambda found: f"_{{{found[0].translate(digits)}}}", text)
    return re.sub(r"\\alpha(?=[A-Za-z])", r"\\alpha ", "".join(_LATEX.get(letter, letter) for letter in text))
