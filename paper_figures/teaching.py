"""Figures that explain the method and its solver. Each solves its own small problem, and needs no table."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

from qpsvr import (
    RBF,
    EpsilonInsensitive,
    HardTube,
    Huber,
    Pinball,
    Problem,
    SquaredEpsilonInsensitive,
    plot,
)
from qpsvr.plot.style import SKY, VERMILION
from qpsvr.solvers import Hybrid, TextbookSMO

from .style import COLUMN, GUIDE, PAGE, Tables, curve, panels, shared_legend


def _wave(rows: int, noise: float) -> Problem:
    x = np.linspace(0, 6, rows)
    y = np.sin(x) + noise * np.random.default_rng(3).normal(size=rows)
    return Problem(x[:, None], y, RBF(0.4), EpsilonInsensitive(0.25), C=2)


def tube(_: Tables) -> Figure:
    """Only points outside the tube pay, each by its slack."""
    problem = _wave(36, 0.3)
    solution = Hybrid().solve(problem)
    figure, (ax,) = panels(COLUMN, 2.6)
    plot.tube(problem, solution, ax=ax)
    for name, slack in (r"$\xi^{\!\wedge}$", solution.xi_upper), (r"$\xi^{\!\vee}$", -solution.xi_lower):
        row = np.abs(slack).argmax()
        middle = problem.X[row, 0], problem.y[row] - slack[row] / 2
        ax.annotate(name, middle, (3, 0), textcoords="offset points", ha="left", va="center")
    ax.margins(y=0.1)
    return figure


def losses(_: Tables) -> Figure:
    """The losses differ in what a small residual costs, and in how fast a large one grows."""
    family = {
        "ε-insensitive, ε = 0.5": EpsilonInsensitive(0.5),
        "squared, ε = 0.5": SquaredEpsilonInsensitive(0.5),
        "Huber, δ = 0.5": Huber(0.5),
        "least squares": SquaredEpsilonInsensitive(0),
        "pinball, τ = 0.8": Pinball(0.8),
    }
    r = np.linspace(-2.5, 2.5, 501)
    figure, axes = panels(PAGE, 1.6, columns=len(family), sharey=True)
    for ax, (name, loss) in zip(axes, family.items(), strict=True):
        curve(ax, r, loss.value(r, np.zeros_like(r)), 0, name)
        ax.set(title=name, xlabel="residual r")
    axes[0].set(ylabel="loss")
    return figure


def kkt(_: Tables) -> Figure:
    """At the optimum β is 0 inside the tube, ±C outside it, and between them only on its edge."""
    problem = _wave(70, 0.3)
    figure, (ax,) = panels(COLUMN, 2.4)
    plot.kkt(problem, Hybrid().solve(problem), ax=ax)
    ax.set_xticks([-1, -0.25, 0, 0.25, 1], ["−1", "−ε", "0", "ε", "1"])
    shared_legend(figure, 4)
    return figure


def hard_and_soft(_: Tables) -> Figure:
    """One outlier bends the hard tube (4), and costs the soft one (5) a slack."""
    wave = _wave(25, 0.1)
    soft = Problem(wave.X, wave.y + 1.3 * (np.arange(25) == 15), RBF(2.0), wave.loss, C=0.5)
    problems = {"hard tube (4)": soft.replace(loss=HardTube(0.25)), "soft tube (5)": soft}
    figure, axes = panels(PAGE, 2.4, columns=2, sharey=True)
    for ax, (title, problem) in zip(axes, problems.items(), strict=True):
        plot.tube(problem, Hybrid().solve(problem), ax=ax).set(title=title)
        ax.label_outer()
    shared_legend(figure, 6)
    return figure


def smo_steps(_: Tables) -> Figure:
    """Each step moves one pair of β in opposite directions, and draws the tube towards those two points."""
    x, y = np.arange(7.0), np.array([0.1, 0.9, 1.1, 0.0, -0.6, -1.2, -0.2])
    problem, grid = Problem(x[:, None], y, RBF(1.0), EpsilonInsensitive(0.2), C=0.8), np.linspace(0, 6, 200)
    steps = list(TextbookSMO().steps(problem))
    shown = [*steps[:4], steps[-1]]
    figure, axes = panels(PAGE, 2.9, 2, len(shown), sharex=True, sharey="row", height_ratios=[3, 2])
    for top, bottom, step in zip(*axes.reshape(2, -1), shown, strict=True):
        f = problem.kernel(grid[:, None], problem.X) @ step.beta + step.intercept
        is_moved = np.isin(np.arange(len(x)), [step.i, step.j]) & (step is not steps[-1])
        top.fill_between(grid, f - 0.2, f + 0.2, color=SKY, alpha=0.25, linewidth=0, label="ε-tube")
        top.plot(grid, f, color="black", linewidth=1, label="f(x)")
        top.plot(x[~is_moved], y[~is_moved], ".", color="0.45")
        top.plot(x[is_moved], y[is_moved], "D", ms=3.5, color=VERMILION, label="the pair that moved")
        gap = f"{step.gap:.2g}" if step is not steps[-1] else f"< {TextbookSMO.tol:g}".replace("-0", "-")
        top.set(title=f"step {step.number}: gap {gap}")
        bottom.bar(x, step.beta, 0.6, color=[VERMILION if moved else "0.65" for moved in is_moved])
        for level in -problem.C, 0, problem.C:
            bottom.axhline(level, linestyle=":" if level else "-", **GUIDE)
        bottom.set(xlabel="x", xticks=x[::2])
    axes[0].set(ylabel="y")
    axes[len(shown)].set(ylabel="β", yticks=[-problem.C, 0, problem.C], yticklabels=["−C", "0", "C"])
    shared_legend(figure, 3)
    return figure


def selection(_: Tables) -> Figure:
    """The least gap so far against the steps, for each rule by which SMO selects its pair."""
    X, y = map(scale, load_diabetes(return_X_y=True))
    problem = Problem(X, y, RBF(0.1), EpsilonInsensitive(0.1), C=10)
    traces = {
        rule: TextbookSMO(rule, trace=True).solve(problem).trace
        for rule in ("second-order", "first-order", "platt")
    }
    table = pd.concat(
        pd.DataFrame(trace).assign(
            solver=rule.replace("platt", "Platt"), gap=lambda steps: steps["gap"].cummin()
        )
        for rule, trace in traces.items()
    )
    figure, (ax,) = panels(COLUMN, 2.4)
    plot.convergence(table, x="steps", tol=TextbookSMO.tol, ax=ax).set(xscale="linear")
    ax.locator_params(axis="x", nbins=4)
    shared_legend(figure, 2)
    return figure
