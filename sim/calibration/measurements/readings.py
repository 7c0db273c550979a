"""Measured times of collectives, from logs, tables or a DataFrame."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import isfinite
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from sim.base.columns import match_columns
from sim.base.errors import InputError, first_few, quoted, unknown
from sim.base.operations import OPS, parse_op
from sim.base.tables import Row, read_table
from sim.base.units import MAX_SIZE_BYTES
from sim.calibration.measurements.logs import read_log
from sim.calibration.measurements.run import LogRun
from sim.calibration.measurements.traces import read_trace_runs
from sim.cluster.grid import refuse_too_many_ranks
from sim.traces.formats import is_trace

if TYPE_CHECKING:
    import pandas as pd

POINT_COLUMNS = ("nodes", "ranks_per_node", "op", "bytes")
COLUMNS = (*POINT_COLUMNS, "time_us")

_OPTIONS = (
    ("the operation", "op"),
    ("the number of ranks", "ranks"),
    ("the number of nodes", "nodes"),
)

Fact = TypeVar("Fact")
File = str | PathLike[str]
Value = TypeVar("Value", str, int)


class Point(NamedTuple):
    """A collective over all the ranks of some whole nodes."""

    nodes: int
    ranks_per_node: int
    op: str
    size_bytes: int

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node


class Measurement(NamedTuple):
    point: Point
    time_us: float
    family: str = ""
    """The machine, in a table that holds several."""

    @property
    def crosses_a_link(self) -> bool:
        """Whether anything crossed a link."""
        return self.point.size_bytes > 0 and self.point.ranks > 1


class Facts(NamedTuple):
    """What the user says of the runs that do not say it themselves."""

    op: str | None = None
    ranks: int | None = None
    nodes: int | None = None


@dataclass(slots=True)
class Readings:
    rows: list[Measurement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was left out, for the user to see."""

    def of_family(self, family: str | None) -> list[Measurement]:
        """The rows of the named machine; with no name, all rows, which must then be of one machine."""
        families = sorted({row.family for row in self.rows} - {""})
        if family is None and len(families) > 1:
            raise InputError(
                f"the rows are of several machines; choose {first_few(families, 30, 400)}", key="family"
            )
        if family is not None and family not in families:
            raise InputError(unknown("family", family, families), key="family")
        return [row for row in self.rows if family in (None, row.family)]


def read_measurements(
    paths: File | Iterable[File],
    op: str | Sequence[str] | None = None,
    ranks: int | Sequence[int] | None = None,
    nodes: int | Sequence[int] | None = None,
) -> pd.DataFrame:
    """The rows of benchmark logs, tables and profilers' traces, as `calibrate` fits them.

    `op`, `ranks` and `nodes` fill in what a log does not say: one value for all files, or one for each.
    Whatever was left out is told as a warning. There is a `family` column only if a table has one.
    """
    readings = read_files(
        paths_of(paths),
        listed(() if op is None else op),
        listed(() if ranks is None else ranks),
        listed(() if nodes is None else nodes),
    )
    for note in readings.notes:
        warnings.warn(note, stacklevel=2)
    table = frame_of(readings.rows)
    return table if any(row.family for row in readings.rows) else table.drop(columns="family")


def frame_of(rows: Sequence[Measurement]) -> pd.DataFrame:
    import pandas as pd

    columns = ["family", "nodes", "ranks_per_node", "op", "bytes", "time_us"]
    return pd.DataFrame([(row.family, *row.point, row.time_us) for row in rows], columns=columns)


def paths_of(given: Any) -> list[Path]:
    files = list(given) if isinstance(given, Iterable) and not isinstance(given, str | dict) else [given]
    if not all(isinstance(file, str | PathLike) for file in files):
        raise InputError(f"expected paths of logs or a DataFrame, got {quoted(given)}")
    return [Path(file) for file in files]


def listed(value: Value | Sequence[Value]) -> Sequence[Value]:
    return [value] if isinstance(value, str) or not isinstance(value, Sequence) else value


def read_files(
    paths: Sequence[Path], ops: Sequence[str] = (), ranks: Sequence[int] = (), nodes: Sequence[int] = ()
) -> Readings:
    """Read logs and tables. Each of the other arguments has no value, one for all files, or one for each."""
    readings = Readings()
    given = (
        _for_each(paths, [parse_op(op, OPS) for op in ops], "op"),
        _for_each(paths, ranks, "ranks"),
        _for_each(paths, nodes, "nodes"),
    )
    traces = {path: facts for path, facts in zip(paths, map(Facts, *given), strict=True) if is_trace(path)}
    logs = zip(paths, map(Facts, *given), strict=True)
    files = [(path, read_log(path), facts) for path, facts in logs if path not in traces]
    for name, values in zip(Facts._fields, (ops, ranks, nodes), strict=True):
        for sharing in [files] if len(values) == 1 else [[file] for file in files]:
            if not (traces and name == "nodes" and len(values) == 1):
                _refuse_unused(name, sharing)
    _add_traces(readings, traces)
    for path, runs, facts in files:
        if not runs:
            readings.rows += [_from_row(row) for row in _table_rows(path)]
        for run in runs:
            _add_run(readings, path, run, facts)
    return readings


def points_in(table: pd.DataFrame) -> list[Point]:
    """The point of every row of a table shaped like the CSV form."""
    return [_checked(index, _point, cells) for index, cells in _cells(table, POINT_COLUMNS)]


def measurements_in(table: pd.DataFrame) -> list[Measurement]:
    times_us = [_checked(index, _time_us, cells) for index, cells in _cells(table, ["time_us"])]
    family = match_columns([str(name) for name in table.columns], ["family"]).get("family")
    families = table.iloc[:, family.place].fillna("").map(str) if family else [""] * len(table)
    return [Measurement(*row) for row in zip(points_in(table), times_us, families, strict=True)]


def _for_each(paths: Sequence[Path], values: Sequence[Fact], option: str) -> list[Fact | None]:
    if len(values) not in (0, 1, len(paths)):
        raise InputError(f"give it once, or once for each of the {len(paths)} files in order", key=option)
    return list(values) if len(values) > 1 else [next(iter(values), None)] * len(paths)


def _refuse_unused(name: str, files: Sequence[tuple[Path, list[LogRun], Facts]]) -> None:
    """An option fills in what a run leaves out; one that no run needs or agrees with is a mistake."""
    given = getattr(files[0][2], name) if files else None
    stated = [getattr(run, name) for _, runs, _ in files for run in runs]
    if given is not None and given not in stated and None not in stated:
        cause = f"the log says {stated[0]}, not {given}" if stated else "a table has a column for this"
        raise InputError(f"{cause}; leave it out", key=name, file=str(files[0][0]))


def _add_traces(readings: Readings, traces: dict[Path, Facts]) -> None:
    """A folder is a job, and so are the files of one folder together, each of which is a rank."""
    jobs: dict[tuple[Path, bool], list[Path]] = {}
    for path in traces:
        jobs.setdefault((path, True) if path.is_dir() else (path.parent, False), []).append(path)
    for job in jobs.values():
        runs, notes = read_trace_runs(job, traces[job[0]].nodes)
        readings.notes += notes
        for run in runs:
            _add_run(readings, job[0], run, Facts())


def _add_run(readings: Readings, path: Path, run: LogRun, facts: Facts) -> None:
    op, ranks, nodes = run.op or facts.op, run.ranks or facts.ranks, run.nodes or facts.nodes
    flaw = run.flaw or (f"{op} is not simulated" if op and op not in OPS else None)
    if run.is_misread:
        flaw = flaw or "size / time disagrees with the bandwidth column, so its layout is unknown"
    if flaw:
        readings.notes.append(
            f"{path}:{run.line}: left out a run of {len(run.rows) + len(run.skipped)} rows: {flaw}"
        )
        return
    try:
        if op is None or ranks is None or nodes is None:
            wanted = [pair for pair, fact in zip(_OPTIONS, (op, ranks, nodes), strict=True) if fact is None]
            lacking, options = zip(*wanted, strict=True)
            flags = ", ".join(f"--{option}" for option in options)
            fix = f"give {', '.join(options)} ({flags} on the command line)"
            raise InputError(f"the log does not give {' or '.join(lacking)}; {fix}")
        if min(nodes, ranks) < 1 or ranks % nodes:
            raise InputError(f"{ranks} ranks cannot be spread evenly over {nodes} nodes")
        # OSU prints what one rank sends to one peer.
        shares = ranks if run.tool == "osu" and op in ("all_gather", "all_to_all") else 1
        rows = [
            Measurement(_point(nodes, ranks // nodes, op, size_bytes * shares), _time_us(time_us))
            for size_bytes, time_us in run.rows
            if size_bytes and time_us
        ]
    except InputError as error:
        raise InputError(error.message, file=str(path), line=run.line) from None
    readings.rows += rows
    skipped = run.skipped + [(run.line, "the size or the time is 0")] * (len(run.rows) - len(rows))
    for reason in dict.fromkeys(reason for _, reason in skipped):
        lines = [line for line, other in skipped if other == reason]
        readings.notes.append(f"{path}:{lines[0]}: left out {len(lines)} of a run's rows: {reason}")


def _table_rows(path: Path) -> list[Row]:
    try:
        return read_table(path, COLUMNS, ["family", "ranks"])
    except InputError as error:
        if error.line is None:
            error.message = (
                "found neither the rows of hccl_test, nccl-tests, rccl-tests, OSU or DeepSpeed, "
                f"nor a table with the columns {', '.join(COLUMNS)}"
            )
        raise


def _from_row(row: Row) -> Measurement:
    try:
        point = _point(
            row.integer("nodes"), row.integer("ranks_per_node"), row.text("op"), row.integer("bytes")
        )
        if row.has("ranks") and row.integer("ranks") != point.ranks:
            raise InputError(
                f"expected nodes × ranks_per_node = {point.ranks}, got {row.text('ranks')}", key="ranks"
            )
        return Measurement(point, _time_us(row.number("time_us")), row.text("family", ""))
    except InputError as error:
        raise row.error(error.message, error.key) from None


def _cells(table: pd.DataFrame, columns: Sequence[str]) -> Any:
    found = match_columns([str(name) for name in getattr(table, "columns", ())], columns)
    if missing := [name for name in columns if name not in found]:
        raise InputError(f"the table has no column {', '.join(missing)}; it needs {', '.join(COLUMNS)}")
    values = [
        [
            cell * float(scale) if scale != 1 and isinstance(cell, Real) else cell
            for cell in table.iloc[:, at].tolist()
        ]
        for at, scale in (found[name] for name in columns)
    ]
    return zip(table.index, zip(*values, strict=True), strict=True)


def _checked(index: object, parse: Any, cells: Sequence[object]) -> Any:
    try:
        return parse(*cells)
    except InputError as error:
        error.key = f"row {index}, {error.key or 'op'}"
        raise


def _point(nodes: object, ranks_per_node: object, op: object, size_bytes: object) -> Point:
    counts = _whole(nodes, "nodes", 1), _whole(ranks_per_node, "ranks_per_node", 1)
    point = Point(*counts, parse_op(op, OPS), _whole(size_bytes, "bytes", 0))
    refuse_too_many_ranks(point.ranks, "nodes")
    return point


def _whole(value: object, key: str, least: int) -> int:
    if not isinstance(value, Real) or not least <= float(value) <= MAX_SIZE_BYTES or value % 1:
        raise InputError(f"expected a whole number from {least} to 2⁵³, got {quoted(value)}", key=key)
    return int(float(value))


def _time_us(value: object) -> float:
    if not isinstance(value, Real) or not isfinite(value) or value <= 0:
        raise InputError(f"expected a time above 0, got {quoted(value)}", key="time_us")
    return float(value)
