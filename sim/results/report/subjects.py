"""The points that a report looks into, and their detail tables."""

from collections import defaultdict
from collections.abc import Sequence
from math import isclose
from typing import NamedTuple

import numpy as np

from sim.base.errors import InputError
from sim.results.details import record_details
from sim.results.details_files import read_details
from sim.results.details_rerun import Rerun
from sim.results.report.keys import combined
from sim.results.report.source import Source
from sim.scenario.study import Study
from sim.workloads.workload import Row

MOST_POINTS = 6
MAX_STEPS = 300_000
MAX_RANK_STEPS = 500_000_000

_TABLES = ("levels", "steps", "ranks")


class Subject(NamedTuple):
    label: str
    time_us: float
    tables: dict[str, list[Row]]


def telling_points(source: Source) -> list[int]:
    """The slowest point, and its rivals: the other policies there, or else a spread of the other points."""
    policy, others, _ = source.roles
    rows = np.flatnonzero(source.ok)
    if policy and len(rows):
        places = combined(others, len(source)).codes
        rows = rows[places[rows] == places[np.nanargmax(source.times_us)]]
    rows = rows[source.times_us[rows].argsort(kind="stable")]
    spread = np.linspace(0, len(rows) - 1, min(len(rows), MOST_POINTS)).round().astype(int)
    return sorted(rows[spread].tolist())


def subjects_of(sources: Sequence[Source], points: Sequence[int] | None, notes: list[str]) -> list[Subject]:
    """Of each file, the points given or else the telling ones. Notes say why any is left out."""
    subjects = []
    for source in sources:
        for point in dict.fromkeys(points or telling_points(source)):
            label = source.describe(point) + f" (point {point})" if len(source) > 1 else ""
            label = ": ".join(filter(None, (source.label if len(sources) > 1 or not label else "", label)))
            try:
                subjects.append(Subject(label, float(source.times_us[point]), _tables(source, point)))
            except InputError as error:
                notes.append(f"No steps are shown for {label}: {error}.")
    return subjects


def _tables(source: Source, point: int) -> dict[str, list[Row]]:
    if not source.ok[point]:
        raise InputError("it is not ok")
    stored = {name: read_details(source.path, name, point) for name in _TABLES}
    if all(table is not None and table.num_rows for table in stored.values()):
        return {name: table.to_pylist() for name, table in stored.items()}
    tables: dict[str, list[Row]] = defaultdict(list)
    record_details(_rerun(source, point), lambda name, row: tables[name].append(row))
    return tables


def _rerun(source: Source, point: int) -> Rerun:
    remedy = "run its scenario again with --details"
    try:
        scenario = dict(source.metadata["scenario"])
        rerun = Rerun(Study(scenario, source.metadata.get("settings")).scenario(point))
        rerun.refuse_past_limits(MAX_STEPS, MAX_RANK_STEPS, remedy)
        time_us = rerun.timeline.time_us
    except Exception as error:  # A plug-in or a file may be missing here; the other charts still stand.
        reason = str(error) if remedy in str(error) else f"{error}; {remedy}"
        raise InputError(f"it cannot be simulated again here: {reason}") from None
    if not isclose(time_us, source.times_us[point], rel_tol=1e-6):
        raise InputError(f"simulating it again gives another time than the file holds; {remedy}")
    return rerun
