"""Predicts a table of published iteration times, and gives the error by data set."""

import json
import re
from collections.abc import Mapping
from math import nan
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sim.base.columns import match_columns, places_of
from sim.base.errors import InputError, OverBudgetError, quoted, within
from sim.base.files import read_text
from sim.base.types import Row
from sim.base.units import GIB
from sim.studies.progress import SILENT, watched
from sim.studies.sweep.execute import Watcher
from sim.studies.training_accuracy.runs import CONFIGURATION_KEYS, PublishedRun, configuration_of
from sim.studies.training_accuracy.workers import early_times
from sim.workloads.training.calibration import Calibration, read_calibration
from sim.workloads.training.memory import TOO_BIG, footprint
from sim.workloads.training.model import read_model

Table = pd.DataFrame | str | PathLike[str]

_ROW_FAULTS = (InputError, OverBudgetError)
_NEXT_ROW = re.compile(r"[^\s,\[\]].{0,200}")


class Prediction(NamedTuple):
    """The columns that `validate_iterations` adds to a row."""

    predicted_s: float = nan
    predicted_memory_gib: float = nan
    predicted_fit: str | None = None
    message: str = ""


def validate_iterations(
    table: Table,
    calibration: Mapping[str, Any] | str | PathLike[str] | None = None,
    *,
    watcher: Watcher = SILENT,
) -> pd.DataFrame:
    """The table, or the JSON file's, plus `predicted_s`, `predicted_memory_gib`, `predicted_fit`, `message`.

    Only each row's configuration is read. A row that cannot be built has no time, and `message` says why.
    `calibration` is the result or the file of `calibrate_iterations`. It replaces any that a row has.
    """
    if isinstance(calibration, str | PathLike):
        calibration = read_calibration(str(calibration), Path())
    with within("calibration"):
        stack = None if calibration is None else Calibration.parse(calibration)
    frame, runs = read_runs(table)
    if stack:
        runs = [run if isinstance(run, str) else run.calibrated(stack) for run in runs]
    with early_times(runs) as futures:
        predictions = [
            predict(run, None if future.cancel() else future.result())
            for run, future in zip(watched(runs, watcher), futures, strict=True)
        ]
    added = pd.DataFrame(predictions, columns=list(Prediction._fields))
    added = added.astype({"predicted_s": float, "predicted_memory_gib": float})
    return frame.assign(**{str(name): column.array for name, column in added.items()})


def predict(run: PublishedRun | str, known_s: float | None = None) -> Prediction:
    """The prediction for an entry of `read_runs`. `known_s` is its time, if a worker has found that."""
    if isinstance(run, str):
        return Prediction(message=run)
    memory, notes, time_s = footprint(run.job), list(run.notes), nan
    try:
        time_s = known_s or run.time_s()
    except _ROW_FAULTS as error:
        notes.insert(0, _reason(error))
    if run.job.calibration_note:
        notes.append(run.job.calibration_note)
    if memory.verdict == TOO_BIG:
        notes.append(memory.shortage(run.gpu))
    return Prediction(time_s, memory.peak_bytes() / GIB, memory.verdict, "; ".join(notes))


def with_messages_placed(run: PublishedRun | str) -> PublishedRun | str:
    """The entry of `read_runs`, or the reason if its kernels or messages cannot be timed."""
    try:
        if isinstance(run, PublishedRun):
            run.bound_s(run.gpu)
    except _ROW_FAULTS as error:
        return _reason(error)
    return run


def read_table(table: Table) -> pd.DataFrame:
    if isinstance(table, str | PathLike):
        return pd.DataFrame(_read_rows(Path(table)))
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"expected a DataFrame or the path of a JSON Lines file, got {quoted(table)}")
    return table


def read_runs(table: Table) -> tuple[pd.DataFrame, list[PublishedRun | str]]:
    """The table, and for each row its run, or else the reason that it cannot be built."""
    frame, file = read_table(table), None if isinstance(table, pd.DataFrame) else str(Path(table))
    folder = Path(file).parent if file else Path()
    runs: list[PublishedRun | str] = []
    misnamed = []
    for cells in frame.to_numpy(dtype=object):
        try:
            configuration = _configuration(dict(zip(map(str, frame.columns), cells, strict=True)))
        except InputError as error:
            misnamed.append(error)
            runs.append(_reason(error))
        else:
            runs.append(_run_or_reason(configuration, folder))
    if misnamed and len(misnamed) == len(runs):  # Then the fault is in the table's header, not in a row.
        misnamed[0].file = file
        raise misnamed[0]
    return frame, runs


def _run_or_reason(configuration: dict[str, Any], folder: Path) -> PublishedRun | str:
    try:
        for key, read in (("model", read_model), ("calibration", read_calibration)):
            if isinstance(name := configuration.get(key), str):
                configuration[key] = read(name, folder)
        return PublishedRun(configuration)
    except _ROW_FAULTS as error:
        reason = _reason(error)
    # Launch scripts often hold flags that the framework ignores for the model at hand.
    if isinstance(configuration.pop("options", None), Mapping):
        run = _run_or_reason(configuration, folder)
        if isinstance(run, PublishedRun):
            run.notes.append(f"`options` is left out, since it does not suit the row ({reason})")
        return run
    return reason


def _reason(error: Exception) -> str:
    """The error's text, with its key named as a row has it."""
    if isinstance(error, InputError) and error.key:
        error.key = error.key.removeprefix("training.").removeprefix("parallel.")
    return str(error)


def _read_rows(path: Path) -> list[dict[str, Any]]:
    """A file's JSON objects. They may be indented, or be in a list."""
    text, decoder = read_text(path), json.JSONDecoder()
    rows, end = [], 0
    while found := _NEXT_ROW.search(text, end):
        try:
            row, end = decoder.raw_decode(text, found.start())
        except (json.JSONDecodeError, RecursionError):
            row = None
        if not isinstance(row, dict):
            message = f"expected one whole JSON object for each run, got {quoted(found.group())}"
            raise InputError(message, file=str(path), line=text.count("\n", 0, found.start()) + 1)
        rows.append(row)
    if not rows:
        raise InputError("the file has no rows", file=str(path))
    return rows


def _configuration(row: Mapping[str, Any]) -> dict[str, Any]:
    """A mapping such as `model` may be spread over columns, as `pandas.json_normalize` leaves it."""
    cells: dict[str, Any] = {}
    for name, cell in sorted(_plain(row).items(), key=lambda entry: entry[0].count(".")):
        *path, last = name.split(".") if name.partition(".")[0].lower() in CONFIGURATION_KEYS else [name]
        inner = cells
        for key in path:
            inner = inner.setdefault(key, {})
            if not isinstance(inner, dict):
                raise InputError(f"{key!r} has a value of its own; keep one of the two", key=name)
        inner[last] = cell
    return configuration_of(cells)


def _plain(value: Any) -> Any:
    """Without nulls, and in Python's own types."""
    if isinstance(value, Mapping):
        return {key: _plain(v) for key, v in value.items() if not (pd.api.types.is_scalar(v) and pd.isna(v))}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


HELD_OUT = ("model_left_out", "dataset_left_out")


def errors_by_dataset(frame: pd.DataFrame) -> list[Row]:
    """The relative errors of `predicted_s` by data set. `peer` is another simulator's mean, if given."""
    times_s = measured_s(frame)
    errors = frame["predicted_s"] / times_s - 1
    peers = frame.get("peer", pd.Series(None, index=frame.index, dtype=object))
    peers_s = pd.to_numeric(peers.map(lambda p: p.get("time_s") if isinstance(p, dict) else None), "coerce")
    table = pd.DataFrame({"error": errors, "size": errors.abs(), "peer": (peers_s / times_s - 1).abs()})
    by_dataset = table.groupby(datasets_of(frame), sort=False).agg(
        rows=("error", "size"),
        timed=("error", "count"),
        mean=("size", "mean"),
        worst=("size", "max"),
        bias=("error", "mean"),
        peer=("peer", "mean"),
    )
    return records(by_dataset.reset_index(names="dataset"))


def measured_s(frame: pd.DataFrame) -> "pd.Series[float]":
    """Each row's iteration time in seconds; NaN where the source gives none."""
    return positive_column(
        frame.drop(columns="iteration_time_range_s", errors="ignore"), "iteration_time_s", "seconds"
    )


def positive_column(frame: pd.DataFrame, key: str, unit: str) -> "pd.Series[float]":
    """A measured column in the unit of `key`; NaN where a row, or the table, has none."""
    column = match_columns([str(name) for name in frame.columns], [key]).get(key)
    if column is None:
        return pd.Series(nan, index=frame.index)
    given = frame[frame.columns[column.place]]
    values = pd.to_numeric(given, errors="coerce").astype(float) * float(column.scale)
    refuse_unread(given, values.between(0, float("inf"), inclusive="neither"), f"{unit} above 0", key)
    return values


def refuse_unread(given: "pd.Series[Any]", is_read: "pd.Series[bool]", expected: str, key: str) -> None:
    """Raise for the first cell that is neither null nor read."""
    for place in np.flatnonzero(given.notna() & ~is_read):
        message = f"expected {expected}, or null; run {place + 1} has {quoted(given.tolist()[place])}"
        raise InputError(message, key=key)


def column_of(frame: pd.DataFrame, key: str) -> "pd.Series[Any]":
    """The column of that name in any letter case; nulls if the table has none."""
    for place, _ in places_of([str(name) for name in frame.columns], key):
        return frame[frame.columns[place]]
    return pd.Series(None, index=frame.index, dtype=object)


def records(frame: pd.DataFrame) -> list[Row]:
    """The rows, with None for whatever is missing."""
    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return [dict(zip(frame.columns, row, strict=True)) for row in cells]


def datasets_of(frame: pd.DataFrame) -> "pd.Series[str]":
    return column_of(frame, "dataset").astype(object).fillna("-").astype(str)
