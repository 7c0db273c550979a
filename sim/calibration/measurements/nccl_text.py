"""The printed tables of nccl-tests and rccl-tests."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import NamedTuple

from sim.calibration.measurements.run import (
    CHECK_FAILED,
    MICROSECONDS,
    NUMBER,
    PROGRAM,
    Device,
    LogRun,
    cells,
    matches_bandwidth,
    matches_ranks,
    op_name,
)

_START = re.compile(r"nthread \d|using devices|collective test starting")
_HEADER = re.compile(r"\b(size count|bytes n) (?:\S+ )*?(?:type|\w*time)\b.*")
_UNIT = re.compile(r"\(b\) .*?\((ns|us|ms|s)\)")
_RANK = re.compile(r"rank (\d{1,7})(?: group (\d+))?(?: pid \d+)? on (\S+) device (\d+(?: \[\S*\])?)")
_ROW = re.compile(
    r"(?<![\w.-])(\d{1,15}) \d+ (?:u?int\d*|char|half|b?float\w*|double|bf16|fp?\d\w{0,7})\b"
    r"(?: (?:sum|prod|min|max|avg|mulsum|none)\b)?"
)
_FAILURE = re.compile(r"out of bounds values ?: ?\d+ failed|test (?:\w+ )?failure|test timeout")
_USUAL_COLUMNS = ("time", "algbw", "busbw")


class Printed(NamedTuple):
    """A row's out-of-place figures, with the time in the table's own unit and bandwidths in GB/s."""

    line: int
    size_bytes: int
    time: float | None
    """`None` if the table gives only the host's time to enqueue the operation."""
    algbw: float
    busbw: float


def add_rows(run: LogRun, rows: Sequence[Printed], unit_us: float = 1.0) -> None:
    """Add the rows that agree with their algbw."""
    for line, size_bytes, time, algbw, busbw in rows:
        if time is None and algbw < 0.5:  # Two decimals give the time to 1 % from here on.
            run.skipped.append((line, "cputime is not the collective's time, and algbw is too coarse"))
            continue
        time_us = size_bytes / algbw / 1e3 if time is None else round(time * unit_us, 9)
        shares = [1.0]
        if algbw == busbw and run.op in (None, "all_gather", "reduce_scatter", "all_to_all"):
            # Old versions leave a rank's own part out of algbw.
            shares += [1 - 1 / ranks for ranks in ([run.ranks] if run.ranks else (2, 4, 8, 16, 32))]
        step_us = max(0.01, unit_us / 1e3)
        agrees = any(matches_bandwidth(size_bytes * share, time_us, algbw, step_us) for share in shares)
        run.add(line, size_bytes, time_us, algbw, agrees or run.op == "hypercube")  # It has its own formula.


@dataclass(slots=True)
class _Table:
    """A table with the lines above and below it."""

    op: str | None = None
    devices: dict[int, Device] = field(default_factory=dict)
    devices_are_cut: bool = False
    names: list[str] = field(default_factory=list)
    unit_us: float | None = None
    rows: list[Printed] = field(default_factory=list)
    unread_lines: list[int] = field(default_factory=list)
    flaw: str | None = None
    is_closed: bool = False

    def read_row(self, line: int, size_bytes: int, values: list[str]) -> bool:
        """Take the `values` after the type and the reduction; false if they are not all there yet."""
        names = list(dropwhile(lambda name: name != "root" and "time" not in name, self.names))
        if not self.names:
            has_root = len(values) > 3 and "." not in values[0] and "." in values[3]
            names = ["root"] * has_root + [*_USUAL_COLUMNS]
        first = dict(reversed(list(zip(names, values, strict=False))))  # Out of place is printed first.
        time = "cputime" if "cputime" in names and "time" not in names else "time"
        figures = [first.get(name, "") for name in (time, "algbw", "busbw")]
        if not all(map(NUMBER.fullmatch, figures)):
            return False
        counts = [value for name, value in zip(names, values, strict=False) if name == "#wrong"]
        if any(re.fullmatch(r"[1-9][\d.e+]*", count) for count in counts):
            self.flaw = CHECK_FAILED
        printed, algbw, busbw = map(float, figures)
        self.rows.append(Printed(line, size_bytes, printed if time == "time" else None, algbw, busbw))
        self.unread_lines.pop()
        return True

    def run(self, tool: str) -> LogRun:
        run = LogRun(self.rows[0].line if self.rows else self.unread_lines[0], tool, self.op)
        if self.devices and self.rows and max(self.devices) < len(self.devices):
            _, _, _, algbw, busbw = max(self.rows, key=lambda row: row.algbw)
            run.place(list(self.devices.values()))
            is_split = len({device.group for device in self.devices.values()}) > 1
            fits = matches_ranks(self.op, len(self.devices), algbw, busbw)
            if not is_split and (self.devices_are_cut or not fits):
                run.ranks = run.nodes = run.flaw = None
        add_rows(run, self.rows, self.unit_us or self._unit_by_bandwidth())
        run.skipped += [(line, "the row is cut short or has unknown columns") for line in self.unread_lines]
        run.flaw = run.flaw or self.flaw
        return run

    def _unit_by_bandwidth(self) -> float:
        """Versions before March 2019 print milliseconds, and no line of units."""
        row = max(self.rows, key=lambda row: row.algbw, default=None)
        return 1e3 if row and row.time and 0 < row.algbw < row.size_bytes / row.time / 1e5 else 1.0


def read_nccl_text(lines: Sequence[tuple[int, str]]) -> list[LogRun]:
    tables = [_Table()]
    # The size is printed before a measurement and the times after it, so other output can come between.
    pending: tuple[int, int, list[str]] | None = None
    follows_rank = False
    for number, printed in lines:
        table, line = tables[-1], " ".join(cells(printed.lower()))
        if row := _ROW.search(line):
            if table.is_closed:
                tables.append(table := _Table())
            table.unread_lines.append(number)
            pending = (number, int(row[1]), line[row.end() :].split())
            pending = None if table.read_row(*pending) else pending
            continue
        if pending:
            rest = list(dropwhile(lambda cell: not NUMBER.fullmatch(cell), line.rpartition(":")[2].split()))
            if table.read_row(pending[0], pending[1], pending[2] + rest):
                pending = None
                continue
        rank = _RANK.search(line)
        table.devices_are_cut |= follows_rank and bool(re.fullmatch(r"\W*(?:\.\.\.|…)\W*", line))
        follows_rank = bool(rank)
        header, ops = _HEADER.search(line), {op_name(name) for name in PROGRAM.findall(line)}
        if "concluded" in line:
            table.op, table.is_closed = (ops.pop() if len(ops) == 1 else table.op), True
        elif _FAILURE.search(line):
            table.flaw = table.flaw or ("it ended in a failure" if table.rows else None)
        elif header or rank or ops or _START.search(line):
            if table.rows or table.unread_lines or table.is_closed:
                tables.append(table := _Table())
                pending = None
            if "nthread" in line:  # The run before may have printed no row.
                table.devices, table.devices_are_cut = {}, False
            if ops:
                table.op = ops.pop() if len(ops) == 1 else None
            if header:
                table.names = header[0].split()
            if rank:
                table.devices[int(rank[1])] = Device(rank[2], rank[3], rank[4])
        elif unit := _UNIT.search(line):
            table.unit_us = MICROSECONDS[unit[1]]
        elif "avg bus bandwidth" in line:
            table.is_closed = True
        elif table.names and not table.is_closed and re.match(r"\d+ \d+ \S+ .*\d\.\d+ \d+\.\d", line):
            table.unread_lines.append(number)
            pending = None
    tool = "rccl-tests" if any("rccl" in line.lower() for _, line in lines) else "nccl-tests"
    return [table.run(tool) for table in tables if table.rows or (table.names and table.unread_lines)]
