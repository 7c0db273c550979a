"""Finding the runs of every known benchmark in a file, among whatever a launcher or a person added."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from sim.base.errors import InputError
from sim.base.files import read_text
from sim.calibration.measurements.deepspeed import read_deepspeed
from sim.calibration.measurements.hccl_text import read_hccl_text
from sim.calibration.measurements.nccl_json import read_nccl_json
from sim.calibration.measurements.nccl_text import read_nccl_text
from sim.calibration.measurements.osu import read_osu
from sim.calibration.measurements.rccl_report import Record, csv_records, read_rccl_report
from sim.calibration.measurements.run import LogRun

_MAX_LINE_LENGTH = 4000
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_LIBRARY_MESSAGE = re.compile(r":\d+:\d+ \[\d+\] .{0,80}?[NR]CCL (?:INFO|WARN|TRACE).*", re.I)
_RANK_TAG = re.compile(r"\[[^\s\[\]]{0,80},\d+\]<std(?:out|err)>:|\[\d+\](?= |$)", re.I)
_JSON_START = re.compile(r'^[ \t]*(?:\[\s*)?\{\s*"', re.M)
_JSON_KEY = re.compile(r'"(?:out_of_place|in_place|inplace)"\s*:', re.I)


def read_log(path: Path | str) -> list[LogRun]:
    """The runs of a log that have rows, failed ones included."""
    try:
        return parse_log(read_text(Path(path)))
    except InputError as error:
        error.file = str(path)
        raise


def parse_log(text: str) -> list[LogRun]:
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    if _JSON_KEY.search(text):
        return _json_runs(text)
    lines, lower = list(_lines(text)), text.lower()
    if "inplace" in lower and (runs := read_rccl_report(csv_records(lines))):
        return runs
    runs = read_nccl_text(lines)
    if re.search(r"\||data_size|success|fail|null", lower):
        runs += read_hccl_text(lines)
    if "latency" in lower or "osu" in lower:
        runs += read_osu(lines)
    if "throughput" in lower:
        runs += read_deepspeed(lines)
    return sorted(runs, key=lambda run: run.line)


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its number, without launchers' tags and library messages. Continued lines are joined."""
    number = 1
    for line in text.replace("\\\n", "\0").split("\n"):
        bare = _LIBRARY_MESSAGE.sub("", _COLOUR.sub("", line[:_MAX_LINE_LENGTH]))
        yield number, _RANK_TAG.sub(" ", bare).replace("\0", " ")
        number += 1 + line.count("\0")


def _json_runs(text: str) -> list[LogRun]:
    runs, rows = [], []
    for line, record in _json_records(text):
        if "results" not in record:
            rows.append((line, record))
            continue
        try:
            runs.append(read_nccl_json(line, record))
        except (KeyError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
            raise InputError(
                f"a field of this nccl-tests report is missing or bad: {error}", line=line
            ) from None
    return runs + read_rccl_report(rows)


def _json_records(text: str) -> Iterator[Record]:
    decoder = json.JSONDecoder(object_pairs_hook=lambda pairs: {key.lower(): value for key, value in pairs})
    line, counted, end = 1, 0, 0
    while found := _JSON_START.search(text, end):
        start = found.end() - len(found[0].lstrip())
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"the JSON is damaged or cut short: {error.msg}", line=error.lineno) from None
        yield from (
            (line, each) for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)
        )
