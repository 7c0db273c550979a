"""A result file as charts read it: its figures, its swept keys and the role of each key."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sim.base.types import Floats, Ints
from sim.results.cells import format_swept
from sim.results.store import read_results

_POLICIES = ("algorithm", "gradients.split")
_SEED = "faults.seed"
_PLAIN = ("collective.size", "collective.op", "algorithm", "algorithm.name")
_SECTION = re.compile(r"\A(cluster\.levels|cluster|faults|gradients|parallel|training)\.")


@dataclass(frozen=True, eq=False)
class Key:
    name: str
    codes: Ints
    """For each row, which of the `count` values it has."""
    count: int
    format: Callable[[int], str]
    numbers: Floats | None = None
    """The values, rising, if all are numbers."""
    kind: str = "text"

    @cached_property
    def labels(self) -> list[str]:
        """A label for every value. Those that would read alike are numbered."""
        labels = [self.format(code) for code in range(self.count)]
        return labels if len(set(labels)) == self.count else [f"{x} (#{i})" for i, x in enumerate(labels, 1)]

    def setting(self, code: int) -> str:
        """A value as text. All but sizes and algorithms follow the end of their key's name."""
        if self.name in _PLAIN:
            return self.format(code)
        return f"{_SECTION.sub('', self.name)} {self.format(code)}"

    def at_most(self, limit: int, notes: list[str]) -> "Key":
        """The key with at most `limit` values, made by joining some. Adds a note if that was needed."""
        if self.count <= limit:
            return self
        if self.numbers is None:
            rest = f"{self.count - limit + 1:,} others"
            notes.append(f"Only the first {limit - 1} values of {self.name} are shown apart.")
            codes = np.minimum(self.codes, limit - 1)
            return Key(self.name, codes, limit, lambda code: rest if code == limit - 1 else self.format(code))
        notes.append(f"The {self.count:,} values of {self.name} are gathered into {limit} ranges.")
        firsts = -(-np.arange(limit + 1) * self.count // limit)
        middles = self.numbers[(firsts[:-1] + firsts[1:] - 1) // 2]

        def format_code(code: int) -> str:
            return " to ".join(dict.fromkeys(map(self.format, (firsts[code], firsts[code + 1] - 1))))

        return Key(self.name, self.codes * limit // self.count, limit, format_code, middles, self.kind)


def combined(keys: Sequence[Key], rows: int) -> Key:
    """One key for each combination that occurs, the last key varying fastest. No keys give a single value."""
    codes = np.zeros(rows, dtype=np.int64)
    for key in keys:
        codes = pd.factorize(codes * key.count + key.codes, sort=True)[0]
    firsts = np.unique(codes, return_index=True)[1]

    def format_code(code: int) -> str:
        # A number needs its key's name, to be told from the others.
        formatters = [key.format if key.numbers is None else key.setting for key in keys]
        return ", ".join(of(key.codes[firsts[code]]) for key, of in zip(keys, formatters, strict=True))

    return Key(", ".join(key.name for key in keys), codes, len(firsts), format_code)


def fitting(keys: Sequence[Key], rows: int, limit: int) -> tuple[Key, list[Key]]:
    """One key from as many as have at most `limit` combinations, and at least one; then the rest.

    Names come first, since a median over numbers means more than one over names.
    """
    taken, rest = list[Key](), list[Key]()
    for key in sorted(keys, key=lambda key: key.numbers is not None):
        (rest if taken and combined([*taken, key], rows).count > limit else taken).append(key)
    return taken[0] if len(taken) == 1 else combined(taken, rows), rest


class Roles(NamedTuple):
    policy: Key | None
    """What one is free to choose, such as the algorithm."""
    others: list[Key]
    """The keys that vary on their own, the best one for an x axis first."""
    notes: list[str]


def roles_of(keys: Sequence[Key], rows: int) -> Roles:
    varying = [key for key in keys if key.count > 1]
    choices = [key for key in varying if key.name.startswith(_POLICIES)]
    names = [key for key in choices if key.numbers is None]
    choices = names or (choices[:1] if len(varying) > len(choices) else choices[1:2])
    policy = combined(choices, rows) if len(choices) > 1 else next(iter(choices), None)
    others, notes = list[Key](), []
    for key in sorted((key for key in varying if key not in choices), key=_unfitness_for_x):
        leaders = [policy, *others] if policy else others
        leader = next((each for each in leaders if combined([each, key], rows).count == each.count), None)
        if leader:
            notes.append(f"{key.name} varies together with {leader.name}.")
        else:
            others.append(key)
    return Roles(policy, others, notes)


def _unfitness_for_x(key: Key) -> tuple[bool, bool, bool, int]:
    return key.name == _SEED, key.numbers is None, not (key.kind == "size" and key.count > 2), -key.count


def drawable(others: Sequence[Key], policy: Key | None) -> list[Key]:
    """The keys to draw. Seeds are averaged over, unless nothing else varies."""
    return [key for key in others if key.name != _SEED] or ([] if policy else list(others))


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
        """A column as numbers: NaN in rows that are not `ok`, and in all if there is no such column."""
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
    return Key(name, codes, len(values), lambda code: _format_value(kind, values[code]), numbers, kind)


def _format_value(kind: str, cell: Any) -> str:
    """`{name: omnipipe, slicing: tuned}` is shortened to `omnipipe (slicing: tuned)`."""
    return re.sub(r"\A\{name: (\w+), (.*)\}\Z", r"\1 (\2)", format_swept(kind, cell))
