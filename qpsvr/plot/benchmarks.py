"""Pictures of a benchmark. Each takes its result, or its table ``scores``."""

from __future__ import annotations

import math
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from qpsvr.benchmarking import BenchmarkResult
from qpsvr.benchmarking.reporting import Shown
from qpsvr.benchmarking.statistics import cliques
from qpsvr.tables.table import listed

from .fonts import with_fonts
from .style import BLUE, axes, legend, literal, series_style

#: Of a new figure, in inches.
_WIDTH, _LINE = 6.4, 0.22


def scores(result: Any, *, dataset: str | None = None, ax: Axes | None = None) -> Axes:
    """Each model's mean score and its corrected standard error, on every data set or on one ``dataset``.

    Errors on several data sets have different units, so each is divided by its data set's smallest. A hollow
    marker has fits that are not certified.
    """
    result = _read(result)
    table, shown = result.summary(), Shown.of(result.scoring)
    datasets, models = list(table["dataset"].unique()), result.models
    if dataset is not None:
        if dataset not in datasets:
            raise ValueError(f"The benchmark has no data set {dataset!r}. It has {listed(datasets)}.")
        table, datasets = table[table["dataset"] == dataset], [dataset]
    is_single, label = len(datasets) == 1, f"test {shown.name}"
    unit = table.groupby("dataset")["mean"].transform("max") * shown.sign
    if is_relative := shown.sign < 0 and not is_single and not (unit <= 0).any():
        label += " / the best model's"
    unit = unit if is_relative else 1.0
    table = table.assign(mean=shown.sign * table["mean"] / unit, error=table["error"].fillna(0) / unit)

    names = models if is_single else datasets
    ax = axes(ax, (_WIDTH, 1.2 + max(_LINE * 1.3 * len(names), 0.6 * _LINE * len(table))))
    handles = []
    for index, (model, rows) in enumerate(table.groupby("model", sort=False)):
        offset = index if is_single else 0.8 * ((index + 0.5) / len(models) - 0.5)
        style: dict[str, Any] = series_style(0 if is_single else index) | {"linestyle": "", "markersize": 4}
        handles.append(Line2D([], [], label=literal(model), **style))
        for place, row in enumerate(rows.itertuples()):
            if row.failed:
                text = "failed" if is_single else f"{literal(model)} failed"
                where: dict[str, Any] = {"xycoords": ("axes fraction", "data"), "va": "center"}
                ax.annotate(text, (0.01, place + offset), color=style["color"], fontsize="x-small", **where)
            else:
                fill = "white" if row.uncertified else style["color"]
                ax.errorbar(row.mean, place + offset, xerr=row.error, elinewidth=0.8, mfc=fill, **style)
    handles = [] if is_single else handles
    if table["uncertified"].any():
        handles.append(
            Line2D([], [], color="black", marker="o", mfc="white", ms=4, ls="", label="not certified")
        )
    if handles:
        legend(ax, min(len(handles), 3), handles)
    for line in range(1, len(datasets)):
        ax.axhline(line - 0.5, color="0.85", linewidth=0.5)
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.tick_params(axis="y", length=0)
    ax.set(xlabel=literal(label), ylim=(len(names) - 0.5, -0.5))
    return with_fonts(ax)


def critical_difference(result: Any, *, ax: Axes | None = None) -> Axes:
    """The models by mean rank. A bar joins those that do not differ by the Wilcoxon–Holm test.

    The text under it gives Friedman's p, and says if there are too few data sets for any pair to differ.
    """
    result = _read(result)
    ranks, count = result.mean_ranks(), len(result.models)
    if count < 2:
        raise ValueError("A critical-difference diagram needs at least two models.")
    alike: dict[str, set[str]] = {model: set() for model in ranks.index}
    for pair in result.wilcoxon().query("not differ").itertuples():
        alike[pair.model].add(pair.other)
        alike[pair.other].add(pair.model)
    groups = sorted(sorted(ranks[group]) for group in cliques(alike) if len(group) > 1)

    marks, left = _marks(result.summary()), math.ceil(count / 2)
    notes = [line for sentence in result.conclusion() for line in textwrap.wrap(sentence, 60)]
    first = 0.6 * len(groups) + 1.2  # The depth of the first name, in lines.
    ax = axes(ax, (_WIDTH, _LINE * (first + left + len(notes) + 3)))
    for line, group in enumerate(groups, start=1):
        # The markers say who belongs, since a model between two others may differ from them.
        ax.plot(group, [0.6 * line] * len(group), "o-", color=BLUE, linewidth=2, markersize=3.5, zorder=3)
    margin = 0.04 * count
    for place, (model, rank) in enumerate(ranks.items()):
        side, depth = (-1, first + place) if place < left else (1, first + count - 1 - place)
        end = 1 - margin if side < 0 else count + margin
        ax.plot([rank, rank, end], [0, depth, depth], color="black", linewidth=0.7)
        name = f"{literal(model)} ({rank:.2f}{marks[model]})"
        where: dict[str, Any] = {
            "textcoords": "offset points",
            "ha": "right" if side < 0 else "left",
            "va": "center",
        }
        ax.annotate(name, (end, depth), (3 * side, 0), annotation_clip=False, **where)
    ax.annotate(
        "\n".join(notes), (0.5, 0), (0, -3), xycoords="axes fraction", textcoords="offset points",
        ha="center", va="top", fontsize="small", color="0.25",
    )  # fmt: skip
    ax.set(xlim=(1 - margin, count + margin), ylim=(first + left - 0.4, 0), yticks=[], xlabel="mean rank")
    ax.set_xticks(np.arange(1, count + 1, math.ceil(count / 12)))
    ax.xaxis.set(ticks_position="top", label_position="top")
    for name, spine in ax.spines.items():
        spine.set_visible(name == "top")
    ax.spines["top"].set_bounds(1, count)
    return with_fonts(ax)


def _marks(summary: pd.DataFrame) -> dict[str, str]:
    troubled = (summary[["failed", "uncertified"]] > 0).groupby(summary["model"]).sum()
    return {
        model: f", failed on {failed}" * bool(failed)
        + f", not certified on {uncertified}" * bool(uncertified)
        for model, failed, uncertified in troubled.itertuples()
    }


def _read(result: Any) -> BenchmarkResult:
    if isinstance(result, pd.DataFrame):
        return BenchmarkResult(result)
    if not isinstance(result, BenchmarkResult):
        raise ValueError(f"Pass the result of benchmark, or its scores, not a {type(result).__name__}.")
    return result
