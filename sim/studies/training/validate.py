"""Predicting a table of published iteration times."""

import json
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sim.base.errors import InputError, quoted
from sim.base.files import read_text
from sim.studies.sweep.execute import Watcher
from sim.studies.training.progress import SILENT, watched
from sim.studies.training.runs import Run, configuration_of

Table = pd.DataFrame | str | PathLike[str]

_NEXT_ROW = re.compile(r"[^\s,\[\]].{0,200}")


def validate_iterations(table: Table, *, watcher: Watcher = SILENT) -> pd.DataFrame:
    """The table, or the JSON file's, plus `predicted_s`. Only each row's configuration is read."""
    frame, runs = read_runs(table)
    return frame.assign(predicted_s=np.array([run.time_s() for run in watched(runs, watcher)], dtype=float))


def read_runs(table: Table) -> tuple[pd.DataFrame, list[Run]]:
    """The table, and each of its rows as a run."""
    lines: list[int] = []
    if isinstance(table, str | PathLike):
        rows, lines = _read_rows(Path(table))
        frame = pd.DataFrame(rows)
    elif isinstance(table, pd.DataFrame):
        frame = table
    else:
        raise InputError(f"expected a DataFrame or the path of a JSON Lines file, got {quoted(table)}")
    runs = []
    for place, cells in zip(lines or frame.index, frame.to_numpy(dtype=object), strict=True):
        try:
            runs.append(Run(_configuration(dict(zip(map(str, frame.columns), cells, strict=True)))))
        except InputError as error:
            error.key = error.key and error.key.removeprefix("training.").removeprefix("parallel.")
            error.file, error.line = (str(table), place) if lines else (f"row {place}", None)
            raise
    return frame, runs


def _read_rows(path: Path) -> tuple[list[dict[str, Any]], list[int]]:
    """A file's JSON objects and the line that each starts on. They may be indented, or be in a list."""
    text, decoder = read_text(path), json.JSONDecoder()
    rows, lines, line, counted, end = [], [], 1, 0, 0
    while found := _NEXT_ROW.search(text, end):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        try:
            row, end = decoder.raw_decode(text, found.start())
        except (json.JSONDecodeError, RecursionError):
            row = None
        if not isinstance(row, dict):
            message = f"expected one whole JSON object for each run, got {quoted(found.group())}"
            raise InputError(message, file=str(path), line=line)
        rows.append(row)
        lines.append(line)
    if not rows:
        raise InputError("the file has no rows", file=str(path))
    return rows, lines


def _configuration(row: Mapping[str, Any]) -> dict[str, Any]:
    """The model may be spread over columns, as `pandas.json_normalize` leaves it."""
    cells = _plain(row)
    spread = {key.partition(".")[2]: cell for key, cell in cells.items() if _is_spread(key)}
    configuration = configuration_of({key: cell for key, cell in cells.items() if not _is_spread(key)})
    return {"model": spread} | configuration if spread else configuration


def _is_spread(key: str) -> bool:
    return key.lower().startswith("model.")


def _plain(value: Any) -> Any:
    """Without nulls, and in Python's own types."""
    if isinstance(value, Mapping):
        return {key: _plain(v) for key, v in value.items() if not (pd.api.types.is_scalar(v) and pd.isna(v))}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
