"""Figures of the solvers: their agreement, their convergence and their speed."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from qpsvr import plot

from .style import COLUMN, GUIDE, PAGE, Tables, library_style, name_rows, panels, shared_legend

TOL = 1e-8
#: Smaller values, and exact zeros, are drawn here.
ROUNDING = 1e-16


def _strip(ax: Axes, table: pd.DataFrame, column: str) -> None:
    """One row of points per solver, with one for each problem."""
    solvers = table.groupby("solver", sort=False)
    offset = 0.5 * ((solvers.cumcount() + 0.5) / solvers["solver"].transform("size") - 0.5)
    x, y = table[column].abs().clip(lower=ROUNDING), solvers.ngroup() + offset
    certified, blue, red = table["status"] == "optimal", plot.series_style(0), plot.series_style(1)
    ax.plot(x[certified], y[certified], "o", ms=2.5, mew=0, color=blue["color"], label="certified")
    ax.plot(x[~certified], y[~certified], "x", ms=3, mew=0.7, color=red["color"], label="not certified")
    name_rows(ax, table["solver"].unique())
    ax.set(xscale="log", xlim=(ROUNDING / 5, 5), xticks=np.logspace(-16, 0, 5))
    ax.set_xticklabels([r"$\leq\!10^{-16}$", *ax.get_xticklabels()[1:]])
    ax.minorticks_off()


def _plain_log_x(ax: Axes) -> None:
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())


def agreement(tables: Tables) -> Figure:
    figure, (ax,) = panels(COLUMN, 2.4)
    _strip(ax, tables("agreement"), "relative_gap")
    ax.axvline(TOL, label="tol", **GUIDE)
    ax.set(xlabel="relative duality gap")
    shared_legend(figure, 3)
    return figure


def kkt_residuals(tables: Tables) -> Figure:
    conditions = {
        "lower_complementarity": r"(15)  $\alpha^{\!\vee}\!(\varepsilon + \xi^{\!\vee}\! + r) = 0$",
        "upper_complementarity": r"(16)  $\alpha^{\!\wedge}\!(\varepsilon + \xi^{\!\wedge}\! - r) = 0$",
        "slack_complementarity": r"(11–12)  $(C - \alpha)\,\xi = 0$",
    }
    figure, axes = panels(PAGE, 2.5, columns=3, sharey=True)
    for ax, (column, title) in zip(axes, conditions.items(), strict=True):
        _strip(ax, tables("agreement"), column)
        ax.set(title=title, xlabel="relative residual, worst row")
    shared_legend(figure, 2)
    return figure


def convergence(tables: Tables) -> Figure:
    """The least gap that any run of each solver certified within the time."""
    table = tables("convergence")
    workloads = table.groupby("workload", sort=False)
    figure, axes = panels(PAGE, 2.8, columns=len(workloads), sharey=True)
    for ax, (name, rows) in zip(axes, workloads, strict=True):
        rows = rows.dropna(subset="gap").sort_values("seconds", kind="stable")
        best = rows.assign(gap=rows["gap"].abs().groupby(rows["solver"]).cummin())
        # Back in the table's order of solvers, which decides their styles.
        best = pd.concat(best[best["solver"] == solver] for solver in table["solver"].unique())
        plot.convergence(best, tol=TOL, ax=ax).set(title=name, xscale="log")
        for line in ax.lines:  # A slope would cross the tolerance sooner than any run did.
            line.set(drawstyle="steps-post", linewidth=min(line.get_linewidth(), 0.9), markersize=3)
        ax.xaxis.set_major_locator(LogLocator())
        ax.xaxis.set_minor_formatter(NullFormatter())
        ax.label_outer()
    shared_legend(figure, 4)
    return figure


def scaling(tables: Tables) -> Figure:
    figure, axes = panels(PAGE, 4.0, 2, 2, sharex="col")
    for column, (kernel, table) in enumerate(tables("scaling").groupby("kernel", sort=False)):
        time, memory = axes[column], axes[column + 2]
        for library, rows in table.groupby("library", sort=False):
            time.loglog(rows["rows"], rows["seconds"], **library_style(library))
            memory.semilogx(rows["rows"], rows["peak_mb"], **library_style(library))
        time.set(title=f"{kernel.replace('rbf', 'RBF')} kernel", ylabel="time to fit (s)")
        memory.set(xlabel="rows", ylabel="peak memory (MB)", ylim=(0, 1.1 * table["peak_mb"].max()))
        memory.xaxis.set_minor_formatter(NullFormatter())
    figure.align_ylabels()
    shared_legend(figure, 3)
    return figure


def _seconds(tables: Tables) -> pd.DataFrame:
    return tables("speed").pivot_table(index="workload", columns="library", values="seconds", sort=False)


def profile(tables: Tables) -> Figure:
    """The performance profile of Dolan and Moré. It counts time alone, whatever the gap."""
    seconds = _seconds(tables)
    ratios = seconds.div(seconds.min(axis=1), axis=0)
    end = 1.3 * ratios.max().max()
    figure, (ax,) = panels(COLUMN, 2.4)
    for library in ratios:
        x = np.append(np.unique(np.append(ratios[library], 1)), end)
        within = [(ratios[library] <= factor).mean() for factor in x]
        ax.step(x, within, where="post", **library_style(library) | {"marker": ""})
    _plain_log_x(ax)
    ax.set(xlim=(1, end), ylim=(-0.03, 1.03), xlabel="within this factor of the fastest time")
    ax.set(ylabel="fraction of workloads")
    shared_legend(figure, 3)
    return figure


def speed(tables: Tables) -> Figure:
    """Each workload's time, beside the gap that it bought."""
    table = tables("speed")
    place = table.groupby("workload", sort=False).ngroup()
    figure, (time, gap) = panels(PAGE, 4.0, columns=2, sharey=True)
    for library, rows in table.groupby("library", sort=False):
        style = library_style(library) | {"linestyle": ""}
        y = place[rows.index] + {"LIBSVM": -0.19, "oneDAL": 0.19}.get(library, 0)  # Their gaps coincide.
        time.semilogx(rows["seconds"], y, **style)
        gap.semilogx(rows["gap"].abs().clip(lower=ROUNDING), y, **style)
    for ax in time, gap:
        name_rows(ax, table["workload"].unique())
        ax.axhline(place[table["group"] == "standard"].max() + 0.5, linestyle=":", **GUIDE)
    gap.axvline(TOL, label="qpsvr's tol", **GUIDE)
    time.set(xlabel="time to fit (s)")
    gap.set(xlabel="relative duality gap", xticks=np.logspace(-16, 0, 5))
    shared_legend(figure, 4)
    return figure
