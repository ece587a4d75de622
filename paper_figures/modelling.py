"""Figures of the models, from the tables of the studies."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qpsvr import BenchmarkResult, plot

from .style import COLUMN, GUIDE, PAGE, Tables, name_rows, panels, shared_legend


def _path_with_bands(ax: Axes, table: pd.DataFrame, x: str, series: dict[str, str]) -> None:
    """A line for each column in ``series``, under the label that it maps to, with its standard error."""
    groups = table.rename(columns=series).groupby(x)[list(series.values())]
    mean, error = groups.mean(), groups.sem()
    plot.path(mean.reset_index(), x=x, y=list(mean), ax=ax).set_yscale("linear")
    for index, name in enumerate(mean):
        low, high = mean[name] - error[name], mean[name] + error[name]
        ax.fill_between(
            mean.index, low, high, color=plot.series_style(index)["color"], alpha=0.2, linewidth=0
        )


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


def noise(tables: Tables) -> Figure:
    """The training sets are independent, so the plain standard error is the right one."""
    sets = tables("noise").groupby("dataset", sort=False)
    figure, axes = panels(PAGE, 1.9, columns=len(sets), sharex=True, sharey=True)
    for ax, (name, table) in zip(axes, sets, strict=True):
        rmse = (-table["score"]).groupby(table["model"], sort=False)
        style: dict[str, Any] = plot.series_style(0) | {"linestyle": ""}
        ax.errorbar(rmse.mean(), range(len(rmse)), xerr=rmse.sem(), capsize=2, **style)
        name_rows(ax, rmse.mean().index)
        ax.set(title=f"{name} noise")
    axes[0].set_xlim(left=0)  # So that a small difference looks small.
    figure.supxlabel("RMSE against the clean curve", fontsize="medium")
    return figure


def formulations(tables: Tables) -> Figure:
    """One point per table: how far the model's mean R² is below that of the best model there."""
    result = BenchmarkResult(tables("formulations"))
    means = result.summary().pivot(index="dataset", columns="model", values="mean")
    behind = means.rsub(means.max(axis=1), axis=0)[result.mean_ranks().index]
    figure, (ax,) = panels(COLUMN, 2.9)
    places = np.arange(behind.shape[1])
    spread = np.linspace(-0.22, 0.22, len(behind))[:, None]
    blue = plot.series_style(0)["color"]
    ax.plot(
        behind.to_numpy().ravel(),
        (places + spread).ravel(),
        "o",
        ms=2.2,
        mew=0,
        color=blue,
        label="one table",
    )
    ax.plot(behind.median(), places, "|", ms=9, color="black", label="median")
    name_rows(ax, behind.columns)
    ax.set(xlabel="R² below the best model's")
    shared_legend(figure, 2)
    return figure


def ranks(tables: Tables) -> Figure:
    figure, (ax,) = panels(PAGE, 2.3)
    plot.critical_difference(tables("formulations"), ax=ax)
    return figure


def boston(tables: Tables) -> Figure:
    figure, (ax,) = panels(COLUMN, 1.4)
    plot.scores(tables("boston"), ax=ax).set(xlabel="test RMSE (thousands of dollars)")
    return figure


def surface(tables: Tables) -> Figure:
    table = tables("surface").rename(columns={"mean_test_score": "cross-validated R²"})
    figure, (ax,) = panels(COLUMN, 2.5)
    plot.tuning_surface(table, x="C", y="gamma", score="cross-validated R²", ax=ax)
    return figure
