"""Matching up the rows that are the same point."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sim.base.documents import as_text
from sim.base.errors import InputError, refuse_past_limit
from sim.results.store import Results
from sim.results.stored_scenario import upgraded
from sim.scenario.keys import found, parse_key
from sim.scenario.scenario import Scenario
from sim.scenario.sweep import cell_of

ABSENT = -1
MAX_CELLS = 50_000_000
_MAX_FIXED_CHARACTERS = 200  # Longer text is the contents of a file, where a sweep would have its name.


class Joined(NamedTuple):
    kinds: dict[str, str]
    """The keys that tell the points apart."""
    points: dict[str, Any]
    """By key, an Arrow column with a cell for each point, in the order of first appearance."""
    rows: Any
    """Points × sides: the side's row for the point, or `ABSENT`."""

    def cells(self, point: int) -> dict[str, Any]:
        return {key: column[point].as_py() for key, column in self.points.items()}

    def column(self, side: int, table: Any, name: str) -> Any:
        """A column of the side's table, by point. It is null where the side lacks the point."""
        rows = self.rows[:, side]
        return table[name].take(pa.array(rows, mask=rows == ABSENT))


def join_results(first: Results, second: Results) -> Joined:
    """Join results by point. A key that only one sweeps has, in the other, its scenario's value."""
    kinds = first.metadata["swept"] | second.metadata["swept"]
    columns = {key: _stacked([_key_column(each, key) for each in (first, second)]) for key in kinds}
    sides = np.repeat([0, 1], [first.table.num_rows, second.table.num_rows])
    joined = join_rows(kinds, columns, sides)
    seconds = joined.rows[:, 1]
    seconds[seconds != ABSENT] -= first.table.num_rows
    return joined


def join_rows(kinds: dict[str, str], columns: Mapping[str, Any], sides: Any, count: int = 2) -> Joined:
    """`sides` says which of `count` sides each row is on. Repeats of a point are matched in order."""
    points = np.zeros(len(sides), np.int64)
    for key in kinds:
        points = _paired(points, numbered(columns[key])[0])
    points = _paired(points, _repeats(points * count + sides))
    length = int(points.max(initial=-1)) + 1
    refuse_past_limit(length * count, MAX_CELLS, f"times ({length:,} points on {count:,} sides)")
    rows = np.full((length, count), ABSENT)
    rows[points, sides] = np.arange(len(sides))
    any_row = rows.max(axis=1, initial=ABSENT)
    return Joined(kinds, {key: columns[key].take(any_row) for key in kinds}, rows)


def numbered(column: Any) -> tuple[Any, Any]:
    """A number for each cell, in the order of first appearance, and the value that each number stands for."""
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    coded = whole.dictionary_encode(null_encoding="encode")
    return coded.indices.to_numpy().astype(np.int64), coded.dictionary


def _paired(first: Any, second: Any) -> Any:
    return numbered(pa.array(first * (second.max(initial=0) + 1) + second))[0]


def _repeats(values: Any) -> Any:
    """How often each value has come before."""
    order = np.argsort(values, kind="stable")
    ordered, repeats = values[order], np.empty_like(values)
    repeats[order] = np.arange(len(values)) - np.searchsorted(ordered, ordered)
    return repeats


def _stacked(columns: Sequence[Any]) -> Any:
    """The columns, one after the other, in a type that holds them all."""
    types = {column.type for column in columns if column.null_count < len(column)} or {pa.string()}
    kind = types.pop() if len(types) == 1 else pa.float64() if types == {pa.int64(), pa.float64()} else None
    return pa.concat_arrays(
        [
            pa.nulls(len(column), kind or pa.string())
            if column.null_count == len(column)
            else column.cast(kind or pa.string(), safe=False)
            for column in columns
        ]
    )


def _key_column(results: Results, key: str) -> Any:
    if key in results.metadata["swept"]:
        return results.table[key].combine_chunks()
    return pa.repeat(_fixed_cell(results.metadata, key), results.table.num_rows)


def _fixed_cell(metadata: Mapping[str, Any], name: str) -> Any:
    """The one value of a key that was not swept, or None if the file does not tell."""
    if any(f"{name}.".startswith(f"{key}.") or key.startswith(f"{name}.") for key in metadata["swept"]):
        return None
    with suppress(InputError):
        key, value = parse_key(name), metadata.get("settings", {}).get(name)
        if value is None:
            sections = {
                part: entry for part, entry in metadata.get("scenario", {}).items() if part != "sweep"
            }
            scenario = Scenario.parse(upgraded(sections))
            with_defaults = scenario.model_dump(mode="json", by_alias=True)
            cluster = scenario.cluster
            with_defaults["cluster"] |= {"nodes": cluster.nodes, "ranks_per_node": cluster.ranks_per_node}
            value = found(sections, key.path) or found(with_defaults, key.path)
        is_bare_name = isinstance(value, Mapping) and list(value) == ["name"]
        cell = cell_of(key, as_text(value["name"]) if is_bare_name else value)
        return cell if len(str(cell)) <= _MAX_FIXED_CHARACTERS else None
    return None
