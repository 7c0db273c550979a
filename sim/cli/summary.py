"""A sweep that is too long to list, summed up in one pass and in flat memory."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import exp, inf, log
from typing import Any

from sim.cli.output import print_out, print_table
from sim.cli.rows import format_cell, print_rows
from sim.scenario.study import Study
from sim.studies.sweep.rows import Cells

_MAX_VALUES = 12
_MAX_MESSAGES = 5


@dataclass(slots=True)
class _Spread:
    count: int = 0
    log_sum: float = 0.0
    least_us: float = inf
    most_us: float = 0.0

    def add(self, times_us: list[float]) -> None:
        self.count += len(times_us)
        self.least_us, self.most_us = min(self.least_us, *times_us), max(self.most_us, *times_us)
        self.log_sum += sum(map(log, times_us)) if self.least_us else -inf

    def cells(self) -> list[float]:
        return [self.count, self.least_us, exp(self.log_sum / self.count), self.most_us]


class Summary:
    def __init__(self, study: Study, batches: Iterable[list[Cells]]) -> None:
        self._study = study
        self._at = {name: at for at, name in enumerate(study.columns)}
        self.statuses: Counter[str] = Counter()
        self._messages: Counter[tuple[str, str]] = Counter()
        self._extremes: list[Cells] = []
        self._spreads: dict[str, dict[Any, _Spread]] = {
            name: defaultdict(_Spread)
            for name, swept in study.sweep.keys.items()
            if 1 < len(swept.values) <= _MAX_VALUES
        }
        status, message = self._at["status"], self._at["message"]
        for rows in batches:
            self.statuses.update(row[status] for row in rows)
            self._add_faults((row[status], row[message]) for row in rows if row[status] != "ok")
            if ok := [row for row in rows if row[status] == "ok"]:
                self._add_times(ok)

    def _add_faults(self, faults: Iterable[tuple[str, str]]) -> None:
        for fault in faults:
            if fault in self._messages or sum(seen == fault[0] for seen, _ in self._messages) < _MAX_MESSAGES:
                self._messages[fault] += 1

    def _add_times(self, rows: list[Cells]) -> None:
        time = self._at["time_us"]
        self._extremes = [pick(self._extremes + rows, key=lambda row: row[time]) for pick in (min, max)]
        for name, spreads in self._spreads.items():
            key, times_us = self._at[name], defaultdict(list)
            for row in rows:
                times_us[row[key]].append(row[time])
            for cell, its_times_us in times_us.items():
                spreads[cell].add(its_times_us)

    def show(self) -> None:
        study, statuses = self._study, self.statuses
        print_out(f"{len(study):,} points: {', '.join(f'{n:,} {status}' for status, n in statuses.items())}")
        spreads = [
            [name, format_cell(study, name, cell), *spread.cells()]
            for name, by_cell in self._spreads.items()
            for cell, spread in by_cell.items()
        ]
        if spreads:
            headers = ["key", "value", "ok", "least (us)", "geometric mean (us)", "greatest (us)"]
            print_table(headers, spreads, "\nTime by swept key", keys=2)
        if self._extremes:
            print_out("\nThe fastest point and the slowest")
            print_rows(study, self._extremes)
        if self._messages:
            causes = [[count, *fault] for fault, count in self._messages.items()]
            if others := len(study) - statuses["ok"] - self._messages.total():
                causes.append([others, "", "other messages, in the file"])
            print_table(["points", "status", "message"], causes, "\nPoints that are not ok")
