"""Pictures of tidy tables: traces, solution paths and searches. A table may come from a CSV file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from qpsvr._numerics.arrays import EPS
from qpsvr.comparison.attempts import distinct_names
from qpsvr.core.outcome import Progress
from qpsvr.core.solution import Solution

from .fonts import with_fonts
from .style import axes, legend, literal, series_style

_LABELS = {"epsilon": "ε", "gamma": "γ", "nu": "ν", "seconds": "time (s)", "gap": "relative duality gap"}
#: The most markers on a line, and the most ticks on an axis of a grid.
_MARKS, _TICKS = 12, 6


def convergence(
    traces: Any, *, x: str = "seconds", y: str = "gap", tol: float | None = None, ax: Axes | None = None
) -> Axes:
    """The gap against time, a line for each solver. ``x`` and ``y`` may be any fields of ``Progress``.

    ``traces`` is a Solution made with ``trace=True``, its trace, a list of Solutions, a dict from names to
    either, or a table with the columns ``solver``, ``x`` and ``y``. An exact 0 is drawn at rounding level.
    """
    table = traces if isinstance(traces, pd.DataFrame) else _trace_table(traces)
    _require(table, "solver", x, y)
    ax = axes(ax)
    logarithmic = y in ("gap", "violation")
    lines = [
        _line(ax, index, rows[x], rows[y].abs().clip(lower=EPS) if logarithmic else rows[y], name)
        for index, (name, rows) in enumerate(table.groupby("solver", sort=False))
    ]
    if tol is not None:
        lines.append(ax.axhline(tol, color="0.5", linewidth=0.6, label=f"tol = {tol:g}"))
    ax.set(xlabel=_label(x), ylabel=_label(y), yscale="log" if logarithmic else "linear")
    # Solvers that end far apart can only be read together on a logarithmic axis.
    if _spans_decades(table.groupby("solver")[x].max()):
        ax.set_xscale("log", nonpositive="mask")
    else:
        ax.locator_params(axis="x", nbins=4)  # Fractions of a second make long labels.
    legend(ax, 2, lines)
    return with_fonts(ax)


def path(
    table: Any, *, x: str | None = None, y: str | Sequence[str] = "support_vectors", ax: Axes | None = None
) -> Axes:
    """One or more columns of ``solution_path``'s table against ``x``, by default whichever of C and ε varies.

    Where both vary, there is a line for each value of the other.
    """
    table = pd.DataFrame(getattr(table, "table", table))
    varying = [name for name in ("C", "epsilon") if name in table and table[name].nunique() > 1]
    x, columns = x or [*varying, "C"][0], [y] if isinstance(y, str) else list(y)
    _require(table, x, *columns)
    # The ε that ν-SVR finds varies with C too, but makes no grid.
    is_grid = x in varying and table[x].duplicated().any()
    other = next((name for name in varying if name != x), None) if is_grid else None
    ax = axes(ax)
    lines: list[Any] = []
    for value, rows in table.sort_values(x).groupby(other) if other else [(None, table.sort_values(x))]:
        for column in columns:
            parts = [_words(column)] * (len(columns) > 1) + (
                [f"{_words(other)} = {value:g}"] if other else []
            )
            lines.append(_line(ax, len(lines), rows[x], rows[column], ", ".join(parts)))
    counts = all(pd.api.types.is_integer_dtype(table[column]) for column in columns)
    if counts:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True, nbins="auto", steps=[1, 2, 5, 10]))
    elif _spans_decades(table[columns].to_numpy(), decades=2):
        ax.set_yscale("log")
    ax.set_xscale("log" if _spans_decades(table[x]) else "linear")
    ax.set(
        xlabel=_label(x), ylabel=_label(columns[0]) if len(columns) == 1 else "count" if counts else "value"
    )
    if len(lines) > 1:
        legend(ax, 2, lines)
    return with_fonts(ax)


def tuning_surface(
    search: Any,
    *,
    x: str | None = None,
    y: str | None = None,
    score: str = "mean_test_score",
    ax: Axes | None = None,
) -> Axes:
    """The score over two parameters, at the best of any others, with a star on the best cell.

    ``search`` is a fitted ``SVRCV`` or ``GridSearchCV``, or its ``cv_results_``. ``x`` and ``y`` default to
    the first two parameters that vary. Higher scores are better, and lighter.
    """
    if hasattr(search, "fit") and not hasattr(search, "cv_results_"):
        raise ValueError(f"This {type(search).__name__} has no cv_results_. Fit it first.")
    table = pd.DataFrame(getattr(search, "cv_results_", search))
    parameters = {name: name.removeprefix("param_") for name in table if str(name).startswith("param_")}
    table = table.rename(columns=parameters)
    names = list(parameters.values()) or [name for name in ("C", "epsilon", "gamma") if name in table]
    spare = iter(sorted((n for n in names if n not in (x, y)), key=lambda name: table[name].nunique() < 2))
    x, y = x or next(spare, None), y or next(spare, None)
    if x is None or y is None:
        raise ValueError(f"A surface needs two parameters, but the search has {names}. Name them as x and y.")
    _require(table, x, y, score)
    surface = table.groupby([y, x])[score].max().unstack()
    scores = np.ma.masked_invalid(surface.to_numpy(dtype=float))
    if not scores.count():
        raise ValueError(f"{score} has no finite value to draw.")

    ax = axes(ax)
    # A few very bad cells would otherwise use up all the contrast.
    floor = np.quantile(scores.compressed(), 0.15, method="lower")
    cells = np.arange(surface.shape[1]), np.arange(surface.shape[0])
    mesh = ax.pcolormesh(*cells, scores, shading="nearest", cmap="viridis", vmin=floor)
    extend = "min" if scores.min() < floor else "neither"
    ax.figure.colorbar(mesh, ax=ax, label=_label(score), extend=extend)
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    ax.plot(column, row, marker="*", markersize=10, color="white", markeredgecolor="black")
    for axis, values in (ax.xaxis, surface.columns), (ax.yaxis, surface.index):
        ticks = range(0, len(values), -(-len(values) // _TICKS))
        axis.set_ticks(ticks, [_tick(values[tick]) for tick in ticks])
    ax.set(xlabel=_label(x), ylabel=_label(y))
    return with_fonts(ax)


def _trace_table(traces: Any) -> pd.DataFrame:
    if isinstance(traces, Solution):
        traces = [traces]
    if isinstance(traces, Mapping):
        named = list(traces.items())
    elif all(isinstance(moment, Progress) for moment in traces):
        named = [("solver", traces)]
    elif not all(isinstance(solution, Solution) for solution in traces):
        raise ValueError("traces must be solutions that were made with trace=True, their traces, or a table.")
    else:
        named = list(zip(distinct_names([solution.solver for solution in traces]), traces, strict=True))
    moments: list[tuple[Any, Any]] = [(name, getattr(source, "trace", source)) for name, source in named]
    rows = [(name, *moment) for name, trace in moments for moment in trace]
    if not rows:
        raise ValueError("There is no trace to draw. Give SMO, Hybrid or TextbookSMO trace=True.")
    return pd.DataFrame(rows, columns=["solver", *Progress._fields])


def _line(ax: Axes, index: int, x: Any, y: Any, label: object) -> Any:
    # Markers are counted back from the last point, which is the one that matters most.
    marked = list(range(len(x) - 1, -1, -max(1, len(x) // _MARKS)))
    [line] = ax.plot(
        np.asarray(x), np.asarray(y), label=literal(label), markevery=marked, **series_style(index)
    )
    return line


def _require(table: pd.DataFrame, *columns: str) -> None:
    for column in columns:
        if column not in table:
            raise ValueError(f"The table has no column {column!r}. It has {', '.join(map(str, table))}.")
    if table.empty:
        raise ValueError("The table has no rows.")


def _spans_decades(values: Any, decades: float = 1.3) -> bool:
    values = np.asarray(values, dtype=float)
    return bool(values.min() > 0 and values.max() > 10**decades * values.min())


def _words(column: str) -> str:
    return _LABELS.get(column, column.replace("_", " "))


def _label(column: str) -> str:
    return literal(_words(column))


def _tick(value: object) -> str:
    return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else literal(value)
