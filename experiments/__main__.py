"""Run studies, and write a tidy table and a record of seeds, versions and hardware for each."""

from __future__ import annotations

import argparse
import pkgutil
from importlib import import_module
from pathlib import Path

HERE = Path(__file__).resolve().parent
#: Each name's module, which has a ``STUDY``.
STUDIES = {
    module.name: f"experiments.{folder}.{module.name}"
    for folder in ("studies", "benchmarks")
    for module in pkgutil.iter_modules([str(HERE / folder)])
}
FULL = HERE / "results"
QUICK = FULL.parents[1] / "build" / "results"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(STUDIES)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="small problems, to see that everything runs")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="send the untimed tasks to this Dask cluster")
    parser.add_argument("--jobs", type=int, default=-1, metavar="N", help="workers (default: one per core)")
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="default: experiments/results, or build/results if quick"
    )
    options = parser.parse_args(arguments)
    output = options.output or (QUICK if options.quick else FULL)
    if unknown := [name for name in options.names if name not in STUDIES]:
        parser.error(f"there is no study {unknown[0]!r}. Choose from {', '.join(STUDIES)}.")
    if options.jobs == 0:
        parser.error("--jobs must not be 0.")
    if options.quick and output.resolve() == FULL:
        parser.error("experiments/results holds the full tables. Give a quick run another --output.")
    if output.exists() and not output.is_dir():
        parser.error(f"--output must be a folder, and {output} is a file.")

    from .publishing import run  # Only now, so that --help and mistakes are answered at once.

    names = dict.fromkeys(options.names or STUDIES)
    studies = [import_module(STUDIES[name]).STUDY for name in names]
    try:
        run(studies, output, quick=options.quick, jobs=options.jobs, scheduler=options.scheduler)
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted. The same command resumes.\n")


if __name__ == "__main__":
    main()
