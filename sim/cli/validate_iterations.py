"""`omnipipe validate` on published iteration times."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import pandas as pd

from sim.base.types import Row
from sim.cli.output import print_json, print_table, say
from sim.cli.progress import Progress
from sim.studies.training_accuracy import validate as accuracy
from sim.studies.training_accuracy.validate import validate_iterations

_TITLES = ("With each row's model left out of the fit", "With each row's whole data set left out of the fit")


def report(table: Path, refit: bool, as_json: bool) -> None:
    with closing(Progress()) as progress:
        if refit:
            from sim.studies.training_accuracy import fit  # SciPy is slow to import.

            _print_refit(fit.refit(table, progress), as_json)
        else:
            _print_runs(validate_iterations(table, watcher=progress), as_json)


def _print_runs(frame: pd.DataFrame, as_json: bool) -> None:
    datasets = accuracy.errors_by_dataset(frame)
    frame = frame.assign(iteration_time_s=accuracy.measured_s(frame))
    frame = frame.assign(error=frame["predicted_s"] / frame["iteration_time_s"] - 1)
    rows = accuracy.records(frame.filter(["id", "dataset", "iteration_time_s", "predicted_s", "error"]))
    if as_json:
        print_json({"datasets": datasets, "rows": rows})
        return
    print_table(
        ["run", "measured (s)", "predicted (s)", "error"],
        [
            [
                row.get("id") or number,
                row["iteration_time_s"],
                row["predicted_s"],
                _percent(row["error"], "+"),
            ]
            for number, row in enumerate(rows, start=1)
        ],
    )
    _print_errors(datasets, "With the built-in numbers")


def _print_refit(found: Row, as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    numbers = found["numbers"]
    print_table(
        ["gpu", *next(iter(numbers.values()))], [[gpu, *own.values()] for gpu, own in numbers.items()]
    )
    for name, title in zip(accuracy.HELD_OUT, _TITLES, strict=True):
        _print_errors(found[name], title)


def _print_errors(datasets: Sequence[Row], title: str) -> None:
    say()
    print_table(
        ["data set", "timed rows", "mean error", "worst", "bias", "peer's mean"],
        [
            [
                *(row["dataset"], row["timed"], _percent(row["mean"]), _percent(row["worst"])),
                *(_percent(row["bias"], "+"), _percent(row["peer"])),
            ]
            for row in datasets
        ],
        title,
    )


def _percent(share: float | None, sign: str = "") -> str | None:
    return None if share is None else f"{share:{sign}.1%}"
