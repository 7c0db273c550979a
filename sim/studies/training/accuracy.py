"""The error of predicted iteration times, by data set."""

from typing import Any

import pandas as pd

from sim.base.errors import InputError, quoted
from sim.base.tables import match_columns
from sim.base.types import Row
from sim.studies.sweep.execute import Watcher
from sim.studies.training.progress import SILENT
from sim.studies.training.validate import Table, read_runs

HELD_OUT = ("model_left_out", "dataset_left_out")


def errors_by_dataset(frame: pd.DataFrame) -> list[Row]:
    """Of `predicted_s`, relative to the measured time. `peer` is another simulator's mean, if given."""
    times_s = measured_s(frame)
    errors = frame["predicted_s"] / times_s - 1
    peers = frame.get("peer", pd.Series(None, index=frame.index, dtype=object))
    peers_s = pd.to_numeric(peers.map(lambda p: p.get("time_s") if isinstance(p, dict) else None), "coerce")
    table = pd.DataFrame({"error": errors, "size": errors.abs(), "peer": (peers_s / times_s - 1).abs()})
    by_dataset = table.groupby(_datasets(frame), sort=False).agg(
        rows=("error", "size"),
        timed=("error", "count"),
        mean=("size", "mean"),
        worst=("size", "max"),
        bias=("error", "mean"),
        peer=("peer", "mean"),
    )
    return records(by_dataset.reset_index(names="dataset"))


def refit(table: Table, watcher: Watcher = SILENT) -> dict[str, Any]:
    """The fitted `numbers`, and the errors with each row's model, or its data set, left out of the fit."""
    from sim.studies.training.fit import Fitter, Measured

    frame, runs = read_runs(table)
    times_s = measured_s(frame)
    rows = [Measured(*row) for row in zip(runs, times_s, _datasets(frame), strict=True) if row[1] > 0]
    if not rows:
        raise InputError("no row has a time to fit to; add one", key="iteration_time_s")
    fitter, timed = Fitter(rows, watcher), frame[times_s.notna()]
    folds: list[list[Any]] = [[row.run.job.model for row in rows], [row.dataset for row in rows]]
    return {"numbers": fitter.numbers()} | {
        name: errors_by_dataset(timed.assign(predicted_s=fitter.left_out_s(fold)))
        for name, fold in zip(HELD_OUT, folds, strict=True)
    }


def measured_s(frame: pd.DataFrame) -> "pd.Series[float]":
    """Each row's iteration time; NaN where the source gives none."""
    names = [name for name in frame.columns if name != "iteration_time_range_s"]
    column = match_columns([str(name) for name in names], ["iteration_time_s"]).get("iteration_time_s")
    if column is None:
        return pd.Series(float("nan"), index=frame.index)
    given = frame[names[column.place]]
    times_s = pd.to_numeric(given, errors="coerce").astype(float) * float(column.scale)
    if len(bad := given[given.notna() & ~times_s.between(0, float("inf"), inclusive="neither")]):
        raise InputError(f"expected seconds above 0, got {quoted(bad.tolist()[0])}", key="iteration_time_s")
    return times_s


def records(frame: pd.DataFrame) -> list[Row]:
    """The rows, with None for whatever is missing."""
    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return [dict(zip(frame.columns, row, strict=True)) for row in cells]


def _datasets(frame: pd.DataFrame) -> "pd.Series[str]":
    return frame.get("dataset", pd.Series("-", index=frame.index)).fillna("-").astype(str)
