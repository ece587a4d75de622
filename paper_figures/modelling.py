"""Figures of the models. Every error bar and band is one standard error of the mean over the splits."""

from __future__ import annotations

import math

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.formulations import NOISES
from qpsvr import plot

from .style import COLUMN, GUIDE, PAGE, Tables, name_rows, panels, shared_legend


def _path_with_bands(ax: Axes, table: pd.DataFrame, x: str, series: dict[str, str]) -> None:
    """A line for each column in ``series``, under the label that it maps to."""
    groups = table.rename(columns=series).groupby(x)[list(series.values())]
    mean, error = groups.mean(), groups.sem()
    plot.path(mean.reset_index(), x=x, y=list(mean), ax=ax).set_yscale("linear")
    for index, name in enumerate(mean):
        low, high = mean[name] - error[name], mean[name] + error[name]
        ax.fill_between(
            mean.index, low, high, color=plot.series_style(index)["color"], alpha=0.2, linewidth=0
        )


def _means(ax: Axes, table: pd.DataFrame, by: str) -> None:
    rmse = table.groupby(by, sort=False)["rmse"]
    style = plot.series_style(0)
    style["linestyle"] = ""
    ax.errorbar(rmse.mean(), range(len(rmse)), xerr=rmse.sem(), capsize=2, **style)
    ax.locator_params(axis="x", nbins=4)
    name_rows(ax, rmse.mean().index)


def sparsity(tables: Tables) -> Figure:
    table = tables("sparsity").query("varied == 'epsilon'")
    figure, axes = panels(PAGE, 2.4, columns=2)
    labels = {"support_fraction": "fraction of support vectors", "rmse": "test RMSE (s.d. of y)"}
    for ax, (column, label) in zip(axes, labels.items(), strict=True):
        wide = table.pivot_table(index=["epsilon", "seed"], columns="data", values=column)
        _path_with_bands(ax, wide.reset_index(), "epsilon", {name: name for name in wide})
        ax.set(xlabel="ε (s.d. of y)", ylabel=label)
    shared_legend(figure, 2)
    return figure


def nu(tables: Tables) -> Figure:
    sets = tables("sparsity").query("varied == 'nu'").groupby("data", sort=False)
    figure, axes = panels(PAGE, 2.4, columns=len(sets), sharey=True)
    series = {"support_fraction": "support vectors", "outside_fraction": "outside the tube"}
    for ax, (name, rows) in zip(axes, sets, strict=True):
        _path_with_bands(ax, rows, "nu", series)
        ax.plot([0, 1], [0, 1], label="ν", **GUIDE)
        ax.set(title=name, xscale="linear", ylabel="fraction of training rows")
        ax.label_outer()
    shared_legend(figure, 3)
    return figure


def formulations(tables: Tables) -> Figure:
    """Every axis starts at 0, and like panels share a scale, so that a small difference looks small."""
    results = tables("formulations")
    sets = results.groupby("data", sort=False)
    rmse = results.groupby([results["data"].isin(NOISES), "data", "loss"])["rmse"]
    widest = (rmse.mean() + rmse.sem()).groupby(level=0).max()
    rows = math.ceil(len(sets) / 3)
    figure, axes = panels(PAGE, 0.3 + 1.6 * rows, rows, math.ceil(len(sets) / rows), sharey=True)
    for ax, (name, table) in zip(axes, sets, strict=False):
        _means(ax, table, "loss")
        generated = name in NOISES
        ax.set(title=f"{name} noise" if generated else name, xlim=(0, 1.08 * widest[generated]))
    figure.supxlabel("test RMSE, mean and standard error over the splits", fontsize="medium")
    return figure


def boston(tables: Tables) -> Figure:
    table = tables("boston")
    figure, (ax,) = panels(COLUMN, 1.8)
    place = table.groupby("model", sort=False).ngroup()
    ax.plot(table["rmse"], place + 0.25, "|", color="0.45", markersize=4, label="one split")
    _means(ax, table, "model")
    ax.containers[0].set_label("mean ± standard error")
    ax.set(xlabel="test RMSE (thousands of dollars)")
    shared_legend(figure, 2)
    return figure


def surface(tables: Tables) -> Figure:
    table = tables("surface").rename(columns={"mean_test_score": "cross-validated R²"})
    figure, (ax,) = panels(COLUMN, 2.5)
    plot.tuning_surface(table, x="C", y="gamma", score="cross-validated R²", ax=ax)
    return figure
