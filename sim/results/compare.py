"""Times side by side: two results, or one along a swept key."""

import json
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sim.base.documents import as_text
from sim.base.errors import InputError, quoted, unknown
from sim.results.cells import format_swept
from sim.results.join import ABSENT, Joined, join_results, join_rows, numbered
from sim.results.store import Results, read_results
from sim.scenario.keys import parse_key
from sim.workloads.training.recipe import PARTS

MAX_SIDES = 1000
TIE = 1e-9
"""Times that differ by less than this share differ only by rounding."""

FIGURES = (
    *("busbw_gb_per_s", "buckets", "tokens_per_s", "mfu", "memory_bytes", "fit"),
    *PARTS.values(),
    *("exposed_comm_us", "unexplained_us"),
)
"""The workloads' own columns. They are compared where every side has them."""

Given = str | PathLike[str] | pd.DataFrame

_BATCH_ROWS = 16384


class Side(NamedTuple):
    """One file, or one value of the key. Ratios are its times over the first side's, so below 1 is faster."""

    name: str
    points: int
    ok: int
    only_here: int
    """Points that no other side has."""
    compared: int
    """Points that are `ok` both here and on the first side."""
    geomean_ratio: float | None
    min_ratio: float | None
    max_ratio: float | None
    wins: int
    """Points at which it is faster than every other side that is `ok`, there being at least one."""


class Comparison:
    """`sides` sums up each side, and `points` has every point's times, ratios and winner."""

    def __init__(self, names: Sequence[str], joined: Joined, tables: Sequence[Any]) -> None:
        self.names, self.joined = list(names), joined
        self._statuses = [joined.column(side, table, "status") for side, table in enumerate(tables)]
        times_us = [joined.column(side, table, "time_us") for side, table in enumerate(tables)]
        self.times_us = np.column_stack(
            [
                pc.if_else(pc.equal(status, "ok"), time_us.cast(pa.float64()), None).to_numpy()
                for status, time_us in zip(self._statuses, times_us, strict=True)
            ]
        )
        """Points × sides; NaN where the point is absent or not `ok`."""
        self.ratios = ratios_of(self.times_us, self.times_us[:, :1])
        fastest = self.times_us <= np.fmin.reduce(self.times_us, axis=1, keepdims=True) * (1 + TIE)
        self._contested = (~np.isnan(self.times_us)).sum(axis=1) > 1
        self.winners = np.where(self._contested & (fastest.sum(axis=1) == 1), fastest.argmax(axis=1), ABSENT)
        self.ties = int((self._contested & (self.winners == ABSENT)).sum())
        self.figures = [name for name in FIGURES if all(name in table.column_names for table in tables)]
        self._tables = tables
        self._spreads = ratios_of(
            np.fmax.reduce(self.times_us, axis=1), np.fmin.reduce(self.times_us, axis=1)
        )
        self._alone = (joined.rows != ABSENT).sum(axis=1) == 1
        self.sides = [self._side(side) for side in range(len(names))]

    def __repr__(self) -> str:
        return repr(self.summary)

    @property
    def summary(self) -> pd.DataFrame:
        """`sides`, a row for each."""
        return pd.DataFrame(self.sides)

    @property
    def points(self) -> pd.DataFrame:
        """The keys; then `status[SIDE]`, `time_us[SIDE]` and `ratio[SIDE]`; `winner`, null for a tie; and
        each of the workload's own figures, such as `mfu[SIDE]`.
        """
        frame: pd.DataFrame = self.table().to_pandas()
        return frame

    def table(self) -> Any:
        """`points`, as an Arrow table."""
        columns = dict(self.joined.points)
        for side, name in enumerate(self.names):
            columns[f"status[{name}]"] = self._statuses[side]
            columns[f"time_us[{name}]"] = pa.array(self.times_us[:, side], from_pandas=True)
            if side:
                columns[f"ratio[{name}]"] = pa.array(self.ratios[:, side], from_pandas=True)
        columns["winner"] = pa.array(self.names).take(pa.array(self.winners, mask=self.winners == ABSENT))
        for figure in self.figures:
            for side, name in enumerate(self.names):
                columns[f"{figure}[{name}]"] = self.joined.column(side, self._tables[side], figure)
        return pa.table(columns)

    def figure(self, point: int, side: int, name: str) -> Any:
        """One of `figures`, or None if the point is not `ok` on that side."""
        if np.isnan(self.times_us[point, side]):
            return None
        return self._tables[side][name][self.joined.rows[point, side]].as_py()

    def status(self, point: int, side: int) -> str | None:
        """The point's status on that side, or None if the side lacks the point."""
        status: str | None = self._statuses[side][point].as_py()
        return status

    def differing(self, limit: int, *, or_in_figures: bool = False) -> list[int]:
        """The points whose times differ between the sides. If there are too many, those that differ most."""
        differs = self._spreads > 1 + TIE
        points = np.flatnonzero(differs | self._figures_differ() if or_in_figures else differs)
        if len(points) > limit:
            points = points[np.argsort(-self._spreads[points], kind="stable")[:limit]]
        return list(map(int, points))

    def count_differing(self) -> int:
        return int((self._spreads > 1 + TIE).sum())

    def _figures_differ(self) -> Any:
        differs, is_ok = np.zeros(len(self.times_us), bool), ~np.isnan(self.times_us)
        longest_us = np.fmax.reduce(self.times_us, axis=1)
        for name in set(self.figures) - {"fit"}:
            columns = [self.joined.column(side, table, name) for side, table in enumerate(self._tables)]
            cells = np.column_stack([column.cast(pa.float64(), safe=False).to_numpy() for column in columns])
            most, least = (pick.reduce(np.where(is_ok, cells, np.nan), axis=1) for pick in (np.fmax, np.fmin))
            # A part of the time is a difference of times, so it is rounded as coarsely as the whole.
            differs |= most - least > TIE * (longest_us if name.endswith("_us") else most)
        return differs

    def uncontested(self, limit: int) -> list[int]:
        """The first of the other points: those found, or `ok`, on one side at most."""
        return list(map(int, np.flatnonzero(~self._contested)[:limit]))

    def count_contested(self) -> int:
        return int(self._contested.sum())

    def _side(self, side: int) -> Side:
        present, ratios = self.joined.rows[:, side] != ABSENT, self.ratios[:, side]
        usable = ratios[np.isfinite(ratios) & (ratios > 0)]  # One zero time would decide a geometric mean.
        return Side(
            self.names[side],
            points=int(present.sum()),
            ok=int((~np.isnan(self.times_us[:, side])).sum()),
            only_here=int((present & self._alone).sum()),
            compared=int((~np.isnan(ratios)).sum()),
            geomean_ratio=float(np.exp(np.log(usable).mean())) if len(usable) else None,
            min_ratio=float(usable.min()) if len(usable) else None,
            max_ratio=float(usable.max()) if len(usable) else None,
            wins=int((self.winners == side).sum()),
        )


def ratios_of(values: Any, references: Any) -> Any:
    """The ratios of times. Zero against zero is 1, and anything else against zero is infinite."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(values == references, 1.0, values / references)


def compare(first: Given, second: Given | None = None, *, by: str | None = None) -> Comparison:
    """Two results joined on their points, or one along the swept key `by`.

    A result is a file that a run wrote, or a DataFrame that `run` returned.
    """
    if second is not None and by is not None:
        raise InputError("compare two results, or one along a key; leave out the second or `by`", key="by")
    results = _results(first)
    if second is None:
        return _along(results, by)
    other = _results(second)
    return Comparison(_names(first, second), join_results(results, other), [results.table, other.table])


def _along(results: Results, by: str | None) -> Comparison:
    kinds, table = results.metadata["swept"], results.table
    if by is None or not kinds:
        choices = (
            f", or one of its swept keys with --by: {', '.join(kinds)} (`by` in Python)"
            if kinds
            else ": it has no sweep"
        )
        raise InputError(f"give a second result to compare this one with{choices}")
    if by not in kinds:
        raise InputError(unknown("swept key", by, kinds), key="by")
    sides, values = numbered(table[by])
    if not 2 <= len(values) <= MAX_SIDES:
        raise InputError(f"expected a key with 2 to {MAX_SIDES:,} values; {by} has {len(values):,}", key="by")
    names = ["null" if value is None else format_swept(kinds[by], value) for value in values.to_pylist()]
    if len(set(names)) < len(names):
        names = [as_text(value) for value in values.to_pylist()]
    # Keys that vary together with this one are part of the side, and not of the point.
    together = next((axis for axis in results.metadata.get("axes", ()) if by in axis), [by])
    others = {key: kind for key, kind in kinds.items() if key not in together}
    joined = join_rows(others, {key: table[key] for key in others}, sides, len(names))
    return Comparison(names, joined, [table] * len(names))


def _results(given: Given) -> Results:
    if isinstance(given, str | PathLike):
        return read_results(given)
    if not isinstance(given, pd.DataFrame) or not {"status", "time_us"} <= set(given.columns):
        raise InputError(f"expected a result file, or a DataFrame from sim.run, got {quoted(given)}")
    keys = list(given.columns[: list(given.columns).index("status")])
    figures = [name for name in FIGURES if name in given.columns]
    table = pa.Table.from_pandas(given[[*keys, "status", "time_us", *figures]], preserve_index=False)
    return Results(table, {"swept": {key: parse_key(key).kind for key in keys}})


def _names(*given: Given) -> list[str]:
    """The files' shortest names that differ, or else A and B."""
    paths = [Path(each) for each in given if isinstance(each, str | PathLike)]
    choices = ([path.stem for path in paths], list(map(str, paths)))
    return next((names for names in choices if len(set(names)) == 2), ["A", "B"])


def json_lines(table: Any) -> Iterator[str]:
    """An Arrow table as the text between a JSON list's brackets, in pieces. A number not finite is null.

    Arrow formats whole columns, which is five times as fast as `json.dumps` on each row.
    """
    separator = "\n"
    for start in range(0, table.num_rows, _BATCH_ROWS):
        parts: list[Any] = []
        for name in table.column_names:
            column = table[name].slice(start, _BATCH_ROWS).combine_chunks()
            parts += [f"{', ' if parts else '{'}{json.dumps(name)}: ", _texts(column).fill_null("null")]
        yield separator + ",\n".join(pc.binary_join_element_wise(*parts, "}", "").to_pylist())
        separator = ",\n"


def _texts(column: Any) -> Any:
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
    elif pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        coded = column.dictionary_encode()
        return pa.array(map(json.dumps, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)
    return column.cast(pa.string())
