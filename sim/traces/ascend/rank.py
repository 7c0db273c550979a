"""One rank's folder. Of the files that it has, the one that tells most gives the tasks."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from sys import intern
from typing import Any

from msgspec import Raw

from sim.base.errors import InputError
from sim.traces.ascend.communication import Communication, Json, Logged
from sim.traces.ascend.timeline import HCCL_KERNEL, Clock, read_timeline
from sim.traces.files import Files, reading
from sim.traces.formats import KERNELS, LOG, TIMELINE
from sim.traces.trace import COMMUNICATION, COMPUTE, RankTrace, Task, Tasks

OUTPUT_FOLDER = "ASCEND_PROFILER_OUTPUT"
STEP_TIMES = "step_trace_time.csv"
_OTHERS = ("communication_matrix.json", "profiler_metadata.json")
_INFO = re.compile(r"profiler_info(?:_(\d+))?\.json")
_MAX_LINES_ABOVE_HEADER = 100


def read_ascend(folder: Path, files: Files, given: Mapping[str, Path]) -> RankTrace:
    """`folder` holds the exported files. `given` has those that were found under other names."""
    beside = [*sorted(folder.parent.iterdir())] if folder.name == OUTPUT_FOLDER else []
    paths = {path.name.removesuffix(".gz"): path for path in [*beside, *sorted(folder.iterdir())]} | {**given}

    def json(name: str) -> Json:
        return files.json(paths[name], Json) if name in paths else {}

    matrix, metadata = map(json, _OTHERS)
    with reading(paths.get(LOG, folder)):
        communication = Communication(metadata, json(LOG), matrix)
    source = next((name for name in (TIMELINE, KERNELS, LOG) if name in paths), None)
    if source is None or (source == LOG and STEP_TIMES not in paths):
        remedy = "export the profile as text (export_type=ExportType.Text), with the NPU's activity"
        raise InputError(f"there is no {TIMELINE} or {KERNELS}; {remedy}", file=str(folder))
    with reading(paths[source]):
        if source == TIMELINE:
            trace = read_timeline(files.json(paths[source], list[Raw]), communication)
        elif source == KERNELS:
            trace = _from_kernels(_rows(paths[source], files, "starttime(us)"), communication)
        else:
            with reading(paths[STEP_TIMES]):
                totals = {row.get("step", ""): row for row in _rows(paths[STEP_TIMES], files, "computing")}
            trace = _from_totals(totals, communication)
    trace.world_size = communication.world_size
    rank: Any = (metadata.get("distributed_args") or {}).get("rank")
    for name in filter(_INFO.fullmatch, paths):
        rank = json(name).get("rank_id", rank if rank is not None else re.sub(r"\D", "", name) or None)
    trace.rank = None if rank is None or int(rank) < 0 else int(rank)
    return trace


def _rows(path: Path, files: Files, needed: str) -> Iterator[dict[str, str]]:
    """The rows by their columns' names, in lower case and without spaces."""
    lines = io.TextIOWrapper(io.BytesIO(files.read(path)), "utf-8", "replace", newline="")
    for _, line in zip(range(_MAX_LINES_ABOVE_HEADER), lines, strict=False):
        separator = max(",;\t", key=line.count)
        names = [name.strip('"\r\n\t') for name in line.lower().replace(" ", "").split(separator)]
        if needed in names:
            break
    else:
        raise InputError(f"the table has no column {needed!r}")
    reader = csv.reader(lines, delimiter=separator)
    try:
        for cells in reader:
            if any(cells) and len(cells) < len(names):
                raise InputError(f"row {reader.line_num} has too few cells; is the file cut off?")
            if any(cells):
                yield {name: cell.strip().replace(",", ".") for name, cell in zip(names, cells, strict=False)}
    except csv.Error as error:
        raise InputError(f"the table is damaged: {error}") from None


def _from_kernels(rows: Iterator[dict[str, str]], communication: Communication) -> RankTrace:
    clock, tasks = Clock(), []
    for row in rows:
        name, start_us, duration_us = row["name"], clock(row["starttime(us)"]), float(row["duration(us)"])
        step = int(number) if (number := row.get("stepid", "")).isdecimal() else -1
        if name.startswith("hcom_") and not row.get("streamid", "").isdecimal():
            call = communication.call(name, start_us + clock.origin_us, {})
            tasks.append(
                Task(f"{call.group}", start_us, duration_us, name, COMMUNICATION, call=call, step=step)
            )
        elif row.get("acceleratorcore") not in ("HCCL", "COMMUNICATION") and not HCCL_KERNEL.match(name):
            stream = intern(row.get("streamid", "compute"))
            tasks.append(Task(stream, start_us, duration_us, intern(name), COMPUTE, step=step))
    return _numbered(tasks, clock.origin_us)


def _from_totals(totals: Mapping[str, Mapping[str, str]], communication: Communication) -> RankTrace:
    """A rank whose kernels are not listed: its total compute is spread over the time between collectives."""
    clock, tasks = Clock(), []
    by_step: dict[int | None, list[Logged]] = defaultdict(list)
    for entry in sorted(communication.logged, key=lambda entry: entry.start_us):
        by_step[entry.step].append(entry)
    for step, entries in by_step.items():
        total, number = totals["" if step is None else str(step)], -1 if step is None else step
        if float(total["overlapped"]) > 0:
            raise InputError(f"compute overlaps communication, so the rank needs its {KERNELS} too")
        step_us = float(total["stage"]) + float(total["bubble"])
        free_us = step_us - sum(entry.duration_us for entry in entries)
        share = min(float(total["computing"]) / free_us, 1.0) if free_us > 0 else 0.0
        # Where the step began is not recorded. It is taken to end with its last collective.
        ready_us = max(clock(entry.start_us) + entry.duration_us for entry in entries) - step_us
        for entry in entries:
            call, start_us = communication.call(entry.name, entry.start_us, {}), clock(entry.start_us)
            if start_us > ready_us:
                tasks.append(
                    Task("compute", ready_us, (start_us - ready_us) * share, "kernels", COMPUTE, step=number)
                )
            tasks.append(
                Task(
                    f"{call.group}",
                    start_us,
                    entry.duration_us,
                    entry.name,
                    COMMUNICATION,
                    call=call,
                    step=number,
                )
            )
            ready_us = max(ready_us, start_us + entry.duration_us)
    trace = _numbered(tasks, clock.origin_us)
    trace.notes.append(f"without {KERNELS}, a rank's compute is spread evenly between its collectives")
    return trace


def _numbered(tasks: list[Task], origin_us: int) -> RankTrace:
    """The trace of tasks whose `step` is the profiler's own number, or −1."""
    numbers = sorted({task.step for task in tasks} - {-1})
    places = {number: place for place, number in enumerate(numbers)} or {-1: 0}
    tasks = [task._replace(step=places.get(task.step, -1)) for task in tasks]
    return RankTrace(Tasks.in_stream_order(tasks), origin_us=origin_us, step_numbers=tuple(numbers))
