"""The points that a report looks into, and their detail tables."""

from collections import defaultdict
from collections.abc import Sequence
from math import isclose
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sim.base.errors import InputError, refuse_past_limit
from sim.base.types import Row
from sim.results.details_files import read_details
from sim.results.stored_scenario import had_habits, upgraded
from sim.scenario.study import Study
from sim.studies.details.rerun import Rerun
from sim.studies.details.tables import record_details
from sim.studies.report.source import Source, combined

MOST_POINTS = 6
MAX_STEPS = 600_000
"""The most steps that are simulated again for one set of charts. Steps from detail files do not count."""
MAX_RANK_STEPS = 500_000_000

_STEP_COLUMNS = ["operation", "stream", "first_rank", "kind", "label", "level", "start_us", "end_us"]
_REMEDY = "run its scenario again with --details"


class SelectedPoint(NamedTuple):
    label: str
    time_us: float
    levels: list[Row]
    ranks: list[Row]
    steps: pd.DataFrame
    links: list[Row]
    """Empty if the detail tables are those of version 0.1.0."""


def representative_points(source: Source) -> list[int]:
    """The slowest point and the other policies there, or else a spread of the other points."""
    policy, others, _ = source.roles
    rows = np.flatnonzero(source.ok)
    if policy and len(rows):
        places = combined(others, len(source)).codes
        rows = rows[places[rows] == places[np.nanargmax(source.times_us)]]
    rows = rows[source.times_us[rows].argsort(kind="stable")]
    spread = np.linspace(0, len(rows) - 1, min(len(rows), MOST_POINTS)).round().astype(int)
    return sorted(rows[spread].tolist())


def select_points(
    sources: Sequence[Source], points: Sequence[int] | None, notes: list[str]
) -> list[SelectedPoint]:
    """Each file's given points, or else its representative ones. Notes say why any is left out."""
    selection, spent_steps = [], 0
    for source in sources:
        for point in dict.fromkeys(points or representative_points(source)):
            label = source.describe(point) + f" (point {point})" if len(source) > 1 else ""
            label = ": ".join(filter(None, (source.label if len(sources) > 1 or not label else "", label)))
            time_us = float(source.times_us[point])
            try:
                if (tables := _stored(source, point)) is None:
                    rerun = _rerun(source, point, spent_steps)
                    tables, spent_steps = _recorded(rerun), spent_steps + rerun.steps
                    if not _has_its_time(rerun, source, point):
                        stored_us, time_us = time_us, rerun.timeline.time_us
                        notes.append(
                            f"The steps of {label} are those of today's model, which takes "
                            f"{time_us / stored_us - 1:+.2%} against the file's time."
                        )
                selection.append(SelectedPoint(label, time_us, *tables))
            except InputError as error:
                notes.append(f"No steps are shown for {label}: {error}.")
    return selection


_Tables = tuple[list[Row], list[Row], pd.DataFrame, list[Row]]


def _stored(source: Source, point: int) -> _Tables | None:
    levels, ranks, links = (read_details(source.path, name, point) for name in ("levels", "ranks", "links"))
    steps = read_details(source.path, "steps", point, _STEP_COLUMNS)
    if not levels or ranks is None or steps is None:
        return None
    return levels.to_pylist(), ranks.to_pylist(), steps.to_pandas(), links.to_pylist() if links else []


def _recorded(rerun: Rerun) -> _Tables:
    tables: dict[str, list[Any]] = defaultdict(list)

    def keep(name: str, row: Row) -> None:
        tables[name].append(tuple(map(row.get, _STEP_COLUMNS)) if name == "steps" else row)

    record_details(rerun, keep)
    return (
        tables["levels"],
        tables["ranks"],
        pd.DataFrame(tables["steps"], columns=_STEP_COLUMNS),
        tables["links"],
    )


def _rerun(source: Source, point: int, spent_steps: int) -> Rerun:
    if not source.ok[point]:
        raise InputError("it is not ok")
    # A preset, or a dp left out, resolves differently at each point. A file may be gone by now.
    metadata = source.metadata
    written = metadata.get("written", {}).items()
    inline = {key: keys for key, keys in written if isinstance(keys, dict) and "rank_table" not in keys}
    stored = metadata.get("scenario", {})
    reruns, reason = [], ""
    # A preset may have been corrected since, and then only its stored levels give the file's time.
    for scenario in (stored | inline, stored | inline | {"cluster": stored.get("cluster")}):
        try:
            rerun = Rerun(Study(upgraded(scenario), upgraded(metadata.get("settings", {}))).scenario(point))
            reruns.append((abs(rerun.timeline.time_us - source.times_us[point]), rerun))
        except Exception as error:  # A plug-in or a file may be missing here; the other charts still stand.
            reason = reason or f"it cannot be simulated again here ({error}); {_REMEDY}"
        if reruns and _has_its_time(reruns[-1][1], source, point):
            break
    if not reruns:
        raise InputError(reason)
    _, rerun = min(reruns, key=itemgetter(0))
    if not (_has_its_time(rerun, source, point) or had_habits(metadata)):
        raise InputError(f"simulating it again gives another time than the file holds; {_REMEDY}")
    refuse_past_limit(spent_steps + rerun.steps, MAX_STEPS, "steps simulated for one report", _REMEDY)
    rerun.refuse_past_limits(MAX_RANK_STEPS, _REMEDY)
    return rerun


def _has_its_time(rerun: Rerun, source: Source, point: int) -> bool:
    return isclose(rerun.timeline.time_us, source.times_us[point], rel_tol=1e-6)
