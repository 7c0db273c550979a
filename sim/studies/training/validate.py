"""Predicting a table of published iteration times."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sim.base.errors import InputError, quoted
from sim.base.files import read_text
from sim.studies.training.runs import CONFIGURATION_KEYS, Run

Table = pd.DataFrame | str | PathLike[str]


def validate_iterations(table: Table) -> pd.DataFrame:
    """The table, or the JSON Lines file's, plus `predicted_s`. Only each row's configuration is read."""
    frame, runs = read_runs(table)
    return frame.assign(predicted_s=np.array([run.time_s() for run in runs], dtype=float))


def read_runs(table: Table) -> tuple[pd.DataFrame, list[Run]]:
    """The table, and each of its rows as a run."""
    lines: dict[int, dict[str, Any]] = {}
    if isinstance(table, str | PathLike):
        lines = _read_lines(Path(table))
        frame = pd.DataFrame(list(lines.values()))
    elif isinstance(table, pd.DataFrame):
        frame = table
    else:
        raise InputError(f"expected a DataFrame or the path of a JSON Lines file, got {quoted(table)}")
    runs = []
    for place, cells in zip(list(lines) or frame.index, frame.to_numpy(dtype=object), strict=True):
        try:
            runs.append(Run(_configuration(dict(zip(map(str, frame.columns), cells, strict=True)))))
        except InputError as error:
            error.key = error.key and error.key.removeprefix("training.").removeprefix("parallel.")
            error.file, error.line = (str(table), place) if lines else (f"row {place}", None)
            raise
    return frame, runs


def _read_lines(path: Path) -> dict[int, dict[str, Any]]:
    rows = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            try:
                rows[number] = json.loads(line)
            except (json.JSONDecodeError, RecursionError):
                rows[number] = None
            if not isinstance(rows[number], dict):
                message = f"expected one whole JSON object on each line, got {quoted(line)}"
                raise InputError(message, file=str(path), line=number)
    if not rows:
        raise InputError("the file has no rows", file=str(path))
    return rows


def _configuration(row: Mapping[str, Any]) -> dict[str, Any]:
    """Without nulls. The model may be spread over columns, as `pandas.json_normalize` leaves it."""
    spread = {key.removeprefix("model."): value for key, value in row.items() if key.startswith("model.")}
    known = {key: row[key] for key in CONFIGURATION_KEYS if key in row}
    plain: dict[str, Any] = _plain(({"model": spread} if spread else {}) | known)
    return plain


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(v) for key, v in value.items() if not (pd.api.types.is_scalar(v) and pd.isna(v))}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
