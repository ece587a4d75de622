"""The LaTeX tables. Each function gives one ``tabular``."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from experiments.studies.variants import summary as summary_of_variants
from qpsvr import BenchmarkResult

from .style import Tables, as_latex

_COUNT = "{:,.0f}".format


def _gap(value: float) -> str:
    """Its size, as in the figures. Rounding can leave a closed gap just below 0."""
    return f"{abs(value):.1e}" if value else "0"


def _figures(value: float) -> str:
    """Three significant figures, without an exponent."""
    return format(Decimal(f"{value:.2e}"), "f")


def _cells(columns: dict[str, tuple[pd.Series, Any]]) -> str:
    """Each heading's values in their format, after the index that they share. A dash is a missing value."""
    text = {heading: values.map(form, na_action="ignore") for heading, (values, form) in columns.items()}
    return as_latex(pd.concat(text, axis=1, sort=False).astype(object).fillna("–").reset_index())


def _by_library(table: pd.DataFrame, cases: list[str], column: str) -> pd.DataFrame:
    return table.pivot_table(index=cases, columns="library", values=column, sort=False)


def _timings(seconds: pd.DataFrame, gaps: pd.DataFrame) -> str:
    peers = seconds.columns.drop("qpsvr")
    return _cells(
        {"qpsvr (s)": (seconds["qpsvr"], _figures)}
        | {f"{peer} / qpsvr": (seconds[peer] / seconds["qpsvr"], _figures) for peer in peers}
        | {f"{library} gap": (gaps[library].reindex(seconds.index), _gap) for library in gaps}
    )


def agreement(tables: Tables) -> str:
    table = tables("agreement")
    solvers = table.assign(certified=table["status"] == "optimal").groupby("solver", sort=False)
    worst = {
        "worst gap": "relative_gap",
        "worst (15)": "lower_complementarity",
        "worst (16)": "upper_complementarity",
        "above the best objective": "objective_excess",
    }
    certified = solvers["certified"].sum().astype(str) + " of " + solvers.size().astype(str)
    return _cells({"certified": (certified, str)} | {h: (solvers[c].max(), _gap) for h, c in worst.items()})


def formulations(tables: Tables) -> str:
    return BenchmarkResult(tables("formulations")).to_latex(digits=3)


def variants(tables: Tables) -> str:
    table = summary_of_variants(tables("variants"))
    return _cells(
        {
            "score": (table["scoring"], {"r2": "R²", "kendall_tau": "Kendall's τ"}.get),
            "its mean": (table["score"], "{:.3f}".format),
            "plain SVR": (table["SVR"], "{:.3f}".format),
            "wins": (table["wins"].astype(str) + " of " + table["tables"].astype(str), str),
            "Wilcoxon's p": (table["p_value"], "{:.2g}".format),
        }
    )


def boston(tables: Tables) -> str:
    return BenchmarkResult(tables("boston")).to_latex(transpose=True)


def scaling(tables: Tables) -> str:
    table = tables("scaling")
    table = table.assign(rows=table["rows"].map(_COUNT)).set_index(["kernel", "library", "rows"])
    return _cells(
        {
            "time (s)": (table["seconds"], _figures),
            "peak memory (MB)": (table["peak_mb"], _COUNT),
            "gap": (table["gap"], _gap),
            "status": (table["status"], str),
        }
    )


def speed(tables: Tables) -> str:
    table = tables("speed")
    seconds = _by_library(table, ["workload"], "seconds")
    for group, rows in table.groupby("group", sort=False):
        seconds.loc[f"geometric mean, {group}"] = np.exp(
            np.log(seconds.loc[rows["workload"].unique()]).mean()
        )
    return _timings(seconds, _by_library(table, ["workload"], "gap"))


def estimator_speed(tables: Tables) -> str:
    table, cases = tables("estimator_speed"), ["work", "rows"]
    table = table.assign(rows=table["rows"].map(_COUNT))
    return _timings(_by_library(table, cases, "seconds"), _by_library(table, cases, "gap"))


def formulation_speed(tables: Tables) -> str:
    table = tables("formulation_speed")
    is_ours = table["method"].isin(["Formulation", "hybrid"])
    ours, other = (table[rows].set_index("work") for rows in (is_ours, ~is_ours))
    return _cells(
        {
            "rows": (ours["rows"], _COUNT),
            "Hybrid (s)": (ours["seconds"], _figures),
            "beside": (other["method"].replace({"primal": "CvxpyPrimal"}), str),
            "its time (s)": (other["seconds"], _figures),
        }
    )


def tuning_speed(tables: Tables) -> str:
    table = tables("tuning_speed").set_index("search")
    best = {
        sign: (table[name], "{:.4g}".format) for sign, name in [("C", "C"), ("ε", "epsilon"), ("γ", "gamma")]
    }
    return _cells(
        {"time (s)": (table["seconds"], _figures), "best score": (table["best_score"], "{:.5f}".format)}
        | best
    )


def startup(tables: Tables) -> str:
    table = tables("startup").set_index("case")
    headings = {
        "import (s)": "import_seconds",
        "first fit (s)": "first_fit_seconds",
        "second fit (s)": "second_fit_seconds",
        "first answer (s)": "seconds",
    }
    return _cells({heading: (table[column], _figures) for heading, column in headings.items()})


def peak(tables: Tables) -> str:
    table = tables("peak").set_index("work")
    return _cells(
        {
            "GFLOP/s": (table["gflops"], _figures),
            "of dgemm": (table["fraction_of_peak"], "{:.0%}".format),
            "ns per entry": (table["ns_per_entry"], _figures),
        }
    )
