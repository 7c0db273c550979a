"""A result as charts read it: its figures, its swept keys and the role of each key."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sim.base.types import Floats, Ints
from sim.results.cells import format_swept
from sim.results.frames import results_of
from sim.results.store import read_results
from sim.scenario.study import Study
from sim.studies.report.words import cell_in_words, key_in_words

_POLICIES = ("algorithm", "gradients.split")
_MOST_NEIGHBOURS = 100
_SEED = "faults.seed"
_PLAIN = ("collective.size", "collective.op", "algorithm", "algorithm.name")


@dataclass(frozen=True, eq=False)
class Key:
    name: str
    """In words."""
    codes: Ints
    """For each row, which of the `count` values it has."""
    count: int
    format: Callable[[int], str]
    numbers: Floats | None = None
    """The values, rising, if all are numbers."""
    kind: str = "text"
    path: str = ""
    """The dotted key. One that was made by joining values or keys has none."""

    @cached_property
    def labels(self) -> list[str]:
        """A label for every value. Those that would read alike are numbered."""
        labels = [self.format(code) for code in range(self.count)]
        return labels if len(set(labels)) == self.count else [f"{x} (#{i})" for i, x in enumerate(labels, 1)]

    def setting(self, code: int) -> str:
        """A value as text. All but sizes and algorithms follow their key's name."""
        if self.path in _PLAIN:
            return self.format(code)
        return f"{self.name} {self.format(code)}"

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
        return ", ".join(key.setting(key.codes[firsts[code]]) for key in keys)

    return Key(" and ".join(key.name for key in keys), codes, len(firsts), format_code)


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
    choices = [key for key in varying if key.path.startswith(_POLICIES)]
    names = [key for key in choices if key.numbers is None]
    choices = names or (choices[:1] if len(varying) > len(choices) else choices[1:2])
    policy = combined(choices, rows) if len(choices) > 1 else next(iter(choices), None)
    others, notes = list[Key](), []
    for key in sorted((key for key in varying if key not in choices), key=_unfitness_for_x):
        leaders = [policy, *others] if policy else others
        leader = next((each for each in leaders if combined([each, key], rows).count == each.count), None)
        if leader:
            notes.append(f"The sweep varies {key.name} together with {leader.name}.")
        else:
            others.append(key)
    return Roles(policy, others, notes)


def _unfitness_for_x(key: Key) -> tuple[bool, bool, bool, int]:
    return key.path == _SEED, key.numbers is None, not (key.kind == "size" and key.count > 2), -key.count


def drawable(others: Sequence[Key], policy: Key | None) -> list[Key]:
    """The keys to draw. Seeds are averaged over, unless nothing else varies."""
    return [key for key in others if key.path != _SEED] or ([] if policy else list(others))


class Source:
    def __init__(self, given: Path | pd.DataFrame, label: str) -> None:
        self.path, self.label = given if isinstance(given, Path) else None, label
        self.results = read_results(given) if isinstance(given, Path) else results_of(given)
        table, self.metadata = self.results
        self.frame: pd.DataFrame = table.to_pandas()
        self.ok = (self.frame["status"] == "ok").to_numpy(dtype=bool, na_value=False)
        self.times_us = self.figures("time_us")
        self.ok = self.ok & ~np.isnan(self.times_us)
        index = None if isinstance(given, Path) else given.index
        is_numbered = index is not None and index.dtype.kind == "i" and index.is_unique and not index.name
        self.points = pd.Index(index if index is not None and is_numbered else range(len(self)))
        """Each row's number: its place in a file, or its label in a DataFrame that was filtered or sorted."""

    def __len__(self) -> int:
        return len(self.frame)

    def figures(self, column: str) -> Floats:
        """A column as numbers: NaN in rows that are not `ok`, and in all if there is no such column."""
        cells = self.frame[column].to_numpy(float, na_value=np.nan) if column in self.frame else np.nan
        return np.where(self.ok, cells, np.nan)

    @cached_property
    def keys(self) -> list[Key]:
        swept, scenario = self.metadata["swept"], self.metadata.get("scenario", {})
        names = {path: key_in_words(path, scenario) for path in swept}
        counts = Counter(names.values())
        return [
            _key(
                name if counts[name] == 1 else key_in_words(path.replace(".", " "), {}),
                path,
                swept[path],
                self.frame[path],
            )
            for path, name in names.items()
        ]

    @cached_property
    def roles(self) -> Roles:
        return roles_of(self.keys, len(self))

    def name_of(self, row: int, with_label: bool = False) -> str:
        """The values that tell the row from the others, and its number."""
        values = ", ".join(key.setting(key.codes[row]) for key in self.keys if key.count > 1)
        point = f"{values} (point {self.points[row]})".lstrip() if len(self) > 1 else ""
        return ": ".join(filter(None, (self.label if with_label or not point else "", point)))

    def point_in(self, study: Study, row: int) -> int | None:
        """The study's point that has the row's swept values. A DataFrame's rows may have been renumbered."""
        if self.path:
            return row
        names = [name for name in study.sweep.keys if name in self.frame]
        cells = self.results.table.select(names).slice(row, 1).to_pylist()[0] if names else {}
        likely = [point for point in [int(self.points[row])] if 0 <= point < len(study)]
        return next(
            (p for p in chain(likely, range(len(study))) if cells.items() <= study.cells(p).items()), None
        )


def _key(name: str, path: str, kind: str, column: "pd.Series[Any]") -> Key:
    are_numbers = column.dtype.kind in "if" and not column.isna().any()
    codes, uniques = pd.factorize(column, sort=are_numbers, use_na_sentinel=False)
    values = [None if pd.isna(value) else value for value in uniques.tolist()]
    numbers = np.array(values, dtype=float) if are_numbers else None
    neighbours = [value for value in values[:_MOST_NEIGHBOURS] if isinstance(value, str)]

    def format_code(code: int) -> str:
        value = values[code]
        return "not set" if value is None else cell_in_words(format_swept(kind, value), neighbours)

    return Key(name, codes, len(values), format_code, numbers, kind, path)
