"""Run studies, and write a tidy table and a record of seeds, versions and hardware for each."""

from __future__ import annotations

import argparse
from importlib import import_module
from pathlib import Path

#: Each is a module here with a ``STUDY``.
STUDIES = (
    "agreement", "convergence", "sparsity", "formulations", "boston", "surface", "intervals", "scaling",
    "speed", "speed_limits", "linear_speed", "estimator_speed", "formulation_speed", "tuning_speed",
    "auto_tuning", "leave_one_out_speed", "cluster_speed", "startup", "peak",
)  # fmt: skip
FULL = Path(__file__).resolve().parent / "results"
QUICK = FULL.parents[1] / "build" / "results"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(STUDIES)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="small problems, to see that everything runs")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="send the untimed tasks to this Dask cluster")
    parser.add_argument("--jobs", type=int, default=-1, metavar="N", help="workers (default: one a core)")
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

    from .runner import run  # Only now, so that --help and mistakes are answered at once.

    names = dict.fromkeys(options.names or STUDIES)
    studies = [import_module(f"experiments.{name}").STUDY for name in names]
    try:
        run(studies, output, quick=options.quick, jobs=options.jobs, scheduler=options.scheduler)
    except KeyboardInterrupt:
        parser.exit(130, "Interrupted. The same command resumes.\n")


if __name__ == "__main__":
    main()
