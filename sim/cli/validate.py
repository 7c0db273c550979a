"""`omnipipe validate`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sim.base.errors import InputError
from sim.cli.calibrate import Family, Nodes, Ops, Ranks, read_with_notes
from sim.cli.calibrate_iterations import is_table_of_runs
from sim.cli.options import AsJson, Force
from sim.cli.output import print_err, print_json, print_out, print_table

if TYPE_CHECKING:
    import pandas as pd

    from sim.base.outputs import Output
    from sim.base.types import Row
    from sim.calibration.measurements.readings import Measurement, Readings


_HEADERS = ["rows", "median", "p90"]

_REFIT_TITLES = (
    "With each row's model left out of the fit",
    "With each row's whole data set left out of the fit",
)


def validate(
    tables: Annotated[
        list[Path],
        typer.Argument(metavar="TABLE...", help="CSV tables, benchmark logs, or a .jsonl of training runs."),
    ],
    cluster: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A cluster file or a preset. Without it, calibrate on some rows and test on the others.",
        ),
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|FILE", help="The preset to calibrate from, or a table of each family's preset."
        ),
    ] = None,
    chart: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw measured and predicted: .html, .svg or .png.")
    ] = None,
    ops: Ops = None,
    ranks: Ranks = None,
    nodes: Nodes = None,
    family: Family = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="Training runs: fit the accelerators anew, and cross-validate.")
    ] = False,
    calibration: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Training runs: a stack that `calibrate` fitted.")
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Compare predictions with measurements."""
    if any(map(is_table_of_runs, tables)):
        if tables[1:] or any((cluster, preset, chart, ops, ranks, nodes, family)):
            raise InputError(
                "training runs come as one table, with no option but --refit, --calibration and --json"
            )
        if refit and calibration:
            raise InputError("--refit fits the built-in numbers; remove it, or --calibration")
        _validate_iterations(tables[0], refit, calibration, as_json)
        return
    if calibration:
        raise InputError(
            "--calibration is for a .jsonl table of training runs; for collectives use --cluster"
        )
    if refit:
        raise InputError("--refit is for a .jsonl table of training runs; for collectives use `calibrate`")
    if cluster and preset:
        raise InputError(
            "--cluster is tested as it is, and --preset is calibrated first; give one of the two"
        )
    output = _guard_chart(chart, tables, cluster, force) if chart else None
    _validate_collectives(
        read_with_notes(tables, ops, ranks, nodes), cluster, preset, family, output, as_json
    )


def _guard_chart(chart: Path, tables: Sequence[Path], cluster: Path | None, force: bool) -> Output:
    from sim.base.files import collecting_inputs
    from sim.base.outputs import guard
    from sim.calibration.predict import load_cluster
    from sim.results.charts import VALIDATION_CHART, format_of

    format_of(chart)
    with collecting_inputs() as cluster_files:
        if cluster:
            load_cluster(cluster)
    return guard(chart, VALIDATION_CHART, [*tables, *cluster_files], force=force)


def _validate_collectives(
    readings: Readings,
    cluster: Path | None,
    preset: str | None,
    family: str | None,
    chart: Output | None,
    as_json: bool,
) -> None:
    from sim.calibration.chart import comparison_chart
    from sim.results.charts import save_chart

    if cluster:
        rows, errors = _against_cluster(cluster, readings.of_family(family), as_json)
    else:
        rows, errors = _held_out(readings.of_family(family) if family else readings.rows, preset, as_json)
    if chart:
        save_chart(comparison_chart(rows, errors), chart)
        print_err(f"Wrote {chart.path}")


def _against_cluster(
    source: Path, rows: Sequence[Measurement], as_json: bool
) -> tuple[Sequence[Measurement], Sequence[float]]:
    from sim.calibration.predict import Errors, errors_by_scale, load_cluster, predict

    if not (rows := [row for row in rows if row.crosses_a_link]):
        raise InputError("there is nothing to compare: no usable row has a size above 0 and at least 2 ranks")
    predictions = predict(load_cluster(source), (row.point for row in rows))
    pairs = list(zip(rows, predictions, strict=True))
    errors = [predicted.time_us / row.time_us - 1 for row, predicted in pairs]
    if as_json:
        points = [
            row.point._asdict() | {"time_us": row.time_us, "predicted_us": time_us, "message": message}
            for row, (time_us, message) in pairs
        ]
        scales = [scale._asdict() | own._asdict() for scale, own in errors_by_scale(rows, errors).items()]
        print_json({"all": Errors.of(errors)._asdict(), "scales": scales, "points": points})
    else:
        _print_by_scale(rows, errors)
    if outside := sum(bool(predicted.message) for predicted in predictions):
        print_err(f"note: {outside:,} of the {len(rows):,} rows lie outside the calibrated range")
    return rows, errors


def _held_out(
    rows: Sequence[Measurement], preset: str | None, as_json: bool
) -> tuple[Sequence[Measurement], Sequence[float]]:
    """The rows returned are the sizes left out."""
    from sim.calibration.holdout import presets_of
    from sim.cli.held_out import print_held_out

    tested = print_held_out(rows, presets_of(preset, rows) if preset else {}, as_json)
    if not as_json and len({row.family for row in tested.rows}) == 1:
        print_out("Every third size fitted and the others tested, by operation and scale")
        _print_by_scale(tested.rows, tested.errors)
    return tested.rows, tested.errors


def _print_by_scale(rows: Sequence[Measurement], errors: Sequence[float]) -> None:
    from sim.calibration.predict import Errors, errors_by_scale

    lines = [[*scale, *_percentages(own)] for scale, own in errors_by_scale(rows, errors).items()]
    lines.append(["all", None, None, *_percentages(Errors.of(errors))])
    print_table(["op", "nodes", "ranks per node", *_HEADERS], lines)


def _percentages(figures: Sequence[float]) -> list[object]:
    """A count of rows, then errors."""
    return [figures[0], *(f"{error:.1%}" for error in figures[1:])]


def _validate_iterations(table: Path, refit: bool, calibration: Path | None, as_json: bool) -> None:
    from sim.cli.progress import Progress
    from sim.studies.training_accuracy.memory_errors import measured_gib, ran_out_of_memory
    from sim.studies.training_accuracy.validate import measured_s, read_table, validate_iterations

    frame = read_table(table)
    for read in (measured_s, measured_gib, ran_out_of_memory):  # A bad cell is refused before the long work.
        read(frame)
    with closing(Progress()) as progress:
        if refit:
            from sim.studies.training_accuracy import fit  # SciPy is slow to import.

            _print_refit(fit.refit(table, progress), as_json)
        else:
            title = f"With {calibration}" if calibration else "With the built-in numbers"
            _print_runs(validate_iterations(table, calibration, watcher=progress), table, title, as_json)


def _print_runs(frame: pd.DataFrame, table: Path, title: str, as_json: bool) -> None:
    from sim.studies.training_accuracy import memory_errors
    from sim.studies.training_accuracy import validate as accuracy

    if frame["predicted_fit"].isna().all():
        raise InputError(f"no run can be built; for the first, {frame['message'].iloc[0]}", file=str(table))
    datasets = accuracy.errors_by_dataset(frame)
    verdicts, picks = memory_errors.verdicts_by_dataset(frame), memory_errors.top_picks(frame)
    frame = frame.assign(id=accuracy.column_of(frame, "id"), iteration_time_s=accuracy.measured_s(frame))
    frame = frame.assign(
        error=frame["predicted_s"] / frame["iteration_time_s"] - 1, oom=memory_errors.ran_out_of_memory(frame)
    )
    shown = ["id", "dataset", "iteration_time_s", "oom", "error", *accuracy.Prediction._fields]
    rows = accuracy.records(frame.filter(shown))
    if as_json:
        print_json({"datasets": datasets, "memory": verdicts, "grids": picks, "rows": rows})
        return
    names = [row["id"] or number for number, row in enumerate(rows, start=1)]
    print_table(
        ["run", "measured (s)", "predicted (s)", "error", "memory (GiB)", "fit"],
        [
            [
                *(name, "oom" if row["oom"] else row["iteration_time_s"], row["predicted_s"]),
                *(_percent(row["error"], "+"), row["predicted_memory_gib"], row["predicted_fit"]),
            ]
            for name, row in zip(names, rows, strict=True)
        ],
    )
    _print_errors(datasets, title)
    _print_memory(verdicts, picks)
    for name, row in zip(names, rows, strict=True):
        if row["message"] and not (row["oom"] and row["predicted_s"]):
            print_err(f"note: run {name}{'' if row['predicted_s'] else ' has no time'}: {row['message']}")


def _print_memory(verdicts: Sequence[Row], picks: Sequence[Row]) -> None:
    """These tables say nothing new unless some run has a measured peak, ran out of memory or is in a grid."""
    if any(row["peaks"] or row["oom_fits"] or row["oom_tight"] or row["oom_too_big"] for row in verdicts):
        print_out()
        print_table(
            [
                "data set",
                "ran: fits",
                "tight",
                "too_big",
                "oom: fits",
                "tight",
                "too_big",
                "peaks",
                "mean error",
            ],
            [[*list(row.values())[:-1], _percent(row["peak_error"])] for row in verdicts],
            "Memory",
        )
    if picks:
        print_out()
        print_table(
            ["grid", "rows", "top pick", "fit", "slower than the best"],
            [
                [
                    *(pick["grid"], pick["rows"], pick["id"], pick["fit"]),
                    _percent(pick["slower_than_best"]) if pick["ran"] else "oom",
                ]
                for pick in picks
            ],
            "The layout that is ranked first",
        )


def _print_refit(found: Row, as_json: bool) -> None:
    from sim.studies.training_accuracy import validate as accuracy

    if as_json:
        print_json(found)
        return
    numbers = found["numbers"]
    keys = dict.fromkeys(key for own in numbers.values() for key in own)
    print_table(
        ["key of gpu", *numbers], [[key, *(own.get(key) for own in numbers.values())] for key in keys]
    )
    for name, title in zip(accuracy.HELD_OUT, _REFIT_TITLES, strict=True):
        _print_errors(found[name], title)


def _print_errors(datasets: Sequence[Row], title: str) -> None:
    others = {"peer": "peer's mean"} | (
        {"constant_mfu": "constant MFU"} if "constant_mfu" in datasets[0] else {}
    )
    print_out()
    print_table(
        ["data set", "timed rows", "mean error", "worst", "bias", *others.values()],
        [
            [
                *(row["dataset"], row["timed"], _percent(row["mean"]), _percent(row["worst"])),
                *(_percent(row["bias"], "+"), *(_percent(row[key]) for key in others)),
            ]
            for row in datasets
        ],
        title,
    )


def _percent(share: float | None, sign: str = "") -> str | None:
    return None if share is None else f"{share:{sign}.1%}"
