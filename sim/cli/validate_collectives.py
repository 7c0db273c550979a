"""`omnipipe validate` on measured collectives."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sim.base.errors import InputError
from sim.base.files import collecting_inputs
from sim.base.outputs import Output, guard
from sim.calibration.chart import comparison_chart
from sim.calibration.holdout import HOLD_OUTS, MAX_NODES, Trial, trials
from sim.calibration.measurements.readings import Measurement, Readings
from sim.calibration.predict import Errors, errors_by_scale, load_cluster, predict
from sim.cli.output import print_json, print_table, say, tell
from sim.results.chart_marks import VALIDATION_CHART
from sim.results.charts import format_of, save_chart

Compared = tuple[Sequence[Measurement], Sequence[float]]

_HEADERS = ["rows", "median", "p90"]


def guard_chart(chart: Path, tables: Sequence[Path], cluster: Path | None, force: bool) -> Output:
    format_of(chart)
    with collecting_inputs() as cluster_files:
        if cluster:
            load_cluster(cluster)
    return guard(chart, VALIDATION_CHART, [*tables, *cluster_files], force=force)


def report(
    readings: Readings, cluster: Path | None, family: str | None, chart: Output | None, as_json: bool
) -> None:
    if cluster:
        rows, errors = _against_cluster(cluster, readings.of_family(family), as_json)
    else:
        rows, errors = _held_out(readings.of_family(family) if family else readings.rows, as_json)
    if chart:
        save_chart(comparison_chart(rows, errors), chart)
        tell(f"Wrote {chart.path}")


def _against_cluster(source: Path, rows: Sequence[Measurement], as_json: bool) -> Compared:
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
        tell(f"note: {outside:,} of the {len(rows):,} rows lie outside the calibrated range")
    return rows, errors


def _held_out(rows: Sequence[Measurement], as_json: bool) -> Compared:
    """Each table is printed as soon as it is known. The rows returned are the sizes left out."""
    results: dict[str, dict[str, Trial]] = {}
    for name, hold_out in HOLD_OUTS.items():
        results[name] = trials(rows, hold_out)
        if not results["by_size"]:
            raise InputError(
                f"no run of up to {MAX_NODES} nodes has a size to hold out; add sizes, or --cluster"
            )
        if results[name] and not as_json:
            cells = [
                [family, *_percentages(own)] for family, *own in map(dict.values, _summary(results[name]))
            ]
            title = "\n" * (name != "by_size") + hold_out.title
            print_table(["machine", *_HEADERS, "α-β median", "α-β p90"], cells, title)
    tested = _pooled(list(results["by_size"].values()))
    if as_json:
        print_json({name: _summary(own) for name, own in results.items() if own})
    elif len(results["by_size"]) == 1:
        say("\nEvery third size fitted and the others tested, by operation and scale")
        _print_by_scale(tested.rows, tested.errors)
    return tested.rows, tested.errors


def _summary(by_family: dict[str, Trial]) -> list[dict[str, Any]]:
    named = [(family or "-", trial) for family, trial in by_family.items()]
    if len(named) > 1:
        named.append(("all", _pooled(list(by_family.values()))))
    lines = []
    for family, trial in named:
        plain = Errors.of(trial.alpha_beta_errors)
        own = Errors.of(trial.errors)._asdict()
        lines.append(
            {"family": family, **own, "alpha_beta_median": plain.median, "alpha_beta_p90": plain.p90}
        )
    return lines


def _pooled(parts: Sequence[Trial]) -> Trial:
    return Trial(*([entry for part in column for entry in part] for column in zip(*parts, strict=True)))


def _print_by_scale(rows: Sequence[Measurement], errors: Sequence[float]) -> None:
    lines = [[*scale, *_percentages(own)] for scale, own in errors_by_scale(rows, errors).items()]
    lines.append(["all", None, None, *_percentages(Errors.of(errors))])
    print_table(["op", "nodes", "ranks per node", *_HEADERS], lines)


def _percentages(figures: Sequence[float]) -> list[object]:
    """A count of rows, then errors."""
    return [figures[0], *(f"{error:.1%}" for error in figures[1:])]
