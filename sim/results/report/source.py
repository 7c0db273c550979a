"""A result file, as a report reads it."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sim.base.types import Floats
from sim.results.cells import spell_swept
from sim.results.report.keys import Key, Roles, roles_of
from sim.results.store import read_results


class Source:
    def __init__(self, path: Path, label: str) -> None:
        self.path, self.label, self.results = path, label, read_results(path)
        table, self.metadata = self.results
        self.frame: pd.DataFrame = table.to_pandas()
        self.ok = (self.frame["status"] == "ok").to_numpy(dtype=bool, na_value=False)
        self.times_us = self.figures("time_us")

    def __len__(self) -> int:
        return len(self.frame)

    def figures(self, column: str) -> Floats:
        """NaN in the rows that are not `ok`, and in all if the file has no such column."""
        cells = self.frame[column].to_numpy(float, na_value=np.nan) if column in self.frame else np.nan
        return np.where(self.ok, cells, np.nan)

    @cached_property
    def keys(self) -> list[Key]:
        return [_key(name, kind, self.frame[name]) for name, kind in self.metadata["swept"].items()]

    @cached_property
    def roles(self) -> Roles:
        return roles_of(self.keys, len(self))

    def describe(self, row: int) -> str:
        """The values that tell the row from the others."""
        return ", ".join(key.setting(key.codes[row]) for key in self.keys if key.count > 1)


def _key(name: str, kind: str, column: "pd.Series[Any]") -> Key:
    are_numbers = column.dtype.kind in "if" and not column.isna().any()
    codes, uniques = pd.factorize(column, sort=are_numbers, use_na_sentinel=False)
    values = [None if pd.isna(value) else value for value in uniques.tolist()]
    numbers = np.array(values, dtype=float) if are_numbers else None
    return Key(name, codes, len(values), lambda code: _spell(kind, values[code]), numbers, kind)


def _spell(kind: str, cell: Any) -> str:
    """`{name: omnipipe, slicing: tuned}` is shortened to `omnipipe (slicing: tuned)`."""
    return re.sub(r"\A\{name: (\w+), (.*)\}\Z", r"\1 (\2)", spell_swept(kind, cell))
