"""Pictures of a benchmark. Each takes its result, or its table ``scores``."""

from __future__ import annotations

import math
import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from qpsvr.benchmarking import BenchmarkResult
from qpsvr.benchmarking.reporting import Metric
from qpsvr.benchmarking.statistics import cliques
from qpsvr.tables.table import listed

from .fonts import with_fonts
from .style import BLUE, axes, legend, literal, series_style

#: Of a new figure, in inches.
_WIDTH, _LINE = 6.4, 0.22
#: The share of a figure's width that Matplotlib gives to a single Axes.
_USUAL_SHARE = 0.775


def scores(result: Any, *, dataset: str | None = None, ax: Axes | None = None) -> Axes:
    """Each model's mean score and its corrected standard error, on every data set or on one ``dataset``.

    Errors on several data sets have different units, so each is divided by its data set's smallest. A hollow
    marker has fits that are not certified.
    """
    result = _read(result)
    table, metric = result.summary(), Metric.of(result.scoring)
    datasets, models = list(table["dataset"].unique()), result.models
    if dataset is not None:
        if dataset not in datasets:
            raise ValueError(f"The benchmark has no data set {dataset!r}. It has {listed(datasets)}.")
        table, datasets = table[table["dataset"] == dataset], [dataset]
    is_single, label = len(datasets) == 1, f"test {metric.name}"
    unit = table.groupby("dataset")["mean"].transform("max") * metric.sign
    if is_relative := metric.sign < 0 and not is_single and not (unit <= 0).any():
        label += " / the best model's"
    unit = unit if is_relative else 1.0
    table = table.assign(mean=metric.sign * table["mean"] / unit, error=table["error"].fillna(0) / unit)

    names = models if is_single else datasets
    ax = axes(ax, (_WIDTH, 1.2 + _LINE * (len(names) + len(models) / 2 + 0.3 * len(table))))
    room = _characters(ax)
    handles = []
    for index, (model, rows) in enumerate(table.groupby("model", sort=False)):
        offset = index if is_single else 0.8 * ((index + 0.5) / len(models) - 0.5)
        style: dict[str, Any] = series_style(0 if is_single else index) | {"linestyle": "", "markersize": 4}
        handles.append(Line2D([], [], label=_wrapped(model, room // 2), **style))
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
        longest = max(len(line) for handle in handles for line in str(handle.get_label()).split("\n"))
        legend(ax, max(1, room * 3 // 4 // (longest + 4)), handles)
    for line in range(1, len(datasets)):
        ax.axhline(line - 0.5, color="0.85", linewidth=0.5)
    ax.set_yticks(range(len(names)), [_wrapped(name, room // 3) for name in names])
    ax.tick_params(axis="y", length=0)
    ax.set(xlabel=_wrapped(label, room * 2 // 3), ylim=(len(names) - 0.5, -0.5))
    return with_fonts(ax)


def critical_difference(result: Any, *, notes: bool = True, ax: Axes | None = None) -> Axes:
    """The models by mean rank. A bar joins those that do not differ by the Wilcoxon–Holm test.

    The ``notes`` under it give Friedman's p, and say if there are too few data sets for any pair to differ.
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

    room, left, (marks, key) = _characters(ax), math.ceil(count / 2), _marks(result.summary())
    names = [_wrapped(f"{model}{marks[model]} ({rank:.2f})", room * 3 // 10) for model, rank in ranks.items()]
    text = "\n".join(_wrapped(note, room) for note in [*result.conclusion(), *key]) if notes else ""
    # In lines of text: the depth of the first name, and the distance to the next.
    first, step = 0.6 * len(groups) + 1.2, 1 + 0.8 * max(name.count("\n") for name in names)
    ax = axes(ax, (_WIDTH, _LINE * (first + step * left + text.count("\n") + 4)))
    for line, group in enumerate(groups, start=1):
        # The markers say who belongs, since a model between two others may differ from them.
        ax.plot(group, [0.6 * line] * len(group), "o-", color=BLUE, linewidth=2, markersize=3.5, zorder=3)
    margin = 0.04 * count
    for place, (name, rank) in enumerate(zip(names, ranks, strict=True)):
        is_left = place < left
        end, depth = (
            1 - margin if is_left else count + margin,
            first + step * (place if is_left else count - 1 - place),
        )
        ax.plot([rank, rank, end], [0, depth, depth], color="black", linewidth=0.7)
        offset, side = (-3, "right") if is_left else (3, "left")
        ax.annotate(
            name,
            (end, depth),
            (offset, 0),
            textcoords="offset points",
            ha=side,
            va="center",
            annotation_clip=False,
        )
    ax.annotate(
        text, (0.5, 0), (0, -3), xycoords="axes fraction", textcoords="offset points",
        ha="center", va="top", fontsize="small", color="0.25",
    )  # fmt: skip
    ax.set(
        xlim=(1 - margin, count + margin),
        ylim=(first + step * (left - 0.5), 0),
        yticks=[],
        xlabel="mean rank",
    )
    ax.set_xticks(np.arange(1, count + 1, math.ceil(7 * count / room)))
    ax.xaxis.set(ticks_position="top", label_position="top")
    for name, spine in ax.spines.items():
        spine.set_visible(name == "top")
    ax.spines["top"].set_bounds(1, count)
    return with_fonts(ax)


def _marks(summary: pd.DataFrame) -> tuple[dict[str, str], list[str]]:
    """The signs after each model's name, and what those in use mean."""
    signs = {"uncertified": ("†", "Some fits are not certified."), "failed": ("‡", "Some fits failed.")}
    counts = summary.groupby("model")[list(signs)].sum()
    marks = {
        model: "".join(signs[kind][0] for kind in signs if row[kind]) for model, row in counts.iterrows()
    }
    return marks, [" ".join(signs[kind]) for kind in signs if counts[kind].any()]


def _characters(ax: Axes | None) -> int:
    """About how many fit across the Axes, before its labels take their share."""
    figure: Any = None if ax is None else ax.get_figure(root=True)
    inches = (
        _WIDTH if ax is None else figure.get_figwidth() * min(1.0, ax.get_position().width / _USUAL_SHARE)
    )
    return max(10, int(72 * inches / (0.6 * rcParams["font.size"])))


def _wrapped(text: object, width: int) -> str:
    return literal(textwrap.fill(str(text), width))


def _read(result: Any) -> BenchmarkResult:
    if isinstance(result, pd.DataFrame):
        return BenchmarkResult(result)
    if not isinstance(result, BenchmarkResult):
        raise ValueError(f"Pass the result of benchmark, or its scores, not a {type(result).__name__}.")
    return result
