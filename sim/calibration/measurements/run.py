"""One run of a benchmark, and the checks that all formats share."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sim.base.errors import InputError
from sim.base.operations import bus_factor, parse_op

NUMBER = re.compile(r"-?\d{1,18}(?:\.\d{1,20})?(?:e[-+]?\d\d?)?", re.I)
MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
CHECK_FAILED = "its result check failed"
PROGRAM = re.compile(
    r"(?<![a-z_])(all_?reduce|all_?gatherv?|reduce_?scatterv?|all_?to_?all(?:vc?)?|broadcast|reduce|send_?recv"
    r"|gather|scatter|hypercube)_(?:perf|test)(?:_mpi)?(?![\w/.-])",
    re.I,
)
_MPI_RANKS = re.compile(r"mpi(?:run|exec)\b.*?\s--?np?[ =]+(\d{1,7})\b", re.I)
_BANDWIDTH_TOLERANCE = 0.02


class Device(NamedTuple):
    group: str
    host: str
    address: str


@dataclass(slots=True)
class LogRun:
    """One table of a log. Whatever the log does not say is `None`."""

    line: int
    tool: str
    op: str | None = None
    """Our name, or the program's own if we do not simulate it."""
    ranks: int | None = None
    nodes: int | None = None
    rows: list[tuple[int, float]] = field(default_factory=list)
    """(bytes, microseconds); out of place, where both are printed."""
    flaw: str | None = None
    """Why the times must not be used."""
    skipped: list[tuple[int, str]] = field(default_factory=list)
    """The line of each row that was left out, and the reason."""
    _balance: int = 0

    def add(self, line: int, size_bytes: int, time_us: float, gb_s: float, agrees: bool) -> None:
        """Keep a row if it `agrees` with its bandwidth column, which printed `gb_s`."""
        if agrees:
            self.rows.append((size_bytes, time_us))
            self._balance += gb_s > 0
        else:
            self.skipped.append((line, "size / time disagrees with the bandwidth column"))
            self._balance -= 1

    @property
    def is_misread(self) -> bool:
        """Whether more rows contradict their bandwidth than confirm it. A printed 0.00 confirms nothing."""
        return self._balance < 0

    def place(self, devices: Sequence[Device]) -> None:
        """Take the ranks and nodes from the device of every rank."""
        self.ranks = len(devices)
        ranks_by_host = Counter(device.host for device in devices)
        if len({device.group for device in devices}) > 1:
            self.flaw = "its ranks were split into several groups"
        elif len(set(ranks_by_host.values())) > 1:
            self.flaw = "its nodes had different numbers of ranks"
        elif len(ranks_by_host) > 1 or len(set(devices)) == self.ranks:
            self.nodes = len(ranks_by_host)  # One name with repeated devices could be several containers.


def matches_bandwidth(size_bytes: float, time_us: float, gb_s: float, time_step_us: float = 0.01) -> bool:
    """Whether size / time is `gb_s`, given that times and bandwidths are rounded in print."""
    if time_us <= 0:
        return size_bytes == 0
    expected = size_bytes / time_us / 1e3
    return abs(expected - gb_s) <= 0.006 + expected * (_BANDWIDTH_TOLERANCE + time_step_us / time_us)


def matches_ranks(op: str | None, ranks: int, algbw: float, busbw: float) -> bool:
    """Whether busbw / algbw allows this many ranks. Old versions print the same figure in both columns."""
    if op not in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all") or ranks < 2:
        return True
    if algbw == busbw and op != "all_reduce":
        return True
    return abs(algbw * bus_factor(op, ranks) - busbw) <= 0.02 + busbw * 2e-4


def op_name(name: str) -> str:
    """Our name for an operation, or the benchmark's own if we do not simulate it."""
    try:
        return parse_op(name)
    except InputError:
        return name.lower()


def launched_ranks(command: str) -> int | None:
    """The ranks that an mpirun command line starts."""
    found = _MPI_RANKS.search(command)
    return int(found[1]) or None if found else None


def cells(line: str) -> list[str]:
    """The values of a printed row, whichever separator and decimal mark a paste has given it."""
    if "." not in line and re.search(r"\d,\d+[\s;|]+\d", line):
        line = re.sub(r"(?<=\d),(?=\d)", ".", line)
    return re.findall(r'[^\s,;|"]+', line)
