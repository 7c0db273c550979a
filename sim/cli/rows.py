"""Result rows on screen."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from math import exp, log
from typing import Any

from sim.base.units import format_size
from sim.cli.output import print_table, say, spell
from sim.results.cells import spell_swept
from sim.scenario.study import Study
from sim.studies.sweep.ledger import Ledger
from sim.workloads.workload import Row

MAX_TABLE_ROWS = 100
_MAX_VALUES = 12
_MAX_MESSAGES = 5

_HIDDEN = {"status", "message", "group_ranks", "streams", "events", "notifies", "tasks", "bound_us"}
_UNITS = {"_gb_per_s": " (GB/s)", "_us": " (us)", "_bytes": ""}


class Tally:
    """What a summary says, gathered in one pass and in flat memory."""

    def __init__(self, study: Study, ledger: Ledger) -> None:
        self.statuses: Counter[str] = Counter()
        self.messages: Counter[tuple[str, str]] = Counter()
        self.extremes: list[Row] = []
        """The fastest row and the slowest."""
        self.spreads: dict[str, dict[Any, _Spread]] = {
            name: {} for name, swept in study.sweep.keys.items() if 1 < len(swept.values) <= _MAX_VALUES
        }
        for row in _rows(study, ledger):
            self._add(row)

    def _add(self, row: Row) -> None:
        status, time_us = row["status"], row["time_us"]
        self.statuses[status] += 1
        if status != "ok":
            kind = (status, row["message"])
            if kind in self.messages or sum(seen == status for seen, _ in self.messages) < _MAX_MESSAGES:
                self.messages[kind] += 1
            return
        if not self.extremes:
            self.extremes = [row, row]
        elif time_us < self.extremes[0]["time_us"]:
            self.extremes[0] = row
        elif time_us > self.extremes[1]["time_us"]:
            self.extremes[1] = row
        for name, spreads in self.spreads.items():
            if row[name] not in spreads:
                spreads[row[name]] = _Spread(time_us)
            spreads[row[name]].add(time_us)


class _Spread:
    def __init__(self, time_us: float) -> None:
        self._count, self._log_sum, self._least_us, self._most_us = 0, 0.0, time_us, time_us

    def add(self, time_us: float) -> None:
        self._count += 1
        self._log_sum += log(time_us) if time_us > 0 else 0.0
        self._least_us, self._most_us = min(self._least_us, time_us), max(self._most_us, time_us)

    def cells(self) -> list[float]:
        mean_us = exp(self._log_sum / self._count) if self._least_us else 0.0
        return [self._count, self._least_us, mean_us, self._most_us]


def _rows(study: Study, ledger: Ledger) -> Iterator[Row]:
    columns = list(study.columns)
    return (dict(zip(columns, cells, strict=True)) for cells in ledger.rows())


def print_json_rows(study: Study, ledger: Ledger) -> None:
    """A list, with a row to a line."""
    opening = "["
    for row in _rows(study, ledger):
        print(opening, json.dumps(row, default=lambda number: number.item()), sep="\n", end="")
        opening = ","
    print("\n]")


def print_result(study: Study, ledger: Ledger, tally: Tally) -> None:
    """Every row, or a summary if they are too many to read."""
    if len(study) <= MAX_TABLE_ROWS:
        print_rows(study, list(_rows(study, ledger)))
        return
    say(f"{len(study):,} points: {', '.join(f'{n:,} {status}' for status, n in tally.statuses.items())}")
    spreads = [
        [name, spell_cell(study, name, cell), *spread.cells()]
        for name, by_cell in tally.spreads.items()
        for cell, spread in by_cell.items()
    ]
    if spreads:
        headers = ["key", "value", "ok", "least (us)", "geometric mean (us)", "greatest (us)"]
        print_table(headers, spreads, "\nTime by swept key")
    if tally.extremes:
        say("\nThe fastest point and the slowest")
        print_rows(study, tally.extremes)
    if tally.messages:
        causes = [[count, *kind] for kind, count in tally.messages.items()]
        if others := len(study) - tally.statuses["ok"] - tally.messages.total():
            causes.append([others, "", "other messages, in the file"])
        print_table(["points", "status", "message"], causes, "\nPoints that are not ok")


def print_rows(study: Study, rows: Sequence[Row]) -> None:
    """The swept keys and the figures, as nccl-tests lays them out, and why any point is not `ok`."""
    swept = study.sweep.keys
    names = [name for name in study.columns if name not in _HIDDEN]
    if "collective.size" in swept and all(
        row["size_bytes"] in (None, row["collective.size"]) for row in rows
    ):
        names.remove("size_bytes")
    if "algorithm" in swept and all((row["algorithm_used"] or "") in str(row["algorithm"]) for row in rows):
        names.remove("algorithm_used")
    headers = [name if name in swept else _header(name) for name in names]
    table = [[spell_cell(study, name, row[name]) for name in names] for row in rows]
    if "bound_us" in study.columns:
        headers.append("of bound")
        for cells, row in zip(table, rows, strict=True):
            cells.append(f"{row['bound_us'] / row['time_us']:.1%}" if row["time_us"] else "-")
    if any(row["message"] for row in rows):
        headers.append("note")
        for cells, row in zip(table, rows, strict=True):
            cells.append(row["message"] if row["status"] == "ok" else f"{row['status']}: {row['message']}")
    print_table(headers, table)


def spell_cell(study: Study, name: str, cell: Any) -> str:
    """A cell of a result column, with the unit of a swept quantity."""
    if name in study.sweep.keys:
        return spell_swept(study.sweep.keys[name].key.kind, cell)
    return format_size(cell) if name.endswith("_bytes") and cell is not None else spell(cell)


def _header(name: str) -> str:
    suffix = next((suffix for suffix in _UNITS if name.endswith(suffix)), "")
    return name.removesuffix(suffix).removesuffix("_used").replace("_", " ") + _UNITS.get(suffix, "")
