"""The printed tables of the OSU collective benchmarks, which have no bandwidth column to check."""

import re
from collections.abc import Sequence

from sim.calibration.measurements.run import (
    CHECK_FAILED,
    MICROSECONDS,
    LogRun,
    cells,
    launched_ranks,
    op_name,
)

_TITLE = re.compile(r"\bosu \S+ (.*?) ?(?:personalized exchange )?(?:latency |bandwidth )?test\b")
_HEADER = re.compile(r"\bsize (?:avg )?latency ?\((ns|us|ms|s)\)")
_ROW = re.compile(r"(?:\S*[^\d\s]\S* )?(\d{1,15}) (\d{1,12}(?:\.\d+)?)(?: |$)")


def read_osu(lines: Sequence[tuple[int, str]]) -> list[LogRun]:
    runs: list[LogRun] = []
    op, ranks, unit_us = None, None, None
    for number, printed in lines:
        line = " ".join(cells(printed.lower()))
        if "osu_" in line:
            ranks = launched_ranks(line.partition("osu_")[0])
        elif title := _TITLE.search(line):
            name = re.sub(r"[ -]", "_", title[1]).removesuffix("_block") or "a point-to-point test"
            op, unit_us = op_name(name), None
        elif (header := _HEADER.search(line)) or (op and re.search(r"# size\b", line)):
            runs.append(LogRun(number, "osu", op, ranks))
            unit_us = MICROSECONDS[header[1]] if header else 1.0
            runs[-1].flaw = None if header else "its first column after the size is not the average latency"
            op = ranks = None
        elif unit_us and (row := _ROW.match(line)):
            runs[-1].rows.append((int(row[1]), float(row[2]) * unit_us))
            if "fail" in line:
                runs[-1].flaw = CHECK_FAILED
        elif unit_us and re.match(r"\d+(?: |$)", line):
            runs[-1].skipped.append((number, "the row is cut short or has unknown columns"))
        elif runs and runs[-1].rows and re.search(r"```|\bsize\b|(?:\|.*[a-z].*\|)", printed.lower()):
            unit_us = None  # Another table starts.
    return [run for run in runs if run.rows or run.skipped]
