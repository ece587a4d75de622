"""A comparison as a table for the terminal, and as a figure."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

from qpsvr.comparison.attempts import Attempt
from qpsvr.core.certificate.report import CONDITIONS
from qpsvr.core.outcome import rank
from qpsvr.core.problem import Problem

from .output import records, say, show, show_table

#: Each column's heading and format.
_COLUMNS = {
    "solver": ("solver", "s"),
    "status": ("status", "s"),
    "primal_objective": ("primal (5)", "#.10g"),
    "dual_objective": ("dual (13)", "#.10g"),
    "relative_gap": ("gap", ".0e"),
    "lower_complementarity": ("(15)", ".0e"),
    "upper_complementarity": ("(16)", ".0e"),
    "other": ("rest", ".0e"),
    "support_vectors": ("SVs", "d"),
    "prediction_difference": ("Δf", ".0e"),
    "build_seconds": ("build s", ".3f"),
    "solve_seconds": ("solve s", ".3f"),
}
_KEY = "(15), (16), rest: relative KKT residuals. Δf: largest difference from the best row."
_FIGURE_FORMATS = "png", "pdf", "svg"


def show_comparison(problem: Problem, table: Any, verdict: str) -> None:
    table = table.assign(other=table[[name for name in CONDITIONS if name not in _COLUMNS]].max(axis=1))
    rows = records(table)
    cells = [[_cell(row[name], spec) for name, (_, spec) in _COLUMNS.items()] for row in rows]
    for message, solvers in table[table["message"] != ""].groupby("message", sort=False)["solver"]:
        names = ", ".join(solvers)
        say(message if message.startswith(names) else f"{names}: {message}")
    show(problem, "")
    show_table([heading for heading, _ in _COLUMNS.values()], cells, text_columns=2)
    show("", _KEY, verdict)


def _cell(value: Any, spec: str) -> str:
    if value is None:
        return ""
    return "0" if value == 0 and spec.endswith("e") else format(value, spec)


def figure_format(path: Path) -> str:
    kind = path.suffix.lower().removeprefix(".") or _FIGURE_FORMATS[0]
    if kind not in _FIGURE_FORMATS:
        raise ValueError(f"--figure writes .png, .pdf or .svg, and not {path.suffix}.")
    return kind


def draw_comparison(problem: Problem, attempts: list[Attempt], tol: float, kind: str) -> bytes:
    """The solvers that keep a trace, beside the residuals of the best answer."""
    from matplotlib.figure import Figure

    from qpsvr import plot

    solutions = {each.solver: each.solution for each in attempts if each.solution is not None}
    traced = {name: solution for name, solution in solutions.items() if solution.trace}
    figure = Figure(figsize=(10 if traced else 5, 4), layout="constrained")
    if not solutions:
        figure.text(0.5, 0.5, "No solver gave an answer.", horizontalalignment="center")
    else:
        panels = figure.subplots(1, 1 + bool(traced), squeeze=False)[0]
        if traced:
            plot.convergence(traced, tol=tol, ax=panels[0])
        plot.residuals(problem, min(solutions.values(), key=rank), ax=panels[-1])
    figure.savefig(image := io.BytesIO(), format=kind, dpi=200)
    return image.getvalue()
