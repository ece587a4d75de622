"""Draw the figures as PDF and PNG, and write the LaTeX tables, from the tables of the studies."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import matplotlib.style
import pandas as pd

from experiments.__main__ import FULL

from . import examples, modelling, solving, tabulating, teaching
from .style import STYLE, write_figure

_FIGURES = (
    teaching.tube, teaching.losses, teaching.kkt, teaching.hard_and_soft, teaching.smo_steps,
    teaching.selection, examples.quantiles, examples.non_crossing, examples.monotone, examples.censored,
    examples.intervals, examples.relevance, solving.agreement, solving.kkt_residuals, solving.convergence,
    modelling.sparsity, modelling.nu, modelling.noise, modelling.formulations, modelling.ranks,
    modelling.boston, modelling.surface, solving.scaling, solving.profile, solving.speed,
)  # fmt: skip
_TABLES = (
    tabulating.agreement, tabulating.formulations, tabulating.variants, tabulating.boston, tabulating.scaling,
    tabulating.speed, tabulating.estimator_speed, tabulating.formulation_speed, tabulating.tuning_speed,
    tabulating.startup, tabulating.peak,
)  # fmt: skip
FIGURES = {function.__name__: function for function in _FIGURES}
TABLES = {function.__name__: function for function in _TABLES}
COMMITTED = Path(__file__).resolve().parent / "output"
SCRATCH = COMMITTED.parents[1] / "build" / "figures"


def main(arguments: list[str] | None = None) -> None:
    known = list(FIGURES | TABLES)
    parser = argparse.ArgumentParser(prog="python -m paper_figures", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)} (default: all)")
    parser.add_argument(
        "--tables", type=Path, default=FULL, metavar="DIR", help="default: experiments/results"
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="default: paper_figures/output, or build/figures with --tables",
    )
    options = parser.parse_args(arguments)
    output = options.output or (COMMITTED if options.tables.resolve() == FULL else SCRATCH)
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no figure or table {unknown[0]!r}. Choose from {', '.join(known)}.")
    if output.exists() and not output.is_dir():
        parser.error(f"--output must be a folder, and {output} is a file.")

    def read(study: str) -> pd.DataFrame:
        table, record = options.tables / f"{study}.csv", options.tables / f"{study}.json"
        for file in table, record:
            if not file.is_file():
                parser.error(f"{file} is missing. `python -m experiments {study}` writes it.")
        if json.loads(record.read_bytes())["quick"] and output.resolve() == COMMITTED:
            parser.error(f"{table} is from a quick run, and is not drawn over the committed figures.")
        return pd.read_csv(table)

    output.mkdir(parents=True, exist_ok=True)
    with matplotlib.style.context(STYLE):
        for name in options.names or known:
            if name in FIGURES:
                write_figure(FIGURES[name](read), output / name)
            if name in TABLES:
                (output / f"{name}.tex").write_bytes(TABLES[name](read).encode())
            print(name, flush=True)
    print(f"Written to {output}")


if __name__ == "__main__":
    main()
