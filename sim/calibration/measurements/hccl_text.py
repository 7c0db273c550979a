"""The printed tables of hccl_test."""

import re
from collections.abc import Sequence

from sim.base.integers import ceil_div
from sim.calibration.measurements.run import (
    CHECK_FAILED,
    MICROSECONDS,
    NUMBER,
    PROGRAM,
    LogRun,
    cells,
    launched_ranks,
    matches_bandwidth,
    op_name,
)

_HEADER = re.compile(r"data_size *\(bytes\).*")
_COLUMN = re.compile(r"([a-z]\w*) *(?:\(([^)]*)\))?")
_USUAL_COLUMNS = [("data_size", "bytes"), ("avg_time", "us"), ("alg_bandwidth", "gb/s")]
_ROW = re.compile(r"(?<!\S)\d{1,15} \d+(?:\.\d+)?(?= |$).*")
_CUT_ROW = re.compile(r"\d{1,15}(?: \d+\.?)?")
_BARE_ROW = re.compile(r"\d+ \d+\.\d+ \d+\.\d+ (?:success|fail|null)")
_RANKS_PER_NODE = re.compile(r"_test\b.*?\s(?:-p|--npus)[ =]+(\d{1,7})\b")
_GB_PER_GIB = 2**30 / 1e9  # Some versions print GiB/s under the name GB/s.


def read_hccl_text(lines: Sequence[tuple[int, str]]) -> list[LogRun]:
    runs: list[LogRun] = []
    run: LogRun | None = None
    columns: list[tuple[str, str]] = []
    command = ""
    for number, printed in lines:
        line = printed.lower()
        row = _ROW.search(" ".join(cells(line)))
        is_in_table = row and columns and re.match(r"\d+ \S+ \d+\.\d|\d+ \d+\.\d", row[0])
        if row and (is_in_table or _BARE_ROW.match(row[0]) or _is_bare_row(line, row[0])):
            if run is None:
                runs.append(run := _start(number, command))
                command = ""
            _add(run, number, columns or _USUAL_COLUMNS, row[0].split())
        elif columns and run and _CUT_ROW.fullmatch(" ".join(cells(line))):
            run.skipped.append((number, "the row is cut short or has unknown columns"))
        elif header := _HEADER.search(line):
            run, columns = None, _COLUMN.findall(header[0])
        elif names := {op_name(name) for name in PROGRAM.findall(line)}:
            run, columns, command = None, [], line if len(names) == 1 else ""
        elif "the minbytes is" in line or "nthread" in line or re.search(r"\|.*[a-z].*\|", line):
            run, columns = None, []  # Another run or a foreign table starts.
    for run in runs:
        if run.rows and all(time_us == 1000 for _, time_us in run.rows):
            run.flaw = "every time is 1000 us, which HCCL's virtual machine prints in place of a measurement"
    return runs


def _is_bare_row(line: str, row: str) -> bool:
    """Without a header or a result, only its own bandwidth tells a row from that of another table."""
    found = re.fullmatch(r"(\d+) (\d+\.\d\d) (\d+\.\d{5})", row)
    return bool(found and "|" in line and _agrees(int(found[1]), float(found[2]), float(found[3])))


def _agrees(size_bytes: int, time_us: float, gb_s: float) -> bool:
    return any(matches_bandwidth(size_bytes, time_us, gb_s * scale) for scale in (1, _GB_PER_GIB))


def _start(line: int, command: str) -> LogRun:
    if not command:
        return LogRun(line, "hccl_test")
    launcher, program, *_ = PROGRAM.split(command)  # The program's own -n counts iterations.
    run = LogRun(line, "hccl_test", op_name(program), launched_ranks(launcher))
    if run.ranks and (width := _RANKS_PER_NODE.search(command)) and int(width[1]):
        run.nodes = ceil_div(run.ranks, int(width[1]))
    return run


def _add(run: LogRun, line: int, columns: Sequence[tuple[str, str]], values: Sequence[str]) -> None:
    if any(value.startswith("fail") for value in values):
        run.flaw = CHECK_FAILED
    time_us = gb_s = None
    for (name, unit), value in zip(columns, values, strict=False):
        if NUMBER.fullmatch(value) and re.fullmatch(r"(?:av\w+_)?time", name) and unit in MICROSECONDS:
            time_us = float(value) * MICROSECONDS[unit]
        elif NUMBER.fullmatch(value) and name.startswith("alg"):
            gb_s = float(value)
    if time_us is None or gb_s is None:
        run.skipped.append((line, "the row is cut short or has unknown columns"))
    else:
        run.add(line, int(values[0]), time_us, gb_s, _agrees(int(values[0]), time_us, gb_s))
