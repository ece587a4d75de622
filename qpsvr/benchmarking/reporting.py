"""The table of a benchmark, as plain text and as LaTeX."""

from __future__ import annotations

import math
import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from qpsvr.core.validation import as_count
from qpsvr.latex import escaped, number, tabular

#: A mean has at most this many significant digits, however small its error is.
_MOST_DIGITS = 6
#: The notes are wrapped to the table's width in characters, but not below this.
_NARROWEST = 55


class Metric(NamedTuple):
    """How a score is shown. scikit-learn negates an error, so that higher is better. Readers want it back."""

    name: str
    sign: int

    @classmethod
    def of(cls, scoring: str) -> Metric:
        name = "R²" if scoring == "r2" else scoring.removeprefix("neg_").replace("_", " ")
        return cls(name, -1 if scoring.startswith("neg_") else 1)


class Cell(NamedTuple):
    #: The mean and the error, or the mean alone. A failure has none.
    numbers: tuple[str, ...]
    failure: str = ""
    is_best: bool = False
    is_tied: bool = False
    is_uncertified: bool = False

    def text(self) -> str:
        mark = "*" if self.is_best else "=" if self.is_tied else " "
        return f"{self.failure or ' ± '.join(self.numbers)} {mark}{'†' if self.is_uncertified else ' '}"

    def latex(self) -> str:
        if self.failure:
            return self.failure
        value = r" \pm ".join(map(number, self.numbers))
        value = (
            rf"\mathbf{{{value}}}" if self.is_best else rf"\underline{{{value}}}" if self.is_tied else value
        )
        return rf"${value}^\dagger$" if self.is_uncertified else f"${value}$"


@dataclass(frozen=True)
class Report:
    models: list[str]
    #: The name of each data set with its cells, and then the mean ranks.
    rows: list[tuple[str, list[Cell]]]
    has_ranks: bool
    metric: Metric
    alpha: float
    #: The sentences that follow the key to the marks.
    remarks: list[str]

    @classmethod
    def of(
        cls,
        summary: pd.DataFrame,
        ranks: pd.Series,
        metric: Metric,
        alpha: float,
        conclusion: list[str],
        digits: int | None,
    ) -> Report:
        digits = None if digits is None else as_count(digits, "digits", at_least=0)
        models = list(summary["model"].unique())
        rows = [
            (str(name), _cells(part, metric.sign, alpha, digits))
            for name, part in summary.groupby("dataset", sort=False)
        ]
        if has_ranks := len(rows) > 1 and len(models) > 1:
            best = ranks.min() if summary["mean"].notna().any() else None
            cells = [Cell((f"{ranks[model]:.2f}",), is_best=ranks[model] == best) for model in models]
            rows.append(("Mean rank", cells))
        caveats = {
            "One split gives no error and no t test.": (summary["splits"] < 2).any(),
            "†: some fits have no proof of optimality, or did not converge.": summary["uncertified"].any(),
            "A model that failed on any split is ranked last.": summary["failed"].any(),
        }
        remarks = [caveat for caveat, applies in caveats.items() if applies] + conclusion
        return cls([str(model) for model in models], rows, has_ranks, metric, alpha, remarks)

    def text(self) -> str:
        cells = [[cell.text() for cell in cells] for _, cells in self.rows]
        table = pd.DataFrame(cells, [name for name, _ in self.rows], [f"{name}   " for name in self.models])
        with pd.option_context("display.unicode.east_asian_width", True):
            return "\n".join([table.to_string(), "", *self._notes(best="*", tied="=")])

    def latex(self, transpose: bool, notes: bool) -> str:
        plain = [["", *self.models], *([name, *(cell.text() for cell in cells)] for name, cells in self.rows)]
        grid = [
            ["", *map(escaped, self.models)],
            *([escaped(name), *(cell.latex() for cell in cells)] for name, cells in self.rows),
        ]
        if transpose:
            grid, plain = ([list(column) for column in zip(*table, strict=True)] for table in (grid, plain))
        width = max(_NARROWEST, sum(max(map(len, column)) for column in zip(*plain, strict=True)))
        lines = textwrap.wrap(" ".join(self._notes(best="Bold", tied="Underlined")), width) if notes else []
        has_footer = self.has_ranks and not transpose
        return tabular(
            grid[0],
            grid[1 : -1 if has_footer else None],
            "l" + "r" * (len(grid[0]) - 1),
            footer=grid[-1:] if has_footer else [],
            notes=[escaped(line) for line in lines],
        )

    def _notes(self, best: str, tied: str) -> list[str]:
        better = "lower" if self.metric.sign < 0 else "higher"
        return [
            f"Test {self.metric.name} ({better} is better): mean ± corrected standard error.",
            f"{best}: the best. {tied}: not significantly worse (corrected t test, α = {self.alpha:g}).",
            *self.remarks,
        ]


def _cells(summary: pd.DataFrame, sign: int, alpha: float, digits: int | None) -> list[Cell]:
    best = summary.loc[summary["rank"].idxmin()]
    decimals = _decimals(best["mean"], best["error"]) if digits is None else digits

    def cell(row: Any) -> Cell:
        if row.failed:
            return Cell((), f"failed ({row.failed} of {row.splits})")
        values = [sign * row.mean, row.error] if math.isfinite(row.error) else [sign * row.mean]
        numbers = tuple(_formatted(value, decimals) for value in values)
        return Cell(numbers, "", row.mean == best["mean"], row.p_value >= alpha, row.uncertified > 0)

    return [cell(row) for row in summary.itertuples()]


def _decimals(mean: float, error: float) -> int:
    """Enough for two significant digits of the best model's error."""
    size = max(error, abs(mean) * 10 ** (2 - _MOST_DIGITS)) if error > 0 else abs(mean) / 100
    return max(0, 1 - math.floor(math.log10(size))) if size > 0 else 2


def _formatted(value: float, decimals: int) -> str:
    fixed = f"{value:z.{decimals}f}"
    return fixed if len(fixed) <= _MOST_DIGITS + 4 else f"{value:.2e}"
