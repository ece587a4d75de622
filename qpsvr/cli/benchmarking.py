"""The command that compares models on several files."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Annotated, Any

import typer

from .options import AsJson, KernelName, Reading, Roles, TestSplitting
from .output import CHECK_FAILED, SUCCESS, as_json, check_outputs, records, say, show, write, write_csv

_DEFAULT_MODELS = "epsilon-insensitive,squared,huber,ridge"
_MODELS = (
    "Any of epsilon-insensitive, hard-tube, squared, huber, pinball, nu, auto and ridge, or your own "
    "estimator as MODULE:NAME or FILE.py:NAME."
)
_WRITTEN = "scores.csv", "record.json", "table.tex", "scores.pdf", "ranks.pdf"


def benchmark(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Tables or LIBSVM files.")],
    splitting: TestSplitting,
    roles: Roles,
    reading: Reading,
    models: Annotated[
        list[str] | None,
        typer.Option("--models", "--model", metavar="LIST", help=_MODELS, show_default=_DEFAULT_MODELS),
    ] = None,
    kernel: Annotated[
        KernelName, typer.Option(metavar="NAME", help=f"For the losses: one of {', '.join(KernelName)}.")
    ] = KernelName.RBF,
    scoring: Annotated[str, typer.Option(help="A score of scikit-learn's.")] = "r2",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="For the tables, figures and finished fits."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(help="The most fits at once.", min=1, show_default="all")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask cluster for the fits, as tcp://HOST:PORT.")
    ] = None,
    json: AsJson = False,
) -> int:
    """Tune and test models on the same folds of each file, and say which differences are significant.

    With -o, the same command resumes after an interruption. It fails if a fit fails or is not certified.
    """
    from qpsvr import benchmarking
    from qpsvr.benchmarking.runner import tasks_sent_to

    from .building import source_file, split_list
    from .contestants import model_named, table_for_models
    from .folds import data_to_split, splitter_for
    from .inputs import naming

    names = [name for each in models or [_DEFAULT_MODELS] for name in split_list(each)]
    chosen = {name: model_named(name, kernel, splitting) for name in names}
    if output is not None and output.exists():
        check_outputs([output / name for name in _WRITTEN], [*files, *map(source_file, names)])
    datasets, notes = {}, {}
    for name, file in _by_name(files).items():
        say(f"{name}:")
        data = data_to_split(file, reading, roles, None, splitting)
        with naming(file):
            datasets[name], notes[name] = (
                table_for_models(data) | {"cv": splitter_for(data, splitting)},
                data.notes,
            )
    if output is None:
        say("Nothing is kept: -o FOLDER keeps the results, and lets an interrupted run resume.")
    with tasks_sent_to(scheduler):
        result = benchmarking.benchmark(
            chosen,
            datasets,
            scoring=scoring,
            random_state=splitting.seed,
            n_jobs=jobs or -1,
            checkpoint=output and output / "checkpoint",
        )
    for name, described in result.record["datasets"].items():
        described["notes"] = notes[name]
    show(as_json(_document(result)) if json else result.report().text())
    if output is not None:
        _write_all(result, *(output / name for name in _WRITTEN))
    return CHECK_FAILED if result.troubles() else SUCCESS


def _by_name(files: list[Path]) -> dict[str, Path]:
    if len({file.resolve() for file in files}) < len(files):
        raise ValueError("A file is given twice, and would count twice in the tests.")
    stems = [file.stem for file in files]
    return {file.stem if stems.count(file.stem) == 1 else str(file): file for file in files}


def _document(result: Any) -> dict[str, Any]:
    return {
        "record": result.record,
        "scores": records(result.scores),
        "summary": records(result.summary()),
        "mean_ranks": result.mean_ranks().to_dict(),
        "friedman": result.friedman()._asdict(),
        "wilcoxon": records(result.wilcoxon()),
        "conclusion": result.conclusion(),
    }


def _write_all(result: Any, scores: Path, record: Path, table: Path, *figures: Path) -> None:
    import matplotlib
    import matplotlib.pyplot as plt

    from qpsvr import plot

    write_csv(scores, result.scores)
    write(record, as_json(result.record) + "\n")
    write(table, result.to_latex())
    matplotlib.use("agg")
    for path, draw in zip(
        figures, [plot.scores, plot.critical_difference][: len(result.models)], strict=False
    ):
        figure: Any = draw(result).figure
        with matplotlib.rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default, Type 3.
            figure.savefig(image := io.BytesIO(), format="pdf")
        plt.close(figure)
        write(path, image.getvalue())
