"""Reading the output of hccl_test, nccl-tests and rccl-tests, with whatever a launcher or a person added."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from sim.base.errors import InputError
from sim.base.files import read_text
from sim.base.operations import parse_op

_MAX_LINE_LENGTH = 4000
_DECORATION = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\[[^\s\[\]]{0,80},\d+\]<std(?:out|err)>:")
_LIBRARY_MESSAGE = re.compile(r":\d+:\d+ \[\d+\] .{0,80}?[NR]CCL (?:INFO|WARN|TRACE).*")
_PROGRAM = re.compile(
    r"(?<![a-z_])(all_?reduce|all_?gatherv?|reduce_?scatterv?|all_?to_?all(?:vc?)?|broadcast|reduce|send_?recv"
    r"|gather|scatter|hypercube)_(?:perf|test)(?:_mpi)?(?![\w/.-])",
    re.I,
)
_TIME = r"\d{1,12}(?:\.\d{1,9})?(?:e\+\d\d)?"

_NCCL_START = re.compile(r"# *(?:nThread|Using devices|Collective test starting|size\s+count)")
_NCCL_RANK = re.compile(
    r"Rank +(\d{1,7})(?: +Group +(\d+))? +Pid +\d+ +on +(\S+) +device +(\d+(?: +\[\S*\])?)"
)
# The size is printed before a measurement and the times after it, so other output can come between them.
_NCCL_SIZE = re.compile(
    r"(?<![\w.-])(\d{1,15})\s+\d+\s+(?:u?int\d*|half|float\d*|double|bfloat16|bf16|fp16|fp32|fp?8\w{0,6})"
    r"(?:\s+(?:sum|prod|min|max|avg|mulsum|none))?",
)
_NCCL_TIMES = re.compile(rf"\s*(?:-?\d+\s+)?({_TIME})\s+\d+\.\d\d\s+\d+\.\d\d(?!\S)(.*)")
_NCCL_FAILURE = re.compile(r"Out of bounds values *: *\d+ FAILED|Test (?:\w+ )?failure|Test timeout")

_HCCL_START = re.compile(r"the minbytes is|data_size *\(Bytes\)", re.I)
_HCCL_ROW = re.compile(
    r"(?<![\w.-])(\d{1,15})[\s|]+(\d{1,12}\.\d{1,9})[\s|]+\d+\.\d+[\s|]*(success|fail|null)?", re.I
)
_MPI_RANKS = re.compile(r"mpi(?:run|exec)\b.*?\s--?np?[ =]+(\d{1,7})\b")
_HCCL_RANKS_PER_NODE = re.compile(r"_test\b.*?\s(?:-p|--npus)[ =]+(\d{1,7})\b")


@dataclass(slots=True)
class Run:
    """One table of a log. Whatever the log does not say is `None`."""

    line: int
    tool: str
    op: str | None = None
    """Our name, or the program's own if we do not simulate it."""
    ranks: int | None = None
    nodes: int | None = None
    rows: list[tuple[int, float]] = field(default_factory=list)
    """(bytes, microseconds) as printed; out of place, where both are."""
    flaw: str | None = None
    """Why the times must not be used."""


def read_log(path: Path | str) -> list[Run]:
    """The runs of a log that have rows, failed ones included."""
    return parse_log(read_text(Path(path)))


def parse_log(text: str) -> list[Run]:
    reader = _Reader("rccl-tests" if re.search("rccl", text, re.I) else "nccl-tests")
    text = text.replace("\\\n", "\0").replace("\N{NO-BREAK SPACE}", " ")  # \0 marks a continued line.
    for number, line in enumerate(text.split("\n"), start=1):
        reader.read(number, _DECORATION.sub("", line[:_MAX_LINE_LENGTH]))
    for run in reader.runs:
        if run.tool == "hccl_test" and all(time_us == 1000 for _, time_us in run.rows):
            run.flaw = "every time is 1000 us, which HCCL's virtual machine prints in place of a measurement"
    return reader.runs


class _Reader:
    """Gathers what precedes a table, and opens a run with it at the table's first row."""

    def __init__(self, nccl_tool: str) -> None:
        self.runs: list[Run] = []
        self._nccl_tool = nccl_tool
        self._open: Run | None = None
        self._continued_lines = 0
        self._counts_wrong = False
        self._size_bytes: int | None = None
        self._forget_preamble()

    def _forget_preamble(self) -> None:
        self._op: str | None = None
        self._command = ""
        self._devices: dict[int, tuple[str, str, str]] = {}

    def read(self, number: int, line: str) -> None:
        number += self._continued_lines
        self._continued_lines += line.count("\0")
        line = _LIBRARY_MESSAGE.sub("", line.replace("\0", " "))
        # Where a paste has lost the bars, the result's word tells the row from one of nccl-tests.
        if (row := _HCCL_ROW.search(line)) and ("|" in row[0] or row[3]):
            run = self._add(number, "hccl_test", int(row[1]), float(row[2]))
            if (row[3] or "").lower() == "fail":
                run.flaw = "its result check failed"
        elif not self._read_nccl_row(number, line):
            self._read_context(line)

    def _read_nccl_row(self, number: int, line: str) -> bool:
        if size := _NCCL_SIZE.search(line):
            self._size_bytes = int(size[1])
        if self._size_bytes is None:
            return False
        rest = line[size.end() :] if size else line.rpartition(":")[2]
        if times := _NCCL_TIMES.match(rest):
            run = self._add(number, self._nccl_tool, self._size_bytes, float(times[1]))
            self._size_bytes = None
            wrong_counts = times[2].split()[0:5:4] if self._counts_wrong else []
            if any(re.fullmatch(r"[1-9][\d.e+]*", count) for count in wrong_counts):
                run.flaw = "its result check failed"
        return bool(times)

    def _read_context(self, line: str) -> None:
        if _NCCL_FAILURE.search(line):
            if self._open:
                self._open.flaw = self._open.flaw or "it ended in a failure"
            return
        if _NCCL_START.search(line) or _HCCL_START.search(line) or "Avg bus bandwidth" in line:
            if "nThread" in line and self._devices:  # The run before printed no row.
                self._devices = {}
            self._open, self._size_bytes = None, None
            self._counts_wrong = "#wrong" in line
        if rank := _NCCL_RANK.search(line):
            self._devices[int(rank[1])] = (rank[2], rank[3], rank[4])
        names = {_op_name(name) for name in _PROGRAM.findall(line)}
        if names and "concluded" not in line:
            self._op, self._command = (names.pop(), line) if len(names) == 1 else (None, "")

    def _add(self, number: int, tool: str, size_bytes: int, time_us: float) -> Run:
        if self._open is None or self._open.tool != tool or self._op or self._devices:
            self._open = Run(number, tool, self._op)
            self.runs.append(self._open)
            if tool == "hccl_test":
                _place_by_command(self._open, self._command)
            else:
                _place_by_devices(self._open, self._devices)
            self._forget_preamble()
        self._open.rows.append((size_bytes, time_us))
        return self._open


def _op_name(program: str) -> str:
    try:
        return parse_op(program)
    except InputError:
        return program.lower()


def _place_by_command(run: Run, command: str) -> None:
    launcher = _PROGRAM.split(command)[0]  # The program's own -n counts iterations.
    ranks, width = _MPI_RANKS.search(launcher), _HCCL_RANKS_PER_NODE.search(command)
    run.ranks = int(ranks[1]) or None if ranks else None
    if run.ranks and width and int(width[1]):
        run.nodes = -(-run.ranks // int(width[1]))


def _place_by_devices(run: Run, devices: dict[int, tuple[str, str, str]]) -> None:
    if not devices or max(devices) >= len(devices):  # None listed, or some cut out.
        return
    run.ranks = len(devices)
    ranks_by_host = Counter(host for _, host, _ in devices.values())
    if len({group for group, _, _ in devices.values()}) > 1:
        run.flaw = "its ranks were split into several groups"
    elif len(set(ranks_by_host.values())) > 1:
        run.flaw = "its nodes had different numbers of ranks"
    elif len(ranks_by_host) > 1 or len(set(devices.values())) == run.ranks:
        run.nodes = len(ranks_by_host)  # One name with repeated devices could be that of several containers.
