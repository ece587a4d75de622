"""The one style, and how figures and tables are written so that the same input gives the same bytes."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qpsvr.latex import escaped, number, tabular
from qpsvr.plot import series_style

#: Gives a study's table by its name.
Tables = Callable[[str], pd.DataFrame]

#: The widths of one column and of the page in a two-column journal, in inches.
COLUMN, PAGE = 3.3, 6.9
#: On top of Matplotlib's defaults, whose font ships with it. The user's own settings play no part.
STYLE: list[Any] = [
    "default",
    {
        "font.size": 8,
        "axes.titlesize": 8,
        "xtick.labelsize": 7,
        "ytick.labelsize": 7,
        "legend.fontsize": 7,
        "legend.frameon": False,
        "legend.handlelength": 2.6,  # Long enough to tell the dashes apart without their colour.
        "legend.handletextpad": 0.4,
        "legend.columnspacing": 1.2,
        "axes.linewidth": 0.6,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.color": "0.9",
        "grid.linewidth": 0.5,
        "axes.axisbelow": True,
        "pdf.fonttype": 42,
        "savefig.dpi": 300,
    },
]
GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.6, "zorder": 1}
_LIBRARIES = "qpsvr", "LIBSVM", "oneDAL"


def panels(
    width: float, height: float, rows: int = 1, columns: int = 1, **options: Any
) -> tuple[Figure, Any]:
    """A figure and a flat array of its Axes."""
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()


def library_style(name: str) -> dict[str, Any]:
    """The peers' markers are hollow, since they often coincide and are alike in grey."""
    fill = "full" if name == "qpsvr" else "none"
    return series_style(_LIBRARIES.index(name)) | {"label": name, "fillstyle": fill, "markeredgewidth": 0.8}


def shared_legend(figure: Figure, columns: int) -> None:
    """One legend above the panels, in place of theirs."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
        if legend := ax.get_legend():
            legend.remove()
    figure.legend(
        entries.values(), list(entries), loc="outside upper center", ncols=columns, scatteryoffsets=[0.5]
    )


def name_rows(ax: Axes, names: Any) -> None:
    """Label y = 0, 1, … from the top down."""
    ax.set_yticks(range(len(names)), list(names))
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="y")


def curve(ax: Axes, x: Any, y: Any, index: int, label: str) -> None:
    style: dict[str, Any] = series_style(index) | {"marker": ""}
    ax.plot(np.ravel(x), np.ravel(y), label=label, **style)


def data_points(ax: Axes, x: Any, y: Any) -> None:
    ax.scatter(np.ravel(x), np.ravel(y), s=6, color="0.55", linewidths=0)


def write_figure(figure: Figure, stem: Path) -> None:
    figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
    figure.savefig(stem.with_suffix(".png"))


def as_latex(table: pd.DataFrame) -> str:
    """A booktabs ``tabular`` of the columns. Every cell is text, and is escaped."""
    numeric = [table[name].astype(str).str.match(r"-?\d|–").all() for name in table]

    def cell(text: str) -> str:
        return f"${number(text)}$" if re.fullmatch(r"-?\d\.\de[+-]\d+", text) else escaped(text)

    rows = [[cell(str(text)) for text in row] for row in table.to_numpy()]
    return tabular([escaped(name) for name in table], rows, "".join("r" if each else "l" for each in numeric))
