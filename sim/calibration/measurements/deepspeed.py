"""The printed tables of DeepSpeed's communication benchmark."""

import re
from collections.abc import Sequence

from sim.calibration.measurements.run import MICROSECONDS, LogRun, cells, matches_bandwidth, op_name

_TITLE = re.compile(r"performance of (\w+) on (\d{1,7}) devices")
_HEADER = re.compile(r"description duration.*? throughput \(gbps\)")
_ELEMENTS = re.compile(r"(?<!\S)(\d{1,15})x(\d\d?)(?!\S)")
_FIGURES = re.compile(r" (\d{1,12}(?:\.\d+)?) ?(us|ms|s)? (\d{1,12}(?:\.\d+)?) \d")


def read_deepspeed(lines: Sequence[tuple[int, str]]) -> list[LogRun]:
    runs: list[LogRun] = []
    op, ranks = None, None
    for number, printed in lines:
        line = " ".join(cells(printed.lower()))
        if title := _TITLE.search(line):
            op, ranks = op_name(title[1]), int(title[2])
        elif _HEADER.search(line):
            runs.append(LogRun(number, "deepspeed", op, ranks))
            op = ranks = None
        elif runs and (elements := _ELEMENTS.search(line)):
            if figures := _FIGURES.match(line, elements.end()):
                time_us = round(float(figures[1]) * MICROSECONDS[figures[2] or "us"], 6)
                _add(runs[-1], number, int(elements[1]) * int(elements[2]), time_us, float(figures[3]))
            else:
                runs[-1].skipped.append((number, "the row is cut short or has unknown columns"))
    return [run for run in runs if run.rows or run.skipped]


def _add(run: LogRun, line: int, size_bytes: int, time_us: float, throughput: float) -> None:
    def agrees(counted_bytes: int) -> bool:
        # Only letter case tells Gbps from GBps, and the time does not depend on it.
        return any(matches_bandwidth(counted_bytes, time_us, throughput / bits) for bits in (8, 1))

    if run.op in ("all_gather", "reduce_scatter") and run.ranks and agrees(size_bytes * run.ranks):
        size_bytes *= run.ranks  # The row gives one rank's share.
    run.add(line, size_bytes, time_us, throughput, agrees(size_bytes * (2 if run.op == "all_reduce" else 1)))
